"""Threads for requests, which neither a fork nor a stalled server can make a process wait for."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from readers.storage.services.base import CONCURRENCY

_T = TypeVar("_T")


class PerProcess:
    """Values that are each made once in a process. A client or a lock that is inherited through a fork would hang."""

    def __init__(self) -> None:
        self._locks: dict[tuple[int, object], threading.Lock] = {}
        self.values: dict[tuple[int, object], Any] = {}

    def get(self, name: object, make: Callable[[], _T]) -> _T:
        key = (os.getpid(), name)
        if key not in self.values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self.values:
                    self.values[key] = make()
        return self.values[key]


class Daemons(Executor):
    """Unlike a ThreadPoolExecutor's, these threads are not joined at exit, where a stalled request would hold it up."""

    def __init__(self, name: str) -> None:
        self._name, self._count = f"dsferry-{name}", 0
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Callable[..., _T], /, *arguments: Any, **_: Any) -> Future[_T]:
        future: Future[_T] = Future()
        self._jobs.put((future, function, arguments))
        if not self._idle.acquire(blocking=False) and self._count < CONCURRENCY:
            self._count += 1
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            self._run(*self._jobs.get())
            self._idle.release()

    @staticmethod
    def _run(future: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)
