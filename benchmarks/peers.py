"""Shuffled epochs side by side with other loaders, each at its best number of workers."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.data import EPOCH_PHOTOS, Data
from benchmarks.harness import MB, Figure, medians, ratio, run
from readers import kernels
from readers.loading.machine import cores

_SCRIPT = Path(__file__).with_name("contenders.py")
_NAMES = {"ffcv": "FFCV", "litdata": "LitData", "torchvision": "torchvision"}
# Each task, and how many times as fast as each peer we mean to be.
TASKS = {
    "unchecked": ("CIFAR-10 uint8 batches, check=False", {"ffcv": 1.5}),
    "checked": ("CIFAR-10 uint8 batches", {"ffcv": 2, "litdata": 8}),
    "augmented": ("CIFAR-10 with crop, flip and normalise", {"ffcv": 8, "torchvision": 30}),
    "jpeg": ("JPEGs to 224x224 random crops", {"ffcv": 2, "torchvision": 1.8}),
}


class _Contender:
    """A loader waiting in its own process, so that all can take turns an epoch at a time."""

    def __init__(self, stack: ExitStack, python: Any, *arguments: Any, **variables: str) -> None:
        command = [python, "-W", "ignore", "-P", _SCRIPT, *map(str, arguments)]
        self._process = stack.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | variables
            )
        )
        self.start = self._reply()

    def _reply(self) -> dict[str, float]:
        return json.loads(next(line for line in self._process.stdout if line.startswith("{")))

    def rate(self) -> float:
        print(file=self._process.stdin, flush=True)
        return self._reply()["rate"]


def _source(data: Data, task: str) -> Path:
    return data.photos(EPOCH_PHOTOS) if task == "jpeg" else data.cifar


def loaders(data: Data) -> Iterator[Figure]:
    python = data.peers or Path(sys.executable)
    probe = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
    installed = run(python, "-c", probe, *_NAMES).output.split()
    for task, (title, targets) in TASKS.items():
        source = _source(data, task)
        runners = {"dsferry": (sys.executable, data.converted(source, "memmap"))}
        runners |= {name: (python, source) for name in targets if name in installed}
        with ExitStack() as stack:
            best = {}
            for name, (program, path) in runners.items():
                counts = (1, cores()) if name == "ffcv" else (0, cores())
                tried = [_Contender(stack, program, name, task, path, data.work, count) for count in counts]
                best[name] = max(tried, key=_Contender.rate).rate
            rates = medians(best, rounds=5)
        for name in list(runners)[1:]:
            yield ratio(title, rates["dsferry"], _NAMES[name], rates[name], "/s", least=targets[name])
        if len(runners) == 1:
            yield Figure(title, f"{rates['dsferry']:,.0f}/s", "no peer is installed")


def _numpy_against(data: Data, name: str, least: float, **variables: str) -> Iterator[Figure]:
    """Our numpy path against our loader as it runs with `variables` in its environment."""
    for task in ("checked", "augmented", "jpeg"):
        path = data.converted(_source(data, task), "memmap")
        with ExitStack() as stack:
            start = partial(_Contender, stack, sys.executable, "dsferry", task, path, data.work, cores())
            rates = medians({"numpy": start(DSFERRY_KERNELS="numpy").rate, name: start(**variables).rate}, rounds=3)
        yield ratio(f"{TASKS[task][0]}, by numpy", rates["numpy"], name, rates[name], "/s", least=least)


def without_kernels(data: Data) -> Iterator[Figure]:
    if kernels.compiled:
        yield from _numpy_against(data, "the kernels", 0)


def earlier_release(data: Data) -> Iterator[Figure]:
    """The target leaves a twentieth for the difference between two runs of the same code."""
    if data.release:
        yield from _numpy_against(data, "the release", 0.95, PYTHONPATH=str(data.release), DSFERRY_KERNELS="numpy")


def _trial(*arguments: Any) -> dict[str, float]:
    with ExitStack() as stack:
        contender = _Contender(stack, sys.executable, *arguments)
        return contender.start | {"rate": contender.rate()}


def storage(data: Data) -> Iterator[Figure]:
    """Pickle, HDF5 and memmap, read by a hand-written Dataset and by us."""
    paths = {"pickle": data.cifar} | {name: data.converted(data.cifar, name) for name in ("hdf5", "memmap")}
    for name, path in paths.items():
        # A pickle cannot be read by us; it has to be converted, and memmap is the default.
        ours = _trial("dsferry", "checked", paths["memmap"] if name == "pickle" else path, data.work, cores())
        theirs = _trial("by_hand", name, path, data.work, 0)
        own, reference = "memmap" if name == "pickle" else name, f"{name} by hand"
        yield ratio(f"first batch from {own}", ours["first"] * 1000, reference, theirs["first"] * 1000, " ms")
        yield ratio(f"an epoch from {own}", 50e6 / ours["rate"], reference, 50e6 / theirs["rate"], " ms")
        yield ratio(
            f"peak private memory added, {own}",
            ours["private"] / MB,
            reference,
            max(theirs["private"], 1e5) / MB,
            " MB",
        )
