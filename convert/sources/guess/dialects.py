"""How a table is written, and which of its columns names the samples.

The samples settle what the text alone cannot: the right delimiter and key are those under which cells name samples,
and the header is the row above the first that does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import CONTAINERS, Inventory
from convert.sources.recipe import Rule
from convert.sources.tables import annotations, nested, sheets
from convert.sources.tables.delimited import DELIMITERS, Row, decode, split_rows
from convert.sources.tables.matching import Matcher
from convert.sources.tables.reading import format_of, json_tables, tables_in
from convert.sources.tables.table import Table, TableError
from convert.values import words
from readers import limits

_SAMPLE_LINES, _MOST_TITLES = 2000, 20
_JSON = re.compile(r'(\s*(#|//|```)[^\n]*\n)*[\s\x1e]*(\[\s*)?\{\s*["\']')


def keyed(inventory: Inventory, path: str, matcher: Matcher, trail: Trail) -> list[Rule]:
    """A rule for each table in the file that names samples. Raises TableError."""
    found = []
    for rule, table in _tables(inventory, path, matcher):
        key = rule.key or _key(table, matcher, path, Trail() if (rule.at or "").endswith("#columns") else trail)
        found += (
            [replace(rule, key=key)]
            if key and (key == 1 or key in inventory.table(path, replace(rule, key=key)).columns)
            else []
        )
    return found


def _tables(inventory: Inventory, path: str, matcher: Matcher) -> Iterator[tuple[Rule, Table]]:
    blob, form = inventory.blob(path), format_of(path)
    if inventory.types.get(path) in CONTAINERS:
        groups = dict.fromkeys(
            a.path.rpartition("/")[0] for a in inventory.container(path).arrays if a.field and a.field.kind == "text"
        )
        yield from ((rule, inventory.table(path, rule)) for at in groups for rule in [Rule(table=path, at=at or None)])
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
            yield Rule(table=path, format=None if named_json else "json", at=at if len(tables) > 1 else None), table
        return
    head = "".join(text[: 1 << 22].splitlines(keepends=True)[:_SAMPLE_LINES])
    for sample in (head, text):
        if not matcher.is_mentioned_in(sample):
            continue
        trials = [(mark, split_rows(sample, mark, False)) for mark in (*DELIMITERS, " ")]
        delimiter, rows = max(
            [*trials, (" ", split_rows(sample, " ", False, True))], key=lambda own: _merit(own[1], matcher)
        )
        yield from _delimited(
            inventory, path, Rule(table=path, format="text" if named_json else None, delimiter=delimiter), rows, matcher
        )
        return


def _is_picture(cell: str) -> bool:
    return cell.lower().endswith(PICTURE_SUFFIXES)


def _likeliest(rows: list[Row], matcher: Matcher) -> tuple[int, set[str]]:
    """The column that names the most samples, and its cells that name one."""
    found: dict[int, set[str]] = defaultdict(set)
    for _, cells in rows:
        for column, cell in enumerate(cells[:64]):
            if cell and matcher.spelling(cell):
                found[column].add(cell)
    best = max(found, key=lambda column: (any(map(_is_picture, found[column])), len(found[column]), -column), default=0)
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
    # A count of the rows may also be the last sample's id.
    start = int(
        len(rows[0][1]) == 1 and rows[0][1][0].isdigit() and len(rows) > 1 and all(len(c) > 1 for _, c in rows[1:])
    )
    first = next(
        (n for n, (_, own) in enumerate(rows) if n >= start and own[column : column + 1] and own[column] in cells), 0
    )
    body = [own for _, own in rows[first : first + _SAMPLE_LINES] if column < len(own)]
    # A row whose sample is missing still looks like the rows below it, and must not be taken for the header.
    while first > start and _resembles(rows[first - 1][1], body, column):
        first -= 1
    line, header = _header(rows[start:first], body, rule.delimiter == " ")
    rule = replace(rule, header=line, skip=rows[first][0] - 1 if first and rows[first - 1][0] > line else 0)
    unheaded = (
        header
        and {len(own) for own in body} == {len(header) + 1}
        and not words.has(header[0], words.FILE_COLUMNS | words.ID_COLUMNS)
    )
    if not column and (unheaded or rule.delimiter == " "):
        rule = replace(rule, key=1)
    table = inventory.table(path, rule)
    yield rule if unheaded or any(" " in cell for cell in cells) else replace(rule, key=None), table


def _header(above: list[Row], body: list[list[str]], spaced: bool) -> tuple[int, list[str] | None]:
    single = all(sum(map(bool, cells)) == 1 for cells in body)
    fitting = (
        row
        for row in reversed(above)
        if (single or sum(map(bool, row[1])) > 1) and not (spaced and _is_remark(row[1], body))
    )
    return next(fitting, (0, None))


def _is_remark(cells: list[str], body: list[list[str]]) -> bool:
    """Split at spaces, any sentence has cells. A comment is a header only if it has a plain name for each column."""
    names = [cell for cell in cells if cell != "#"]
    return cells[0].startswith("#") and (
        any(":" in name for name in names) or all(len(names) > len(row) for row in body)
    )


def _outline(cell: str) -> str:
    return re.sub(r"[^\W_]*\d[^\W_]*", "9", re.sub(r"(?<![^\W_])[^\W\d_]+(?![^\W_])", "a", cell))


def _resembles(cells: list[str], body: list[list[str]], column: int) -> bool:
    if column >= len(cells) or not cells[column] or cells[0].startswith("#"):
        return False
    if _is_picture(cells[column]):
        return True
    same_form = _outline(cells[column]) in {_outline(row[column]) for row in body[:50]} and len(cells) in set(
        map(len, body)
    )
    if not same_form or (words.FILE_COLUMNS | words.ID_COLUMNS) & set(words.of(cells[column])[-1:]):
        return False
    heads = (words.is_label(cell) and all(row[at : at + 1] != [cell] for row in body) for at, cell in enumerate(cells))
    return "9" in _outline(cells[column]) or not any(heads)


def _key(table: Table, matcher: Matcher, path: str, trail: Trail) -> str | None:
    """A column that fits by accident, as row numbers do, must not beat one that is named for the file."""
    rows = range(0, len(table), len(table) // _SAMPLE_LINES + 1)
    spelled = {name: [matcher.spelling(cells[row]) for row in rows] for name, cells in table.columns.items()}
    if not any(map(any, spelled.values())):
        spelled = {name: list(map(matcher.spelling, cells)) for name, cells in list(table.columns.items())[:8]}
    counts = {name: len(set(own) - {None}) for name, own in spelled.items()}

    def merit(name: str) -> tuple[bool, bool, bool, bool]:
        pictures = any(_is_picture(cell) for cell in table.columns[name][:50] if matcher.spelling(cell))
        return pictures, not words.is_mask(name), words.has(name, words.FILE_COLUMNS), words.has(name, words.ID_COLUMNS)

    fitting = [
        name for name, count in counts.items() if count and (merit(name)[0] or 2 * count >= max(counts.values()))
    ]
    best = max(fitting, key=lambda name: (merit(name), counts[name]), default=None)
    rivals = [
        n
        for n in fitting
        if best and (merit(n), counts[n]) == (merit(best), counts[best]) and spelled[n] != spelled[best]
    ]
    if not best or not rivals or merit(best)[0]:
        return best
    text = f"in {path!r}, both {best!r} and {rivals[0]!r} name the samples, and they disagree"
    return [best, rivals[0]][trail.choose(Weight.WARN, text, f"the key is {best!r}", f"the key is {rivals[0]!r}")]


def in_order(inventory: Inventory, path: str) -> Rule:
    """For a table that names no samples: its rows are theirs, in order."""
    if format_of(path) != "text":
        return Rule(table=path, header=1 if format_of(path) == "sheet" else None)
    text = decode(inventory.blob(path).read(), inventory.encoding)[0]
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
    below = {cell for cells in rows[1:] for cell in cells}
    numbers = bool(below) and all(re.fullmatch(r"[-+.\d]*", cell) for cell in below)
    names = [cell for cells in rows[:1] for cell in cells if cell not in below]
    return int(any(words.is_label_column(name) or (numbers and name.isidentifier()) for name in names))
