import json
import os
import pickle
import resource
import shutil
import subprocess

import numpy as np
import pytest

import readers
from readers import manifest
from readers.storage import hints, mapped, mounts
from tests.support import assert_same, converted, numbered


@pytest.fixture
def data(dst):
    converted({"train": numbered(10), "val": numbered(2)}, dst, shard_size=700)
    return readers.open(dst, "train")


def test_indexing(data):
    assert (len(data), data.fields, data.classes, data.split) == (10, ["image", "label", "key"], None, "train")
    assert type(data[7]["label"]) is int and data[-1]["key"] == "sample 9" and data[np.int32(2)]["label"] == 2
    assert [sample["label"] for sample in data] == list(range(10))
    assert list(data.read([1], fields=["label", "image"])) == ["label", "image"]
    assert data.read([])["image"].shape == (0, 8, 8, 3) and data.read([])["key"] == []


@pytest.mark.parametrize("indices", [[10], [0, -11], np.array([2**64 - 1], np.uint64)])
def test_an_index_out_of_range(data, indices):
    with pytest.raises(IndexError):
        data.read(indices)


@pytest.mark.parametrize("indices", [[1.5], [True, False], [[1]], 3])
def test_what_is_not_a_list_of_indices(data, indices):
    with pytest.raises(TypeError):
        data.read(indices)


def test_errors_name_the_choices(data, dst, tmp_path):
    for call, words in (
        (lambda: readers.open(dst), "name a split; it has 'train', 'val'"),
        (lambda: readers.open(dst, "test"), "no split 'test'"),
        (lambda: data.read([0], ["nope"]), "no field 'nope'; it has 'image'"),
        (lambda: readers.open(tmp_path / "nowhere"), "no such folder"),
        (lambda: readers.open(tmp_path), "dsferry convert"),
    ):
        with pytest.raises(readers.DatasetError, match=words):
            call()


def test_arrays_are_fresh(data):
    data.read([0, 1])["image"][:] = 0
    data[0]["image"][:] = 0
    assert_same(data[0]["image"], numbered(1)[0]["image"])


def test_subsets_nest_pickle_and_have_their_own_fingerprint(data, tmp_path):
    chosen = np.array([9, 2, 2, 5])
    subset = data.subset(chosen)
    chosen[0] = 0
    assert [sample["label"] for sample in pickle.loads(pickle.dumps(subset.subset([-1, 0])))] == [5, 9]
    assert data.subset(range(8, 1, -3)).read([0, 1, 2])["label"].tolist() == [8, 5, 2]
    assert len(data.subset(range(0))) == 0
    with pytest.raises(IndexError):
        data.subset(range(11))
    written = converted([numbered(10)[n] for n in (9, 2, 2, 5)], tmp_path / "same")
    assert subset.fingerprint == written.splits["train"].fingerprint != data.fingerprint


def test_in_memory_needs_no_files_afterwards(data, dst):
    loaded = readers.open(dst, "train", in_memory=True)
    shutil.rmtree(dst)
    assert loaded.read(range(10))["key"] == [f"sample {n}" for n in range(10)]


@pytest.mark.parametrize("check", [True, False])
def test_a_replaced_dataset_raises(to, dst, check):
    converted(numbered(10), dst, to, shard_size=700)
    data = readers.open(dst, check=check)
    data.read([0])
    frozen = pickle.dumps(data)
    converted(numbered(10)[::-1], dst, to, shard_size=700, overwrite=True)
    for call in (lambda: data[0], lambda: data[9], lambda: pickle.loads(frozen)):
        with pytest.raises(readers.DatasetError, match="replaced"):
            call()


def rewrite(dst, change):
    document = json.loads((dst / "manifest.json").read_bytes())
    del document["dsferry_checksum"]
    change(document)
    (dst / "manifest.json").write_bytes(manifest.with_checksum(document))


def test_unknown_keys_are_ignored(data, dst):
    rewrite(
        dst,
        lambda m: [
            part.update(later=1)
            for part in (m, m["splits"][0], m["splits"][0]["fields"][0], m["splits"][0]["shards"][0])
        ],
    )
    assert readers.open(dst, "train")[0]["label"] == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.update(requires=["teleport"]), "'teleport'.*Upgrade"),
        (lambda m: m.update(version=2), "version 2.*Upgrade"),
        (lambda m: m["splits"][0].update(count=11), "add up"),
        (lambda m: m["splits"][0].update(slug="../x"), "not a valid name"),
        *[
            (lambda m, p=p: m["files"].append({"path": p, "size": 0, "digest": ""}), "inside the dataset")
            for p in ("../a", "/etc/a", "a/../../b", "a\\b")
        ],
    ],
)
def test_manifests_that_are_refused(data, dst, change, words):
    rewrite(dst, change)
    with pytest.raises(readers.DatasetError, match=words):
        readers.open(dst, "train")


def test_the_portable_way_of_mapping(to, dst, monkeypatch):
    converted(numbered(5), dst, to)
    monkeypatch.setattr(mapped, "libc", None)
    assert_same(list(readers.open(dst).read([4, 1])["image"]), [numbered(5)[n]["image"] for n in (4, 1)])


def test_a_network_share_suggests_the_cache_once(data, dst, tmp_path, monkeypatch, recwarn):
    shutil.copytree(dst, tmp_path / "my share/data")
    (tmp_path / "mounts").write_text(f"/dev/sda / ext4 rw 0 0\nserver:/x {tmp_path}/my\\040share nfs4 rw 0 0\n")
    monkeypatch.setattr(mounts, "MOUNT_TABLE", tmp_path / "mounts")
    for split in ("train", "val"):
        readers.open(tmp_path / "my share/data", split)
    assert len(recwarn) == 1 and "nfs4" in str(recwarn[0].message) and "cache=" in str(recwarn[0].message)
    assert mounts.network_filesystem(str(dst)) is None


@pytest.mark.parametrize("together", [True, False])
def test_cold_reads_fetch_little_more_than_they_need_and_warm_ones_give_no_hints(to, dst, monkeypatch, together):
    if subprocess.run(["stat", "-fc%T", dst.parent], capture_output=True, text=True).stdout.strip() == "tmpfs":
        pytest.skip("the temporary folder is not on a disk")
    converted([{"data": np.full(3000, n % 256, np.uint8)} for n in range(4000)], dst, to)
    for path in dst.rglob("*.*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if not together:
        monkeypatch.setattr(hints, "_advise_together", lambda vectors: False)
    data, indices, before = readers.open(dst), np.arange(0, 4000, 40), resource.getrusage(resource.RUSAGE_THREAD)
    data.read(indices)
    after = resource.getrusage(resource.RUSAGE_THREAD)
    assert 300_000 < (after.ru_inblock - before.ru_inblock) * 512 < 1_200_000, "read-ahead would fetch all 12 MB"
    assert after.ru_majflt - before.ru_majflt < 50, "the reads were started together, not one page fault at a time"
    data.read(indices)
    monkeypatch.setattr(hints, "will_need", None)
    assert data.read(indices)["data"][:, 0].tolist() == (indices % 256).tolist()
