"""A file as a table, in the dialect that a rule states. What the rule leaves unsaid follows from its columns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from convert.sources.containers.stored import Container
from convert.sources.files.blobs import Blob
from convert.sources.recipe import Rule
from convert.sources.recipe_text import nearest
from convert.sources.tables import annotations, nested, objects, sheets
from convert.sources.tables.delimited import DELIMITERS, Row, as_table, decode, split_rows
from convert.sources.tables.table import Table, TableError, cell_of
from convert.values.names import suffix

_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "sheet"),
    ".xml": "xml",
}
_TITLE_LINES = 50
_T = TypeVar("_T")


def format_of(name: str) -> str:
    return _BY_SUFFIX.get(suffix(name), "text")


def read_table(content: Blob | Container, rule: Rule, encoding: str | None) -> Table:
    table = _as_written(content, rule, encoding)
    return objects.each(table, rule.each) if rule.each else table


def _as_written(content: Blob | Container, rule: Rule, encoding: str | None) -> Table:
    if isinstance(content, Container):
        return _of_arrays(content, rule.at or "")
    form, data = rule.format or format_of(content.name), content.read()
    if form in annotations.FORMATS:
        return annotations.read(form, data)
    if form == "sheet":
        return _of_rows(_place(sheets.sheets(content.name, data), rule.at), rule, False)
    if form == "record":
        is_xml = data.lstrip().startswith(b"<")
        return _place(
            tables_in([nested.xml_document(data) if is_xml else nested.loads(decode(data, encoding)[0])]), None
        )
    if form == "xml":
        return _place(tables_in(nested.xml_document(data)), rule.at)
    if form not in ("json", "text"):
        known = ["text", "record", *_BY_SUFFIX.values(), *annotations.FORMATS]
        raise TableError(f"`format` cannot be {form!r}. The nearest are {nearest(form, known)}")
    text, used = decode(data, encoding)
    if form == "json" and rule.many and text.strip() == "[]":  # a picture without objects
        return Table({}, [])
    table = _place(json_tables(content.name, text), rule.at) if form == "json" else _of_text(text, rule)
    return replace(table, encoding=used)


def json_tables(name: str, text: str) -> dict[str, Table]:
    return tables_in(nested.loads(text, records=suffix(name) in (".jsonl", ".ndjson")))


def tables_in(document: Any) -> dict[str, Table]:
    """A nested record is a column of JSON text, and each of its members a column such as `meta.label` besides.

    An object of lists has a row for each item at its address followed by `#items`.
    """
    found = nested.tables(document, flatten=False)
    nests = (
        cell.startswith(("{", '["', "[{")) for table in found.values() for own in table.columns.values() for cell in own
    )
    for at, flat in nested.tables(document).items() if any(nests) else ():
        if at in found and len(found[at]) != len(flat):
            found[f"{at}#items"] = flat
        else:
            found[at] = replace(flat, columns=found.get(at, flat).columns | flat.columns)
    return found


def _place(places: Mapping[str, _T], at: str | None) -> _T:
    if not places:
        raise TableError("it holds no rows")
    if at is not None and at not in places:
        raise TableError(f"`at` is {at!r}, but the nearest places in it are {nearest(at, places)}")
    return next(iter(places.values())) if at is None else places[at]


def _headings(rule: Rule) -> set[str]:
    """The columns that the rule calls by name."""
    groups = [item if isinstance(item, tuple) else (item,) for item in [rule.key, *rule.named.values()]]
    names = (name for group in groups for name in group if isinstance(name, str) and not name.startswith("column_"))
    return {end for name in names for end in (name, *name.split(".."))}


def _of_text(text: str, rule: Rule) -> Table:
    delimiter, wanted = rule.delimiter, _headings(rule)
    if delimiter is None:
        head = "".join(text[: 1 << 16].splitlines(keepends=True)[:_TITLE_LINES])
        trials = {mark: [cells for _, cells in split_rows(head, mark, False)] or [[]] for mark in (*DELIMITERS, " ")}
        delimiter = max(trials, key=lambda mark: (_most_named(trials[mark], wanted), len(trials[mark][-1]) > 1))
    top = split_rows(text[: 1 << 12], " ", False) if delimiter == " " else []
    name_first = rule.key in (1, "column_1") or any(cells[0] == rule.key for _, cells in top)
    return _of_rows(split_rows(text, delimiter, name_first=name_first), rule, delimiter == " ")


def _most_named(rows: Iterable[list[str]], wanted: set[str]) -> int:
    return max(len(wanted.intersection(cells)) for cells in rows)


def _of_rows(rows: list[Row], rule: Rule, spaced: bool) -> Table:
    header, wanted = rule.header, _headings(rule)
    if header is None and wanted and rows:
        top = [row for row in rows[:_TITLE_LINES] if row[0] > rule.skip] or rows
        header = max(top, key=lambda row: _most_named([row[1]], wanted))[0]
    if header and rule.key == 1:
        rows = _with_first_heading(rows, header)
    return as_table(rows, header or 0, rule.skip, spaced)


def _with_first_heading(rows: list[Row], header: int) -> list[Row]:
    """R, among others, gives the column of row names no heading."""
    widths = {len(cells) for line, cells in rows if line > header}
    return [(line, ["file", *own] if line == header and widths == {len(own) + 1} else own) for line, own in rows]


def _of_arrays(container: Container, at: str) -> Table:
    """The vectors of one group as columns, or one vector alone."""
    vectors = {
        array.path[len(at) :].lstrip("/") or "column_1": array
        for array in container.arrays
        if at in (array.path, array.path.rpartition("/")[0]) and sum(size != 1 for size in array.shape) <= 1
    }
    if not vectors:
        raise TableError(
            f"it has no vectors at {at!r}. The nearest are {nearest(at, [a.path for a in container.arrays])}"
        )
    columns = {name: list(map(cell_of, array.items())) for name, array in vectors.items()}
    length = max(map(len, columns.values()))
    return Table({name: cells for name, cells in columns.items() if len(cells) == length}, range(1, length + 1))
