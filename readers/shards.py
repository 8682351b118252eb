"""Reading one split's stored values across its shards, and holding each against its digest."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from readers.digests import SEAL_BYTES, Fingerprint, value_digests
from readers.errors import DamagedError, DatasetError, MissingError
from readers.formats import FORMATS
from readers.formats.base import Shard, ShardReader
from readers.manifest import FileEntry, ShardEntry, SplitEntry, digests_path
from readers.schema import Array, Field, Indices, Values
from readers.storage import hints, remote
from readers.storage.cache import Cache
from readers.storage.files import BufferFile, File, Window
from readers.storage.mapped import keep_freed_memory
from readers.storage.store import Store

# What numpy and the parsers raise when an offset or a stored number makes no sense.
_SYMPTOMS = (IndexError, ValueError, OverflowError, MemoryError)


class _OpenShard:
    """A shard's reader and the files that it has opened so far."""

    def __init__(self, split: SplitEntry, entry: ShardEntry, kind: type[ShardReader], files: "_Files") -> None:
        self.files: dict[str, File] = {}
        self._split, self._entry = split, entry
        self._open = _opener(split.slug, entry, files, self.files)
        self.reader = kind(Shard(entry.number, entry.count, split.fields, entry.layout, self._open))

    @cached_property
    def digests(self) -> Window:
        file = self._open(digests_path(self._split.slug, self._entry.number).partition("/")[2])
        if file.slices([file.size - SEAL_BYTES], [SEAL_BYTES])[0].hex() != self._entry.seal:
            raise DamagedError(file.name, "the file is damaged or belongs to another shard")
        return file.table(len(self._split.fields))


def _opener(slug: str, shard: ShardEntry, files: "_Files", opened: dict[str, File]) -> Callable[[str], File]:
    # A function, not a method: with no reference cycle, a shard's files are unmapped as soon as it is dropped.
    def open_file(name: str) -> File:
        if name not in opened:
            entry = next((file for file in shard.files if file.path == f"{slug}/{name}"), None)
            if entry is None:
                raise DamagedError(files.store.root, f"the manifest does not list {slug}/{name}")
            opened.setdefault(name, files.open(entry))
        return opened[name]

    return open_file


class _Files:
    """Opens a dataset's files: from memory, the cache or the dataset itself."""

    def __init__(self, store: Store, cache: Cache | None, in_memory: bool, borrow: bool) -> None:
        self.store, self.cache, self.in_memory, self._borrow = store, cache, in_memory, borrow

    def open(self, entry: FileEntry) -> File:
        try:
            copy = self.cache.fetch(entry) if self.cache else None
            if self.in_memory:
                return self.store.load(entry, copy)
            if copy and self.cache:
                file = self.store.map(copy, entry)
                self.cache.expect_unchanged()
                return file
            file = self.store.open(entry)
        except MissingError:
            raise DamagedError(self.store.path(entry.path), "the file is missing") from None
        if not self.store.is_remote:
            # Publishing withdraws the old manifest first, so if it is still there, this file belongs to it.
            self.store.expect_unchanged()
        if self._borrow and isinstance(file, BufferFile):
            file.buffer = memoryview(file.buffer).cast("B")
        return file


class SplitReader:
    """Safe across threads and forks: it holds read-only maps and takes no lock."""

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
        self._files = _Files(store, cache, in_memory, borrow)
        self._kind = FORMATS[store.manifest.format].reader()
        # Nothing but its digest shows that a range read from a URL is of the dataset that was opened.
        self._check = check or self.is_far
        self._starts = np.cumsum([0] + [shard.count for shard in split.shards])
        self._columns = {field.name: column for column, field in enumerate(split.fields)}
        self._shards: dict[int, _OpenShard] = {}
        self._cold = True
        if in_memory:
            for position in range(len(split.shards)):
                self._guarded(position, self._shard(position).reader.read, np.zeros(1, np.int64), split.fields)
                self._guarded(position, getattr, self._shard(position), "digests")

    @property
    def is_cached(self) -> bool:
        return self._files.cache is not None

    @property
    def is_far(self) -> bool:
        """Whether values may be read across a network, one range at a time."""
        cache = self._files.cache
        return self.store.is_remote and not self._files.in_memory and (cache is None or cache.limit is not None)

    @cached_property
    def sample_bytes(self) -> int:
        """About what a sample takes on disk."""
        return sum(file.size for shard in self.split.shards for file in shard.files) // self.split.count

    def close(self) -> None:
        self._shards = {}

    def read(self, indices: Indices, fields: Sequence[Field]) -> list[Values]:
        """The stored values at `indices`, which must be in range and at least one."""
        groups, order = self._group(indices)
        before = hints.disk_reads()
        if self.store.is_remote and len(groups) > 1 and not self._is_local(groups):
            parts = remote.concurrently(lambda group: self._read_shard(*group, fields), groups, pool="shards")
        else:
            if self._cold:
                hints.will_need(chain.from_iterable(self._extents(*group, fields) for group in groups))
            parts = [self._read_shard(position, local, fields) for position, local in groups]
        self._cold = hints.disk_reads() != before
        columns = parts[0] if order is None else [_merge(column, order) for column in zip(*parts, strict=True)]
        if self._check:
            expected = np.asarray(columns.pop())
            for field, values in zip(fields, columns, strict=True):
                if value_digests(values).tobytes() != expected[:, self._columns[field.name]].tobytes():
                    raise self._mismatch(indices, field, values, expected)
        return columns

    def digests(self, indices: Indices) -> Array:
        """The recorded digests at `indices`: a row per sample and a column per field."""
        groups, order = self._group(indices)
        parts = [self._guarded(at, lambda at, rows: self._shard(at).digests[rows], at, rows) for at, rows in groups]
        return np.asarray(parts[0] if order is None else _merge(parts, order)).view(np.uint64)

    def fingerprint(self, batches: Iterable[Indices]) -> str:
        fingerprint = Fingerprint(self.split.fields)
        for indices in batches:
            fingerprint.update(self.digests(indices).tobytes())
        return fingerprint.hexdigest()

    def shard_positions(self, indices: Indices) -> Array:
        """The position, in the split's list, of the shard that holds each of `indices`."""
        return self._starts.searchsorted(indices, side="right") - 1

    def data_path(self, position: int, field: Field) -> str:
        name = self._kind.data_name(self.split.shards[position].number, field)
        return self.store.path(f"{self.split.slug}/{name}")

    def fetch_ahead(self, batches: Iterable[Indices], fields: Sequence[Field], stop: threading.Event) -> None:
        """Copy shards into the cache in the order in which `batches` will first need them."""
        cache = self._files.cache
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

    def _is_local(self, groups: list[tuple[int, Indices]]) -> bool:
        shards = [self._shards.get(position) for position, _ in groups]
        return all(shard and shard.files and all(f.is_local for f in tuple(shard.files.values())) for shard in shards)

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

    def _shard(self, position: int) -> _OpenShard:
        shard = self._shards.get(position)
        if shard is not None:
            for file in tuple(shard.files.values()):
                if not file.intact():
                    break
            else:
                return shard
        if not self._files.in_memory and self.store.crowded():
            for old in list(self._shards)[: len(self._shards) // 8 + 1]:
                self._shards.pop(old, None)
        shard = _OpenShard(self.split, self.split.shards[position], self._kind, self._files)
        self._shards[position] = shard
        return shard

    def _extents(self, position: int, indices: Indices, fields: Sequence[Field]) -> list[Any]:
        return self._guarded(position, list, self._shard(position).reader.extents(indices, fields))

    def _read_shard(self, position: int, indices: Indices, fields: Sequence[Field]) -> list[Values]:
        """The values, followed by their recorded digests if they are to be checked."""
        try:
            shard = self._shard(position)
            columns = shard.reader.read(indices, fields)
            if self._check:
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

    def _mismatch(self, indices: Indices, field: Field, values: Values, expected: Array) -> Exception:
        wrong = value_digests(values).view(np.int64) != expected[:, self._columns[field.name]]
        index = indices[wrong][:1]
        position = int(self.shard_positions(index)[0])
        cause = f"field {field.name!r} of sample {index[0]} in {self.split.name!r} does not match its digest"
        cache = self._files.cache
        if cache:
            cause += f" (it was read through the cache; delete {cache.folder} to fetch it again)"
        return self._explain(position, DamagedError(self.data_path(position, field), cause))


def _merge(parts: Sequence[Any], order: Indices) -> Values:
    """Put values that were read shard by shard back in the order in which they were asked for."""
    if isinstance(parts[0], list):
        values = np.empty(len(order), object)
        values[order] = np.fromiter(chain.from_iterable(parts), object, len(order))
        return values.tolist()
    merged = np.empty((len(order), *parts[0].shape[1:]), parts[0].dtype)
    if merged.nbytes < 1 << 16:
        merged[order] = np.concatenate(parts)
        return merged
    first = 0
    for part in parts:
        merged[order[first : first + len(part)]] = part
        first += len(part)
    return merged
