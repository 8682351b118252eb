"""The VGG Image Annotator, versions 1 and 2: its projects, and its exports as JSON and CSV."""

import csv
import io
import re
from typing import Any

from convert.sources.tables.annotations.rows import (
    BOX,
    Cells,
    Rows,
    box,
    ellipse,
    label_key,
    labelled,
    one_label,
    outline,
    text,
)
from convert.sources.tables.nested import cell, loads
from convert.sources.tables.table import Table, TableError

CSV_HEADER = re.compile(r'"?#?filename"?,[^\n]*region_shape_attributes"?,"?region_attributes')


def document(content: str) -> Any:
    """A CSV export is given the form of a JSON one."""
    if not CSV_HEADER.match(content):
        return loads(content)
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    pictures: dict[str, Any] = {}
    reader = csv.DictReader(io.StringIO(content.removeprefix("#"), newline=""), strict=True)
    for row in reader:
        keys = ("file_attributes", "region_shape_attributes", "region_attributes")
        try:
            whole, shape, own = (loads(row.get(key) or "{}") for key in keys)
        except TableError:
            raise TableError(f"line {reader.line_num} has attributes that are not valid JSON") from None
        name = row["filename"]
        picture = pictures.setdefault(name, {"filename": name, "file_attributes": whole, "regions": []})
        if shape:
            picture["regions"].append({"shape_attributes": shape, "region_attributes": own})
    return pictures


def _pictures(parsed: Any) -> list[tuple[str, dict[str, list[str]], list[Any]]]:
    """Each picture's name, attributes and regions. Version 1 keeps the regions in an object."""
    records = parsed if isinstance(parsed, list) else parsed.get("_via_img_metadata", parsed).values()
    return [
        (r["filename"], _answers(r, "file"), list(found.values()) if isinstance(found := r["regions"], dict) else found)
        for r in records
    ]


def _answers(owner: dict[str, Any], level: str) -> dict[str, list[str]]:
    """Checkboxes are an object of the options that are ticked."""
    answers = {}
    for key, value in (owner.get(f"{level}_attributes") or {}).items():
        said = [option for option in value if value[option]] if isinstance(value, dict) else [cell(value).strip()]
        answers[key] = list(filter(None, said))
    return answers


def _options(parsed: Any, level: str, key: str, table: Table) -> Table:
    """A project lists the options of an attribute, but keeps values that are no longer among them."""
    attributes = parsed.get("_via_attributes", {}) if isinstance(parsed, dict) else {}
    options = tuple(attributes.get(level, {}).get(key, {}).get("options", ()))
    complete = options and set(table.columns["label"]) <= {"", *options}
    return Table(table.columns, table.lines, table.faults, options if complete else None)


def kind_of(parsed: Any) -> str | None:
    pictures = _pictures(parsed)
    if not pictures:
        return None
    tagged = label_key(whole for _, whole, _ in pictures)
    return "via_attributes" if tagged and not any(found for _, _, found in pictures) else "via"


def regions(data: bytes) -> Table:
    rows, parsed = Rows("file", "label", *BOX), document(text(data))
    pictures = _pictures(parsed)
    key = label_key(_answers(region, "region") for _, _, found in pictures for region in found if region)
    for name, whole, found in pictures:
        tags = [f"{attribute}={value}" for attribute, values in whole.items() for value in values]
        objects = (one_label(_answers(r, "region"), key) | _shape(r["shape_attributes"]) for r in found if r)
        rows.picture({"file": name, "tags": tags or None}, objects)
    return _options(parsed, "region", key, rows.table())


def attributes(data: bytes) -> Table:
    rows, parsed = Rows("file", "label"), document(text(data))
    pictures = _pictures(parsed)
    key = label_key(whole for _, whole, _ in pictures)
    for name, whole, _ in pictures:
        rows.picture({"file": name}, labelled(whole, key))
    return _options(parsed, "file", key, rows.table())


def _shape(shape: dict[str, Any]) -> Cells:
    kind, centre = shape.get("name"), [shape.get("cx"), shape.get("cy")]
    if kind == "rect":
        return box([shape.get(key) for key in ("x", "y", "width", "height")])
    if kind in ("circle", "ellipse"):
        radii = [shape.get(key, shape.get("r")) for key in ("rx", "ry")]
        return ellipse(centre + radii, "xywh", float(shape.get("theta", 0))) | {"shape": kind}
    xs, ys = shape.get("all_points_x", centre[:1]), shape.get("all_points_y", centre[1:])
    return outline(list(zip(xs, ys, strict=True)) if len(xs) == len(ys) else [], "xywh") | {"shape": kind}
