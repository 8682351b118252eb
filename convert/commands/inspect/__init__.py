"""Describing a dataset, or what a source would become."""

from convert.commands.inspect.description import Inspection, inspect

__all__ = ["Inspection", "inspect"]
