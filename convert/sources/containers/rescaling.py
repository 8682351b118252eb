"""The slope and intercept by which medical files turn stored numbers into measurements."""

from typing import Any

import numpy as np

from readers.schema import Array


def rescaled_dtype(stored: np.dtype[Any], bounds: tuple[int, int], slope: float, intercept: float) -> np.dtype[Any]:
    """A type for any stored value within `bounds`. It follows from the header alone, so like files get the same."""
    if (slope, intercept) == (1, 0):
        return stored
    if stored.kind in "iu" and slope.is_integer() and intercept.is_integer():
        ends = [bound * int(slope) + int(intercept) for bound in bounds]
        for name in ("int16", "int32", "int64"):
            if np.iinfo(name).min <= min(ends) and max(ends) <= np.iinfo(name).max:
                return np.dtype(name)
    return np.result_type(stored, np.float32)


def rescale(dtype: np.dtype[Any], slope: float, intercept: float, values: Any) -> Array:
    if (slope, intercept) == (1, 0):
        return values.astype(dtype, copy=False)
    if dtype.kind in "iu":
        # A step may wrap around, but the result is known to fit, and so comes out right.
        factor, term = np.array([int(slope), int(intercept)]).astype(dtype)
        result = values.astype(dtype)
    else:
        factor, term, result = slope, intercept, values.astype(np.result_type(dtype, np.float64))
    if factor != 1:
        result *= factor
    result += term
    return result.astype(dtype, copy=False)
