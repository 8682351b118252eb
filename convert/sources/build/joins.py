"""The `[[join]]` rules: which file, array or row belongs to which sample."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convert.sources.build.items import Matched, Share, grouped, texts
from convert.sources.build.masks import Merged
from convert.sources.build.rows import Rows
from convert.sources.build.samples import Samples
from convert.sources.patterns import REST
from convert.sources.recipe import Rule
from convert.sources.recipe_text import nearest
from convert.values.columns import Bad, Coded, InMemory
from convert.values.names import as_key, parent
from readers.errors import DatasetError
from readers.schema import Array, Indices
from readers.text import counted, listed

# Leaving out what a join failed on can cost whole classes, so it is not advised in passing.
REMEDY = "Mend that, or see `dsferry inspect` for a reading that leaves such samples out"
# A key, a reason, and a split if one is known.
Orphan = tuple[str, str, str | None]


@dataclass(frozen=True)
class Joined:
    """What one rule gave. `matched` says which samples it reached, and `orphans` what belongs to no sample."""

    rule: Rule
    shares: list[Share]
    matched: Array
    orphans: list[Orphan]
    note: str
    disputes: Sequence[str] = ()


def join(matched: Matched, samples: Samples, values: dict[str, Coded]) -> Joined:
    """`values` are the samples' placeholders, and the text that earlier joins gave them."""
    if not matched.rule.table:
        return _items(matched, samples, values)
    # Among a file for each picture, one that belongs to none may be something else, such as a list of classes.
    by_file = matched.rule.key is None and values.keys() & matched.values.keys() - {"split", "label"}
    unread = {file for file, own in enumerate(_partners(matched, samples, values)) if not own} if by_file else ()
    return _Tables(Rows.of(matched, unread), samples, values).joined()


def _comparable(value: Any) -> Any:
    return value if not isinstance(value, str) or value.isascii() else unicodedata.normalize("NFC", value)


def _keys(values: dict[str, Coded], names: Sequence[str], count: int) -> list[tuple[Any, ...]]:
    columns = [values[name].mapped(_comparable).cells() for name in names]
    return list(zip(*columns, strict=True)) if names else [()] * count


def _partners(matched: Matched, samples: Samples, values: dict[str, Coded]) -> list[list[int]]:
    """For each item, the samples that agree with it in the placeholders that both have."""
    values = values | samples.values  # a table may have given another split or label since
    shared = [name for name in matched.values if name in values and name not in ("field", REST)]
    members = grouped(_keys(values, shared, len(samples)))
    return [members.get(key, []) for key in _keys(matched.values, shared, len(matched.found))]


def _offsets(samples: Samples, members: list[int], length: int, what: str) -> Indices:
    """Where each member's share of `length` values begins. Either each stack takes them all, or they take turns."""
    lengths = np.ones(len(members), np.int64) if samples.lengths is None else samples.lengths[members]
    if lengths.sum() == length:
        return lengths.cumsum() - lengths
    if samples.lengths is not None and np.all(lengths == length):
        return np.zeros(len(members), np.int64)
    raise DatasetError(
        f"{what} has {counted(length, 'row')} for {counted(int(lengths.sum()), 'sample')}. Mend it, so that each has one."
    )


def _items(matched: Matched, samples: Samples, values: dict[str, Coded]) -> Joined:
    partners, paths = _partners(matched, samples, values), matched.found.paths()
    splits = matched.values["split"].cells() if "split" in matched.values else [None] * len(paths)
    shares, orphans, owner = [], list[Orphan](), np.full(len(samples), -1)
    for name, items in matched.by_field().items():
        why = f"this {name} has no {'image' if matched.found.sort == 'picture' else 'sample'}"
        orphans += [(as_key(paths[item]), why, splits[item]) for item in items.tolist() if not partners[item]]
        share, own = _item_share(matched, name, items, [partners[item] for item in items.tolist()], samples)
        shares.append(share)
        owner = np.where(own < 0, owner, items[own])
    whole = np.arange(len(paths))
    given = {n: texts(n, matched.values[n]) for n in ("split", "label") if n in matched.values and n not in values}
    shares += [
        Share(name, parts, owner, shares[0].absent) for name, parts in (given | matched.side_fields(whole)).items()
    ]
    note = f"joined {listed([share.name for share in shares])} from {matched.rule.pattern!r}"
    return Joined(matched.rule, shares, owner >= 0, orphans, note)


def _item_share(
    matched: Matched, name: str, items: Indices, partners: list[list[int]], samples: Samples
) -> tuple[Share, Indices]:
    """The field's share, and for each sample which of `items` it has."""
    rule, lengths, parts = matched.rule, matched.lengths[items], matched.parts(name, items)
    absent, starts = Bad(matched.lacks(name), REMEDY), lengths.cumsum() - lengths
    at, owner, several = np.full(len(samples), -1), np.full(len(samples), -1), dict[int, list[int]]()
    for number, members in enumerate(partners):
        for sample in members:
            several.setdefault(sample, []).append(number)
        at[members], owner[members] = starts[number], number
        if members and rule.axis is not None:
            array = matched.arrays[items[number]]
            at[members] += _offsets(samples, members, int(lengths[number]), f"{array.file}: {array.describe()}")
    if rule.many:
        if matched.found.sort != "picture":
            raise DatasetError(f"{matched.place}: `many` merges masks, and {rule.pattern!r} matches no pictures.")
        merged = Merged.entry(name, parts[0][1], list(several.values()), rule.many == "numbered")
        at[list(several)] = np.arange(len(several))
        return Share(name, [merged], at, absent), owner
    for sample, own in several.items():
        if len(own) > 1:
            rivals = listed(matched.found.paths(items[own]))
            at[sample] = sum(len(column) for _, column in parts)
            parts = [*parts, (parts[0][0], InMemory([Bad(f"several files could be its {name}: {rivals}", REMEDY)]))]
    return Share(name, parts, at, absent, rule.axis is not None), owner


class _Tables:
    def __init__(self, rows: Rows, samples: Samples, values: dict[str, Coded]) -> None:
        self._rows, self._samples, self._values = rows, samples, values
        self._matched, self._rule = rows.matched, rows.matched.rule
        title = rows.title() if len(rows.paths) == 1 else repr(self._rule.table)
        self._absent, self._title = Bad(f"it has no row in {title}", REMEDY), title
        own = self._matched.values
        self._splits = own["split"].cells() if "split" in own else [None] * len(rows.paths)
        self._disputed: dict[int, Bad] = {}
        self._many = bool(self._rule.many or (rows.format and rows.format.boxes))

    def joined(self) -> Joined:
        rows, count = self._rows, len(self._samples)
        if rows.key is None and not self._many:
            at, files, orphans = self._in_order()
            shares = [replace(rows.share(name, at, self._absent), sliced=True) for name in rows.sources]
        else:
            groups, files, orphans = self._by_file() if rows.key is None else self._by_key()
            at = np.full(count, -1)
            at[list(groups)] = np.arange(len(groups)) if self._many else [own[0] for own in groups.values()]
            shares = self._lists(list(groups.values()), at) if self._many else self._single(groups, at)
        own = self._matched.values
        given = [name for name in ("split", "label") if name in own and name not in rows.sources]
        given = [name for name in given if rows.key or name not in self._values]
        shares += [Share(name, texts(name, own[name]), files, self._absent) for name in given]
        fields = listed([share.name for share in shares], 8) or "nothing"
        note = f"took {fields} from {counted(len(rows), 'row')} of {self._title}"
        return Joined(self._rule, shares, at >= 0, orphans, note, [bad.reason for bad in self._disputed.values()])

    def _single(self, groups: dict[int, list[int]], at: Indices) -> list[Share]:
        rows, disputed = self._rows, self._disputed
        for first, *others in (own for own in groups.values() if len(own) > 1):
            for row in (row for row in others if any(cells[row] != cells[first] for cells in rows.cells.values())):
                disputed[first] = Bad(
                    f"{rows.where(row)} disagrees with an earlier row for the same sample", "Mend the table"
                )
        return [rows.share(name, at, self._absent, disputed) for name in rows.sources]

    def _lists(self, groups: list[list[int]], at: Indices) -> list[Share]:
        """A row with nothing but its key says that the sample has no entries."""
        filled = list(map(any, zip(*self._rows.cells.values(), strict=True)))
        groups = [[row for row in own if filled[row]] for own in groups] if filled else groups
        return [self._rows.lists(name, groups, at, self._absent) for name in self._rows.sources]

    def _in_order(self) -> tuple[Indices, Indices, list[Orphan]]:
        at, files, orphans = np.full(len(self._samples), -1), np.full(len(self._samples), -1), []
        for file, members in enumerate(_partners(self._matched, self._samples, self._values)):
            if members:
                name = f"{self._matched.ledger.inventory.blob(self._rows.paths[file]).name}: it"
                offsets = _offsets(self._samples, members, len(self._rows.tables[file]), name)
                at[members], files[members] = self._rows.starts[file] + offsets, file
            else:
                orphans.append(self._orphan_file(file))
        return at, files, orphans

    def _orphan_file(self, file: int) -> Orphan:
        return as_key(self._rows.paths[file]), f"{self._rows.title(file)} belongs to no image", self._splits[file]

    def _by_file(self) -> tuple[dict[int, list[int]], Indices, list[Orphan]]:
        groups, files, starts = dict[int, list[int]](), np.full(len(self._samples), -1), self._rows.starts
        partners = _partners(self._matched, self._samples, self._values)
        for file, members in enumerate(partners):
            files[members] = file
            for sample in members:
                groups.setdefault(sample, []).extend(range(starts[file], starts[file + 1]))
        return groups, files, [self._orphan_file(file) for file, members in enumerate(partners) if not members]

    def _by_key(self) -> tuple[dict[int, list[int]], Indices, list[Orphan]]:
        rows, groups, orphans = self._rows, dict[int, list[int]](), []
        files = np.full(len(self._samples), -1)
        for file in range(len(rows.paths)):
            find, known = self._finder(file), dict[str, list[int]]()
            for row in range(rows.starts[file], rows.starts[file + 1]):
                cell = rows.keys[row]
                members = known[cell] if cell in known else known.setdefault(cell, find(cell, row))
                for sample in members:
                    groups.setdefault(sample, []).append(row)
                    files[sample] = file
                if not members and not self._is_comment(file, row):
                    orphans.append((cell, f"{rows.where(row)} names no image", self._splits[file]))
        if not groups and len(rows) and not self._rule.optional:
            example = self._samples.names.read(np.zeros(1, np.int64))[0]
            raise DatasetError(
                f"{self._matched.place}: no cell in the `key` column of {self._title}, such as {rows.keys[0]!r}, names a "
                f"sample, such as {example!r}. Its columns are {listed(list(rows.tables[0].columns), 10)}."
            )
        return groups, files, orphans

    def _is_comment(self, file: int, row: int) -> bool:
        return next(iter(self._rows.tables[file].columns.values()))[row - self._rows.starts[file]].startswith("#")

    def _finder(self, file: int) -> Any:
        """A function from a cell and its row to the samples that it names."""
        if on := self._rule.on:
            if on not in self._values:
                raise DatasetError(
                    f"{self._matched.place}: `on` names {on!r}. The nearest are {nearest(on, self._values)}."
                )
            members = grouped(self._values[on].mapped(as_id).cells())
            return lambda cell, _: members.get(as_id(cell), [])
        split, splits = self._splits[file], self._values.get("split")
        scope = splits.where(lambda value: value == split) if split and splits and split in splits.values else None
        matcher, home = self._samples.matcher, as_key(parent(self._rows.paths[file]))

        def find(cell: str, row: int) -> list[int]:
            if len(found := matcher.find(cell, scope, home)) > 1:
                rivals = listed([matcher.paths[index] for index in found])
                raise DatasetError(
                    f"{cell!r} on {self._rows.where(row)} could be {rivals}. Give its folder or extension."
                )
            return found

        return find


def as_id(text: Any) -> Any:
    """Numbers compare by value."""
    return (text.lstrip("0") or "0") if isinstance(text, str) and text.isdecimal() else _comparable(text)
