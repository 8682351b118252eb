"""Python datasets keep their files' bytes and their class names, and read back as they yield."""

import io

import numpy as np
import pytest
from PIL import Image

import readers
from tests.support import SAMPLES, assert_same, converted, encode, load, need, pixels, stored_samples, write

data = need("torch.utils.data")
ImageFolder = need("torchvision.datasets").ImageFolder


def turned(seed):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(pixels(seed), "JPEG", exif=exif)


def assert_reads_as(loaded, images):
    assert_same(loaded["train"]["image"], [np.asarray(image) for image in images])


def test_a_subset_of_ours_keeps_files_and_names(src, dst):
    converted(SAMPLES / "images/val", src)
    whole, chosen = readers.open(src), [7, 0, 9]
    for subset in (whole.subset(chosen), data.Subset(data.Subset(whole, range(10)), chosen)):
        assert converted(subset, dst, overwrite=True).splits["train"].fingerprint == whole.subset(chosen).fingerprint
        assert readers.open(dst).classes == whole.classes


def test_an_image_folder_keeps_files_that_give_its_pixels(src, dst):
    files = {
        "a/1.jpg": turned(1),
        "a/2.png": encode(pixels(2, channels=())),
        "b/3.png": encode(pixels(3, channels=(4,))),
    }
    folder = ImageFolder(write(src, files))
    assert_reads_as(load(folder), [image for image, _ in folder])
    converted(folder, dst)
    assert [(own.label, own.image) for own in stored_samples(dst)] == [(name[0], own) for name, own in files.items()]


def test_pixels_are_stored_where_a_transform_changes_them(src):
    write(src, ["a/1.jpg", "b/2.jpg"])
    second = np.asarray(Image.open(src / "b/2.jpg"))
    for transform, warned in ((np.flipud, False), (lambda own: own // 2 if np.array_equal(own, second) else own, True)):
        folder = ImageFolder(src, transform, loader=lambda path: np.asarray(Image.open(path)))
        loaded = load(folder)
        assert_reads_as(loaded, [image for image, _ in folder])
        assert loaded.datasets["train"].schema["image"].encoding is None
        assert ("sample 1 is not what its file decodes to" in loaded.warnings) == warned


def test_a_concatenation_matches_classes_by_name(src):
    write(src, ["x/cat/1.png", "x/dog/2.png", "y/ant/3.png", "y/dog/4.png"])
    both = data.ConcatDataset([ImageFolder(src / "x"), ImageFolder(src / "y")])
    loaded = load(data.Subset(both, [3, 0, 2, 1]))
    assert (loaded.datasets["train"].classes, loaded["train"]["label"]) == (["cat", "dog", "ant"], [1, 0, 2, 1])
    assert_reads_as(loaded, [both[n][0] for n in (3, 0, 2, 1)])
    assert "only some of the joined datasets" in load(data.ConcatDataset([both, [(pixels(0), 0)]])).warnings


class ClassLabel:
    names = ("no", "yes")


class HubDataset:
    """As much of `datasets.Dataset` as is used."""

    Image = type("Image", (), {"__init__": lambda self, decode=True: setattr(self, "decode", decode)})

    def __init__(self, files, feature=None):
        self.files, self.features = files, {"image": feature or self.Image(), "answer": ClassLabel()}

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        file = self.files[index]
        return {
            "image": Image.open(io.BytesIO(file)) if self.features["image"].decode else {"bytes": file},
            "answer": 1,
        }

    def select_columns(self, names):
        return self

    def cast_column(self, name, feature):
        return HubDataset(self.files, feature)


@pytest.mark.parametrize("channels", [(3,), ()])
def test_a_hugging_face_dataset_keeps_files_and_names(channels):
    colour, other = encode(pixels(0), "JPEG"), encode(pixels(1, channels=channels), "JPEG")
    loaded = load({"train": HubDataset([colour, other]), "test": HubDataset([other])})
    schema = loaded.datasets["train"].schema
    assert schema["answer"].classes == ("no", "yes") and bool(schema["image"].encoding) == bool(channels)
    assert_same(loaded["test"]["image"], [np.asarray(Image.open(io.BytesIO(other)))])


def test_map_keeps_the_names_of_a_renamed_label_and_tells_of_a_changed_one():
    renamed = load(SAMPLES / "images/val", map=lambda own: {"image": own["image"], "target": own["label"]})
    assert renamed.datasets["train"].classes == ["cross", "disc", "triangle"] and not renamed.warnings
    changed = load(SAMPLES / "images/val", map=lambda own: own | {"label": own["label"] % 2})
    assert changed.datasets["train"].classes is None and "class names were dropped" in changed.warnings
