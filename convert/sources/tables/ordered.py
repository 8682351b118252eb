"""A table that names no files: its rows are the samples', in order."""

import re
from collections import Counter

from convert.sources.tables.columns import is_named_as_label
from convert.sources.tables.parsing import DELIMITERS, Table, TableError, csv_rows, decode
from convert.values import words as naming
from readers.text import counted

_MOST_TITLES = 20
_ONE_COLUMN = "\x1f"


def parse(data: bytes, count: int) -> Table:
    """Raises TableError unless there are `count` rows below any header."""
    text, remarks = decode(data)
    lines = [line for line in text[: 1 << 16].splitlines() if line.strip()]
    # A mark that is in a few lines only is part of their text.
    shares = {_ONE_COLUMN: len(lines) / 2} | {mark: sum(mark in line for line in lines) for mark in DELIMITERS}
    delimiter = max(shares, key=shares.__getitem__)
    rows = csv_rows(text, delimiter, True)
    first = _first_sample([cells for _, cells in rows])
    if len(rows) - first != count or not count:
        raise TableError(f"it has {counted(len(rows) - first, 'row')} for {counted(count, 'sample')}")
    header = rows[first - 1][1] if first else None
    return Table(header, rows[first:], len(header or rows[0][1]), -1, delimiter, remarks)


def _first_sample(rows: list[list[str]]) -> int:
    """Counting cannot tell a header from a row too many, which would shift every label. So it must look like one."""
    seen = Counter(cell for cells in rows for cell in cells)
    for at, cells in enumerate(rows[:_MOST_TITLES]):
        if any(is_named_as_label(cell) and len(naming.words(cell)) == seen[cell] == 1 for cell in cells):
            return at + 1
    below = {cell for cells in rows[1:] for cell in cells}
    numbers = bool(below) and all(re.fullmatch(r"[-+.\d]*", cell) for cell in below)
    names = [cell for cells in rows[:1] for cell in cells if cell not in below]
    return int(any(is_named_as_label(name) or (numbers and name.isidentifier()) for name in names))
