"""Tables whose rows are pictures: a column for each pixel, or one cell of numbers set apart by spaces."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import IO, Any, Literal

import numpy as np

from convert.sources.containers.flat import Flat, to_scratch
from convert.sources.containers.pixel_layout import NUMBER, Layout, encoding, find_layout, is_blank, is_pixel_table
from convert.sources.containers.stored import Container, Stored, records
from convert.sources.files.blobs import Blob
from convert.values.columns import InMemory
from readers.errors import DatasetError, storage_error
from readers.schema import Array, Field
from readers.text import counted

__all__ = ["is_pixel_table", "open_container"]

_BATCH_CHARACTERS = 1 << 20
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
# Leading zeros, or more digits than a float keeps, make an identifier.
_IDENTIFIER = re.compile(r"0[0-9]+|[-+]?[0-9]{19,}")
# A row's text, after the number of its line.
Row = tuple[int, str]


def open_container(blob: Blob, scratch: str) -> Container:
    """Text has no index, so the table is parsed here, once, with its pixels going to scratch space."""
    try:
        with io.TextIOWrapper(blob.open(), encoding(blob.head(2))) as file:
            return _read(blob, _batches(file), scratch)
    except UnicodeError:
        raise DatasetError(f"{blob.name}: it is cut short, or its text is not UTF-8. Save it again as UTF-8.") from None
    except OSError as error:
        raise storage_error(blob.name, error) from None


def _batches(file: IO[str]) -> Iterator[list[Row]]:
    batch, size, lines = [], 0, enumerate(file, 1)
    for number, line in lines:
        # A quoted cell may go on over several lines.
        for _, more in islice(lines, 4096) if _is_in_quotes(line) else ():
            if not _is_in_quotes(line := line + more):
                break
        if not is_blank(line):
            batch.append((number, line))
            size += len(line)
        if size > _BATCH_CHARACTERS and len(batch) >= 8:
            yield batch
            batch, size = [], 0
    yield batch


def _is_in_quotes(text: str) -> bool:
    return '"' in text and text.count('"') % 2 == 1 and bool(re.search(r'(^|[,;\t])"(?:[^"]|"")*+$', text))


def _read(blob: Blob, batches: Iterator[list[Row]], scratch: str) -> Container:
    first = next(batches)
    layout = find_layout([line for _, line in first[:128]])
    if layout is None or not layout.rows:
        raise DatasetError(f"{blob.name}: it has no rows of 64 or more pixels. Download or write it again.")
    start, packed = layout.pixels.start, len(layout.pixels) == 1
    count = len("".join(layout.rows[0][start : start + 1]).split()) if packed else len(layout.pixels)
    others: dict[int, list[str]] = {at: [] for at in range(len(layout.rows[0])) if at not in layout.pixels}
    pieces: list[tuple[np.dtype[Any], int]] = []

    def blocks() -> Iterator[Any]:
        for batch in filter(None, chain([first[layout.skipped :]], batches)):
            pixels, cells = _parse_or_blame(blob, layout, count, batch)
            pieces.append((pixels.dtype, len(pixels)))
            for values, more in zip(others.values(), cells.T.tolist(), strict=True):
                values += map(str.strip, more)
            yield pixels.data

    flat = _in_one_type(to_scratch(blob.name, blocks(), scratch), pieces, count, scratch)
    container = Container([Stored(blob.name, "pixels", flat.shape, flat.dtype, partial(flat.column, scratch))])
    container.arrays += _other_items(blob, layout, others)
    if above := layout.skipped - (layout.names is not None):
        container.notes.append(f"{blob.name}: left out {counted(above, 'line')} above the table")
    if layout.doubt:
        container.warnings.append(f"{blob.name}: {layout.doubt}; the first was taken. A header row would settle it")
    return container


def _load(lines: Any, dtype: Any, delimiter: str | None, rank: Literal[1, 2]) -> Array:
    # Before 2.3, numpy cuts a fraction down to an integer with no more than a warning.
    with warnings.catch_warnings(action="error"):
        try:
            return np.loadtxt(lines, dtype, delimiter=delimiter, quotechar='"', comments=None, ndmin=rank)
        except Warning as warning:
            raise ValueError(warning) from None


def _parse(layout: Layout, count: int, lines: list[str], dtype: str) -> tuple[Array, Array]:
    """The pixels, and the other cells as text."""
    start, after = layout.pixels.start, max(0, len(layout.rows[0]) - layout.pixels.stop)
    if len(layout.pixels) > 1:
        row = np.dtype([("before", object, (start,)), ("pixels", dtype, (count,)), ("after", object, (after,))])
        table = _load(lines, row, layout.delimiter, 1)
        pixels, cells = table["pixels"], np.hstack([table["before"], table["after"]])
    else:
        table = _load(lines, object, layout.delimiter, 2)
        pixels = _load([cell.replace("\n", " ") for cell in table[:, start : start + 1].flat], dtype, None, 2)
        cells = np.hstack([table[:, :start], table[:, start + 1 :]])
    if (
        pixels.shape != (len(lines), count)
        or cells.shape[1] != start + after
        or any((layout.names or [])[start + len(layout.pixels) + after :])
    ):
        raise ValueError("wrong width")
    return pixels, cells


def _parse_or_blame(blob: Blob, layout: Layout, count: int, batch: list[Row]) -> tuple[Array, Array]:
    for dtype in ("uint8", "int64", "float64"):
        try:
            pixels, cells = _parse(layout, count, [line for _, line in batch], dtype)
        except ValueError:
            continue
        return _narrowed(pixels[:, layout.order]), cells
    if len(batch) > 1:
        for row in batch:
            _parse_or_blame(blob, layout, count, [row])
    raise DatasetError(
        f"{blob.name}: line {batch[0][0]:,} does not have {count:,} pixels, as numbers with a point for any decimals, "
        "in the same columns as the first line. Mend it, or download the file again if it is cut short."
    )


def _narrowed(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    low, high = pixels.min(), pixels.max()
    whole = pixels.dtype.kind != "f" or np.array_equal(pixels, pixels.round())
    fitting = (
        kind for kind in ("u1", "i2", "i4") if whole and np.iinfo(kind).min <= low and high <= np.iinfo(kind).max
    )
    return np.ascontiguousarray(pixels, next(fitting, pixels.dtype))


def _in_one_type(copy: Blob, pieces: list[tuple[np.dtype[Any], int]], count: int, scratch: str) -> Flat:
    """Each batch was written in the narrowest type that holds it."""
    dtypes = {dtype for dtype, _ in pieces}
    widest = np.result_type(*dtypes)
    if len(dtypes) > 1:
        with copy.open() as file:
            blocks = (np.fromfile(file, dtype, rows * count).astype(widest).data for dtype, rows in pieces)
            copy = to_scratch(copy.name, blocks, scratch)
    return Flat(copy, 0, widest, (sum(rows for _, rows in pieces), count))


def _other_items(blob: Blob, layout: Layout, others: dict[int, list[str]]) -> Iterator[Stored]:
    names, taken = dict(enumerate(layout.names or ())), {"pixels"}
    for at, cells in others.items():
        # numpy.savetxt writes its header as a comment.
        name = names.get(at, "").removeprefix("# ")
        if name or any(cells):
            path = name if name and name not in taken else f"{name or 'column'}_{at + 1}"
            taken.add(path)
            yield _other_item(blob, path, cells)


def _other_item(blob: Blob, path: str, cells: list[str]) -> Stored:
    filled = set(cells) - {""}
    if not filled or not all(NUMBER.fullmatch(cell) and not _IDENTIFIER.fullmatch(cell) for cell in filled):
        stored = records(blob.name, path, Field(path, "text"), InMemory(cells))
        return replace(stored, open=lambda axis: InMemory(np.array([cells], object) if axis is None else cells))
    if all(cells) and all(map(_INTEGER.fullmatch, filled)):
        values = np.array(list(map(int, cells)), np.int64)
    else:
        values = np.array([float(cell or "nan") for cell in cells])
        if np.all((values == values.round()) & (abs(values) < 2**53)):  # as numpy.savetxt writes labels
            values = values.astype(np.int64)
    return Stored(
        blob.name, path, values.shape, values.dtype, lambda axis: InMemory(values[None] if axis is None else values)
    )
