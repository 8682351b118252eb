"""`--resize` for one sample: its pictures, and the masks and boxes that lie on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convert.prepare.alignment import has_proportions, rows_axis
from convert.prepare.pictures import Described
from readers import boxes, resample
from readers.errors import DatasetError
from readers.images import ImageError
from readers.schema import Array, Field, Role, is_picture_shape, main_pictures, parallel_names, rival_pictures

Size = tuple[int, ...]


class _Move(NamedTuple):
    """A picture of size `before` is scaled to `scaled`, and its centre is cut out at size `after`."""

    before: Size
    scaled: Size
    after: Size

    @classmethod
    def of(cls, before: Size, wanted: Size) -> "_Move":
        height, width = before
        if not height or not width:
            raise ImageError("it has no pixels")
        if len(wanted) == 1:
            scaled = resample.short_side_size(height, width, wanted[0])
            return cls(before, scaled, scaled)
        covering = max(wanted[0], wanted[1] * height // width), max(wanted[1], wanted[0] * width // height)
        return cls(before, covering, wanted)

    @property
    def corner(self) -> Size:
        return tuple(map(resample.centre_offset, self.scaled, self.after))

    def pixels(self, pixels: Array, nearest: bool) -> Array:
        scaled = resample.resize(pixels, *self.scaled, interpolation="nearest" if nearest else "bilinear")
        return resample.crop(scaled, *self.corner, *self.after)

    def boxes(self, values: Array, role: Role) -> tuple[Array, Array]:
        """All the boxes, moved, and which of them are still in the picture."""
        corners = boxes.to_corners(values, role, self.before) * boxes.by_corner(np.divide(self.scaled, self.before))
        kept: Any = np.ones(len(values), bool)
        if self.after != self.scaled:
            corners, kept = boxes.crop(corners, self.corner, self.after)
        elif role.unit != "pixels":
            return values, kept
        return boxes.from_corners(corners, role, self.after).astype(boxes.moved_dtype(values)), kept


def resize(sample: Described, pixels: dict[str, Array], wanted: Size, lose: Callable[[str], None]) -> dict[str, Array]:
    """The new value of every field that changes. `pixels` are those of the sample's picture fields."""
    fields = [field for field, _ in sample.values()]
    if rivals := rival_pictures(fields):
        raise DatasetError(f"--resize: any of {rivals} could be the picture. Name it with --field NAME:image=NAME.")
    moves, resized = {}, {}
    for name in (name for name in pixels if sample[name][0].kind != "mask"):
        _expect_flat(sample[name][0], pixels[name])
        moves[name] = _Move.of(pixels[name].shape[:2], wanted)
        resized[name] = moves[name].pixels(pixels[name], nearest=False)
    _note_lost_scale({field.name: pixels[field.name] for field in main_pictures(fields)}, lose)
    main, parallel = next(iter(moves.values()), None), parallel_names(fields)
    for name, (field, value) in sample.items():
        if field.kind == "mask":
            resized[name] = _resize_mask(field, pixels[name], main, wanted, name in parallel, lose)
        elif main and name in parallel and np.shape(value)[1:] == main.before:
            resized[name] = _resize_mask(field, value, main, wanted, True, lose)
        elif boxes.is_outlines(field):
            lose(f"--resize does not move {name!r}, which keep the source's own numbers")
    return resized | _move_boxes(sample, resized, moves)


def _expect_flat(field: Field, pixels: Array) -> None:
    if field.has_role("volume"):
        raise DatasetError(f"--resize needs flat pictures, but {field.name!r} is a volume. Resize it with --map.")
    if not (is_picture_shape(pixels.shape) or field.has_role("picture")):
        raise DatasetError(
            f"--resize needs flat pictures, but {field.name!r} is {field.describe()}. See --sample-axis."
        )


def _note_lost_scale(pictures: dict[str, Array], lose: Callable[[str], None]) -> None:
    """One picture at two scales is a pair for super-resolution, which is of no use at one size."""
    if len(pictures) != 2:
        return
    small, large = sorted((picture.shape for picture in pictures.values()), key=lambda shape: shape[0])
    factor = large[0] // small[0]
    if factor > 1 and large == (small[0] * factor, small[1] * factor, *small[2:]):
        first, second = pictures
        lose(f"--resize gives {first!r} and {second!r} one size, where they had two scales (--map can keep both)")


def _resize_mask(
    field: Field, mask: Array, picture: _Move | None, wanted: Size, parallel: bool, lose: Callable[[str], None]
) -> Array:
    axis = rows_axis(mask.shape, picture.before, parallel) if picture else 0
    if not axis and not (picture and mask.ndim in (2, 3) and (mask.shape[:2] == picture.before or not mask.size)):
        _expect_flat(field, mask)
    size = mask.shape[axis : axis + 2]
    if picture and not mask.any():  # it may stand in for a missing mask, at any size
        return np.zeros((*mask.shape[:axis], *picture.after, *mask.shape[axis + 2 :]), mask.dtype)
    move = picture if picture and has_proportions(size, picture.before) else _Move.of(size, wanted)
    if picture and move is not picture:
        lose(f"{field.name!r} differs from its picture in size and proportions, so --resize cannot keep them aligned")
    if axis:
        return np.moveaxis(move.pixels(np.moveaxis(mask, 0, 2), nearest=True), 2, 0)
    return move.pixels(mask, nearest=True)


def _move_boxes(sample: Described, resized: dict[str, Array], moves: dict[str, _Move]) -> dict[str, Array]:
    moved = {}
    for name, (field, values) in sample.items():
        if field.role is None or field.role.type != "boxes":
            continue
        move = moves.get(field.role.picture or next(iter(moves), ""))
        if move is None:
            raise DatasetError(f"--resize cannot move {name!r}, which lie on no picture. Leave them out with --field.")
        placed, kept = move.boxes(np.asarray(values), field.role)
        moved[name] = placed[kept]
        for other in field.role.parallel if not kept.all() else ():
            entries: Any = resized.get(other, sample[other][1])
            if np.shape(entries)[:1] != kept.shape:
                raise ImageError(f"{other!r} does not have one entry for each of its {len(kept)} boxes")
            moved[other] = entries[kept]
    return moved
