"""Tables as people upload them: which rows go with which samples, and what the columns are taken for."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.support import load, need, refusal, write

NAMES = [f"p{n}" for n in range(9)]
PICTURES = dict.fromkeys(f"images/{name}.png" for name in NAMES)
KINDS = ["elk", "gnu", "yak"] * 3
LABELS = dict(zip(PICTURES, KINDS, strict=True))


def rows(header, *columns, mark=","):
    lines = [mark.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "\n".join([header, *lines] if header else lines)


def workbook(*lines):
    book, file = need("openpyxl").Workbook(), io.BytesIO()
    for line in lines:
        book.active.append(line)
    book.save(file)
    return file.getvalue()


def parquet(columns):
    need("pyarrow.parquet").write_table(need("pyarrow").table(columns), file := io.BytesIO())
    return file.getvalue()


FILES = [f"{name}.png" for name in NAMES]
PAIRS = list(zip(FILES, KINDS, strict=True))
LABELLINGS = {
    "a workbook with a title": lambda: {"study.xlsx": workbook(["Herds"], [], ["file", "class"], *PAIRS)},
    "the number in the name": lambda: {"labels.csv": rows("id,label", range(8, -1, -1), KINDS[::-1])},
    "another extension": lambda: {"labels.csv": rows("file,label", [f"{n}.dcm" for n in NAMES], KINDS)},
    "colons": lambda: {"labels.txt": rows("", FILES, KINDS, mark=": ")},
    "a list for each class": lambda: {f"{kind}.txt": "\n".join(FILES[n::3]) for n, kind in enumerate(KINDS[:3])},
    "an object of lists": lambda: {"labels.json": json.dumps({k: FILES[n::3] for n, k in enumerate(KINDS[:3])})},
    "ids with their names": lambda: {
        "labels.json": json.dumps({"classes": KINDS[:3], "labels": {name: n % 3 for n, name in enumerate(NAMES)}})
    },
    "nested json lines": lambda: {
        "job.manifest": "\n".join(json.dumps({"ref": f"s3://b/{f}", "job": {"class-name": k}}) for f, k in PAIRS)
    },
    "nested xml": lambda: {
        "herds.xml": "<set><all>" + "".join(f'<one file="{f}" class="{k}"/>' for f, k in PAIRS) + "</all></set>"
    },
    "ids from another table": lambda: {
        "images.csv": rows("id,file", range(50, 59), FILES),
        "annotations.csv": rows("image_id,label", range(58, 49, -1), KINDS[::-1]),
    },
}


@pytest.mark.parametrize("name", LABELLINGS)
def test_labels_however_they_are_given(src, name):
    data = load(write(src, PICTURES | LABELLINGS[name]()))
    assert data.labels() == LABELS and not data.warnings


def test_a_parquet_file_can_be_the_table(src):
    write(src, PICTURES | {"metadata.parquet": parquet({"file_name": FILES, "label": KINDS})})
    assert load(src, from_="images").labels() == LABELS


def test_a_table_that_has_what_the_splits_leave_is_a_split(src):
    tables = {"train.txt": rows("", FILES[:6], KINDS[:6]), "holdout.txt": rows("", FILES[6:], KINDS[6:])}
    assert load(write(src, PICTURES | tables)).labels("holdout") == dict(list(LABELS.items())[6:])


@pytest.mark.parametrize("header", [",id,label", "id,image_id,label"])
def test_row_numbers_do_not_name_numbered_files(src, header):
    write(src, {"0.png": None, "1.png": None, "2.png": None, "t.csv": rows(header, range(3), [1, 2, 0], "abc")})
    assert load(src).labels() == {"0.png": "c", "1.png": "a", "2.png": "b"}


@pytest.mark.parametrize("table", ["id,label\n12,a\n7,b", "id,label\n00012,a\n00007,b"])
def test_ids_that_lost_or_gained_zeros(src, table):
    write(src, {"007.png": None, "012.png": None, "labels.csv": table})
    assert load(src).labels() == {"007.png": "b", "012.png": "a"}


@pytest.mark.parametrize(
    ("table", "field", "values"),
    [
        ("file,label,sex\np0,0.5,m\np1,2.25,f\np2,0.25,m", "label", [0.5, 2.25, 0.25]),
        ("file,sex,edema,mass\np0,m,1,0\np1,f,-1,1\np2,m,0,-1", "sex", ["m", "f", "m"]),
        ("file,months,male\np0,12,True\np1,70,False\np2,31,True", "male", [True, False, True]),
        ('file,caption\np0,"say "" hi "" , then"\np1,b c\np2,d', "caption", ['say " hi " , then', "b c", "d"]),
    ],
)
def test_a_column_that_is_no_class_stays_as_it_is(src, table, field, values):
    data = load(write(src, dict.fromkeys(FILES[:3]) | {"train.csv": table}))
    assert data["train"][field] == values and data.datasets["train"].classes is None


def test_a_table_of_patients_beats_their_folders(src):
    write(src, [f"{patient}/{n}.png" for patient in ("0040", "0041", "0042") for n in range(2)])
    data = load(write(src, {"labels.csv": "patient_id,diagnosis\n42,ill\n40,well\n41,ill"}))
    assert list(data.labels().values()) == ["well", "well", "ill", "ill", "ill", "ill"]


def test_a_log_is_not_joined_by_the_numbers_in_names(src):
    data = load(write(src, PICTURES | {"results.csv": rows("epoch,loss", range(9), [n / 8 for n in range(9)])}))
    assert list(data["train"]) == ["image", "key"] and "results.csv" in data.warnings


def test_labels_in_the_order_of_the_files_are_only_offered(src):
    write(src, dict.fromkeys(["1.png", "2.png", "10.png"]) | {"labels.txt": "a\na\nb\n"})
    assert "label" not in load(src)["train"]
    assert load(src, reading=2).labels() == {"1.png": "a", "2.png": "a", "10.png": "b"}


def test_a_submission_shows_the_target_and_the_test_split(src):
    train = rows("id,species,target", NAMES[:6], KINDS[:6], [0, 1, 1, 0, 1, 1])
    submission = rows("id,target", NAMES[6:], [0.5] * 3)
    data = load(write(src, PICTURES | {"train.csv": train, "sample_submission.csv": submission}))
    assert data["train"]["label"] == [0, 1, 1, 0, 1, 1] and not data.warnings
    assert data["test"].keys() == {"image", "key"} and data["test"]["key"] == list(PICTURES)[6:]


def test_flags_that_the_test_split_has_too_are_not_the_label(src):
    train = rows("id,eyes,blur,appeal", NAMES[:6], [0, 1] * 3, [0, 0, 1] * 2, range(40, 46))
    data = load(write(src, PICTURES | {"train.csv": train, "test.csv": rows("id,eyes,blur", NAMES[6:], "010", "110")}))
    assert list(data["train"]) == ["image", "eyes", "blur", "appeal", "key"]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("labels", ["\"['b', 'a']\"", "\"['c']\"", "[]"] * 3, [[1, 1, 0], [0, 0, 1], [0, 0, 0]]),
        ("tags", ["a b", "b c", "a c"] * 3, [[1, 1, 0], [0, 1, 1], [1, 0, 1]]),
    ],
)
def test_several_labels_in_a_cell_are_offered(src, header, cells, expected):
    write(src, PICTURES | {"train.csv": rows(f"file,{header}", NAMES, cells)})
    assert "--reading 2" in load(src).warnings
    data = load(src, reading=2)
    assert [row.tolist() for row in data["train"]["label"][:3]] == expected
    assert data.datasets["train"].classes == ["a", "b", "c"]


def test_a_class_that_denies_another_is_one_label(src):
    data = load(write(src, PICTURES | {"train.csv": rows("file,holds", NAMES, ["elk", "no elk", "elk"] * 3)}))
    assert data.datasets["train"].classes == ["elk", "no elk"] and not data.warnings


def test_transcriptions_are_offered_as_text(src):
    plates = [f"AB{n}X" for n in range(9)]
    assert "they are text" in load(write(src, PICTURES | {"train.csv": rows("file,plate", NAMES, plates)})).warnings
    assert load(src, reading=2)["train"]["plate"] == plates


def test_predictions_do_not_replace_class_folders(src):
    paths = [f"{kind}/{file}" for file, kind in PAIRS]
    write(write(src, paths), {"out.csv": rows("file,predicted_class", FILES, [*KINDS[:8], "elk"])})
    assert load(src).labels() == dict(zip(paths, KINDS, strict=True))


def test_a_row_that_names_several_pictures_is_one_sample(src):
    views = {view: [f"IMG/{view}_{n}.png" for n in range(3)] for view in ("mid", "port")}
    written = [[f"C:\\My runs\\{path}".replace("/", "\\") for path in paths[::-1]] for paths in views.values()]
    write(src, [*views["mid"], *views["port"]])
    data = load(write(src, {"log.csv": rows("mid,port,angle", *written, [0.5, -0.25, 0])}))["train"]
    assert data["angle"] == [0.5, -0.25, 0]
    for view, paths in views.items():
        pictures = [np.asarray(Image.open(src / path)).tolist() for path in paths[::-1]]
        assert [picture.tolist() for picture in data[view]] == pictures


def test_rival_tables_are_chosen_for_all_splits_together(src):
    for level, names in (("genus", KINDS), ("size", ["big", "big", "small"] * 3)):
        write(src, {f"{level}_train.txt": rows("", NAMES[:6], names[:6], mark=" ")})
        write(src, {f"{level}_test.txt": rows("", NAMES[6:], names[6:], mark=" ")})
    assert "--reading 2" in refusal(write(src, PICTURES))
    assert load(src, reading=2).datasets["train"].classes == ["big", "small"]


def test_run_lengths_stay_text_with_a_list_for_each_picture(src):
    table = "id,EncodedPixels\np0,1 3 20 2\np0,40 2\np1,\np2,5 5\n"
    data = load(write(src, dict.fromkeys(FILES[:3]) | {"train.csv": table}))
    assert list(map(json.loads, data["train"]["EncodedPixels"])) == [["1 3 20 2", "40 2"], [], ["5 5"]]
    assert not data.warnings


@pytest.mark.parametrize(("name", "text"), [("holdout.txt", "\n".join(FILES[:4])), ("labels.yaml", "p0: [elk]")])
def test_what_is_not_understood_is_not_passed_over_in_silence(src, name, text):
    assert repr(name) in load(write(src, PICTURES | {name: text})).warnings
