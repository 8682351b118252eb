"""Hears of changes to local files from Linux's inotify, so that a batch need not `stat` each file that it reads."""

import ctypes
import os
import sys
import threading
from typing import Any

from readers.storage import mounts

# IN_MODIFY, IN_MOVED_FROM, IN_MOVED_TO, IN_DELETE, IN_DELETE_SELF and IN_MOVE_SELF.
_EVENTS = 0x2 | 0x40 | 0x80 | 0x200 | 0x400 | 0x800
# Calls through PyDLL keep the GIL, which could take 5 ms to win back. Reading the queue never waits.
_without_waiting: Any = ctypes.PyDLL(None) if sys.platform == "linux" else None
_libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None


class _Watch:
    """One for the process. It is never closed, since closing takes the kernel many milliseconds."""

    def __init__(self) -> None:
        self._descriptor = -1
        self._changes = 0
        self._lock = threading.Lock()
        self._events = ctypes.create_string_buffer(4096)
        self._is_local: dict[int, bool] = {}

    def add(self, path: str, status: os.stat_result) -> bool:
        """Whether, from now on, a change to the file will show in `changes`."""
        if not _libc:
            return False
        if status.st_dev not in self._is_local:
            self._is_local[status.st_dev] = not mounts.network_filesystem(path)
        # Another machine, or a name in another folder, can change a file unheard.
        if not self._is_local[status.st_dev] or status.st_nlink > 1 or os.path.islink(path):
            return False
        with self._lock:
            if self._descriptor < 0:
                self._descriptor = _without_waiting.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        return _libc.inotify_add_watch(self._descriptor, os.fsencode(os.path.dirname(path)), _EVENTS) >= 0

    def changes(self) -> int:
        """A number that grows whenever a watched file may have changed."""
        with self._lock:
            while self._descriptor >= 0 and _without_waiting.read(self._descriptor, self._events, 4096) > 0:
                self._changes += 1
            return self._changes

    def restart(self) -> None:
        """A forked child must not take its parent's events. It looks at each file again, and watches it anew."""
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self._lock = -1, threading.Lock()
        self._changes += 1


_watch = _Watch()
add, changes = _watch.add, _watch.changes
if _libc:
    os.register_at_fork(after_in_child=_watch.restart)
