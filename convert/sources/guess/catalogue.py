"""The catalogue: recipes for well-known datasets, each with the paths that identify it."""

import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from convert.sources.inventory import Inventory
from convert.sources.recipe import Recipe
from convert.sources.recipe_text import validated


@cache
def entries() -> dict[str, dict[str, Any]]:
    """By file name, which is also their order of preference."""
    files = sorted(resources.files("convert.sources").joinpath("catalogue").iterdir(), key=lambda file: file.name)
    return {file.name: tomllib.loads(file.read_text("utf-8")) for file in files if file.name.endswith(".toml")}


def recipe_of(file: str) -> Recipe:
    return validated({key: value for key, value in entries()[file].items() if key != "catalogue"}, file)


def catalogued(inventory: Inventory) -> Iterator[tuple[str, Recipe]]:
    """The name and recipe of each entry whose identifying paths are all there."""
    for file, document in entries().items():
        about = document["catalogue"]
        if all(_has(inventory, wanted) for wanted in about["identify"]):
            yield about["name"], recipe_of(file)


def _has(inventory: Inventory, wanted: str | list[str]) -> bool:
    """A file, a folder if it ends in a slash, or any of a list. They are literal, so that the source is not searched."""
    if isinstance(wanted, list):
        return any(_has(inventory, path) for path in wanted)
    tree, wrappers = inventory.tree, inventory.wrappers
    # Like a recipe's patterns, a path may begin in any of the wrapper folders.
    paths = {wanted.removeprefix("/".join([*wrappers[depth:], ""])) for depth in range(len(wrappers) + 1)}
    if wanted.endswith("/"):
        return any(path.removesuffix("/") in tree.folders for path in paths)
    return any(path in tree for path in paths)
