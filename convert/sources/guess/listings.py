"""A table whose rows are the samples, since each names several pictures: an image and its mask, or a pair."""

import re
from contextlib import suppress
from dataclasses import replace

from msgspec.structs import replace as edited

from convert.sources.build import Gathered, gather
from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess import columns, dialects, files, splits, tables
from convert.sources.guess.claims import Claim, generalise, merged
from convert.sources.guess.fits import Fit, by_key
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import ColumnName, FieldSpec, Recipe
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import as_key, parent, stem
from readers.text import listed

_PICTURE = f"(?:{'|'.join(map(re.escape, PICTURE_SUFFIXES))})".encode()
_TWO_PICTURES = re.compile(rb"%s\b[^\n}]{1,400}?%s\b" % (_PICTURE, _PICTURE), re.IGNORECASE)
_SAMPLED, _MOST_TABLES = 50, 64


def read_rows(inventory: Inventory, pins: Pins, trail: Trail) -> Recipe | None:
    """None unless the pictures that the rows pair would otherwise be separate samples, some without a row."""
    paths = tables.candidates(inventory, inventory.paths("other", "sheet"), pins)[:_MOST_TABLES]
    paths = [path for path in paths if _may_pair(inventory, path)]
    if not paths or pins.label_regex:
        return None
    gathered = gather(inventory, files.read_files(inventory, inventory.files["picture"], "picture", pins, Trail()))
    found = [fit for path in paths if (fit := _listing(gathered, path))]
    if not found or _names_each_once(found, gathered):
        return None
    text = f"each row of {listed([fit.title for fit in found])} names several pictures"
    pictures = _pictures(found[0], gathered.samples.matcher)
    # Pairs that are drawn from class folders are only a way of testing on those.
    likely = "label" not in gathered.values or _cover(found, pictures, gathered)
    if not trail.affirms(likely, Weight.OFFER, text, "each row is a sample", "each picture is a sample"):
        return None
    trail.because(f"{text}, so the rows are the samples")
    return _recipe(inventory, found, pictures, pins, trail)


def _may_pair(inventory: Inventory, path: str) -> bool:
    head = next(iter(inventory.blob(path).blocks(1 << 12)), b"")
    return inventory.types.get(path) == "sheet" or bool(_TWO_PICTURES.search(head))


def _listing(gathered: Gathered, path: str) -> Fit | None:
    matcher = gathered.samples.matcher
    with suppress(TableError):
        rules = dialects.keyed(gathered.ledger.inventory, path, matcher, Trail())
        # An object of equally long lists may as well have a list for each class.
        for rule in rules if len(rules) == 1 else ():
            fit = by_key(gathered, path, rule, None)
            if not fit.format and len(_pictures(fit, matcher)) > 1:
                return fit
    return None


def _names_each_once(found: list[Fit], gathered: Gathered) -> bool:
    named = set().union(*(fit.rows for fit in found))
    return len(named) == len(gathered.samples) and not any(fit.repeated for fit in found)


def _cover(found: list[Fit], pictures: list[str], gathered: Gathered) -> bool:
    """Whether the rows name nearly every picture, and each once."""
    cells = [cell for fit in found for name in pictures for cell in fit.table.columns.get(name, ())]
    return len(cells) == len(set(cells)) > 0.9 * len(gathered.samples)


def _pictures(fit: Fit, matcher: Matcher) -> list[str]:
    """The columns that name samples, each a different one."""
    home, found = as_key(parent(fit.path)), dict[object, str]()
    for name, cells in fit.table.columns.items():
        own = tuple(tuple(matcher.find(cell, None, home)) for cell in cells[:_SAMPLED])
        if 2 * sum(map(bool, own)) > len(own) and any(cell.lower().endswith(PICTURE_SUFFIXES) for cell in cells):
            found.setdefault(own, name)
    return list(found.values())


def _recipe(inventory: Inventory, fits: list[Fit], pictures: list[str], pins: Pins, trail: Trail) -> Recipe:
    fields = _picture_fields(fits[0], pictures)
    pooled: dict[str, list[str]] = {}
    for fit in fits:
        for name in (name for name in fit.columns if name not in pictures):
            pooled.setdefault(name, []).extend(fit.table.columns[name])
    dividing, split_names = _split_column(pooled)
    pool = columns.Pool(pooled, fits[0].named, listed([fit.title for fit in fits])).without(dividing.get("split", ()))
    uses = columns.uses(pool, pins.label_column, trail)
    groups = {name: (column,) for name, column in fields.items()} | dividing | uses.fields
    claims = [_claim(fit, groups, fields, len(fits) > 1) for fit in fits]
    taken = {fit.path for fit in fits}
    others = [("file", path) for path in inventory.types if path not in taken]
    specs = uses.specs | ({"mask": FieldSpec(kind="mask")} if "mask" in fields else {})
    return merged(generalise(claims, others), Recipe(map={"split": split_names}, fields=specs))


def _split_column(pooled: dict[str, list[str]]) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    for name, cells in pooled.items():
        if found := splits.of_column(name, set(cells)):
            return {"split": (name,)}, {cell: split for cell, split in found.items() if cell != split}
    return {}, {}


def _claim(fit: Fit, groups: dict[str, tuple[str, ...]], pictures: dict[str, str], divided: bool) -> Claim:
    own: dict[str, ColumnName | tuple[ColumnName, ...]] = {
        name: group if len(group) > 1 else group[0]
        for name, group in groups.items()
        if fit.table.columns.keys() >= set(group)
    }
    split = (splits.in_name(stem(fit.path)) or words.split_in(parent(fit.path))) if divided else None
    rule = edited(fit.rule, key=pictures.get("image"), columns=own, files=tuple(pictures))
    return replace(fit, split=split).claim(rule, "samples")


def _picture_fields(fit: Fit, pictures: list[str]) -> dict[str, str]:
    """Each field's column. A mask is known by its heading, or by its path."""
    masks = [name for name in pictures if words.is_mask(name) or words.has(fit.table.columns[name][0], words.MASKS)]
    if len(pictures) == 2 and len(masks) == 1:
        return {"image": next(name for name in pictures if name not in masks), "mask": masks[0]}
    if fit.named:
        return {name: name for name in pictures}
    return {f"image_{number}": name for number, name in enumerate(pictures, 1)}
