"""Which folders are splits."""

import re

from convert.sources.files.tree import Tree
from convert.values import words as naming
from readers.errors import DatasetError
from readers.text import listed

Parts = list[str]


def _beside_split(name: str) -> tuple[str, ...]:
    """The words of a name that say something besides its split."""
    return tuple(w for w in naming.words(name) if not (w in naming.SPLITS or w in naming.FILLERS or w.isdigit()))


def _as_splits(names: set[str]) -> dict[str, str] | None:
    """Each name's split, if all are splits: `Train` and `test`, `train2017` and `val2017`, or `train_images`."""
    spelled = {name: re.sub(r"(?i)train[\W_]?val(?![a-z])", "train", name) for name in names}
    found = {name: naming.split_in(text) for name, text in spelled.items()}
    rests = set(map(_beside_split, spelled.values()))
    distinct = len(set(found.values())) == len(names) and None not in found.values()
    exact = all(name.lower() in naming.SPLITS for name in names)
    return (
        {name: str(split) for name, split in found.items()}
        if distinct and len(rests) == 1 and (len(names) > 1 or exact)
        else None
    )


def split_folders(tree: Tree, parts: dict[str, Parts], images: dict[str, list[str]], by_path: bool) -> dict[str, str]:
    """Each folder's split, taking that component out of `parts`. Empty if the folders do not give splits."""
    for level in (0, 1):  # split/class, or class/split
        names = {parts[folder][level] for folder in images if len(parts[folder]) > level}
        deep = all(len(parts[folder]) > level for folder in images)
        found = _as_splits(names) if names and (deep or not level) else None
        found = found or (None if level or by_path else _splits_among_others(tree, parts, images, names))
        if found:
            homes = {
                folder: found[rest[level]] for folder, rest in parts.items() if rest[level:] and rest[level] in found
            }
            # An archive unpacked into a folder of its own name gives `test/test`.
            single = {homes[f] for f in homes if f in images and parts[f][level + 1 :][:1] != [parts[f][level]]}
            for folder, split in homes.items():
                del parts[folder][level : level + (1 if split in single else 2)]
            return homes
    return {}


def _splits_among_others(
    tree: Tree, parts: dict[str, Parts], images: dict[str, list[str]], names: set[str]
) -> dict[str, str] | None:
    """Where only some folders are named like splits: `train` may be a vehicle, or `holdout` a split."""
    below = {name: {tuple(parts[f][1:2]) for f in images if parts[f][:1] == [name]} - {()} for name in names}
    named = {name for name in names if name.lower() in naming.SPLITS}
    if not named:
        similar = {name for name in names if naming.split_in(name) and below[name]}
        named = similar if len(similar) > 1 and set.intersection(*(below[name] for name in similar)) else set()
    # `pets` beside `pets-test-set`, with the same classes.
    unnamed = [name for name in names if not naming.split_in(name)]
    if len(unnamed) == 1 < len(names) and len(set(map(_beside_split, names))) == 1:
        splits = {name: naming.split_in(name) or "train" for name in names}
        if len(set(splits.values())) == len(names) and len(set.intersection(*below.values())) > 1:
            return splits
    if not named or (len(named) == 1 and not any(below[name] for name in named)):
        return _splits_named_alike(tree, names)
    classes = set().union(*(below[name] for name in named))
    splits = {name: name.lower() if name not in named else str(naming.split_in(name)) for name in names}
    fits = all(below[name] & classes or (classes and len(named) > 1 and not below[name]) for name in names - named)
    if fits and len(set(splits.values())) == len(names):
        return splits
    raise _unclear(tree, named, names)


def _splits_named_alike(tree: Tree, names: set[str]) -> dict[str, str] | None:
    """`seg_train` and `seg_test` differ only in their split, unlike `bullet_train` and `test_tube`."""
    groups: dict[tuple[str, ...], set[str]] = {}
    for name in sorted(filter(naming.split_in, names)):
        groups.setdefault(_beside_split(name), set()).add(name)
    for shared, named in groups.items():
        if len(set(map(naming.split_in, named))) > 1:
            splits = {name: str(naming.split_in(name)) for name in named}
            for name in names - named:
                rest = [word for word in naming.words(name) if word not in shared]
                if len(rest) == 1 and len(naming.words(name)) > 1:
                    splits[name] = rest[0]
            if len(set(splits.values())) < len(names):
                raise _unclear(tree, set(filter(naming.split_in, names)), names)
            return splits
    return None


def _unclear(tree: Tree, named: set[str], names: set[str]) -> DatasetError:
    but = f"{listed(sorted(names - named))} do not" if names - named else "several name the same one"
    return DatasetError(
        f"{tree.name}: {listed(sorted(named))} look like splits, but {but}. Name each "
        "split as SPLIT=PATH; or, if all are classes, pass --label-regex '^([^/]+)/'."
    )
