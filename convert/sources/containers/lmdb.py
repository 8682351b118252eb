"""Other people's LMDB files: Caffe Datums, OCR-style records, and plain key to image."""

import re
from array import array
from functools import partial
from typing import Any

import numpy as np

from convert.options import Options
from convert.sources.arrays.roles import could_be_class, is_part
from convert.sources.census import Census
from convert.sources.containers import datum
from convert.sources.files.blobs import Blob, Ranges
from convert.sources.files.tree import Tree
from convert.sources.merging import distinctive, label_parts, merge_parts, splits_of
from convert.values import lmdb_pages
from convert.values import words as naming
from convert.values.columns import KEY, Bad, Converted, Entry, InMemory, Source, Split, image_files
from convert.values.conversions import as_text, each
from convert.values.image_headers import image_type
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import listed

_NUMBERED = re.compile(rb"([A-Za-z][A-Za-z_]*)-(\d+)")
_BOOKKEEPING = re.compile(rb"__\w+__|num[-_]samples|length")


def read(tree: Tree, census: Census, options: Options) -> Source:
    source = Source({})
    paths = sorted(census.files["lmdb"], key=naming.natural)
    parts = {path: _read_one(blob, source) for path, blob in zip(paths, tree.seekable(paths), strict=True)}
    source.used |= {path for path in census.others() if path.endswith(("lock.mdb", "-lock"))}
    source.splits = merge_parts(tree, parts)
    if all([field.name for field, _ in entries] == ["image", "key"] for entries in parts.values()):
        _tell_apart(tree, parts, source)
    return source


def _tell_apart(tree: Tree, parts: dict[str, list[Entry]], source: Source) -> None:
    """Several files of bare images in one split may be classes, as in LSUN, or versions of the same pictures."""
    splits = splits_of(tree, list(parts))
    folders = [path.removesuffix("/data.mdb").rpartition("/")[2] for path in parts]
    names = dict(zip(parts, distinctive(folders), strict=True))
    for paths in splits.values():
        seen: dict[tuple[Any, ...], str] = {}
        for path in paths:
            keys = parts[path][1][1]
            ends = tuple(keys.read(np.array([0, len(keys) - 1])))
            # Records that are merely numbered share their keys by chance.
            versions = not could_be_class(names[path]) or not ends[0].isdigit()
            if seen.setdefault((len(keys), *ends), path) != path and versions and not is_part(path):
                raise DatasetError(
                    f"{tree.name}: {seen[len(keys), *ends]!r} and {path!r} have the same keys, so they may be "
                    "versions of the same pictures. Convert them apart, or name each as SPLIT=PATH."
                )
    sized = {split: [(names[path], len(parts[path][0][1])) for path in paths] for split, paths in splits.items()}
    if found := label_parts(sized, could_be_class):
        source.notes.append("took the label from the name of each LMDB file")
    for split, entry in found.items():
        source.splits[split] = Split.of([*source.splits[split].entries(), entry])


def _read_one(blob: Blob, source: Source) -> list[Entry]:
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
    values = Ranges(blob, np.array(offsets), np.array(sizes))
    few = [
        data
        for data in values.read(np.unique(np.linspace(0, len(keys) - 1, 8).astype(np.int64)))
        if isinstance(data, bytes)
    ]
    if any(re.match(rb"\x80[\x02-\x05].*\.$", data, re.DOTALL) for data in few):
        raise DatasetError(
            f"{blob.name}: its values are pickles, which dsferry never runs. If you trust them, load them in a Python "
            "dataset and pass that to convert.convert."
        )
    matches = [_NUMBERED.fullmatch(key) for key in keys]
    families = {match[1].decode() for match in matches if match}
    # `cat-1` and `dog-1` are two samples, where `image-1` and `label-1` are one.
    parts = len(families) > 1 and not (all(map(could_be_class, families)) and all(map(image_type, few)))
    if all(matches) and ("num-samples" in notes or parts):
        source.notes.append("read numbered records, as OCR datasets have them")
        return _numbered(blob, [match for match in matches if match], np.array(offsets), np.array(sizes), notes)
    if notes:
        source.notes.append(f"ignored the records {listed(list(notes))}")
    names = KEY, InMemory([key.decode(errors="backslashreplace") for key in keys])
    if any(map(image_type, few)):
        return [(image_files(), values), names]
    if found := datum.entries(values, few):
        source.notes.append("read Caffe Datums; raw colour pixels were turned from BGR to RGB")
        return [*found, names]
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
        if naming.is_image(name) or any(map(image_type, few)):
            entries.append((image_files(name, "mask" if naming.is_mask(name) else "image"), column))
        elif any(isinstance(as_text(data), Bad) for data in few):
            entries.append((Field(name, "bytes"), column))
        else:
            entries.append((Field(name, "text"), Converted(column, partial(each, as_text))))
    return [*entries, *([] if "key" in rows else [(KEY, InMemory([f"{number:09d}" for number in numbers]))])]
