"""Cutting, scaling and mirroring one column of a batch.

A window is a row of where a crop starts on each axis, and then its size on each: top, left, height and width.
"""

from typing import Any

import numpy as np

from readers.schema import Array, Values, is_picture_shape
from readers.transforms.pixels import cut_out


def cut_pictures(values: Any, windows: Array, sizes: Array, interpolation: str, stack: bool) -> Values:
    """Each picture's window, scaled to its row of `sizes`. What lies outside a picture is zero."""
    if isinstance(values, np.ndarray) and np.array_equal(windows[:, 2:], sizes):
        return _crop_stack(values, windows)
    cuts = (cut_out(*each, interpolation) for each in zip(values, windows.tolist(), sizes.tolist(), strict=True))
    if not stack:
        return [np.array(pixels) for pixels in cuts]
    batch = np.empty((len(values), *sizes[0], *values[0].shape[2:]), values[0].dtype)
    for row, pixels in enumerate(cuts):
        batch[row] = pixels
    return batch


def cut_instances(values: Any, windows: Array, sizes: Array) -> list[Array]:
    """As `cut_pictures`, for stacks of masks: n x height x width."""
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


def _crop_stack(values: Array, boxes: Array) -> Array:
    """Every crop in one gather, from a view of all the boxes that there could be."""
    corners, (height, width) = boxes[:, :2], boxes[0, 2:].tolist()
    before = np.maximum(-corners.min(axis=0), 0)
    after = np.maximum(corners.max(axis=0) + (height, width) - values.shape[1:3], 0)
    if before.any() or after.any():
        padded = np.zeros((len(values), *(before + values.shape[1:3] + after), *values.shape[3:]), values.dtype)
        _boxes(padded, *values.shape[1:3])[:, before[0], before[1]] = _boxes(values, *values.shape[1:3])[:, 0, 0]
        values, corners = padded, corners + before
    crops = _boxes(values, height, width)[np.arange(len(values)), corners[:, 0], corners[:, 1]]
    return np.ascontiguousarray(crops).view(values.dtype).reshape(len(values), height, width, *values.shape[3:])


def _boxes(stack: Array, height: int, width: int) -> Array:
    """Each box of that size, by picture, top and left. A box's rows are single items, which numpy copies faster."""
    pixel = stack[0, 0, 0].nbytes
    row = pixel * stack.shape[2]
    shape = (len(stack), stack.shape[1] - height + 1, stack.shape[2] - width + 1, height)
    strides = (row * stack.shape[1], row, pixel, row)
    return np.ndarray(shape, f"V{pixel * width}", np.ascontiguousarray(stack), strides=strides)


def flip_rows(values: Values, rows: Array, axis: int) -> Values:
    """Mirror the samples in `rows` along their `axis`. It changes `values` where it can."""
    if isinstance(values, list):
        for row in rows.tolist():
            values[row] = flip_rows(np.array(values[row], order="C")[None], np.zeros(1, np.int64), axis)[0]
        return values
    stack = np.ascontiguousarray(values)
    if stack.size and axis < 2 and is_picture_shape(stack.shape[1:]):
        together = max(1, (1 << 21) // stack[0].nbytes)  # stays in the processor's cache
        for first in range(0, len(rows), together):
            _flip_pictures(stack, rows[first : first + together], axis)
        return stack
    for row in rows.tolist():
        stack[row] = np.flip(stack[row], axis)
    return stack


def _flip_pictures(stack: Array, rows: Array, axis: int) -> None:
    pictures = _boxes(stack, *stack.shape[1:3])[:, 0, 0]
    flipped = np.ascontiguousarray(pictures[rows, ::-1])
    if axis == 1:
        # Upside down and then turned half round. Reversing all the pixels takes just one loop for each channel.
        pixels = flipped.view(stack.dtype).reshape(-1, stack[0, 0, 0].size)
        turned = np.empty_like(pixels)
        for channel in range(pixels.shape[1]):
            turned[:, channel] = pixels[::-1, channel]
        flipped = turned.reshape(len(rows), -1).view(pictures.dtype)[::-1]
    pictures[rows] = flipped
