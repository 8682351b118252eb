"""Label Studio's JSON, JSON-MIN and CSV exports. Predictions and cancelled annotations are not labels."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from convert.sources.tables.annotations.rows import (
    BOX,
    Cells,
    Rows,
    bounds,
    box,
    ellipse,
    label_key,
    labelled,
    one_label,
    outline,
    text,
    turned,
)
from convert.sources.tables.nested import cell, loads
from convert.sources.tables.table import Table

_PICTURE = re.compile(r"\.(?:jpe?g|png|bmp|gif|webp|tiff?|avif)(?:$|[?&])", re.IGNORECASE)
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "radiusY", "points", "rle")
CSV_HEADER = re.compile(r"(?=[^\n]*\bannotation_id\b)(?=[^\n]*\bannotator\b)[^\n]*\blead_time\b")
_JSON = re.compile(r'\[[{\]]|\{"')
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
Answers = dict[str, list[str]]


@dataclass
class _Annotation:
    """One person's work on one picture: what they said of the whole, and of each region."""

    file: str
    whole: Answers
    regions: list[tuple[dict[str, Any], Answers]]


def _picture(data: dict[str, Any]) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    return texts.get("image") or next((value for value in texts.values() if _PICTURE.search(value)), "")


def document(data: bytes) -> Any:
    """The CSV export is JSON-MIN with a row for each task."""
    content = text(data)
    if content.lstrip().startswith(("[", "{")):
        return loads(content)
    rows = csv.DictReader(io.StringIO(content, newline=""))
    return [{key: loads(own) if _JSON.match(own) else own for key, own in sorted(row.items()) if own} for row in rows]


def _annotations(document: Any) -> list[_Annotation]:
    found = []
    for task in document if isinstance(document, list) else [document]:
        if not isinstance(task.get("data"), dict):
            found.append(_annotation(_picture(task), _minimal(task)))
            continue
        done = [work for work in task.get("annotations", task.get("completions", [])) if not work.get("was_cancelled")]
        for work in [work for work in done if work.get("ground_truth")] or done or [{"result": []}]:
            results = [(r.get("id"), r.get("from_name", ""), r["value"]) for r in work["result"] if "value" in r]
            found.append(_annotation(_picture(task["data"]), results))
    return found


def _minimal(task: dict[str, Any]) -> list[tuple[Any, str, dict[str, Any]]]:
    """JSON-MIN puts a task's own data before its id and the answers after it, and writes a lone choice bare."""
    keys, name = list(task), _picture(task)
    start = keys.index("id") if keys != sorted(keys) else 0
    answers = [key for key in keys[start:] if key not in _BOOKKEEPING and task[key] != name]
    return [
        (None, key, value if isinstance(value, dict) else {"choices": [value]})
        for key in answers
        for value in (task[key] if isinstance(task[key], list) else [task[key]])
    ]


def _annotation(file: str, results: list[tuple[Any, str, dict[str, Any]]]) -> _Annotation:
    """Each control that describes a region repeats the region."""
    whole: Answers = {}
    regions: dict[str, tuple[dict[str, Any], Answers]] = {}
    for identity, control, value in results:
        geometry, answers = [value[key] for key in _GEOMETRY if key in value], whole
        classes = next((value[key] for key in value if key.endswith("labels")), None)
        if geometry:
            place = cell([identity, geometry])
            if classes and identity is None and "label" in regions.get(place, ({}, {}))[1]:
                place += str(len(regions))  # a second object in the same place
            answers = regions.setdefault(place, (value, {}))[1]
        answers.setdefault("label" if geometry and classes else control, []).extend(classes or _said(value))
    return _Annotation(file, whole, list(regions.values()))


def _said(value: dict[str, Any]) -> list[str]:
    if "taxonomy" in value:
        return ["/".join(path) for path in value["taxonomy"]]
    said: Any = next((value[key] for key in ("choices", "text", "rating", "number") if key in value), [])
    return [cell(item) for item in (said if isinstance(said, list) else [said])]


def kind_of(document: Any) -> str | None:
    tasks = document if isinstance(document, list) else [document]
    if not any("data" in task or {"annotator", "annotation_id"} <= task.keys() for task in tasks):
        return None
    found = _annotations(document)
    if not found or not all(annotation.file for annotation in found):
        return None
    if any(annotation.regions for annotation in found):
        return "label_studio"
    return "label_studio_choices" if any(annotation.whole for annotation in found) else None


def _original(file: str) -> str:
    """The picture's name before Label Studio had it."""
    if local := re.search(r"[?&]d=([^&]*)", file):
        return unquote(local[1])
    if upload := re.search(r"(?:^|/)upload/(?:\d+/)?(?:[0-9a-f]{8}-)?([^/?]+)(?:\?.*)?$", file):
        return unquote(upload[1])
    return unquote(file.partition("?")[0].split("/", 3)[-1]) if "://" in file else file


def _table(found: list[_Annotation], described: list[tuple[Cells, list[Cells]]], *columns: str) -> Table:
    """People who agree count once. Otherwise their boxes would pass for separate objects."""
    distinct = {(a.file, cell(list(said))): (a.file, *said) for a, said in zip(found, described, strict=True)}
    opinions = Counter(file for file, _ in distinct)
    rows = Rows("file", "original", *columns)
    for file, shared, objects in distinct.values():
        doubt = "its picture has several annotations that differ. Mark one as the ground truth, or delete the others"
        picture = {"file": file, "original": _original(file), "fault": doubt if opinions[file] > 1 else None}
        rows.picture(picture | shared, objects)
    return rows.table()


def regions(data: bytes) -> Table:
    found = _annotations(document(data))
    key = label_key(answers for annotation in found for _, answers in annotation.regions)
    described = [
        (
            {"tags": [label for labels in annotation.whole.values() for label in labels] or None},
            [one_label(answers, key) | _shape(value) for value, answers in annotation.regions],
        )
        for annotation in found
    ]
    return _table(found, described, "label", *BOX)


def choices(data: bytes) -> Table:
    found = _annotations(document(data))
    key = label_key(annotation.whole for annotation in found)
    return _table(found, [({}, labelled(annotation.whole, key)) for annotation in found], "label")


def _shape(value: dict[str, Any]) -> Cells:
    if "points" in value:
        return outline(value["points"], "xywh") | {"shape": "polygon"}
    if "rle" in value:
        return {"shape": "brush", "fault": "it is a brush mask, which has no box. Export the masks as PNG"}
    if "radiusX" in value:
        around = ellipse([value.get(key) for key in ("x", "y", "radiusX", "radiusY")], "xywh")
        return around | {"shape": "ellipse"} | turned(value.get("rotation"))
    if "height" not in value:
        return outline([(value.get("x"), value.get("y"))], "xywh") | {"shape": "point"}
    values = [value.get(key) for key in ("x", "y", "width", "height")]
    upright = box(values)
    if "fault" not in upright:
        x, y, width, height = (Decimal(str(number)) for number in values)
        if min(width, height) < 0:  # drawn backwards
            upright = bounds([(str(x), str(y)), (str(x + width), str(y + height))], "xywh")
    return upright | turned(value.get("rotation"))
