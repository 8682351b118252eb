"""Finding the tables of a source, and how their rows join its samples, whatever holds those."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import classes, dialects, splits
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.ledger import TABLE_SUFFIXES
from convert.sources.pins import Pins
from convert.sources.recipe import OUTSIDE, Rule
from convert.sources.tables import annotations
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import Table, TableError
from convert.values import words
from convert.values.names import SPLITS, as_key, leaf, natural, parent, stem, suffix
from readers.errors import DatasetError
from readers.text import listed

_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls")
_MOST_TABLES, _MOST_ASKED = 64, 3


@dataclass(frozen=True)
class Fit:
    """One table against the samples: the rows of each sample that it reaches, and how many rows reach none."""

    path: str
    rule: Rule
    table: Table
    split: str | None
    rows: dict[int, list[int]]
    orphans: int = 0

    @property
    def named(self) -> bool:
        return bool(self.rule.header) or self.rule.delimiter is None or self.is_partition

    @property
    def is_partition(self) -> bool:
        """Whether it has no header, but its own name says what its one column is."""
        return self.rule.header == 0 and len(self.table.columns) == 2 and words.has(stem(self.path), words.PARTITIONS)

    @property
    def format(self) -> annotations.Format | None:
        return annotations.FORMATS.get(self.rule.format or "")

    @property
    def title(self) -> str:
        return leaf(self.path) if self.path.startswith(f"{OUTSIDE}/") else self.path

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The cells of those rows, but for the key, empty columns, and the row numbers that pandas and R write first."""
        rows, found = [row for own in self.rows.values() for row in own], {}
        for at, (name, cells) in enumerate(self.table.columns.items()):
            own = [cells[row] for row in rows]
            numbering = not at and name.startswith(("column_1", "Unnamed")) and all(map(str.isdigit, own))
            is_index = numbering and (self.named or len(self.table.columns) > 2)
            is_order = self.rule.key is None and len(self.table.columns) > 1 and own == list(map(str, range(len(own))))
            if self.rule.key not in (name, at + 1) and any(own) and not is_index and not is_order:
                found[name] = own
        return found


def candidates(inventory: Inventory, gathered: Gathered, pins: Pins) -> list[str]:
    if pins.tables is not None:
        return list(pins.tables)
    data = gathered.ledger.unclaimed()[0]
    paths = [
        p
        for p in data
        if suffix(p) in (*TABLE_SUFFIXES, ".mat") and inventory.types.get(p) in ("other", "sheet", "matlab")
    ]
    paths = [path for path in paths if not words.has(stem(path), words.DOCUMENTS)]
    crowded = Counter((parent(path), suffix(path)) for path in paths)
    if len(paths) > _MOST_TABLES:  # a file for each sample
        paths = [
            p
            for p in paths
            if suffix(p) in _DATA_SUFFIXES or (words.is_table(p) and crowded[parent(p), suffix(p)] <= _MOST_TABLES)
        ]
    return sorted(paths, key=natural)


def fits(
    inventory: Inventory, gathered: Gathered, paths: list[str], pins: Pins, trail: Trail
) -> tuple[list[Fit], dict[str, str], dict[str, str]]:
    """The tables that reach the samples, why some others cannot be used, and those that name no sample."""
    found, problems, unrelated = list[Fit](), {}, {}
    for path in paths:
        try:
            own = list(_fits(inventory, gathered, path, pins, trail))
        except TableError as error:
            own, problems[path] = [], str(error)
        # A file holds one table, or one for each split.
        by_split = [fit for fit in own if splits.in_name(fit.rule.at or "")]
        found += by_split if len(by_split) > 1 else sorted(own, key=lambda fit: -len(fit.rows))[:1]
        if not own and path not in problems:
            example = gathered.samples.names.read(np.zeros(1, np.int64))[0]
            unrelated[path] = f"none of its cells names an image, such as {example!r}"
    return found, problems, unrelated


def _fits(inventory: Inventory, gathered: Gathered, path: str, pins: Pins, trail: Trail) -> Iterator[Fit]:
    samples, split = gathered.samples, _split_of(path, gathered)
    rules = dialects.keyed(inventory, path, samples.matcher, trail)
    if samples.lengths is not None and not any(len(inventory.table(path, rule)) >= len(samples) > 1 for rule in rules):
        if (
            pins.tables
            or words.has(stem(path), words.TABLES | words.LABELS)
            or stem(path).lower() in SPLITS
            or words.is_label(words.without_split(stem(path)))
        ):
            fit = _in_order(inventory, gathered, path, split)
            if len(fit.columns) > 1 and not (pins.tables or pins.label_column):
                raise TableError(
                    f"{listed(list(fit.columns))} might put its rows in another order; if not, name it with --labels"
                )
            yield fit
        return
    for rule in rules:
        fit = _by_key(inventory, gathered, path, rule, split or _split_of(rule.at or "", gathered))
        # A few chance matches, as in a list of classes beside images named by number, do not make a table.
        expected = pins.tables or fit.format or (words.is_table(path) and suffix(path) in _DATA_SUFFIXES)
        if (
            words.has(stem(path), words.BOX_FILES)
            and not (pins.tables or fit.format)
            and len(fit.rows) == sum(map(len, fit.rows.values()))
        ):
            raise TableError("its one box for each image is used only if --labels names it")
        if fit.rows and (expected or len(fit.rows) > fit.orphans):
            yield fit
        elif fit.rows:
            raise TableError("most of its rows name no image; to use it, pass --labels")
    if not rules:
        yield from _by_subject(inventory, gathered, path, trail)


def _split_of(path: str, gathered: Gathered) -> str | None:
    """As the samples' own splits spell it."""
    split = splits.in_name(stem(path)) or words.split_in(parent(path))
    known = gathered.values["split"].values if "split" in gathered.values else []
    return next((name for name in known if name and split and words.same_split(name, split)), split)


def _by_key(inventory: Inventory, gathered: Gathered, path: str, rule: Rule, split: str | None) -> Fit:
    table, matcher, known = inventory.table(path, rule), gathered.samples.matcher, gathered.values.get("split")
    scope = known.where(lambda value: value == split) if known and split and split in known.values else None
    keys = list(table.columns.values())[rule.key - 1] if isinstance(rule.key, int) else table.columns[str(rule.key)]
    rows, orphans, home = dict[int, list[int]](), 0, as_key(parent(path))
    for row, cell in enumerate(keys):
        found = matcher.find(cell, scope, home)
        if len(found) > 1:
            rivals = listed([matcher.paths[index] for index in found])
            raise TableError(f"{cell!r} on line {table.lines[row]} could be {rivals}. Give its folder or extension")
        for sample in found:
            rows.setdefault(sample, []).append(row)
        orphans += not found
    return Fit(path, rule, table, split, dict(sorted(rows.items())), orphans)


def _in_order(inventory: Inventory, gathered: Gathered, path: str, split: str | None) -> Fit:
    known, lengths = gathered.values.get("split"), gathered.samples.lengths
    reached = (
        np.flatnonzero(known.where(lambda value: value == split))
        if known and split in known.values
        else np.arange(len(gathered.samples))
    )
    if len(reached) > 1 or lengths is None:
        raise TableError("there are several stacks of samples that its rows could belong to")
    table = inventory.table(path, rule := dialects.in_order(inventory, path))
    if len(table) != lengths[reached[0]]:
        raise TableError(f"it has {len(table):,} rows for {lengths[reached[0]]:,} samples")
    if table.faults:
        raise TableError(f"line {table.lines[min(table.faults)]} has more cells than the others")
    return Fit(
        path,
        rule,
        table,
        split if known and split in known.values else None,
        {int(reached[0]): list(range(len(table)))},
    )


def _by_subject(inventory: Inventory, gathered: Gathered, path: str, trail: Trail) -> Iterator[Fit]:
    """A row for each folder, where folders hold a patient or a scan each."""
    for name in ("group", "label"):
        column = gathered.samples.values.get(name)
        if column is None or not classes.are_ids(subjects := sorted(column.present())):
            continue
        for rule in dialects.keyed(inventory, path, Matcher([f"{subject}." for subject in subjects]), trail):
            table = inventory.table(path, rule)
            places = {cell: row for row, cell in enumerate(table.columns.get(str(rule.key), ()))}
            findings = [
                c
                for c, own in table.columns.items()
                if c != rule.key and words.is_label_column(c) and len(set(own)) < len(own)
            ]
            if findings and places.keys() >= set(subjects):
                rows = {sample: [places[cell]] for sample, cell in enumerate(column.cells()) if cell in places}
                yield Fit(path, edited(rule, on=name, extra="ignore"), table, None, rows)
                return


def without_rivals(found: list[Fit], gathered: Gathered, pins: Pins, trail: Trail) -> tuple[list[Fit], list[str]]:
    """The tables to use, and those that only repeat them. Two that say different things of one sample are rivals."""
    found = _with_splits(found, gathered)
    beaten, repeats, asked = set[int](), [], 0
    for (a, first), (b, second) in combinations(enumerate(found), 2):
        if a in beaten or b in beaten or not _are_rivals(first, second):
            continue
        if (loser := _redundant(first, second)) is not None:
            beaten.add((a, b)[loser])
            repeats.append((first, second)[loser].path)
            continue
        ranks = [_rank(first, second), _rank(second, first)]
        order = [a, b] if ranks[0] >= ranks[1] else [b, a]
        best, other = (found[at].title for at in order)
        text = f"{other!r} was not used: {best!r} describes the same images; --labels names a table"
        weight, asked = (
            Weight.WARN if ranks[0] != ranks[1] or first.format or not first.columns else Weight.ASK,
            asked + 1,
        )
        beaten.add(
            order[1 - (asked <= _MOST_ASKED and trail.choose(weight, text, f"{best!r} is used", f"{other!r} is used"))]
        )
    kept = [fit for at, fit in enumerate(found) if at not in beaten]
    used = {fit.path for fit in kept if fit.columns or fit.split}
    return [fit for fit in kept if fit.path in used], [
        path for path in repeats + [fit.path for fit in kept] if path not in used
    ]


def _with_splits(found: list[Fit], gathered: Gathered) -> list[Fit]:
    """Settle the splits that the tables' names give, which depend on the other tables."""
    given = [fit for fit in found if fit.split]
    if (
        "split" not in gathered.values
        and len({fit.split for fit in given}) == 1
        and len(set().union(*(fit.rows for fit in given))) == len(gathered.samples)
    ):
        return [replace(fit, split=None) for fit in found]  # it divides nothing, whatever its name
    # Beside lists for train and val, trainval is only the two together.
    finer = any(str(fit.split).startswith("val") for fit in given) and any(
        f.split == "train" and not splits.is_trainval(f.path) for f in given
    )
    return [replace(fit, split=None) if finer and splits.is_trainval(stem(fit.path)) else fit for fit in found]


def _are_rivals(first: Fit, second: Fit) -> bool:
    if first.rows.keys().isdisjoint(second.rows) or bool(first.columns) != bool(second.columns):
        return False
    if first.format and second.format:
        return bool(first.format.boxes) == bool(second.format.boxes)
    other_columns = first.columns and first.named and second.named and first.columns.keys().isdisjoint(second.columns)
    return not (
        other_columns and (first.rows.keys() == second.rows.keys() or bool(first.format) != bool(second.format))
    )


def _redundant(first: Fit, second: Fit) -> int | None:
    """Which of the two, 0 or 1, adds nothing to the other."""
    for loser, (own, other) in reversed(list(enumerate([(first, second), (second, first)]))):
        if (
            own.split in (None, other.split)
            and (not own.columns or _is_within(own, other))
            and (own.columns or not own.split or own.rows.keys() <= other.rows.keys())
        ):
            return loser
    return None


def _is_within(own: Fit, other: Fit) -> bool:
    """Whether `other` says the same of the samples that both have, and has them all or else divides them into splits."""
    shared = own.rows.keys() & other.rows.keys()

    def said(fit: Fit) -> set[tuple[str, ...]]:
        return {
            tuple(fit.table.columns[name][row] for sample in sorted(shared) for row in fit.rows[sample])
            for name in fit.columns
        }

    return (len(shared) == len(own.rows) or bool(other.split and not own.split)) and said(own) <= said(other)


def _rank(fit: Fit, other: Fit) -> tuple[bool, ...]:
    return bool(fit.format), words.is_table(fit.path) if fit.columns else bool(fit.split)


def expect_usable(
    inventory: Inventory, broken: dict[str, str], unrelated: dict[str, str], needed: bool, pins: Pins
) -> None:
    """A table that was named, or that samples without labels seem to need, is never passed over."""
    for path, problem in (broken | unrelated).items():
        is_sheet = inventory.types.get(path) == "sheet"
        named = (words.has(stem(path), words.TABLES) and suffix(path) in _DATA_SUFFIXES) or (is_sheet and needed)
        if pins.tables or (needed and named) or (named and path in broken):
            raise DatasetError(
                f"{inventory.blob(path).name}: {problem}. Mend it, or pass --labels none to go without a table."
            )
    if pins.label_column not in (None, "none") and needed:
        raise DatasetError(
            f"{inventory.tree.name}: --label-column needs a label table, and none was found. Name it with --labels."
        )
