"""Converting each kind of container, against its own library doing no more than read it.

Both sides are timed after their imports, which for TensorFlow take longer than the reading.
"""

import gzip
import struct
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.data import Data
from benchmarks.harness import DSFERRY, MB, Figure, files_in, medians, ratio, read_once, remove, run

_WRITE_TFRECORD = """
import io, sys
import numpy as np, tensorflow as tf
from PIL import Image
rng, folder, size, side = np.random.default_rng(0), sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(jpeg := io.BytesIO(), "JPEG")
for shard in range(4):
    with tf.io.TFRecordWriter(f"{folder}/train-{shard:05d}-of-00004") as writer:
        for n in range(size // jpeg.tell() // 4):
            image, label = {"bytes_list": {"value": [jpeg.getvalue()]}}, {"int64_list": {"value": [n % 10]}}
            features = {"image": image, "label": label}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
"""
_READ_TFRECORD = """
features = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
for batch in tf.data.TFRecordDataset(paths).batch(256):
    tf.io.parse_example(batch, features)
"""
_TIMED = """
import pathlib, sys, time
import numpy, {modules}
paths = sorted(str(path) for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file())
began = time.perf_counter()
{code}
print(time.perf_counter() - began)
"""
_CONVERT = "convert.convert(*sys.argv[1:])"


def _pixels(*shape: int, levels: int = 64, dtype: str = "uint8") -> np.ndarray:
    return np.random.default_rng(0).integers(0, levels, shape, dtype)


def _idx(folder: Path, size: int) -> None:
    for name, array in ("images-idx3", _pixels(size // 784, 28, 28)), ("labels-idx1", _pixels(size // 784, levels=10)):
        with gzip.open(folder / f"train-{name}-ubyte.gz", "wb", 1) as file:
            file.write(struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes())


def _matlab(folder: Path, size: int) -> None:
    import scipy.io

    arrays = {"X": _pixels(size // 3072, 3, 32, 32).T, "y": _pixels(size // 3072, 1, levels=10)}
    scipy.io.savemat(folder / "train.mat", arrays, do_compression=True)


def _matlab_73(folder: Path, size: int) -> None:
    with h5py.File(folder / "train.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", data=_pixels(size // 3072, 3, 32, 32), chunks=(21, 3, 32, 32), compression=3)
        file["y"] = _pixels(1, size // 3072, levels=10)
        for array in file.values():
            array.attrs["MATLAB_class"] = np.bytes_("uint8")
    with (folder / "train.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


# Volumes are of 4 MB, so that even a tenth of a source has more of them than a conversion holds at once.
def _nifti(folder: Path, size: int) -> None:
    import nibabel

    volume = _pixels(160, 160, 80, levels=1024, dtype="int16")
    for number in range(size // volume.nbytes):
        nibabel.Nifti1Image(volume + number, np.eye(4)).to_filename(folder / f"scan_{number:03d}.nii.gz")


def _dicom(folder: Path, size: int) -> None:
    import pydicom

    scan = pydicom.dcmread(pydicom.examples.get_path("ct"))  # for a header of the usual length
    scan.set_pixel_data(_pixels(512, 512, levels=4096, dtype="uint16"), "MONOCHROME2", 12)
    for number in range(size // len(scan.PixelData)):
        series, depth = divmod(number, 8)
        scan.SeriesInstanceUID, scan.ImagePositionPatient = f"2.25.{series + 1}", [0, 0, depth]
        (folder / f"scan_{series}").mkdir(exist_ok=True)
        scan.save_as(folder / f"scan_{series}/{depth:03d}.dcm")


def _tfrecord(side: int, folder: Path, size: int) -> None:
    run(sys.executable, "-c", _WRITE_TFRECORD, folder, size, side)


def _pixel_csv(folder: Path, size: int) -> None:
    rows = "".join(f"{n % 10},{','.join(map(str, row))}\n" for n, row in enumerate(_pixels(1000, 784).tolist()))
    with (folder / "train.csv").open("w") as file:
        file.write(f"label,{','.join(f'pixel{n}' for n in range(784))}\n")
        file.writelines([rows] * (size // len(rows)))


def _each(statement: str) -> str:
    return f"for path in paths: {statement}"


# How to make each kind, the library that reads it, and the code with which it does.
KINDS: dict[str, tuple[Callable[[Path, int], None], str, str]] = {
    "idx": (_idx, "gzip", _each("numpy.frombuffer(gzip.open(path).read(), 'u1')")),
    "MATLAB v7": (_matlab, "scipy.io", _each("scipy.io.loadmat(path)")),
    "MATLAB v7.3": (_matlab_73, "h5py", _each("[array[()] for array in h5py.File(path).values()]")),
    "NIfTI": (_nifti, "nibabel", _each("numpy.asarray(nibabel.load(path).dataobj)")),
    "DICOM": (
        _dicom,
        "pydicom",
        _each("scan = pydicom.dcmread(path); pydicom.pixels.apply_rescale(scan.pixel_array, scan)"),
    ),
    "TFRecord of 30 kB photos": (partial(_tfrecord, 224), "tensorflow as tf", _READ_TFRECORD),
    "TFRecord of 1 kB pictures": (partial(_tfrecord, 32), "tensorflow as tf", _READ_TFRECORD),
    "pixel CSV": (_pixel_csv, "numpy", _each("numpy.loadtxt(path, 'u1', delimiter=',', skiprows=1)")),
}


def _source(data: Data, name: str, size: int) -> Path:
    source, needed = data.made(f"container-{name.replace(' ', '-')}-{size}")
    if needed:
        source.mkdir()
        KINDS[name][0](source, size)
    return source


def _seconds(modules: str, code: str, source: Path, out: Path) -> float:
    remove(out)
    read_once(files_in(source))
    return float(run(sys.executable, "-c", _TIMED.format(modules=modules, code=code), source, out).json())


def _our_modules(library: str) -> str:
    """What a conversion would otherwise import while it is timed. It does without TensorFlow."""
    return "convert.pipeline, convert.sources.guess.arrays" + ("" if "tensorflow" in library else f", {library}")


def _private_memory(source: Path, out: Path) -> float:
    """Pages of files that are mapped do not count, since the system takes them back at need."""
    remove(out)
    return run(*DSFERRY, "convert", source, out, watch=True).private / MB


def measured(data: Data, name: str, size: int, rounds: int) -> Iterator[Figure]:
    (_, library, code), out = KINDS[name], data.work / "written"
    source, tenth = _source(data, name, size), _source(data, name, size // 10)
    ours = partial(_seconds, _our_modules(library), _CONVERT, source, out)
    times = medians({"ours": ours, "theirs": partial(_seconds, library, code, source, out)}, rounds)
    stored = sum(path.stat().st_size for path in files_in(source)) / MB
    speeds = stored / times["ours"], library.split()[0], stored / times["theirs"]
    yield ratio(f"convert {name}", *speeds, " MB/s", least=0.7)
    memory = _private_memory(source, out), "a tenth of it", _private_memory(tenth, out)
    yield ratio("its peak private memory", *memory, " MB", most=1.5)
    remove(out)


def containers(data: Data) -> Iterator[Figure]:
    for name in KINDS:
        yield from measured(data, name, 400_000_000, rounds=3)
