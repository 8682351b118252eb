"""Python sources, and the input flags that apply to any source."""

import io
import subprocess
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import convert
import readers
from tests.support import (
    DSFERRY,
    SAMPLES,
    assert_same,
    converted,
    dsferry,
    encode,
    load,
    need,
    numbered,
    pixels,
    refusal,
    write,
)


def test_a_torchvision_style_dataset_and_a_generator():
    torch = need("torch")

    class Pairs:
        classes = ("no", "yes")

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return Image.fromarray(pixels(index)), torch.tensor(index % 2)

    stream = (
        {"x": torch.ones(n, requires_grad=True), "amount": [1, 2.5][n], "note": "é", "raw": b"\0"} for n in range(2)
    )
    data = load({"train": Pairs(), "extra": stream})
    assert_same(data["train"]["image"], [pixels(n) for n in range(3)])
    assert data["train"]["label"] == [0, 1, 0] and data.datasets["train"].classes == ["no", "yes"]
    assert_same(data["extra"]["x"], [np.ones(0, np.float32), np.ones(1, np.float32)])
    assert (data["extra"]["amount"], data["extra"]["note"], data["extra"]["raw"]) == (
        [1.0, 2.5],
        ["é"] * 2,
        [b"\0"] * 2,
    )


def test_a_subset_is_a_source(dst):
    converted(SAMPLES / "images", dst)
    assert load(readers.open(dst, "val").subset([11, 0])).labels() == {
        "val/triangle/003.jpg": "triangle",
        "val/cross/000.jpg": "cross",
    }


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([{"a": 1}, {"b": 1}], "sample 1 of"),
        ([{"a": 1}, {"a": "x"}], "does not match"),
        ([{"a": None}], "no nulls"),
        ([{"a": object()}], "not a number"),
        ([{"a": 2**62 + 1}, {"a": 0.5}], "too large"),
        ([{"a": "\ud800"}, {"a": "ok"}], "not valid Unicode"),
        ([(1, 2, 3)], "dict of fields"),
        (iter([]), "no samples"),
        (({"a": 1 // n} for n in (1, 0)), "sample 1 of the Python source 'train' raised ZeroDivisionError"),
        (7, "not a path"),
    ],
)
def test_bad_python_sources(samples, words):
    assert words in refusal(samples)


def test_map_keeps_untouched_files_and_class_names(dst):
    def keep_discs(sample):
        return sample | {"area": sample["image"].shape[0] * sample["image"].shape[1]} if sample["label"] == 1 else None

    report = converted(SAMPLES / "images", dst, map=keep_discs, verify=True)
    data, first = readers.open(dst, "train"), SAMPLES / "images/train/disc/000.jpg"
    assert (len(data), report.dropped, data.classes) == (12, 32, ["cross", "disc", "triangle"])
    assert data.read([0], decode=False)["image"] == [first.read_bytes()] and data[0]["area"] == np.prod(
        Image.open(first).size
    )


def test_map_that_changes_one_late_image_in_place_and_the_labels(src):
    def change(sample):
        if sample["key"] == "b/57.png":
            sample["image"][:] = 9
        return sample | {"label": 1 - sample["label"]}

    data = load(write(src, [f"{'ab'[n // 30]}/{n:02d}.png" for n in range(60)]), map=change)
    assert_same(data["train"]["image"], [np.full((8, 10, 3), 9, np.uint8) if n == 57 else pixels(n) for n in range(60)])
    assert data["train"]["label"][0] == 1 and data.datasets["train"].classes is None


def test_map_by_name_runs_in_workers_and_is_never_imported_from_a_manifest(tmp_path, dst, monkeypatch):
    monkeypatch.chdir(
        write(
            tmp_path, {"my_steps.py": "def halve(s):\n    print('noise')\n    return s | {'image': s['image'][::2]}\n"}
        )
    )
    source = SAMPLES / "cifar-10-batches-py"
    assert dsferry("convert", source, dst, "--map", "my_steps:halve", "--workers", 2).code == 0
    assert readers.open(dst, "test")[0]["image"].shape == (16, 32, 3)
    assert "Pass --map again" in dsferry("verify", dst, "--source", source).err
    assert dsferry("verify", dst, "--source", source, "--map", "my_steps:halve").code == 0
    assert not convert.verify(dst, source, map=lambda sample: sample)


def test_an_error_in_map_is_never_skipped():
    assert "('sample 0'): --map raised KeyError" in refusal(
        numbered(3), map=lambda sample: sample["nope"], on_error="skip"
    )


def test_split_is_stratified_and_loses_nothing():
    samples = [{"label": n % 10 // 7, "key": str(n)} for n in range(200)]
    data = load(samples, split={"val": 0.2, "test": 0.1})
    assert {name: Counter(split["label"]) for name, split in data.items()} == {
        "train": {0: 98, 1: 42},
        "val": {0: 28, 1: 12},
        "test": {0: 14, 1: 6},
    }
    assert sorted(int(key) for split in data.values() for key in split["key"]) == list(range(200))
    assert load(samples, split=["val=0.2", "test=0.1"], to="lmdb")["val"] == data["val"]


def test_group_by_keeps_patients_whole():
    data = load(SAMPLES / "mri.h5", split="val=0.25", group_by=r"patient\d+")
    train, val = ({key.split(":")[0] for key in split["key"]} for split in data.values())
    assert (len(train), len(val), train & val) == (9, 3, set())
    by_field = load([{"x": n, "patient": n // 5} for n in range(20)], split="val=0.5", group_by="patient")
    assert not set(by_field["train"]["patient"]) & set(by_field["val"]["patient"])
    assert "too few groups" in refusal(SAMPLES / "mri.h5", split="val=0.25", group_by="patient")


def test_shuffle_moves_whole_samples(to):
    data = load(numbered(300), shuffle=5, to=to, shard_size=9000)["train"]
    assert sorted(data["label"]) == list(range(300)) != data["label"]
    assert data["key"] == [f"sample {n}" for n in data["label"]]
    assert_same(data["image"], [pixels(n, 8, 8) for n in data["label"]])


def test_field_picks_renames_and_types():
    data = load([{"a": "cat", "b": 1, "key": "k"}, {"a": "ant", "b": 2, "key": "l"}], field="label:label=a")
    assert data.labels() == {"k": "cat", "l": "ant"} and list(data["train"]) == ["label", "key"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "csv"}, "choose from memmap"),
        ({"compression": "gzip"}, "only with --to hdf5"),
        ({"to": "lmdb", "align": "record"}, "only with --to memmap"),
        ({"shard_size": "big"}, "not a size"),
        ({"split": "val=20"}, "NAME=FRACTION"),
        ({"group_by": "x"}, "needs --split"),
        ({"label_regex": r"\d+"}, "needs a group"),
        ({"workers": 0}, "at least 1"),
        ({"shuffle": True}, "--shuffle cannot be True"),
        ({"resise": 3}, "unknown option 'resise'"),
        ({"sample_axis": 0}, "does not apply"),
        ({"field": "image:label=image"}, "cannot be read as label"),
    ],
)
def test_no_option_is_accepted_and_ignored(options, words):
    assert words in refusal(SAMPLES / "images", **options)


def test_map_may_reuse_a_buffer():
    buffer = np.zeros(2)
    data = load(
        [{"x": np.full(2, n)} for n in range(200)], map=lambda sample: {"x": np.multiply(sample["x"], 2, out=buffer)}
    )
    assert [row[0] for row in data["train"]["x"]] == list(range(0, 400, 2))


def test_map_files_of_one_name_are_told_apart_and_edits_are_noticed(tmp_path, dst):
    for number in (1, 2):
        write(tmp_path, {f"{number}/prep.py": f"def f(sample): return {{'x': {number}}}"})
        assert load(numbered(1), map=f"{tmp_path}/{number}/prep.py:f")["train"]["x"] == [number]
    command = [*DSFERRY, "convert", SAMPLES / "mri.h5", dst, "--map", "steps:f"]
    write(tmp_path, {"steps.py": "import helper\ndef f(sample): return {'x': helper.X}"})
    codes = []
    for text in ("X = 1", "X = 1", "X = 22"):
        codes.append(subprocess.run(command, cwd=write(tmp_path, {"helper.py": text}), capture_output=True).returncode)
    assert codes == [0, 0, 2]


@pytest.mark.parametrize("code", ["raise SystemExit", "def f(sample): raise SystemExit(0)"])
def test_map_code_that_exits_is_a_failure(tmp_path, dst, code):
    write(tmp_path, {"script.py": code})
    result = dsferry("convert", SAMPLES / "images", dst, "--map", f"{tmp_path}/script.py:f")
    assert result.code == 2 and "--map" in result.err and "SystemExit" in result.err


@pytest.mark.parametrize(
    "code",
    [
        "from settings.values import X\ndef f(sample): return {'x': X}",
        "def f(sample):\n    from settings import values\n    return {'x': values.X}",
    ],
)
def test_a_change_to_a_constant_that_map_imports_is_noticed(tmp_path, dst, code):
    command = [*DSFERRY, "convert", SAMPLES / "mri.h5", dst, "--map", "steps:f"]
    write(tmp_path, {"steps.py": code, "settings/__init__.py": "", "settings/values.py": "from .inner import X"})
    codes = []
    for text in ("X = 1", "X = 1", "X = 22"):
        write(tmp_path, {"settings/inner.py": text})
        codes.append(subprocess.run(command, cwd=tmp_path, capture_output=True).returncode)
    assert codes == [0, 0, 2]


def test_group_by_may_name_a_field_that_is_not_kept():
    data = load(
        [{"x": n, "patient": n // 5} for n in range(20)], split={"val": 0.25}, group_by="patient", field=["x=x"]
    )
    assert list(data["val"]) == ["x"] and len(data["val"]["x"]) == 5 and len({x // 5 for x in data["val"]["x"]}) == 1


def test_channels_first_does_not_scramble_images_whose_channels_are_last():
    assert "--channels-first needs" in refusal(SAMPLES / "cifar-10-batches-py", channels_first=True)


@pytest.mark.parametrize("mode", [None, "RGBA", "L"])
def test_pil_images_of_mixed_modes_get_one(mode):
    pictures = [Image.fromarray(pixels(0, channels=channels)) for channels in ((), (3,), (4,))]
    data = load([(picture, 0) for picture in pictures], mode=mode)
    assert_same(data["train"]["image"], [np.asarray(picture.convert(mode or "RGB")) for picture in pictures])
    assert ("alpha" in data.warnings) == (mode is None)


def test_a_cut_pil_image_is_a_bad_sample():
    data = encode(pixels(0, 60, 60), "JPEG")

    def source():
        return [(Image.open(io.BytesIO(file)), n) for n, file in enumerate([data, data[:-900], data])]

    assert "sample 1" in refusal(source()) and load(source(), on_error="skip")["train"]["label"] == [0, 2]


@pytest.mark.parametrize("classes", [{"dog": 1, "cat": 0}, {1: "dog", 0: "cat"}])
def test_classes_may_be_a_dict(classes):
    source = type("Pets", (list,), {"classes": classes})(numbered(2))
    assert load(source).datasets["train"].classes == ["cat", "dog"]


def test_boxes_called_annotations_are_not_resized():
    sample = {"image": pixels(0, 20, 20), "annotations": np.arange(8).reshape(2, 4)}
    for data in (load([sample], resize=10), load(numbered(1), resize=10, map=lambda _: sample)):
        assert_same(data["train"]["annotations"], [sample["annotations"]])


@pytest.mark.parametrize("filled", [range(1, 40, 2), [0], [22]])
def test_an_empty_list_from_map_has_the_type_and_width_of_the_others(filled):
    def found(sample):
        ids = [sample["label"]] if sample["label"] in filled else []
        return {"ids": ids, "points": [[n, n + 1] for n in ids]}

    data = load([{"label": n} for n in range(40)], map=found)["train"]
    rows = [[n] if n in filled else [] for n in range(40)]
    assert_same(data["ids"], [np.array(own, np.int64) for own in rows])
    assert_same(data["points"], [np.array([[n, n + 1] for n in own], np.int64).reshape(-1, 2) for own in rows])
