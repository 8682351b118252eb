"""What a few pictures of a kind look like, and whether those of two kinds show the same things."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convert.sources.files.blobs import ContentError
from convert.sources.guess.families import spread
from convert.sources.inventory import Inventory
from convert.values import words
from convert.values.image_headers import natural_mode, read_header
from convert.values.names import join
from readers import images
from readers.schema import Array

_FEW_VALUES, _MANY_VALUES = 32, 64
# Pictures are thinned to about this many pixels a side, and compared in this many blocks a side.
_SIDE, _BLOCKS = 256, 8


@dataclass(frozen=True)
class Look:
    """`forms` are the pictures' heights, widths and modes. Both are empty if one of them cannot be read."""

    forms: tuple[tuple[int, int, str], ...] = ()
    pixels: tuple[Array, ...] = ()

    @classmethod
    def of(cls, inventory: Inventory, paths: list[str]) -> "Look":
        forms, pixels = [], []
        with suppress(images.ImageError, ContentError):
            for data in (inventory.content(path) for path in paths):
                header = read_header(data, True)
                step = max(header.height, header.width) // _SIDE + 1
                forms.append((header.height, header.width, header.mode))
                pixels.append(images.decode(data, natural_mode(header.mode, "mask"), True)[::step, ::step].copy())
            return cls(tuple(forms), tuple(pixels))
        return cls()

    @cached_property
    def values(self) -> int:
        """The most distinct values in any."""
        return max((len(np.unique(own)) for own in self.pixels), default=0)

    @property
    def is_grey(self) -> bool:
        return bool(self.pixels) and all(own.ndim == 2 for own in self.pixels)

    @property
    def is_deep(self) -> bool:
        return bool(self.pixels) and all(own.itemsize > 1 for own in self.pixels)

    @property
    def has_few_values(self) -> bool:
        return 1 < self.values <= _FEW_VALUES

    def is_deeper_than(self, other: "Look") -> bool:
        return self.is_deep and bool(other.pixels) and not other.is_deep

    def could_mask(self, other: "Look") -> bool:
        """Whether these have a few values, where the others are photographs of the same proportions."""
        are_photos = other.values > _MANY_VALUES or (self.is_grey and not other.is_grey and not other.has_few_values)
        sizes = zip(self.forms, other.forms, strict=False)
        alike = all(abs(ours[0] * theirs[1] / (ours[1] * theirs[0]) - 1) < 0.05 for ours, theirs in sizes)
        return self.has_few_values and bool(other.forms) and are_photos and alike

    def differs_in_form(self, other: "Look") -> bool:
        """Whether each of the two has a size or a mode of its own."""
        modes = [{mode for _, _, mode in look.forms} for look in (self, other)]
        forms = [set(self.forms), set(other.forms)]
        return any(len(ours) == len(theirs) == 1 and ours != theirs for ours, theirs in (modes, forms))

    def resembles(self, other: "Look") -> bool:
        """Whether each picture is like the other's in its place, far more than like the rest, and yet no copy."""
        if min(len(self.pixels), len(other.pixels)) < 2 or np.array_equal(self.pixels[0], other.pixels[0]):
            return False
        ours, theirs = (np.array([_outline(own) for own in look.pixels]) for look in (self, other))
        likeness = ours @ theirs.T
        return bool(likeness.diagonal().min() > max(0.7, likeness[~np.eye(len(ours), dtype=bool)].mean() + 0.2))


def are_all_masks(inventory: Inventory) -> bool:
    """Whether the source's pictures are masks, by their paths or by having few values."""
    paths = [join(folder, name) for folder, names in inventory.files["picture"].items() for name in spread(names, 4)]
    named = all(words.has(path, words.MASK_FOLDERS) for path in paths)
    return bool(paths) and (named or Look.of(inventory, spread(paths, 4)).has_few_values)


def _outline(pixels: Array) -> Array:
    """The brightness of each block, scaled so that the product of two outlines is their correlation."""
    grey = pixels.reshape(*pixels.shape[:2], -1).mean(axis=2)
    rows, columns = (np.arange(size) * _BLOCKS // size for size in grey.shape)
    blocks = (rows[:, None] * _BLOCKS + columns).ravel()
    means = np.bincount(blocks, (grey - grey.mean()).ravel(), _BLOCKS**2)
    return means / (np.linalg.norm(means) or 1)
