"""Cropping and resizing one picture, as torchvision does it."""

import math

import numpy as np

from readers import kernels
from readers.kernels import pictures
from readers.schema import Array

INTERPOLATIONS = ("bilinear", "bicubic", "lanczos", "nearest")


def short_side_size(height: int, width: int, short: int) -> tuple[int, int]:
    return (short, int(short * width / height)) if height <= width else (int(short * height / width), short)


def centre_offset(size: int, wanted: int) -> int:
    """Where a centred crop starts; negative where it needs padding."""
    return round((size - wanted) / 2) if size >= wanted else -((wanted - size) // 2)


def crop(pixels: Array, top: int, left: int, height: int, width: int) -> Array:
    """The window, with zeros wherever it lies outside the picture."""
    inside = pixels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if inside.shape[:2] == (height, width):
        return inside
    padded = np.zeros((height, width, *pixels.shape[2:]), pixels.dtype)
    row, column = max(-top, 0), max(-left, 0)
    padded[row : row + inside.shape[0], column : column + inside.shape[1]] = inside
    return padded


def resize(pixels: Array, height: int, width: int, *, interpolation: str = "bilinear") -> Array:
    """Keeps the dtype. Every interpolation but "nearest" is antialiased, and gives Pillow's bytes."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if interpolation == "nearest":
        return pixels[_nearest(pixels.shape[0], height)][:, _nearest(pixels.shape[1], width)]
    if not (kernels.compiled and interpolation in pictures.INTERPOLATIONS and _suits_kernel(pixels, height, width)):
        return _with_pillow(pixels, height, width, interpolation)
    resized = np.empty((height, width, *pixels.shape[2:]), np.uint8)
    job = pictures.jobs_for(1, pixels.shape[:2], new_sizes=(height, width))
    pictures.run(np.ascontiguousarray(pixels), job, math.prod(pixels.shape[2:]), resized, interpolation)
    return resized


def _suits_kernel(pixels: Array, height: int, width: int) -> bool:
    if pixels.dtype != np.uint8 or not pixels.size or pixels.shape[2:] not in pictures.CHANNELS:
        return False
    # Which axis goes first decides the rounding. For these shapes releases of Pillow differ, so it must be asked.
    rows, columns = pixels.shape[:2]
    return rows <= height or (rows - height <= 2 * (columns - width) and rows <= 100 * columns)


def _with_pillow(pixels: Array, height: int, width: int, interpolation: str) -> Array:
    from PIL import Image

    method = Image.Resampling[interpolation.upper()]
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):
        return np.array(Image.fromarray(pixels).resize((width, height), method))
    if pixels.ndim == 3:
        channels = [resize(pixels[..., c], height, width, interpolation=interpolation) for c in range(pixels.shape[2])]
        return np.stack(channels, axis=-1)
    if pixels.dtype.kind == "c":
        real, imaginary = (
            resize(part, height, width, interpolation=interpolation) for part in (pixels.real, pixels.imag)
        )
        return (real + 1j * imaginary).astype(pixels.dtype)
    smooth = np.asarray(Image.fromarray(pixels.astype(np.float32)).resize((width, height), method))
    if pixels.dtype.kind == "f":
        return smooth.astype(pixels.dtype)
    # Bicubic and Lanczos overshoot at edges, which must not wrap round.
    limits = (0, 1) if pixels.dtype == bool else (np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
    return np.rint(smooth, dtype=np.float64).clip(*limits).astype(pixels.dtype)


def _nearest(size: int, wanted: int) -> Array:
    """The source pixel under the centre of each new one."""
    return (2 * np.arange(wanted) + 1) * size // (2 * wanted)
