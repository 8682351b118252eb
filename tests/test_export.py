"""--to images."""

import json

import numpy as np
import pytest

import convert
import readers
from tests.support import SAMPLES, converted, dsferry, encode, need, pixels, snapshot, stored_samples, write


class Named(list):
    classes = ("../up", "Cat", "cat", "", "con", "=SUM(A1)", "none")


def round_trip(dataset, folder, **options):
    """The warnings of exporting it, having checked that the folder converts back to the same dataset."""
    report = converted(dataset, folder, "images", verify=True)
    back = converted(folder, f"{folder}-back", strict=True, **options)
    assert convert.diff(dataset, back.destination).equal and not back.warnings
    assert {name: own.fingerprint for name, own in back.splits.items()} == {
        name: own.fingerprint for name, own in report.splits.items()
    }
    return report.warnings


def test_class_folders_come_back_as_they_were(dst, tmp_path):
    converted(SAMPLES / "images", dst, "webdataset")
    assert not round_trip(dst, tmp_path / "out")
    found = snapshot(tmp_path / "out")
    assert found.pop("dsferry.toml") and found == snapshot(SAMPLES / "images")


@pytest.mark.parametrize(
    ("source", "options"), [("segmentation", {}), ("detection", {}), ("images/val", {"split": "val=0.3", "shuffle": 1})]
)
def test_masks_boxes_and_carved_splits_come_back(dst, tmp_path, source, options):
    converted(SAMPLES / source, dst, **options)
    round_trip(dst, tmp_path / "out")
    assert readers.open(tmp_path / "out-back", "train").schema == readers.open(dst, "train").schema


def test_any_name_and_any_value_is_safe(dst, tmp_path):
    keys = [
        "../../escape.png",
        "/etc/x",
        "a.png",
        "A.png",
        "a-2.png",
        "",
        "..",
        "nul",
        "x" * 300,
        "a\n\0b",
        "é",
        "é",
        ".",
    ]
    texts = ["=cmd|' /C calc'!A0", "007", " padded ", "", "NA", 'a,"b"\n', "[1, 2]"]
    samples = [
        {
            "image": pixels(n),
            "caption": texts[n % 7],
            "weight": np.float32(n / 7),
            "odd": np.float16([np.nan, np.inf][n % 2]),
            "flag": n % 2 == 0,
            "points": np.ones((n % 3, 2), np.int8),
            "blob": bytes(n),
            "label": n % 7 if n > 4 else 1,
            "key": key,
        }
        for n, key in enumerate(keys)
    ]
    converted({"../train": Named(samples), "../Train": Named(samples[:2])}, dst)
    out = tmp_path / "deep/er/out"
    assert "ImageFolder" in round_trip(dst, out, store="pixels")[0]
    assert {path.name for path in tmp_path.glob("deep/*/*")} == {"out", "out-back"}
    paths = snapshot(out)
    assert len({path.casefold() for path in paths if path.endswith(".png")}) == 15
    assert all(path.count("/") == 2 for path in paths if path.endswith(".png"))
    rows = [json.loads(line) for line in (out / "_train/metadata.jsonl").read_text().splitlines()]
    assert [row["caption"] for row in rows[:7]] == texts


def test_torchvision_opens_it(src, tmp_path):
    folders = need("torchvision.datasets")
    samples = [{"image": pixels(n), "label": n % 11, "depth": np.zeros(3)} for n in range(12)]
    assert not converted(samples, tmp_path / "out", "images").warnings
    found = {label: np.asarray(image) for image, label in folders.ImageFolder(tmp_path / "out/train")}
    assert len(found) == 11 and all(np.array_equal(found[n], pixels(n)) for n in range(1, 11))


def test_it_replaces_nothing_and_needs_pictures(src, dst, tmp_path):
    converted([{"image": encode(pixels(0), "GIF"), "label": 0}], dst)
    before = snapshot(write(src, {"mine.txt": "x"}))
    assert (
        "replaces nothing" in dsferry("convert", dst, src, "--to=images", "--overwrite").err and snapshot(src) == before
    )
    assert (
        "passes over '.gif'"
        in dsferry("convert", dst, write(tmp_path / "out", {".dsferry/new/a": "x"}), "--to=images").err
    )
    assert sorted(snapshot(tmp_path / "out")) == ["dsferry.toml", "train/0/0.gif", "train/dsferry.jsonl"]
    assert (tmp_path / "out/train/0/0.gif").read_bytes() == stored_samples(dst)[0].image
    with pytest.raises(readers.DatasetError, match="needs a field of image files"):
        convert.convert([{"x": 0.5}], tmp_path / "none", "images")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("other", [np.float32(1.5), np.zeros(3, np.int32)])
def test_a_field_that_differs_between_splits_is_refused(dst, tmp_path, other):
    converted({"train": [{"image": pixels(0), "v": np.int32(1)}], "test": [{"image": pixels(1), "v": other}]}, dst)
    assert "array int32 in 'train' and" in dsferry("convert", dst, tmp_path / "out", "--to=images").err
    assert dsferry("convert", dst, tmp_path / "out", "--to=images", "--field=image").code == 0
    assert "is not empty" in dsferry("convert", dst, write(tmp_path / "b", {"train/.DS_Store": ""}), "--to=images").err
