"""What all containers have in common: arrays and columns under paths."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convert.values.columns import Column, read_all
from readers.errors import DatasetError
from readers.schema import Field

_SMALL_ITEMS = 4096
_SMALL_BYTES = 64 << 10


@dataclass(frozen=True)
class Stored:
    """One array, or one column of a compound array.

    `open(axis)` gives its slices along an axis, or for None the whole array as one value. If it cannot be read,
    `problem` says why. `enum` holds the names of its values, where the file gives them. `role` is picture or volume,
    where the format says so. `tag` reads an attribute that is kept only on request, and gives None if there is none.

    A file that is one array has it under the empty path. A column of records, as Parquet has, is read along axis 0
    alone: its `shape` is its length, and `field` says what the file or the content shows each value to be.
    """

    file: str
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[int | None], Column]
    problem: str | None = None
    enum: dict[int, str] | None = None
    field: Field | None = None
    role: str | None = None
    tag: Callable[[str], Any] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape) * (self.dtype.itemsize if self.dtype.kind != "O" else 256)

    def describe(self) -> str:
        shape = "x".join(map(str, self.shape)) or "scalar"
        return f"{self.path or self.file.rpartition('/')[2]} ({self.dtype.name} {shape})"

    def expect_readable(self) -> None:
        if self.problem:
            raise DatasetError(f"{self.file}: {repr(self.path) if self.path else 'it'} cannot be read: {self.problem}.")

    def column(self, axis: int | None) -> Column:
        self.expect_readable()
        return self.open(axis and axis % len(self.shape))

    def whole(self) -> Any:
        return self.column(None).read(np.zeros(1, np.int64))[0]

    def items(self) -> list[Any]:
        """Every value, in one flat list."""
        return read_all(self.column(0)) if self.field and self.shape else np.ravel(self.whole()).tolist()


def records(file: str, path: str, field: Field, column: Column) -> Stored:
    """A column of records as an item."""
    return Stored(file, path, (len(column),), np.dtype(field.dtype or object), lambda _: column, field=field)


@dataclass
class Container:
    """A file's arrays. `attributes` go by the path of their group or array, and then by name."""

    arrays: list[Stored] = field(default_factory=list)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    linked: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def members(dtype: np.dtype[Any], above: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], np.dtype[Any]]]:
    """The plain columns of a compound dtype, each with its names from the top down. Otherwise the dtype alone."""
    if dtype.base.names is None:
        return [(above, dtype)]
    inner = [pair for name in dtype.base.names for pair in members(dtype.base[name], (*above, name))]
    return [(names, np.dtype((kind.base, dtype.shape + kind.shape))) for names, kind in inner]


def as_json(value: Any) -> Any:
    """A small value in the types that JSON has. Raises ValueError if it is large or has no such form."""
    if np.size(value) > _SMALL_ITEMS:
        raise ValueError("too large")
    plain = _plain(value)
    if len(json.dumps(plain)) > _SMALL_BYTES:
        raise ValueError("too large")
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if not isinstance(value, str | int | float):
        raise ValueError("not plain data")
    return value
