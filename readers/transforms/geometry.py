"""Crops, resizes and flips: how each picks its window, or the samples to mirror."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from readers import resample
from readers.errors import DatasetError
from readers.schema import Array, Batch
from readers.transforms import boxes, moving, targets
from readers.transforms.pixels import Pending, previewed, settled
from readers.transforms.spatial import Fill, Spatial, Windowed
from readers.transforms.steps import Context
from readers.transforms.targets import Schema

Size = int | Sequence[int]


def _size(size: Size, volumes: bool = False) -> tuple[int, ...]:
    sides = (int(size),) * 2 if isinstance(size, int | np.integer) else tuple(map(int, size))
    if len(sides) != 2 and not (volumes and len(sides) == 3):
        raise ValueError(
            f"a size is a side or (height, width), not {size!r}. Only RandomCrop and CenterCrop take three."
        )
    if min(sides) < 1:
        raise ValueError(f"a size must be positive, not {size!r}")
    return sides


def _interpolation(choice: Any) -> str:
    """It may be a name, or a member of torchvision's or Pillow's enumeration."""
    name = str(getattr(choice, "name", choice)).lower().removesuffix("_exact")
    if name not in resample.INTERPOLATIONS:
        raise ValueError(f"interpolation is one of {', '.join(map(repr, resample.INTERPOLATIONS))}, not {choice!r}")
    return name


class CenterCrop(Windowed):
    """The middle `size` of each picture, or with three sizes of each volume. A smaller one is padded with `fill`.

    `fill` is a number or a colour for the pictures, or a dict of them by field. The rest is padded with zeros.
    """

    def __init__(self, size: Size, *, fill: Fill | None = None, fields: Sequence[str] | None = None) -> None:
        self.size, self.fill = _size(size, volumes=True), fill
        super().__init__(fields)

    def windows(self, sizes: Array, batch: Batch, context: Context) -> Array:
        return np.array([[*map(resample.centre_offset, size, self.size), *self.size] for size in sizes.tolist()])


class RandomCrop(Windowed):
    """A random `size` of each picture or volume, after `padding` on every side, and more if it is still too small.

    `fill` is as for CenterCrop. `foreground` is the share of crops that are centred, as nearly as the edges allow, on
    a random point where the mask is not 0.
    """

    foreground: float = 0

    def __init__(
        self,
        size: Size,
        padding: int = 0,
        *,
        fill: Fill | None = None,
        foreground: float = 0,
        fields: Sequence[str] | None = None,
    ) -> None:
        if padding < 0:
            raise ValueError("padding cannot be negative")
        if not 0 <= foreground <= 1:
            raise ValueError("foreground is a share of the crops, between 0 and 1")
        self.size, self.padding = _size(size, volumes=True), padding
        self.fill, self.foreground = fill, foreground
        super().__init__(fields)

    def windows(self, sizes: Array, batch: Batch, context: Context) -> Array:
        count = len(self.size)
        numbers = context.uniform(count + 2 if self.foreground else count)
        slack = sizes + 2 * self.padding - self.size
        lowest = np.minimum(slack, 0) - self.padding
        starts = (numbers[:count].T * (np.abs(slack) + 1)).astype(np.int64) + lowest
        if self.foreground:
            (masks, axis), (chances, picks) = self._masks(batch, context.schema), numbers[count:]
            for row in np.flatnonzero(chances < self.foreground).tolist():
                if point := _foreground_point(np.asarray(masks[row]), picks[row]):
                    centred = np.subtract(point[axis : axis + count], np.floor_divide(self.size, 2))
                    starts[row] = centred.clip(lowest[row], lowest[row] + np.abs(slack[row]))
        return np.concatenate([starts, self.new_sizes(sizes)], axis=1)

    def _masks(self, batch: Batch, schema: Schema) -> tuple[Any, int]:
        """The first column of masks, and the first of its spatial axes."""
        axes = self.axes(batch, schema)
        for name, axis in axes.items():
            if targets.is_mask(schema, name):
                return previewed(batch[name]), axis
        raise DatasetError(
            f"foreground= needs a mask, but none of {list(axes)} is one. Read the mask too, or convert with "
            "--field mask:mask=NAME."
        )


def _foreground_point(mask: Array, pick: float) -> list[int] | None:
    """The point that is a share `pick` of the way through those that are not 0, or None if all are."""
    # Counting is many times faster than listing, so only one part's points are listed.
    flat, part = mask.reshape(-1), 1 << 16
    totals = np.cumsum([0, *(np.count_nonzero(flat[first : first + part]) for first in range(0, len(flat), part))])
    if not totals[-1]:
        return None
    chosen = int(pick * totals[-1])
    number = int(np.searchsorted(totals, chosen, side="right")) - 1
    within = np.flatnonzero(flat[number * part : (number + 1) * part])[chosen - totals[number]]
    return [int(at) for at in np.unravel_index(number * part + within, mask.shape)]


class Resize(Windowed):
    """Scales the short side to `size`, or the picture to (height, width). Antialiased; masks by nearest neighbour.

    `interpolation` is "bilinear", "bicubic", "lanczos" or "nearest".
    """

    crops = False

    def __init__(self, size: Size, *, interpolation: Any = "bilinear", fields: Sequence[str] | None = None) -> None:
        self.size = _size(size)[0] if isinstance(size, int | np.integer) else _size(size)
        self.interpolation = _interpolation(interpolation)
        super().__init__(fields)

    def windows(self, sizes: Array, batch: Batch, context: Context) -> Array:
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)

    def new_sizes(self, sizes: Array) -> Array:
        if isinstance(self.size, tuple):
            return super().new_sizes(sizes)
        return np.array([resample.short_side_size(height, width, self.size) for height, width in sizes.tolist()])


class RandomResizedCrop(Windowed):
    """A window of random area (`scale`, as a share) and aspect `ratio`, by torchvision's rule, scaled as by Resize."""

    _ATTEMPTS = 10

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        interpolation: Any = "bilinear",
        fields: Sequence[str] | None = None,
    ) -> None:
        if not (0 < scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
            raise ValueError("scale and ratio must each be (smallest, largest), above 0")
        self.size, self.scale, self.ratio = _size(size), scale, ratio
        self.interpolation = _interpolation(interpolation)
        super().__init__(fields)

    def windows(self, sizes: Array, batch: Batch, context: Context) -> Array:
        places, shares, ratios = np.split(context.uniform(2 + 2 * self._ATTEMPTS), [2, 2 + self._ATTEMPTS])
        (height, width), (low, high) = sizes.T, self.ratio
        area = height * width * (self.scale[0] + shares * (self.scale[1] - self.scale[0]))
        ratio = np.exp(math.log(low) + ratios * math.log(high / low))
        tries = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], axis=-1))).astype(np.int64)
        fits = ((tries > 0) & (tries <= sizes)).all(axis=-1)
        found, chosen = fits.any(axis=0)[:, None], tries[fits.argmax(axis=0), np.arange(len(sizes))]
        # If no attempt fits, take the largest central window whose ratio is allowed.
        central = np.clip(np.rint(np.stack([width / low, height * high], axis=-1)).astype(np.int64), 1, sizes)
        corners = np.where(found, (places.T * (sizes - chosen + 1)).astype(np.int64), (sizes - central) // 2)
        return np.concatenate([corners, np.where(found, chosen, central)], axis=1)


class RandomFlip(Spatial):
    """Mirrors each sample with probability `p`: left to right, with `vertical` top to bottom, or along `axis`.

    `axis` counts a picture's two axes or a volume's three, and never the channels.
    """

    axis: int | None = None

    def __init__(
        self, p: float = 0.5, *, vertical: bool = False, axis: int | None = None, fields: Sequence[str] | None = None
    ) -> None:
        if not 0 <= p <= 1:
            raise ValueError("p must lie between 0 and 1")
        if axis is not None and (vertical or operator.index(axis) not in (0, 1, 2)):
            raise ValueError("axis is 0, 1 or 2, and takes the place of vertical=")
        self.p, self.vertical, self.axis = p, vertical, axis
        super().__init__(fields)

    @property
    def takes_files(self) -> bool:  # type: ignore[override]
        return self.axis is None

    def is_for_volumes(self, schema: Schema) -> bool:
        if self.axis is None:
            return False
        return self.axis == 2 or any(name in (self.fields or [name]) for name in targets.volumes(schema))

    def axes(self, batch: Batch, schema: Schema) -> dict[str, int]:
        # A function may have made the volumes, unknown to the schema.
        if self.axis is not None and self.fields and any(np.ndim(batch.get(name, [0])[0]) == 4 for name in self.fields):
            return targets.volume_axes("RandomFlip", self.targets(batch, schema), batch, schema)
        return super().axes(batch, schema)

    def draw(self, batch: Batch, context: Context) -> Array:
        """Whether to mirror each sample."""
        return context.uniform(1)[0] < self.p

    def apply(self, batch: Batch, drawn: Array, context: Context) -> Batch:
        along = self.axis if self.axis is not None else 0 if self.vertical else 1
        moved: Batch = {}
        for name, first in self.axes(batch, context.schema).items():
            if self.axis is None and not first:
                moved[name] = Pending.of(batch[name], context.fresh).flip(drawn, along)
                continue
            values = settled(batch[name])
            values = values if context.fresh else values.copy()
            moved[name] = moving.flip_rows(values, np.flatnonzero(drawn), first + along)
        if self.is_for_volumes(context.schema):
            return batch | moved
        return self.move_boxes(batch, context.schema, moved, partial(_mirror, drawn, along))

    def output_schema(self, schema: Schema) -> Schema:
        return boxes.as_floats(schema, self.fields or targets.main(schema))


def _mirror(flags: Array, axis: int, corners: Array, rows: Array, sizes: Array) -> tuple[Array, None]:
    low, high = (1, 3) if axis == 0 else (0, 2)
    mirrored = corners.copy()
    mirrored[:, [low, high]] = sizes[:, axis, None] - corners[:, [high, low]]
    return np.where(flags[rows, None], mirrored, corners), None
