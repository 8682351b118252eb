"""Small sources for tests, and ways to look at results."""

import contextlib
import importlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
from PIL import Image

import convert
import readers
from convert import cli
from readers.storage.store import Store

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
DSFERRY = [sys.executable, "-m", "convert.cli"]


def need(module):
    """An extra's module. Without it the test is skipped, except in CI, where it fails."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


class Result(NamedTuple):
    code: int
    out: str
    err: str


def dsferry(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = cli.main(list(map(str, arguments)))
    return Result(code, out.getvalue(), err.getvalue())


def _printed(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def python(code, *arguments, **options):
    """Run code in a new interpreter, and return what it printed."""
    return _printed(sys.executable, "-c", code, *arguments, **options)


def python_on_loopback(*arguments, **options):
    """Run the interpreter with no other network where the system allows that, and return what it printed.

    Ray and torch.distributed try to reach other hosts, and wait for the answers.
    """
    isolated = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    allowed = shutil.which("unshare") and subprocess.run([*isolated, "true"], capture_output=True).returncode == 0
    return _printed(*isolated * bool(allowed), sys.executable, *arguments, **options)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def pixels(seed, height=8, width=10, channels=(3,)):
    return np.random.default_rng(seed).integers(0, 256, (height, width, *channels), np.uint8)


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def write(folder, files):
    """`files` is a dict from path to content, or a list of paths, which each get a picture of their own."""
    files = files if isinstance(files, dict) else dict.fromkeys(files)
    for number, (name, content) in enumerate(files.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (folder / name).mkdir(exist_ok=True)
            continue
        content = (
            encode(pixels(number), "JPEG" if name.lower().endswith((".jpg", ".jpeg")) else "PNG")
            if content is None
            else content
        )
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tar_bytes(members, mode="w", **options):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, **options) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def h5(path, arrays, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
    return path


def converted(source, destination, to="memmap", **options):
    """`convert`, with its warnings left in the report."""
    with warnings.catch_warnings(action="ignore"):
        return convert.convert(source, destination, to, **options)


class Loaded(dict):
    """By split and field, a list of all values. Also `report` and `datasets`."""

    def labels(self, split="train"):
        """By key, each sample's class name, or its id where there are no names."""
        classes = self.datasets[split].classes
        return {
            key: classes[n] if classes else n for key, n in zip(self[split]["key"], self[split]["label"], strict=True)
        }

    @property
    def warnings(self):
        return " ".join(self.report.warnings)


def load(source, **options):
    """Convert, verify against the source, and read everything back."""
    with tempfile.TemporaryDirectory() as folder:
        loaded = Loaded()
        loaded.report = converted(source, f"{folder}/out", verify=True, **options)
        loaded.datasets = {name: readers.open(f"{folder}/out", name, in_memory=True) for name in loaded.report.splits}
        for name, dataset in loaded.datasets.items():
            samples = list(dataset)
            loaded[name] = {field: [sample[field] for sample in samples] for field in dataset.fields}
    return loaded


class Stored(NamedTuple):
    split: str
    key: str | None
    label: str | int | None
    image: object


def stored_samples(path):
    """Every sample of every split, with its class name and, where it is stored as a file, its image's bytes."""
    found = []
    for entry in Store(path).manifest.splits:
        dataset = readers.open(path, entry.name)
        batch, blank = dataset.read(range(len(dataset)), decode=False), [None] * len(dataset)
        labels = [dataset.classes[n] if dataset.classes else n for n in batch.get("label", ())] or blank
        rows = zip(batch.get("key", blank), labels, batch.get("image", blank), strict=True)
        found += [Stored(entry.name, *row) for row in rows]
    return found


def refusal(source, **options):
    with pytest.raises(readers.DatasetError) as caught:
        load(source, **options)
    return str(caught.value)


def assert_same(actual, expected):
    """Equal in type, dtype, shape and every bit."""
    if isinstance(expected, str | bytes):
        assert type(actual) is type(expected) and actual == expected
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype.newbyteorder("="), expected.shape)
        assert actual.tobytes() == expected.astype(actual.dtype).tobytes()


def numbered(count, side=8):
    """Samples whose every value says which sample it is."""
    return [{"image": pixels(n, side, side), "label": n, "key": f"sample {n}"} for n in range(count)]


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x21]))


def opens(path, split=None):
    try:
        readers.open(path, split)
    except readers.DatasetError:
        return False
    return True


def upload(filesystem, url, folder):
    filesystem.pipe({f"{url}/{name}": data for name, data in snapshot(folder).items()})
    return url
