"""What a competition's sample submission shows: which column is to be predicted, and for which samples."""

from contextlib import suppress
from dataclasses import replace

from convert.sources.build import Gathered
from convert.sources.guess import dialects
from convert.sources.guess.fits import Fit, by_key, covered
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import Rule
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import stem, suffix


def _submissions(inventory: Inventory) -> list[str]:
    return [
        path for path in inventory.paths("other") if suffix(path) == ".csv" and "submission" in words.of(stem(path))
    ]


def targets(inventory: Inventory) -> set[str]:
    """The submission's headings."""
    for path in _submissions(inventory)[:1]:
        with suppress(TableError):
            return set(inventory.table(path, Rule(table=path, delimiter=",", header=1)).columns)
    return set()


def test_lists(fits: list[Fit], gathered: Gathered, pins: Pins) -> list[Fit]:
    """The submission, where it lists just the pictures that the table for training leaves out."""
    inventory, count = gathered.ledger.inventory, len(gathered.samples)
    if pins.tables or "split" in gathered.values or not any(fit.split for fit in fits) or covered(fits) == count:
        return []
    for path in _submissions(inventory)[:1]:
        with suppress(TableError):
            for rule in dialects.keyed(inventory, path, gathered.samples.matcher, Trail()):
                fit = by_key(gathered, path, rule, "test")
                if covered([*fits, fit]) == covered(fits) + len(fit.rows) == count:
                    return [replace(fit, bare=True)]
    return []
