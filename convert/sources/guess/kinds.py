"""Which fields are labels, masks and images, by their names, types and shapes, whatever holds them."""

from functools import reduce

import numpy as np

from convert.sources.build.arrays import default_kind
from convert.sources.containers.entries import entries
from convert.sources.guess.bundles import Bundle
from convert.sources.guess.trail import Trail, Weight
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec
from convert.values import words
from convert.values.columns import Column, Entry, first_few
from convert.values.fields import MismatchError, widen
from readers.schema import Field

_SMALLEST_PICTURE, _MOST_LOOKED_AT = 8, 256


def of_bundles(
    bundles: list[Bundle],
    axes: list[dict[str, int | None]],
    classes: str | tuple[str, ...] | None,
    untyped: bool,
    pins: Pins,
    trail: Trail,
) -> dict[str, FieldSpec]:
    """`untyped` means that the format's labels are floats or text as a rule."""
    found, enums = dict[str, Entry](), {}
    for name in dict.fromkeys(name for bundle in bundles for name in bundle.arrays):
        having = [
            (bundle.arrays[name].array, own[name]) for bundle, own in zip(bundles, axes, strict=True) if name in own
        ]
        arrays = [array for array, _ in having[:: len(having) // _MOST_LOOKED_AT + 1]]
        parts, enum = entries(name, arrays, having[0][1]), arrays[0].enum or {}
        try:
            found[name] = reduce(widen, (field for field, _ in parts)), parts[0][1]
        except MismatchError:
            found[name] = parts[0]
        enums[name] = tuple(enum[number] for number in range(len(enum))) if set(enum) == set(range(len(enum))) else ()
    kinds = {name: _kind(name, found, untyped, pins, trail) for name in found}
    main = min((name for name, kind in kinds.items() if kind == "label"), key=len, default=None)
    specs: dict[str, FieldSpec] = {}
    for name, (field, _) in found.items():
        one_hot = field.kind == "array" and words.is_label(name) and len(field.shape) == 1 and kinds[name] == "array"
        names = (enums[name] if kinds[name] == "label" else None) or (
            classes if name == main or (one_hot and not main) else None
        )
        spec = FieldSpec(kind=None if kinds[name] == default_kind(field) else kinds[name], classes=names)  # type: ignore[arg-type]
        specs |= {name: spec} if spec != FieldSpec() else {}
    return specs


def _kind(name: str, found: dict[str, Entry], untyped: bool, pins: Pins, trail: Trail) -> str:
    field, column = found[name]
    if field.encoding:
        return "mask" if field.kind == "image" and words.is_mask(name) and not field.mode else field.kind
    if words.is_label(name) and field.kind in ("array", "text") and all(size == 1 for size in field.shape):
        return "label" if _is_label(field, column, untyped, pins, trail) else field.kind
    if field.kind != "array":
        return field.kind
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
    values = [np.asarray(value).item() for value in first_few(column, 1000)]
    whole = field.kind == "text" or all(float(value).is_integer() for value in values)
    if (
        not values
        or not whole
        or field.name in pins.arrays
        or (len(set(values)) > len(values) / 2 and (field.kind == "text" or not untyped))
    ):
        return False
    text = f"{field.name!r} holds {'words' if field.kind == 'text' else 'whole numbers as floats'}"
    answers = ["it is kept as it is", "it is a class label"][:: -1 if untyped else 1]
    return trail.choose(Weight.OFFER if untyped else Weight.WARN, text, *answers) != untyped


def _is_picture(field: Field) -> bool:
    large = all(size is None or size >= _SMALLEST_PICTURE for size in field.shape[:2]) or words.is_image(field.name)
    return large and (len(field.shape) == 2 or (len(field.shape) == 3 and field.shape[2] in (1, 3, 4)))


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
