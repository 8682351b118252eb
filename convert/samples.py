"""Samples that come from users' own code: a Python dataset, or a `--map` function."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from convert.fields import MismatchError, dtype_name
from convert.image_headers import image_type, natural_mode
from convert.sources import naming
from convert.sources.model import image_files, label
from readers import images
from readers.digests import bytes_digest
from readers.errors import DatasetError
from readers.schema import PICTURE_KINDS, Field, is_picture_shape

MapFunction = Callable[[dict[str, Any]], Mapping[str, Any] | None]


def load_function(spec: str | MapFunction) -> MapFunction:
    return spec if callable(spec) else _import_function(spec)


@cache
def _import_function(spec: str) -> MapFunction:
    module, _, name = spec.rpartition(":")
    if not module or not name:
        raise DatasetError(f"--map {spec!r}: write module:function.")
    folder = os.getcwd()
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        function = getattr(importlib.import_module(module), name)
    except Exception as error:
        raise DatasetError(f"--map {spec!r} cannot be loaded: {type(error).__name__}: {error}.") from error
    if not callable(function):
        raise DatasetError(f"--map {spec!r} is not a function.")
    return function


def function_stamp(spec: str | MapFunction) -> str:
    """Changes when the function's module is edited. Code that could hide other state never compares equal."""
    if isinstance(spec, str):
        try:
            return bytes_digest(inspect.getsource(inspect.getmodule(load_function(spec))).encode())  # type: ignore[arg-type]
        except (OSError, TypeError):
            pass
    return os.urandom(8).hex()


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
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise MismatchError(f"a {type(value).__name__} like this cannot be made an array ({error})") from None
