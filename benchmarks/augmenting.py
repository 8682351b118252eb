"""Real training recipes: a modern ImageNet recipe, two views of each picture, and patches of volumes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import convert
import readers
from benchmarks.data import Data
from benchmarks.harness import Figure, medians, ratio, seconds
from readers.transforms import Normalize, PerSample, RandomCrop, RandomFlip, RandomResizedCrop, Views

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PHOTOS, _BATCH, _CORES = 1024, 64, 2
_VOLUME, _PATCH, _VOLUMES, _PATCHES = (4, 155, 240, 240), 64, 4, 40


def _drain(loader: Any) -> None:
    for _ in loader:
        pass


def _epoch_seconds(loaders: dict[str, Any], rounds: int) -> dict[str, float]:
    for loader in loaders.values():  # the first pass starts the workers
        _drain(loader)
    return medians({name: partial(seconds, partial(_drain, loader)) for name, loader in loaders.items()}, rounds)


def recipe(data: Data) -> Iterator[Figure]:
    import torch
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    from readers.torch import TorchLoader

    folder = data.photos(_PHOTOS)
    dataset = readers.open(data.converted(folder, "memmap"))
    augment, erase = v2.TrivialAugmentWide(), v2.RandomErasing(0.25)
    steps = [RandomResizedCrop(224), RandomFlip(), PerSample(augment), Normalize(_MEAN, _STD), PerSample(erase)]
    first = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), augment]
    last = [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(_MEAN, _STD), erase]
    theirs = ImageFolder(folder, v2.Compose(first + last))
    times = _epoch_seconds(
        {
            "theirs": DataLoader(theirs, _BATCH, shuffle=True, num_workers=_CORES, persistent_workers=True),
            "threads": TorchLoader(dataset, _BATCH, shuffle=True, transform=steps, threads=_CORES),
            "processes": TorchLoader(dataset, _BATCH, shuffle=True, transform=steps, processes=_CORES),
        },
        rounds=3,
    )
    for workers in ("threads", "processes"):
        what = f"crop, flip, TrivialAugment, normalise and erasing, {_CORES} {workers}"
        yield ratio(what, _PHOTOS / times[workers], "ImageFolder", _PHOTOS / times["theirs"], "/s", least=2)


def views(data: Data) -> Iterator[Figure]:
    from readers.torch import TorchLoader

    dataset = readers.open(data.converted(data.photos(_PHOTOS), "memmap"))
    loader = partial(TorchLoader, dataset, _BATCH, shuffle=True, threads=_CORES)
    crop = [RandomResizedCrop(224), RandomFlip()]
    for what, view in (("cropped and flipped", crop), ("also normalised", [*crop, Normalize(_MEAN, _STD)])):
        times = _epoch_seconds({"one": loader(transform=view), "two": loader(transform=Views(a=view, b=view))}, 5)
        two, one = (1e3 * times[name] / _PHOTOS for name in ("two", "one"))
        yield ratio(f"two views of a JPEG, {what}", two, "one view", one, " ms", most=1.5)


def _volumes(data: Data, name: str, chunks: Any) -> Path:
    path, needed = data.made(f"volumes-{name}.h5")
    if needed:
        volume = np.random.default_rng(0).random(_VOLUME, np.float32)
        with h5py.File(path, "w") as file:
            for number in range(_VOLUMES):
                file.create_dataset(str(number), data=volume + number, chunks=chunks)
    return path


def _with_h5py(file: h5py.File, rng: np.random.Generator) -> None:
    volumes = list(file.values())
    for number in range(_PATCHES):
        corner = rng.integers(0, np.subtract(_VOLUME[1:], _PATCH - 1)).tolist()
        volumes[number % _VOLUMES][:, *(slice(start, start + _PATCH) for start in corner)]


def patches(data: Data) -> Iterator[Figure]:
    chunkings = {"its own chunks": True, "32³ chunks": (4, 32, 32, 32), "64³ chunks": (1, 64, 64, 64)}
    files = {name: h5py.File(_volumes(data, str(n), chunks)) for n, (name, chunks) in enumerate(chunkings.items())}
    converted = data.work / "volumes"
    convert.convert(({"image": volume[:]} for volume in files["32³ chunks"].values()), converted, overwrite=True)
    dataset = readers.open(converted).subset(np.arange(_PATCHES) % _VOLUMES)
    loader, rng = readers.Loader(dataset, 1, transform=RandomCrop((_PATCH,) * 3), threads=0), np.random.default_rng(0)
    contenders = {name: partial(_with_h5py, file, rng) for name, file in files.items()}
    contenders["ours"] = partial(_drain, loader)
    times = medians({name: partial(seconds, run) for name, run in contenders.items()}, rounds=7)
    for name in chunkings:
        ours, theirs = (1e3 * times[key] / _PATCHES for key in ("ours", name))
        yield ratio("a 64³ patch of a 4x155x240x240 volume, checked", ours, f"h5py, {name}", theirs, " ms", most=1)
