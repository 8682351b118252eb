"""Which fields are labels, masks and images, by their names, types and shapes, whatever holds them."""

from collections import defaultdict
from functools import reduce
from typing import cast

import numpy as np

from convert.sources.build.arrays import default_kind
from convert.sources.containers.entries import entries
from convert.sources.containers.stored import Stored
from convert.sources.guess.bundles import Axes, Bundle
from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Kind
from convert.values import words
from convert.values.columns import Column, Entry, first_few
from convert.values.fields import MismatchError, widen
from readers.schema import Field, is_picture_shape

_SMALLEST_PICTURE, _MOST_LOOKED_AT = 8, 256


def of_bundles(
    bundles: list[Bundle],
    axes: list[Axes],
    classes: str | tuple[str, ...] | None,
    untyped: bool,
    pins: Pins,
    trail: Trail,
) -> dict[str, FieldSpec]:
    """What the recipe must say of each field. `untyped` means that the format's labels are floats or text as a rule."""
    arrays, sample_axes = defaultdict[str, list[Stored]](list), Axes()
    for bundle, own in zip(bundles, axes, strict=True):
        for name, item in bundle.arrays.items():
            if sample_axes.setdefault(name, own[name]) == own[name]:
                arrays[name].append(item.array)
    found = {name: _entry(name, own, sample_axes[name]) for name, own in arrays.items()}
    kinds = {name: _kind(name, found, untyped, pins, trail) for name in found}
    named = _named_by_classes(found, kinds)
    specs = {}
    for name, (field, _) in found.items():
        names = classes if name in named else None
        if kinds[name] == "label":
            names = _enum_names(arrays[name][0]) or names
        kind = None if kinds[name] == default_kind(field) else cast(Kind, kinds[name])
        if kind or names:
            specs[name] = FieldSpec(kind=kind, classes=names)
    return specs


def _entry(name: str, arrays: list[Stored], axis: int | None) -> Entry:
    """A field that covers arrays from all over, with the first one's values."""
    parts = entries(name, arrays[:: len(arrays) // _MOST_LOOKED_AT + 1], axis)
    try:
        return reduce(widen, (field for field, _ in parts)), parts[0][1]
    except MismatchError:  # building says which array is at fault
        return parts[0]


def _named_by_classes(found: dict[str, Entry], kinds: dict[str, str]) -> list[str]:
    """The fields that the source's class names belong to: its main label, or else its one-hot labels."""
    if labels := [name for name, kind in kinds.items() if kind == "label"]:
        return [min(labels, key=len)]
    vectors = [name for name, (field, _) in found.items() if kinds[name] == "array" and len(field.shape) == 1]
    return list(filter(words.is_label, vectors))


def _enum_names(array: Stored) -> tuple[str, ...]:
    enum = array.enum or {}
    return tuple(enum[number] for number in sorted(enum)) if sorted(enum) == list(range(len(enum))) else ()


def _kind(name: str, found: dict[str, Entry], untyped: bool, pins: Pins, trail: Trail) -> str:
    field, column = found[name]
    if field.encoding:
        return "mask" if field.kind == "image" and words.is_mask(name) and not field.mode else field.kind
    if words.is_label(name) and field.kind in ("array", "text") and all(size == 1 for size in field.shape):
        return "label" if _is_label(field, column, untyped, pins, trail) else field.kind
    return _array_kind(name, found, trail) if field.kind == "array" else field.kind


def _array_kind(name: str, found: dict[str, Entry], trail: Trail) -> str:
    field, column = found[name]
    others = [other for other, _ in found.values() if other is not field and (other.dtype or other.encoding)]
    if words.is_mask(name) and any(_is_mask_of(field, other) for other in others) and _holds_ids(field, column):
        return "mask"
    if field.dtype == "uint8" and _is_picture(field) and not words.is_label(name):
        return "image"
    if field.dtype == "uint8" and len(field.shape) == 3 and field.shape[0] == 3:
        trail.because(f"{name!r} is 3 x height x width, and is kept as it is; --channels-first would make it an image")
    return "array"


def _is_label(field: Field, column: Column, untyped: bool, pins: Pins, trail: Trail) -> bool:
    if field.dtype and np.dtype(field.dtype).kind != "f":
        return np.dtype(field.dtype).kind in "iu"
    is_text = field.kind == "text"
    values = [np.asarray(value).item() for value in first_few(column, 1000)]
    if not values or field.name in pins.arrays or not (is_text or all(float(value).is_integer() for value in values)):
        return False
    if 2 * len(set(values)) > len(values) and (is_text or not untyped):
        return False
    text = f"{field.name!r} holds {'words' if is_text else 'whole numbers as floats'}"
    if untyped:
        return trail.choose(Weight.OFFER, text, "it is a class label", "it is kept as it is") == 0
    return trail.choose(Weight.WARN, text, "it is kept as it is", "it is a class label") == 1


def _is_picture(field: Field) -> bool:
    large = all(size is None or size >= _SMALLEST_PICTURE for size in field.shape[:2])
    return is_picture_shape(field.shape) and (large or words.is_image(field.name))


def _is_mask_of(field: Field, other: Field) -> bool:
    """Whether `field` has a value for each pixel or voxel of `other`."""
    size = field.shape[:-1] if field.shape[2:] == (1,) else field.shape
    planes = len(size) == 3 and size[:2] == other.shape[:2]  # one for each class
    fits = bool(other.encoding) or planes or size in (other.shape, other.shape[:-1], other.shape[1:])
    return fits and len(size) > 1 and not words.is_mask(other.name)


def _holds_ids(field: Field, column: Column) -> bool:
    """Floats do if some samples are all whole numbers, unless the name may as well mean something to regress."""
    if np.dtype(field.dtype).kind != "f":
        return np.dtype(field.dtype).kind in "iub"
    return words.has(field.name, words.MASKS) and all(
        np.array_equal(value, np.rint(value)) for value in first_few(column, 4)
    )
