"""One image or mask on its way to storage: kept as it is, or decoded and encoded."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from convert.options import Options
from convert.values.fields import common_mode, in_mode
from convert.values.image_headers import Header, natural_mode, read_header
from readers import images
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


# Each value of one sample with its field, by name.
Described = dict[str, tuple[Field, Any]]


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


def decoded(value: ImageFile | Array, field: Field, options: Options) -> Array:
    if isinstance(value, ImageFile):
        return value.pixels()
    return pixels_in_mode(value, field.name, options.mode) if field.kind == "image" and options.mode else value


def pixels_in_mode(pixels: Array, name: str, mode: str) -> Array:
    if pixels.dtype.name == "uint16" and pixels.ndim == 3 and pixels.shape[2] > 1:
        if mode == "I;16":
            return pixels
        if mode in ("L", "RGB", "RGBA"):
            pixels = (pixels >> 8).astype(np.uint8)  # as Pillow reduces a file
    if pixels.dtype.name in ("int8", "uint32"):  # Pillow would take these for uint8 and int32
        if mode != "F" and pixels.max(initial=0) >= 1 << 31:
            raise images.ImageError(f"its values do not fit mode {mode}")
        pixels = pixels.astype(np.float32 if mode == "F" else np.int32)
    try:
        image = images.to_pil(pixels.astype(np.float32) if pixels.dtype.name == "float16" else pixels)
    except TypeError:
        raise DatasetError(f"--mode cannot apply to field {name!r} ({_form(pixels)}). Leave it out.") from None
    return images.to_mode(image, mode)


def as_asked(pixels: Array, field: Field, options: Options) -> ImageFile | Array:
    """Pixels in the form that `--store` names."""
    how, quality = options.storage
    if how in ("original", "pixels") or field.kind == "array":
        return pixels
    return _encode(pixels, field, "png" if field.kind == "mask" else how, quality)


def _form(pixels: Array) -> str:
    return f"{pixels.dtype.name} {'x'.join(map(str, pixels.shape))}"


def _encode(pixels: Array, field: Field, how: str, quality: int) -> ImageFile:
    form = (pixels.dtype.name, () if pixels.shape[2:] == (1,) else pixels.shape[2:])
    allowed = ("L", "RGB") if how == "jpeg" else ("P" if field.kind == "mask" else "L", "RGB", "RGBA", "I;16")
    mode = next((mode for mode in allowed if images.MODES[mode] == form), None)
    if mode is None:
        raise DatasetError(f"{how} cannot hold field {field.name!r} ({_form(pixels)}). Use --store pixels.")
    file = io.BytesIO()
    images.to_pil(np.ascontiguousarray(pixels)).save(file, how, **({"quality": quality} if how == "jpeg" else {}))
    return ImageFile(file.getvalue(), read_header(file.getvalue(), True), mode, True)
