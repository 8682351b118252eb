"""Sources of arrays: HDF5, NumPy, MATLAB and idx files, under one set of rules."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convert.sources.guess import axes, classes, grouping, kinds, regrouping, splits
from convert.sources.guess.bundles import Bundle, Item, recipe_for
from convert.sources.guess.claims import generalise, loosely, merged
from convert.sources.guess.trail import NoReadingError, Trail, Weight
from convert.sources.inventory import Inventory, item_path
from convert.sources.ledger import TABLE_SUFFIXES
from convert.sources.pins import Pins
from convert.sources.recipe import Recipe, Rule
from convert.sources.tables.reading import cell_of
from convert.values import words
from convert.values.names import SPLITS, as_key, join, leaf, natural, parent, stem, suffix
from readers.errors import DatasetError
from readers.text import listed

TYPES = ("hdf5", "npz", "matlab", "npy", "idx")
_IDX_ENDING = re.compile(r"[-._]idx\d[-._]\w+(\.gz)?$|\.idx(\.gz)?$|\.gz$")


def read_arrays(inventory: Inventory, paths: list[str], by_name: bool, pins: Pins, trail: Trail) -> Recipe:
    """`by_name` means that a table names the files, which shows that each is one sample."""
    found, copies = _bundles(inventory, paths)
    everything = [item for bundle in found for item in bundle.arrays.values()]
    found, class_names, lists = _without_class_names(inventory, found, paths, pins)
    found, described = _samples(inventory, _picked(inventory, regrouping.paired(found), pins), trail)
    as_classes = regrouping.are_by_class(found, pins, trail)
    found = regrouping.by_class(found) if as_classes else found
    several = max(Counter(bundle.split for bundle in found).values()) > 1
    is_matlab = inventory.types[found[0].first.file] == "matlab"
    if pins.axis is not None or (several and by_name):
        axis = pins.axis if isinstance(pins.axis, int) else None
    else:
        axis = 0 if as_classes and not pins.label_regex else axes.choose(found, several, is_matlab, trail)
    fields = [axes.per_sample(bundle, axis, bool(pins.arrays)) for bundle in found]
    described += [
        item for bundle, own in zip(found, fields, strict=True) for n, item in bundle.arrays.items() if n not in own
    ]
    found = [replace(b, arrays={name: b.arrays[name] for name in own}) for b, own in zip(found, fields, strict=True)]
    _expect_alike(found)
    rule, labelled = Rule(), any(map(words.is_mask, found[0].arrays))
    if not (labelled or pins.label_regex):
        found, rule = _with_labels(found, axis, by_name or _has_label_table(inventory, pins), pins, trail)
    used = {item.path for bundle in found for item in bundle.arrays.values()} | lists
    rest = {item.path: "ignore" for item in everything if item.path not in used} | {
        item.path: "attributes" for item in described
    }
    recipe = recipe_for(
        found, fields, rule, several or pins.axis is not None or axis is None, rest | dict.fromkeys(lists, "")
    )
    specs = kinds.of_bundles(
        found, fields, class_names, inventory.types[found[0].first.file] in ("matlab", "idx"), pins, trail
    )
    ignored = generalise(
        [loosely(path, "ignore", "file") for path in copies], [("file", p) for p in paths if p not in copies]
    )
    return merged(recipe, ignored, Recipe(fields=specs, order="listed" if as_classes else None))


def _bundles(inventory: Inventory, paths: list[str]) -> tuple[list[Bundle], list[str]]:
    """Also the files that only repeat others, as a download does beside what was unpacked from it."""
    copies = [
        path for path in paths if path.endswith(".gz") and inventory.types.get(path[:-3]) == inventory.types[path]
    ]
    opened = dict(zip(paths, inventory.containers(paths), strict=True))
    whole = [path for path in paths if inventory.types[path] not in ("npy", "idx")]
    _expect_read_once(inventory, whole)
    found, named = list[Bundle](), splits.of_files(whole)
    for path in whole:
        items = [Item(item_path(path, array), path, array.path, array) for array in opened[path].arrays]
        found += _grouped(items, as_key(join(parent(path), stem(path))), named[path], opened[path].attributes)
    # Together, files of one array are one container, in which each is an array under its path.
    names = {
        path: as_key(_IDX_ENDING.sub("", path.removesuffix(".npy")))
        for path in paths
        if path not in named and path not in copies
    }
    loose = [
        Item(item_path(p, array), p, join(name, array.path), array)
        for p, name in names.items()
        for array in opened[p].arrays
    ]
    return sorted(found + list(_grouped(loose, "", None, {})), key=lambda bundle: natural(bundle.key)), copies


def _grouped(
    items: list[Item], file: str, split: str | None, attributes: dict[str, dict[str, object]]
) -> Iterator[Bundle]:
    for own, samples in grouping.by_split(items, split).items():
        for key, arrays in samples.items():
            group = parent(next(iter(arrays.values())).name)
            yield Bundle(own, join(file, key), parent(key or file), arrays, attributes.get(group, {}))


def _expect_read_once(inventory: Inventory, paths: list[str]) -> None:
    blobs = [inventory.blob(path) for path in paths]
    whole = {os.path.abspath(blob.location): blob.name for blob in blobs if blob.start is None}
    for path, blob in zip(paths, blobs, strict=True):
        if twice := [whole[own] for own in inventory.container(path).linked & whole.keys() if whole[own] != blob.name]:
            raise DatasetError(
                f"{blob.name}: links to {listed(sorted(twice))}, so their samples would be read twice. "
                "Name this file alone, or only the others."
            )


def _without_class_names(
    inventory: Inventory, found: list[Bundle], paths: list[str], pins: Pins
) -> tuple[list[Bundle], str | tuple[str, ...] | None, set[str]]:
    """From an array or attribute such as `list_classes`: the `classes` of the label, and the arrays that hold them."""
    labels = [item for bundle in found for name, item in bundle.arrays.items() if words.is_label(name)]
    lists = {
        item.path
        for bundle in found
        for name, item in bundle.arrays.items()
        if name not in pins.arrays and words.is_class_names(name) and _lists_classes(item, bundle, labels)
    }
    rest = [replace(b, arrays={n: item for n, item in b.arrays.items() if item.path not in lists}) for b in found]
    stated = {
        tuple(map(cell_of, np.ravel(value).tolist()))
        for container in inventory.containers(paths)
        for values in container.attributes.values()
        for name, value in values.items()
        if words.is_class_names(name) and np.ndim(value) == 1 and np.asarray(value).dtype.kind in "OSU"
    }
    if len(stated) > 1:
        raise DatasetError(
            f"the files name their classes differently: {listed(min(stated))} and {listed(max(stated))}."
        )
    others = [("array", item.path) for bundle in rest for item in bundle.arrays.values()]
    patterns = generalise([loosely(path, "attributes", "array") for path in sorted(lists)], others).attributes
    return rest, patterns[0] if patterns else next(iter(stated), None), lists


def _lists_classes(item: Item, bundle: Bundle, labels: list[Item]) -> bool:
    if item.array.dtype.kind not in "OSU" or not item.shape or item.array.problem:
        return False
    names = item.array.items()
    has_ids = any(own.array.dtype.kind in "iuf" and own is not item for own in labels)
    alone = sum(own.shape[:1] == item.shape[:1] for own in bundle.arrays.values()) == 1
    return has_ids and (alone or len(set(names)) == len(names))


def _picked(inventory: Inventory, found: list[Bundle], pins: Pins) -> list[Bundle]:
    """With only the arrays that --field names."""
    everything = list(dict.fromkeys(name for bundle in found for name in bundle.arrays))

    def chosen(bundle: Bundle) -> dict[str, Item]:
        known = {item.name: item for item in bundle.arrays.values()} | bundle.arrays
        return {
            name: known[own] for name in pins.arrays if (own := name if name in known else name.lstrip("/")) in known
        }

    found = [replace(bundle, arrays=chosen(bundle)) for bundle in found] if pins.arrays else found
    found = [bundle for bundle in found if bundle.arrays]
    if not found and pins.arrays:
        raise DatasetError(
            f"{inventory.tree.name}: --field names {pins.arrays[0]!r}, but the arrays are {listed(everything, 20)}."
        )
    if not found:
        raise DatasetError(f"{inventory.tree.name}: holds no arrays.")
    return found


def _samples(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], list[Item]]:
    """Beside splits or samples, a few loose arrays such as a mean image describe the whole."""
    sizes = [sum(item.array.size for item in bundle.arrays.values()) for bundle in found]
    usual, total = Counter(name for bundle in found for name in bundle.arrays), sum(sizes)
    samples, described = [], list[Item]()
    for bundle, size in zip(found, sizes, strict=True):
        odd = not bundle.split and all(usual[name] == 1 and not words.is_label(name) for name in bundle.arrays)
        if odd and len(found) > 1 and 10 * size <= total:
            described += bundle.arrays.values()
        else:
            samples.append(bundle)
    single = len(samples) == 1 and not any(item.shape for item in samples[0].arrays.values())
    for item in [*described, *(samples[0].arrays.values() if single else ())]:
        item.array.expect_readable()
    if single:
        raise DatasetError(
            f"{inventory.tree.name}: holds only single values ({listed(list(usual))}), and no array of samples."
        )
    if deep := [item.name for item in described if item.shape[1:] and not words.is_statistic(item.name)]:
        trail.warn(f"{listed(deep)} are unlike the samples in name and form, and were not taken for any")
    return in_splits(samples, trail), described


def in_splits(found: list[Bundle], trail: Trail) -> list[Bundle]:
    """Beside other splits, what names none is train. Beside train, it is not known what it is."""
    loose, named = [bundle for bundle in found if not bundle.split], {bundle.split for bundle in found} - {None}
    if not loose or not named:
        return found
    own = 0
    if named & {"train", "training"}:
        text = f"{loose[0].first.file!r} belongs to no split, but others do; any file can be named as SPLIT=PATH"
        own = 1 - trail.choose(Weight.ASK, text, "it is a split of its own", "it is part of train")
    name = re.sub(r"[\W_]+", "_", stem(loose[0].first.file.removesuffix("/data.mdb")).lower()) if own else "train"
    return [replace(bundle, split=bundle.split or name) for bundle in found]


def _expect_alike(found: list[Bundle]) -> None:
    """A few that lack a partner are bad samples. Bundles with nothing in common are no dataset."""
    firsts: dict[str | None, Bundle] = {}
    for bundle in found:
        first = firsts.setdefault(bundle.split, bundle)
        apart = len({item.file for own in (first, bundle) for item in own.arrays.values()}) > 2
        if bundle.arrays.keys() != first.arrays.keys() and not (apart or bundle.arrays.keys() & first.arrays.keys()):
            raise NoReadingError(
                f"{bundle.first.array.file}: {bundle.key!r} has the arrays {listed(list(bundle.arrays), 10)}, but "
                f"{first.key!r} has {listed(list(first.arrays), 10)}. Pick some with --field, or convert them apart."
            )


def _has_label_table(inventory: Inventory, pins: Pins) -> bool:
    names = (words.without_split(stem(path)) for path in inventory.paths("other") if suffix(path) in TABLE_SUFFIXES)
    return bool(pins.tables) or (
        pins.tables is None and any(words.is_label(n) and not words.is_class_names(n) for n in names)
    )


def _with_labels(
    found: list[Bundle], axis: int | None, tabled: bool, pins: Pins, trail: Trail
) -> tuple[list[Bundle], Rule]:
    """From an attribute that all have, or the names of folders, groups or files."""
    for name in filter(words.is_label, found[0].attributes) if axis is None else ():
        if all(np.size(bundle.attributes.get(name, ())) == 1 for bundle in found if bundle.split == found[0].split):
            trail.because(f"the attribute {name!r} is the label")
            return found, Rule(columns={"label": f"@{name}"})
    # Beside a label table, folders are as likely to be buckets of files as classes.
    labels = None if tabled else _of_folders(found, trail) if axis is None else of_stacks(found, pins, trail)
    return [replace(bundle, label=own) for bundle, own in zip(found, labels, strict=True)] if labels else found, Rule()


def _folder(bundle: Bundle) -> str:
    """Its first folder, other than one that is there to name its split, as `singlecoil_train` is."""
    parts = (
        p
        for p in bundle.folder.split("/")
        if p.lower() not in SPLITS and not (bundle.split and words.split_in(p) == bundle.split)
    )
    return next(parts, "")


def _of_folders(found: list[Bundle], trail: Trail) -> list[str | None] | None:
    bare = {bundle.split for bundle in found if not _folder(bundle)}
    labels = [None if bundle.split in bare else _folder(bundle) for bundle in found]
    known = sorted(set(filter(None, labels)))
    if not 1 < len(known) < sum(map(bool, labels)):
        return None
    trail.because(f"the folders or groups {listed(known)} are classes")
    return labels


def of_stacks(found: list[Bundle], pins: Pins, trail: Trail) -> list[str | None] | None:
    if pins.tables == () or any(len(bundle.arrays.keys() - {"key"}) > 1 for bundle in found):
        return None
    for names in (list(map(_folder, found)), [leaf(bundle.key) for bundle in found]):
        if labels := classes.of_stacks(names, [bundle.split for bundle in found]):
            text = f"the stacks are named {listed(sorted(set(filter(None, labels))))}"
            if not trail.choose(Weight.OFFER, text, "those are classes", "there are no classes"):
                trail.because(f"{text}, which were taken for classes")
                return labels
    return None
