"""The fast path for one picture: decode only the rows that a crop needs, and resize with SIMD.

Whatever it cannot do goes to Pillow, whose pixels it matches: exactly when decoding, and to rounding when resizing.
"""

import threading
from dataclasses import dataclass

import numpy as np

from readers import images, jpeg, resample
from readers.schema import Array, Field

# Chroma is smoothed across rows, so decoding goes on a little below the last row that is wanted.
_MARGIN = 4
_LEFT_OVER = "extraneous bytes before marker 0xd"
# Put at the end of the last row, to show that the decoder got there before it complained.
_UNWRITTEN = b"\x01\xfe\x03\xfc"
_local = threading.local()


@dataclass(frozen=True, slots=True)
class Jpeg:
    """An upright grey or colour JPEG that has not been decoded yet."""

    data: bytes
    frame: jpeg.Frame
    field: Field
    where: str

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frame.height, self.frame.width, *((3,) if self.field.mode == "RGB" else ()))

    @property
    def dtype(self) -> np.dtype[np.uint8]:
        return np.dtype(np.uint8)

    def top_rows(self, rows: int) -> Array:
        """At least the first `rows` rows."""
        import simplejpeg

        data, frame = self.data, self.frame
        if shortened := rows + _MARGIN < frame.height and not frame.progressive:
            # Told that the picture is shorter, the decoder stops early. It then warns of the bytes left over.
            view, at = memoryview(data), frame.height_at
            data = b"".join([view[:at], (rows + _MARGIN).to_bytes(2), view[at + 2 :]])
        pixels = np.empty((rows + _MARGIN if shortened else frame.height, *self.shape[1:]), np.uint8)
        end = pixels.reshape(-1).data[-len(_UNWRITTEN) :]
        end[:] = _UNWRITTEN[: len(end)]
        try:
            simplejpeg.decode_jpeg(data, "RGB" if self.field.mode == "RGB" else "GRAY", buffer=pixels)
        except ValueError as error:
            # Any other complaint means damage, which Pillow then judges as it does for a whole picture.
            if not (shortened and _LEFT_OVER in str(error) and end != _UNWRITTEN):
                return images.decode_value(self.data, self.field, self.where)
        return pixels


def open_lazily(data: bytes, field: Field, where: str) -> Jpeg | Array:
    frame = jpeg.frame(data)
    plain = frame and not (frame.tagged and field.exif) and data.endswith(b"\xff\xd9", frame.scan_at)
    if frame and plain and (field.mode, frame.channels) in (("RGB", 3), ("RGB", 1), ("L", 1)):
        return Jpeg(data, frame, field, where)
    return images.decode_value(data, field, where)


def whole(picture: Jpeg | Array) -> Array:
    return picture.top_rows(picture.frame.height) if isinstance(picture, Jpeg) else picture


def cut_out(picture: Jpeg | Array, box: list[int], size: list[int], interpolation: str) -> Array:
    """The box (top, left, height, width) of the picture, at `size`."""
    top, left, height, width = box
    pixels = picture.top_rows(max(top + height, 1)) if isinstance(picture, Jpeg) else picture
    pixels = resample.crop(pixels, top, left, height, width)
    is_bytes = pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,))
    if interpolation != "bilinear" or not is_bytes or [height, width] == size:
        return resample.resize(pixels, *size, interpolation=interpolation)
    return _resize_bytes(pixels, *size)


def _resize_bytes(pixels: Array, height: int, width: int) -> Array:
    import cykooz_resizer as simd

    if not hasattr(_local, "resizer"):
        _local.resizer = simd.Resizer()
        _local.options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear), use_alpha=False)
    kind = simd.PixelType.U8x3 if pixels.ndim == 3 else simd.PixelType.U8
    result = simd.ImageData(width, height, kind)
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], kind, np.ascontiguousarray(pixels).tobytes())
    _local.resizer.resize(source, result, _local.options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(height, width, *pixels.shape[2:])
