"""From an inventory and a recipe to a source."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import metadata
from convert.sources.build.fields import settle
from convert.sources.build.items import Matched, Share, grouped
from convert.sources.build.joins import Joined, Orphan, join
from convert.sources.build.samples import Samples, samples_of
from convert.sources.build.splits import Entries, fields_of
from convert.sources.containers.dataset import open_dataset
from convert.sources.files.blobs import Files
from convert.sources.inventory import CONTAINERS, Inventory
from convert.sources.ledger import Ledger
from convert.sources.recipe import FieldSpec, Recipe
from convert.values.columns import Bad, Coded, Concatenated, InMemory, Source, Split, read_all
from convert.values.names import in_split_order
from readers.errors import DatasetError
from readers.schema import Array, Indices
from readers.text import counted

_NO_SPLIT = Bad("it lies outside the folders of the splits")


@dataclass(frozen=True)
class Gathered:
    """The samples with all that was joined to them. `values` are their placeholders and their fields of text."""

    ledger: Ledger
    rules: list[Matched]
    samples: Samples
    joins: list[Joined]
    values: dict[str, Coded]


def gather(inventory: Inventory, recipe: Recipe) -> Gathered:
    ledger, places = Ledger(inventory, recipe), list(recipe.rules())
    if not recipe.samples:
        raise DatasetError("the recipe needs a [[samples]] rule, which says what the samples are.")
    # What a join takes is not a sample, so that `*.png` need not spell out that it is not `*_mask.png`.
    joining = [Matched.of(place, rule, ledger, recipe, True) for place, rule in places[len(recipe.samples) :]]
    sampling = [Matched.of(place, rule, ledger, recipe, False) for place, rule in places[: len(recipe.samples)]]
    for matched in sampling + joining:
        if not len(matched.found) and not (matched.rule.optional and any(len(own.found) for own in sampling)):
            raise ledger.no_match(matched.pattern)
    sampling, joining = ([matched for matched in rules if len(matched.found)] for rules in (sampling, joining))
    samples = samples_of(sampling, recipe.order)
    values, joins = samples.values, []
    for matched in joining:
        joins.append(join(matched, samples, values))
        values = values | {s.name: _overlaid(s, values.get(s.name)) for s in joins[-1].shares if _is_text(s, samples)}
    return Gathered(ledger, sampling + joining, samples, joins, values)


def _is_text(share: Share, samples: Samples) -> bool:
    return isinstance(share.parts[0][1], Coded) and not (share.sliced and samples.lengths is not None)


def _overlaid(share: Share, below: Coded | None) -> Coded:
    column = Coded.joined([part for _, part in share.parts if isinstance(part, Coded)])
    below = below or Coded([None], np.zeros(len(share.at), np.int32))
    at = np.where(np.append(column.where(bool), False)[share.at], share.at, len(column) + np.arange(len(below)))
    return Coded.joined([column, below]).at(at)


def build(inventory: Inventory, recipe: Recipe, gathered: Gathered | None = None) -> Source:
    """Its fields have their kinds, but are not picked yet."""
    if recipe.dataset is not None:
        return settled_source(open_dataset(inventory.tree, recipe.dataset), recipe, "dataset")
    gathered = gathered or gather(inventory, recipe)
    ledger, sampling = gathered.ledger, [matched for matched in gathered.rules if matched.place.startswith("[[samples")]
    splits, failures, notes = _dealt(gathered, recipe)
    stated = {m.rule.field or "image": FieldSpec(kind=m.rule.kind) for m in gathered.rules if m.rule.kind}
    specs = stated | {n: edited(s, kind=s.kind or stated.get(n, s).kind) for n, s in recipe.fields.items()}
    splits, warnings = settle(splits, metadata.with_class_names(specs, ledger), by_default=True)
    orphans = [orphan for joined in gathered.joins if joined.rule.extra == "error" for orphan in joined.orphans]
    source = Source(_with_orphans(splits, orphans), [joined.note for joined in gathered.joins] + notes, warnings)
    failures += [joined.disputes[0] + _and_others(len(joined.disputes)) for joined in gathered.joins if joined.disputes]
    if orphans:
        failures.append(f"{orphans[0][1]} ({orphans[0][0]!r})" + _and_others(len(orphans)))
    source.kind, source.why = _kind(sampling[0]), _why(sampling)
    return metadata.completed(replace(source, failures=failures), recipe, gathered.rules, ledger)


def settled_source(source: Source, recipe: Recipe, kind: str) -> Source:
    """A source whose fields have kinds of their own, with what the recipe says of them."""
    if any(isinstance(spec.classes, str) for spec in recipe.fields.values()):
        raise DatasetError("for this source, `classes` must be a list of names, not a file.")
    entries = {
        name: {field.name: (field, column) for field, column in split.entries()}
        for name, split in source.splits.items()
    }
    splits, warnings = settle(entries, recipe.fields, by_default=False)
    settled = {name: Split.of(own.values()) for name, own in splits.items()}
    return replace(
        source, splits=settled, warnings=source.warnings + warnings, kind=kind, why=source.why or "a dsferry manifest"
    )


def _and_others(count: int) -> str:
    return f", and likewise {count - 1:,} more" if count > 1 else ""


def _kind(matched: Matched) -> str:
    if matched.found.sort != "array":
        return "images"
    return CONTAINERS.get(matched.ledger.inventory.types[matched.ledger.arrays[matched.found.paths()[0]][0]], "arrays")


def _why(sampling: list[Matched]) -> str:
    if sampling[0].found.sort != "array":
        noun = "image file" if sampling[0].found.sort == "picture" else "file"
        return counted(sum(len(matched.found) for matched in sampling), noun)
    return counted(
        len({m.ledger.arrays[path][0] for m in sampling if m.found.sort == "array" for path in m.found.paths()}), "file"
    )


def _dealt(gathered: Gathered, recipe: Recipe) -> tuple[dict[str, Entries], list[str], list[str]]:
    """The splits, what a join failed on, and notes."""
    samples, kept = gathered.samples, _kept(gathered)
    if not kept.any():
        raise DatasetError(
            'no sample is left once those with `missing = "drop"` are dropped. Check the recipe\'s joins.'
        )
    shares = samples.shares + [_filled(share, joined) for joined in gathered.joins for share in joined.shares]
    by_slice = [share for share in shares if share.name == "split" and share.sliced and samples.lengths is not None]
    shares = [share for share in shares if share.name != "split"] + by_slice
    members, strays = _members(None if by_slice else gathered.values.get("split"), kept)
    splits, lacking = {}, dict[Bad, list[int]]()
    if len(strays):
        why = next((s.absent for j in gathered.joins for s in j.shares if s.name == "split"), _NO_SPLIT)
        marked = np.full(len(samples), -1)
        marked[strays] = 0
        shares.append(Share(shares[0].name, [(shares[0].parts[0][0], Files([why]))], marked, why))
        lacking[why] = strays.tolist()
    for name, rows in members.items():
        splits[name], missed = fields_of(shares, rows, samples.lengths)
        lacking |= {why: lacking.get(why, []) + own.tolist() for why, own in missed.items()}
    failures = [
        f"{samples.names.read(np.array(rows[:1]))[0]!r}: {why.reason}{_and_others(len(rows))}"
        for why, rows in lacking.items()
        if why.remedy
    ]
    notes = [] if kept.all() else [f"left out {counted(int((~kept).sum()), 'sample')} that a join has nothing for"]
    return _by_slice(splits["train"], recipe) if by_slice else splits, failures, notes


def _filled(share: Share, joined: Joined) -> Share:
    if joined.rule.missing != "empty":
        return replace(share, fill=None)
    field, column = share.parts[0]
    if not (share.fill or field.encoding or field.kind == "text"):
        raise DatasetError(
            f'`missing = "empty"` fills masks, text and lists, and {share.name!r} is {field.describe()}.'
        )
    blank = Coded.of(["-1" if share.name == "label" else ""]) if isinstance(column, Coded) else InMemory([""])
    return replace(share, fill=share.fill or (field, blank))


def _kept(gathered: Gathered) -> Array:
    """A join that drops samples does so in the splits that it reaches, sparing those that another join supplies."""
    kept, given = np.ones(len(gathered.samples), bool), [{share.name for share in own.shares} for own in gathered.joins]
    for joined, names in zip(gathered.joins, given, strict=True):
        if joined.rule.missing == "drop":
            wanted = names - {"split"} or names
            like = [
                other.matched
                for other, own in zip(gathered.joins, given, strict=True)
                if wanted <= own and (wanted or not own)
            ]
            splits = (gathered.samples.values if "split" in names else gathered.values).get("split")
            splits = splits and Coded.of(splits.cells())
            reached = np.isin(splits.codes, splits.codes[joined.matched]) if splits else True
            kept &= np.logical_or.reduce(like) | np.logical_not(reached)
    return kept


def _members(splits: Coded | None, kept: Array) -> tuple[dict[str, Indices], Indices]:
    """Each split's samples, and those in none, which are put in the first."""
    names = in_split_order({name for name in splits.at(np.flatnonzero(kept)).present() if name}) if splits else []
    if not splits or not names:
        return {"train": np.flatnonzero(kept)}, np.zeros(0, np.int64)
    numbers = {name: number for number, name in enumerate(names)}
    places = np.array([numbers.get(value, -1) for value in splits.values])[splits.codes]
    rows = {name: np.flatnonzero(kept & (np.maximum(places, 0) == number)) for name, number in numbers.items()}
    return rows, np.flatnonzero(kept & (places < 0))


def _by_slice(entries: Entries, recipe: Recipe) -> dict[str, Entries]:
    """Where a column beside the stacks gives each sample's split."""
    table, cells = recipe.map.get("split", {}), read_all(entries["split"][1])
    if bad := next((cell for cell in cells if isinstance(cell, Bad) or str(cell) == ""), None):
        raise DatasetError(f"a sample has no split: {getattr(bad, 'reason', 'it is blank')}. Mend the source.")
    members = grouped([table.get(str(cell), str(cell)) for cell in cells])
    return {
        split: {
            name: (field, column.at(rows) if isinstance(column, Coded) else column.take(rows))
            for name, (field, column) in entries.items()
            if name != "split"
        }
        for split in in_split_order(members)
        for rows in [np.array(members[split])]
    }


def _with_orphans(splits: dict[str, Entries], orphans: list[Orphan]) -> dict[str, Split]:
    """A row or a mask that belongs to no sample is a bad sample, so that it is counted and listed."""
    places = grouped([split if split in splits else next(iter(splits)) for _, _, split in orphans])
    found = {}
    for split, entries in splits.items():
        own = [orphans[at] for at in places.get(split, ())]
        keys, bad = InMemory([key for key, _, _ in own]), Files([Bad(reason) for _, reason, _ in own])
        found[split] = Split.of(
            (field, Concatenated([column, keys if name == "key" else bad]) if own else column)
            for name, (field, column) in entries.items()
        )
    return found
