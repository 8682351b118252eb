"""The benchmarks' inputs, made once in the work folder."""

import pickle
import shutil
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

import convert

PHOTO_COUNT = 10_000
# An epoch of these takes a second or more in any loader.
EPOCH_PHOTOS = 1536


@dataclass
class Data:
    """Without real data, noise of the same size stands in, and the docs are left alone."""

    work: Path
    real_cifar: Path | None
    real_photos: Path | None
    peers: Path | None
    release: Path | None
    _converted: set[Path] = field(default_factory=set)

    def made(self, name: str) -> tuple[Path, bool]:
        """A path in the work folder, and whether it still has to be made."""
        return self.work / name, not (self.work / name).exists()

    @cached_property
    def cifar(self) -> Path:
        folder, needed = self.made("noise-cifar")
        if self.real_cifar or not needed:
            return self.real_cifar or folder
        folder.mkdir()
        rng = np.random.default_rng(0)
        for name in [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]:
            batch = {
                b"data": rng.integers(0, 256, (10_000, 3072), np.uint8),
                b"labels": rng.integers(0, 10, 10_000).tolist(),
            }
            (folder / name).write_bytes(
                pickle.dumps(batch | {b"filenames": [b"%s_%d" % (name.encode(), n) for n in range(10_000)]}, 3)
            )
        return folder

    @cached_property
    def cifar_train(self) -> tuple[np.ndarray, np.ndarray]:
        batches = [pickle.loads((self.cifar / f"data_batch_{n}").read_bytes(), encoding="bytes") for n in range(1, 6)]
        planes = np.concatenate([batch[b"data"] for batch in batches]).reshape(-1, 3, 32, 32)
        return np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), np.concatenate(
            [batch[b"labels"] for batch in batches]
        )

    def photos(self, count: int = PHOTO_COUNT) -> Path:
        """Copies of the photos in ten class folders."""
        folder, needed = self.made(f"{'photos' if self.real_photos else 'noise-photos'}-{count}")
        if needed:
            originals = sorted(
                p
                for p in (self.real_photos or self._noise_photos()).rglob("*")
                if p.suffix.lower() in (".jpg", ".jpeg")
            )
            for number in range(count):
                (folder / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
                shutil.copyfile(originals[number % len(originals)], folder / f"class{number % 10}/{number:06d}.jpg")
        return folder

    def _noise_photos(self) -> Path:
        folder, rng = self.work / "noise-originals", np.random.default_rng(0)
        folder.mkdir(exist_ok=True)
        for number in range(50):
            Image.fromarray(rng.integers(0, 256, (150, 200, 3), np.uint8)).resize((500, 375)).save(
                folder / f"{number}.jpg", quality=92
            )
        return folder

    def converted(self, source: Path, to: str, **options: Any) -> Path:
        path = self.work / "-".join([source.name, to, *map(str, options.values())])
        if path not in self._converted:
            with warnings.catch_warnings(action="ignore"):
                convert.convert(source, path, to, overwrite=True, **options)
            self._converted.add(path)
        return path

    def records(self, count: int, shape: tuple[int, ...] = (32, 32, 3)) -> Path:
        """An HDF5 file of `count` random samples and their labels."""
        path, needed = self.made(f"records-{count}-{'x'.join(map(str, shape))}.h5")
        if needed:
            block = np.random.default_rng(0).integers(0, 256, (min(count, 50_000), *shape), np.uint8)
            with h5py.File(path, "w") as file:
                images = file.create_dataset("image", (count, *shape), np.uint8)
                for number, first in enumerate(range(0, count, len(block))):
                    images[first : first + len(block)] = (block + np.uint8(number % 256))[: count - first]
                file["label"] = np.arange(count) % 10
        return path
