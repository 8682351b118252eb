"""Reading a part of a large array, held against the digests of just the blocks that it lies in.

docs/format-spec.md defines the side file that has those digests.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from readers import kernels
from readers.digests import raw_bytes, shape_digest, value_digests
from readers.formats.base import locate
from readers.open_shards import OpenShard
from readers.schema import Array, Field, is_picture_shape
from readers.storage import hints
from readers.storage.files import BufferFile, Extents, File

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


class _Runs(NamedTuple):
    """A patch as stretches of `span` bytes, one for each position along its first `split` axes."""

    split: int
    starts: Array
    span: int
    blocks: Array  # for each run, the numbers of the blocks that it touches


def _within(file: BufferFile, offset: int, size: int) -> Array:
    if not 0 <= offset <= file.size - size:
        raise IndexError("an offset is outside the file")
    return np.frombuffer(file.buffer, np.uint8, size, offset)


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
        corner = sum(each.start * stride for each, stride in zip(ranges, self._strides, strict=True))
        if is_cold:
            numbers = self._runs(part.shape, corner).blocks
            sizes = np.full(len(numbers), numbers.shape[1] * BLOCK)
            hints.will_need([Extents(self.data, self.offset + numbers[:, 0] * BLOCK, sizes)])
        if kernels.compiled and isinstance(self.data, BufferFile) and isinstance(self.digests, BufferFile):
            value = _within(self.data, self.offset, self._size)
            entries = _within(self.digests, 8 * self.first, 8 * math.ceil(self._size / BLOCK)) if check else None
            # Axes after the last one that is cut lie in one piece.
            last_cut = max((axis for axis, size in enumerate(part.shape) if size < self.shape[axis]), default=0)
            starts = self._starts(part.shape[:last_cut], corner)
            if kernels.compiled.copy_patch(value, entries, int(self.salt), starts, part):
                raise MismatchError
        else:
            self._fill(part, corner, check)
        return part

    @property
    def _size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def _strides(self) -> list[int]:
        return [self.dtype.itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def _starts(self, sizes: Sequence[int], corner: int) -> Array:
        """The offset of each position along the first axes, which have these `sizes`."""
        starts = np.array([corner], np.int64)
        for size, stride in zip(sizes, self._strides, strict=False):
            starts = (starts[:, None] + np.arange(size) * stride).ravel()
        return starts

    def _runs(self, shape: tuple[int, ...], corner: int) -> _Runs:
        strides = self._strides
        # Along the later axes the gaps are too short to hold a block, so each run goes straight across them.
        split = sum(stride > BLOCK for stride in strides)
        starts = self._starts(shape[:split], corner)
        gaps = sum((size - 1) * stride for size, stride in zip(shape[split:], strides[split:], strict=True))
        span = gaps + self.dtype.itemsize
        count = (int((starts % BLOCK).max()) + span - 1) // BLOCK + 1
        return _Runs(split, starts, span, (starts // BLOCK)[:, None] + np.arange(count))

    def _fill(self, part: Array, corner: int, check: bool) -> None:
        """The twin of the kernel `copy_patch`, which also serves files that are not local."""
        split, starts, span, numbers = self._runs(part.shape, corner)
        item, strides = self.dtype.itemsize, self._strides
        runs = part.reshape(len(starts), *part.shape[split:])
        together = max(1, _AT_ONCE // numbers.shape[1]) if self.data.is_local else len(starts)
        for first in range(0, len(starts), together):
            rows = slice(first, first + together)
            blocks = self._blocks(numbers[rows].ravel(), check)
            shape = ((blocks.size - span) // item + 1, *runs.shape[1:])
            every_run = np.ndarray(shape, self.dtype, blocks, strides=(item, *strides[split:]))
            places = np.arange(0, blocks.size, numbers.shape[1] * BLOCK) + starts[rows] % BLOCK
            runs[rows] = every_run[places // item]

    def _blocks(self, numbers: Array, check: bool) -> Array:
        """The blocks, a row each. `numbers` may run past the last, which then stands in."""
        size = self._size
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
