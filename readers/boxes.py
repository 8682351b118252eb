"""Boxes in any format and unit, to and from corners in pixels.

A `size` is a picture's height and width: one pair for all the boxes, or a row for each.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from readers.schema import Array, Field, Role

# In pixels. Rounding can leave this much of a box that only touches a crop.
SLIVER = 1e-3


def is_outlines(field: Field) -> bool:
    """Whether it is the JSON text that annotation files give beside their boxes. Nothing moves that."""
    return field.kind == "text" and field.name in ("polygons", "keypoints")


def by_corner(pairs: ArrayLike) -> Array:
    """Numbers for rows and columns, in the order of corners: x, y, x, y."""
    return np.asarray(pairs)[..., [1, 0, 1, 0]]


def _pixels_per_unit(role: Role, size: ArrayLike) -> Array:
    if role.unit == "pixels":
        return np.ones(4)
    return by_corner(size) / (100 if role.unit == "percent" else 1)


def to_corners(boxes: Array, role: Role, size: ArrayLike) -> Array:
    """Left, top, right and bottom."""
    first, second = np.hsplit(boxes * _pixels_per_unit(role, size), 2)
    if role.format == "xywh":
        return np.hstack([first, first + second])
    if role.format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, second])


def from_corners(corners: Array, role: Role, size: ArrayLike) -> Array:
    low, high = np.hsplit(corners, 2)
    first = (low + high) / 2 if role.format == "cxcywh" else low
    second = high if role.format == "xyxy" else high - low
    boxes: Array = np.hstack([first, second]) / _pixels_per_unit(role, size)
    return boxes


def crop(corners: Array, start: ArrayLike, size: ArrayLike) -> tuple[Array, Array]:
    """The corners within a crop of `size` whose top and left are `start`, and which of the boxes are not outside it."""
    corners, ends = corners - by_corner(start), by_corner(size)
    (low, high), end = np.hsplit(corners, 2), ends[..., :2]
    outside = ((low < -SLIVER) & (high < SLIVER)) | ((low > end - SLIVER) & (high > end + SLIVER))
    return corners.clip(0, ends), np.logical_not(outside.any(axis=1))


def moved_dtype(boxes: Array) -> np.dtype[Any]:
    """Whole numbers cannot hold boxes that have been scaled."""
    return boxes.dtype if boxes.dtype.kind == "f" else np.dtype(np.float64)
