"""Scaling pixel values."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from readers.errors import DatasetError
from readers.schema import Array, Batch, main_pictures
from readers.transforms.steps import Context, Step

# Few enough to stay in the processor's cache, but enough that threads seldom wait for the GIL.
_VALUES_AT_ONCE = 1 << 19
# numpy copies rows that are shorter than its buffer of 8,192 values, which can take longer than the arithmetic.
_ROW_VALUES = 8192


class Normalize(Step):
    """`(x - mean) / std` for each channel, as float32, of the images or else the arrays that stand in for one.

    As with torchvision's ToTensor and Normalize, uint8 pixels are first scaled to [0, 1], and other dtypes are not.
    """

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], *, fields: Sequence[str] | None = None
    ) -> None:
        self.mean, self.std = np.atleast_1d(np.asarray(mean, float)), np.atleast_1d(np.asarray(std, float))
        if not self.std.all():
            raise ValueError("std cannot be 0")
        super().__init__(fields)

    def apply(self, batch: Batch, context: Context) -> None:
        names = self.targets(batch, context.schema)
        if not self.fields:
            names = [field.name for field in main_pictures(context.schema.values()) if field.name in names]
        if not names:
            raise DatasetError(f"Normalize finds only masks among {list(batch)}. Name a field with fields=.")
        for name in names:
            values = batch[name]
            stacked = isinstance(values, np.ndarray)
            batch[name] = self.scaled(values, name) if stacked else [self.scaled(v[None], name)[0] for v in values]

    def scaled(self, stack: Array, name: str) -> Array:
        channels = stack.shape[-1] if stack.ndim > 3 else 1
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise DatasetError(
                f"Normalize has {len(self.mean)} means and {len(self.std)} stds, but {name!r} has {channels} channels."
            )
        scale, shift = (
            _repeated(tuple(np.broadcast_to(factor, channels).tolist()))
            for factor in (1 / self.std / (255 if stack.dtype == np.uint8 else 1), -self.mean / self.std)
        )
        flat, row = stack.reshape(-1), len(scale)
        result = np.empty(flat.shape, np.float32)
        in_rows, together = len(flat) - len(flat) % row, row * max(1, _VALUES_AT_ONCE // row)
        for first, end in pairwise(sorted({*range(0, in_rows, together), in_rows, len(flat)})):
            result[first:end] = flat[first:end]
            part = result[first:end].reshape(-1, min(row, end - first))
            part *= scale[: part.shape[1]]
            part += shift[: part.shape[1]]
        return result.reshape(stack.shape)


@lru_cache(maxsize=16)
def _repeated(factors: tuple[float, ...]) -> Array:
    """A factor for each channel of a long row of pixels, so that numpy's inner loop is more than one pixel."""
    return np.tile(np.array(factors, np.float32), _ROW_VALUES // len(factors) + 1)
