"""Cells that hold several labels."""

import re

from convert.sources.guess.trail import Trail, Weight
from convert.sources.tables import cells
from convert.values import words
from convert.values.labels import integer_ids

_NAMES = re.compile(r"""\[((?:'[^',]+'|"[^",]+")(?:, ?|(?=\])))*\]""")


def are_listed(name: str, values: set[str]) -> bool:
    """As in `['cat', 'dog']`."""
    is_named = words.is_label_column(name) or words.has(name, words.TAGS | {"genre"})
    return is_named and all(map(_NAMES.fullmatch, values)) and bool(values - {"[]"})


def separator(name: str, values: set[str], trail: Trail) -> str | None:
    """What sets the labels of the column `name` apart, if anything does."""
    if cells.is_measured(values):
        return None
    if are_listed(name, values):
        return ","
    marks = (mark for mark in "|;, " if any(mark in value for value in values))
    return next((mark for mark in marks if _sets_apart(mark, name, values, trail)), None)


def _sets_apart(mark: str, name: str, values: set[str], trail: Trail) -> bool:
    lists = [[part.strip() for part in value.split(mark)] for value in values]
    parts = set().union(*lists)
    # In `sea lion` and `sea otter`, the words are no classes by themselves.
    alone, recurring = parts & values, len(parts) < len(values)
    sure = mark == "|" or bool(integer_ids(parts)) or (mark != " " and recurring and bool(alone))
    if not (sure or _is_possible(mark, name, parts, values)):
        return False
    likely = sure or (recurring and (alone == parts or max(map(len, lists)) > 2))
    return _asked(name, min(value for value in values if mark in value), likely, sure, trail)


def _is_possible(mark: str, name: str, parts: set[str], values: set[str]) -> bool:
    """`disc` beside `no disc` is no evidence. A heading in the plural is some, if words recur."""
    if len(values) < 3:
        return False
    if words.has(name, words.TAGS) and sum(len(value.split(mark)) for value in values) >= 1.5 * len(parts):
        return True
    return len(parts) <= len(values) and bool(mark != " " or parts & values)


def _asked(name: str, example: str, likely: bool, sure: bool, trail: Trail) -> bool:
    text = f"cells of {name!r} such as {example!r} may hold several labels"
    weight = Weight.OFFER if sure else Weight.WARN
    several = trail.affirms(likely, weight, text, "the label has a 0 or 1 for each class", "each is one class")
    if several:
        trail.because(f"{text}, so the label has a 0 or 1 for each class")
    return several
