"""One loader at one setting, timed in a process of its own. This file also runs in the peers' environment.

Usage: contenders.py NAME TASK INPUT WORK WORKERS. After a first epoch it prints its time to the first batch. Then,
for each line of input, it runs whole epochs for at least a second and prints its samples a second.
"""

import json
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

MEAN, STD = np.array([0.4914, 0.4822, 0.4465]), np.array([0.247, 0.2435, 0.2616])
BATCH = 256
Open = Callable[[], Iterable[Any]]


def _cifar(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    batches = [pickle.loads((folder / f"data_batch_{n}").read_bytes(), encoding="bytes") for n in range(1, 6)]
    planes = np.concatenate([batch[b"data"] for batch in batches]).reshape(-1, 3, 32, 32)
    return planes.transpose(0, 2, 3, 1), np.concatenate([batch[b"labels"] for batch in batches])


def dsferry(task: str, source: Path, work: Path, workers: int) -> Open:
    import readers
    from readers.torch import TorchLoader
    from readers.transforms import Normalize, RandomCrop, RandomFlip, RandomResizedCrop

    steps = {
        "augmented": [RandomCrop(32, padding=4), RandomFlip(), Normalize(MEAN, STD)],
        "jpeg": [RandomResizedCrop(224), RandomFlip()],
    }
    # FFCV's images are channels-last in memory too.
    settings = {"shuffle": True, "threads": workers, "transform": steps.get(task), "channels_last": True}
    return lambda: TorchLoader(readers.open(source, "train", check=task != "unchecked"), BATCH, **settings)


def ffcv(task: str, source: Path, work: Path, workers: int) -> Open:
    import torchvision
    from ffcv import transforms
    from ffcv.fields import IntField, RGBImageField, decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    path = work / f"{source.name}.beton"
    if not path.exists():
        samples = (
            torchvision.datasets.ImageFolder(source) if task == "jpeg" else list(zip(*_cifar(source), strict=True))
        )
        image = RGBImageField(write_mode="jpg", jpeg_quality=90) if task == "jpeg" else RGBImageField()
        DatasetWriter(str(path), {"image": image, "label": IntField()}, num_workers=2).from_indexed_dataset(samples)
    first = (
        decoders.RandomResizedCropRGBImageDecoder((224, 224)) if task == "jpeg" else decoders.SimpleRGBImageDecoder()
    )
    steps = {
        "jpeg": [transforms.RandomHorizontalFlip()],
        "augmented": [
            transforms.RandomTranslate(padding=4),
            transforms.RandomHorizontalFlip(),
            transforms.NormalizeImage(MEAN * 255, STD * 255, np.float32),
        ],
    }
    pipelines = {
        "image": [first, *steps.get(task, []), transforms.ToTensor(), transforms.ToTorchImage()],
        "label": [decoders.IntDecoder(), transforms.ToTensor()],
    }
    return lambda: Loader(str(path), BATCH, workers, order=OrderOption.RANDOM, pipelines=pipelines, drop_last=False)


def litdata(task: str, source: Path, work: Path, workers: int) -> Open:
    import litdata
    from litdata.streaming import Cache

    path = work / f"{source.name}.litdata"
    if not (path / "index.json").exists():
        path.mkdir(exist_ok=True)
        cache = Cache(str(path), chunk_bytes="64MB")
        for index, (image, label) in enumerate(zip(*_cifar(source), strict=True)):
            cache[index] = (image.tobytes(), int(label))
        cache.done()
        cache.merge()

    class Pictures(litdata.StreamingDataset):
        """Raw bytes read many times faster than its own serialisers for arrays and tensors."""

        def __getitem__(self, index: Any) -> tuple[np.ndarray, int]:
            data, label = super().__getitem__(index)
            return np.frombuffer(data, np.uint8).reshape(32, 32, 3), label

    return lambda: litdata.StreamingDataLoader(Pictures(str(path), shuffle=True), batch_size=BATCH, num_workers=workers)


def torchvision(task: str, source: Path, work: Path, workers: int) -> Open:
    from torch.utils.data import Subset
    from torchvision import datasets, io, transforms
    from torchvision.transforms import v2

    class Unchecked(datasets.CIFAR10):
        base_folder = source.name

        def _check_integrity(self) -> bool:
            return True

        def _load_meta(self) -> None:
            pass

    if task == "jpeg":  # decoding straight to tensors is faster than through Pillow
        steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
        return lambda: _loader(
            datasets.ImageFolder(source, steps, loader=lambda path: io.decode_image(path, "RGB")), workers
        )
    augment = [
        transforms.RandomCrop(32, 4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    # A sample costs it the same in a fifth of the set, and a whole epoch would take ten seconds.
    return lambda: _loader(
        Subset(Unchecked(source.parent, transform=transforms.Compose(augment)), range(10_240)), workers
    )


def _loader(dataset: Any, workers: int) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0)


class _Pairs:
    """The Dataset that people write by hand."""

    def __init__(self, images: Any, labels: Any) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return np.array(self.images[index]), int(self.labels[index])


def by_hand(task: str, source: Path, work: Path, workers: int) -> Open:
    import h5py
    import torch  # noqa: F401

    def arrays() -> tuple[Any, Any]:
        if task == "pickle":
            return _cifar(source)
        if task == "hdf5":
            file = h5py.File(source / "train/00000.h5")
            return file["image"], file["label"][:]
        images, labels = source / "train/image-00000.bin", source / "train/label-00000.bin"
        return np.memmap(images, "u1", "r").reshape(-1, 32, 32, 3), np.memmap(labels, "i8", "r")

    return lambda: _loader(_Pairs(*arrays()), workers)


def _private_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024


def main(name: str, task: str, source: str, work: str, workers: str) -> None:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    open_loader = {f.__name__: f for f in (dsferry, ffcv, litdata, torchvision, by_hand)}[name](
        task, Path(source), Path(work), int(workers)
    )
    before, began = _private_bytes(), time.perf_counter()
    loader, first, peak = open_loader(), 0.0, 0
    for _ in loader:  # this epoch also compiles, starts workers and fills the page cache
        first, peak = first or time.perf_counter() - began, max(peak, _private_bytes())
    print(json.dumps({"first": first, "private": peak - before}), flush=True)
    for _ in sys.stdin:
        count, began = 0, time.perf_counter()
        while time.perf_counter() - began < 1:
            count += sum(len(batch[1]) for batch in loader)
        print(json.dumps({"rate": count / (time.perf_counter() - began)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
