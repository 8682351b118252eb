"""Arrays in .npy and .npz files, read in place."""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from convert.sources.containers.flat import sliced, strides
from convert.sources.containers.loose import held, unreadable
from convert.sources.containers.pickled import unpickled
from convert.sources.containers.pickles import PickleError
from convert.sources.containers.stored import Container, Stored, members
from convert.sources.files.archives import Budget, zip_members
from convert.sources.files.blobs import Blob
from convert.sources.files.tree import make_seekable
from convert.values.columns import Column
from convert.values.names import join
from readers.errors import DatasetError


def open_container(blob: Blob, scratch: str) -> Container:
    return Container(_open_npy(blob, "", scratch, blob.name))


def open_npz(blob: Blob, scratch: str) -> Container:
    found = [
        (name, member) for name, member in zip_members(blob, Budget(blob.size)) if member and name.endswith(".npy")
    ]
    return Container([array for name, member in found for array in _open_npy(member, name[:-4], scratch, blob.name)])


def _open_npy(blob: Blob, path: str, scratch: str, file: str) -> list[Stored]:
    header = io.BytesIO(blob.head(1 << 16))
    try:
        major = np.lib.format.read_magic(header)[0]
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(header)
    except Exception as error:  # numpy evaluates the header, which can fail in many ways
        raise DatasetError(f"{blob.name}: the NumPy header is damaged ({error}). Save it again.") from None
    start, problem = header.tell(), None
    if dtype.hasobject:
        return _objects(make_seekable(blob, scratch), start, path, scratch, file)
    if min(shape, default=0) < 0 or blob.size < start + math.prod(shape) * dtype.itemsize:
        problem = "it is cut short; download or save it again"
    # A zipped member is copied out only if it is wanted, and only once.
    local = cache(partial(make_seekable, blob, scratch))
    return [replace(item, problem=problem) for item in in_place(file, path, local, start, dtype, shape, fortran)]


def _objects(blob: Blob, start: int, path: str, scratch: str, file: str) -> list[Stored]:
    """An array of objects is a pickle. Its single values, such as a dict's label, are arrays of no dimensions."""
    try:
        container = unpickled(blob._replace(name=file), start, path, scratch)
    except PickleError as error:
        return [unreadable(file, path, f"it is pickled, and {error}; save plain arrays, or pick others with --field")]
    for group, values in container.attributes.items():
        singles = {name: held(np.array(value)) for name, value in values.items() if value is not None}
        container.arrays += [Stored(file, join(group, name), (), own.dtype, own.open) for name, own in singles.items()]
    return container.arrays


def in_place(
    file: str,
    path: str,
    local: Callable[[], Blob],
    start: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    fortran: bool,
) -> list[Stored]:
    """The items of an array whose bytes begin at `start` of the seekable file that `local` gives."""

    def open_member(names: tuple[str, ...], kind: np.dtype[Any], axis: int | None) -> Column:
        offset, inner, steps = start, dtype, strides(shape, dtype.itemsize, fortran)
        for name in names:
            columns: Any = inner.base.fields
            inner, at = columns[name][:2]
            offset += at
            steps += strides(inner.shape, inner.base.itemsize)
        return sliced(local(), offset, kind.base, shape + kind.shape, steps, axis)

    return [
        Stored(file, join(path, "/".join(names)), shape + kind.shape, kind.base, partial(open_member, names, kind))
        for names, kind in members(dtype)
    ]
