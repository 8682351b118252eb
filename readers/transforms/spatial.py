"""What crops, resizes and flips share: one move for each sample, made to its pictures, masks and boxes alike."""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from readers import boxes as box_arithmetic
from readers.errors import DatasetError
from readers.schema import Array, Batch
from readers.transforms import boxes, moving, targets
from readers.transforms.pixels import Pending, settled
from readers.transforms.steps import Context, SampleStep
from readers.transforms.targets import Schema

Colour = float | Sequence[float]
Fill = Colour | Mapping[str, Colour]


class Spatial(SampleStep):
    may_move_pixels = True

    @abstractmethod
    def is_for_volumes(self, schema: Schema) -> bool: ...

    def candidates(self, schema: Schema) -> list[str]:
        if self.is_for_volumes(schema):
            return targets.volumes(schema)
        return super().candidates(schema)

    def targets(self, batch: Collection[str], schema: Schema) -> list[str]:
        if not self.fields and self.is_for_volumes(schema) and not self.candidates(schema):
            raise DatasetError(f"{self!r} finds no volume among {list(batch)}. Name one with fields=.")
        names = super().targets(batch, schema)
        return boxes.with_instances(names, boxes.lying_on(names, schema), batch, schema)

    def stated_targets(self, schema: Schema) -> list[str]:
        """Those that the schema describes. A function may have added others."""
        names = [name for name in self.fields or self.candidates(schema) if name in schema]
        return boxes.with_instances(names, boxes.lying_on(names, schema), schema, schema)

    def axes(self, batch: Batch, schema: Schema) -> dict[str, int]:
        """The fields to move, each with the first of its spatial axes."""
        names, step = self.targets(batch, schema), type(self).__name__
        if self.is_for_volumes(schema):
            return targets.volume_axes(step, names, batch, schema)
        return targets.picture_axes(step, names, batch, schema, bool(self.fields))

    def move_boxes(self, batch: Batch, schema: Schema, moved: Batch, move: boxes.Move) -> Batch:
        """The whole batch, once the boxes of the pictures in `moved` have followed them."""
        boxes.warn_of_unmoved(batch, schema)
        result = batch | moved
        for name, role in boxes.lying_on(moved, schema).items():
            if name in batch:
                picture = boxes.picture_of(role, schema) or ""
                before, after = targets.sizes(batch[picture]), targets.sizes(moved[picture])
                result |= boxes.follow(result, name, role, before, after, move)
        return result


class Windowed(Spatial):
    """Cuts a window out of each picture and scales it. A window may reach outside, where there is `fill`."""

    # Whether a window may leave out some of the picture, and so some boxes.
    crops = True
    size: Any
    interpolation = "bilinear"
    fill: Fill | None = None

    @property
    def pixels(self) -> int:
        return math.prod(self.size) if isinstance(self.size, tuple) else self.size**2

    @property
    def takes_files(self) -> bool:  # type: ignore[override]
        return not self.is_for_volumes({})

    def is_for_volumes(self, schema: Schema) -> bool:
        return isinstance(self.size, tuple) and len(self.size) == 3

    def cropped_volumes(self, schema: Schema) -> list[str]:
        names = self.stated_targets(schema) if self.is_for_volumes(schema) else []
        return [name for name in names if not schema[name].is_blob]

    @abstractmethod
    def windows(self, sizes: Array, batch: Batch, context: Context) -> Array:
        """A row of top, left, height and width for each row of `sizes`. For volumes, three starts and three sizes."""

    def new_sizes(self, sizes: Array) -> Array:
        return np.broadcast_to(self.size, sizes.shape)

    def draw(self, batch: Batch, context: Context) -> tuple[dict[str, int], Array, Array]:
        """The fields with their `axes`, each sample's size, and its window."""
        axes, count = self.axes(batch, context.schema), 3 if self.is_for_volumes(context.schema) else 2
        first, *others = axes
        sizes = targets.sizes(batch[first], axes[first], count)
        for name in others:
            differs = (targets.sizes(batch[name], axes[name], count) != sizes).any(axis=1)
            # A sample without objects may have an empty stack of masks, of any size.
            if any(not axes[name] or len(batch[name][row]) for row in np.flatnonzero(differs)):
                raise DatasetError(
                    f"{name!r} and {first!r} differ in size, so no one crop fits both. Name some with fields=."
                )
        return axes, sizes, self.windows(sizes, batch, context)

    def apply(self, batch: Batch, drawn: tuple[dict[str, int], Array, Array], context: Context) -> Batch:
        (axes, sizes, windows), schema = drawn, context.schema
        wanted, moved = self.new_sizes(sizes), {}
        if isinstance(self.fill, Mapping) and (unknown := [name for name in self.fill if name not in axes]):
            raise DatasetError(f"fill= names {unknown[0]!r}, but {type(self).__name__} crops only {list(axes)}.")
        for name, axis in axes.items():
            moved[name] = self._cut(batch[name], name, axis, windows, wanted, context)
            if self.fill is None:
                continue
            moved[name] = settled(moved[name])
            if (fill := self._fill_of(name, moved[name][0], axis, schema)) is not None:
                moving.fill_outside(moved[name], windows, sizes, axis, fill)

        def move(corners: Array, rows: Array, _: Array) -> tuple[Array, Array | None]:
            starts, lengths, kept = windows[rows, :2], windows[rows, 2:], None
            if self.crops:
                corners, kept = box_arithmetic.crop(corners, starts, lengths)
            return corners * box_arithmetic.by_corner(wanted[rows] / lengths), kept

        return batch | moved if self.is_for_volumes(schema) else self.move_boxes(batch, schema, moved, move)

    def _cut(self, values: Any, name: str, axis: int, windows: Array, wanted: Array, context: Context) -> Any:
        if self.is_for_volumes(context.schema):
            return moving.cut_volumes(values, windows, axis)
        if axis:
            return moving.cut_instances(settled(values), windows, wanted)
        pictures = Pending.of(values, context.fresh)
        alike = isinstance(self.size, tuple) and len({shape[2:] for _, shape in pictures.forms}) == 1
        interpolation = "nearest" if targets.is_mask(context.schema, name) else self.interpolation
        return pictures.cut(windows, wanted, interpolation, pictures.stack or alike)

    def _fill_of(self, name: str, crop: Array, axis: int, schema: Schema) -> Array | None:
        """A fill that names no field is for the pictures, and not for their masks."""
        if isinstance(self.fill, Mapping):
            colour = self.fill.get(name)
        else:
            colour = None if targets.is_mask(schema, name) or targets.is_instances(schema, name) else self.fill
        if colour is None:
            return None
        given = np.atleast_1d(colour)
        with np.errstate(invalid="ignore"):
            fill = given.astype(crop.dtype)
        channels = crop.shape[0 if axis else -1] if crop.ndim > len(self.size) else 1
        if given.shape not in ((1,), (channels,)) or (crop.dtype.kind in "biu" and (fill != given).any()):
            raise DatasetError(f"fill={colour!r} does not fit {name!r}, whose pixels are {channels} x {crop.dtype}.")
        return fill

    def output_schema(self, schema: Schema) -> Schema:
        names = self.stated_targets(schema)
        if self.is_for_volumes(schema):
            axes = targets.stated_axes(names, schema)
        else:
            axes = {name: int(targets.is_instances(schema, name)) for name in names}
        result = dict(schema)
        for name, axis in axes.items():
            shape = schema[name].shape
            size = self._stated_size(shape[axis : axis + 2])
            result[name] = targets.reshaped(schema[name], (*shape[:axis], *size, *shape[axis + len(size) :]))
        moved = boxes.as_floats(result, names)
        return boxes.varying_in_number(moved, names) if self.crops else moved

    def _stated_size(self, before: Sequence[int | None]) -> Sequence[int | None]:
        if isinstance(self.size, tuple):
            return self.size
        return (None, None) if None in before or len(before) < 2 else self.new_sizes(np.array([before]))[0].tolist()
