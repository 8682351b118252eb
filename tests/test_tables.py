import json

import pytest

from tests.support import load, refusal, write

IMAGES = ["images/007.png", "images/7.png", "images/café 1.png"]
EXPECTED = dict(zip(IMAGES, ["dog", "sea lion", "dog"], strict=True))
CSV = "file,label\n007.png,dog\n7.png,sea lion\ncafé 1.png,dog\n"
LINES = [{"file_name": name, "label": label} for name, label in EXPECTED.items()]
FORMS = {
    "plain": CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",", " "),
    "padded": CSV.replace(",", " , "),
    "quoted": "".join('"{}","{}"\n'.format(*line.split(",")) for line in CSV.splitlines()),
    "crlf and bom": "\ufeff" + CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CSV.encode("utf-16-be"),
    "windows-1252": CSV.encode("cp1252"),
    "decomposed": CSV.replace("é", "e\u0301"),
    "no header": CSV.partition("\n")[2],
    "titles and blanks": "sep=,\nMy labels,\nexported,today\n,\n\n" + CSV.replace("\n7", "\n\n,\n7") + ",\n",
    "title and no header": "My labels\n" + CSV.partition("\n")[2],
    "repeated header": CSV.replace("\n7", "\nfile,label\n7"),
    "no extensions": CSV.replace(".png", ""),
    "windows paths": CSV.replace("\n", "\nC:\\old\\images\\", 3),
    "upper case": CSV.replace(".png", ".PNG"),
    "label first": "class,image\ndog,007.png\nsea lion,7.png\ndog,café 1.png\n",
    "pandas index": ",file,label\n0,007.png,dog\n1,7.png,sea lion\n2,café 1.png,dog\n",
    "trailing delimiters": CSV.replace("\n", ",,\n"),
    "markdown fence": f"```csv\n{CSV}```\n",
    "nul padding": CSV.replace("dog", "dog\0", 1),
    "json lines": "\n".join(map(json.dumps, LINES)) + "\n\n",
    "json in a fence": f"```json\n{json.dumps(LINES)}\n```\n",
    "no-break space": CSV.replace("é 1", "é\xa01"),
    "json padded": json.dumps(LINES).replace('"dog"', '" dog "', 1),
    "json list": json.dumps(LINES, indent=1),
    "json object": json.dumps(EXPECTED),
}


def folder(src, table, name="labels.csv", images=IMAGES):
    return write(src, dict.fromkeys(images) | {name: table})


@pytest.mark.parametrize("form", FORMS)
def test_a_table_however_it_was_saved(src, form):
    data = load(folder(src, FORMS[form]))
    assert data.labels() == EXPECTED and list(data["train"]) == ["image", "label", "key"]


def test_columns_become_fields(src):
    rows = [
        "file;target;caption;score;code;ok;box",
        '007;5;"two\nlines";1,5;007;TRUE;[1, 2]',
        "7;-1.0;12;2;12;false;[3, 4]",
        'café 1;5;"say ""hi""";0,25;3;true;[5, 6]',
    ]
    data = load(folder(src, "\n".join(rows)))["train"]
    assert (data["label"], data["caption"], data["score"]) == (
        [5, -1, 5],
        ["two\nlines", "12", 'say "hi"'],
        [1.5, 2, 0.25],
    )
    assert (data["code"], data["ok"], data["box"][2].tolist()) == (["007", "12", "3"], [True, False, True], [5, 6])


def test_captions_and_ratings_are_not_labels(src):
    table = "file_name,text,rating\n1.png,a green toy,5\n2.png,a red toy,3\n"
    assert list(load(folder(src, table, "metadata.csv", ["1.png", "2.png"]))["train"]) == [
        "image",
        "text",
        "rating",
        "key",
    ]


def test_multi_hot(src):
    folder(src, "id,dog,cat\n1,1,0\n2,1,1\n", images=["1.png", "2.png"])
    data = load(src)
    assert [row.tolist() for row in data["train"]["label"]] == [[1, 0], [1, 1]] and data.datasets["train"].classes == [
        "dog",
        "cat",
    ]
    assert load(src, label_column="cat")["train"]["label"] == [0, 1]


def test_ids_with_their_names(src):
    data = load(folder(src, "file,class_id,class_name\n1,1,ant\n2,0,zebra\n", images=["1.png", "2.png"]))
    assert data["train"]["label"] == [1, 0] and data.datasets["train"].classes == ["zebra", "ant"]


def test_two_possible_labels_need_a_flag(src):
    folder(src, "file,colour,shape\n1,red,disc\n2,red,ring\n", images=["1.png", "2.png"])
    assert "--label-column" in refusal(src)
    assert "'colour', 'shape'" in refusal(src, label_column="size")
    assert load(src, label_column="shape").labels() == {"1.png": "disc", "2.png": "ring"}
    assert "label" not in load(src, label_column="none")["train"]


@pytest.mark.parametrize(
    ("table", "bad"),
    [
        ("file,label\n1,4\n2,5\n", {"3.png": "no row"}),
        ("9,4\n1,4\n2,5\n3,5\n", {"9": "line 1 of 'labels.csv' names no image"}),
        ("file,label\n1,4\n2,5\n03,5\n", {"3.png": "no row", "03": "names no image"}),
        ("file,label\n1,4\n2,5\n3,\n", {"3.png": "empty"}),
        ("file,label\n1,4\n2,5\n3,NA\n", {"3.png": "empty"}),
        ("file,label\n1,4\n2,5\n3,5\n3,4\n", {"3.png": "disagrees"}),
        ("file,label\n1,4\n2,5\n3,5,6\n", {"3.png": "more cells"}),
    ],
)
def test_rows_and_images_that_do_not_pair_are_bad_samples(src, table, bad):
    folder(src, table, images=["1.png", "2.png", "3.png"])
    assert next(iter(bad.values())) in refusal(src)
    data = load(src, on_error="skip")
    assert data["train"]["label"][:2] == [4, 5]
    assert {item.key: bad[item.key] in item.reason for item in data.report.skipped} == dict.fromkeys(bad, True)


def test_tables_that_cannot_be_used_are_never_passed_over(src):
    images = ["1.png", "2.png"]
    assert "none of its cells names an image" in refusal(folder(src, "file,label\nx,cat\n", images=images))
    assert "no rows below its header" in refusal(folder(src, "file,label\n", images=images))
    assert "it is empty" in refusal(folder(src, "\n", images=images))
    assert "line 3" in refusal(folder(src, 'file,label\n1,cat\n2,"dog\n', images=images))
    assert "line 2" in refusal(folder(src, '{"file": "1.png", "label": 1}\n{"file": oops}\n', images=images))
    assert list(load(src, labels="none")["train"]) == ["image", "key"]
    (src / "labels.csv").unlink()
    assert "labels.xlsx: it is cut short" in refusal(write(src, {"labels.xlsx": b"PK\x03\x04" + bytes(40)}))


def test_rival_tables_need_a_flag(src, tmp_path):
    write(folder(src, "1,a\n2,b\n", "one.csv", ["1.png", "2.png"]), {"two.csv": "1,b\n2,a\n"})
    assert "--labels" in refusal(src)
    assert load(src, labels="two.csv")["train"]["label"] == [1, 0]
    assert load(src, labels=write(tmp_path, {"far.txt": "1 7\n2 8\n"}) / "far.txt")["train"]["label"] == [7, 8]


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "id,label\n1,b\n2,a\n", "test.csv": "id\n3\n", "sample_submission.csv": "id,label\n3,a\n"},
        {"labels.csv": "id,label,split\n1,b,train\n2,a,Train\n3,,test\n"},
        {"labels.csv": "id,label\n1,b\n2,a\n", "train.txt": "1\n2\n", "test.txt": "3\n"},
    ],
)
def test_tables_give_the_splits(src, tables):
    data = load(write(src, dict.fromkeys(["images/1.png", "images/2.png", "images/3.png"]) | tables))
    assert data.labels() == {"images/1.png": "b", "images/2.png": "a"}
    assert (list(data["test"]), data["test"]["key"]) == (["image", "key"], ["images/3.png"])


def test_each_split_has_its_own_table_and_the_same_names(src):
    write(src, {"train/1.png": None, "train/2.png": None, "val/1.png": None})
    data = load(
        write(src, {"train/metadata.csv": "file_name,label\n1.png,b\n2.png,a\n", "validation.csv": "1.png,b\n"})
    )
    assert (data["train"]["label"], data["val"]["label"]) == ([1, 0], [1])


def test_a_name_in_two_folders_needs_its_folder(src):
    images = ["x/1.png", "y/1.png"]
    assert "Give its folder" in refusal(folder(src, "1.png,5\n", images=images))
    assert load(folder(src, "y/1.png,5\nx/1.png,6\n", images=images))["train"]["label"] == [6, 5]


PAIR = ["images/1.png", "images/2.png"]


def test_a_path_in_the_last_column(src):
    data = load(folder(src, "label,path\ndog,images/1.png\ncat,images/2.png\n", images=PAIR))
    assert data["train"]["label"] == [1, 0]


@pytest.mark.parametrize(
    "tables",
    [
        {"list_attr.txt": "2\nBald Male\n1.png -1  1\n2.png  1 -1\n", "list_eval_partition.txt": "1.png 0\n2.png 1\n"},
        {"attr.csv": "id,Bald,Male\n1.png,-1,1\n2.png,1,-1\n", "eval.csv": "id,partition\n1.png,0\n2.png,1\n"},
    ],
)
def test_tables_with_different_columns_are_all_used(src, tables):
    data = load(write(src, dict.fromkeys(PAIR) | tables))
    assert list(data) == ["train"] and "label" not in data["train"] and "'partition'" in data.warnings
    assert [data["train"][name] for name in ("Bald", "Male", "partition")] == [[-1, 1], [1, -1], [0, 1]]


def test_a_beaten_table_gets_a_warning(src):
    data = load(write(folder(src, "id,label\n1,4\n2,5\n", images=PAIR), {"old.csv": "id,label\n1,5\n2,5\n"}))
    assert data["train"]["label"] == [4, 5] and "'old.csv' was not used" in data.warnings


def test_a_split_column_divides_a_split_folder(src):
    data = load(
        folder(src, "id,label,split\n1,4,train\n2,5,val\n", images=["train/1.png", "train/2.png", "test/3.png"])
    )
    assert [data[split]["key"] for split in ("train", "val", "test")] == [
        ["train/1.png"],
        ["train/2.png"],
        ["test/3.png"],
    ]


def test_a_trainval_list_beside_a_test_list(src):
    data = load(write(src, dict.fromkeys(PAIR) | {"train_val_list.txt": "2.png\n", "test_list.txt": "1.png\n"}))
    assert (data["train"]["key"], data["test"]["key"]) == (PAIR[1:], PAIR[:1])


def test_nested_numbers_stay_numbers(src):
    objects = {"bbox": [[1.5, 2]], "name": "7", "crowd": None}
    data = load(folder(src, json.dumps({"file_name": "1.png", "objects": objects}), "metadata.jsonl", ["1.png"]))
    assert json.loads(data["train"]["objects"][0]) == objects


def test_only_a_column_named_like_a_label_overrides_class_folders(src):
    images = ["cat/1.png", "dog/2.png"]
    data = load(folder(src, "file,photographer\n1,bo\n2,al\n", images=images))
    assert list(data.labels().values()) == ["cat", "dog"] and data["train"]["photographer"] == ["bo", "al"]
    assert list(load(src, label_column="photographer").labels().values()) == ["bo", "al"]
    assert list(load(folder(src, "who,classname,img\np,b,1\nq,a,2\n", images=images)).labels().values()) == ["b", "a"]


def test_several_captions_for_an_image(src):
    data = load(folder(src, "image,caption\n1.png,it runs\n1.png,it sits\n2.png,a dog\n", "captions.txt", PAIR))
    assert list(map(json.loads, data["train"]["caption"])) == [["it runs", "it sits"], ["a dog"]]


def test_a_blank_number_is_nan(src):
    data = load(folder(src, "id,label,age\n1,a,40\n2,b,\n", images=PAIR))
    assert data["train"]["age"] == pytest.approx([40, float("nan")], nan_ok=True) and "NaN" in data.warnings


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.25", "\u22123.5"], [1234.25, -3.5]),
        (["1.234,25", "-3,5"], [1234.25, -3.5]),
        (["1\xa0234,25", "2"], [1234.25, 2]),
        (["\uff11.\uff15", "inf"], [1.5, float("inf")]),
        (["1,234", "5.678"], ["1,234", "5.678"]),
        (["1 234", "5 678"], ["1 234", "5 678"]),
    ],
)
def test_numbers_are_read_only_where_they_have_one_meaning(src, cells, expected):
    table = "id;label;score\n1;a;{}\n2;b;{}\n".format(*cells)
    assert load(folder(src, table, images=PAIR))["train"]["score"] == expected


@pytest.mark.parametrize("twin", ["Dog", "dog.", "\uff44og"])
def test_classes_that_are_nearly_one_get_a_warning(src, twin):
    assert "kept apart" in load(folder(src, f"id,label\n1,dog\n2,{twin}\n", images=PAIR)).warnings


def test_an_empty_label_column_gets_a_warning(src):
    assert "no values in 'label'" in load(folder(src, "id,label,age\n1,,3\n2,,4\n", images=PAIR)).warnings


def test_a_label_before_a_path_with_only_a_space_between(src):
    data = load(folder(src, "cat images/1.png\ndog images/2.png\n", "labels.txt", ["images/1.png", "images/2.png"]))
    assert data.labels() == {"images/1.png": "cat", "images/2.png": "dog"}


@pytest.mark.parametrize(
    ("name", "row"), [("images.txt", "{n} {path}"), ("train.txt", "{path} {n}"), ("sizes.csv", "{path},{size}")]
)
def test_an_inventory_does_not_replace_class_folders(src, name, row):
    paths = [f"{kind}/{kind}{n}.png" for kind in ("cat", "dog") for n in range(3)]
    table = "".join(row.format(n=n + 1, path=path, size=900 + n % 4) + "\n" for n, path in enumerate(paths))
    data = load(write(write(src, paths), {name: table}))
    assert data.labels() == {path: path[:3] for path in paths} and "--label-column" in data.warnings


def test_numbers_in_a_table_are_those_of_numbered_folders(src):
    write(src, ["train/001/a.png", "train/002/b.png", "train/003/c.png", "test/x.png", "test/y.png"])
    data = load(write(src, {"test.csv": "file,label\nx.png,1\ny.png,2\n"}))
    assert data.labels("test") == {"test/x.png": "001", "test/y.png": "002"}


def test_a_comment_is_not_a_header(src):
    table = "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\na_1 1 1 1\nb_1 2 1 2\nc_1 3 2 1\n"
    data = load(write(write(src, ["a_1.png", "b_1.png", "c_1.png"]), {"list.txt": table}))
    assert "label" not in data["train"] and data["train"]["column_2"] == [1, 2, 3]


def test_class_names_without_a_header_override_the_folders(src):
    labels = {f"{2021 + n // 3}/{n}.png": name for n, name in enumerate(["cat", "dog", "bird"] * 2)}
    write(write(src, list(labels)), {"data.csv": "".join(f"{path},{name}\n" for path, name in labels.items())})
    assert load(src).labels() == labels
