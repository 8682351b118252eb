"""What a failing S3 server costs, and what a limit on the cache costs."""

import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

import convert
import readers
from benchmarks.data import Data
from benchmarks.harness import DSFERRY, Figure, bounded, medians, ratio, remove, run, seconds
from readers.digests import bytes_digest
from readers.storage.store import Store
from tests import s3_servers

_SAMPLES, _SAMPLE_BYTES = 1000, 1_000_000
_OUTAGE_SECONDS = 60
_STALLED_LOADER = """
import sys, readers
try:
    next(iter(readers.Loader(readers.open(sys.argv[1]), 8, timeout=2)))
except readers.StorageError:
    pass
"""


@contextmanager
def _bucket(data: Data) -> Iterator[s3_servers.Proxy]:
    import s3fs

    with s3_servers.moto(data.work) as port:
        proxy = s3_servers.Proxy(port).start()
        os.environ.update(s3_servers.environment(proxy.port))
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir("faults")
        yield proxy


def _source(data: Data, count: int) -> str:
    path = data.work / "noise.npy"
    array = np.lib.format.open_memmap(path, "w+", np.uint8, (count, _SAMPLE_BYTES))
    for index in range(count):
        array[index] = np.frombuffer(np.random.default_rng(index).bytes(_SAMPLE_BYTES), np.uint8)
    return str(path)


def outage(data: Data) -> Iterator[Figure]:
    """The proxy takes in a whole request before it refuses, which is the worst case for the bytes sent."""
    source, size, chance, began = _source(data, _SAMPLES), _SAMPLES * _SAMPLE_BYTES, random.Random(0), []
    with _bucket(data) as proxy:

        def fault(method: str, path: str) -> str | None:
            if not began and proxy.received > size / 3:
                began.append(time.monotonic())
            if began and time.monotonic() - began[0] < _OUTAGE_SECONDS:
                return chance.choice(["500", "drop"])
            return "slowdown" if chance.random() < 0.2 else None

        proxy.fault = fault
        run(*DSFERRY, "convert", source, "s3://faults/data", "--workers", 2)
        proxy.fault = lambda method, path: None
        what = "bytes sent to convert 1 GB, through 20% throttling and a 60 s outage"
        figure = ratio(what, proxy.received / 1e6, "the data", size / 1e6, " MB", most=1.5)
        _expect_whole("s3://faults/data")
    os.unlink(source)
    yield figure


def _expect_whole(url: str) -> None:
    """Quicker than `verify`, since moto reads a whole object for each range of it."""
    import s3fs

    store, client = Store(url), s3fs.S3FileSystem(skip_instance_cache=True)
    for entry in store.manifest.all_files():
        assert bytes_digest(client.cat_file(store.path(entry.path), max_concurrency=1)) == entry.digest


def stalls(data: Data) -> Iterator[Figure]:
    source, held = _source(data, 16), []

    def fault(method: str, path: str) -> str | None:
        if held or (method != "HEAD" and ".bin" in path):
            held.append(time.monotonic())
        return "hang" if held else None

    def start(*command: str) -> subprocess.Popen[bytes]:
        held.clear()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while not held and process.poll() is None:
            time.sleep(0.01)
        return process

    # In a job that a script put in the background, Ctrl-C is ignored, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with _bucket(data) as proxy:
        convert.convert(source, "s3://faults/stalled")
        proxy.fault = fault
        start(sys.executable, "-c", _STALLED_LOADER, "s3://faults/stalled").wait()
        yield bounded("exit after `timeout=`, while S3 stalls", time.monotonic() - held[0] - 2, " s", 2)
        for what, paths in ("to", [source, "s3://faults/a"]), ("from and to", ["s3://faults/stalled", "s3://faults/b"]):
            process = start(*map(str, DSFERRY), "convert", *paths)
            process.send_signal(signal.SIGINT)
            yield bounded(
                f"exit after Ctrl-C, converting {what} stalled S3", seconds(partial(process.wait, 20)), " s", 2
            )
    os.unlink(source)


def limited_cache(data: Data) -> Iterator[Figure]:
    folder, cache = data.work / "small-shards", data.work / "cache"
    convert.convert([{"x": np.full(1000, n)} for n in range(683)], folder, shard_size=1, overwrite=True)

    def fill(limit: str | None) -> float:
        remove(cache)
        dataset = readers.open(folder, cache=cache, cache_limit=limit)
        return seconds(lambda: list(readers.Loader(dataset, 32)))

    times = medians({"limited": lambda: fill("1GB"), "free": lambda: fill(None)}, rounds=3)
    yield ratio("cache 1,366 files under `cache_limit=`", times["limited"], "no limit", times["free"], " s", most=2)
