"""The shards of a split that are open, and noticing when their files change."""

import time
from collections.abc import Callable
from functools import cached_property

from readers.digests import SEAL_BYTES
from readers.errors import DamagedError, MissingError
from readers.formats import FORMATS
from readers.formats.base import Shard, ShardReader
from readers.manifest import FileEntry, ShardEntry, SplitEntry, digests_path
from readers.storage import watch
from readers.storage.cache import Cache
from readers.storage.files import BufferFile, File, Window
from readers.storage.mapped import MappedFile
from readers.storage.store import Store


class OpenShard:
    """A shard's reader and the files that it has opened so far."""

    def __init__(self, split: SplitEntry, entry: ShardEntry, kind: type[ShardReader], opener: "FileOpener") -> None:
        self.files: dict[str, File] = {}
        self._split, self._entry = split, entry
        self._open = _by_name(split.slug, entry, opener, self.files)
        self.reader = kind(Shard(entry.number, entry.count, split.fields, entry.layout, self._open))

    def lists(self, name: str) -> bool:
        """Whether the manifest gives the shard a file of that name."""
        return any(file.path == f"{self._split.slug}/{name}" for file in self._entry.files)

    @cached_property
    def digests_file(self) -> File:
        file = self._open(digests_path(self._split.slug, self._entry.number).partition("/")[2])
        if file.slices([file.size - SEAL_BYTES], [SEAL_BYTES])[0].hex() != self._entry.seal:
            raise DamagedError(file.name, "the file is damaged or belongs to another shard")
        return file

    @cached_property
    def digests(self) -> Window:
        return self.digests_file.table(len(self._split.fields))


def _by_name(slug: str, shard: ShardEntry, opener: "FileOpener", opened: dict[str, File]) -> Callable[[str], File]:
    # A function, not a method: with no reference cycle, a shard's files are unmapped as soon as it is dropped.
    def open_file(name: str) -> File:
        if name not in opened:
            entry = next((file for file in shard.files if file.path == f"{slug}/{name}"), None)
            if entry is None:
                raise DamagedError(opener.store.root, f"the manifest does not list {slug}/{name}")
            opened.setdefault(name, opener.open(entry))
        return opened[name]

    return open_file


class FileOpener:
    """Opens a dataset's files: from memory, the cache or the dataset itself.

    With `borrow`, strings of bytes may come as views of the mapped file, which is quicker for hashing them.
    """

    def __init__(self, store: Store, cache: Cache | None, in_memory: bool, borrow: bool) -> None:
        self.store, self.cache, self.in_memory, self._borrow = store, cache, in_memory, borrow
        # Whether a file has been written to since the dataset was opened. Then only its digests can vouch for it.
        self.are_suspect = False
        self.are_watched = True
        self._began = time.time_ns()

    def open(self, entry: FileEntry) -> File:
        file = self._open(entry)
        if isinstance(file, MappedFile):
            self.are_watched = self.are_watched and file.is_watched
        return file

    def _open(self, entry: FileEntry) -> File:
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
            # Publishing withdraws the old manifest first. A plain copy may not, so the file's own time counts too.
            self.store.expect_unchanged()
        if isinstance(file, MappedFile) and file.changed_at > self._began:
            self.are_suspect = True
        if self._borrow and isinstance(file, BufferFile):
            file.buffer = memoryview(file.buffer).cast("B")
        return file


class OpenShards:
    """By position in the split. Safe across threads and forks: it holds read-only maps and no lock.

    `generation` is replaced before a changed shard is dropped. What was read in an earlier one cannot be trusted.
    """

    def __init__(self, split: SplitEntry, opener: FileOpener) -> None:
        self.kind = FORMATS[opener.store.manifest.format].reader()
        self.generation = object()
        # Whether shards have had to be closed to make room for others.
        self.is_crowded = False
        self._split, self._opener = split, opener
        self._open: dict[int, OpenShard] = {}
        # The count of changes when it was last looked at, and the shards that have not been looked at since.
        self._doubted: tuple[int, set[int]] = (watch.changes(), set())

    def __getitem__(self, position: int) -> OpenShard:
        if shard := self._open.get(position):
            return shard
        if not self._opener.in_memory and self._opener.store.crowded():
            self.is_crowded = True
            for old in list(self._open)[: len(self._open) // 8 + 1]:
                self._open.pop(old, None)
        shard = OpenShard(self._split, self._split.shards[position], self.kind, self._opener)
        return self._open.setdefault(position, shard)

    def close(self) -> None:
        self._open, self.is_crowded = {}, False

    def is_local(self, position: int) -> bool:
        shard = self._open.get(position)
        return bool(shard and shard.files and all(file.is_local for file in tuple(shard.files.values())))

    def drop_changed(self, positions: Callable[[], set[int]]) -> None:
        """Close those of the shards whose files are no longer as they were opened. Usually none is in doubt."""
        changes, (seen, doubted) = watch.changes(), self._doubted
        if changes != seen:
            doubted = set(self._open)
            self._doubted = (changes, doubted)
        if self._opener.are_watched and not doubted:
            return
        for position in positions() & doubted if self._opener.are_watched else positions():
            files = tuple(shard.files.values()) if (shard := self._open.get(position)) else ()
            if not all(file.intact() for file in files):
                self._opener.are_suspect = True
                self.generation = object()
                self._open.pop(position, None)
            elif not all(file.is_watched for file in files):
                self._opener.are_watched = False
            doubted.discard(position)
