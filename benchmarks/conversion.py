"""Conversion and verification, as whole processes, including the sync to disk."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.data import Data
from benchmarks.harness import (
    DSFERRY,
    MB,
    Figure,
    Run,
    bounded,
    evict,
    files_in,
    medians,
    ratio,
    read_once,
    remove,
    run,
    seconds,
)  # fmt: skip
from readers.formats import FORMATS

_BARE_CIFAR = """
import os, pickle, sys
import numpy as np
os.mkdir(sys.argv[2])
for split, names in (("train", [f"data_batch_{n}" for n in range(1, 6)]), ("test", ["test_batch"])):
    with open(f"{sys.argv[2]}/{split}.x", "wb") as images, open(f"{sys.argv[2]}/{split}.y", "wb") as labels:
        for name in names:
            with open(f"{sys.argv[1]}/{name}", "rb") as file:
                batch = pickle.load(file, encoding="bytes")
            images.write(np.ascontiguousarray(batch[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)))
            labels.write(np.array(batch[b"labels"]))
        for file in (images, labels):
            file.flush()
            os.fsync(file.fileno())
"""
_SHARD_WRITER = """
import os, pickle, sys
import webdataset
os.mkdir(sys.argv[2])
with webdataset.ShardWriter(f"{sys.argv[2]}/%05d.tar", verbose=0) as writer:
    for name in [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]:
        with open(f"{sys.argv[1]}/{name}", "rb") as file:
            batch = pickle.load(file, encoding="bytes")
        images = batch[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
        for n, (image, label, key) in enumerate(zip(images, batch[b"labels"], batch[b"filenames"])):
            writer.write({"__key__": f"{name}_{n}", "npy": image, "cls": label, "key.txt": key.decode()})
os.sync()
"""
_LIST = """
import sys, time
from convert.options import Options
from convert.sources.origin import Origin
began = time.perf_counter()
origin = Origin(sys.argv[1], Options(), sys.argv[2])
assert len(origin.source.splits["train"]) == 1_000_000
listed = time.perf_counter() - began
origin.stamp()
print([listed, time.perf_counter() - began])
"""


def _fresh(out: Path, source: Path, *command: Any, watch: bool = False) -> Run:
    remove(out)
    read_once(files_in(source))
    return run(*command, watch=watch)


def _time(out: Path, source: Path, *command: Any) -> float:
    return _fresh(out, source, *command).seconds


def _repeated(measure: Callable[[], float]) -> float:
    """The second of two runs. On a virtual machine, a large write can take twice as long after another program's."""
    measure()
    return measure()


def cifar(data: Data) -> Iterator[Figure]:
    out, source = data.work / "written", data.cifar
    ours = (*DSFERRY, "convert", source, out, "--to")
    times = medians(
        {
            "memmap": partial(_time, out, source, *ours, "memmap"),
            "bare": partial(_time, out, source, sys.executable, "-c", _BARE_CIFAR, source, out),
        },
        rounds=9,
    )
    yield ratio("CIFAR-10 to memmap", times["memmap"], "bare script", times["bare"], " s", most=1.5)
    yield bounded(
        "its peak resident memory", _fresh(out, source, *ours, "memmap", watch=True).resident / MB, " MB", 250
    )
    times = medians(
        {
            "ours": partial(_time, out, source, *ours, "webdataset"),
            "theirs": partial(_time, out, source, sys.executable, "-c", _SHARD_WRITER, source, out),
        },
        rounds=3,
    )
    yield ratio(
        "CIFAR-10 to webdataset", 60_000 / times["ours"], "ShardWriter", 60_000 / times["theirs"], "/s", least=4
    )


def photos(data: Data) -> Iterator[Figure]:
    out, source = data.work / "written", data.photos()
    contenders = {name: partial(_time, out, source, *DSFERRY, "convert", source, out, "--to", name) for name in FORMATS}
    tar = partial(_time, out, source, "sh", "-c", 'tar -cf "$0" -C "$1" . && sync "$0"', out, source)
    times = medians({name: partial(_repeated, measure) for name, measure in (contenders | {"tar": tar}).items()}, 3)
    for name in FORMATS:
        most = 1.4 if name == "lmdb" else 1.2
        yield ratio(f"10,000 JPEGs to {name}", times[name], "tar and sync", times["tar"], " s", most=most)
    for name in FORMATS:
        small, large = (
            _fresh(
                out,
                folder,
                *DSFERRY,
                "convert",
                folder,
                out,
                "--to",
                name,
                "--workers",
                2,
                "--shard-size",
                "32MiB",
                watch=True,
            )
            for folder in (data.photos(1000), source)
        )
        figure = ratio(f"memory of a {name} worker", large.resident / MB, "for 1,000 JPEGs", small.resident / MB, " MB")
        yield Figure(figure.what, figure.ours, figure.reference, figure.ratio, "≤ 300 MB", large.resident <= 300 * MB)
    remove(out)


def verification(data: Data) -> Iterator[Figure]:
    import convert

    path = data.converted(data.photos(), "memmap")

    def timed(cold: bool, function: Any) -> float:
        evict(path) if cold else read_once(files_in(path))
        return seconds(function)

    for cold, name in ((True, "from disk"), (False, "already in the page cache")):
        ours, theirs = partial(convert.verify, path), partial(read_once, files_in(path))
        times = medians({"ours": partial(timed, cold, ours), "read": partial(timed, cold, theirs)}, rounds=5)
        yield ratio(
            f"verify 10,000 JPEGs, {name}",
            times["ours"],
            "reading once",
            times["read"],
            " s",
            most=1.5 if cold else 1.3,
        )


def awkward_hdf5(data: Data) -> Iterator[Figure]:
    out, (path, needed) = data.work / "written", data.made("awkward.h5")
    if needed:
        with h5py.File(path, "w") as file:
            images, labels = (np.concatenate([array] * 2) for array in data.cifar_train)
            file.create_dataset("images", data=images, chunks=(6250, 4, 4, 1), compression="gzip")
            file["labels"] = labels
    whole = "import h5py, sys; h5py.File(sys.argv[1])['images'][...]"
    times = medians(
        {
            "ours": partial(_time, out, path, *DSFERRY, "convert", path, out),
            "h5py": partial(_time, out, path, sys.executable, "-c", whole, path),
        },
        rounds=3,
    )
    yield ratio(
        "gzip HDF5, each image across 192 chunks", times["ours"], "one h5py read", times["h5py"], " s", most=1.5
    )


def listing(data: Data) -> Iterator[Figure]:
    folder, needed = data.made("million")
    for number in range(1000) if needed else ():
        (folder / f"class{number:04d}").mkdir(parents=True)
        for index in range(1000):
            (folder / f"class{number:04d}/image_{number:04d}_{index:04d}.jpg").touch()
    ours = (sys.executable, "-c", _LIST, folder, data.work)
    times = medians(
        {
            "find": lambda: run("sh", "-c", 'find "$0" -type f >/dev/null', folder).seconds,
            "list": lambda: run(*ours).json()[0],
            "find -printf": lambda: run("sh", "-c", 'find "$0" -type f -printf "%s %T@ %p" >/dev/null', folder).seconds,
            "stamp": lambda: run(*ours).json()[1],
        },
        rounds=3,
    )
    yield ratio("list and label 1,000,000 files", times["list"], "find", times["find"], " s", most=3)
    yield ratio(
        "the same, with each one's size and time", times["stamp"], "find -printf", times["find -printf"], " s", most=3
    )
    yield bounded("its peak resident memory", run(*ours, watch=True).resident / MB, " MB", 300)
