"""One end of a line between two processes. Messages go through a socket, and their large arrays through shared memory.

The memory is a file with no name, so nothing is ever left behind. It is written and read with system calls and never
mapped: a lack of room is then an error and not SIGBUS, and what is received belongs to the receiver alone.
"""

import ctypes
import os
import pickle
import socket
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from readers import spares
from readers.errors import StorageError

_SHARED_FROM_BYTES = 1 << 14
_BUFFERS_IN_A_CALL = 1024
_CLOSE_ON_EXEC = 1


class Channel:
    """It holds one message's arrays at a time. Its descriptors close only when no thread can still be using them."""

    def __init__(self, line: int, memory: int) -> None:
        self._line, self._memory = Connection(line), memory
        weakref.finalize(self, os.close, memory).atexit = False

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        memory = shared_memory()
        near, far = socket.socketpair()
        for end in (near, far):
            end.setblocking(True)  # whatever socket.setdefaulttimeout says
        return cls(near.detach(), memory), cls(far.detach(), os.dup(memory))

    def fileno(self) -> int:
        return self._line.fileno()

    @property
    def descriptors(self) -> tuple[int, int]:
        return self.fileno(), self._memory

    def send(self, message: Any) -> None:
        shared: list[memoryview] = []

        def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
            is_small = buffer.raw().nbytes < _SHARED_FROM_BYTES
            if not is_small:
                shared.append(buffer.raw())
            return is_small

        pickled = cloudpickle.dumps(message, 5, stays_in_message)
        sizes = [buffer.nbytes for buffer in shared]
        try:
            transfer(os.pwritev, self._memory, shared)
        except OSError as error:
            raise StorageError(
                f"shared memory has no room for a batch of {sum(sizes) / 1e6:,.1f} MB ({error.strerror}). "
                "Lower batch_size, prefetch or processes, or give the job more memory."
            ) from None
        self._line.send((pickled, sizes))

    def receive(self) -> Any:
        """Raises ConnectionError if the other end has gone."""
        try:
            pickled, sizes = self._line.recv()
        except (EOFError, OSError) as error:
            raise ConnectionResetError from error
        # One allocation each, so that whoever keeps a batch's labels does not keep its images.
        buffers = [spares.empty((size,), np.uint8).data for size in sizes]
        transfer(os.preadv, self._memory, buffers)
        return pickle.loads(pickled, buffers=buffers)

    def hang_up(self) -> None:
        """Wake whoever waits on the line, even if some forked process still holds its other end."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


def shared_memory() -> int:
    """The descriptor of an empty file that has no name."""
    # Unlike /dev/shm, it is not limited to 64 MB in a container. conda's Python has no os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(b"dsferry-batch", _CLOSE_ON_EXEC) if sys.platform == "linux" else -1
    if descriptor >= 0:
        return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def transfer(call: Callable[..., int], descriptor: int, buffers: Sequence[memoryview], offset: int = 0) -> None:
    """Read or write the buffers end to end. One call may do only part of that."""
    left, first = list(buffers), 0
    while first < len(left):
        done = call(descriptor, left[first : first + _BUFFERS_IN_A_CALL], offset)
        if not done and any(map(len, left[first : first + _BUFFERS_IN_A_CALL])):
            raise EOFError
        offset += done
        while first < len(left) and done >= len(left[first]):
            done -= len(left[first])
            first += 1
        if done:
            left[first] = left[first][done:]
