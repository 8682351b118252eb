"""Annotations in XML: Pascal VOC and CVAT."""

import math
import re
from typing import Any
from xml.etree.ElementTree import Element

from convert.sources.tables.annotations.rows import BOX, Cells, Rows, bounds, box, ellipse, extras, outline, turned
from convert.sources.tables.nested import xml_root
from convert.sources.tables.table import Table, TableError

_ROOT = re.compile(r"\s*(?:<\?.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE[^>]*>\s*)*+<([\w.:-]+)", re.DOTALL)
_CVAT_SHAPE = re.compile(r"<(?:box|polygon|polyline|points|ellipse|mask|cuboid|skeleton)\s[^>]*(?:label|frame)=")


def kind_of(content: str) -> str | None:
    if root_tag(content) == "annotation":
        return "voc" if re.search(r"<(?:object|size|filename)[\s>]", content) else None
    if not re.search(r"<(?:image|track)\s[^>]*\bid=", content):
        return None
    if _CVAT_SHAPE.search(content):
        return "cvat"
    return "cvat_tags" if re.search(r"<tag\s[^>]*label=", content) else "cvat" if "<meta>" in content else None


def root_tag(head: str) -> str:
    return match[1] if (match := _ROOT.match(head)) else ""


def _root(data: bytes, tag: str) -> Element:
    root = xml_root(data)
    if root.tag != tag:
        raise TableError(f"its outermost element is <{root.tag}>, not <{tag}>")
    return root


def _texts(element: Element, *paths: str) -> list[str]:
    return [element.findtext(path, "").strip() for path in paths]


def voc(data: bytes) -> Table:
    rows, root = Rows("label", *BOX), _root(data, "annotation")
    for item in root.findall("object") + root.findall("objects/object"):
        if _texts(item, "deleted") == ["1"]:
            continue
        flags = ("difficult", "truncated", "occluded", "pose")
        cells: Cells = dict(zip(("label", *flags), _texts(item, "name", *flags), strict=True))
        own = {a.findtext("name", ""): a.findtext("value") for a in item.iterfind("attributes/attribute")}
        rotation = own.pop("rotation", None)
        rows.add(cells | extras(own) | _voc_shape(item) | turned(rotation))
    return rows.table()


def _voc_shape(item: Element) -> Cells:
    if (tilted := item.find("robndbox")) is not None:  # roLabelImg's, in radians
        x, y, width, height, angle = map(float, _texts(tilted, "cx", "cy", "w", "h", "angle"))
        return ellipse([str(n) for n in (x, y, width / 2, height / 2)], "xyxy") | turned(f"{math.degrees(angle):g}")
    if (upright := item.find("bndbox")) is not None:
        return box(_texts(upright, "xmin", "ymin", "xmax", "ymax"))
    points = [_texts(point, "x", "y") for point in item.iterfind("polygon/pt")]  # MIT's LabelMe
    return outline(points) if points else {"fault": "it has no <bndbox>"}


def cvat(data: bytes) -> Table:
    rows, root = Rows("file", "label", *BOX), _cvat_root(data)
    for image in root.iterfind("image"):
        tags = [tag.get("label") for tag in image.iterfind("tag")]
        objects = (_cvat_label(item) | _cvat_shape(item) for item in image if item.tag != "tag")
        rows.picture({"file": image.attrib["name"], "split": _subset(image), "tags": tags or None}, objects)
    return rows.table(_cvat_classes(root, tags=False))


def cvat_tags(data: bytes) -> Table:
    rows, root = Rows("file", "label"), _cvat_root(data)
    for image in root.iterfind("image"):
        rows.picture({"file": image.attrib["name"], "split": _subset(image)}, map(_cvat_label, image.iterfind("tag")))
    return rows.table(_cvat_classes(root, tags=True))


def _cvat_root(data: bytes) -> Element:
    root = _root(data, "annotations")
    if root.find("track") is not None:
        raise TableError('it holds the tracks of a video. Export it from CVAT again as "CVAT for images"')
    return root


def _subset(image: Element) -> str | None:
    return None if image.get("subset") == "default" else image.get("subset")


def _cvat_classes(root: Element, tags: bool) -> list[str]:
    """A skeleton's points are labels too, but not classes."""
    labels = [_texts(label, "name", "type", "parent") for label in root.iterfind("meta/*/labels/label")]
    return [name for name, kind, parent in labels if not parent and (kind in ("", "any") or (kind == "tag") == tags)]


def _cvat_label(item: Element) -> Cells:
    own = {attribute.attrib["name"]: attribute.text for attribute in item.iterfind("attribute")}
    return {"label": item.get("label"), "occluded": item.get("occluded")} | extras(own)


def _cvat_shape(item: Element) -> Cells:
    def values(*names: str) -> list[Any]:
        return [item.get(name) for name in names]

    if item.tag == "box":
        return box(values("xtl", "ytl", "xbr", "ybr")) | turned(item.get("rotation"))
    if item.tag == "ellipse":
        cells = ellipse(values("cx", "cy", "rx", "ry"), "xyxy", math.radians(float(item.get("rotation", 0))))
    elif item.tag == "mask":
        left, top, width, height = map(float, values("left", "top", "width", "height"))
        cells = box([f"{n:.12g}" for n in (left, top, left + width, top + height)])
    elif item.tag == "cuboid":
        cells = bounds([values(f"x{at}{n}", f"y{at}{n}") for at in ("tl", "bl", "tr", "br") for n in (1, 2)])
    else:
        parts = [part.get("points", "") for part in item.iter() if part.get("outside") != "1"]
        cells = outline([point.split(",") for part in parts for point in part.split(";") if point])
    return cells | {"shape": item.tag}
