"""The recipe by which a dataset's source is read again."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace as edited

from convert.sources import recipe_text
from convert.sources.origin import Origin
from convert.sources.recipe import Recipe
from readers.errors import DatasetError


def recipe_to_replay(origin: Origin, record: Mapping[str, Any]) -> str:
    """`record` is the manifest's account of its source.

    A guess copies some lists of classes into its recipe, and the file that had them may have been edited since.
    """
    stored = recipe_text.parse(record["recipe"], "the stored recipe")
    if record.get("guessed") and (bare := _without_listed_classes(stored)) != stored:
        with suppress(DatasetError):
            if _without_listed_classes(origin.reading.recipe) == bare:
                return origin.recipe
    return record["recipe"]


def _without_listed_classes(recipe: Recipe) -> Recipe:
    fields = {
        name: edited(spec, classes=()) if isinstance(spec.classes, tuple) else spec
        for name, spec in recipe.fields.items()
    }
    sources = {name: _without_listed_classes(own) for name, own in recipe.sources.items()}
    return edited(recipe, fields=fields, sources=sources)
