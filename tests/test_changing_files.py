"""Files that change under an open dataset, damaged offsets, and what a batch costs across many shards."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import readers
from readers import open_shards
from readers.formats.base import ShardReader
from readers.storage import watch
from readers.storage.mapped import MappedFile
from tests.support import assert_same, converted, numbered, pixels
from tests.test_fuzz import mutations

SAMPLES = [{"image": pixels(n), "label": n} for n in range(12)]


@pytest.fixture
def other(dst, tmp_path):
    """Beside a dataset of three shards in `dst`, one whose files have the same sizes."""
    converted(SAMPLES, dst, shard_size=1100)
    converted(SAMPLES[::-1], tmp_path / "other", shard_size=1100)
    assert len(list(dst.glob("train/*.digests"))) == 3
    return tmp_path / "other"


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("copied", ["train/*.bin", "train/*"])
def test_a_copy_over_an_open_dataset_raises(either_path, other, dst, monkeypatch, watched, check, copied):
    if not watched:
        monkeypatch.setattr(watch, "add", lambda *_: False)
    used, unused = (readers.open(dst, check=check) for _ in range(2))
    used.read(range(12))
    time.sleep(0.02)  # a file's time is only as fine as the kernel's tick
    for path in other.glob(copied):  # the manifest has not arrived yet
        shutil.copyfile(path, dst / "train" / path.name)
    for data in (used, unused):
        for index in (0, 5, 11):
            with pytest.raises(readers.DamagedError):
                data[index]
    shutil.copyfile(other / "manifest.json", dst / "manifest.json")
    with pytest.raises(readers.DatasetError, match="replaced"):
        used[0]


def test_a_copy_during_a_read_raises(either_path, other, dst, monkeypatch):
    data, look = readers.open(dst), open_shards.OpenShards.drop_changed
    data.read(range(12))

    def look_then_copy(shards, positions):
        look(shards, positions)
        monkeypatch.setattr(open_shards.OpenShards, "drop_changed", look)
        shutil.copytree(other, dst, dirs_exist_ok=True)

    monkeypatch.setattr(open_shards.OpenShards, "drop_changed", look_then_copy)
    with pytest.raises(readers.DatasetError, match="replaced"):
        data.read(range(12))


def test_touching_or_restoring_the_files_changes_nothing(either_path, other, dst, tmp_path):
    data = readers.open(dst, check=False)
    data.read(range(12))
    shutil.copytree(dst, tmp_path / "backup")
    shutil.copytree(tmp_path / "backup", dst, dirs_exist_ok=True)
    assert data.read(range(12))["label"].tolist() == list(range(12))


def test_a_change_through_another_name_is_seen(either_path, other, dst, tmp_path):
    os.link(dst / "train/label-00000.bin", tmp_path / "link")
    data = readers.open(dst, check=False)
    data.read([0])
    os.truncate(tmp_path / "link", 0)
    with pytest.raises(readers.DamagedError, match="has 0 bytes"):
        data.read([0])


CUT = """
import faulthandler, mmap, os, shutil, sys
import readers
from readers.open_shards import OpenShards
def outcome(data):
    try:
        data.read(range(12))
    except readers.DatasetError as error:
        return error.cause
root = sys.argv[1]
data = readers.open(root)
data.read(range(12))
if not os.fork():
    data.read([0])
    os.truncate(f"{root}/train/label-00000.bin", 8)
    print(outcome(data), flush=True)
    os._exit(0)
os.wait()
print(outcome(data))
OpenShards.drop_changed = lambda *_: None  # as if the cut came just after each look
faulthandler.enable()  # takes the signal over, as PyTorch's workers do
for root in sys.argv[2:]:
    for name in sorted(os.listdir(f"{root}/train")):
        data, whole = readers.open(root), open(f"{root}/train/{name}", "rb").read()
        data.read(range(12))
        os.truncate(f"{root}/train/{name}", 0)
        print(outcome(data), flush=True)
        open(f"{root}/train/{name}", "wb").write(whole)
with open(f"{root}/manifest.json", "r+b") as file:
    foreign = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    foreign[0]
"""


def test_a_file_cut_during_a_read_raises_and_other_bus_errors_still_kill(compiled, other, dst, tmp_path):
    converted(SAMPLES, tmp_path / "plain")
    converted(SAMPLES, tmp_path / "gzip", "hdf5", compression="gzip")
    command = [sys.executable, "-c", CUT, dst, tmp_path / "plain", tmp_path / "gzip"]
    done = subprocess.run(command, capture_output=True, text=True)
    child, parent, *cuts = done.stdout.splitlines()
    assert child == parent == "the file has 8 bytes, but 32 were written"
    assert len(cuts) == 6 and all("cut short" in cause for cause in cuts)
    assert done.returncode == -signal.SIGBUS and "Bus error" in done.stderr


def test_a_batch_costs_no_stat_and_no_call_for_each_shard(compiled, dst):
    def calls(data):
        made = []
        data.read(range(40))
        data.read(range(40))
        sys.setprofile(lambda frame, event, function: made.append(getattr(function, "__name__", event)))
        batch = data.read(range(40), ["image", "label"])
        sys.setprofile(None)
        assert batch["label"].tolist() == list(range(40))
        return made

    converted(numbered(40), dst / "one")
    converted(numbered(40), dst / "many", shard_size=1)
    one, many = calls(readers.open(dst / "one")), calls(readers.open(dst / "many"))
    assert "stat" not in many and len(many) == len(one)


def test_the_kernels_read_every_format_and_survive_any_offsets(compiled, to, dst, monkeypatch):
    samples = [
        {"image": pixels(n), "label": n - 3, "scan": np.int16(pixels(n, n, 3)), "blob": bytes([n]) * n * 9000}
        for n in range(7)
    ]
    converted(samples, dst, to)
    monkeypatch.setattr(ShardReader, "read", None)
    # AddressSanitizer knows the bounds of memory on the heap, and not of a map.
    monkeypatch.setattr(MappedFile, "_map", lambda _, descriptor, size: os.pread(descriptor, size, 0))
    batch = readers.open(dst).read([6, 0, 3])
    for name, values in batch.items():
        assert_same(list(values), [samples[n][name] for n in (6, 0, 3)])
    for path in [*dst.glob("train/00000.offsets"), *dst.glob("train/00000.chunks")]:
        sound = path.read_bytes()
        for data in mutations(sound, to):
            path.write_bytes(data.ljust(len(sound), b"\xff")[: len(sound)])
            try:
                batch = readers.open(dst).read(range(7))
            except readers.DamagedError:
                continue
            for name, values in batch.items():
                assert_same(list(values), [sample[name] for sample in samples])
        path.write_bytes(sound)
