"""JSON files that list a picture's shapes with their classes: LabelMe, Supervisely and Create ML."""

import base64
import math
import struct
import zlib
from typing import Any

from convert.sources.tables.annotations.rows import BOX, Cells, Rows, bounds, box, ellipse, extras, outline, text
from convert.sources.tables.nested import loads
from convert.sources.tables.table import Table


def labelme_kind(document: Any) -> str | None:
    if not isinstance(document["shapes"], list) or "imagePath" not in document:
        return None
    return "labelme_flags" if document.get("flags") and not document["shapes"] else "labelme"


def _raised(flags: dict[str, Any] | None) -> list[str]:
    return [name for name, raised in (flags or {}).items() if raised]


def labelme(data: bytes) -> Table:
    rows, document = Rows("label", *BOX), loads(text(data))
    for shape in document["shapes"]:
        cells = {
            "label": shape["label"],
            "group": shape.get("group_id"),
            "tags": _raised(document.get("flags")) or None,
        }
        rows.add(cells | extras(shape.get("flags") or {}) | _labelme_shape(shape))
    return rows.table()


def _labelme_shape(shape: dict[str, Any]) -> Cells:
    kind, points = shape.get("shape_type") or "polygon", shape["points"]
    cells = outline(points) | {"shape": kind}
    if "fault" in cells:
        return cells
    if kind == "circle" and len(points) == 2:  # the centre, and a point on the rim
        radius = str(math.dist(*([float(value) for value in point] for point in points)))
        return cells | ellipse([*points[0], radius, radius], "xyxy")
    if kind == "circle":
        return cells | {"fault": "its circle is not a centre and a point on the rim"}
    upright = all(len({float(value) for value in axis}) <= 2 for axis in zip(*points, strict=True))
    return bounds(points) if kind == "rectangle" and upright else cells


def labelme_flags(data: bytes) -> Table:
    rows, flags = Rows("label"), loads(text(data))["flags"]
    for name in _raised(flags):
        rows.add({"label": name})
    return rows.table(name for name in flags if name != "__ignore__" or flags[name])


def supervisely_kind(document: Any) -> str | None:
    objects = document["objects"]
    if "height" not in document["size"] or "tags" not in document or "figures" in document:  # a video has figures
        return None
    if not objects and document["tags"]:
        return "supervisely_tags"
    return "supervisely" if all("classTitle" in item for item in objects) else None


def _tags(owner: dict[str, Any]) -> list[str]:
    tags = [{"name": tag} if isinstance(tag, str) else tag for tag in owner.get("tags", [])]
    return [tag["name"] if tag.get("value") is None else f"{tag['name']}={tag['value']}" for tag in tags]


def supervisely(data: bytes) -> Table:
    rows, document = Rows("label", *BOX), loads(text(data))
    for item in document["objects"]:
        cells = {"label": item["classTitle"], "tags": _tags(document) or None, "object_tags": _tags(item) or None}
        rows.add(cells | _supervisely_shape(item))
    return rows.table()


def _supervisely_shape(item: dict[str, Any]) -> Cells:
    """The right and bottom edges are inside the object."""
    kind = item.get("geometryType")
    if item.get("bitmap"):
        png = zlib.decompressobj().decompress(base64.b64decode(item["bitmap"]["data"]), 24)
        (left, top), (width, height) = map(int, item["bitmap"]["origin"]), struct.unpack(">II", png[16:])
        return box([str(n) for n in (left, top, left + width - 1, top + height - 1)]) | {"shape": "bitmap"}
    if kind == "oriented_bbox" or not isinstance(item.get("points"), dict):
        return {"shape": kind, "fault": f"its shape is a {kind}, from which no upright box is read"}
    points = item["points"]["exterior"]
    return bounds(points) if kind == "rectangle" else outline(points) | {"shape": kind}


def supervisely_tags(data: bytes) -> Table:
    rows = Rows("label")
    for name in _tags(loads(text(data))):
        rows.add({"label": name})
    return rows.table()


def _createml_picture(record: dict[str, Any]) -> tuple[str, list[Any]]:
    name = record.get("image") or record.get("imagefilename") or record["imageFilename"]
    return name, record["annotations"] if "annotations" in record else record["annotation"]


def createml_kind(document: Any) -> str | None:
    objects = [item for record in document for item in _createml_picture(record)[1]]
    return "createml" if objects and "width" in objects[0]["coordinates"] else None


def createml(data: bytes) -> Table:
    rows = Rows("file", "label", *BOX)
    for name, objects in map(_createml_picture, loads(text(data), records=True)):
        places = [box([item["coordinates"].get(key) for key in ("x", "y", "width", "height")]) for item in objects]
        rows.picture({"file": name}, ({"label": o["label"]} | at for o, at in zip(objects, places, strict=True)))
    return rows.table()
