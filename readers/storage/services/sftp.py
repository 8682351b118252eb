"""SSH servers. fsspec's back end is not safe across threads, and accepts any host key, so this uses paramiko."""

import logging
import os
import posixpath
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec

from readers import extras
from readers.errors import DeniedError, StorageError
from readers.storage.retries import Health
from readers.storage.services.base import CONNECT_SECONDS, SILENCE_SECONDS, Info, WritableService
from readers.storage.services.connections import Connections

paramiko = extras.require("paramiko", "sftp")

# paramiko logs a traceback for each connection that fails, which is reported here in other ways.
_LOG = logging.getLogger("dsferry.ssh")
_LOG.addHandler(logging.NullHandler())


class _UnknownHostError(Exception):
    pass


class _LoginError(Exception):
    pass


class _RefuseUnknownHosts(paramiko.MissingHostKeyPolicy):  # type: ignore[name-defined]
    def missing_host_key(self, *_: Any) -> None:
        raise _UnknownHostError


class Client(WritableService):
    missing = "no such file or folder"
    credentials = "the user's name, the key or password, and the folder's permissions"

    def __init__(self, protocol: str, host: str, health: Health) -> None:
        super().__init__(protocol, host, health)
        harmless = (FileNotFoundError, FileExistsError, PermissionError)
        self._connections = Connections(self._connect, lambda sftp: sftp.sock.get_transport().close(), harmless)

    def _connect(self) -> Any:
        """The URL comes first, then fsspec's settings, and then ~/.ssh/config."""
        url, config = urlsplit(f"//{self.host}"), paramiko.SSHConfig()
        with suppress(FileNotFoundError):
            config = paramiko.SSHConfig.from_path(os.path.expanduser("~/.ssh/config"))
        known = config.lookup(url.hostname)
        keys = [path for path in known.get("identityfile", []) if os.path.exists(path)]
        options = {"port": known.get("port", 22), "username": known.get("user"), "key_filename": keys or None}
        options |= {"timeout": CONNECT_SECONDS} | fsspec.config.conf.get("sftp", {}) | fsspec.config.conf.get("ssh", {})
        given = {"port": url.port, "username": unquote(url.username or ""), "password": unquote(url.password or "")}
        options |= {name: value for name, value in given.items() if value}
        client = paramiko.SSHClient()
        client.set_log_channel(_LOG.name)
        client.load_system_host_keys()
        client.set_missing_host_key_policy(_RefuseUnknownHosts)
        try:
            _log_in(client, known["hostname"], options | {"port": int(options["port"])})
            client.get_transport().sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sftp = client.open_sftp()
        except BaseException:
            client.close()
            raise
        sftp.get_channel().settimeout(SILENCE_SECONDS)
        return sftp

    def info(self, path: str) -> Info:
        with self._connections.one() as sftp:
            return _info(path, sftp.stat(path))

    def children(self, path: str) -> list[Info]:
        with self._connections.one() as sftp:
            entries = [(posixpath.join(path, entry.filename), entry) for entry in sftp.listdir_attr(path)]
            return [_followed(sftp, name, entry) for name, entry in entries]

    def read(self, path: str, start: int, end: int) -> bytes:
        with self._connections.one() as sftp, sftp.open(path, "rb") as file:
            return b"".join(file.readv([(start, end - start)]))

    def files(self, path: str) -> Iterator[tuple[str, int]]:
        with self._connections.one() as sftp:
            entries = sftp.listdir_attr(path)
        for entry in entries:
            if not stat.S_ISDIR(entry.st_mode):
                yield entry.filename, entry.st_size
            elif entry.filename != "lost+found":
                with suppress(FileNotFoundError):
                    for name, size in self.files(f"{path}/{entry.filename}"):
                        yield f"{entry.filename}/{name}", size

    def write(self, path: str, data: bytes) -> None:
        with self._connections.one() as sftp:
            _make_folder(sftp, posixpath.dirname(path))
            with sftp.open(path, "wb") as file:
                file.write(data)

    def put(self, file: str, path: str) -> None:
        with self._connections.one() as sftp:
            _make_folder(sftp, posixpath.dirname(path))
            sftp.put(file, path)

    def rename(self, old: str, new: str, replace: bool) -> None:
        """In one step. Without `replace`, raises FileExistsError if `new` exists."""
        with self._connections.one() as sftp:
            _make_folder(sftp, posixpath.dirname(new))
            try:
                (sftp.posix_rename if replace else sftp.rename)(old, new)
            except OSError as error:
                if not replace and _is_refusal(error) and _exists(sftp, new):
                    raise FileExistsError(new) from None
                raise

    def delete(self, path: str) -> None:
        with self._connections.one() as sftp:
            sftp.remove(path)

    def delete_if_empty(self, folder: str) -> None:
        with self._connections.one() as sftp, suppress(OSError):
            sftp.rmdir(folder)

    @classmethod
    def explain(cls, error: Exception) -> StorageError | None:
        if isinstance(error, _UnknownHostError):
            return StorageError("this server's key is not in ~/.ssh/known_hosts. Log in once with `ssh` to add it.")
        if isinstance(error, paramiko.BadHostKeyException):
            return StorageError("this server's key differs from the one in ~/.ssh/known_hosts. Ask its owner why.")
        if isinstance(error, _LoginError):
            return DeniedError("the login failed. Name the user, as in sftp://me@host/path, and `ssh-add` your key.")
        if _is_refusal(error):
            return StorageError(f"the server refused ({error}). Check that its disk is not full or read-only.")
        return super().explain(error)


def _log_in(client: Any, host: str, options: dict[str, Any]) -> None:
    """paramiko raises whatever its last attempt met, which may be that it read a key as one of the wrong type."""
    try:
        client.connect(host, **options)
    except paramiko.BadHostKeyException:
        raise
    except paramiko.SSHException as error:
        if client.get_transport().is_active() and "timeout" not in str(error):
            raise _LoginError from None
        raise


def _is_refusal(error: Exception) -> bool:
    """The protocol has codes for few causes, and paramiko gives the others as their text alone."""
    return type(error) is OSError and str(error) in ("Failure", "Operation unsupported", "Bad message")


def _info(path: str, status: Any) -> Info:
    kind = "directory" if stat.S_ISDIR(status.st_mode) else "file"
    return {"name": path, "type": kind, "size": status.st_size, "mtime": status.st_mtime}


def _followed(sftp: Any, path: str, status: Any) -> Info:
    """A link stands for what it leads to. A broken one is an error only if it is read."""
    if not stat.S_ISLNK(status.st_mode):
        return _info(path, status)
    with suppress(FileNotFoundError):
        status = sftp.stat(path)
    above = [str(parent) for parent in PurePosixPath(path).parents]
    loops = stat.S_ISDIR(status.st_mode) and sftp.normalize(path) in map(sftp.normalize, above)
    return _info(path, status) | {"loops": loops}


def _exists(sftp: Any, path: str) -> bool:
    try:
        sftp.stat(path)
    except FileNotFoundError:
        return False
    return True


def _make_folder(sftp: Any, path: str) -> None:
    if not _exists(sftp, path) and path != "/":
        _make_folder(sftp, posixpath.dirname(path))
        try:
            sftp.mkdir(path)
        except OSError:
            if not _exists(sftp, path):  # another worker may have made it
                raise
