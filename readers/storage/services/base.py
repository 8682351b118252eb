"""What reading and publishing need of a server."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from readers.errors import DeniedError, MissingError, StorageError
from readers.storage.retries import Health, Tries, may_pass

# As fsspec gives it: a `name`, a `type` of "file" or "directory", a `size`, and whatever marks a version.
Info = dict[str, Any]
CONCURRENCY = 32
CONNECT_SECONDS, SILENCE_SECONDS = 10, 30


class NoRangesError(StorageError):
    """The server gives files only from their beginning."""


class Service(ABC):
    """One process's client for one server. It is safe across threads."""

    # The most tries for a request, where the user has set that.
    most_tries: int | None = None
    # Whether an empty file may have the name of a folder, which it marks.
    has_markers = False
    missing = "no such object or bucket"
    credentials = "the credentials"

    def __init__(self, protocol: str, host: str, health: Health) -> None:
        self.protocol, self.host, self.health = protocol, host, health

    def tries(self) -> Tries:
        return Tries(self.health, self.most_tries)

    def path(self, url: str) -> str:
        """All that follows the host, taken literally: a name may hold `?`, `#` or `%`."""
        return "/" + url.partition("://")[2].partition("/")[2]

    @abstractmethod
    def info(self, path: str) -> Info: ...

    @abstractmethod
    def children(self, path: str) -> list[Info]:
        """What is directly in the folder."""

    @abstractmethod
    def read(self, path: str, start: int, end: int) -> bytes:
        """The range, or less if the file ends first."""

    def download(self, path: str, file: str) -> None:
        """Fetch all of it in one request. Needed only where `read` can raise NoRangesError."""
        raise NotImplementedError

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        """The cause and the remedy, or None if trying again might help."""
        if isinstance(error, FileNotFoundError):
            return MissingError(cls.missing)
        if isinstance(error, PermissionError):
            return cls.denied(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return StorageError(f"{error.strerror}. Free some space.")
        if isinstance(error, TypeError | NotImplementedError):
            return StorageError(f"cannot be used in this way ({error!r}). Check fsspec's settings for it.")
        return None

    @classmethod
    def denied(cls, reason: object) -> StorageError:
        return DeniedError(f"access denied ({reason}). Check {cls.credentials}.")

    @classmethod
    def explain_status(cls, status: int, reason: object) -> StorageError | None:
        if status in (404, 410):
            return MissingError(cls.missing)
        if status in (401, 403):
            return cls.denied(reason)
        return None if may_pass(status) else StorageError(f"the server refused ({reason}). Check the URL.")

    @staticmethod
    def retry_after(error: Exception) -> str | None:
        """The Retry-After header that came with the error."""
        return None


class WritableService(Service):
    @abstractmethod
    def files(self, path: str) -> Iterator[tuple[str, int]]:
        """The path below the folder, and the size, of every file in it at any depth."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def put(self, file: str, path: str) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...
