"""Random reads of a dataset's own files at rising queue depths, past the page cache. Nothing is written."""

import json
import mmap
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from convert.commands.tune import aio
from convert.progress import Observer
from readers.formats.base import round_up
from readers.manifest import FileEntry
from readers.storage.store import Store, read_blocks

DEPTHS = (1, 2, 4, 8, 16, 32, 64)
_PAGE = 4096
_MOST_FILES = 32
_FIO_START_SECONDS = 0.3


@dataclass(frozen=True)
class Point:
    depth: int
    iops: float
    bytes_per_second: float
    latency_ms: float


@dataclass(frozen=True)
class Target:
    """`files` are locations with their sizes. `direct` means that reads do not come from this machine's page cache."""

    files: list[tuple[str, int]]
    block: int
    is_remote: bool
    direct: bool

    @classmethod
    def of(cls, store: Store, entries: Sequence[FileEntry], sample_bytes: float) -> "Target":
        largest = sorted(entries, key=lambda entry: -entry.size)[:_MOST_FILES]
        files = [(store.path(entry.path), entry.size) for entry in largest if 4 * entry.size >= largest[0].size]
        block = min(round_up(max(int(sample_bytes), 1), _PAGE), 1 << 20)
        return cls(files, block, store.is_remote, store.is_remote or _allows_direct(files[0][0]))


def _allows_direct(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except (AttributeError, OSError):
        return False
    return True


def knee(curve: Sequence[Point]) -> int:
    """The smallest depth that reaches nine tenths of the best rate."""
    best = max(point.iops for point in curve)
    return next(point.depth for point in curve if point.iops >= 0.9 * best)


def sweep(target: Target, seconds: float, observer: Observer) -> dict[str, list[Point]]:
    """The curve by fio, if that is installed and can run here, and by the built-in probe."""
    probes: dict[str, Callable[[Target, int, float], Point]] = {"built-in": built_in}
    if (
        shutil.which("fio")
        and target.direct
        and not target.is_remote
        and min(size for _, size in target.files) >= target.block
    ):
        probes = {"fio": with_fio} | probes
    overhead = _FIO_START_SECONDS if "fio" in probes else 0
    each = max(0.05, (seconds / len(DEPTHS) - overhead) / len(probes))
    observer.begin("probing storage", len(DEPTHS) * len(probes), "runs")
    curves: dict[str, list[Point]] = {}
    for name, measure in probes.items():
        try:
            curves[name] = []
            for depth in DEPTHS:
                curves[name].append(measure(target, depth, each))
                observer.advance(1)
        except (subprocess.SubprocessError, KeyError, ValueError) as error:
            observer.warn(f"fio failed, so only the built-in probe was used: {error}")
            del curves[name]
    return curves


def with_fio(target: Target, depth: int, seconds: float) -> Point:
    with ExitStack() as stack:
        # Passed as descriptors, since fio gives a meaning to several characters in a file's name.
        handles = [stack.enter_context(open(path, "rb")).fileno() for path, _ in target.files]
        settings = {
            "name": "probe",
            "rw": "randread",
            "direct": 1,
            "ioengine": "libaio",
            "iodepth": depth,
            "bs": target.block,
        }
        settings |= {"runtime": f"{seconds * 1000:.0f}ms", "time_based": 1, "invalidate": 0, "norandommap": 1}
        settings |= {"filename": ":".join(f"/proc/self/fd/{handle}" for handle in handles), "allow_file_create": 0}
        command = [
            "fio",
            "--readonly",
            "--output-format=json",
            *(f"--{key}={value}" for key, value in settings.items()),
        ]
        output = subprocess.run(
            command, capture_output=True, check=True, text=True, pass_fds=handles, timeout=seconds + 30
        ).stdout
    read = json.loads(output[output.index("{") :])["jobs"][0]["read"]
    return Point(depth, read["iops"], read["bw_bytes"], read["lat_ns"]["mean"] / 1e6)


def built_in(target: Target, depth: int, seconds: float) -> Point:
    """By asynchronous reads where the system has them, and otherwise with a thread for each read in flight."""
    draw = random.Random(depth).random

    def choose() -> tuple[int, int]:
        number = int(draw() * len(target.files))
        return number, int(draw() * max(1, target.files[number][1] // target.block)) * target.block

    with ExitStack() as stack:
        handles = []
        for path, _ in () if target.is_remote else target.files:
            handles.append(os.open(path, os.O_RDONLY | (os.O_DIRECT if target.direct else 0)))
            stack.callback(os.close, handles[-1])

        def choose_handle() -> tuple[int, int]:
            number, offset = choose()
            return handles[number], offset

        def read_until_due(_: int) -> tuple[int, int, float]:
            buffer = mmap.mmap(-1, target.block)  # page-aligned, as O_DIRECT needs
            count, size, started = 0, 0, time.perf_counter()
            while not count or time.perf_counter() < began + seconds:
                number, offset = choose()
                location, length = target.files[number]
                if target.direct and handles:
                    size += os.preadv(handles[number], [buffer], offset)
                else:
                    size += sum(map(len, read_blocks(location, offset, min(length, offset + target.block))))
                count += 1
            return count, size, time.perf_counter() - started

        began = time.perf_counter()
        totals = aio.keep_reading(choose_handle, target.block, depth, seconds) if target.direct and handles else None
        elapsed = seconds
        if totals is None:
            with ThreadPoolExecutor(depth) as pool:
                counts, sizes, waits = zip(*pool.map(read_until_due, range(depth)), strict=True)
            totals, elapsed = (sum(counts), sum(sizes), sum(waits)), time.perf_counter() - began
    count, size, waited = totals
    return Point(depth, count / elapsed, size / elapsed, 1000 * waited / count)
