"""The folder or URL that a dataset is written to, behind the few operations that publishing needs."""

import errno
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from convert.publish import lease
from readers.errors import DatasetError, MissingError, StorageError
from readers.manifest import WORK_FOLDER
from readers.storage import syncing
from readers.storage.store import read_blocks, size_of

LOCK = f"{WORK_FOLDER}/lock"
TEMPORARY = f"{WORK_FOLDER}/tmp"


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

    def expect_locked(self) -> None:  # noqa: B027
        """Raise if the lock that was taken has since been lost."""

    def expect_replaceable(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Raise if another program keeps any of the files from being replaced or deleted."""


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
        temporary = self._made_room_for(f"{TEMPORARY}/{os.urandom(8).hex()}")
        with open(temporary, "xb") as file:
            file.write(data)
            if durable:
                file.flush()
                syncing.sync(file.fileno())
        os.replace(temporary, self._made_room_for(path))
        if durable:
            self.sync([path])

    def put(self, file: Path, path: str) -> None:
        with file.open("r+b") as opened:
            syncing.sync(opened.fileno())
        os.replace(file, self._made_room_for(path))

    def move(self, pairs: list[tuple[str, str]]) -> None:
        for old, new in pairs:
            os.replace(self.location(old), self._made_room_for(new))
        self.sync(path for pair in pairs for path in pair)

    def copy(self, pairs: list[tuple[str, str]]) -> None:
        for old, new in pairs:
            temporary = self._made_room_for(f"{TEMPORARY}/{os.urandom(8).hex()}")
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
                syncing.sync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
                    raise
            finally:
                os.close(descriptor)

    def expect_replaceable(self, paths: Iterable[str]) -> None:
        for location in map(self.location, paths if sys.platform == "win32" else ()):
            try:
                with suppress(FileNotFoundError):
                    os.rename(location, location)  # Windows refuses even this while the file is open
            except PermissionError:
                raise StorageError(f"{location}: a program has this file open, so it cannot be replaced") from None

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
