"""A file beside each sample: its boxes, its caption, its label, its arrays, or the mask of a scan."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from convert.sources.containers.stored import Stored
from convert.sources.guess import marks, objects
from convert.sources.guess.claims import Claim, literal
from convert.sources.guess.families import Family, Homes, Joins, Pair, aligned, spread
from convert.sources.guess.likeness import are_all_masks
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.sources.patterns import escape
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Rule
from convert.sources.tables import annotations
from convert.sources.tables.class_lists import read_class_names
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.conversions import as_text
from convert.values.names import as_key, join, leaf, stem, suffix
from readers.errors import DatasetError
from readers.text import listed

_ARRAYS = ("npy", "npz", "hdf5", "matlab")
_EACH_ARRAY = Rule()
_SAMPLED = 12


@dataclass(frozen=True)
class Sidecars:
    """`tables` and `others` are joined. `spare` hold the same boxes in another format."""

    tables: Joins
    others: Joins
    spare: list[Family]
    specs: dict[str, FieldSpec]

    @property
    def ignored(self) -> list[Claim]:
        patterns = [join(literal(own.folder), f"*{literal(own.path[own.path.rfind('.') :])}") for own in self.spare]
        return [Claim(own.path, (text,), "ignore", sort="file") for own, text in zip(self.spare, patterns, strict=True)]

    def unrelated(self, inventory: Inventory) -> list[tuple[str, str]]:
        """The sort and path of each other file, which no pattern for these, nor any `ignore`, may take."""
        families = {pair.partner for pair, _ in self.tables + self.others}
        taken = {join(family.folder, name) for family in (*families, *self.spare) for name in family.names}
        return [("file", path) for path in inventory.types if path not in taken]


def find(inventory: Inventory, samples: Folders, volumes: bool, pins: Pins, trail: Trail) -> Sidecars:
    found = _without_patchy_arrays(_candidates(inventory, samples, volumes, pins), samples)
    found, own_format = objects.beside(inventory, found, trail)
    used = _named_apart(_with_one_format(found, trail))
    for form, pair in {rule.format or rule.kind: pair for pair, rule in reversed(used)}.items():
        trail.because(
            f"{form or suffix(pair.partner.path)[1:]} files such as {pair.partner.path!r} go with the samples by name"
        )
    spare = {pair.partner for pair, _ in found} - {pair.partner for pair, _ in used}
    tables, others = [own for own in used if own[1].table], [own for own in used if not own[1].table]
    return Sidecars(tables, others, sorted(spare, key=lambda own: own.path), _specs(inventory, tables) | own_format)


def _specs(inventory: Inventory, tables: Joins) -> dict[str, FieldSpec]:
    form = next((str(rule.format) for _, rule in tables if _has_boxes(rule)), None)
    classes = class_list(inventory) if form and form.startswith("yolo") else None
    return {"box_labels": FieldSpec(kind="label", classes=classes)} if form else {}


def _has_boxes(rule: Rule) -> bool:
    return rule.format in annotations.FORMATS and bool(annotations.FORMATS[rule.format].boxes)


def _candidates(inventory: Inventory, samples: Folders, volumes: bool, pins: Pins) -> Joins:
    homes, found = Homes(samples), Joins()
    for folder, names in inventory.files["picture"].items() if volumes and are_all_masks(inventory) else ():
        found += [(pair, Rule(field="mask")) for pair in _pairs(Family(folder, tuple(names)), homes, samples)]
    for family in _families(inventory):
        if (own := _pairs(family, homes, samples)) and (rule := _rule(inventory, own, pins)):
            found += [(pair, rule) for pair in own]
    return found


def _without_patchy_arrays(found: Joins, samples: Folders) -> Joins:
    """A class folder without arrays would stop the conversion, where a test split may go without."""
    bare = samples.keys() - {pair.home.folder for pair, rule in found if rule == _EACH_ARRAY}
    if any(words.split_in(folder) not in ("test", "testing") for folder in bare):
        return [own for own in found if own[1] != _EACH_ARRAY]
    return found


def _families(inventory: Inventory) -> list[Family]:
    groups = defaultdict(list)
    for folder, names in (item for kind in ("other", *_ARRAYS) for item in inventory.files[kind].items()):
        for name in names:
            if not _is_about_all(stem(name)):
                groups[folder, suffix(name)].append(name)
    return [own for (folder, _), names in groups.items() for own in marks.families(folder, _series(names))]


def _series(names: list[str]) -> list[str]:
    """Without a `meta.json` among `record_1.json` and its like."""
    numbered = [name for name in names if re.search(r"\d", stem(name))]
    is_series = len(numbered) > 4 * (len(names) - len(numbered)) and len({re.sub(r"\d", "", n) for n in numbered}) == 1
    return numbered if is_series else names


def _is_about_all(name: str) -> bool:
    is_list = name.lower() in ("train", "val", "valid", "test", "trainval", "labels")
    return is_list or words.is_class_names(name) or words.is_document(name)


def _pairs(family: Family, homes: Homes, samples: Folders) -> list[Pair]:
    near = [family.folder] if family.folder in samples else homes.nearest(family, homes.of(family))
    return [] if homes.overlap(near) else list(filter(_fits, (aligned(homes.family(home), family) for home in near)))


def _fits(pair: Pair) -> bool:
    # A lone file's name can be trimmed to fit nearly anything.
    is_forced = len(pair.home.names) == 1 and bool(pair.home.prefix + pair.home.ending)
    return not is_forced and 2 * pair.shared >= min(len(pair.partner.names), len(pair.home.names))


def _rule(inventory: Inventory, own: list[Pair], pins: Pins) -> Rule | None:
    family = own[0].partner
    if suffix(family.path) == ".npy":
        return Rule(field=_array_name(own[0]))
    few = [join(family.folder, name) for name in spread(family.names, _SAMPLED)]
    if suffix(family.path) not in (".txt", ".xml", ".json") and not _is_for_each(inventory, own, few):
        return None
    if inventory.types[family.path] in _ARRAYS:
        return _arrays_rule(inventory, own[0], few)
    contents = {path: inventory.content(path) for path in few}
    if pins.tables != () and (form := _format(contents)):
        return Rule(table="*", format=form, columns=None if annotations.FORMATS[form].boxes else {"label": "label"})
    if suffix(family.path) not in (".xml", ".json"):
        return _text_rule(own, [data.strip() for data in contents.values()], pins)
    return objects.as_record(inventory, own[0], few) if pins.tables is None else None


def _is_for_each(inventory: Inventory, own: list[Pair], few: list[str]) -> bool:
    """A file of any other type is a sample's only if several have one, and it holds arrays or is small."""
    fits = (inventory.types[path] in _ARRAYS or inventory.blob(path).size < 1 << 20 for path in few)
    return sum(pair.shared for pair in own) > 1 and all(fits)


def _arrays_rule(inventory: Inventory, pair: Pair, few: list[str]) -> Rule | None:
    """Each array of the file is a field, if all samples have the same ones."""
    with suppress(DatasetError):
        held = [container.arrays for container in inventory.containers(few)]
        names = {frozenset(array.path for array in own) for own in held}
        is_sound = all(_could_be_field(array) for own in held for array in own)
        if len(names) == 1 and all(held) and is_sound and pair.shared == len(pair.home.ids):
            return _EACH_ARRAY
    return None


def _could_be_field(array: Stored) -> bool:
    is_column = array.field is not None and array.shape != (1,)
    return not (array.problem or is_column or array.path in ("image", "key"))


def _array_name(pair: Pair) -> str:
    if any(map(words.is_mask, pair.words)):
        return "mask"
    said = [word for word in pair.words if word not in ("image", "key")]
    # Where the pictures are the masks, the arrays are what they mark.
    is_marked = words.has(f"{pair.home.folder} {pair.home.ending}", words.MASKS) and words.is_data(" ".join(pair.words))
    return "image" if is_marked else "_".join(said) or "array"


def _format(contents: dict[str, bytes]) -> str | None:
    """The one that says most, since a file without objects fits several."""
    counts = Counter(annotations.recognise(path, data) for path, data in contents.items() if data.strip())
    known = {name: annotations.FORMATS[name] for name in counts if name and annotations.FORMATS[name].per_picture}
    return max(known, key=lambda name: (bool(known[name].boxes), name == "yolo_pose", counts[name]), default=None)


def _text_rule(own: list[Pair], contents: list[bytes], pins: Pins) -> Rule | None:
    """Text of no known format is kept as it is, rather than lost."""
    family = own[0].partner
    beside = family.folder == own[0].home.folder and suffix(family.path) == ".txt"
    if not beside and not any(contents):
        return Rule(table="*", format="yolo") if suffix(family.path) == ".txt" else None
    if 2 * sum(pair.shared for pair in own) < sum(len(pair.home.names) for pair in own):
        return None
    if beside:
        return Rule(field="text", kind="text", extra="ignore")
    return None if pins.tables == () else _label_or_text(contents)


def _label_or_text(contents: list[bytes]) -> Rule | None:
    is_text = all(isinstance(as_text(data), str) and b"\0" not in data for data in contents)
    if len(contents) < 2 or not is_text:
        return None
    is_class = len(set(contents)) < len(contents) and all(re.fullmatch(rb"[\w-]{1,40}", data) for data in contents)
    return Rule(field="label", kind="label") if is_class else Rule(field="text", kind="text", extra="ignore")


def _named_apart(found: Joins) -> Joins:
    """Where a sample has several files of text, each is called after its folder or extension."""
    counts = Counter(pair.home.folder for pair, rule in found if rule.field == "text")
    if max(counts.values(), default=0) < 2:
        return found
    named = []
    for pair, rule in found:
        said = "_".join(pair.words) or suffix(pair.partner.path)[1:].removesuffix("txt")
        named.append((pair, replace(rule, field=f"text_{said}") if rule.field == "text" and said else rule))
    return named


def _with_one_format(found: Joins, trail: Trail) -> Joins:
    """Boxes are often exported in several formats."""
    formats: dict[str, str] = {}  # the commonest of each family, as yolo_pose is of yolo
    for name, _ in Counter(str(rule.format) for _, rule in found if _has_boxes(rule)).most_common():
        formats.setdefault(name.partition("_")[0], name)
    if not formats:
        return found
    family, *others = families = list(formats)
    if others:
        answers = (f"the {name} files are used" for name in families)
        family = families[trail.choose(Weight.OFFER, f"there are boxes in the formats {listed(families)}", *answers)]
    boxed = [pair for pair, rule in found if _has_boxes(rule) and str(rule.format).startswith(family)]
    rule = _box_rule(boxed, formats[family], trail)
    return [(pair, rule) for pair in boxed] + [own for own in found if not _has_boxes(own[1])]


def _box_rule(boxed: list[Pair], form: str, trail: Trail) -> Rule:
    """With what is to become of samples without a file, and of files without a sample."""
    lacking = sum(len(pair.home.ids) - pair.shared for pair in boxed)
    text = f"{lacking:,} of the pictures have no file of boxes"
    # YOLO leaves out the file of a picture with no object.
    weight = Weight.OFFER if form.startswith("yolo") else Weight.WARN
    drop = lacking and trail.choose(weight, text, "they have no objects", "they are left out")
    left_over = {pair.partner: set(pair.partner.ids) for pair in boxed}
    for pair in boxed:
        left_over[pair.partner] -= pair.home.ids.keys()
    rule = Rule(table="*", format=form, missing="drop" if drop else "empty")
    return rule if any(left_over.values()) else replace(rule, extra="ignore")


def class_list(inventory: Inventory, least: int = 0) -> str | None:
    """A pattern for the file that names the classes by id, if one has more than `least`."""
    for path in filter(_may_list_classes, inventory.paths("other")):
        try:
            plain = suffix(path) in (".txt", ".names") or annotations.class_names(path, inventory.content(path))
        except TableError as error:
            raise DatasetError(
                f"{inventory.tree.shown(path)}: {error}. Mend it, or move it out of the source."
            ) from None
        with suppress(DatasetError):
            if plain and len(read_class_names(inventory.blob(path), inventory.encoding)) > least:
                return escape(as_key(path))
    return None


def _may_list_classes(path: str) -> bool:
    if suffix(path) != ".txt":
        return suffix(path) in (".names", ".yaml", ".yml", ".pbtxt") or leaf(path) == "notes.json"
    name = stem(path)
    return words.is_class_names(name) or name.lower() == "labels" or "names" in words.of(name)
