"""Describing a dataset, or what a source would become."""

from convert.commands.inspect.description import Inspection, UnreadError, inspect, recipe_of

__all__ = ["Inspection", "UnreadError", "inspect", "recipe_of"]
