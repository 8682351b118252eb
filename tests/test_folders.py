import os
import shutil
import zipfile

import numpy as np
import pytest

from tests.support import encode, load, pixels, refusal, snapshot, tar_bytes, write


def test_order_and_classes_follow_image_folder(src):
    names = [
        "b/10.png",
        "b/9.png",
        "b/Z.PNG",
        "b/sub/1.png",
        "b/sub-x/1.png",
        "b/sub/deep/1.png",
        "B/é 1.2.jpeg",
        "10/a.png",
        "2/a.png",
        "b-c/a.png",
    ]
    data = load(write(src, names))
    classes = sorted(entry.name for entry in os.scandir(src))
    expected = [
        (os.path.relpath(os.path.join(root, name), src), number)
        for number, folder in enumerate(classes)
        for root, _, files in sorted(os.walk(src / folder))
        for name in sorted(files)
    ]
    assert data.datasets["train"].classes == classes
    assert list(zip(data["train"]["key"], data["train"]["label"], strict=True)) == expected


def test_junk_is_ignored_and_other_files_are_counted(src):
    write(
        src,
        [
            "cat/1.jpg",
            "dog/1.jpg",
            ".ipynb_checkpoints/1.jpg",
            "cat/.ipynb_checkpoints/1.jpg",
            "__MACOSX/cat/1.jpg",
            "preview.png",
        ],
    )
    data = load(
        write(
            src,
            {"cat/._1.jpg": b"\0\5", ".DS_Store": b"", "dog/Thumbs.db": b"x", "docs/a.md": "hi", "dog/notes.doc": "x"},
        )
    )
    assert data.labels() == {"cat/1.jpg": "cat", "dog/1.jpg": "dog"} and data.datasets["train"].classes == [
        "cat",
        "dog",
    ]
    assert "ignored 2 other files: 1 .doc, 1 .md" in data.report.notes


def test_one_class_map_for_all_splits(src):
    data = load(
        write(src, ["Train/a/1.png", "Train/b/", "Train/c/1.png", "Train/d/1.png", "VALID/d/1.png", "test/1.png"])
    )
    assert list(data) == ["train", "valid", "test"]
    assert (data["train"]["label"], data["valid"]["label"], list(data["test"])) == ([0, 2, 3], [3], ["image", "key"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["bullet_train.JPEG", "tabby.JPEG"], {"train": [None, None]}),
        (["car/1.png", "train/1.png"], {"train": ["car", "train"]}),
        (["bullet_train/1.png", "test_tube/1.png"], {"train": ["bullet_train", "test_tube"]}),
        (["mask/1.png", "no_mask/1.png"], {"train": ["mask", "no_mask"]}),
        (["face/1.png", "face_mask/1.png"], {"train": ["face", "face_mask"]}),
        (["wrap/README.md", "wrap/data/a/1.png", "wrap/data/b/1.png"], {"train": ["a", "b"]}),
        (["images/1.png", "notes.md"], {"train": [None]}),
        (["train/1.png", "test/1.png"], {"train": [None], "test": [None]}),
        (["train2017/1.png", "val2017/1.png"], {"train": [None], "val": [None]}),
        (["train/a/1.png", "train/b/1.png", "test/unknown/1.png"], {"train": ["a", "b"], "test": [None]}),
        (["train/train/a/1.png", "train/train/b/1.png", "test/test/b/1.png"], {"train": ["a", "b"], "test": ["b"]}),
        (["a/train/1.png", "a/test/1.png", "b/train/1.png"], {"train": ["a", "b"], "test": ["a"]}),
        (["train/a/1.png", "train/b/1.png", "holdout/b/1.png"], {"train": ["a", "b"], "holdout": ["b"]}),
        (
            ["s_train/s_train/a/1.png", "s_train/s_train/b/1.png", "s_test/s_test/b/1.png"],
            {"train": ["a", "b"], "test": ["b"]},
        ),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_layouts(src, names, expected):
    data = load(write(src, {name: "text" if name.endswith(".md") else None for name in names}))
    found = {s: list(data.labels(s).values()) if "label" in data[s] else [None] * len(data[s]["key"]) for s in data}
    assert found == expected


def test_what_is_ambiguous_names_the_flag(src):
    write(src, ["train/1.png", "test/1.png", "car/1.png"])
    assert "SPLIT=PATH" in refusal(src)
    assert list(load(src, label_regex="^([^/]+)/").labels().values()) == ["car", "test", "train"]


def test_an_image_in_no_class_is_a_bad_sample(src):
    assert "'3.png'): it lies beside the class folders" in refusal(write(src, ["a/1.png", "b/2.png", "3.png"]))


def test_links_and_loops(src, tmp_path):
    write(tmp_path / "elsewhere", ["1.png"])
    write(src, ["a/1.png"])
    (src / "b").symlink_to(tmp_path / "elsewhere")
    (src / "a/2.png").symlink_to("1.png")
    (src / "a/loop").symlink_to(src)
    (src / "a/self").symlink_to("self")
    os.mkfifo(src / "a/pipe.png")
    data = load(src)
    assert data.labels() == {"a/1.png": "a", "a/2.png": "a", "b/1.png": "b"} and "loop" in data.warnings


def test_names_that_are_not_utf8(src):
    assert load(write(src, [os.fsdecode(b"caf\xe9/\xff.png"), "tea/1.png"])).labels() == {
        "caf\\xe9/\\xff.png": "caf\\xe9",
        "tea/1.png": "tea",
    }


def test_labels_in_names(src):
    write(src, ["x_10.png", "y_02.png", "cat.7.png"])
    assert "'cat.7.png'): --label-regex" in refusal(src, label_regex=r"_(\d+)\.png$")
    assert load(src, label_regex=r"(\d+)\.png$").labels() == {"cat.7.png": 7, "x_10.png": 10, "y_02.png": 2}
    assert load(src, label_regex=r"^([a-z]+)").datasets["train"].classes == ["cat", "x", "y"]


def test_tiny_imagenet(src):
    write(
        src,
        [
            "train/n2/images/n2_0.JPEG",
            "train/n1/images/n1_0.JPEG",
            "val/images/val_0.JPEG",
            "val/images/val_1.JPEG",
            "test/images/test_0.JPEG",
        ],
    )
    boxes = {f"train/{n}/{n}_boxes.txt": f"{n}_0.JPEG\t0\t1\t2\t3\n" for n in ("n1", "n2")}
    write(src, boxes | {"wnids.txt": "n2\nn1\n", "words.txt": "n1\tfish\n"})
    data = load(write(src, {"val/val_annotations.txt": "val_0.JPEG\tn2\t0\t32\t44\t62\nval_1.JPEG\tn2\t5\t6\t7\t8\n"}))
    assert (data["train"]["label"], data["val"]["label"], list(data["test"])) == ([0, 1], [1, 1], ["image", "key"])
    assert data["val"]["box"][0].tolist() == [0, 32, 44, 62]


@pytest.mark.parametrize(
    "pattern",
    [("images/{}.jpg", "masks/{}.png"), ("train/images/{}.jpg", "train/labels/{}.png"),
     ("images/train/{}.jpg", "annotations/train/{}.png"), ("train/{}.jpg", "train_masks/{}_mask.png")],
)  # fmt: skip
def test_images_with_masks(src, pattern):
    image, mask = (text.format for text in pattern)
    write(
        src,
        {image("a"): None, image("b"): None}
        | {mask(name): encode(np.full((8, 10), n, np.uint8)) for n, name in enumerate("ab")},
    )
    data = load(src)["train"]
    assert list(data) == ["image", "mask", "key"] and [m[0, 0] for m in data["mask"]] == [0, 1]
    write(src, {image("c"): None, mask("d"): encode(pixels(0, channels=()))})
    assert [item.reason for item in load(src, on_error="skip").report.skipped] == [
        "it has no mask",
        "this mask has no image",
    ]


def test_captions_beside_images(src):
    data = load(write(src, {"1.png": None, "1.txt": "\ufeffa cat\r\n", "2.png": None, "2.txt": "un café"}))
    assert data["train"]["text"] == ["a cat", "un café"]


def test_archives_and_archives_of_archives(src, tmp_path):
    files = snapshot(write(tmp_path / "folder", ["n01/a.JPEG", "n01/b.JPEG", f"n07/{'ü' * 90}.JPEG"]))
    expected = load(tmp_path / "folder").report.splits
    classes = {f"{c}.tar": tar_bytes({n[4:]: d for n, d in files.items() if n.startswith(c)}) for c in ("n07", "n01")}
    write(
        src,
        {
            "gnu.tgz": tar_bytes({f"./wrap/{n}": d for n, d in files.items()}, "w:gz", format=1),
            "imagenet.tar": tar_bytes(classes),
        },
    )
    write(src / "classes", classes)
    with zipfile.ZipFile(src / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (files | {"__MACOSX/n01/._a.JPEG": b"x"}).items():
            archive.writestr(name, data)
    for name in ("gnu.tgz", "imagenet.tar", "classes", "all.zip"):
        assert load(src / name).report.splits == expected, name


def test_an_archive_for_each_split_beside_a_table(src):
    write(src, {f"{split}.tar": tar_bytes({f"{split}/1.png": encode(pixels(0))}) for split in ("train", "test")})
    data = load(write(src, {"train.csv": "id,label\n1,cat\n"}))
    assert data.labels() == {"train/1.png": "cat"} and list(data["test"]) == ["image", "key"]


def test_named_splits_share_one_class_map(src):
    write(src, ["one/a/1.png", "one/c/1.png", "two/b/1.png", "two/c/1.png"])
    data = load([f"train={src}/one", f"hold out={src}/two"])
    assert (data["train"]["label"], data["hold out"]["label"], data.datasets["train"].classes) == (
        [0, 2],
        [1, 2],
        ["a", "b", "c"],
    )


def test_globs(src):
    write(src, ["a/1.png", "a/2.jpg", "b/3.png"])
    assert load(f"{src}/*/*.png").labels() == {"a/1.png": "a", "b/3.png": "b"}


def test_mixed_kinds_need_from(src):
    np.save(write(src, ["1.png", "2.png"]) / "x.npy", np.zeros((3, 50)))
    assert "--from" in refusal(src)
    assert "x.npy" in load(src, from_="images").warnings and list(load(src, from_="arrays")["train"]) == ["x"]


def test_nothing_to_convert(src):
    assert "It is empty" in refusal(src)
    assert "1 .md" in refusal(write(src, {"a.md": "hello"}))


def with_masks(src, image, mask, names="ab"):
    masks = {mask.format(name): encode(np.full((8, 10), n, np.uint8)) for n, name in enumerate(names)}
    return write(src, dict.fromkeys(image.format(name) for name in names) | masks)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("PNGImages/{}.png", "PedMasks/{}_mask.png"),
        ("Original/{}.png", "Ground Truth/{}.png"),
        ("Task1-2_Training_Input/{}.jpg", "Task1_Training_GroundTruth/{}_segmentation.png"),
        ("leftImg8bit/train/{}_leftImg8bit.png", "gtFine/train/{}_gtFine_labelIds.png"),
        ("train/{}.png", "trainannot/{}.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("train/{}.jpg", "train/{}_mask.png"),
        ("{}/images/x.png", "{}/masks/x.png"),
    ],
)
def test_masks_however_they_are_named(src, image, mask):
    data = load(with_masks(src, image, mask))["train"]
    assert list(data) == ["image", "mask", "key"] and [m[0, 0] for m in data["mask"]] == [0, 1]
    assert data["key"] == [image.format(name) for name in "ab"]


def test_masks_within_class_folders(src):
    with_masks(src, "benign/{}.png", "benign/{}_mask.png")
    data = load(with_masks(src, "malignant/{}.png", "malignant/{}_mask.png"))
    assert data["train"]["label"] == [0, 0, 1, 1] and [m[0, 0] for m in data["train"]["mask"]] == [0, 1, 0, 1]


def test_folders_that_no_two_splits_share_are_not_the_classes_of_masked_images(src):
    with_masks(src, "images/train/bonn/{}.png", "masks/train/bonn/{}.png")
    data = load(with_masks(src, "images/val/ulm/{}.png", "masks/val/ulm/{}.png"))
    assert list(data["train"]) == list(data["val"]) == ["image", "mask", "key"]


def test_a_split_without_masks_has_no_mask_field(src):
    data = load(write(with_masks(src, "train/{}.jpg", "train_masks/{}_mask.png"), ["test/c.jpg"]))
    assert (list(data["train"]), list(data["test"])) == (["image", "mask", "key"], ["image", "key"])


def test_a_class_without_masks_gets_empty_ones(src):
    with_masks(src, "test/crack/{}.png", "ground_truth/crack/{}_mask.png")
    data = load(write(src, ["train/good/a.png", "test/good/a.png"]))
    assert list(data.labels("test").values()) == ["crack", "crack", "good"] and "mask" not in data["train"]
    assert [(mask.shape, mask.max()) for mask in data["test"]["mask"]] == [((8, 10), 0), ((8, 10), 1), ((8, 10), 0)]


def test_two_sets_of_masks_are_two_fields(src):
    with_masks(src, "images/{}.jpg", "SegmentationClass/{}.png")
    data = load(with_masks(src, "images/{}.jpg", "SegmentationObject/{}.png", "ba"))["train"]
    assert [[mask[0, 0] for mask in data[name]] for name in ("mask", "mask_object")] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "classes",
    [["ford_gt", "mustang"], ["lie", "truth"], ["cat", "dog", "picture_frame", "ski_mask"], ["00000", "00001"]],
)
def test_classes_that_only_sound_like_something_else(src, classes):
    assert list(load(write(src, [f"{name}/1.png" for name in classes])).labels().values()) == classes


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train/1.png", "test1/1.png"], {"train": False, "test": False}),
        (
            ["s_train/s_train/a/1.png", "s_train/s_train/b/1.png", "s_test/s_test/a/1.png", "s_pred/s_pred/1.png"],
            {"train": True, "test": True, "pred": False},
        ),
    ],
)
def test_splits_named_alike(src, names, expected):
    assert {split: "label" in fields for split, fields in load(write(src, names)).items()} == expected


def test_a_folder_may_be_a_split_and_a_class(src):
    data = load(write(src, [f"{split}{side}/1.png" for split in ("train", "test") for side in "AB"]))
    assert data.labels("test") == {"testA/1.png": "A", "testB/1.png": "B"} and data["train"]["label"] == [0, 1]


def test_folders_that_are_partly_splits_are_refused(src):
    folders = ["box_train", "box_test", "spare"]
    assert "SPLIT=PATH" in refusal(write(src, [f"{folder}/1.png" for folder in folders]))
    assert load(src, label_regex="^([^/]+)/").datasets["train"].classes == sorted(folders)
    assert list(load([f"{folder}={src}/{folder}" for folder in folders])[folders[0]]) == ["image", "key"]


@pytest.mark.parametrize("names", [["00000/000001.jpg", "00001/000011.jpg"], ["part1/a.jpg", "part2/b.jpg"]])
def test_shards_are_not_classes(src, names):
    data = load(write(src, names))
    assert list(data["train"]) == ["image", "key"] and "'([^/]+)/[^/]+$'" in data.warnings
    assert list(load(src, label_regex="([^/]+)/[^/]+$").labels()) == names


@pytest.mark.parametrize("name", ["labels/a.txt", "imagelabels.mat", "train_test_split.txt"])
def test_unused_files_that_look_like_labels_get_a_warning(src, name):
    assert name in load(write(src, {"images/a.jpg": None, name: "0 .5 .5\n"})).warnings


@pytest.mark.parametrize(("image", "mask"), [("{}_sat.png", "{}_mask.png"), ("image_{}.png", "mask_{}.png")])
def test_masks_in_the_folder_of_their_images(src, image, mask):
    files = {image.format(n): encode(pixels(n)) for n in range(3)}
    data = load(write(src, files | {mask.format(n): encode(np.full((8, 10), n, np.uint8)) for n in range(3)}))
    assert data["train"]["key"] == list(files) and [value[0, 0] for value in data["train"]["mask"]] == [0, 1, 2]


@pytest.mark.parametrize("other", ["nomask_{}.png", "{}_nomask.png"])
def test_people_with_and_without_masks_are_not_pairs(src, other):
    names = [pattern.format(n) for pattern in (other, other.replace("no", "")) for n in range(3)]
    assert sorted(load(write(src, names))["train"]["key"]) == sorted(names)


@pytest.mark.parametrize(
    ("image", "partner", "field"), [("input", "target", "target"), ("image", "matte", "mask"), ("lr", "hr", "hr")]
)
def test_inputs_and_targets_are_not_classes(src, image, partner, field):
    write(src, [f"{folder}/{n}.png" for folder in (image, partner) for n in range(3)])
    data = load(src)["train"]
    assert list(data) == ["image", field, "key"] and np.array_equal(data[field], [pixels(n) for n in (3, 4, 5)])
    assert len(load(src, label_regex="([^/]+)/[^/]+$")["train"]["label"]) == 6


def test_x_and_y_could_be_pairs_or_classes(src):
    assert "may be pairs" in refusal(write(src, [f"{folder}/{n}.png" for folder in "XY" for n in range(3)]))


@pytest.mark.parametrize(("train", "test"), [("rps", "rps-test-set"), ("trainval", "test")])
def test_a_training_folder_that_is_not_called_train(src, train, test):
    data = load(write(src, [f"{split}/{name}/1.png" for split in (train, test) for name in ("paper", "rock")]))
    assert list(data) == ["train", "test"] and data.labels() == {f"{train}/{n}/1.png": n for n in ("paper", "rock")}


def test_classes_that_lie_deeper(src):
    write(src / "folds", [f"{fold}/{name}/1.png" for fold in ("a", "b") for name in ("cat", "dog")])
    assert "each holds 'cat', 'dog'" in load(src / "folds").warnings
    write(src / "twice", [f"{copy}{name}/1.png" for copy in ("", "pets/") for name in ("cat", "dog")])
    assert "'pets' repeats the folders that lie beside it" in refusal(src / "twice")


@pytest.mark.parametrize("tops", [["train", "test"], ["images"], ["leaves"]])
def test_a_folder_that_was_unpacked_into_itself(src, tops):
    keys = [f"{top}/{top}{n}.png" for top in tops for n in range(12)]
    write(src, keys)
    for top in tops:
        shutil.copytree(src / top, src / top / top)
    keys = [key.removeprefix("leaves/") for key in keys]  # keys begin below a lone folder
    labels = {key: ("rust", "scab")[n % 2] for n, key in enumerate(keys[:12])}
    rows = [f"{os.path.basename(key)},{label}\n" for key, label in labels.items()]
    data = load(write(src, {f"{'leaves/' * ('leaves' in tops)}train.csv": "id,label\n" + "".join(rows)}))
    assert sorted(key for split in data for key in data[split]["key"]) == sorted(keys)
    assert data.labels() == labels and not data.warnings


def test_a_table_beside_an_inner_copy_is_read(src):
    write(src / "pets", [f"{split}/{split}{n}.png" for split in ("train", "test") for n in range(2)])
    shutil.copytree(src / "pets", src / "pets/pets")
    data = load(write(src, {"pets/train.csv": "id,label\ntrain0,cat\ntrain1,dog\n"}))
    assert data.labels() == {"train/train0.png": "cat", "train/train1.png": "dog"}


def test_an_inner_folder_with_other_pictures_is_no_copy(src):
    write(src, [f"{folder}/{n}.png" for folder in ("train", "train/train", "test") for n in range(3)])
    assert "beside the class folders" in refusal(src)


def test_folders_that_are_named_as_a_split_share_their_classes(src):
    write(src, [f"{split}{side}/1.png" for split in ("train", "test") for side in "AB"])
    data = load({split: [src / f"{split}{side}" for side in "AB"] for split in ("train", "test")})
    assert data.datasets["test"].classes == ["A", "B"] and data["test"]["label"] == [0, 1]


def test_classes_may_mention_a_split(src):
    write(src, [f"{split}/{name}_test/1.png" for split in "ab" for name in ("negative", "positive")])
    data = load({"train": src / "a", "test": src / "b"})
    assert data.datasets["test"].classes == ["negative_test", "positive_test"] and data["test"]["label"] == [0, 1]
