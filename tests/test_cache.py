"""`cache=` and `dsferry stage`, with a local folder standing in for the share."""

import os
import shutil
from types import SimpleNamespace

import pytest

import convert
import readers
from readers.storage import cache as caching
from readers.storage import cache_room
from tests.support import converted, dsferry, flip, numbered, snapshot, wait_for, write


@pytest.fixture
def share(src):
    converted(numbered(40, 16), src, shard_size=8000)
    return src


def labels(data):
    return data.read(range(len(data)))["label"].tolist()


def cached(folder):
    return {path.name: path.stat().st_size for path in folder.glob("*/train/*")}


def test_once_cached_the_share_is_not_needed(to, src, dst):
    converted(numbered(40), src, to, shard_size=3000)
    assert labels(readers.open(src, cache=dst)) == list(range(40))
    shutil.rmtree(src / "train")
    assert labels(readers.open(src, cache=dst)) == list(range(40))


def test_two_datasets_and_two_versions_share_a_cache(share, dst):
    labels(readers.open(share, cache=dst))
    converted(numbered(40, 16)[::-1], share, shard_size=8000, overwrite=True)
    assert labels(readers.open(share, cache=dst)) == list(range(40))[::-1]


def test_shards_are_fetched_ahead_in_epoch_order(share, dst, monkeypatch):
    order, copy = [], caching.Cache._copy
    monkeypatch.setattr(
        caching.Cache, "_copy", lambda self, entry, path: order.append(entry.path) or copy(self, entry, path)
    )
    options = {"shuffle": True, "shuffle_block": 10, "threads": 0, "fields": ["label"]}
    batches = iter(readers.Loader(readers.open(share, cache=dst), 10, transform=lambda batch: batch, **options))
    next(batches)
    wait_for(lambda: sum("label" in name for name in cached(dst)) == 4)
    wanted = [
        f"train/label-0000{batch['label'][0] // 10}.bin" for batch in readers.Loader(readers.open(share), 10, **options)
    ]
    assert [path for path in order if path.endswith(".bin")] == wanted


def test_a_damaged_file_is_never_cached(share, dst):
    flip(share / "train/image-00001.bin", 5)
    with pytest.raises(readers.DamagedError, match=r"image-00001\.bin"):
        labels(readers.open(share, cache=dst, check=False))
    assert "image-00001.bin" not in cached(dst)


@pytest.mark.parametrize("begun_rightly", [True, False])
def test_an_interrupted_copy_resumes(share, dst, monkeypatch, begun_rightly):
    starts, blocks = [], caching.read_blocks

    def cut(location, start, size):
        yield next(blocks(location, 0, 1000)) if begun_rightly else bytes(1000)
        raise readers.StorageError("the share went away")

    monkeypatch.setattr(caching, "read_blocks", cut)
    with pytest.raises(readers.StorageError):
        readers.open(share, cache=dst).read([0], ["image"])
    monkeypatch.setattr(caching, "read_blocks", lambda *arguments: starts.append(arguments[1]) or blocks(*arguments))
    readers.open(share, cache=dst, check=False).read([0], ["image"])
    assert starts == ([1000] if begun_rightly else [1000, 0])
    assert next(dst.glob("*/train/image-00000.bin")).read_bytes() == (share / "train/image-00000.bin").read_bytes()


def test_the_size_limit_evicts_only_idle_datasets_of_ours(share, dst, tmp_path):
    write(dst, {"mine/notes.txt": "x" * 50_000})
    assert labels(readers.open(share, cache=dst, cache_limit=20_000)) == list(range(40))
    assert 10_000 < sum(cached(dst).values()) <= 20_000
    (first,) = dst.glob("dsferry-*")
    converted(numbered(20, 16), tmp_path / "other")
    labels(readers.open(tmp_path / "other", cache=dst, cache_limit=20_000))
    assert first.exists() and sum(cached(dst).values()) <= 20_000
    os.utime(first, (0, 0))
    labels(readers.open(tmp_path / "other", cache=dst, cache_limit=20_000))
    assert not first.exists() and cached(dst)["image-00000.bin"] == 20 * 768 and (dst / "mine/notes.txt").exists()


def test_free_space_is_checked(share, dst, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(readers.StorageError, match=r"1000 B is free.*cache_limit"):
        labels(readers.open(share, cache=dst))
    assert "too little for the dataset" in dsferry("stage", share, dst.with_name("staged")).err


def test_stage(share, dst, tmp_path):
    flip(share / "train/image-00003.bin", 5)
    assert dsferry("stage", share, dst).code == 2
    with pytest.raises(readers.DatasetError, match="not finished"):
        readers.open(dst)
    flip(share / "train/image-00003.bin", 5)
    assert dsferry("stage", share, dst).code == 0 and convert.verify(dst).ok
    flip(dst / "train/label-00000.bin", 0)
    assert dsferry("stage", share, dst).code == 0 and convert.verify(dst).ok
    before = snapshot(dst)
    assert labels(readers.open(share, cache=dst)) == list(range(40)) and snapshot(dst) == before
    converted(numbered(2), tmp_path / "other")
    assert "another dataset" in dsferry("stage", tmp_path / "other", dst).err
    assert "holds other files" in dsferry("stage", share, write(tmp_path / "home", {"a.txt": "x"})).err


def test_a_staged_copy_that_is_replaced_raises(share, dst):
    dsferry("stage", share, dst)
    data = readers.open(share, cache=dst, check=False)
    converted(numbered(40, 16)[::-1], dst, shard_size=8000, overwrite=True)
    with pytest.raises(readers.DatasetError, match="replaced"):
        data.read([0], ["label"])


def test_a_cache_that_cannot_be_used_is_not_damage(share, dst, tmp_path):
    write(tmp_path, {"file": "text"})
    with pytest.raises(readers.StorageError, match="can be written to"):
        readers.open(share, cache=tmp_path / "file")[0]
    with pytest.raises(ValueError, match="local folder"):
        readers.open(share, cache="s3://bucket/cache")
    converted(numbered(2), dst)
    with pytest.raises(readers.DatasetError, match="holds another dataset"):
        readers.open(share, cache=dst)


def test_a_file_that_is_cached_under_its_digest_is_not_fetched_again(share, dst, tmp_path, monkeypatch):
    labels(readers.open(share, cache=dst))
    flip(next(dst.glob("*/train/image-00002.bin")), 5)
    size, fetched, copy = sum(cached(dst).values()), [], caching.Cache._copy
    monkeypatch.setattr(
        caching.Cache, "_copy", lambda self, entry, path: fetched.append(entry.path) or copy(self, entry, path)
    )
    relabelled = [sample | {"label": 99} if sample["label"] == 0 else sample for sample in numbered(40, 16)]
    converted(relabelled, share, shard_size=8000, overwrite=True)
    assert labels(readers.open(share, cache=dst, cache_limit=size + 10_000)) == [99, *range(1, 40)]
    assert sorted(fetched) == ["train/00000.digests", "train/image-00002.bin", "train/label-00000.bin"]
    assert len(list(dst.glob("*/train/image-*"))) == 8


@pytest.mark.parametrize("limit", [5000, 10**9])
def test_the_folder_is_not_walked_for_each_file(src, dst, monkeypatch, limit):
    converted(numbered(30), src, shard_size=1)
    looked_at, sizes_in = [], cache_room._sizes_in
    monkeypatch.setattr(cache_room, "_sizes_in", lambda path: looked_at.extend(seen := sizes_in(path)) or seen)
    assert labels(readers.open(src, cache=dst, cache_limit=limit)) == list(range(30))
    sizes = {path.stat().st_ino: path.stat().st_size for path in dst.glob("*/train/*")}  # equal files are linked
    assert sum(sizes.values()) <= limit and len(looked_at) < 5 * len(snapshot(src))


def test_severalthat_share_a_folder_share_its_limit(share, dst):
    several = [readers.open(share, cache=dst, cache_limit=20_000) for _ in range(4)]
    assert [several[n // 10][n]["label"] for n in (0, 10, 20, 30, 9, 19, 29, 39)] == [0, 10, 20, 30, 9, 19, 29, 39]
    assert 10_000 < sum(cached(dst).values()) <= 20_000
