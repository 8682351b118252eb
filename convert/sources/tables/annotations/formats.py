"""The formats by name, and telling which of them a file is in."""

import csv
import json
import re
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from convert.sources.tables.annotations import coco, label_studio, lines, markup, shapes, via
from convert.sources.tables.annotations.rows import text
from convert.sources.tables.nested import loads
from convert.sources.tables.table import Table, TableError

_HEAD = 1 << 16
# What a reader meets in a document that has another structure than it expects.
_MISFITS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError, csv.Error)


@dataclass(frozen=True)
class Format:
    """`boxes` is the order of box1 to box4. A `per_picture` file is matched by its name, and has no `file` column."""

    boxes: Literal["xyxy", "xywh", "cxcywh"] | None
    unit: Literal["pixels", "relative", "percent"]
    per_picture: bool
    reader: Callable[[bytes], Table]


FORMATS = {
    "coco": Format("xywh", "pixels", False, coco.instances),
    "coco_captions": Format(None, "pixels", False, coco.captions),
    "coco_labels": Format(None, "pixels", False, coco.labels),
    "createml": Format("cxcywh", "pixels", False, shapes.createml),
    "cvat": Format("xyxy", "pixels", False, markup.cvat),
    "cvat_tags": Format(None, "pixels", False, markup.cvat_tags),
    "dota": Format("xyxy", "pixels", True, lines.dota),
    "keras_yolo": Format("xyxy", "pixels", False, lines.keras_yolo),
    "kitti": Format("xyxy", "pixels", True, lines.kitti),
    "label_studio": Format("xywh", "percent", False, label_studio.regions),
    "label_studio_choices": Format(None, "pixels", False, label_studio.choices),
    "labelme": Format("xyxy", "pixels", True, shapes.labelme),
    "labelme_flags": Format(None, "pixels", True, shapes.labelme_flags),
    "supervisely": Format("xyxy", "pixels", True, shapes.supervisely),
    "supervisely_tags": Format(None, "pixels", True, shapes.supervisely_tags),
    "via": Format("xywh", "pixels", False, via.regions),
    "via_attributes": Format(None, "pixels", False, via.attributes),
    "voc": Format("xyxy", "pixels", True, markup.voc),
    "wider_face": Format("xywh", "pixels", False, lines.wider_face),
    "yolo": Format("cxcywh", "relative", True, lines.yolo),
    "yolo_polygons": Format("cxcywh", "relative", True, lines.yolo),
    "yolo_pose": Format("cxcywh", "relative", True, lines.yolo_pose),
}
# A JSON file is parsed only if it has all the keys of some entry.
_JSON_KINDS: list[tuple[tuple[bytes, ...], Callable[[Any], str | None]]] = [
    ((b'"imagePath"', b'"shapes"'), shapes.labelme_kind),
    ((b'"objects"', b'"size"', b'"tags"'), shapes.supervisely_kind),
    ((b'"regions"', b'"filename"', b'_attributes"'), via.kind_of),
    ((b'"from_name"', b'"result"'), label_studio.kind_of),
    ((b'"annotation_id"', b'"annotator"'), label_studio.kind_of),
    ((b'"coordinates"', b'"annotation'), shapes.createml_kind),
]


def read(format: str, data: bytes) -> Table:
    try:
        return FORMATS[format].reader(data)
    except TableError:
        raise
    except UnicodeError:
        raise TableError("it is not UTF-8 text. Save it as UTF-8") from None
    except (*_MISFITS, zlib.error, struct.error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise TableError(f"it is not laid out as {format} files are ({cause})") from None


def recognise(name: str, data: bytes) -> str | None:
    """The format's name. Only lines of plain text, which say least about themselves, must also be named `.txt`."""
    head = text(data[:_HEAD], "replace").lstrip()
    if head.startswith("<"):
        known = markup.root_tag(head) in ("annotation", "annotations")
        return markup.kind_of(text(data, "replace")) if known else None
    if re.match(r'((#|//|```)[^\n]*\n\s*)*(\[\s*)?\{\s*"', head):
        return _json_kind(data if json.detect_encoding(data).startswith("utf-8") else text(data, "replace").encode())
    if via.CSV_HEADER.match(head):
        with suppress(*_MISFITS):
            return via.kind_of(via.document(text(data, "replace")))
        return "via"  # reading it will say what is wrong
    if label_studio.CSV_HEADER.match(head):
        with suppress(*_MISFITS):
            return label_studio.kind_of(label_studio.document(data))
    whole_lines = head if len(data) <= _HEAD else head.rpartition("\n")[0] or head.rpartition(" ")[0]
    return lines.kind_of(whole_lines) if name.lower().endswith(".txt") else None


def _json_kind(data: bytes) -> str | None:
    is_coco = b'"image_id"' in data or all(key in data for key in (b'"images"', b'"annotations"', b'"categories"'))
    if is_coco and (kind := coco.kind_of(data)):
        return kind
    for keys, kind_of in _JSON_KINDS:
        if all(key in data for key in keys):
            with suppress(*_MISFITS):
                if kind := kind_of(loads(text(data, "replace"))):
                    return kind
    return None
