"""Waking a thread that is polling sockets."""

import socket
import weakref
from contextlib import suppress


class Bell:
    """It closes only when no thread can still ring it."""

    def __init__(self) -> None:
        self._near, self._far = socket.socketpair()
        for end in (self._near, self._far):
            end.setblocking(False)
            weakref.finalize(self, end.close).atexit = False

    def fileno(self) -> int:
        return self._far.fileno()

    def ring(self) -> None:
        with suppress(BlockingIOError):  # it is ringing already
            self._near.send(b"!")

    def silence(self) -> None:
        with suppress(BlockingIOError):
            self._far.recv(1 << 16)
