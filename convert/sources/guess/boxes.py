"""Which columns of a plain table hold a box, and in what format."""

import re
from collections.abc import Iterable
from typing import Literal, cast

import numpy as np

from convert.sources.guess.columns import Columns
from convert.sources.guess.trail import Trail, Weight
from convert.sources.recipe import FieldSpec
from convert.sources.tables import cells
from convert.values import words
from readers.schema import Array
from readers.text import listed

Form = Literal["xyxy", "xywh", "cxcywh"]
_MEANINGS: dict[Form, str] = {
    "xyxy": "two corners",
    "xywh": "a corner and a size",
    "cxcywh": "a centre and a size",
}
_SAMPLED = 2000


def are_outlines(names: Iterable[str]) -> bool:
    """Whether a heading says that each row is an object's polygon, or its mask as run lengths."""
    return any(words.has(name, words.OUTLINES) for name in names)


def places(columns: Columns, named: bool) -> list[tuple[str, ...]]:
    """The groups of columns that could hold a box, likeliest first: four numbers, or one cell with a list of four."""
    if named and (headed := _headed(columns)):
        return [headed[1]] if len(_numbers(columns, headed[1])) else []
    lone = [name for name in columns if not named or words.has(name, words.BOX_FILES | {"box"})]
    found: list[tuple[str, ...]] = [(name,) for name in lone if len(_numbers(columns, (name,)))]
    if found or named:
        return found
    names = tuple(columns)
    runs = [names[at : at + 4] for at in range(len(names) - 3)] if len(names) <= 8 else []
    runs = [run for run in runs if len(_numbers(columns, run))]
    return sorted(runs, key=lambda run: _merit(_numbers(columns, run)), reverse=True)


def choose(columns: Columns, named: bool, where: str, trail: Trail) -> tuple[tuple[str, ...], FieldSpec]:
    """For a table that has some `places`."""
    found = places(columns, named)[:3]
    box = found[0]
    if len(found) > 1:
        even = _merit(_numbers(columns, box)) == _merit(_numbers(columns, found[1]))
        answers = (f"the box is in {listed(group, 4)}" for group in found)
        text = f"several columns of {where} could hold the box"
        box = found[trail.choose(Weight.WARN if even else Weight.OFFER, text, *answers)]
    numbers = _numbers(columns, box)
    relative = bool(numbers.max() <= 1.05 and (numbers % 1).any())
    headed = _headed(columns) if named else None
    form = headed[0] if headed else _form(numbers, relative, where, trail)
    return box, FieldSpec(boxes=form, unit="relative" if relative else "pixels")


def _headed(columns: Columns) -> tuple[Form, tuple[str, ...]] | None:
    plain = {re.sub(r"^.*(box|roi|\.)|[^a-z0-9]", "", name.lower()): name for name in columns}
    for form, spellings in words.BOX_COLUMNS.items():
        in_full = (spelling.replace(" w h", " width height") for spelling in spellings)
        for names in map(str.split, (*spellings, *in_full)):
            if plain.keys() >= set(names):
                return cast(Form, form), tuple(plain[name] for name in names)
    return None


def _numbers(columns: Columns, names: tuple[str, ...]) -> Array:
    """Some of the boxes in these columns: none, unless most rows have four numbers or are blank."""
    step = len(columns[names[0]]) // _SAMPLED + 1
    sampled = [columns[name][::step] for name in names]
    if len(set(map(len, sampled))) > 1:
        return np.zeros((0, 4))
    numbers = cells.stacked(sampled)[0]
    whole = np.isfinite(numbers).all(axis=1)
    odd = sum(bool(cells.present(column[row] for column in sampled) - {"[]"}) for row in np.flatnonzero(~whole))
    if numbers.shape[1] != 4 or odd > whole.sum() // 2:
        return np.zeros((0, 4))
    return numbers[whole]


def _are_corners(numbers: Array) -> bool:
    return bool((numbers[:, 2:] > numbers[:, :2]).mean() > 0.99)


def _merit(numbers: Array) -> tuple[int, bool]:
    """A class's number, or a picture's size, varies less than a coordinate."""
    return sum(len(np.unique(column)) for column in numbers.T), _are_corners(numbers)


def _form(numbers: Array, relative: bool, where: str, trail: Trail) -> Form:
    """Those forms are possible under which no box has a negative size or begins outside its picture."""
    centred = (numbers[:, :2] - numbers[:, 2:] / 2 >= -0.01).all()
    forms: list[Form] = ["xywh"]
    if _are_corners(numbers):
        forms.insert(0, "xyxy")
    elif centred:
        forms.insert(0 if relative else 1, "cxcywh")
    if len(forms) == 1:
        return forms[0]
    weight = Weight.WARN if forms[0] == "cxcywh" else Weight.OFFER
    answers = (f"a box is {_MEANINGS[form]}" for form in forms)
    return forms[trail.choose(weight, f"{where} does not say what a box's four numbers are", *answers)]
