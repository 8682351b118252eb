"""Carrying out a recipe. Nothing here guesses."""

from convert.sources.build.assembly import Gathered, build, gather, settled_source
from convert.sources.build.fields import picked

__all__ = ["Gathered", "build", "gather", "picked", "settled_source"]
