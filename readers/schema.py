"""Fields: what each sample of a split holds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int | None, ...]
# One field of many samples: stacked where every value has one shape, a list otherwise.
Values: TypeAlias = Array | list[Any]
Batch: TypeAlias = dict[str, Any]

KINDS = ("image", "mask", "array", "label", "text", "bytes")
PICTURE_KINDS = ("image", "mask")
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
    # numpy gives this name to a different type on each platform; here it always means x86 extended precision.
    *(["float128"] if np.dtype(np.longdouble).itemsize == 16 and np.finfo(np.longdouble).nmant == 63 else []),
)


@dataclass(frozen=True)
class Field:
    """One named value of every sample.

    `dtype` and `shape` describe the value as it is read, with None for a dimension that varies by sample. An image or
    mask with an `encoding` is stored as a file's bytes, and decoded to `mode` when read.
    """

    name: str
    kind: str
    dtype: str | None = None
    shape: Shape = ()
    encoding: str | None = None
    mode: str | None = None
    exif: bool = True
    classes: tuple[str, ...] | None = None
    slug: str = ""

    @cached_property
    def is_blob(self) -> bool:
        """Whether a stored value is a string of bytes rather than an array."""
        return self.kind in ("text", "bytes") or self.encoding is not None

    @cached_property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype("uint8" if self.is_blob else self.dtype)

    @cached_property
    def stored_shape(self) -> Shape:
        return (None,) if self.is_blob else self.shape

    @cached_property
    def varying_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.stored_shape) if size is None)

    @cached_property
    def unit_bytes(self) -> int:
        """A stored value's size, divided by the product of its varying dimensions."""
        return self.stored_dtype.itemsize * math.prod(size for size in self.stored_shape if size is not None)

    def describe(self) -> str:
        """For example `image uint8 32x32x3`."""
        words = [self.kind]
        if self.kind != "label" and self.dtype:
            words += [self.dtype, "x".join("?" if size is None else str(size) for size in self.shape)]
        if self.encoding:
            words.append(f"({self.encoding} files, read as {self.mode})")
        return " ".join(filter(None, words))


def picture_fields(fields: Iterable[Field]) -> list[Field]:
    """The fields that cropping and resizing apply to, so that they stay aligned.

    They are the images, or else the array most like one; other arrays of the same height and width; and masks.
    """
    fields = list(fields)
    masks = [field for field in fields if field.kind == "mask"]
    arrays = [field for field in fields if field.kind == "array" and len(field.shape) > 1]
    main = [field for field in fields if field.kind == "image"]
    # Beside a mask, even an array that is not shaped like a picture must not be left behind in silence.
    candidates = [field for field in arrays if masks or is_picture_shape(field.shape)]
    main = main or sorted(candidates, key=_likeness, reverse=True)[:1]
    sizes = {field.shape[:2] for field in main + masks}
    return main + [field for field in arrays if field not in main and field.shape[:2] in sizes] + masks


def _likeness(field: Field) -> tuple[bool, float, bool]:
    """By its name, and then by its short side, which tells a scan from a table of boxes."""
    named = field.name.lower() in ("image", "images", "img", "imgs")
    return named, min(size or math.inf for size in field.shape[:2]), is_picture_shape(field.shape)


def is_picture_shape(shape: Shape) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 2, 3, 4))


def label_field(fields: Iterable[Field]) -> Field | None:
    """The field called `label` if it holds class ids, or else the first that does."""
    labels = [field for field in fields if field.kind == "label"]
    return next((field for field in labels if field.name == "label"), labels[0] if labels else None)
