"""Reading a label table however it was saved.

The images settle what the text alone cannot: the right delimiter and file column are those under which cells name
images, and the header is the row above the first that does.
"""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from convert.sources.census import IMAGE_SUFFIXES
from convert.sources.files.blobs import Blob
from convert.sources.tables.matching import Matcher, looks_like_image
from convert.values import words as naming
from readers import limits

DELIMITERS = ("\t", ",", ";", "|")
_SAMPLE_LINES = 2000
_FILE_WORDS = naming.IMAGES | {"file", "filename", "filepath", "path", "name", "id", "fname", "key"}
_SPACED_NAME = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# A line's number, and its cells.
Row = tuple[int, list[str]]


class _Number(str):
    """A JSON number as it was written."""


class TableError(ValueError):
    pass


@dataclass
class Table:
    """`names` is None without a header. A row may have fewer or more cells than `width`."""

    names: list[str] | None
    rows: list[Row]
    width: int
    file_column: int
    delimiter: str
    remarks: list[str] = field(default_factory=list)

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for _, row in self.rows]

    def useful_columns(self) -> list[int]:
        """All but the file column, empty columns, and the row numbers that pandas and R write first."""
        keep = []
        for column in range(self.width):
            cells, name = self.cells(column), self.names[column] if self.names else ""
            numbering = column == 0 and (not name or name.startswith("Unnamed")) and all(map(str.isdigit, cells))
            if column != self.file_column and any(cells) and not (numbering and (self.names or self.width > 2)):
                keep.append(column)
        return keep

    def column_names(self, keep: list[int]) -> list[str]:
        names: list[str] = []
        for column in keep:
            name = " ".join(self.names[column].split()) if self.names else ""
            names.append(name if name and name not in names else f"{name or 'column'}_{column + 1}")
        return names


def read(blob: Blob) -> bytes:
    if blob.size > limits.TABLE_BYTES:
        raise TableError("it is over the limit of 1 GiB for a table")
    return blob.read()


def parse(data: bytes, matcher: Matcher) -> Table | None:
    """None if no column names any image. Raises TableError."""
    text, remarks = decode(data)
    table = _json_table(text, matcher) if _is_json(text) else _delimited_table(text, matcher)
    if table:
        table.remarks += remarks
    return table


def decode(data: bytes) -> tuple[str, list[str]]:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    even, odd = data[:200:2].count(0), data[1:200:2].count(0)
    if encoding is None and 4 * max(even, odd) > len(data[:200]):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
    remarks = []
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError:
        if encoding:
            raise TableError(f"it begins as {encoding} but is cut short or damaged") from None
        text, remarks = data.decode("cp1252", errors="replace"), ["it is not UTF-8, so it was read as Windows-1252"]
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    if "```" in text[:100]:  # pasted from Markdown
        text = re.sub(r"\A\s*```\w*|```\s*\Z", "", text)
    return text, remarks


def _is_json(text: str) -> bool:
    return bool(re.match(r'(\s*(#|//)[^\n]*\n)*[\s\x1e]*(\[\s*)?\{\s*["\']', text))


def _json_table(text: str, matcher: Matcher) -> Table | None:
    """JSON Lines, a list of objects, or one object from file name to label."""
    decoder = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number, strict=False)
    records: list[tuple[int, Any]] = []
    position, line, gap = 0, 1, re.compile(r"([\s,\x1e]|(#|//)[^\n]*)*")
    while (start := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise TableError(
                f"line {getattr(error, 'lineno', line)} is not valid JSON ({getattr(error, 'msg', error)})"
            ) from None
        records += [(line, item) for item in (value if isinstance(value, list) else [value])]
        line += text.count("\n", start, position)
    if not all(isinstance(record, dict) for _, record in records):
        raise TableError("each of its records must be a JSON object")
    if len(records) == 1 and any(map(matcher.knows, records[0][1])):
        records = [
            (1, {"file_name": k} | (v if isinstance(v, dict) else {"label": v})) for k, v in records[0][1].items()
        ]
    cells = [(line, {key.strip(): _cell(value) for key, value in record.items()}) for line, record in records if record]
    names = list(dict.fromkeys(name for _, record in cells for name in record))
    rows = [(line, [record.get(name, "") for name in names]) for line, record in cells]
    column = _file_column(rows, matcher, names)[0]
    return None if column is None else Table(names, rows, len(names), column, "json")


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)}: {_json(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _delimited_table(text: str, matcher: Matcher) -> Table | None:
    text = text.replace("\r\r\n", "\n")
    splitters: dict[str, Callable[[str, bool], list[Row]]] = {
        delimiter: lambda part, strict, delimiter=delimiter: csv_rows(part, delimiter, strict)  # type: ignore[misc]
        for delimiter in DELIMITERS
    }
    splitters[" "] = lambda part, _: _spaced_rows(part, matcher)
    lines = text.splitlines(keepends=True)
    for sample in ("".join(lines[:_SAMPLE_LINES]), text):
        trials = {delimiter: split(sample, False) for delimiter, split in splitters.items()}
        scores = {delimiter: _merit(_file_column(rows, matcher, None)[1]) for delimiter, rows in trials.items()}
        delimiter = max(scores, key=scores.__getitem__)
        if scores[delimiter][0]:
            return _with_header(splitters[delimiter](text, True), delimiter, matcher)
    return None


def _merit(cells: set[str]) -> tuple[int, int, int]:
    """A whole line that ends in a path names an image too, so a delimiter left inside the cells counts against them."""
    names = {re.split(r"[/\\]", cell)[-1] for cell in cells}
    delimited = sum(any(delimiter in cell for delimiter in DELIMITERS) for cell in cells)
    return len(names), -delimited, -sum(" " in cell.rpartition("/")[0] for cell in cells)


def csv_rows(text: str, delimiter: str, strict: bool) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    # Spaces between a closing quote and the delimiter are only padding.
    text = re.sub(rf'" +(?={re.escape(delimiter)}|\r?$)', '"', text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, [_unwrapped(cell.rstrip("\0").strip()) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise TableError(f"line {line} has a quotation mark that is stray or never closed ({error})") from None
    return [row for row in rows if any(row[1])]


def _unwrapped(cell: str) -> str:
    """`="007"` is how people make a spreadsheet keep an id as text."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _spaced_rows(text: str, matcher: Matcher) -> list[Row]:
    rows = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if '"' in line:
            cells = next(iter(csv_rows(line.replace("\t", " ").strip(), " ", False)), (0, []))[1]
        else:
            named = _SPACED_NAME.fullmatch(line.strip())
            # In `cat images/a.jpg` the path begins after the space, unless there is a folder called `cat images`.
            folder, slash, _ = named[1].partition("/") if named else ("", "", "")
            label_first = slash and not matcher.has_folder(folder) and matcher.has_folder(folder.rpartition(" ")[2])
            plain = not named or named[1].split()[0].isdigit() or label_first
            cells = line.split() if plain or not named else [named[1], *(named[2] or "").split()]
        rows += [(number, cells)] * bool(cells)
    return rows


def _file_column(rows: list[Row], matcher: Matcher, names: list[str] | None) -> tuple[int | None, set[str]]:
    """The column that names the most images, and its cells that name one."""
    found: dict[int, set[str]] = {}
    for _, cells in rows:
        for column, cell in enumerate(cells):
            if cell and matcher.knows(cell):
                found.setdefault(column, set()).add(cell)

    def merit(column: int) -> tuple[bool, bool, int, int]:
        named = bool(names and column < len(names) and _FILE_WORDS & set(naming.words(names[column])))
        return any(map(looks_like_image, found[column])), named, len(found[column]), -column

    best = max(found, key=merit, default=None)
    return best, set() if best is None else found[best]


def _outline(cell: str) -> str:
    return re.sub(r"[^\W_]*\d[^\W_]*", "9", re.sub(r"(?<![^\W_])[^\W\d_]+(?![^\W_])", "a", cell))


def _with_header(rows: list[Row], delimiter: str, matcher: Matcher) -> Table:
    rows = [row for row in rows if not re.fullmatch(r"sep=.?|[-=+:| ]+", "".join(row[1]), re.IGNORECASE)]
    if rows and rows[0][1] in ([str(len(rows) - 1)], [str(len(rows) - 2)]) and all(len(c) > 1 for _, c in rows[1:]):
        rows = rows[1:]  # a count of the rows, which may also be the last image's id
    header: list[str] | None = None
    for _ in range(2):  # the header may show that another column is the one
        column = _file_column(rows, matcher, header)[0] or 0
        first = next((n for n, (_, c) in enumerate(rows) if column < len(c) and matcher.knows(c[column])), 0)
        body = [cells for _, cells in rows[first : first + _SAMPLE_LINES] if column < len(cells)]
        # A row whose image is missing still looks like the rows below it, and must not be taken for the header.
        while first and _resembles(rows[first - 1][1], body, column):
            first -= 1
        above = [cells for _, cells in rows[:first] if column < len(cells) and cells[column]]
        above = [cells for cells in above if not (delimiter == " " and _is_remark(cells, body))]
        single = all(sum(map(bool, cells)) == 1 for cells in body)
        header = next((cells for cells in reversed(above) if single or sum(map(bool, cells)) > 1), None)
    if header:
        header = [header[0].lstrip("# "), *header[1:]] if header != ["#"] else header
    data = [
        (line, cells) for line, cells in rows[first:] if cells != header and not _is_comment(cells, column, matcher)
    ]
    widths = Counter(len(cells) for _, cells in data)
    if header and not column and set(widths) == {len(header) + 1} and _FILE_WORDS.isdisjoint(naming.words(header[0])):
        header = ["file", *header]  # R and CelebA give the column of row names no heading
    if delimiter == " " and (len(widths) > 1 or (header and len(header) < max(widths, default=0))):
        # Words that outnumber the columns belong together in the last one.
        keep = max(column + 1, len(header) - 1 if header and len(header) <= min(widths) else 1)
        data = [(line, [*cells[:keep], " ".join(cells[keep:])]) for line, cells in data]
        header = header if header and len(header) == keep + 1 else None
        widths = Counter([keep + 1])
    width = len(header) if header else widths.most_common(1)[0][0] if widths else 1
    titles = first - bool(header)
    return Table(header, data, width, column, delimiter, [f"skipped {titles} title row(s)"] * (titles > 0))


def _is_remark(cells: list[str], body: list[list[str]]) -> bool:
    """Split at spaces, any sentence has cells. A comment is a header only if it has a plain name for each column."""
    names = [cell for cell in cells if cell != "#"]
    return cells[0].startswith("#") and (
        any(":" in name for name in names) or all(len(names) > len(row) for row in body)
    )


def _resembles(cells: list[str], body: list[list[str]], column: int) -> bool:
    if column >= len(cells) or not cells[column] or cells[0].startswith("#"):
        return False
    if looks_like_image(cells[column]):
        return True
    same_form = _outline(cells[column]) in {_outline(row[column]) for row in body}
    if not same_form or len(cells) not in set(map(len, body)) or _FILE_WORDS & set(naming.words(cells[column])[-1:]):
        return False
    others = [(cell, {row[at] for row in body if at < len(row)}) for at, cell in enumerate(cells) if at != column]
    return "9" in _outline(cells[column]) or not any(
        naming.is_label(cell) and cell not in seen for cell, seen in others
    )


def _is_comment(cells: list[str], column: int, matcher: Matcher) -> bool:
    return cells[0].startswith("#") and not (column == 0 and matcher.knows(cells[0]))
