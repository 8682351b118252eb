"""Crops, flips and ZScore of volumes. numpy gives the expected values."""

import numpy as np
import pytest

import readers
from readers.transforms import CenterCrop, RandomCrop, RandomFlip, Resize, Views, ZScore
from tests.support import assert_same, pixels
from tests.transforming import dataset, first_batch

GRID = (9, 10, 11)
# Each voxel is its own number, from 1.
NUMBERS = np.arange(1, 1 + np.prod(GRID), dtype=np.int16).reshape(GRID)
LAYOUTS = {
    "no channels": lambda volume: volume * 2.0,
    "channels first": lambda volume: np.stack([volume, -volume, volume * 2.0]),
    "channels last": lambda volume: np.stack([volume, -volume, volume * 2.0], axis=-1),
}


@pytest.fixture(params=LAYOUTS)
def scan(request):
    return LAYOUTS[request.param]


def test_crops_take_every_place_and_the_same_of_the_mask(dst, scan):
    batch = first_batch(dataset(dst, [{"image": scan(NUMBERS), "mask": NUMBERS}] * 150), RandomCrop((8, 8, 12)))
    padded = np.pad(NUMBERS, ((0, 0), (0, 0), (1, 1)))
    places = {padded[a : a + 8, b : b + 8, c : c + 12].tobytes() for a in (0, 1) for b in (0, 1, 2) for c in (0, 1)}
    assert {mask.tobytes() for mask in batch["mask"]} == places
    np.testing.assert_array_equal(batch["image"], [scan(mask) for mask in batch["mask"]])


@pytest.mark.parametrize("with_mask", [False, True])
def test_flips_count_the_axes_of_space_even_after_a_crop_smaller_than_the_channels(dst, scan, with_mask):
    samples = [{"image": scan(NUMBERS[n:]), "mask": NUMBERS[n:], "affine": np.eye(4)} for n in (0, 2)]
    data, fields = dataset(dst, samples), ["image", "affine", *(["mask"] if with_mask else [])]
    for axis in range(3):
        batch = first_batch(data, RandomFlip(1, axis=axis), fields=fields)
        assert_same([batch["image"][1], batch["affine"][1]], [scan(np.flip(NUMBERS[2:], axis)), np.eye(4)])
        batch = first_batch(data, Views(a=[CenterCrop((1, 2, 3)), RandomFlip(1, axis=axis)]), fields=fields)
        assert_same(batch["a"][0], scan(np.flip(NUMBERS[4:5, 4:6, 4:7], axis)))
        assert not with_mask or (batch["a_mask"][0] == np.flip(NUMBERS[4:5, 4:6, 4:7], axis)).all()


def test_a_volume_is_padded_with_its_fill(dst):
    data = dataset(dst, [{"image": np.ones((2, *GRID)), "mask": NUMBERS}])
    batch = first_batch(data, CenterCrop((11, 10, 11), fill={"image": (5, 6), "mask": -1}))
    assert batch["image"][0, :, [0, 1, 9, 10], 0, 0].tolist() == [[5, 6], [1, 1], [1, 1], [5, 6]]
    assert_same(batch["mask"][0], np.pad(NUMBERS, ((1, 1), (0, 0), (0, 0)), constant_values=-1))


def test_foreground_is_the_share_of_crops_centred_on_the_mask(dst):
    mask = np.zeros((40, 45, 50), np.uint8)
    mask[5, 6, 7], mask[38, 40, 30], mask[20, 0, 49] = 1, 2, 3
    data = dataset(dst, [{"image": mask + np.uint8(1), "mask": mask}, {"image": mask, "mask": 0 * mask}])
    crops = first_batch(data.subset([0] * 240), RandomCrop((3, 3, 3), foreground=0.5))["mask"]
    found = crops.max(axis=(1, 2, 3))
    assert 95 < np.count_nonzero(found) < 145 and np.bincount(found)[1:].min() > 20
    # Other crops may meet a point by chance, off their centre.
    crops = first_batch(data.subset([0] * 40), RandomCrop((3, 3, 3), foreground=1))["mask"]
    found = crops.max(axis=(1, 2, 3))
    assert set(found) == {1, 2, 3}
    assert (crops[found == 1, 1, 1, 1] == 1).all() and (crops[found == 2, 1, 1, 1] == 2).all()
    assert (crops[found == 3, 1, 0, 2] == 3).all()  # as near the middle as the edges allow
    batch = first_batch(data, RandomCrop((3, 3, 3), foreground=1))
    assert batch["mask"][0].any() and batch["image"][0].all() and not batch["mask"][1].any()
    with pytest.raises(readers.DatasetError, match="needs a mask"):
        first_batch(data, RandomCrop((3, 3, 3), foreground=1), fields=["image"])


def test_foreground_works_on_pictures(dst):
    mask = np.zeros((30, 30), np.uint8)
    mask[20, 9] = 1
    batch = first_batch(dataset(dst, [{"image": pixels(0, 30, 30), "mask": mask}]), RandomCrop(5, foreground=1))
    assert_same(batch["image"][0], pixels(0, 30, 30)[18:23, 7:12])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_a_mask_that_foreground_looks_at_is_flipped_once(dst, either_path, dtype):
    mask = np.zeros((30, 30), dtype)
    mask[20, 9] = 1
    data, crop = dataset(dst, [{"image": pixels(0, 30, 30), "mask": mask}]), RandomCrop(5, foreground=1)
    image, masks = first_batch(data, RandomFlip(1), crop).values()
    assert_same(image[0], pixels(0, 30, 30)[18:23, 7:12][:, ::-1])
    assert_same(masks[0], mask[18:23, 7:12])


def standardized(values):
    return (values - values.mean()) / values.std()


def test_zscore_takes_each_channel_of_each_sample_by_itself(dst, scan):
    volumes = [NUMBERS + 30000, NUMBERS[1:] % 7]
    batch = first_batch(dataset(dst, [{"image": scan(v), "mask": NUMBERS[: len(v)]} for v in volumes]), ZScore())
    assert_same(batch["mask"][0], NUMBERS)
    for image, volume in zip(batch["image"], volumes, strict=True):
        assert image.dtype == np.float32
        signs = np.sign(scan(np.ones(volume.shape)))
        np.testing.assert_allclose(image, scan(standardized(volume)) / scan(np.ones(volume.shape)) * signs, atol=1e-5)


def test_zscore_of_several_scans_a_background_and_a_picture(dst):
    head = NUMBERS * (NUMBERS % 3 > 0)
    batch = first_batch(dataset(dst, [{"t1": head, "t2": 0 * head, "t3": 0 * head + 5}]), ZScore(nonzero=True))
    np.testing.assert_allclose(batch["t1"][0][head > 0], standardized(head[head > 0]), atol=1e-5)
    assert not (batch["t1"][0][head == 0].any() or batch["t2"].any() or batch["t3"].any())
    image = first_batch(dataset(dst, [{"image": pixels(0)}]), ZScore())["image"][0]
    np.testing.assert_allclose(image[..., 1], standardized(pixels(0)[..., 1]), atol=1e-5)


def test_what_cannot_be_done_to_a_volume_is_an_error(dst):
    for sample, step, words in (
        ({"image": NUMBERS, "mask": NUMBERS}, RandomCrop(4), "give a crop three sizes"),
        ({"image": NUMBERS, "mask": NUMBERS}, RandomFlip(), "its axis="),
        ({"image": NUMBERS, "mask": NUMBERS[1:]}, RandomCrop((4, 4, 4)), "differ in size"),
        ({"image": np.ones((5, 6, 7, 5))}, RandomCrop((4, 4, 4)), "first axis or its last"),
        ({"image": pixels(0)}, RandomCrop((4, 4, 3)), "finds no volume"),
        ({"image": pixels(0)}, RandomFlip(axis=2), "finds no volume"),
    ):
        with pytest.raises(readers.DatasetError, match=words):
            first_batch(dataset(dst, [sample]), step)
    with pytest.raises(ValueError, match="Only RandomCrop and CenterCrop"):
        Resize((4, 4, 4))
