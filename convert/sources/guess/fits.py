"""A table against the samples: which of them its rows reach."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess.claims import Claim, loosely
from convert.sources.recipe import OUTSIDE, Rule
from convert.sources.tables import annotations
from convert.sources.tables.table import Table, TableError
from convert.values import words
from convert.values.names import as_key, leaf, parent, stem
from readers.schema import Array
from readers.text import listed


@dataclass(frozen=True)
class Fit:
    """One table against the samples: the rows of each sample that it reaches, and how many rows reach none.

    `topic` is what the one column of a table without a header holds, where the file's name says so. Of a `bare`
    table only the names are used.
    """

    path: str
    rule: Rule
    table: Table
    split: str | None
    rows: dict[int, list[int]]
    orphans: int = 0
    topic: str | None = None
    bare: bool = False

    @property
    def named(self) -> bool:
        return bool(self.rule.header or self.topic or self.rule.each) or self.rule.delimiter is None

    @property
    def format(self) -> annotations.Format | None:
        return annotations.FORMATS.get(self.rule.format or "")

    @property
    def title(self) -> str:
        return leaf(self.path) if self.path.startswith(f"{OUTSIDE}/") else self.path

    @cached_property
    def repeated(self) -> list[list[int]]:
        """The rows of each sample that has several."""
        return [own for own in self.rows.values() if len(own) > 1] if self.rule.key else []

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The cells of the rows that reach a sample, but for the key, empty columns and row numbers."""
        if self.bare:
            return {}
        rows, found = [row for own in self.rows.values() for row in own], {}
        for number, (name, cells) in enumerate(self.table.columns.items(), 1):
            if self.rule.key not in (name, number):
                own = [cells[row] for row in rows]
                if any(own) and not self._numbers_rows(number, name, own):
                    found[name] = own
        return found

    def _numbers_rows(self, number: int, name: str, cells: list[str]) -> bool:
        """As pandas and R do, in a first column without a heading."""
        width = len(self.table.columns)
        if self.rule.key is None and width > 1 and cells == list(map(str, range(len(cells)))):
            return True
        unheaded = number == 1 < width and name.startswith(("column_1", "Unnamed"))
        return unheaded and self.named and all(map(str.isdigit, cells))

    def claim(self, rule: Rule, section: str = "join") -> Claim:
        rule = edited(rule, table="*", split=self.split)
        if self.path.startswith(f"{OUTSIDE}/") and self.path.count("/") == 2:
            return Claim(self.path, (f"{parent(self.path)}/*",), section, rule, "file")
        return loosely(self.path, section, "file", rule)


def as_known(split: str, gathered: Gathered) -> str:
    known = gathered.values["split"].values if "split" in gathered.values else []
    return next((name for name in known if name and words.same_split(name, split)), split)


def scope_of(gathered: Gathered, split: str | None) -> Array | None:
    """Which samples are in the split, if any are known to be."""
    known = gathered.values.get("split")
    return known.where(lambda value: value == split) if known and split and split in known.values else None


def covered(fits: list[Fit]) -> int:
    """How many samples have a row."""
    return len(set().union(*(fit.rows for fit in fits)))


def reach(gathered: Gathered, *fits: Fit) -> int:
    """How many samples there are in the splits that these tables have rows for."""
    known = gathered.values.get("split")
    if known is None:
        return len(gathered.samples)
    reached = known.at(np.array([sample for fit in fits for sample in fit.rows])).present()
    return int(known.where(set(reached).__contains__).sum())


def by_key(gathered: Gathered, path: str, rule: Rule, split: str | None) -> Fit:
    table, matcher = gathered.ledger.inventory.table(path, rule), gathered.samples.matcher
    scope, home = scope_of(gathered, split), as_key(parent(path))
    rows, orphans = dict[int, list[int]](), 0
    for row, cell in enumerate(table.column(rule.key or "")):
        found = matcher.find(cell, scope, home)
        if len(found) > 1:
            rivals = listed([matcher.paths[index] for index in found])
            raise TableError(f"{cell!r} on line {table.lines[row]} could be {rivals}. Give its folder or extension")
        if found:
            rows.setdefault(found[0], []).append(row)
        else:
            orphans += 1
    is_partition = rule.header == 0 and len(table.columns) == 2 and words.has(stem(path), words.PARTITIONS)
    return Fit(path, rule, table, split, dict(sorted(rows.items())), orphans, "partition" if is_partition else None)
