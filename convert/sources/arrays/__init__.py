"""HDF5, .npz and .npy files, under one set of rules."""

import os
from collections import Counter
from typing import Any

from convert.options import Options
from convert.sources.arrays import attributes, classes, fields, regrouping, roles, stacking, tables
from convert.sources.arrays.units import Parts, Unit, file_splits, units_of
from convert.sources.census import Census
from convert.sources.containers import npy
from convert.sources.containers.stored import Container
from convert.sources.files.tree import Tree, join
from convert.values import words as naming
from convert.values.columns import KEY, Concatenated, Entry, InMemory, Numbered, Source, Split
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import listed


def read(tree: Tree, census: Census, options: Options) -> Source:
    source, kept = Source({}), dict[str, Any]()
    units = _units(tree, census, source, kept)
    class_names = classes.take_names(units, kept, options)
    units = _wanted(tree, regrouping.paired(units), options, kept, source.warnings)
    units = regrouping.by_class(units, options, source.warnings)
    beside = tables.find(tree, census, options, units, source)
    several = max(Counter(unit.split for unit in units).values()) > 1
    if several and options.sample_axis is None and tables.names_each(beside):
        axis = None
    else:
        axis = stacking.choose_axis(units, several, options, source.notes)
    by_split: dict[str, list[tuple[Unit, Parts]]] = {}
    for unit in units:
        parts = stacking.per_sample(unit, axis, bool(options.picks))
        kept |= {array.path: array for name, array in unit.arrays.items() if name not in parts}
        by_split.setdefault(unit.split or "train", []).append((unit, parts))
    keyed = several or options.sample_axis is not None or axis is None
    entries = {name: _entries(by_split[name], keyed, class_names, options) for name in naming.in_split_order(by_split)}
    labelled = any(roles.is_mask(field.name) for found in entries.values() for field, _ in found)
    if not labelled or (beside and (options.labels or options.label_column)):
        for split, entry in classes.sample_labels(by_split, axis, beside, options, source).items():
            if any(field.name == "label" for field, _ in entries[split]):
                source.warnings.append(f"the table's labels replace the array 'label' of {split!r}")
            entries[split] = [own for own in entries[split] if own[0].name != "label"] + [entry]
    elif beside:
        paths = listed([table.path for table in beside])
        source.warnings.append(f"did not use {paths}, since the arrays have labels or masks. To use it, pass --labels")
    if not (labelled or beside or options.labels or options.label_regex):
        tables.warn_of_others(census, source)
    source.splits = {split: Split.of(found) for split, found in entries.items()}
    attributes.keep(kept, source)
    if not options.channels_first and any(map(_looks_channels_first, next(iter(source.splits.values())).fields)):
        source.notes.append("kept an array of 3 x height x width as it is; --channels-first would make it an image")
    return source


def _looks_channels_first(field: Field) -> bool:
    return field.kind == "array" and field.dtype == "uint8" and len(field.shape) == 3 and field.shape[0] == 3


def _units(tree: Tree, census: Census, source: Source, kept: dict[str, Any]) -> list[Unit]:
    paths = sorted(census.files["hdf5"] + census.files["npz"], key=naming.natural)
    splits, zipped, units = file_splits(paths), set(census.files["npz"]), []
    blobs = tree.seekable(paths)
    whole = {os.path.abspath(blob.location): blob.name for blob in blobs if blob.start is None}
    for path, blob in zip(paths, blobs, strict=True):
        if path in zipped:
            container = npy.open_npz(blob, tree.scratch)
        else:
            from convert.sources.containers.hdf5 import open_hdf5

            container = open_hdf5(blob, tree.scratch)
        if twice := [whole[own] for own in container.linked & whole.keys() if whole[own] != blob.name]:
            raise DatasetError(
                f"{blob.name}: links to {listed(sorted(twice))}, so their samples would be read twice. "
                "Name this file alone, or only the others."
            )
        source.linked |= container.linked
        source.warnings += container.warnings[: max(0, 10 - len(source.warnings))]
        name = naming.as_key(join(path.rpartition("/")[0], naming.stem(path)))
        for owner, values in container.attributes.items():
            prefix = join(name if len(paths) > 1 else "", owner)
            kept |= {join(prefix, key): value for key, value in values.items()}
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


def _wanted(tree: Tree, units: list[Unit], options: Options, kept: dict[str, Any], warnings: list[str]) -> list[Unit]:
    """The units that hold samples, with only the arrays that --field picks."""
    everything = list(dict.fromkeys(name for unit in units for name in unit.arrays))
    sources = [pick.source for pick in options.picks]
    for unit in units if sources else ():
        by_path = {array.path: array for array in unit.arrays.values()}
        found = {name: unit.arrays.get(name) or by_path.get(name.lstrip("/")) for name in sources}
        unit.arrays = {name: array for name, array in found.items() if array}
    # These may come from names or a table, and then there must be some array besides.
    made = ("key", "label") if any(unit.arrays for unit in units) else ("key",)
    if missing := [name for name in sources if name not in made and not any(name in unit.arrays for unit in units)]:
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
            if deep := [a.path for a in unit.arrays.values() if a.shape[1:] and not roles.is_statistic(a.path)]:
                warnings.append(f"{listed(deep)} are unlike the samples in name and form, and were not taken for any")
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
    units: list[tuple[Unit, Parts]], keyed: bool, class_names: tuple[str, ...] | None, options: Options
) -> list[Entry]:
    first_unit, first = units[0]
    for unit, parts in units:
        if parts.keys() != first.keys():
            raise DatasetError(
                f"{next(iter(unit.arrays.values())).file}: {unit.key!r} has the arrays {listed(list(parts), 10)}, but "
                f"{first_unit.key!r} has {listed(list(first), 10)}. "
                "Pick those that all have with --field, or convert them apart."
            )
    raw = {pick.source for pick in options.picks if pick.kind == "bytes"}
    entries = fields.refine([fields.gather(name, [parts[name] for _, parts in units], name in raw) for name in first])
    entries = classes.named(entries, first, class_names)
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
                else Concatenated([Numbered(n, size or 0) for n, size in zip(names, lengths, strict=True)]),
            )
        )
    return entries
