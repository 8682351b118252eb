"""What a column's cells are: class labels, numbers, lists of numbers, or text."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from convert.values.columns import Bad, Coded
from convert.values.labels import integer_ids
from readers.schema import Shape

_NULLS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n", "<na>", "nil"}
_NULLS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
# These could be real names, so they mean "missing" only in a column of numbers.
_POSSIBLE_NAMES = {"na", "none", "-", "?", "nil", "null"}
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


_PRINTED = re.compile(r"(?:array|tensor)?\((.*)\)|(\[.*\])", re.DOTALL)


class Parsed(NamedTuple):
    """The value of each cell that is not blank."""

    values: dict[str, Any]
    dtype: str
    shape: Shape = ()


def present(cells: Iterable[str]) -> set[str]:
    return {cell for cell in set(cells) if cell.lower() not in _NULLS}


def as_labels(name: str, column: Coded) -> Coded:
    """With blanks, and the usual marks for a missing value, as bad samples."""
    column = column.mapped(lambda cell: cell.rstrip("\0").strip())
    nulls = _NULLS if integer_ids(present(column.present())) else _NULLS - _POSSIBLE_NAMES
    empty = Bad(f"its {name!r} in the table is empty")
    return column.mapped(lambda cell: empty if cell.lower() in nulls or cell == "NULL" else cell)


def is_measured(values: set[str]) -> bool:
    """Whether they are numbers, and not all whole."""
    return all(_DECIMAL.fullmatch(value.replace(",", ".")) for value in values) and integer_ids(values) is None


def parse(values: set[str]) -> Parsed | None:
    """None unless every value is a number, a bool or a list of numbers. `007` is not a number."""
    if all(value.lower() in _BOOLS for value in values):
        return Parsed({value: _BOOLS[value.lower()] for value in values}, "bool") if values else None
    if all(map(_INTEGER.fullmatch, values)):
        return Parsed({value: int(value) for value in values}, "int64")
    if numbers := _floats(values):
        return Parsed(numbers, "float64")
    if lists := _lists(values):
        shapes = {array.shape for array in lists.values()}
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
        whole = all(array.dtype.kind == "i" or not array.size for array in lists.values())
        return Parsed(lists, "int64" if whole else "float64", shape)
    return None


def _floats(values: set[str]) -> dict[str, float] | None:
    if all(map(_DECIMAL.fullmatch, values)):
        return {value: float(value) for value in values}
    if not all(map(_COMMA_DECIMAL.fullmatch, values)):
        return _dressed_numbers(values)
    # 1,234 may be a thousand or one; any other number of places shows the comma to be a decimal point.
    if any(len(value.partition(",")[2]) not in (0, 3) or value.lstrip("+-").startswith("0,") for value in values):
        return {value: float(value.replace(",", ".")) for value in values}
    return None


def odd_number(values: set[str]) -> str | None:
    """Where most values look like numbers, one that keeps the column from being read so."""
    numeric = [v for v in values if re.fullmatch(r"[-+−($€£]*[1-9][\d.,' \xa0\u202f]*[-%)€ ]*|0([.,]\d+)?%?", v)]
    numeric = [v for v in numeric if not re.fullmatch(r"\d+\.\d\d?(\.\d+)+", v)]  # a version, or a date
    return (
        next((v for v in sorted(values) if not _DECIMAL.fullmatch(v)), None) if 2 * len(numeric) > len(values) else None
    )


def stacked(columns: Sequence[Sequence[str]]) -> tuple[Any, str]:
    """Several columns of numbers as rows of floats, with NaN for any other cell, and the type that holds them.

    A lone column may hold a box in each cell, which gives four.
    """
    if len(columns) == 1 and (spread := _spread(columns[0])):
        columns = spread
    coded = [Coded.of(cells) for cells in columns]
    values = present(value for column in coded for value in column.values)
    whole = integer_ids(values)
    numbers = whole or _floats(values) or {v: float(v) for v in values if _DECIMAL.fullmatch(v)}
    arrays = [
        np.array([numbers.get(value, np.nan) for value in column.values], float)[column.codes] for column in coded
    ]
    return np.stack(arrays, axis=1), "int64" if whole else "float64"


def _spread(column: Sequence[str]) -> list[Sequence[str]]:
    """Cells such as `[1, 2, 3, 4]` or `1 2 3 4` as four columns, if there are any."""
    rows = [re.split(r"[\s,;]+", cell.strip("[]() ")) for cell in column]
    if all(len(row) != 4 for row in rows):
        return []
    return list(zip(*(row if len(row) == 4 else [""] * 4 for row in rows), strict=True))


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
    """Each cell as an array, if all are lists of numbers, nested alike."""
    arrays = {}
    for value in values:
        try:
            texts = np.array(json.loads(_as_json(value), parse_float=str, parse_int=str), str)
            arrays[value] = texts.astype(np.int64 if all(map(_INTEGER.fullmatch, texts.flat)) else np.float64)
        except (ValueError, RecursionError):
            return None
        if not texts.ndim or not all(map(_DECIMAL.fullmatch, texts.flat)):
            return None
    return arrays if len({array.ndim for array in arrays.values()}) == 1 else None


def _as_json(value: str) -> str:
    """A tuple, or an array as numpy prints it, spelled as a JSON list."""
    if not (match := _PRINTED.fullmatch(value)) or (match[1] and not re.search(r"[,\[]", value)):
        raise ValueError("not a list")
    inner = match[2] or (match[1] if value[0] != "(" else f"[{match[1]}]")
    inner = re.sub(r"(?<=\d)\.(?!\d)", ".0", inner.replace("(", "[").replace(")", "]"))
    return re.sub(r",\s*\]", "]", re.sub(r"(?<=[\d\]])\s+(?=[-\d\[])", ",", inner))
