"""A source's files wherever they lie: on disk, at a URL, or inside an archive. And columns that read them."""

import io
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np

from convert.values.columns import Bad, Column
from convert.values.conversions import has_invalid_text
from readers import limits
from readers.errors import DatasetError, StorageError, storage_error
from readers.schema import Array, Indices, Values
from readers.storage import remote
from readers.storage.store import read_blocks
from readers.storage.urls import is_url, redact

_OPEN_AT_ONCE = 16
_TOO_LARGE = Bad("it is over the limit of 1 GiB for one value")
_DAMAGED_IN_ZIP = "is damaged inside its zip archive"


class ContentError(DatasetError):
    """A file was read, but its bytes are not what they should be."""


class Zipped(NamedTuple):
    deflated: bool
    stored_size: int
    crc: int


class Blob(NamedTuple):
    """`size` bytes of the file at `location`: all of it if `start` is None. A zip member starts at its header.

    `version` is as in `Column.versions`.
    """

    name: str
    location: str
    size: int
    start: int | None = None
    zipped: Zipped | None = None
    version: int = 0

    @property
    def is_seekable(self) -> bool:
        return self.zipped is None and not is_url(self.location)

    def blocks(self, most: int | None = None) -> Iterator[bytes]:
        """The content, or at least its first `most` bytes."""
        if self.zipped:
            yield from self._unzip(self.zipped)
            return
        start, size, got = self.start or 0, self.size if most is None else min(most, self.size), 0
        for block in read_blocks(self.location, start, start + size):
            got += len(block)
            yield block
        if got != size:
            raise StorageError(f"{self.name}: is shorter than when it was listed")

    def _unzip(self, zipped: Zipped) -> Iterator[bytes]:
        start = self.start or 0
        header = b"".join(read_blocks(self.location, start, start + 30)).ljust(30)
        start += 30 + sum(struct.unpack_from("<HH", header, 26))
        inflater, crc, size = zlib.decompressobj(-15), 0, 0
        try:
            for stored in read_blocks(self.location, start, start + zipped.stored_size):
                while size <= self.size and (
                    block := inflater.decompress(stored, 1 << 20) if zipped.deflated else stored
                ):
                    crc, size, stored = zlib.crc32(block, crc), size + len(block), inflater.unconsumed_tail
                    yield block
        except zlib.error:
            size = -1
        if (crc, size) != (zipped.crc, self.size):
            raise ContentError(f"{self.name}: {_DAMAGED_IN_ZIP}. Download or pack it again.")

    def read(self) -> bytes:
        return b"".join(self.blocks())

    def head(self, size: int) -> bytes:
        return next(self.blocks(size), b"")[:size]

    def open(self) -> IO[bytes]:
        """The content as a file. The blob must be seekable."""
        try:
            return open(self.location, "rb") if self.start is None else io.BufferedReader(_Part(self))
        except OSError as error:
            raise storage_error(self.name, error) from None


class _Part(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._start, self._size, self._position = blob.start or 0, blob.size, 0
        self._file = io.FileIO(blob.location)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + min(self._position, self._size))
        count = self._file.readinto(memoryview(buffer).cast("B")[: max(0, self._size - self._position)])
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def _read_or_bad(blob: Blob | Bad) -> bytes | Bad:
    if isinstance(blob, Bad) or blob.size > limits.VALUE_BYTES:
        return blob if isinstance(blob, Bad) else _TOO_LARGE
    try:
        return blob.read()
    except ContentError:
        return Bad(f"{blob.name}: {_DAMAGED_IN_ZIP}")


def read_many(blobs: Sequence[Blob | Bad]) -> list[Any]:
    """Each one's bytes. Many reads are in flight together, which is what makes a disk or a bucket fast."""
    if any(isinstance(blob, Blob) and is_url(blob.location) for blob in blobs):
        return remote.concurrently(_read_or_bad, blobs, pool="files")
    if not hasattr(os, "posix_fadvise"):
        return list(map(_read_or_bad, blobs))
    return [
        data
        for first in range(0, len(blobs), _OPEN_AT_ONCE)
        for data in _read_local(blobs[first : first + _OPEN_AT_ONCE])
    ]


def _read_local(blobs: Sequence[Blob | Bad]) -> list[bytes | Bad]:
    plain = {i: b for i, b in enumerate(blobs) if isinstance(b, Blob) and not b.zipped and b.size <= limits.VALUE_BYTES}
    found = _read_together(plain)
    # The slow path finishes a read that came up short, or says why it cannot.
    return [found[i] if i in plain and len(found[i]) == plain[i].size else _read_or_bad(b) for i, b in enumerate(blobs)]


def _read_together(plain: dict[int, Blob]) -> dict[int, bytes]:
    handles: dict[str, int] = {}
    found: dict[int, bytes] = {}
    with ExitStack() as stack:
        try:
            for blob in plain.values():
                if blob.location not in handles:
                    handles[blob.location] = os.open(blob.location, os.O_RDONLY)
                    stack.callback(os.close, handles[blob.location])
                os.posix_fadvise(handles[blob.location], blob.start or 0, blob.size or 1, os.POSIX_FADV_WILLNEED)
            for index, blob in plain.items():
                found[index] = os.pread(handles[blob.location], blob.size + (blob.start is None), blob.start or 0)
                if len(found[index]) > blob.size:
                    raise StorageError(f"{blob.name}: is longer than when it was listed")
        except OSError as error:
            raise storage_error(redact(blob.name), error) from None
    return found


class Files(Column):
    """The bytes of each of a list of files."""

    def __init__(self, blobs: Sequence[Blob | Bad]) -> None:
        self._blobs = blobs

    def __len__(self) -> int:
        return len(self._blobs)

    def read(self, indices: Indices) -> Values:
        return read_many([self._blobs[index] for index in indices.tolist()])

    def sizes(self) -> Array:
        return np.fromiter((blob.size if isinstance(blob, Blob) else 0 for blob in self._blobs), np.int64, len(self))

    def versions(self) -> Array | None:
        versions = np.array([blob.version if isinstance(blob, Blob) else 0 for blob in self._blobs], np.uint64)
        return versions if versions.any() else None

    def take(self, indices: Indices) -> Column:
        return Files([self._blobs[index] for index in indices.tolist()])


class Ranges(Column):
    """Ranges of one seekable file, held as two arrays however many there are. A size of -1 marks an `absent` value."""

    def __init__(self, blob: Blob, offsets: Array, sizes: Array, absent: str = "") -> None:
        self._blob, self._offsets, self._sizes, self._absent = blob, offsets, sizes, absent

    def __len__(self) -> int:
        return len(self._offsets)

    def read(self, indices: Indices) -> Values:
        name, location, base = self._blob.name, self._blob.location, self._blob.start or 0
        pairs = zip(self._offsets[indices].tolist(), self._sizes[indices].tolist(), strict=True)
        return read_many(
            [Blob(name, location, size, base + at) if size >= 0 else Bad(self._absent) for at, size in pairs]
        )

    def sizes(self) -> Array:
        return np.maximum(self._sizes, 0)

    def take(self, indices: Indices) -> Column:
        return Ranges(self._blob, self._offsets[indices], self._sizes[indices], self._absent)


class RawArray(Column):
    """An array that lies uncompressed in a seekable file, with samples along its first axis."""

    def __init__(
        self,
        blob: Blob,
        offset: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self._blob, self._offset, self._dtype, self._shape, self._strides = blob, offset, dtype, shape, strides

    def __len__(self) -> int:
        return self._shape[0]

    def read(self, indices: Indices) -> Values:
        if not self._dtype.itemsize or 0 in self._shape:
            return np.zeros((len(indices), *self._shape[1:]), self._dtype)
        try:
            # Mapped for this read alone: the map has the file's present size, and its pages leave with it.
            whole = np.memmap(self._blob.location, np.uint8, "r")
            array = np.ndarray(self._shape, self._dtype, whole, (self._blob.start or 0) + self._offset, self._strides)
        except OSError as error:
            raise storage_error(self._blob.name, error) from None
        except (TypeError, ValueError):
            raise StorageError(f"{self._blob.name}: is shorter than when it was listed") from None
        values = array[indices]
        if has_invalid_text(values):
            raise ContentError(f"{self._blob.name}: its text is damaged. Download or save it again.")
        return values
