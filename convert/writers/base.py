"""What all shard writers share."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from convert.options import Options
from readers.digests import raw_bytes
from readers.formats.base import ShardReader, offset_columns, offsets_name
from readers.schema import Array, Field, Values


class Sink:
    """A file that is only appended to. It is never mapped, so a full disk is an error rather than a signal."""

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._file = path.open("xb", buffering=1 << 16)

    def write(self, parts: Iterable[Any]) -> None:
        self._file.writelines(parts)
        self.size = self._file.tell()

    def close(self) -> None:
        self._file.close()


class ShardWriter(ABC):
    """Writes one shard's files into an empty folder. Digests, syncing and publishing are the caller's work.

    `append` takes a column of stored values for each field. `close` is always called, and a shard is whole only if
    `finish` came before it.
    """

    reader: ClassVar[type[ShardReader]]

    def __init__(self, folder: Path, number: int, fields: Sequence[Field], options: Options) -> None:
        self.folder, self.number, self.fields, self.options = folder, number, fields, options
        self.count = 0
        self.resources = ExitStack()
        self.offset_columns, self._width = offset_columns(self.reader.indexed(fields))
        self._offsets: Sink | None = None

    @classmethod  # noqa: B027
    def check_available(cls, options: Options) -> None:
        """Raise if an extra that this needs is not installed."""

    @abstractmethod
    def start(self) -> None:
        """Create the files."""

    @abstractmethod
    def write(self, columns: Sequence[Values]) -> dict[str, Array]:
        """Write a batch, and return by field name the offsets of the values that the offsets file covers."""

    @abstractmethod
    def finish(self) -> dict[str, Any]:
        """Complete the files, and return the layout facts that the reader will need."""

    def append(self, columns: Sequence[Values]) -> None:
        if not self.count:
            self._offsets = self.sink(offsets_name(self.number)) if self._width else None
            self.start()
        offsets = self.write(columns)
        rows = np.empty((len(columns[0]), self._width), np.int64)
        for field, values in zip(self.fields, columns, strict=True):
            if (column := self.offset_columns.get(field.name)) is not None:
                rows[:, column] = offsets[field.name]
                if field.varying_axes:
                    dimensions = shapes(values)[:, field.varying_axes]
                    rows[:, column + 1 : column + 1 + len(field.varying_axes)] = dimensions
        if self._offsets:
            self._offsets.write([raw_bytes(rows)])
        self.count += len(rows)

    def close(self) -> None:
        self.resources.close()

    def sink(self, name: str) -> Sink:
        sink = Sink(self.folder / name)
        self.resources.callback(sink.close)
        return sink

    def data_path(self) -> Path:
        """The data file, for a format that keeps every field in one."""
        return self.folder / self.reader.data_name(self.number, self.fields[0])

    def move_offsets(self, counts: Iterable[int], shifts: Callable[[int], Array]) -> None:
        """For formats that learn where values lie only at the end: add `shifts(count)` to each run of `count` rows."""
        if self._offsets:
            self._offsets.close()
        with (self.folder / offsets_name(self.number)).open("r+b") as file:
            for count in counts:
                rows = np.frombuffer(file.read(count * self._width * 8), np.int64).reshape(count, -1).copy()
                rows[:, list(self.offset_columns.values())] += shifts(count)
                file.seek(-rows.nbytes, io.SEEK_CUR)
                file.write(rows.data)


def shapes(values: Values) -> Array:
    """A row for each of values that vary in size."""
    if isinstance(values[0], bytes):
        return np.fromiter(map(len, values), np.int64, len(values))[:, None]
    return np.array([value.shape for value in values], np.int64)


def buffers(values: Values) -> list[Any]:
    """Each value's bytes, without copying them."""
    if isinstance(values, list):
        return values if isinstance(values[0], bytes) else [raw_bytes(value).data for value in values]
    whole = raw_bytes(values).data
    size = len(whole) // len(values)
    return [whole[index * size : (index + 1) * size] for index in range(len(values))]


def lengths(parts: Sequence[Any]) -> Array:
    return np.fromiter(map(len, parts), np.int64, len(parts))


def starts(sizes: Array, first: int = 0) -> Array:
    """Where each of pieces of `sizes` begins, laid end to end."""
    return first + sizes.cumsum() - sizes


def headers(values: Values, header: Callable[[str, tuple[int, ...]], bytes]) -> list[bytes]:
    """`header(dtype, shape)` for each array."""
    if isinstance(values, list):
        return [header(value.dtype.name, value.shape) for value in values]
    return [header(values.dtype.name, values.shape[1:])] * len(values)


@lru_cache(maxsize=1024)
def npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """Written here so that its padding, and so a shard's bytes, do not depend on numpy's version."""
    text = f"{{'descr': {np.dtype(dtype).str!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()
