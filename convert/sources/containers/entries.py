"""From arrays to the field that their slices make, judged by type and content alone."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.sources.containers.stored import Stored, as_json
from convert.values.columns import Bad, Column, Concatenated, Converted, Entry, first_few, image_files
from convert.values.conversions import as_bytes, as_text, each
from convert.values.fields import MismatchError, dtype_name
from convert.values.image_headers import image_type
from readers.errors import DatasetError
from readers.schema import Field, Role


def entries(name: str, arrays: Sequence[Stored], axis: int | None, keep_bytes: bool = False) -> list[Entry]:
    """The arrays' slices along `axis`, end to end; or for None, each array as one value."""
    columns, first = [array.column(axis) for array in arrays], arrays[0]
    try:
        if first.dtype.kind in "OSUV" and not (first.field and axis is not None):
            return [_strings(name, Concatenated(columns), _slice_shape(first, axis), first.dtype, keep_bytes)]
        fields = []
        for first in arrays:
            own = first.field if axis is not None or first.shape == (1,) else None
            shape, role = _slice_shape(first, axis), _role(first, axis)
            fields.append(own or Field(name, "array", dtype_name(first.dtype), shape, role=role))
    except MismatchError as error:
        raise DatasetError(
            f"{first.file}: {first.path!r} cannot be a field: {error}. Pick others with --field."
        ) from None
    return [(replace(field, name=name), column) for field, column in zip(fields, columns, strict=True)]


def _slice_shape(array: Stored, axis: int | None) -> tuple[int, ...]:
    return tuple(size for at, size in enumerate(array.shape) if axis is None or at != axis % len(array.shape))


def _role(array: Stored, axis: int | None) -> Role | None:
    """The slices of a volume are pictures."""
    if axis is None:
        return Role(array.role) if array.role else None
    return Role("picture") if array.role == "volume" and len(array.shape) == 3 else None


def _padded_content(size: int, value: Any) -> bytes:
    """numpy drops the NULs at the end of a fixed-width string, but binary data may need them."""
    return bytes(value).ljust(size, b"\0")


def _as_json_text(value: Any) -> str:
    return json.dumps(as_json(value), ensure_ascii=False)


def _unboxed(value: Any) -> Any:
    boxed = isinstance(value, np.ndarray) and value.dtype.kind in "OSU"
    return np.asarray(value, object).reshape(-1)[0] if boxed else value


def _strings(name: str, column: Column, shape: tuple[int, ...], dtype: np.dtype[Any], keep_bytes: bool) -> Entry:
    """Variable-length arrays, text, bytes or image files."""
    inner = dtype.metadata.get("vlen") if dtype.metadata else None
    numeric = inner is not None and inner is not str and inner is not bytes
    if any(size != 1 for size in shape):
        if numeric:
            raise MismatchError("each sample has several lists of varying length")
        return Field(name, "text"), Converted(column, partial(each, _as_json_text))
    column = Converted(column, partial(each, _unboxed))
    if numeric and inner != np.uint8:
        return Field(name, "array", dtype_name(np.dtype(inner)), (None,)), column
    field, convert = _by_content(name, first_few(column), dtype, keep_bytes)
    if numeric and not field.encoding:
        return Field(name, "array", "uint8", (None,)), column
    return field, Converted(column, partial(each, convert))


def _by_content(name: str, values: list[Any], dtype: np.dtype[Any], keep_bytes: bool) -> tuple[Field, Any]:
    if not all(isinstance(value, str | bytes | np.ndarray | np.void) for value in values):
        raise MismatchError("it holds references to other objects")
    few = list(map(as_bytes, values))
    content = partial(_padded_content, dtype.itemsize) if dtype.kind == "S" else as_bytes
    if any(map(image_type, few)):
        return image_files(name), content
    if keep_bytes or dtype.kind == "V" or any(isinstance(as_text(data), Bad) for data in few):
        return Field(name, "bytes"), content
    return Field(name, "text"), as_text
