"""Giving one thread its own stand-ins for the global random generators of Python, numpy and torch.

Libraries of per-sample transforms draw from those globals. Seeding them would race with the other threads, and change
what the training loop draws. So a thread's calls are sent to generators of its own, and other threads' pass through.
"""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, wraps
from types import ModuleType
from typing import Any

import numpy as np

_thread = threading.local()


class Generators:
    """Each is seeded when a sample first draws from it, since most pipelines use just one."""

    def __init__(self) -> None:
        self._seed = 0
        self._seeded: set[str] = set()

    def reseed(self, seed: int) -> None:
        self._seed = seed
        self._seeded.clear()

    def _is_due(self, library: str) -> bool:
        is_due = library not in self._seeded
        self._seeded.add(library)
        return is_due

    @cached_property
    def _python(self) -> random.Random:
        return random.Random(0)

    @cached_property
    def _numpy(self) -> np.random.RandomState:
        return np.random.RandomState(0)

    @cached_property
    def _torch(self) -> Any:
        return sys.modules["torch"].Generator()

    def python(self) -> random.Random:
        if self._is_due("python"):
            self._python.seed(self._seed)
        return self._python

    def numpy(self) -> np.random.RandomState:
        if self._is_due("numpy"):
            # It has Python's algorithm, so the same seed would give the same numbers.
            self._numpy.seed([*divmod(self._seed, 1 << 32), 1])
        return self._numpy

    def torch(self) -> Any:
        if self._is_due("torch"):
            self._torch.manual_seed(self._seed)
        return self._torch


def _redirected(original: Callable[..., Any], name: str, library: str) -> Callable[..., Any]:
    @wraps(original)
    def function(*arguments: Any, **options: Any) -> Any:
        own = getattr(_thread, "generators", None)
        chosen = original if own is None else getattr(getattr(own, library)(), name)
        return chosen(*arguments, **options)

    return function


class _Redirection:
    """The functions of `random` and `numpy.random` are wrapped only while some thread has generators of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._functions: list[tuple[ModuleType, str, Any, Any]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._wrap(random, random.Random, "python")
                self._wrap(np.random, np.random.RandomState, "numpy")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._unwrap()

    def _wrap(self, module: ModuleType, kind: type, library: str) -> None:
        for name in module.__all__:
            if hasattr(kind, name):
                original = getattr(module, name)
                wrapper = _redirected(original, name, library)
                self._functions.append((module, name, original, wrapper))
                setattr(module, name, wrapper)

    def _unwrap(self) -> None:
        while self._functions:
            module, name, original, wrapper = self._functions.pop()
            if getattr(module, name) is wrapper:
                setattr(module, name, original)

    def after_fork(self) -> None:
        """Another thread may have held the lock, and none but this one goes on in the child."""
        self._lock = threading.Lock()
        self._users = int(getattr(_thread, "generators", None) is not None)
        if not self._users:
            self._unwrap()


_redirection = _Redirection()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_redirection.after_fork)


@contextmanager
def own_generators() -> Iterator[Generators]:
    """Within it, what this thread draws from the global generators comes from those that it yields."""
    generators, outer = Generators(), getattr(_thread, "generators", None)
    with ExitStack() as stack:
        stack.enter_context(_redirection)
        if "torch" in sys.modules:
            from readers.transforms.torch_thread import OwnGenerator, single_threaded

            stack.enter_context(single_threaded())
            stack.enter_context(OwnGenerator(generators.torch))
        _thread.generators = generators
        try:
            yield generators
        finally:
            _thread.generators = outer
