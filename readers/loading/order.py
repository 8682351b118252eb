"""An epoch's order, as a function from position to sample. It needs no memory per sample and can start anywhere.

Saved loader states and shuffled datasets depend on these exact orders: they must never change.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from readers.errors import DatasetError
from readers.loading.hashing import key_of, mix
from readers.loading.weights import Weights
from readers.schema import Array, Indices

# Up to this length, hashes are sorted. A Feistel network on so few bits would favour some orders.
_SORTED = 256
_ROUNDS = 8
# Positions that are ordered in one go. Each numpy call lets go of the GIL, so there should be few for each batch.
_TOGETHER = 1 << 16
_MOST_STEPS = 1 << 12


def permute(positions: Indices, length: int, keys: int | Array) -> Indices:
    """Where each of `positions` goes in a random permutation of `length` items. `keys` is one key, or one each."""
    each = np.broadcast_to(np.asarray(keys, np.uint64), positions.shape)
    if length <= _SORTED:
        distinct, which = np.unique(each, return_inverse=True)
        return mix(distinct[:, None], np.arange(length)).argsort(axis=1, kind="stable")[which, positions]
    # The network permutes a square that is slightly larger; what lands outside goes round again.
    side = math.isqrt(length - 1) + 1
    result = _feistel(positions, side, keys)
    while len(outside := np.flatnonzero(result >= length)):
        result[outside] = _feistel(result[outside], side, each[outside])
    return result


def _feistel(values: Indices, side: int, keys: int | Array) -> Indices:
    left, right = np.divmod(values, side)
    if not isinstance(keys, int) or len(values) < side:
        for round_number in range(_ROUNDS):
            left += _shifts(keys, right, round_number, side)
            left -= side * (left >= side)
            left, right = right, left
        return left * side + right
    # It is less work to look the shifts up. The tables repeat, so that a half need not be reduced until the end.
    tables = np.tile(_shifts(keys, np.arange(side), np.arange(_ROUNDS)[:, None], side), _ROUNDS // 2 + 1)
    for table in tables:
        left += table.take(right)
        left, right = right, left
    reduced = np.arange(tables.shape[1]) % side
    return (reduced * side).take(left) + reduced.take(right)


def _shifts(keys: int | Array, halves: Indices, round_number: int | Indices, side: int) -> Indices:
    """What a round adds to one half of a value, given the other half."""
    hashes = mix(keys, halves | round_number << 32) >> np.uint64(32)
    return (hashes * np.uint64(side) >> np.uint64(32)).view(np.int64)


class Draw(NamedTuple):
    """Samples, and for each a number that no other draw of the epoch has, from which its augmentation is made.

    Without weights, the numbers are the indices.
    """

    indices: Indices
    numbers: Indices


@dataclass(frozen=True)
class Order:
    """With `block`, runs of that many neighbours come in random order, each shuffled within itself."""

    length: int
    shuffle: bool
    seed: int
    epoch: int
    block: int | None = None
    weights: Weights | None = None

    def draw(self, positions: Indices) -> Draw:
        slots = self.at(positions)
        return Draw(self.weights.samples(slots, key_of(self.seed, self.epoch, 4)) if self.weights else slots, slots)

    def at(self, positions: Indices) -> Indices:
        if not self.shuffle:
            return positions
        key = key_of(self.seed, self.epoch)
        if self.block is None or self.block >= self.length:
            return permute(positions, self.length, key)
        blocks, tail = divmod(self.length, self.block)
        # The short last block is slipped in between two whole ones.
        tail_at = key_of(key, 1) % (blocks + 1) * self.block
        in_tail = (positions >= tail_at) & (positions < tail_at + tail)
        slot, within = np.divmod(np.where(positions < tail_at, positions, positions - tail)[~in_tail], self.block)
        chosen = permute(slot, blocks, key)
        result = np.empty_like(positions)
        result[~in_tail] = chosen * self.block + permute(within, self.block, mix(key_of(key, 2), chosen))
        result[in_tail] = blocks * self.block + permute(positions[in_tail] - tail_at, tail, key_of(key, 3))
        return result


@dataclass(frozen=True)
class Schedule:
    """How the positions from `start` to `length` are dealt to ranks: equal steps, each sample once, no empty batch."""

    length: int
    start: int
    batch_size: int
    world_size: int
    drop_last: bool

    def __len__(self) -> int:
        remaining, full = self.length - self.start, self.batch_size * self.world_size
        steps = remaining // full if self.drop_last else -(-remaining // full)
        if steps * self.world_size > remaining:
            raise DatasetError(
                f"{self.world_size} ranks cannot share {remaining:,} samples in equal steps with batches of "
                f"{self.batch_size} unless a sample is repeated or a batch is empty. Pass drop_last=True."
            )
        return steps

    def bounds(self, steps: Indices) -> Indices:
        """The position at which each of `steps` begins; for the step after the last, where that one ends."""
        # Where the last step would leave a rank with nothing, the one before it leaves enough over.
        latest = self.length - (len(self) - steps) * self.world_size
        return np.minimum(self.start + steps * self.batch_size * self.world_size, latest)

    def position(self, step: int) -> int:
        return int(self.bounds(np.array([step]))[0])

    def batches(self, order: Order, rank: int, steps: range) -> Iterator[Draw]:
        """The rank's samples for each step."""
        together = max(1, min(_TOGETHER // self.batch_size, _MOST_STEPS))
        for first in range(steps.start, steps.stop, together):
            bounds = self.bounds(np.arange(first, min(first + together, steps.stop) + 1))
            share, extra = np.divmod(np.diff(bounds), self.world_size)
            counts = share + (rank < extra)
            starts, ends = bounds[:-1] + share * rank + np.minimum(rank, extra), counts.cumsum()
            indices, numbers = order.draw(np.repeat(starts - (ends - counts), counts) + np.arange(ends[-1]))
            for begin, end in pairwise([0, *ends.tolist()]):
                yield Draw(indices[begin:end], numbers[begin:end])
