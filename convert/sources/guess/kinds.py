"""Which fields are labels, masks and images, by their names, types and shapes, whatever holds them."""

from collections import defaultdict
from functools import reduce
from typing import Literal, cast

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
from readers.schema import Field, Shape, is_picture_shape

_SMALLEST_PICTURE, _MOST_LOOKED_AT = 8, 256
_ANSWERS = ("it is a class label", "it is kept as it is")


def of_bundles(
    bundles: list[Bundle],
    axes: list[Axes],
    classes: str | tuple[str, ...] | None,
    untyped: bool,
    pins: Pins,
    trail: Trail,
) -> dict[str, FieldSpec]:
    """What the recipe must say of each field. `untyped` means that the format's labels are floats or text as a rule."""
    arrays, found = _by_field(bundles, axes)
    kinds = {name: _kind(name, found, untyped, pins, trail) for name in found}
    if (lone := _lone_number(found)) and _is_label(*found[lone], untyped, pins, trail, named=False):
        kinds[lone] = "label"
    named, roles = _named_by_classes(found, kinds), _roles(found, kinds)
    # One split may hold slices, and another whole volumes.
    roles = {name: role for name, role in roles.items() if len({len(own.shape) for own in arrays[name]}) == 1}
    specs = {}
    for name, (field, _) in found.items():
        names = classes if name in named else None
        if kinds[name] == "label":
            names = _enum_names(arrays[name][0]) or names
        kind = None if kinds[name] == default_kind(field) else cast(Kind, kinds[name])
        if kind or names or name in roles:
            specs[name] = FieldSpec(kind=kind, classes=names, role=roles.get(name))
    return specs


def _by_field(bundles: list[Bundle], axes: list[Axes]) -> tuple[dict[str, list[Stored]], dict[str, Entry]]:
    arrays, sample_axes = defaultdict[str, list[Stored]](list), Axes()
    for bundle, own in zip(bundles, axes, strict=True):
        for name, item in bundle.arrays.items():
            if sample_axes.setdefault(name, own[name]) == own[name]:
                arrays[name].append(item.array)
    return arrays, {name: _entry(name, own, sample_axes[name]) for name, own in arrays.items()}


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


def _lone_number(found: dict[str, Entry]) -> str | None:
    """The one number beside each array, if that is all there is, and its name says nothing."""
    fields = [field for name, (field, _) in found.items() if name != "key"]
    numbers = [f for f in fields if f.kind == "array" and f.dtype != "bool" and set(f.shape) <= {1}]
    if len(fields) != 2 or len(numbers) != 1 or any(words.is_mask(f.name) or f.kind == "text" for f in fields):
        return None
    name = numbers[0].name
    return None if words.has(name, words.QUANTITIES | words.CIRCUMSTANCES | words.SUBJECTS) else name


def _is_label(field: Field, column: Column, untyped: bool, pins: Pins, trail: Trail, named: bool = True) -> bool:
    """`named` means that it is called a label."""
    kind = np.dtype(field.dtype or str).kind
    if named and kind not in "fU":
        return kind in "iu"
    values = [np.asarray(value).item() for value in first_few(column, 1000)]
    if not values or field.name in pins.arrays or not all(map(_is_word_or_whole, values)):
        return False
    expected = untyped and named and kind == "f"
    if not expected and not _repeat(values, least=1 if named else 2):
        return False
    what = {"U": "words", "f": "whole numbers as floats"}.get(kind, "a few whole numbers")
    if untyped:
        return trail.choose(Weight.OFFER, f"{field.name!r} holds {what}", *_ANSWERS) == 0
    return trail.choose(Weight.WARN, f"{field.name!r} holds {what}", *_ANSWERS[::-1]) == 1


def _is_word_or_whole(value: object) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and value.is_integer())


def _repeat(values: list[object], least: int) -> bool:
    """Whether there are `least` different values, each of which is there twice on average."""
    return least <= len(set(values)) <= len(values) / 2


def _roles(found: dict[str, Entry], kinds: dict[str, str]) -> dict[str, Literal["picture", "volume"]]:
    """A mask shows which axes of an array are space. Without one, only a name with a fitting shape does."""
    if "image" in kinds.values():
        return {}
    masks = [found[name][0].shape for name, kind in kinds.items() if kind == "mask"]
    arrays = [field for name, (field, _) in found.items() if kinds[name] == "array" and not field.role]
    roles = {field.name: _role(field, masks) for field in arrays if not words.is_mask(field.name)}
    flat = {found[name][0].shape[:2] for name, role in roles.items() if role == "picture"}
    return {name: role for name, role in roles.items() if role} if len(flat) < 2 else {}


def _role(field: Field, masks: list[Shape]) -> Literal["picture", "volume"] | None:
    shape = field.shape
    for mask in masks:
        if mask in (shape, shape[:-1]):
            is_flat = is_picture_shape(mask)
            return None if len(mask) > 3 or (is_flat and len(shape) > 3) else "picture" if is_flat else "volume"
    if not masks and words.is_image(field.name) and is_picture_shape(shape):
        return "picture"
    is_cube = len(shape) == 3 and len(set(shape)) == 1 and (shape[0] or 0) >= _SMALLEST_PICTURE
    return "volume" if is_cube and not masks else None


def _is_picture(field: Field) -> bool:
    large = all(size is None or size >= _SMALLEST_PICTURE for size in field.shape[:2])
    return is_picture_shape(field.shape) and (large or words.is_image(field.name))


def _is_mask_of(field: Field, other: Field) -> bool:
    """Whether `field` has a value for each pixel or voxel of `other`."""
    size = field.shape[:-1] if field.shape[2:] == (1,) else field.shape
    size = size[1:] if len(size) > 2 and size[0] == 1 and size != other.shape else size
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
