"""From an inventory to a recipe, with the reasons for it and the questions that it leaves open."""

from convert.sources.guess.catalogue import catalogued
from convert.sources.guess.choice import first_draft, guess
from convert.sources.guess.shards import holds_shards
from convert.sources.guess.trail import NoReadingError, Question, Trail, Weight

__all__ = ["NoReadingError", "Question", "Trail", "Weight", "catalogued", "first_draft", "guess", "holds_shards"]
