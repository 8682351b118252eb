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
    encode,
    flip,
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


@pytest.mark.parametrize("dtype", ["u1", ">f4"])
def test_gzip_rows_with_a_gap_a_raw_chunk_and_a_damaged_one(src, monkeypatch, dtype):
    monkeypatch.setattr(hdf5_reading, "_READ_BYTES", 100)
    values = np.arange(230).astype(dtype).reshape(23, 10)
    with h5py.File(src / "a.h5", "w") as file:
        dataset = file.create_dataset("v", values.shape, dtype, chunks=(4, 10), compression="gzip", fillvalue=7)
        dataset[:4], dataset[12:], values[8:12] = values[:4], values[12:], 7
        dataset.id.write_direct_chunk((4, 0), values[4:8].tobytes(), filter_mask=1)
        last = dataset.id.get_chunk_info_by_coord((20, 0))
    assert_same(load(src)["train"]["v"], list(values))
    flip(src / "a.h5", last.byte_offset + last.size - 1)
    assert "damaged" in refusal(src)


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
    np.save(src / "objects.npy", np.array([np.sum, np.sum]))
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
