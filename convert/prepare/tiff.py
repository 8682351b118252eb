"""TIFFs through tifffile: which of them Pillow gets wrong, and their true values."""

import io
import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from readers import images, limits
from readers.errors import DatasetError
from readers.extras import require
from readers.images import ImageError
from readers.schema import DTYPES, Array

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = 0, 1, 2, 3
# Values in these are not RGB, and would pass for it.
_COLOUR_SPACES = {5: "CMYK", 6: "YCbCr", 8: "Lab", 9: "Lab", 10: "Lab"}
_UNCOMPRESSED, _JPEG, _SEPARATE_PLANES, _UNSPECIFIED = 1, 7, 2, 0
# Those that tifffile decodes without imagecodecs: none, Deflate (twice), PackBits and LZMA.
_BUILT_IN = (1, 8, 32946, 32773, 34925)
_local = threading.local()


class Tiff(NamedTuple):
    """What a file's first series of pages holds. `pages` are the sizes of the axes before the height.

    `misread`: Pillow would give other values, or only some of them, and has nothing to say about it.
    `as_colours`: the samples are not what a viewer shows, as with a palette, so Pillow's reading is the one wanted.
    `more`: there are further pictures of another form, which are not smaller copies of this one.
    """

    pages: tuple[int, ...]
    height: int
    width: int
    bands: int
    dtype: np.dtype[Any]
    orientation: int
    misread: bool
    as_colours: bool
    more: bool
    truncated: bool


def _divert(record: logging.LogRecord) -> bool:
    """tifffile logs damage and reads on. What it logs while it works for us goes to us alone."""
    errors = getattr(_local, "errors", None)
    if errors is not None and record.levelno >= logging.ERROR:
        errors.append(record.getMessage())
    return errors is None


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    import tifffile

    logging.getLogger("tifffile").addFilter(_divert)
    _local.errors = []
    try:
        # Metadata can name other files, which must not be opened.
        with tifffile.TiffFile(io.BytesIO(data), _multifile=False, is_mmstack=False, is_ndtiff=False) as file:
            if file.is_ome and len(set(re.findall('FileName="([^"]*)"', file.ome_metadata or ""))) > 1:
                file.is_ome = False  # its metadata describes a set of files, and this is one sample
            _local.errors.clear()  # a faulty tag need not harm the pixels
            yield file
    except (ImageError, DatasetError, MemoryError):
        raise
    except Exception as error:  # a parser raises many types on bad content
        raise ImageError(f"this TIFF cannot be read ({error})") from None
    finally:
        _local.errors = None


def _axes(series: Any) -> tuple[list[int], list[int], list[int]]:
    """Which of the series' axes count pages, which are the height and width, and which count bands."""
    names, shape = series.axes, series.shape
    # Given height x width x bands and no more, tifffile writes a page for each row, and notes only the shape.
    if names == "QYX" and 4 * shape[2] <= min(shape[:2]):
        names = "YXS"
    plane = [names.index("Y"), names.index("X")]
    bands = [axis for axis in range(len(names)) if axis not in plane and (names[axis] in "CS" or axis > plane[1])]
    return [axis for axis in range(len(names)) if axis not in plane + bands], plane, bands


def survey(data: bytes) -> Tiff:
    with _opened(data) as file:
        len(file.pages)  # follows the chain of pages, and logs an error if it is broken
        cut_short, series = bool(_local.errors), file.series[0]
        page, (pages, plane, bands) = series.keyframe, _axes(series)
        images.check_size(page.imagelength, page.imagewidth)
        overruns = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0) > len(data)
        counts = tuple(series.shape[axis] for axis in pages if series.shape[axis] > 1)
        band_count = math.prod(series.shape[axis] for axis in bands)
        declared_stack = _is_declared_stack(file, bool(counts), cut_short)
        orientation = page.tags.valueof("Orientation", 1)
        return Tiff(
            pages=counts,
            height=series.shape[plane[0]],
            width=series.shape[plane[1]],
            bands=band_count,
            dtype=series.dtype,
            orientation=int(orientation) if orientation in range(1, 9) else 1,
            misread=declared_stack or band_count != page.samplesperpixel or _is_misread(page, file.byteorder),
            as_colours=page.photometric not in (_BLACK_IS_ZERO, _RGB) or page.bitspersample < 8,
            more=cut_short or any(not other.keyframe.is_reduced for other in file.series[1:]),
            truncated=overruns or (cut_short and declared_stack),
        )


def _is_declared_stack(file: Any, has_pages: bool, cut_short: bool) -> bool:
    """Pages with no metadata may be those of a document, of which the first is a picture in its own right."""
    if cut_short:
        return bool(file.is_imagej or file.is_shaped or file.is_ome)
    return has_pages and file.series[0].kind not in ("generic", "uniform")


def _is_misread(page: Any, byte_order: str) -> bool:
    colours = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3}.get(page.photometric, page.samplesperpixel)
    if page.samplesperpixel > colours + 1 or (page.samplesperpixel > colours and _UNSPECIFIED in page.extrasamples):
        return True  # it drops the further bands
    if page.dtype.itemsize == 1:
        return False
    if page.compression == _UNCOMPRESSED:
        return bool(page.planarconfig == _SEPARATE_PLANES and page.samplesperpixel > 1)  # it takes them for bytes
    return byte_order == ">" and page.dtype.name != "uint16"  # it swaps bytes that libtiff has swapped already


def wraps_round(data: bytes, tiff: Tiff) -> bool:
    """Pillow takes int8 for uint8 and uint32 for int32, which is right only while the top bit is clear."""
    if tiff.dtype.name == "int8":
        return bool(np.asarray(images.open_image(data)).max() > 127)
    return tiff.dtype.name == "uint32" and bool(np.asarray(images.open_image(data)).min() < 0)


def read(data: bytes, kind: str) -> Array:
    """Pages if there are several, height, width, and bands if there are several; as stored, not turned upright."""
    with _opened(data) as file:
        series = file.series[0]
        _expect_readable(series)
        pages, plane, bands = _axes(series)
        stored = series.asarray(maxworkers=1)
        if _local.errors:
            raise ImageError(f"this TIFF is damaged ({_local.errors[0]})")
        shape = [stored.shape[axis] for axis in pages if stored.shape[axis] > 1] + [stored.shape[a] for a in plane]
        if (count := math.prod(stored.shape[axis] for axis in bands)) > 1:
            shape.append(count)
        return _as_shown(stored.transpose(pages + plane + bands).reshape(shape), series.keyframe, kind)


def _expect_readable(series: Any) -> None:
    page = series.keyframe
    if series.nbytes > limits.VALUE_BYTES:
        raise ImageError("its pixels are over the limit of 1 GiB for one value")
    if series.dtype.name not in DTYPES:
        raise ImageError(f"its samples are {series.dtype}, which cannot be stored")
    if page.photometric in _COLOUR_SPACES and (page.photometric, page.compression) != (6, _JPEG):
        raise ImageError(f"Pillow cannot read all of this {_COLOUR_SPACES[page.photometric]} TIFF; save it as RGB")
    if any(part is None for part in series):
        raise ImageError("some of its pages are in other files; save it as one file")
    packed = page.bitspersample not in (1, 8 * series.dtype.itemsize)
    if page.compression not in _BUILT_IN or page.predictor > 2 or packed:
        require("imagecodecs", "codecs")


def _as_shown(values: Array, page: Any, kind: str) -> Array:
    """Palettes and samples of a few bits are read as Pillow reads them in a file of one page."""
    if page.photometric == _PALETTE:
        return values if kind == "mask" else (page.colormap.T >> 8).astype(np.uint8)[values.astype(np.intp)]
    if values.dtype.name not in ("bool", "uint8"):
        return values
    white = (1 << page.bitspersample) - 1
    values = values.astype(np.uint8, copy=False)
    if page.photometric == _WHITE_IS_ZERO:
        values = white - values
    return values if kind == "mask" and white == 1 else values * np.uint8(255 // white)
