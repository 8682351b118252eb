"""MATLAB files up to v7.

scipy can only load a variable whole, so plain arrays, which may be far larger than memory, are found by their headers
and read in place. Structs, cells, text and complex arrays go through scipy, one variable at a time.
"""

import io
import struct
import warnings
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from convert.sources.containers.flat import Flat, cast, damaged, inflate, start_of
from convert.sources.containers.loose import Numbers, held
from convert.sources.containers.matlab_values import SMALL_BYTES, Unreadable, cell, text
from convert.sources.files.blobs import Blob
from convert.sources.files.scratch import new_file
from convert.values.columns import Column, Converted
from readers.extras import require

_HEADER, _MATRIX, _COMPRESSED = 128, 14, 15
_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_STORAGE = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_OPAQUE, _LOGICAL, _COMPLEX = 17, 0x200, 0x800
_OBJECT = Unreadable("a MATLAB object, such as a table, a string or a function")


def variables(blob: Blob, scratch: str) -> dict[str, Any]:
    header, spill = blob.head(_HEADER), new_file(scratch)
    if 0 in header[:4]:  # v4, which has no header
        return {name: _value(value, blob, spill) for name, value in _load(blob.read()).items()}
    if header[126:] not in (b"IM", b"MI"):
        raise damaged(blob, "it does not begin with a MATLAB header")
    order, found = "<" if header[126:] == b"IM" else ">", {}
    for part, compressed in _elements(blob, order):
        name, value = _from_header(part, compressed, order, scratch)
        if name and value is None:
            content = b"".join([header, *(inflate(part) if compressed else part.blocks())])
            value = _value(_load(content, uint16_codec="utf-16-le" if order == "<" else "utf-16-be")[name], blob, spill)
        if name:  # a variable without one is the workspace of the file's objects
            found[name] = value
    return found


def _elements(blob: Blob, order: str) -> Iterator[tuple[Blob, bool]]:
    """Each variable's bytes, and whether they are compressed."""
    with blob.open() as file:
        at = _HEADER
        while at < blob.size:
            file.seek(at)
            kind, size = struct.unpack(f"{order}II", file.read(8))
            first, at = at + 8 if kind == _COMPRESSED else at, at + 8 + size
            if at > blob.size or kind not in (_MATRIX, _COMPRESSED):
                raise damaged(blob, "a variable is incomplete")
            yield blob._replace(start=(blob.start or 0) + first, size=at - first), kind == _COMPRESSED


def _tags(head: bytes, order: str) -> Iterator[tuple[int, int, int]]:
    """The type, start and size of each piece of a variable. One of up to four bytes is packed into its tag."""
    at = 8
    while True:
        kind, size = struct.unpack_from(f"{order}II", head, at)
        yield (kind & 0xFFFF, at + 4, kind >> 16) if kind >> 16 else (kind, at + 8, size)
        at += 8 if kind >> 16 else 8 + size + -size % 8


def _from_header(part: Blob, compressed: bool, order: str, scratch: str) -> tuple[str, Any]:
    """A variable's name, and its value unless that is for scipy to load."""
    head = start_of(part, 4096, compressed)
    tags = _tags(head, order)
    (flags,) = struct.unpack_from(f"{order}I", head, next(tags)[1])
    _, at, size = next(tags)
    if flags & 0xFF == _OPAQUE:  # it has no shape, so its name comes at once
        return head[at : at + size].decode("latin-1"), _OBJECT
    shape = struct.unpack_from(f"{order}{size // 4}i", head, at)
    _, at, size = next(tags)
    name = head[at : at + size].decode("latin-1")
    if flags & 0xFF not in _CLASSES or flags & _COMPLEX:
        return name, None
    kind, at, size = next(tags)
    # MATLAB stores whole doubles in the narrowest type that holds them.
    flat = Flat(part, at, np.dtype(order + _STORAGE[kind]), shape, fortran=True, compressed=compressed)
    if flat.end != at + size:
        raise damaged(part, f"{name!r} does not have the size that it declares")
    dtype = np.dtype(bool if flags & _LOGICAL else _CLASSES[flags & 0xFF])
    return name, Numbers(shape, dtype, cache(partial(_column, flat, dtype, scratch)))


def _column(flat: Flat, dtype: np.dtype[Any], scratch: str, axis: int | None) -> Column:
    return Converted(flat.column(scratch, axis), partial(cast, dtype))


def _load(content: bytes, **options: str) -> dict[str, Any]:
    load = partial(require("scipy.io", "matlab").loadmat, **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        loaded = load(io.BytesIO(content), mat_dtype=True)
    # Giving arrays their MATLAB types makes scipy drop imaginary parts.
    if any(warning.category is np.exceptions.ComplexWarning for warning in caught):
        loaded = load(io.BytesIO(content))
    return {name: value for name, value in loaded.items() if not name.startswith("__")}


def _value(value: Any, blob: Blob, spill: str) -> Any:
    """What scipy loaded, with its larger arrays moved to the scratch file `spill`."""
    if value is None:  # a struct without fields
        return {}
    if type(value) is not np.ndarray:
        return _OBJECT if isinstance(value, np.ndarray) else Unreadable("a sparse matrix")
    if value.dtype.names:
        fields = {name: _value(value[name], blob, spill) for name in value.dtype.names}
        return {name: cells.flat[0] for name, cells in fields.items()} if value.size == 1 else fields
    if value.dtype.kind == "U":
        return text(value.ravel().tolist())
    if value.dtype.kind == "O":
        return cell([_value(inner, blob, spill) for inner in value.flat], value.shape)
    if value.nbytes <= SMALL_BYTES:
        return held(value)
    with open(spill, "ab") as file:
        offset = file.tell()
        file.write(value.tobytes("F"))
    flat = Flat(Blob(blob.name, spill, offset + value.nbytes), offset, value.dtype, value.shape, fortran=True)
    return Numbers(value.shape, value.dtype, partial(flat.column, ""))
