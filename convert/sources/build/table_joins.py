"""The `[[join]]` rules that have a `table`: which rows belong to which sample."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from convert.sources.build.items import Matched, Share, texts
from convert.sources.build.joins import REMEDY, Joined, Orphan, as_id, joined_on, offsets, partners_of
from convert.sources.build.rows import Rows
from convert.sources.build.samples import Samples
from convert.sources.recipe import RecipeError
from convert.sources.recipe_text import nearest
from convert.values.columns import Bad, Coded
from convert.values.names import as_key, parent, stem
from readers.errors import DatasetError
from readers.schema import Array, Indices
from readers.text import counted, listed

# Each sample's rows.
_Groups = dict[int, list[int]]
# What `on` can name besides placeholders, and the values that it has in a path.
_IN_PATHS: dict[str, Callable[[str], list[str]]] = {
    "@folder": lambda path: list(dict.fromkeys(path.split("/")[:-1])),
    "@number": lambda path: re.findall(r"[0-9]+", stem(path))[-1:],
}


def members_by(on: str, samples: Samples, values: dict[str, Coded], scope: Array | None) -> dict[str, list[int]]:
    """For each value of `on`, the samples that have it, among those that are true in `scope`."""
    each = map(_IN_PATHS[on], samples.matcher.paths) if on in _IN_PATHS else ([cell] for cell in values[on].cells())
    members: dict[str, list[int]] = {}
    for sample, own in enumerate(each):
        for value in filter(None, own) if scope is None or scope[sample] else ():
            members.setdefault(as_id(value), []).append(sample)
    return members


def join_tables(matched: Matched, samples: Samples, values: dict[str, Coded]) -> Joined:
    """`values` are the samples' placeholders, and the text that earlier joins gave them."""
    unread: set[int] = set()
    if matched.rule.key is None and values.keys() & (matched.values.keys() - {"split", "label"}):
        # Among a file for each picture, one that belongs to none may be something else, such as a list of classes.
        unread = {file for file, own in enumerate(partners_of(matched, samples, values)) if not own}
    return _Join(Rows.of(matched, unread), samples, values).joined()


class _Join:
    def __init__(self, rows: Rows, samples: Samples, values: dict[str, Coded]) -> None:
        self._rows, self._samples, self._values = rows, samples, values
        self._matched, self._rule = rows.matched, rows.matched.rule
        self._title = rows.title() if len(rows.paths) == 1 else repr(self._rule.table)
        self._absent = Bad(f"it has no row in {self._title}", REMEDY)
        self._files = np.full(len(samples), -1)  # the table that each sample is in
        self._orphans: list[Orphan] = []
        self._disputed: dict[int, Bad] = {}

    def joined(self) -> Joined:
        rows, own = self._rows, self._matched.values
        at = np.full(len(self._samples), -1)
        if self._rule.many or (rows.format and rows.format.boxes):
            groups = self._by_file() if rows.key is None else self._by_key()
            at[list(groups)] = np.arange(len(groups))
            shares = self._lists(list(groups.values()), at)
        elif rows.key is None:
            at = self._in_order()
            shares = [replace(rows.share(name, at, self._absent), sliced=True) for name in rows.sources]
        else:
            groups = self._by_key()
            at[list(groups)] = [group[0] for group in groups.values()]
            shares = self._single(groups, at)
        shares += [Share(name, texts(name, own[name]), self._files, self._absent) for name in self._given_by_path()]
        fields = listed([share.name for share in shares], 8) or "nothing"
        note = f"took {fields} from {counted(len(rows), 'row')} of {self._title}"
        disputes = [bad.reason for bad in self._disputed.values()]
        painted = rows.format and any({"mask", "bitmap"} & set(own.columns.get("shape", ())) for own in rows.tables)
        warnings = [f"of the masks in {self._title}, only boxes are kept. Export them as PNG"] if painted else []
        return Joined(self._rule, shares, at >= 0, self._orphans, note, disputes, warnings)

    def _given_by_path(self) -> list[str]:
        """The split or label that a table gives by where it lies, unless it was joined on that."""
        given = [name for name in ("split", "label") if name in self._matched.values and name not in self._rows.sources]
        return [name for name in given if self._rows.key or name not in self._values]

    def _single(self, groups: _Groups, at: Indices) -> list[Share]:
        rows = self._rows
        for first, *others in groups.values():
            for row in others:
                if any(cells[row] != cells[first] for cells in rows.cells.values()):
                    reason = f"{rows.where(row)} disagrees with an earlier row for the same sample"
                    self._disputed[first] = Bad(reason, "Mend the table")
        return [rows.share(name, at, self._absent, self._disputed) for name in rows.sources]

    def _lists(self, groups: list[list[int]], at: Indices) -> list[Share]:
        """A row with nothing but its key, or an object without a box, says that the sample has no entries."""
        deciding = [] if self._rows.format else [self._rows.cells[name] for name in self._rows.sources.get("boxes", ())]
        if filled := list(map(any, zip(*(deciding or self._rows.cells.values()), strict=True))):
            groups = [[row for row in own if filled[row]] for own in groups]
        return [self._rows.lists(name, groups, at, self._absent) for name in self._rows.sources]

    def _partnered(self) -> list[tuple[int, list[int]]]:
        """Each table with the samples that share its placeholders. Those that have none become orphans."""
        partners = list(enumerate(partners_of(self._matched, self._samples, self._values)))
        for file, members in partners:
            if not members:
                reason = f"{self._rows.title(file)} belongs to no image"
                self._orphans.append(Orphan(as_key(self._rows.paths[file]), reason, self._matched.splits[file]))
        return [(file, members) for file, members in partners if members]

    def _in_order(self) -> Indices:
        rows, at = self._rows, np.full(len(self._samples), -1)
        for file, members in self._partnered():
            if (earlier := int(self._files[members[0]])) >= 0:
                raise RecipeError(
                    f"{rows.title(earlier)} and {rows.title(file)} both fit {self._samples.name(members[0])!r}: "
                    f"{joined_on(self._matched, self._values)}. Give the join a `key`, or the samples' placeholders."
                )
            name = self._matched.ledger.inventory.blob(rows.paths[file]).name
            at[members] = rows.starts[file] + offsets(self._samples, members, len(rows.tables[file]), f"{name}: it")
            self._files[members] = file
        return at

    def _by_file(self) -> _Groups:
        groups, starts = _Groups(), self._rows.starts
        for file, members in self._partnered():
            if len(members) > 1 and self._files[members[0]] >= 0:
                how = joined_on(self._matched, self._values)
                raise RecipeError(f"{how}, so several tables fit several samples. Give both the same placeholders.")
            self._files[members] = file
            for sample in members:
                groups.setdefault(sample, []).extend(range(starts[file], starts[file + 1]))
        return groups

    def _by_key(self) -> _Groups:
        rows, groups, strays = self._rows, _Groups(), []
        for file in range(len(rows.paths)):
            find = self._by_value(self._rule.on, file) if self._rule.on else self._by_name(file)
            for row in range(rows.starts[file], rows.starts[file + 1]):
                members = find(rows.keys[row])
                for sample in members:
                    groups.setdefault(sample, []).append(row)
                    self._files[sample] = file
                if not members:
                    strays.append((file, row))
        if not groups and len(rows) and not self._rule.optional:
            raise RecipeError(
                f"{self._matched.place}: no cell in the `key` column of {self._title}, such as {rows.keys[0]!r}, names "
                f"a sample, such as {self._samples.name(0)!r}. Its columns are {listed(rows.names, 10)}."
            )
        for file, row in strays:
            if not rows.is_comment(row):
                reason = f"{rows.where(row)} names no image"
                self._orphans.append(Orphan(rows.keys[row], reason, self._matched.splits[file]))
        return groups

    def _scope(self, file: int) -> Array | None:
        """A table that lies in a split names that split's samples."""
        split, splits = self._matched.splits[file], self._values.get("split")
        return splits.where(lambda value: value == split) if split and splits and split in splits.values else None

    def _by_value(self, on: str, file: int) -> Callable[[str], list[int]]:
        if on not in self._values and on not in _IN_PATHS:
            near = nearest(on, [*filter(str.isidentifier, self._values), *_IN_PATHS])
            raise RecipeError(f"{self._matched.place}: `on` names {on!r}. The nearest placeholders are {near}.")
        members = members_by(on, self._samples, self._values, self._scope(file))
        return lambda cell: members.get(as_id(cell), [])

    def _by_name(self, file: int) -> Callable[[str], list[int]]:
        scope = self._scope(file)
        rows, matcher = self._rows, self._samples.matcher
        home = as_key(parent(rows.paths[file]))

        def find(cell: str) -> list[int]:
            if len(found := matcher.find(cell, scope, home)) > 1:
                where = rows.where(rows.keys.index(cell, rows.starts[file]))
                rivals = listed([matcher.paths[index] for index in found])
                raise DatasetError(f"{cell!r} on {where} could be {rivals}. Give its folder or extension.")
            return found

        return cache(find) if self._rule.many or rows.format else find
