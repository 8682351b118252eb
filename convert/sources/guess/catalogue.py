"""The catalogue: recipes for well-known datasets, each with the paths that identify it."""

import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from convert.sources.inventory import Inventory
from convert.sources.ledger import Ledger
from convert.sources.patterns import Pattern
from convert.sources.recipe import Recipe
from convert.sources.recipe_text import validated


@cache
def entries() -> dict[str, dict[str, Any]]:
    files = sorted(resources.files("convert.sources").joinpath("catalogue").iterdir(), key=lambda file: file.name)
    return {file.name: tomllib.loads(file.read_text("utf-8")) for file in files if file.name.endswith(".toml")}


def catalogued(inventory: Inventory) -> Iterator[tuple[str, Recipe]]:
    """The name and recipe of each entry whose identifying paths are all there."""
    ledger = Ledger(inventory, Recipe())
    for file, document in entries().items():
        about = document["catalogue"]
        if all(ledger.has(Pattern(text, file)) for text in about["identify"]):
            yield about["name"], validated({key: value for key, value in document.items() if key != "catalogue"}, file)
