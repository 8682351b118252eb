"""A small file beside each sample: its boxes, its caption, its label, or an array."""

import re
from collections import Counter, defaultdict
from contextlib import suppress

from convert.sources.guess.pairs import Family, Homes, Pair, aligned
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.sources.patterns import escape
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Rule
from convert.sources.tables import annotations
from convert.sources.tables.class_lists import read_class_names
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import as_key, join, leaf, stem, suffix
from readers.errors import DatasetError
from readers.text import listed

_SUFFIXES = (".txt", ".xml", ".json", ".npy", "")
_SAMPLED = 12


def find(
    inventory: Inventory, samples: Folders, pins: Pins, trail: Trail
) -> tuple[list[tuple[Pair, Rule]], dict[str, FieldSpec]]:
    homes, found = Homes(samples), list[tuple[Pair, Rule]]()
    for family in _families(inventory):
        near = [family.folder] if family.folder in samples else homes.nearest(family, homes.of(family))
        own = [aligned(homes.family(home), family) for home in near if not homes.overlap(near)]
        own = [pair for pair in own if pair.shared and 2 * pair.shared >= min(len(family.names), len(pair.home.names))]
        # A lone file's name can be trimmed to fit nearly anything.
        own = [pair for pair in own if len(pair.home.names) > 1 or not pair.home.prefix + pair.home.ending]
        if own and (rule := _rule(inventory, own, pins)):
            found += [(pair, rule) for pair in own]
    found = _agreed(found, samples, trail)
    for text in dict.fromkeys(
        f"{rule.format or 'text'} files" for _, rule in found if rule.kind == "text" or rule.format
    ):
        trail.because(f"{text} go with the samples by name")
    numbered = any((rule.format or "").startswith("yolo") for _, rule in found)
    return found, {"box_labels": FieldSpec(kind="label", classes=class_list(inventory) if numbered else None)} if any(
        map(_has_boxes, (r for _, r in found))
    ) else {}


def paths(found: list[tuple[Pair, Rule]]) -> set[str]:
    return {join(pair.partner.folder, name) for pair, _ in found for name in pair.partner.names}


def _has_boxes(rule: Rule) -> bool:
    return rule.format in annotations.FORMATS and bool(annotations.FORMATS[rule.format].boxes)


def _families(inventory: Inventory) -> list[Family]:
    groups = defaultdict(list)
    for folder, names in [*inventory.files["other"].items(), *inventory.files["npy"].items()]:
        for name in names:
            listing = words.is_class_names(stem(name)) or words.has(stem(name), words.DOCUMENTS)
            if (
                (suffix(name) in _SUFFIXES or suffix(name)[1:].isdigit())
                and not listing
                and stem(name).lower() not in ("train", "val", "valid", "test")
            ):
                groups[folder, suffix(name)].append(name)
    return [Family(folder, tuple(names)) for (folder, _), names in groups.items()]


def _rule(inventory: Inventory, own: list[Pair], pins: Pins) -> Rule | None:
    family = own[0].partner
    few = [join(family.folder, name) for name in family.names[:: len(family.names) // _SAMPLED + 1]]
    if suffix(few[0]) == ".npy":
        is_mask = any(map(words.is_mask, own[0].words))
        return Rule(field="mask" if is_mask else "_".join(own[0].words) or "array")
    contents = [inventory.blob(path).read() for path in few]
    formats = Counter(
        annotations.recognise(path, data) for path, data in zip(few, contents, strict=True) if data.strip()
    )
    known = [name for name in formats if name and annotations.FORMATS[name].per_picture]
    if known and pins.tables != ():
        form = max(known, key=lambda name: (bool(annotations.FORMATS[name].boxes), name == "yolo_pose", formats[name]))
        return Rule(table="*", format=form, columns=None if annotations.FORMATS[form].boxes else {"label": "label"})
    if suffix(few[0]) == ".txt":
        return _text_rule(own, contents)
    return _nested_label(inventory, few[0]) if pins.tables is None else None


def _text_rule(own: list[Pair], contents: list[bytes]) -> Rule | None:
    beside = own[0].partner.folder == own[0].home.folder
    if not beside and not any(data.strip() for data in contents):
        return Rule(table="*", format="yolo")
    worded = any(re.search(rb"[^-+.,\d\s]", data) for data in contents)
    most = 2 * sum(pair.shared for pair in own) >= sum(len(pair.home.names) for pair in own)
    return Rule(field="text", kind="text", extra="ignore") if most and (beside or worded) else None


def _nested_label(inventory: Inventory, path: str) -> Rule | None:
    rule = Rule(table="*", format="record")
    with suppress(TableError):
        names = [
            name
            for name, cells in inventory.table(path, rule).columns.items()
            if words.is_label_column(name.rpartition(".")[2]) and not re.match(r"[\[{]|$", cells[0])
        ]
        return Rule(table="*", format="record", columns={"label": names[0]}) if names else None
    return None


def _agreed(found: list[tuple[Pair, Rule]], samples: Folders, trail: Trail) -> list[tuple[Pair, Rule]]:
    """One format of boxes for all, and what is to become of samples without a file and files without a sample."""
    formats = [name for name, _ in Counter(rule.format for _, rule in found if _has_boxes(rule)).most_common()]
    if not formats:
        return found
    families = list(dict.fromkeys(str(name).partition("_")[0] for name in formats))
    text = f"there are boxes in the formats {listed(families)}"
    chosen = families[
        trail.choose(Weight.OFFER, text, *(f"the {name} files are used" for name in families)) if families[1:] else 0
    ]
    form = next(name for name in formats if str(name).startswith(chosen))
    boxed = [pair for pair, rule in found if _has_boxes(rule) and str(rule.format).startswith(chosen)]
    lacking = sum(len(pair.home.ids - pair.partner.ids) for pair in boxed)
    # YOLO leaves out the file of a picture with no object.
    weight = Weight.OFFER if chosen == "yolo" else Weight.WARN
    drop = lacking and trail.choose(
        weight, f"{lacking:,} of the pictures have no file of boxes", "they have no objects", "they are left out"
    )
    left_over = {pair.partner: set(pair.partner.ids) for pair in boxed}
    for pair in boxed:
        left_over[pair.partner] -= pair.home.ids
    rule = Rule(
        table="*",
        format=form,
        missing="drop" if drop else "empty",
        extra="error" if any(left_over.values()) else "ignore",
    )
    return [(pair, rule) for pair in boxed] + [(pair, own) for pair, own in found if not _has_boxes(own)]


def class_list(inventory: Inventory, least: int = 0) -> str | None:
    """A pattern for the file that names the classes by id, if one has more than `least`."""
    for path in inventory.paths("other"):
        named = (
            words.is_class_names(stem(path))
            or stem(path).lower() in ("names", "labels")
            or "names" in words.of(stem(path))
        )
        if (
            (named and suffix(path) == ".txt")
            or suffix(path) in (".names", ".yaml", ".yml", ".pbtxt")
            or leaf(path) == "notes.json"
        ):
            with suppress(DatasetError):
                plain = suffix(path) in (".txt", ".names") or annotations.class_names(path, inventory.blob(path).read())
                if plain and len(read_class_names(inventory.blob(path), inventory.encoding)) > least:
                    return escape(as_key(path))
    return None
