"""Finding the pixels in the first rows of a table, and telling such a table from one of labels."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

LEAST_PIXELS = 64
NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|NaN|inf)")
_PIXEL_NAME = re.compile(r"pix|^px|^\d+x\d+$|^(image|img)s?[\W_]*\d*$", re.IGNORECASE)
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,4}$")
# Below this, a row of zeros and ones or of fractions is more likely to be labels or scores than a picture.
_LEAST_UNLIKE_PIXELS = 256


@dataclass(frozen=True)
class Layout:
    """The data begins after `skipped` lines that are not blank. `pixels` are columns: one, if it holds them all."""

    delimiter: str
    skipped: int
    names: list[str] | None
    rows: list[list[str]]
    pixels: range
    doubt: str | None = None

    @cached_property
    def order(self) -> list[int] | slice:
        """The pixels by the numbers in their names. Columns that were sorted as text run pixel1, pixel10, pixel100."""
        parts = [re.split(r"([0-9]+)", name) for name in (self.names or [])[self.pixels.start : self.pixels.stop]]
        if len({tuple(part[::2]) for part in parts}) != 1 or len(parts[0]) != 3:
            return slice(None)
        order = sorted(range(len(parts)), key=lambda at: int(parts[at][1]))
        return slice(None) if len(parts) == 1 or order == sorted(order) else order


def encoding(head: bytes) -> str:
    return "utf-16" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"


def is_blank(line: str) -> bool:
    return not line.lstrip(' ,;\t\r\n"\0\x1a') or line.startswith("```")


def is_pixel_table(head: bytes) -> bool:
    """Judged from the file's first 64 KiB."""
    lines = [line for line in re.split(r"[\r\n]", head.decode(encoding(head), errors="replace")) if not is_blank(line)]
    cut = len(head) >= 1 << 16
    # Where even one row of pixels is longer than the head, its beginning has to do.
    partial = cut and sum(len(line) > 2 * LEAST_PIXELS for line in lines[:-1]) < 2
    if cut and not partial:
        lines.pop()
    elif partial and lines:
        lines[-1] = re.sub(r"[\s,;][^\s,;]{0,64}$", "", lines[-1])
    layout = find_layout(lines)
    return layout is not None and _holds_pictures(layout, partial)


def _delimiter(lines: list[str]) -> str:
    """A semicolon wins a near tie, in which the commas are decimal marks."""
    bare = re.sub(r'"[^"]*"', "", "".join(lines[:8]))
    return max(",;\t", key=lambda mark: bare.count(mark) * (1 if mark == "," else 2))


def _first_of_table(rows: list[list[str]]) -> int:
    """A title or a comment above the table fills few of its columns."""
    filled = [sum(map(bool, row)) for row in rows]
    most = max(filled)
    return next(at for at, count in enumerate(filled) if count >= max(min(2, most), most / 2))


def find_layout(lines: list[str]) -> Layout | None:
    """`lines` are the first that are not blank."""
    if not lines:
        return None
    delimiter = _delimiter(lines)
    rows = [_cells(line, delimiter) for line in lines]
    first = _first_of_table(rows)
    rows = rows[first:]
    packed = next((at for row in rows[:2] for at, cell in enumerate(row) if _is_packed(cell)), None)
    if packed is not None:
        headed = not any(map(_is_packed, rows[0]))
        return Layout(delimiter, first + headed, rows[0] if headed else None, rows[headed:], range(packed, packed + 1))
    if len(run := _longest_run(rows[0])) >= LEAST_PIXELS and not _is_numbering(rows, run):
        return Layout(delimiter, first, None, rows, *_without_label(rows))
    run = _numbered_names(rows[0])
    return Layout(delimiter, first + 1, rows[0], rows[1:], run) if len(run) >= LEAST_PIXELS else None


def _cells(line: str, delimiter: str) -> list[str]:
    # The csv module has a limit on a cell's length, which can be raised only for the whole process.
    cells = np.loadtxt([line.replace("\n", " ")], object, delimiter=delimiter, quotechar='"', comments=None, ndmin=1)
    return [cell.strip() for cell in cells]


def _is_packed(cell: str) -> bool:
    words = cell.split(None, LEAST_PIXELS)[:LEAST_PIXELS]
    return len(words) == LEAST_PIXELS and all(map(NUMBER.fullmatch, words))


def _longest_run(row: list[str]) -> range:
    groups = groupby(range(len(row)), lambda at: bool(NUMBER.fullmatch(row[at])))
    run = max((list(places) for numeric, places in groups if numeric), key=len, default=[])
    return range(run[0], run[-1] + 1) if run else range(0)


def _is_numbering(rows: list[list[str]], run: range) -> bool:
    """Whether the first row has pandas's names: 0, 1, 2, or 0, 0.1, 0.2 where it took pixels for a header."""
    names = rows[0][run.start : run.stop]
    if any(set(names) == {str(first + at) for at in range(len(names))} for first in (0, 1)):
        return True
    whole = len(rows) > 1 and all(cell.isdigit() for row in rows[1:] for cell in row[run.start : run.stop])
    return whole and len(set(names)) == len(names) and any(f"{name}.1" in names for name in names)


def _numbered_names(names: list[str]) -> range:
    """The columns whose names differ only in their numbers, if they lie together. Each colour may have its own name."""
    forms = [re.sub(r"\d+", "0", name) for name in names]
    counts = Counter(forms)
    places = [at for at, form in enumerate(forms) if "0" in form and counts[form] >= LEAST_PIXELS // 4]
    return range(places[0], places[-1] + 1) if places and places[-1] - places[0] < len(places) else range(0)


def _is_square(count: int) -> bool:
    return any(math.isqrt(count // channels) ** 2 * channels == count for channels in (1, 3))


def _without_label(rows: list[list[str]]) -> tuple[range, str | None]:
    """With one column too many for a square, the odd one is at the end where it is unlike its neighbour."""
    run = max(map(_longest_run, rows[:8]), key=len)
    if _is_square(len(run)) or not _is_square(len(run) - 1):
        return run, None
    ends = [[row[at] for at in (*run[:2], *run[-2:])] for row in rows if len(row) >= run.stop]
    numbers = np.nan_to_num(
        np.array([row for row in ends if all(map(NUMBER.fullmatch, row))], float), posinf=0, neginf=0
    )
    left, right = numbers[:, ::2], numbers[:, 1::2]
    # From 0 for equal numbers to 1 where one is 0. Pixels of pure noise give 0.39.
    leading, trailing = (abs(left - right) / np.maximum(abs(left) + abs(right), 1e-9)).mean(axis=0)
    if max(leading, trailing) < max(0.45, 1.5 * min(leading, trailing)):
        return run[1:], "either the first or the last number of a row could be its label"
    return run[:-1] if trailing > leading else run[1:], None


def _holds_pictures(layout: Layout, partial: bool) -> bool:
    first, end = layout.pixels.start, layout.pixels.stop
    named = bool(layout.names and _PIXEL_NAME.search("".join(layout.names[first : first + 1])))
    rows = [row for row in layout.rows if len(row) > first]
    cells, count = [row[first:end] for row in rows], len(layout.pixels)
    if count == 1:
        cells = [row[first].split() for row in rows]
        count = _usual_count(cells[: max(1, len(cells) - partial)])
        named = named and len(cells) > 1  # a column of run lengths is often called EncodedPixels
    if count < LEAST_PIXELS or (cells and not all(map(NUMBER.fullmatch, cells[0]))):
        return False
    return named or ((partial or _is_square(count)) and _is_like_pixels(cells, count, _beside(rows, layout.pixels)))


def _beside(rows: list[list[str]], pixels: range) -> list[str]:
    return [cell for row in rows for cell in row[: pixels.start] + row[pixels.stop :] if cell]


def _usual_count(cells: list[list[str]]) -> int:
    """How many numbers the cells have, or 0 if they are run lengths or boxes, whose count varies."""
    count, times = Counter(map(len, cells)).most_common(1)[0]
    return 0 if times <= 0.75 * len(cells) or any(map(_is_run_lengths, cells[:2])) else count


def _is_run_lengths(words: list[str]) -> bool:
    starts = [int(word) for word in words[::2] if word.isdecimal()]
    return len(starts) >= LEAST_PIXELS // 2 and starts[-1] > 255 and all(a < b for a, b in pairwise(starts))


def _is_like_pixels(cells: list[list[str]], count: int, others: list[str]) -> bool:
    """Where no name says so. Scores, features and multi-hot labels come beside something that names their picture."""
    values = {float(cell) for cell in set().union(*cells) if NUMBER.fullmatch(cell)}
    if any(map(_FILE_NAME.search, others)):
        return False
    if max(values, default=0) > 1 and all(value.is_integer() for value in values):
        return True
    return count >= _LEAST_UNLIKE_PIXELS and all(map(NUMBER.fullmatch, others))
