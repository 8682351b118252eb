"""Patches of large volumes, read and checked block by block."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

import convert
import readers
from readers.storage.store import Store
from readers.transforms import CenterCrop, RandomCrop
from tests.support import assert_same, converted, dsferry, flip
from tests.transforming import dataset, first_batch

SHAPE = (2, 35, 61, 67)  # just over 1 MiB, and no whole number of blocks
CROP, MIDDLE = CenterCrop((9, 9, 9)), np.s_[..., 13:22, 26:35, 29:38]


def scans(count, shape=SHAPE, dtype=np.float32):
    volumes = [(np.random.default_rng(n).random(shape) * 200).astype(dtype) for n in range(count)]
    return [{"scan": volume, "label": n, "key": str(n)} for n, volume in enumerate(volumes)]


def patches(data, **options):
    return first_batch(data, CROP, **options)["scan"]


def middles(samples):
    return np.stack([sample["scan"][MIDDLE] for sample in samples])


def damage(dst, volume, place):
    """Change one number of a volume, wherever the format keeps it."""
    (path,) = (p for p in dst.rglob("*") if p.is_file() and volume.tobytes()[:64] in p.read_bytes())
    flip(path, path.read_bytes().index(volume.tobytes()[:64]) + 4 * int(np.ravel_multi_index(place, volume.shape)))
    return path


def test_the_side_file_is_as_specified(dst):
    volumes = [scans(1)[0]["scan"], np.ones((2, 9, 9, 9), np.float32)]
    converted([{"scan": volume} for volume in volumes], dst)
    data = volumes[0].tobytes()
    of_shape = xxh3_64_intdigest(struct.pack("<4Q", *SHAPE))
    digest = xxh3_64_intdigest(data) ^ of_shape
    blocks = [data[at : at + 4096].ljust(4096, b"\0") for at in range(0, len(data), 4096)]
    entries = [xxh3_64_intdigest(block) ^ digest ^ of_shape for block in blocks]
    assert np.fromfile(dst / "train/scan-00000.blocks", "<u8").tolist() == [*entries, 0, len(blocks), len(blocks)]
    assert_same(list(patches(readers.open(dst))), [volumes[0][MIDDLE], volumes[1]])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(SHAPE, "float32"), ((131, 97, 89), "uint8"), ((5, 6, 4501), "float64"), ((64, 64, 32, 4), "int16")],
)
def test_any_part_is_what_numpy_slices(either_path, dst, shape, dtype):
    samples = scans(2, shape, dtype)
    (volume,) = dataset(dst, samples).read_volumes(np.array([1]), "scan")
    assert not isinstance(volume, np.ndarray)
    ends = [st.sampled_from([0, size]) | st.integers(0, size) for size in shape]

    @settings(max_examples=40)
    @given(st.tuples(*(st.tuples(end, end).map(lambda pair: slice(*sorted(pair))) for end in ends)))
    def check(slices):
        assert_same(volume[slices], samples[1]["scan"][slices])

    check()


def test_damage_is_found_in_the_blocks_of_a_patch_and_the_others_are_not_read(either_path, to, dst):
    samples = scans(2)
    converted(samples, dst, to)
    damage(dst, samples[1]["scan"], (0, 2, 0, 0))
    assert_same(patches(readers.open(dst)), middles(samples))
    path = damage(dst, samples[1]["scan"], (1, 21, 34, 37))
    with pytest.raises(readers.DamagedError, match=f"{path.name}.*'scan' of sample 1"):
        patches(readers.open(dst))
    assert (patches(readers.open(dst, check=False)) != middles(samples)).sum() == 1


@pytest.mark.parametrize("place", ["an entry", "the index"])
def test_a_damaged_side_file_is_named_by_a_read_and_by_verify(either_path, dst, place):
    converted(scans(2), dst)
    path = dst / "train/scan-00000.blocks"
    block = 4 * int(np.ravel_multi_index((0, 17, 30, 33), SHAPE)) // 4096
    flip(path, 8 * block if place == "an entry" else path.stat().st_size - 16)
    with pytest.raises(readers.DamagedError, match=path.name):
        patches(readers.open(dst))
    result = dsferry("verify", dst)
    assert result.code == 1 and path.name in result.out + result.err


def test_volumes_that_vary_in_size_give_the_crops_of_whole_reads(to, dst, monkeypatch):
    samples = [{"scan": scans(1, (2, 35 + n, 61, 67 - n))[0]["scan"]} for n in range(3)]
    data = dataset(dst, [s | {"mask": (s["scan"][0] > 199).astype(np.int64)} for s in samples], to=to)
    data, crop = readers.concat([data.subset([2, 0]), data]), RandomCrop((40, 8, 8), 2, foreground=0.5)
    found = first_batch(data, crop)
    monkeypatch.setattr(type(data), "read_volumes", readers.SampleSource.read_volumes)
    whole = first_batch(data, crop)
    assert_same([found["scan"], found["mask"]], [whole["scan"], whole["mask"]])


def test_what_cannot_be_read_in_part_has_no_side_file(dst):
    samples = scans(1)
    assert_same(patches(dataset(dst, samples, to="hdf5", compression="gzip")), middles(samples))
    converted([{"image": np.zeros((800, 800, 3), np.uint8), "small": np.ones((9, 9, 9))}], dst / "../other")
    assert not list(dst.parent.rglob("*.blocks"))


def test_updates_copies_and_workers_keep_the_side_file(to, dst, tmp_path):
    samples = scans(4)
    converted(samples[:3], dst, to)
    samples[1]["label"] = 0
    convert.update(dst, samples[:3])
    convert.update(dst, samples)
    assert dsferry("stage", dst, tmp_path / "staged").code == dsferry("verify", dst).code == 0
    shards = Store(dst).manifest.splits[0].shards
    assert all(any(file.path.endswith(".blocks") for file in shard.files) for shard in shards)
    assert len(list(dst.rglob("*.blocks"))) == len(shards) > 1
    for data in (readers.open(tmp_path / "staged"), readers.open(dst, cache=tmp_path / "cache")):
        assert_same(patches(data), middles(samples))
    assert_same(patches(readers.open(dst, in_memory=True), processes=int(to == "memmap")), middles(samples))
