"""Shuffled reads of CIFAR-10's training set from the page cache, in batches of 256."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

import readers
from benchmarks.data import EPOCH_PHOTOS, Data
from benchmarks.harness import MB, Figure, medians, memory, ratio, run, seconds
from readers.formats import FORMATS

_COUNT = 50_000
_PAIR = ["image", "label"]
_TENSORFLOW = """
import sys, time
import numpy as np, tensorflow as tf
import readers
from readers.tensorflow import tf_dataset
images = np.memmap(f"{sys.argv[1]}/train/image-00000.bin", "u1", "r").reshape(-1, 32, 32, 3)
labels = np.memmap(f"{sys.argv[1]}/train/label-00000.bin", "i8", "r")
signature = tf.TensorSpec((32, 32, 3), tf.uint8), tf.TensorSpec((), tf.int64)
samples = lambda: ((images[i], labels[i]) for i in np.random.permutation(5120))
each = tf.data.Dataset.from_generator(samples, output_signature=signature)
def rate(batches):
    began = time.perf_counter()
    return sum(len(batch[1]) for batch in batches) / (time.perf_counter() - began)
ours, theirs = tf_dataset(readers.open(sys.argv[1], "train"), 256, shuffle=True), each.batch(256).prefetch(2)
print(np.median([[rate(ours), rate(theirs)] for _ in range(5)], axis=0).tolist())
"""


def _rate(read: Callable[[np.ndarray], Any], count: int = _COUNT) -> float:
    batches = np.array_split(np.random.permutation(_COUNT)[:count], range(256, count, 256))
    return count / seconds(lambda: _drain(map(read, batches)))


def _drain(batches: Iterable[Any]) -> None:
    for _ in batches:
        pass


def _arrays(data: Data) -> tuple[np.ndarray, np.ndarray]:
    folder = data.converted(data.cifar, "memmap") / "train"
    return np.memmap(folder / "image-00000.bin", "u1", "r").reshape(-1, 32, 32, 3), np.memmap(
        folder / "label-00000.bin", "i8", "r"
    )


def formats(data: Data) -> Iterator[Figure]:
    path, (images, labels) = data.converted(data.cifar, "memmap"), map(np.asarray, _arrays(data))
    unchecked = readers.open(path, "train", check=False)
    rates = medians(
        {
            "take": partial(_rate, lambda indices: (np.take(images, indices, 0), np.take(labels, indices))),
            "pair": partial(_rate, lambda indices: unchecked.read(indices, _PAIR)),
            "all": partial(_rate, unchecked.read),
        },
        rounds=31,
    )
    yield ratio("`read` of image and label, `check=False`", rates["pair"], "np.take", rates["take"], "/s", least=0.65)
    yield ratio("the same with `key`, as Python strings", rates["all"], "np.take, without keys", rates["take"], "/s")
    opened = {name: readers.open(data.converted(data.cifar, name), "train") for name in FORMATS}
    timers = {name: partial(_rate, dataset.read) for name, dataset in opened.items()}
    compressed = readers.open(data.converted(data.cifar, "hdf5", compression="gzip"), "train")
    rates = medians(timers | {"hdf5, gzip": partial(_rate, compressed.read, 5120)}, rounds=9)
    targets = {"webdataset": 0.5, "hdf5": 0.5, "lmdb": 0.3}
    for name in list(rates)[1:]:
        yield ratio(
            f"`read` of all fields from {name}",
            rates[name],
            "memmap",
            rates["memmap"],
            "/s",
            least=targets.get(name, 0),
        )


def many_shards(data: Data) -> Iterator[Figure]:
    def rate(loader: readers.Loader) -> float:
        return _COUNT / seconds(lambda: _drain(loader))

    paths = {size: data.converted(data.cifar, "memmap", shard_size=size) for size in ("none", 31_500)}
    loaders = {size: readers.Loader(readers.open(path, "train"), 256, shuffle=True) for size, path in paths.items()}
    rates = medians({size: partial(rate, loader) for size, loader in loaders.items()}, rounds=15)
    count = len(list((paths[31_500] / "train").glob("*.digests")))
    yield ratio(f"an epoch from {count:,} shards", rates[31_500], "from one", rates["none"], "/s", least=0.5)


def frameworks(data: Data) -> Iterator[Figure]:
    import torch
    from torch.utils.data import DataLoader

    from readers.torch import TorchDataset

    path, (images, labels) = data.converted(data.cifar, "memmap"), _arrays(data)

    class PerSample(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return _COUNT

        def __getitem__(self, index: int) -> tuple[Any, int]:
            return torch.from_numpy(np.array(images[index])).permute(2, 0, 1), int(labels[index])

    loaders = {"ours": TorchDataset(readers.open(path, "train")), "theirs": PerSample()}
    times = medians(
        {name: partial(seconds, lambda d=d: _drain(DataLoader(d, 256, shuffle=True))) for name, d in loaders.items()},
        15,
    )
    yield ratio(
        "`DataLoader(TorchDataset)`",
        _COUNT / times["ours"],
        "np.memmap per sample",
        _COUNT / times["theirs"],
        "/s",
        least=5,
    )
    ours, theirs = run(sys.executable, "-c", _TENSORFLOW, path).json()
    yield ratio("`tf_dataset`", ours, "`from_generator` per sample", theirs, "/s", least=20)


def epochs(data: Data) -> Iterator[Figure]:
    from readers.transforms import RandomFlip, RandomResizedCrop

    dataset = readers.open(data.converted(data.photos(EPOCH_PHOTOS), "memmap"))
    loader, sizes = readers.Loader(dataset, 64, shuffle=True, transform=[RandomResizedCrop(224), RandomFlip()]), []
    for _ in range(10):
        sizes.append(max(memory() for _ in loader) / MB)
    # One epoch's peak depends on how many batches happened to be waiting.
    late, early = max(sizes[5:]), max(sizes[:5])
    yield ratio("peak private memory in epochs 6 to 10 of JPEGs", late, "in the first five", early, " MB", most=1.1)
