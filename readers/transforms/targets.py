"""Which fields a step works on, and along which of their axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from readers.errors import DatasetError
from readers.schema import (
    Array,
    Batch,
    Field,
    Shape,
    is_picture_shape,
    main_pictures,
    parallel_names,
    picture_fields,
    rival_pictures,
)
from readers.transforms.pixels import Pending

Schema = Mapping[str, Field]


@dataclass(frozen=True)
class _Reshaped(Field):
    """Fields are chosen by the shapes that they began with, so that a crop does not change what later steps choose."""

    first_shape: Shape = ()


def reshaped(field: Field, shape: Shape) -> Field:
    settings: dict[str, Any] = {name: getattr(field, name) for name in Field.__dataclass_fields__}
    settings["shape"] = shape
    return _Reshaped(**settings, first_shape=_first_shape(field))


def _first_shape(field: Field) -> Shape:
    return field.first_shape if isinstance(field, _Reshaped) else field.shape


def _as_they_began(schema: Schema) -> list[Field]:
    return [replace(f, shape=f.first_shape) if isinstance(f, _Reshaped) else f for f in schema.values()]


def is_mask(schema: Schema, name: str) -> bool:
    return name in schema and schema[name].kind == "mask"


def is_instances(schema: Schema, name: str) -> bool:
    """Whether the field is a stack of masks with one for each box: n x height x width."""
    return name in schema and len(schema[name].shape) == 3 and name in parallel_names(schema.values())


def pictures(schema: Schema, step: str) -> list[str]:
    """The main pictures, the arrays of their size, and the masks. `step` is named if there is a doubt."""
    fields = _as_they_began(schema)
    if rivals := rival_pictures(fields):
        raise DatasetError(f"{step}: any of {rivals} could be the picture. Name it with fields=.")
    return [field.name for field in picture_fields(fields)]


def main(schema: Schema) -> list[str]:
    """The pictures or volumes that a model takes as input."""
    return [field.name for field in main_pictures(_as_they_began(schema))]


def volumes(schema: Schema) -> list[str]:
    """The arrays and masks of three axes, or four with channels, unless the samples are flat pictures."""
    fields, parallel = _as_they_began(schema), parallel_names(schema.values())
    fields = [field for field in fields if field.name not in parallel]
    if any(map(_is_flat, fields)) and not any(field.has_role("volume") for field in fields):
        return []
    deep = [f for f in fields if f.kind in ("array", "mask") and len(f.shape) in (3, 4) and not f.has_role("picture")]
    return [field.name for field in deep if field.has_role("volume") or not is_picture_shape(field.shape)]


def _is_flat(field: Field) -> bool:
    return field.kind == "image" or field.has_role("picture") or (field.kind == "mask" and len(field.shape) == 2)


def first_axis(shape: Shape, others: Sequence[Shape]) -> int:
    """Where a volume's three axes begin: 1 if its channels come first, else 0. `others` lie on the same grid."""
    if len(shape) < 4:
        return 0
    grids = {other for other in others if len(other) == 3}
    if (shape[1:] in grids) != (shape[:3] in grids):
        return int(shape[1:] in grids)
    first, last = (np.inf if size is None else size for size in (shape[0], shape[3]))
    if first == last:
        raise DatasetError(
            f"the channels of a volume of shape {shape} could be its first axis or its last. Read its mask with it, "
            "or convert with each channel as a field."
        )
    return int(first < last)


def volume_axes(step: str, names: Sequence[str], batch: Batch, schema: Schema) -> dict[str, int]:
    """The `first_axis` of each field."""
    shapes: dict[str, Shape] = {}
    for name in names:
        shapes[name] = batch[name][0].shape
        if len(shapes[name]) not in (3, 4):
            raise DatasetError(f"{step} needs volumes of 3 axes, or 4 with channels, but {name!r} is {shapes[name]}.")
        if _is_described(schema.get(name), shapes[name]):
            shapes[name] = _first_shape(schema[name])
    return {name: first_axis(shape, list(shapes.values())) for name, shape in shapes.items()}


def stated_axes(names: Sequence[str], schema: Schema) -> dict[str, int]:
    """As `volume_axes`, for those of the fields that the schema shows to be volumes."""
    shapes = {name: _first_shape(schema[name]) for name in names if len(schema[name].shape) in (3, 4)}
    return {name: first_axis(shape, list(shapes.values())) for name, shape in shapes.items()}


def _is_described(field: Field | None, shape: Shape) -> bool:
    """A function may have changed a field, unknown to the schema."""
    if field is None or len(field.shape) != len(shape):
        return False
    return all(stated in (None, size) for stated, size in zip(field.shape, shape, strict=True))


def picture_axes(step: str, names: Sequence[str], batch: Batch, schema: Schema, named: bool) -> dict[str, int]:
    """The axis of each field's rows: 1 for a stack of instances, else 0. A `named` field may have many channels."""
    axes = {name: int(is_instances(schema, name)) for name in names}
    for name in (name for name in names if not axes[name]):
        many_channels = named or (name in schema and schema[name].has_role("picture"))
        for shape in set(_shapes(batch[name])):
            if not ((is_picture_shape(shape) or (many_channels and len(shape) == 3)) and min(shape) > 0):
                raise DatasetError(
                    f"{step} needs pictures of height x width (x up to 4 channels), but {name!r} has shape {shape}. "
                    "If its last axis is channels, name it in fields=. For a volume, give a crop three sizes and a "
                    "flip its axis=. Otherwise convert with --channels-first, or with --sample-axis to cut slices."
                )
    return axes


def _shapes(values: Any) -> list[tuple[int, ...]]:
    if isinstance(values, Pending):
        return [shape for _, shape in values.forms]
    return [values.shape[1:]] if isinstance(values, np.ndarray) else [value.shape for value in values]


def sizes(values: Any, axis: int = 0, count: int = 2) -> Array:
    """For each sample, a row of its sizes along `count` axes from `axis`."""
    if isinstance(values, Pending):
        return values.sizes
    return np.broadcast_to([shape[axis : axis + count] for shape in _shapes(values)], (len(values), count))
