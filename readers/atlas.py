"""Where each field lies in each shard, as a table from which the kernels read a batch across any number of shards."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from readers import kernels, limits
from readers.formats.base import ShardReader, as_values, fixed_shape
from readers.manifest import SplitEntry
from readers.open_shards import OpenShard
from readers.schema import Array, Field, Indices, Values
from readers.storage import hints
from readers.storage.files import BufferFile, File

# The lengths of a Place and a Span in kernels/src/gather.h, and the columns that are used here.
_PLACE, _SPAN = 15, 5
_ADDRESS, _SIZE, _RESIDUE, _SCATTERED = range(4)


class _Column:
    """One field. A shard that is not placed yet has a file of size -1, which the kernels refuse."""

    def __init__(self, field: Field, shards: int, is_decimal: bool) -> None:
        shape = [-1 if size is None else size for size in field.stored_shape]
        padding = [0] * (limits.DIMENSIONS - len(shape))
        self.form = np.array([field.stored_dtype.itemsize, is_decimal, len(shape), *shape, *padding], np.int64)
        self.places = np.full((shards, _PLACE), -1, np.int64)
        self.missing = set(range(shards))
        # Each shard's row, and the files that its addresses point into.
        self.held: dict[int, tuple[list[int], object]] = {}


class Atlas:
    """It keeps every file that it points into mapped, and rows are only ever added. So threads can share it.

    Damage raises IndexError(cause, row of the batch).
    """

    def __init__(self, split: SplitEntry, starts: Array, kind: type[ShardReader], check: bool, era: object) -> None:
        self.check, self.era = check, era
        self._split, self._starts, self._kind = split, starts, kind
        self._columns: dict[str, _Column] = {}

    def _column(self, field: Field) -> _Column:
        return self._columns.get(field.name) or self._columns.setdefault(
            field.name, _Column(field, len(self._split.shards), self._kind.is_decimal(field))
        )

    def missing(self, positions: Callable[[], set[int]], fields: Sequence[Field]) -> set[int]:
        """Those of the shards that have yet to be placed."""
        waiting = [column.missing for field in fields if (column := self._column(field)).missing]
        wanted = positions() if waiting else set()
        return set().union(*(wanted & missing for missing in waiting))

    def place(self, position: int, shard: OpenShard, fields: Sequence[Field]) -> bool:
        """False if the shard's values are not plain ranges of files in memory."""
        for field in fields:
            place = shard.reader.place(field)
            digests = shard.digests_file if self.check else None
            files = (place.data, place.offsets, place.chunks, digests) if place else ()
            if not place or not all(file is None or isinstance(file, BufferFile) for file in files):
                return False
            data, offsets, chunks, sums = map(_region, files)
            row = [*data, place.stride, *offsets, place.width, place.column, *chunks, place.chunk_bytes]
            row += [place.first_chunk, *sums, len(self._split.fields) if digests else 0]
            column = self._column(field)
            row, _ = column.held.setdefault(position, ([*row, self._split.fields.index(field)], files))
            column.places[position] = row
            column.missing.discard(position)
        return True

    def read(self, indices: Indices, fields: Sequence[Field], is_cold: bool) -> tuple[list[Values], Array | None]:
        """The values and, if any differs from its digest, which do: a row for each field."""
        located = self._locate(indices, fields, is_cold)
        targets: list[Any] = [
            [] if field.varying_axes else np.empty((len(indices), *fixed_shape(field)), field.stored_dtype)
            for field in fields
        ]
        wrong = self._copy(indices, located, targets)
        for number, field in enumerate(fields):
            if field.varying_axes and wrong is None:
                targets[number] = as_values(field, targets[number], located[number][3])
        return targets, wrong

    def wrong(self, indices: Indices, fields: Sequence[Field]) -> Array | None:
        """As the second result of `read`, without copying what can be hashed where it lies."""
        located = self._locate(indices, fields, is_cold=False)
        return self._copy(indices, located, [[] if spans[:, _SCATTERED].any() else None for _, _, spans, _ in located])

    def _locate(self, indices: Indices, fields: Sequence[Field], is_cold: bool) -> list[tuple[Array, ...]]:
        located: list[tuple[Array, ...]] = []
        for field in fields:
            column, spans = self._column(field), np.empty((len(indices), _SPAN), np.int64)
            located.append(
                (column.form, column.places, spans, np.empty((len(spans), len(field.varying_axes)), np.int64))
            )
        kernels.compiled.locate(self._starts, indices, located)
        if is_cold and located:
            spans = np.concatenate([spans for _, _, spans, _ in located])
            hints.will_need_memory(spans[:, _ADDRESS], spans[:, _ADDRESS] + spans[:, _SIZE])
        return located

    def _copy(self, indices: Indices, located: list[tuple[Array, ...]], targets: list[Any]) -> Array | None:
        if not kernels.compiled.copy(self._starts, indices, located, targets, self.check):
            return None
        return np.array([spans[:, _RESIDUE] != 0 for _, _, spans, _ in located])


def _region(file: File | None) -> tuple[int, int]:
    if not isinstance(file, BufferFile):
        return 0, 0
    return np.frombuffer(file.buffer, np.uint8).__array_interface__["data"][0], file.size
