"""Sources with a file for each sample: pictures or volumes in folders, with their partners."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from msgspec.structs import replace as edited

from convert.sources.guess import extras, layout, pairs, sidecars, splits
from convert.sources.guess.claims import generalise, merged
from convert.sources.guess.families import Family, Joins, Pair, spelled_for
from convert.sources.guess.folder_patterns import Speller
from convert.sources.guess.keys import is_picture
from convert.sources.guess.layout import Place
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import Recipe, Rule
from convert.values import words
from convert.values.names import join, stem
from readers.text import listed


def read_files(inventory: Inventory, files: Folders, sort: str, pins: Pins, trail: Trail) -> Recipe:
    """`sort` is picture, or array for volumes."""
    volumes = sort == "array"
    files, ignored = extras.without(inventory, files, sort, pins, trail)
    samples, found = pairs.find(inventory, files, volumes, pins, trail)
    beside = sidecars.find(inventory, samples, volumes, pins, trail)
    # Volumes come in a folder for each subject, where there are many folders of a few files.
    has_masks = any(is_picture(pair.partner.path) for pair, _ in beside.others)
    by_subject = bool(found) or (volumes and (has_masks or len(samples) ** 2 > sum(map(len, samples.values()))))
    places = layout.places(samples, layout.empty_folders(inventory.tree.folders), by_subject, pins, trail)
    joins = _with_one_spelling(
        [*beside.tables, *_partner_rules(found, samples, places, volumes, trail), *beside.others]
    )
    is_divided = bool(pins.label_regex) or any(place.split for place in places.values())
    naming, split_names = splits.in_file_names(() if is_divided else _ids(samples, joins), trail)
    claims = Speller(samples, places, joins, naming).claims(_sample_rule(places, joins, volumes), sort)
    rules = generalise([*claims, *ignored, *beside.ignored], beside.unrelated(inventory))
    rest = Recipe(order="folders" if volumes else None, map={"split": split_names}, fields=beside.specs)
    return merged(rules, rest, layout.names(places, samples, pins, trail))


def _ids(samples: Folders, joins: Joins) -> Iterator[str]:
    homes = {pair.home.folder: pair.home for pair, _ in joins}
    for folder, names in samples.items():
        yield from homes[folder].ids if folder in homes else map(stem, names)


def _sample_rule(places: dict[str, Place], joins: Joins, volumes: bool) -> Rule:
    columns = {"spacing": "@spacing", "affine": "@affine"} if volumes else {}
    if any(place.group and place.label for place in places.values()):
        columns["group"] = "group"
    are_masks = any(rule.field == "image" for _, rule in joins)
    return Rule(field="mask" if are_masks else "image", columns=dict(columns) or None)


def _with_one_spelling(joins: Joins) -> Joins:
    """A folder of samples has one pattern, so all its partners must take the same part of a name for the id."""
    members = defaultdict(list)
    for pair, _ in joins:
        members[pair.home.folder].append(pair)
    homes = {folder: _best_spelling(own) for folder, own in members.items()}
    return [(_spelled_for(homes[pair.home.folder], pair), rule) for pair, rule in joins]


def _best_spelling(own: list[Pair]) -> Family:
    spellings = dict.fromkeys(pair.home for pair in own)
    if len(spellings) == 1:
        return own[0].home
    return max(spellings, key=lambda home: sum(_spelled_for(home, pair).shared for pair in own))


def _spelled_for(home: Family, pair: Pair) -> Pair:
    is_settled = home == pair.home or pair.many
    return replace(pair, home=home, partner=pair.partner if is_settled else spelled_for(home, pair.partner))


def _explain(named: list[tuple[str, Pair]], trail: Trail) -> None:
    for name, pair in dict(reversed(named)).items():
        fate = (
            "are previews, and were left out"
            if words.has(name, words.PREVIEWS)
            else f"go with the samples by name, as {name!r}"
        )
        trail.because(f"files such as {pair.partner.path!r} {fate}")


def _partner_rules(
    found: list[Pair], samples: Folders, places: dict[str, Place], volumes: bool, trail: Trail
) -> Iterator[tuple[Pair, Rule]]:
    named = list(zip(pairs.field_names(found), found, strict=True))
    several = {name for name, pair in named if pair.many}
    optional = set() if volumes else _optional_masks(named, samples, places, trail)
    _explain(named, trail)
    drops = volumes and _drops_unmasked(found, trail)
    for name, pair in named:
        is_stated = pair.is_mask and (volumes or name != "mask")
        rule = Rule(
            field=name, kind="mask" if is_stated else None, many=name in several, missing="drop" if drops else "error"
        )
        yield pair, edited(rule, missing="empty") if name in optional else rule
        if name in several and (pair.partner.lone or pair.partner.ending.endswith("_")):
            yield pair, edited(rule, field="instances", kind="mask", many="numbered")


def _drops_unmasked(found: list[Pair], trail: Trail) -> bool:
    """Where each of several subjects has scans that were never outlined, that is no mistake."""
    masks = [pair for pair in found if pair.is_mask]
    if len(masks) < 3 or not all(0 < pair.shared < len(pair.home.names) for pair in masks):
        return False
    home = masks[0].home
    example = join(home.folder, home.ids[min(home.ids.keys() - masks[0].partner.ids.keys(), default=min(home.ids))])
    trail.choose(Weight.WARN, f"scans such as {example!r} have no mask", "they are left out")
    return True


def _optional_masks(
    named: list[tuple[str, Pair]], samples: Folders, places: dict[str, Place], trail: Trail
) -> set[str]:
    """The masks that a sample may well lack: a flawless part has none, and not each kind of lesion is in each eye."""
    masks = [(name, pair) for name, pair in named if pair.is_mask]
    if masks and (bare := _bare_classes({pair.home.folder for _, pair in named}, samples, places)):
        trail.because(f"{listed(bare)} have no masks, so theirs are empty")
        return {name for name, _ in masks}
    kinds = Counter(folder for _, folder in {(name, pair.home.folder) for name, pair in masks})
    partial = {name for name, pair in masks if kinds[pair.home.folder] > 1 and pair.shared < len(pair.home.names)}
    if partial:
        trail.because(f"only some samples have {listed(sorted(partial))}, and those of the others are empty")
    return partial


def _bare_classes(homes: set[str], samples: Folders, places: dict[str, Place]) -> list[str]:
    """The class folders without partners, in splits that have some."""
    reached = {places[home].split for home in homes}
    return [f for f in samples if f not in homes and places[f].label and places[f].split in reached]
