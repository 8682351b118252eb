"""Bringing a dataset into line with its source."""

from convert.commands.update.updating import Request, update, update_with

__all__ = ["Request", "update", "update_with"]
