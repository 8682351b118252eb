"""The `[fields.NAME]` settings for values that are not text from a table: shape, axes, channels and kind."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.sources.recipe import FieldSpec, RecipeError
from convert.values import labels
from convert.values.columns import Bad, Column, Converted, Entry, image_files, in_batches, label, without_bad
from convert.values.conversions import as_bytes, as_text, each
from convert.values.fields import has_shape_of
from readers.schema import DTYPES, PICTURE_KINDS, Field, Role, Values, is_picture_shape


def settled(name: str, spec: FieldSpec, entry: Entry, by_default: bool) -> Entry:
    field, column = _rearranged(spec, (replace(entry[0], name=name), entry[1]))
    if spec.dtype:
        field, column = _with_dtype((field, column), spec.dtype)
    kind = spec.kind or (default_kind(field) if by_default else field.kind)
    if kind != field.kind:
        field, column = _retyped((field, column), kind)
    if spec.role:
        field = _with_role(field, spec.role)
    if spec.boxes and not field.role:
        field = _as_boxes(field, spec)
    if spec.first and field.is_blob:
        raise RecipeError(f"[fields.{name}]: `first` is for numbers, and it is {field.describe()}.")
    if spec.classes and field.kind == "label":
        _expect_classes_cover(column, name, spec.classes, spec.first)
    if spec.first:
        if field.stored_dtype.kind in "biu":  # the result may be below what a narrow type holds
            field = replace(field, dtype="int64")
        column = Converted(column, partial(_lowered, spec.first, str(field.dtype)))
    return replace(field, classes=tuple(spec.classes) if spec.classes else field.classes), column


def _as_boxes(field: Field, spec: FieldSpec) -> Field:
    if field.kind != "array" or field.shape[1:] != (4,):
        raise RecipeError(
            f"[fields.{field.name}]: `boxes` needs rows of four numbers, and the field is {field.describe()}. "
            "For a table, give its join `many = true`; for one box in an array, write `shape = [1, 4]`."
        )
    return replace(field, role=Role("boxes", spec.boxes, spec.unit, None, spec.parallel))


def _with_dtype(entry: Entry, dtype: str) -> Entry:
    field, column = entry
    if field.is_blob or field.kind == "label" or dtype not in DTYPES:
        raise RecipeError(f"[fields.{field.name}]: the field is {field.describe()}, which cannot become {dtype!r}.")
    return replace(field, dtype=dtype), Converted(column, partial(each, partial(_cast, dtype)))


def _cast(dtype: str, value: Any) -> Any:
    with np.errstate(all="ignore"):
        cast = np.asarray(value).astype(dtype)
    return cast if np.array_equal(cast, value, equal_nan=True) else Bad(f"its value does not fit {dtype} exactly")


def _with_role(field: Field, role: str) -> Field:
    """It may have an axis of channels, which is its last. Other kinds than `array` need no role."""
    if len(field.shape) - (role == "volume") not in (2, 3):
        raise RecipeError(f"[fields.{field.name}]: the field is {field.describe()}, which cannot be a {role}.")
    return replace(field, role=Role(role)) if field.kind == "array" else field


def _expect_classes_cover(column: Column, name: str, classes: Sequence[str], first: int) -> None:
    for ids in map(without_bad, in_batches(column, 1 << 16)):
        if len(ids):
            labels.expect_in_range(int(np.min(ids)), int(np.max(ids)), classes, f"the field {name!r}", first)


def default_kind(field: Field) -> str:
    """A field called image, mask or label has that kind, if its values can."""
    if field.encoding:
        return "mask" if field.name == "mask" else field.kind
    whole = field.kind == "array" and np.dtype(field.dtype).kind in "iu"
    has_type = whole and (field.name != "image" or field.dtype == "uint8")
    return field.name if has_type and has_shape_of(field.name, field.shape) else field.kind


def _lowered(by: int, dtype: str, values: Values) -> Values:
    def lower(value: Any) -> Any:
        return np.asarray(value, dtype) - by

    return each(lower, values) if isinstance(values, list) else lower(values)


def _rearranged(spec: FieldSpec, entry: Entry) -> Entry:
    field, column = entry
    # The channels of an image file are known from the file.
    if spec.shape is None and spec.axes is None and (spec.channels is None or field.encoding):
        return entry
    shape = _new_shape(spec, field)
    kind = "array" if field.kind == "image" and not is_picture_shape(shape) else field.kind
    return replace(field, kind=kind, shape=shape), Converted(column, partial(_moved, spec))


def _new_shape(spec: FieldSpec, field: Field) -> tuple[int | None, ...]:
    def misfit(problem: str) -> RecipeError:
        return RecipeError(f"[fields.{field.name}]: the field is {field.describe()}, which {problem}.")

    if field.is_blob:
        raise misfit("is not an array")
    shape = field.shape if spec.shape is None else spec.shape
    if shape != field.shape and (None in field.shape or _size(shape) != _size(field.shape)):
        raise misfit(f"cannot have the `shape` {list(shape)}")
    if spec.axes:
        if sorted(spec.axes) != list(range(len(shape))):
            raise misfit(f"does not have the `axes` {list(spec.axes)}")
        shape = tuple(shape[axis] for axis in spec.axes)
    if spec.channels:
        if not shape or max(spec.channels) >= (shape[-1] or 0):
            raise misfit(f"does not have the `channels` {list(spec.channels)}")
        shape = (*shape[:-1], len(spec.channels))
    return shape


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
    if _can_be(field, kind):
        if kind == "label":
            return label(field.name), Converted(column, _as_labels)
        return replace(field, kind=kind, mode=None), column
    holds_bytes = field.is_blob or (field.dtype == "uint8" and len(field.shape) == 1)
    if holds_bytes and kind not in ("array", "label"):
        return _from_bytes(field.name, kind, Converted(column, partial(each, as_bytes)))
    hint = " If its channels come first, pass --channels-first." if kind == "image" and len(field.shape) == 3 else ""
    raise RecipeError(f"the field {field.name!r} is {field.describe()}, which cannot be read as {kind}.{hint}")


def _can_be(field: Field, kind: str) -> bool:
    """Whether its values can have that kind as they are."""
    if field.encoding:
        return kind in PICTURE_KINDS
    return field.dtype is not None and has_shape_of(kind, field.shape)


def _from_bytes(name: str, kind: str, column: Converted) -> Entry:
    if kind == "text":
        return Field(name, kind), Converted(column, partial(each, as_text))
    return (Field(name, kind) if kind == "bytes" else image_files(name, kind)), column
