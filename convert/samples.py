"""Samples that come from users' own code: a Python dataset, or a `--map` function."""

from typing import Any

import numpy as np

from convert.fields import MismatchError, dtype_name
from convert.image_headers import image_type, natural_mode
from convert.sources import naming
from convert.sources.model import image_files, label
from readers import images
from readers.schema import PICTURE_KINDS, Field, is_picture_shape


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
        kind = _picture_kind(name, known)
        pixels = images.to_mode(value, "RGBA" if value.mode == "RGBA" else natural_mode(value.mode, kind))
        return Field(name, kind, pixels.dtype.name, pixels.shape), pixels
    array = _as_array(value)
    dtype, integral = dtype_name(array.dtype), array.dtype.kind in "iu"
    if integral and not array.ndim and (known == "label" or (known is None and naming.is_label(name))):
        if array > np.iinfo(np.int64).max:
            raise MismatchError("it is too large for a label")
        return label(name), array.astype(np.int64)
    if integral and array.ndim > 1 and (known == "mask" or (known is None and naming.is_mask(name))):
        return Field(name, "mask", dtype, array.shape), array
    pictorial = known == "image" or (known is None and dtype == "uint8" and (array.ndim == 3 or naming.is_image(name)))
    return Field(name, "image" if pictorial and is_picture_shape(array.shape) else "array", dtype, array.shape), array


def _picture_kind(name: str, known: str | None) -> str:
    return known if known in PICTURE_KINDS else "mask" if naming.is_mask(name) else "image"


def _as_array(value: Any) -> Any:
    if value is None:
        raise MismatchError("it is None, and there are no nulls")
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value).copy()
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise MismatchError(f"a {type(value).__name__} like this cannot be made an array ({error})") from None
