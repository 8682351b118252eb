"""The catalogue: recipes for well-known datasets, each with the paths that identify it."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from convert.sources.inventory import Inventory
from convert.sources.recipe import Recipe
from convert.sources.recipe_text import parse

_ABOUT = re.compile(r"^\[catalogue\]\n(.+?)\n\n", re.MULTILINE | re.DOTALL)


@cache
def _texts() -> dict[str, str]:
    files = sorted(resources.files("convert.sources").joinpath("catalogue").iterdir(), key=lambda file: file.name)
    return {file.name: file.read_text("utf-8") for file in files if file.name.endswith(".toml")}


@cache
def entries() -> dict[str, dict[str, Any]]:
    """The `[catalogue]` tables by file name, which is also their order of preference.

    Every conversion asks for them, so the recipes, which take far longer to parse, are left until one is needed.
    """
    return {file: tomllib.loads(_ABOUT.findall(text)[0]) for file, text in _texts().items()}


def recipe_of(file: str) -> Recipe:
    return parse(_ABOUT.sub("", _texts()[file]), file)


def catalogued(inventory: Inventory) -> Iterator[tuple[str, Recipe]]:
    """The name and recipe of each entry whose identifying paths are all there."""
    for file, about in entries().items():
        if all(_has(inventory, wanted) for wanted in about["identify"]):
            yield about["name"], recipe_of(file)


def _has(inventory: Inventory, wanted: str | list[str]) -> bool:
    """A file, a folder if it ends in a slash, or any of a list. They are literal, so the source is not searched."""
    if isinstance(wanted, list):
        return any(_has(inventory, path) for path in wanted)
    tree, wrappers = inventory.tree, inventory.wrappers
    # Like a recipe's patterns, a path may begin in any of the wrapper folders.
    paths = {wanted.removeprefix("/".join([*wrappers[depth:], ""])) for depth in range(len(wrappers) + 1)}
    if wanted.endswith("/"):
        return any(path.removesuffix("/") in tree.folders for path in paths)
    return any(path in tree for path in paths)
