"""One image or mask on its way to storage: kept as it is, or decoded, resized and encoded."""

import io
from dataclasses import dataclass

import numpy as np

from convert.options import Options
from convert.values.fields import common_mode, in_mode
from convert.values.image_headers import Header, natural_mode, read_header
from readers import images, resample
from readers.errors import DatasetError
from readers.schema import Array, Field


@dataclass(frozen=True)
class ImageFile:
    """A file's bytes, with how to read them."""

    data: bytes
    header: Header
    mode: str
    exif: bool

    def pixels(self) -> Array:
        return images.decode(self.data, self.mode, self.exif)

    def field(self, name: str, kind: str) -> Field:
        size = (self.header.height, self.header.width)
        return in_mode(Field(name, kind, shape=size, encoding=self.header.extension, exif=self.exif), self.mode)


def chosen_mode(field: Field, options: Options) -> str | None:
    """The mode that was asked for, or that a converted dataset recorded."""
    return (options.mode if field.kind == "image" else None) or field.mode


def mode_covering(field: Field, options: Options, known: str | None, header: Header) -> str:
    return chosen_mode(field, options) or common_mode(field.kind, known, natural_mode(header.mode, field.kind))


def is_rewritten(field: Field, options: Options) -> bool:
    """Whether the options change how a picture field is stored."""
    how = options.storage[0]
    if field.encoding:
        return how != "original"
    return bool(options.size) or how in ("png", "jpeg") or (field.kind == "image" and options.mode is not None)


def rewrite(value: ImageFile | Array, field: Field, options: Options) -> ImageFile | Array:
    if isinstance(value, ImageFile):
        pixels = value.pixels()
    elif field.kind == "image" and options.mode:
        pixels = _pixels_in_mode(value, field, options.mode)
    else:
        pixels = value
    if options.size:
        pixels = _resize(pixels, field, options.size)
    how, quality = options.storage
    if how in ("original", "pixels") or field.kind == "array":
        return pixels
    return _encode(pixels, field, "png" if field.kind == "mask" else how, quality)


def _pixels_in_mode(pixels: Array, field: Field, mode: str) -> Array:
    try:
        image = images.to_pil(pixels)
    except TypeError:
        raise DatasetError(f"--mode cannot apply to field {field.name!r} ({field.describe()}).") from None
    return images.to_mode(image, mode)


def _resize(pixels: Array, field: Field, size: tuple[int, ...]) -> Array:
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[2] > 4):
        raise DatasetError(
            f"--resize needs flat pictures, but {field.name!r} is {field.describe()}. See --sample-axis."
        )
    if not pixels.size:
        raise images.ImageError("it has no pixels")
    (height, width), nearest = pixels.shape[:2], field.kind == "mask"
    if len(size) == 1:
        return resample.resize(pixels, *resample.short_side_size(height, width, size[0]), nearest=nearest)
    covering = max(size[0], size[1] * height // width), max(size[1], size[0] * width // height)
    top, left = map(resample.centre_offset, covering, size)
    return resample.crop(resample.resize(pixels, *covering, nearest=nearest), top, left, *size)


def _encode(pixels: Array, field: Field, how: str, quality: int) -> ImageFile:
    form = (pixels.dtype.name, () if pixels.shape[2:] == (1,) else pixels.shape[2:])
    allowed = ("L", "RGB") if how == "jpeg" else ("P" if field.kind == "mask" else "L", "RGB", "RGBA", "I;16")
    mode = next((mode for mode in allowed if images.MODES[mode] == form), None)
    if mode is None:
        shape = "x".join(map(str, pixels.shape))
        raise DatasetError(f"{how} cannot hold field {field.name!r} ({form[0]} {shape}). Use --store pixels.")
    file = io.BytesIO()
    images.to_pil(np.ascontiguousarray(pixels)).save(file, how, **({"quality": quality} if how == "jpeg" else {}))
    return ImageFile(file.getvalue(), read_header(file.getvalue(), True), mode, True)
