"""S3 and other fsspec URLs: a client per process, bounded retries, and every length checked."""

import math
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import numpy as np

from readers import extras
from readers.errors import DatasetError, MissingError, StorageError
from readers.schema import Array
from readers.storage.files import EmptyWindow, File, Window, merge_ranges
from readers.storage.urls import redact

CONCURRENCY = 32
ATTEMPTS = 6
FIRST_WAIT = 0.1
BLOCK_BYTES = 8 << 20
# Fetching this much that is not wanted takes less time than another request.
_MERGE_GAP = 64 << 10
_T = TypeVar("_T")
_U = TypeVar("_U")


@cache
def _filesystem(protocol: str, host: str, pid: int) -> Any:
    """Keyed by `pid` because a client that is inherited through a fork hangs or raises."""
    import fsspec

    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if protocol in ("s3", "s3a"):
        extras.require("s3fs", "s3")
        # Retries are ours alone; layered on the client's they would multiply.
        limits = {"max_pool_connections": 2 * CONCURRENCY, "retries": {"total_max_attempts": 1}}
        # Checking parameters, and composing the usual user agent, are a good part of a small request's time.
        limits |= {"parameter_validation": False, "user_agent": "dsferry"}
        settings = fsspec.config.conf.get("s3", {})
        options["config_kwargs"] = limits | settings.get("config_kwargs", {})
        if not settings and not _has_aws_credentials():
            options["anon"] = True
    elif protocol in ("http", "https"):
        timeout = extras.require("aiohttp", "s3").ClientTimeout(sock_connect=10, sock_read=30)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True, "auto_decompress": False}
        options["client_kwargs"]["headers"] = {"Accept-Encoding": "identity"}
    try:
        filesystem = fsspec.core.url_to_fs(f"{protocol}://{host}", **options)[0]
    except (ImportError, ValueError) as error:
        raise DatasetError(f"cannot use {protocol}:// URLs: {error}") from None
    if protocol in ("s3", "s3a"):
        filesystem.retries = 1
        filesystem.connect()
        filesystem.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    return filesystem


def _parse_time(text: str) -> datetime:
    """Every object's listing and reply has a time, and botocore's own parser takes a tenth of a request over it."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, TypeError):
        moment = parsedate_to_datetime(text) if text[:1].isalpha() else datetime.fromisoformat(text)
        if moment.tzinfo:
            return moment
    return extras.require("botocore.utils", "s3").parse_timestamp(text)


def _has_aws_credentials() -> bool:
    return extras.require("botocore.session", "s3").get_session().get_credentials() is not None


def call(url: str, action: Callable[[Any, str], _T]) -> _T:
    """Run `action(filesystem, path)` for `url`, trying again after any failure that might pass."""
    protocol, _, rest = url.partition("://")
    attempt = 0
    while True:
        attempt += 1
        try:
            filesystem = _filesystem(protocol.lower(), rest.partition("/")[0], os.getpid())
            return action(filesystem, filesystem._strip_protocol(url))
        except (DatasetError, FileExistsError):
            raise
        except Exception as error:  # each fsspec back end has exception types of its own
            # fsspec's HTTP back end reports every failure to reach a file as its absence.
            cause = error.__cause__ if isinstance(error, FileNotFoundError) and protocol.startswith("http") else None
            if isinstance(error, FileNotFoundError) and getattr(cause, "status", 0 if cause else 404) == 404:
                raise MissingError(f"{redact(url)}: no such object or bucket") from None
            reason = redact(str(cause or error)) or type(error).__name__
            if isinstance(error, PermissionError) or getattr(cause or error, "status", 0) in (401, 403):
                raise StorageError(f"{redact(url)}: access denied ({reason}). Check the credentials.") from None
            if attempt == ATTEMPTS:
                remedy = "Check the connection and the endpoint."
                raise StorageError(f"{redact(url)}: failed {ATTEMPTS} times, last with: {reason}. {remedy}") from None
            time.sleep(FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.5, 1))


@cache
def _pool(name: str, pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONCURRENCY, f"dsferry-{name}")


def concurrently(function: Callable[[_T], _U], items: Iterable[_T], pool: str = "requests") -> list[_U]:
    """`map` with many requests in flight. A `function` that calls this again must name another `pool`."""
    items = list(items)
    return list(map(function, items) if len(items) < 2 else _pool(pool, os.getpid()).map(function, items))


def size_of(url: str) -> int:
    size = call(url, lambda filesystem, path: filesystem.info(path)["size"])
    if size is None:
        raise StorageError(f"{redact(url)}: the server does not say how long it is. Download the dataset first.")
    return size


def read_range(url: str, start: int, end: int) -> bytes:
    def fetch(filesystem: Any, path: str) -> bytes:
        data = filesystem.cat_file(path, start=start, end=end)
        if len(data) >= end > end - start:  # a server that ignores ranges sends the whole object
            data = data[start:end]
        elif start == 0:
            data = data[:end]
        if len(data) != end - start:
            raise OSError(f"got {len(data)} of the {end - start} bytes asked for")
        return data

    # To S3, an empty range means the whole object.
    return call(url, fetch) if end > start else b""


def read_blocks(url: str, start: int, size: int) -> Iterator[bytes]:
    """The object from `start` to its end, with a few blocks in flight."""
    for group in range(start, size, 4 * BLOCK_BYTES):
        offsets = range(group, min(size, group + 4 * BLOCK_BYTES), BLOCK_BYTES)
        yield from concurrently(lambda offset: read_range(url, offset, min(size, offset + BLOCK_BYTES)), offsets)


class RemoteFile(File):
    is_local = False

    def __init__(self, url: str, size: int) -> None:
        self.name = url
        self.size = size

    def window(self, dtype: np.dtype[Any], shape: tuple[int, ...], step: int = 1) -> Window:
        return _RemoteWindow(self, dtype, shape, step) if math.prod(shape) else EmptyWindow(dtype, shape)

    def slices(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        if not offsets:
            return []
        wanted = list(zip(offsets, sizes, strict=True))
        if not all(0 <= offset <= offset + size <= self.size for offset, size in wanted):
            raise IndexError("an offset is outside the file")
        starts, ends = merge_ranges(np.array(offsets), np.add(offsets, sizes), _MERGE_GAP)
        spans = list(zip(starts.tolist(), ends.tolist(), strict=True))
        fetched = concurrently(lambda span: read_range(self.name, *span), spans)
        homes = (np.searchsorted(starts, offsets, side="right") - 1).tolist()
        return [
            fetched[home][offset - spans[home][0] : offset - spans[home][0] + size]
            for home, (offset, size) in zip(homes, wanted, strict=True)
        ]


class _RemoteWindow:
    def __init__(self, file: RemoteFile, dtype: np.dtype[Any], shape: tuple[int, ...], step: int) -> None:
        self._file, self._dtype, self._shape, self._step = file, dtype, shape, step

    def __getitem__(self, positions: Array) -> Array:
        size = self._dtype.itemsize * math.prod(self._shape)
        pieces = self._file.slices((positions * self._step).tolist(), [size] * len(positions))
        return np.frombuffer(bytearray().join(pieces), self._dtype).reshape(len(positions), *self._shape)
