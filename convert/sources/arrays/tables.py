"""Label tables that lie beside arrays."""

import csv
import io
from collections import defaultdict
from dataclasses import dataclass

from convert.sources import naming
from convert.sources.census import Census, suffix
from convert.sources.tree import Tree

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".xls", ".ods")
_WORDS = frozenset({"metadata", "annotations", "groundtruth", "truth", "gt"})


@dataclass(frozen=True)
class Table:
    """The one column of labels, and the `others` beside it by name."""

    path: str
    labels: list[str]
    others: dict[str, list[str]]

    @property
    def split(self) -> str | None:
        return naming.split_in(self.path)

    def by_name(self, keys: list[str]) -> tuple[str, list[str]] | None:
        """The column that names each of the samples once, and their labels."""
        names = [key.rpartition("/")[2] for key in keys]
        for column, cells in self.others.items() if len(set(names)) == len(names) else ():
            rows = defaultdict(list)
            for cell, label in zip(cells, self.labels, strict=True):
                for spelling in {cell.rpartition("/")[2], naming.stem(cell)}:
                    rows[spelling].append(label)
            if len(cells) == len(names) and all(len(rows[name]) == 1 for name in names):
                return column, [rows[name][0] for name in names]
        return None

    def in_order(self, count: int) -> list[str] | None:
        """The labels of a stack, where no column could put the rows in another order."""
        numbers = [str(row) for row in range(len(self.labels))]
        plain = all(cells == numbers for cells in self.others.values())
        return self.labels if plain and len(self.labels) == count else None


def named_as_tables(census: Census) -> list[str]:
    def is_named(path: str) -> bool:
        name = naming.stem(path)
        if naming.is_class_names(name):
            return False
        only_split = name.lower() in naming.SPLITS and suffix(path) in (".csv", ".tsv")
        return only_split or naming.is_label(naming.without_split(name)) or not _WORDS.isdisjoint(naming.words(name))

    others = census.files["other"] + census.files["spreadsheet"]
    return [path for path in others if suffix(path) in _SUFFIXES and is_named(path)]


def read(tree: Tree, path: str) -> Table | None:
    """None unless it is a regular CSV file whose header names one column of labels, with no gaps in it."""
    if suffix(path) not in (".csv", ".tsv"):
        return None
    try:
        text = b"".join(tree.seekable([path])[0].blocks()).decode("utf-8-sig")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row]
        columns = {cells[0].strip(): [cell.strip() for cell in cells[1:]] for cells in zip(*rows, strict=True)}
    except (ValueError, csv.Error):
        return None
    names = list(filter(naming.is_label, columns))
    if len(names) != 1 or len(columns) != len(rows[0]) or not all(columns[names[0]]):
        return None
    return Table(path, columns.pop(names[0]), columns)
