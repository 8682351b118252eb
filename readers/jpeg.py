"""Plain JPEGs: their frame header, and their pixels, which are exactly Pillow's. Pillow judges all other files."""

import math
import struct
from typing import NamedTuple

import numpy as np

from readers import kernels, limits
from readers.kernels.pictures import jobs_for, run
from readers.schema import Array

SIGNATURE = b"\xff\xd8\xff"
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_CODINGS = {
    **dict.fromkeys((_EXTENDED, _PROGRESSIVE), ""),
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF), "hierarchical"),
    **dict.fromkeys((0xC9, 0xCA, 0xCB), "arithmetic-coded"),
    0xC3: "lossless",
    0xF7: "LS-coded",
}
_CHANNELS: dict[str | None, tuple[int, ...]] = {"L": (), "RGB": (3,)}
# Chroma is smoothed across rows, so decoding goes on a little below the last row that is wanted.
_MARGIN = 4
_LEFT_OVER = "extraneous bytes before marker 0xd"
# Put at the end of the last row, to show that the decoder got there before it complained.
_UNWRITTEN = b"\x01\xfe\x03\xfc"


class Frame(NamedTuple):
    """`height_at` is where the file states its height. `tagged` means that it may carry an orientation."""

    height: int
    width: int
    channels: int
    progressive: bool
    tagged: bool
    height_at: int
    scan_at: int


def frame(data: bytes) -> Frame | None:
    """The header of an ordinary 8-bit, single-picture JPEG. None for anything else, which Pillow then judges."""
    if not data.startswith(SIGNATURE):
        return None
    position, found, tagged = 2, None, False
    while position + 10 <= len(data) and data[position] == 0xFF:
        marker, end = data[position + 1], position + 2 + (data[position + 2] << 8 | data[position + 3])
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            bits, height, width, channels = struct.unpack_from(">BHHB", data, position + 4)
            if found or bits != 8 or not height or not width:
                return None
            found = (height, width, channels, marker == _PROGRESSIVE, position + 5)
        elif marker == 0xE1:
            tagged = tagged or _may_be_turned(data[position + 4 : end])
        elif marker == 0xDA:
            return Frame(*found[:4], tagged, found[4], end) if found else None
        elif marker == 0xFF or data.startswith(b"MPF\0", position + 4):
            return None
        position = end
    return None


def plain_sizes(files: list[bytes], mode: str | None, exif: bool) -> Array:
    """The height and width of each file that is a whole JPEG, upright and in `mode` as it is. Zeros for the others."""
    sizes = np.zeros((len(files), 2), np.int64)
    if mode not in _CHANNELS:
        return sizes
    channels = math.prod(_CHANNELS[mode])
    if kernels.compiled:
        kernels.compiled.jpeg_sizes(files, channels, exif, sizes)
        return sizes
    for row, data in enumerate(files):
        found = frame(data)
        if not found or (found.tagged and exif) or not data.endswith(b"\xff\xd9", found.scan_at):
            continue
        if found.channels in (1, channels) and found.height * found.width <= limits.IMAGE_PIXELS:
            sizes[row] = found.height, found.width
    return sizes


def decode(data: bytes, mode: str, exif: bool) -> Array | None:
    """All the pixels of a plain JPEG. None for any other file, or if the decoder complains."""
    size = plain_sizes([data], mode, exif)[0].tolist()
    if not size[0]:
        return None
    if not kernels.compiled:
        return top_rows(data, size[0], _CHANNELS[mode])
    pixels = np.empty((*size, *_CHANNELS[mode]), np.uint8)
    return None if run([data], jobs_for(1, size), math.prod(_CHANNELS[mode]), pixels) else pixels


def top_rows(data: bytes, rows: int, channels: tuple[int, ...]) -> Array | None:
    """The kernel's twin: at least the first `rows` rows of a plain JPEG. None if the decoder complains."""
    import simplejpeg

    found = frame(data)
    assert found
    if shortened := rows + _MARGIN < found.height and not found.progressive:
        # Told that the picture is shorter, the decoder stops early. It then warns of the bytes left over.
        view, at = memoryview(data), found.height_at
        data = b"".join([view[:at], (rows + _MARGIN).to_bytes(2), view[at + 2 :]])
    pixels = np.empty((rows + _MARGIN if shortened else found.height, found.width, *channels), np.uint8)
    end = pixels.reshape(-1).data[-len(_UNWRITTEN) :]
    end[:] = _UNWRITTEN[: len(end)]
    try:
        simplejpeg.decode_jpeg(data, "RGB" if channels else "GRAY", buffer=pixels)
    except ValueError as error:
        if not (shortened and _LEFT_OVER in str(error) and end != _UNWRITTEN):
            return None
    return pixels


def rare_coding(data: bytes) -> str | None:
    """Words such as `12-bit`, for a JPEG of a kind that many decoders lack."""
    position = 2
    while data.startswith(SIGNATURE) and position + 10 <= len(data) and data[position] == 0xFF:
        marker, bits = data[position + 1], data[position + 4]
        if marker in _CODINGS:
            return (_CODINGS[marker] if bits == 8 else f"{bits}-bit {_CODINGS[marker]}").strip() or None
        position += 2 + (data[position + 2] << 8 | data[position + 3])
    return None


def _may_be_turned(segment: bytes) -> bool:
    """False only where an EXIF or XMP segment certainly leaves the picture upright."""
    if not segment.startswith(b"Exif\0\0"):
        _, name, value = segment.partition(b"tiff:Orientation")
        return bool(name) and not value.startswith((b'="1"', b">1</"))
    tag, upright = (
        (b"\x12\x01", b"\x03\0\x01\0\0\0\x01\0") if segment[6:8] == b"II" else (b"\x01\x12", b"\0\x03\0\0\0\x01\0\x01")
    )
    try:
        order = "<" if segment[6:8] == b"II" else ">"
        directory = 6 + struct.unpack_from(order + "I", segment, 10)[0]
        count = struct.unpack_from(order + "H", segment, directory)[0]
    except struct.error:
        return True
    entries = range(directory + 2, directory + 2 + 12 * count, 12)
    return any(segment.startswith(tag, at) and not segment.startswith(upright, at + 2) for at in entries)
