"""Web servers, which can be read but not listed."""

import fsspec
from fsspec.asyn import sync

from readers import extras
from readers.errors import StorageError
from readers.storage.retries import Health
from readers.storage.services.base import CONNECT_SECONDS, SILENCE_SECONDS, Info, NoRangesError, Service
from readers.storage.services.generic import UNCACHED

aiohttp = extras.require("aiohttp", "s3")


class Client(Service):
    def __init__(self, protocol: str, host: str, health: Health) -> None:
        super().__init__(protocol, host, health)
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
        client = {"timeout": timeout, "trust_env": True, "auto_decompress": False}
        client["headers"] = {"Accept-Encoding": "identity"}
        self._filesystem = fsspec.filesystem(protocol, client_kwargs=client, **UNCACHED)

    def path(self, url: str) -> str:
        return url

    def info(self, path: str) -> Info:
        return self._filesystem.info(path)

    def children(self, path: str) -> list[Info]:
        raise NotImplementedError("a web server cannot be listed")

    def read(self, path: str, start: int, end: int) -> bytes:
        return sync(self._filesystem.loop, self._get, path, start, end)

    async def _get(self, url: str, start: int, end: int) -> bytes:
        """fsspec's `cat_file` takes the whole reply, even from a server that ignores the range."""
        options = dict(self._filesystem.kwargs)
        options["headers"] = options.get("headers", {}) | {"Range": f"bytes={start}-{end - 1}"}
        async with (await self._filesystem.set_session()).get(self._filesystem.encode_url(url), **options) as reply:
            reply.raise_for_status()
            if reply.status == 206:
                return await reply.read()
            if start:
                raise NoRangesError
            return await reply.content.readexactly(end)

    def download(self, path: str, file: str) -> None:
        self._filesystem.get_file(path, file)

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        cause = _cause(error)
        if isinstance(cause, aiohttp.ClientResponseError) and cause.status >= 400:
            return cls.explain_status(cause.status, f"HTTP {cause.status} {cause.message}")
        return super().explain(cause)

    @staticmethod
    def retry_after(error: Exception) -> str | None:
        return (getattr(_cause(error), "headers", None) or {}).get("Retry-After")


def _cause(error: Exception) -> Exception:
    """fsspec reports every failure to reach a file as its absence."""
    return error.__cause__ if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception) else error
