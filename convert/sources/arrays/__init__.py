"""HDF5, .npz and .npy files, under one set of rules."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from convert.options import Options
from convert.sources import labels, naming
from convert.sources.arrays import fields, npy, stacking
from convert.sources.arrays.stored import Container, Stored, as_json
from convert.sources.arrays.units import Unit, file_splits, units_of
from convert.sources.census import Census
from convert.sources.model import KEY, Entry, InMemory, Joined, Numbered, Source, Split
from convert.sources.tree import Tree, join
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import listed

_MOST_ATTRIBUTES = 256
Parts = dict[str, tuple[Stored, int | None]]


def read(tree: Tree, census: Census, options: Options) -> Source:
    source, kept = Source({}), dict[str, Any]()
    units = _units(tree, census, source, kept)
    classes = _class_names(units, kept, options)
    units = _wanted(tree, units, options, kept)
    counts = Counter(unit.split for unit in units)
    several = max(counts.values()) > 1
    axis = stacking.choose_axis(units, several, options, source.notes)
    by_split: dict[str, list[tuple[Unit, Parts]]] = {}
    for unit in units:
        parts = stacking.per_sample(unit, axis, bool(options.picks))
        kept |= {array.path: array for name, array in unit.arrays.items() if name not in parts}
        by_split.setdefault(unit.split or "train", []).append((unit, parts))
    keyed = several or options.sample_axis is not None or axis is None
    entries = {split: _entries(by_split[split], keyed, classes, options) for split in naming.in_split_order(by_split)}
    if axis is None and not any(naming.is_mask(field.name) for found in entries.values() for field, _ in found):
        for split, entry in _sample_labels(by_split, source).items():
            entries[split].append(entry)
    source.splits = {split: Split.of(found) for split, found in entries.items()}
    _keep(kept, source)
    if not options.channels_first and any(map(_looks_channels_first, next(iter(source.splits.values())).fields)):
        source.notes.append("kept an array of 3 x height x width as it is; --channels-first would make it an image")
    return source


def _looks_channels_first(field: Field) -> bool:
    return field.kind == "array" and field.dtype == "uint8" and len(field.shape) == 3 and field.shape[0] == 3


def _units(tree: Tree, census: Census, source: Source, kept: dict[str, Any]) -> list[Unit]:
    paths = sorted(census.files["hdf5"] + census.files["npz"], key=naming.natural)
    splits, zipped, units = file_splits(paths), set(census.files["npz"]), []
    for path, blob in zip(paths, tree.seekable(paths), strict=True):
        if path in zipped:
            container = npy.open_npz(blob, tree.scratch)
        else:
            from convert.sources.arrays.hdf5 import open_hdf5

            container = open_hdf5(blob, tree.scratch)
        source.linked |= container.linked
        source.warnings += container.warnings[: max(0, 10 - len(source.warnings))]
        name = naming.as_key(join(path.rpartition("/")[0], naming.stem(path)))
        for owner, attributes in container.attributes.items():
            prefix = join(name if len(paths) > 1 else "", owner)
            kept |= {join(prefix, key): value for key, value in attributes.items()}
        if not container.arrays:
            source.warnings.append(f"{blob.name}: holds no arrays")
        units += units_of(container, name, splits[path])
    # Together, .npy files are one container, in which each file is an array under its path.
    paths = sorted(census.files["npy"], key=naming.natural)
    loose = Container()
    for path, blob in zip(paths, tree.seekable(paths), strict=True):
        loose.arrays += npy.open_npy(blob, naming.as_key(path.removesuffix(".npy")), tree.scratch, blob.name)
    units += units_of(loose, "", None)
    return sorted(units, key=lambda unit: naming.natural(unit.key))


def _class_names(units: list[Unit], kept: dict[str, Any], options: Options) -> tuple[str, ...] | None:
    """From an array or attribute such as `list_classes`, which is taken out of its unit."""
    picked, found = {pick.source for pick in options.picks}, []
    for unit in units:
        lengths = Counter(array.shape[:1] for array in unit.arrays.values())
        for name, array in list(unit.arrays.items()):
            if naming.is_class_names(name) and array.dtype.kind in "OSU" and array.shape and name not in picked:
                names = _as_names(array.whole())
                has_ids = any(naming.is_label(n) and a.dtype.kind in "iu" for u in units for n, a in u.arrays.items())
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


def _wanted(tree: Tree, units: list[Unit], options: Options, kept: dict[str, Any]) -> list[Unit]:
    """The units that hold samples, with only the arrays that --field picks."""
    everything = list(dict.fromkeys(name for unit in units for name in unit.arrays))
    sources = [pick.source for pick in options.picks]
    for unit in units if sources else ():
        by_path = {array.path: array for array in unit.arrays.values()}
        found = {name: unit.arrays.get(name) or by_path.get(name.lstrip("/")) for name in sources}
        unit.arrays = {name: array for name, array in found.items() if array}
    if missing := [name for name in sources if name != "key" and not any(name in unit.arrays for unit in units)]:
        raise DatasetError(f"{tree.name}: --field names {missing[0]!r}, but the arrays are {listed(everything, 20)}.")
    units = [unit for unit in units if unit.arrays]
    if not units:
        raise DatasetError(f"{tree.name}: holds no arrays.")
    # Beside splits or samples, a few loose arrays such as a mean image describe the whole.
    sizes = {id(unit): sum(array.size for array in unit.arrays.values()) for unit in units}
    usual = Counter(name for unit in units for name in unit.arrays)
    has_splits = any(unit.split for unit in units)
    samples = []
    for unit in units:
        odd = len(units) > 1 and all(usual[name] == 1 and not naming.is_label(name) for name in unit.arrays)
        if odd and not (has_splits and unit.split) and 10 * sizes[id(unit)] <= sum(sizes.values()):
            for array in unit.arrays.values():
                array.expect_readable()
                kept[array.path] = array
        elif has_splits and unit.split is None and any(other.split in ("train", "training") for other in units):
            file, names = next(iter(unit.arrays.values())).file, listed(list(unit.arrays))
            raise DatasetError(
                f"{file}: {names} belong to no split, but the rest do. Name each split as SPLIT=PATH, or use --field."
            )
        else:
            samples.append(unit)
    if not any(array.shape for unit in samples for array in unit.arrays.values()) and len(samples) == 1:
        for array in samples[0].arrays.values():
            array.expect_readable()
        raise DatasetError(f"{tree.name}: holds only single values ({listed(everything)}), and no array of samples.")
    return samples


def _entries(
    units: list[tuple[Unit, Parts]], keyed: bool, classes: tuple[str, ...] | None, options: Options
) -> list[Entry]:
    first_unit, first = units[0]
    for unit, parts in units:
        if parts.keys() != first.keys():
            raise DatasetError(
                f"{next(iter(unit.arrays.values())).file}: {unit.key!r} has the arrays {listed(list(parts), 10)}, but "
                f"{first_unit.key!r} has {listed(list(first), 10)}. Pick those that all have with --field, or convert them apart."
            )
    raw = {pick.source for pick in options.picks if pick.kind == "bytes"}
    entries = fields.refine([fields.gather(name, [parts[name] for _, parts in units], name in raw) for name in first])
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
    if keyed and "key" not in first:
        lengths = [
            None if axis is None else array.shape[axis]
            for _, parts in units
            for array, axis in [next(iter(parts.values()))]
        ]
        names = tuple(unit.key or "sample" for unit, _ in units)
        whole = InMemory(list(names))
        entries.append(
            (
                KEY,
                whole
                if None in lengths
                else Joined([Numbered(n, size or 0) for n, size in zip(names, lengths, strict=True)]),
            )
        )
    return entries


def _sample_labels(by_split: dict[str, list[tuple[Unit, Parts]]], source: Source) -> dict[str, Entry]:
    """For one sample a file or group: a label from an attribute that all have, or else from their folders."""
    units = {split: [unit for unit, _ in pairs] for split, pairs in by_split.items()}
    for name in filter(naming.is_label, next(iter(units.values()))[0].attributes):
        having = {s: us for s, us in units.items() if all(np.size(u.attributes.get(name, ())) == 1 for u in us)}
        if having:
            source.notes.append(f"took the label from the attribute {name!r}")
            return labels.encode(
                {s: [_as_names(u.attributes[name])[0] for u in us] for s, us in having.items()}, source.warnings
            )

    def folder(unit: Unit) -> str:
        return next((part for part in unit.folder.split("/") if part.lower() not in naming.SPLITS), "")

    having = {split: list(map(folder, found)) for split, found in units.items() if all(map(folder, found))}  # type: ignore[arg-type]
    known = {str(name) for names in having.values() for name in names}
    if not 1 < len(known) < sum(map(len, having.values())):
        return {}
    source.notes.append("took the label from each sample's folder or group")
    return labels.encode(having, source.warnings, known=known)  # type: ignore[arg-type]


def _keep(kept: dict[str, Any], source: Source) -> None:
    dropped = []
    for name, value in kept.items():
        try:
            if len(source.attributes) >= _MOST_ATTRIBUTES or (isinstance(value, Stored) and value.size > 1 << 20):
                raise ValueError("too large")
            source.attributes[name] = as_json(value.whole() if isinstance(value, Stored) else value)
        except ValueError:
            dropped.append(name)
    if source.attributes:
        source.notes.append(f"kept in the manifest, as they are not per-sample: {listed(list(source.attributes))}")
    if dropped:
        source.warnings.append(
            f"left out, as they are not per-sample and too large or odd for the manifest: {listed(dropped)}"
        )
