"""Reading one split's stored values across its shards, and holding each against its digest."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from readers import blocks, kernels
from readers.atlas import Atlas
from readers.digests import Fingerprint, value_digests
from readers.errors import DamagedError, DatasetError, MissingError
from readers.manifest import SplitEntry
from readers.merging import merged
from readers.open_shards import FileOpener, OpenShards
from readers.schema import Array, Field, Indices, Values
from readers.storage import hints, remote
from readers.storage.cache import Cache
from readers.storage.mapped import keep_freed_memory
from readers.storage.store import Store, replaced

_T = TypeVar("_T")
# What numpy, the kernels and the parsers raise when an offset or a stored number makes no sense.
_SYMPTOMS = (IndexError, ValueError, OverflowError, MemoryError)
# How often a read begins again because a file changed under it.
_ATTEMPTS = 20


class SplitReader:
    """Safe across threads and forks.

    The kernels read a batch through an `Atlas`. Their twin goes shard by shard, as do compressed and remote values.
    """

    def __init__(
        self,
        store: Store,
        split: SplitEntry,
        *,
        check: bool = True,
        cache: Cache | None = None,
        in_memory: bool = False,
        borrow: bool = False,
    ) -> None:
        """With `borrow`, strings of bytes may come as views of the mapped file, which is quicker for hashing them."""
        keep_freed_memory()
        self.store, self.split = store, split
        self._opener = FileOpener(store, cache, in_memory, borrow)
        self._shards = OpenShards(split, self._opener)
        # Nothing but its digest shows that a range read from a URL is of the dataset that was opened.
        self._check = check or self.is_far
        self._starts = np.cumsum([0] + [shard.count for shard in split.shards], dtype=np.int64)
        self._columns = {field.name: column for column, field in enumerate(split.fields)}
        self._atlas: Atlas | None = None
        self._suits_atlas = not self.is_far
        self._cold = not in_memory
        if in_memory:
            for position in range(len(split.shards)):
                self._read_shard(position, np.zeros(1, np.int64), split.fields, check=True)

    @property
    def is_cached(self) -> bool:
        return self._opener.cache is not None

    @property
    def is_far(self) -> bool:
        """Whether values may be read across a network, one range at a time."""
        cache = self._opener.cache
        return self.store.is_remote and not self._opener.in_memory and (cache is None or cache.limit is not None)

    @cached_property
    def sample_bytes(self) -> int:
        """About what a sample takes on disk."""
        return sum(file.size for shard in self.split.shards for file in shard.files) // self.split.count

    def close(self) -> None:
        self._shards.close()
        self._atlas = None

    def read(self, indices: Indices, fields: Sequence[Field]) -> list[Values]:
        """The stored values at `indices`, which must be in range and at least one."""
        before = hints.disk_reads()
        columns = self._steadily(indices, partial(self._read, np.ascontiguousarray(indices), fields))
        self._cold = hints.disk_reads() != before
        return columns

    def volume(self, index: int, field: Field) -> blocks.Volume | None:
        """A value that is read as it is sliced, if it has block digests."""
        indices = np.array([index])
        position = int(self.shard_positions(indices)[0])

        def find() -> blocks.Located | None:
            return blocks.find(self._shards[position], index - int(self._starts[position]), field)

        def attempt(slices: Sequence[slice]) -> Array:
            located = find()
            try:
                if located and first and located.shape == first.shape:
                    return located.read(slices, self._cold, self._check or self._opener.are_suspect)
            except blocks.MismatchError:
                pass
            # If the value is sound, it is the side file that is damaged.
            self._read_by_shard(indices, [field], check=True)
            name = blocks.blocks_name(self.split.shards[position].number, field)
            raise DamagedError(self.store.path(f"{self.split.slug}/{name}"), f"it does not match sample {index}")

        def read_part(slices: Sequence[slice]) -> Array:
            before = hints.disk_reads()
            part = self._steadily(indices, lambda _: self._guarded(position, attempt, slices))
            self._cold = hints.disk_reads() != before
            return part

        first = self._steadily(indices, lambda _: self._guarded(position, find))
        return first and blocks.Volume(first, read_part, lambda: self.read(indices, [field])[0][0])

    def check(self, indices: Indices) -> None:
        """Raise unless every value at `indices` matches its digest."""

        def attempt(era: object) -> None:
            atlas, fields = self._atlas_for(indices, self.split.fields, True, era), self.split.fields
            if atlas is None:
                self._read_by_shard(indices, fields, check=True)
            elif (wrong := self._with_atlas(atlas.wrong, indices, fields)) is not None:
                raise self._mismatch(indices, fields, wrong)

        self._steadily(indices, attempt)

    def digests(self, indices: Indices) -> Array:
        """The recorded digests at `indices`: a row per sample and a column per field."""

        def attempt(_: object) -> Array:
            groups, order = self._group(indices)
            parts = [
                self._guarded(at, lambda at, rows: self._shards[at].digests[rows], at, rows) for at, rows in groups
            ]
            return np.asarray(parts[0] if order is None else merged(parts, order)).view(np.uint64)

        return self._steadily(indices, attempt)

    def fingerprint(self, batches: Iterable[Indices]) -> str:
        fingerprint = Fingerprint(self.split.fields)
        for indices in batches:
            fingerprint.update(self.digests(indices).tobytes())
        return fingerprint.hexdigest()

    def shard_positions(self, indices: Indices) -> Array:
        """The position, in the split's list, of the shard that holds each of `indices`."""
        return self._starts.searchsorted(indices, side="right") - 1

    def data_path(self, position: int, field: Field) -> str:
        name = self._shards.kind.data_name(self.split.shards[position].number, field)
        return self.store.path(f"{self.split.slug}/{name}")

    def fetch_ahead(self, batches: Iterable[Indices], fields: Sequence[Field], stop: threading.Event) -> None:
        """Copy shards into the cache in the order in which `batches` will first need them."""
        cache = self._opener.cache
        waiting = set(range(len(self.split.shards))) if cache else set()
        for indices in batches:
            if not cache or not waiting:
                return
            for position in dict.fromkeys(self.shard_positions(indices).tolist()):
                if position in waiting:
                    waiting.remove(position)
                    paths = {self.data_path(position, field) for field in fields}
                    for entry in self.split.shards[position].files:
                        if stop.is_set():
                            return
                        if entry.is_side_file or self.store.path(entry.path) in paths:
                            cache.fetch(entry)

    def _positions(self, indices: Indices) -> set[int]:
        return {0} if len(self._starts) == 2 else set(self.shard_positions(indices).tolist())

    def _steadily(self, indices: Indices, attempt: Callable[[object], _T]) -> _T:
        """The outcome of an attempt during which none of its files changed. It is told the era that it runs in."""
        positions = partial(self._positions, indices)
        for _ in range(_ATTEMPTS):
            era = self._era()
            self._shards.drop_changed(positions)
            if self._era() != era:
                continue
            try:
                result = attempt(era)
            except DamagedError:
                self._shards.drop_changed(positions)
                if self._era() == era:
                    raise
                continue
            self._shards.drop_changed(positions)
            if self._era() == era:
                return result
        raise replaced(self.store.root)

    def _era(self) -> object:
        return self._shards.generation, self._opener.are_suspect

    def _read(self, indices: Indices, fields: Sequence[Field], era: object) -> list[Values]:
        check = self._check or self._opener.are_suspect
        atlas = self._atlas_for(indices, fields, check, era)
        if atlas is None:
            return self._read_by_shard(indices, fields, check)
        columns, wrong = self._with_atlas(partial(atlas.read, is_cold=self._cold), indices, fields)
        if wrong is not None:
            raise self._mismatch(indices, fields, wrong)
        return columns

    def _atlas_for(self, indices: Indices, fields: Sequence[Field], check: bool, era: object) -> Atlas | None:
        """One that covers the batch, if the kernels can read it. It closes no file, so it needs room for all."""
        if not kernels.compiled or not self._suits_atlas or self._shards.is_crowded:
            self._atlas = None
            return None
        atlas = self._atlas
        if atlas is None or atlas.era != era or atlas.check != check:
            atlas = self._atlas = Atlas(self.split, self._starts, self._shards.kind, check, era)
        missing = atlas.missing(partial(self._positions, indices), fields)
        if not missing:
            return atlas

        def place(position: int) -> bool:
            if not self._shards.is_crowded and not self._guarded(
                position, atlas.place, position, self._shards[position], fields
            ):
                self._suits_atlas = False
            return self._suits_atlas and not self._shards.is_crowded

        is_far = self.store.is_remote and len(missing) > 1
        if all(remote.concurrently(place, sorted(missing), pool="shards") if is_far else map(place, sorted(missing))):
            return atlas
        self._atlas = None
        return None

    def _with_atlas(self, read: Callable[..., _T], indices: Indices, fields: Sequence[Field]) -> _T:
        try:
            return read(indices, fields)
        except _SYMPTOMS as error:
            cause, row = error.args if isinstance(error, IndexError) and len(error.args) == 2 else (error, 0)
            raise self._explain(int(self.shard_positions(indices)[row]), ValueError(cause)) from None

    def _read_by_shard(self, indices: Indices, fields: Sequence[Field], check: bool) -> list[Values]:
        groups, order = self._group(indices)
        if self.store.is_remote and len(groups) > 1 and not all(self._shards.is_local(at) for at, _ in groups):
            parts = remote.concurrently(lambda group: self._read_shard(*group, fields, check), groups, pool="shards")
        else:
            if self._cold:
                hints.will_need(chain.from_iterable(self._extents(*group, fields) for group in groups))
            parts = [self._read_shard(position, local, fields, check) for position, local in groups]
        columns = parts[0] if order is None else [merged(column, order) for column in zip(*parts, strict=True)]
        if check:
            expected = np.asarray(columns.pop())
            for field, values in zip(fields, columns, strict=True):
                found, wanted = value_digests(values), expected[:, self._columns[field.name]]
                if found.tobytes() != wanted.tobytes():
                    raise self._mismatch(indices, [field], (found.view(np.int64) != wanted)[None])
        return columns

    def _group(self, indices: Indices) -> tuple[list[tuple[int, Indices]], Indices | None]:
        """Each shard's position and its own indices, and where in `indices` those come from."""
        if len(self._starts) == 2:
            return [(0, indices)], None
        order = indices.argsort()
        ordered = indices[order]
        bounds = ordered.searchsorted(self._starts)
        positions = np.flatnonzero(bounds[1:] != bounds[:-1])
        if len(positions) == 1:
            return [(int(positions[0]), indices - self._starts[positions[0]])], None
        firsts, ends = bounds[positions], bounds[positions + 1]
        local = ordered - self._starts[positions].repeat(ends - firsts)
        spans = zip(positions.tolist(), firsts.tolist(), ends.tolist(), strict=True)
        return [(position, local[first:end]) for position, first, end in spans], order

    def _extents(self, position: int, indices: Indices, fields: Sequence[Field]) -> list[Any]:
        return self._guarded(position, list, self._shards[position].reader.extents(indices, fields))

    def _read_shard(self, position: int, indices: Indices, fields: Sequence[Field], check: bool) -> list[Values]:
        """The values, followed by their recorded digests if they are to be checked."""
        try:
            shard = self._shards[position]
            columns = shard.reader.read(indices, fields)
            if check:
                columns.append(shard.digests[indices])
        except (DatasetError, *_SYMPTOMS) as error:
            raise self._explain(position, error) from None
        return columns

    def _guarded(self, position: int, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (DatasetError, *_SYMPTOMS) as error:
            raise self._explain(position, error) from None

    def _explain(self, position: int, error: Exception) -> Exception:
        if isinstance(error, DatasetError) and not isinstance(error, DamagedError | MissingError):
            return error
        self.store.expect_unchanged()
        if isinstance(error, DatasetError):
            return error
        shard = self.store.path(f"{self.split.slug}/{self.split.shards[position].number:05d}")
        return DamagedError(f"{shard}.*", f"the shard or its offsets are damaged ({error})")

    def _mismatch(self, indices: Indices, fields: Sequence[Field], wrong: Array) -> Exception:
        """`wrong` has a row for each field, and a column for each index."""
        column, row = np.argwhere(wrong)[0]
        field, index = fields[column], indices[row : row + 1]
        position = int(self.shard_positions(index)[0])
        cause = f"field {field.name!r} of sample {index[0]} in {self.split.name!r} does not match its digest"
        cache = self._opener.cache
        if cache:
            cause += f" (it was read through the cache; delete {cache.folder} to fetch it again)"
        return self._explain(position, DamagedError(self.data_path(position, field), cause))
