"""Local copies of a dataset's files: checked, atomic, resumable, and fetched once however many processes ask."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from readers import manifest
from readers.digests import bytes_digest, file_digest
from readers.errors import DatasetError, StorageError, storage_error
from readers.manifest import FileEntry
from readers.storage.cache_room import PARTIAL, Room
from readers.storage.store import Store, expect_digest, read_blocks, replaced
from readers.storage.syncing import sync
from readers.text import format_size

_SPARE_BYTES = 64 << 20
# The usual 50 ms is many times what a small file takes.
_POLL_SECONDS = 0.005


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path).acquire(poll_interval=_POLL_SECONDS):
        yield


class Cache:
    """A folder of copies, with a subfolder for each dataset, named after its manifest's checksum.

    A file that another subfolder holds under the same digest is linked, so after an update only new files are fetched.

    Every epoch reads every shard, so evicting a dataset's own shards to stay under `limit` would only fetch them again.
    The files that fit are kept, and the rest are read where they are.
    """

    def __init__(self, store: Store, folder: str, limit: int | None = None, *, direct: bool = False) -> None:
        self._store, self._top, self.limit = store, Path(folder), limit
        present = _checksum_in(self._top)
        self._staged = present == store.manifest.checksum
        if present and not self._staged and not direct:
            raise DatasetError(f"{folder}: holds another dataset, so it cannot be a cache. Name another folder.")
        self.folder = self._top if direct or self._staged else self._top / f"dsferry-{store.manifest.checksum}"
        self._work = self.folder / manifest.WORK_FOLDER
        self._no_room: set[str] = set()
        self._room = None if limit is None else Room(self._top, self.folder, limit)

    def fetch(self, entry: FileEntry) -> str | None:
        """The path of a whole local copy of `entry`, or None if the size limit leaves no room for one."""
        path = self.folder / entry.path
        try:
            with suppress(OSError):  # a copy that is already whole may be read-only
                os.utime(self.folder)
            if not _has_size(path, entry.size):
                if entry.path in self._no_room:
                    return None
                with _locked(self._work_path(entry, ".lock")):
                    if not (_has_size(path, entry.size) or self._link(entry, path) or self._copy(entry, path)):
                        self._no_room.add(entry.path)
                        return None
                    (self._work / _marker(entry)).write_text(entry.path)
        except OSError as error:
            # Never a MissingError, which would be taken for a missing file of the dataset.
            cause = storage_error(str(error.filename or path), error)
            raise StorageError(f"{cause}. Local copies need a folder that can be written to.") from None
        return str(path)

    def expect_unchanged(self) -> None:
        """A staged copy is a dataset in its own right, and so can be replaced."""
        if self._staged and _checksum_in(self._top) != self._store.manifest.checksum:
            raise replaced(str(self._top))

    def _work_path(self, entry: FileEntry, suffix: str) -> Path:
        return self._work / (entry.path.replace("/", "+") + suffix)

    def _link(self, entry: FileEntry, path: Path) -> bool:
        """Share another dataset's copy of the same bytes. It is checked, since that copy may have been damaged."""
        for marker in self._top.glob(f"dsferry-*/{manifest.WORK_FOLDER}/{_marker(entry)}"):
            with suppress(OSError):  # it was evicted meanwhile, or the file system has no links
                copy = marker.parents[1] / marker.read_text()
                if _has_size(copy, entry.size) and file_digest(copy) == entry.digest:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    os.link(copy, path)
                    return True
        return False

    def _copy(self, entry: FileEntry, path: Path) -> bool:
        # The name holds the final size, so that others count the whole of a copy in progress against the limit.
        partial = self._work_path(entry, f".{entry.size}{PARTIAL}")
        if not self._reserve(entry, partial):
            return False
        self._store.check_size(entry)
        origin = self._store.path(entry.path)
        resumed = partial.stat().st_size
        digest = _append(origin, partial, entry.size)
        if digest != entry.digest and resumed:
            partial.write_bytes(b"")
            digest = _append(origin, partial, entry.size)
        if digest != entry.digest:
            partial.unlink()
        expect_digest(origin, digest, entry)
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(partial, path)
        return True

    def _reserve(self, entry: FileEntry, partial: Path) -> bool:
        if self._room and not partial.exists():
            with _locked(self._top / ".dsferry.lock"):
                if not self._room.take(entry.size):
                    return False
                partial.touch()
        partial.touch()
        self.expect_room(entry.size - partial.stat().st_size, entry.path)
        return True

    def expect_room(self, size: int, what: str) -> None:
        free = shutil.disk_usage(self.folder).free
        if size > 0 and free < size + _SPARE_BYTES:
            raise StorageError(
                f"{self._top}: {format_size(free)} is free, too little for {what} ({format_size(size)}). "
                "Free some space, choose another folder, or open the dataset with cache= and cache_limit=."
            )


def _append(origin: str, partial: Path, size: int) -> str:
    with partial.open("ab") as file:
        file.writelines(read_blocks(origin, file.tell(), size))
        file.flush()
        sync(file.fileno())
    return file_digest(partial)


def _has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


def _marker(entry: FileEntry) -> str:
    """The file, in a copy's work folder, that holds the path of the file with this digest."""
    return f"{bytes_digest(entry.digest.encode())}.at"  # hashed again, since a manifest's text is no safe name


def _checksum_in(folder: Path) -> str | None:
    path = folder / manifest.NAME
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return manifest.stated_checksum(file.readline(64))
