"""Finding the tables of a source, and which samples their rows reach, whatever holds those."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import classes, dialects, splits
from convert.sources.guess.claims import Claim, loosely
from convert.sources.guess.descriptions import describes_scans
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory
from convert.sources.ledger import TABLE_SUFFIXES
from convert.sources.pins import Pins
from convert.sources.recipe import OUTSIDE, Rule
from convert.sources.tables import annotations
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import Table, TableError
from convert.values import words
from convert.values.names import SPLITS, as_key, leaf, natural, parent, stem, suffix
from readers.schema import Array
from readers.text import listed

DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls")
_MOST_TABLES = 64


@dataclass(frozen=True)
class Fit:
    """One table against the samples: the rows of each sample that it reaches, and how many rows reach none.

    `topic` is what the one column of a table without a header holds, where the file's name says so.
    """

    path: str
    rule: Rule
    table: Table
    split: str | None
    rows: dict[int, list[int]]
    orphans: int = 0
    topic: str | None = None

    @property
    def named(self) -> bool:
        return bool(self.rule.header or self.topic) or self.rule.delimiter is None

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
        unheaded = number == 1 and name.startswith(("column_1", "Unnamed"))
        return unheaded and self.named and all(map(str.isdigit, cells))

    def claim(self, rule: Rule, section: str = "join") -> Claim:
        rule = edited(rule, table="*", split=self.split)
        if self.path.startswith(f"{OUTSIDE}/") and self.path.count("/") == 2:
            return Claim(self.path, (f"{parent(self.path)}/*",), section, rule, "file")
        return loosely(self.path, section, "file", rule)


@dataclass
class Survey:
    """The tables that reach samples, why some others cannot be used, and those that name no sample."""

    fits: list[Fit] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    unrelated: list[str] = field(default_factory=list)


def candidates(inventory: Inventory, unclaimed: list[str], pins: Pins) -> list[str]:
    if pins.tables is not None:
        return list(pins.tables)
    paths = [path for path in unclaimed if _may_be_table(inventory, path)]
    if len(paths) > _MOST_TABLES:  # a file for each sample
        crowds = Counter((parent(path), suffix(path)) for path in paths)
        lone = {path for path in paths if crowds[parent(path), suffix(path)] <= _MOST_TABLES}
        paths = [path for path in paths if suffix(path) in DATA_SUFFIXES or (path in lone and words.is_table(path))]
    return sorted(paths, key=natural)


def _may_be_table(inventory: Inventory, path: str) -> bool:
    readable = inventory.types.get(path) in ("other", "sheet", "matlab") and suffix(path) in (*TABLE_SUFFIXES, ".mat")
    return readable and not words.has(stem(path), words.DOCUMENTS) and not describes_scans(inventory, path)


def survey(gathered: Gathered, paths: list[str], pins: Pins, trail: Trail) -> Survey:
    found = Survey()
    for path in paths:
        try:
            fits = _fits(gathered, path, pins, trail)
        except TableError as error:
            found.broken[path] = str(error)
            continue
        # A file holds one table, or one for each split.
        by_split = [fit for fit in fits if splits.in_name(fit.rule.at or "")]
        if len(by_split) > 1:
            found.fits += by_split
        elif fits:
            found.fits.append(max(fits, key=lambda fit: len(fit.rows)))
        else:
            found.unrelated.append(path)
    return found


def _fits(gathered: Gathered, path: str, pins: Pins, trail: Trail) -> list[Fit]:
    inventory, samples = gathered.ledger.inventory, gathered.samples
    split = _split_of(path, gathered)
    rules = dialects.keyed(inventory, path, samples.matcher, trail)
    lists_stacks = any(len(inventory.table(path, rule)) >= len(samples) > 1 for rule in rules)
    if samples.lengths is not None and not lists_stacks:
        return [_in_order(gathered, path, split, pins)] if pins.tables or _is_named_for_labels(path) else []
    fits = [by_key(gathered, path, rule, split or _split_of(rule.at or "", gathered)) for rule in rules]
    fits = [fit for fit in fits if fit.rows]
    if any(len(fit.rows) == reach(gathered, fit) for fit in fits):
        return fits
    # Patients' numbers may also be those of some pictures.
    return list(_by_subject(gathered, path, fits))[:1] or fits


def _is_named_for_labels(path: str) -> bool:
    name = stem(path)
    if words.is_class_names(name) and "names" in words.of(name):
        return False
    return words.has(name, words.TABLES) or name.lower() in SPLITS or words.is_label(words.without_split(name))


def _split_of(path: str, gathered: Gathered) -> str | None:
    """As the samples' own splits spell it."""
    split = splits.in_name(stem(path)) or words.split_in(parent(path))
    return split and as_known(split, gathered)


def as_known(split: str, gathered: Gathered) -> str:
    known = gathered.values["split"].values if "split" in gathered.values else []
    return next((name for name in known if name and words.same_split(name, split)), split)


def _scope(gathered: Gathered, split: str | None) -> Array | None:
    """Which samples are in the split, if any are known to be."""
    known = gathered.values.get("split")
    return known.where(lambda value: value == split) if known and split and split in known.values else None


def reach(gathered: Gathered, *fits: Fit) -> int:
    """How many samples there are in the splits that these tables have rows for."""
    known = gathered.values.get("split")
    if known is None:
        return len(gathered.samples)
    reached = known.at(np.array([sample for fit in fits for sample in fit.rows])).present()
    return int(known.where(set(reached).__contains__).sum())


def by_key(gathered: Gathered, path: str, rule: Rule, split: str | None) -> Fit:
    table, matcher = gathered.ledger.inventory.table(path, rule), gathered.samples.matcher
    scope, home = _scope(gathered, split), as_key(parent(path))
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


def _in_order(gathered: Gathered, path: str, split: str | None, pins: Pins) -> Fit:
    inventory, lengths, scope = gathered.ledger.inventory, gathered.samples.lengths, _scope(gathered, split)
    stacks = np.arange(len(gathered.samples)) if scope is None else np.flatnonzero(scope)
    if len(stacks) > 1 or lengths is None:
        raise TableError("there are several stacks of samples that its rows could belong to")
    rule = dialects.in_order(inventory, path)
    table = inventory.table(path, rule)
    if len(table) != lengths[stacks[0]]:
        raise TableError(f"it has {len(table):,} rows for {lengths[stacks[0]]:,} samples")
    if table.faults:
        raise TableError(f"line {table.lines[min(table.faults)]} has more cells than the others")
    fit = Fit(path, rule, table, None if scope is None else split, {int(stacks[0]): list(range(len(table)))})
    if len(fit.columns) > 1 and not (pins.tables or pins.label_column):
        raise TableError(
            f"{listed(list(fit.columns))} might put its rows in another order; if not, name it with --labels"
        )
    return fit


def _by_subject(gathered: Gathered, path: str, by_name: list[Fit]) -> Iterator[Fit]:
    """A row for each folder, where folders hold a patient or a scan each."""
    if any(fit.format or suffix(fit.table.column(fit.rule.key or "")[0]) for fit in by_name):
        return
    inventory = gathered.ledger.inventory
    for name in ("group", "label"):
        column = gathered.samples.values.get(name)
        subjects = sorted(filter(None, column.present())) if column else []
        if not column or not subjects or (name == "label" and not classes.are_ids(subjects)):
            continue
        matcher = Matcher([f"{subject}." for subject in subjects])
        for rule in dialects.keyed(inventory, path, matcher, Trail()):
            table = inventory.table(path, rule)
            places = {_as_id(cell): row for row, cell in enumerate(table.column(rule.key or ""))}
            rows = {n: [places[key]] for n, key in enumerate(map(_as_id, column.cells())) if key in places}
            fit = Fit(path, edited(rule, on=name, extra="ignore"), table, None, rows)
            if 2 * len(rows) > len(column) and (name == "group" or _has_findings(fit)):
                yield fit


def _as_id(text: str | None) -> str | None:
    return text.lstrip("0") if text and text.isdecimal() else text


def _has_findings(fit: Fit) -> bool:
    """Unlike a table that describes classes, which numbered folders may also be."""
    key = str(fit.rule.key)
    if words.is_label_column(key):
        return False
    repeating = [name for name in fit.columns if len(set(fit.table.columns[name])) < len(fit.table)]
    about_subjects = words.has(key, words.SUBJECTS) or words.has(stem(fit.path), words.TABLES)
    return any(map(words.is_label_column, repeating)) or (about_subjects and bool(repeating))
