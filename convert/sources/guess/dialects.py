"""How a table is written.

The samples settle what the text alone cannot: the right delimiter and key are those under which cells name samples,
and the header is the row above the first that does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from convert.sources.guess import keys
from convert.sources.guess.trail import Trail
from convert.sources.inventory import CONTAINERS, Inventory
from convert.sources.recipe import Rule
from convert.sources.tables import annotations, nested, sheets
from convert.sources.tables.delimited import DELIMITERS, Row, decode, split_rows
from convert.sources.tables.matching import Matcher
from convert.sources.tables.reading import format_of, json_tables, tables_in
from convert.sources.tables.table import Table, TableError
from convert.values import words
from convert.values.names import parent
from readers import limits

_SAMPLE_LINES, _MOST_TITLES = 2000, 20
_JSON = re.compile(r'(\s*(#|//|```)[^\n]*\n)*[\s\x1e]*(\[\s*)?\{\s*["\']')


def keyed(inventory: Inventory, path: str, matcher: Matcher, trail: Trail) -> list[Rule]:
    """A rule for each table in the file that names samples. Raises TableError."""
    found = []
    for rule, table in _tables(inventory, path, matcher):
        # A second reading of the same JSON object is not worth a question.
        own_trail = Trail() if (rule.at or "").endswith("#columns") else trail
        key = rule.key or keys.choose(table, rule, matcher, own_trail)
        if key and len(table) and (key == 1 or key in inventory.table(path, replace(rule, key=key)).columns):
            found.append(replace(rule, key=key))
    return found


def _tables(inventory: Inventory, path: str, matcher: Matcher) -> Iterator[tuple[Rule, Table]]:
    blob, form = inventory.blob(path), format_of(path)
    if inventory.types.get(path) in CONTAINERS:
        texts = [array.path for array in inventory.container(path).arrays if array.field and array.field.kind == "text"]
        for at in dict.fromkeys(map(parent, texts)):
            rule = Rule(table=path, at=at or None)
            yield rule, inventory.table(path, rule)
        return
    if blob.size > limits.TABLE_BYTES:
        raise TableError("it is over the limit of 1 GiB for a table")
    data = blob.read()
    if (known := annotations.recognise(path, data)) and not annotations.FORMATS[known].per_picture:
        rule = Rule(table=path, format=known)
        yield rule, inventory.table(path, rule)
    elif form == "sheet":
        for name, rows in sheets.sheets(path, data).items():
            yield from _delimited(inventory, path, Rule(table=path, at=name), rows, matcher)
    elif form == "xml":
        yield from ((Rule(table=path, at=at), table) for at, table in tables_in(nested.xml_document(data)).items())
    else:
        yield from _of_text(inventory, path, decode(data, inventory.encoding)[0], matcher)


def _of_text(inventory: Inventory, path: str, text: str, matcher: Matcher) -> Iterator[tuple[Rule, Table]]:
    named_json = format_of(path) == "json"
    if _JSON.match(text) or (named_json and text.lstrip()[:1] == "["):
        tables = json_tables(path, text)
        for at, table in tables.items():
            yield (
                Rule(table=path, format=None if named_json else "json", at=at if at or len(tables) > 1 else None),
                table,
            )
        return
    rule = Rule(table=path, format="text" if named_json else None)
    head = "".join(text[: 1 << 20].splitlines(keepends=True)[:_SAMPLE_LINES])
    delimiter, rows = _best_split(head, matcher)
    if not _likeliest(rows, matcher)[1] and len(head) < len(text):
        # The samples may be a small part of what it lists.
        delimiter, rows = _best_split("\n".join(islice(matcher.mentions(text), _SAMPLE_LINES)), matcher)
        rows = split_rows(text, delimiter, False) if _likeliest(rows, matcher)[1] else []
    yield from _delimited(inventory, path, replace(rule, delimiter=delimiter), rows, matcher)


def _best_split(text: str, matcher: Matcher) -> tuple[str, list[Row]]:
    trials = [(mark, split_rows(text, mark, False)) for mark in (*DELIMITERS, " ")]
    trials.append((" ", split_rows(text, " ", False, name_first=True)))
    return max(trials, key=lambda trial: _merit(trial[1], matcher))


def _likeliest(rows: list[Row], matcher: Matcher) -> tuple[int, set[str]]:
    """The column that names the most samples, and its cells that name one."""
    found: dict[int, set[str]] = defaultdict(set)
    for _, cells in rows:
        for column, cell in enumerate(cells[:64]):
            if cell and matcher.spelling(cell):
                found[column].add(cell)
    best = max(
        found, key=lambda column: (any(map(keys.is_picture, found[column])), len(found[column]), -column), default=0
    )
    return best, found[best]


def _merit(rows: list[Row], matcher: Matcher) -> tuple[int, int, int]:
    """A whole line that ends in a path names a sample too, so a delimiter left inside the cells counts against them."""
    cells = _likeliest(rows, matcher)[1]
    delimited = sum(any(delimiter in cell for delimiter in DELIMITERS) for cell in cells)
    return len(set(map(matcher.spelling, cells))), -delimited, -sum(" " in cell.rpartition("/")[0] for cell in cells)


def _delimited(
    inventory: Inventory, path: str, rule: Rule, rows: list[Row], matcher: Matcher
) -> Iterator[tuple[Rule, Table]]:
    column, cells = _likeliest(rows, matcher)
    if not cells:
        return
    start = int(_begins_with_count(rows))
    naming = (at for at in range(start, len(rows)) if not cells.isdisjoint(rows[at][1][column : column + 1]))
    first = next(naming, 0)
    body = _reaching(rows[first : first + _SAMPLE_LINES], column)
    # A row whose sample is missing still looks like the rows below it, and must not be taken for the header.
    look = _Look(body, column)
    while first > start and look.fits(rows[first - 1][1]):
        first -= 1
    line, header = _header(rows[start:first], body, rule.delimiter == " ")
    has_titles = first and rows[first - 1][0] > line
    rule = replace(rule, header=line, skip=rows[first][0] - 1 if has_titles else 0)
    if column == 0 and (_lacks_first_heading(header, body) or (rule.delimiter == " " and " " in "".join(cells))):
        rule = replace(rule, key=1)  # which also lets the names hold spaces
    yield rule, inventory.table(path, rule)


def _reaching(rows: list[Row], column: int) -> list[list[str]]:
    return [cells for _, cells in rows if column < len(cells)]


def _begins_with_count(rows: list[Row]) -> bool:
    """A count of the rows may also be the last sample's id."""
    top = rows[0][1]
    return len(rows) > 1 and len(top) == 1 and top[0].isdigit() and all(len(cells) > 1 for _, cells in rows[1:])


def _lacks_first_heading(header: list[str] | None, body: list[list[str]]) -> bool:
    if not header or words.has(header[0], words.FILE_COLUMNS | words.ID_COLUMNS):
        return False
    return set(map(len, body)) == {len(header) + 1}


def _header(above: list[Row], body: list[list[str]], spaced: bool) -> tuple[int, list[str] | None]:
    single = all(sum(map(bool, cells)) == 1 for cells in body)
    fitting = (
        row
        for row in reversed(above)
        if (single or sum(map(bool, row[1])) > 1) and not (spaced and _is_remark(row[1], body))
    )
    line, cells = next(fitting, (0, None))
    # Columns that pandas numbered have no names.
    return (0, None) if cells and cells[2:] and cells[1:] == list(map(str, range(len(cells) - 1))) else (line, cells)


def _is_remark(cells: list[str], body: list[list[str]]) -> bool:
    """Split at spaces, any sentence has cells. A comment is a header only if it has a plain name for each column."""
    names = [cell for cell in cells if cell != "#"]
    return cells[0].startswith("#") and (
        any(":" in name for name in names) or all(len(names) > len(row) for row in body)
    )


def _outline(cell: str) -> str:
    return re.sub(r"[^\W_]*\d[^\W_]*", "9", re.sub(r"(?<![^\W_])[^\W\d_]+(?![^\W_])", "a", cell))


class _Look:
    """What the rows of a table look like, going by their width and by the column that names the samples."""

    def __init__(self, body: list[list[str]], column: int) -> None:
        self._column, self._widths = column, set(map(len, body))
        self._outlines = {_outline(row[column]) for row in body[:50]}
        self._cells = {(at, cell) for row in body for at, cell in enumerate(row)}

    def fits(self, cells: list[str]) -> bool:
        name = cells[self._column] if self._column < len(cells) else ""
        if not name or cells[0].startswith("#"):
            return False
        if keys.is_picture(name):
            return True
        outline = _outline(name)
        if outline not in self._outlines or len(cells) not in self._widths:
            return False
        if (words.FILE_COLUMNS | words.ID_COLUMNS).intersection(words.of(name)[-1:]):
            return False
        return "9" in outline or all(place in self._cells for place in enumerate(cells) if words.is_label(place[1]))


def in_order(inventory: Inventory, path: str) -> Rule:
    """For a table that names no samples: its rows are theirs, in order."""
    if inventory.types.get(path) in CONTAINERS:
        return Rule(table=path)
    if format_of(path) != "text":
        return Rule(table=path, header=1 if format_of(path) == "sheet" else None)
    text = decode(inventory.content(path), inventory.encoding)[0]
    lines = [line for line in text[: 1 << 16].splitlines() if line.strip()]
    # A mark that is in a few lines only is part of their text.
    shares = {"": len(lines) / 2} | {mark: sum(mark in line for line in lines) for mark in DELIMITERS}
    delimiter = max(shares, key=shares.__getitem__)
    rows = split_rows(text, delimiter)
    first = _first_sample([cells for _, cells in rows])
    return Rule(table=path, delimiter=delimiter, header=rows[first - 1][0] if first else 0)


def _first_sample(rows: list[list[str]]) -> int:
    """Counting cannot tell a header from a row too many, which would shift every label. So it must look like one."""
    seen = Counter(cell for cells in rows for cell in cells)
    for at, cells in enumerate(rows[:_MOST_TITLES]):
        if any(words.is_label_column(cell) and len(words.of(cell)) == seen[cell] == 1 for cell in cells):
            return at + 1
    return int(_begins_with_header(rows))


def _begins_with_header(rows: list[list[str]]) -> bool:
    below = {cell for cells in rows[1:] for cell in cells}
    numbers = bool(below) and all(re.fullmatch(r"[-+.\d]*", cell) for cell in below)
    names = [cell for cells in rows[:1] for cell in cells if cell not in below]
    return any(words.is_label_column(name) or (numbers and name.isidentifier()) for name in names)
