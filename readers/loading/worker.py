"""What a loader's worker process runs."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import cloudpickle

from readers import spares
from readers.errors import StorageError
from readers.loading.channel import Channel
from readers.loading.preparation import Preparation
from readers.source import SampleSource

WHAT_CAN_BE_SENT = (
    "Functions, lambdas and objects work if they come from your script or a module that can be imported, and if all "
    "that they refer to can be pickled. Make a lock, an open file or a connection inside the step, or leave out "
    "processes= to use threads."
)
# Sent ahead of a batch, once storage has answered.
IS_READ = "read"
_PR_SET_PDEATHSIG = 1
is_worker = False


class Setup(NamedTuple):
    """`dataset` is None if the worker has it open already. `settings` is the rest of a Preparation, pickled."""

    dataset: bytes | None
    settings: bytes


def serve(parent: int, descriptors: list[tuple[int, int]]) -> None:
    global is_worker
    is_worker = True
    _die_with(parent)
    channels: list[Any] = [Channel(*pair) for pair in descriptors]
    answerer = _Answerer()
    with suppress(ConnectionError), spares.kept():
        while True:
            for channel in wait(channels):
                answerer.answer(channel)  # type: ignore[arg-type]


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if sys.platform == "linux":
        # This works even while a step holds the GIL, which would stop the watcher.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=watch, daemon=True).start()


class _Answerer:
    _dataset: SampleSource
    _preparation: Preparation

    def answer(self, channel: Channel) -> None:
        request = channel.receive()
        reply: Any = None
        try:
            if isinstance(request, Setup):
                self._set_up(request)
            else:
                draw, epoch = request
                reply = self._preparation(draw, epoch, partial(channel.send, IS_READ))
        except BaseException as error:
            reply = _portable(error)
        try:
            channel.send(reply)
        except StorageError as error:
            channel.send(error)
        except Exception as error:
            advice = "Return arrays, or other values that can be pickled."
            channel.send(TypeError(f"a transform made a batch that cannot leave its worker process: {error}. {advice}"))

    def _set_up(self, setup: Setup) -> None:
        if setup.dataset is not None:
            self._dataset = pickle.loads(setup.dataset)
        try:
            settings = pickle.loads(setup.settings)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise TypeError(f"a worker process cannot load the transform ({cause}). {WHAT_CAN_BE_SENT}") from error
        self._preparation = Preparation(self._dataset, *settings)


class _Rebuilt:
    """Unpickles as the error, without calling a constructor whose arguments are not the error's `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self._error), self._error.args), vars(self._error)


def _rebuild(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *arguments)


def _portable(error: BaseException) -> Any:
    """Something that unpickles as the error, with its traceback as a note; failing that, as a RuntimeError."""
    note = "In a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    error.add_note(note)
    for candidate in (error, _Rebuilt(error)):
        with suppress(Exception):
            if str(pickle.loads(cloudpickle.dumps(candidate))) == str(error):
                return candidate
    substitute = RuntimeError(f"{type(error).__name__}: {error}")
    substitute.add_note(note)
    return substitute
