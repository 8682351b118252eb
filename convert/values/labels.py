"""Turning labels as people write them into class ids, with one map for all splits."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convert.values.names import composed
from readers.errors import DatasetError
from readers.text import listed

_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]0{1,2}|\.0*)?")
# As numpy.savetxt and spreadsheets write every number.
_SCIENTIFIC = re.compile(r"[+-]?[0-9]\.[0-9]{1,20}[eE]\+?0?[0-9]")


class UnlistedError(DatasetError):
    """Some labels are the `unlisted` names, which a stated list of `classes` lacks."""

    classes: Sequence[str] = ()
    unlisted: Sequence[str] = ()


class Encoding(NamedTuple):
    """`classes` is None where the labels are numbers that keep their values."""

    ids: dict[str, int]
    classes: tuple[str, ...] | None
    warnings: list[str]


def integer_ids(names: Iterable[str]) -> dict[str, int] | None:
    """Each name's value, if all are whole numbers and none is another's spelling with leading zeros."""
    digits = {}
    for name in names:
        if match := _INTEGER.fullmatch(name):
            digits[name] = match[1].lstrip("+")
        elif _SCIENTIFIC.fullmatch(name) and float(name).is_integer():
            digits[name] = str(int(float(name)))
        else:
            return None
    unique = len(set(map(int, digits.values()))) == len(set(digits.values()))
    return {name: int(text) for name, text in digits.items()} if unique else None


def encode(told: set[str], known: set[str]) -> Encoding:
    """Number the `known` class names, as of folders, and the labels that a table `told`, in sorted order.

    Whole numbers that were told keep their values, or beside known classes, stand for those.
    """
    numbers = integer_ids(told)
    if numbers is not None and not known:
        return Encoding(numbers, None, [])
    spelling = {composed(text): text for text in sorted(known)}
    if numbers and not told <= known:
        return _beside_folders(numbers, encode(set(), known))
    spelled = {text: spelling.get(composed(text), composed(text)) for text in told | known}
    classes = tuple(sorted(set(spelled.values())))
    ids = {text: number for number, text in enumerate(classes)}
    return Encoding({text: ids[form] for text, form in spelled.items()}, classes, _suspicions(classes) if told else [])


def _beside_folders(numbers: dict[str, int], folders: Encoding) -> Encoding:
    """A table's numbers are the folders' own, as 7 is `00007`, or else can only be their ids."""
    by_value = {value: folders.ids[name] for name, value in (integer_ids(folders.ids) or {}).items()}
    if by_value.keys() >= set(numbers.values()):
        return folders._replace(ids={text: by_value[value] for text, value in numbers.items()} | folders.ids)
    expect_in_range(min(numbers.values()), max(numbers.values()), folders.classes or (), "the label table")
    warning = "the table's numbers were taken for the ids of the class folders, in sorted order from 0"
    return Encoding(numbers | folders.ids, folders.classes, [warning])


def encode_as(texts: set[str], classes: Sequence[str], first: int, where: str) -> Encoding:
    """Each text is one of `classes`, or its number counted from `first`."""
    places = {composed(name): number for number, name in reversed(list(enumerate(classes)))}
    ids = {text: places[composed(text)] for text in texts if composed(text) in places}
    if len(ids) < len(texts) and (numbers := integer_ids(texts - ids.keys())):
        numbers = integer_ids(texts) or numbers
        expect_in_range(min(numbers.values()), max(numbers.values()), classes, where, first)
        ids |= {text: number - first for text, number in numbers.items()}
    if unknown := sorted(texts - ids.keys()):
        error = UnlistedError(f"{where}: {listed(unknown)} are not among its classes, {listed(classes)}. Add them.")
        error.classes, error.unlisted = classes, unknown
        raise error
    return Encoding(ids, tuple(classes), [])


def counted_from(encoding: Encoding, first: int, where: str) -> Encoding:
    if encoding.classes is not None:
        raise DatasetError(f"{where}: `first` is for numbers, and its labels are {listed(encoding.classes)}.")
    return encoding._replace(ids={text: number - first for text, number in encoding.ids.items()})


def near_twins(what: str, names: Iterable[str]) -> list[str]:
    """A warning, if two of the names were probably meant as one."""
    seen = dict[str, str]()
    for text in names:
        if (twin := seen.setdefault(unicodedata.normalize("NFKC", text).casefold().strip(" ."), text)) != text:
            return [f"the {what} {twin!r} and {text!r} differ only in case, spacing or form, and are kept apart"]
    return []


def _suspicions(classes: Sequence[str]) -> list[str]:
    found = near_twins("classes", classes)
    words = [text for text in classes if not _INTEGER.fullmatch(text)]
    if 0 < len(words) < len(classes) - len(words):
        found.append(
            f"the labels are numbers except for {listed(words)}, so all were taken for class names and renumbered"
        )
    return found


def expect_in_range(least: int, most: int, classes: Sequence[str], where: str, first: int = 0) -> None:
    """-1 is allowed, as the usual mark for no label."""
    if least - first < -1 or most - first >= len(classes):
        raise DatasetError(
            f"{where}: the labels run from {least} to {most}, but there are {len(classes)} class names, "
            f"numbered from {first}. Mend one or the other."
        )
