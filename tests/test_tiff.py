"""Scientific TIFFs, written by tifffile from arrays that are the expected values."""

import io
import itertools
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from convert.prepare.rich import examine
from convert.values.image_headers import natural_mode
from readers import images
from readers.schema import Role
from tests.support import assert_same, dsferry, encode, load, need, pixels, refusal, write


def values(dtype, *shape, seed=0):
    """Over the whole range of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def banded(array, planar=False, **options):
    options = {"photometric": "minisblack", "planarconfig": "separate" if planar else "contig"} | options
    return tiff(np.moveaxis(array, 2, 0) if planar else array, **options)


def pages(*arrays):
    first, *rest = map(Image.fromarray, arrays)
    return encode(first, "TIFF", save_all=True, append_images=rest)


def field_of(data, name="image"):
    return data.datasets["train"].schema[name]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"])
def test_a_file_is_left_to_pillow_only_if_pillow_is_right(dtype):
    need("imagecodecs")
    codings = [{}, {"compression": "zlib"}, {"compression": "lzw", "predictor": True}, {"tile": (16, 16)}]
    for bands, planar, order, coding in itertools.product((1, 2, 3, 4), (False, True), "<>", codings):
        array, options = values(dtype, 18, 20, bands), {"byteorder": order, **coding}
        if bands == 1:
            data = tiff(array := array[..., 0], **options)
        else:
            extra = {"extrasamples": ["unspecified"]} if bands == 4 else {}
            data = banded(array, planar, photometric="rgb" if bands > 2 else "minisblack", **extra, **options)
        file = examine(data, True, None)
        if not (file.misread or file.is_reduced):
            read = images.decode(data, natural_mode(file.header.mode, "image"), True)
            assert np.array_equal(read, array), (bands, planar, options)


WRONG = {
    "planar": (values("uint16", 6, 8, 3), lambda a: banded(a, True, photometric="rgb")),
    "16-bit colour": (values("uint16", 6, 8, 3), tiff),
    "big-endian": (values("float32", 6, 8), lambda a: tiff(a, byteorder=">", compression="zlib")),
    "int8": (values("int8", 6, 8), tiff),
    "uint32": (values("uint32", 6, 8), tiff),
    "float64": (values("float64", 6, 8), tiff),
    "infrared": (values("uint8", 6, 8, 4), lambda a: banded(a, photometric="rgb", extrasamples=["unspecified"])),
    "13 bands": (values("uint16", 6, 8, 13), banded),
    "13 planes": (values("uint16", 6, 8, 13), lambda a: banded(a, True)),
    "a page a row": (values("float32", 24, 28, 6), tiff),
    "ImageJ channels": (values("uint16", 6, 8, 2), lambda a: tiff(np.moveaxis(a, 2, 0), imagej=True)),
    "ImageJ stack": (values("uint8", 5, 6, 8), lambda a: tiff(a, imagej=True, metadata={"axes": "ZYX"})),
    "hyperstack": (values("uint16", 5, 6, 8, 2), lambda a: tiff(np.moveaxis(a, 3, 1), imagej=True)),
    "OME stack": (values("uint16", 5, 6, 8), lambda a: tiff(a, ome=True, metadata={"axes": "ZYX"})),
    "plain stack": (values("uint8", 2, 6, 8), lambda a: pages(*a)),
}


@pytest.mark.parametrize("name", WRONG)
def test_true_values_are_stored_as_pixels(src, name):
    array, save = WRONG[name]
    data = load(write(src, {"a.tif": save(array)}))
    assert_same(data["train"]["image"], [array])
    role = Role("volume") if "stack" in name else Role("picture") if array.shape[2:] > (4,) else None
    field = field_of(data)
    assert (field.kind, field.role, field.encoding, data.warnings) == ("array" if role else "image", role, None, "")


def test_what_pillow_reads_rightly_stays_a_file(src):
    small = values("uint16", 6, 8)
    pyramid = io.BytesIO()
    with tifffile.TiffWriter(pyramid) as writer:
        writer.write(small, metadata=None)
        writer.write(small[::2, ::2], subfiletype=1, metadata=None)
    files = {"a.tif": tiff(small.astype("uint32")), "b.tif": tiff(small, byteorder=">"), "c.tif": pyramid.getvalue()}
    data = load(write(src, files))
    assert data.datasets["train"].read(range(3), decode=False)["image"] == list(files.values())
    assert np.array_equal(data["train"]["image"], [small] * 3) and not data.warnings


@pytest.mark.parametrize("workers", [1, 2])
def test_one_late_file_has_every_split_stored_as_pixels(src, workers):
    arrays = {f"train/a/{n:02d}.tif": values("int16", 6, 8, seed=n) for n in range(40)}
    arrays["val/a/0.tif"] = values("int16", 6, 8)
    files = {name: tiff(a, byteorder=">" if "37" in name else "<", compression="zlib") for name, a in arrays.items()}
    data = load(write(src, files), shard_size=2000, workers=workers)
    assert_same(data["train"]["image"] + data["val"]["image"], list(arrays.values()))


@pytest.mark.parametrize("odd", [0, 37])
def test_documents_beside_a_flat_picture_give_their_first_pages(src, odd):
    arrays = [pixels(n) for n in range(40)]
    files = {f"{n:02d}.tif": encode(a, "TIFF") if n == odd else pages(a, 255 - a) for n, a in enumerate(arrays)}
    data = load(write(src, files), shard_size=8000, workers=1)
    assert_same(data["train"]["image"], arrays)
    assert field_of(data).encoding == "tif" and "39 images, only the first of several frames" in data.warnings


@pytest.mark.parametrize("options", [{"resize": 8}, {"store": "png"}, {"mode": "RGB"}])
def test_options_for_flat_pictures_get_the_first_page_of_a_document(src, options):
    data = load(write(src, {"a.tif": pages(pixels(0), pixels(1))}), **options)
    assert_same(data["train"]["image"], [pixels(0)])
    assert "only the first" in data.warnings


def test_a_single_page_among_stacks_is_a_stack(src):
    stack = values("uint16", 5, 6, 8)
    write(src, {"a.tif": tiff(stack[0]), "b.tif": tiff(stack, imagej=True, metadata={"axes": "ZYX"})})
    assert_same(load(src)["train"]["image"], [stack[:1], stack])
    assert "is a volume" in refusal(src, resize=4)


def test_each_file_of_an_ome_set_is_a_picture(src):
    planes = "".join(
        f'<TiffData FirstZ="{n}" IFD="0" PlaneCount="1"><UUID FileName="{n}.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in range(2)
    )
    sizes = 'SizeX="8" SizeY="6" SizeZ="2" SizeC="1" SizeT="1" DimensionOrder="XYZCT" Type="uint16"'
    stack = values("uint16", 2, 6, 8)
    for n, plane in enumerate(stack):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}"><Image><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        write(src, {f"{n}.tif": tiff(plane, description=xml, metadata=None)})
    assert_same(load(src)["train"]["image"], list(stack))


def test_unlike_files_are_refused_until_a_mode_is_chosen(src):
    deep = values("uint16", 8, 10, 3)
    write(src, {"a.png": encode(pixels(0)), "b.tif": banded(deep, True, photometric="rgb")})
    assert all(word in refusal(src) for word in ("a.png", "b.tif", "--mode"))
    data = load(src, mode="RGB")
    assert_same(data["train"]["image"], [pixels(0), (deep // 256).astype("uint8")])
    assert "reduced to 8" in data.warnings


def test_many_bands_are_resized_with_their_mask(src):
    array, mask = values("float32", 12, 16, 13), values("uint32", 6, 8)
    write(src, {"images/a.tif": banded(array), "masks/a.tif": tiff(mask.repeat(2, 0).repeat(2, 1))})
    data = load(src, resize=6)
    bands = [Image.fromarray(array[..., n]).resize((8, 6), Image.Resampling.BILINEAR) for n in range(13)]
    assert_same(data["train"]["image"] + data["train"]["mask"], [np.dstack(bands), mask])
    assert field_of(data).role == Role("picture") and "--mode cannot apply" in refusal(src, mode="RGB")


def test_orientation_is_applied_as_pillow_applies_it(src):
    array = pixels(0, channels=())
    for turn in range(1, 9):
        write(src, {f"{turn}.tif": tiff(array.astype("float64"), extratags=[(274, "H", 1, turn)])})
    how = Image.Transpose
    ways = [how.FLIP_LEFT_RIGHT, how.ROTATE_180, how.FLIP_TOP_BOTTOM, how.TRANSPOSE, how.ROTATE_270, how.TRANSVERSE]
    expected = [array, *(Image.fromarray(array).transpose(way) for way in [*ways, how.ROTATE_90])]
    assert_same(load(src)["train"]["image"], [np.asarray(picture, "float64") for picture in expected])
    assert_same(load(src, exif=False)["train"]["image"], [array.astype("float64")] * 8)


@pytest.mark.filterwarnings("ignore:Tag data larger")
@pytest.mark.parametrize("name", ["13 bands", "ImageJ stack", "OME stack"])
def test_a_file_that_is_cut_short_is_bad(src, dst, name, caplog):
    array, save = WRONG[name]
    write(src, {"a.tif": save(array), "b.tif": save(array)[: 600 if name == "13 bands" else 500]})
    result = dsferry("convert", src, dst)
    assert result.code == 2 and "b.tif" in result.err
    assert_same(load(src, on_error="skip")["train"]["image"], [array])
    assert not [record for record in caplog.records if not record.name.startswith("PIL")]  # PIL has a silent handler


def test_a_missing_codec_is_named(src, monkeypatch):
    need("imagecodecs")
    write(src, {"a.tif": banded(values("uint16", 6, 8, 13), compression="lzw")})
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert ".[codecs]" in refusal(src, on_error="skip")


def test_16_bit_colour_png_keeps_its_bits_on_request(src):
    array = values("uint16", 6, 8, 3)
    data = load(write(src, {"a.png": need("imagecodecs").png_encode(array)}))
    assert_same(data["train"]["image"], [(array // 256).astype("uint8")])
    assert "--mode 'I;16'" in data.warnings
    data = load(src, mode="I;16")
    assert_same(data["train"]["image"], [array])
    assert not data.warnings
