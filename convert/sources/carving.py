"""--split: carving new splits out of train, stratified by label or keeping groups whole."""

import re
from dataclasses import replace

import numpy as np
import xxhash

from convert.options import Options
from convert.values.columns import Bad, Source, Split, read_all
from readers.errors import DatasetError
from readers.loading.hashing import key_of, mix
from readers.schema import Array
from readers.text import counted, listed

_SEED = key_of(0, -2)


def parent_of(source: Source, options: Options) -> str:
    """The split that the new ones are carved out of."""
    splits = source.splits
    parent = next((name for name in splits if name in ("train", "training") or len(splits) == 1), None)
    if parent is None:
        raise DatasetError(f"--split carves from train, but the splits are {listed(list(splits))}.")
    if taken := [name for name in options.fractions if name in splits]:
        raise DatasetError(f"--split: the source already has {listed(taken)}. Choose another name.")
    return parent


def carve(source: Source, options: Options) -> Source:
    splits, parent = source.splits, parent_of(source, options)
    split = splits[parent]
    places, how = _places(source, parent, options)
    carved = {}
    for place, name in enumerate([*options.fractions, parent]):
        if not np.any(places == place):
            unit = "groups" if options.group_by else "samples"
            raise DatasetError(f"--split: there are too few {unit} to leave any for {name!r}. Change the fractions.")
        carved[name] = split.take(np.flatnonzero(places == place))
    note = f"carved {listed(list(options.fractions))} out of {parent!r}, {how}"
    others = {name: other for name, other in splits.items() if name != parent}
    return replace(source, splits={parent: carved[parent]} | carved | others, notes=[*source.notes, note])


def _places(source: Source, parent: str, options: Options) -> tuple[Array, str]:
    """Each sample's split, and how it was chosen."""
    split, fractions = source.splits[parent], list(options.fractions.values())
    if options.group_by:
        groups = groups_of(source, parent, options.group_by)
        return _by_group(groups, fractions), f"keeping each of {counted(len(np.unique(groups)), 'group')} whole"
    if (column := split.labels()) is None:
        return _by_class(np.zeros(len(split), np.int64), fractions), "at random"
    classes = [-1 if isinstance(value, Bad) else value for value in read_all(column)]
    return _by_class(np.array(classes), fractions), "stratified by label"


def _by_class(classes: Array, fractions: list[float]) -> Array:
    """Each sample's split, numbered as `fractions` are, with the rest last."""
    order = np.lexsort((mix(_SEED, np.arange(len(classes))), classes))
    places, left = np.full(len(classes), len(fractions)), 1.0
    for place, fraction in enumerate(fractions):
        # Taking evenly along the samples sorted by class gives every class its share to within one.
        chosen = np.diff(np.floor(np.arange(len(order) + 1) * (fraction / left) + 0.5)) > 0
        places[order[chosen]], order, left = place, order[~chosen], left - fraction
    return places


def _by_group(groups: Array, fractions: list[float]) -> Array:
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    places, ends, first = np.full(len(sizes), len(fractions)), sizes.cumsum(), 0
    for place, target in enumerate(np.cumsum(fractions) * len(groups)):
        nearest = int(np.abs(ends - target).argmin()) + 1
        end = max(first, min(max(nearest, first + 1), len(sizes) - len(fractions) + place))
        places[first:end], first = place, end
    return places[members]


def groups_of(source: Source, name: str, pattern: str) -> Array:
    """--field may leave out the field that --group-by names."""
    split, unpicked = source.splits[name], source.unpicked[name]
    left_out = split.column(pattern) is None and unpicked.column(pattern) is not None
    return groups_in(unpicked if left_out else split, pattern)


def groups_in(split: Split, pattern: str) -> Array:
    """A hash of each sample's group, which also puts the groups in a seeded order."""
    if (column := split.column(pattern)) is not None:
        names = [str(value) for value in read_all(column)]
    elif (column := split.column("key")) is None:
        fields = listed([field.name for field in split.fields], 20)
        raise DatasetError(f"--group-by: this source has no keys to search. Name one of its fields instead: {fields}.")
    else:
        names, search = [], re.compile(pattern).search
        for key in map(str, read_all(column)):
            if (match := search(key)) is None:
                raise DatasetError(f"--group-by {pattern!r} does not match the key {key!r}.")
            names.append(match[1 if match.re.groups else 0] or "")
    return np.array([xxhash.xxh3_64_intdigest(name.encode(errors="replace"), _SEED) for name in names], np.uint64)
