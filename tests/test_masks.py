"""Masks that must fit their pictures and each other."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.support import assert_same, dsferry, encode, load, pixels, write

IDS = pixels(0, 8, 12, ()) % 3
HALF = np.repeat([[0] * 6 + [1] * 6], 8, 0).astype(np.uint8)


def photo(orientation, height=8, width=12):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(pixels(0, height, width), "JPEG", exif=exif)


def paletted(ids, palette):
    picture = Image.fromarray(ids)
    picture.putpalette(palette)
    return encode(picture)


def pairs(src, masks):
    write(src, dict.fromkeys((f"images/{n:02d}.png" for n in range(len(masks))), encode(pixels(0, 8, 12))))
    return write(src, {f"masks/{n:02d}.png": mask for n, mask in enumerate(masks)})


@pytest.mark.parametrize("options", [{}, {"resize": 8}])
@pytest.mark.parametrize(("dtype", "kind"), [("uint8", "PNG"), ("uint16", "PNG"), ("int32", "TIFF")])
def test_a_mask_of_the_stored_size_is_turned_with_its_photo(src, options, dtype, kind):
    ids = IDS.astype(dtype)
    write(src, {"images/a.jpg": photo(6), "images/b.jpg": photo(8), "images/c.jpg": photo(6)})
    upright = np.rot90(ids, -1).copy()
    write(
        src, {"masks/a.tif": encode(ids, kind), "masks/b.tif": encode(ids, kind), "masks/c.tif": encode(upright, kind)}
    )
    data = load(src, **options)
    assert_same(data["train"]["mask"], [upright, np.rot90(ids), upright])
    assert not data.warnings
    assert_same(load(src, exif=False)["train"]["mask"], [ids, ids, upright])


def test_a_mask_of_pixels_is_turned_too():
    data = load([{"image": photo(6), "mask": IDS}, {"image": photo(1), "mask": IDS}])
    assert_same(data["train"]["mask"], [np.rot90(IDS, -1), IDS])


def test_a_turn_that_sizes_cannot_show_is_one_warning(src):
    write(src, {"images/a.jpg": photo(3), "images/b.jpg": photo(6, 8, 8)})
    data = load(write(src, {"masks/a.png": encode(IDS), "masks/b.png": encode(IDS[:, :8])}))
    assert_same(data["train"]["mask"], [IDS, IDS[:, :8]])
    assert ["in 2 images" in warning and "--no-exif" in warning for warning in data.report.warnings] == [True]


BLACK, WHITE, RED = [0, 0, 0], [255, 255, 255], [255, 0, 0]
DISAGREEING = {
    "palettes": (paletted(HALF, BLACK + WHITE), paletted(HALF, WHITE + BLACK)),
    "1-bit among 8-bit": (encode(HALF * 255), encode(HALF > 0)),
    "8-bit among 1-bit": (encode(HALF > 0), encode(HALF * 255)),
}


@pytest.mark.parametrize("name", DISAGREEING)
@pytest.mark.parametrize("options", [{"workers": 1}, {"workers": 1, "resize": 4}])
def test_one_late_mask_that_disagrees_is_noticed_in_its_own_shard(src, name, options):
    usual, odd = DISAGREEING[name]
    data = load(pairs(src, [odd if n == 19 else usual for n in range(21)]), shard_size=1, **options)
    assert ["palette or bit depth" in w and "19.png" in w for w in data.report.warnings] == [True]


@pytest.mark.parametrize(
    "masks",
    [
        [paletted(HALF * 0, BLACK), paletted(HALF, BLACK + WHITE), paletted(IDS, BLACK + WHITE + RED)],
        [encode(HALF > 0), encode(HALF)],
        [paletted(IDS, BLACK + RED + WHITE), encode(IDS)],
        [encode(HALF * 255), encode(IDS)],
    ],
)
def test_masks_that_agree_get_no_warning(src, masks):
    assert not load(pairs(src, masks)).warnings


def test_jpeg_masks_are_one_warning(src):
    data = load(pairs(src, [encode(HALF * 255, "JPEG")] * 3), shard_size=1)
    assert ["in 3 images" in warning and "JPEG" in warning for warning in data.report.warnings] == [True]


def test_statistics_list_the_ids(src):
    def masks():
        return json.loads(dsferry("inspect", src, "--stats", "--json").out)["stats"]["splits"]["train"]["masks"]["mask"]

    pairs(src, [encode(HALF * 7), encode(HALF * 0)])
    ids = [{"id": 0, "pixels": 144, "samples": 2}, {"id": 7, "pixels": 48, "samples": 1}]
    assert masks() == {"ids": ids, "more": False, "blank": 1}
    pairs(src, [encode(np.dstack([HALF * 255, HALF, HALF * 0]))] * 2)
    assert [item["id"] for item in masks()["ids"]] == ["#000000", "#ff0100"]
    pairs(src, [encode(np.arange(n, n + 96, dtype=np.uint16).reshape(8, 12)) for n in (0, 100, 200)])
    assert (len(masks()["ids"]), masks()["more"]) == (256, True)


def test_resize_keeps_a_smaller_mask_and_a_blank_one_on_the_picture():
    picture, half_size = pixels(0, 21, 41), np.kron(np.array([[1, 2]], np.uint8), np.ones((10, 10), np.uint8))
    masks = [half_size, np.zeros((1, 1), np.uint8), np.zeros((0, 0), np.uint8)]
    data = load([{"image": picture, "mask": mask} for mask in masks], resize=20)
    assert [mask.shape for mask in data["train"]["mask"]] == [(20, 39)] * 3 and not data.warnings
    assert data["train"]["mask"][0][0].tolist() == [1] * 19 + [2] * 20


def test_resize_tells_of_pairs_that_it_spoils():
    assert "proportions" in load([{"image": pixels(0, 12, 8), "mask": IDS}], resize="4x4").warnings
    assert "two scales" in load([{"lr": pixels(0, 8, 12), "hr": pixels(0, 16, 24)}], resize=8).warnings
    assert not load([{"left": pixels(0, 8, 12), "right": pixels(0, 16, 12)}], resize=8).warnings


def test_resize_takes_a_stack_of_instances():
    stacks = [np.stack([HALF, 1 - HALF]), np.zeros((0, 8, 12), np.uint8)]
    data = load([{"image": pixels(0, 8, 12), "masks": stack} for stack in stacks], resize=4)
    assert_same(data["train"]["masks"], [stack[:, ::2, ::2] for stack in stacks])
