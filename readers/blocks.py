"""Reading a part of a large array, held against the digests of just the blocks that it lies in.

docs/format-spec.md defines the side file that has those digests.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from readers.digests import raw_bytes, shape_digest, value_digests
from readers.formats.base import locate
from readers.open_shards import OpenShard
from readers.schema import Array, Field, is_picture_shape
from readers.storage import hints
from readers.storage.files import Extents, File

BLOCK = 4096
# A smaller value is read whole about as quickly.
SMALLEST_VALUE = 1 << 20
# How many blocks are copied, hashed and cut before the next, so that they stay in the processor's cache.
_AT_ONCE = 512


def blocks_name(number: int, field: Field) -> str:
    return f"{field.slug}-{number:05d}.blocks"


def may_have_blocks(field: Field) -> bool:
    return len(field.shape) >= 3 and not field.is_blob and not is_picture_shape(field.shape)


def block_digests(value: Array, digest: int) -> Array:
    """The side file's entries for a value whose own digest is `digest`."""
    data = raw_bytes(value)
    whole = len(data) - len(data) % BLOCK
    parts = [data[:whole], _padded(data[whole:])] if whole < len(data) else [data]
    return np.concatenate([value_digests(part.reshape(-1, BLOCK)) for part in parts]) ^ _salt(digest, value.shape)


def _salt(digest: int, shape: tuple[int, ...]) -> np.uint64:
    """It ties a block to its value, and so to the manifest, and shows a wrong shape in the offsets file."""
    return np.uint64(digest ^ shape_digest(shape))


def _padded(tail: Array) -> Array:
    return np.pad(tail, (0, BLOCK - len(tail)))


class MismatchError(Exception):
    """A block differs from its digest."""


@dataclass(frozen=True)
class Located:
    """Where a value lies in `data`, and where in `digests` the entries for its blocks begin."""

    data: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    digests: File
    first: int
    salt: np.uint64

    def read(self, slices: Sequence[slice], is_cold: bool, check: bool) -> Array:
        """`slices` have no steps. With `check`, it may raise MismatchError."""
        everything = [slice(None)] * (len(self.shape) - len(slices))
        ranges = [range(size)[part] for size, part in zip(self.shape, [*slices, *everything], strict=True)]
        part = np.empty(tuple(map(len, ranges)), self.dtype)
        if not part.size:
            return part
        item = self.dtype.itemsize
        strides = [item * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        # Along the later axes the gaps are too short to hold a block, so each run goes straight across them.
        split = sum(stride > BLOCK for stride in strides)
        starts = np.array([sum(each.start * stride for each, stride in zip(ranges, strides, strict=True))])
        for size, stride in zip(part.shape[:split], strides, strict=False):
            starts = (starts[:, None] + np.arange(size) * stride).ravel()
        runs = part.reshape(len(starts), *part.shape[split:])
        span = item + sum((size - 1) * stride for size, stride in zip(runs.shape[1:], strides[split:], strict=True))
        numbers = (starts // BLOCK)[:, None] + np.arange((int((starts % BLOCK).max()) + span - 1) // BLOCK + 1)
        if is_cold:
            sizes = np.full(len(starts), numbers.shape[1] * BLOCK)
            hints.will_need([Extents(self.data, self.offset + numbers[:, 0] * BLOCK, sizes)])
        together = max(1, _AT_ONCE // numbers.shape[1]) if self.data.is_local else len(starts)
        for first in range(0, len(starts), together):
            rows = slice(first, first + together)
            blocks = self._blocks(numbers[rows].ravel(), check)
            shape = ((blocks.size - span) // item + 1, *runs.shape[1:])
            every_run = np.ndarray(shape, self.dtype, blocks, strides=(item, *strides[split:]))
            places = np.arange(0, blocks.size, numbers.shape[1] * BLOCK) + starts[rows] % BLOCK
            runs[rows] = every_run[places // item]
        return part

    def _blocks(self, numbers: Array, check: bool) -> Array:
        """The blocks, a row each. `numbers` may run past the last, which then stands in."""
        size = math.prod(self.shape) * self.dtype.itemsize
        numbers = np.minimum(numbers, (size - 1) // BLOCK)
        is_short = numbers == size // BLOCK
        blocks = self.data.window(np.dtype(np.uint8), (BLOCK,))[self.offset + np.where(is_short, 0, numbers) * BLOCK]
        if is_short.any():
            (tail,) = self.data.slices([self.offset + size - size % BLOCK], [size % BLOCK])
            blocks[is_short] = _padded(np.frombuffer(tail, np.uint8))
        if check:
            expected = self.digests.table(1)[self.first + numbers].ravel().view(np.uint64)
            if (value_digests(blocks) ^ self.salt != expected).any():
                raise MismatchError
        return blocks


def find(shard: OpenShard, row: int, field: Field) -> Located | None:
    """None if the value has no block digests, or is not one range of a file."""
    facts, rows = shard.reader.shard, np.array([row])
    name = blocks_name(facts.number, field)
    place = shard.reader.place(field) if shard.lists(name) else None
    if place is None or (place.chunks and field.varying_axes):
        return None
    digests = facts.open(name)
    first, end = digests.table(1)[digests.size // 8 - facts.count - 1 + row + np.arange(2)].ravel().tolist()
    if first == end:
        return None
    shape = np.array([size or 0 for size in field.shape])
    if place.offsets and field.varying_axes:
        shape[list(field.varying_axes)] = locate(field, place.column, place.offsets.table(place.width)[rows])[1][0]
    sizes = tuple(shape.tolist())
    if min(sizes) < 1 or not 0 <= first == end - math.ceil(math.prod(sizes) * field.stored_dtype.itemsize / BLOCK):
        raise ValueError(f"the shape of {field.name!r} does not agree with {name}")
    ((data, offsets, _),) = shard.reader.extents(rows, [field])
    digest = int(shard.digests[rows].view(np.uint64)[0, facts.fields.index(field)])
    return Located(data, int(offsets[0]), sizes, field.stored_dtype, digests, first, _salt(digest, sizes))


class Volume:
    """Stands in for a stored array of which a crop wants one part. `nbytes` counts what has been asked for."""

    def __init__(
        self, located: Located, read_part: Callable[[Sequence[slice]], Array], read_all: Callable[[], Array]
    ) -> None:
        self.shape, self.dtype, self.nbytes = located.shape, located.dtype, 0
        self._read_part, self._read_all = read_part, read_all
        self._whole: Array | None = None

    def __getitem__(self, slices: tuple[slice, ...]) -> Array:
        if self._whole is not None:
            return self._whole[slices]
        part = self._read_part(slices)
        self.nbytes += part.nbytes
        return part

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        if self._whole is None:
            self._whole = self._read_all()
            self.nbytes += self._whole.nbytes
        return self._whole
