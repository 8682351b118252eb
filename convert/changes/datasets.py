"""Comparing two stored datasets. Labels are compared by class name, since ids may mean different classes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from convert.changes.pairing import Lookup, Side, pair, text_hash
from convert.changes.parts import Part, stored_part
from convert.changes.summary import summarise
from convert.reports import Changes
from convert.values.classes import is_multi_hot
from convert.values.columns import Column
from readers.digests import value_digests
from readers.schema import Array, Field
from readers.storage.store import Store


def compare_datasets(first: Store, second: Store) -> Changes:
    old, new = ([stored_part(store, split) for split in store.manifest.splits] for store in (first, second))
    classes: dict[str, set[tuple[str, ...] | None]] = {}
    for field in (field for part in old + new for field in part.fields):
        classes.setdefault(field.name, set()).add(field.classes)
    # Where one side has only numbers, ids are all that there is to compare.
    renumbered = {name for name, lists in classes.items() if len(lists) > 1 and None not in lists}
    old, new = ([replace(part, blocks=partial(_by_name, part, renumbered)) for part in own] for own in (old, new))
    sides = Side(old, new), Side(new, old)
    return summarise(*sides, pair(*sides))


def _by_name(part: Part, renumbered: set[str]) -> Iterator[Array]:
    """The part's digests, with hashes of class names in the place of those of ids."""
    first = 0
    for rows in part.blocks():
        rows = rows.copy()
        for at, (field, column) in enumerate(part.samples.entries()):
            if field.name in renumbered:
                names = dict(enumerate(field.classes or ()))
                rows[:, at] = (
                    _of_list(field, names, column, first, len(rows)) if field.shape else _of_id(names, rows[:, at])
                )
        first += len(rows)
        yield rows


def _of_id(names: Mapping[int, str], digests: Array) -> Array:
    ids = Lookup(value_digests(np.arange(len(names), dtype=np.int64))).places(digests)
    hashes = np.array([*map(text_hash, names.values()), 0], np.uint64)
    return np.where(ids < 0, digests, hashes[ids])


def _of_list(field: Field, names: Mapping[int, str], column: Column, first: int, count: int) -> list[int]:
    """The digest of a list does not show what is in it, so these few bytes are read."""
    hashes = []
    for value in column.read(np.arange(first, first + count)):
        if is_multi_hot(field):
            told: object = sorted((names[at], value[at].item()) for at in np.flatnonzero(value).tolist())
        else:
            told = [names.get(number, number) for number in value.ravel().tolist()]
        hashes.append(text_hash(repr(told)))
    return hashes
