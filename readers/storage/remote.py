"""Files at URLs: a client per process, many requests in flight, each tried again, and every length checked."""

import math
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import numpy as np

from readers.errors import DatasetError, MissingError, StorageError
from readers.schema import Array
from readers.storage.files import EmptyWindow, File, Window, merge_ranges
from readers.storage.mapped import MappedFile
from readers.storage.retries import ExhaustedError, Health, Tries
from readers.storage.services import service_for
from readers.storage.services.base import NoRangesError, Service
from readers.storage.threads import Daemons, PerProcess
from readers.storage.urls import redact

BLOCK_BYTES = 8 << 20
# Fetching this much that is not wanted takes less time than another request.
_MERGE_GAP = 64 << 10
_T = TypeVar("_T")
_U = TypeVar("_U")
_services, _pools = PerProcess(), PerProcess()


def _server(url: str) -> tuple[str, str]:
    protocol, _, rest = url.partition("://")
    return protocol.lower(), rest.partition("/")[0]


@cache
def _health(protocol: str, host: str) -> Health:
    return Health(redact(f"{protocol}://{host}"))


def forget_servers() -> None:
    """Have the next request make a new client, from the settings as they are then."""
    _services.values.clear()
    _health.cache_clear()


def expect_answers(url: str) -> None:
    """Say that the address is right, as in a worker whose parent has used it. An outage is then waited out."""
    _health(*_server(url)).expect_answers()


def kind_of(url: str) -> type[Service]:
    return service_for(_server(url)[0])


def call(url: str, action: Callable[[Any, str], _T]) -> _T:
    """Run `action(service, path)` for `url`, trying again after any failure that might pass."""
    server = _server(url)
    tries, health = None, _health(*server)
    try:
        while True:
            try:
                service = _services.get(server, lambda: kind_of(url)(*server, health))
                tries = tries or service.tries()
                result = action(service, service.path(url))
                health.answers = True
                return result
            except (DatasetError, FileExistsError):
                raise
            except Exception as error:  # each client has exception types of its own
                if verdict := kind_of(url).explain(error):
                    health.answers = health.answers or isinstance(verdict, MissingError) or None
                    raise type(verdict)(redact(f"{redact(url)}: {verdict}")) from None
                cause = error.__cause__ or error
                tries = tries or Tries(health)
                time.sleep(tries.failed(str(cause) or type(cause).__name__, kind_of(url).retry_after(error)))
    except ExhaustedError as error:
        raise StorageError(f"{redact(url)}: {error}") from None


def concurrently(function: Callable[[_T], _U], items: Iterable[_T], pool: str = "requests") -> list[_U]:
    """`map` with many requests in flight. A `function` that calls this again must name another `pool`."""
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    return list(_pools.get(pool, lambda: Daemons(pool)).map(function, items))


def size_of(url: str) -> int:
    size = call(url, lambda service, path: service.info(path)["size"])
    if size is None:
        raise StorageError(f"{redact(url)}: the server does not say how long it is. Download the dataset first.")
    return size


def read_range(url: str, start: int, end: int) -> bytes:
    """Raises NoRangesError if `start` is not 0, and the server cannot begin there."""

    def fetch(service: Service, path: str) -> bytes:
        data = service.read(path, start, end)
        if len(data) != end - start:
            raise OSError(f"got {len(data)} of the {end - start} bytes asked for")
        return data

    expect_answers(url)  # somebody has learned the file's size
    # To S3, an empty range means the whole object.
    return call(url, fetch) if end > start else b""


def download(url: str, file: str, size: int) -> None:
    """Fetch a file from a web or FTP server in one request, since not all know ranges. `size` is 0 if unknown."""

    def fetch(service: Service, path: str) -> None:
        service.download(path, file)
        if os.path.getsize(file) < size:
            raise OSError(f"got {os.path.getsize(file)} of {size} bytes")

    call(url, fetch)


def _temporary_copy(url: str, size: int) -> File:
    """It has no name, so its space is freed when it is dropped or the process ends."""
    with tempfile.TemporaryDirectory(prefix="dsferry-", ignore_cleanup_errors=True) as folder:
        download(url, f"{folder}/copy", size)
        return MappedFile(f"{folder}/copy", read_ahead=True)


def read_blocks(url: str, start: int, size: int) -> Iterator[bytes]:
    """The object from `start` to `size`, with a few blocks in flight."""
    with suppress(NoRangesError):
        while start < size:
            offsets = range(start, min(size, start + 4 * BLOCK_BYTES), BLOCK_BYTES)
            yield from concurrently(lambda offset: read_range(url, offset, min(size, offset + BLOCK_BYTES)), offsets)
            start += 4 * BLOCK_BYTES
        return
    copy = _temporary_copy(url, size)
    for offset in range(start, size, BLOCK_BYTES):
        yield from copy.slices([offset], [min(BLOCK_BYTES, size - offset)])


class RemoteFile(File):
    is_local = False

    def __init__(self, url: str, size: int) -> None:
        self.name = url
        self.size = size
        self._copy: File | None = None
        self._copying = PerProcess()

    def window(self, dtype: np.dtype[Any], shape: tuple[int, ...], step: int = 1) -> Window:
        return _RemoteWindow(self, dtype, shape, step) if math.prod(shape) else EmptyWindow(dtype, shape)

    def slices(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        if not offsets:
            return []
        if not all(0 <= offset <= offset + size <= self.size for offset, size in zip(offsets, sizes, strict=True)):
            raise IndexError("an offset is outside the file")
        if self._copy is None:
            with suppress(NoRangesError):
                return self._fetch(offsets, sizes)
            self._copy = self._copying.get("copy", self._download)
        return self._copy.slices(offsets, sizes)

    def _download(self) -> File:
        advice = "so whole shards are kept in the temporary folder. Pass cache= to choose the folder and share it."
        warnings.warn(f"{'://'.join(_server(self.name))} ignores requests for ranges, {advice}", stacklevel=1)
        return _temporary_copy(self.name, self.size)

    def _fetch(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        starts, ends = merge_ranges(np.array(offsets), np.add(offsets, sizes), _MERGE_GAP)
        spans = list(zip(starts.tolist(), ends.tolist(), strict=True))
        fetched = concurrently(lambda span: read_range(self.name, *span), spans)
        homes = (np.searchsorted(starts, offsets, side="right") - 1).tolist()
        return [
            fetched[home][offset - spans[home][0] : offset - spans[home][0] + size]
            for home, offset, size in zip(homes, offsets, sizes, strict=True)
        ]


class _RemoteWindow:
    def __init__(self, file: RemoteFile, dtype: np.dtype[Any], shape: tuple[int, ...], step: int) -> None:
        self._file, self._dtype, self._shape, self._step = file, dtype, shape, step

    def __getitem__(self, positions: Array) -> Array:
        size = self._dtype.itemsize * math.prod(self._shape)
        pieces = self._file.slices((positions * self._step).tolist(), [size] * len(positions))
        return np.frombuffer(bytearray().join(pieces), self._dtype).reshape(len(positions), *self._shape)
