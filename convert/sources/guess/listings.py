"""A table whose rows are the samples, since each names several pictures: an image and its mask, or a pair."""

import re
from contextlib import suppress
from dataclasses import replace

from msgspec.structs import replace as edited

from convert.sources.build import gather
from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess import columns, dialects, files, splits, tables
from convert.sources.guess.claims import generalise, merged
from convert.sources.guess.tables import Fit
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
_SAMPLED = 50


def read_rows(inventory: Inventory, pins: Pins, trail: Trail) -> Recipe | None:
    """None unless the pictures that the rows pair would otherwise be separate samples, some without a row."""
    paths = tables.candidates(inventory, inventory.paths("other"), pins)
    paths = [path for path in paths if _TWO_PICTURES.search(next(iter(inventory.blob(path).blocks(1 << 12)), b""))]
    if not paths or pins.label_regex:
        return None
    gathered = gather(inventory, files.read_files(inventory, inventory.files["picture"], "picture", pins, Trail()))
    matcher, found = gathered.samples.matcher, []
    for path in paths:
        with suppress(TableError):
            for rule in dialects.keyed(inventory, path, matcher, Trail())[:1]:
                fit = tables.by_key(gathered, path, rule, None)
                if len(_pictures(fit, matcher)) > 1 and not fit.format:
                    found.append(fit)
    named = set().union(*(fit.rows for fit in found))
    if not found or (len(named) == len(gathered.samples) and not any(fit.repeated for fit in found)):
        return None
    where = listed([fit.title for fit in found])
    text = f"each row of {where} names several pictures"
    if trail.choose(Weight.OFFER, text, "each row is a sample", "each picture is a sample"):
        return None
    trail.because(f"{text}, so the rows are the samples")
    return _recipe(inventory, found, _pictures(found[0], matcher), pins, trail)


def _pictures(fit: Fit, matcher: Matcher) -> list[str]:
    """The columns that name samples, each a different one."""
    home, found = as_key(parent(fit.path)), {}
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
    named, split_names = {name: (column,) for name, column in fields.items()}, {}
    for name, cells in pooled.items():
        if "split" not in named and (found := splits.of_column(name, set(cells))):
            named["split"], split_names = (name,), {cell: split for cell, split in found.items() if cell != split}
    pool = columns.Pool(pooled, fits[0].named, listed([fit.title for fit in fits])).without(named.get("split", ()))
    uses = columns.uses(pool, pins.label_column, trail)
    claims = []
    for fit in fits:
        own: dict[str, ColumnName | tuple[ColumnName, ...]] = {
            name: group if len(group) > 1 else group[0]
            for name, group in (named | uses.fields).items()
            if fit.table.columns.keys() >= set(group)
        }
        rule = edited(fit.rule, key=fields.get("image"), columns=own, files=tuple(fields))
        claim = fit.claim(rule, "samples")
        split = splits.in_name(stem(fit.path)) if len(fits) > 1 else None
        claims.append(replace(claim, rule=edited(claim.rule, split=split)))
    taken = {fit.path for fit in fits}
    others = [("file", path) for path in inventory.types if path not in taken]
    specs = uses.specs | ({"mask": FieldSpec(kind="mask")} if "mask" in fields else {})
    return merged(generalise(claims, others), Recipe(map={"split": split_names}, fields=specs))


def _picture_fields(fit: Fit, pictures: list[str]) -> dict[str, str]:
    """Each field's column. A mask is known by its heading, or by its path."""
    masks = [name for name in pictures if words.is_mask(name) or words.has(fit.table.columns[name][0], words.MASKS)]
    if len(pictures) == 2 and len(masks) == 1:
        return {"image": next(name for name in pictures if name not in masks), "mask": masks[0]}
    if fit.named:
        return {name: name for name in pictures}
    return {f"image_{number}": name for number, name in enumerate(pictures, 1)}
