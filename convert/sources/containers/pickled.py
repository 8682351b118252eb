"""A pickled dict of plain data, such as a CIFAR batch. Its arrays are read in place."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from convert.sources.containers import pickles
from convert.sources.containers.npy import in_place
from convert.sources.containers.stored import Container, Stored
from convert.sources.files.blobs import Blob
from convert.sources.files.scratch import new_file
from convert.values.columns import Column, InMemory
from readers.errors import DatasetError
from readers.schema import Field

_REMEDY = "Download it again, or save the data as .npz"


def open_container(blob: Blob, scratch: str) -> Container:
    container = Container()
    with _content(blob) as data:
        try:
            top = pickles.parse(data)
            if not isinstance(top, dict):
                raise pickles.PickleError("it does not hold a dict")
        except pickles.PickleError as error:
            raise DatasetError(f"{blob.name}: the pickle cannot be read: {error}. {_REMEDY}.") from None
        for key, value in top.items():
            path = key.decode("latin-1") if isinstance(key, bytes) else str(key)
            try:
                found = _item(blob, path, value, data, scratch)
            except (AttributeError, IndexError, OverflowError, TypeError, ValueError, struct.error) as error:
                problem = f"{error if isinstance(error, pickles.PickleError) else 'it is damaged'}. {_REMEDY}"
                found = Stored(blob.name, path, (), np.dtype(object), partial(_in_memory, []), problem)
            if isinstance(found, Stored):
                container.arrays.append(found)
            else:
                container.attributes.setdefault("", {})[path] = found
    return container


@contextmanager
def _content(blob: Blob) -> Iterator[Any]:
    """The file's bytes, mapped if it is a file by itself, so that parsing skips the arrays."""
    if blob.start is not None or not blob.size:
        yield blob.read()
        return
    with blob.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        yield mapped


def _item(blob: Blob, path: str, value: Any, data: Any, scratch: str) -> Any:
    """An array or a list as a Stored, and anything else as its value."""
    array = pickles.as_array(value, data)
    if array and not array.shape:
        return pickles.as_list(value, data)[0]
    if array and (array.dtype.kind not in "SU" or len(array.shape) > 1):
        return _array(blob, path, array, scratch)
    if array or isinstance(value, list | tuple) or getattr(value, "name", None) == "_reconstruct":
        return _list(blob, path, pickles.as_list(value, data), data)
    if isinstance(value, dict):
        raise pickles.PickleError("it is a dict inside the dict")
    return value if value is None or isinstance(value, int | float) else pickles.as_text(value, data)


def _array(blob: Blob, path: str, array: pickles.StoredArray, scratch: str) -> Stored:
    if isinstance(array.data, bytes):
        blob, offset = Blob(blob.name, new_file(scratch), len(array.data)), 0
        with open(blob.location, "wb") as file:
            file.write(array.data)
    else:
        offset = array.data.offset
    return in_place(blob.name, path, lambda: blob, offset, array.dtype, array.shape, array.fortran)[0]


def _list(blob: Blob, path: str, items: list[Any], data: Any) -> Stored:
    kinds = set(map(type, items))
    if kinds <= {int, float} or kinds == {bool}:
        numbers = np.array(items, np.float64 if float in kinds else bool if bool in kinds else np.int64)
        return Stored(blob.name, path, numbers.shape, numbers.dtype, partial(_in_memory, numbers))
    try:
        texts = [pickles.as_text(item, data) for item in items]
    except pickles.PickleError:
        texts = None
    if texts is None or "\0" in "".join(texts):
        raise pickles.PickleError("it is a list of something other than numbers or texts")
    field = Field(path, "text")
    return Stored(blob.name, path, (len(texts),), np.dtype(object), partial(_in_memory, texts), field=field)


def _in_memory(values: Any, axis: int | None) -> Column:
    return InMemory(values if axis == 0 else np.asarray(values, getattr(values, "dtype", object))[None])
