"""An ordered, bounded, threaded `map`."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, Generic, TypeVar

from readers import kernels
from readers.loading.gil import Waker

_T = TypeVar("_T")
_U = TypeVar("_U")
_POLL_SECONDS = 0.1
# How long a thread that is stuck in a read may delay shutdown. It is then left behind.
_JOIN_SECONDS = 1.0


class _Job(Generic[_T]):
    def __init__(self, item: _T) -> None:
        self.item = item
        self.result: Any = None
        self.error: BaseException | None = None
        self.is_done = False
        self.pending = threading.Lock()
        self.pending.acquire()

    def outcome(self, waiting: Callable[[_T, float], None] | None) -> Any:
        began = time.monotonic()
        while not self.is_done and not self.pending.acquire(timeout=_POLL_SECONDS):
            if waiting and not self.is_done:
                waiting(self.item, time.monotonic() - began)
        if self.error is not None:
            raise self.error
        return self.result


class _Threads(Generic[_T]):
    """Daemons, unlike an executor's, so that a read that hangs cannot keep the process alive.

    Neither queueing a job nor taking one that is ready lets go of the GIL, which could take 5 ms to win back.
    """

    def __init__(self, function: Callable[[_T], Any], most: int) -> None:
        self.jobs = deque[_Job[_T]]()
        self._function, self._most = function, most
        self._todo: queue.SimpleQueue[_Job[_T] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = False

    def submit(self, items: Iterable[_T]) -> None:
        for item in items:
            self.jobs.append(_Job(item))
            self._todo.put(self.jobs[-1])
        while len(self._threads) < min(self._most, len(self.jobs)):
            self._threads.append(threading.Thread(target=self._work, name="dsferry-prefetch", daemon=True))
            self._threads[-1].start()

    def _work(self) -> None:
        waker = Waker()
        if self._most == 1:
            kernels.this_thread.before_long_call = waker.before_long_call
        while (job := self._todo.get()) and not self._stopped:
            try:
                job.result = self._function(job.item)
            except BaseException as error:
                job.error = error
            job.is_done = True
            waker.finished(job.pending, more_to_do=not self._todo.empty())
            del job

    def stop(self) -> None:
        self._stopped = True
        for _ in self._threads:
            self._todo.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))


def prefetch(
    function: Callable[[_T], _U],
    items: Iterable[_T],
    threads: int,
    ahead: int | Callable[[], int] | None = None,
    waiting: Callable[[_T, float], None] | None = None,
    upcoming: Callable[[_U], None] | None = None,
) -> Generator[_U, None, None]:
    """Yield `function(item)` in order, working up to `ahead` items in advance. With no threads it is plain `map`.

    An error is raised in the consumer at its item's turn. While a result is late, `waiting(item, seconds)` is called
    now and then. Before a result is yielded, `upcoming` is shown it, and then the next one if that is ready too.
    """
    if not threads:
        yield from map(function, items)
        return
    workers, remaining = _Threads(function, threads), iter(items)
    jobs = workers.jobs

    def top_up() -> None:
        wanted = ahead() if callable(ahead) else ahead or threads + 1
        workers.submit(islice(remaining, max(0, wanted - len(jobs))))

    try:
        top_up()
        while jobs:
            result = jobs.popleft().outcome(waiting)
            top_up()
            if upcoming:
                upcoming(result)
                if jobs and jobs[0].result is not None:
                    upcoming(jobs[0].result)
            yield result
    finally:
        workers.stop()
