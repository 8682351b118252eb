"""Text as rows of cells, and rows as a table."""

import csv
import io
import math
import re
from collections import Counter
from itertools import zip_longest

import charset_normalizer

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.tables.table import Table, TableError

DELIMITERS = ("\t", ",", ";", "|")
# A line's number, and its cells.
Row = tuple[int, list[str]]
_SPACED_NAME = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, PICTURE_SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)
_DECORATION = re.compile(r"sep=.?|[-=+:| ]+|```\w*", re.IGNORECASE)
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and its encoding."""
    # Short tables are misjudged unless the choice is narrow. A table in UTF-16 has a NUL in every line, and what is
    # valid UTF-8 is never Windows-1252, whichever looks more like a language.
    allowed = [encoding] if encoding else _NARROW + (_WIDE if b"\0" in data[:1024] else [])
    found = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    best = (
        min(found, key=lambda match: match.encoding == "cp1252" and not encoding, default=None)
        if len(allowed) < 3
        else found.best()
    )
    if best is None:
        raise TableError(
            f"it is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}; name its own with --encoding"
        )
    return str(best).replace("\ufeff", "").rstrip("\0\x1a").replace("\r\r\n", "\n"), best.encoding


def split_rows(text: str, delimiter: str, strict: bool = True, name_first: bool = False) -> list[Row]:
    """The rows that are not blank. Between spaces, `name_first` lets a leading file name hold spaces itself."""
    rows = _spaced_rows(text, name_first) if delimiter == " " else _csv_rows(text, delimiter or "\x1f", strict)
    return [row for row in rows if row[1][0][:1].isdigit() or not _DECORATION.fullmatch("".join(row[1]))]


def _csv_rows(text: str, delimiter: str, strict: bool) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    # Spaces between a closing quote and the delimiter are only padding.
    quoted = rf'(?:^|(?<={re.escape(delimiter)})) *+("(?:[^"]|"")*+") *'
    text = re.sub(quoted, r"\1", text, flags=re.MULTILINE) if '" ' in text and delimiter != " " else text
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    clean = _clean if "\0" in text or '="' in text else str.strip
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, list(map(clean, cells))))
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise TableError(f"line {line} has a quotation mark that is stray or never closed ({error})") from None
    return [row for row in rows if any(row[1])]


def _clean(cell: str) -> str:
    """`="007"` is how people make a spreadsheet keep an id as text."""
    cell = cell.rstrip("\0").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _spaced_rows(text: str, name_first: bool) -> list[Row]:
    rows = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        cells = line.split()
        if '"' in line:
            cells = next(iter(_csv_rows(line.replace("\t", " ").strip(), " ", False)), (0, []))[1]
        elif name_first and (named := _SPACED_NAME.fullmatch(line.strip())):
            cells = [named[1], *(named[2] or "").split()]
        if cells:
            rows.append((number, cells))
    return rows


def as_table(rows: list[Row], header_line: int, skip: int, spaced: bool) -> Table:
    """The rows after the header and after `skip` lines. A column without a heading is `column_N`."""
    header = next((cells for line, cells in rows if line == header_line), None)
    if header_line and header is None:
        raise TableError(f"line {header_line}, which should be its header, is blank")
    body = [row for row in rows if row[0] > max(header_line, skip) and row[1] != header]
    header = header and _headings(header, {len(cells) for _, cells in body if not cells[0].startswith("#")})
    if spaced:
        header, body = _with_words_together(header, body)
    return _columned(header, body)


def _columned(header: list[str] | None, body: list[Row]) -> Table:
    widths = Counter(len(cells) for _, cells in body)
    width = len(header) if header else max(widths, key=widths.__getitem__, default=1)
    cells = list(zip_longest(*(cells for _, cells in body), fillvalue=""))
    columns = {name: list(own) for name, own in zip(_names(header or [""] * width), cells, strict=False)}
    columns |= {name: [""] * len(body) for name in _names(header or [""] * width) if name not in columns}
    overfull = "it has more cells than the others; quote a cell that holds the delimiter"
    faults = {row: overfull for extra in cells[width:] for row, cell in enumerate(extra) if cell}
    return Table(columns, [line for line, _ in body], faults)


def _headings(header: list[str], widths: set[int]) -> list[str]:
    header = header[1:] if header[0] == "#" and widths == {len(header) - 1} else header
    return [header[0].lstrip("# ") or header[0], *header[1:]]


def _with_words_together(header: list[str] | None, body: list[Row]) -> tuple[list[str] | None, list[Row]]:
    """Words that outnumber the columns belong together in the last one."""
    widths = {len(cells) for _, cells in body if not cells[0].startswith("#")}
    if len(widths) < 2 and not (header and len(header) < max(widths, default=0)):
        return header, body
    keep = max(len(header) - 1 if header and len(header) <= min(widths) else 1, 1)
    joined = [(line, [*cells[:keep], " ".join(cells[keep:])]) for line, cells in body]
    return (header if header and len(header) == keep + 1 else None), joined


def _names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split())
        names[name if name and name not in names else f"{name or 'column'}_{number}"] = None
    return list(names)
