"""Steps that move pixels. Each picks one box or flip per sample, and applies it to the image and its masks."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from readers import resample
from readers.errors import DatasetError
from readers.schema import Array, Batch, Values, is_picture_shape
from readers.transforms.pixels import cut_out
from readers.transforms.steps import Context, Step

Size = int | tuple[int, int]


def _pair(size: Size) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int | np.integer) else size
    if min(height, width) < 1:
        raise ValueError(f"a size must be positive, not {size!r}")
    return int(height), int(width)


def _sizes(step: Step, name: str, values: Any) -> Array:
    """A row of height and width for each picture."""
    shapes = [values.shape[1:]] if isinstance(values, np.ndarray) else [value.shape for value in values]
    if not all((is_picture_shape(s) or (step.fields and len(s) == 3)) and min(s) > 0 for s in set(shapes)):
        raise DatasetError(
            f"{type(step).__name__} needs pictures of height x width (x up to 4 channels), but {name!r} has shape "
            f"{shapes[0]}. If its last axis is channels, name it in fields=. Otherwise convert with --channels-first, "
            "or with --sample-axis to cut volumes into slices."
        )
    return np.broadcast_to([shape[:2] for shape in shapes], (len(values), 2))


class _Boxed(Step):
    """Cuts a box out of each picture and scales it. A box may reach outside, where there are zeros."""

    takes_files = True
    size: Any

    @property
    def pixels(self) -> int:  # type: ignore[override]
        return math.prod(_pair(self.size))

    @abstractmethod
    def boxes(self, sizes: Array, context: Context) -> Array:
        """A row of top, left, height and width for each row of `sizes`."""

    def new_sizes(self, sizes: Array) -> Array:
        return np.broadcast_to(self.size, sizes.shape)

    def apply(self, batch: Batch, context: Context) -> None:
        first, *others = names = self.targets(batch, context.schema)
        sizes = _sizes(self, first, batch[first])
        for name in others:
            if not np.array_equal(_sizes(self, name, batch[name]), sizes):
                raise DatasetError(
                    f"{name!r} and {first!r} differ in size, so no one crop fits both. Name some with fields=."
                )
        boxes, wanted = self.boxes(sizes, context), self.new_sizes(sizes)
        for name in names:
            values = batch[name]
            if isinstance(values, np.ndarray) and np.array_equal(boxes[:, 2:], wanted):
                batch[name] = _crop_stack(values, boxes)
                continue
            field = context.schema.get(name)
            alike = isinstance(values, np.ndarray) or (field is not None and field.encoding and None not in field.shape)
            stack = alike or (isinstance(self.size, tuple) and len({value.shape[2:] for value in values}) == 1)
            batch[name] = _cut_each(values, boxes, wanted, context.is_mask(name), bool(stack))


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


def _cut_each(values: Any, boxes: Array, sizes: Array, nearest: bool, stack: bool) -> Values:
    cuts = (cut_out(*arguments, nearest) for arguments in zip(values, boxes.tolist(), sizes.tolist(), strict=True))
    if not stack:
        return [np.array(pixels) for pixels in cuts]
    batch = np.empty((len(values), *sizes[0], *values[0].shape[2:]), values[0].dtype)
    for row, pixels in enumerate(cuts):
        batch[row] = pixels
    return batch


class CenterCrop(_Boxed):
    """The middle `size` of each picture. A smaller one is padded with zeros, so pictures of any size stack."""

    def __init__(self, size: Size, *, fields: Sequence[str] | None = None) -> None:
        self.size = _pair(size)
        super().__init__(fields)

    def boxes(self, sizes: Array, context: Context) -> Array:
        return np.array([[*map(resample.centre_offset, size, self.size), *self.size] for size in sizes.tolist()])


class RandomCrop(_Boxed):
    """A random `size` of each picture, after `padding` zeros on every side, and more if it is still too small."""

    def __init__(self, size: Size, padding: int = 0, *, fields: Sequence[str] | None = None) -> None:
        if padding < 0:
            raise ValueError("padding cannot be negative")
        self.size, self.padding = _pair(size), padding
        super().__init__(fields)

    def boxes(self, sizes: Array, context: Context) -> Array:
        slack = sizes + 2 * self.padding - self.size
        corners = (context.uniform(2).T * (np.abs(slack) + 1)).astype(np.int64) + np.minimum(slack, 0) - self.padding
        return np.concatenate([corners, self.new_sizes(sizes)], axis=1)


class Resize(_Boxed):
    """Scales the short side to `size`, or the picture to (height, width). Antialiased; masks by nearest neighbour."""

    def __init__(self, size: Size, *, fields: Sequence[str] | None = None) -> None:
        self.size = _pair(size)[0] if isinstance(size, int | np.integer) else _pair(size)
        super().__init__(fields)

    def boxes(self, sizes: Array, context: Context) -> Array:
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)

    def new_sizes(self, sizes: Array) -> Array:
        if isinstance(self.size, tuple):
            return super().new_sizes(sizes)
        return np.array([resample.short_side_size(height, width, self.size) for height, width in sizes.tolist()])


class RandomResizedCrop(_Boxed):
    """A box of random area (`scale`, as a share) and aspect `ratio`, scaled to `size`, by torchvision's rule."""

    _ATTEMPTS = 10

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        fields: Sequence[str] | None = None,
    ) -> None:
        if not (0 < scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
            raise ValueError("scale and ratio must each be (smallest, largest), above 0")
        self.size, self.scale, self.ratio = _pair(size), scale, ratio
        super().__init__(fields)

    def boxes(self, sizes: Array, context: Context) -> Array:
        places, shares, ratios = np.split(context.uniform(2 + 2 * self._ATTEMPTS), [2, 2 + self._ATTEMPTS])
        (height, width), (low, high) = sizes.T, self.ratio
        area = height * width * (self.scale[0] + shares * (self.scale[1] - self.scale[0]))
        ratio = np.exp(math.log(low) + ratios * math.log(high / low))
        tries = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], axis=-1))).astype(np.int64)
        fits = ((tries > 0) & (tries <= sizes)).all(axis=-1)
        found, chosen = fits.any(axis=0)[:, None], tries[fits.argmax(axis=0), np.arange(len(sizes))]
        # If no attempt fits, take the largest central box whose ratio is allowed.
        central = np.clip(np.rint(np.stack([width / low, height * high], axis=-1)).astype(np.int64), 1, sizes)
        corners = np.where(found, (places.T * (sizes - chosen + 1)).astype(np.int64), (sizes - central) // 2)
        return np.concatenate([corners, np.where(found, chosen, central)], axis=1)


class RandomFlip(Step):
    """Mirrors each sample with probability `p`: left to right, or with `vertical` top to bottom."""

    def __init__(self, p: float = 0.5, *, vertical: bool = False, fields: Sequence[str] | None = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError("p must lie between 0 and 1")
        self.p, self.vertical = p, vertical
        super().__init__(fields)

    def apply(self, batch: Batch, context: Context) -> None:
        rows = np.flatnonzero(context.uniform(1)[0] < self.p)
        for name in self.targets(batch, context.schema):
            _sizes(self, name, batch[name])
            values = batch[name] if context.fresh else batch[name].copy()
            if isinstance(values, np.ndarray):
                values = np.ascontiguousarray(values)
                together = max(1, (1 << 21) // values[0].nbytes)  # stays in the processor's cache
                for first in range(0, len(rows), together):
                    self._flip(values, rows[first : first + together])
            else:
                for row in rows.tolist():
                    values[row] = np.array(values[row], order="C")
                    self._flip(values[row][None], np.zeros(1, np.int64))
            batch[name] = values

    def _flip(self, stack: Array, rows: Array) -> None:
        """In place, in a contiguous stack."""
        pictures = _boxes(stack, *stack.shape[1:3])[:, 0, 0]
        flipped = np.ascontiguousarray(pictures[rows, ::-1])
        if not self.vertical:
            # Upside down and then turned half round. Reversing all the pixels takes just one loop for each channel.
            pixels = flipped.view(stack.dtype).reshape(-1, stack[0, 0, 0].size)
            turned = np.empty_like(pixels)
            for channel in range(pixels.shape[1]):
                turned[:, channel] = pixels[::-1, channel]
            flipped = turned.reshape(len(rows), -1).view(pictures.dtype)[::-1]
        pictures[rows] = flipped
