"""Grouping arrays into units: the arrays of one file or group that belong together, in one split."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from convert.sources import naming
from convert.sources.arrays.roles import is_mask
from convert.sources.arrays.stored import Container, Stored
from convert.sources.census import IMAGE_SUFFIXES
from convert.sources.tree import join

# More arrays than this with unrelated names and one rank are samples rather than fields.
_MANY = 8
# A unit's fields by name, each with its own sample axis.
Parts = dict[str, tuple[Stored, int | None]]


@dataclass
class Unit:
    """`arrays` go by field name. `folder` is where its file or group lies, which may be its class."""

    split: str | None
    key: str
    folder: str
    arrays: dict[str, Stored] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)


def _take_split(path: str) -> tuple[str | None, str]:
    """The split that a path names, and the path without it."""
    parts = path.split("/")
    for at, part in enumerate(parts):
        if split := naming.split_in(part):
            rest = naming.without_split(part)
            is_group = at < len(parts) - 1
            # `trainX` names a split, but `TestArray` and `bullet_train_7` only contain the word.
            if part.isalpha() and rest and not (naming.is_data(rest) or is_mask(rest)):
                continue
            if is_group and set(naming.words(rest)) <= naming.FILLERS - naming.IMAGES:
                return split, "/".join(parts[:at] + parts[at + 1 :])
            if naming.words(part)[0] == split or naming.words(part)[-1] == split or "set" in naming.words(part):
                return split, "/".join([*parts[:at], rest or "data", *parts[at + 1 :]])
    return None, path


def file_splits(paths: list[str]) -> dict[str, str | None]:
    """Each file's split, from its folders or its name. One odd name among many, such as `bullet_train`, is no split."""
    by_folder = {
        path: next((p.lower() for p in path.split("/")[:-1] if p.lower() in naming.SPLITS), None) for path in paths
    }
    found = {path: by_folder[path] or naming.split_in(naming.stem(path)) or naming.split_in(path) for path in paths}
    return found if all(found.values()) or len(paths) <= _MANY else by_folder


def units_of(container: Container, file: str, split: str | None) -> list[Unit]:
    """`file` is the container's path without its extension; it is empty for a tree of .npy files."""
    by_split: dict[str | None, dict[str, Stored]] = defaultdict(dict)
    for array in container.arrays:
        own, name = _take_split(array.path)
        by_split[own or split][name if name not in by_split[own or split] else array.path] = array
    units = []
    for found, arrays in by_split.items():
        for key, members in _samples(arrays).items():
            unit = Unit(found, join(file, key), (key or file).rpartition("/")[0], members)
            group = next(iter(members.values())).path.rpartition("/")[0]
            unit.attributes = container.attributes.get(group, {})
            units.append(unit)
    return units


def _samples(arrays: dict[str, Stored]) -> dict[str, dict[str, Stored]]:
    """The arrays by sample or part, then by field. What belongs to no sample goes under the empty key."""
    if positional := _positional(arrays):
        return {"": positional}
    groups: dict[str, dict[str, Stored]] = defaultdict(dict)
    for path, array in arrays.items():
        group, _, leaf = path.rpartition("/")
        groups[group][leaf] = array
    found = _array_per_sample(groups) or _group_per_sample(groups)
    taken = {id(array) for members in found.values() for array in members.values()}
    rest = {path: array for path, array in arrays.items() if id(array) not in taken}
    return found | ({"": _shortened(rest)} if rest else {})


def _positional(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """The fields of `np.savez(file, x, y)`. Unnamed arrays that are alike are samples or parts instead."""
    forms = {(len(array.shape), array.dtype) for array in arrays.values()}
    if len(forms) < 2 or not all(re.fullmatch(r"arr_\d+", name) for name in arrays):
        return {}
    x, y = arrays.get("arr_0"), arrays.get("arr_1")
    if len(arrays) == 2 and x and y and y.dtype.kind in "iu" and y.shape in (x.shape[:1], (*x.shape[:1], 1)):
        return {"data": x, "label": y}
    return arrays


def _shortened(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """Names without a group that all share."""
    while len({path.partition("/")[0] for path in arrays}) == 1 and all("/" in path for path in arrays):
        arrays = {path.partition("/")[2]: array for path, array in arrays.items()}
    return arrays


def _is_role(name: str) -> bool:
    return bool(name) and not re.search(r"\d", name) and (naming.is_data(name) or is_mask(name))


def _group_per_sample(groups: dict[str, dict[str, Stored]]) -> dict[str, dict[str, Stored]]:
    """`patient1/image`, `patient1/label`, `patient2/image`, and so on."""
    inner = {group: members for group, members in groups.items() if group}
    common = Counter(leaf for members in inner.values() for leaf in members).most_common(1)
    alike = {group: members for group, members in inner.items() if common[0][0] in members}
    # Columns of compound arrays are not groups.
    return alike if len(alike) > 1 and 2 * len(alike) > len(inner) and not _all_flat(alike) else {}


def _all_flat(groups: dict[str, dict[str, Stored]]) -> bool:
    numbered = all(re.search(r"\d", group) for group in groups)
    return not numbered and all(len(array.shape) == 1 for members in groups.values() for array in members.values())


def _array_per_sample(groups: dict[str, dict[str, Stored]]) -> dict[str, dict[str, Stored]]:
    """`images/001` with `masks/001`; `x_001` with `y_001`; or `cat/1`, `dog/1`."""
    roles = [group for group in groups if _is_role(group.rpartition("/")[2])]
    paired = len(roles) > 1 and bool(set.intersection(*(set(groups[group]) for group in roles)))
    found: dict[str, dict[str, Stored]] = defaultdict(dict)
    for group, members in groups.items():
        above, _, own = group.rpartition("/")
        families = Counter(re.sub(r"[\W\d_]+", "", leaf) for leaf in members)
        numbered = [
            leaf
            for leaf in members
            if re.search(r"(^|[\W_]|(?<=\D)0|\d\d)\d+$|\d{3}", leaf) or leaf.lower().endswith(IMAGE_SUFFIXES)
        ]
        deep = [leaf for leaf, array in members.items() if len(array.shape) > 1 or not array.shape]
        digits = bool(numbered) and all(leaf.isdigit() or leaf.lower().endswith(IMAGE_SUFFIXES) for leaf in numbered)
        if paired and group in roles:
            leaves = list(members)
        elif (digits and len(numbered) + len(groups) > 2) or (set(numbered) & set(deep) and _same_numbers(numbered)):
            leaves = numbered
        elif len(deep) == len(members) > 2 and len(families) == 1 and all(leaf[-1:].isdigit() for leaf in members):
            leaves = deep
        else:
            many = len(deep) == len(members) > _MANY and not any(map(_is_role, members))
            leaves = list(members) if many and len({array.dtype for array in members.values()}) == 1 else []
        by_family = (
            not (paired and group in roles)
            and sum(count > 1 for count in families.values()) > 1
            and _same_numbers(leaves)
        )
        by_family = by_family and any(_is_role(family) for family in families)
        for leaf in leaves:
            if by_family:
                name = "_".join(word for word in naming.words(leaf) if not word.isdigit())
                found[join(group, "_".join(re.findall(r"\d+", leaf)))][name] = members[leaf]
            elif group in roles and (paired or len(groups) - ("" in groups) == 1):
                found[join(above, leaf)][own] = members[leaf]
            else:
                found[join(group, leaf)]["data"] = members[leaf]
    return dict(found)


def _same_numbers(leaves: list[str]) -> bool:
    """Whether each family of names, such as x_1, x_2 and y_1, y_2, has several members."""
    families = Counter(re.sub(r"[\W\d_]+", "", leaf) for leaf in leaves)
    return bool(families) and min(families.values()) > 1
