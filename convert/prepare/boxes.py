"""Boxes in any format and unit, to and from corners in pixels."""

import numpy as np

from readers.schema import Array, Role


def _pixels_per_unit(role: Role, size: tuple[int, ...]) -> Array:
    if role.unit == "pixels":
        return np.ones(4)
    return np.array([size[1], size[0]] * 2) / (100 if role.unit == "percent" else 1)


def to_corners(boxes: Array, role: Role, size: tuple[int, ...]) -> Array:
    """Left, top, right and bottom, in a picture whose height and width are `size`."""
    first, second = np.hsplit(boxes * _pixels_per_unit(role, size), 2)
    if role.format == "xywh":
        return np.hstack([first, first + second])
    if role.format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, second])


def from_corners(corners: Array, role: Role, size: tuple[int, ...]) -> Array:
    low, high = np.hsplit(corners, 2)
    first = (low + high) / 2 if role.format == "cxcywh" else low
    second = high if role.format == "xyxy" else high - low
    boxes: Array = np.hstack([first, second]) / _pixels_per_unit(role, size)
    return boxes
