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
ROLES = ("picture", "volume", "boxes")
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
BOX_UNITS = ("pixels", "relative", "percent")
_IMAGE_NAMES = ("image", "images", "img", "imgs")
TARGET_NAMES = ("y", "target", "targets", "label", "labels", "mask", "masks", "gt")
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
    # numpy gives this name to a different type on each platform; here it always means x86 extended precision.
    *(["float128"] if np.dtype(np.longdouble).itemsize == 16 and np.finfo(np.longdouble).nmant == 63 else []),
)


@dataclass(frozen=True)
class Role:
    """What a field of kind `array` is to transforms: a `picture`, a `volume` or `boxes`.

    Boxes have a `format` (xyxy, xywh or cxcywh) and a `unit` (pixels, relative or percent). They belong to the field
    called `picture`, and the fields in `parallel` have one entry for each box.
    """

    type: str
    format: str | None = None
    unit: str | None = None
    picture: str | None = None
    parallel: tuple[str, ...] = ()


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
    role: Role | None = None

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

    def has_role(self, type: str) -> bool:
        return self.role is not None and self.role.type == type

    def describe(self) -> str:
        """For example `image uint8 32x32x3`."""
        words = [self.kind]
        if self.kind != "label" and self.dtype:
            words += [self.dtype, "x".join("?" if size is None else str(size) for size in self.shape)]
        if self.encoding:
            words.append(f"({self.encoding} files, read as {self.mode})")
        return " ".join(filter(None, words))


def parallel_names(fields: Iterable[Field]) -> set[str]:
    """The fields that have one entry for each box."""
    return {name for field in fields if field.role for name in field.role.parallel}


def _plain_arrays(fields: list[Field]) -> list[Field]:
    """The arrays of which no role says what they are."""
    parallel = parallel_names(fields)
    return [field for field in fields if field.kind == "array" and not field.role and field.name not in parallel]


def main_pictures(fields: Iterable[Field]) -> list[Field]:
    """The images and what a role calls a picture, or else the volumes, or else the arrays that are most like one."""
    fields = list(fields)
    flat = [field for field in fields if field.kind == "image" or field.has_role("picture")]
    return flat or [field for field in fields if field.has_role("volume")] or _likeliest_pictures(fields)


def _likeliest_pictures(fields: list[Field]) -> list[Field]:
    masks = {field.shape[:2] for field in fields if field.kind == "mask"}

    def likeness(field: Field) -> tuple[bool, ...]:
        name, large = field.name.lower(), all(size is None or size >= 8 for size in field.shape[:2])
        coloured = field.shape[2:] in ((1,), (3,), (4,))
        return name in _IMAGE_NAMES, name not in TARGET_NAMES, field.shape[:2] in masks, large, coloured

    # Beside a mask, even an array that is not shaped like a picture must not be left behind in silence.
    arrays = [f for f in _plain_arrays(fields) if len(f.shape) > 1 and (masks or is_picture_shape(f.shape))]
    best = max(map(likeness, arrays), default=None)
    return [field for field in arrays if likeness(field) == best]


def rival_pictures(fields: Iterable[Field]) -> list[str]:
    """The names of the arrays that could each be the picture, if only the user can say which is."""
    main = [field for field in main_pictures(fields) if field.kind == "array" and not field.role]
    return [field.name for field in main] if len({field.shape[:2] for field in main}) > 1 else []


def picture_fields(fields: Iterable[Field]) -> list[Field]:
    """What cropping and resizing keep aligned: the main pictures, arrays of the same height and width, and masks."""
    fields = list(fields)
    main, masks = main_pictures(fields), [field for field in fields if field.kind == "mask"]
    sizes = {field.shape[:2] for field in main + masks}
    return main + [f for f in _plain_arrays(fields) if f not in main and f.shape[:2] in sizes] + masks


def is_picture_shape(shape: Shape) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 2, 3, 4))


def label_field(fields: Iterable[Field]) -> Field | None:
    """The field called `label` if it holds class ids, or else the first that does."""
    labels = [field for field in fields if field.kind == "label"]
    return next((field for field in labels if field.name == "label"), labels[0] if labels else None)
