"""Joining the files of a packed dataset into splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from convert.sources.files.tree import Tree
from convert.values import words as naming
from convert.values.columns import Concatenated, Entry, InMemory, Split, label
from convert.values.fields import widen_all
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import listed

_SERIES = re.compile(r"(.+)-\d{5}-of-(\d{5})\b.*")
# Folders that only divide the files of one dataset.
_PARTITION = re.compile(r"(?i).+=.*|(part|shard|chunk|batch)?[-_]?\d+")


def _named_splits(paths: list[str]) -> dict[str, str | None]:
    """In `NAME-00000-of-00002`, NAME is a split of its own, as `unsupervised` and `test_matched` are."""
    names = {path: path.rpartition("/")[2] for path in paths}
    found = {path: naming.split_in(name) or naming.split_in(path) for path, name in names.items()}
    series = {
        path: match[1]
        for path, name in names.items()
        if (match := _SERIES.fullmatch(name)) and (naming.split_in(name) or not found[path])
    }
    sharing = Counter(map(naming.split_in, set(series.values())))
    for path, name in series.items() if sharing.total() > 1 else ():
        if not found[path] or sharing[found[path]] > 1:
            found[path] = re.sub(r"[\W_]+", "_", name.lower())
    return found


def _configuration(path: str) -> str:
    """The folders above the one file or folder that names the split."""
    parts = path.split("/")
    at = next((at for at, part in enumerate(parts) if naming.split_in(part) or _SERIES.fullmatch(part)), 0)
    return "/".join(part for part in parts[:at] if not _PARTITION.fullmatch(part))


def splits_of(tree: Tree, paths: list[str]) -> dict[str, list[str]]:
    """The files by the split that their names or folders mention."""
    found = _named_splits(paths)
    if tree.split and all(own is None or naming.same_split(own, tree.split) for own in found.values()):
        return {tree.split: paths}
    if {"train", "training"} & set(found.values()) and (loose := [path for path in paths if not found[path]]):
        raise DatasetError(
            f"{tree.name}: {loose[0]!r} belongs to no split, but others do. Name each split as SPLIT=PATH."
        )
    splits = defaultdict(list)
    for path in paths:
        splits[found[path] or "train"].append(path)
    for name, own in splits.items():
        if len(folders := sorted({_configuration(path) or "." for path in own})) > 1:
            raise DatasetError(
                f"{tree.name}: the folders {listed(folders)} each have a split {name!r}, so they are separate "
                f"datasets. Convert one of them, such as {tree.name}/{folders[-1]}."
            )
    return {name: splits[name] for name in naming.in_split_order(splits)}


def incomplete_series(paths: list[str]) -> list[str]:
    """A warning for each series such as `train-00000-of-00004` that has fewer files than it says."""
    counts = Counter((match[1], int(match[2])) for match in map(_SERIES.fullmatch, paths) if match)
    return [
        f"found only {count:,} of the {total:,} files of {name!r}"
        for (name, total), count in counts.items()
        if count < total
    ]


def distinctive(names: list[str]) -> list[str]:
    """Each name without its split, or the words that all begin or end with: `cat` from `cat_train_lmdb`."""
    tokens = [re.findall(r"[^\W_]+|[\W_]+", naming.without_split(name)) for name in names]
    for end in (0, -1):
        while all(tokens) and len({own[end] for own in tokens}) == 1:
            tokens = [own[:-1] if end else own[1:] for own in tokens]
    return ["".join(own) for own in tokens]


def label_parts(splits: Mapping[str, list[tuple[str, int]]], is_class: Callable[[str], bool]) -> dict[str, Entry]:
    """Labels from each part's name and length, if the parts of a split are named as different classes."""
    having = {split: parts for split, parts in splits.items() if all(is_class(name) for name, _ in parts)}
    if not any(len({name for name, _ in parts}) > 1 for parts in having.values()):
        return {}
    classes = sorted({name for parts in having.values() for name, _ in parts})
    ids = {
        split: np.repeat([classes.index(name) for name, _ in parts], [length for _, length in parts])
        for split, parts in having.items()
    }
    return {split: (label("label", classes), InMemory(values)) for split, values in ids.items()}


def merge_parts(tree: Tree, parts: Mapping[str, list[Entry]]) -> dict[str, Split]:
    splits = {}
    for name, paths in splits_of(tree, list(parts)).items():
        fields: tuple[Field, ...] = ()
        for path in paths:
            own = tuple(field for field, _ in parts[path])
            if fields and {(f.name, f.is_blob, f.classes) for f in fields} != {
                (f.name, f.is_blob, f.classes) for f in own
            }:
                raise DatasetError(
                    f"{tree.shown(path)}: its fields or classes differ from {paths[0]!r}. Convert them apart."
                )
            fields = widen_all(fields, own, tree.shown(path))
        columns = [{field.name: column for field, column in parts[path]} for path in paths]
        splits[name] = Split.of((field, Concatenated([own[field.name] for own in columns])) for field in fields)
    return splits
