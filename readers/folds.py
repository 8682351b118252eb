"""Dealing samples into folds for cross-validation. Saved loader states depend on the result: it must never change."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from readers.loading.hashing import key_of, mix
from readers.schema import Array, Indices


def fold_numbers(classes: Array, groups: Sequence[Any] | Array | None, count: int, seed: int) -> Indices:
    """Each sample's fold."""
    if groups is None:
        _check_count(count, len(classes), "samples")
        return _stratified(classes, count, seed)
    if np.shape(groups) != classes.shape:
        raise ValueError(f"group needs one value for each of {len(classes):,} samples, not shape {np.shape(groups)}")
    distinct, numbers = np.unique(groups, return_inverse=True)
    _check_count(count, len(distinct), "groups")
    return _by_group(numbers, np.unique(classes, return_inverse=True)[1], count, seed)


def _check_count(count: int, most: int, things: str) -> None:
    if not 2 <= count <= most:
        raise ValueError(f"the number of folds must be from 2 to the number of {things} ({most:,}), not {count}")


def _stratified(classes: Array, count: int, seed: int) -> Indices:
    """The folds differ by one sample at most, in all and in each class."""
    order = np.lexsort((mix(key_of(seed), np.arange(len(classes))), classes))
    folds = np.empty(len(classes), np.int64)
    folds[order] = np.arange(len(classes)) % count
    return folds


def _by_group(groups: Indices, classes: Indices, count: int, seed: int) -> Indices:
    """Each group stays whole. `groups` and `classes` are numbered from 0.

    The largest groups go first, each to the fold that has the least of its classes so far.
    """
    sizes, totals = np.bincount(groups), np.bincount(classes)
    classes_of_group = np.split(classes[np.argsort(groups, kind="stable")], sizes.cumsum()[:-1])
    held, filled = np.zeros((count, len(totals)), np.int64), np.zeros(count, np.int64)
    fold_of_group = np.empty(len(sizes), np.int64)
    for group in np.lexsort((mix(key_of(seed), np.arange(len(sizes))), -sizes)).tolist():
        own, numbers = np.unique(classes_of_group[group], return_counts=True)
        crowding = (held[:, own] * numbers / totals[own] ** 2).sum(axis=1)
        fold = fold_of_group[group] = np.lexsort((filled, crowding))[0]
        held[fold, own] += numbers
        filled[fold] += sizes[group]
    return fold_of_group[groups]
