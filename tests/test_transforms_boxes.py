"""Boxes, fills and interpolation. torchvision's v2 transforms and Pillow give the expected values."""

import numpy as np
import pytest
from PIL import Image

import readers
from readers.transforms import BoxFormat, CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize, Views
from tests.support import assert_same, need, pixels
from tests.transforming import coordinates, dataset, first_batch, scenes, written_as

STYLES = [("xyxy", "pixels"), ("xywh", "relative"), ("cxcywh", "percent")]


@pytest.fixture(scope="module", params=STYLES, ids=" ".join)
def styled(request, tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("boxes"), scenes(12, *request.param), *request.param), request.param


@pytest.fixture(scope="module")
def v2():
    return need("torchvision.transforms.v2")


def as_torchvision(v2, sample, change):
    """The corners and classes that are left once `change` has moved the boxes."""
    torch, tv_tensors = need("torch"), need("torchvision.tv_tensors")
    boxes = tv_tensors.BoundingBoxes(sample["boxes"], format="XYXY", canvas_size=sample["image"].shape[:2])
    target = {"boxes": v2.ClampBoundingBoxes()(change(boxes)), "labels": torch.from_numpy(sample["box_labels"])}
    kept = v2.SanitizeBoundingBoxes()(target)
    return kept["boxes"].numpy(), kept["labels"].numpy()


def window_of(mask):
    """Top, left, height and width, from the corners of a crop of `coordinates`."""
    (top, left), (bottom, right) = mask[0, 0, :2].tolist(), mask[-1, -1, :2].tolist()
    return top - 1, left - 1, bottom - top + 1, right - left + 1


def counterparts(v2):
    functional = v2.functional
    return {
        "centre": (CenterCrop((20, 24)), lambda boxes, _: functional.center_crop(boxes, [20, 24])),
        "padded": (CenterCrop((60, 24)), lambda boxes, _: functional.center_crop(boxes, [60, 24])),
        "short side": (Resize(25), lambda boxes, _: functional.resize(boxes, [25])),
        "stretched": (Resize((50, 30)), lambda boxes, _: functional.resize(boxes, [50, 30])),
        "mirrored": (RandomFlip(1), lambda boxes, _: functional.horizontal_flip(boxes)),
        "upside down": (RandomFlip(1, axis=0), lambda boxes, _: functional.vertical_flip(boxes)),
        "crop": (RandomCrop(16), lambda boxes, mask: functional.crop(boxes, *window_of(mask))),
        "resized crop": (
            RandomResizedCrop((64, 80)),
            lambda boxes, mask: functional.resized_crop(boxes, *window_of(mask), [64, 80]),
        ),
    }


def test_boxes_move_as_torchvision_moves_them(v2, styled):
    data, style = styled
    for name, (step, change) in counterparts(v2).items():
        batch, dropped = first_batch(data, step), 0
        for row, sample in enumerate(scenes(12)):
            mask = batch["mask"][row]
            corners, labels = as_torchvision(v2, sample, lambda boxes, c=change, m=mask: c(boxes, m))
            expected = written_as(corners, *style, *mask.shape[:2])
            np.testing.assert_allclose(batch["boxes"][row], expected, atol=1e-4, err_msg=name)
            assert_same(batch["box_labels"][row], labels)
            dropped += len(sample["boxes"]) - len(labels)
        assert bool(dropped) == (name in ("centre", "padded", "crop", "resized crop"))


def test_each_box_stays_round_its_own_instance_through_a_recipe(styled):
    steps = [RandomFlip(), RandomCrop(30, padding=3), RandomFlip(vertical=True), Resize(60), BoxFormat("xyxy")]
    batch = first_batch(styled[0], Views(a=steps, b=steps[1:]))
    assert list(batch)[:5] == ["a", "a_mask", "a_boxes", "a_box_labels", "a_instances"]
    for view in "ab":
        pairs = list(zip(*(np.concatenate(batch[f"{view}_{name}"]) for name in ("boxes", "instances")), strict=True))
        assert 10 < len(pairs) < sum(len(sample["boxes"]) for sample in scenes(12))
        for box, instance in pairs:
            assert box.dtype == np.float32
            np.testing.assert_allclose(box, Image.fromarray(instance).getbbox(), atol=1e-4)


def test_box_format_is_torchvisions(v2, styled):
    convert = need("torchvision.ops").box_convert
    for layout in ("xyxy", "xywh", "cxcywh"):
        batch = first_batch(styled[0], BoxFormat(layout, "relative"))
        for boxes, sample in zip(batch["boxes"], scenes(12), strict=True):
            expected = convert(need("torch").from_numpy(sample["boxes"]), "xyxy", layout).numpy()
            np.testing.assert_allclose(boxes, expected / np.tile(sample["image"].shape[1::-1], 2), atol=1e-6)
    with pytest.raises(readers.DatasetError, match="size of the picture"):
        first_batch(styled[0], BoxFormat("xyxy", "relative"), BoxFormat("xyxy"), fields=["boxes"])


def test_boxes_of_no_recorded_format_are_not_left_in_silence(dst):
    boxes = np.array([[0, 0, 1, 1], [4, 3, 2, 2], [4, 4, 0, 0]])
    data = dataset(dst, [{"image": pixels(0), "bboxes": boxes, "kinds": np.array([7, 8, 9])}])
    with pytest.warns(UserWarning, match=r'BoxFormat\("xyxy", stored="xywh"\)'):
        assert_same(first_batch(data, CenterCrop(4))["bboxes"][0], boxes)
    with pytest.raises(readers.DatasetError, match="does not say how 'bboxes'"):
        first_batch(data, BoxFormat("xyxy"))
    batch = first_batch(data, BoxFormat("xyxy", stored="xywh", parallel=["kinds"]), CenterCrop(4))
    assert (batch["bboxes"][0].tolist(), batch["kinds"][0].tolist()) == ([[1, 1, 3, 3], [1, 2, 1, 2]], [8, 9])


def test_boxes_without_their_classes_are_an_error(styled):
    with pytest.raises(readers.DatasetError, match="'box_labels' must have one entry for each"):
        first_batch(styled[0], lambda batch: batch | {"boxes": [b[:1] for b in batch["boxes"]]}, CenterCrop(8))


@pytest.mark.parametrize("ragged", [False, True])
def test_fill(dst, ragged):
    widths = (6, 8) if ragged else (6, 6)
    samples = [{"image": pixels(0, 4, width), "mask": pixels(1, 4, width, ())} for width in widths]
    data = dataset(dst, samples)
    for fill, colour, level in (({"mask": 255}, 0, 255), (9, 9, 0), ({"image": (1, 2, 3), "mask": 4}, (1, 2, 3), 4)):
        batch = first_batch(data, CenterCrop((8, 10), fill=fill))
        image, mask = np.full((8, 10, 3), colour, np.uint8), np.full((8, 10), level, np.uint8)
        image[2:6, 2:8], mask[2:6, 2:8] = samples[0]["image"], samples[0]["mask"]
        assert_same([batch["image"][0], batch["mask"][0]], [image, mask])
    data = dataset(dst, [{"image": coordinates(6, 6), "mask": np.ones((6, 6), "u1")}] * 30)
    batch = first_batch(data, RandomCrop(6, padding=7, fill={"mask": 255}), RandomFlip())
    assert_same(batch["mask"], np.where(batch["image"][..., 2], 1, 255).astype(np.uint8))
    assert (batch["mask"] == 255).any()


def test_a_fill_that_cannot_apply_is_an_error(dst):
    data = dataset(dst, [{"image": pixels(0), "mask": pixels(0, channels=())}])
    for fill, words in (({"masks": 1}, "names 'masks'"), ({"mask": -1}, "1 x uint8"), ((1, 2), "3 x uint8")):
        with pytest.raises(readers.DatasetError, match=words):
            first_batch(data, RandomCrop(4, fill=fill))


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos", "nearest"])
def test_interpolation_is_pillows_and_leaves_masks_alone(v2, dst, name):
    picture, deep = pixels(0, 20, 30), np.uint16(pixels(1, 20, 30, ()) > 127) * 65535
    data = dataset(dst, [{"image": picture, "deep": deep, "mask": picture[..., 0]}])
    method = Image.Resampling[name.upper()]
    for choice in (name, method, v2.InterpolationMode(name)):
        for step in (
            Resize((33, 41), interpolation=choice),
            RandomResizedCrop((33, 41), (1, 1), (1.5, 1.5), interpolation=choice),
        ):
            batch = first_batch(data, step)
            assert np.abs(batch["image"][0] - np.float32(Image.fromarray(picture).resize((41, 33), method))).max() <= 1
            expected = np.asarray(Image.fromarray(np.float32(deep)).resize((41, 33), method)).clip(0, 65535)
            np.testing.assert_allclose(batch["deep"][0], expected, atol=1)
            assert set(batch["mask"].ravel()) <= set(picture[..., 0].ravel())
    with pytest.raises(ValueError, match="'bicubic'"):
        Resize(8, interpolation="cubic")


def test_nothing_is_left_behind_in_silence_when_its_companion_is_not_read(dst):
    data = dataset(dst, scenes(8)[1::6], "xyxy")  # all of one size
    with pytest.raises(readers.DatasetError, match="'instances' can follow its picture only together with 'boxes'"):
        first_batch(data, RandomFlip(1), fields=["image", "instances"])
    flipped = first_batch(data, RandomFlip(1), fields=["image", "instances", "boxes"])
    assert_same(flipped["instances"], first_batch(data, fields=["instances"])["instances"][..., ::-1])
    with pytest.warns(UserWarning, match="the picture that 'boxes' lie on is not in the batch"):
        first_batch(data, RandomFlip(1), fields=["mask", "boxes"])


@pytest.mark.parametrize("name", ["polygons", "keypoints"])
def test_outlines_are_not_left_behind_in_silence(dst, name):
    data = dataset(dst, [{"image": pixels(0), name: "[[1, 2, 3, 4, 5, 6]]"}])
    with pytest.warns(UserWarning, match=f"leave '{name}' where they were"):
        first_batch(data, RandomFlip(1))
