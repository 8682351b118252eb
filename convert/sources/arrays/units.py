"""Grouping arrays into units: the arrays of one file or group that belong together, in one split."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from convert.sources.arrays.roles import is_mask, is_statistic
from convert.sources.arrays.singles import array_per_sample
from convert.sources.containers.stored import Container, Stored
from convert.sources.files.tree import join
from convert.values import words as naming

# More names than this make a series, in which one that mentions a split does so by chance.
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
    found = array_per_sample(groups) or _group_per_sample(groups)
    taken = {id(array) for members in found.values() for array in members.values()}
    rest = {path: array for path, array in arrays.items() if id(array) not in taken}
    if _are_fields(found, rest):
        return {"": _shortened(arrays)}
    return found | ({"": _shortened(rest)} if rest else {})


def _are_fields(found: dict[str, dict[str, Stored]], rest: dict[str, Stored]) -> bool:
    """Beside an array of their own length, as `cam0` and `cam1` are beside `action`, a few are fields however named."""
    numbered = [array for members in found.values() for array in members.values()]
    lengths = {array.shape[:1] for array in numbered}
    if len(lengths) != 1 or lengths & {(), (1,), (len(found),)} or len({array.file for array in numbered}) > 1:
        return False
    beside = [path for path, array in rest.items() if array.shape[:1] in lengths and not is_statistic(path)]
    labelled = any(naming.is_label(path) and not naming.is_class_names(path) for path in beside)
    return bool(beside) and len(found) <= _MANY * (4 if labelled else 1)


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
