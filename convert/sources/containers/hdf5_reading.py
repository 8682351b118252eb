"""Reading an HDF5 array by samples at sequential speed, however it is chunked."""

import importlib
import itertools
import math
import os
import re
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from convert.sources.files.blobs import Blob, RawArray
from convert.sources.files.scratch import new_file
from convert.values.columns import Column, join_values, pick
from readers.errors import DatasetError, storage_error
from readers.schema import Array, Indices, Values

# A slab is all the samples that share chunks. One larger than this is not held; the array is unpacked to disk instead.
SLAB_BYTES = 48 << 20
_CACHE_BYTES = 48 << 20
_READ_BYTES = 4 << 20

_slabs: OrderedDict[tuple[bytes, int], Array] = OrderedDict()
_lock = threading.RLock()


@cache
def load_plugins() -> bool:
    try:
        return bool(importlib.import_module("hdf5plugin"))
    except ImportError:
        return False


def is_newer(error: Exception) -> bool:
    """HDF5 has no class of error for a format that is newer than itself."""
    return bool(re.search(r"bad version number for [\w -]+ message|bad superblock version", str(error)))


def why_unreadable(error: Exception) -> str:
    if is_newer(error):
        return (
            f"it was written by a newer HDF5 than h5py's {h5py.version.hdf5_version} ({error}). "
            "Run `pip install -U h5py`, or save it again with libver='earliest'"
        )
    return f"it is cut short or damaged ({error}). Download or write it again"


@contextmanager
def opened(blob: Blob) -> Iterator[Any]:
    with ExitStack() as stack:
        try:
            target = blob.location if blob.start is None else stack.enter_context(blob.open())
            try:
                # Locks fail or hang on network mounts. Whole chunks are read, so HDF5's own cache would only copy them.
                file = h5py.File(target, "r", locking=False, rdcc_nbytes=0)
            except OSError:  # this process may have it open already, with locking
                file = h5py.File(target, "r")
            yield stack.enter_context(file)
        except OSError as error:
            if error.errno:
                raise storage_error(blob.name, OSError(error.errno, os.strerror(error.errno))) from None
            raise DatasetError(f"{blob.name}: the HDF5 file cannot be read: {why_unreadable(error)}.") from None


def _dataset(file: Any, path: str) -> Any:
    dataset = file[path]
    plist = dataset.id.get_create_plist()
    if (
        not all(h5py.h5z.filter_avail(plist.get_filter(index)[0]) for index in range(plist.get_nfilters()))
        or dataset.is_virtual
    ):
        load_plugins()
    if dataset.external:  # by default, HDF5 looks for these in the working directory
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_efile_prefix(b"${ORIGIN}")
        dataset.id.close()
        dataset = h5py.Dataset(h5py.h5d.open(file.id, path.encode(), access))
    return dataset


def _read(dataset: Any, names: tuple[str, ...], box: tuple[slice, ...]) -> Array:
    array = np.asarray(dataset[box[: dataset.ndim] or ...])
    for name in names:
        array = array[name]
    return array[(slice(None),) * dataset.ndim + box[dataset.ndim :]] if len(box) > dataset.ndim else array


def _has_plain_gzip_rows(dataset: Any) -> bool:
    """Whether each chunk is whole rows of numbers as numpy has them, with gzip as its only filter."""
    if dataset.compression != "gzip" or dataset.id.get_create_plist().get_nfilters() != 1:
        return False
    is_plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return bool(is_plain and dataset.chunks[1:] == dataset.shape[1:])


def _inflated(dataset: Any, first: int, end: int) -> Array:
    """The rows from the start of a chunk. ISA-L is faster than HDF5's zlib, and lets other threads run."""
    chunks, dtype = dataset.chunks, dataset.dtype
    rows = np.empty((end - first, *chunks[1:]), dtype)
    for at in range(0, len(rows), chunks[0]):
        skipped, data = dataset.id.read_direct_chunk((first + at, *[0] * len(chunks[1:])))
        inflater = isal_zlib.decompressobj()
        content = inflater.decompress(data, math.prod(chunks) * dtype.itemsize + 1)
        if skipped or not inflater.eof:
            raise ValueError("not a whole stream")
        rows[at : at + chunks[0]] = np.frombuffer(content, dtype).reshape(chunks)[: len(rows) - at]
    return rows


def open_column(
    blob: Blob,
    path: str,
    names: tuple[str, ...],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunks: tuple[int, ...] | None,
    filtered: bool,
    scratch: str,
    axis: int | None,
) -> Column:
    if axis is None:
        return _Whole(blob, path, names)
    sample_bytes = max(1, dtype.itemsize * math.prod(shape) // max(shape[axis], 1)) * (1024 if dtype.kind == "O" else 1)
    together = _together(shape, chunks, axis)
    if together > 1 and together * sample_bytes > SLAB_BYTES and dtype.kind != "O":
        return _unpacked(blob, path, names, shape, dtype, chunks or (1, *shape[1:]), axis, scratch)
    shares_chunks = together > 1 and (filtered or axis > 0 or (chunks or shape)[1:] != shape[1 : len(chunks or shape)])
    slab = max(1, together) * max(1, _READ_BYTES // (max(1, together) * sample_bytes)) if shares_chunks else 0
    return _Slices(blob, path, names, axis, shape[axis], slab)


def _together(shape: tuple[int, ...], chunks: tuple[int, ...] | None, axis: int) -> int:
    """How many samples share chunks. Without any, those along a later axis are spread through the whole array."""
    return min(shape[axis], chunks[axis] if chunks and axis < len(chunks) else shape[axis] if axis else 1)


class _Whole(Column):
    def __init__(self, blob: Blob, path: str, names: tuple[str, ...]) -> None:
        self._blob, self._path, self._names = blob, path, names

    def __len__(self) -> int:
        return 1

    def read(self, indices: Indices) -> Values:
        with opened(self._blob) as file:
            return _read(_dataset(file, self._path), self._names, ())[None][indices]


class _Slices(Column):
    """With `slab`, that many samples are read together and kept for the next batch. Otherwise only those asked for."""

    def __init__(self, blob: Blob, path: str, names: tuple[str, ...], axis: int, length: int, slab: int) -> None:
        self._blob, self._path, self._names, self._axis, self._length, self._slab = (
            blob,
            path,
            names,
            axis,
            length,
            slab,
        )
        self.sequential = bool(slab)
        self._token = b""

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_token": b""}

    def _run(self, dataset: Any, first: int, end: int) -> Array:
        if self._slab and not self._axis and _has_plain_gzip_rows(dataset):
            # HDF5 is left to fill in a chunk that was never written, and to say what is wrong with a damaged one.
            with suppress(Exception):
                return _inflated(dataset, first, min(end, self._length))
        return np.moveaxis(
            _read(dataset, self._names, (slice(None),) * self._axis + (slice(first, end),)), self._axis, 0
        )

    def _cached(self, number: int) -> Array:
        with _lock:
            if not self._token:
                self._token = os.urandom(8)
                weakref.finalize(self, _forget, self._token)
            key = self._token, number
            if key not in _slabs:
                # Reading moves forward, so only the slab before this one may still be wanted, by a slower thread.
                _forget(self._token, keep=number - 1)
                while sum(slab.nbytes for slab in list(_slabs.values())) > _CACHE_BYTES:
                    _slabs.popitem(last=False)
                with opened(self._blob) as file:
                    _slabs[key] = self._run(_dataset(file, self._path), number * self._slab, (number + 1) * self._slab)
            _slabs.move_to_end(key)
            return _slabs[key]

    def read(self, indices: Indices) -> Values:
        wanted, places = np.unique(indices, return_inverse=True)
        if self._slab:
            groups = np.split(wanted, np.flatnonzero(np.diff(wanted // self._slab)) + 1)
            parts = [self._cached(int(group[0]) // self._slab)[group % self._slab] for group in groups]
        else:
            # A loop over runs is many times faster than h5py's own indexing by list.
            with opened(self._blob) as file:
                dataset = _dataset(file, self._path)
                runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
                parts = [self._run(dataset, int(run[0]), int(run[-1]) + 1) for run in runs]
        values = parts[0] if len(parts) == 1 else join_values(parts)
        return values if np.array_equal(wanted, indices) else pick(values, places)


def _forget(token: bytes, keep: int | None = None) -> None:
    with _lock:
        for key in [key for key in list(_slabs) if key[0] == token and key[1] != keep]:
            _slabs.pop(key, None)


def _unpacked(
    blob: Blob,
    path: str,
    names: tuple[str, ...],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunks: tuple[int, ...],
    axis: int,
    scratch: str,
) -> Column:
    """Copy the array to scratch space in tiles of whole chunks, so that each chunk is decompressed once."""
    tile = [*chunks, *shape[len(chunks) :]]
    for inner in reversed(range(len(shape))):
        times = max(1, SLAB_BYTES // (dtype.itemsize * math.prod(tile)))
        tile[inner] = min(shape[inner], tile[inner] * times)
    corners = list(itertools.product(*(range(0, size, step) for size, step in zip(shape, tile, strict=True))))
    copy, pieces = Blob(blob.name, new_file(scratch), 0), []
    with opened(blob) as file, open(copy.location, "wb") as out:
        dataset = _dataset(file, path)
        for corner in corners:
            box = tuple(slice(start, start + step) for start, step in zip(corner, tile, strict=True))
            piece = np.ascontiguousarray(np.moveaxis(_read(dataset, names, box), axis, 0))
            pieces.append(
                ((box[axis], *box[:axis], *box[axis + 1 :]), RawArray(copy, out.tell(), piece.dtype, piece.shape))
            )
            out.write(piece.reshape(-1).view(np.uint8).data)
    return _Tiles(pieces, (shape[axis], *shape[:axis], *shape[axis + 1 :]), dtype)


class _Tiles(Column):
    def __init__(
        self, pieces: list[tuple[tuple[slice, ...], RawArray]], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._pieces, self._shape, self._dtype = pieces, shape, dtype

    def __len__(self) -> int:
        return self._shape[0]

    def read(self, indices: Indices) -> Values:
        values = np.empty((len(indices), *self._shape[1:]), self._dtype)
        for (samples, *box), piece in self._pieces:
            if len(rows := np.flatnonzero((indices >= samples.start) & (indices < samples.stop))):
                place: tuple[Any, ...] = (rows, *box)
                values[place] = piece.read(indices[rows] - samples.start)
        return values
