"""Scaling pixel values."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from readers.errors import DatasetError
from readers.schema import TARGET_NAMES, Array, Batch, Values, is_picture_shape
from readers.stacks import scaled
from readers.transforms import targets
from readers.transforms.pixels import Pending
from readers.transforms.steps import Context, SampleStep
from readers.transforms.targets import Schema


class Normalize(SampleStep):
    """`(x - mean) / std` for each channel, as float32, of the images or else the arrays that stand in for one.

    As with torchvision's ToTensor and Normalize, uint8 pixels are first scaled to [0, 1], and other dtypes are not.
    """

    takes_files = True

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], *, fields: Sequence[str] | None = None
    ) -> None:
        self.mean, self.std = np.atleast_1d(np.asarray(mean, float)), np.atleast_1d(np.asarray(std, float))
        if not self.std.all():
            raise ValueError("std cannot be 0")
        super().__init__(fields)

    def targets(self, batch: Collection[str], schema: Schema) -> list[str]:
        names = super().targets(batch, schema)
        if not self.fields:
            names = [name for name in targets.main(schema) if name in names]
        if not names:
            raise DatasetError(f"Normalize finds only masks among {list(batch)}. Name a field with fields=.")
        return names

    def apply(self, batch: Batch, drawn: None, context: Context) -> Batch:
        names = self.targets(batch, context.schema)
        return batch | {name: self._column(Pending.of(batch[name], context.fresh).unscaled(), name) for name in names}

    def output_schema(self, schema: Schema) -> Schema:
        return _as_float32(schema, self.fields or targets.main(schema))

    def _column(self, pictures: Pending, name: str) -> Pending | Values:
        kinds = {(dtype == np.uint8, _channels(shape)): (dtype, shape) for dtype, shape in pictures.forms}
        if len(kinds) == 1:
            return pictures.scale(self.factors(*kinds.popitem()[1], name))
        return [scaled(value, self.factors(value.dtype, value.shape, name)) for value in pictures.values()]

    def factors(self, dtype: np.dtype[Any], shape: tuple[int, ...], name: str) -> Array:
        """For pictures of this dtype and shape, a row of scales and a row of shifts, with a column for each channel."""
        channels = _channels(shape)
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise DatasetError(
                f"Normalize has {len(self.mean)} means and {len(self.std)} stds, but {name!r} has {channels} channels."
            )
        factors = np.empty((2, channels), np.float32)
        factors[0] = 1 / self.std / (255 if dtype == np.uint8 else 1)
        factors[1] = -self.mean / self.std
        return factors


def _channels(shape: tuple[int, ...]) -> int:
    return shape[-1] if len(shape) > 2 else 1


class ZScore(SampleStep):
    """Gives each channel of each volume or picture a mean of 0 and a standard deviation of 1, as float32.

    With `nonzero`, zeros are taken for background: they are not counted, and stay 0. A constant channel becomes 0.
    """

    def __init__(self, *, nonzero: bool = False, fields: Sequence[str] | None = None) -> None:
        self.nonzero = nonzero
        super().__init__(fields)

    def candidates(self, schema: Schema) -> list[str]:
        if volumes := targets.volumes(schema):
            return [name for name in volumes if not targets.is_mask(schema, name) and name.lower() not in TARGET_NAMES]
        return [name for name in super().candidates(schema) if name in targets.main(schema)]

    def apply(self, batch: Batch, drawn: None, context: Context) -> Batch:
        result = dict(batch)
        for name in self.targets(batch, context.schema):
            axis = self._channel_axis(name, batch, context.schema)
            if isinstance(batch[name], np.ndarray):
                result[name] = batch[name].astype(np.float32, copy=not context.fresh)
            else:
                result[name] = [value.astype(np.float32) for value in batch[name]]
            for value in result[name]:
                for channel in [value] if axis is None else np.moveaxis(value, axis, 0):
                    self._standardize(channel)
        return result

    def output_schema(self, schema: Schema) -> Schema:
        return _as_float32(schema, self.fields or self.candidates(schema))

    def _channel_axis(self, name: str, batch: Batch, schema: Schema) -> int | None:
        volumes, shape = [other for other in targets.volumes(schema) if other in batch], batch[name][0].shape
        if len(shape) == 4:
            return 0 if targets.volume_axes("ZScore", [name, *volumes], batch, schema)[name] else 3
        is_picture = name in targets.main(schema) or is_picture_shape(shape)
        return 2 if len(shape) == 3 and is_picture and name not in volumes else None

    def _standardize(self, channel: Array) -> None:
        """In place."""
        values = np.ascontiguousarray(channel)
        counted = values != 0 if self.nonzero else None
        count = max(values.size if counted is None else int(np.count_nonzero(counted)), 1)
        centred = values - np.float32(values.sum(dtype=np.float64) / count)
        if counted is not None:
            centred *= counted
        deviation = math.sqrt(np.square(centred).sum(dtype=np.float64) / count)
        np.divide(centred, np.float32(deviation or 1), out=channel)


def _as_float32(schema: Schema, names: Sequence[str]) -> Schema:
    return {name: replace(field, dtype="float32") if name in names else field for name, field in schema.items()}
