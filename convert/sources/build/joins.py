"""The `[[join]]` rules: which file or array belongs to which sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convert.sources.build.items import Matched, Share, texts
from convert.sources.build.masks import Merged
from convert.sources.build.samples import Samples
from convert.sources.patterns import REST
from convert.sources.recipe import RecipeError, Rule
from convert.values.columns import Bad, Coded, Entry, InMemory
from convert.values.names import as_key, composed, grouped
from readers.errors import DatasetError
from readers.schema import Array, Indices
from readers.text import counted, listed

# Leaving out what a join failed on can cost whole classes, so it is not advised in passing.
REMEDY = "Mend that, or see `dsferry inspect` for a reading that leaves such samples out"
# Patterns that share too little pair every file with every sample, which could take all memory.
_MOST_PAIRS = 1 << 20


class Orphan(NamedTuple):
    """A file or a row that belongs to no sample."""

    key: str
    reason: str
    split: str | None


@dataclass(frozen=True)
class Joined:
    """What one rule gave. `matched` says which samples it reached, and `disputes` where it had two values for one."""

    rule: Rule
    shares: list[Share]
    matched: Array
    orphans: list[Orphan]
    note: str
    disputes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @property
    def names(self) -> set[str]:
        return {share.name for share in self.shares}


def comparable(value: Any) -> Any:
    return composed(value) if isinstance(value, str) else value


def as_id(text: Any) -> Any:
    """Numbers compare by value."""
    if isinstance(text, str) and text.isdecimal():
        return text.lstrip("0") or "0"
    return comparable(text)


def _shared(matched: Matched, values: dict[str, Coded]) -> list[str]:
    return [name for name in matched.values if name in values and name not in ("field", REST)]


def _keys(values: dict[str, Coded], names: Sequence[str], count: int) -> list[tuple[Any, ...]]:
    columns = [values[name].mapped(comparable).cells() for name in names]
    return list(zip(*columns, strict=True)) if names else [()] * count


def partners_of(matched: Matched, samples: Samples, values: dict[str, Coded]) -> list[list[int]]:
    """For each item, the samples that agree with it in the placeholders that both have."""
    values = values | samples.values  # a table may have given another split or label since
    shared = _shared(matched, values)
    members = grouped(_keys(values, shared, len(samples)))
    return [members.get(key, []) for key in _keys(matched.values, shared, len(matched.found))]


def joined_on(matched: Matched, values: dict[str, Coded]) -> str:
    """For messages about a join whose patterns have too little in common."""
    own = [name for name in values if name.isidentifier()]
    return (
        f"{matched.place} is joined on {listed(_shared(matched, values)) or 'no placeholder'}, "
        f"and the samples have {listed(own) or 'none'}"
    )


def offsets(samples: Samples, members: list[int], length: int, what: str) -> Indices:
    """Where each member's share of `length` values begins. Either each stack takes them all, or they take turns."""
    lengths = np.ones(len(members), np.int64) if samples.lengths is None else samples.lengths[members]
    if lengths.sum() == length:
        return lengths.cumsum() - lengths
    if samples.lengths is not None and np.all(lengths == length):
        return np.zeros(len(members), np.int64)
    counts = f"{counted(length, 'row')} for {counted(int(lengths.sum()), 'sample')}"
    raise DatasetError(f"{what} has {counts}. Mend it, so that each has one.")


def join_items(matched: Matched, samples: Samples, values: dict[str, Coded]) -> Joined:
    """`values` are the samples' placeholders, and the text that earlier joins gave them."""
    partners, paths, splits = partners_of(matched, samples, values), matched.found.paths(), matched.splits
    shares, orphans, disputes, owners = [], list[Orphan](), list[str](), np.full(len(samples), -1)
    for name, items in matched.by_field().items():
        why = f"this {name} has no {'image' if matched.found.sort == 'picture' else 'sample'}"
        orphans += [Orphan(as_key(paths[item]), why, splits[item]) for item in items.tolist() if not partners[item]]
        own = [partners[item] for item in items.tolist()]
        if sum(map(len, own)) > _MOST_PAIRS + 8 * (len(own) + len(samples)):
            raise RecipeError(f"{joined_on(matched, values)}, so files fit too many samples. Give both the same ones.")
        claims = _claims(own)
        if matched.rule.many:
            shares.append(_merged(matched, name, items, claims, len(samples)))
        else:
            rivals = _rivals(matched, name, items, claims, joined_on(matched, values))
            disputes += [f"{samples.name(sample)!r}: {bad.reason}" for sample, bad in rivals.items()]
            shares.append(_share(matched, name, items, own, samples, rivals))
        owners[list(claims)] = items[[numbers[-1] for numbers in claims.values()]]
    shares += [Share(name, parts, owners, shares[0].absent) for name, parts in _beside(matched, values).items()]
    note = f"joined {listed([share.name for share in shares])} from {matched.rule.pattern!r}"
    warnings = [] if disputes else _too_loose(matched, partners, values)
    return Joined(matched.rule, shares, owners >= 0, orphans, note, disputes, warnings)


def _beside(matched: Matched, values: dict[str, Coded]) -> dict[str, list[Entry]]:
    """The fields that items give by their paths and attributes."""
    given = [name for name in ("split", "label") if name in matched.values and name not in values]
    fields = {name: texts(name, matched.values[name]) for name in given}
    return fields | matched.side_fields(np.arange(len(matched.found)))


def _claims(partners: list[list[int]]) -> dict[int, list[int]]:
    """The items that each sample has."""
    claims: dict[int, list[int]] = {}
    for number, members in enumerate(partners):
        for sample in members:
            claims.setdefault(sample, []).append(number)
    return claims


def _rivals(matched: Matched, name: str, items: Indices, claims: dict[int, list[int]], how: str) -> dict[int, Bad]:
    return {
        sample: Bad(f"several files could be its {name}: {listed(matched.found.paths(items[own]))} ({how})", REMEDY)
        for sample, own in claims.items()
        if len(own) > 1
    }


def _too_loose(matched: Matched, partners: list[list[int]], values: dict[str, Coded]) -> list[str]:
    """One file may serve many samples, but with a placeholder that joins nothing, that is likely a slip."""
    used = {*values, "field", REST, "split", "label", *matched.rule.named.values()}
    idle = [name for name in matched.pattern.names if name not in used]
    if not idle or matched.rule.axis is not None or all(len(members) < 2 for members in partners):
        return []
    return [f"one file serves several samples, which have no {{{idle[0]}}}: {joined_on(matched, values)}"]


def _merged(matched: Matched, name: str, items: Indices, claims: dict[int, list[int]], count: int) -> Share:
    if matched.found.sort != "picture":
        raise RecipeError(f"{matched.place}: `many` merges masks, and {matched.rule.pattern!r} matches no pictures.")
    files = matched.parts(name, items)[0][1]
    at = np.full(count, -1)
    at[list(claims)] = np.arange(len(claims))
    merged = Merged.entry(name, files, list(claims.values()), matched.rule.many == "numbered")
    return Share(name, [merged], at, Bad(matched.lacks(name), REMEDY))


def _share(
    matched: Matched, name: str, items: Indices, partners: list[list[int]], samples: Samples, rivals: dict[int, Bad]
) -> Share:
    lengths, parts, sliced = matched.lengths[items], matched.parts(name, items), matched.rule.axis is not None
    at, starts = np.full(len(samples), -1), lengths.cumsum() - lengths
    for number, members in enumerate(partners):
        at[members] = starts[number]
        if members and sliced:
            array = matched.arrays[items[number]]
            at[members] += offsets(samples, members, int(lengths[number]), f"{array.file}: {array.describe()}")
    if rivals and sliced:
        raise RecipeError(f"{samples.name(next(iter(rivals)))!r}: {next(iter(rivals.values())).reason}.")
    if rivals:
        at[list(rivals)] = sum(len(column) for _, column in parts) + np.arange(len(rivals))
        parts = [*parts, (parts[0][0], InMemory(list(rivals.values())))]
    return Share(name, parts, at, Bad(matched.lacks(name), REMEDY), sliced)
