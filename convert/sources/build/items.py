"""What a rule matches, and those items as columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from convert.sources.containers.entries import entries
from convert.sources.containers.stored import Stored
from convert.sources.files.blobs import Files
from convert.sources.inventory import Inventory
from convert.sources.ledger import Found, Ledger
from convert.sources.patterns import INSIDE, Pattern
from convert.sources.recipe import Recipe, RecipeError, Rule
from convert.sources.recipe_text import nearest
from convert.sources.tables.table import cell_of
from convert.values.columns import Bad, Coded, Column, Converted, Entry, InMemory, image_files
from convert.values.conversions import as_text, each
from convert.values.names import grouped, parent
from readers.schema import Array, Field, Indices, Values

_DEFAULT_FIELDS = {"picture": "image", "array": "data", "file": "text"}


@dataclass(frozen=True)
class Share:
    """What one rule gives one field. Sample `n` has the value at `at[n]` in `parts`, end to end, or for -1 none.

    If `sliced`, a sample that is a stack has one value for each slice, from there on. `absent` says why a sample has
    none, and `fill` stands in for it. A `fallback` counts only in a split where no other rule gives the field.
    """

    name: str
    parts: list[Entry]
    at: Indices
    absent: Bad
    sliced: bool = False
    fallback: bool = False
    fill: Entry | None = None

    @property
    def text(self) -> Coded | None:
        """Its values, if they are text that has no kind yet."""
        column = self.parts[0][1]
        return column if isinstance(column, Coded) and len(self.parts) == 1 else None


def texts(name: str, column: Coded) -> list[Entry]:
    """Text that has no kind yet."""
    return [(Field(name, "text"), column)]


@dataclass(frozen=True)
class Matched:
    """A rule and its items."""

    place: str
    rule: Rule
    pattern: Pattern
    found: Found
    ledger: Ledger
    recipe: Recipe

    @classmethod
    def of(cls, place: str, rule: Rule, ledger: Ledger, recipe: Recipe, again: bool) -> "Matched":
        pattern = Pattern.of(rule, place)
        if rule.match and not (pattern.opens or rule.field or "field" in pattern.names):
            inside = Pattern(f"{rule.match}{INSIDE}{{field:**}}", pattern.place)
            if len(found := ledger.claim(inside, ("array",), again)):
                return cls(place, rule, inside, found, ledger, recipe)
        sorts: tuple[str, ...] = ("picture", "array", "file")
        if rule.table or pattern.opens:
            sorts = ("file",) if rule.table else ("array",)
        return cls(place, rule, pattern, ledger.claim(pattern, sorts, again), ledger, recipe)

    @cached_property
    def values(self) -> dict[str, Coded]:
        """Each item's placeholders, mapped, and the split or label that the rule states."""
        values = {name: mapped(self.recipe, name, column) for name, column in self.found.values.items()}
        for name, stated in (("split", self.rule.split), ("label", self.rule.label)):
            if stated:
                values[name] = Coded.constant(stated, len(self.found), named=True)
        return values

    @cached_property
    def splits(self) -> list[str | None]:
        return self.values["split"].cells() if "split" in self.values else [None] * len(self.found)

    @cached_property
    def arrays(self) -> list[Stored]:
        return [self.ledger.arrays[path][1] for path in self.found.paths()]

    @cached_property
    def lengths(self) -> Indices:
        """Of each item along the rule's axis."""
        axis = self.rule.axis
        if axis is None:
            return np.ones(len(self.found), np.int64)
        if self.found.sort != "array":
            raise RecipeError(f"{self.place}: has an `axis`, but {self.found.paths()[0]!r} is not an array.")
        for array in self.arrays:
            array.expect_readable()
            if not -len(array.shape) <= axis < len(array.shape):
                raise RecipeError(f"{array.file}: the `axis` of {self.place}, {axis}, is beyond {array.describe()}.")
        return np.array([array.shape[axis] for array in self.arrays], np.int64)

    def lacks(self, name: str) -> str:
        return f"it has no partner in {name!r}" if self.found.sort == "array" else f"it has no {name}"

    def by_field(self) -> dict[str, Indices]:
        """The items of each field. Fields are in the order of their files, but for those that `columns` lists."""
        if "field" not in self.values:
            return {self.rule.field or _DEFAULT_FIELDS[self.found.sort]: np.arange(len(self.found))}
        renamed = {source: name for name, source in self.rule.named.items()}
        groups = grouped([renamed.get(name, name) for name in self.values["field"].cells()])
        items = {name: np.array(own) for name, own in groups.items()}
        names = sorted(items, key=lambda name: self.ledger.places.get(self.found.paths(items[name][:1])[0], 0))
        stated = (name for name in self.rule.named if name in items)
        names = [next(stated) if name in self.rule.named else name for name in names]
        return {name: items[name] for name in names}

    def parts(self, name: str, items: Indices) -> list[Entry]:
        """The values of `items`, end to end."""
        kind = self.rule.kind or getattr(self.recipe.fields.get(name), "kind", None)
        if self.found.sort == "array":
            return entries(name, [self.arrays[item] for item in items.tolist()], self.rule.axis, kind == "bytes")
        files = _Files(self.ledger.inventory, self.found)
        column = files if len(items) == len(files) else files.take(items)
        if self.found.sort == "picture" or kind in ("image", "mask"):
            return [(image_files(name), column)]
        return [(Field(name, "bytes"), column) if kind == "bytes" else (Field(name, "text"), Converted(column, _lines))]

    def side_fields(self, items: Indices) -> dict[str, list[Entry]]:
        """The fields that `columns` takes from placeholders and attributes, with a value for each of `items`."""
        found, own = {}, self.values["field"].values if "field" in self.values else []
        for name, source in self.rule.named.items():
            if isinstance(source, str) and source.startswith("@"):
                found[name] = self._attribute(name, source[1:], items)
            elif isinstance(source, str) and source in self.values:
                found[name] = texts(name, _unnamed(self.values[source].at(items), source))
            elif source not in own:
                near = nearest(source, [*self.values, *own]) or "none"
                raise RecipeError(
                    f"{self.place}: `columns` names {source!r}. The nearest arrays and placeholders are {near}."
                )
        return found

    def _attribute(self, name: str, attribute: str, items: Indices) -> list[Entry]:
        held = [self._attributes(path, attribute) for path in self.found.paths(items)]
        values = [own.get(attribute, Bad(f"it has no attribute {attribute!r}")) for own in held]
        first = next((np.asarray(value) for value in values if not isinstance(value, Bad)), None)
        if first is None:
            near = nearest(attribute, held[0]) or "none"
            raise RecipeError(f"{self.place}: `columns` names the attribute {attribute!r}. The nearest are {near}.")
        if first.size == 1:
            return texts(name, Coded.of(each(lambda value: cell_of(np.ravel(value).tolist()[0]), values)))
        return [(Field(name, "array", first.dtype.name, first.shape), InMemory(each(np.asarray, values)))]

    def _attributes(self, path: str, wanted: str) -> dict[str, Any]:
        """Those of an array, and of its group."""
        if path not in self.ledger.arrays:
            return {}
        file, array = self.ledger.arrays[path]
        held = self.ledger.opened[file].attributes
        found = {**held.get(parent(array.path), {}), **held.get(array.path, {})}
        if wanted not in found and array.tag and (value := array.tag(wanted)) is not None:
            found[wanted] = value
        return found


def _unnamed(column: Coded, name: str) -> Coded:
    """Only {label} is a class name however it looks."""
    return Coded(column.values, column.codes) if name != "label" else column


def mapped(recipe: Recipe, name: str, column: Coded) -> Coded:
    table = recipe.map.get(name)
    return column.mapped(lambda value: table.get(value, value)) if table else column


def _line(data: bytes) -> str | Bad:
    text = as_text(data.removeprefix(b"\xef\xbb\xbf"))
    return text if isinstance(text, Bad) else text.removesuffix("\n").removesuffix("\r")


def _lines(values: Values) -> Values:
    return each(_line, values)


class _Files(Column):
    """The bytes of each file that was found. No file is looked at until it is needed."""

    def __init__(self, inventory: Inventory, found: Found) -> None:
        self._inventory, self._found = inventory, found
        self._sizes: Array | None = None

    def __len__(self) -> int:
        return len(self._found)

    def read(self, indices: Indices) -> Values:
        return self.take(indices).read(np.arange(len(indices)))

    def sizes(self) -> Array:
        if self._sizes is None:
            batches = np.array_split(np.arange(len(self)), len(self) // 4096 + 1)
            sizes = (self._inventory.blob(path).size for batch in batches for path in self._found.paths(batch))
            self._sizes = np.fromiter(sizes, np.int64, len(self))
        return self._sizes

    def versions(self) -> Array:
        found, ids = self._found, self._found.folder_ids
        bounds = [0, *(np.flatnonzero(ids[1:] != ids[:-1]) + 1).tolist(), len(ids)]
        runs = ((found.folders[ids[first]], found.names[first:end]) for first, end in pairwise(bounds))
        return np.concatenate([self._inventory.tree.versions(*run) for run in runs])

    def take(self, indices: Indices) -> Column:
        return Files(list(map(self._inventory.blob, self._found.paths(indices))))


def placed(share: Share, places: Indices, count: int) -> Share:
    """The share of some samples, among `count`."""
    if len(places) == count and np.all(places[1:] > places[:-1]):
        return share
    at = np.full(count, -1)
    at[places] = share.at
    return replace(share, at=at)


def marked(flags: Array, at: Indices) -> Array:
    """`flags[at]`, with false for -1."""
    return np.append(flags, False)[at]


def and_others(count: int) -> str:
    return f", and likewise {count - 1:,} more" if count > 1 else ""
