"""Class names, and labels for samples whose arrays hold none."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from convert.options import Options
from convert.sources.arrays import roles, tables
from convert.sources.arrays.tables import Table
from convert.sources.arrays.units import Parts, Unit
from convert.sources.merging import distinctive, label_parts
from convert.values import labels
from convert.values import words as naming
from convert.values.columns import Entry, Source
from readers.errors import DatasetError
from readers.text import listed

Splits = dict[str, list[tuple[Unit, Parts]]]


def take_names(units: list[Unit], kept: dict[str, Any], options: Options) -> tuple[str, ...] | None:
    """From an array or attribute such as `list_classes`, which is taken out of its unit."""
    picked, found = {pick.source for pick in options.picks}, []
    for unit in units:
        lengths = Counter(array.shape[:1] for array in unit.arrays.values())
        for name, array in list(unit.arrays.items()):
            if naming.is_class_names(name) and array.dtype.kind in "OSU" and array.shape and name not in picked:
                names = _as_names(array.whole())
                has_ids = any(
                    naming.is_label(n) and (a.dtype.kind in "iu" or a.shape[1:] == (len(names),))
                    for u in units
                    for n, a in u.arrays.items()
                )
                if has_ids and (lengths[array.shape[:1]] == 1 or len(set(names)) == len(names)):
                    found.append(tuple(names))
                    del unit.arrays[name]
    for name, value in kept.items():
        if (
            naming.is_class_names(name.rpartition("/")[2])
            and np.ndim(value) == 1
            and np.asarray(value).dtype.kind in "OSU"
        ):
            found.append(tuple(_as_names(value)))
    if len(set(found)) > 1:
        raise DatasetError(
            f"the files name their classes differently: {listed(found[0])} and {listed(max(set(found) - {found[0]}))}."
        )
    return found[0] if found else None


def _as_names(value: Any) -> list[str]:
    return [
        item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item)
        for item in np.ravel(value).tolist()
    ]


def named(entries: list[Entry], first: Parts, classes: tuple[str, ...] | None) -> list[Entry]:
    """The entries, with class names on their labels."""
    ids = [field.name for field, _ in entries if field.kind == "label"]
    for at, (field, column) in enumerate(entries):
        enum = first[field.name][0].enum or {}
        own = (
            tuple(enum[number] for number in range(len(enum))) if enum and set(enum) == set(range(len(enum))) else None
        )
        if field.kind == "label" and (
            names := own or (classes if len(ids) == 1 or field.name == min(ids, key=len) else None)
        ):
            ends = [(min(part), max(part)) for part in [labels.read_all(column)] if part]
            labels.expect_in_range(list(np.ravel(ends)), names, first[field.name][0].file)
            entries[at] = replace(field, classes=names), column
        elif classes and field.kind == "array" and naming.is_label(field.name) and field.shape == (len(classes),):
            entries[at] = replace(field, classes=classes), column
    return entries


def sample_labels(
    splits: Splits, axis: int | None, beside: list[Table], options: Options, source: Source
) -> dict[str, Entry]:
    """From a table, an attribute that all have, or the names of folders, groups or files."""
    if options.label_regex:
        return {}
    units = {split: [unit for unit, _ in pairs] for split, pairs in splits.items()}
    lengths = None if axis is None else {split: [_length(own) for _, own in pairs] for split, pairs in splits.items()}
    found = labels.encode(tables.labels_of(beside, lengths, source), source.warnings)
    found = found or (_from_attributes(units, source) if axis is None else {})
    # Beside a label table, folders are as likely to be buckets of files as classes.
    if found or beside:
        return found
    if axis is None:
        return _from_folders(units, source)
    return {} if options.labels == "none" else _from_stack_names(splits, source)


def _length(parts: Parts) -> int:
    array, axis = next(iter(parts.values()))
    return 1 if axis is None else array.shape[axis]


def _from_attributes(units: dict[str, list[Unit]], source: Source) -> dict[str, Entry]:
    for name in filter(naming.is_label, next(iter(units.values()))[0].attributes):
        having = {s: us for s, us in units.items() if all(np.size(u.attributes.get(name, ())) == 1 for u in us)}
        if having:
            source.notes.append(f"took the label from the attribute {name!r}")
            return labels.encode(
                {s: [_as_names(u.attributes[name])[0] for u in us] for s, us in having.items()}, source.warnings
            )
    return {}


def _folder(unit: Unit) -> str:
    """Its first folder, other than one that is there to name its split, as `singlecoil_train` is."""

    def names_split(part: str) -> bool:
        return part.lower() in naming.SPLITS or (unit.split is not None and naming.split_in(part) == unit.split)

    return next((part for part in unit.folder.split("/") if not names_split(part)), "")


def _from_folders(units: dict[str, list[Unit]], source: Source) -> dict[str, Entry]:
    having = {split: list(map(_folder, found)) for split, found in units.items() if all(map(_folder, found))}
    known = {name for names in having.values() for name in names}
    if not 1 < len(known) < sum(map(len, having.values())):
        return {}
    source.notes.append("took the label from each sample's folder or group")
    return labels.encode(having, source.warnings, known=known)


def _from_stack_names(splits: Splits, source: Source) -> dict[str, Entry]:
    """For a stack of each class, as in `cat.h5` beside `dog.h5`."""
    pairs = [pair for found in splits.values() for pair in found]
    if any(len(parts) > 1 for _, parts in pairs):
        return {}
    for names in ([_folder(unit) for unit, _ in pairs], [unit.key.rpartition("/")[2] for unit, _ in pairs]):
        own = iter(distinctive(names))
        sized = {split: [(next(own), _length(parts)) for _, parts in found] for split, found in splits.items()}
        if found_labels := label_parts(sized, roles.could_be_class):
            source.notes.append("took the label from the name of each stack of samples; --labels none would not")
            return found_labels
    return {}
