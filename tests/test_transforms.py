"""Pillow and numpy give the expected values."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

import readers
from readers.transforms import CenterCrop, Normalize, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from tests.support import assert_same, converted, encode, load, pixels, refusal, write
from tests.transforming import coordinates


@pytest.fixture
def run(tmp_path):
    def transformed(source, *steps, **options):
        converted(source, tmp_path / "data", overwrite=True)
        data = readers.open(tmp_path / "data")
        return next(iter(readers.Loader(data, len(data), transform=steps, **options)))

    return transformed


@pytest.mark.parametrize("ragged", [False, True])
def test_random_crop_takes_every_box_and_the_same_of_the_mask(run, ragged):
    pictures = [coordinates(6, 6 + (ragged and n == 0)) for n in range(600)]
    batch = run(
        [{"image": image, "mask": image[..., 0] * 10 + image[..., 1]} for image in pictures], RandomCrop(6, padding=2)
    )
    padded = np.pad(pictures[1], ((2, 2), (2, 2), (0, 0)))
    boxes = {padded[top : top + 6, left : left + 6].tobytes() for top in range(5) for left in range(5)}
    assert {image.tobytes() for image in batch["image"][1:]} == boxes
    assert_same(batch["mask"], batch["image"][..., 0] * 10 + batch["image"][..., 1])


@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
def test_flip(run, vertical, ragged):
    samples = [
        {"image": pixels(n, 8, 9 + n % 2 * ragged), "mask": pixels(n, 8, 9 + n % 2 * ragged, ())} for n in range(200)
    ]
    batch = run(samples, RandomFlip(0.25, vertical=vertical))
    flipped = [
        not np.array_equal(image, sample["image"]) for image, sample in zip(batch["image"], samples, strict=True)
    ]
    assert 30 < sum(flipped) < 70
    for name in ("image", "mask"):
        assert_same(
            list(batch[name]),
            [np.flip(s[name], 1 - vertical) if f else s[name] for s, f in zip(samples, flipped, strict=True)],
        )


def test_ragged_slices_batch_after_a_centre_crop(run):
    slices = [np.float32(pixels(0, 9, 4, ())), np.float32(pixels(1, 3, 12, ()))]
    batch = run([{"scan": scan, "label": scan.astype(np.uint16)} for scan in slices], CenterCrop((5, 8)))
    assert_same(
        batch["scan"],
        np.stack([np.pad(slices[0][2:7], ((0, 0), (2, 2))), np.pad(slices[1][:, 2:10], ((1, 1), (0, 0)))]),
    )
    assert_same(batch["label"], batch["scan"].astype(np.uint16))


def test_resize_smooths_images_but_not_masks(run):
    scan, mask = np.float32(pixels(0, 20, 30, ())), pixels(1, 20, 30, ()) % 2 * 100
    batch = run([{"scan": scan, "mask": mask}], Resize(8))
    assert_same(batch["scan"][0], np.asarray(Image.fromarray(scan).resize((12, 8), Image.Resampling.BILINEAR)))
    assert_same(batch["mask"][0], np.asarray(Image.fromarray(mask).resize((12, 8), Image.Resampling.NEAREST)))


def test_normalize_is_torchvisions(run):
    mean, std = np.array([0.1, 0.5, 0.9]), np.array([0.2, 0.3, 0.4])
    batch = run([{"image": pixels(n), "mask": pixels(n, channels=())} for n in range(3)], Normalize(mean, std))
    assert batch["image"].dtype == np.float32 and batch["mask"].dtype == np.uint8
    np.testing.assert_allclose(batch["image"][2], (pixels(2) / 255 - mean) / std, atol=1e-5)
    np.testing.assert_allclose(run([{"scan": np.full((4, 4), 10.0)}], Normalize(4, 2))["scan"], 3)
    with pytest.raises(readers.DatasetError, match="3 channels"):
        run([{"image": pixels(0)}], Normalize([1, 2], [1, 2]))


def test_random_resized_crop_follows_its_scale_and_ratio(run):
    masks = run(
        [{"image": coordinates(200, 200), "mask": coordinates(200, 200)}] * 300, RandomResizedCrop(200, (0.1, 0.5))
    )["mask"]
    height, width = (masks[:, -1, -1, :2].astype(int) - masks[:, 0, 0, :2] + 1).T
    area, ratio = height * width / 200**2, width / height
    assert 0.09 < area.min() < 0.12 and 0.48 < area.max() < 0.51 and 0.28 < area.mean() < 0.32
    assert 0.73 < ratio.min() < 0.78 and 1.28 < ratio.max() < 1.36
    thin = run([{"image": coordinates(6, 200), "mask": coordinates(6, 200)}], RandomResizedCrop(8, (0.9, 1)))["mask"]
    assert thin[0, 0, :, 1].tolist() == list(range(97, 105))


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [("RGB", "JPEG", {"subsampling": n}) for n in (0, 1, 2)]
    + [
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"restart_marker_rows": 1}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "PNG", {}),
    ],
)
def test_the_fused_path_matches_pillow(run, src, mode, kind, options):
    files = [
        encode(Image.fromarray(pixels(n, 120 + n, 150)).filter(ImageFilter.SMOOTH).convert(mode), kind, **options)
        for n in range(12)
    ]
    write(src, {f"images/{n:02d}.jpg": data for n, data in enumerate(files)})
    write(src, {f"masks/{n:02d}.png": encode(coordinates(120 + n, 150)) for n in range(12)})
    decoded = [Image.open(io.BytesIO(data)).convert("L" if mode == "L" else "RGB") for data in files]
    # Enlarged, the mask keeps its corners, which say where each box was.
    boxes = [
        (m[0, 0, 1] - 1, m[0, 0, 0] - 1, m[-1, -1, 1], m[-1, -1, 0]) for m in run(src, RandomResizedCrop(160))["mask"]
    ]
    for side in (48, 160):
        for image, original, box in zip(run(src, RandomResizedCrop(side))["image"], decoded, boxes, strict=True):
            expected = original.crop(box).resize((side, side), Image.Resampling.BILINEAR)
            assert np.abs(image - np.asarray(expected, float)).mean() < 0.5
    batch = run(src, RandomCrop(33))
    corners = [(int(mask[0, 0, 1]) - 1, int(mask[0, 0, 0]) - 1) for mask in batch["mask"]]
    assert_same(
        list(batch["image"]),
        [np.asarray(d.crop((x, y, x + 33, y + 33))) for d, (x, y) in zip(decoded, corners, strict=True)],
    )


def test_a_function_is_a_step_and_its_arrays_are_left_alone(run):
    held = np.stack([pixels(0)])
    batch = run([{"image": pixels(1)}], lambda batch: {"image": held, "extra": 1}, RandomFlip(1))
    assert_same([held[0], batch["image"][0]], [pixels(0), pixels(0)[:, ::-1]])
    with pytest.raises(TypeError, match="must return a batch dict"):
        run([{"image": pixels(1)}], lambda batch: None)


def test_what_cannot_be_transformed_is_an_error(run):
    for sample, words in (
        ({"x": 1}, "finds no picture"),
        ({"image": pixels(0), "mask": pixels(0, 4, 4, ())}, "differ in size"),
    ):
        with pytest.raises(readers.DatasetError, match=words):
            run([sample], CenterCrop(2))


@pytest.mark.filterwarnings("ignore:the dataset does not say how")
def test_arrays_stay_aligned_with_their_mask(run):
    scan, bands = np.float32(pixels(0, channels=())), np.float32(pixels(1, channels=(8,)))
    batch = run([{"t1": scan, "t2": scan, "boxes": np.ones((2, 4)).cumsum(1), "mask": np.uint8(scan)}], RandomFlip(1))
    assert (
        all((batch[name][0] == scan[:, ::-1]).all() for name in ("t1", "t2", "mask")) and batch["boxes"][0, 0, 0] == 1
    )
    samples = [{"bands": bands, "mask": np.uint8(scan)}]
    with pytest.raises(readers.DatasetError, match="name it in fields="):
        run(samples, RandomFlip(1))
    assert_same(run(samples, RandomFlip(1, fields=["bands", "mask"]))["bands"][0], bands[:, ::-1])


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (3, 7, 5), (700, 33, 31, 3), (2, 64, 64, 2), (5, 40, 50, 4)])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f8"])
def test_steps_take_any_size_dtype_and_memory_layout(run, shape, dtype):
    stack = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    stack.flags.writeable = False
    mean = np.arange(shape[3]) / 10 if len(shape) == 4 else 0.3

    def after(step):
        source = [{"image": pixels(0)}] * len(stack)
        return run(source, lambda _: {"image": stack[::-1]}, step)["image"][::-1]

    np.testing.assert_array_equal(after(RandomFlip(1)), stack[:, :, ::-1])
    np.testing.assert_array_equal(after(RandomFlip(1, vertical=True)), stack[:, ::-1])
    padded = np.pad(stack, ((0, 0), (1, 1), (2, 2), (0, 0))[: len(shape)])
    np.testing.assert_array_equal(after(CenterCrop(padded.shape[1:3])), padded)
    np.testing.assert_allclose(after(Normalize(mean, 2)), (stack / (255 if dtype == "u1" else 1) - mean) / 2, atol=1e-5)


@pytest.mark.parametrize("name", ["image", "scan"])
@pytest.mark.filterwarnings("ignore:the dataset does not say how")
def test_boxes_do_not_stand_in_for_the_picture(run, name):
    scan = np.float32(pixels(0, 16, 16, ()))
    samples = [{"boxes": np.ones((5, 4)), name: scan, "target": scan / 7}]
    batch = run(samples, CenterCrop(8), Normalize(1, 2))
    assert_same([batch[n][0] for n in ("boxes", "target")], [np.ones((5, 4)), scan[4:12, 4:12] / 7])
    np.testing.assert_allclose(batch[name][0], (scan[4:12, 4:12] - 1) / 2)
    stored = load(samples, resize=8)["train"]
    assert (stored["boxes"][0].shape, stored[name][0].shape) == ((5, 4), (8, 8))


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}])
def test_a_crop_does_not_hide_damage_in_a_jpeg(run, src, monkeypatch, options):
    data = encode(pixels(0, 200, 200), "JPEG", **options)
    with monkeypatch.context() as patch:
        patch.setattr("readers.images.decode_value", None)  # a sound file never needs Pillow
        whole = run(write(src, {"1.jpg": data}), CenterCrop(20))["image"][0]
    assert_same(whole, np.asarray(Image.open(io.BytesIO(data)))[90:110, 90:110])
    at = len(data) // 4
    with pytest.raises(readers.DatasetError, match=r"sample 0 .* cannot be decoded"):
        run(write(src, {"1.jpg": data[:at] + b"\xff\xc0\x00\x02" + data[at + 4 :]}), CenterCrop(20))


def test_a_step_cannot_follow_a_change_in_the_number_of_samples(run):
    with pytest.raises(readers.DatasetError, match="number of samples"):
        run([{"image": pixels(0)}], lambda batch: {"image": batch["image"].repeat(2, 0)}, RandomFlip(1))


def test_the_picture_among_arrays_is_never_a_guess(run):
    colour = np.float32(pixels(0, 16, 16))
    assert run([{"emb": np.ones((77, 32)), "x": colour}], CenterCrop(8))["emb"].shape == (1, 77, 32)
    batch = run([{"y": np.ones((32, 32)), "noisy": np.ones((9, 9)), "clean": np.ones((9, 9))}], Normalize(3, 1))
    assert [batch[name].max() for name in ("y", "noisy", "clean")] == [1, -2, -2]
    rivals = [{"low": np.ones((9, 9)), "high": np.ones((18, 18))}]
    with pytest.raises(readers.DatasetError, match="could be the picture"):
        run(rivals, CenterCrop(8))
    assert "could be the picture" in refusal(rivals, resize=8)
