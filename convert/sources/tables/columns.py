"""What a table's columns become: the label, and fields of numbers, lists or text."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convert.values import labels
from convert.values import words as naming
from convert.values.columns import Bad, InMemory
from readers.errors import DatasetError
from readers.schema import Field, Values
from readers.text import counted, listed

Cells = list[str | Bad]
_CLASS_WORDS = {"breed", "species", "diagnosis", "dx", "genus", "emotion", "digit", "synset", "wnid"}
_CLASS_WORDS |= {"classname", "classid", "labelname", "labelid"}
_SPLIT_WORDS = {"split", "set", "subset", "partition", "usage", "phase", "stage", "dataset"}
_PROSE_WORDS = {
    "text",
    "caption",
    "captions",
    "prompt",
    "description",
    "sentence",
    "transcription",
    "transcript",
    "title",
}
_PROSE_WORDS |= {
    "comment",
    "comments",
    "note",
    "notes",
    "url",
    "question",
    "answer",
    "author",
    "license",
    "source",
    "date",
}
_QUANTITIES = {
    "age",
    "rating",
    "score",
    "count",
    "width",
    "height",
    "size",
    "year",
    "price",
    "weight",
    "angle",
    "id",
    "fold",
}
_NULLS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n", "<na>", "nil"}
_NULLS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
# These could be real names, so they mean "missing" only in a column of numbers.
_POSSIBLE_NAMES = {"na", "none", "-", "?", "nil"}
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_COMMA_DECIMAL = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})(,[0-9]+)?")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
# By decimal mark, a number with its thousands set apart.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}([,' ][0-9]{3})+(\.[0-9]+)?"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}([.' ][0-9]{3})+(,[0-9]+)?"),
}
_BOOLS = {"true": True, "false": False}


def _texts(cells: Cells) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _present(cells: Cells) -> set[str]:
    return {cell for cell in _texts(cells) if cell.lower() not in _NULLS}


def may_give_splits(name: str) -> bool:
    return not _SPLIT_WORDS.isdisjoint(naming.words(name))


def is_partition(name: str) -> bool:
    return not {"split", "partition"}.isdisjoint(naming.words(name))


def is_named_as_label(name: str) -> bool:
    return naming.is_label(name) or not _CLASS_WORDS.isdisjoint(naming.words(name))


def is_prose(name: str) -> bool:
    return not _PROSE_WORDS.isdisjoint(naming.words(name)) and not naming.is_label(name)


def as_labels(name: str, cells: Cells) -> Cells:
    cells = [cell.rstrip("\0").strip() if isinstance(cell, str) else cell for cell in cells]
    nulls = _NULLS if labels.integer_ids(_present(cells)) else _NULLS - _POSSIBLE_NAMES
    return [
        Bad(f"its {name!r} in the table is empty") if isinstance(c, str) and c.lower() in nulls else c for c in cells
    ]


def _could_be_classes(name: str, cells: Cells, alone: bool, named: bool) -> bool:
    values = _present(cells)
    if not values or is_prose(name) or is_partition(name) or any(value[0] in "[{" for value in values):
        return False
    if labels.integer_ids(values) is not None:
        return alone and _QUANTITIES.isdisjoint(naming.words(name))
    if all(_DECIMAL.fullmatch(value) or _COMMA_DECIMAL.fullmatch(value) for value in values):
        return False
    repeats = len(values) < len(_texts(cells))
    short = max(len(value.split()) for value in values) <= 3
    return (
        not (named and "id" in naming.words(name)) and (repeats or (short and len(values) <= 20)) and (short or alone)
    )


def class_like(columns: dict[str, Cells], named: bool) -> list[str]:
    return [name for name, cells in columns.items() if _could_be_classes(name, cells, len(columns) == 1, named)]


def choose_label(columns: dict[str, Cells], wanted: str | None, named: bool, where: str, guess: bool) -> str | None:
    """The column of class labels, if there is one. `named` means that the names came from a header.

    Without `guess`, only a column that is named like a label is taken.
    """
    if wanted is not None:
        found = [name for name in columns if name == wanted] or [
            name for name in columns if name.lower() == wanted.lower()
        ]
        return found[0] if found else None
    found = [name for name, cells in columns.items() if is_named_as_label(name) and named and _holds_classes(cells)]
    found = [name for name in found if name.lower() == "label"] or found
    if len(found) == 2 and (pair := [name for name in found if names_for(columns[name], columns)]):
        return pair[0]
    if len(found) > 1 and multi_hot({name: columns[name] for name in found}):
        return None
    found = found or (class_like(columns, named) if guess else [])
    if len(found) > 1:
        raise DatasetError(
            f"{where}: any of {listed(found)} could be the label. Name one with --label-column, or pass none."
        )
    return found[0] if found else None


def _holds_classes(cells: Cells) -> bool:
    values = _present(cells)
    measured = (
        all(_DECIMAL.fullmatch(value.replace(",", ".")) for value in values) and labels.integer_ids(values) is None
    )
    return bool(values) and not any(value[0] in "[{" for value in values) and not measured


def names_for(cells: Cells, columns: dict[str, Cells]) -> tuple[str, ...] | None:
    """Class names for labels that run from 0, where a column such as `class_name` gives each exactly one."""
    ids = labels.integer_ids(_texts(cells))
    for name, other in columns.items():
        if ids and other is not cells and naming.is_label(name) and labels.integer_ids(_present(other)) is None:
            pairs = sorted(
                {(ids[a], b) for a, b in zip(cells, other, strict=True) if isinstance(a, str) and isinstance(b, str)}
            )
            if [number for number, _ in pairs] == list(range(len(pairs))):
                return tuple(text for _, text in pairs)
    return None


def multi_hot(columns: dict[str, Cells]) -> list[str]:
    """The columns of 0 and 1, if there are several."""
    binary = [
        name
        for name, cells in columns.items()
        if (ids := labels.integer_ids(_present(cells))) and set(ids.values()) <= {0, 1} and not is_partition(name)
    ]
    varied = len(set().union(*(_present(columns[name]) for name in binary))) > 1
    return binary if len(binary) > 1 and varied else []


@dataclass(frozen=True)
class Typed:
    field: Field
    values: list[Any]

    def column(self, rows: Sequence[int]) -> InMemory:
        values: Values = [self.values[row] for row in rows]
        dense = self.field.dtype and None not in self.field.shape and not any(isinstance(v, Bad) for v in values)
        return InMemory(np.array(values, self.field.dtype).reshape(len(values), *self.field.shape) if dense else values)


def stacked(name: str, columns: dict[str, Cells], classes: bool) -> Typed:
    """Several columns of whole numbers as one vector."""
    numbers = [
        [_number(column, cell, ids) for cell in cells]
        for column, cells in columns.items()
        for ids in [labels.integer_ids(_present(cells)) or {}]
    ]
    rows = [
        next((n for n in row if isinstance(n, Bad)), None) or np.array(row, np.int64)
        for row in zip(*numbers, strict=True)
    ]
    return Typed(Field(name, "array", "int64", (len(columns),), classes=tuple(columns) if classes else None), rows)


def _number(name: str, cell: str | Bad, known: dict[str, Any]) -> Any:
    return cell if isinstance(cell, Bad) else known.get(cell, Bad(f"its {name!r} in the table is empty"))


def typed(name: str, cells: Cells, warnings: list[str]) -> Typed:
    """Numbers where every cell is one, and otherwise text. `007` is not a number."""
    values = _present(cells)
    known: dict[str, Any] | None = None
    if not values or is_prose(name):
        return Typed(Field(name, "text"), cells)
    if all(value.lower() in _BOOLS for value in values):
        known, dtype = {value: _BOOLS[value.lower()] for value in values}, "bool"
    elif all(map(_INTEGER.fullmatch, values)):
        known, dtype = {value: int(value) for value in values}, "int64"
    elif all(map(_DECIMAL.fullmatch, values)):
        known, dtype = {value: float(value) for value in values}, "float64"
    elif all(map(_COMMA_DECIMAL.fullmatch, values)):
        # 1,234 may be a thousand or one; any other number of places shows the comma to be a decimal point.
        if any(len(value.partition(",")[2]) not in (0, 3) or value.lstrip("+-").startswith("0,") for value in values):
            known, dtype = {value: float(value.replace(",", ".")) for value in values}, "float64"
    elif numbers := _dressed_numbers(values):
        known, dtype = numbers, "float64"
    elif lists := _lists(values):
        shapes = {array.shape for array in lists.values()}
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
        dtype = "int64" if all(array.dtype.kind == "i" or not array.size for array in lists.values()) else "float64"
        return Typed(Field(name, "array", dtype, shape), [_number(name, cell, lists) for cell in cells])
    if known is None:
        numeric = [
            value
            for value in values
            if re.fullmatch(r"[-+−($€£]*[1-9][\d.,' \xa0\u202f]*[-%)€ ]*|0([.,]\d+)?%?", value)
        ]
        if 2 * len(numeric) > len(values):
            odd = next((value for value in sorted(values) if not _DECIMAL.fullmatch(value)), "")
            warnings.append(f"the column {name!r} was kept as text, since {odd!r} is not a plain number")
        return Typed(Field(name, "text"), cells)
    if blank := [cell for cell in _texts(cells) if cell not in known]:
        warnings.append(f"the column {name!r} has {counted(len(blank), 'empty cell')}, kept as NaN among floats")
        known, dtype = known | dict.fromkeys(blank, np.nan), "float64"
    return Typed(Field(name, "array", dtype), [_number(name, cell, known) for cell in cells])


def _dressed_numbers(values: set[str]) -> dict[str, float] | None:
    """Numbers with typographic signs, wide digits or thousands marks, where only one decimal mark fits them all."""
    plain = {value: unicodedata.normalize("NFKC", value).replace("\u2212", "-") for value in values}
    readings = []
    for mark, grouped in _GROUPED.items():
        simple = _DECIMAL if mark == "." else _COMMA_DECIMAL
        # Without a fraction to show it, `1 234` may be two numbers and `1,234` a list.
        if any(mark in text for text in plain.values()) and all(
            simple.fullmatch(text) or grouped.fullmatch(text) or _INFINITY.fullmatch(text) for text in plain.values()
        ):
            bare = {value: re.sub(rf"(?!\{mark})[.,' ]", "", text) for value, text in plain.items()}
            readings.append({value: float(text.replace(",", ".")) for value, text in bare.items()})
    return readings[0] if len(readings) == 1 else None


def _lists(values: set[str]) -> dict[str, Any] | None:
    """Each cell as an array, if all are JSON lists of numbers, nested alike."""
    arrays = {}
    for value in values:
        try:
            texts = np.array(json.loads(value, parse_float=str, parse_int=str), str)
            arrays[value] = texts.astype(np.int64 if all(map(_INTEGER.fullmatch, texts.flat)) else np.float64)
        except (ValueError, RecursionError):
            return None
        if not value.startswith("[") or not all(map(_DECIMAL.fullmatch, texts.flat)):
            return None
    return arrays if len({array.ndim for array in arrays.values()}) == 1 else None
