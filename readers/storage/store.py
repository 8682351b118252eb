"""A dataset's root, local or remote, pinned to the manifest that was there when it was opened."""

import os
import weakref
from collections.abc import Iterator
from functools import lru_cache

from readers import limits, manifest
from readers.digests import BLOCK_BYTES, blocks_digest, bytes_digest, file_digest
from readers.errors import DamagedError, DatasetError, MissingError, storage_error
from readers.manifest import FileEntry, Manifest
from readers.storage import mapped, remote
from readers.storage.files import BufferFile, File
from readers.storage.urls import is_url, locate, redact
from readers.text import format_size

# Remote files up to this size are fetched once and kept, as are all side files.
_SMALL_REMOTE = 1 << 20
_MOST_HELD = 512 << 20


def size_of(location: str) -> int:
    if is_url(location):
        return remote.size_of(location)
    try:
        return os.stat(location).st_size
    except OSError as error:
        raise storage_error(location, error) from None


def read_blocks(location: str, start: int, size: int) -> Iterator[bytes]:
    """The file from `start` to `size`, or to its end if that comes first."""
    if is_url(location):
        yield from remote.read_blocks(location, start, size)
        return
    try:
        with open(location, "rb", buffering=0) as file:
            file.seek(start)
            while start < size and (block := file.read(min(BLOCK_BYTES, size - start))):
                start += len(block)
                yield block
    except OSError as error:
        raise storage_error(location, error) from None


def read_manifest_bytes(location: str) -> bytes:
    size = size_of(location)
    if size > limits.MANIFEST_BYTES:
        raise DamagedError(location, f"the manifest is over the limit of {format_size(limits.MANIFEST_BYTES)}")
    return b"".join(read_blocks(location, 0, size))


# Opening each split of a large dataset, and again in each worker, parses the manifest once.
_parse = lru_cache(maxsize=2)(manifest.parse)


class Store:
    def __init__(self, location: str | os.PathLike[str], checksum: str | None = None) -> None:
        """With a `checksum`, the dataset as it was under that manifest. It may only have been added to since."""
        self.root = locate(location)
        if redact(self.root) != self.root:
            raise DatasetError(
                f"{redact(self.root)}: a dataset's URL cannot hold credentials or a query, since it is logged and "
                "pickled. Put them in the environment or in fsspec's configuration."
            )
        self.is_remote = is_url(self.root)
        if self.is_remote and checksum:  # it has been opened before
            remote.expect_answers(self.root)
        self._manifest_path = self.path(manifest.NAME)
        self._seen = self._manifest_status()
        try:
            self.manifest: Manifest = _parse(read_manifest_bytes(self._manifest_path), self._manifest_path)
        except MissingError:
            raise MissingError(f"{self.root}: {self._why_absent()}") from None
        self._held: weakref.WeakSet[File] = weakref.WeakSet()
        if checksum not in (None, self.manifest.checksum):
            entry = self._earlier(self.manifest, str(checksum))
            self.manifest = _parse(self.load(entry).buffer, self._manifest_path)

    def _earlier(self, current: Manifest, checksum: str) -> FileEntry:
        for entry in current.files:
            if entry.path == manifest.earlier_path(checksum):
                return entry
        raise replaced(self.root)

    def _why_absent(self) -> str:
        try:
            size_of(self.path(f"{manifest.WORK_FOLDER}/job.json"))
        except MissingError:
            if not self.is_remote and not os.path.exists(self.root):
                return "no such folder. Check the path."
            return f"not a converted dataset: it has no {manifest.NAME}. Make one with `dsferry convert`."
        return "this dataset is not finished. If the command that was writing it has stopped, run it again."

    def path(self, relative: str) -> str:
        return f"{self.root}/{relative}"

    def open(self, entry: FileEntry) -> File:
        if not self.is_remote:
            return self.map(self.path(entry.path), entry)
        if entry.is_side_file or entry.size <= _SMALL_REMOTE:
            file = self.load(entry)
            self._held.add(file)
            return file
        self.check_size(entry)
        return remote.RemoteFile(self.path(entry.path), entry.size)

    @staticmethod
    def map(path: str, entry: FileEntry) -> File:
        # Side files are small and all of each is wanted in time, so there read-ahead helps.
        file = mapped.MappedFile(path, read_ahead=entry.is_side_file)
        _expect_size(path, file.size, entry)
        return file

    def load(self, entry: FileEntry, copy: str | None = None) -> BufferFile:
        """The whole file, or its local `copy`, in memory and checked."""
        path = copy or self.path(entry.path)
        _expect_size(path, size_of(path), entry)
        data = b"".join(read_blocks(path, 0, entry.size))
        expect_digest(path, bytes_digest(data), entry)
        return BufferFile(path, data)

    def check_size(self, entry: FileEntry) -> None:
        _expect_size(self.path(entry.path), size_of(self.path(entry.path)), entry)

    def check(self, entry: FileEntry) -> None:
        """Raise unless the file has the size and digest of `entry`."""
        self.check_size(entry)
        path = self.path(entry.path)
        try:
            digest = blocks_digest(read_blocks(path, 0, entry.size)) if self.is_remote else file_digest(path)
        except OSError as error:
            raise storage_error(path, error) from None
        expect_digest(path, digest, entry)

    def crowded(self) -> bool:
        """Whether so many files are open that some should be let go."""
        return mapped.crowded() or sum(file.size for file in list(self._held)) > _MOST_HELD

    def _manifest_status(self) -> tuple[int, int, int] | None:
        try:
            status = None if self.is_remote else os.stat(self._manifest_path)
        except OSError:
            return None
        return status and (status.st_ino, status.st_size, status.st_ctime_ns)

    def expect_unchanged(self) -> None:
        """Raise unless the manifest is the one that was opened, or follows from it by updates that only added."""
        status = self._manifest_status()
        if status is not None and status == self._seen:
            return
        try:
            data = read_manifest_bytes(self._manifest_path)
            if manifest.checksum_of(data) != self.manifest.checksum:
                self._earlier(_parse(data, self._manifest_path), self.manifest.checksum)
        except (MissingError, DamagedError):
            raise replaced(self.root) from None
        self._seen = status


def replaced(root: str) -> DatasetError:
    return DatasetError(f"{root}: the dataset was replaced or removed after it was opened. Open it again.")


def _expect_size(path: str, size: int, entry: FileEntry) -> None:
    if size != entry.size:
        raise DamagedError(path, f"the file has {size:,} bytes, but {entry.size:,} were written")


def expect_digest(path: str, digest: str, entry: FileEntry) -> None:
    if digest != entry.digest:
        raise DamagedError(path, "the file does not match its digest")
