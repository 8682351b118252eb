"""From the listed parts of a source to its readings: inventory, guess, recipe and build, in that order."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from msgspec.structs import replace as edited

from convert.options import Options, parse_picks
from convert.sources import combining, pins, recipe_text
from convert.sources.build import build, picked, settled_source
from convert.sources.files.blobs import Blob
from convert.sources.files.listing import list_tree
from convert.sources.files.tree import Tree
from convert.sources.guess import Trail, catalogued, first_draft, guess, holds_shards
from convert.sources.inventory import RECIPE_NAME, Inventory, levels
from convert.sources.patterns import Pattern
from convert.sources.recipe import OUTSIDE, Recipe, RecipeError
from convert.values.columns import Source
from convert.values.names import leaf
from readers import limits
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import counted, listed


def given_recipe(options: Options) -> Recipe | None:
    if not options.recipe:
        return None
    if options.recipe_is_text:
        return recipe_text.parse(options.recipe, str(options.recipe_name))
    try:
        with open(options.recipe, "rb") as file:
            return _parsed(file.read(limits.RECIPE_BYTES + 1), options.recipe)
    except OSError as error:
        raise DatasetError(f"{options.recipe}: the recipe cannot be read: {error.strerror}. Check the path.") from None


def uses_catalogue(options: Options) -> bool:
    return options.catalogue and os.environ.get("DSFERRY_NO_CATALOGUE", "0") in ("", "0")


def _parsed(data: bytes, where: str) -> Recipe:
    try:
        return recipe_text.parse(data.decode("utf-8-sig"), where)
    except UnicodeDecodeError:
        raise DatasetError(f"{where}: a recipe must be UTF-8 text. Save it as that.") from None


class Opening:
    """`parts` are trees of files, or sources that Python gave: by split, or under None if not named as one.

    With a `stated` recipe, nothing is guessed.
    """

    def __init__(self, parts: Mapping[str | None, Tree | Source], options: Options, stated: Recipe | None) -> None:
        self._parts, self._options, self._stated = parts, options, stated
        self._encoding = options.encoding or (stated.encoding if stated else None)
        self._built: dict[str, Source] = {}

    @cached_property
    def _inventories(self) -> dict[str | None, tuple[Inventory, Recipe | None]]:
        """Each tree's inventory, and the recipe that came with it."""
        return {name: self._inventory(name, part) for name, part in self._parts.items() if isinstance(part, Tree)}

    def _inventory(self, name: str | None, tree: Tree) -> tuple[Inventory, Recipe | None]:
        own = self._stated and self._stated.sources.get(str(name), self._stated)
        for inventory in levels(tree, self._outside(tree), self._encoding):
            if own is None and (blob := inventory.recipe_file):
                own = _parsed(b"".join(blob.blocks(limits.RECIPE_BYTES + 1)), blob.name)
            if inventory.files["shard"] and self._stops_at_shards(inventory, own):
                break
        inventory.encoding = self._encoding or (own.encoding if own else None)
        return inventory, None if self._stated else own

    def _stops_at_shards(self, inventory: Inventory, recipe: Recipe | None) -> bool:
        """A shard's members are its samples' values, and so are not unpacked further."""
        if recipe:
            patterns = [Pattern.of(rule, place) for place, rule in recipe.rules() if rule in recipe.samples]
            return any(pattern.may_open(path) for path in inventory.paths("shard") for pattern in patterns)
        return self._options.from_ == "webdataset" or (not self._options.from_ and holds_shards(inventory, Trail()))

    def _is_inside(self, tree: Tree, location: str) -> bool:
        return location.removeprefix(f"{tree.root}/") in tree

    def _outside(self, tree: Tree) -> dict[str, Blob]:
        """The tables that --labels names, unless they are among the source's own files."""
        found: dict[str, Blob] = {}
        wanted = self._stated.outside_tables() if self._stated else set()
        for number, location in enumerate(self._options.tables, 1):
            is_there = os.path.lexists(location) or set("*{[:").intersection(location)  # a glob or URL, too
            if number in wanted and not is_there:
                raise DatasetError(f"{location}: the label table is not there. Say where it is with --labels.")
            if is_there and (number in wanted or not self._is_inside(tree, location)):
                other = list_tree([location], tree.scratch)
                found |= {f"{OUTSIDE}/{number}/{path}": other.blob(path) for path in other.paths()}
        return found

    def _pins(self, inventory: Inventory) -> pins.Pins:
        tables = []
        for number, location in enumerate(self._options.tables, 1):
            own = [path for path in inventory.outside if path.startswith(f"{OUTSIDE}/{number}/")]
            inside = (
                location.removeprefix(f"{inventory.tree.root}/"),
                location.removeprefix("/".join([*inventory.wrappers, ""])),
            )
            own = own or [path for path in inside if path in inventory.tree][:1]
            if not own:
                near = recipe_text.nearest(leaf(location), inventory.paths("other", "sheet")[:2000])
                raise DatasetError(
                    f"{location}: no such file or folder. Check the path{f'; the source has {near}' if near else ''}."
                )
            tables += own
        return pins.Pins.of(self._options, tables)

    @property
    def linked(self) -> set[str]:
        """The tables that lie outside the source."""
        trees = [part for part in self._parts.values() if isinstance(part, Tree)]
        located = [own for own in self._options.tables if own.startswith("/") or "://" in own]
        return {own for own in located if not all(self._is_inside(tree, own) for tree in trees)}

    def stated(self) -> Recipe | None:
        """The recipe that was given or came with the source, with the flags written in."""
        recipe = self._stated
        if recipe is None:
            own = {name: own for name, (_, own) in self._inventories.items() if own}
            if not own or len(own) < len(self._inventories):
                return None
            recipe = self._whole(own)
        pins.expect_no_answers(self._options, uses_outside=bool(recipe.outside_tables()))
        return self.pinned(recipe)

    def draft(self) -> str:
        return recipe_text.dump(self._whole({name: first_draft(own) for name, (own, _) in self._inventories.items()}))

    def guess(self, trail: Trail) -> Recipe:
        found = {}
        for name, (inventory, own) in self._inventories.items():
            if own:
                trail.because(f"{name}: the recipe is {RECIPE_NAME}")
            found[name] = own or guess(inventory, self._pins(inventory), name, trail)
        return self.pinned(self._whole(found))

    def known(self) -> Iterator[tuple[str, Recipe]]:
        options = self._options
        pinned = options.given().keys() & {"from_", "labels", "label_column", "label_regex", "sample_axis", "field"}
        if uses_catalogue(options) and not pinned and None in self._inventories:
            yield from catalogued(self._inventories[None][0])

    def _whole(self, recipes: Mapping[str | None, Recipe]) -> Recipe:
        if None in recipes:
            return recipes[None]
        picks = {recipe.pick for recipe in recipes.values()}
        if len(picks) > 1:
            raise DatasetError("the sources' recipes `pick` different fields. Make them agree, or pass one --recipe.")
        sources = {str(name): edited(recipe, pick=()) for name, recipe in recipes.items()}
        return Recipe(sources=sources, pick=next(iter(picks), ()))

    def pinned(self, recipe: Recipe) -> Recipe:
        """With the flags written in."""

        def fields_of(own: Recipe) -> list[Field]:
            return [field for split in self._unpicked(own).splits.values() for field in split.fields]

        return pins.pinned(edited(recipe, encoding=self._encoding or recipe.encoding), self._options, fields_of)

    def read(self, recipe: Recipe) -> Source:
        source = self._unpicked(recipe)
        splits, warnings = source.splits, list[str]()
        if recipe.pick:
            splits, warnings = picked(splits, parse_picks(recipe.pick), "--field" if self._options.field else "`pick`")
        return replace(
            source, splits=combining.arranged(splits), unpicked=source.splits, warnings=source.warnings + warnings
        )

    def _unpicked(self, recipe: Recipe) -> Source:
        if (text := recipe_text.dump(edited(recipe, pick=()))) not in self._built:
            self._built[text] = combining.without_empty_splits(self._combined(recipe))
        return self._built[text]

    def _expect_sources_fit(self, recipe: Recipe) -> None:
        named = {name for name in self._inventories if name}
        if recipe.sources and recipe.sources.keys() != self._inventories.keys():
            raise RecipeError(
                f"it has [sources] for {listed(list(recipe.sources))}, and the sources are named "
                f"{listed(sorted(named)) or 'nothing'}. Name each as SPLIT=PATH."
            )
        if (wanted := max(recipe.outside_tables(), default=0)) > len(self._options.tables):
            raise RecipeError(f"it needs --labels to name {counted(wanted, 'table')}, in the order of its rules.")
        if not self._inventories and recipe.samples:
            raise RecipeError("its rules match files, and the source is a Python object.")

    def _combined(self, recipe: Recipe) -> Source:
        self._expect_sources_fit(recipe)
        built = {}
        for name, part in self._parts.items():
            # A recipe without [sources] reads each source alike.
            own = recipe.sources.get(str(name), recipe)
            built[name] = build(self._inventories[name][0], own) if isinstance(part, Tree) else part
        source = built[None] if None in built else combining.combined({str(name): own for name, own in built.items()})
        return source if self._inventories and not recipe.sources else settled_source(source, recipe, source.kind)
