"""Label tables for arrays: a row that names each file or group, or a row for each sample of a stack, in order."""

from dataclasses import dataclass
from functools import cached_property

from convert.options import Options
from convert.sources.arrays.units import Unit
from convert.sources.census import Census, suffix
from convert.sources.files.blobs import Blob
from convert.sources.files.tree import Tree
from convert.sources.tables import columns, named_by_flag, ordered, parsing, report
from convert.sources.tables.columns import Cells
from convert.sources.tables.matching import Matcher
from convert.sources.tables.parsing import TableError
from convert.values import words as naming
from convert.values.columns import Source
from readers.errors import DatasetError
from readers.text import counted, listed

_SPREADSHEETS = (".xlsx", ".xls", ".ods")
_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", *_SPREADSHEETS)
_WORDS = frozenset({"metadata", "annotations", "groundtruth", "truth", "gt"})
_MOST_TABLES = 32


@dataclass(frozen=True)
class Labels:
    """A label for each sample of some splits, and the table's other columns."""

    by_split: dict[str, Cells]
    unused: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class Table:
    """A table and the `units` of each split. It gives labels for whole splits, or the reason why it cannot."""

    path: str
    blob: Blob
    options: Options
    units: dict[str, list[Unit]]

    @cached_property
    def by_name(self) -> Labels | TableError:
        try:
            return self._by_name()
        except TableError as error:
            return error

    def in_order(self, lengths: dict[str, list[int]]) -> Labels | TableError:
        """`lengths` are those of each split's stacks."""
        try:
            return self._in_order(lengths)
        except TableError as error:
            return error

    @cached_property
    def _data(self) -> bytes:
        if suffix(self.path) in _SPREADSHEETS:
            raise TableError("spreadsheets cannot be read; save it as CSV")
        return parsing.read(self.blob)

    def _own(self) -> list[str]:
        """The splits that it may describe."""
        named = naming.split_in(self.path)
        return [split for split in self.units if named and naming.same_split(named, split)] or list(self.units)

    def _by_name(self) -> Labels:
        samples = [(split, unit) for split in self._own() for unit in self.units[split]]
        matcher = Matcher([_file_name(unit) for _, unit in samples])
        table = parsing.parse(self._data, matcher)
        if table is None:
            raise TableError(f"none of its cells names a sample, such as {samples[0][1].key!r}")
        rows: dict[int, int] = {}
        for row, cell in enumerate(table.cells(table.file_column)):
            found = matcher.find(cell, None, self.path.rpartition("/")[0])
            if len(found) != 1 or rows.setdefault(found[0], row) != row:
                cause = "no sample" if not found else "several samples" if found[1:] else "a sample a second time"
                raise TableError(f"line {table.rows[row][0]} names {cause}")
        cells, unused = self._label_column(table, table.useful_columns())
        by_split: dict[str, Cells] = {samples[index][0]: [] for index in sorted(rows)}
        for index, (split, unit) in enumerate(samples):
            if split in by_split:
                if index not in rows:
                    raise TableError(f"it has no row for {unit.key!r}")
                by_split[split].append(cells[rows[index]])
        return Labels(by_split, unused, table.remarks)

    def _in_order(self, lengths: dict[str, list[int]]) -> Labels:
        split, *others = self._own()
        if others or len(lengths[split]) > 1:
            raise TableError("there are several stacks of samples that its rows could belong to")
        table = ordered.parse(self._data, lengths[split][0])
        numbers = [str(row) for row in range(len(table.rows))]
        keep = [column for column in range(table.width) if any(table.cells(column)) and table.cells(column) != numbers]
        cells, unused = self._label_column(table, keep or [table.width - 1])
        if unused and not (self.options.labels or self.options.label_column):
            raise TableError(f"{listed(unused)} might put its rows in another order; if not, name it with --labels")
        return Labels({split: cells}, unused, table.remarks)

    def _label_column(self, table: parsing.Table, keep: list[int]) -> tuple[Cells, list[str]]:
        for line, cells in table.rows:
            if any(cells[table.width :]):
                raise TableError(f"line {line} has more cells than the others")
        found: dict[str, Cells] = {
            name: list(table.cells(column)) for name, column in zip(table.column_names(keep), keep, strict=True)
        }
        named_as_labels = naming.is_label(naming.without_split(naming.stem(self.path)))
        guess = bool(self.options.labels) or (named_as_labels and len(found) == 1)
        name = columns.choose_label(found, self.options.label_column, table.names is not None, self.blob.name, guess)
        if name is None:
            raise TableError(f"none of its columns, {listed(list(found), 10)}, is the label; see --label-column")
        return columns.as_labels(name, found.pop(name)), list(found)


def _file_name(unit: Unit) -> str:
    """Its key, with the extension that a table may give it."""
    file = next(iter(unit.arrays.values())).file
    return unit.key + suffix(file) * (naming.stem(file) == unit.key.rpartition("/")[2])


def find(tree: Tree, census: Census, options: Options, units: list[Unit], source: Source) -> list[Table]:
    if "none" in (options.labels, options.label_column) or options.label_regex:
        return []
    by_split: dict[str, list[Unit]] = {}
    for unit in units:
        by_split.setdefault(unit.split or "train", []).append(unit)
    if options.labels:
        blobs = named_by_flag(tree, options.labels, source)
        return [Table(path, blob, options, by_split) for path, blob in blobs.items()]
    paths = list(filter(_is_named_as_table, census.files["other"] + census.files["spreadsheet"]))
    if options.label_column and not paths:
        raise DatasetError(
            f"{tree.name}: --label-column needs a label table, and none was found. Name it with --labels."
        )
    return [Table(path, tree.blob(path), options, by_split) for path in paths[:_MOST_TABLES]]


def warn_of_others(census: Census, source: Source) -> None:
    if others := [path for path in census.files["other"] if suffix(path) == ".csv" and naming.split_in(path)]:
        source.warnings.append(f"did not use {listed(others)}, which may hold labels; name one with --labels")


def _is_named_as_table(path: str) -> bool:
    name = naming.stem(path)
    if suffix(path) not in _SUFFIXES or naming.is_class_names(name):
        return False
    only_split = name.lower() in naming.SPLITS and suffix(path) in (".csv", ".tsv")
    return only_split or naming.is_label(naming.without_split(name)) or not _WORDS.isdisjoint(naming.words(name))


def names_each(tables: list[Table]) -> bool:
    """Whether a table has a row for each unit of a split, or is said to, which shows that each is one sample."""
    return any(table.options.labels or isinstance(table.by_name, Labels) for table in tables)


def labels_of(tables: list[Table], lengths: dict[str, list[int]] | None, source: Source) -> dict[str, Cells]:
    """By split. `lengths` is None where each unit is one sample."""
    having: dict[str, Cells] = {}
    for table in tables:
        found = table.by_name if lengths is None else table.in_order(lengths)
        if isinstance(found, TableError):
            if table.options.labels or table.options.label_column:
                raise DatasetError(f"{table.blob.name}: {found}. Mend it, or pass --labels none to go without.")
            source.warnings.append(f"did not use {table.path!r}, which may hold labels: {found}")
            continue
        for split, cells in found.by_split.items():
            if having.setdefault(split, cells) != cells:
                raise DatasetError(f"{table.blob.name}: another table labels {split!r} too. Name one with --labels.")
            source.notes.append(f"took the {counted(len(cells), 'label')} of {split!r} from {table.path!r}")
        source.used.add(table.path)
        report(table.path, found.remarks, source)
        if found.unused:
            source.warnings.append(f"did not use the columns {listed(found.unused)} of {table.path!r}")
    return having
