"""Shuffled reads of CIFAR-sized records that are not in the page cache."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from benchmarks.data import Data
from benchmarks.harness import Figure, evict, medians, ratio, run
from convert.commands.tune import probe

_COUNT = 700_000
_LIMIT = 512 << 20
# Few enough that nearly every read misses the cache.
_OURS = """
import sys, time
import readers
began, count = time.perf_counter(), 0
for batch in readers.Loader(readers.open(sys.argv[1]), 256, shuffle=True, seed=time.time_ns()):
    if (count := count + 256) >= int(sys.argv[2]):
        print(count / (time.perf_counter() - began))
        break
"""
_PER_SAMPLE = """
import sys, time
import numpy as np
images = np.memmap(f"{sys.argv[1]}/train/image-00000.bin", "u1", "r").reshape(-1, 32, 32, 3)
labels = np.memmap(f"{sys.argv[1]}/train/label-00000.bin", "i8", "r")
began = time.perf_counter()
for index in np.random.permutation(len(labels))[: int(sys.argv[2])]:
    np.array(images[index]), int(labels[index])
print(int(sys.argv[2]) / (time.perf_counter() - began))
"""


def _cold(script: str, path: Path, count: int, group: Path | None = None) -> float:
    evict(path)
    enter = ("sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group) if group else ()
    return run(*enter, sys.executable, "-c", script, path, count).json()


@contextmanager
def _memory_limit() -> Iterator[Path | None]:
    """A control group of our own, if we may make one."""
    for parent, setting in (("/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("/sys/fs/cgroup", "memory.max")):
        if parent.endswith("memory") and os.path.isdir(parent):  # stay inside whatever limit we are under already
            lines = Path("/proc/self/cgroup").read_text().splitlines()
            parent += next(line.split(":")[2] for line in lines if "memory" in line.split(":")[1])
        group = Path(parent, f"dsferry-benchmark-{os.getpid()}")
        try:
            group.mkdir()
            with (group / setting).open("r+") as file:
                file.write(str(_LIMIT))
        except OSError:
            with suppress(OSError):
                group.rmdir()
            continue
        try:
            yield group
        finally:
            group.rmdir()
        return
    yield None


def disk(data: Data) -> Iterator[Figure]:
    source = data.records(_COUNT)
    paths = {name: data.converted(source, name) for name in ("memmap", "webdataset", "hdf5", "lmdb", "parquet")}
    paths["memmap, `--align record`"] = data.converted(source, "memmap", align="record")
    single = data.converted(source, "memmap", shard_size="none")
    file = single / "train/image-00000.bin"
    target = probe.Target([(str(file), file.stat().st_size)], 4096, False, True)
    name, measure = ("fio", probe.with_fio) if shutil.which("fio") else ("built-in probe", probe.built_in)
    contenders = {key: partial(_cold, _OURS, path, 50_000) for key, path in paths.items()}
    contenders["by hand"] = partial(_cold, _PER_SAMPLE, single, 5_000)
    contenders["best"] = lambda: max(measure(target, depth, 0.7).iops for depth in (16, 64, 256))
    rates = medians(contenders, rounds=5)
    for key in paths:
        fast = key in ("memmap", "webdataset", "hdf5")
        least = 6 if fast else 3 if key == "lmdb" else 0
        yield ratio(f"cold {key}", rates[key], "np.memmap per sample", rates["by hand"], "/s", least=least)
        if fast:
            yield ratio(f"cold {key}", rates[key], f"{name}'s best at 4 KiB", rates["best"], "/s", least=0.85)
    yield ratio("what `--align record` gains", rates["memmap, `--align record`"], "packed", rates["memmap"], "/s")
    with _memory_limit() as group:
        if group:
            ours, theirs = _cold(_OURS, paths["memmap"], _COUNT, group), _cold(_PER_SAMPLE, single, 20_000, group)
            yield ratio("an epoch of 2.1 GB in 512 MiB of memory", ours, "np.memmap per sample", theirs, "/s")
