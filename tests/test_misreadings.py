"""Small sources that are easy to read wrongly, each with its right value."""

import json

import numpy as np
import pytest

from tests.array_files import save
from tests.support import SAMPLES, assert_same, encode, load, need, pixels, refusal, write
from tests.test_packed import datum, environment
from tests.test_table_layouts import FILES, KINDS, LABELS, NAMES, PICTURES, parquet, rows

X, Y = np.stack([pixels(n) for n in range(12)]), np.arange(12) % 3


def with_table(src, header, *columns):
    return write(src, PICTURES | {"table.csv": rows(f"file,{header}", FILES, *columns)})


def test_two_columns_that_name_the_files_and_disagree_are_a_doubt(src):
    write(src, {"0.png": None, "1.png": None, "2.png": None, "t.csv": rows("a,b,label", "201", "120", "xyz")})
    assert "they disagree" in load(src).warnings
    assert load(src, reading=2).labels() == {"0.png": "z", "1.png": "x", "2.png": "y"}


@pytest.mark.parametrize(
    ("column", "cells", "value"),
    [
        ("version", ["5.0.1"] * 9, "5.0.1"),
        ("serial", range(100, 109), 100),
        ("checked", [True, False, True] * 3, True),
        ("point", ["[1. 2. 3.]"] * 9, [1, 2, 3]),
        ("size", ['"(4, 5)"'] * 9, [4, 5]),
    ],
)
def test_a_lone_column_need_not_be_the_label(src, column, cells, value):
    data = load(with_table(src, column, cells))
    assert list(data["train"]) == ["image", column, "key"] and not data.warnings
    assert np.asarray(data["train"][column][0]).tolist() == value


def test_a_class_may_be_called_null(src):
    assert list(load(with_table(src, "label", ["null", "one", "two"] * 3)).labels().values())[:2] == ["null", "one"]


def test_labels_that_numpy_wrote_with_exponents_are_ids(src):
    data = load(with_table(src, "label", [f"{n:.18e}" for n in (0, 12, 3) * 3]))
    assert data["train"]["label"][:3] == [0, 12, 3] and data.datasets["train"].schema["label"].kind == "label"


def test_a_split_column_of_codes_is_a_field_until_its_reading_is_taken(src):
    codes = [0] * 4 + [1] * 3 + [2] * 2
    data = load(with_table(src, "split,label,age", codes, KINDS, range(9)))
    assert list(data["train"]) == ["image", "split", "age", "label", "key"] and data["train"]["split"] == codes
    assert {name: len(own["key"]) for name, own in load(src, reading=2).items()} == {"train": 4, "val": 3, "test": 2}


def test_splits_that_are_nearly_one_get_a_warning(src):
    assert "'train.'" in load(with_table(src, "split", ["train"] * 7 + ["train.", "test"])).warnings


@pytest.mark.parametrize("name", ["labels.txt", "labels.json"])
def test_an_empty_table_is_said_to_be_empty(src, name):
    assert "it is empty" in load(write(src, PICTURES | {name: ""})).warnings


def test_a_row_too_few_for_arrays_is_never_silent(src):
    save(src / "each", {f"{name}.npy": X[0] for name in NAMES} | {"labels.csv": rows("id,label", NAMES[:8], KINDS[:8])})
    assert "'p8.npy': it has no row" in refusal(src / "each")
    save(src / "stack", {"images.npy": X[:9], "labels.csv": rows("label", KINDS[:8])})
    assert "8 rows for 9 samples" in load(src / "stack").warnings


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "2 elk\n0 yak\n1 gnu\n"),
        ("a.csv", "id,name\n0,yak\n1,gnu\n2,elk\n"),
        ("a.csv", 'sep=;\nHerds;\n# of 2020\n"name";"id"\n"elk";"2.0"\n"gnu";"1.0"\n"yak";"0.0"\n;\n'),
        ("a.csv", 'class\n"yak"\n"gnu"\n"elk"\n'),
        ("a.tsv", "1\tyak\n2\tgnu\n3\telk\n"),
    ],
)
def test_a_list_of_classes_may_be_a_table(src, tmp_path, name, text):
    data = load(with_table(src, "label", [2, 1, 0] * 3), classes=str(write(tmp_path, {name: text}) / name))
    assert data.labels() == LABELS and data.datasets["train"].classes == ["yak", "gnu", "elk"]


YOLO = {"images/a.png": None, "labels/a.txt": "1 0.5 0.5 0.25 0.25\n0 0.5 0.5 0.5 0.5\n"}


@pytest.mark.parametrize(
    ("text", "classes"), [("nc: 2\rnames:\r  0: elk\r  1: gnu\r", ("elk", "gnu")), ("path: here\ntask: detect\n", None)]
)
def test_only_the_names_in_a_yaml_file_are_classes(src, text, classes):
    assert load(write(src, YOLO | {"data.yaml": text})).datasets["train"].schema["box_labels"].classes == classes


def test_invalid_yaml_is_named(src):
    assert "data.yaml: it is not valid YAML" in refusal(write(src, YOLO | {"data.yaml": "names:\n\t0: elk\n"}))


def test_pixels_in_a_code_fence(src):
    lines = [",".join(map(str, [n, *row])) for n, row in enumerate(X[:2, :, :8, 0].reshape(2, 64))]
    header = "label," + ",".join(f"pixel{n}" for n in range(64))
    assert load(write(src, {"a.csv": "\n".join(["```csv", header, *lines, "```"])}))["train"]["label"] == [0, 1]


@pytest.mark.parametrize("form", ["{}", "// exported\n{}", "```json\n{}\n```\n"])
def test_coco_keeps_its_boxes_under_a_remark(src, form):
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 1, "name": "elk"}],
    }
    data = load(write(src, {"a.png": None, "annotations.json": form.format(json.dumps(document))}))
    assert data["train"]["boxes"][0].tolist() == [[1, 2, 3, 4]] and not data.warnings


@pytest.mark.parametrize(
    ("paths", "fields", "classes"),
    [
        (
            [f"{name[0]}/{name}/{n}.png" for name in ("abbey", "alley", "barn") for n in (1, 2)],
            ["image", "label", "key"],
            ["abbey", "alley", "barn"],
        ),
        (
            [f"{plane}/{n:04}.png" for plane in ("axial", "coronal", "sagittal") for n in range(4)],
            ["image", "coronal", "sagittal", "key"],
            None,
        ),
        ([f"{name}/{name}.png" for name in ("a1f3", "b277", "c9e0", "d411")], ["image", "key"], None),
    ],
    ids=["letters", "planes", "a folder each"],
)
def test_folders_that_are_no_classes(src, paths, fields, classes):
    data = load(write(src, paths))
    assert (list(data["train"]), data.datasets["train"].classes, data.warnings) == (fields, classes, "")


def test_previews_do_not_win_over_labelled_arrays(src):
    write(src, dict.fromkeys((f"previews/{n}.png" for n in range(100)), encode(X[0])))
    assert load(save(src, {"train.h5": {"images": X, "labels": Y}}))["train"]["labels"] == Y.tolist()


def test_a_parquet_file_for_each_class(src):
    data = load(write(src, {f"{name}.parquet": parquet({"image": [encode(X[0])] * 2}) for name in ("cat", "dog")}))
    assert (data["train"]["label"], data.datasets["train"].classes) == ([0, 0, 1, 1], ["cat", "dog"])


def test_splits_in_short_names_of_arrays(src):
    data = load(save(src, {"a.npz": {"Xtr": X[:9], "Ytr": Y[:9], "Xte": X[9:], "Yte": Y[9:]}}))
    assert_same(data["test"]["X"], list(X[9:]))
    assert data["train"]["Y"] == Y[:9].tolist()


@pytest.mark.parametrize("labels", [Y * 1.0, np.array(["elk", "gnu", "yak"])[Y]])
def test_words_and_whole_doubles_are_offered_as_labels(src, labels):
    assert "it is a class label" in load(save(src, {"a.npz": {"x": X, "y": labels}})).warnings
    assert load(src, reading=2)["train"]["y"] == Y.tolist()


def test_datums_may_be_rgb(src):
    environment(src, {b"a": datum(3, 2, 3, bytes([10] * 6 + [20] * 6 + [30] * 6), 7)})
    assert load(src, reading=2)["train"]["image"][0][0, 0].tolist() == [10, 20, 30]


def test_what_spark_and_hive_leave_behind(src):
    pa, pq = need("pyarrow"), need("pyarrow.parquet")
    pq.write_to_dataset(pa.table({"x": [1, 2, 3], "label": [5, None, 7]}), src, ["label"])
    write(src, {"_temporary/0/label=5/part-1.parquet": parquet({"x": [9]}), "_SUCCESS": ""})
    assert load(src, on_error="skip")["train"] == {"x": [1, 3], "label": [5, 7]}


def test_only_cifars_form_of_pickle_is_called_cifar(src):
    assert load(save(src, {"a.pkl": (X, Y)})).report.source_kind == "arrays"
    assert load(SAMPLES / "cifar-10-batches-py").report.source_kind == "cifar"


def test_the_sample_masks_convert_without_a_warning():
    data = load(SAMPLES / "segmentation")
    assert "mask" in data["train"] and not data.warnings
