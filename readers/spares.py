"""Memory for large batches, used again once nothing refers to the batch that had it.

The C library gives a block of 32 MiB or more straight back to the system. Each new one then costs a fault and a wipe of
every page, which takes as long as filling it does.
"""

import math
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from readers.schema import Array

_SMALLEST_BYTES = 24 << 20
_spare: deque[Array] = deque(maxlen=4)
_keepers: set[object] = set()


@contextmanager
def kept() -> Iterator[None]:
    """Spare blocks are kept only within this, so an idle loader holds none."""
    _keepers.add(keeper := object())
    try:
        yield
    finally:
        _keepers.discard(keeper)
        if not _keepers:
            _spare.clear()


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """As `np.empty`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _SMALLEST_BYTES or not _keepers:
        return np.empty(shape, dtype)
    block = _block(size)
    # Its base is a memoryview, not an array, so every view of it keeps it alive and not just the block.
    flat = np.frombuffer(block.data, dtype)
    weakref.finalize(flat, _give_back, block).atexit = False
    return flat.reshape(shape)


def _block(size: int) -> Array:
    with suppress(IndexError):
        for _ in range(len(_spare)):
            if (block := _spare.popleft()).size == size:
                return block
            _spare.append(block)
    return np.empty(size, np.uint8)


def _give_back(block: Array) -> None:
    if _keepers:
        _spare.append(block)
