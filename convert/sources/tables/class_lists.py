"""A file that names the classes in the order of their ids."""

import re
from dataclasses import dataclass, replace
from itertools import dropwhile

from convert.sources.files.blobs import Blob
from convert.sources.tables import annotations, nested
from convert.sources.tables.delimited import DELIMITERS, decode, split_rows
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import suffix
from readers.errors import DatasetError

_MOST_ID = 100_000


@dataclass(frozen=True)
class Legend:
    """A list of classes: a row for each, with its name, and perhaps its id and more."""

    rows: list[list[str]]
    headings: tuple[str, ...] = ()

    def lists(self, labels: set[str]) -> bool:
        """Whether one column has all these labels, each once."""
        plain = {_plain(label) for label in labels}
        columns = [list(map(_plain, column)) for column in zip(*self.rows, strict=False)]
        return bool(plain) and any(len(set(own)) == len(own) and plain <= {*own, *self.headings} for own in columns)

    def by_id(self, ids: set[int]) -> dict[int, str]:
        """The names, if all these ids have one. A bare list counts from 0, or from 1 where only that fits."""
        columns = [own for own in zip(*self.rows, strict=False) if len(set(own)) == len(own) and all(own)]
        numbered = [own for own in columns if all(map(str.isdecimal, own))]
        worded = [own for own in columns if own not in numbered]
        found = _numbered(worded[0], numbered, ids) if ids and worded else {}
        return found if found and ids <= found.keys() and max(found) <= _MOST_ID else {}


def _numbered(names: tuple[str, ...], numbers: list[tuple[str, ...]], ids: set[int]) -> dict[int, str]:
    if numbers:
        return dict(zip(map(int, numbers[0]), names, strict=True))
    return dict(enumerate(names, 0 if 0 in ids else 1)) if 0 in ids or len(names) in ids else {}


def _plain(label: str) -> str:
    return label.lstrip("0") if label.isdecimal() else label


def read_legend(blob: Blob, encoding: str | None) -> Legend:
    """Raises TableError."""
    data = blob.read()
    if names := annotations.class_names(blob.name, data):
        return Legend([[str(number), name] for number, name in enumerate(names)], ("id", "class"))
    text = decode(data, encoding)[0]
    if suffix(blob.name) == ".json":
        return _of_json(nested.loads(text))
    rows = _rows(text, suffix(blob.name) in (".csv", ".tsv"))
    top = rows[0] if rows else []
    if len(top) == 1 and suffix(blob.name) in (".yaml", ".yml", ".pbtxt"):  # its lines are settings, not names
        return Legend([])
    numbered = any(all(cell.isdecimal() for cell in column) for column in zip(*rows[1:], strict=False))
    is_heading = [set(words.of(cell)) <= words.LABELS | words.ID_COLUMNS | words.CLASS_COLUMNS for cell in top]
    if not any(map(str.isdecimal, top)) and (numbered or any(is_heading)):
        return Legend(rows[1:], tuple(top))
    return Legend(rows)


def _rows(text: str, delimited: bool) -> list[list[str]]:
    for mark in DELIMITERS if delimited else "\t":
        rows = [cells for _, cells in split_rows(text, mark, False)]
        body = list(dropwhile(lambda cells: delimited and sum(map(bool, cells)) < 2, rows))
        if 2 * len(body) > len(rows) and all(cells[1:] for cells in body):
            return [[re.sub(r"^(\d+)\.0$", r"\1", cell) for cell in cells] for cells in body]
    return _ids_and_names(text, delimited)


def _ids_and_names(text: str, delimited: bool) -> list[list[str]]:
    """In plain text a name may hold commas and spaces, so only an id is set apart from it."""
    if delimited:
        lines = [cells[0].rstrip(",;") for _, cells in split_rows(text, "", False)]
    else:
        lines = [line.strip() for line in text.splitlines() if line.strip()]
    for form in (r"(\w*\d)[\s,;:]+(.+)", r"(.+?)[\s,;:]+(\d+)"):
        matches = [match for line in lines if (match := re.fullmatch(form, line))]
        if len(matches) == len(lines):
            return [list(match.groups()) for match in matches]
    return [[line] for line in lines]


def _of_json(document: object) -> Legend:
    """A list of names or of records, or an object from ids to names or from names to ids."""
    if isinstance(document, dict) and (key := next(filter(words.is_class_names, document), None)):
        return replace(legend := _of_json(document[key]), headings=(*legend.headings, "class"))
    if isinstance(document, dict) and len(document) == 1:
        return _of_json(*document.values())
    if isinstance(document, dict):
        return Legend([[key, nested.cell(value)] for key, value in document.items()])
    if not isinstance(document, list):
        return Legend([])
    if document and all(isinstance(item, dict) for item in document):
        keys = tuple(document[0])
        return Legend([[nested.cell(item.get(key)) for key in keys] for item in document], keys)
    return Legend([[nested.cell(item)] for item in document])


def _listed_in_json(blob: Blob, data: bytes, encoding: str | None) -> tuple[str, ...]:
    """An export's classes in the order of their ids, or a list of names that counts from 0."""
    if (form := annotations.recognise(blob.name, data)) and (classes := annotations.read(form, data).classes):
        return classes
    names = read_legend(blob, encoding).by_id({0})
    if not names:
        raise TableError("it does not list the names of classes from 0")
    return tuple(names.get(number, str(number)) for number in range(max(names) + 1))


def _listed_in_table(legend: Legend) -> dict[int, str]:
    """The names in the order of a column of ids, or else as they stand."""
    if all(len(row) == 1 for row in legend.rows):
        return dict(enumerate(row[0] for row in legend.rows))
    if not (names := legend.by_id({0}) or legend.by_id({1})):
        raise TableError("it needs a column of different names, and its ids must begin at 0 or 1")
    return {number: names.get(number, str(number)) for number in range(min(names), max(names) + 1)}


def read_class_names(blob: Blob, encoding: str | None) -> tuple[str, ...]:
    return tuple(read_numbered_classes(blob, encoding).values())


def read_numbered_classes(blob: Blob, encoding: str | None) -> dict[int, str]:
    """A labelling tool's own list, a table, or a name on each line, perhaps after its number. It counts from 0 or 1."""
    try:
        data = blob.read()
        if names := annotations.class_names(blob.name, data):
            return dict(enumerate(names))
        if suffix(blob.name) == ".json":
            return dict(enumerate(_listed_in_json(blob, data, encoding)))
        if suffix(blob.name) in (".csv", ".tsv"):
            return _listed_in_table(read_legend(blob, encoding))
        lines = [line.strip() for line in decode(data, encoding)[0].splitlines() if line.strip()]
    except TableError as error:
        raise DatasetError(f"{blob.name}: {error}. Mend it, or list the classes in the recipe.") from None
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})[\s,;:]+(.+)", line))]
    numbered.sort(key=lambda match: int(match[1]))
    numbers = [int(match[1]) for match in numbered]
    counts = numbers in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    return {int(match[1]): match[2] for match in numbered} if counts else dict(enumerate(lines))
