"""A row for each object, from a table whose cells list a picture's objects as JSON."""

from typing import Any

from convert.sources.tables.nested import cell, loads
from convert.sources.tables.table import Table, TableError

_DEEPEST = 3


def listing_columns(table: Table) -> list[str]:
    """Those that may list objects."""
    return [name for name, cells in table.columns.items() if any(own[:2] in ("[{", "[[", '{"') for own in cells[:200])]


def each(table: Table, name: str) -> Table:
    """An object's members become columns beside its picture's. A picture without objects keeps a row of blanks."""
    if name not in table.columns:
        raise TableError(f"`each` names the column {name!r}, which it lacks")
    rows = [(row, item) for row, text in enumerate(table.columns[name]) for item in _objects(text, name) or [{}]]
    columns = _repeated(table, name, [row for row, _ in rows])
    for member in dict.fromkeys(member for _, item in rows for member in item):
        columns[f"{name}.{member}" if member in columns else member] = [item.get(member, "") for _, item in rows]
    faults = {at: table.faults[row] for at, (row, _) in enumerate(rows) if row in table.faults}
    return Table(columns, [table.lines[row] for row, _ in rows], faults, table.classes, table.encoding)


def _repeated(table: Table, name: str, rows: list[int]) -> dict[str, list[str]]:
    others = (other for other in table.columns if other != name and not other.startswith(f"{name}."))
    return {other: [table.columns[other][row] for row in rows] for other in others}


def _objects(text: str, name: str) -> list[dict[str, str]]:
    """A list of records or of boxes, or a record of lists that are all as long."""
    value = loads(text) if text else []
    if isinstance(value, dict):
        lists = {member: items for member, items in value.items() if isinstance(items, list)}
        if len(set(map(len, lists.values()))) != 1:
            raise TableError(f"the lists in a cell of {name!r} are not equally long")
        value = [dict(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True)]
    if not isinstance(value, list):
        raise TableError(f"{text[:40]!r} in {name!r} is not a list of objects")
    return [_members(item if isinstance(item, dict) else {name: item}, "") for item in value]


def _members(record: dict[str, Any], prefix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for member, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST:
            found |= _members(value, f"{prefix}{member}.")
        else:
            found[prefix + member] = cell(value)
    return found
