"""Sources with a file for each sample: pictures or volumes in folders, with their partners."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from convert.sources.guess import layout, likeness, pairs, sidecars
from convert.sources.guess.claims import DEEPER, Claim, Hole, Piece, generalise, literal, marked, merged
from convert.sources.guess.layout import Place
from convert.sources.guess.pairs import Family, Pair
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Folders, Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Recipe, Rule
from convert.values.names import as_key, join, suffix
from readers.text import listed

_GEOMETRY = {"spacing": "@spacing", "affine": "@affine"}


def read_files(inventory: Inventory, files: Folders, sort: str, pins: Pins, trail: Trail) -> Recipe:
    """`sort` is picture, or array for volumes."""
    files, ignored = likeness.without_extras(inventory, files, sort, trail)
    empty, forced = layout.empty_folders(inventory.tree.folders), dict[str, bool]()
    samples, found = pairs.find(files, sort == "array", only_masks="/" in (pins.label_regex or ""))
    places = layout.places(samples, empty, bool(found) or sort == "array", pins, trail)
    if not pins.label_regex and (forced := likeness.partner_folders(inventory, samples, places, sort, trail)):
        samples, found = pairs.find(files, sort == "array", forced)
        found = [pairs.with_kind(pair, forced) for pair in found]
        places = layout.places(samples, empty, True, pins, trail)
    joins = list(_partner_rules(found, samples, places, sort, trail))
    beside, specs = sidecars.find(inventory, samples, pins, trail)
    joins = [own for own in beside if own[1].table] + joins + [own for own in beside if not own[1].table]
    rule = Rule(field="image", columns=dict(_GEOMETRY) if sort == "array" else None)
    claims = list(_Speller(samples, places, [pair for pair, _ in joins]).claims(rule, joins, sort))
    others = (
        [("file", path) for path in inventory.paths("other") if path not in sidecars.paths(beside)] if beside else []
    )
    names = {place.split: place.split_name for place in places.values() if place.split != place.split_name}
    specs |= _labels(samples, places, pins, trail)
    rest = Recipe(map={"split": {as_key(str(k)): as_key(str(v)) for k, v in names.items()}}, fields=specs)
    order = Recipe(order="folders" if sort == "array" else None)
    return merged(generalise(claims + ignored, others), rest, order)


def _labels(samples: Folders, places: dict[str, Place], pins: Pins, trail: Trail) -> dict[str, FieldSpec]:
    if pins.label_regex:
        return {}
    names = layout.class_names(places, samples, trail)
    return {"label": FieldSpec(classes=tuple(map(as_key, names)))} if names else {}


def _partner_rules(
    found: list[Pair], samples: Folders, places: dict[str, Place], sort: str, trail: Trail
) -> Iterator[tuple[Pair, Rule]]:
    names = pairs.field_names(found)
    homes, several = {pair.home.folder for pair in found}, {n for n, p in zip(names, found, strict=True) if p.many}
    reached = {places[home].split for home in homes}
    # Flawless parts have no masks, where the flawed have.
    bare = [
        f for f in samples if f not in homes and places[f].label and places[f].split in reached and sort == "picture"
    ]
    if bare and any(pair.is_mask for pair in found):
        trail.because(f"{listed(bare)} have no masks, so theirs are empty")
    for name in dict.fromkeys(names):
        trail.because(
            f"files such as {found[names.index(name)].partner.path!r} go with the samples by name, as {name!r}"
        )
    for pair, name in zip(found, names, strict=True):
        rule = Rule(
            field=name,
            kind="mask" if (pair.is_mask and name != "mask") or (pair.is_mask and sort == "array") else None,
            many=name in several,
        )
        yield pair, replace(rule, missing="empty") if bare and pair.is_mask else rule
        if name in several and pair.partner.lone:
            yield pair, replace(rule, field="instances", kind="mask", many="numbered")


class _Speller:
    """Spells each folder as a pattern, so that samples and partners have the same placeholders."""

    def __init__(self, samples: Folders, places: dict[str, Place], found: list[Pair]) -> None:
        self._samples, self._places = samples, places
        self._homes = {pair.home.folder: pair.home for pair in reversed(found)}
        self._homes |= {pair.home.folder: pair.home for pair in found if pair.home.prefix or pair.home.ending}
        self._partners: dict[Family, list[str]] = defaultdict(list)
        for pair in found:
            self._partners[pair.partner].append(pair.home.folder)
        levels: dict[int, set[str]] = defaultdict(set)
        for folder in self._homes:
            for level, name in enumerate(folder.split("/")):
                levels[level].add(name)
        self._varied = {level for level, names in levels.items() if len(names) > 1}

    def claims(self, rule: Rule, joins: list[tuple[Pair, Rule]], sort: str) -> Iterator[Claim]:
        for folder, names in self._samples.items():
            if home := self._homes.get(folder):
                pieces = (*self._own(folder), *_name(home, False))
            else:
                pieces = (*_trimmed(self._own(folder)), "*")
            yield Claim(join(folder, names[0]), pieces, "samples", rule, sort)
        for pair, own in joins:
            yield self._partner_claim(pair, own, sort)

    def _own(self, folder: str) -> list[Piece]:
        place, pieces = self._places[folder], _holes(folder)
        for name, value in (("split", place.split), ("label", place.label), ("group", place.group)):
            pieces = _named(pieces, name, value) if value else pieces
        if folder not in self._homes:
            return pieces
        return [
            Hole(f"folder{at // 2 + 1}", p.value)
            if isinstance(p, Hole) and not p.name and at // 2 in self._varied
            else p
            for at, p in enumerate(pieces)
        ]

    def _partner_claim(self, pair: Pair, rule: Rule, sort: str) -> Claim:
        """With the placeholders of its samples' folder, as far as its own path has their values."""
        partner, homes = pair.partner, self._partners[pair.partner]
        holes = [hole for hole in self._own(homes[0]) if isinstance(hole, Hole) and hole.name]
        holes = [hole for hole in holes if all(hole in self._own(home) for home in homes[1:])]
        pieces = _holes(partner.folder)
        for hole in holes:
            pieces = _named(pieces, *hole)
        if any(hole.name == "split" and hole not in pieces for hole in holes):
            rule = replace(rule, split=self._places[homes[0]].split_name)
        own_sort = "file" if rule.table or rule.kind == "text" else "array" if suffix(partner.path) == ".npy" else sort
        name = _name(partner, pair.many, own_sort != sort)
        return Claim(partner.path, (*pieces, *name), "join", rule, own_sort)


def _holes(folder: str) -> list[Piece]:
    return [piece for name in folder.split("/") if name for piece in (Hole("", name), "/")]


def _named(pieces: list[Piece], name: str, value: str) -> list[Piece]:
    """A whole folder, or a run of them, or else a part of a folder's name."""
    run = _holes(value)[:-1]
    for at in range(len(pieces)):
        if pieces[at : at + len(run)] == run:
            return [*pieces[:at], Hole(name, value), *pieces[at + len(run) :]]
    return marked(pieces, name, value) or pieces


def _trimmed(pieces: list[Piece]) -> list[Piece]:
    """The folders below a class are any folders."""
    last = max((at for at, piece in enumerate(pieces) if isinstance(piece, Hole) and piece.name), default=None)
    if last is None or not any(isinstance(piece, Hole) and piece.name in ("label", "group") for piece in pieces):
        return pieces
    end = pieces.index("/", last) + 1
    return [*pieces[:end], Hole(DEEPER, "".join(p if isinstance(p, str) else p.value for p in pieces[end:]))]


def _name(family: Family, many: bool, own_suffix: bool = False) -> Collection[str]:
    extension = literal(family.names[0][len(family.names[0]) - len(suffix(family.names[0])) :]) if own_suffix else ".*"
    if family.lone:
        return [literal(family.prefix) + extension if family.prefix else "*"]
    return [f"{literal(family.prefix)}{{id}}{literal(family.ending)}{'*' if many else ''}{extension}"]
