"""The shared memory in which a server keeps its batches, and a client's view of it.

It is a file with no name, so it is freed when the last process lets go of it, however that process ends. Clients copy
out of it, and check what they have copied. So the server never has to wait for one before it reuses a place.
"""

import mmap
import os
import socket
import weakref
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress

from readers.errors import StorageError
from readers.loading.channel import shared_memory, transfer
from readers.sharing.messages import FRAME_BYTES
from readers.text import format_size

_HANDOVER_SECONDS = 2.0


class Space:
    """Hands out ranges of `size` bytes, the lowest that fits first."""

    def __init__(self, size: int) -> None:
        self.size, self.used = size, 0
        self._gaps = [(0, size)]

    def take(self, size: int) -> int | None:
        for number, (start, stop) in enumerate(self._gaps):
            if stop - start >= size:
                self._gaps[number : number + 1] = [(start + size, stop)] if stop - start > size else []
                self.used += size
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        self.used -= size
        stop, number = start + size, bisect(self._gaps, (start,))
        if number < len(self._gaps) and self._gaps[number][0] == stop:
            stop = self._gaps.pop(number)[1]
        if number and self._gaps[number - 1][1] == start:
            number -= 1
            start = self._gaps.pop(number)[0]
        self._gaps.insert(number, (start, stop))


class Memory:
    """The server's side. Pages are taken only as they are first written."""

    def __init__(self, size: int) -> None:
        self._file = self._for_clients = shared_memory()
        weakref.finalize(self, os.close, self._file)
        try:
            os.ftruncate(self._file, size)
            self._mapped = memoryview(mmap.mmap(self._file, size, prot=mmap.PROT_READ))
        except (OSError, OverflowError) as error:
            raise StorageError(
                f"{format_size(size)} of shared memory cannot be had ({error}). Lower --buffer."
            ) from None
        with suppress(OSError):  # only Linux can open a descriptor again with fewer rights
            self._for_clients = os.open(f"/proc/self/fd/{self._file}", os.O_RDONLY)
            weakref.finalize(self, os.close, self._for_clients)

    def write(self, buffers: Sequence[memoryview], offset: int) -> None:
        try:
            transfer(os.pwritev, self._file, buffers, offset)
        except OSError as error:
            raise StorageError(f"shared memory has no room for a batch ({error.strerror}). Lower --buffer.") from None

    def frames(self, offset: int, size: int) -> list[memoryview]:
        """Views and not copies, so that what is queued for a client that has stalled takes no memory."""
        whole = self._mapped[offset : offset + size]
        return [whole[start : start + FRAME_BYTES] for start in range(0, size, FRAME_BYTES)]

    def hand_over(self, listener: socket.socket, server: str) -> None:
        """Give the memory to a client that has connected."""
        with suppress(OSError), listener.accept()[0] as line:
            line.setblocking(False)
            socket.send_fds(line, [server.encode()], [self._for_clients])


class View:
    """A client's side. Its descriptor closes only when no thread can still be reading it."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._file, self.size = descriptor, os.fstat(descriptor).st_size
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def of(cls, path: str, server: str) -> "View | None":
        """None if that server does not hand over its memory at `path`, as when only its main socket is in reach."""
        with suppress(OSError), socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_HANDOVER_SECONDS)
            line.connect(path)
            name, descriptors, _, _ = socket.recv_fds(line, len(server), 1)
            views = list(map(cls, descriptors))
            if views and name == server.encode():
                return views[0]
        return None

    def read(self, start: int, buffers: Sequence[memoryview], offset: int) -> None:
        transfer(os.preadv, self._file, buffers, start + offset)


def read_frames(frames: Sequence[memoryview], buffers: Sequence[memoryview], offset: int) -> None:
    """Fill the buffers from what `Memory.frames` made."""

    def read_some(_: int, parts: Sequence[memoryview], at: int) -> int:
        piece = frames[at // FRAME_BYTES][at % FRAME_BYTES :][: len(parts[0])]
        parts[0][: len(piece)] = piece
        return len(piece)

    transfer(read_some, 0, [buffer for buffer in buffers if buffer], offset)
