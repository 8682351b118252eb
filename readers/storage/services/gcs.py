"""Google Cloud Storage. gcsfs sends each request again by itself, and so each chunk of an upload."""

from typing import Any

import fsspec

from readers import extras
from readers.errors import StorageError
from readers.storage.services import generic
from readers.storage.services.base import CONNECT_SECONDS, SILENCE_SECONDS

gcsfs = extras.require("gcsfs", "gcs")


class Client(generic.Client):
    credentials = "the credentials, or set them with `gcloud auth application-default login`"

    def connect(self) -> Any:
        # By default it waits for ever.
        silence = extras.require("aiohttp", "gcs").ClientTimeout(
            sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS
        )
        settings = fsspec.config.conf.get("gs", {}) | fsspec.config.conf.get("gcs", {})
        return gcsfs.GCSFileSystem(requests_timeout=settings.get("requests_timeout", silence), **generic.UNCACHED)

    def path(self, url: str) -> str:
        return url.partition("://")[2].rstrip("/")

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        if isinstance(error, gcsfs.retry.HttpError) and error.code:
            return cls.explain_status(int(error.code), error)
        # gcsfs keeps no status for these two.
        status = {"Forbidden": 403, "Bad Request": 400}.get(str(error).partition(":")[0])
        return cls.explain_status(status, " ".join(str(error).split())) if status else super().explain(error)
