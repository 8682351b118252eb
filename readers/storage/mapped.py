"""Local files, mapped into memory."""

import ctypes
import math
import mmap
import os
import weakref
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from readers import kernels
from readers.errors import storage_error
from readers.schema import Array
from readers.storage import watch
from readers.storage.files import BufferFile, Window

libc: Any = None
if os.name == "posix":
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
    libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

# Linux allows a process 65,530 maps. Python's own maps, used where there is no libc, also hold a handle each.
MOST_MAPS = 40_000 if libc else 2_000
_live: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()


def crowded() -> bool:
    """Whether this process holds so many maps that some should be let go."""
    return len(_live) > MOST_MAPS


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's memory to the kernel, only to fault it in again for the next.

    It keeps free memory up to twice the largest block that it has seen freed, if that is under 32 MiB.
    """
    np.empty(30 << 20, np.uint8)


class MappedFile(BufferFile):
    """Unmapped when the last reference goes, so a thread that is still reading it is never cut off.

    Touching a page beyond the end of a file that was cut raises SIGBUS. The kernels survive that, so where they run,
    all reads go through them.
    """

    def __init__(self, path: str, read_ahead: bool) -> None:
        self.address = 0
        try:
            with open(path, "rb", buffering=0) as file:
                self.is_watched = watch.add(path, os.fstat(file.fileno()))
                status = os.fstat(file.fileno())  # again, since only what changes from here on is heard of
                super().__init__(path, self._map(file.fileno(), status.st_size) if status.st_size else b"")
        except OSError as error:
            raise storage_error(path, error) from None
        self._state, self.changed_at = _state(status), status.st_ctime_ns
        if self.address and not read_ahead:
            libc.madvise(self.address, self.size, mmap.MADV_RANDOM)
        _live.add(self)

    def _map(self, descriptor: int, size: int) -> Any:
        if not libc:
            return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
        # Python's mmap keeps a file descriptor open, which would limit a dataset's shards to `ulimit -n`.
        self.address = libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), f"cannot be mapped ({os.strerror(ctypes.get_errno())}); pass cache=")
        buffer = (ctypes.c_char * size).from_address(self.address)
        weakref.finalize(buffer, libc.munmap, self.address, size).atexit = False
        return buffer

    def intact(self) -> bool:
        try:
            if self.is_watched:  # a fork ends the watch
                self.is_watched = watch.add(self.name, os.stat(self.name))
            return _state(os.stat(self.name)) == self._state
        except OSError:
            return False

    def window(self, dtype: np.dtype[Any], shape: tuple[int, ...], step: int = 1) -> Window:
        return _GuardedWindow(self, dtype, shape, step) if kernels.compiled else super().window(dtype, shape, step)

    def slices(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        if not kernels.compiled:
            return super().slices(offsets, sizes)
        if not all(0 <= size <= self.size for size in sizes):
            raise IndexError("an offset is outside the file")
        joined = np.empty(sum(sizes), np.uint8)
        kernels.compiled.copy_ranges(self.buffer, np.array([offsets, sizes], np.int64).T.copy(), joined)
        return [joined[start:end].tobytes() for start, end in pairwise(accumulate(sizes, initial=0))]


def _state(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_ctime_ns


@dataclass(frozen=True)
class _GuardedWindow:
    file: MappedFile
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    step: int

    def __getitem__(self, positions: Array) -> Array:
        ranges = np.full((len(positions), 2), self.dtype.itemsize * math.prod(self.shape), np.int64)
        ranges[:, 0] = positions * self.step
        records = np.empty((len(positions), *self.shape), self.dtype)
        kernels.compiled.copy_ranges(self.file.buffer, ranges, records)
        return records
