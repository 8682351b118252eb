"""Decoding, modes, and the flags that change pixels. Pillow gives the expected values."""

import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import readers
from readers import images
from tests.support import assert_same, converted, encode, load, need, pixels, refusal, write


def pillow(data, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(data)).convert(mode))


def test_mixed_8_bit_files_are_rgb_and_keep_their_bytes(src, dst):
    picture = Image.fromarray(pixels(0, 16, 24))
    files = {
        "cmyk.jpg": encode(picture.convert("CMYK"), "JPEG"),
        "grey.jpg": encode(picture.convert("L"), "JPEG"),
        "png.jpg": encode(picture),
        "bmp.JPG": encode(picture, "BMP"),
        "palette.gif": encode(picture.convert("P"), "GIF"),
        "alpha.png": encode(picture.convert("RGBA")),
        "bits.png": encode(picture.convert("1")),
        "progressive.jpg": encode(picture, "JPEG", progressive=True),
        "trailer.jpg": encode(picture, "JPEG") + b"camera notes",
        "no_extension": encode(picture, "WEBP"),
        "lzw.tif": encode(picture, "TIFF", compression="tiff_lzw"),
    }
    assert "alpha" in converted(write(src, files), dst).warnings[0]
    data, names = readers.open(dst), sorted(files)
    expected = np.stack([pillow(files[name]) for name in names])
    assert_same(data.read(range(len(files)))["image"], expected)
    assert_same(next(iter(readers.Loader(data, 20)))["image"], expected)
    assert data.read(range(len(files)), decode=False)["image"] == [files[name] for name in names]


@pytest.mark.parametrize("store", ["original", "pixels", "png"])
def test_one_late_colour_file_makes_every_split_rgb(src, store):
    files = {f"train/a/{n:03d}.png": encode(pixels(n, channels=())) for n in range(60)} | {
        "val/a/0.png": encode(pixels(0, channels=()))
    }
    assert load(write(src, files), store=store)["val"]["image"][0].shape == (8, 10)
    files["train/a/057.png"] = encode(pixels(1))
    data = load(write(src, files), store=store, shard_size=500)
    assert_same(data["train"]["image"] + data["val"]["image"], [pillow(content) for content in files.values()])


def test_one_late_size_makes_stored_pixels_ragged(src, to):
    files = {f"{n:03d}.png": encode(pixels(n, 8, 11 if n == 57 else 10)) for n in range(60)}
    data = load(write(src, files), store="pixels", to=to, shard_size=3000, workers=2 if to == "memmap" else None)
    assert data.datasets["train"].schema["image"].shape == (8, None, 3)
    assert_same(data["train"]["image"], [pillow(content) for content in files.values()])


@pytest.mark.parametrize(
    ("dtype", "kind"), [("uint16", "PNG"), ("uint16", "TIFF"), ("float32", "TIFF"), ("int32", "TIFF")]
)
def test_deep_images_are_never_clipped(src, dtype, kind):
    values = np.array([[0, 200], [300, 65535]], dtype)
    assert_same(load(write(src, {"a.tif": encode(values, kind)}))["train"]["image"], [values])


def test_mixed_depths_need_a_mode(src):
    write(
        src, {"a.png": encode(np.array([[0, 257, 65535]], np.uint16)), "b.png": encode(np.array([[1, 2, 3]], np.uint8))}
    )
    assert "--mode" in refusal(src)
    scaled = load(src, mode="L")
    assert [image.tolist() for image in scaled["train"]["image"]] == [
        [[0, 1, 255]],
        [[1, 2, 3]],
    ] and "8 bits" in scaled.warnings
    assert load(src, mode="F")["train"]["image"][0].tolist() == [[0, 257, 65535]]
    write(src, {"c.tif": encode(np.array([[5.5]], np.float32), "TIFF")})
    assert "'c.tif'" in refusal(src, mode="L")


def png(width, height, bits, colour, rows):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_dropped_bits_and_frames_are_reported(src):
    frames = [Image.fromarray(pixels(n)) for n in range(2)]
    write(
        src,
        {
            "deep.png": png(1, 1, 16, 2, bytes(7)),
            "moving.gif": encode(frames[0], "GIF", save_all=True, append_images=frames[1:]),
        },
    )
    assert [
        ("8 bits" in w and "deep.png" in w) or ("frames" in w and "moving.gif" in w) for w in load(src).report.warnings
    ] == [True, True]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_the_same_in_every_decoder(src, tmp_path, kind):
    plain, expected = pillow(encode(pixels(0, 16, 24), kind)), []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        write(src, {f"{orientation}.jpg": encode(pixels(0, 16, 24), kind, exif=exif)})
        upright = Image.fromarray(plain)
        upright.getexif()[0x0112] = orientation
        expected.append(np.asarray(ImageOps.exif_transpose(upright)))
    for name, options, wanted in (
        ("a", {}, expected),
        ("b", {"store": "pixels"}, expected),
        ("c", {"exif": False}, [plain] * 8),
    ):
        converted(src, tmp_path / name, **options)
        data = readers.open(tmp_path / name)
        assert data.schema["image"].shape == ((16, 24, 3) if name == "c" else (None, None, 3))
        assert_same(list(data.read(range(8))["image"]), wanted)
        assert_same(list(next(iter(readers.Loader(data, 8)))["image"]), wanted)


BROKEN = {
    "empty": b"",
    "truncated": encode(pixels(0, 64, 64), "JPEG")[:1500],
    "Truncated": encode(pixels(0), "JPEG")[:30],
    "file is truncated": encode(pixels(0, 64, 64))[:1500],
    "not an image": b"some text",
    "HTML": b"<html><body>404",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1",
    "HEIC": b"\0\0\0\x18ftypheic" + bytes(40),
    "limit is 178,956,970": png(20_000, 20_000, 8, 2, bytes(9)),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_bad_image_is_named_or_skipped(src, cause):
    write(src, {"a/1.jpg": None, "a/2.jpg": BROKEN[cause], "b/3.jpg": None})
    message = refusal(src)
    assert "'a/2.jpg'" in message and cause in message and "--on-error skip" in message
    data = load(src, on_error="skip", shard_size=1)
    assert data.labels() == {"a/1.jpg": "a", "b/3.jpg": "b"}
    assert [(item.split, item.index, item.key, cause in item.reason) for item in data.report.skipped] == [
        ("train", 1, "a/2.jpg", True)
    ]


def test_an_io_failure_is_never_skipped(src):
    (write(src, ["1.jpg"]) / "2.jpg").symlink_to("gone.jpg")
    assert "2.jpg: No such file" in refusal(src, on_error="skip")


def test_damage_inside_a_file_needs_check_images(src, dst):
    write(src, {"good.png": None, "bad.png": png(50, 50, 8, 2, b"\xff" * 7550)})
    assert "'bad.png'" in refusal(src, check_images=True)
    converted(src, dst)
    with pytest.raises(readers.DatasetError, match=r"sample 0 .* cannot be decoded.*--check-images"):
        readers.open(dst)[0]


def test_resize_and_store(src):
    original = pixels(0, 30, 50)
    write(src, {"a.png": encode(original)})

    def scaled(width, height):
        return np.asarray(Image.fromarray(original).resize((width, height), Image.Resampling.BILINEAR))

    assert_same(load(src, resize=12)["train"]["image"], [scaled(20, 12)])
    assert_same(load(src, resize="12x12", store="png")["train"]["image"], [scaled(20, 12)[:, 4:16]])
    assert_same(load(src, resize="6x20")["train"]["image"], [scaled(20, 12)[3:9]])
    assert_same(load(src, store="jpeg:70")["train"]["image"], [pillow(encode(original, "JPEG", quality=70))])
    assert "--store original" in refusal(src, resize=12, store="original")


def test_masks_keep_their_ids(src):
    ids = np.kron(np.array([[0, 7], [200, 3]], np.uint8), np.ones((10, 10), np.uint8))
    mask = Image.fromarray(ids)
    mask.putpalette(pixels(0, 16, 16).tobytes())
    write(src, {"images/a.jpg": encode(pixels(0, 20, 20), "JPEG"), "masks/a.png": encode(mask)})
    assert_same(load(src)["train"]["mask"], [ids])
    assert_same(
        load(src, resize=6, store="jpeg")["train"]["mask"], [np.kron(ids[::10, ::10], np.ones((3, 3), np.uint8))]
    )


def test_files_that_are_decoded_another_way_have_another_fingerprint(src):
    write(src, ["a.png"])
    assert (
        len({load(src, **options).datasets["train"].fingerprint for options in ({}, {"mode": "F"}, {"exif": False})})
        == 3
    )


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_a_transparent_colour_is_reported_if_a_pixel_has_it(src, kind):
    picture = Image.fromarray(np.array([[0, 1]], np.uint8))
    picture.putpalette([0, 0, 0, 9, 9, 9, 5, 5, 5])
    assert not load(write(src, {"a.png": encode(picture, kind, transparency=2)})).warnings
    assert "--mode RGBA" in load(write(src, {"a.png": encode(picture, kind, transparency=0)})).warnings
    data = load(src, mode="RGBA")
    assert data["train"]["image"][0][..., 3].tolist() == [[0, 255]] and not data.warnings


def test_a_12_bit_jpeg_is_not_called_damaged(src):
    file = need("imagecodecs").jpeg8_encode(np.full((8, 8), 3000, np.uint16), bitspersample=12)
    message = refusal(write(src, {"a.jpg": file}))
    assert "12-bit JPEG" in message and "damaged" not in message


def test_an_arithmetic_jpeg_that_pillow_lacks_is_not_called_damaged(src):
    file = encode(pixels(0), "JPEG").replace(b"\xff\xc0\x00\x11\x08", b"\xff\xc9\x00\x11\x0c")
    message = refusal(write(src, {"a.jpg": file}))
    assert "arithmetic-coded JPEG" in message and "damaged" not in message


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_pillow_does_not_warn_of_a_picture_within_our_limit(kind, monkeypatch):
    file = encode(pixels(0, 10, 10), kind)
    expected = pillow(file)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 90)
    with warnings.catch_warnings(action="error"):
        assert_same(images.decode(file, "RGB", True), expected)
