"""Any file system that fsspec knows, taken for a store of objects: a write appears whole, and there is no rename."""

from collections.abc import Iterator
from typing import Any

import fsspec

from readers.errors import DatasetError
from readers.storage.retries import Health
from readers.storage.services.base import Info, WritableService

UNCACHED = {"skip_instance_cache": True, "use_listings_cache": False}


class Client(WritableService):
    has_markers = True

    def __init__(self, protocol: str, host: str, health: Health) -> None:
        super().__init__(protocol, host, health)
        try:
            self.filesystem = self.connect()
        except DatasetError:
            raise
        except (ImportError, ValueError) as error:
            raise DatasetError(f"cannot use {protocol}:// URLs: {error}") from None

    def connect(self) -> Any:
        return fsspec.core.url_to_fs(f"{self.protocol}://{self.host}", **UNCACHED)[0]

    def path(self, url: str) -> str:
        return self.filesystem._strip_protocol(url)

    def info(self, path: str) -> Info:
        return self.filesystem.info(path)

    def children(self, path: str) -> list[Info]:
        return self.filesystem.ls(path, detail=True)

    def read(self, path: str, start: int, end: int) -> bytes:
        return self.filesystem.cat_file(path, start=start, end=end)

    def files(self, path: str) -> Iterator[tuple[str, int]]:
        for name, info in self.filesystem.find(path, detail=True).items():
            # A name that ends in a slash, or an empty object named like the folder, only marks a folder.
            if not name.endswith("/") and (info["size"] or name != path):
                yield name[len(path) :].lstrip("/"), info["size"]

    def write(self, path: str, data: bytes) -> None:
        self._parent_made(path).pipe_file(path, data)

    def create(self, path: str, data: bytes) -> None:
        """Write in one step, or raise FileExistsError."""
        self._parent_made(path).pipe_file(path, data, mode="create")

    def put(self, file: str, path: str) -> None:
        self._parent_made(path).put_file(file, path)

    def copy(self, old: str, new: str) -> None:
        self._parent_made(new).cp_file(old, new)

    def delete(self, path: str) -> None:
        self.filesystem.rm_file(path)

    def _parent_made(self, path: str) -> Any:
        # On object stores there are no folders to make, and trying would create a mistyped bucket.
        if not self.filesystem.async_impl:
            self.filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        return self.filesystem
