"""Samples that come from users' own code: a Python dataset, or a `--map` function."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from convert.values import words as naming
from convert.values.columns import Bad, image_files, label
from convert.values.fields import MismatchError, dtype_name, has_shape_of
from convert.values.image_headers import image_type, natural_mode
from readers import images
from readers.schema import PICTURE_KINDS, Field, Shape


def describe(name: Any, value: Any, was: Field | None = None) -> tuple[Field, Any]:
    """The field that a Python value belongs in, and the value as a column holds it. `was` is its field until now."""
    if not isinstance(name, str):
        raise MismatchError("a field's name must be text")
    known = was.kind if was else None
    if isinstance(value, str):
        return Field(name, "text"), str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        is_image = known in PICTURE_KINDS or (known is None and (naming.is_image(name) or image_type(data)))
        return (image_files(name, _picture_kind(name, known)) if is_image else Field(name, "bytes")), data
    if hasattr(value, "getbands"):
        return _describe_pil(name, _picture_kind(name, known), value)
    array = _as_array(value)
    dtype = dtype_name(array.dtype)
    kind = array_kind(name, array.dtype, array.shape, known)
    if kind != "label":
        return Field(name, kind, dtype, array.shape), array
    if array > np.iinfo(np.int64).max:
        raise MismatchError("it is too large for a label")
    return label(name), array.astype(np.int64)


def array_kind(name: str, dtype: np.dtype[Any], shape: Shape, known: str | None = None) -> str:
    """The kind of one sample's value, judged without the sample's other fields. `known` is its kind until now."""

    def is_a(kind: str, seems: bool) -> bool:
        return has_shape_of(kind, shape) and (known == kind or (known is None and seems))

    if dtype.kind in "iu" and not shape and is_a("label", naming.is_label(name)):
        return "label"
    if dtype.kind in "iu" and is_a("mask", naming.is_mask(name)):
        return "mask"
    pictorial = dtype == np.uint8 and (len(shape) == 3 or naming.is_image(name))
    return "image" if is_a("image", pictorial) else "array"


def _describe_pil(name: str, kind: str, image: Any) -> tuple[Field, Any]:
    mode = "RGBA" if image.mode == "RGBA" else natural_mode(image.mode, kind)
    dtype, channels = images.MODES[mode]
    try:
        pixels = images.to_mode(image, mode)
    except (OSError, SyntaxError) as error:  # Pillow reads a file only now
        if getattr(error, "errno", None):
            raise MismatchError(f"its file cannot be read ({error})") from None
        return Field(name, kind, dtype, (image.height, image.width, *channels)), Bad(f"bad image: {error}")
    return Field(name, kind, dtype, pixels.shape), pixels


def as_boxes(field: Field, others: Iterable[Field]) -> Field:
    """A narrow table of integers called `annotations` or `labels` is no mask, unless it fits a picture."""
    narrow = field.kind == "mask" and not field.encoding and len(field.shape) == 2 and (field.shape[1] or 0) <= 6
    sizes = [other.shape for other in others if other.kind != "mask" and (other.encoding or len(other.shape) > 1)]
    fits = not sizes or any(field.shape in (shape[:2], shape[1:]) for shape in sizes)
    return replace(field, kind="array") if narrow and not fits and "mask" not in field.name.lower() else field


def _picture_kind(name: str, known: str | None) -> str:
    if known in PICTURE_KINDS:
        return known
    return "mask" if naming.is_mask(name) else "image"


def _as_array(value: Any) -> Any:
    if value is None:
        raise MismatchError("it is None, and there are no nulls")
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value).copy()
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise MismatchError(f"a {type(value).__name__} like this cannot be made an array ({error})") from None
