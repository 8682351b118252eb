"""`dsferry diff`."""

import json

import numpy as np
import pytest

import convert
from convert.changes import pairing
from tests.support import converted, dsferry, flip, h5, pixels


class Named(list):
    def __init__(self, samples, classes):
        super().__init__(samples)
        self.classes = classes


def dataset(path, splits, classes=("cat", "dog"), to="memmap", keys=True):
    """Each sample is its key, its picture's seed and its class."""

    def sample(key, seed, name):
        return {"image": pixels(seed), "label": classes.index(name)} | ({"key": key} if keys else {})

    converted({split: Named([sample(*own) for own in rows], classes) for split, rows in splits.items()}, path, to)
    return path


OLD = {
    "train": [(key, seed, "cat") for seed, key in enumerate(["same", "gone", "edited", "fixed", "moved", "old name"])],
    "val": [("held", 9, "dog")],
}
NEW = {
    "val": [("moved", 4, "cat"), ("held", 9, "dog")],
    "train": [("fresh", 20, "ant"), ("same", 0, "cat"), ("edited", 21, "cat"), ("fixed", 3, "dog"), ("name", 5, "cat")],
}


@pytest.mark.parametrize("at_once", [1, 1000])
def test_each_kind_of_change(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(pairing, "_SORTED_AT_ONCE", at_once)
    a, b = dataset(tmp_path / "a", OLD), dataset(tmp_path / "b", NEW, ("ant", "cat", "dog"), "webdataset")
    result = dsferry("diff", a, b, "--json")
    found = json.loads(result.out)
    assert (result.code, found["equal"], set(found["counts"].values())) == (1, False, {1})
    assert [tuple(change.values()) for change in found["samples"]] == [
        ("added", "train", 0, "fresh", None, None),
        ("removed", "train", 1, "gone", None, None),
        ("changed", "train", 2, "edited", None, None),
        ("relabelled", "train", 3, "fixed", "cat", "dog"),
        ("moved", "val", 0, "moved", "train", "val"),
        ("renamed", "train", 4, "name", "old name", "name"),
    ]
    assert found["classes"] == ["'label': 1 class added: 'ant'", "'label': 2 classes with another id: 'cat', 'dog'"]
    assert "DIFFERENT: 1 added, 1 removed, 1 changed, 1 relabelled, 1 moved, 1 renamed." in dsferry("diff", a, b).out


def test_without_keys_an_edit_is_a_removal_and_an_addition(tmp_path):
    a, b = dataset(tmp_path / "a", OLD, keys=False), dataset(tmp_path / "b", NEW, ("cat", "dog", "ant"), keys=False)
    assert list(convert.diff(a, b).counts.values()) == [2, 2, 0, 1, 1, 0]


def test_format_and_order_are_no_difference_and_pictures_are_not_read(to, tmp_path):
    a, b = dataset(tmp_path / "a", OLD), tmp_path / "b"
    converted(a, b, to, shard_size=600)
    converted(a, tmp_path / "shuffled", shuffle=1)
    (a / "train/image-00000.bin").unlink()
    assert dsferry("diff", a, b)[:2] == (0, "Equal.\n")
    assert dsferry("diff", b, tmp_path / "shuffled")[:2] == (0, "Equal, but for the order of the samples.\n")


def test_equal_ids_that_mean_other_classes_differ(tmp_path):
    a = dataset(tmp_path / "a", {"train": [("x", 0, "cat")]})
    b = dataset(tmp_path / "b", {"train": [("x", 0, "dog")]}, ("dog", "cat"))
    assert convert.diff(a, b).counts["relabelled"] == 1


def test_copies_are_counted_and_fields_are_compared(tmp_path):
    converted([{"x": np.int32(1), "note": "a"}] * 3, tmp_path / "a")
    converted({"train": [{"x": np.int32(1)}] * 5, "test": [{"x": 0.5}]}, tmp_path / "b")
    converted([{"x": np.uint32(1)}] * 5, tmp_path / "c")
    found = convert.diff(tmp_path / "a", tmp_path / "b")
    assert (found.counts["added"], found.counts["removed"]) == (3, 0)
    assert found.schema == ["the split 'test' was added", "in 'train', the field 'note' was removed"]
    assert "'x' was array int32, and is array uint32" in dsferry("diff", tmp_path / "a", tmp_path / "c").out


def test_damage_and_other_folders_are_errors(tmp_path):
    a, b = dataset(tmp_path / "a", OLD), dataset(tmp_path / "b", OLD)
    flip(b / "train/00000.digests", 3)
    assert dsferry("diff", a, b).code == 2 and "not a converted dataset" in dsferry("diff", a, tmp_path).err


def test_naming_the_ids_of_an_array_changes_no_sample(tmp_path):
    arrays = {"x": np.arange(12.0).reshape(3, 4), "labels": np.array([0, 1, 1])}
    for name, extra in (("bare", {}), ("named", {"class_names": np.array([b"clear", b"lesion"])})):
        converted(h5(tmp_path / "scan.h5", arrays | extra), tmp_path / name, sample_axis="none")
    changes = convert.diff(tmp_path / "bare", tmp_path / "named")
    assert changes.classes == ["'labels': 2 classes added: 'clear', 'lesion'"] and not any(changes.counts.values())
