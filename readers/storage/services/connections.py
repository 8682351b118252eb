"""A few connections to a file server, each of which serves one request at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Servers limit how many one client may have, and each worker process has its own.
_MOST = 4


class Connections:
    def __init__(
        self, connect: Callable[[], Any], close: Callable[[Any], None], harmless: tuple[type[Exception], ...]
    ) -> None:
        self._connect, self._close, self._harmless = connect, close, harmless
        self._idle: list[Any] = []
        self._room = threading.Semaphore(_MOST)

    @contextmanager
    def one(self) -> Iterator[Any]:
        """After any error but a harmless one, a reply may still be on its way, so the connection is dropped."""
        with self._room:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            except self._harmless:
                self._idle.append(connection)
                raise
            except BaseException:
                with suppress(Exception):
                    self._close(connection)
                raise
            self._idle.append(connection)
