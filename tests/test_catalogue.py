"""Every entry of the catalogue is well formed, and gives what the dataset's own loader gives."""

import json
import re

import numpy as np
import pytest

from convert.sources.guess.catalogue import entries, recipe_of
from tests.support import ROOT, assert_same, dsferry, encode, load, need, pixels, write


def quietly(source):
    loaded = load(source)
    assert loaded.report.warnings == []
    return loaded


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


@pytest.mark.parametrize("file", entries())
def test_an_entry_is_valid_and_in_the_manual(file):
    about = entries()[file]
    assert list(about) == ["name", "identify", "facts"] and all(about.values())
    assert recipe_of(file).samples
    paths = [path for wanted in about["identify"] for path in (wanted if isinstance(wanted, list) else [wanted])]
    assert not [path for path in paths if re.search(r"[*{|]|^/", path)]
    assert about["name"] in " ".join((ROOT / "docs/recipes.md").read_text().split())


def test_stl10_is_stored_by_columns_with_labels_from_one(src):
    pictures = [pixels(seed, 96, 96) for seed in range(3)]
    stored = [b"".join(picture[..., channel].tobytes("F") for channel in range(3)) for picture in pictures]
    files = {"train_X.bin": stored[0] + stored[1], "train_y.bin": b"\2\1", "unlabeled_X.bin": stored[2]}
    loaded = quietly(write(src, files | {"class_names.txt": lines("airplane", "bird"), "fold_indices.txt": "0 1\n"}))
    assert_same(loaded["train"]["image"] + loaded["unlabeled"]["image"], pictures)
    assert loaded["train"]["label"] == [1, 0] and "label" not in loaded["unlabeled"]
    assert list(loaded.datasets["train"].classes) == ["airplane", "bird"]


@pytest.fixture
def svhn(src):
    digits = np.stack([pixels(seed, 32, 32) for seed in range(5)], axis=-1)
    need("scipy.io").savemat(src / "train_32x32.mat", {"X": digits, "y": np.uint8([[10], [1], [9], [10], [2]])})
    return src


def test_svhn_calls_the_digit_zero_ten(svhn):
    train = quietly(svhn)["train"]
    assert train["label"] == [0, 1, 9, 0, 2]
    assert_same(train["image"][3], pixels(3, 32, 32))


def test_the_catalogue_can_be_turned_off(svhn, monkeypatch):
    assert load(svhn, catalogue=False)["train"]["y"] == [10, 1, 9, 10, 2]
    monkeypatch.setenv("DSFERRY_NO_CATALOGUE", "1")
    assert load(svhn)["train"]["y"] == [10, 1, 9, 10, 2]


def test_coco_keeps_which_boxes_are_crowds(src):
    about = {"images": [{"id": 9, "file_name": "09.jpg"}], "categories": [{"id": 1, "name": "person"}]}
    box = {"image_id": 9, "category_id": 1, "bbox": [1, 1, 2, 2], "segmentation": [[1, 1, 3, 1, 3, 3]]}
    tables = {"instances": [box | {"iscrowd": 1}, box | {"iscrowd": 0}], "captions": [{"image_id": 9, "caption": "Us"}]}
    files = {
        f"annotations/{kind}_val2017.json": json.dumps(about | {"annotations": own}) for kind, own in tables.items()
    }
    loaded = quietly(write(src, files | {"val2017/09.jpg": None}))
    assert loaded["val"]["iscrowd"][0].tolist() == [1, 0]
    assert "iscrowd" in loaded.datasets["val"].schema["boxes"].role.parallel


def test_flowers_are_split_by_number(src):
    savemat = need("scipy.io").savemat
    write(src, [f"jpg/image_{number:05}.jpg" for number in range(1, 6)])
    savemat(src / "imagelabels.mat", {"labels": np.uint8([[77, 77, 1, 102, 1]])})
    savemat(src / "setid.mat", {"trnid": [[4, 1]], "valid": [[5]], "tstid": [[2, 3]]})
    loaded = quietly(src)
    assert loaded.labels("train") == {"jpg/image_00001.jpg": 76, "jpg/image_00004.jpg": 101}
    assert loaded.labels("val") == {"jpg/image_00005.jpg": 0}


def test_cub_beside_the_file_that_its_archive_leaves_outside(src):
    birds = ["001.Black_footed_Albatross/a.jpg", "002.Laysan_Albatross/b.jpg", "002.Laysan_Albatross/c.jpg"]
    write(src / "CUB_200_2011/images", birds)
    tables = {
        "images.txt": lines(f"1 {birds[2]}", f"2 {birds[0]}", f"3 {birds[1]}"),
        "train_test_split.txt": lines("1 0", "2 1", "3 1"),
        "bounding_boxes.txt": lines("1 1.0 2.0 3.0 4.0", "2 0.0 0.0 5.0 5.0", "3 2.0 2.0 1.0 1.0"),
    }
    write(src / "CUB_200_2011", tables)
    loaded = quietly(write(src, {"attributes.txt": "1 has_bill_shape::dagger\n"}))
    assert loaded.labels("test") == {f"CUB_200_2011/images/{birds[2]}": "002.Laysan_Albatross"}
    assert loaded["test"]["boxes"][0].tolist() == [[1, 2, 3, 4]]


def test_pets_have_their_official_ids(src):
    names = ["Abyssinian_1", "Bengal_10", "yorkshire_terrier_7", "pug_3"]
    write(src, [f"images/{name}.jpg" for name in names])
    write(src, {f"annotations/trimaps/{name}.png": encode(np.full((8, 10), 2, np.uint8)) for name in names})
    lists = {"trainval.txt": lines("Abyssinian_1 1 1 1", "Bengal_10 6 1 2"), "test.txt": "yorkshire_terrier_7 37 2 25"}
    loaded = quietly(write(src / "annotations", lists).parent)
    assert (loaded["train"]["label"], loaded["test"]["label"]) == ([0, 5], [36])


@pytest.mark.parametrize("kaggle", [False, True])
def test_celeba(src, kaggle):
    write(src / "img_align_celeba" / ("img_align_celeba" if kaggle else ""), ["000001.jpg", "000002.jpg"])
    parts, flags = ["000001.jpg 0", "000002.jpg 2"], ["000001.jpg -1  1  1", "000002.jpg  1 -1 -1"]
    header = "5_o_Clock_Shadow Bald Young"
    tables = {"list_eval_partition.txt": lines(*parts), "list_attr_celeba.txt": lines(2, f"{header} ", *flags)}
    if kaggle:
        rows = {
            "list_eval_partition.csv": ["image_id partition", *parts],
            "list_attr_celeba.csv": [f"image_id {header}", *flags],
        }
        tables = {name: re.sub(" +", ",", lines(*own)) for name, own in rows.items()}
    loaded = quietly(write(src, tables))
    assert (loaded["train"]["label"][0] > 0).tolist() == [False, True, True]
    assert (loaded["test"]["label"][0] > 0).tolist() == [True, False, False]


def voc(folder):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>6</ymax></bndbox>"
    found = f"<annotation><object><name>bird</name>{box}</object></annotation>"
    files = {"SegmentationClass/a.png": encode(np.eye(8, 10, dtype=np.uint8)), "ImageSets/Segmentation/train.txt": "a"}
    files |= {"ImageSets/Main/train.txt": "a\nb\n", "ImageSets/Main/aeroplane_train.txt": "a -1\nb -1\n"}
    files |= {
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "Annotations/a.xml": found,
        "Annotations/b.xml": found,
    }
    return write(folder, files)


def test_voc_is_offered_for_both_tasks(src):
    assert quietly(voc(src))["train"]["key"] == ["JPEGImages/a.jpg"]
    readings = json.loads(dsferry("inspect", src, "--json").out)["readings"]
    assert "detection" in readings[1]["summary"]
    assert [boxes.tolist() for boxes in load(src, reading=2)["train"]["boxes"]] == [[[1, 2, 5, 6]]] * 2


def test_another_year_of_voc_is_not_mixed_in(src):
    voc(src / "VOC2007"), voc(src / "VOC2012")
    loaded = load(src)
    assert loaded["train"]["key"] == ["VOC2012/JPEGImages/a.jpg"] and "VOC2007" in loaded.warnings


def test_an_entry_is_found_inside_wrapper_folders(src):
    write(src / "download/images_background", ["Greek/character01/1.png", "Greek/character02/1.png"])
    assert list(quietly(src).labels("background").values()) == ["Greek/character01", "Greek/character02"]


def test_one_of_the_identifying_paths_is_not_enough(src):
    write(src, [f"{domain}/{name}/1.png" for domain in ("art_painting", "cartoon") for name in ("dog", "elephant")])
    assert "catalogue" not in dsferry("inspect", src).out
    write(src, ["photo/giraffe/1.png", "sketch/dog/1.png"])
    loaded = quietly(src)
    assert loaded.labels()["photo/giraffe/1.png"] == "giraffe" and "sketch" in loaded["train"]["domain"]
