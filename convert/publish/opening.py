"""Which kind of destination a path or URL is."""

import os

from convert.publish.destination import Destination, LocalDestination
from convert.publish.remote_destination import RemoteDestination, ServerDestination
from readers.errors import DatasetError
from readers.storage import remote
from readers.storage.services.base import WritableService
from readers.storage.urls import is_url, locate, redact


def is_read_only(root: str) -> bool:
    """Whether `root` is on a kind of server that is only ever read."""
    return is_url(root) and not issubclass(remote.kind_of(root), WritableService)


def open_destination(location: str | os.PathLike[str]) -> Destination:
    root = locate(location)
    if redact(root) != root or is_read_only(root):
        raise DatasetError(f"{redact(root)}: a destination cannot be an HTTP or FTP URL, or hold credentials.")
    if is_url(root):
        return ServerDestination(root) if hasattr(remote.kind_of(root), "rename") else RemoteDestination(root)
    if os.path.lexists(root) and not os.path.isdir(root):
        raise DatasetError(f"{root}: the destination is a file. Name a new or empty folder.")
    return LocalDestination(root)
