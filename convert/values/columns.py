"""What every source is turned into: splits of named columns that can be read by index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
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

    def take(self, indices: Indices) -> Column:
        return Converted(self._column.take(indices), self._function)


class Numbered(Column):
    """Keys such as `patient001:3`."""

    def __init__(self, prefix: str, length: int) -> None:
        self._prefix, self._length = prefix, length

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Indices) -> Values:
        return [f"{self._prefix}:{index}" for index in indices.tolist()]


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
        sizes = [part.sizes() for part in self._parts]
        return None if not sizes or any(part is None for part in sizes) else np.concatenate(sizes)  # type: ignore[arg-type]

    def take(self, indices: Indices) -> Column:
        groups, places = self._group(indices)
        joined = Concatenated([part.take(share) for part, share in groups])
        return joined if np.all(places[1:] > places[:-1]) else Selected(joined, places)


def pick(values: Values, indices: Indices) -> Values:
    return [values[index] for index in indices.tolist()] if isinstance(values, list) else values[indices]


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

    `used` are the side files that it read, such as label tables. `linked` are files outside its tree that it needs.
    `dataset_root` is set where the source is a converted dataset.
    """

    splits: dict[str, Split]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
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
