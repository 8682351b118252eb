"""From the arrays that hold one field to that field: its kind, and a column of its values."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.sources.arrays.roles import is_mask
from convert.sources.containers.stored import Stored, as_json
from convert.values import words as naming
from convert.values.columns import Bad, Column, Concatenated, Converted, Entry, image_files, label
from convert.values.conversions import as_text, each
from convert.values.fields import MismatchError, dtype_name, widen
from convert.values.image_headers import image_type
from readers.errors import DatasetError
from readers.schema import Field, Values

_SMALLEST_PICTURE = 8


def sample_shape(array: Stored, axis: int | None) -> tuple[int, ...]:
    return array.shape if axis is None else array.shape[:axis] + array.shape[axis + 1 :]


def gather(name: str, parts: Sequence[tuple[Stored, int | None]], as_bytes: bool) -> Entry:
    """One field from each unit's array and its sample axis. Numbers are plain arrays until `refine`."""
    column: Column = (
        Concatenated([array.column(axis) for array, axis in parts])
        if len(parts) > 1
        else parts[0][0].column(parts[0][1])
    )
    first = parts[0][0]
    try:
        if first.dtype.kind in "OSUV":
            return _strings(name, column, sample_shape(*parts[0]), first.dtype, as_bytes)
        field = Field(name, "array", dtype_name(first.dtype), sample_shape(*parts[0]))
        for first, axis in parts[1:]:
            field = widen(field, Field(name, "array", dtype_name(first.dtype), sample_shape(first, axis)))
    except MismatchError as error:
        raise DatasetError(
            f"{first.file}: {first.path!r} cannot be a field: {error}. Pick others with --field."
        ) from None
    return field, column


def _content(value: Any) -> bytes:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)


def _padded_content(size: int, value: Any) -> bytes:
    """numpy drops the NULs at the end of a fixed-width string, but binary data may need them."""
    return bytes(value).ljust(size, b"\0")


def _as_json_text(value: Any) -> str:
    return json.dumps(as_json(value), ensure_ascii=False)


def _unboxed(value: Any) -> Any:
    return (
        np.asarray(value, object).reshape(-1)[0]
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSU"
        else value
    )


def _strings(name: str, column: Column, shape: tuple[int, ...], dtype: np.dtype[Any], as_bytes: bool) -> Entry:
    """Variable-length arrays, text, bytes or image files."""
    inner = dtype.metadata.get("vlen") if dtype.metadata else None
    numeric = inner is not None and inner is not str and inner is not bytes
    if any(size != 1 for size in shape):
        if numeric:
            raise MismatchError("each sample has several lists of varying length")
        return Field(name, "text"), Converted(column, partial(each, _as_json_text))
    if dtype.kind == "O" and inner is None:
        raise MismatchError("it holds references to other objects")
    column = Converted(column, partial(each, _unboxed))
    few = [] if numeric and inner != np.uint8 else [_content(v) for v in column.read(np.arange(min(len(column), 8)))]
    content = partial(_padded_content, dtype.itemsize) if dtype.kind == "S" else _content
    if any(map(image_type, few)):
        return image_files(name, "mask" if is_mask(name) else "image"), Converted(column, partial(each, content))
    if numeric:
        return Field(name, "array", dtype_name(np.dtype(inner)), (None,)), column
    if as_bytes or dtype.kind == "V" or any(isinstance(as_text(data), Bad) for data in few):
        return Field(name, "bytes"), Converted(column, partial(each, content))
    return Field(name, "text"), Converted(column, partial(each, as_text))


def _flattened(values: Values) -> Values:
    return each(lambda value: value.reshape(()), values) if isinstance(values, list) else values.reshape(-1)


def is_picture(field: Field) -> bool:
    large = all(size is None or size >= _SMALLEST_PICTURE for size in field.shape[:2]) or naming.is_image(field.name)
    return large and (len(field.shape) == 2 or (len(field.shape) == 3 and field.shape[2] in (1, 3, 4)))


def is_mask_of(field: Field, other: Field) -> bool:
    """Whether `field` has a value for each pixel or voxel of `other`."""
    size = field.shape[:-1] if field.shape[2:] == (1,) else field.shape
    planes = len(size) == 3 and size[:2] == other.shape[:2]  # one for each class
    fits = bool(other.encoding) or planes or size in (other.shape, other.shape[:-1], other.shape[1:])
    return fits and len(size) > 1 and not is_mask(other.name)


def _holds_ids(field: Field, column: Column) -> bool:
    """Floats do if some samples are all whole numbers, unless the name may as well mean something to regress."""
    if np.dtype(field.dtype).kind != "f":
        return np.dtype(field.dtype).kind in "iub"
    if naming.MASKS.isdisjoint(naming.words(field.name)):
        return False
    few = column.read(np.arange(min(len(column), 4)))
    return all(np.array_equal(value, np.rint(value)) for value in few if isinstance(value, np.ndarray))


def refine(entries: list[Entry]) -> list[Entry]:
    """Tell labels, masks and images among plain arrays, by their names, types and shapes."""
    refined = []
    for field, column in entries:
        if field.kind == "array":
            whole = np.dtype(field.dtype).kind in "iu"
            others = [other for other, _ in entries if other is not field and (other.dtype or other.encoding)]
            if whole and all(size == 1 for size in field.shape) and naming.is_label(field.name):
                field, column = label(field.name), Converted(column, _flattened) if field.shape else column
            elif (
                is_mask(field.name) and any(is_mask_of(field, other) for other in others) and _holds_ids(field, column)
            ):
                field = replace(field, kind="mask")
            elif field.dtype == "uint8" and is_picture(field) and not naming.is_label(field.name):
                field = replace(field, kind="image")
        refined.append((field, column))
    return refined
