"""Other people's WebDataset shards: neighbouring members that share a key are one sample."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from convert.options import Options
from convert.sources.census import IMAGE_SUFFIXES, Census
from convert.sources.files.blobs import Blob, Files, read_many
from convert.sources.files.tree import Tree
from convert.sources.merging import incomplete_series, splits_of
from convert.values import words as naming
from convert.values.columns import KEY, Bad, Converted, Entry, InMemory, Source, Split, image_files, label
from convert.values.conversions import as_text, each
from convert.values.fields import MismatchError
from convert.values.image_headers import image_type
from convert.values.samples import describe
from readers import limits
from readers.errors import DatasetError
from readers.schema import Field
from readers.text import counted, listed

_LABELS = ("cls", "cls2", "class", "index", "inx", "id")
_TEXTS = ("txt", "text", "json", "jsn", "transcript", "xml", "csv")
_PICKLES = ("pkl", "pickle", "pyd", "pth")
# Members that show an archive to be a packed folder of other data.
_FOREIGN = ("h5", "hdf5", "parquet", "mdb", "tar", "zip", "tgz")
Sample = tuple[str, dict[str, Blob]]


def _key_and_suffix(name: str) -> tuple[str, str]:
    folder, slash, base = name.rpartition("/")
    stem, _, suffix = base.partition(".")
    return folder + slash + stem, suffix.lower()


def _samples(members: list[tuple[str, Blob]]) -> list[Sample]:
    named = [(*_key_and_suffix(name), blob) for name, blob in members if not re.fullmatch(r"__.*__", name)]
    samples: list[Sample] = []
    for key, group in groupby((item for item in named if item[1]), lambda item: item[0]):
        samples.append((key, {}))
        for _, suffix, blob in group:
            if suffix in samples[-1][1]:
                samples.append((key, {}))
            samples[-1][1][suffix] = blob
    return samples


def _type(suffix: str) -> str:
    return suffix.removesuffix(".gz").rpartition(".")[2]


def recognise(tree: Tree, census: Census) -> str | None:
    tars = [members for members in tree.archives.values() if members and not members[0][1].zipped]
    samples = _samples(tars[0][:2000]) if tars else []
    if not samples or any(_type(suffix) in _FOREIGN for _, parts in samples for suffix in parts):
        return None
    suffixes = {suffix for _, parts in samples for suffix in parts}
    if 2 * sum(len(parts) > 1 for _, parts in samples) > len(samples):
        folder = _is_packed_folder(tree, tars, len(samples), suffixes)
        return None if folder else f"{counted(len(tars), 'tar')} whose members are grouped by key"
    if len(suffixes) == 1 and len(samples) > 1 and _type(min(suffixes)) in _TEXTS:
        return f"{counted(len(tars), 'tar')} with one member a sample"
    # Shards are numbered without a gap. Archives of one class each, as ImageNet's are, have other names.
    numbers = [
        re.fullmatch(r"(\D*)(\d+)(\D*)", naming.without_split(path.rpartition("/")[2])) for path in tree.archives
    ]
    series = {int(match[2]) for match in numbers if match}
    if (
        len(tars) < 2
        or not all(numbers)
        or max(series) - min(series) >= len(series)
        or any("/" in key for key, _ in samples)
    ):
        return None
    if any(
        match and (match[2].startswith("00") or "shard" in match[1].lower() or "part" in match[1].lower())
        for match in numbers
    ):
        return f"{counted(len(tars), 'numbered tar')}"
    if census.images:
        raise DatasetError(
            f"{tree.name}: the archives {listed(list(tree.archives), 3)} could be shards or classes. "
            "Pass --from webdataset or --from images."
        )
    return None


def _is_packed_folder(tree: Tree, tars: list[list[tuple[str, Blob]]], count: int, suffixes: set[str]) -> bool:
    """Whether `count` samples only seem to be such: `cat.0.jpg` and `cat.1.jpg`, or captions in class folders."""
    pictures = [suffix for suffix in suffixes if f".{_type(suffix)}" in IMAGE_SUFFIXES]
    if sum(bool(re.search(r"\d", suffix.rpartition(".")[0])) for suffix in pictures) >= max(count, 2):
        return True
    others = suffixes.difference(pictures)
    numbered = any(re.search(r"(?<!\d)0\d+\.(tar|tgz)", path) for path in tree.archives)
    if numbered or len(tars) > 1 or not pictures or not others or not others <= {"txt", "xml", "json"}:
        return False
    if len({name.rpartition("/")[0] for name, _ in tars[0] if name.lower().endswith(IMAGE_SUFFIXES)}) < 2:
        return False
    if "json" in others:
        raise DatasetError(
            f"{tree.name}: could be a shard, or folders of images with a JSON file beside each. "
            "Pass --from webdataset or --from images."
        )
    return True


def read(tree: Tree, census: Census, options: Options) -> Source:
    source = Source({})
    paths = sorted(tree.archives, key=naming.natural)
    for name, shards in splits_of(tree, paths).items():
        samples = [sample for path in shards for sample in _samples(tree.archives[path])]
        if samples:
            source.splits[name] = Split.of(_entries(samples, source))
    source.warnings += incomplete_series(paths) + _miscounts(tree, source)
    packed = {id(blob) for members in tree.archives.values() for name, blob in members if _key_and_suffix(name)[1]}
    if loose := [path for path in tree.paths() if id(tree.members.get(path)) not in packed]:
        source.notes.append(f"ignored {counted(len(loose), 'file')} in no sample: {listed(loose)}")
    return source


def _miscounts(tree: Tree, source: Source) -> list[str]:
    """timm's `_info.json` counts each split, which shows a shard that was never downloaded."""
    if "_info.json" not in tree:
        return []
    try:
        splits = json.loads(tree.blob("_info.json").read())["splits"]
        stated = {name: int(facts["num_samples"]) for name, facts in splits.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        return []
    return [
        f"{name} has {counted(len(split), 'sample')}, but _info.json says {stated[name]:,}"
        for name, split in source.splits.items()
        if stated.get(name, len(split)) != len(split)
    ]


def _column_name(suffix: str) -> str:
    """All image types of one name are one field, so that a PNG among JPEGs is not a sample without its image."""
    stem, _, kind = suffix.removesuffix(".gz").rpartition(".")
    return f"{stem}.jpg".lstrip(".") if f".{kind}" in IMAGE_SUFFIXES else suffix


def _entries(samples: list[Sample], source: Source) -> list[Entry]:
    both = any(len({_column_name(suffix) for suffix in parts}) < len(parts) for _, parts in samples)
    if not both:
        samples = [(key, {_column_name(suffix): blob for suffix, blob in parts.items()}) for key, parts in samples]
    counts = Counter(suffix for _, parts in samples for suffix in parts)
    # A README or an index among the samples is not one of them, nor a reason to call them all incomplete.
    suffixes = [suffix for suffix, count in counts.items() if count > 1 or len(samples) < 4]
    if rare := [suffix for suffix in counts if suffix not in suffixes]:
        source.warnings.append(f"ignored {listed(rare)}, each found in one sample alone")
    samples = [sample for sample in samples if not sample[1].keys().isdisjoint(suffixes)]
    entries: dict[str, Entry] = {}
    best = next((kind for kind in _LABELS if kind in suffixes), None)
    for suffix in suffixes:
        blobs = [parts.get(suffix) or Bad(f"it has no .{suffix} member") for _, parts in samples]
        kind, stem = _type(suffix), suffix.removesuffix(".gz").rpartition(".")[0]
        usual = (
            "image" if f".{kind}" in IMAGE_SUFFIXES else "label" if kind == best else {"txt": "text"}.get(kind, kind)
        )
        name = next(name for name in (stem or usual, suffix, f"{suffix}_") if name not in entries)
        entries[name] = _entry(name, kind, blobs, suffix.endswith(".gz"))
        if kind in _PICKLES:
            source.warnings.append(
                f"the .{suffix} members are pickles, which dsferry never runs; they are kept as bytes"
            )
    return [
        *entries.values(),
        *([] if "key" in entries else [(KEY, InMemory([naming.as_key(key) for key, _ in samples]))]),
    ]


def _gunzip(data: bytes) -> bytes | Bad:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.VALUE_BYTES + 1)
    except (EOFError, OSError, zlib.error) as error:
        return Bad(f"a gzip member is damaged ({error})")
    return plain if len(plain) <= limits.VALUE_BYTES else Bad("a gzip member expands past the limit of 1 GiB")


def _integer(data: bytes) -> int | Bad:
    return (
        int(data) if re.fullmatch(rb"\s*-?\d{1,18}\s*", data) else Bad(f"its label, {data[:20]!r}, is not an integer")
    )


def _array(rank: int | None, data: bytes) -> Any:
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy evaluates the header, which can fail in many ways
        return Bad(f"a .npy member cannot be read ({error})")
    return array if rank in (None, array.ndim) else Bad(f"an array has {array.ndim} dimensions, and the others {rank}")


def _entry(name: str, kind: str, blobs: list[Blob | Bad], gzipped: bool) -> Entry:
    column = Converted(Files(blobs), partial(each, _gunzip)) if gzipped else Files(blobs)
    first = read_many([blob for blob in blobs[:1000] if isinstance(blob, Blob)][:8])
    few = [data for data in (each(_gunzip, first) if gzipped else first) if isinstance(data, bytes)]
    if f".{kind}" in IMAGE_SUFFIXES or any(map(image_type, few)):
        return image_files(name, "mask" if naming.is_mask(name) else "image"), column
    if kind in _LABELS and not all(isinstance(_integer(data), Bad) for data in few):
        return label(name), Converted(column, partial(each, _integer))
    if kind in _TEXTS + _LABELS:
        return Field(name, "text"), Converted(column, partial(each, as_text))
    for array in (_array(None, data) for data in few if kind == "npy"):
        try:
            if not isinstance(array, Bad):
                return describe(name, array)[0], Converted(column, partial(each, partial(_array, array.ndim)))
        except MismatchError:
            break
    return Field(name, "bytes"), column
