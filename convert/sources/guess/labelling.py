"""The labels of arrays that have none beside them, and the names of their classes."""

from dataclasses import replace

import numpy as np

from convert.sources.guess import classes
from convert.sources.guess.bundles import Bundle, Item, all_items
from convert.sources.guess.claims import generalise, loosely
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.ledger import TABLE_SUFFIXES
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Rule
from convert.sources.tables.table import cell_of
from convert.values import words
from convert.values.columns import InMemory
from convert.values.names import SPLITS, leaf, stem, suffix
from readers.errors import DatasetError
from readers.text import listed


def class_lists(found: list[Bundle], pins: Pins) -> set[str]:
    """The paths of the arrays that name the classes, as `list_classes` does."""
    labels = [item for bundle in found for name, item in bundle.arrays.items() if words.is_label(name)]
    paths = set()
    for bundle in found:
        for name, item in bundle.arrays.items():
            if name not in pins.arrays and words.is_class_names(name) and _lists_classes(item, bundle, labels):
                paths.add(item.path)
    return paths


def _lists_classes(item: Item, bundle: Bundle, labels: list[Item]) -> bool:
    if item.array.dtype.kind not in "OSU" or not item.shape or item.array.problem:
        return False
    names = item.array.items()
    has_ids = any(own.array.dtype.kind in "iuf" and own is not item for own in labels)
    alone = sum(own.shape[:1] == item.shape[:1] for own in bundle.arrays.values()) == 1
    return has_ids and (alone or len(set(names)) == len(names))


def class_names(
    inventory: Inventory, paths: list[str], lists: set[str], found: list[Bundle]
) -> str | tuple[str, ...] | None:
    """The label's `classes`: a pattern for the arrays `lists`, or else what an attribute states."""
    stated = set()
    for container in inventory.containers(paths):
        for attributes in container.attributes.values():
            for name, value in attributes.items():
                if words.is_class_names(name) and np.ndim(value) == 1 and np.asarray(value).dtype.kind in "OSU":
                    stated.add(tuple(map(cell_of, np.ravel(value).tolist())))
    if len(stated) > 1:
        raise DatasetError(
            f"{inventory.tree.name}: its files name their classes differently: {listed(min(stated))} and "
            f"{listed(max(stated))}. Convert them apart."
        )
    if not lists:
        return next(iter(stated), None)
    others = [("array", item.path) for item in all_items(found) if item.path not in lists]
    return generalise([loosely(path, "attributes", "array") for path in sorted(lists)], others).attributes[0]


def has_label_table(inventory: Inventory, pins: Pins) -> bool:
    if pins.tables is not None:
        return bool(pins.tables)
    names = (words.without_split(stem(path)) for path in inventory.paths("other") if suffix(path) in TABLE_SUFFIXES)
    return any(words.is_label(name) and not words.is_class_names(name) for name in names)


def from_attribute(found: list[Bundle], trail: Trail) -> Rule | None:
    """The rule that takes the label from an attribute, if every sample of the first split has one."""
    first_split = [bundle for bundle in found if bundle.split == found[0].split]
    for name in filter(words.is_label, found[0].attributes):
        if all(np.size(bundle.attributes.get(name, ())) == 1 for bundle in first_split):
            trail.because(f"the attribute {name!r} is the label")
            return Rule(columns={"label": f"@{name}"})
    return None


def by_folder(found: list[Bundle], trail: Trail) -> list[Bundle]:
    """Single samples in folders or groups that are classes. A split with samples outside them goes without."""
    bare = {bundle.split for bundle in found if not _folder(bundle)}
    labels = [None if bundle.split in bare else _folder(bundle) for bundle in found]
    known = sorted(set(filter(None, labels)))
    if len(known) < 2:
        return found
    if len(known) == sum(map(bool, labels)):
        text = f"the folders or groups {listed(known)} hold one sample each"
        weight = Weight.WARN if all(map(words.could_be_class, known)) and len(found[0].arrays) == 1 else Weight.OFFER
        if not trail.choose(weight, text, "they are not classes", "they are classes"):
            return found
    trail.because(f"the folders or groups {listed(known)} are classes")
    return _labelled(found, labels)


def in_names(found: list[Bundle], pins: Pins, trail: Trail) -> dict[str, FieldSpec]:
    """The class in names such as `blues_3.npy`, for lone arrays that nothing else labels."""
    if pins.label_regex or pins.tables is not None or any(own.label or len(own.arrays) > 1 for own in found):
        return {}
    names = [f"{bundle.key}.npy" for bundle in found if bundle.split == found[0].split]
    pattern = classes.in_names(InMemory(names), trail)
    # An array's key has no extension.
    return {"label": FieldSpec(source="key", regex=pattern.replace(r"\.\w+$", "$"))} if pattern else {}


def by_stack(found: list[Bundle], trail: Trail) -> list[Bundle]:
    """Stacks of one class each, in folders or by name: `cat/a.npy`, or `cat.h5` beside `dog.h5`."""
    if any(len(bundle.arrays.keys() - {"key"}) > 1 for bundle in found):
        return found
    return _as_classes(found, list(map(_folder, found)), trail) or by_name(found, trail)


def by_name(found: list[Bundle], trail: Trail) -> list[Bundle]:
    return _as_classes(found, [leaf(bundle.key) for bundle in found], trail) or found


def _as_classes(found: list[Bundle], names: list[str], trail: Trail) -> list[Bundle] | None:
    labels = classes.of_stacks(names, [bundle.split for bundle in found])
    if not labels:
        return None
    text = f"the stacks are named {listed(sorted(set(filter(None, labels))))}"
    if trail.choose(Weight.OFFER, text, "those are classes", "there are no classes"):
        return None
    trail.because(f"{text}, which were taken for classes")
    return _labelled(found, labels)


def _labelled(found: list[Bundle], labels: list[str | None]) -> list[Bundle]:
    return [replace(bundle, label=label) for bundle, label in zip(found, labels, strict=True)]


def _folder(bundle: Bundle) -> str:
    """Its first folder, other than one that is there to name its split, as `singlecoil_train` is."""
    for name in bundle.folder.split("/"):
        if name.lower() not in SPLITS and not (bundle.split and words.split_in(name) == bundle.split):
            return name
    return ""
