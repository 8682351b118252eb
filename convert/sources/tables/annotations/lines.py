"""Annotations as lines of text: YOLO, KITTI, DOTA, keras-yolo and WIDER FACE."""

import re
from collections.abc import Callable

from convert.sources.tables.annotations.rows import (
    BOX,
    NUMBER,
    Cells,
    Rows,
    are_numbers,
    box,
    numbers,
    outline,
    pairs,
    text,
)
from convert.sources.tables.table import Table, TableError

_DOTA_HEADER = ("imagesource:", "gsd:")
_KERAS_BOX = re.compile(rf"(?:{NUMBER},){{4}}\d+")
_PICTURE = re.compile(r".*\.[A-Za-z]\w{1,3}")
_WIDER = re.compile(r"\s*[^\n]+\.[A-Za-z]{3,4}\s*\n\d+\s*\n(?:-?\d+[ \t]+){9}\d")
_WIDER_FLAGS = ("blur", "expression", "illumination", "invalid", "occlusion", "pose")


def kind_of(head: str) -> str | None:
    """By most of the first lines, so that one bad line is reported rather than hiding the file."""
    if _WIDER.match(head):
        return "wider_face"
    if head.startswith(_DOTA_HEADER):
        return "dota"
    lines = [words for words in map(str.split, head.splitlines()[:100]) if words and words[0][0] != "#"]
    kinds = [_line_kind(words) for words in lines]
    if "keras_yolo" in kinds:  # a picture without objects is a line with only its name
        kinds = [kind for kind, words in zip(kinds, lines, strict=True) if kind or not _PICTURE.fullmatch(words[-1])]
    if 2 * kinds.count(None) > len(kinds):
        return None
    return next((k for k in ("yolo_pose", "yolo_polygons", "yolo", "kitti", "dota", "keras_yolo") if k in kinds), None)


def _line_kind(words: list[str]) -> str | None:
    if are_numbers(words):
        return _yolo_kind(words)
    if "fault" not in _kitti(words) and "." not in words[0] and words[2].lstrip("-").isdigit():
        return "kitti" if float(words[6]) > float(words[4]) and float(words[7]) > float(words[5]) else None
    if "fault" not in _dota(words):
        return "dota"
    return "keras_yolo" if len(words) > 1 and _KERAS_BOX.fullmatch(words[-1]) else None


def _yolo_kind(words: list[str]) -> str | None:
    """Whole numbers alone are more likely a row of flags."""
    if not any("." in word for word in words) or "fault" in _yolo(words):
        return None
    return "yolo" if len(words) < 7 else "yolo_pose" if _is_pose(words) else "yolo_polygons"


def _table(data: bytes, describe: Callable[[list[str]], Cells]) -> Table:
    rows = Rows("label", *BOX)
    for number, line in enumerate(text(data).splitlines(), 1):
        if (words := line.split()) and not words[0].startswith(("#", *_DOTA_HEADER)):
            rows.add(describe(words), number)
    return rows.table()


def yolo(data: bytes) -> Table:
    """Boxes and polygons alike, since one dataset may mix them."""
    return _table(data, _yolo)


def yolo_pose(data: bytes) -> Table:
    return _table(data, lambda words: _yolo(words, pose=True))


def _is_pose(words: list[str]) -> bool:
    """Keypoints have a third number, 0, 1 or 2. Those without it cannot be told from a polygon."""
    seen = {float(word) for word in words[7::3]}
    return len(words) > 7 and len(words) % 3 == 2 and seen <= {0, 1, 2} and (2 in seen or len(words) % 2 == 0)


def _yolo(words: list[str], pose: bool = False) -> Cells:
    if len(words) < 5 or not are_numbers(words) or float(words[0]) % 1 or float(words[0]) < 0:
        return {"fault": "it is not a class number followed by four or more numbers"}
    label, values = {"label": str(int(float(words[0])))}, words[1:]
    if pose or _is_pose(words):
        values, cells = values[:4], box(values[:4]) | {"keypoints": numbers(values[4:]) or None}
    else:
        confidence = values.pop() if len(values) % 2 else None
        cells = (box(values) if len(values) == 4 else outline(pairs(values), "cxcywh")) | {"confidence": confidence}
        if confidence and not 0 <= float(confidence) <= 1:
            cells["fault"] = "its last number is not a confidence. If it is an angle, only upright boxes are read"
    # A shape may reach a little beyond its picture.
    if not all(-0.5 <= float(value) <= 1.5 for value in values):
        cells["fault"] = "its numbers are not fractions of the picture's size"
    return label | cells


def kitti(data: bytes) -> Table:
    return _table(data, _kitti)


def _kitti(words: list[str]) -> Cells:
    if len(words) not in (15, 16) or not are_numbers(words[1:]):
        return {"fault": "it is not a class followed by 14 numbers"}
    flags = dict(zip(("label", "truncated", "occluded", "alpha"), words, strict=False))
    solid = {"dimensions": numbers(words[8:11]), "location": numbers(words[11:14]), "rotation_y": words[14]}
    return flags | box(words[4:8]) | solid | {"confidence": "".join(words[15:])}


def dota(data: bytes) -> Table:
    """The four corners stay in `polygon`, and the box is the upright one around them."""
    return _table(data, _dota)


def _dota(words: list[str]) -> Cells:
    if len(words) not in (9, 10) or not are_numbers(words[:8] + words[9:]) or not re.fullmatch(r"[^.]+", words[8]):
        return {"fault": "it is not four corners followed by a class"}
    return {"label": words[8], "difficult": "".join(words[9:])} | outline(pairs(words[:8]))


def keras_yolo(data: bytes) -> Table:
    rows = Rows("file", "label", *BOX)
    for number, line in enumerate(text(data).splitlines(), 1):
        if line.strip():
            name, *objects = re.split(rf"\s+(?={NUMBER},)", line.strip())
            cells = [box(values[:-1]) | {"label": values[-1]} for values in (item.split(",") for item in objects)]
            rows.picture({"file": name}, cells, number)
    return rows.table()


def wider_face(data: bytes) -> Table:
    rows = Rows("file", "label", *BOX)
    pictures: list[tuple[int, str, list[list[str]]]] = []
    for number, line in enumerate(text(data).splitlines(), 1):
        words = line.split()
        if words and pictures and are_numbers(words[:4]):
            pictures[-1][2].append(words)
        elif words:
            pictures.append((number, line.strip(), []))
    for number, name, below in pictures:
        # A count of 0 is followed by a row of zeros.
        faces = [] if below[:1] == [["0"]] and len(below) <= 2 else below[1:]
        if below[:1] != [[str(len(faces))]]:
            raise TableError(f"the faces below line {number} are not as many as it says, so it may be cut short")
        rows.picture({"file": name}, map(_face, faces), number)
    return rows.table()


def _face(words: list[str]) -> Cells:
    flags = dict(zip(_WIDER_FLAGS, words[4:], strict=False))
    return {"label": " ".join(words[10:]) or "face"} | box(words[:4]) | flags
