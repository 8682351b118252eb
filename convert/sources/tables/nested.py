"""The tables inside a JSON or XML document.

An address is the path of keys to a table, such as `data/train`. An object that can be read both as a row for each key
and as a column for each key has the second reading at its address followed by `#columns`.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from convert.sources.tables.table import Table, TableError
from readers import limits

_GAP = re.compile(r"(?:[\s,\x1e]|(?:#|//|```)[^\n]*)*")
_FILE_OR_ID = re.compile(r"\.\w{2,4}\d*$|[/\\]|^\d+$")
_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_MOST_SECTIONS = 32
_TOO_DEEP = "it is nested too deeply to be a table"
Columns = dict[str, list[Any]]


class Number(str):
    """A JSON number as it was written."""

    __slots__ = ()


class _Records(list[Any]):
    """Records that know the lines on which they begin."""

    lines: list[int]


def loads(text: str, *, records: bool = False) -> Any:
    """One JSON value, or the records of several as a list. With `records`, a lone object is a list of one too."""
    decoder = json.JSONDecoder(parse_float=Number, parse_int=Number, parse_constant=Number, strict=False)
    values: list[tuple[int, Any]] = []
    position, line = 0, 1
    while (start := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise TableError(
                f"line {getattr(error, 'lineno', line)} is not valid JSON ({getattr(error, 'msg', error)})"
            ) from None
        values.append((line, value))
        line += text.count("\n", start, position)
    if len(values) == 1 and not records:
        return values[0][1]
    found = _Records()
    found.lines = []
    for line, value in values:
        items = value if isinstance(value, list) and (len(values) == 1 or _all(value, dict)) else [value]
        found += items
        found.lines += [line] * len(items)
    return found


def cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)}: {_json(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def xml_root(data: bytes) -> Element:
    """Entities are refused because they can expand without bound, or name other files."""

    def refuse(*_: object) -> None:
        raise TableError("it declares XML entities, which are not read. Expand them with `xmllint --noent --dropdtd`")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse
    data = data.lstrip(b" \t\r\n")
    # expat knows no multi-byte encoding but Unicode's, and .NET declares UTF-16 in files that it saves as UTF-8.
    encoding = declared[1].decode() if (declared := _ENCODING.match(data)) else json.detect_encoding(data)
    try:
        parser.Parse(data.decode(encoding), True)
    except (UnicodeError, LookupError):
        raise TableError(f"it cannot be read as {encoding} text. Save it as UTF-8") from None
    except expat.ExpatError as error:
        raise TableError(f"line {error.lineno} is not valid XML ({expat.ErrorString(error.code)})") from None
    return builder.close()


def xml_document(data: bytes) -> Any:
    """The root element's content. A child that is repeated under any element of a kind is a list under them all."""
    root = xml_root(data)
    repeated = {
        (parent.tag, tag) for parent in root.iter() for tag, n in Counter(c.tag for c in parent).items() if n > 1
    }
    if len(root) == 1 and not repeated and not any(map(len, root[0])):  # a table of one record
        repeated.add((root.tag, root[0].tag))
    try:
        return _content(root, repeated)
    except RecursionError:
        raise TableError(_TOO_DEEP) from None


def _content(element: Element, repeated: set[tuple[str, str]]) -> Any:
    members: dict[str, Any] = {}
    for child in element:
        if (element.tag, child.tag) in repeated:
            members.setdefault(child.tag, []).append(_content(child, repeated))
        else:
            members[child.tag] = _content(child, repeated)
    attributes = {f"@{k}" if k in members else k: v for k, v in element.items() if not k.startswith("xmlns")}
    members, text = attributes | members, (element.text or "").strip()
    if members and text:
        members["#text" if "text" in members else "text"] = text
    return members or text or None


def tables(document: Any, *, flatten: bool = True) -> dict[str, Table]:
    """Without `flatten`, an object or a list that is a record's value stays one cell of JSON text, as in 1.0.0."""
    try:
        return {address: table for address, table in _places(document, "", flatten) if table and table.columns}
    except RecursionError:
        raise TableError(_TOO_DEEP) from None


def _places(value: Any, address: str, flatten: bool) -> Iterator[tuple[str, Table]]:
    if isinstance(value, list):
        yield address, _list_table(value, flatten)
    elif isinstance(value, dict) and (split := _pandas_split(value)):
        yield address, _table(split, flatten)
    elif isinstance(value, dict) and value:
        named = _holds_records(value)
        readings = [_by_key(value, flatten)] if named or _could_hold_records(value) else []
        readings += [] if named else [_by_column(value)]
        for ending, columns in zip(("", "#columns"), filter(None, readings), strict=False):
            yield address + ending, _table(columns, flatten)
        if not named and not _is_covered(value):
            for key, member in value.items():
                yield from _places(member, f"{address}/{key}" if address else key or "/", flatten)


def _all(values: Collection[Any], kind: type) -> bool:
    return all(isinstance(value, kind) for value in values)


def _plain(values: Collection[Any]) -> bool:
    return not any(isinstance(value, list | dict) for value in values)


def _are_names(keys: Collection[str]) -> bool:
    """Whether the keys are file names, ids or a numbered series, rather than the words that name fields."""
    outlines = {re.sub(r"\d+", "", key) for key in keys}
    return 2 * sum(bool(_FILE_OR_ID.search(key)) for key in keys) > len(keys) or 0 < 2 * len(outlines) <= len(keys)


def _holds_records(value: dict[str, Any]) -> bool:
    alike = _all(value.values(), dict) or _all(value.values(), list)
    return _are_names(value) or (alike and len(value) > _MOST_SECTIONS)


def _could_hold_records(value: dict[str, Any]) -> bool:
    members = value.values()
    if _all(members, dict):
        return not any(map(_are_names, members))
    if _all(members, list):
        items = [item for member in members for item in member]
        return _all(items, dict) or all(type(item) is str for item in items)
    return _plain(members)


def _is_covered(value: dict[str, Any]) -> bool:
    """Whether the object's own table says all that tables of its members would."""
    members = value.values()
    if len(members) > 1 and _all(members, dict):
        return len(set(map(frozenset, members))) == 1 and all(_plain(member.values()) for member in members)
    lists = _all(members, list) and all(map(_plain, members))
    return lists and (_could_hold_records(value) or bool(_by_column(value)))


def _by_key(value: dict[str, Any], flatten: bool) -> Columns:
    pairs = list(value.items())
    # A list of numbers is one value, such as a box. A list of names or of objects is several.
    if flatten and _all(value.values(), list) and all(type(i) in (str, dict) for v in value.values() for i in v):
        pairs = [(name, item) for name, items in pairs for item in items or [None]]
    return _named([name for name, _ in pairs], _members([_as_record(item) for _, item in pairs]))


def _as_record(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else {} if item is None else {"value": item}


def _named(names: list[Any], columns: Columns) -> Columns:
    return {"name": names} | {"value.name" if key == "name" else key: cells for key, cells in columns.items()}


def _indexed(index: list[Any], columns: Columns) -> Columns:
    """The row numbers that pandas gives by default say nothing, unless there is nothing else to name a row."""
    numbering = len(columns) > 1 and all(cell(name) == str(row) for row, name in enumerate(index))
    return columns if numbering else _named(index, columns)


def _by_column(value: dict[str, Any]) -> Columns:
    members = list(value.values())
    if _all(members, list) and len(members) > 1 and len(set(map(len, members))) == 1:
        return {} if all(_all(member, dict) for member in members) else value
    if _all(members, dict) and all(member.keys() == members[0].keys() for member in members):
        index = list(members[0])
        if len(members) > 1 or _are_names(index):
            return _indexed(index, {key: [member[name] for name in index] for key, member in value.items()})
    return {}


def _pandas_split(value: dict[str, Any]) -> Columns:
    if not {"columns", "data"} <= value.keys() <= {"columns", "data", "index"} or not _all(value.values(), list):
        return {}
    names, rows, index = [cell(name) for name in value["columns"]], value["data"], value.get("index", [])
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return {}
    columns = {f"{n}_{at + 1}" if n in names[:at] else n: [row[at] for row in rows] for at, n in enumerate(names)}
    return _indexed(index, columns) if len(index) == len(rows) else columns


def _list_table(items: list[Any], flatten: bool) -> Table:
    lines = items.lines if isinstance(items, _Records) else range(1, len(items) + 1)
    kept = [(line, item) for line, item in zip(lines, items, strict=True) if item not in (None, {})]
    rows = [item for _, item in kept]
    if _plain(rows):
        return _table({"1": rows}, flatten, [line for line, _ in kept])
    kind = dict if 2 * sum(isinstance(row, dict) for row in rows) >= len(rows) else list
    table = _table(_list_columns([row if isinstance(row, kind) else kind() for row in rows]), flatten)
    faults = {n: "it is not laid out like the other records" for n, row in enumerate(rows) if not isinstance(row, kind)}
    return Table(table.columns, [line for line, _ in kept], faults)


def _list_columns(rows: list[Any]) -> Columns:
    if isinstance(rows[0], list):
        width = max(map(len, rows))
        if width > limits.FIELDS:
            return {}
        return {str(at + 1): [row[at] if at < len(row) else None for row in rows] for at in range(width)}
    if all(len(row) == 1 for row in rows) and _are_names({key for row in rows for key in row}):
        records = [_as_record(item) for row in rows for item in row.values()]
        return _named([key for row in rows for key in row], _members(records))
    return _members(rows)


def _members(records: Sequence[dict[str, Any]]) -> Columns:
    """Nothing where the records have more keys than a dataset has fields: the cells would grow as their square."""
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) > limits.FIELDS:
        return {}
    if any(key != key.strip() for key in keys):
        return _members([{key.strip(): item for key, item in record.items()} for record in records])
    return {key: [record.get(key) for record in records] for key in keys}


def _flattened(columns: Columns, prefix: str = "") -> Columns:
    flat: Columns = {}
    for key, values in columns.items():
        nested = all(value is None or isinstance(value, dict) for value in values)
        inner = _flattened(_members([value or {} for value in values]), f"{prefix}{key}.") if nested else {}
        taken = any(name.removeprefix(prefix) in columns for name in inner)
        flat |= inner if inner and not taken else {prefix + key: values}
    return flat


def _table(columns: Columns, flatten: bool, lines: Sequence[int] = ()) -> Table:
    cells = {key: list(map(cell, values)) for key, values in (_flattened(columns) if flatten else columns).items()}
    return Table(cells, lines or range(1, len(next(iter(cells.values()), ())) + 1))
