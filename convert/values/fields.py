"""Describing values as fields, and finding the one field that covers two."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from readers import limits
from readers.errors import DatasetError
from readers.images import MODES
from readers.schema import DTYPES, Array, Field, Shape, Values, is_picture_shape, parallel_names


class MismatchError(ValueError):
    """Two values cannot be in one field."""


def dtype_name(dtype: np.dtype[Any]) -> str:
    if dtype.name not in DTYPES:
        raise MismatchError(f"its type, {dtype}, is not a number, a bool, text or bytes")
    return dtype.name


def has_shape_of(kind: str, shape: Shape) -> bool:
    """Whether an array of this shape can be a value of that kind."""
    if kind == "image":
        return is_picture_shape(shape)
    if kind == "label":
        return all(size == 1 for size in shape)
    return len(shape) > 1 if kind == "mask" else kind == "array"


def common_mode(kind: str, first: str | None, second: str) -> str:
    """The mode in which files of both modes can be read without clipping."""
    pair = {first or second, second}
    if len(pair) == 1:
        return second
    # A mask's values are ids, which keep their meaning in a wider integer. A picture's brightness would not.
    for widest in ({"P", "I;16"}, {"P", "I"}, {"I;16", "I"}) if kind == "mask" else ({"L", "RGB"}, {"I;16", "I"}):
        if pair == widest:
            return "RGB" if "RGB" in pair else "I" if "I" in pair else "I;16"
    remedy = (
        "Save the masks in one mode"
        if kind == "mask"
        else "Choose one with --mode: RGB scales all to 8 bits, F keeps values"
    )
    raise MismatchError(f"it has mode {second} and others have mode {first}. {remedy}")


def in_mode(field: Field, mode: str) -> Field:
    dtype, channels = MODES[mode]
    return replace(field, mode=mode, dtype=dtype, shape=(*field.shape[:2], *channels))


def widen(first: Field, second: Field) -> Field:
    """The tightest field that describes the values of both."""
    if first == second:
        return first
    if first.encoding or second.encoding:
        first, second = _with_common_encoding(first, second)
    numeric = first.dtype is not None and second.dtype is not None
    kind = first.kind if first.kind == second.kind else "array"
    if len(first.shape) != len(second.shape) or not (numeric or first.kind == second.kind):
        raise MismatchError(f"it is {second.describe()} here and {first.describe()} elsewhere")
    return replace(
        first,
        kind=kind,
        dtype=np.result_type(first.dtype, second.dtype).name if numeric else None,
        shape=tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)),
        classes=first.classes if first.classes == second.classes else None,
        role=first.role if first.role == second.role else None,
    )


def _with_common_encoding(first: Field, second: Field) -> tuple[Field, Field]:
    if not (first.encoding and second.encoding and first.kind == second.kind):
        return replace(first, encoding=None, mode=None, exif=True), second
    if second.mode:
        mode = common_mode(first.kind, first.mode, second.mode)
        first, second = in_mode(first, mode), in_mode(second, mode)
    return replace(first, encoding=first.encoding if first.encoding == second.encoding else "mixed"), second


def with_role_renamed(field: Field, names: Mapping[str, str]) -> Field:
    """`names` gives the new name of each field that remains. The role forgets the others."""
    if field.role is None:
        return field
    picture = None if field.role.picture is None else names.get(field.role.picture)
    parallel = tuple(names[name] for name in field.role.parallel if name in names)
    return replace(field, role=replace(field.role, picture=picture, parallel=parallel))


def with_sound_roles(fields: tuple[Field, ...]) -> tuple[Field, ...]:
    """Only arrays have roles, these name only fields that are there, and the number of boxes is free to vary."""
    if not any(field.role for field in fields):
        return fields
    names = {field.name: field.name for field in fields}
    sound = [with_role_renamed(f, names) if f.kind == "array" else replace(f, role=None) for f in fields]
    by_box = parallel_names(sound) | {field.name for field in sound if field.has_role("boxes")}
    return tuple(replace(f, shape=(None, *f.shape[1:])) if f.name in by_box and f.shape else f for f in sound)


def formed_as(field: Field, other: Field) -> Field:
    """An empty list has no type or row length of its own, though numpy makes it a flat array of floats."""
    if field.shape != (0,) or not other.shape or other.encoding:
        return field
    both_flat = len(other.shape) == 1 and (np.dtype(field.dtype).kind != "f" or np.dtype(other.dtype).kind in "fc")
    return field if both_flat else replace(field, dtype=other.dtype, shape=(0, *other.shape[1:]))


def filled_out(field: Field, value: Array) -> Array:
    """An empty list with the field's type and row length."""
    return np.zeros([size or 0 for size in field.shape], field.dtype) if value.shape == (0,) else value


def widen_all(first: tuple[Field, ...], second: tuple[Field, ...], where: str) -> tuple[Field, ...]:
    """`widen` by name, where no fields at all stands for no samples."""
    if not first or not second:
        return first or second
    others = {field.name: field for field in second}
    if set(others) != {field.name for field in first}:
        names = [field.name for field in first]
        raise DatasetError(f"{where}: has the fields {list(others)}, but others have {names}. All must have the same.")
    widened = []
    for field in first:
        try:
            other = others[field.name]
            widened.append(widen(formed_as(field, other), formed_as(other, field)))
        except MismatchError as error:
            raise DatasetError(f"{where}: field {field.name!r} does not match the rest: {error}.") from None
    return tuple(widened)


def stored_alike(first: Field, second: Field) -> bool:
    """Whether shards written for one field are right for the other."""
    return all(
        getattr(first, name) == getattr(second, name) for name in ("kind", "is_blob", "stored_dtype", "stored_shape")
    )


def as_stored(values: Values, field: Field) -> Values:
    """`values` as writers take them: bytes, or C-ordered little-endian arrays of the field's dtype."""
    if field.is_blob:
        return values
    if field.varying_axes:
        return [_cast(np.asarray(value), field) for value in values]
    if isinstance(values, list):
        return np.stack([_cast(np.asarray(value), field) for value in values])
    return _cast(values, field)


def _cast(array: Any, field: Field) -> Any:
    cast = np.asarray(array, field.stored_dtype, order="C")
    if (
        array.dtype.kind in "iu"
        and cast.dtype.kind in "fc"
        and not np.array_equal(cast.real.astype(array.dtype), array)
    ):
        raise DatasetError(f"field {field.name!r} mixes floats with integers too large for them. Give it one type.")
    if field.dtype == "float128":
        # Six of its sixteen bytes are padding, which would otherwise make digests differ between runs.
        cast = cast.copy()
        cast.reshape(-1).view(np.uint8).reshape(-1, 16)[:, 10:] = 0
    return cast


def check_limits(fields: tuple[Field, ...], where: str) -> None:
    if len(fields) > limits.FIELDS:
        raise DatasetError(
            f"{where}: {len(fields):,} fields are over the limit of {limits.FIELDS}. Pick some with --field."
        )
    for field in fields:
        if field.unit_bytes > limits.VALUE_BYTES or len(field.shape) > limits.DIMENSIONS:
            raise DatasetError(
                f"{where}: one value of field {field.name!r} ({field.describe()}) is over the limit of 1 GiB and "
                f"{limits.DIMENSIONS} dimensions. If it is a stack of samples, say so with --sample-axis."
            )
        if not field.name or field.name.encode(errors="replace").decode() != field.name:
            raise DatasetError(f"{where}: {field.name!r} cannot be a field's name. Rename it with --field.")
