"""Cutting, scaling and mirroring volumes and stacks of masks. `pixels` does the same for flat pictures.

A window is a row of where a crop starts on each axis, and then its size on each: top, left, height and width.
"""

from typing import Any

import numpy as np

from readers.schema import Array, Values
from readers.stacks import cut_out


def cut_instances(values: Any, windows: Array, sizes: Array) -> list[Array]:
    """Each window, scaled to its row of `sizes`, of stacks of masks: n x height x width."""
    result = []
    for masks, window, size in zip(values, windows.tolist(), sizes.tolist(), strict=True):
        cuts = [cut_out(mask, window, size, "nearest") for mask in masks]
        result.append(np.array(cuts, masks.dtype).reshape(len(masks), *size))
    return result


def cut_volumes(values: Any, windows: Array, axis: int) -> Values:
    """Windows of one size, on the three axes from `axis`. A volume needs only a shape, a dtype and slicing."""
    size = windows[0, 3:].tolist()
    shapes = [(*value.shape[:axis], *size, *value.shape[axis + 3 :]) for value in values]
    result: Values
    if len(set(shapes)) == 1:
        result = np.zeros((len(values), *shapes[0]), values[0].dtype)
    else:
        result = [np.zeros(shape, values[0].dtype) for shape in shapes]
    for patch, volume, start in zip(result, values, windows[:, :3].tolist(), strict=True):
        source, target = _overlap(start, size, volume.shape[axis : axis + 3], axis)
        patch[target] = volume[source]
    return result


def _overlap(start: list[int], size: list[int], whole: Any, axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """What a window and its picture share, as slices of the picture and of the window."""
    source, target = [slice(None)] * axis, [slice(None)] * axis
    for first, length, end in zip(start, size, whole, strict=True):
        low = max(first, 0)
        high = max(min(first + length, end), low)
        source.append(slice(low, high))
        target.append(slice(low - first, high - first))
    return tuple(source), tuple(target)


def fill_outside(crops: Values, windows: Array, sizes: Array, axis: int, fill: Array) -> None:
    """Paint what the crops took from outside their pictures, which had `sizes`. `fill` may be a colour."""
    starts, lengths = np.hsplit(windows, 2)
    for row in np.flatnonzero(((starts < 0) | (starts + lengths > sizes)).any(axis=1)).tolist():
        crop = crops[row]
        _, inside = _overlap(starts[row].tolist(), lengths[row].tolist(), sizes[row].tolist(), axis)
        kept = crop[inside].copy()
        crop[...] = fill.reshape(-1, *[1] * (crop.ndim - 1)) if axis else fill
        crop[inside] = kept


def flip_rows(values: Values, rows: Array, axis: int) -> Values:
    """Mirror the samples in `rows` along their `axis`. It changes `values` where it can."""
    flipped = values if isinstance(values, list) else np.ascontiguousarray(values)
    for row in rows.tolist():
        flipped[row] = np.flip(flipped[row], axis).copy()
    return flipped
