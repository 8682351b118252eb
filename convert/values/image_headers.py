"""Checking an image file at close to copy speed: its type, size and mode, and that it is not cut short."""

import logging
import re
import struct
from typing import Any, NamedTuple

from readers import images, jpeg
from readers.images import ImageError

# Pillow logs a TIFF of many bands as an error before it refuses it, though tifffile then reads it.
logging.getLogger("PIL").addHandler(logging.NullHandler())

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": re.escape(_PNG),
    "webp": rb"RIFF....WEBP",
    "tif": rb"II[*+]\0|MM\0[*+]",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM....\0\0\0\0",
    "ppm": rb"P[1-6f]\s+[#\d]",
    "avif": rb"....ftyp(avi[fs]|m[is]f1.{4,20}avi[fs])",
    "jp2": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "heic": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "jxl": rb"\0\0\0\x0cJXL ",
    "dcm": rb".{128}DICM",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)
_UNREADABLE = {"heic": "HEIC", "jxl": "JPEG XL", "dcm": "DICOM"}


class Header(NamedTuple):
    """`mode` is Pillow's. `losses` name what decoding will drop, and `orientation` is the one that it will apply.

    `clear` is set where a file without an alpha channel has pixels of a transparent colour.
    """

    extension: str
    height: int
    width: int
    mode: str
    losses: tuple[str, ...] = ()
    orientation: int = 1
    clear: bool = False

    def losses_in(self, mode: str, kind: str) -> list[str]:
        losses = [BITS if kind == "mask" and loss == COLOUR_BITS else loss for loss in self.losses]
        has_alpha = self.mode in ("LA", "PA", "RGBA")
        if kind == "mask" and has_alpha and mode != "RGBA":
            losses.append(_MASK_ALPHA)
        if kind != "mask" and (has_alpha or self.clear) and mode != "RGBA":
            losses.append(_ALPHA)
        if self.mode.startswith(("I", "F")) and mode in ("L", "RGB", "RGBA"):
            losses.append(BITS)
        return losses


_ALPHA = "the alpha channel is dropped on decoding (--mode RGBA keeps it)"
_MASK_ALPHA = "a mask's alpha channel is dropped on decoding"
BITS = "more than 8 bits a channel are reduced to 8 on decoding"
COLOUR_BITS = "16-bit colour is reduced to 8 bits on decoding (--mode 'I;16' keeps all 16)"
FRAMES = "only the first of several frames is decoded"


def natural_mode(pillow_mode: str, kind: str) -> str:
    """The narrowest of our modes that holds an image or mask in one of Pillow's."""
    if pillow_mode.startswith(("I", "F")):
        return "I;16" if pillow_mode.startswith("I;16") else pillow_mode
    if kind == "mask":
        return "P" if pillow_mode in ("1", "L", "LA", "P") else "RGB"
    return "L" if pillow_mode in ("1", "L", "LA") else "RGB"


def image_type(data: bytes) -> str | None:
    """The usual extension for the content, if it is an image's."""
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None


def impostor(head: bytes) -> str | None:
    """What a file really is, where it is something that commonly arrives in place of a download."""
    if not head:
        return "the file is empty"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data; run `git lfs pull`"
    if re.match(rb"\s*(\xef\xbb\xbf)?\s*<(!doctype html|html|head)", head, re.IGNORECASE):
        return "it is an HTML page, not the data; download it again from its direct link"
    return None


def read_header(data: bytes, exif: bool) -> Header:
    """Raises ImageError for a file that is empty, cut short, too large or not an image."""
    header = _plain_jpeg(data) or _plain_png(data) or _through_pillow(data, exif)
    images.check_size(header.height, header.width)
    return header


def _plain_jpeg(data: bytes) -> Header | None:
    frame = jpeg.frame(data)
    if frame is None or frame.tagged or frame.channels not in (1, 3) or not data.endswith(b"\xff\xd9", frame.scan_at):
        return None
    return Header("jpg", frame.height, frame.width, "L" if frame.channels == 1 else "RGB")


def _plain_png(data: bytes) -> Header | None:
    if not (data.startswith(_PNG + b"\0\0\0\rIHDR") and data.endswith(_PNG_END) and len(data) > 56):
        return None
    width, height, bits, colour = struct.unpack_from(">IIBB", data, 16)
    position = 8
    while position < len(data) - 12:
        size, name = struct.unpack_from(">I4s", data, position)
        if name in (b"eXIf", b"acTL", b"zTXt", b"iTXt", b"tRNS") or data.startswith(b"tEXtRaw profile", position + 4):
            return None  # these can hold an orientation, more frames or a transparent colour
        position += size + 12
    if position != len(data) - 12 or bits > 8 or colour not in _PNG_MODES:
        return None
    return Header("png", height, width, "1" if (bits, colour) == (1, 0) else _PNG_MODES[colour])


def _through_pillow(data: bytes, exif: bool) -> Header:
    from PIL import UnidentifiedImageError

    extension = image_type(data)
    if extension in _UNREADABLE:
        raise ImageError(f"it is a {_UNREADABLE[extension]} image, which Pillow cannot read; save it as JPEG or PNG")
    try:
        return _header_of(images.open_image(data), data, exif)
    except (ImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        damaged = f"it begins like a {extension} file, but its header is cut short or damaged"
        reason = impostor(data[:512]) or (damaged if extension else "it is not an image")
    except Exception as error:  # Pillow's parsers raise many types on bad content
        reason = str(error) or type(error).__name__
    if (coding := jpeg.rare_coding(data)) and data.endswith(b"\xff\xd9"):
        reason = f"Pillow cannot read this {coding} JPEG; read it with imagecodecs, and save it as PNG or TIFF"
    raise ImageError(reason)


def _header_of(image: Any, data: bytes, exif: bool) -> Header:
    losses = []
    if any(re.search(";16[BLN]", str(tile[3])) for tile in image.tile) and not image.mode.startswith(("I", "F")):
        losses.append(COLOUR_BITS)
    mode, orientation = image.mode, images.orientation(image)
    # Pillow gives a TIFF's size as it is once upright, and any other's as it is stored.
    height, width = image.size if orientation > 4 and exif != (image.format == "TIFF") else image.size[::-1]
    frame = jpeg.frame(data)
    if not (frame and data.endswith(b"\xff\xd9", frame.scan_at)):
        image.load()
    clear = _has_clear_colour(image)
    if getattr(image, "is_animated", False):
        losses.append(FRAMES)
    extension = image_type(data) or str(image.format).lower()
    return Header(extension, height, width, mode, tuple(losses), orientation if exif else 1, clear)


def _has_clear_colour(image: Any) -> bool:
    """Many files name a transparent colour that none of their pixels has."""
    if "transparency" not in image.info or image.mode not in ("P", "L", "RGB"):
        return False
    return bool(image.convert("RGBA").getextrema()[3][0] < 255)
