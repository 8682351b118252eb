"""The lock on a remote destination: an object that is created only if absent, and rewritten while its holder lives."""

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from readers.errors import DatasetError, StorageError

LEASE_SECONDS = 120
_GRACE_SECONDS = 0.5


class Objects(Protocol):
    """What a lease needs of a destination."""

    root: str

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, data: bytes) -> None: ...

    def create(self, path: str, data: bytes) -> None:
        """Write in one step, or raise FileExistsError."""

    def delete(self, paths: list[str]) -> None: ...


def busy(root: str, holder: str = "") -> DatasetError:
    return DatasetError(f"{root}: another dsferry is writing here{holder}. Wait for it, or stop it.")


@contextmanager
def held(objects: Objects, path: str, token: str) -> Iterator[None]:
    holder = {"host": socket.gethostname(), "pid": os.getpid(), "token": token}
    stop = threading.Event()

    def lease() -> bytes:
        return json.dumps(holder | {"time": time.time()}).encode()

    def keep() -> None:
        while not stop.wait(LEASE_SECONDS / 6):
            with suppress(StorageError):
                expect_held(objects, path, token)
                objects.write(path, lease())
        with suppress(StorageError):
            expect_held(objects, path, token)
            objects.delete([path])

    _drop_if_stale(objects, path)
    with suppress(FileExistsError):  # a request that is tried again may meet its own first try
        objects.create(path, lease())
    if token != _read(objects, path).get("token"):
        raise busy(objects.root)
    keeper = threading.Thread(target=keep, name="dsferry-lease", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stop.set()
        # Ctrl-C does not wait for a stalled server. The lease then lapses.
        keeper.join(_GRACE_SECONDS if isinstance(sys.exception(), KeyboardInterrupt) else None)


def expect_held(objects: Objects, path: str, token: str) -> None:
    """A lease lapses in a long outage, and another writer may then take it."""
    if token != _read(objects, path).get("token"):
        raise StorageError(
            f"{objects.root}: its lock lapsed, and another dsferry has taken it. Wait for that to finish"
        )


def _read(objects: Objects, path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(objects.read(path) or b"{}"))
    except (TypeError, ValueError):
        return {"time": 0}


def _drop_if_stale(objects: Objects, path: str) -> None:
    if lease := _read(objects, path):
        dead = lease.get("host") == socket.gethostname() and not _is_alive(lease["pid"])
        if not dead and time.time() - lease.get("time", 0) < LEASE_SECONDS:
            holder = f" (process {lease['pid']} on {lease['host']}; a dead one's lock lapses in {LEASE_SECONDS} s)"
            raise busy(objects.root, holder)
        objects.delete([path])


def _is_alive(pid: int) -> bool:
    try:
        if os.name == "posix":
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
