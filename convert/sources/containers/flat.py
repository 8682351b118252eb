"""An array that lies in one run of bytes, compressed or not, as in idx, NIfTI and MATLAB files."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from isal import isal_zlib  # inflates 1.7 times as fast as zlib

from convert.sources.files.blobs import Blob, ContentError, RawArray
from convert.sources.files.scratch import new_file
from convert.values.columns import Column
from readers.errors import DatasetError, storage_error
from readers.schema import Array, Indices, Values

GZIP = b"\x1f\x8b\x08"
_GZIP_OR_ZLIB = 47


def damaged(blob: Blob, cause: object) -> ContentError:
    return ContentError(f"{blob.name}: the file is cut short or damaged ({cause}). Download or write it again.")


@contextmanager
def reporting(blob: Blob) -> Iterator[None]:
    """Name the file in whatever a library raises. On damaged input, they raise nearly every kind of exception."""
    try:
        yield
    except (DatasetError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise storage_error(blob.name, error) from None
        raise damaged(blob, error) from None


def inflate(blob: Blob, step: int = 1 << 18) -> Iterator[bytes]:
    """The content of a gzip or zlib stream, in blocks of at most `step` bytes. The checksum comes last."""
    inflater = isal_zlib.decompressobj(_GZIP_OR_ZLIB)
    with reporting(blob), blob.open() as file:
        while data := file.read(step):
            while data := data.lstrip(b"\0") if inflater.eof else data:
                if inflater.eof:  # bgzip and `cat` put several streams in one file
                    inflater = isal_zlib.decompressobj(_GZIP_OR_ZLIB)
                yield inflater.decompress(data, step)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    if not inflater.eof:
        raise damaged(blob, "its compressed data ends early")


def start_of(blob: Blob, size: int, compressed: bool) -> bytes:
    """The first `size` bytes of the content."""
    if not compressed:
        return blob.head(size)
    head = b""
    for block in inflate(blob, size):
        if len(head := head + block) >= size:
            break
    return head[:size]


def to_scratch(name: str, blocks: Iterable[Any], scratch: str) -> Blob:
    path = new_file(scratch)
    try:
        with open(path, "wb") as file:
            file.writelines(blocks)
    except OSError as error:
        raise storage_error(path, error) from None
    return Blob(name, path, os.path.getsize(path))


def cast(dtype: np.dtype[Any], values: Any) -> Array:
    return values.astype(dtype, copy=False)


def strides(shape: Sequence[int], itemsize: int, fortran: bool = False) -> list[int]:
    return [itemsize * math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in range(len(shape))]


def sliced(
    blob: Blob, offset: int, dtype: np.dtype[Any], shape: Sequence[int], steps: Sequence[int], axis: int | None
) -> Column:
    """An uncompressed array's slices along `axis`, or for None the whole as one value."""
    shape, steps = list(shape), list(steps)
    length, step = (1, 0) if axis is None else (shape.pop(axis), steps.pop(axis))
    return RawArray(blob, offset, dtype, (length, *shape), (step, *steps))


@dataclass(frozen=True)
class Flat:
    """`offset` counts bytes of the content, after decompression."""

    blob: Blob
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool = False
    compressed: bool = False

    def __post_init__(self) -> None:
        if math.prod(filter(None, self.shape)) >= 1 << 56:
            raise damaged(self.blob, f"no array can have the shape {self.shape} that it declares")
        # Deflate cannot pack more than 1032 bytes into one.
        if min((self.offset, *self.shape)) < 0 or self.blob.size * (1032 if self.compressed else 1) < self.end:
            raise damaged(self.blob, f"it is too short for the array of shape {self.shape} that it declares")

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def blocks(self) -> Iterator[bytes]:
        """The decompressed content up to the array's end. The rest is read only to reach the checksum."""
        left = self.end
        for block in inflate(self.blob):
            yield block[:left]
            left = max(0, left - len(block))
        if left:
            raise damaged(self.blob, f"it is too short for the array of shape {self.shape} that it declares")

    def column(self, scratch: str, axis: int | None) -> Column:
        if self.compressed and axis is None:
            return _Inflated(self)
        if self.compressed:
            copy = to_scratch(self.blob.name, self.blocks(), scratch)
            return replace(self, blob=copy, compressed=False).column(scratch, axis)
        steps = strides(self.shape, self.dtype.itemsize, self.fortran)
        return sliced(self.blob, self.offset, self.dtype, self.shape, steps, axis)


class _Inflated(Column):
    """The whole array, decompressed by whoever reads it, so that a folder of them needs no scratch space."""

    def __init__(self, flat: Flat) -> None:
        self._flat = flat

    def __len__(self) -> int:
        return 1

    def read(self, indices: Indices) -> Values:
        flat, at = self._flat, 0
        content = np.empty(flat.end, np.uint8)
        for block in flat.blocks():
            content.data[at : at + len(block)] = block
            at += len(block)
        array = content[flat.offset :].view(flat.dtype).reshape(flat.shape, order="F" if flat.fortran else "C")
        return array[None] if len(indices) == 1 else array[None][indices]
