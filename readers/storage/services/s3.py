"""Amazon S3, and the stores that speak its protocol."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import fsspec

from readers import extras
from readers.errors import DatasetError, MissingError, StorageError
from readers.storage.retries import may_pass
from readers.storage.services import generic
from readers.storage.services.base import CONCURRENCY, Info

s3fs = extras.require("s3fs", "s3")

PART_BYTES, COPY_PART_BYTES = 8 << 20, 128 << 20
MOST_PARTS = 10_000
_PARTS_AT_ONCE = 8
# Where a write cannot be conditional, this is how long a rival's write is given to arrive.
SETTLE_SECONDS = 1.0
_MARK = "dsferry-upload"
_CREDENTIAL_SETTINGS = {"anon", "key", "username", "token", "profile", "session", "aws_access_key_id"}
# These come with a status of 400 or 409, which otherwise means that the request is wrong.
_PASSING = {"RequestTimeout", "BadDigest", "XAmzContentSHA256Mismatch", "ConditionalRequestConflict", "Throttling"}
_RENEW = "the credentials have expired or are not valid. Renew them, as with `aws sso login`."
# By S3's error code, or the name of botocore's exception.
_REMEDIES = {
    **dict.fromkeys(["ExpiredToken", "InvalidToken", "TokenRefreshRequired"], _RENEW),
    **dict.fromkeys(["TokenRetrievalError", "UnauthorizedSSOTokenError", "SSOTokenLoadError"], _RENEW),
    "InvalidObjectState": "the object is archived, as in Glacier. Restore it first, with `aws s3api restore-object`.",
    "RequestTimeTooSkewed": "this machine's clock is too far from the server's. Set the clock.",
    "ProfileNotFound": "{}. Set AWS_PROFILE to one that `aws configure list-profiles` shows, or unset it.",
    **dict.fromkeys(
        ["NoCredentialsError", "PartialCredentialsError", "ConfigParseError"], "{}. Set them with `aws configure`."
    ),
}


class _FileSystem(s3fs.S3FileSystem):  # type: ignore[name-defined]
    def split_path(self, path: str) -> tuple[str, str, str | None]:
        """s3fs cuts a key at `?versionId=` even when it has no use for versions."""
        if self.version_aware or "?versionId=" not in path:
            return super().split_path(path)
        bucket, key, _ = super().split_path(path.replace("?versionId=", "\0"))
        return bucket, key.replace("\0", "?versionId="), None


class Client(generic.Client):
    def connect(self) -> Any:
        settings = fsspec.config.conf.get("s3", {})
        session = settings.get("session") or extras.require("aiobotocore.session", "s3").AioSession(
            profile=settings.get("profile")
        )
        # Checking parameters, and composing the usual user agent, are a good part of a small request's time.
        config = {"max_pool_connections": 2 * CONCURRENCY, "parameter_validation": False, "user_agent": "dsferry"}
        config |= settings.get("config_kwargs", {})
        own = settings.get("config_kwargs", {}).get("retries", {})
        total = own["max_attempts"] + 1 if "max_attempts" in own else session.get_config_variable("max_attempts")
        self.most_tries = own.get("total_max_attempts", total)
        # botocore's loop sends each request again, and so one part of an upload or one page of a listing. Its own
        # schedules are switched off, since they ignore Retry-After and have a quota that an outage uses up.
        # The legacy mode would also raise a lost connection at once, before any other handler is heard.
        mode = "adaptive" if own.get("mode", session.get_config_variable("retry_mode")) == "adaptive" else "standard"
        config["retries"] = {"total_max_attempts": 1, "mode": mode}
        session.register("needs-retry.s3", self._wait_to_retry)
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=parse_time)
        options = {"config_kwargs": config, "session": session, **generic.UNCACHED}
        if not _CREDENTIAL_SETTINGS & {*settings, *settings.get("client_kwargs", {})} and not _has_credentials():
            options["anon"] = True
        filesystem = _FileSystem(**options)
        filesystem.retries = 1
        filesystem.connect()
        return filesystem

    async def _wait_to_retry(
        self, response: Any, caught_exception: Any, operation: Any, request_dict: dict[str, Any], **_: Any
    ) -> int | None:
        """botocore calls this after each try, and sends the request again if it returns a number."""
        context, retry_after = request_dict["context"], None
        if response is None:
            reason = str(caught_exception) or type(caught_exception).__name__
        else:
            self.health.expect_answers()
            status, code = response[0].status_code, response[1].get("Error", {}).get("Code")
            if not may_pass(status) and code not in _PASSING:
                return None
            reason, retry_after = f"{code} (HTTP {status})", response[0].headers.get("retry-after")
        await asyncio.sleep(context.setdefault("dsferry_tries", self.tries()).failed(reason, retry_after))
        if operation.has_streaming_input:
            # An outage is waited out with a request that has no body. Any answer will do, even a refusal.
            with suppress(OSError):
                await self.filesystem._call_s3("head_bucket", Bucket=context["s3_redirect"]["bucket"])
        return 0

    def _request(self, method: str, path: str, **parameters: Any) -> dict[str, Any]:
        bucket, key, _ = self.filesystem.split_path(path)
        return self.filesystem.call_s3(method, Bucket=bucket, Key=key, **parameters)

    def info(self, path: str) -> Info:
        try:
            return super().info(path)
        except OSError as error:
            if _reply(error)[0] in ("400", "403"):  # the reply to a HEAD has no body, and so no cause
                with suppress(FileNotFoundError):
                    self.read(path, 0, 1) if "/" in path else self.children(path)
            raise

    def create(self, path: str, data: bytes) -> None:
        try:
            return super().create(path, data)
        except OSError as error:
            if _reply(error)[1] == 412:
                raise FileExistsError(path) from None
            if _reply(error)[1] != 501:
                raise
        # Of two writers that both find nothing, the later one wins, and the earlier one sees that.
        with suppress(FileNotFoundError):
            raise FileExistsError(self.info(path)["name"])
        self.write(path, data)
        time.sleep(SETTLE_SECONDS)
        if self.filesystem.cat_file(path) != data:
            raise FileExistsError(path)
        return None

    def put(self, file: str, path: str) -> None:
        # By default s3fs holds up to 500 MiB of a file in memory.
        part = _part_size(os.path.getsize(file), PART_BYTES)
        with self._in_parts(path) as metadata:
            self.filesystem.put_file(file, path, chunksize=part, max_concurrency=_PARTS_AT_ONCE, Metadata=metadata)

    def copy(self, old: str, new: str) -> None:
        """s3fs's own copy has parts of one size, however many that makes, and leaves them behind if it fails."""
        size = self.info(old)["size"]
        source = dict(zip(("Bucket", "Key"), self.filesystem.split_path(old)[:2], strict=True))
        part = _part_size(size, COPY_PART_BYTES)
        if size <= part:
            self._request("copy_object", new, CopySource=source)
            return
        with self._in_parts(new) as metadata:
            upload = {"UploadId": self._request("create_multipart_upload", new, Metadata=metadata)["UploadId"]}
            try:
                parts = []
                for number, start in enumerate(range(0, size, part), 1):
                    piece = {"CopySource": source, "CopySourceRange": f"bytes={start}-{min(size, start + part) - 1}"}
                    reply = self._request("upload_part_copy", new, PartNumber=number, **piece, **upload)
                    parts.append({"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]})
                self._request("complete_multipart_upload", new, MultipartUpload={"Parts": parts}, **upload)
            except Exception:
                with suppress(OSError, DatasetError):
                    self._request("abort_multipart_upload", new, **upload)
                raise

    @contextmanager
    def _in_parts(self, path: str) -> Iterator[dict[str, str]]:
        """Metadata for an upload. If the reply that completes it is lost, the next try finds no such upload.

        The mark tells whether the object is then this upload's, or an older one.
        """
        mark = os.urandom(8).hex()
        try:
            yield self.filesystem.s3_additional_kwargs.get("Metadata", {}) | {_MARK: mark}
        except FileNotFoundError as error:
            if _reply(error)[0] != "NoSuchUpload":
                raise
            with suppress(FileNotFoundError):
                stored = self._request("head_object", path)["Metadata"]
                if mark in stored.values():
                    return
            raise OSError("the server forgot the upload") from None

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        code, status = _reply(error)
        if remedy := _REMEDIES.get(code or type(error).__name__):
            return StorageError(remedy.format(error))
        if isinstance(error, FileNotFoundError):
            return MissingError(cls.missing)
        if not status:
            return super().explain(error)
        return cls.explain_status(status, f"{code}: {getattr(error, 'strerror', None) or error}")


def _reply(error: BaseException) -> tuple[str, int]:
    """S3's error code and the HTTP status, if the error came from a reply."""
    response = getattr(error.__cause__ or error, "response", None) or {}
    return response.get("Error", {}).get("Code", ""), response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _part_size(size: int, smallest: int) -> int:
    return max(smallest, -(-size // MOST_PARTS))


def _has_credentials() -> bool:
    return extras.require("botocore.session", "s3").get_session().get_credentials() is not None


def parse_time(text: str) -> datetime:
    """Every object's listing and reply has a time, and botocore's own parser takes a tenth of a request over it."""
    with suppress(ValueError, TypeError):
        moment = parsedate_to_datetime(text) if text[:1].isalpha() else datetime.fromisoformat(text)
        if moment.tzinfo:
            return moment
    return extras.require("botocore.utils", "s3").parse_timestamp(text)
