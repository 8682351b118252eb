"""Whether time grows with the job and memory does not, from a tenth of each size to the whole."""

import shutil
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.data import Data
from benchmarks.harness import DSFERRY, MB, Figure, Run, bounded, evict, files_in, ratio, read_once, remove, run

_FIRST_BATCH = """
import sys, time
import readers
began = time.perf_counter()
next(iter(readers.Loader(readers.open(sys.argv[1]), 256, shuffle=True)))
print(time.perf_counter() - began)
"""
_EPOCH = """
import sys, time
import readers
data = readers.open(sys.argv[1])
began = time.perf_counter()
assert sum(len(batch["label"]) for batch in readers.Loader(data, 256, shuffle=True)) == len(data)
print(len(data) / (time.perf_counter() - began))
"""


def _limited(*command: Any, watch: bool = False) -> Run:
    return run("sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *command, watch=watch)


def scale(data: Data) -> Iterator[Figure]:
    room = int(shutil.disk_usage(data.work).free / 3200 / 2.5) // 100_000 * 100_000
    large = min(5_000_000, room)
    cases = [
        (f"{large:,} CIFAR-sized samples", large, (32, 32, 3), []),
        ("10,000,000 samples of 16 bytes", 10_000_000, (16,), []),
        ("5,000 shards", 500_000, (32, 32, 3), ["--shard-size", 308_000]),
    ]
    out = data.work / "written"
    for title, count, shape, flags in cases:
        runs = []
        for size in (count // 10, count):
            source = data.records(size, shape)
            remove(out)
            # Both sizes start from the disk, since only the smaller could be held in the page cache.
            evict(source)
            converted = _limited(*DSFERRY, "convert", source, out, "--workers", 2, *flags, watch=True)
            remove(source)
            evict(out)
            runs.append((converted, _limited(*DSFERRY, "verify", out, watch=True)))
        for stage, (small, whole) in zip(("convert", "verify"), zip(*runs, strict=True), strict=True):
            yield ratio(f"{stage} {title}", whole.seconds, "a tenth", small.seconds, " s", most=13)
            yield ratio("its peak private memory", whole.private / MB, "a tenth", small.private / MB, " MB")
        evict(out)
        yield bounded(
            "open and first shuffled batch, cold", _limited(sys.executable, "-c", _FIRST_BATCH, out).json(), " s", 1
        )
        read_once(files_in(out))
        yield Figure("a shuffled epoch", f"{_limited(sys.executable, '-c', _EPOCH, out).json():,.0f}/s")
    remove(out)
