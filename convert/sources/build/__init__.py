"""Carrying out a recipe. Nothing here guesses."""

from convert.sources.build.assembly import build, settled_source
from convert.sources.build.fields import picked
from convert.sources.build.gathering import Gathered, gather

__all__ = ["Gathered", "build", "gather", "picked", "settled_source"]
