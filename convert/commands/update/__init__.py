"""Bringing a dataset into line with its source."""

from convert.commands.update.updating import UpdateRequest, update, update_with

__all__ = ["UpdateRequest", "update", "update_with"]
