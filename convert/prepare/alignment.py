"""Keeping masks and boxes on their picture where EXIF turns it."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from convert.prepare.log import BatchLog
from convert.prepare.pictures import ImageFile
from convert.prepare.rich import RichFile
from convert.values.image_headers import Header, read_header
from readers import images
from readers.schema import Array, Field, Values, parallel_names

_DOUBT = "the picture is turned upright by its EXIF tag, and {!r} is taken to fit it so (if not, pass --no-exif)"


def rows_axis(shape: tuple[int, ...], size: tuple[int, ...], parallel: bool) -> int:
    """1 for a stack of instances, n x height x width, beside a picture of `size`. Otherwise 0."""
    if len(shape) != 3:
        return 0
    has_channels = shape[:2] == size and shape[2] <= 4
    return int(parallel or not shape[0] or (shape[1:] == size and not has_channels))


def follow_exif(fields: tuple[Field, ...], values: dict[str, Values], log: BatchLog) -> dict[str, Values]:
    """The columns of masks in which some had to be turned."""
    photos = [field.name for field in fields if field.kind == "image" and field.encoding]
    changed: dict[str, Values] = {}
    for field in fields:
        if not photos or not (field.kind == "mask" or field.has_role("boxes")):
            continue
        own = field.role.picture if field.role and field.role.picture else photos[0]
        turned = _turned_photos(values[own], log) if own in photos else {}
        if turned and field.kind == "mask":
            parallel = field.name in parallel_names(fields)
            changed[field.name] = _follow(field, values[field.name], turned, parallel, log)
            continue
        for row in turned:
            if len(values[field.name][row]):
                log.lose(row, _DOUBT.format(field.name))
    return changed


def _turned_photos(files: Values, log: BatchLog) -> dict[int, Header]:
    return {row: file.header for row, file in enumerate(files) if row not in log.bad and file.header.orientation != 1}


def _follow(field: Field, masks: Values, photos: dict[int, Header], parallel: bool, log: BatchLog) -> list[Any]:
    """Only its size can show that a mask was drawn on the pixels as they are stored."""
    result = list(masks)
    for row, photo in photos.items():
        mask, shown = result[row], (photo.height, photo.width)
        if field.encoding and mask.header.orientation != 1:
            continue
        shape = (mask.header.height, mask.header.width) if field.encoding else mask.shape
        axis = max(rows_axis(shape, size, parallel) for size in (shown, shown[::-1]))
        size = shape[axis : axis + 2]
        if photo.orientation < 5 or photo.height == photo.width:
            log.lose(row, _DOUBT.format(field.name))
        elif has_proportions(size, shown[::-1]) and (size[0] - size[1]) * (photo.height - photo.width) < 0:
            try:
                result[row] = _turn(mask, photo.orientation, axis)
            except images.ImageError as error:
                log.reject(row, f"bad mask: {error}")
    return result


def has_proportions(size: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one could be the other at another scale, give or take the rounding of the smaller."""
    return size == other or abs(size[0] * other[1] - size[1] * other[0]) < max(*size, *other)


def _turn(mask: Any, orientation: int, axis: int) -> Any:
    if isinstance(mask, ImageFile):
        data = _tagged(mask, orientation)
        return replace(mask, data=data, header=read_header(data, True))
    if isinstance(mask, RichFile):
        header = mask.header._replace(height=mask.header.width, width=mask.header.height, orientation=orientation)
        return replace(mask, file=mask.file._replace(header=header))
    turned: Array = np.ascontiguousarray(images.upright(mask, orientation, axis))
    return turned


def _tagged(mask: ImageFile, orientation: int) -> bytes:
    """The mask with its picture's tag, so that they also fit for a reader that ignores tags."""
    from PIL import Image

    mask.pixels()  # raises if the file is damaged
    image, exif, file = images.open_image(mask.data), Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image.copy().save(file, "TIFF" if image.mode in ("I", "F", "CMYK", "PA", "LAB") else "PNG", exif=exif)
    return file.getvalue()
