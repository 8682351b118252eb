"""Local files, mapped into memory."""

import ctypes
import mmap
import os
import weakref
from functools import cache
from typing import Any

import numpy as np

from readers.errors import storage_error
from readers.storage.files import BufferFile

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
    """Unmapped when the last reference goes, so a thread that is still reading it is never cut off."""

    def __init__(self, path: str, read_ahead: bool) -> None:
        self.address = 0
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                super().__init__(path, self._map(file.fileno(), status.st_size) if status.st_size else b"")
        except OSError as error:
            raise storage_error(path, error) from None
        self._inode = status.st_ino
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
        # Touching a page beyond the end of a file that was cut would kill the process with SIGBUS.
        try:
            status = os.stat(self.name)
        except OSError:
            return False
        return status.st_size == self.size and status.st_ino == self._inode
