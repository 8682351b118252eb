"""Telling URLs from paths, and keeping their credentials out of sight."""

import os
import re

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# Before these hosts, a name without a password is part of the address: a login, or Azure's container.
_USER = re.compile(r"(?i)((?:\bs?ftp|\bssh|\babfss?|\baz)://[^/\s:]*@(?![^/\s]*@))|(?<=://)[^/\s]*@")
# A query of names and values is known even where the path before it has a space or a quote.
_PARAMETERS = re.compile(r"(https?://[^\n?]*)\?[\w.%-]+=[^\s'\"]*")
_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?[^\s'\"]*")


def is_url(location: str) -> bool:
    return bool(_SCHEME.match(location))


def locate(location: str | os.PathLike[str]) -> str:
    """A URL without its trailing slash, or an absolute path."""
    text = os.fspath(location).removeprefix("file://")
    if text != os.fspath(location) and os.path.splitdrive(text[1:])[0].endswith(":"):
        text = text[1:]  # file:///Z:/x, on Windows
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def redact(text: str) -> str:
    """`text` with the credentials and the query (where signatures go) taken out of every URL in it."""
    return _QUERY.sub(r"\1", _PARAMETERS.sub(r"\1", _USER.sub(r"\1", text)))
