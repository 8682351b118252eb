"""Finding the tables of a source that reach its samples, whatever holds those."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from convert.sources.build import Gathered
from convert.sources.guess import dialects, splits, subjects
from convert.sources.guess.descriptions import describes_scans
from convert.sources.guess.fits import Fit, as_known, by_key, reach, scope_of
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory
from convert.sources.ledger import TABLE_SUFFIXES, lists_pictures
from convert.sources.pins import Pins
from convert.sources.recipe import Rule
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import SPLITS, natural, parent, stem, suffix
from readers.text import listed

DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls")
_MOST_TABLES = 64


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
    kind = inventory.types.get(path)
    readable = kind in ("matlab", "parquet") or (kind in ("other", "sheet") and suffix(path) in TABLE_SUFFIXES)
    if kind in ("npy", "npz", "hdf5") or (kind == "other" and not readable):
        readable = is_named_as_table(inventory, path)
    return readable and not words.is_document(stem(path)) and not describes_scans(inventory, path)


def is_named_as_table(inventory: Inventory, path: str) -> bool:
    """For a file that its type does not show to be one: `labels.npy`, or `train.data` with lines that name pictures."""
    if inventory.types.get(path) == "other":
        return words.is_table(path) and lists_pictures(inventory, path)
    return bool(inventory.files["picture"]) and words.is_label(words.without_split(stem(path)))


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
    for fit in subjects.linked(found.fits, found.unrelated, gathered):
        found.unrelated.remove(fit.path)
        found.fits.append(fit)
    return found


def _fits(gathered: Gathered, path: str, pins: Pins, trail: Trail) -> list[Fit]:
    inventory, samples = gathered.ledger.inventory, gathered.samples
    split = _split_of(path, gathered)
    rules = dialects.keyed(inventory, path, samples.matcher, trail)
    lists_stacks = any(len(inventory.table(path, rule)) >= len(samples) > 1 for rule in rules)
    if samples.lengths is not None and not lists_stacks:
        return [_in_order(gathered, path, split, pins)] if pins.tables or _is_named_for_labels(path) else []
    # Patients' numbers may also be those of some pictures.
    names_files = any(rule.format or suffix(inventory.table(path, rule).column(rule.key or "")[0]) for rule in rules)
    others = iter(()) if names_files else subjects.fits(gathered, path, split)
    return _by_name(gathered, path, rules, split, others)


def _by_name(gathered: Gathered, path: str, rules: list[Rule], split: str | None, others: Iterator[Fit]) -> list[Fit]:
    """Or else the first of `others`, where the names reach only some samples."""
    try:
        found = [by_key(gathered, path, rule, split or _split_of(rule.at or "", gathered)) for rule in rules]
    except TableError:
        if other := next(others, None):
            return [other]
        raise
    found = [fit for fit in found if fit.rows]
    if any(len(fit.rows) == reach(gathered, fit) for fit in found):
        return found
    other = next(others, None)
    if other is None or (found and other.rule.on == "@number"):
        return found
    return [other] if all(len(other.rows) > len(fit.rows) for fit in found) else found


def _is_named_for_labels(path: str) -> bool:
    name = stem(path)
    if words.is_class_names(name) and "names" in words.of(name):
        return False
    return words.has(name, words.TABLES) or name.lower() in SPLITS or words.is_label(words.without_split(name))


def _split_of(path: str, gathered: Gathered) -> str | None:
    """As the samples' own splits spell it."""
    split = splits.in_name(stem(path)) or words.split_in(parent(path))
    return split and as_known(split, gathered)


def _in_order(gathered: Gathered, path: str, split: str | None, pins: Pins) -> Fit:
    inventory, lengths, scope = gathered.ledger.inventory, gathered.samples.lengths, scope_of(gathered, split)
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


def why_unrelated(gathered: Gathered, path: str) -> str:
    blob, example = gathered.ledger.inventory.blob(path), gathered.samples.matcher.paths[0]
    if blob.size < 1 << 12 and len(lines := blob.read().strip().splitlines()) < 1 + (suffix(path) in (".csv", ".tsv")):
        return "it has no rows below its header" if lines else "it is empty"
    return f"none of its cells names an image, such as {example!r}"


def by_position(gathered: Gathered, path: str) -> Fit | None:
    """For a table of labels alone that has as many rows as there are files, or as its split has."""
    inventory = gathered.ledger.inventory
    scope = scope_of(gathered, split := _split_of(path, gathered))
    samples = range(len(gathered.samples)) if scope is None else np.flatnonzero(scope).tolist()
    is_text = suffix(path) in (".csv", ".tsv", ".txt")
    if is_text and inventory.content(path).count(b"\n") > 4 * len(gathered.samples) + 100:
        return None  # far too long, which is quicker to count than to parse
    with suppress(TableError):
        rule = dialects.in_order(inventory, path)
        table = inventory.table(path, rule)
        rows = {sample: [row] for row, sample in enumerate(samples[: len(table)])}
        fit = Fit(path, rule, table, None if scope is None else split, rows)
        repeats = any(len(set(own)) < len(own) for own in fit.columns.values())
        if len(table) == len(samples) and repeats and not table.faults:
            return fit
    return None
