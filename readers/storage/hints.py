"""Keeps a disk's queue full.

A page fault waits for one read at a time. Naming all of a batch's ranges to the kernel first puts them in flight
together. That costs time, so callers do it only while `disk_reads` shows that reads are reaching the disk.
"""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterable

import numpy as np

from readers.schema import Array
from readers.storage.files import Extents, merge_ranges
from readers.storage.mapped import MappedFile, libc

_PROCESS_MADVISE = 440
_MOST_RANGES = 1024
# The kernel reads no more than the device's read-ahead size for one hint, and this is the usual default.
_LONGEST_HINT = 128 << 10

if sys.platform == "linux":
    import resource

    def disk_reads() -> int:
        """A number that grows whenever this thread causes a read from storage."""
        # Not mincore: it calls every page resident unless the caller may write to the file.
        usage = resource.getrusage(resource.RUSAGE_THREAD)
        return usage.ru_inblock + usage.ru_majflt

else:

    def disk_reads() -> int:
        return 0


def will_need(extents: Iterable[Extents]) -> None:
    """Start reading every range that lies in a mapped file, without waiting for it."""
    ranges = []
    for file, offsets, sizes in extents:
        if isinstance(file, MappedFile) and file.address:
            starts = np.clip(offsets, 0, file.size)
            ranges.append((file.address + starts, file.address + starts + np.clip(sizes, 0, file.size - starts)))
    if ranges:
        will_need_memory(*(np.concatenate(column) for column in zip(*ranges, strict=True)))


def will_need_memory(starts: Array, ends: Array) -> None:
    """The same, for ranges of addresses."""
    if sys.platform != "linux":
        return
    starts, ends = merge_ranges(starts - starts % mmap.PAGESIZE, ends, gap=0)
    pieces = -((starts - ends) // _LONGEST_HINT)
    steps = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
    starts = np.repeat(starts, pieces) + steps * _LONGEST_HINT
    vectors = np.stack([starts, np.minimum(np.repeat(ends, pieces) - starts, _LONGEST_HINT)], axis=1)
    for first in range(0, len(vectors), _MOST_RANGES):
        part = vectors[first : first + _MOST_RANGES]
        if not _advise_together(part):
            for address, size in part.tolist():
                libc.madvise(address, size, mmap.MADV_WILLNEED)


def _advise_together(vectors: Array) -> bool:
    """One system call for all of `vectors`. Older kernels and some containers refuse it."""
    try:
        process = os.pidfd_open(os.getpid())
    except (AttributeError, OSError):
        return False
    try:
        arguments = (_PROCESS_MADVISE, process, vectors.ctypes.data, len(vectors), mmap.MADV_WILLNEED, 0)
        return libc.syscall(*map(ctypes.c_long, arguments)) == vectors[:, 1].sum()
    finally:
        os.close(process)
