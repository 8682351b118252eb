"""What a download holds besides its pictures is read, or else named in a warning."""

import json
import struct

import numpy as np
import pytest
from braceexpand import braceexpand

from tests.support import encode, h5, load, need, pixels, refusal, write
from tests.test_folder_layouts import lay_out, mask, outline

PICTURES = [f"images/{n}.png" for n in range(12)]
LABELS = [2, 0, 0, 1, 2, 1, 1, 0, 2, 2, 0, 1]
TRIANGLE = [[1, 2], [6, 2], [3, 5]]

READ = {
    # Splits.
    "{a,b}/{1,2}_train.png {a,b}/3_test.png": "train 4, test 2: image label(a b)",
    "images/{train,test}_{1,2}.png masks/{train,test}_{1,2}.png=mask": "train 2, test 2: image mask",
    "{a,b}/{1..3}.png testing_list.txt=a/1.png,b/2.png": "train 4, testing 2: image label(a b)",
    "{ant,bee,cow}/{1,2}.png train.txt=ant,cow test.txt=bee": "train 4, test 2: image label(ant bee cow)",
    "Set_{Training,Test_v2}_Data/{a,b}/1.png": "training 2, test 2: image label(a b)",
    # Masks.
    "foto{1..3}.png maske{1..3}.png=mask": "train 3: image mask",
    "{a,b}/x{1..8}.png {a,b}/x{1..8}_mask.png=mask a/x2_mask_1.png=mask": "train 16: image label(a b) mask",
    "{,discarded/}images/{1,2}.png {,discarded/}masks/{1,2}.png=mask": "train 2: image mask",
    "0{1,2}/t{1,2}.png=grey 0{1,2}_GT/track{1,2}.png=blank": "train 4: image mask",
    "{train/{1,2},val/{3,4}}_{input,target}.png masks/{1..4}_mask.png=mask": "train 2, val 2: image mask target",
    "{cat,dog}/{1..3}.jpg {cat,dog}/roi/{1..3}.png=mask": "train 6: image label(cat dog) mask",
    "a{1..3}.jpg a{1..3}_regions.png": "train 3: image regions",
    # Files and tables of any name.
    "img/f{1,2}_aligned.png labels.csv=file;class,f1.png;eu,f2.png;us": "train 2: image label(eu us)",
    "{1..3}_{input,target}.png {1..3}_{input,target}.txt=text": "train 3: image target text text_target",
    "img/{1..4}.png cls/{1,2}.lab=cat cls/{3,4}.lab=dog": "train 4: image label(cat dog)",
    "img/{1..3}.png formulas/{1..3}.tex=text": "train 3: image text",
    "img/{1..3}.png train.data=1.png;cat,2.png;dog,3.png;cat": "train 3: image label(cat dog)",
    "img/{1..3}.png license_plates.csv=file;class,1.png;eu,2.png;us,3.png;eu": "train 3: image label(eu us)",
    "img/{1,2}.png labels.csv=file;class,1.png;eu,2.png;us,Harbour;": "train 2: image label(eu us)",
}


@pytest.mark.parametrize("layout", READ)
def test_it_is_read_with_no_warning(src, layout):
    data = load(lay_out(src, layout), catalogue=False)
    assert (outline(data), data.warnings) == (READ[layout], "")


WARNED = {
    "img/{1..4}.png flow/{1..4}.flo=\0": "flow/1.flo",
    "img/{1..3}.png set.arff=1.png;cat,2.png;dog,3.png;cat": "set.arff",
    "img/{1,2}.png splits.yaml=text": "splits.yaml",
    "img/{1,2}.png labels.feather=text": "labels.feather",
    "{a,b}/{1,2}.png more.rar=text": "more.rar",
    "scans/{1..8}.png lesion/{1,2}.png=mask": "look like masks",
    "photos/p{11..13}.png outlines/o{1..3}.png=mask": "look like masks",
    "well/{1,2}.png ill/{rust,rot}/1.png": "'ill/rot', 'ill/rust' could be classes",
    "f_{1..4}_090.png f_{5..8}_075.png": "'075', '090'",
    "images/{1..8}.png masks/{1..8}.png=mask added.txt=2.png;1": "no row in 'added.txt'",
    "fold{1,2}/{train,test}/{a,b}/1.png": "may be in several",
}


@pytest.mark.parametrize("layout", WARNED)
def test_it_gets_a_warning(src, layout):
    assert WARNED[layout] in load(lay_out(src, layout), catalogue=False).warnings


def test_code_and_checksums_get_no_warning(src):
    sums = "".join(f"{'0' * 32}  a/{n}.png\n" for n in range(3))
    assert not load(
        write(
            lay_out(src, "{a,b}/{0..2}.png step{1..4}.{py,yaml}=text {Make,Docker,Proc,Pip}file=text"), {"SUMS": sums}
        )
    ).warnings


def test_a_folder_of_unsorted_copies_is_left_out(src):
    for n, label in enumerate(["cat", "cat", "dog"]):
        write(src, dict.fromkeys([f"raw/{n}.png", f"{label}/{n}.png"], encode(pixels(n))))
    assert load(src).labels() == {"cat/0.png": "cat", "cat/1.png": "cat", "dog/2.png": "dog"}


def test_an_array_labels_pictures_that_are_numbered_as_its_rows(src):
    np.save(write(src, PICTURES) / "labels.npy", LABELS)
    data = load(src)
    assert data.labels() == dict(zip(PICTURES, LABELS, strict=True)) and not data.warnings


def test_an_array_is_only_offered_for_pictures_with_other_names(src):
    np.save(write(src, [f"images/{3 * n}.png" for n in range(12)]) / "labels.npy", LABELS)
    assert "--reading 2" in load(src).warnings and load(src, reading=2)["train"]["label"] == LABELS


def test_a_table_of_labels_goes_with_a_table_of_pixels(src):
    rows = "".join(",".join(map(str, pixels(n, 28, 28, ()).ravel())) + "\n" for n in range(12))
    data = load(write(src, {"X.csv": rows, "y.csv": "".join(f"{label}\n" for label in LABELS)}))
    assert data["train"]["label"] == LABELS and not data.warnings


def test_the_arrays_of_each_picture_are_its_fields(src):
    for n in range(3):
        h5(write(src, [f"images/{n}.png"]) / f"maps/{n}.h5", {"density": np.full((8, 10), n / 2)})
    assert [own[0, 0] for own in load(src)["train"]["density"]] == [0, 0.5, 1]


def test_a_record_keeps_its_members_beside_its_label(src):
    records = {f"ann/{n}.json": json.dumps({"label": "ab"[n % 2], "age": 30 + n}) for n in range(3)}
    records["ann/1.json"] = json.dumps({"label": "b", "age": 31, "note": "dark"})
    data = load(write(write(src, PICTURES[:3]), records))["train"]
    assert (data["label"], data["age"], data["note"]) == ([0, 1, 0], [30, 31, 32], ["", "dark", ""])


def test_two_sets_of_equal_length_are_not_fields_of_one(src):
    for first, name in enumerate(["digits", "letters"]):
        files = {
            f"{name}-images-idx3-ubyte": struct.pack(">4I", 2051, 3, 8, 8) + bytes(192),
            f"{name}-labels-idx1-ubyte": struct.pack(">2I", 2049, 3) + bytes([first, 5, 6]),
        }
        write(src, files)
    assert "only 'letters' is read" in refusal(src) and load(src, reading=3)["train"]["labels"] == [1, 5, 6]


def test_a_mask_may_have_one_channel_first(src):
    masks = np.stack([mask(n)[None] for n in range(3)])
    data = load(h5(src / "a.h5", {"images": np.zeros((3, 16, 20, 3), np.uint8), "masks": masks}))
    assert data.datasets["train"].schema["masks"].kind == "mask" and np.array_equal(data["train"]["masks"], masks)


def test_beside_many_findings_no_circumstance_is_the_label(src):
    rows = [f"{n}.png,{'MF'[n % 2]},{['AP', 'PA'][n // 2]},{n % 2}.0,-1.0,{n // 3}.0" for n in range(4)]
    table = "\n".join(["path,Sex,Side,Edema,Fracture,Pneumonia", *rows])
    data = load(write(write(src, PICTURES[:4]), {"findings.csv": table}))["train"]
    assert data["Sex"] == ["M", "F", "M", "F"]


def test_polygons_are_kept_beside_their_boxes(src):
    shapes = [{"label": "a", "points": TRIANGLE}, {"label": "b", "points": TRIANGLE[1:], "shape_type": "rectangle"}]
    files = {f"images/{n}.json": json.dumps({"imagePath": "x", "shapes": shapes[: 2 * n]}) for n in range(2)}
    data = load(write(write(src, PICTURES[:2]), files))
    assert list(map(json.loads, data["train"]["polygons"])) == [[], [TRIANGLE, None]] and not data.warnings
    assert "does not move 'polygons'" in load(src, resize="4x4").warnings


def test_coco_keeps_its_segmentations_and_keypoints(src):
    own = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 5, 3], "segmentation": [[1, 2, 6, 2, 3, 5]]}
    coco = {"images": [{"id": 1, "file_name": "0.png"}], "annotations": [own | {"keypoints": [3, 4, 2]}]}
    data = load(write(write(src, PICTURES[:1]), {"a.json": json.dumps(coco)}))["train"]
    assert (json.loads(*data["polygons"]), json.loads(*data["keypoints"])) == ([own["segmentation"]], [[3, 4, 2]])


def test_a_blank_box_is_a_picture_with_no_object(src):
    rows = [{"image": "0.png", "bbox": None}, {"image": "1.png", "bbox": [1, 2, 5, 6]}]
    data = load(write(write(src, PICTURES[:2]), {"labels.json": json.dumps(rows)}))
    assert [own.tolist() for own in data["train"]["boxes"]] == [[], [[1, 2, 5, 6]]]


def test_a_split_may_be_in_the_middle_of_some_names(src):
    src.mkdir(exist_ok=True)
    for split, count in ("train", 3), ("test", 2):
        np.save(src / f"X_{split}.npy", np.zeros((count, 8, 8, 3), np.uint8))
        np.save(src / f"y_{split}_dose.npy", np.arange(count) + 0.5)
    assert load(src)["test"]["y_dose"] == [0.5, 1.5]


def test_unlike_files_with_one_number_are_fields_of_the_same_samples(src):
    src.mkdir(exist_ok=True)
    for run in (1, 2):
        np.savez(src / f"frames_{run}.npz", np.zeros((2, 8, 8, 3), np.uint8))
        np.savez(src / f"speeds_{run}.npz", [run + 0.25, run + 0.5])
    assert load(src)["train"]["speeds"] == [1.25, 1.5, 2.25, 2.5]


def test_records_are_joined_though_another_file_lies_among_them(src):
    records = {f"record_{n}.json": json.dumps({"angle": n / 4}) for n in range(5)}
    data = load(write(write(src, [f"{n}_cam.png" for n in range(5)]), records | {"meta.json": '{"inputs": 1}'}))
    assert data["train"]["angle"] == [0, 0.25, 0.5, 0.75, 1] and "meta.json" in data.warnings


def test_each_scan_that_has_its_own_mask_is_a_sample(src):
    nibabel, _ = need("nibabel"), write(src, ["p1/", "p2/"])
    for value, name in enumerate(braceexpand("p{1,2}/heart_frame{01,09}{,_gt}.nii")):
        nibabel.save(nibabel.Nifti1Image(np.full((4, 5, 6), value, np.uint8), np.eye(4)), src / name)
    data = load(src)["train"]
    assert [[own.max() for own in data[name]] for name in ("image", "mask")] == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_the_classes_of_train_are_seen_in_the_names_of_test(src):
    warnings = load(lay_out(src, "train/{cat,dog}/{a,b}.png test/{cat_1,dog_2}.png")).warnings
    other = load(src, reading=int(warnings.rpartition("--reading ")[2]))
    assert other.labels("test") == {"test/cat_1.png": "cat", "test/dog_2.png": "dog"}


def test_a_matlab_struct_beside_each_picture_keeps_its_points(src):
    write(src, [*PICTURES[:3], "truth/"])
    for n in range(3):
        info = np.empty((1, 1), object)
        info[0, 0] = {"points": np.full((n + 2, 2), n + 0.5)}
        need("scipy.io").savemat(src / f"truth/GT_{n}.mat", {"info": info})
    (points,) = (own for name, own in load(src)["train"].items() if name.endswith("points"))
    assert [own.tolist() for own in points] == [[[n + 0.5] * 2] * (n + 2) for n in range(3)]


def test_leaving_out_a_figure_keeps_the_table_beside_it(src):
    table = "id,label\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(LABELS))
    data = load(write(write(src, [*PICTURES, "loss.png", "model.jpg"]), {"labels.csv": table}))
    assert data.labels() == dict(zip(PICTURES, LABELS, strict=True))


def test_pictures_that_a_table_names_are_the_samples_and_captions_are_text(src):
    captions = {f"{n}.png": f"sprite number {n}" for n in range(3)}
    np.save(write(write(src, PICTURES[:3]), {"captions.json": json.dumps(captions)}) / "tokens.npy", np.zeros((3, 40)))
    data = load(src)
    assert data["train"]["text"] == list(captions.values()) and "tokens.npy" in data.warnings


def test_a_row_with_a_class_and_no_box_is_no_object(src):
    table = "file,x,y,w,h,target\n0.png,,,,,0\n1.png,1,2,3,4,1\n1.png,2,2,3,4,1\n"
    data = load(write(write(src, PICTURES[:2]), {"labels.csv": table}))
    assert [len(own) for own in data["train"]["boxes"]] == [0, 2]


def test_one_split_may_hold_slices_and_another_volumes(src):
    for split, shape in ("train", (16, 16)), ("test", (9, 16, 16)):
        for n in range(2):
            h5(src / f"{split}/case{n}.h5", {"image": np.zeros(shape, "f4"), "label": np.ones(shape, "u1")})
    assert [own["image"][0].shape for own in load(src).values()] == [(16, 16), (9, 16, 16)]


def test_a_cube_beside_its_map_of_classes_is_one_sample(src):
    savemat, truth = need("scipy.io").savemat, mask(4) // 255
    savemat(write(src, {"readme": ""}) / "farms.mat", {"farms": np.ones((16, 20, 30), np.uint16)})
    savemat(src / "farms_gt.mat", {"farms_gt": truth})
    data = load(src)["train"]
    assert data["farms"][0].shape == (16, 20, 30) and np.array_equal(data["farms_gt"], [truth])
