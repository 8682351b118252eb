import io

import h5py
import numpy as np
import pytest
from PIL import Image

from convert.sources.containers import hdf5_reading
from tests.support import (
    SAMPLES,
    assert_same,
    converted,
    dsferry,
    encode,
    h5,
    load,
    need,
    pixels,
    python,
    refusal,
    write,
)

X, Y = np.stack([pixels(n) for n in range(12)]), np.arange(12) % 3


def test_an_mri_file_just_works():
    data = load(SAMPLES / "mri.h5")
    with h5py.File(SAMPLES / "mri.h5") as file:
        assert_same(np.stack(data["train"]["mri_images"]), file["mri_images"][:])
        assert data["train"]["labels"] == file["labels"][:].tolist()
    assert data.datasets["train"].classes == ["clear", "lesion"]


@pytest.mark.parametrize("container", ["h5", "npz", "compressed npz", "npy"])
@pytest.mark.parametrize("pattern", ["{s}/{f}", "{s}_set_{f}", "{f}_{s}", "{s}_{f}", "{f}/{s}", "{f}{s}"])
def test_splits_from_groups_and_names(src, container, pattern):
    parts = {("train", "x"): X[:6], ("train", "y"): Y[:6], ("test", "x"): X[6:], ("test", "y"): Y[6:, None]}
    arrays = {pattern.format(s=split, f=field): array for (split, field), array in parts.items()}
    if container == "h5":
        h5(src / "data", arrays)
    elif container == "npy":
        for name, array in arrays.items():
            (src / name).parent.mkdir(exist_ok=True)
            np.save(src / name, np.asfortranarray(array))
    else:
        (np.savez if container == "npz" else np.savez_compressed)(src / "data.npz", **arrays)
    data = load(src)
    assert {name: [(f.name, f.kind) for f in split.fields] for name, split in data.report.splits.items()} == {
        name: [("x", "image"), ("y", "label")] for name in ("train", "test")
    }
    assert_same(data["train"]["x"] + data["test"]["x"], list(X))
    assert data["train"]["y"] + data["test"]["y"] == Y.tolist()


def test_files_concatenate_in_natural_order_with_their_class_names(src):
    for name, part in (("train_10", slice(8, 12)), ("train_2", slice(0, 8)), ("test_cats", slice(0, 3))):
        h5(src / f"{name}.h5", {"images": X[part], "labels": Y[part], "list_classes": [b"a", b"b", b"c"]})
    data = load(src)
    assert_same(data["train"]["images"], list(X))
    assert data["train"]["key"][7:9] == ["train_2:7", "train_10:0"] and data.datasets["test"].classes == ["a", "b", "c"]


@pytest.mark.parametrize("layout", ["files", "groups", "arrays", "npy"])
def test_slices_with_masks_are_samples_not_rows(src, layout):
    slices = {
        f"case{n:02d}": {"image": np.float32(pixels(n, 16, 12 + n % 2, ())), "label": pixels(n, 16, 12 + n % 2, ()) % 4}
        for n in range(10)
    }
    flat = {(case, name): array for case, arrays in slices.items() for name, array in arrays.items()}
    if layout == "files":
        for case, arrays in slices.items():
            h5(src / f"{case}.h5", arrays)
    elif layout == "npy":
        for (case, name), array in flat.items():
            np.save(write(src, [f"{name}/"]) / name / case, array)
    else:
        h5(src / "all.h5", {"/".join(key if layout == "groups" else key[::-1]): array for key, array in flat.items()})
    data = load(src)
    assert [key[-6:] for key in data["train"]["key"]] == list(slices) and data.datasets["train"].schema[
        "label"
    ].kind == "mask"
    for name in ("image", "label"):
        assert_same(data["train"][name], [arrays[name] for arrays in slices.values()])


def test_volumes_whole_or_as_slices(src):
    volumes = [np.random.default_rng(n).random((5, 9, 10 + n)) for n in range(2)]
    for n, volume in enumerate(volumes):
        h5(src / f"patient00{n}.h5", {"image": volume, "mask": volume > 0.5}, compression="gzip")
    assert_same(load(src)["train"]["image"], volumes)
    for axis in (0, 2, -2):
        data = load(src, sample_axis=axis)["train"]
        assert_same(data["image"], [piece for volume in volumes for piece in np.moveaxis(volume, axis, 0)])
        assert data["key"][3] == "patient000:3"


def test_files_that_could_be_stacks_or_samples_need_a_flag(src):
    for name in "ab":
        h5(src / f"{name}.h5", {"data": np.zeros((5, 9, 9))})
    assert "--sample-axis none" in refusal(src)
    assert [len(load(src, sample_axis=axis)["train"]["data"]) for axis in ("none", 0)] == [2, 10]


def test_labels_from_folders_or_attributes(src):
    for name in ("cat/1", "cat/2", "dog/1"):
        np.save(write(src / "npy", [f"{name[:3]}/"]) / name, np.zeros((4, 5)))
    assert load(src / "npy").labels() == {"cat/1": "cat", "cat/2": "cat", "dog/1": "dog"}
    with h5py.File(src / "groups.h5", "w") as file:
        for n in range(3):
            file.create_dataset(f"s{n}/scan", data=np.zeros((4, 5))).parent.attrs["label"] = 9 - n
    assert load(src / "groups.h5")["train"]["label"] == [9, 8, 7]


def test_values_keep_their_types(src):
    compound = np.array(
        [(1.5, (2, [3, 4]), b"ab")] * 3, [("f", ">f4"), ("in", [("i", "i2"), ("v", "u1", 2)]), ("s", "S4")]
    )
    arrays = {
        "nan": np.array([np.nan, np.inf, -0.0]),
        "big": np.arange(6, dtype=">i4").reshape(3, 2),
        "z": np.complex64([1j, 2, 3]),
        "b": np.ones(3, bool),
    }
    with h5py.File(
        h5(src / "a.h5", arrays | {"rows": compound, "words": ["é", "", "c"], "long": np.longdouble([1, 2, 3]) / 3}),
        "a",
    ) as file:
        ragged = file.create_dataset("ragged", 3, h5py.vlen_dtype(np.float64))
        ragged[0], ragged[2] = [1.0], [2.0, 3.0]
        file.create_dataset("class", data=[1, 0, 1], dtype=h5py.enum_dtype({"no": 0, "yes": 1}))
    loaded = load(src)
    data = loaded["train"]
    for name, array in (arrays | {"rows/f": compound["f"], "rows/in/v": compound["in"]["v"]}).items():
        assert_same(np.stack(data[name]), array)
    assert (data["words"], data["rows/s"], [v.tolist() for v in data["ragged"]]) == (
        ["é", "", "c"],
        ["ab"] * 3,
        [[1], [], [2, 3]],
    )
    assert data["long"][0] == np.longdouble(1) / 3 and loaded.datasets["train"].classes == ["no", "yes"]
    np.save(src / "table.npy", compound)
    assert_same(np.stack(load(src / "table.npy")["train"]["in/v"]), compound["in"]["v"])


def test_embedded_image_files(src):
    files = [encode(pixels(0), "JPEG"), encode(pixels(1, 9, 9))]
    with h5py.File(src / "a.h5", "w") as file:
        dataset = file.create_dataset("jpegs", 2, h5py.vlen_dtype(np.uint8))
        dataset[0], dataset[1] = (np.frombuffer(data, np.uint8) for data in files)
    assert_same(load(src)["train"]["jpegs"], [np.asarray(Image.open(io.BytesIO(data))) for data in files])


def test_what_is_not_per_sample_is_kept_or_reported(src):
    with h5py.File(
        h5(src / "a.h5", {"x": X, "y": Y, "mean": [1.5, np.nan], "version": 3, "mean_image": np.zeros((99, 99))}), "a"
    ) as file:
        file["x"].attrs["unit"] = "mm"
    data = load(src)
    assert (
        data.datasets["train"].attributes == {"x/unit": "mm", "mean": [1.5, "nan"], "version": 3}
        and "'mean_image'" in data.warnings
    )


def test_ambiguous_arrays_are_listed_with_the_flag(src):
    h5(src / "a.h5", {"scans": X, "labels": Y[:11], "grade": np.float32(Y)})
    message = refusal(src)
    assert "labels (int64 11)" in message and "scans (uint8 12x8x10x3)" in message and "--field scans=scans" in message
    data = load(src, field=["image=scans", "label:label=grade"])["train"]
    assert list(data) == ["image", "label"] and data["label"] == Y.tolist()
    assert "'grade', 'labels', 'scans'" in refusal(src, field="nope")


def test_labels_beyond_their_class_names_are_refused(src):
    assert "numbered from 0" in refusal(h5(src / "a.h5", {"x": X, "y": Y + 1, "classes": [b"a", b"b", b"c"]}))


def test_channels_first(src):
    h5(src / "a.h5", {"data": X.transpose(0, 3, 1, 2)})
    assert "--channels-first" in load(src).report.notes[-1]
    data = load(src, channels_first=True)
    assert_same(data["train"]["data"], list(X))
    assert data.datasets["train"].schema["data"].kind == "image"


@pytest.mark.parametrize("slab", [1 << 30, 3000])
@pytest.mark.parametrize(
    "options", [{}, {"shuffle": 1}, {"sample_axis": 1}, {"workers": 2, "shard_size": 4000}], ids=str
)
def test_awkward_chunks(src, monkeypatch, slab, options):
    monkeypatch.setattr(hdf5_reading, "SLAB_BYTES", slab)
    values = np.arange(50 * 9 * 11, dtype=">f4").reshape(50, 9, 11)
    read = load(h5(src / "a.h5", {"v": values}, chunks=(40, 2, 3), compression="gzip"), **options)["train"]["v"]
    assert_same(sorted(read, key=np.min), list(np.moveaxis(values, options.get("sample_axis", 0), 0)))


def test_a_file_larger_than_the_memory_allowed(src, dst):
    with h5py.File(src / "a.h5", "w") as file:
        dataset = file.create_dataset("v", (1600, 1 << 18), np.uint8, chunks=(4, 1 << 18), compression="lzf")
        dataset[:4] = 1
        mask, chunk = dataset.id.read_direct_chunk((0, 0))
        for first in range(4, 1600, 4):
            dataset.id.write_direct_chunk((first, 0), chunk, mask)
    script = (
        "import convert, sys; convert.convert(*sys.argv[1:], workers=1); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert (
        int(python(script, src, dst)) < 220_000 and sum(p.stat().st_size for p in dst.glob("train/v-*")) == 1600 << 18
    )


def test_plug_in_filters_load_by_themselves(src, dst):
    h5(src / "a.h5", {"x": X}, **need("hdf5plugin").Blosc())
    script = "import convert, sys; print(convert.convert(*sys.argv[1:]).splits['train'].fingerprint)"
    assert (
        python(script, src, dst).strip()
        == converted([{"x": x} for x in X], dst.with_name("plain")).splits["train"].fingerprint
    )
    hidden = (
        "import sys; sys.modules['hdf5plugin'] = None; from convert.cli import main; "
        "sys.stderr = sys.stdout; main(sys.argv[1:])"
    )
    assert 'pip install ".[codecs]"' in python(hidden, "inspect", src)


def test_what_would_read_as_zeros_is_an_error(src, tmp_path, monkeypatch):
    part = h5(tmp_path / "part.h5", {"x": X})
    (tmp_path / "raw").write_bytes(X.tobytes())
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[:] = h5py.VirtualSource("part.h5", "x", X.shape)
        file.create_virtual_dataset("x", layout)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("part.h5", "x")
    with h5py.File(tmp_path / "external.h5", "w") as file:
        file.create_dataset("x", X.shape, X.dtype, external=[("raw", 0, X.nbytes)])
    monkeypatch.chdir(src)
    for name in ("virtual", "link", "external"):
        assert_same(load(tmp_path / f"{name}.h5")["train"]["x"], list(X))
    converted(tmp_path / "virtual.h5", tmp_path / "out")
    h5(part, {"x": X[::-1]})
    assert not converted(tmp_path / "virtual.h5", tmp_path / "out", overwrite=True).up_to_date
    part.unlink()
    (tmp_path / "raw").write_bytes(X.tobytes()[:100])
    assert "source 'part.h5' is missing" in refusal(tmp_path / "virtual.h5")
    assert "link to 'part.h5:x'" in refusal(tmp_path / "link.h5")
    assert "too short" in refusal(tmp_path / "external.h5")


def test_space_that_was_never_written_is_reported(src):
    with h5py.File(src / "a.h5", "w") as file:
        file.create_dataset("x", X.shape, X.dtype, chunks=(2, 8, 10, 3))[:6] = X[:6]
    assert "never written" in load(src).warnings


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"<!doctype html>", "HTML"), (b"version https://git-lfs.x", "Git LFS"), (b"", "empty"), (None, "cut short")],
)
def test_one_bad_file_among_good_ones_is_named(src, content, cause):
    whole = [h5(src / f"part{n:02d}.h5", {"x": X, "y": Y}) for n in range(12)][-1].read_bytes()
    message = refusal(write(src, {"part11.h5": whole[:3000] if content is None else content}))
    assert "part11.h5" in message and cause in message


def test_bad_numpy_files(src):
    np.save(src / "objects.npy", np.array([{}, {}]))
    assert "never runs" in refusal(src / "objects.npy")
    np.save(src / "text.npy", np.uint32([65, 0x7FFFFFFF]).view("U1"))
    assert "text is damaged" in refusal(src / "text.npy")
    np.save(src / "cut.npy", X)
    (src / "cut.npy").write_bytes((src / "cut.npy").read_bytes()[:500])
    assert "cut short" in refusal(src / "cut.npy")


def test_a_file_that_is_open_or_locked_elsewhere_is_read(src, dst):
    with h5py.File(h5(src / "a.h5", {"x": X}), "a"):
        assert len(load(src)["train"]["x"]) == 12
        assert (
            python("import convert, sys; print(convert.convert(*sys.argv[1:]).splits['train'].count)", src, dst)
            == "12\n"
        )


def save(folder, files):
    """Each is text, an array, or a dict of arrays, in the format that its name says."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        elif name.endswith(".npy"):
            np.save(folder / name, content)
        elif name.endswith(".npz"):
            np.savez(folder / name, **content)
        else:
            h5(folder / name, content)
    return folder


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
