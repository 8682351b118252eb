"""Azure Blob Storage. Microsoft's client sends each request again by itself, and so each block of an upload."""

import asyncio
from typing import Any

import fsspec
from fsspec.asyn import sync

from readers import extras
from readers.errors import StorageError
from readers.storage.services import generic

adlfs = extras.require("adlfs", "azure")

_POLL_SECONDS = 0.2


class _FileSystem(adlfs.AzureBlobFileSystem):  # type: ignore[name-defined]
    """It is given paths, never URLs. adlfs would parse them as URLs again, and lose what follows a `#` or `?`."""

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.lstrip("/")

    def split_path(self, path: str, *_: Any, **__: Any) -> tuple[str, str, None]:
        container, _slash, blob = path.lstrip("/").partition("/")
        return container, blob, None


class Client(generic.Client):
    credentials = "AZURE_STORAGE_CONNECTION_STRING, or the other Azure credentials"

    def connect(self) -> Any:
        # By default, hundreds of 50 MiB blocks may be in memory at once.
        options = {"max_concurrency": 4} | fsspec.config.conf.get("abfs", {})
        options |= _FileSystem._get_kwargs_from_urls(f"abfs://{self.host}")
        return _FileSystem(**options | generic.UNCACHED)

    def path(self, url: str) -> str:
        """The host is CONTAINER, CONTAINER@ACCOUNT.dfs.core.windows.net, or the account's alone."""
        container = "" if "@" not in self.host and self.host.endswith(".windows.net") else self.host.partition("@")[0]
        return f"{container}/{url.partition('://')[2].partition('/')[2]}".strip("/")

    def copy(self, old: str, new: str) -> None:
        sync(self.filesystem.loop, self._copy, old, new)

    async def _copy(self, old: str, new: str) -> None:
        """adlfs only starts a copy, and the old blob may be deleted as soon as this returns."""
        source, target = (self.filesystem.service_client.get_blob_client(*path.split("/", 1)) for path in (old, new))
        status = (await target.start_copy_from_url(source.url))["copy_status"]
        while status == "pending":
            await asyncio.sleep(_POLL_SECONDS)
            status = (await target.get_blob_properties()).copy.status
        if status != "success":
            raise OSError(f"the server's copy ended as {status!r}")

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        reason = str(error).partition("\n")[0]
        if (status := getattr(error, "status_code", None) or 0) >= 400:
            return cls.explain_status(status, reason)
        return cls.denied(reason) if type(error).__name__ == "ClientAuthenticationError" else super().explain(error)
