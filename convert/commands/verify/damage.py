"""Holding each file and each value of a dataset against its digest."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from convert.progress import Observer
from convert.publish.commit import in_transit, is_incidental
from convert.publish.manifest import read_skipped
from convert.publish.opening import is_read_only, open_destination
from convert.reports import Problem, VerifyReport, record
from convert.shards.plan import batch_size
from readers import kernels
from readers.digests import value_digests
from readers.errors import DamagedError, DatasetError, MissingError, StorageError
from readers.loading.machine import cores
from readers.loading.prefetch import prefetch
from readers.manifest import NAME, FileEntry, ShardEntry, SplitEntry
from readers.schema import Array, Field, Indices
from readers.shards import SplitReader
from readers.storage.mapped import MappedFile
from readers.storage.store import Store

# Beyond this many bad values in a shard, all of its samples are reported as one finding.
_MOST_IN_A_SHARD = 1000


def find_damage(store: Store, report: VerifyReport, observer: Observer) -> dict[str, Array]:
    """Add what is wrong to `report`. Returns, for each split with damage, which of its samples are affected."""
    manifest = store.manifest
    report.files = sum(1 for _ in manifest.all_files())
    report.samples = sum(split.count for split in manifest.splits)
    observer.begin("verifying", report.samples)
    _check_folder(store, report)

    readers = {split.name: SplitReader(store, split, check=False, borrow=True) for split in manifest.splits}
    checks = (
        _ShardCheck(readers[split.name], shard, int(first), observer)
        for split in manifest.splits
        for shard, first in zip(split.shards, np.cumsum([0] + [shard.count for shard in split.shards]), strict=False)
    )
    damaged: dict[str, Array] = {}
    # Threads hash the files ahead, which also brings them into memory. What needs the GIL stays here.
    for check in prefetch(_ShardCheck.check_files, checks, cores()):
        for problem in check.check_values():
            record(report, problem)
            if problem.split is not None and problem.index is not None:
                count = readers[problem.split].split.count
                damaged.setdefault(problem.split, np.zeros(count, bool))[
                    problem.index : problem.index + problem.count
                ] = True
    for split in manifest.splits if report.ok else ():
        if readers[split.name].fingerprint(_ranges(0, split.count, 1 << 16)) != split.fingerprint:
            record(report, Problem("different", "the fingerprint does not match the samples", NAME, split.name))
    return damaged


def _check_folder(store: Store, report: VerifyReport) -> None:
    """The files that belong to no shard, and those that should not be there."""
    for problem in filter(None, (_check_file(store, entry) for entry in store.manifest.files)):
        record(report, problem)
    if report.ok:
        report.skipped = len(read_skipped(store))
    try:
        for path in _extra_files(store):
            record(report, Problem("extra", "the manifest does not list this file", file=path))
    except OSError as error:
        record(report, Problem("unreadable", f"the folder cannot be listed: {error.strerror}", str(error.filename)))


def _ranges(first: int, count: int, size: int) -> Iterator[Indices]:
    return (np.arange(start, min(start + size, first + count)) for start in range(first, first + count, size))


def _extra_files(store: Store) -> list[str]:
    if is_read_only(store.root):
        return []
    listed = {NAME, *(file.path for file in store.manifest.all_files())}
    folder = open_destination(store.root)
    found = {path for path, _ in folder.files() if path not in listed and not is_incidental(path)}
    if found:
        found -= in_transit(folder)
    # A split's folder may be a link to another disk.
    return sorted(path for path in found if path not in {split.slug for split in store.manifest.splits})


def _matches_in_place(store: Store, entry: FileEntry) -> bool:
    """Hashes a map of the file, which saves copying it. Only the kernels survive a read that fails there."""
    if not kernels.compiled or store.is_remote:
        return False
    try:
        store.check_size(entry)
        file = MappedFile(store.path(entry.path), read_ahead=True)
        return f"{value_digests([file.buffer])[0]:016x}" == entry.digest
    except (DatasetError, IndexError):
        return False


def _check_file(store: Store, entry: FileEntry) -> Problem | None:
    kind = "unreadable"
    try:
        store.check_size(entry)
        kind = "different"
        store.check(entry)
    except MissingError:
        return Problem("missing", "the file is missing", entry.path)
    except DamagedError as error:
        return Problem(kind, error.cause, entry.path)
    except StorageError as error:
        if store.is_remote:
            raise  # a failing network says nothing of the data
        return Problem("unreadable", str(error), entry.path)
    return None


@dataclass
class _ShardCheck:
    reader: SplitReader
    shard: ShardEntry
    first: int
    observer: Observer
    files: list[Problem] = field(default_factory=list)
    found: list[Problem] = field(default_factory=list)
    is_sound: bool = False

    def check_files(self) -> "_ShardCheck":
        store = self.reader.store
        doubted = (entry for entry in self.shard.files if not _matches_in_place(store, entry))
        self.files = [problem for entry in doubted if (problem := _check_file(store, entry))]
        self.is_sound = bool(kernels.compiled) and not self.files and self._values_match()
        return self

    def _values_match(self) -> bool:
        """The quick way, which does not say what is wrong."""
        alone = replace(self.reader.split, shards=(self.shard,), count=self.shard.count)
        reader = SplitReader(self.reader.store, alone)
        try:
            for indices in _ranges(0, alone.count, 4 * batch_size(reader.sample_bytes)):
                reader.check(indices)
        except DamagedError:
            return False
        return True

    def check_values(self) -> list[Problem]:
        """All that is wrong with the shard."""
        if self.is_sound:
            self.observer.advance(self.shard.count)
            return []
        store, split, files = self.reader.store, self.reader.split, self.files
        lost = next((problem for problem in files if problem.kind != "different"), None)
        done = 0
        try:
            size = 4 * batch_size(self.reader.sample_bytes)
            for indices in () if lost else _ranges(self.first, self.shard.count, size):
                expected = self.reader.digests(indices)
                for column, item in enumerate(split.fields):
                    self._check(indices, item, expected[:, column])
                self.observer.advance(len(indices))
                done += len(indices)
                if len(self.found) > _MOST_IN_A_SHARD:
                    lost = Problem("different", f"over {_MOST_IN_A_SHARD} of their values are damaged")
                    break
        except DamagedError as error:
            lost = Problem("unreadable", error.cause, error.where.removeprefix(f"{store.root}/"))
        self.observer.advance(self.shard.count - done)
        self.reader.close()
        if lost:
            detail = f"shard {self.shard.number} cannot be used: {lost.detail}"
            return [*files, Problem(lost.kind, detail, lost.file, split.name, self.first, self.shard.count)]
        return files + self.found

    def _check(self, indices: Indices, item: Field, expected: Array) -> None:
        try:
            wrong = indices[value_digests(self.reader.read(indices, [item])[0]) != expected]
        except DamagedError as error:
            if len(indices) == 1:
                self._report("unreadable", error.cause, int(indices[0]), item)
            elif len(self.found) <= _MOST_IN_A_SHARD:
                half = len(indices) // 2
                self._check(indices[:half], item, expected[:half])
                self._check(indices[half:], item, expected[half:])
            return
        for index in wrong[: _MOST_IN_A_SHARD + 1].tolist():
            self._report("different", "the value does not match its digest", index, item)

    def _report(self, kind: str, detail: str, index: int, item: Field) -> None:
        reader = self.reader
        path = reader.data_path(int(reader.shard_positions(np.array([index]))[0]), item).removeprefix(
            f"{reader.store.root}/"
        )
        self.found.append(
            Problem(kind, detail, path, reader.split.name, index, key=key_at(reader, index), field=item.name)
        )


def key_field(split: SplitEntry) -> Field | None:
    return next((item for item in split.fields if item.name == "key" and item.kind == "text"), None)


def key_at(reader: SplitReader, index: int) -> str | None:
    """The sample's key, if it has one and that is not damaged."""
    item, indices = key_field(reader.split), np.array([index])
    with suppress(DamagedError):
        if item:
            keys = reader.read(indices, [item])[0]
            if value_digests(keys)[0] == reader.digests(indices)[0, reader.split.fields.index(item)]:
                return bytes(keys[0]).decode()
    return None
