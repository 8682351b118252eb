"""The folder or URL that a dataset is written to, behind the few operations that publishing needs."""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from convert.publish import lease
from readers.errors import DatasetError, MissingError
from readers.manifest import WORK_FOLDER
from readers.storage import remote
from readers.storage.store import read_blocks, size_of
from readers.storage.urls import is_url, locate, redact

LOCK = f"{WORK_FOLDER}/lock"


class Destination(ABC):
    """Paths are relative to `root`. It pickles as that alone."""

    def __init__(self, root: str) -> None:
        self.root = root

    def location(self, path: str) -> str:
        return f"{self.root}/{path}"

    def size(self, path: str) -> int | None:
        try:
            return size_of(self.location(path))
        except MissingError:
            return None

    def read(self, path: str) -> bytes | None:
        size = self.size(path)
        return None if size is None else b"".join(read_blocks(self.location(path), 0, size))

    @abstractmethod
    def files(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """The path and size of everything under `folder`."""

    @abstractmethod
    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """Replace the file in one step."""

    @abstractmethod
    def put(self, file: Path, path: str) -> None:
        """Move a local file here, with its bytes safely stored."""

    @abstractmethod
    def move(self, pairs: list[tuple[str, str]]) -> None:
        """Rename each first path to its second, durably."""

    @abstractmethod
    def copy(self, pairs: list[tuple[str, str]]) -> None:
        """Give each first path's bytes to its second too, where possible without moving them."""

    @abstractmethod
    def delete(self, paths: list[str]) -> None:
        """Delete those of the files that exist."""

    @abstractmethod
    def clear(self, folder: str) -> None:
        """Delete one of our work folders and all in it."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Exclude other writers. On leaving, take away the lock and any folder that was made only to hold it."""

    def sync(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Make the files' names survive a power cut."""


def open_destination(location: str | os.PathLike[str]) -> Destination:
    root = locate(location)
    if redact(root) != root or root.lower().startswith(("http://", "https://")):
        raise DatasetError(f"{redact(root)}: a destination cannot be an HTTP URL or hold credentials.")
    if not is_url(root) and os.path.lexists(root) and not os.path.isdir(root):
        raise DatasetError(f"{root}: the destination is a file. Name a new or empty folder.")
    return RemoteDestination(root) if is_url(root) else LocalDestination(root)


class LocalDestination(Destination):
    def files(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with suppress(FileNotFoundError), os.scandir(self.location(folder)) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}".lstrip("/")
                if not entry.is_dir(follow_symlinks=False):
                    yield path, entry.stat(follow_symlinks=False).st_size
                elif entry.name != "lost+found":
                    yield from self.files(path)

    def _made_room_for(self, path: str) -> str:
        os.makedirs(os.path.dirname(self.location(path)), exist_ok=True)
        return self.location(path)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        temporary = self._made_room_for(f"{WORK_FOLDER}/tmp/{os.urandom(8).hex()}")
        with open(temporary, "xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, self._made_room_for(path))
        if durable:
            self.sync([path])

    def put(self, file: Path, path: str) -> None:
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
        os.replace(file, self._made_room_for(path))

    def move(self, pairs: list[tuple[str, str]]) -> None:
        for old, new in pairs:
            os.replace(self.location(old), self._made_room_for(new))
        self.sync(path for pair in pairs for path in pair)

    def copy(self, pairs: list[tuple[str, str]]) -> None:
        for old, new in pairs:
            temporary = self._made_room_for(f"{WORK_FOLDER}/tmp/{os.urandom(8).hex()}")
            try:
                os.link(self.location(old), temporary)
            except OSError:  # not every file system has links
                shutil.copyfile(self.location(old), temporary)
            self.put(Path(temporary), new)

    def sync(self, paths: Iterable[str]) -> None:
        if os.name != "posix":
            return
        for folder in {parent for path in paths for parent in Path(path).parents}:
            descriptor = os.open(self.location(str(folder)), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
                    raise
            finally:
                os.close(descriptor)

    def delete(self, paths: list[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(self.location(path))
        for folder in sorted({parent for path in paths for parent in Path(path).parents[:-1]}, reverse=True):
            with suppress(OSError):
                os.rmdir(self.location(str(folder)))

    def clear(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.location(folder))

    @contextmanager
    def lock(self) -> Iterator[None]:
        import filelock

        path = Path(self.location(LOCK))
        made = [path.parent] + [folder for folder in path.parents[1:] if not folder.exists()]
        if path.parent.is_symlink():
            raise DatasetError(f"{path.parent}: is a link, which dsferry did not make. Remove it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        for folder in made[1:]:
            LocalDestination(str(folder.parent)).sync([folder.name])
        lock = filelock.FileLock(path, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise lease.busy(self.root) from None
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            lock.release()
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()


class RemoteDestination(Destination):
    def files(self, folder: str = "") -> Iterator[tuple[str, int]]:
        def find(filesystem: Any, path: str) -> list[tuple[str, int]]:
            found = filesystem.find(path, detail=True).items()
            inside = [(name[len(path) :].lstrip("/"), info["size"]) for name, info in found if not name.endswith("/")]
            return [(f"{folder}/{name}".lstrip("/"), size) for name, size in inside]

        with suppress(MissingError):
            yield from remote.call(self.location(folder).rstrip("/"), find)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        remote.call(self.location(path), lambda filesystem, key: _parent_made(filesystem, key).pipe_file(key, data))

    def create(self, path: str, data: bytes) -> None:
        remote.call(self.location(path), lambda fs, key: _parent_made(fs, key).pipe_file(key, data, mode="create"))

    def put(self, file: Path, path: str) -> None:
        def upload(filesystem: Any, key: str) -> None:
            # By default s3fs holds up to 500 MiB of a file in memory.
            parts = {"chunksize": max(8 << 20, size // 9000), "max_concurrency": 8} if _is_s3(filesystem) else {}
            _parent_made(filesystem, key).put_file(str(file), key, **parts)
            if (stored := filesystem.info(key)["size"]) != size:
                raise OSError(f"{stored} of {size} bytes arrived")

        size = file.stat().st_size
        remote.call(self.location(path), upload)
        file.unlink()

    def move(self, pairs: list[tuple[str, str]]) -> None:
        self.copy(pairs)
        self.delete([old for old, _ in pairs])

    def copy(self, pairs: list[tuple[str, str]]) -> None:
        def copy_one(pair: tuple[str, str]) -> None:
            def run(filesystem: Any, key: str) -> None:
                _parent_made(filesystem, key).cp_file(filesystem._strip_protocol(self.location(pair[0])), key)

            remote.call(self.location(pair[1]), run)

        remote.concurrently(copy_one, pairs)

    def delete(self, paths: list[str]) -> None:
        def delete_one(path: str) -> None:
            with suppress(MissingError):
                remote.call(self.location(path), lambda filesystem, key: filesystem.rm_file(key))

        remote.concurrently(delete_one, paths)

    def clear(self, folder: str) -> None:
        self.delete([path for path, _ in self.files(folder)])

    def lock(self) -> AbstractContextManager[None]:
        return lease.held(self, LOCK)


def _is_s3(filesystem: Any) -> bool:
    return "s3" in filesystem.protocol


def _parent_made(filesystem: Any, key: str) -> Any:
    # On object stores there are no folders to make, and trying would create a mistyped bucket.
    if not filesystem.async_impl:
        filesystem.makedirs(key.rpartition("/")[0], exist_ok=True)
    return filesystem
