"""The `[fields.NAME]` settings for values that are not text from a table: shape, axes, channels and kind."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.sources.recipe import FieldSpec
from convert.values import labels
from convert.values.columns import Bad, Converted, Entry, image_files, label
from convert.values.conversions import as_bytes, as_text, each
from readers.errors import DatasetError
from readers.schema import PICTURE_KINDS, Field, Values, is_picture_shape


def settled(name: str, spec: FieldSpec, entry: Entry, by_default: bool) -> Entry:
    field, column = _rearranged(spec, (replace(entry[0], name=name), entry[1]))
    kind = spec.kind or (default_kind(field) if by_default else field.kind)
    if kind != field.kind:
        field, column = _retyped((field, column), kind)
    if spec.first:
        column = Converted(column, partial(_lowered, spec.first))
    if spec.classes and field.kind == "label":
        for first in range(0, len(column), 1 << 16):
            values = column.read(np.arange(first, min(first + (1 << 16), len(column))))
            ids = values if isinstance(values, np.ndarray) else [v for v in values if not isinstance(v, Bad)] or [0]
            labels.expect_in_range(
                np.min(ids) + spec.first, np.max(ids) + spec.first, spec.classes, f"the field {name!r}", spec.first
            )
    return replace(field, classes=tuple(spec.classes) if spec.classes else field.classes), column


def default_kind(field: Field) -> str:
    """A field called image, mask or label has that kind, if its values can."""
    if field.encoding:
        return "mask" if field.name == "mask" else field.kind
    whole = field.kind == "array" and np.dtype(field.dtype).kind in "iu"
    fits = {
        "image": field.dtype == "uint8" and is_picture_shape(field.shape),
        "mask": len(field.shape) > 1,
        "label": all(size == 1 for size in field.shape),
    }
    return field.name if whole and fits.get(field.name) else field.kind


def _lowered(by: int, values: Values) -> Values:
    return each(lambda value: value - by, values) if isinstance(values, list) else values.astype(np.int64) - by


def _rearranged(spec: FieldSpec, entry: Entry) -> Entry:
    field, column = entry
    # The channels of an image file are known from the file.
    if spec.shape is None and spec.axes is None and (spec.channels is None or field.encoding):
        return entry
    shape = field.shape if spec.shape is None else spec.shape
    problems = {
        "is not an array": field.is_blob,
        f"cannot have the `shape` {list(shape)}": shape != field.shape
        and (None in field.shape or _size(shape) != _size(field.shape)),
        "does not have the `axes` that are stated": spec.axes and sorted(spec.axes) != list(range(len(shape))),
    }
    shape = shape if any(problems.values()) or not spec.axes else tuple(shape[axis] for axis in spec.axes)
    problems["does not have the `channels` that are stated"] = spec.channels and max(spec.channels) >= (
        (shape and shape[-1]) or 0
    )
    if problem := next((text for text, found in problems.items() if found), None):
        raise DatasetError(f"[fields.{field.name}]: the field is {field.describe()}, which {problem}.")
    shape = (*shape[:-1], len(spec.channels)) if spec.channels else shape
    kind = field.kind if field.kind != "image" or is_picture_shape(shape) else "array"
    return replace(field, kind=kind, shape=shape), Converted(column, partial(_moved, spec))


def _size(shape: tuple[int | None, ...]) -> int:
    return math.prod(size or 0 for size in shape)


def _moved(spec: FieldSpec, values: Values) -> Values:
    if isinstance(values, list):
        return each(lambda value: _moved(spec, np.asarray(value)[None])[0], values)
    values = values if spec.shape is None else values.reshape(len(values), *spec.shape)
    values = values.transpose(0, *(axis + 1 for axis in spec.axes)) if spec.axes else values
    if values.ndim < 3 or (values.shape[-1] > 4 and not spec.channels):
        return values[..., list(spec.channels)] if spec.channels else values
    channels = spec.channels or range(values.shape[-1])
    moved = np.empty((*values.shape[:-1], len(channels)), values.dtype)
    for place, channel in enumerate(channels):  # three times as fast as one transposing copy
        moved[..., place] = values[..., channel]
    return moved


def _as_label(value: Any) -> Any:
    number = np.asarray(value).reshape(()).item()
    whole = isinstance(number, int) or (isinstance(number, float) and number.is_integer())
    return int(number) if whole and abs(number) < 1 << 63 else Bad(f"the label {number} is not a whole number")


def _as_labels(values: Values) -> Values:
    plain = isinstance(values, np.ndarray) and np.can_cast(values.dtype, np.int64)
    return np.asarray(values).reshape(-1) if plain else each(_as_label, values)


def _retyped(entry: Entry, kind: str) -> Entry:
    field, column = entry
    numeric = field.dtype is not None and not field.encoding
    if numeric and kind == "label" and all(size == 1 for size in field.shape):
        return label(field.name), Converted(column, _as_labels)
    fits = {"array": True, "image": is_picture_shape(field.shape), "mask": len(field.shape) > 1}
    if (numeric and fits.get(kind)) or (field.encoding and kind in PICTURE_KINDS):
        return replace(field, kind=kind, mode=None), column
    if (field.is_blob or (field.dtype == "uint8" and len(field.shape) == 1)) and kind not in ("array", "label"):
        return _from_bytes(field.name, kind, Converted(column, partial(each, as_bytes)))
    hint = " If its channels come first, pass --channels-first." if kind == "image" and len(field.shape) == 3 else ""
    raise DatasetError(f"the field {field.name!r} is {field.describe()}, which cannot be read as {kind}.{hint}")


def _from_bytes(name: str, kind: str, column: Converted) -> Entry:
    if kind == "text":
        return Field(name, kind), Converted(column, partial(each, as_text))
    return (Field(name, kind) if kind == "bytes" else image_files(name, kind)), column
