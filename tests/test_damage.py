"""Verify finds every kind of damage in every format, and readers raise rather than return it."""

import json
import os

import numpy as np
import pytest

import convert
import readers
from tests.support import SAMPLES, assert_same, converted, dsferry, encode, flip, h5, numbered, pixels, write

SAMPLES_IN = numbered(12, 16)


@pytest.fixture
def files(to, dst):
    """The dataset's files; each shard holds four samples."""
    converted(SAMPLES_IN, dst, to, shard_size=4 * (3600 if to == "webdataset" else 900))
    found = sorted(path for path in dst.rglob("*") if path.is_file())
    assert sum(path.suffix == ".digests" for path in found) == 3
    return found


def reads_rightly(dst):
    """False if it raises. It must never give anything else."""
    try:
        batches = list(readers.Loader(readers.open(dst), 5, threads=0))
    except readers.DatasetError:
        return False
    for name in SAMPLES_IN[0]:
        assert_same([value for batch in batches for value in batch[name]], [sample[name] for sample in SAMPLES_IN])
    return True


def test_any_changed_byte(files, dst):
    rng = np.random.default_rng(0)
    for path in (path for path in files if "00001" in str(path.relative_to(dst)) or path.name == "manifest.json"):
        size = path.stat().st_size
        for offset in {0, size - 1, *rng.integers(0, size, 25).tolist()}:
            flip(path, offset)
            assert str(path.relative_to(dst)) in {problem.file for problem in convert.verify(dst).problems}, offset
            reads_rightly(dst)
            flip(path, offset)
    assert convert.verify(dst).ok and reads_rightly(dst)


def test_a_changed_value_is_named(files, dst):
    needle = SAMPLES_IN[6]["image"].tobytes()
    path = next(path for path in files if needle in path.read_bytes())
    flip(path, path.read_bytes().index(needle) + 100)
    result = dsferry("verify", dst, "--json")
    report = json.loads(result.out)
    assert (result.code, report["ok"], report["counts"]) == (
        1,
        False,
        {"different": 2, "missing": 0, "extra": 0, "unreadable": 0},
    )
    assert [report["problems"][1][key] for key in ("split", "index", "key", "field")] == [
        "train",
        6,
        "sample 6",
        "image",
    ]
    assert convert.verify(dst, SAMPLES_IN).counts == report["counts"]
    with pytest.raises(readers.DamagedError, match="'image' of sample 6 in 'train'"):
        readers.open(dst).read([1, 6, 11])
    with pytest.raises(readers.DamagedError):
        readers.open(dst, in_memory=True)
    assert readers.open(dst)[5]["label"] == 5 and readers.open(dst, check=False)[6]["image"].tobytes() != needle


@pytest.mark.parametrize("damage", ["half", "block", "empty", "longer", "missing"])
def test_a_cut_or_missing_file_even_while_it_is_mapped(files, dst, damage):
    for path in (path for path in files if "00001" in str(path.relative_to(dst))):
        whole, data = path.read_bytes(), readers.open(dst)
        data.read(range(12))
        sizes = {"half": len(whole) // 2, "block": (len(whole) - 1) // 512 * 512, "empty": 0, "longer": len(whole) + 1}
        path.unlink() if damage == "missing" else os.truncate(path, sizes[damage])
        with pytest.raises(readers.DamagedError, match=path.name):
            data.read(range(12))
        assert not reads_rightly(dst)
        problems = convert.verify(dst).problems
        assert {problem.kind for problem in problems} == {"missing" if damage == "missing" else "unreadable"}
        assert (problems[-1].index, problems[-1].count) == (4, 4)
        path.write_bytes(whole)


@pytest.mark.parametrize("with_side_files", [False, True])
def test_swapped_shards(files, dst, with_side_files):
    for path in files:
        name = str(path.relative_to(dst))
        if "00000" in name and (with_side_files or path.suffix not in (".digests", ".offsets", ".chunks")):
            other = dst / name.replace("00000", "00001")
            first, second = path.read_bytes(), other.read_bytes()
            path.write_bytes(second)
            other.write_bytes(first)
    named = {
        problem.index + n
        for problem in convert.verify(dst).problems
        if problem.index is not None
        for n in range(problem.count)
    }
    assert named == set(range(8)) and not reads_rightly(dst)


def test_compressed_chunks(dst):
    converted(SAMPLES_IN, dst, "hdf5", compression="gzip")
    offset, size = np.fromfile(dst / "train/00000.chunks", "<i8")[:2].tolist()
    for at in (offset, offset + 3, offset + size // 2):
        flip(dst / "train/00000.h5", at)
        assert any(problem.field == "image" for problem in convert.verify(dst).problems) and not reads_rightly(dst)
        flip(dst / "train/00000.h5", at)


def test_extra_files_and_a_cut_manifest(files, dst):
    write(dst, {"train/00009.tar": "x", ".DS_Store": "x"})
    assert [(problem.kind, problem.file) for problem in convert.verify(dst).problems] == [("extra", "train/00009.tar")]
    os.truncate(dst / "manifest.json", 300)
    result = dsferry("verify", dst)
    assert result.code == 1 and "unreadable: manifest.json" in result.out and not reads_rightly(dst)
    assert dsferry("verify", dst / "nowhere").code == 2


def findings(dst, source):
    return [(item.kind, item.split, item.index, item.key, item.field) for item in convert.verify(dst, source).problems]


def test_differences_from_the_source_are_told_apart(src, dst):
    converted(
        write(src, {f"{c}/{n}.png": None for c in "ab" for n in range(3)} | {"b/bad.png": b""}), dst, on_error="skip"
    )
    report = convert.verify(dst, src)
    assert report.ok and (report.samples, report.skipped) == (6, 1)
    (src / "a/1.png").unlink()
    write(src, {"b/0.png": encode(pixels(99)), "b/3.png": None, "b/4.png": b"junk"})
    assert sorted(findings(dst, src)) == [
        ("different", "train", 3, "b/0.png", "image"),
        ("extra", "train", 1, "a/1.png", None),
        ("missing", "train", 5, "b/3.png", None),
        ("unreadable", "train", 6, "b/4.png", None),
    ]
    assert "sample 3, key 'b/0.png', field 'image'" in dsferry("verify", dst, "--source", src).out


def test_differences_without_keys(src, dst):
    values = np.array([0.0, np.nan, 2.0])
    converted(h5(src / "a.h5", {"v": values}), dst)
    assert findings(dst, src) == []
    for arrays, expected in (
        ({"v": [-0.0, np.nan, 2.0]}, [("different", "train", 0, None, "v")]),
        ({"v": values[:2]}, [("extra", "train", 2, None, None)]),
        ({"v": [*values, 3]}, [("missing", "train", 3, None, None)]),
        ({"v": values, "w": values}, [("missing", "train", None, None, "w")]),
        ({"train/v": values, "test/v": values}, [("missing", "test", 0, None, None)]),
    ):
        assert findings(dst, h5(src / "a.h5", arrays)) == expected


def test_other_class_names_and_order(dst, tmp_path):
    converted(SAMPLES_IN, dst)
    assert "another order" in convert.verify(dst, SAMPLES_IN[::-1]).problems[0].detail
    converted(SAMPLES / "mri.h5", tmp_path / "mri")
    (tmp_path / "a.h5").write_bytes((SAMPLES / "mri.h5").read_bytes().replace(b"lesion", b"tumour"))
    assert "class names" in convert.verify(tmp_path / "mri", tmp_path / "a.h5").problems[-1].detail


def test_another_dtype_other_attributes_and_a_lost_list_of_skipped_samples(src, dst, tmp_path):
    converted(h5(src / "a.h5", {"v": [1, 2] * 9, "version": 1}), dst)
    assert (
        "uint8" in convert.verify(dst, h5(src / "a.h5", {"v": np.uint8([1, 2] * 9), "version": 1})).problems[0].detail
    )
    assert "attributes" in convert.verify(dst, h5(src / "a.h5", {"v": [1, 2] * 9, "version": 2})).problems[0].detail
    converted(write(tmp_path / "photos", {"a.png": None, "b.png": b""}), tmp_path / "out", on_error="skip")
    (tmp_path / "out/skipped.jsonl").unlink()
    assert convert.verify(tmp_path / "out", tmp_path / "photos").counts["missing"] == 1
