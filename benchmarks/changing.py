"""What an update costs beside a conversion, and the memory that a comparison takes."""

import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from benchmarks.data import Data
from benchmarks.harness import DSFERRY, MB, Figure, bounded, files_in, ratio, remove, run, seconds
from convert import convert, update
from convert.sources.files.listing import list_tree

_PICTURES = 100_000
_SAMPLES = 10_000_000
_SIDE = 160


def _write_pictures(folder: Path, numbers: range) -> int:
    """JPEGs in ten class folders, made to differ by a number after their end. Returns the size of one."""
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (_SIDE // 3, _SIDE // 3, 3), np.uint8)
    Image.fromarray(noise).resize((_SIDE, _SIDE)).save(file, "JPEG", quality=85)
    for label in range(10):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
    for number in numbers:
        (folder / f"class{number % 10}/{number:06d}.jpg").write_bytes(file.getvalue() + b"%06d" % number)
    os.sync()
    return file.tell()


def _image_files(dataset: Path) -> dict[int, int]:
    """Their sizes by inode."""
    return {path.stat().st_ino: path.stat().st_size for path in files_in(dataset) if path.name.startswith("image-")}


def updates(data: Data) -> Iterator[Figure]:
    source, out = data.work / "growing", data.work / "written"
    for path in (source, out):
        remove(path)
    size = _write_pictures(source, range(_PICTURES))
    converting = seconds(lambda: convert(source, out))
    listing = seconds(lambda: list_tree([str(source)], "").stamp())
    yield ratio("an update with nothing to do", seconds(lambda: update(out)), "a listing", listing, " s")

    _write_pictures(source, range(_PICTURES, _PICTURES * 101 // 100))
    title = f"add 1% to {_PICTURES:,} JPEGs of {size // 1000} kB"
    yield ratio(title, seconds(lambda: update(out)), "converting them", converting, " s", most=0.1)

    for number in range(0, 30 * 3010, 3010):
        shutil.move(source / f"class0/{number:06d}.jpg", source / "class1")
    before, report = _image_files(out), update(out)
    written = sum(size for inode, size in _image_files(out).items() if inode not in before)
    what = f"image bytes written to relabel {report.changes.counts['relabelled']} of them, in {report.seconds:.1f} s"
    yield Figure(what, f"{written:,}", target="0", met=written == 0)
    for path in (source, out):
        remove(path)


def comparison(data: Data) -> Iterator[Figure]:
    """The hard case: the second is shuffled, and every sample of it has another label."""
    source, sides = data.work / "rows.h5", [data.work / "written", data.work / "written-again"]
    for shift, side in enumerate(sides):
        with h5py.File(source, "w") as file:
            order = np.random.default_rng(0).permutation(_SAMPLES) if shift else np.arange(_SAMPLES)
            file["data"], file["label"] = np.stack([order, -order], axis=1), (order + shift) % 10
        remove(side)
        convert(source, side)
    compared = run("sh", "-c", '"$@"; test $? = 1', "sh", *DSFERRY, "diff", *sides, watch=True)
    if f"{_SAMPLES:,} relabelled." not in compared.output:
        raise RuntimeError(f"the comparison is wrong:\n{compared.output}")
    what = f"peak memory of a diff of two datasets of {_SAMPLES:,} samples, in {compared.seconds:.0f} s"
    yield bounded(what, compared.resident / MB, " MB", 500)
    for path in (source, *sides):
        remove(path)
