"""Drawing samples by weight. Saved loader states depend on these exact draws: they must never change."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xxhash

from readers.errors import DatasetError
from readers.loading.hashing import mix, uniform
from readers.schema import Array, Indices, label_field
from readers.source import SampleSource

Weighting = Literal["balanced"] | Sequence[float] | Array


class Weights:
    """The weights are laid end to end and cut into equal slots, one for each draw of an epoch.

    A draw lands anywhere in its own slot. So a sample's count stays within two of its share, which independent draws
    would often miss, and equal weights give each sample once.
    """

    def __init__(self, source: SampleSource, weighting: Weighting) -> None:
        weights = _balanced(source, weighting) if isinstance(weighting, str) else _checked(weighting, len(source))
        self._ends = (weights / weights.max()).cumsum()
        self._last = int(np.flatnonzero(weights)[-1])
        self.digest = xxhash.xxh3_64_hexdigest(self._ends.data)

    def samples(self, slots: Indices, key: int) -> Indices:
        points = (slots + uniform(mix(key, slots), 1)[0]) * (self._ends[-1] / len(self._ends))
        # Rounding may put a point on the very end.
        return np.minimum(self._ends.searchsorted(points, side="right"), self._last)


def _balanced(source: SampleSource, word: str) -> Array:
    if word != "balanced":
        raise ValueError(f'weights must be "balanced" or one number for each sample, not {word!r}')
    field = label_field(source.schema.values())
    if field is None or not len(source):
        raise DatasetError(f"{source.path}: {source.split!r} has no labels to balance. Give a weight for each sample.")
    labels = source.read(np.arange(len(source)), [field.name])[field.name]
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / counts[classes]


def _checked(numbers: Sequence[float] | Array, length: int) -> Array:
    weights = np.asarray(numbers, np.float64)
    if weights.shape != (length,):
        raise ValueError(
            f"weights needs one number for each of {length:,} samples, but has shape {weights.shape}. "
            'For a weight by class, pass np.asarray(by_class)[dataset.column("label")].'
        )
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise ValueError("weights must be finite and not negative, and cannot all be 0")
    return weights
