"""Arrays as people upload them, from the files to the converted values."""

import json
import pickle
from functools import partial

import numpy as np
import pytest

from tests.array_files import AFFINE, objects, save, save_v73, write_dicom
from tests.support import assert_same, dsferry, encode, load, need, pixels, refusal, write

X, Y = np.stack([pixels(n) for n in range(12)]), np.arange(12) % 3
NAMES = [("ant", "bee", "cow")[n] for n in Y]
VOLUMES = np.random.default_rng(0).random((4, 9, 10, 8), np.float32)
MASKS = (VOLUMES > 0.5).astype(np.uint8)


def roles(data):
    return {field.name: field.role.type for field in data.report.splits["train"].fields if field.role}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("value", "x", "y"),
    [
        (lambda x: (x, Y), "data", "label"),
        (lambda x: [x, Y.tolist()], "data", "label"),
        (lambda x: (tuple(x), tuple(Y)), "data", "label"),
        (lambda x: [[image, int(label)] for image, label in zip(x, Y, strict=True)], "data", "label"),
        (lambda x: [{"img": image, "y": label} for image, label in zip(x, Y, strict=True)], "img", "y"),
        (lambda x: {"images": list(x), "labels": NAMES}, "images", "labels"),
        (lambda x: {"images": list(map(encode, x)), "labels": Y}, "images", "labels"),
        (lambda x: {"train": {"x": x, "y": Y}}, "x", "y"),
    ],
)
def test_pickles_of_tuples_lists_and_dicts(src, value, x, y, protocol):
    large = np.stack([pixels(n, 30, 32) for n in range(12)])  # each is read in place, where small ones are copied
    data = load(write(src, {"a.pkl": pickle.dumps(value(large), protocol)}))
    assert_same(data["train"][x], list(large))
    assert data["train"][y] == Y.tolist() and data.datasets["train"].schema[y].kind == "label" and not data.warnings


@pytest.mark.parametrize(
    ("content", "counts"),
    [
        (((X[:9], Y[:9]), (X[9:], Y[9:])), {"train": 9, "test": 3}),
        ((X[:9], X[9:], Y[:9], Y[9:]), {"train": 9, "test": 3}),
        ([(X[:8], Y[:8]), (X[8:10], Y[8:10]), (X[10:], Y[10:])], {"train": 8, "val": 2, "test": 2}),
    ],
)
def test_sets_without_names_are_splits(src, content, counts):
    data = load(save(src, {"a.pkl": content}))
    assert {split: len(data[split]["label"]) for split in data} == counts
    assert_same([image for split in counts for image in data[split]["data"]], list(X))
    assert [label for split in counts for label in data[split]["label"]] == Y.tolist()


def test_sets_without_names_are_asked_about_unless_the_first_is_the_largest(src):
    assert "they are 'test', 'train'" in refusal(save(src, {"a.pkl": ((X[:3], Y[:3]), (X[3:], Y[3:]))}))


def test_arrays_of_objects_are_read_without_being_run(src):
    images, boxes = [pixels(n, 8, 9 + n) for n in range(12)], [[[1, 2, 3, n]] * (n % 3) for n in range(12)]
    files = {"images.npy": objects(images), "labels.npy": objects(NAMES), "boxes.npy": objects(boxes)}
    data = load(save(src, files))["train"]
    assert_same(data["images"], images)
    assert_same(data["boxes"], [np.array(own, np.int64).reshape(-1, 4) for own in boxes])
    assert data["labels"] == Y.tolist()


def test_a_dict_saved_by_numpy_for_each_sample(src):
    data = load(save(src, {f"{n:03}.npy": np.array({"image": X[n], "label": int(Y[n])}) for n in range(12)}))
    assert_same(data["train"]["image"], list(X))
    assert data["train"]["label"] == Y.tolist()


@pytest.mark.parametrize("name", ["stress", "thickness", "locus"])
def test_a_final_s_need_not_be_a_plural(src, name):
    data = load(save(src, {f"run{n}.npz": {name: VOLUMES[n, :8, :8, 0]} for n in range(4)}))
    assert_same(data["train"][name], list(VOLUMES[:, :8, :8, 0]))


def test_square_arrays_with_a_plural_name_get_a_warning(src):
    save(src, {f"run{n}.npz": {"speeds": VOLUMES[n, :8, :8, 0]} for n in range(4)})
    assert "each array is one sample" in load(src).warnings
    assert_same(load(src, reading=2)["train"]["speeds"], list(VOLUMES[:, :8, :8, 0]))


@pytest.mark.parametrize("count", [8, 9, 12])
def test_variables_are_fields_however_many(src, count):
    arrays = {name: VOLUMES[0] + n for n, name in enumerate("uvwpqrstabcd"[:count])}
    data = load(save(src, {"a.npz": arrays}))["train"]
    assert {name: np.stack(own).tolist() for name, own in data.items()} == {k: v.tolist() for k, v in arrays.items()}


@pytest.mark.parametrize("count", [2, 3])
def test_a_few_numbered_files_in_class_folders_are_samples(src, count):
    data = load(save(src, {f"{name}/img{n}.npy": X[n] for name in ("cat", "dog") for n in range(count)}))
    assert list(data.labels().values()) == ["cat"] * count + ["dog"] * count


def test_one_sample_in_each_class_folder_gets_a_warning(src):
    assert "they are classes" in load(save(src, {"cat/img1.npy": X[0], "dog/img1.npy": X[1]})).warnings


@pytest.mark.parametrize("form", ["p{n}_{k}.npy", "{k}/{k}_{n}.h5", "p{n}/{k}.npy", "{k}_{n}.npy"])
def test_volumes_pair_with_their_masks(src, form):
    for name, arrays in (("img", VOLUMES), ("seg", MASKS)):
        save(src, {form.format(n=n, k=name): own if "npy" in form else {name: own} for n, own in enumerate(arrays)})
    data = load(src)
    assert_same([data["train"]["img"], data["train"]["seg"]], [list(VOLUMES), list(MASKS)])
    assert roles(data) == {"img": "volume"}


def test_a_mask_shows_that_an_array_is_a_picture_of_many_bands(src):
    save(src, {f"{n}.npz": {"bands": VOLUMES[n, :, :9], "mask": MASKS[n, :, :9, 0]} for n in range(4)})
    assert roles(load(src)) == {"bands": "picture"}
    recipe = '[[samples]]\nmatch = "*.npz:/{field}"\n[fields.mask]\nrole = "volume"\n'
    assert "cannot be a volume" in refusal(src, recipe=recipe)


def test_a_table_shows_that_a_few_files_are_samples(src):
    save(src, {f"{name}.npy": VOLUMES[n] for n, name in enumerate(["a1f", "b22", "c93"])})
    data = load(save(src, {"labels.csv": "id,target\nc93,cow\na1f,ant\nb22,bee\n"}))
    assert data.labels() == {"a1f": "ant", "b22": "bee", "c93": "cow"}


def test_a_lone_column_of_few_numbers_is_a_label_or_is_offered_as_one(src):
    data = load(save(src / "new", {"a.mat": {"fea": X[:, 0, :, 0], "gnd": Y[:, None] * 1.0}}))
    assert data.datasets["train"].schema["gnd"].kind == "label" and data["train"]["gnd"] == Y.tolist()
    assert "it is a class label" in load(save(src / "old", {"a.h5": {"images": X, "ans": Y}})).warnings
    assert not load(save(src / "age", {"a.h5": {"images": X, "age": Y}})).warnings


def test_files_that_each_have_what_the_other_lacks_are_refused(src):
    message = refusal(save(src, {"a.h5": {"x": X, "label": Y}, "b.h5": {"x": X, "targets": Y}}))
    assert "'b' has the arrays" in message and "--field" in message


@pytest.mark.parametrize("forms", [["{}-ubyte.gz"], ["toy-{}-ubyte"], ["{}.ubyte", "{0}-ubyte/{0}-ubyte"]])
def test_idx_files(src, forms):
    grey = X[..., 0]
    for split, rows in (("train", slice(9)), ("test", slice(9, 12))):
        parts = {f"{split}-images-idx3": grey[rows], f"{split}-labels-idx1": Y[rows].astype("u1")}
        save(src, {form.format(name): array for name, array in parts.items() for form in forms})
    data = load(src)
    images, labels = data["test"].values()
    assert_same(images, list(grey[9:]))
    assert labels == Y[9:].tolist() and not data.warnings


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab_pictures_are_the_right_way_up(src, version):
    arrays = {"X": np.moveaxis(X, 0, -1), "y": Y[:, None] * 1.0}
    data = load(save(src, {"a.mat": arrays if version == "5" else partial(save_v73, variables=arrays)}))
    assert_same(data["train"]["X"], list(X))
    assert data["train"]["y"] == Y.tolist()


def test_a_small_matlab_file_beside_the_samples_is_kept_as_an_attribute(src):
    data = load(save(src, {"a.mat": {"x": X, "y": Y}, "mean.mat": {"mean": np.float64([[1, 2, 3]])}}))
    assert data.datasets["train"].attributes["mean"] == [[1, 2, 3]]
    save(
        src / "scene",
        {"scene.mat": {"scene": np.ones((20, 20, 30))}, "slope.mat": {"slope": np.ones((20, 20), "u1")}},
    )
    assert "unlike the samples" in load(src / "scene").warnings


def test_a_matlab_variable_called_val_is_no_split(src):
    data = load(save(src, {f"{name}/{n}.mat": {"val": VOLUMES[n, :1, :, 0]} for name in ("af", "nsr") for n in (0, 1)}))
    assert list(data) == ["train"] and list(data.labels().values()) == ["af", "af", "nsr", "nsr"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("imagesTr/liver_{}.nii.gz", "labelsTr/liver_{}.nii.gz"),
        ("imagesTr/case_00{}_0000.nii.gz", "labelsTr/case_00{}.nii.gz"),
        ("B_00{0}/B_00{0}_flair.nii", "B_00{0}/B_00{0}_seg.nii"),
        ("case_{}/imaging.nii.gz", "case_{}/segmentation.nii.gz"),
    ],
)
def test_nifti_scans_keep_their_masks_and_geometry(src, image, mask):
    for form, arrays in ((image, VOLUMES), (mask, MASKS)):
        save(src, {form.format(n): array for n, array in enumerate(arrays)})
    listed = [{"image": f"./{image.format(n)}", "label": f"./{mask.format(n)}"} for n in range(4)]
    data = load(save(src, {"dataset.json": json.dumps({"numTraining": 4, "training": listed})}))
    assert set(data["train"]) == {"image", "mask", "spacing", "affine", "key"}
    assert_same([data["train"]["image"], data["train"]["mask"]], [list(VOLUMES), list(MASKS)])
    assert_same([data["train"]["affine"][3], data["train"]["spacing"][3]], [AFFINE, np.array([1.0, 2, 3])])
    assert roles(data) == {"image": "volume"} and not data.warnings


def test_a_tiff_stack_of_labels_is_no_sample(src):
    write_tiff = partial(need("tifffile").imwrite, photometric="minisblack")
    save(
        src,
        {"a-volume.tif": partial(write_tiff, data=X[..., 0]), "a-labels.tif": partial(write_tiff, data=X[..., 1] % 2)},
    )
    data = load(src)["train"]
    assert_same([data["image"], data["mask"]], [[X[..., 0]], [X[..., 1] % 2]])


def scan(series, depth):
    place = {"ImagePositionPatient": [0, 0, depth], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    return partial(write_dicom, pixels=X[depth, ..., series], SeriesInstanceUID=f"2.25.{series + 1}", **place)


def test_dicom_series_convert_in_spatial_order_and_without_the_patient(src, dst):
    save(src, {f"patient{series}/{n}.dcm": scan(series, n * 3 % 5) for series in range(2) for n in range(5)})
    data = load(src)
    assert_same(data["train"]["image"], [X[:5, ..., series].astype("u2") for series in range(2)])
    assert roles(data) == {"image": "volume"}
    asked = dsferry("inspect", src, "--recipe").out.replace("columns = { ", 'columns = { patient = "@PatientName", ')
    assert load(src, recipe=asked)["train"]["patient"] == ["Doe^Jane"] * 2
    assert dsferry("convert", src, dst).code == 0
    written = b"".join(path.read_bytes() for path in dst.rglob("*") if path.is_file())
    assert b"Jane" not in written and b"19700101" not in written


def test_dicom_slices_are_samples_where_a_table_names_each(src):
    save(src, {f"scans/id_{n}f.dcm": scan(n // 3, n) for n in range(6)})
    assert len(load(src)["train"]["image"]) == 2 and len(load(src, reading=2)["train"]["image"]) == 6
    data = load(save(src, {"labels.csv": "id,label\n" + "".join(f"id_{n}f,{NAMES[n]}\n" for n in range(6)[::-1])}))
    assert_same(data["train"]["image"], [X[n, ..., n // 3].astype("u2") for n in range(6)])
    assert list(data.labels().values()) == NAMES[:6] and roles(data) == {"image": "picture"} and not data.warnings


def test_flags_and_tables_apply_to_pickles(src):
    save(src, {"a.pkl": VOLUMES[0], "b.pkl": VOLUMES[1], "labels.csv": "file,label\nb.pkl,bee\na.pkl,ant\n"})
    assert load(src).labels() == {"a": "ant", "b": "bee"}
    assert_same(load(src, sample_axis=2, labels="none")["train"]["a"][7], VOLUMES[0, ..., 7])


def test_raw_records_by_recipe(src):
    write(src, {"a.dat": b"head" + b"".join(int(y).to_bytes(2) + x.tobytes() for x, y in zip(X, Y, strict=True))})
    raw = '[[raw]]\nmatch = "a.dat"\nheader = 4\nrecord = { label = ">int16", image = "uint8 8x10x3" }\n'
    data = load(src, recipe=f'{raw}[[samples]]\nmatch = "a.dat:/{{field}}"\naxis = 0\n')
    assert_same(data["train"]["image"], list(X))
    assert data["train"]["label"] == Y.tolist()


@pytest.mark.parametrize(
    ("form", "content"),
    [
        ("{}.nii", VOLUMES[0]),
        ("{}.nii.gz", VOLUMES[0]),
        ("{}.mat", {"x": X, "y": Y}),
        ("{}.npz", {"x": X, "y": Y}),
        ("{}.pkl", (X, Y)),
        ("part{}-idx4-ubyte.gz", X),
        ("{}/1.dcm", partial(write_dicom, pixels=pixels(0, 64, 64, ()))),
    ],
)
def test_a_cut_file_is_named(src, dst, form, content):
    need("nibabel")
    cut = save(src, {form.format(n): content for n in range(3)}) / form.format(1)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    result = dsferry("convert", src, dst)
    assert result.code == 2 and form.format(1) in result.err and "cut short" in result.err and not dst.exists()
