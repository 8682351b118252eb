"""Worker processes that die with their parent, and whose death is noticed at once.

They are fresh interpreters that talk over pipes. Unlike multiprocessing's, they neither fork a process that may hold
TensorFlow's threads nor import the user's main script.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import IO, Any

from convert.shards.task import OutgrownError, Receipt, ShardTask, write_shard
from readers.errors import DatasetError, StorageError

# If Ctrl-C comes just as a worker starts, its pipe closes with nothing in it.
_START = f"""import pickle, sys
sys.stdin.buffer.peek(1) or sys.exit(1)
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import serve
serve()"""


def run(tasks: Iterator[ShardTask], count: int, advance: Callable[[int], None]) -> Generator[Receipt, None, None]:
    messages: queue.SimpleQueue[tuple[_Worker, Any]] = queue.SimpleQueue()
    workers: list[_Worker] = []
    try:
        workers.extend(_Worker(messages, advance) for _ in range(count))
        busy = sum(worker.give(next(tasks, None)) for worker in workers)
        while busy:
            worker, message = messages.get()
            if isinstance(message, Receipt):
                yield message
                if not worker.give(next(tasks, None)):
                    busy -= 1
            elif isinstance(message, BaseException):
                raise message
            elif worker.task:
                raise StorageError(f"a worker {worker.cause_of_death()} while writing {worker.task}")
    finally:
        for worker in workers:
            worker.end()


class _Worker:
    def __init__(self, messages: "queue.SimpleQueue[tuple[_Worker, Any]]", advance: Callable[[int], None]) -> None:
        self.task: str | None = None
        # In a group of its own, it does not see the terminal's Ctrl-C; the parent ends it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0 if os.name == "posix" else None,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
        )
        self._send(sys.path)
        self._listener = threading.Thread(target=self._listen, args=(messages, advance), daemon=True)
        self._listener.start()

    def _send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # the listener reports the death
            _write(self._process.stdin, message)

    def _listen(self, messages: "queue.SimpleQueue[tuple[_Worker, Any]]", advance: Callable[[int], None]) -> None:
        try:
            for message in _read(self._process.stdout):
                if isinstance(message, int):
                    advance(message)
                else:
                    messages.put((self, message))
        finally:
            messages.put((self, None))

    def give(self, task: ShardTask | None) -> bool:
        self.task = f"shard {task.number} of {task.preparation.split!r}" if task else None
        if task:
            self._send(task)
        return task is not None

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        code = self._process.returncode or 0
        if code >= 0:
            return f"exited with status {code}"
        advice = "; if memory ran out, lower --workers" if code == -9 else ""
        return f"was killed ({signal.strsignal(-code)}{advice})"

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._listener.join(1)
        for pipe in (self._process.stdin, None if self._listener.is_alive() else self._process.stdout):
            with suppress(OSError):
                if pipe:
                    pipe.close()


def _write(pipe: IO[bytes] | None, message: Any) -> None:
    if pipe:
        pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        pipe.flush()


def _read(pipe: IO[bytes] | None) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):
        while pipe:
            yield pickle.load(pipe)


def serve() -> None:
    """The worker's main loop."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's function prints must not reach the pipe
    tasks: queue.SimpleQueue[ShardTask] = queue.SimpleQueue()

    def listen() -> None:
        try:
            for task in _read(sys.stdin.buffer):
                tasks.put(task)
        except BaseException:
            traceback.print_exc()
        os._exit(1)  # the pipe closes when the parent dies, however it dies

    threading.Thread(target=listen, daemon=True).start()
    while True:
        reply: Receipt | Exception
        try:
            reply = write_shard(tasks.get(), lambda count: _write(replies, count))
        except (DatasetError, OutgrownError) as error:
            reply = error
            error.add_note(traceback.format_exc())
        except Exception as error:
            reply = RuntimeError(f"{type(error).__name__}: {error}")
            reply.add_note(traceback.format_exc())
        _write(replies, reply)
