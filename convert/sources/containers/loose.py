"""Items made of loose values, as the cells of MATLAB files and the lists of pickles hold them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from convert.sources.containers.stored import Stored, records
from convert.values.columns import Column, Concatenated, Converted, InMemory
from readers.schema import Array, Field, Values


@dataclass(frozen=True, slots=True)
class Numbers:
    """An array that has no path yet. `held` has its values if it is small."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[int | None], Column]
    held: Array | None = None


def held(array: Array) -> Numbers:
    return Numbers(array.shape, array.dtype, partial(_slices, array), array)


def _slices(array: Array, axis: int | None) -> Column:
    if axis is None:
        return InMemory(array[None])
    return InMemory(array.tolist() if array.dtype == object else np.moveaxis(array, axis, 0))


def texts(file: str, path: str, values: list[str]) -> Stored:
    strings = np.fromiter(values, object, len(values))
    return Stored(file, path, strings.shape, strings.dtype, partial(_slices, strings), field=Field(path, "text"))


def unreadable(file: str, path: str, problem: str) -> Stored:
    return Stored(file, path, (), np.dtype(object), lambda _: InMemory([]), problem)


def stacked(file: str, path: str, values: list[Numbers], dtype: np.dtype[Any]) -> Stored:
    """A column with one of these arrays in each row."""
    rank = max(len(value.shape) for value in values)
    shapes = {_padded(value.shape, rank) for value in values}
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    column = Converted(Concatenated([value.open(None) for value in values]), partial(_alike, dtype, rank))
    return records(file, path, Field(path, "array", dtype.name, shape), column)


def _padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """MATLAB drops trailing axes of length 1."""
    return shape + (1,) * (rank - len(shape))


def _alike(dtype: np.dtype[Any], rank: int, values: Values) -> Values:
    return [value.astype(dtype, copy=False).reshape(_padded(value.shape, rank)) for value in values]
