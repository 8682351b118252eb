"""The compiled kernels, where they are built. Every caller has a numpy twin that gives the same results.

DSFERRY_KERNELS=numpy chooses the twins, and DSFERRY_KERNELS=compiled makes it an error to be without the kernels.
"""

import importlib
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any

from readers.kernels.stamp import source_stamp


class _ThisThread(threading.local):
    # Called just before a kernel lets go of the GIL for most of a batch's time: the moment to wake another thread.
    before_long_call: Callable[[], None] | None = None


def _load() -> Any:
    choice = os.environ.get("DSFERRY_KERNELS", "")
    if choice not in ("", "compiled", "numpy"):
        raise ImportError(f"DSFERRY_KERNELS must be compiled or numpy, not {choice!r}.")
    if choice == "numpy":
        return None
    try:
        module = importlib.import_module("readers.kernels.native")
        if source_stamp() not in (None, module.STAMP):
            raise ImportError("they were built from other sources")
    except ImportError as error:
        problem = f"dsferry's compiled kernels cannot be used: {error}. In the dsferry checkout, run: make kernels"
        if choice:
            raise ImportError(problem) from None
        if not isinstance(error, ModuleNotFoundError):
            warnings.warn(f"{problem}. Until then numpy does their work, more slowly.", stacklevel=2)
        return None
    return module


# The module that native.pyi describes, or None.
compiled: Any = _load()
this_thread = _ThisThread()


def describe() -> str:
    """Which path runs: `compiled (avx2)`, `compiled (neon)`, `compiled (plain)` or `numpy`."""
    return f"compiled ({compiled.vectors()})" if compiled else "numpy"
