"""Calling the picture kernel."""

from typing import Any

import numpy as np

from readers import kernels
from readers.schema import Array

INTERPOLATIONS = ("bilinear", "bicubic")
CHANNELS = ((), (1,), (2,), (3,), (4,))


def jobs_for(count: int, sizes: Any, windows: Any = None, new_sizes: Any = None, flips: Any = None) -> Array:
    """A Job of src/pixels.h for each picture. By default the window is all of it, and stays as it is."""
    jobs = np.zeros((count, 10), np.int64)
    jobs[:, :2] = sizes
    if windows is None:
        jobs[:, 4:6] = sizes
    else:
        jobs[:, 2:6] = windows
    jobs[:, 6:8] = jobs[:, 4:6] if new_sizes is None else new_sizes
    if flips is not None:
        jobs[:, 8:] = flips
    return jobs


def run(
    pictures: Any,
    jobs: Array,
    channels: int,
    out: Array,
    interpolation: str = INTERPOLATIONS[0],
    planar: bool = False,
    factors: Array | None = None,
) -> list[int]:
    """Fill `out`. Returns the rows of the JPEGs that the decoder refused, whose part of it is left unwritten."""
    return kernels.compiled.render(pictures, jobs, channels, INTERPOLATIONS.index(interpolation), planar, factors, out)
