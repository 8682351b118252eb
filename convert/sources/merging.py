"""Joining the files of a packed dataset into splits."""

from collections.abc import Mapping

from convert.fields import widen_all
from convert.sources import naming
from convert.sources.model import Entry, Joined, Split
from convert.sources.tree import Tree
from readers.errors import DatasetError
from readers.schema import Field


def splits_of(tree: Tree, paths: list[str]) -> dict[str, list[str]]:
    """The files by the split that their names or folders mention."""
    found = {path: naming.split_in(path.rpartition("/")[2]) or naming.split_in(path) for path in paths}
    if {"train", "training"} & set(found.values()) and (loose := [path for path in paths if not found[path]]):
        raise DatasetError(
            f"{tree.name}: {loose[0]!r} belongs to no split, but others do. Name each split as SPLIT=PATH."
        )
    names = naming.in_split_order({split or "train" for split in found.values()})
    return {name: [path for path in paths if (found[path] or "train") == name] for name in names}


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
        splits[name] = Split.of((field, Joined([own[field.name] for own in columns])) for field in fields)
    return splits
