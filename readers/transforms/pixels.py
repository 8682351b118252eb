"""How steps change pixels. They only note what is to be done, so that several steps take one pass between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from readers import rendering
from readers.rendering import Edit, Files, Pictures
from readers.schema import Array, Batch, Values


@dataclass(frozen=True)
class Pending:
    """A column of pictures and the edit that is owed to it. It stands in a batch until `settle` is called.

    A cut, then flips, then scaling join into one edit. In any other order, what is owed is done first.
    `stack` says that the result is one array, and `fresh` that no other code holds the pictures.
    """

    pictures: Pictures
    stack: bool
    fresh: bool
    edit: Edit = Edit()  # noqa: RUF009 (it is frozen)

    @classmethod
    def of(cls, column: Any, fresh: bool) -> "Pending":
        if isinstance(column, Pending):
            return column
        if isinstance(column, Files):
            return cls(column, None not in column.field.shape, True)
        return cls(column, isinstance(column, np.ndarray), fresh)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def sizes(self) -> Array:
        """A row of height and width for each picture, as it will be."""
        return rendering.sizes_of(self.pictures) if self.edit.sizes is None else self.edit.sizes

    @property
    def forms(self) -> set[tuple[np.dtype[Any], tuple[int, ...]]]:
        """Each dtype and shape that the pictures had before the edit. The height and width of files count as 1."""
        return rendering.forms_of(self.pictures)

    def cut(self, windows: Array, sizes: Array, interpolation: str, stack: bool) -> "Pending":
        """Each picture's window (top, left, height, width), scaled to its size. With `stack`, the sizes are equal."""
        return replace(
            self if self._is_untouched else self._done(), stack=stack, edit=Edit(windows, sizes, interpolation)
        )

    def flip(self, chosen: Array, axis: int) -> "Pending":
        """Reverse the rows (axis 0) or columns (axis 1) of the pictures for which `chosen` is true."""
        flips = np.zeros((len(self), 2), bool) if self.edit.flips is None else self.edit.flips.copy()
        flips[:, axis] ^= chosen
        return replace(self, edit=replace(self.edit, flips=flips))

    def unscaled(self) -> "Pending":
        """The same pictures with no scaling owed, so that `forms` has their dtype."""
        return self._done() if self.is_scaled else self

    def scale(self, factors: Array) -> "Pending":
        """To float32, times `factors[0]` and plus `factors[1]`, which have a column for each channel."""
        unscaled = self.unscaled()
        return replace(unscaled, edit=replace(unscaled.edit, factors=factors))

    def values(self, planar: bool = False) -> Values:
        values = rendering.render(self.pictures, self.edit, stack=self.stack, planar=planar, overwrite=self.fresh)
        return values if planar or isinstance(values, list) else np.ascontiguousarray(values)

    @property
    def is_undecoded(self) -> bool:
        """Whether these are whole files, to which nothing is owed."""
        return isinstance(self.pictures, Files) and self._is_untouched

    @property
    def is_scaled(self) -> bool:
        return self.edit.factors is not None

    @property
    def _is_untouched(self) -> bool:
        return self.edit.windows is None and self.edit.flips is None and self.edit.factors is None

    def within(self, windows: Sequence[Array]) -> "Pending":
        """The same pictures, for several cuts to share. Only the part that those `windows` span is decoded, once."""
        every, sizes = np.stack(windows), self.sizes
        starts = every[..., :2].min(axis=0).clip(0, sizes - 1)
        ends = (every[..., :2] + every[..., 2:]).max(axis=0).clip(starts + 1, sizes)
        parts = self.cut(np.hstack([starts, ends - starts]), ends - starts, "nearest", False).values()
        return _Parts(parts, self.stack, False, starts=starts, whole_sizes=sizes)

    def _done(self) -> "Pending":
        return Pending(self.values(), self.stack, self.fresh)


@dataclass(frozen=True, kw_only=True)
class _Parts(Pending):
    """Parts that stand for whole pictures until they are cut."""

    starts: Array
    whole_sizes: Array

    @property
    def sizes(self) -> Array:
        return self.whole_sizes

    def cut(self, windows: Array, sizes: Array, interpolation: str, stack: bool) -> Pending:
        shifted = np.hstack([windows[:, :2] - self.starts, windows[:, 2:]])
        return Pending(self.pictures, stack, False).cut(shifted, sizes, interpolation, stack)


def settled(column: Any, planar: bool = False) -> Any:
    """The column's values. They may be made in its own memory, so it must not be used again."""
    return column.values(planar) if isinstance(column, Pending) else column


def previewed(column: Any) -> Any:
    """The values of a column that stays in use. They must not be changed."""
    return replace(column, fresh=False).values() if isinstance(column, Pending) else column


def settle(batch: Batch, planar: Collection[str] = ()) -> Batch:
    """The batch with arrays in place of all that is pending. Those in `planar` may lie a channel at a time."""
    return {name: settled(column, name in planar) for name, column in batch.items()}
