"""Other people's LMDB files: Caffe Datums, OCR-style records, and plain key to image."""

import re
from array import array
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convert.sources.containers import datum
from convert.sources.containers.stored import Container, records
from convert.sources.files.blobs import Blob, Ranges
from convert.values import lmdb_pages
from convert.values.columns import KEY, Bad, Converted, Entry, InMemory, image_files
from convert.values.conversions import as_text, each
from convert.values.image_headers import image_type
from readers.errors import DatasetError
from readers.schema import Array, Field
from readers.text import listed

_NUMBERED = re.compile(rb"([A-Za-z][A-Za-z_]*)-(\d+)")
_BOOKKEEPING = re.compile(rb"__\w+__|num[-_]samples|length")


def open_container(blob: Blob, scratch: str) -> Container:
    """The pictures `cat-1` and `dog-1` may be one sample or two, so they are under `each/` as well, a sample each."""
    keys, offsets, sizes, notes = _index(blob)
    matches = [match for key in keys if (match := _NUMBERED.fullmatch(key))]
    values = Ranges(blob, offsets, sizes)
    spread = np.unique(np.linspace(0, len(keys) - 1, 8).astype(np.int64))
    few = [data for data in values.read(spread) if isinstance(data, bytes)]
    _expect_no_pickles(blob, few)
    if len(matches) == len(keys) and ("num-samples" in notes or len({match[1] for match in matches}) > 1):
        may_be_single = "num-samples" not in notes and all(map(image_type, few))
        singly = _whole_samples(blob, keys, values, few)[1] if may_be_single else []
        layout, entries, notes = "numbered", _numbered(blob, matches, offsets, sizes, notes), {}
        entries += [(replace(field, name=f"each/{field.name}"), column) for field, column in singly]
    else:
        layout, entries = _whole_samples(blob, keys, values, few)
    return Container(
        [records(blob.name, field.name, field, column) for field, column in entries],
        {"": {"layout": layout}},
        notes=[f"ignored the records {listed(list(notes))}"] if notes else [],
    )


def _expect_no_pickles(blob: Blob, few: list[bytes]) -> None:
    if any(re.match(rb"\x80[\x02-\x05].*\.$", data, re.DOTALL) for data in few):
        raise DatasetError(
            f"{blob.name}: its values are pickles, which dsferry never runs. If you trust them, load them in a Python "
            "dataset and pass that to convert.convert."
        )


def _index(blob: Blob) -> tuple[list[bytes], Array, Array, dict[str, bytes]]:
    """The records' keys, offsets and sizes, and the start of each record that is only bookkeeping."""
    keys: list[bytes] = []
    offsets, sizes, notes = array("q"), array("q"), {}
    with blob.open() as file:

        def read_at(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        try:
            for key, offset, size in lmdb_pages.records(read_at, blob.size):
                if _BOOKKEEPING.fullmatch(key):
                    notes[key.decode()] = read_at(offset, min(size, 32))
                    continue
                keys.append(key)
                offsets.append(offset)
                sizes.append(size)
        except ValueError as error:
            raise DatasetError(f"{blob.name}: the LMDB file cannot be read: {error}.") from None
    if not keys:
        raise DatasetError(f"{blob.name}: the LMDB file has no records.")
    return keys, np.array(offsets), np.array(sizes), notes


def _whole_samples(blob: Blob, keys: list[bytes], values: Ranges, few: list[bytes]) -> tuple[str, list[Entry]]:
    names = KEY, InMemory([key.decode(errors="backslashreplace") for key in keys])
    if any(map(image_type, few)):
        return "plain", [(image_files(), values), names]
    if found := datum.entries(blob.name, values, few):
        return "datum", [*found, names]
    raise DatasetError(
        f"{blob.name}: its values are not images, Caffe Datums or numbered records; the first, {keys[0][:40]!r}, "
        "could be anything. Read it in a Python dataset and pass that to convert.convert."
    )


def _numbered(blob: Blob, matches: list[Any], offsets: Any, sizes: Any, notes: dict[str, bytes]) -> list[Entry]:
    rows: dict[str, dict[int, int]] = {}
    for row, match in enumerate(matches):
        rows.setdefault(match[1].decode(), {})[int(match[2])] = row
    numbers = sorted(set().union(*rows.values()))
    stated = notes.get("num-samples", b"").strip()
    if stated.isdigit() and int(stated) > len(numbers):
        raise DatasetError(
            f"{blob.name}: num-samples is {int(stated):,}, but it holds {len(numbers):,}. Write it again."
        )
    entries: list[Entry] = []
    for name, found in rows.items():
        at = np.array([found.get(number, -1) for number in numbers])
        column = Ranges(blob, offsets[at], np.where(at < 0, -1, sizes[at]), f"it has no {name!r} record")
        few = [data for data in column.read(np.flatnonzero(at >= 0)[:8]) if isinstance(data, bytes)]
        if any(map(image_type, few)):
            entries.append((image_files(name), column))
        elif any(isinstance(as_text(data), Bad) for data in few):
            entries.append((Field(name, "bytes"), column))
        else:
            entries.append((Field(name, "text"), Converted(column, partial(each, as_text))))
    return [*entries, *([] if "key" in rows else [(KEY, InMemory([f"{number:09d}" for number in numbers]))])]
