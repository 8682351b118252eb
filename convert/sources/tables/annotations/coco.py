"""COCO's JSON. Outlines are most of such a file, so they are parsed only where an object has no box."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from convert.sources.tables.annotations.rows import BOX, NUMBER, Cells, Rows, bounds, box, pairs, text, turned
from convert.sources.tables.nested import cell, loads
from convert.sources.tables.table import Table, TableError

Id = int | float | str
_ABSENT = Raw(b"null")
_FOUR = re.compile(r"\[" + ",".join([rf"\s*({NUMBER})\s*"] * 4) + r"\]")
_REMARKS = re.compile(rb"(\s*(#|//|```)[^\n]*\n)+")
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')


class _Image(Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str = ""  # LVIS has no file_name
    split: Any = None


class _Category(Struct, gc=False):
    id: Id
    name: Any = None


class _Attributes(Struct, gc=False):
    rotation: Any = None


class _Object(Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: Raw = _ABSENT
    segmentation: Raw = _ABSENT
    keypoints: Raw = _ABSENT
    iscrowd: int | bool | str | None = None
    score: float | None = None
    caption: str | None = None
    attributes: _Attributes | list[Any] | str | None = None
    segments_info: "list[_Object] | None" = None


class _File(Struct):
    images: list[_Image]
    annotations: list[_Object]
    categories: list[_Category] | None = None


def _decoded(data: bytes) -> _File:
    """A list of results has no names, so its pictures and classes go by their ids."""
    if json.detect_encoding(data) != "utf-8":
        data = text(data).encode()
    if remarks := _REMARKS.match(data):
        data = data[remarks.end() :].rstrip().removesuffix(b"```")
    kind: Any = _File | list[_Object]
    try:
        found = msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError:
        if b"NaN" not in data and b"Infinity" not in data:  # Python writes these, though JSON has neither
            raise
        found = msgspec.json.decode(_STRING_OR_NAN.sub(lambda match: match[1] or b"null", data), type=kind)
    if isinstance(found, _File):
        return found
    return _File([_Image(key) for key in dict.fromkeys(item.image_id for item in found) if key is not None], found)


def kind_of(data: bytes) -> str | None:
    is_list = b"[" in data[: data.find(b"{")]
    try:
        objects = _decoded(data).annotations
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # A file with COCO's keys is claimed, so that reading it says what is wrong with it.
        keys = (b'"images"', b'"annotations"', b'"image_id"', b'"category_id"')
        return "coco" if not is_list and all(key in data for key in keys) else None
    kind = _kind(objects)
    # A list without shapes, or one that names its files, is an ordinary table.
    return None if is_list and (kind != "coco" or b'"file' in data) else kind


def _kind(objects: list[_Object]) -> str | None:
    if any(item.image_id is None for item in objects):
        return None
    if not objects or any(item.segments_info or _has_shape(item) for item in objects):
        return "coco"
    if any(item.caption is not None for item in objects):
        return "coco_captions"
    return "coco_labels" if any(item.category_id is not None for item in objects) else None


def _has_shape(item: _Object) -> bool:
    return item.category_id is not None and max(len(item.bbox), len(item.segmentation)) > len(_ABSENT)


def instances(data: bytes) -> Table:
    return _table(data, ("label", *BOX), _instance)


def labels(data: bytes) -> Table:
    return _table(data, ("label",), _label)


def captions(data: bytes) -> Table:
    return _table(data, ("caption",), lambda item, _: {"caption": item.caption})


def _table(data: bytes, columns: tuple[str, ...], describe: Callable[[_Object, dict[str, str]], Cells]) -> Table:
    try:
        found = _decoded(data)
    except msgspec.ValidationError as error:
        raise TableError(f"it is not laid out as COCO's files are ({error})") from None
    except msgspec.DecodeError as error:
        raise TableError(f"it is cut short, or is not valid JSON ({error})") from None
    names = _names(found.categories or [])
    objects: dict[str, list[_Object]] = {str(image.id): [] for image in found.images}
    if len(objects) < len(found.images):
        raise TableError("two of its images have the same id, so their objects cannot be told apart")
    strays: list[_Object] = []
    for item in found.annotations:
        objects.get(str(item.image_id), strays).append(item)
    rows = Rows("file", *columns)
    for image in found.images:
        name = image.file_name.strip() or "/".join(image.coco_url.split("/")[-2:]) or str(image.id)
        cells = (describe(item, names) for item in _segments(objects[str(image.id)]))
        rows.picture({"file": name, "split": image.split}, cells)
    for item in strays:
        rows.add(describe(item, names) | {"fault": f"its image_id, {item.image_id}, is not among the images"})
    return rows.table(names.values() if "label" in columns else ())


def _segments(objects: list[_Object]) -> Iterator[_Object]:
    """A panoptic annotation holds all the objects of its picture."""
    for item in objects:
        yield from [item] if item.segments_info is None else item.segments_info


def _names(categories: list[_Category]) -> dict[str, str]:
    """By id. Roboflow lists a parent before a class of the same name, so the last of a name keeps it unchanged."""
    numbered = all(re.fullmatch(NUMBER, str(category.id)) for category in categories)
    ordered = sorted(categories, key=lambda category: float(category.id)) if numbered else categories
    names = {str(category.id): cell(category.name) or str(category.id) for category in ordered}
    last = {name: key for key, name in names.items()}
    return {key: name if last[name] == key else f"{name} ({key})" for key, name in names.items()}


def _label(item: _Object, names: dict[str, str]) -> Cells:
    key = "" if item.category_id is None else str(item.category_id)
    if names and key not in names:
        return {"label": key, "fault": f"its category_id, {item.category_id}, is not among the categories"}
    return {"label": names.get(key, key)}


def _instance(item: _Object, names: dict[str, str]) -> Cells:
    cells = _shape(item) | _label(item, names)
    if item.iscrowd is not None:
        cells["iscrowd"] = str(int(item.iscrowd))
    if item.score is not None:
        cells["confidence"] = str(item.score)
    if len(item.segmentation) > len(_ABSENT):
        cells["segmentation"] = str(item.segmentation, "utf-8")
    if item.keypoints is not _ABSENT:
        cells["keypoints"] = loads(str(item.keypoints, "utf-8")) or None
    return cells | turned(item.attributes.rotation) if isinstance(item.attributes, _Attributes) else cells


def _shape(item: _Object) -> Cells:
    written = str(item.bbox, "utf-8")
    if plain := _FOUR.fullmatch(written):
        return dict(zip(BOX, plain.groups(), strict=True))
    if values := loads(written):
        return box(values[:4]) | turned(values[4]) if len(values) == 5 else box(values)
    parts = loads(str(item.segmentation, "utf-8"))
    if not parts or not isinstance(parts, list):
        return {"fault": "it has neither a box nor a polygon"}
    outlines = [pairs(part) for part in (parts if isinstance(parts[0], list) else [parts])]
    points = [point for part in outlines for point in part]
    return bounds(points, "xywh") | {"polygon": outlines[0] if len(outlines) == 1 else outlines}
