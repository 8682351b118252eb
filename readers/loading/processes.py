"""A loader's worker processes, as their parent sees them.

They are fresh interpreters. Unlike multiprocessing's, they neither fork a process that may hold TensorFlow's threads
or a CUDA context, nor run the user's script again. One of the loader's threads stands in for each request, so order,
errors and lateness are handled just as they are without processes.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle

from readers.errors import DatasetError, StorageError
from readers.loading import worker as child
from readers.loading.channel import Channel
from readers.loading.order import Draw
from readers.loading.prefetch import prefetch
from readers.loading.preparation import Preparation, Prepared
from readers.source import SampleSource

# A worker goes on with a second request while its first answer is being fetched.
REQUESTS_EACH = 2
_START = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv.pop()); "
    f"from {child.__name__} import serve; serve(*arguments)"
)
# The workers are the parallelism: a pool of threads in each would only make them fight for the cores.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_EXIT_SECONDS = 2.0


class Pool:
    """Keeps workers from one pass to the next. Passes that overlap get a team each."""

    requests_each = REQUESTS_EACH

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._resting: list[Team] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, ()

    @contextmanager
    def team(self, count: int, preparation: Preparation, waiting: Callable[[float], None]) -> Iterator["Team"]:
        """Workers that are ready for `preparation`. Until they are, `waiting(seconds)` is called now and then."""
        if child.is_worker:
            raise DatasetError(
                "a worker process cannot start workers of its own. If the module that defines your transform also "
                'runs the loader, put that under `if __name__ == "__main__":`.'
            )
        if self._owner != os.getpid():
            self._owner, self._resting = os.getpid(), []
        team = self._resting.pop() if self._resting else Team()
        try:
            team.set_up(count, preparation, waiting)
            yield team
        finally:
            if team.owner == os.getpid():
                team.dismiss_unfit()
                self.close()
                self._resting.append(team)

    def close(self) -> None:
        while self._resting:
            self._resting.pop().close()


class Team:
    """Called like a Preparation, from up to REQUESTS_EACH threads for each worker."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self._workers: list[_Worker] = []
        self._choosing = threading.Lock()
        self.close = weakref.finalize(self, _end, self._workers, self.owner)

    def set_up(self, count: int, preparation: Preparation, waiting: Callable[[float], None]) -> None:
        settings = _pickled_settings(preparation)
        while len(self._workers) < count:
            self._workers.append(_Worker())

        def set_up(worker: _Worker) -> None:
            worker.set_up(preparation.dataset, settings)

        stale = [w for w in self._workers if w.dataset is not preparation.dataset or w.settings != settings]
        list(prefetch(set_up, stale, len(stale), waiting=lambda _, seconds: waiting(seconds)))

    def __call__(self, draw: Draw, epoch: int, on_read: Callable[[], None]) -> Prepared:
        with self._choosing:
            worker = max(self._workers, key=lambda worker: len(worker.free))
            channel = worker.free.pop()
        return worker.ask(channel, (draw, epoch), on_read)

    def dismiss_unfit(self) -> None:
        """End those that are dead, or stuck in a pass that is over. The next pass replaces them."""
        unfit = [worker for worker in self._workers if worker.is_broken or len(worker.free) < REQUESTS_EACH]
        self._workers[:] = [worker for worker in self._workers if worker not in unfit]
        _end(unfit, self.owner)


def _pickled_settings(preparation: Preparation) -> bytes:
    try:
        return cloudpickle.dumps((preparation.schema, preparation.steps, preparation.seed))
    except Exception as error:
        culprit = next((step for step in preparation.steps if not _can_pickle(step)), preparation.steps)
        raise TypeError(
            f"the transform {culprit!r} cannot be sent to a worker process: {error}. {child.WHAT_CAN_BE_SENT}"
        ) from error


def _can_pickle(step: Any) -> bool:
    with suppress(Exception):
        cloudpickle.dumps(step)
        return True
    return False


def _end(workers: list["_Worker"], owner: int) -> None:
    if owner != os.getpid():
        return  # a forked child must leave its parent's workers alone
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(_EXIT_SECONDS)


class _Worker:
    def __init__(self) -> None:
        self.dataset: SampleSource | None = None
        self.settings = b""
        self.is_broken = False
        try:
            pairs = [Channel.pair() for _ in range(REQUESTS_EACH)]
            self.free = [near for near, _ in pairs]
            self.process = _start([far.descriptors for _, far in pairs], list(self.free))
        except OSError as error:
            raise StorageError(f"a worker process cannot be started: {error}. Lower processes=.") from error

    def set_up(self, dataset: SampleSource, settings: bytes) -> None:
        setup = child.Setup(None if dataset is self.dataset else cloudpickle.dumps(dataset), settings)
        self.ask(self.free.pop(), setup, lambda: None)
        self.dataset, self.settings = dataset, settings

    def ask(self, channel: Channel, request: Any, on_read: Callable[[], None]) -> Any:
        """`channel` was taken from `free`, and goes back once the worker has answered or died."""
        try:
            channel.send(request)
            while (reply := channel.receive()) == child.IS_READ:
                on_read()
        except BaseException as error:
            self.is_broken = True
            if isinstance(error, ConnectionError):
                raise StorageError(f"a loader's worker process {self._cause_of_death()}") from None
            raise
        finally:
            self.free.append(channel)
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        code = self.process.returncode or 0
        if code == -signal.SIGKILL:
            return "was killed. If memory ran out, lower processes, prefetch or batch_size."
        ending = f"exited with status {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
        return f"{ending}. See what it printed, or run the transform without processes= to find the cause."


def _start(descriptors: list[tuple[int, int]], channels: list[Channel]) -> "subprocess.Popen[bytes]":
    """Start a worker on `descriptors`, and hang up `channels` when it dies."""
    arguments = json.dumps([[str(folder) for folder in sys.path], os.getpid(), descriptors])
    started: queue.SimpleQueue[subprocess.Popen[bytes] | Exception] = queue.SimpleQueue()

    def keep() -> None:
        try:
            # In a group of its own, it does not see the terminal's Ctrl-C; the parent ends it.
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[descriptor for pair in descriptors for descriptor in pair],
                process_group=0,
                env=_ONE_THREAD | dict(os.environ),
            )
        except Exception as error:
            started.put(error)
            return
        started.put(process)
        process.wait()
        for channel in channels:
            channel.hang_up()

    # Linux kills a worker when the thread that started it ends, so that thread has to last as long as the worker.
    threading.Thread(target=keep, name="dsferry-keeper", daemon=True).start()
    try:
        outcome = started.get()
    except KeyboardInterrupt:
        for channel in channels:
            channel.hang_up()  # nobody else knows of this worker, which will now exit by itself
        raise
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
