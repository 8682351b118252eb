"""What every source is turned into: splits of named columns that can be read by index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from readers.schema import Array, Field, Indices, Values, label_field


@dataclass(frozen=True)
class Bad:
    """Stands in a list of values for one whose content is unusable. An I/O failure is raised instead.

    `remedy` is given where leaving the sample out would be the wrong advice.
    """

    reason: str
    remedy: str | None = None


class Column(ABC):
    """One field of every sample.

    A column must pickle without its open handles, be safe across threads, and always give the same values. Text comes
    as str, image files as bytes, and arrays in either byte order.
    """

    # Set where reading out of order is far slower than reading in order.
    sequential = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Indices) -> Values:
        """The values at `indices`, of which there is at least one."""

    def sizes(self) -> Array | None:
        """Each value's size in bytes, where that varies and is known without reading."""
        return None

    def versions(self) -> Array | None:
        """Where each value is a file: a uint64 from the listing that changes whenever the file does, or 0 if unsure."""
        return None

    def take(self, indices: Indices) -> "Column":
        """The values at `indices` as a column. A shard's share is sent to a worker, so large columns shed the rest."""
        return Selected(self, indices)


class Selected(Column):
    def __init__(self, column: Column, indices: Indices) -> None:
        self._column, self._indices, self.sequential = column, indices, column.sequential

    def __len__(self) -> int:
        return len(self._indices)

    def read(self, indices: Indices) -> Values:
        return self._column.read(self._indices[indices])

    def sizes(self) -> Array | None:
        sizes = self._column.sizes()
        return None if sizes is None else sizes[self._indices]

    def versions(self) -> Array | None:
        versions = self._column.versions()
        return None if versions is None else versions[self._indices]

    def take(self, indices: Indices) -> Column:
        return self._column.take(self._indices[indices])


class InMemory(Column):
    def __init__(self, values: Values) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def read(self, indices: Indices) -> Values:
        return pick(self._values, indices)

    def take(self, indices: Indices) -> Column:
        return InMemory(self.read(indices))


class Coded(Column):
    """Values that repeat, each held once: sample `n` has `values[codes[n]]`.

    `named` marks the names of folders and the like, which are class names even where they look like numbers.
    """

    def __init__(self, values: list[Any], codes: Array, named: bool = False) -> None:
        self.values, self.codes, self.named = values, codes, named

    @classmethod
    def of(cls, cells: Sequence[Any], named: bool = False) -> "Coded":
        numbers = {cell: number for number, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(numbers), np.fromiter(map(numbers.__getitem__, cells), np.int32, len(cells)), named)

    @classmethod
    def constant(cls, value: Any, count: int, named: bool = False) -> "Coded":
        return cls([value], np.zeros(count, np.int32), named)

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0] + [len(part.values) for part in parts])
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
        return cls([value for part in parts for value in part.values], codes, all(part.named for part in parts))

    def __len__(self) -> int:
        return len(self.codes)

    def read(self, indices: Indices) -> Values:
        return pick(self.values, self.codes[indices])

    def take(self, indices: Indices) -> Column:
        return InMemory(self.read(indices))

    def cells(self) -> list[Any]:
        return [self.values[code] for code in self.codes.tolist()]

    def at(self, indices: Array) -> "Coded":
        return Coded(self.values, self.codes[indices], self.named)

    def present(self) -> list[Any]:
        """The values that some sample has, bad ones aside."""
        values = pick(self.values, np.flatnonzero(np.bincount(self.codes)))
        return [value for value in values if value is not None and not isinstance(value, Bad)]

    def where(self, test: Callable[[Any], bool]) -> Array:
        return np.array([test(value) for value in self.values], bool)[self.codes]

    def mapped(self, function: Callable[[Any], Any]) -> "Coded":
        values = [value if value is None or isinstance(value, Bad) else function(value) for value in self.values]
        return Coded(values, self.codes, self.named)


class Runs(Column):
    """For each `n`, `lengths[n]` values of a column from `starts[n]`: in a row, or the same if `steps[n]` is 0."""

    def __init__(self, column: Column, starts: Indices, lengths: Indices, steps: Indices) -> None:
        self._column, self._starts, self._steps, self.sequential = column, starts, steps, column.sequential
        self._bounds = np.append(0, lengths.cumsum())

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def positions(self, indices: Indices) -> Indices:
        runs = self._bounds.searchsorted(indices, side="right") - 1
        return self._starts[runs] + (indices - self._bounds[runs]) * self._steps[runs]

    def read(self, indices: Indices) -> Values:
        return self._column.read(self.positions(indices))

    def take(self, indices: Indices) -> Column:
        return self._column.take(self.positions(indices))


class Converted(Column):
    """Another column, with each batch of values passed through a function that can be pickled."""

    def __init__(self, column: Column, function: Callable[[Any], Values]) -> None:
        self._column, self._function, self.sequential = column, function, column.sequential

    def __len__(self) -> int:
        return len(self._column)

    def read(self, indices: Indices) -> Values:
        return self._function(self._column.read(indices))

    def sizes(self) -> Array | None:
        return self._column.sizes()

    def versions(self) -> Array | None:
        return self._column.versions()

    def take(self, indices: Indices) -> Column:
        return Converted(self._column.take(indices), self._function)


class Numbered(Column):
    """Keys such as `patient001:3`."""

    def __init__(self, prefix: str, length: int, ending: str = "") -> None:
        self._prefix, self._length, self._ending = prefix, length, ending

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Indices) -> Values:
        return [f"{self._prefix}{index}{self._ending}" for index in indices.tolist()]


class Concatenated(Column):
    """Several columns, end to end."""

    def __init__(self, parts: Sequence[Column]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0] + [len(part) for part in parts])
        self.sequential = any(part.sequential for part in parts)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _group(self, indices: Indices) -> tuple[list[tuple[Column, Indices]], Indices]:
        """Each part with its own indices, and where each of `indices` lands when the parts' values are joined."""
        owners = self._starts.searchsorted(indices, side="right") - 1
        order = owners.argsort(kind="stable")
        used, firsts = np.unique(owners[order], return_index=True)
        shares = np.split((indices - self._starts[owners])[order], firsts[1:])
        return [(self._parts[owner], share) for owner, share in zip(used, shares, strict=False)], order.argsort()

    def read(self, indices: Indices) -> Values:
        groups, places = self._group(indices)
        parts = [part.read(share) for part, share in groups]
        return parts[0] if len(parts) == 1 else pick(join_values(parts), places)

    def sizes(self) -> Array | None:
        sizes = [own for part in self._parts if (own := part.sizes()) is not None]
        return np.concatenate(sizes) if sizes and len(sizes) == len(self._parts) else None

    def versions(self) -> Array | None:
        found = [part.versions() for part in self._parts]
        if all(own is None for own in found):
            return None
        pairs = zip(self._parts, found, strict=True)
        return np.concatenate([np.zeros(len(part), np.uint64) if own is None else own for part, own in pairs])

    def take(self, indices: Indices) -> Column:
        groups, places = self._group(indices)
        joined = Concatenated([part.take(share) for part, share in groups])
        return joined if np.all(places[1:] > places[:-1]) else Selected(joined, places)


def pick(values: Values, indices: Indices) -> Values:
    return [values[index] for index in indices.tolist()] if isinstance(values, list) else values[indices]


def in_batches(column: Column, size: int = 4096) -> Iterator[Values]:
    return (column.read(np.arange(at, min(at + size, len(column)))) for at in range(0, len(column), size))


def read_all(column: Column) -> list[Any]:
    return [value for values in in_batches(column) for value in values]


def without_bad(values: Values) -> Values:
    return [value for value in values if not isinstance(value, Bad)] if isinstance(values, list) else values


def first_few(column: Column, count: int = 8) -> list[Any]:
    values = column.read(np.arange(min(len(column), count))) if len(column) else []
    return [value for value in values if not isinstance(value, Bad)]


def join_values(parts: Sequence[Values]) -> Values:
    forms = {None if isinstance(part, list) else (part.shape[1:], part.dtype) for part in parts}
    return np.concatenate(parts) if len(forms) == 1 and None not in forms else list(chain.from_iterable(parts))


# A field with its values.
Entry = tuple[Field, Column]


@dataclass(frozen=True)
class Split:
    fields: tuple[Field, ...]
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Split":
        fields, columns = zip(*entries, strict=True)
        return cls(fields, columns)

    def __len__(self) -> int:
        return len(self.columns[0])

    def entries(self) -> list[Entry]:
        return list(zip(self.fields, self.columns, strict=True))

    def by_name(self) -> dict[str, Entry]:
        return {item.name: (item, column) for item, column in self.entries()}

    def column(self, name: str) -> Column | None:
        return next((column for item, column in self.entries() if item.name == name), None)

    def labels(self) -> Column | None:
        item = label_field(self.fields)
        return None if item is None else self.column(item.name)

    def read(self, indices: Indices) -> dict[str, Values]:
        return {item.name: column.read(indices) for item, column in self.entries()}

    def take(self, indices: Indices) -> "Split":
        return Split(self.fields, tuple(column.take(indices) for column in self.columns))


@dataclass
class Source:
    """`why` says what made it this `kind`. `notes` say what was decided or ignored; `warnings` what may be wrong.

    `linked` are files outside its tree that it needs. `dataset_root` is set where it is a converted dataset.
    `unused` says what the recipe did not account for, and `failures` where a join left samples or partners over.
    `unpicked` are the splits with the fields that were left out.
    """

    splits: dict[str, Split]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    unused_count: int = 0
    failures: list[str] = field(default_factory=list)
    unpicked: dict[str, Split] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)
    dataset_root: str | None = None
    kind: str = ""
    why: str = ""


KEY = Field("key", "text")


def label(name: str = "label", classes: Sequence[str] | None = None) -> Field:
    return Field(name, "label", "int64", classes=None if classes is None else tuple(classes))


def image_files(name: str = "image", kind: str = "image") -> Field:
    """A field of image files. Their type, mode and size are filled in as they are read."""
    return Field(name, kind, encoding="unknown")
