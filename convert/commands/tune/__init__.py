"""Choosing loader settings by measurement."""

from convert.commands.tune.tuning import Tuning, tune

__all__ = ["Tuning", "tune"]
