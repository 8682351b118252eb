"""Decoding image files to arrays, each field in its one recorded mode."""

import io
import struct
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from readers import jpeg, limits
from readers.errors import DatasetError
from readers.schema import Array, Field

if TYPE_CHECKING:
    from PIL.Image import Image

# The dtype and trailing dimensions of each mode. P is a mask's class ids, whether the file has a palette or not.
MODES: dict[str, tuple[str, tuple[int, ...]]] = {
    "L": ("uint8", ()),
    "P": ("uint8", ()),
    "RGB": ("uint8", (3,)),
    "RGBA": ("uint8", (4,)),
    "I;16": ("uint16", ()),
    "I": ("int32", ()),
    "F": ("float32", ()),
}
# Pillow would also open HDF5 and run Ghostscript on EPS.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")


class ImageError(ValueError):
    """The bytes are not an image that can be read as asked."""


def open_image(data: bytes) -> Any:
    """As `Image.open`, under our own limit on pixels. That warns from half the limit, and no one call can stop it."""
    from PIL import Image, UnidentifiedImageError

    Image.init()
    for factory, accepts in (Image.OPEN[name] for name in PILLOW_FORMATS if name in Image.OPEN):
        try:
            if accepts and accepts(data[:16]) is not True:
                continue
            image = factory(io.BytesIO(data), "")
        except (SyntaxError, IndexError, TypeError, struct.error):
            continue
        check_size(image.height, image.width)
        if image.format == "TIFF" and image.height * image.width > limits.IMAGE_PIXELS // 2:
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # this plugin warns again as it loads
        return image
    raise UnidentifiedImageError


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= limits.IMAGE_PIXELS:
        raise ImageError(f"it is {height} x {width}; the limit is {limits.IMAGE_PIXELS:,} pixels")


def decode(data: bytes, mode: str, exif: bool) -> Array:
    """The first frame, upright if `exif`, as a fresh array in `mode`."""
    pixels = jpeg.decode(data, mode, exif)
    return _with_pillow(data, mode, exif) if pixels is None else pixels


def _with_pillow(data: bytes, mode: str, exif: bool) -> Array:
    from PIL import ImageOps, UnidentifiedImageError

    try:
        image = open_image(data)
        if not exif and image.format == "TIFF":
            _undo_tiff_orientation(image)
        image.load()
        if exif and orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        return to_mode(image, mode)
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise ImageError("not an image in a supported format") from None
    except Exception as error:  # Pillow's parsers raise many types on bad content
        raise ImageError(str(error) or type(error).__name__) from None


def orientation(image: "Image") -> int:
    """The EXIF orientation, from 1 to 8. Unreadable EXIF data counts as upright."""
    try:
        value: Any = image.getexif().get(0x0112)
    except Exception:
        return 1
    return int(value) if value in range(1, 9) else 1


def upright(pixels: Array, orientation: int, axis: int = 0) -> Array:
    """Stored pixels as an EXIF orientation shows them. Rows run along `axis`, and columns along the next."""
    if orientation > 4:
        pixels = pixels.swapaxes(axis, axis + 1)
    if orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, axis)
    if orientation in (2, 3, 6, 7):
        pixels = np.flip(pixels, axis + 1)
    return pixels


def _undo_tiff_orientation(image: Any) -> None:
    # For TIFF alone, Pillow applies the orientation as it loads.
    if image.getexif().pop(0x0112, 1) in (5, 6, 7, 8):
        image._size = image.size[::-1]


def to_mode(image: "Image", mode: str) -> Array:
    """Pixels in `mode`. Unlike Pillow's `convert`, this scales deep values instead of clipping them."""
    deep = image.mode.startswith(("I", "F"))
    if mode in ("I;16", "I", "F") or (mode == "P" and image.mode in ("P", "1")):
        pixels = np.asarray(image if deep or image.mode in ("P", "1", "L") else image.convert("L"))
        if pixels.dtype == bool:
            pixels = pixels != 0
        with np.errstate(invalid="ignore"):
            converted = pixels.astype(MODES[mode][0])
        if not np.array_equal(converted, pixels, equal_nan=mode == "F"):
            raise ImageError(f"its values do not fit mode {mode}")
        return converted
    if deep:
        image = _scaled_to_8_bits(image)
    target = "L" if mode == "P" else mode
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return np.array(image if image.mode == target else image.convert(target))


def _scaled_to_8_bits(image: "Image") -> "Image":
    pixels, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (pixels.min() >= 0 and pixels.max() <= white):
        raise ImageError(f"its values lie outside 0 to {white}, so they cannot be scaled to 8 bits; use --mode F")
    return to_pil(np.rint(pixels * (255 / white)).astype(np.uint8))


def decode_value(data: bytes, field: Field, where: str) -> Array:
    """Decode a stored value. `where` names the sample in an error."""
    if field.mode not in MODES:
        raise DatasetError(f"{where}: field {field.name!r} has the unknown mode {field.mode!r}. Upgrade dsferry.")
    try:
        return decode(data, field.mode, field.exif)
    except ImageError as error:
        raise DatasetError(
            f"{where}: field {field.name!r} cannot be decoded: {error}. It is stored as the source had it; "
            "convert with --check-images --on-error skip to leave such files out."
        ) from None


def to_pil(pixels: Array) -> "Image":
    from PIL import Image

    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
