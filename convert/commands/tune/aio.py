"""Linux's asynchronous reads, so that one thread can keep a disk's queue at any depth."""

import ctypes
import mmap
import os
import platform
import sys
import time
from collections.abc import Callable

import numpy as np

from readers.storage.mapped import libc

# io_setup, io_destroy, io_getevents and io_submit, which libc does not wrap.
_CALLS = {"x86_64": (206, 207, 208, 209), "aarch64": (0, 1, 4, 2)}
# struct iocb as eight 64-bit words, where a read's opcode is 0; and struct io_event as four.
_TAG, _FILE, _BUFFER, _SIZE, _OFFSET = 0, 2, 3, 4, 5
_RESULT = 2


def _call(number: int, *arguments: int) -> int:
    result = libc.syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def keep_reading(
    choose: Callable[[], tuple[int, int]], block: int, depth: int, seconds: float
) -> tuple[int, int, float] | None:
    """Read blocks from `choose()`, a descriptor and an offset, with `depth` in flight.

    Returns how many were read, their bytes and their summed latency; or None where the system does not allow this.
    """
    if sys.platform != "linux" or platform.machine() not in _CALLS:
        return None
    setup, destroy, get_events, submit = _CALLS[platform.machine()]
    context = ctypes.c_ulong(0)
    try:
        _call(setup, depth, ctypes.addressof(context))
    except OSError:
        return None
    buffers = np.frombuffer(mmap.mmap(-1, depth * block), np.uint8)
    requests, events = np.zeros((depth, 8), np.int64), np.zeros((depth, 4), np.int64)
    requests[:, _TAG], requests[:, _SIZE] = np.arange(depth), block
    requests[:, _BUFFER] = buffers.ctypes.data + np.arange(depth) * block
    pointers = (ctypes.c_void_p * depth)()
    first, table, events_at = requests.ctypes.data, requests.data, events.ctypes.data
    sent, free, count, size, waited = [0.0] * depth, list(range(depth)), 0, 0, 0.0
    deadline = time.perf_counter() + seconds
    try:
        while (now := time.perf_counter()) < deadline or not count:
            for place, slot in enumerate(free):
                descriptor, table[slot, _OFFSET] = choose()
                table[slot, _FILE], pointers[place], sent[slot] = descriptor << 32, first + 64 * slot, now
            free = free[_call(submit, context.value, len(free), ctypes.addressof(pointers)) :]
            finished = events[: _call(get_events, context.value, 1, depth, events_at, 0)].tolist()
            now = time.perf_counter()
            for event in finished:
                if event[_RESULT] < 0:
                    raise OSError(-event[_RESULT], os.strerror(-event[_RESULT]))
                count, size, waited = count + 1, size + event[_RESULT], waited + now - sent[event[_TAG]]
                free.append(event[_TAG])
    finally:
        _call(destroy, context.value)  # waits for the reads in flight, which still use the buffers
    return count, size, waited
