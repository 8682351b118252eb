"""CIFAR-10 and CIFAR-100, in their Python and binary layouts, and other people's pictures laid out the same way."""

import math
import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convert.options import Options
from convert.sources.census import Census
from convert.sources.containers import pickles
from convert.sources.files.blobs import Blob, RawArray
from convert.sources.files.scratch import new_file
from convert.sources.files.tree import Tree, join
from convert.values import labels
from convert.values import words as naming
from convert.values.columns import KEY, Column, Concatenated, Converted, Entry, InMemory, Numbered, Source, Split, label
from readers.errors import DatasetError
from readers.schema import Array, Field
from readers.text import counted, listed

_SIDE = 32
_PIXELS = 3 * _SIDE * _SIDE
_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
# For each of our fields, the keys that may hold its labels and its class names, and the text files that may name them.
_LABELS = {
    "label": (
        ("labels", "fine_labels"),
        ("label_names", "fine_label_names"),
        ("batches.meta.txt", "fine_label_names.txt"),
    ),
    "coarse_label": (("coarse_labels",), ("coarse_label_names",), ("coarse_label_names.txt",)),
}


@dataclass
class _Contents:
    """What one file holds: a batch of pictures, or class names."""

    pixels: Column | None = None
    side: int = _SIDE
    ids: dict[str, Array] = field(default_factory=dict)
    keys: list[str] | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)


def recognise(tree: Tree, census: Census) -> str | None:
    records = [path for path in census.files["records"] if _has_batch_name(path) or _record_sizes(tree.blob(path).size)]
    found = [
        counted(len(paths), noun)
        for paths, noun in ((census.files["pickle"], "pickle"), (records, "binary batch file"))
        if paths
    ]
    return " and ".join(found) or None


def _has_batch_name(path: str) -> bool:
    return bool(_BATCH_NAME.fullmatch(path.rpartition("/")[2]))


def _record_sizes(size: int) -> list[int]:
    return [record for record in (_PIXELS + 1, _PIXELS + 2) if size and size % record == 0]


def read(tree: Tree, census: Census, options: Options) -> Source:
    source = Source({})
    pickled = set(census.files["pickle"])
    paths = sorted([*pickled, *census.files["records"]], key=naming.natural)
    for path in census.files["other"]:
        if _has_batch_name(path):
            raise DatasetError(
                f"{tree.shown(path)}: {census.impostors.get(path, 'it is not a pickle of protocol 2 to 5')}."
            )
    folders = sorted({path.rpartition("/")[0] for path in paths})
    if len(folders) > 1 and not all(naming.split_in(folder) for folder in folders):
        raise DatasetError(f"{tree.name}: has CIFAR files in several folders ({listed(folders)}). Name one.")
    classes = _text_classes(tree, folders[0], source)
    batches: dict[str, list[tuple[str, _Contents]]] = {}
    for path, blob in zip(paths, tree.seekable(paths), strict=True):
        contents = (
            _read_pickle(blob, tree.scratch) if path in pickled else _read_records(blob, "coarse_label" in classes)
        )
        classes |= contents.classes
        if contents.pixels is not None:
            split = naming.split_in(naming.stem(path)) or naming.split_in(path) or "train"
            batches.setdefault(split, []).append((path, contents))
    if not batches:
        raise DatasetError(f"{tree.name}: has class names but no batches. Name the folder that holds both.")
    training = [path for path, _ in batches.get("train", [])]
    loose = [p for p in training if not (naming.split_in(p) or naming.split_in(naming.stem(p)) or "batch" in p.lower())]
    if loose and not tree.split and any(map(naming.split_in, training)):
        raise DatasetError(
            f"{tree.name}: {loose[0]!r} belongs to no split, but others do. Name each split as SPLIT=PATH."
        )
    for name in naming.in_split_order(batches):
        source.splits[name] = _joined(tree, batches[name], classes)
    _warn_of_gaps(paths, classes, source)
    return source


def _text_classes(tree: Tree, folder: str, source: Source) -> dict[str, list[str]]:
    classes = {}
    for name, (_, _, files) in _LABELS.items():
        for path in (join(folder, file) for file in files if join(folder, file) in tree):
            lines = tree.blob(path).read().decode("utf-8-sig", errors="backslashreplace").splitlines()
            classes[name] = [line.strip() for line in lines if line.strip()]
            source.used.add(path)
    return classes


def _warn_of_gaps(paths: list[str], classes: dict[str, list[str]], source: Source) -> None:
    numbers = {int(match[1]) for path in paths if (match := re.search(r"data_batch_(\d{1,4})(\.bin)?$", path))}
    # The official set has five, though someone's own pictures in this layout may have fewer.
    last = max(*numbers, 5 if classes.get("label", [])[:2] == ["airplane", "automobile"] else 0) if numbers else 0
    if len(paths) > 1 and (missing := [f"data_batch_{n}" for n in range(1, last + 1) if n not in numbers]):
        source.warnings.append(f"the training set is incomplete: it lacks {listed(missing)}")


def _joined(tree: Tree, batches: list[tuple[str, _Contents]], classes: dict[str, list[str]]) -> Split:
    first_path, first = batches[0]
    pixels, keys = [], list[Column]()
    for path, batch in batches:
        if (batch.side, list(batch.ids)) != (first.side, list(first.ids)):
            raise DatasetError(
                f"{tree.shown(path)}: its picture size or labels differ from {first_path!r}. Convert them apart."
            )
        for name, ids in batch.ids.items():
            labels.expect_in_range(ids, classes.get(name), tree.shown(path))
        if batch.pixels is not None:
            pixels.append(batch.pixels)
            keys.append(
                Numbered(naming.as_key(path), len(batch.pixels)) if batch.keys is None else InMemory(batch.keys)
            )
    entries: list[Entry] = [(Field("image", "image", "uint8", (first.side, first.side, 3)), Concatenated(pixels))]
    for name in first.ids:
        entries.append(
            (label(name, classes.get(name)), InMemory(np.concatenate([batch.ids[name] for _, batch in batches])))
        )
    return Split.of([*entries, (KEY, Concatenated(keys))])


def _interleaved(planes: Array) -> Array:
    """Rows of red, green and blue planes as height x width x RGB."""
    side = math.isqrt(planes[0].size // 3)
    planes = planes.reshape(len(planes), 3, side, side)
    pixels = np.empty((len(planes), side, side, 3), np.uint8)
    for channel in range(3):  # three times as fast as one transposing copy
        pixels[..., channel] = planes[:, channel]
    return pixels


def _read_records(blob: Blob, has_coarse: bool) -> _Contents:
    sizes = _record_sizes(blob.size)
    if not sizes:
        raise DatasetError(
            f"{blob.name}: {blob.size:,} bytes is not a whole number of CIFAR-10 records ({_PIXELS + 1} bytes) or "
            f"CIFAR-100 records ({_PIXELS + 2}). It is cut short or is not CIFAR; download it again."
        )

    def leading(size: int) -> Array:
        records = RawArray(blob, 0, np.dtype(np.uint8), (blob.size // size, size - _PIXELS), (size, 1))
        return np.asarray(records.read(np.arange(len(records))), np.int64)

    # Where both sizes divide the file, read at the wrong one, the labels would be pixels.
    size = sizes[-1] if has_coarse or leading(sizes[-1]).max() < leading(sizes[0]).max() else sizes[0]
    ids = leading(size)
    planes = RawArray(blob, size - _PIXELS, np.dtype(np.uint8), (len(ids), _PIXELS), (size, 1))
    found = {"label": ids[:, -1]} | ({"coarse_label": ids[:, 0]} if ids.shape[1] == 2 else {})
    return _Contents(Converted(planes, _interleaved), ids=found)


@contextmanager
def _content(blob: Blob) -> Iterator[Any]:
    """The file's bytes, mapped if it is a file by itself, so that parsing skips the pixels."""
    if blob.start is not None:
        yield blob.read()
        return
    with blob.open() as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        yield mapped


def _read_pickle(blob: Blob, scratch: str) -> _Contents:
    try:
        with _content(blob) as data:
            return _interpret(pickles.parse(data), data, blob, scratch)
    except pickles.PickleError as error:
        cause = str(error)
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError, struct.error):
        cause = "it is damaged"
    raise DatasetError(f"{blob.name}: is not a CIFAR batch: {cause}. Download it again, or save the data as .npz.")


def _interpret(top: Any, data: Any, blob: Blob, scratch: str) -> _Contents:
    if not isinstance(top, dict):
        raise pickles.PickleError("it does not hold a dict")
    items = {key.decode("latin-1") if isinstance(key, bytes) else key: value for key, value in top.items()}

    def first_of(keys: tuple[str, ...]) -> list[Any] | None:
        return next((pickles.as_list(items[key], data) for key in keys if key in items), None)

    contents = _Contents()
    for name, (id_keys, name_keys, _) in _LABELS.items():
        if (names := first_of(name_keys)) is not None:
            contents.classes[name] = [pickles.as_text(text, data) for text in names]
        if (ids := first_of(id_keys)) is not None:
            if not set(map(type, ids)) <= {int}:
                raise pickles.PickleError("its labels are not integers")
            contents.ids[name] = np.array(ids, np.int64)
    if "data" not in items and contents.classes:
        return contents
    array = pickles.as_array(items.get("data"), data)
    if array is None or "label" not in contents.ids:
        raise pickles.PickleError(f"it needs an array `data` and `labels`, but its keys are {listed(list(items))}")
    contents.pixels, contents.side = _pixels(array, blob, scratch)
    if (names := first_of(("filenames",))) is not None:
        contents.keys = [pickles.as_text(text, data) for text in names]
    for count in [*map(len, contents.ids.values()), *([] if contents.keys is None else [len(contents.keys)])]:
        if count != array.shape[0]:
            raise pickles.PickleError(f"it has {array.shape[0]:,} pictures but {count:,} labels or file names")
    return contents


def _pixels(array: pickles.StoredArray, blob: Blob, scratch: str) -> tuple[Column, int]:
    side = math.isqrt(math.prod(array.shape[1:]) // 3)
    planar = array.shape[1:] in ((3 * side * side,), (3, side, side))
    if array.dtype != np.uint8 or not side or not (planar or array.shape[1:] == (side, side, 3)):
        raise pickles.PickleError(f"its data is {array.dtype} {array.shape}, not uint8 rows of square RGB pictures")
    if isinstance(array.data, bytes):
        blob, offset = Blob(blob.name, new_file(scratch), len(array.data)), 0
        with open(blob.location, "wb") as file:
            file.write(array.data)
    else:
        offset = array.data.offset
    strides = tuple(math.prod(array.shape[:axis]) for axis in range(len(array.shape))) if array.fortran else None
    column = RawArray(blob, offset, array.dtype, array.shape, strides)
    return (Converted(column, _interleaved) if planar else column), side
