"""Picture files that hold more than Pillow, and so a reader, would give. Their values are stored as pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convert.options import Options
from convert.prepare import pictures, tiff
from convert.values.image_headers import BITS, COLOUR_BITS, FRAMES, Header, image_type, natural_mode, read_header
from readers import images
from readers.extras import require
from readers.images import ImageError
from readers.schema import Array, Field, Role, is_picture_shape

_UNCHECKED = "the TIFF's tags are faulty, so its values may be read wrongly (save it again)"


class Depth(NamedTuple):
    """What the files of one field must have in common. `deep` means over 8 bits a band."""

    bands: int
    deep: bool

    def describe(self) -> str:
        return f"{self.bands} band{'s' if self.bands > 1 else ''} of {'over ' if self.deep else ''}8 bits"


class Examined(NamedTuple):
    """If `misread`, the file cannot be left to Pillow, and the header's mode means nothing."""

    data: bytes
    header: Header
    tiff: "tiff.Tiff | None" = None
    misread: bool = False

    @property
    def pages(self) -> tuple[int, ...]:
        return self.tiff.pages if self.tiff else ()

    @property
    def is_reduced(self) -> bool:
        """Whether it is a TIFF of which Pillow gives a sound part: the first page, or the top 8 bits."""
        if self.tiff is None or self.tiff.more:
            return False
        return bool(self.pages) or (COLOUR_BITS in self.header.losses and not self.tiff.as_colours)

    @property
    def needs_pillow(self) -> bool:
        """Whether Pillow is the one to read it even where the field is stored as pixels."""
        if self.misread or self.pages:
            return False
        return self.tiff is None or self.tiff.as_colours or self.tiff.dtype.name == "uint8"

    def depth(self, kind: str) -> Depth:
        if self.needs_pillow or (self.header.mode == "P" and not self.misread):
            dtype, bands = images.MODES[natural_mode(self.header.mode, kind)]
            return Depth(bands[0] if bands else 1, dtype != "uint8")
        return Depth(self.tiff.bands, self.tiff.dtype.itemsize > 1) if self.tiff else Depth(3, True)


def examine(data: bytes, exif: bool, mode: str | None) -> Examined:
    """`mode` is the one that was asked for. Raises ImageError for a file that nothing here reads."""
    is_tiff = data.startswith((b"II", b"MM")) and image_type(data) == "tif"  # the first test is many times quicker
    file = _examine_tiff(data, exif) if is_tiff else Examined(data, read_header(data, exif))
    if mode == "I;16" and COLOUR_BITS in file.header.losses:
        return file._replace(misread=True)
    return file


def _examine_tiff(data: bytes, exif: bool) -> Examined:
    try:
        found = tiff.survey(data)
    except ImageError:  # libtiff forgives some faults that tifffile does not
        header = read_header(data, exif)
        return Examined(data, header._replace(losses=(*header.losses, _UNCHECKED)))
    if not found.misread:
        try:
            header = read_header(data, exif)
        except ImageError:
            if found.truncated:
                raise
            tiff.read(data, "image")  # a damaged file must not decide how the sound ones are stored
        else:
            if not found.pages and not found.more:  # any further pages are thumbnails
                header = header._replace(losses=tuple(loss for loss in header.losses if loss != FRAMES))
            return Examined(data, header, found, tiff.wraps_round(data, found))
    if found.truncated:
        raise ImageError("the file is truncated")
    orientation = found.orientation if exif else 1
    height, width = (found.width, found.height) if orientation > 4 else (found.height, found.width)
    return Examined(data, Header("tif", height, width, "", orientation=orientation), found, True)


@dataclass(frozen=True)
class RichFile:
    """A file of a field that is stored as pixels. In a field of stacks, a flat picture is a stack of one page."""

    file: Examined
    field: Field
    options: Options
    stacked: bool

    @property
    def header(self) -> Header:
        return self.file.header

    @property
    def _asked_mode(self) -> str | None:
        return self.options.mode if self.field.kind == "image" else None

    @property
    def _pillow_mode(self) -> str:
        return self._asked_mode or natural_mode(self.header.mode, self.field.kind)

    def losses(self) -> list[str]:
        if self.file.needs_pillow:
            return self.header.losses_in(self._pillow_mode, self.field.kind)
        losses = [FRAMES] if self.file.tiff and self.file.tiff.more else []
        if self._asked_mode in ("L", "RGB", "RGBA") and self.file.depth(self.field.kind).deep:
            losses.append(BITS)
        return losses

    def described(self) -> tuple[Field, Array]:
        values, leading = self._values(), len(self.file.pages)
        if self.stacked and not leading:
            values, leading = values[None], 1
        kind, role = self.field.kind, None
        if kind == "image" and (leading or not is_picture_shape(values.shape)):
            # Volumes that change over time have no role that says so.
            kind, role = "array", {0: Role("picture"), 1: Role("volume")}.get(leading)
        return Field(self.field.name, kind, values.dtype.name, values.shape, role=role), np.ascontiguousarray(values)

    def _values(self) -> Array:
        file = self.file
        if file.needs_pillow:
            return images.upright(images.decode(file.data, self._pillow_mode, False), self.header.orientation)
        values = tiff.read(file.data, self.field.kind) if file.tiff else _read_deep_colour(file.data)
        values = images.upright(values, self.header.orientation, len(file.pages))
        if self._asked_mode is None:
            return values
        flat = values.reshape(-1, *values.shape[len(file.pages) :])
        pages = [pictures.pixels_in_mode(page, self.field.name, self._asked_mode) for page in flat]
        return np.stack(pages).reshape(*file.pages, *pages[0].shape)


def _read_deep_colour(data: bytes) -> Array:
    codecs = require("imagecodecs", "codecs")
    try:
        return np.asarray(codecs.png_decode(data))
    except (RuntimeError, ValueError) as error:
        raise ImageError(str(error)) from None
