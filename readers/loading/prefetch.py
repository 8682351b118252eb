"""An ordered, bounded, threaded `map`."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_U = TypeVar("_U")
_POLL_SECONDS = 0.1
# How long a thread that is stuck in a read may delay shutdown. It is then left behind.
_JOIN_SECONDS = 2.0


def cores() -> int:
    """The processors that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job(Generic[_T]):
    def __init__(self, item: _T) -> None:
        self.item = item
        self.result: Any = None
        self.error: BaseException | None = None
        self.pending = threading.Lock()
        self.pending.acquire()


def prefetch(
    function: Callable[[_T], _U],
    items: Iterable[_T],
    threads: int,
    ahead: int | None = None,
    waiting: Callable[[_T, float], None] | None = None,
) -> Generator[_U, None, None]:
    """Yield `function(item)` in order, working up to `ahead` items in advance. With no threads it is plain `map`.

    An error is raised in the consumer at its item's turn. While a result is late, `waiting(item, seconds)` is called
    now and then. The threads are daemons, unlike an executor's, so a read that hangs cannot keep the process alive.
    """
    if not threads:
        yield from map(function, items)
        return
    todo: queue.SimpleQueue[_Job[_T] | None] = queue.SimpleQueue()
    stop = threading.Event()

    def work() -> None:
        while (job := todo.get()) and not stop.is_set():
            try:
                job.result = function(job.item)
            except BaseException as error:
                job.error = error
            job.pending.release()
            del job

    workers = [threading.Thread(target=work, name="dsferry-prefetch", daemon=True) for _ in range(threads)]
    remaining, jobs = iter(items), deque[_Job[_T]]()

    def submit(count: int) -> None:
        for item in islice(remaining, count):
            jobs.append(_Job(item))
            todo.put(jobs[-1])

    try:
        for worker in workers:
            worker.start()
        submit(ahead or threads + 1)
        while jobs:
            job, began = jobs.popleft(), time.monotonic()
            while not job.pending.acquire(timeout=_POLL_SECONDS):
                if waiting:
                    waiting(job.item, time.monotonic() - began)
            if job.error is not None:
                raise job.error
            submit(1)
            yield job.result
    finally:
        stop.set()
        for _ in workers:
            todo.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for worker in workers:
            if worker.is_alive() and worker is not threading.current_thread():
                worker.join(max(0, deadline - time.monotonic()))
