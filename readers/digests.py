"""Digests of values and files, and the fingerprint of a split. docs/format-spec.md defines them."""

import os
import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import cast

import numpy as np
import xxhash

from readers import kernels
from readers.schema import Array, Field, Values

BLOCK_BYTES = 1 << 20
SEAL_BYTES = 8
_hash = xxhash.xxh3_64_intdigest


@lru_cache(maxsize=4096)
def shape_digest(shape: tuple[int, ...]) -> int:
    # Below two dimensions, the number of bytes already gives the shape.
    return _hash(struct.pack(f"<{len(shape)}Q", *shape)) if len(shape) > 1 else 0


def raw_bytes(array: Array) -> Array:
    """The bytes of `array` in C order, without a copy where it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def value_digests(values: Values) -> Array:
    """The digest of each stored value."""
    count = len(values)
    if not count:
        return np.empty(0, np.uint64)
    if isinstance(values, list):
        if not isinstance(values[0], np.ndarray):
            return _hash_each(values, count)
        return np.fromiter((_hash(raw_bytes(v).data) ^ shape_digest(v.shape) for v in values), np.uint64, count)
    digests = _hash_each(raw_bytes(values), count)
    if values.ndim > 2:
        digests ^= np.uint64(shape_digest(values.shape[1:]))
    return digests


def _hash_each(values: Values, count: int) -> Array:
    """Of each string in a list, or of equal parts of an array of bytes."""
    if kernels.compiled:
        digests = np.empty(count, np.uint64)
        kernels.compiled.digests(values, digests)
        return digests
    if not isinstance(values, list):
        size = len(values) // count
        # Copying a small value out as bytes is cheaper than making an array view of it.
        values = values.view(f"V{size}").tolist() if 0 < size <= 1024 else values.reshape(count, size)
    return np.fromiter(map(_hash, cast(list[bytes], values)), np.uint64, count)


def bytes_digest(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def blocks_digest(blocks: Iterable[bytes | memoryview]) -> str:
    state = xxhash.xxh3_64()
    for block in blocks:
        state.update(block)
    return state.hexdigest()


def file_digest(path: str | os.PathLike[str]) -> str:
    buffer = memoryview(bytearray(BLOCK_BYTES // 2))
    with open(path, "rb", buffering=0) as file:
        return blocks_digest(buffer[:size] for size in iter(lambda: file.readinto(buffer), 0))


class Fingerprint:
    """Accumulates a split's fingerprint from its digests, a row per sample and a column per field."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._state = xxhash.xxh3_128(struct.pack("<Q", len(fields)))
        for field in fields:
            # The same files are other data if they are decoded another way.
            turned = " exif" if field.exif else ""
            dtype = f"file {field.mode}{turned}" if field.encoding else field.dtype or field.kind
            for word in (field.name.encode(), dtype.encode()):
                self._state.update(struct.pack("<Q", len(word)) + word)
            self._state.update(struct.pack("<Q", len(field.stored_shape)))

    def update(self, digests: bytes | memoryview) -> None:
        self._state.update(digests)

    def hexdigest(self) -> str:
        return self._state.hexdigest()
