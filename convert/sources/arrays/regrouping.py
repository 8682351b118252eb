"""Units that do not follow the files: x and y saved apart, or one array for each class saved together."""

import re
from collections import Counter, defaultdict

from convert.options import Options
from convert.sources.arrays import roles
from convert.sources.arrays.units import Unit
from convert.sources.files.tree import join
from convert.values import words as naming
from readers.errors import DatasetError
from readers.text import listed

AS_CLASSES = "--sample-axis 0 --label-regex '(.+):'"


def _role(unit: Unit) -> tuple[str, str]:
    """The last word of a unit's key that names a field, and the key without it: `x` and `train` for `train_x`."""
    tokens = re.split(r"([\W_]+)", unit.key)
    for at in reversed(range(0, len(tokens), 2)):
        word = naming.without_split(tokens[at])
        if len(naming.words(word)) == 1 and (naming.is_data(word) or roles.is_mask(word)):
            rest = tokens[: at - 1] + tokens[at + 1 :] if at else tokens[2:]
            return word, "".join(rest)
    return "", unit.key


def paired(units: list[Unit]) -> list[Unit]:
    """One unit for files whose names differ only in a field's name, as `train_x.h5` and `train_y.h5` do."""
    groups: dict[tuple[str | None, str], list[tuple[str, Unit]]] = defaultdict(list)
    for unit in units:
        role, rest = _role(unit)
        groups[unit.split, rest].append((role, unit))
    found = []
    for (split, key), group in groups.items():
        names = Counter(name for _, unit in group for name in unit.arrays)
        own = max(names.values(), default=1) == 1 and "arr_0" not in names
        distinct = len({role for role, _ in group if role}) == len(group) > 1
        if not distinct or not (own or all(len(unit.arrays) == 1 for _, unit in group)):
            found += [unit for _, unit in group]
            continue
        arrays = {name if own else role: array for role, unit in group for name, array in unit.arrays.items()}
        attributes = {name: value for _, unit in group for name, value in unit.attributes.items()}
        found.append(Unit(split, key, key.rpartition("/")[0], arrays, attributes))
    return found


def are_alike(unit: Unit) -> bool:
    """Whether its arrays could each be the samples of one class."""
    forms = {(array.shape[1:], array.dtype) for array in unit.arrays.values()}
    named = all(roles.could_be_class(name) and "/" not in name for name in unit.arrays)
    return len(unit.arrays) > 1 and named and len(forms) == 1 and bool(forms.pop()[0])


def by_class(units: list[Unit], options: Options, warnings: list[str]) -> list[Unit]:
    """A unit for each of `cat` and `dog`. Where they are equally long, they could as well be fields."""
    if options.picks or len({unit.split for unit in units}) < len(units) or not all(map(are_alike, units)):
        return units
    names, first = list(units[0].arrays), next(iter(units[0].arrays.values()))
    uneven = any(len({array.shape for array in unit.arrays.values()}) > 1 for unit in units)
    # Other numbers of uneven length are too often unrelated tables, such as embeddings and their centroids.
    pictures = (first.dtype == "uint8" or len(first.shape) > 3) and options.sample_axis in (None, 0)
    if options.label_regex or (uneven and pictures):
        return [
            Unit(unit.split, join(unit.key, name), "", {"data": array})
            for unit in units
            for name, array in unit.arrays.items()
        ]
    if uneven:
        return units
    if pictures:
        as_fields = " ".join(f"--field {'_'.join(naming.words(name))}={name}" for name in names[:3])
        raise DatasetError(
            f"{first.file}: the arrays {listed(names)} could be classes, or fields of each sample. "
            f"Pass {AS_CLASSES} for classes, or {as_fields} for fields."
        )
    warnings.append(f"took {listed(names)} for fields of each sample; if they are classes, pass {AS_CLASSES}")
    return units
