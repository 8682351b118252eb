"""The picture kernel's twin: each stage by itself, in numpy, for pictures of any dtype."""

import importlib.util
import threading
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np

from readers import resample
from readers.schema import Array, Values

# Few enough to stay in the processor's cache, but enough that threads seldom wait for the GIL.
_VALUES_AT_ONCE = 1 << 19
# numpy copies rows that are shorter than its buffer of 8,192 values, which can take longer than the arithmetic.
_ROW_VALUES = 8192
_local = threading.local()


def resizes(windows: Array | None, sizes: Array | None) -> bool:
    return windows is not None and sizes is not None and not np.array_equal(windows[:, 2:], sizes)


def cropped(values: Array, windows: Array) -> Array:
    """Every crop in one gather, from a view of all the windows that there could be."""
    corners, (height, width) = windows[:, :2], windows[0, 2:].tolist()
    before = np.maximum(-corners.min(axis=0), 0)
    after = np.maximum(corners.max(axis=0) + (height, width) - values.shape[1:3], 0)
    if before.any() or after.any():
        padded = np.zeros((len(values), *(before + values.shape[1:3] + after), *values.shape[3:]), values.dtype)
        _windows(padded, *values.shape[1:3])[:, before[0], before[1]] = _windows(values, *values.shape[1:3])[:, 0, 0]
        values, corners = padded, corners + before
    crops = _windows(values, height, width)[np.arange(len(values)), corners[:, 0], corners[:, 1]]
    return np.ascontiguousarray(crops).view(values.dtype).reshape(len(values), height, width, *values.shape[3:])


def _windows(stack: Array, height: int, width: int) -> Array:
    """Each window of that size, by picture, top and left. Its rows are single items, which numpy copies faster."""
    pixel = stack[0, 0, 0].nbytes
    row = pixel * stack.shape[2]
    shape = (len(stack), stack.shape[1] - height + 1, stack.shape[2] - width + 1, height)
    strides = (row * stack.shape[1], row, pixel, row)
    return np.ndarray(shape, f"V{pixel * width}", np.ascontiguousarray(stack), strides=strides)


def cut_out(picture: Array, window: list[int], size: list[int], interpolation: str) -> Array:
    """The window (top, left, height, width) of the picture, at `size`."""
    pixels = resample.crop(picture, *window)
    is_plain = pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,))
    if is_plain and interpolation == "bilinear" and window[2:] != size and _has_fast_resizer():
        return _resize_bytes(pixels, *size)
    return resample.resize(pixels, *size, interpolation=interpolation)


@cache
def _has_fast_resizer() -> bool:
    """It has no wheel for Arm Linux."""
    return importlib.util.find_spec("cykooz_resizer") is not None


def _resize_bytes(pixels: Array, height: int, width: int) -> Array:
    """Several times as fast as Pillow, whose pixels it matches to rounding."""
    import cykooz_resizer as simd

    if not hasattr(_local, "resizer"):
        _local.resizer = simd.Resizer()
        _local.options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear), use_alpha=False)
    kind = simd.PixelType.U8x3 if pixels.ndim == 3 else simd.PixelType.U8
    result = simd.ImageData(width, height, kind)
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], kind, np.ascontiguousarray(pixels).tobytes())
    _local.resizer.resize(source, result, _local.options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(height, width, *pixels.shape[2:])


def stacked(pictures: Iterable[Array], count: int) -> Array:
    """As `np.stack`, without holding all of them at once."""
    for row, pixels in enumerate(pictures):
        if not row:
            stack = np.empty((count, *pixels.shape), pixels.dtype)
        stack[row] = pixels
    return stack


def flipped(values: Values, flips: Array, overwrite: bool) -> Values:
    """`flips` says for each picture whether to reverse its rows, and whether its columns."""
    values = values if overwrite else values.copy()
    for axis in (0, 1):
        rows = np.flatnonzero(flips[:, axis])
        if isinstance(values, np.ndarray):
            values = np.ascontiguousarray(values)
            together = max(1, (1 << 21) // values[0].nbytes)  # stays in the processor's cache
            for first in range(0, len(rows), together):
                _flip(values, rows[first : first + together], axis)
        else:
            for row in rows.tolist():
                values[row] = np.array(values[row], order="C")
                _flip(values[row][None], np.zeros(1, np.int64), axis)
    return values


def _flip(stack: Array, rows: Array, axis: int) -> None:
    """In place, in a contiguous stack."""
    pictures = _windows(stack, *stack.shape[1:3])[:, 0, 0]
    upside_down = np.ascontiguousarray(pictures[rows, ::-1])
    if not axis:
        pictures[rows] = upside_down
        return
    # Turning those half round mirrors them. Reversing all the pixels takes just one loop for each channel.
    pixels = upside_down.view(stack.dtype).reshape(-1, stack[0, 0, 0].size)
    turned = np.empty_like(pixels)
    for channel in range(pixels.shape[1]):
        turned[:, channel] = pixels[::-1, channel]
    pictures[rows] = turned.reshape(len(rows), -1).view(pictures.dtype)[::-1]


def scaled(values: Array, factors: Array) -> Array:
    """`values * factors[0] + factors[1]` as float32, where the channels run along the last axis of both."""
    scale, shift = (_repeated(tuple(row)) for row in factors.tolist())
    flat, row = values.reshape(-1), len(scale)
    result = np.empty(flat.shape, np.float32)
    in_rows, together = len(flat) - len(flat) % row, row * max(1, _VALUES_AT_ONCE // row)
    for first, end in pairwise(sorted({*range(0, in_rows, together), in_rows, len(flat)})):
        result[first:end] = flat[first:end]
        part = result[first:end].reshape(-1, min(row, end - first))
        part *= scale[: part.shape[1]]
        part += shift[: part.shape[1]]
    return result.reshape(values.shape)


@lru_cache(maxsize=16)
def _repeated(factors: tuple[float, ...]) -> Array:
    """A factor for each channel of a long row of pixels, so that numpy's inner loop is more than one pixel."""
    return np.tile(np.array(factors, np.float32), _ROW_VALUES // len(factors) + 1)
