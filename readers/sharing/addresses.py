"""Which addresses may be used, and the files of ipc sockets."""

import ipaddress
import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from readers.errors import DatasetError, storage_error

DEFAULT = "ipc://dsferry.sock"
# ZeroMQ cannot pass a descriptor, so the server's memory is handed over on a second socket.
_MEMORY_SUFFIX = ".mem"
_MOST_PATH_BYTES = 103 - len(_MEMORY_SUFFIX)
_TCP = re.compile(r"tcp://(\[[0-9a-fA-F:.]+\]|[\w.-]+|\*):(\d{1,5})", re.ASCII)


class Address(NamedTuple):
    """`text` is what the user wrote, and `endpoint` what ZeroMQ is given. Only an ipc address has a `path`."""

    text: str
    endpoint: str
    path: str | None = None

    @property
    def memory_path(self) -> str:
        return f"{self.path}{_MEMORY_SUFFIX}"

    @property
    def is_ipv6(self) -> bool:
        return self.endpoint.startswith("tcp://[")


def parse(text: str, has_keys: bool, insecure: bool) -> Address:
    if has_keys and insecure:
        raise DatasetError("give keys or insecure, not both.")
    if text.startswith("ipc://"):
        path = _ipc_path(text)
        return Address(text, f"ipc://{path}", path)
    match = _TCP.fullmatch(text)
    if not match or int(match[2]) > 65535:
        raise DatasetError(f"{text!r} is not an address. Write ipc://PATH or tcp://HOST:PORT.")
    host = "127.0.0.1" if match[1] == "localhost" else match[1]
    if not has_keys and not (insecure and _is_loopback(host)):
        other = (
            " On loopback, --insecure (insecure=True) lets any user of this machine connect."
            if _is_loopback(host)
            else ""
        )
        raise DatasetError(
            f"{text}: tcp needs keys. Make them with `dsferry keys FOLDER`, and pass --keys FOLDER (keys=).{other}"
        )
    return Address(text, f"tcp://{host}:{match[2]}")


def _ipc_path(text: str) -> str:
    path = text.removeprefix("ipc://")
    # A name with @ is one of Linux's abstract sockets, which any user can open.
    if not path or path[0] in "@*" or not path.isprintable():
        raise DatasetError(f"{text!r}: an ipc address must name a file, as ipc://train.sock does.")
    # The full path still serves after a change of folder.
    for spelling in (os.path.abspath(path), path):
        if len(os.fsencode(spelling)) <= _MOST_PATH_BYTES:
            return spelling
    raise DatasetError(f"{text}: a socket's path can have at most {_MOST_PATH_BYTES} bytes. Choose a shorter one.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@contextmanager
def listening(path: str) -> Iterator[socket.socket]:
    """A socket at `path` that only its owner can open. libzmq's own bind would delete whatever was there."""
    full_path = os.path.abspath(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_stale(path)
            listener.bind(path)
            os.chmod(path, 0o600)  # nobody can connect before `listen`
            listener.listen(socket.SOMAXCONN)
            ours = os.lstat(path)
        except OSError as error:
            raise storage_error(path, error) from None
        listener.setblocking(False)
        try:
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(ours, os.lstat(full_path)):
                    os.unlink(full_path)


def _remove_stale(path: str) -> None:
    """A server that was killed leaves its socket's file behind."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise DatasetError(f"{path} exists and is not a socket. Choose another address.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
            return
        except BlockingIOError:
            pass
    raise DatasetError(f"{path}: a server is listening there already. Stop it, or choose another address.")
