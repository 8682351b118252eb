"""What all formats share: a value is a range of bytes in a file, found by arithmetic or through an offsets file.

Reading by range needs none of the formats' own libraries. So there is no handle to break across a fork, no global
lock, no C parser to crash on a damaged page, and every format can be read from a URL.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from readers import limits
from readers.errors import DamagedError
from readers.schema import Array, Field, Indices, Values
from readers.storage.files import Extents, File, Window


@dataclass(frozen=True)
class Shard:
    """A shard as a format sees it. `layout` is what its writer recorded; `open` takes a path in the split's folder."""

    number: int
    count: int
    fields: tuple[Field, ...]
    layout: dict[str, Any]
    open: Callable[[str], File]


class Place(NamedTuple):
    """Where a field's values lie in `data`: every `stride` bytes, or as a column of the `offsets` file says.

    With `chunks`, those are places in a stream that is cut into pieces, whose offsets are listed from `first_chunk` on.
    """

    data: File
    stride: int = 0
    offsets: File | None = None
    width: int = 0
    column: int = 0
    chunks: File | None = None
    chunk_bytes: int = 0
    first_chunk: int = 0


def offsets_name(number: int) -> str:
    return f"{number:05d}.offsets"


def offset_columns(fields: Sequence[Field]) -> tuple[dict[str, int], int]:
    """Where each of `fields` starts in a row of an offsets file, and the row's length.

    A field takes one column for its offset, then one for each dimension that varies.
    """
    columns, width = {}, 0
    for field in fields:
        columns[field.name] = width
        width += 1 + len(field.varying_axes)
    return columns, width


def locate(field: Field, column: int, rows: Array) -> tuple[Array, Array]:
    """A field's offsets and varying dimensions, from rows of an offsets file."""
    return rows[:, column], rows[:, column + 1 : column + 1 + len(field.varying_axes)]


def value_sizes(field: Field, dimensions: Array) -> Array:
    """The size in bytes of each value, given a row of its varying dimensions."""
    return dimensions.prod(axis=1) * field.unit_bytes


def as_values(field: Field, pieces: list[bytes], dimensions: Array) -> list[Any]:
    """Turn the bytes of values that vary in size into what the field holds."""
    if field.is_blob:
        return pieces
    shapes = np.tile([size or 0 for size in field.shape], (len(pieces), 1))
    shapes[:, field.varying_axes] = dimensions
    return [
        np.frombuffer(piece, field.stored_dtype).reshape(shape).copy()
        for piece, shape in zip(pieces, shapes.tolist(), strict=True)
    ]


class ShardReader:
    """Reads the stored values of one shard. Safe across threads; opens each file on first use.

    A format says which file holds a field, and overrides more where values are not plain ranges of it. Damage may
    surface as IndexError or ValueError, which the caller reports with the shard's name.
    """

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._columns, self._width = offset_columns(self.indexed(shard.fields))
        self._readers: dict[str, Callable[[Indices, Any], Values]] = {}

    @staticmethod
    def data_name(number: int, field: Field) -> str:
        """The file that holds `field`, relative to the split's folder."""
        raise NotImplementedError

    @staticmethod
    def indexed(fields: Sequence[Field]) -> Sequence[Field]:
        """The fields that the offsets file covers."""
        return fields

    @staticmethod
    def is_decimal(field: Field) -> bool:
        """Whether the field's values are stored as digits."""
        return False

    def place(self, field: Field) -> Place | None:
        """What the kernels need to do `read`'s work. None if the values are not ranges of a file."""
        offsets = self.shard.open(offsets_name(self.shard.number))
        return Place(self._file(field), offsets=offsets, width=self._width, column=self._columns[field.name])

    def read(self, indices: Indices, fields: Sequence[Field]) -> list[Values]:
        """The values at `indices`, for each of `fields`, in memory of their own."""
        rows = None
        columns = []
        for field in fields:
            read = self._readers.get(field.name) or self._readers.setdefault(field.name, self._field_reader(field))
            if rows is None and field.name in self._columns:
                rows = self._offsets[indices]
            columns.append(read(indices, rows))
        return columns

    def extents(self, indices: Indices, fields: Sequence[Field]) -> Iterator[Extents]:
        """The ranges that `read` would touch."""
        for field in fields:
            yield Extents(self._file(field), *self._ranges(field, indices))

    def _file(self, field: Field) -> File:
        return self.shard.open(self.data_name(self.shard.number, field))

    @cached_property
    def _offsets(self) -> Window:
        return self.shard.open(offsets_name(self.shard.number)).table(self._width)

    def _ranges(self, field: Field, indices: Indices) -> tuple[Array, Array]:
        offsets, dimensions = locate(field, self._columns[field.name], self._offsets[indices])
        return offsets, value_sizes(field, dimensions)

    def _field_reader(self, field: Field) -> Callable[[Indices, Any], Values]:
        """A function from indices, and their rows of the offsets file, to values.

        It must not refer to `self`: a cycle would keep the shard's files mapped until the next garbage collection.
        """
        file, column = self._file(field), self._columns[field.name]
        if not field.varying_axes:
            window = file.window(field.stored_dtype, fixed_shape(field))
            return lambda _, rows: window[rows[:, column]]
        if field.is_blob:
            return lambda _, rows: file.slices(rows[:, column].tolist(), rows[:, column + 1].tolist())

        def read_arrays(_: Indices, rows: Array) -> Values:
            offsets, dimensions = locate(field, column, rows)
            pieces = file.slices(offsets.tolist(), value_sizes(field, dimensions).tolist())
            return as_values(field, pieces, dimensions)

        return read_arrays

    def _layout_number(self, key: str, field: Field) -> int:
        numbers = self.shard.layout.get(key)
        number = numbers.get(field.slug) if isinstance(numbers, dict) else None
        if type(number) is not int or not 0 <= number <= 2 * limits.VALUE_BYTES:
            raise DamagedError(self._file(field).name, f"the manifest gives no valid {key!r} for {field.name!r}")
        return number


def fixed_shape(field: Field) -> tuple[int, ...]:
    return tuple(size for size in field.shape if size is not None)


def round_up(size: int, boundary: int) -> int:
    return math.ceil(size / boundary) * boundary
