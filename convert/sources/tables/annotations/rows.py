"""Building a table of objects: the cells that describe a shape, and the rows that hold them."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from convert.sources.tables.nested import Number, cell
from convert.sources.tables.table import Table

BOX = ("box1", "box2", "box3", "box4")
NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_NUMBER = re.compile(NUMBER)
_OURS = {
    "file",
    "original",
    "label",
    "polygon",
    "segmentation",
    "keypoints",
    "shape",
    "rotation",
    "split",
    "tags",
    "fault",
    *BOX,
}
_LABEL_WORDS = ("label", "labels", "class", "classes", "category", "type", "name", "names", "choice")
# A row's cells by column. The entry "fault" is not a cell: it says why the row cannot be trusted.
Cells = dict[str, Any]


class Rows:
    """Columns other than those named here come into being with their first value."""

    def __init__(self, *names: str) -> None:
        self._columns: dict[str, list[str]] = {name: [] for name in names}
        self._lines: list[int] = []
        self._faults: dict[int, str] = {}

    def add(self, cells: Cells, line: int = 0) -> None:
        """Without a line, a row stands at its own number."""
        row = len(self._lines)
        self._lines.append(line or row + 1)
        for name, value in cells.items():
            if value is None or value == "":
                continue
            if name == "fault":
                self._faults[row] = value
                continue
            column = self._columns.setdefault(name, [])
            if len(column) < row:
                column += [""] * (row - len(column))
            column.append(cell(value))

    def picture(self, shared: Cells, objects: Iterable[Cells], line: int = 0) -> None:
        """A row for each object, or one for a picture that has none."""
        for cells in list(objects) or [{}]:
            self.add(shared | cells, line)

    def table(self, classes: Iterable[str] = ()) -> Table:
        for column in self._columns.values():
            column += [""] * (len(self._lines) - len(column))
        return Table(self._columns, self._lines, self._faults, tuple(dict.fromkeys(classes)) or None)


def are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) and _NUMBER.fullmatch(value) for value in values)


def box(values: Sequence[Any]) -> Cells:
    if len(values) == 4 and are_numbers(values):
        return dict(zip(BOX, values, strict=True))
    return {"fault": f"its box is not four numbers: {cell(list(values))[:80]}"}


def bounds(points: Sequence[Sequence[Any]], order: str = "xyxy") -> Cells:
    """The upright box around the points. Decimal arithmetic gives 0.3 - 0.1 as a person would write it."""
    if not points or not all(len(point) == 2 and are_numbers(point) for point in points):
        return {"fault": "its outline is not a list of points"}
    xs, ys = zip(*points, strict=True)
    corners = [pick(axis, key=float) for pick in (min, max) for axis in (xs, ys)]
    if order == "xyxy":
        return box(corners)
    left, top, right, bottom = map(Decimal, corners)
    start = corners[:2] if order == "xywh" else [f"{(left + right) / 2:f}", f"{(top + bottom) / 2:f}"]
    return box([*start, f"{right - left:f}", f"{bottom - top:f}"])


def outline(points: Sequence[Sequence[Any]], order: str = "xyxy") -> Cells:
    cells = bounds(points, order)
    return cells if "fault" in cells else cells | {"polygon": [numbers(point) for point in points]}


def outline_fields(columns: Collection[str]) -> dict[str, str]:
    """By field, those of `columns` that say more of an object's shape than its box does."""
    fields = {"polygons": "segmentation" if "segmentation" in columns else "polygon", "keypoints": "keypoints"}
    return {field: column for field, column in fields.items() if column in columns}


def numbers(values: Iterable[str]) -> list[Number]:
    """For a cell of JSON, which does not allow every spelling that a text file has, such as `.5`."""
    return [Number(f"{Decimal(value):f}") for value in values]


def pairs(values: Sequence[Any]) -> list[Sequence[Any]]:
    return [values[at : at + 2] for at in range(0, len(values), 2)]


def ellipse(values: Sequence[Any], order: str, radians: float = 0) -> Cells:
    """The upright box around an ellipse given by its centre and two radii."""
    if not are_numbers(values):
        return {"fault": "its centre and radii are not numbers"}
    x, y, a, b = map(float, values)
    cos, sin = math.cos(radians), math.sin(radians)
    across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    return bounds([(f"{x + sign * across:.12g}", f"{y + sign * down:.12g}") for sign in (-1, 1)], order)


def turned(degrees: Any) -> Cells:
    if not degrees or float(degrees) % 360 == 0:
        return {}
    return {"rotation": degrees, "fault": "its box is rotated, and only upright boxes are read"}


def extras(attributes: Mapping[str, Any]) -> Cells:
    """The user's own attributes, kept clear of our columns."""
    return {f"attribute.{name}" if name in _OURS else name: value for name, value in attributes.items()}


def label_key(answers: Iterable[Mapping[str, Any]]) -> str:
    """Where users name the attributes, the class is the one that is named like a class, or else the first."""
    keys = list(dict.fromkeys(key for answer in answers for key, value in answer.items() if value))
    return next((key for word in _LABEL_WORDS for key in keys if key.lower() == word), keys[0] if keys else "")


def labelled(answers: Mapping[str, list[str]], key: str) -> list[Cells]:
    """A row for each class under `key`. The other answers are extras."""
    others = extras({name: found[0] if len(found) == 1 else found or None for name, found in answers.items()})
    others.pop(next(iter(extras({key: None}))), None)
    return [{"label": label} | others for label in answers.get(key) or [""]]


def one_label(answers: Mapping[str, list[str]], key: str) -> Cells:
    first, *more = labelled(answers, key)
    return first | {"label": answers[key], "fault": "its box has several classes"} if more else first


def text(data: bytes, errors: str = "strict") -> str:
    return data.decode(json.detect_encoding(data), errors)
