"""Dealing the samples into splits, with an account of those that a join left out or had nothing for."""

from dataclasses import dataclass, field, replace

import numpy as np

from convert.sources.build.gathering import Gathered
from convert.sources.build.items import Share, and_others
from convert.sources.build.joins import Joined
from convert.sources.build.splits import Entries, fields_of
from convert.sources.files.blobs import Files
from convert.sources.recipe import Recipe, RecipeError
from convert.values.columns import Bad, Coded, InMemory, read_all
from convert.values.names import grouped, in_split_order
from readers.errors import DatasetError
from readers.schema import Array, Indices
from readers.text import counted, listed

_NO_SPLIT = Bad("it lies outside the folders of the splits")


@dataclass
class Dealt:
    splits: dict[str, Entries] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def deal(gathered: Gathered, recipe: Recipe) -> Dealt:
    samples, kept, dealt = gathered.samples, _kept(gathered), Dealt()
    if not kept.any():
        raise RecipeError('`missing = "drop"` leaves no sample. Check what the joins have in common with the samples.')
    shares = _shares(gathered)
    dealt.warnings += _overruled(shares, gathered, kept)
    splitting = [share for share in shares if share.name == "split"]
    by_slice = [share for share in splitting if samples.differ_within(share)]
    shares = [share for share in shares if share.name != "split"] + by_slice
    members, strays = _members(None if by_slice else gathered.values.get("split"), kept)
    lacking: dict[Bad, list[int]] = {}
    if len(strays):
        why = splitting[0].absent if splitting else _NO_SPLIT
        shares.append(_spoiled(shares[0], strays, why))
        lacking[why] = strays.tolist()
    for name, rows in members.items():
        dealt.splits[name], missed = fields_of(shares, rows, samples.lengths)
        for why, own in missed.items():
            lacking.setdefault(why, []).extend(own.tolist())
    dealt.failures = _failures(lacking, gathered)
    _tell_of_dropped(dealt, gathered, kept)
    _tell_of_unreached(dealt, gathered)
    if by_slice:
        dealt.splits = _by_slice(dealt.splits["train"], recipe)
    return dealt


def _shares(gathered: Gathered) -> list[Share]:
    """A field that a join gives takes its place from the join, not from a folder that it overrules."""
    joined = [_filled(share, own) for own in gathered.joins for share in own.shares]
    given = {share.name for share in joined} & {"label"}
    return sorted(gathered.samples.shares + joined, key=lambda share: share.fallback and share.name in given)


def _failures(lacking: dict[Bad, list[int]], gathered: Gathered) -> list[str]:
    failed = {why: rows for why, rows in lacking.items() if why.remedy}
    return [f"{gathered.samples.name(rows[0])!r}: {why.reason}{and_others(len(rows))}" for why, rows in failed.items()]


def _spoiled(share: Share, rows: Indices, why: Bad) -> Share:
    """A share of the same field that makes these samples bad."""
    at = np.full(len(share.at), -1)
    at[rows] = 0
    return Share(share.name, [(share.parts[0][0], Files([why]))], at, why)


def _filled(share: Share, joined: Joined) -> Share:
    if joined.rule.missing != "empty":
        return replace(share, fill=None)
    if share.fill:
        return share
    item = share.parts[0][0]
    if not item.encoding and item.kind != "text":
        raise RecipeError(f'`missing = "empty"` fills masks, text and lists, and {share.name!r} is {item.describe()}.')
    if share.text is None:
        return replace(share, fill=(item, InMemory([""])))
    return replace(share, fill=(item, Coded.of(["-1" if share.name == "label" else ""])))


def _kept(gathered: Gathered) -> Array:
    """A join that drops samples does so in the splits that it reaches, sparing those that another join supplies."""
    kept = np.ones(len(gathered.samples), bool)
    for joined in gathered.joins:
        if joined.rule.missing != "drop":
            continue
        supplied = np.logical_or.reduce([other.matched for other in gathered.joins if _supplies(other, joined)])
        splits = (gathered.samples.values if "split" in joined.names else gathered.values).get("split")
        if splits:
            codes = Coded.of(splits.cells()).codes
            supplied |= ~np.isin(codes, codes[joined.matched])
        kept &= supplied
    return kept


def _supplies(other: Joined, joined: Joined) -> bool:
    wanted = joined.names & {"boxes"} or joined.names - {"split"} or joined.names
    return wanted <= other.names if wanted else not other.names


def _members(splits: Coded | None, kept: Array) -> tuple[dict[str, Indices], Indices]:
    """Each split's samples, and those in none, which are put in the first."""
    present = set(filter(None, splits.at(np.flatnonzero(kept)).present())) if splits else set()
    if not splits or not present:
        return {"train": np.flatnonzero(kept)}, np.zeros(0, np.int64)
    if not all(isinstance(name, str) for name in present):
        raise RecipeError("a sample can be in only one split, so a join with `many` cannot give `split`.")
    numbers = {name: number for number, name in enumerate(in_split_order(present))}
    places = np.array([numbers.get(value, -1) for value in splits.values])[splits.codes]
    rows = {name: np.flatnonzero(kept & (np.maximum(places, 0) == number)) for name, number in numbers.items()}
    return rows, np.flatnonzero(kept & (places < 0))


def _by_slice(entries: Entries, recipe: Recipe) -> dict[str, Entries]:
    """Where a column beside the stacks gives each sample's split."""
    if "split" not in entries:
        return {"train": entries}
    renamed, cells = recipe.map.get("split", {}), read_all(entries["split"][1])
    for cell in cells:
        if isinstance(cell, Bad) or str(cell) == "":
            raise DatasetError(f"a sample has no split: {getattr(cell, 'reason', 'it is blank')}. Mend the source.")
    members = grouped([renamed.get(str(cell), str(cell)) for cell in cells])
    splits: dict[str, Entries] = {split: {} for split in in_split_order(members)}
    for split, own in splits.items():
        rows = np.array(members[split])
        for name, (item, column) in entries.items():
            if name != "split":
                own[name] = item, column.at(rows) if isinstance(column, Coded) else column.take(rows)
    return splits


def _overruled(shares: list[Share], gathered: Gathered, kept: Array) -> list[str]:
    """Where two rules give one sample a field, the last counts, and what the other gave is never read."""
    warnings = []
    stated = [share for share in shares if not share.fallback]
    for name, places in grouped([share.name for share in stated]).items():
        givers, rivalled = np.full(len(kept), -1), np.zeros(len(kept), bool)
        for place in places if len(places) > 1 else ():
            reached = stated[place].at >= 0
            for earlier in np.flatnonzero(np.bincount(givers[reached & (givers >= 0)])).tolist():
                rows = np.flatnonzero(reached & (givers == earlier))
                rivalled[rows] |= _differ(stated[earlier], stated[place], rows)
            givers[reached] = place
        if len(rows := np.flatnonzero(rivalled & kept)):
            warnings.append(
                f"two rules or tables disagree on the {name!r} of {counted(len(rows), 'sample')}, such as "
                f"{gathered.samples.name(rows[0])!r}, and the last was taken. To keep both, give each its own field"
            )
    return warnings


def _differ(first: Share, second: Share, rows: Indices) -> Array:
    if first.text is None or second.text is None:
        return np.ones(len(rows), bool)
    pairs = zip(first.text.read(first.at[rows]), second.text.read(second.at[rows]), strict=True)
    return np.array([ours not in ("", theirs) for ours, theirs in pairs], bool)


def _tell_of_dropped(dealt: Dealt, gathered: Gathered, kept: Array) -> None:
    if kept.all():
        return
    dropped = np.flatnonzero(~kept)
    example = gathered.samples.name(dropped[0])
    dealt.notes.append(f"left out {counted(len(dropped), 'sample')} that a join has nothing for, such as {example!r}")
    if labels := gathered.samples.values.get("label"):
        lost = set(labels.at(dropped).present()) - set(labels.at(np.flatnonzero(kept)).present())
        if lost:
            dealt.warnings.append(f"a join has nothing for any sample of {listed(sorted(lost))}, so all were left out")


def _tell_of_unreached(dealt: Dealt, gathered: Gathered) -> None:
    """A test split often has no labels or masks, so that is no failure; but a mistaken pattern looks the same."""
    joined = dict.fromkeys(share.name for own in gathered.joins for share in own.shares if share.name != "split")
    for split, entries in dealt.splits.items():
        if lacked := [name for name in joined if name not in entries]:
            told = dealt.warnings if split == "train" and "label" in lacked else dealt.notes
            told.append(f"found no {listed(lacked)} for any sample of {split!r}")
