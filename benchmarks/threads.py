"""How the loader shares the GIL and the cores."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import readers
from benchmarks.contenders import MEAN, STD
from benchmarks.data import EPOCH_PHOTOS, Data
from benchmarks.harness import Figure, bounded, medians, ratio
from readers import kernels
from readers.transforms import Normalize, RandomCrop, RandomFlip, RandomResizedCrop

# The share of a batch's time for which the stand-in training loop runs Python.
_BUSY = 0.8


def _photos(data: Data) -> Callable[..., readers.Loader]:
    dataset = readers.open(data.converted(data.photos(EPOCH_PHOTOS), "memmap"))
    return partial(readers.Loader, dataset, 64, shuffle=True, transform=[RandomResizedCrop(224), RandomFlip()])


def _cifar(data: Data) -> Callable[..., readers.Loader]:
    train = readers.open(data.converted(data.cifar, "memmap"), "train")
    # Long enough that the first batch, which nothing overlaps, counts for little.
    dataset = train.subset(list(range(len(train))) * 8)
    steps = [RandomCrop(32, padding=4), RandomFlip(), Normalize(MEAN, STD)]
    return partial(readers.Loader, dataset, 4096, shuffle=True, transform=steps, fields=["image", "label"])


def _rate(loader: readers.Loader, busy_seconds: float = 0) -> float:
    began = time.perf_counter()
    for _ in loader:
        until = time.perf_counter() + busy_seconds
        while time.perf_counter() < until:
            pass
    return len(loader.dataset) / (time.perf_counter() - began)


def beside_python(data: Data) -> Iterator[Figure]:
    for name, make in (("augmented CIFAR-10", _cifar(data)), ("JPEGs", _photos(data))):
        loader = make(threads=1)
        busy_seconds = _BUSY * loader.batch_size / max(_rate(loader) for _ in range(2))
        rates = medians({"busy": partial(_rate, loader, busy_seconds), "alone": partial(_rate, loader)}, rounds=5)
        what = f"{name} on one thread, while the main thread runs Python"
        yield ratio(what, rates["busy"], "alone", rates["alone"], "/s", least=0.8)


def scaling(data: Data) -> Iterator[Figure]:
    make = _photos(data)
    rates = medians({str(count): partial(_rate, make(threads=count)) for count in (1, 2)}, rounds=5)
    yield ratio("JPEGs on two threads", rates["2"], "on one", rates["1"], "/s", least=1.85)


def gil_share(data: Data) -> Iterator[Figure]:
    for size in (64, 256) if kernels.compiled else ():
        loader = _photos(data)(threads=1)
        loader.batch_size = size
        yield bounded(f"CPU time with the GIL, for JPEGs in batches of {size}", 100 * _share_with_gil(loader), "%", 1)


def _share_with_gil(loader: readers.Loader) -> float:
    """All processor time counts, except that inside the two kernels that copy and decode without the GIL."""
    free = []

    def timed(kernel: Callable[..., Any], *arguments: Any) -> Any:
        began = time.thread_time()
        result = kernel(*arguments)
        free.append(time.thread_time() - began)
        return result

    _rate(loader)
    timers = {name: partial(timed, getattr(kernels.compiled, name)) for name in ("copy", "render")}
    with mock.patch.multiple(kernels.compiled, **timers):
        began = time.process_time()
        _rate(loader)
        total = time.process_time() - began
    return 1 - sum(free) / total
