"""The picture kernels and their twin, against Pillow and plain numpy. `make fuzz` runs many more rounds."""

import io
import os
import shutil

import numpy as np
import PIL
import pytest
from PIL import Image

import readers
from readers import images, jpeg, kernels, resample
from readers.rendering import Edit, Files, channels_first, render
from readers.schema import Field
from readers.transforms import Normalize, RandomCrop, RandomFlip
from tests.support import ROOT, assert_same, converted, encode, numbered, pixels, python
from tests.test_fuzz import ROUNDS, mutations

JPEGS = [
    *(("RGB", {"subsampling": n}) for n in (0, 1, 2)),
    ("RGB", {"progressive": True}),
    ("RGB", {"restart_marker_rows": 1}),
    ("RGB", {"keep_rgb": True}),
    ("L", {}),
]
needs_pillow_13 = pytest.mark.skipif(int(PIL.__version__.split(".")[0]) < 13, reason="it rounds in another order")


@pytest.fixture(params=[True, False], ids=["vectors", "plain"])
def instructions(request, compiled):
    compiled.vectors(request.param)
    yield
    compiled.vectors(True)


def random_edit(rng, sizes, channels):
    count = len(sizes)
    lengths = rng.integers(1, sizes + 6)
    boxes = np.concatenate([rng.integers(-6, sizes + 2), lengths], axis=1)
    inside = rng.random(count) < 0.6
    boxes[inside, 2:] = np.minimum(lengths, sizes)[inside]
    boxes[inside, :2] = rng.integers(0, (sizes - boxes[:, 2:] + 1)[inside])
    new_sizes = np.where(rng.random((count, 2)) < 0.5, boxes[:, 2:], rng.integers(1, 50, (count, 2)))
    factors = rng.normal(size=(2, channels)).astype(np.float32) if rng.random() < 0.5 else None
    return Edit(boxes, new_sizes, str(rng.choice(["bilinear", "bicubic"])), rng.random((count, 2)) < 0.5, factors)


def by_pillow(picture, edit, row):
    (top, left, height, width), size = edit.windows[row].tolist(), edit.sizes[row, ::-1].tolist()
    planes = [
        Image.fromarray(plane).crop((left, top, left + width, top + height))
        for plane in np.moveaxis(np.atleast_3d(picture), 2, 0)
    ]
    result = np.stack([plane.resize(size, Image.Resampling[edit.interpolation.upper()]) for plane in planes], axis=-1)
    result = np.flip(result, tuple(np.flatnonzero(edit.flips[row])))
    result = result if edit.factors is None else result * edit.factors[0] + edit.factors[1]
    return result.reshape(*result.shape[:2], *picture.shape[2:])


def files_of(files, mode):
    shape = (None, None, *images.MODES[mode][1])
    return Files(files, Field("image", "image", "uint8", shape, "jpg", mode), "file {}".format)


@needs_pillow_13
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_arrays_come_out_exactly_as_from_pillow(instructions, channels):
    rng = np.random.default_rng(sum(channels))
    for _ in range(ROUNDS // 10):
        sizes = rng.integers(1, 70, (12, 2))
        pictures = [rng.integers(0, 256, (*size, *channels), np.uint8) for size in sizes]
        edit = random_edit(rng, sizes, max(channels, default=1))
        expected = [by_pillow(picture, edit, row) for row, picture in enumerate(pictures)]
        assert_same(render(pictures, edit, stack=False), expected)


@needs_pillow_13
@pytest.mark.parametrize(("mode", "options"), JPEGS)
def test_a_box_of_a_jpeg_is_exactly_that_of_the_whole(compiled, monkeypatch, mode, options):
    monkeypatch.setattr(images, "decode_value", None)  # a sound file never needs Pillow
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS // 10):
        sizes, wanted = rng.integers(1, 100, (12, 2)), str(rng.choice([mode, "RGB"]))
        files = [encode(Image.fromarray(pixels(0, *size)).convert(mode), "JPEG", **options) for size in sizes]
        edit = random_edit(rng, sizes, len(wanted))
        wholes = [np.asarray(Image.open(io.BytesIO(data)).convert(wanted)) for data in files]
        expected = [by_pillow(whole, edit, row) for row, whole in enumerate(wholes)]
        assert_same(render(files_of(files, wanted), edit, stack=False), expected)
        assert_same([jpeg.decode(data, wanted, True) for data in files], wholes)


@pytest.mark.parametrize(
    "sizes", [(900, 3, 2, 7), (3, 900, 7, 2), (2000, 9, 40, 5), (375, 500, 256, 341), (1, 1, 9, 9)]
)
def test_resizing_for_storage_gives_pillows_bytes(either_path, sizes):
    picture = pixels(0, *sizes[:2])
    expected = Image.fromarray(picture).resize(sizes[:1:-1], Image.Resampling.BILINEAR)
    assert_same(resample.resize(picture, *sizes[2:]), np.asarray(expected))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_planes(either_path, channels):
    stack = np.stack([pixels(n, 5, 23, (channels,)) for n in range(3)])
    assert_same(channels_first(stack), stack.transpose(0, 3, 1, 2))
    factors = np.float32([np.arange(channels) + 2, -np.arange(channels)])
    result = render(stack, Edit(flips=np.ones((3, 2), bool), factors=factors), stack=True, planar=True)
    assert_same(result, stack[:, ::-1, ::-1] * factors[0] + factors[1])
    assert result.transpose(0, 3, 1, 2).flags.c_contiguous or not kernels.compiled


@pytest.mark.parametrize(
    ("xmp", "shape", "is_plain"),
    [
        (b"<x/>", (4, 6), True),
        (b'<x tiff:Orientation="1"/>', (4, 6), True),
        (b"<tiff:Orientation>1</tiff:Orientation>", (4, 6), True),
        (b'<x tiff:Orientation="6"/>', (6, 4), False),
        (b"<tiff:Orientation>8</tiff:Orientation>", (6, 4), False),
        (b"<tiff:Orientation", (4, 6), False),
    ],
)
def test_xmp_keeps_a_jpeg_from_the_kernel_unless_it_says_upright(either_path, xmp, shape, is_plain):
    body, bare = b"http://ns.adobe.com/xap/1.0/\0" + xmp, encode(Image.fromarray(pixels(0, 4, 6)), "JPEG")
    data = bare[:2] + b"\xff\xe1" + (len(body) + 2).to_bytes(2) + body + bare[2:]
    assert jpeg.plain_sizes([data], "RGB", True).any() == is_plain
    assert images.decode(data, "RGB", True).shape[:2] == shape or int(PIL.__version__.split(".")[0]) < 11


def outcome(function, *arguments):
    try:
        return function(*arguments).tobytes()
    except (images.ImageError, readers.DatasetError):
        return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("mode", "options"), JPEGS)
def test_a_damaged_jpeg_fares_as_in_the_twin(compiled, monkeypatch, mode, options):
    exif = Image.Exif()
    exif[0x0112] = 1
    sound = encode(Image.fromarray(pixels(0, 5, 6)).resize((50, 40)).convert(mode), "JPEG", exif=exif, **options)
    edit = Edit(np.array([[17, 19, 9, 11]]), np.array([[9, 11]]))

    def results(data):
        size = jpeg.plain_sizes([data], mode, True).tolist()
        whole = outcome(images.decode, data, mode, True)
        part = outcome(lambda: render(files_of([data], mode), edit, stack=True))
        return size, whole is None, part is None

    for data in mutations(sound, mode):
        if (found := jpeg.frame(data)) and found.height * found.width > 1 << 20:
            continue
        size, whole_fails, part_fails = results(data)
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "compiled", None)
            twins = results(data)
        # Below a restart marker that is below the box, only the kernel looks for damage.
        assert twins[:2] == (size, whole_fails) and twins[2] <= part_fails <= whole_fails, data
        assert twins[2] == part_fails or "restart_marker_rows" in options, data


def test_arguments_that_do_not_fit_are_refused(compiled):
    picture, out = np.zeros((1, 4, 4, 3), np.uint8), np.zeros(48, np.uint8)
    job = np.array([4, 4, 0, 0, 4, 4, 4, 4, 0, 0])
    assert compiled.render(picture, job, 3, 0, False, None, out) == []
    for column, value in [(0, 5), (1, -4), (2, 1 << 62), (3, -(1 << 63)), (4, 0), (5, 1 << 40), (6, 5), (7, 1 << 62)]:
        with pytest.raises(ValueError, match=r"size|too large"):
            compiled.render(picture, np.where(np.arange(10) == column, value, job), 3, 0, False, None, out)
    for offset, size in [(-1, 48), (1, 48), ((1 << 63) - 1, 48)]:
        with pytest.raises(IndexError, match="outside"):
            compiled.copy_ranges(bytes(48), np.array([offset, size]), out)
        with pytest.raises(IndexError, match="outside"):
            compiled.copy_patch(bytes(48), None, 0, np.array([offset]), out)
    with pytest.raises(IndexError, match="outside"):  # the second block has no digest
        compiled.copy_patch(bytes(8192), bytes(8), 0, np.array([4090]), out)


def test_crop_flip_and_normalise_take_one_call_and_match_the_twin(compiled, dst, monkeypatch):
    converted(numbered(20), dst)
    steps, calls, kernel = (
        [RandomCrop(8, padding=2), RandomFlip(), Normalize([0.1, 0.2, 0.3], 0.5)],
        [],
        compiled.render,
    )
    monkeypatch.setattr(compiled, "render", lambda *arguments: calls.append(1) or kernel(*arguments))
    loader = readers.Loader(readers.open(dst), 20, transform=steps, threads=0)
    (ours,) = loader
    assert len(calls) == 1 and loader.stats.kernels.startswith("compiled (") and ours["image"].flags.writeable
    monkeypatch.setattr(kernels, "compiled", None)
    (twins,) = readers.Loader(readers.open(dst), 20, transform=steps, threads=0)
    assert_same(ours["image"], twins["image"])
    assert loader.stats.kernels == "numpy"


def test_a_stale_build_is_never_used(compiled, tmp_path):
    shutil.copytree(ROOT / "readers/kernels", tmp_path / "readers/kernels")
    script = """
import importlib, os, sys, warnings
import readers.kernels as kernels
def load(choice):
    os.environ["DSFERRY_KERNELS"] = choice
    with warnings.catch_warnings(record=True) as warned:
        try:
            print(importlib.reload(kernels).describe().split()[0], len(warned))
        except ImportError as error:
            print(str(error).split()[-1])
load(""), load("numpy"), load("fast")
open("readers/kernels/src/gather.h", "a").write("\\n")
load(""), load("compiled")
"""
    (tmp_path / "readers/__init__.py").touch()
    printed = python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""})
    assert printed.splitlines() == ["compiled 0", "numpy 0", "'fast'.", "numpy 1", "kernels"]
