"""A labelled contact sheet."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from convert.commands.snippets import class_name
from convert.prepare.alignment import rows_axis
from convert.prepare.batch import Prepared
from convert.shards.plan import SplitPlan
from convert.values.classes import is_multi_hot
from readers import images, resample
from readers.boxes import to_corners
from readers.errors import DatasetError
from readers.schema import Array, Field, Role, is_picture_shape, label_field, parallel_names, picture_fields
from readers.text import counted, printable

_COLUMNS, _ROWS, _CELL, _GAP, _LINE = 8, 3, 144, 8, 15
_MOST_BOXES = 500
_INK, _FAINT, _PAPER = (20, 20, 20), (110, 110, 110), (255, 255, 255)
# Stepping round the colour wheel by the golden ratio keeps neighbouring ids apart.
_COLOURS = np.array([colorsys.hsv_to_rgb((number - 1) * 0.618 % 1, 0.9, 255) for number in range(256)])
Tile = tuple[Image.Image, str, str]


def draw_sheet(plans: Sequence[SplitPlan], path: str) -> None:
    sections = [(plan, _tiles(plan)) for plan in plans[:6]]
    if not any(tiles for _, tiles in sections):
        raise DatasetError("--preview needs an image, or an array of two or three dimensions, and there is none.")
    step_x, step_y, heading = _CELL + _GAP, _CELL + 2 * _LINE + _GAP, 2 * _LINE
    heights = [heading + step_y * math.ceil(len(tiles) / _COLUMNS) for _, tiles in sections]
    width = _GAP + step_x * max(2, min(_COLUMNS, max(len(tiles) for _, tiles in sections)))
    sheet = Image.new("RGB", (width, sum(heights)), _PAPER)
    draw, small, large, top = ImageDraw.Draw(sheet), _font(11), _font(15), 0
    for (plan, tiles), height in zip(sections, heights, strict=True):
        draw.text(
            (_GAP, top + 6), printable(f"{plan.preparation.split}: {counted(len(plan.samples), 'sample')}"), _INK, large
        )
        for number, (picture, caption, key) in enumerate(tiles):
            x, y = _GAP + number % _COLUMNS * step_x, top + heading + number // _COLUMNS * step_y
            sheet.paste(picture, (x + (_CELL - picture.width) // 2, y + _CELL - picture.height))
            lines = [(_fitted(key, small, False), _FAINT)]
            if caption:
                lines.insert(0, (_fitted(caption, small, True), _INK))
            for line, (text, colour) in enumerate(lines):
                draw.text((x, y + _CELL + 2 + line * _LINE), text, colour, small)
        top += height
    sheet.save(path, None if path.lower().endswith((".jpg", ".jpeg", ".webp")) else "PNG")


def _font(size: int) -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:
        return ImageFont.load_default(size)


def _fitted(text: str, font: Any, keep_start: bool) -> str:
    text = printable(text[:80] if keep_start else text[-80:])
    while font.getlength(text) > _CELL:
        text = text[:-2] + "…" if keep_start else "…" + text[2:]
    return text


def _tiles(plan: SplitPlan) -> list[Tile]:
    count, length = min(_COLUMNS * _ROWS, len(plan.samples)), len(plan.samples)
    # Uneven steps, so that data whose classes take turns does not show one class alone.
    positions = np.unique(np.arange(count) * length // count + np.arange(count) * 7 % max(1, length // count))
    tiles = (_tile(plan.read(positions[row : row + 1])) for row in range(len(positions)))
    return [tile for tile in tiles if tile]


def _tile(batch: Prepared) -> Tile | None:
    volumes = [item for item in batch.fields if item.kind == "array" and len(item.shape) in (3, 4)]
    shown = [item for item in picture_fields(batch.fields) if item.kind != "mask"] or volumes
    if not shown:
        return None
    boxed = {item.role.picture for item in batch.fields if item.role}
    main = next((item for item in shown if item.name in boxed), shown[0])
    try:
        picture = _painted(batch, main)
    except images.ImageError:
        return None
    key = batch.values["key"][0] if "key" in batch.values else f"sample {batch.positions[0]}"
    return picture, _caption(batch), key.decode() if isinstance(key, bytes) else str(key)


def _painted(batch: Prepared, main: Field) -> Image.Image:
    """The picture at the size of a cell, with every mask and its boxes on it."""
    whole = _value(batch, main)
    if not whole.size:
        raise images.ImageError("it has no pixels")
    pixels = _windowed(whole if main.has_role("picture") else _flat(whole))
    before, scale = pixels.shape[:2], _CELL / max(pixels.shape[:2])
    size = [max(1, round(side * scale)) for side in before]
    pixels = resample.resize(pixels, *size, interpolation="nearest" if scale > 1 else "bilinear")
    is_flat = main.has_role("picture") or is_picture_shape(whole.shape)
    for number, mask in _masks(batch, before, is_flat):
        pixels = _overlaid(pixels, resample.resize(mask, *size, interpolation="nearest"), number)
    picture = Image.fromarray(pixels)
    for item in batch.fields:
        if item.role and item.role.type == "boxes" and item.role.picture in (None, main.name):
            corners = to_corners(_value(batch, item), item.role, before) * scale
            _draw_boxes(picture, corners, _box_labels(batch, item.role))
    return picture


def _masks(batch: Prepared, size: tuple[int, ...], is_flat: bool) -> Iterator[tuple[int, Array]]:
    """Each field's number, and its mask as one plane. A stack of instances gets an id for each."""
    for number, item in enumerate(item for item in batch.fields if item.kind == "mask"):
        mask = _value(batch, item)
        if not mask.size:
            continue
        if is_flat and rows_axis(mask.shape, size, item.name in parallel_names(batch.fields)):
            mask = np.where(mask.any(axis=0), (mask != 0).argmax(axis=0) + 1, 0)
        yield number, _flat(mask)


def _overlaid(pixels: Array, mask: Array, number: int) -> Array:
    """Each field of masks starts elsewhere among the colours, so that two of 0 and 1 can be told apart."""
    planes = mask.reshape(*mask.shape[:2], -1)
    if planes.shape[2] >= 3:
        colours = planes[..., :3]
    else:
        colours = _COLOURS[(planes.max(axis=2).astype(np.int64) + 43 * number) % 256]
    return np.where(planes.any(axis=2, keepdims=True), 0.55 * pixels + 0.45 * colours, pixels).astype(np.uint8)


def _box_labels(batch: Prepared, role: Role) -> list[tuple[int, str]]:
    """Each box's class, and its name."""
    item = next((item for item in batch.fields if item.name == "box_labels" and item.name in role.parallel), None)
    item = item or next((item for item in batch.fields if item.classes and item.name in role.parallel), None)
    if item is None or len(item.shape) != 1 or item.stored_dtype.kind not in "iu":
        return []
    return [(number, class_name(item, number)) for number in _value(batch, item).tolist()]


def _draw_boxes(picture: Image.Image, corners: Array, labels: list[tuple[int, str]]) -> None:
    draw, font, ends = ImageDraw.Draw(picture), _font(10), np.array(picture.size) - 1
    for row, box in enumerate(np.nan_to_num(corners[:_MOST_BOXES])):
        (left, top), (right, bottom) = np.sort(box.reshape(2, 2).clip(0, ends), axis=0).tolist()
        number, name = labels[row] if row < len(labels) else (0, "")
        colour = tuple(int(part) for part in _COLOURS[(number + 1) % 256])
        draw.rectangle((left, top, right, bottom), outline=colour)
        if name:
            text = _fitted(name, font, True)
            place = (max(0, min(left + 1, picture.width - font.getlength(text))), max(0, top - 11))
            draw.text(place, text, _PAPER, font, stroke_width=1, stroke_fill=_INK)


def _value(batch: Prepared, item: Field) -> Array:
    value: Any = batch.values[item.name][0]
    return images.decode(value, str(item.mode), item.exif) if item.encoding else np.asarray(value)


def _flat(value: Array) -> Array:
    """Of a volume, the middle slice."""
    while not is_picture_shape(value.shape):
        axis = int(np.argmin(value.shape[:3]))
        value = value.take(value.shape[axis] // 2, axis)
    return value


def _windowed(pixels: Array) -> Array:
    """RGB bytes. Deeper values are spread from their 1st to their 99th percentile, as scans are viewed."""
    pixels = pixels.reshape(*pixels.shape[:2], -1)[..., :3]
    if pixels.dtype != np.uint8:
        values = np.nan_to_num(
            np.abs(pixels) if pixels.dtype.kind == "c" else pixels.astype(np.float64), posinf=0, neginf=0
        )
        low, high = np.percentile(values, (1, 99))
        low, high = (low, high) if high > low else (values.min(), values.max())
        pixels = (np.clip((values - low) / ((high - low) or 1), 0, 1) * 255).astype(np.uint8)
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels[..., [0, 0, 0]])


def _caption(batch: Prepared) -> str:
    if item := label_field(batch.fields):
        return class_name(item, int(batch.values[item.name][0]))
    for item in batch.fields:
        value = batch.values[item.name][0]
        if item.classes and is_multi_hot(item) and item.name not in parallel_names(batch.fields):
            return ", ".join(name for name, present in zip(item.classes, value, strict=True) if present)
        if item.kind == "text" and item.name != "key":
            return value.decode()
    return ""
