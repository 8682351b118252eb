"""Sharing the GIL with a training loop that runs pure Python."""

import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL_SECONDS = 0.005
_PROMPT_SECONDS = 0.0001
_passes: set[object] = set()


@contextmanager
def prompt_handover() -> Iterator[None]:
    """Let a thread that wants the GIL back have it sooner. A batch wants it many times, each for microseconds.

    The setting is the whole process's, so one that the program has made is left alone.
    """
    _passes.add(this_pass := object())
    _change_interval(_USUAL_SECONDS, _PROMPT_SECONDS)
    try:
        yield
    finally:
        _passes.discard(this_pass)
        if not _passes:
            _change_interval(_PROMPT_SECONDS, _USUAL_SECONDS)


def _change_interval(old: float, new: float) -> None:
    if math.isclose(sys.getswitchinterval(), old, rel_tol=0.01):
        sys.setswitchinterval(new)


class Waker:
    """Chooses the moment at which a lone thread wakes the consumer.

    A woken consumer takes the GIL at the thread's next numpy call, and may keep it for a whole training step. So where
    jobs spend their time in one call without the GIL, it is woken when the next job has reached that call. If that is
    slow to come, the consumer's polling finds the result.
    """

    def __init__(self) -> None:
        self._owed: threading.Lock | None = None
        self._made_long_call = False

    def before_long_call(self) -> None:
        self._made_long_call = True
        self._wake()

    def finished(self, pending: "threading.Lock", more_to_do: bool) -> None:
        self._wake()
        self._owed = pending
        if not (more_to_do and self._made_long_call):
            self._wake()
        self._made_long_call = False

    def _wake(self) -> None:
        if self._owed:
            self._owed.release()
        self._owed = None
