"""A split as comparisons see it: a row of digests for each sample, and values that are read only to name a few."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xxhash

from convert.values.columns import Column, Split
from readers.digests import SEAL_BYTES
from readers.errors import DamagedError
from readers.manifest import SplitEntry, digests_path
from readers.schema import Array, Field, Indices, Values
from readers.shards import SplitReader
from readers.storage.store import Store, read_blocks

_DIGESTS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Part:
    """`samples` gives values as they are stored. `blocks()` yields the rows of digests, some at a time."""

    name: str
    samples: Split
    blocks: Callable[[], Iterable[Array]]

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.samples.fields


def starts_of(parts: Sequence[Part]) -> Indices:
    """Where each part begins when all are laid end to end, and where the last ends."""
    return np.cumsum([0] + [len(part.samples) for part in parts])


def stored_part(store: Store, split: SplitEntry) -> Part:
    reader = SplitReader(store, split)
    samples = Split.of((field, _StoredValues(reader, field)) for field in split.fields)
    return Part(split.name, samples, partial(_digest_rows, store, split))


class _StoredValues(Column):
    def __init__(self, reader: SplitReader, field: Field) -> None:
        self._reader, self._field = reader, field

    def __len__(self) -> int:
        return self._reader.split.count

    def read(self, indices: Indices) -> Values:
        values = self._reader.read(indices, [self._field])[0]
        if not self._reader.store.is_remote:
            self._reader.close()  # mapped pages would count against this process until the end
        return values


def _digest_rows(store: Store, split: SplitEntry) -> Iterator[Array]:
    row = 8 * len(split.fields)
    step = row * (_DIGESTS_AT_ONCE // len(split.fields))
    for shard in split.shards:
        entry = next(file for file in shard.files if file.path == digests_path(split.slug, shard.number))
        store.check_size(entry)
        path, end, seal = store.path(entry.path), entry.size - SEAL_BYTES, xxhash.xxh3_64()
        for start in range(0, end, step):
            data = b"".join(read_blocks(path, start, min(start + step, end)))
            seal.update(data)
            yield np.frombuffer(data, np.uint64).reshape(-1, len(split.fields))
        if seal.hexdigest() != shard.seal:
            store.expect_unchanged()
            raise DamagedError(path, "the file is damaged or belongs to another shard")
