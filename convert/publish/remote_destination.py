"""Destinations at URLs: stores of objects, and file servers."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from convert.publish import lease
from convert.publish.destination import LOCK, TEMPORARY, Destination
from readers.errors import MissingError
from readers.storage import remote
from readers.storage.store import read_blocks, size_of


class RemoteDestination(Destination):
    """A write appears whole, and a move is a copy by the server and a delete."""

    def files(self, folder: str = "") -> Iterator[tuple[str, int]]:
        with suppress(MissingError):
            found = remote.call(self.location(folder).rstrip("/"), lambda service, path: list(service.files(path)))
            yield from ((f"{folder}/{name}".lstrip("/"), size) for name, size in found)

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        remote.call(self.location(path), lambda service, key: service.write(key, data))

    def create(self, path: str, data: bytes) -> None:
        remote.call(self.location(path), lambda service, key: service.create(key, data))

    def put(self, file: Path, path: str) -> None:
        def upload(service: Any, key: str) -> None:
            service.put(str(file), key)
            if (stored := service.info(key)["size"]) != size:
                raise OSError(f"{stored} of {size} bytes arrived")

        size = file.stat().st_size
        remote.expect_answers(self.root)  # the lock was taken, though perhaps by another process
        remote.call(self.location(path), upload)
        file.unlink()

    def move(self, pairs: list[tuple[str, str]]) -> None:
        self.copy(pairs)
        self.delete([old for old, _ in pairs])

    def copy(self, pairs: list[tuple[str, str]]) -> None:
        remote.concurrently(lambda pair: self._copy(*pair), pairs, pool="files")

    def _copy(self, old: str, new: str) -> None:
        remote.call(self.location(new), lambda service, key: service.copy(service.path(self.location(old)), key))

    def delete(self, paths: list[str]) -> None:
        def delete_one(path: str) -> None:
            with suppress(MissingError):
                remote.call(self.location(path), lambda service, key: service.delete(key))

        remote.concurrently(delete_one, paths)

    def clear(self, folder: str) -> None:
        self.delete([path for path, _ in self.files(folder)])

    def lock(self) -> AbstractContextManager[None]:
        self._token = os.urandom(8).hex()
        return lease.held(self, LOCK, self._token)

    def expect_locked(self) -> None:
        lease.expect_held(self, LOCK, self._token)


class ServerDestination(RemoteDestination):
    """A file server has folders and renames, but cannot copy, and shows a file while it is being written."""

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        self._rename(self._temporary(data), path)

    def create(self, path: str, data: bytes) -> None:
        temporary = self._temporary(data)
        try:
            self._rename(temporary, path, replace=False)
        except FileExistsError:
            super().delete([temporary])
            raise

    def _temporary(self, data: bytes) -> str:
        super().write(path := f"{TEMPORARY}/{os.urandom(8).hex()}", data)
        return path

    def _rename(self, old: str, new: str, replace: bool = True) -> None:
        try:
            remote.call(self.location(new), lambda sftp, key: sftp.rename(sftp.path(self.location(old)), key, replace))
        except MissingError:
            if self.size(new) is None:  # otherwise an earlier try did it, and its reply was lost
                raise

    def move(self, pairs: list[tuple[str, str]]) -> None:
        remote.concurrently(lambda pair: self._rename(*pair), pairs, pool="files")
        self._delete_empty_folders([old for old, _ in pairs])

    def copy(self, pairs: list[tuple[str, str]]) -> None:
        for old, new in pairs:
            with tempfile.TemporaryDirectory(prefix="dsferry-") as folder:
                with open(f"{folder}/copy", "wb") as file:
                    file.writelines(read_blocks(self.location(old), 0, size_of(self.location(old))))
                self.put(Path(folder, "copy"), new)

    def delete(self, paths: list[str]) -> None:
        super().delete(paths)
        self._delete_empty_folders([*paths, f"{TEMPORARY}/any"] if LOCK in paths else paths)

    def _delete_empty_folders(self, paths: list[str]) -> None:
        for folder in sorted({parent for path in paths for parent in PurePosixPath(path).parents[:-1]}, reverse=True):
            remote.call(self.location(str(folder)), lambda sftp, key: sftp.delete_if_empty(key))
