"""The interface between storage and formats: a read-only file that serves many ranges at once."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from readers.schema import Array


class Window(Protocol):
    def __getitem__(self, positions: Array, /) -> Array:
        """A fresh stack of the records at `positions`. Raises IndexError for one beyond the file."""


class File(ABC):
    name: str
    size: int
    is_local = True
    # Whether a change to it would show in `watch.changes`. What cannot change counts as watched.
    is_watched = True

    @abstractmethod
    def window(self, dtype: np.dtype[Any], shape: tuple[int, ...], step: int = 1) -> Window:
        """The file as records of `dtype` and `shape`, one starting every `step` bytes. They may overlap."""

    @abstractmethod
    def slices(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """The bytes of each range. Raises IndexError for one beyond the file."""

    def table(self, width: int) -> Window:
        """The file as rows of `width` 64-bit integers."""
        return self.window(np.dtype(np.int64), (width,), width * 8)

    def intact(self) -> bool:
        """Whether the file can still be read as it was opened."""
        return True


class Extents(NamedTuple):
    file: File
    offsets: Array
    sizes: Array


class BufferFile(File):
    """A file whose bytes are addressable: mapped, or held in memory. `slices` gives what slicing `buffer` gives."""

    def __init__(self, name: str, buffer: Any) -> None:
        self.name = name
        self.size = len(buffer)
        self.buffer = buffer

    def window(self, dtype: np.dtype[Any], shape: tuple[int, ...], step: int = 1) -> Window:
        size = dtype.itemsize * math.prod(shape)
        if not size:
            return EmptyWindow(dtype, shape)
        count = max(0, (self.size - size) // max(step, 1) + 1)
        strides = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return np.ndarray((count, *shape), dtype, self.buffer, strides=(step, *strides))

    def slices(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        buffer = self.buffer
        pieces = [buffer[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
        if list(map(len, pieces)) != sizes:
            raise IndexError("an offset is outside the file")
        return pieces


@dataclass(frozen=True)
class EmptyWindow:
    """Records that have no bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __getitem__(self, positions: Array) -> Array:
        return np.empty((len(positions), *self.shape), self.dtype)


def merge_ranges(starts: Array, ends: Array, gap: int) -> tuple[Array, Array]:
    """Sorted ranges that cover the given ones, joining any that are at most `gap` bytes apart."""
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    breaks = starts[1:] > ends[:-1] + gap
    return starts[np.append(True, breaks)], ends[np.append(breaks, True)]
