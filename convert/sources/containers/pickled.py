"""A pickle of plain data, such as a CIFAR batch or a list of samples. Its arrays are read in place.

A dict's keys are paths, and the parts of a tuple are `arr_0`, `arr_1` and so on, as `numpy.savez` would name them.
A list of dicts or of tuples has an item for each key or place.
"""

import math
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from convert.sources.containers import pickles
from convert.sources.containers.flat import Flat
from convert.sources.containers.loose import Numbers, held, stacked, texts, unreadable
from convert.sources.containers.pickles import DamagedPickleError, PickleError
from convert.sources.containers.stored import Container, Stored, records
from convert.sources.files.blobs import Blob
from convert.sources.files.scratch import new_file
from convert.values.columns import InMemory, image_files
from convert.values.image_headers import image_type
from convert.values.names import join
from readers.errors import DatasetError

_REMEDY = "If you trust it, load it in Python and pass the samples to convert.convert"
# A longer sequence is one of samples, rather than of parts such as x and y.
_MOST_PARTS = 6
_DEEPEST, _SMALL_BYTES = 8, 2048


def open_container(blob: Blob, scratch: str) -> Container:
    try:
        return unpickled(blob, 0, "", scratch)
    except PickleError as error:
        remedy = "Download it again" if isinstance(error, DamagedPickleError) else _REMEDY
        raise DatasetError(f"{blob.name}: the pickle cannot be read: {error}. {remedy}.") from None


def unpickled(blob: Blob, start: int, path: str, scratch: str) -> Container:
    """What the pickle that begins at `start` holds, under `path`. Raises PickleError."""
    with _content(blob) as data:
        values = _Values(blob, data, scratch, visits_left=4 * len(data))
        top = values.plain(pickles.parse(data, start), 0)
    container = Container()
    _add(container, blob.name, path, tuple(top) if _is_short(top) and not path else top)
    return container


@contextmanager
def _content(blob: Blob) -> Iterator[Any]:
    """The file's bytes, mapped if it is a file by itself, so that parsing skips the arrays."""
    if blob.start is not None or not blob.size:
        yield blob.read()
        return
    with blob.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        yield mapped


@dataclass
class _Values:
    """A pickle may refer to one list many times over, so the number of visits has a limit."""

    blob: Blob
    data: Any
    scratch: str
    visits_left: int

    def plain(self, value: Any, depth: int) -> Any:
        """With `Numbers` for each array, and a PickleError in place of what cannot be read."""
        self.visits_left -= len(value) + 1 if isinstance(value, list | tuple | dict) else 1
        if self.visits_left < 0:
            raise PickleError("it repeats its own parts too often to be plain data")
        if value is None or isinstance(value, int | float | str | bytes):
            return value
        if depth > _DEEPEST:
            return PickleError(f"it is nested over {_DEEPEST} deep")
        if isinstance(value, dict):
            return {_text(key): self.plain(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list | tuple) and set(map(type, value)) <= {int, float, str, bytes}:
            return value  # such as labels or file names, which need no step for each
        if isinstance(value, list | tuple):
            return type(value)([self.plain(inner, depth + 1) for inner in value])
        try:
            return self._of_call(value, depth)
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError, struct.error) as error:
            return error if isinstance(error, PickleError) else DamagedPickleError("it is damaged")

    def _of_call(self, value: Any, depth: int) -> Any:
        array = pickles.as_array(value, self.data)
        if array and array.shape and (array.dtype.kind not in "SU" or len(array.shape) > 1):
            return self._numbers(array)
        if array:
            items = pickles.as_list(value, self.data)
            return items if array.shape else items[0]
        if getattr(value, "name", None) == "_reconstruct":  # an array of objects
            items, shape = pickles.as_list(value, self.data), value.state[-4]
            if math.prod(shape) != len(items):
                raise PickleError("an array's shape does not match its values")
            nested = np.fromiter(items, object, len(items)).reshape(shape).tolist() if items else []
            return self.plain(nested, depth + 1)
        content = pickles.as_bytes(value, self.data)
        self.visits_left -= len(content)
        return content

    def _numbers(self, array: pickles.StoredArray) -> Numbers:
        if isinstance(array.data, pickles.Span):
            blob, offset = self.blob, array.data.offset
        elif len(array.data) < _SMALL_BYTES:
            order: Any = "F" if array.fortran else "C"
            return held(np.frombuffer(array.data, array.dtype).reshape(array.shape, order=order))
        else:  # protocol 2 spells bytes as text
            self.visits_left -= len(array.data)
            with open(self._spool, "ab") as file:
                offset = file.tell()
                file.write(array.data)
            blob = Blob(self.blob.name, self._spool, offset + len(array.data))
        flat = Flat(blob, offset, array.dtype, array.shape, array.fortran)
        return Numbers(array.shape, array.dtype, partial(flat.column, self.scratch))

    @cached_property
    def _spool(self) -> str:
        return new_file(self.scratch)


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return "/".join(map(_text, value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _is_short(value: Any) -> bool:
    """Whether it may be a few parts, each an array or a list."""
    if not isinstance(value, list | tuple) or not 0 < len(value) <= _MOST_PARTS:
        return False
    if isinstance(value, list) and len(value) > 3 and len(set(map(_form, value))) == 1:
        return False
    return all(isinstance(part, Numbers) or _is_collection(part) for part in value)


def _is_collection(value: Any) -> bool:
    """Unlike one sample, such as an array with its label."""
    inner = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(inner, list | tuple):
        return False
    are_single = {isinstance(part, int | float | str | bytes) for part in inner}
    return len(are_single) == 1 and not (isinstance(value, dict) and True in are_single)


def _form(value: Any) -> object:
    return (len(value.shape), value.dtype.kind) if isinstance(value, Numbers) else type(value)


def _add(container: Container, file: str, path: str, value: Any) -> None:
    if _is_short(value) and (isinstance(value, tuple) or len(set(map(_form, value))) > 1):
        value = {f"arr_{at}": part for at, part in enumerate(value)}
    elif isinstance(value, list | tuple):
        value = _by_field(value) or value
    if isinstance(value, dict):
        for name, inner in value.items():
            _add(container, file, join(path, name), inner)
    elif isinstance(value, Numbers):
        container.arrays.append(Stored(file, path, value.shape, value.dtype, value.open))
    elif isinstance(value, list | tuple):
        container.arrays.append(_column(file, path, list(value)))
    elif isinstance(value, PickleError):
        container.arrays.append(unreadable(file, path, f"{value}. {_REMEDY}"))
    else:
        group, _, name = path.rpartition("/")
        container.attributes.setdefault(group, {})[name] = _text(value) if isinstance(value, bytes) else value


def _by_field(rows: Any) -> dict[str, list[Any]]:
    """The columns of rows that are dicts with the same keys, or equally long lists of more than numbers."""
    if rows and all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        return {name: [row[name] for row in rows] for name in rows[0]}
    if not rows or not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) <= _MOST_PARTS for row in rows):
        return {}
    if all(_as_numbers(row) for row in rows):
        return {}
    return {f"arr_{at}": list(column) for at, column in enumerate(zip(*rows, strict=True))}


def _as_numbers(value: Any) -> Numbers | None:
    """An array, or numbers in lists of even length."""
    if isinstance(value, Numbers):
        return value
    try:
        array = np.array(value)
    except ValueError:
        return None
    return held(array) if array.dtype.kind in "biuf" else None


def _column(file: str, path: str, values: list[Any]) -> Stored:
    if values and all(isinstance(value, bytes) and image_type(value) for value in values):
        return records(file, path, image_files(path), InMemory(values))
    if values and set(map(type, values)) <= {str, bytes} and "\0" not in "".join(lines := list(map(_text, values))):
        return texts(file, path, lines)
    if whole := _as_numbers(values or np.zeros(0, np.int64)):
        return Stored(file, path, whole.shape, whole.dtype, whole.open)
    return _arrays(file, path, values)


def _arrays(file: str, path: str, values: list[Any]) -> Stored:
    arrays = list(filter(None, map(_as_numbers, values)))
    filled = [array for array in arrays if 0 not in array.shape]
    if len(arrays) < len(values) or len({len(array.shape) for array in filled}) != 1:
        return unreadable(file, path, f"it is a list of something other than numbers, texts or arrays. {_REMEDY}")
    # An empty list has no type or width of its own.
    empty = held(np.zeros((0, *filled[0].shape[1:]), filled[0].dtype))
    arrays = [empty if array.shape == (0,) else array for array in arrays]
    return stacked(file, path, arrays, np.result_type(*{array.dtype for array in filled}))
