"""Giving labels the ids of a known list of classes, by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.values import labels
from convert.values.columns import Column, Concatenated, Converted, Entry, Source, Split, in_batches, without_bad
from convert.values.conversions import each
from convert.values.names import composed
from readers.errors import DatasetError
from readers.schema import Array, Field, Values
from readers.text import listed

# By field, the class names in the order of their ids.
Classes = Mapping[str, Sequence[str]]


def is_multi_hot(field: Field) -> bool:
    """Whether a value has a place for each class, where others hold class ids."""
    return field.classes is not None and field.shape == (len(field.classes),)


def as_id_list(field: Field) -> Field:
    """A field of class ids, in a shape that is not taken for a place for each class."""
    return replace(field, shape=(None,)) if is_multi_hot(field) else field


def classes_of(splits: Mapping[str, Split]) -> dict[str, list[str]]:
    return {field.name: list(field.classes) for split in splits.values() for field in split.fields if field.classes}


def extended(known: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """`known`, and after them those of `names` that are new."""
    there = set(map(composed, known))
    return (*known, *(name for name in names if composed(name) not in there))


def with_classes(source: Source, known: Classes) -> Source:
    """The source, with the known classes at their ids and any others after them."""
    lists = {name: tuple(classes) for name, classes in known.items()}
    for field in (field for split in source.splits.values() for field in split.fields if field.name in lists):
        lists[field.name] = extended(lists[field.name], field.classes or ())
    splits = {name: split.by_name() for name, split in source.splits.items()}
    for name, classes in lists.items():
        having = [entries for entries in splits.values() if name in entries]
        for entries, entry in zip(having, under_classes([entries[name] for entries in having], classes), strict=True):
            entries[name] = entry
    return replace(source, splits={name: Split.of(entries.values()) for name, entries in splits.items()})


def under_classes(parts: Sequence[Entry], classes: tuple[str, ...]) -> list[Entry]:
    """The parts of one field with the ids of `classes`, which must have all of their own.

    Plain numbers are the classes that are called so, or failing that, ids. A number means the same in every part.
    """
    plain = [column for field, column in parts if _is_plain(field)]
    numbers = numbers_in(Concatenated(plain))
    named = numbers if "-1" in classes else numbers[numbers != -1]
    if set(map(str, named.tolist())) <= set(classes):
        look_up = partial(looked_up, named, _places(list(map(str, named.tolist())), classes))
        parts = [(field, Converted(column, look_up) if _is_plain(field) else column) for field, column in parts]
    else:
        labels.expect_in_range(int(numbers[0]), int(numbers[-1]), classes, f"the field {parts[0][0].name!r}")
    return [_renumbered(entry, classes) for entry in parts]


def _is_plain(field: Field) -> bool:
    return field.kind == "label" and field.classes is None


def _renumbered(entry: Entry, classes: tuple[str, ...]) -> Entry:
    field, column = entry
    if field.classes is None:
        return (replace(field, classes=classes), column) if _is_plain(field) else entry
    if is_multi_hot(field) and field.classes != classes:
        spread = partial(_spread, _places(field.classes, classes), len(classes))
        return with_more_classes(field, classes), Converted(column, partial(each, spread))
    if classes[: len(field.classes)] != field.classes:
        places = _places(field.classes, classes)
        if field.is_blob or not np.array_equal(places.astype(field.stored_dtype), places):
            raise DatasetError(
                f"{field.name!r} ({field.describe()}) cannot hold the new ids of its classes. "
                f"Keep {listed(field.classes)} first and in that order, or change the ids with --map."
            )
        column = Converted(column, partial(looked_up, np.arange(len(places)), places))
    return replace(field, classes=classes), column


def with_more_classes(field: Field, classes: tuple[str, ...]) -> Field:
    return replace(field, classes=classes, shape=(len(classes),) if is_multi_hot(field) else field.shape)


def _places(names: Sequence[str], classes: Sequence[str]) -> Array:
    places = {composed(name): at for at, name in reversed(list(enumerate(classes)))}
    return np.array([places[composed(name)] for name in names], np.int64)


def numbers_in(column: Column) -> Array:
    found = np.empty(0, np.int64)
    for values in in_batches(column, 1 << 16):
        found = np.union1d(found, np.asarray(without_bad(values), np.int64))
    return found


def looked_up(old: Array, new: Array, values: Values) -> Values:
    """Each of the sorted `old` numbers becomes its `new` one. Others, such as -1 for no label, stay."""

    def look_up(ids: Any) -> Any:
        ids = np.asarray(ids)
        at = old.searchsorted(ids)
        return np.where(old.take(at, mode="clip") == ids, new.take(at, mode="clip"), ids)[()] if len(old) else ids

    return each(look_up, values) if isinstance(values, list) else look_up(values)


def _spread(places: Array, width: int, value: Array) -> Array:
    spread = np.zeros(width, value.dtype)
    spread[places] = value
    return spread
