"""Which arrays are samples, fields, classes and splits, and the tables beside them."""

import pickle

import h5py
import numpy as np
import pytest

from tests.array_files import save
from tests.support import (
    assert_same,
    dsferry,
    h5,
    load,
    pixels,
    refusal,
    write,
)

X, Y = np.stack([pixels(n) for n in range(12)]), np.arange(12) % 3


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("layout", ["npy", "npz"])
@pytest.mark.parametrize("names", [("images", "masks"), ("imgs", "gts")])
def test_plural_names_do_not_cut_pictures_into_rows(src, names, layout, channels):
    pairs = [{names[0]: pixels(n, 16, 16, channels), names[1]: pixels(n, 16, 16, ()) % 3} for n in range(4)]
    for n, pair in enumerate(pairs):
        save(src, {f"{n:03}.npz": pair} if layout == "npz" else {f"{k}/{n:03}.npy": v for k, v in pair.items()})
    data = load(src)
    assert data.datasets["train"].schema[names[1]].kind == "mask"
    for name in names:
        assert_same(data["train"][name], [pair[name] for pair in pairs])


def test_folders_that_name_splits_are_not_classes(src):
    files = {f"coil_{s}/file{n}.h5": {"kspace": np.zeros((3, 8, 6 + n))} for s in ("train", "val") for n in range(2)}
    data = load(save(src, files))
    assert {split: list(fields) for split, fields in data.items()} == {s: ["kspace", "key"] for s in ("train", "val")}


def test_a_table_labels_the_samples_that_it_names(src):
    files = {f"train/{n % 2}/id{n:03}.npy": np.full((3, 20), n) for n in range(6)}
    rows = "id,target\n" + "".join(f"id{n:03},{n // 3}\n" for n in reversed(range(6)))
    data = load(save(src, files | {"train_labels.csv": rows}))
    assert data["train"]["label"] == [value[0, 0] // 3 for value in data["train"]["data"]] and not data.warnings
    data = load(save(src, {"train_labels.csv": "id,target\nother,1\n"}))
    assert "label" not in data["train"] and "did not use 'train_labels.csv'" in data.warnings


def test_a_table_labels_a_stack_in_order(src):
    save(src, {"images.npy": X[:3], "labels.csv": "label\ndog\ncat\ndog\n"})
    data = load(src)
    assert data["train"]["label"] == [1, 0, 1] and data.datasets["train"].classes == ["cat", "dog"]
    for rows in ("label\ndog\ncat\n", "row,label\n2,dog\n0,cat\n1,dog\n"):
        data = load(save(src, {"labels.csv": rows}))
        assert "label" not in data["train"] and "labels.csv" in data.warnings


def test_a_short_series_of_files_is_not_a_set_of_fields(src):
    files = {f"train/a{n}.npy": np.full((3, 20), n) for n in range(4)}
    assert "--sample-axis none" in refusal(save(src, files))
    save(src, {"train_labels.csv": "id,target\na0,5\na1,6\na2,7\na3.npy,8\n"})
    assert load(src).labels() == {"a0": 5, "a1": 6, "a2": 7, "a3": 8}


@pytest.mark.parametrize(
    "files",
    [
        {"all.h5": {"cat": X[:7], "dog": X[7:]}},
        {"all.h5": {"cat/images": X[:7], "dog/images": X[7:]}},
        {"pets_cat.h5": {"images": X[:7]}, "pets_dog.h5": {"images": X[7:]}},
        {"cat/part0.h5": {"images": X[:7]}, "dog/part0.h5": {"images": X[7:]}},
        {"cat.npy": X[:7].reshape(7, -1), "dog.npy": X[7:].reshape(5, -1)},
    ],
)
def test_one_stack_for_each_class(src, files):
    data = load(save(src, files))
    assert list(data.labels().values()) == ["cat"] * 7 + ["dog"] * 5
    assert_same(np.reshape(next(iter(data["train"].values())), X.shape), X)


@pytest.mark.parametrize("files", [{"all.h5": {"cat": X[:6], "dog": X[6:]}}, {"cat.npy": X[:6], "dog.npy": X[6:]}])
def test_equally_long_stacks_could_be_classes_or_fields(src, files):
    message = refusal(save(src, files))
    assert "--sample-axis 0 --label-regex '(.+):'" in message and "--field cat=cat --field dog=dog" in message
    data = load(src, sample_axis=0, label_regex="(.+):")
    assert list(data.labels().values()) == ["cat"] * 6 + ["dog"] * 6
    assert_same(data["train"]["data"], list(X))
    assert_same(load(src, field=["cat=cat", "dog=dog"])["train"]["dog"], list(X[6:]))


def test_episodes_may_have_groups_inside(src):
    for name, rows in (("demo_0", slice(5)), ("demo_1", slice(5, 12))):
        arrays = {f"{name}/rewards": Y[rows] / 2, f"{name}/obs/img": X[rows]}
        with h5py.File(src / "a.h5", "a") as file:
            file.update(arrays)
    data = load(src)["train"]
    assert_same([data["obs/img"], data["rewards"]], [list(X), list(Y / 2)])


def test_a_pickled_list_for_each_class(src):
    data = load(save(src, {"a.pkl": {"cat": list(X[:5]), "dog": list(X[5:])}}))
    assert_same(data["train"]["data"], list(X))
    assert list(data.labels().values()) == ["cat"] * 5 + ["dog"] * 7


def test_pickled_labels_beside_a_numpy_array(src):
    assert load(save(src, {"X.npy": X, "y.pkl": Y.tolist()}))["train"]["y"] == Y.tolist()


def test_an_old_pickle_is_said_to_be_one(src):
    assert "protocol 0 or 1" in refusal(write(src, {"a.pkl": pickle.dumps({"x": X}, 0)}))


def test_classes_in_the_names_of_files(src):
    data = load(save(src, {f"{name}_{n}.npy": X[n] for name in ("blues", "rock") for n in range(4)}))
    assert list(data.labels().values()) == ["blues"] * 4 + ["rock"] * 4


def test_arrays_that_are_named_as_picture_files_are_one_sample_each(src):
    data = load(save(src, {"a.pkl": {f"im{n}.jpg": X[n, 0, :, 0] / 2 for n in range(12)}}))
    assert_same(data["train"]["data"], list(X[:, 0, :, 0] / 2))


def test_views_of_one_sample_are_fields(src):
    assert list(load(h5(src / "a.h5", {"clean": X, "noisy": X // 2}))["train"]) == ["clean", "noisy"]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"level_2_{}_x.h5": {"x": X}, "level_2_{}_y.h5": {"y": Y.reshape(-1, 1, 1, 1)}}, ["x", "y"]),
        ({"k-{}-imgs.npz": {"arr_0": X}, "k-{}-labels.npz": {"arr_0": Y}}, ["imgs", "labels"]),
        ({"{}.npz": {"arr_0": X, "arr_1": Y}}, ["data", "label"]),
        ({"{}.npz": {"X": np.moveaxis(X, 0, -1), "y": Y[:, None]}}, ["X", "y"]),
        ({"{}.mat": {"X": np.moveaxis(X, 0, -1), "y": Y[None]}}, ["X", "y"]),
    ],
)
def test_samples_and_labels_apart_unnamed_or_along_the_last_axis(src, files, names):
    data = load(save(src, {name.format(s): arrays for name, arrays in files.items() for s in ("train", "test")}))
    for split in ("train", "test"):
        assert [(f.name, f.kind) for f in data.report.splits[split].fields] == [
            (names[0], "image"),
            (names[1], "label"),
        ]
        assert_same(data[split][names[0]], list(X))
        assert data[split][names[1]] == Y.tolist()


def test_the_last_axis_is_advised_where_nothing_settles_it(src, dst):
    h5(src / "a.mat", {"signal": np.arange(120.0).reshape(20, 6), "angle": np.ones((4, 6))})
    assert "--sample-axis -1" in refusal(src)
    assert_same(load(src, sample_axis=-1)["train"]["signal"], list(np.arange(120.0).reshape(20, 6).T))
    assert dsferry("convert", src, dst, "--sample-axis", "-1").code == 0


def test_a_scalar_is_never_the_main_array(src):
    assert load(h5(src / "a.h5", {"v": np.uint8([1, 2]), "version": 1}))["train"] == {"v": [1, 2]}


@pytest.mark.parametrize(
    "name, table",
    [
        ("labels.csv", "My scans\r\n\r\nfile;class\r\nb.h5;dog\r\nc.h5;dog\r\na.h5;cat\r\n".encode("utf-16")),
        ("labels.txt", "b dog\nc dog\na cat\n"),
        (
            "metadata.jsonl",
            "".join(f'{{"id": "{n}", "label": "{c}"}}\n' for n, c in zip("abc", ["cat", "dog", "dog"], strict=True)),
        ),
    ],
)
def test_tables_beside_arrays_are_read_as_those_beside_images_are(src, name, table):
    write(save(src, {f"scans/{n}.h5": {"scan": np.ones((3, 20))} for n in "abc"}), {name: table})
    data = load(src)
    assert data.labels() == {"scans/a": "cat", "scans/b": "dog", "scans/c": "dog"} and not data.warnings
    assert data.datasets["train"].classes == ["cat", "dog"]


def test_flags_name_the_table_of_arrays_and_its_column(src, tmp_path):
    save(src, {"all.h5": {"images": X[:3]}})
    table = write(tmp_path, {"study.csv": "site,grade,label\nnorth,4,0\nsouth,2,1\nnorth,3,0\n"}) / "study.csv"
    assert load(src, labels=table)["train"]["label"] == [0, 1, 0]
    data = load(src, labels=table, label_column="grade", field=["x=images", "y=label"])
    assert data["train"]["y"] == [4, 2, 3] and "'site'" in data.warnings
    assert "--label-column" in refusal(src, labels=table, label_column="nope")
    for text in ("7\n5\n7\n", "sep=;\nLabels, final\n\nlabel;age\n7;1,5\n5;2,5\n7;3,5\n", "grade\n7\n5\n7"):
        table.write_text(text)
        assert load(src, labels=table)["train"]["label"] == [7, 5, 7]
    table.write_bytes(b"label\nr&d;\nV\xf6gel\ncat\n")
    data = load(src, labels=table)
    assert data.datasets["train"].classes == ["Vögel", "cat", "r&d;"] and "Windows-1252" in data.warnings
    for text, cause in {"7\n5\n7\n1\n": "4 rows for 3 samples", "label\n7\n5\n": "2 rows for 3 samples"}.items():
        table.write_text(text)
        assert cause in refusal(src, labels=table)


@pytest.mark.parametrize(
    "rows, cause",
    [
        ("a,0\nb,1\n", "'c.h5': it has no row"),
        ("a,0\nb,1\nc,1\nd,0\n", "line 5 of 'labels.csv' names no"),
        ("a,0\nb,1\nc,1\na,1\n", "line 5 of 'labels.csv' disagrees"),
    ],
)
def test_a_table_that_does_not_fit_the_arrays_says_why(src, rows, cause):
    save(src, {f"{n}.h5": {"scan": np.ones((3, 20))} for n in "abc"} | {"labels.csv": f"id,label\n{rows}"})
    assert cause in refusal(src, labels=src / "labels.csv") and cause in refusal(src, sample_axis="none")
    assert load(src, on_error="skip").labels()["b"] == 1


def test_stacks_named_by_words_need_not_be_classes(src):
    save(src, {"monday.h5": {"images": X[:7]}, "tuesday.h5": {"images": X[7:]}})
    assert "label" not in load(src, labels="none")["train"]


@pytest.mark.parametrize("odd", [["dog/rex", "dog/dog_3 copy"], ["fox/fox_0"], ["fox/a87f", "fox/c4ca"]])
def test_no_sample_is_dropped_for_its_name(src, odd):
    names = [f"{kind}/{kind}_{n}" for kind in ("cat", "dog") for n in range(30)] + odd
    data = load(save(src, {f"{name}.npy": np.ones((4, 20)) for name in [*names, "mean"]}))
    assert data.labels() == {name: name.partition("/")[0] for name in names}


def test_hashes_in_folders_of_their_first_letter(src):
    labels = {f"{name[0]}/{name}": n % 2 for n, name in enumerate(["0a1f", "0b2e", "1c3d", "2d4c", "2e5b"])}
    table = "id,target\n" + "".join(f"{key[2:]},{label}\n" for key, label in labels.items())
    save(src, {f"train/{key}.npy": np.ones((4, 20)) for key in labels} | {"train_labels.csv": table})
    assert load(src).labels() == labels


@pytest.mark.parametrize("count", [3, 4])
def test_one_hot_labels_have_class_names(src, count):
    names, one_hot = ["a", "b", "c", "d"][:count], np.eye(count)[Y]
    data = load(h5(src / "x.h5", {"images": X, "labels": one_hot, "class_names": np.array(names, "S")}))
    assert_same([np.stack(data["train"][name]) for name in ("images", "labels")], [X, one_hot])
    assert data.datasets["train"].schema["labels"].classes == tuple(names)


def test_arrays_pair_by_number_and_an_orphan_is_a_bad_sample(src):
    files = {f"images/img_{n}.npy": np.full((9, 20), n, "f4") for n in range(6)}
    files |= {f"masks/mask_{n}.npy": np.full((9, 20), n, "u1") for n in range(1, 6)}
    assert "no partner in 'masks'" in refusal(save(src, files))
    data = load(src, on_error="skip")
    assert [[value[0, 0] for value in data["train"][name]] for name in ("images", "masks")] == [[1, 2, 3, 4, 5]] * 2


@pytest.mark.parametrize("mask", [np.float32(X[..., 0] % 2 * 8), X % 2 * 8])
def test_masks_of_floats_or_of_several_planes_are_never_blended(src, mask):
    h5(src / "x.h5", {"images": np.ones((12, 8, 10, 4)), "masks": mask})
    assert set(np.unique(load(src, resize=5)["train"]["masks"])) == {0, 8}


def test_an_array_that_is_left_out_of_the_samples_gets_a_warning(src):
    files = {f"{kind}/{kind}_{n}.npy": np.ones((4, 20)) for kind in ("cat", "dog") for n in range(30)}
    data = load(save(src, files | {"dog/rex.npy": np.ones((4, 21), "f4"), "mean.npy": np.ones((4, 20))}))
    assert len(data["train"]["key"]) == 60 and "'dog/rex'" in data.warnings and "mean" not in data.warnings


@pytest.mark.parametrize(
    "names",
    [
        ["images/cam0", "images/cam1", "action"],
        ["B02", "B03", "B04", "label"],
        ["cam1/frames", "cam2/frames", "label"],
        ["x_1", "x_2", "y"],
        ["view1/img1", "view2/img2"],
    ],
)
def test_numbered_arrays_may_be_fields(src, names):
    arrays = {name: X + n if n < 2 or name == "B04" else Y for n, name in enumerate(names)}
    data = load(h5(src / "x.h5", arrays))["train"]
    assert_same([np.array(data[name]) for name in names], list(arrays.values()))


def test_many_columns_of_floats_are_fields(src):
    arrays = {
        name: np.ones((12, 2 + n % 3), "f4")
        for n, name in enumerate(["pos", "vel", "acc", "rot", "spin", "grip", "force", "goal", "act"])
    }
    data = load(h5(src / "x.h5", arrays))["train"]
    assert {name: len(values) for name, values in data.items()} == dict.fromkeys(arrays, 12)


def test_a_file_is_not_read_again_through_a_link(src):
    h5(src / "part.h5", {"images": X})
    with h5py.File(src / "all.h5", "w") as file:
        file["images"] = h5py.ExternalLink("part.h5", "images")
    assert "read twice" in refusal(src) and len(load(src / "all.h5")["train"]["images"]) == len(X)
