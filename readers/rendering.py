"""Decoding, cropping, resizing, flipping and normalising a column of pictures: with the kernels, in one pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from readers import images, jpeg, kernels, spares, stacks
from readers.errors import DamagedError
from readers.kernels.pictures import CHANNELS, INTERPOLATIONS, jobs_for, run
from readers.schema import Array, Field, Values


class Files:
    """A column of image files, whose `sizes` are known. Plain JPEGs are not decoded yet; all others are.

    `where` names the sample in a row, for errors.
    """

    def __init__(self, files: list[bytes], field: Field, where: Callable[[int], str]) -> None:
        self.field, self._files, self._where = field, files, where
        self.sizes = jpeg.plain_sizes(files, field.mode, field.exif)
        self.items: list[Any] = list(files)
        for row in np.flatnonzero(self.sizes[:, 0] == 0).tolist():
            self.items[row] = self.decoded(row)
            self.sizes[row] = self.items[row].shape[:2]
        if None not in field.shape and (odd := (self.sizes != field.shape[:2]).any(axis=1)).any():
            raise DamagedError(where(int(odd.argmax())), f"field {field.name!r} is not of the size that was recorded")
        dtype, self.channels = images.MODES[str(field.mode)]
        self.dtype = np.dtype(dtype)

    def __len__(self) -> int:
        return len(self.items)

    def decoded(self, row: int) -> Array:
        """All of one picture, or the error that says why not."""
        return images.decode_value(self._files[row], self.field, self._where(row))

    def top_rows(self, row: int, count: int) -> Array:
        """At least the first `count` rows of one picture."""
        if not isinstance(item := self.items[row], bytes):
            return item
        pixels = jpeg.top_rows(item, count, self.channels)
        return self.decoded(row) if pixels is None else pixels


Pictures: TypeAlias = Array | list[Array] | Files


@dataclass(frozen=True)
class Edit:
    """What to do to each picture, in this order. Arrays have a row for each picture, and None leaves a stage out.

    Attributes:
        windows: top, left, height and width. A window may reach outside, where there are zeros.
        sizes: the height and width to scale the window to. Needed with `windows`.
        interpolation: one of `resample.INTERPOLATIONS`.
        flips: whether to reverse the rows, and whether the columns.
        factors: two rows of float32, with a column for each channel. A value becomes `value * first + second`.
    """

    windows: Array | None = None
    sizes: Array | None = None
    interpolation: str = "bilinear"
    flips: Array | None = None
    factors: Array | None = None


def render(pictures: Pictures, edit: Edit, *, stack: bool, planar: bool = False, overwrite: bool = False) -> Values:
    """The edited pictures, as a list or, with `stack`, as one array; then they must come out at one size.

    With `planar`, a stack may lie in memory a channel at a time. Its shape is the same.
    With `overwrite`, the result may use the memory of `pictures`.
    """
    channels = _kernel_channels(pictures, edit)
    if channels is not None:
        return _in_one_pass(pictures, edit, channels, stack, planar and stack and bool(channels))
    values = _cut(pictures, edit, stack)
    if edit.flips is not None:
        values = stacks.flipped(values, edit.flips, overwrite or values is not pictures)
    if edit.factors is None:
        return values
    if isinstance(values, np.ndarray):
        return stacks.scaled(values, edit.factors)
    return [stacks.scaled(value, edit.factors) for value in values]


def decode_all(files: Files, planar: bool = False) -> Values:
    """One array if the field's values all have one shape."""
    return render(files, Edit(), stack=None not in files.field.shape, planar=planar)


def channels_first(stack: Array) -> Array:
    """A contiguous stack of channels x height x width, from one of height x width x channels."""
    if stack.flags.c_contiguous and stack.shape[3] > 1 and _kernel_channels(stack, Edit()):
        planes = np.empty((len(stack), stack.shape[3], *stack.shape[1:3]), np.uint8)
        run(stack, jobs_for(len(stack), stack.shape[1:3]), stack.shape[3], planes, planar=True)
        return planes
    return np.ascontiguousarray(stack.transpose(0, 3, 1, 2))


def sizes_of(pictures: Pictures) -> Array:
    """A row of height and width for each picture."""
    if isinstance(pictures, Files):
        return pictures.sizes
    if isinstance(pictures, np.ndarray):
        return np.broadcast_to(pictures.shape[1:3], (len(pictures), 2))
    return np.array([picture.shape[:2] for picture in pictures], np.int64)


def forms_of(pictures: Pictures) -> set[tuple[np.dtype[Any], tuple[int, ...]]]:
    """Each dtype and shape that occurs. The height and width of files count as 1."""
    if isinstance(pictures, Files):
        return {(pictures.dtype, (1, 1, *pictures.channels))}
    if isinstance(pictures, np.ndarray):
        return {(pictures.dtype, pictures.shape[1:])}
    return {(picture.dtype, picture.shape) for picture in pictures}


def _kernel_channels(pictures: Pictures, edit: Edit) -> tuple[int, ...] | None:
    """The shape of a pixel, if the kernel can do this edit to these pictures."""
    if not kernels.compiled or not len(pictures):
        return None
    if edit.interpolation not in INTERPOLATIONS and stacks.resizes(edit.windows, edit.sizes):
        return None
    forms = forms_of(pictures)
    if not all(dtype == np.uint8 and len(shape) > 1 and min(shape) > 0 for dtype, shape in forms):
        return None
    channels, *others = {shape[2:] for _, shape in forms}
    return channels if channels in CHANNELS and not others else None


def _in_one_pass(pictures: Pictures, edit: Edit, channels: tuple[int, ...], stack: bool, planar: bool) -> Values:
    jobs = jobs_for(len(pictures), sizes_of(pictures), edit.windows, edit.sizes, edit.flips)
    depth, dtype = math.prod(channels), np.uint8 if edit.factors is None else np.float32
    memory, values = _room(jobs[:, 6:8], channels, dtype, stack, planar)
    style = (edit.interpolation if edit.interpolation in INTERPOLATIONS else INTERPOLATIONS[0], planar, edit.factors)
    if isinstance(pictures, Files):
        sources: Any = pictures.items
    elif isinstance(pictures, np.ndarray):
        sources = np.ascontiguousarray(pictures)
    else:
        sources = list(map(np.ascontiguousarray, pictures))
    if kernels.this_thread.before_long_call:
        kernels.this_thread.before_long_call()
    for row in run(sources, jobs, depth, memory, *style):
        assert isinstance(pictures, Files)
        run([pictures.decoded(row)], jobs[row], depth, memory[row] if stack else values[row], *style)
    return values


def _room(sizes: Array, channels: tuple[int, ...], dtype: Any, stack: bool, planar: bool) -> tuple[Array, Values]:
    """Contiguous memory for pictures of `sizes`, and the column that shows it."""
    if planar:
        memory = spares.empty((len(sizes), *channels, *sizes[0].tolist()), dtype)
        return memory, memory.transpose(0, 2, 3, 1)
    if stack:
        memory = spares.empty((len(sizes), *sizes[0].tolist(), *channels), dtype)
        return memory, memory
    shapes = [(*size, *channels) for size in sizes.tolist()]
    bounds = list(accumulate(map(math.prod, shapes), initial=0))
    memory = np.empty(bounds[-1], dtype)
    return memory, [memory[a:b].reshape(shape) for (a, b), shape in zip(pairwise(bounds), shapes, strict=True)]


def _cut(pictures: Pictures, edit: Edit, stack: bool) -> Values:
    if edit.windows is None or edit.sizes is None:
        if not isinstance(pictures, Files):
            return pictures
        arrays = [pictures.top_rows(row, height) for row, height in enumerate(pictures.sizes[:, 0].tolist())]
        return np.stack(arrays) if stack else arrays
    if isinstance(pictures, np.ndarray) and not stacks.resizes(edit.windows, edit.sizes):
        return stacks.cropped(pictures, edit.windows)
    windows = edit.windows.tolist()
    if isinstance(pictures, Files):
        bottoms = [max(top + height, 1) for top, _, height, _ in windows]
        needed: Any = (pictures.top_rows(row, bottom) for row, bottom in enumerate(bottoms))
    else:
        needed = pictures
    jobs = zip(needed, windows, edit.sizes.tolist(), strict=True)
    cuts = (stacks.cut_out(picture, window, size, edit.interpolation) for picture, window, size in jobs)
    return stacks.stacked(cuts, len(windows)) if stack else [np.array(pixels) for pixels in cuts]
