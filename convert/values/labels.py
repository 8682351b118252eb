"""Turning labels as people write them into class ids, with one map for all splits."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from convert.values.columns import Bad, Column, Entry, InMemory, label
from readers.errors import DatasetError
from readers.schema import Values
from readers.text import listed

_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]0{1,2}|\.0*)?")


def read_all(column: Column) -> list[Any]:
    batches = (np.arange(first, min(first + 4096, len(column))) for first in range(0, len(column), 4096))
    return [value for indices in batches for value in column.read(indices)]


def as_ids(values: Sequence[str | Bad], ids: Mapping[str, int]) -> Values:
    if any(isinstance(value, Bad) for value in values):
        return [value if isinstance(value, Bad) else ids[value] for value in values]
    return np.fromiter(map(ids.__getitem__, values), np.int64, len(values))  # type: ignore[arg-type]


def integer_ids(names: Iterable[str]) -> dict[str, int] | None:
    """Each name's value, if all are whole numbers and none is another's spelling with leading zeros."""
    matches = {name: _INTEGER.fullmatch(name) for name in names}
    digits = {name: match[1].lstrip("+") for name, match in matches.items() if match}
    unique = len(set(map(int, digits.values()))) == len(set(digits.values()))
    return {name: int(text) for name, text in digits.items()} if len(digits) == len(matches) and unique else None


def encode(
    splits: Mapping[str, Sequence[str | Bad]], warnings: list[str], name: str = "label", known: Iterable[str] = ()
) -> dict[str, Entry]:
    """Whole numbers keep their values. Anything else is a class name, numbered in sorted order along with `known`."""
    names = {value for values in splits.values() for value in values if isinstance(value, str)}
    known = set(known)
    ids, classes = None if known else integer_ids(names), None
    if ids is None:
        spelled = _spellings(names - known, known)
        classes = sorted(known | set(spelled.values()))
        numbers = {text: number for number, text in enumerate(classes)}
        ids = numbers | {text: numbers[spelling] for text, spelling in spelled.items()}
        warnings += _suspicions(classes)
    return {split: (label(name, classes), InMemory(as_ids(values, ids))) for split, values in splits.items()}


def _spellings(names: set[str], known: set[str]) -> dict[str, str]:
    """macOS spells accents apart from their letters, so the same name can arrive in two forms."""
    folders = {unicodedata.normalize("NFC", text): text for text in known}
    composed = {text: unicodedata.normalize("NFC", text) for text in names}
    return {text: folders.get(form, form) for text, form in composed.items()}


def _suspicions(classes: list[str]) -> list[str]:
    seen: dict[str, str] = {}
    twins = [(seen[key], text) for text in classes if seen.setdefault(key := text.casefold().strip(), text) != text]
    words = [text for text in classes if not _INTEGER.fullmatch(text)]
    found = (
        [f"the classes {twins[0][0]!r} and {twins[0][1]!r} differ only in case or spacing, and are kept apart"]
        if twins
        else []
    )
    if 0 < len(words) < len(classes) - len(words):
        found.append(
            f"the labels are numbers except for {listed(words)}, so all were taken for class names and renumbered"
        )
    return found


def from_pattern(pattern: str, keys: Iterable[str]) -> list[str | Bad]:
    """Group 1 of a search in each file's name, or in its whole path if the pattern has a slash."""
    search, unmatched = re.compile(pattern).search, Bad(f"--label-regex {pattern!r} does not match its name")
    matches = (search(key if "/" in pattern else key.rpartition("/")[2]) for key in keys)
    return [match[1] if match and match[1] else unmatched for match in matches]


def expect_in_range(ids: Values, classes: Sequence[str] | None, where: str) -> None:
    if classes is not None and len(ids) and (np.min(ids) < -1 or np.max(ids) >= len(classes)):
        raise DatasetError(
            f"{where}: the labels run from {np.min(ids)} to {np.max(ids)}, but there are {len(classes)} class names, "
            "numbered from 0. Mend one or the other."
        )
