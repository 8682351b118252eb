"""Files of records, each a stack of samples: Parquet, LMDB, WebDataset shards, TFRecord and tables of pixels."""

import json
import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.containers import webdataset
from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess import arrays, classes, kinds, splits
from convert.sources.guess.bundles import Bundle, Item, recipe_for
from convert.sources.guess.claims import generalise, loosely, merged
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory, item_path
from convert.sources.pins import Pins
from convert.sources.recipe import ColumnName, FieldSpec, Recipe, Rule
from convert.values import words
from convert.values.columns import read_all
from convert.values.names import as_key, join, leaf, parent, stem
from readers.errors import DatasetError
from readers.text import counted, listed

# Folders that only divide the files of one dataset.
_PARTITION = re.compile(r"(?i).+=.*|(part|shard|chunk|batch)?[-_]?\d+")


def read_records(inventory: Inventory, kind: str, named_split: str | None, pins: Pins, trail: Trail) -> Recipe:
    paths = inventory.paths(kind)
    found, empty = _bundles(inventory, paths, named_split, trail)
    everything = {item.path: item for bundle in found for item in bundle.arrays.values()}
    found, extra = _FORMATS[kind](inventory, found, trail)
    found = [
        replace(b, arrays={n: i for n, i in b.arrays.items() if not (pins.arrays and i.array.problem)}) for b in found
    ]
    if not pins.label_regex and not any(
        words.is_label(name) for bundle in found for name in [*bundle.arrays, *bundle.values]
    ):
        found = _with_labels(found, kind, trail)
    renamed: dict[str, ColumnName | tuple[ColumnName, ...]] = {
        n: i.name for b in found for n, i in b.arrays.items() if n != i.name
    }
    rule = Rule(columns=renamed | (extra.samples[0].named if extra.samples else {}) or None)
    used = {item.path for bundle in found for item in bundle.arrays.values()}
    axes: list[dict[str, int | None]] = [dict.fromkeys(bundle.arrays, 0) for bundle in found]
    recipe = recipe_for(found, axes, rule, False, {path: "ignore" for path in everything if path not in used})
    specs = kinds.of_bundles(found, axes, None, kind in ("tfrecord", "pixel_csv"), pins, trail)
    for (name, total), count in Counter((m[1], int(m[2])) for m in map(splits.SERIES.fullmatch, paths) if m).items():
        if count < total:
            trail.warn(f"found only {count:,} of the {total:,} files of {name!r}")
    beside = empty + _bookkeeping(inventory, kind)
    ignored = generalise([loosely(path, "ignore", "file") for path in beside], [("file", b.first.file) for b in found])
    return merged(recipe, Recipe(fields=specs), edited(extra, samples=()), ignored)


def _bundles(
    inventory: Inventory, paths: list[str], named_split: str | None, trail: Trail
) -> tuple[list[Bundle], list[str]]:
    named = splits.of_files(paths)
    if named_split and all(own is None or words.same_split(own, named_split) for own in named.values()):
        named = dict.fromkeys(paths)
    found, empty = [], []
    for path, container in zip(paths, inventory.containers(paths), strict=True):
        items = {array.path: Item(item_path(path, array), path, array.path, array) for array in container.arrays}
        key = as_key(join(parent(path), stem(path)) if not path.endswith("/data.mdb") else parent(path))
        if any(item.shape != (0,) for item in items.values()):
            found.append(Bundle(named[path], key, parent(key), items, container.attributes.get("", {})))
        else:
            empty.append(path)
    if not found:
        raise DatasetError(f"{inventory.tree.name}: its files hold no samples.")
    found = arrays.in_splits(found, trail)
    for split in {bundle.split for bundle in found}:
        if len(folders := sorted({_configuration(b.first.file) or "." for b in found if b.split == split})) > 1:
            raise DatasetError(
                f"{inventory.tree.name}: the folders {listed(folders)} each have a split {split or 'train'!r}, so they "
                f"are separate datasets. Convert one of them, such as {inventory.tree.name}/{folders[-1]}."
            )
    return found, empty


def _configuration(path: str) -> str:
    """The folders above the one file or folder that names the split."""
    parts = path.split("/")
    at = next((at for at, part in enumerate(parts) if words.split_in(part) or splits.SERIES.fullmatch(part)), 0)
    return "/".join(part for part in parts[:at] if not _PARTITION.fullmatch(part))


def _bookkeeping(inventory: Inventory, kind: str) -> list[str]:
    """What the tools that write these formats leave beside them."""
    shards = {stem(path) for path in inventory.paths("shard")} if kind == "shard" else set()
    own = re.compile(
        r"(dataset_)?infos?\.json|_info\.json|features\.json|state\.json|meta_info\.txt|.*\.labels\.txt|_(common_)?metadata"
    )
    return [
        p
        for p in inventory.paths("other", "parquet")
        if own.fullmatch(leaf(p)) or stem(p).removesuffix("_stats") in shards
    ]


def _with_labels(found: list[Bundle], kind: str, trail: Trail) -> list[Bundle]:
    """`cat.parquet` beside `dog.parquet`."""
    labels = classes.of_stacks([leaf(bundle.key) for bundle in found], [bundle.split for bundle in found])
    if not labels or kind not in ("lmdb", "parquet", "tfrecord") or (kind == "lmdb" and len(found[0].arrays) > 2):
        return found
    text = f"the files are named {listed(sorted(set(filter(None, labels))))}"
    if trail.choose(Weight.OFFER, text, "those are classes", "there are no classes"):
        return found
    trail.because(f"{text}, which were taken for classes")
    return [replace(bundle, label=own) for bundle, own in zip(found, labels, strict=True)]


def _parquet(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], Recipe]:
    from convert.sources.containers.parquet import is_all_null

    for split in dict.fromkeys(bundle.split for bundle in found):
        own = [bundle for bundle in found if bundle.split == split]
        nulls = [
            n
            for n in own[0].arrays
            if all(n in b.arrays and not (a := b.arrays[n].array).problem and is_all_null(a.column(0)) for b in own)
        ]
        if nulls and len(nulls) < len(own[0].arrays):
            trail.warn(f"{split or 'train'!r} has only nulls in {listed(nulls)}, and so goes without")
            found = [
                replace(b, arrays={n: i for n, i in b.arrays.items() if n not in nulls}) if b.split == split else b
                for b in found
            ]
    return _with_partitions(found)


def _with_partitions(found: list[Bundle]) -> tuple[list[Bundle], Recipe]:
    """A partitioned table keeps some columns in its folders' names alone, as in `label=3/`."""
    values = [
        dict(part.split("=", 1) for part in parent(as_key(b.first.file)).split("/") if "=" in part[1:]) for b in found
    ]
    names = [
        n for n in values[0] if all(n in own for own in values) and not all(words.split_in(own[n]) for own in values)
    ]
    holes = {
        name: f"column{at}" for at, name in enumerate(names, 1) if not any(name in bundle.arrays for bundle in found)
    }
    maps, specs = {}, dict[str, FieldSpec]()
    for name, hole in holes.items():
        texts = {own[name]: "" if own[name] == "__HIVE_DEFAULT_PARTITION__" else unquote(own[name]) for own in values}
        maps[hole] = {written: text for written, text in texts.items() if written != text}
        numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}|", text) for text in texts.values())
        specs |= {name: FieldSpec(kind="label" if numbers else "text")} if not numbers or words.is_label(name) else {}
    found = [
        replace(b, values={hole: own[name] for name, hole in holes.items()})
        for b, own in zip(found, values, strict=True)
    ]
    return found, Recipe(samples=(Rule(columns=dict(holes)),), map=maps, fields=specs)


def _lmdb(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], Recipe]:
    found = list(map(_paired_or_not, found))
    if all(bundle.attributes.get("layout") == "plain" for bundle in found):
        _expect_other_pictures(inventory, found)
    fields = [bundle.arrays["image"].array.field for bundle in found if bundle.attributes.get("layout") == "datum"]
    counts = {
        field.shape[2] for field in fields if field and field.kind == "image" and not field.encoding and field.shape[2:]
    }
    if len(counts) != 1 or trail.choose(
        Weight.OFFER, "Caffe keeps pixels as BGR, but not always", "they are BGR", "they are RGB"
    ):
        return found, Recipe()
    trail.because("the pixels of Caffe Datums were turned from BGR to RGB")
    return found, Recipe(fields={"image": FieldSpec(channels=(2, 1, 0, 3)[: counts.pop()])})


def _paired_or_not(bundle: Bundle) -> Bundle:
    """`cat-1` and `dog-1` are two samples, where `image-1` and `mask-1` are one."""
    singly = {leaf(name): item for name, item in bundle.arrays.items() if parent(name)}
    paired = {name: item for name, item in bundle.arrays.items() if not parent(name)}
    return replace(bundle, arrays=singly if singly and all(map(words.could_be_class, paired)) else paired)


def _expect_other_pictures(inventory: Inventory, found: list[Bundle]) -> None:
    """Several files of bare pictures in one split may be classes, or versions of the same pictures."""
    seen: dict[tuple[object, ...], str] = {}
    for bundle, name in zip(found, classes.distinctive([leaf(bundle.key) for bundle in found]), strict=True):
        keys, path = bundle.arrays["key"].array.column(0), bundle.first.file
        ends = tuple(keys.read(np.array([0, len(keys) - 1])))
        # Records that are merely numbered share their keys by chance.
        versions = not (words.could_be_class(name) and ends[0].isdigit()) and not words.has(path, words.PARTS)
        if (other := seen.setdefault((bundle.split, len(keys), *ends), path)) != path and versions:
            raise DatasetError(
                f"{inventory.tree.name}: {other!r} and {path!r} have the same keys, so they may be versions of the same "
                "pictures. Convert them apart, or name each as SPLIT=PATH."
            )


def _shards(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], Recipe]:
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for bundle in found:
        facts = inventory.container(bundle.first.file).attributes
        counts[bundle.split].update(
            {name: facts[name]["count"] if name in facts else item.shape[0] for name, item in bundle.arrays.items()}
        )
    # A README or an index among the samples is not one of them, nor a reason to call them all incomplete.
    rare = {
        split: [name for name, count in own.items() if count == 1 and own["__key__"] > 3]
        for split, own in counts.items()
    }
    if odd := sorted({name for names in rare.values() for name in names}):
        trail.warn(f"ignored {listed(odd)}, each found in one sample alone")
    names = _member_fields([name for split, own in counts.items() for name in own if name not in rare[split]])
    with suppress(
        AttributeError, KeyError, TypeError, ValueError
    ):  # timm's count shows a shard that was never downloaded
        for split, facts in (
            json.loads(inventory.blob("_info.json").read())["splits"].items() if "_info.json" in inventory.tree else ()
        ):
            if split in counts and (count := counts[split]["__key__"]) != int(facts["num_samples"]):
                trail.warn(f"{split} has {counted(count, 'sample')}, but _info.json says {int(facts['num_samples']):,}")
    kept = [{names[n]: item for n, item in b.arrays.items() if n in names and n not in rare[b.split]} for b in found]
    return [replace(bundle, arrays=own) for bundle, own in zip(found, kept, strict=True)], Recipe()


def _member_fields(suffixes: list[str]) -> dict[str, str]:
    best, names = next((kind for kind in words.LABEL_MEMBERS if kind in suffixes), None), dict[str, str]()
    for suffix in dict.fromkeys(name for name in suffixes if name != "__key__"):
        kind, own = webdataset.file_type(suffix), suffix.removesuffix(".gz").rpartition(".")[0]
        usual = "image" if f".{kind}" in PICTURE_SUFFIXES else {best: "label", "txt": "text"}.get(kind, kind)
        names[suffix] = next(name for name in (own or usual, suffix, f"{suffix}_") if name not in names.values())
    return names if "key" in names.values() else names | {"__key__": "key"}


def _tfrecords(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], Recipe]:
    """`image/encoded` and `image/class/label` are the image and the label."""
    fields = {name: item.array.field for name, item in found[0].arrays.items() if item.array.field}
    pictures = [name for name, field in fields.items() if field.encoding and not words.is_mask(name)]
    labels = [name for name, field in fields.items() if leaf(name) == "label" and field.dtype and not field.shape]
    names = {
        own[0]: name for name, own in (("image", pictures), ("label", labels)) if len(own) == 1 and name not in fields
    }
    return [
        replace(b, arrays={names.get(name, name): item for name, item in b.arrays.items()}) for b in found
    ], Recipe()


def _pixel_tables(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], Recipe]:
    pixels, names, maps = found[0].arrays["pixels"], {"pixels": "image"}, {}
    others = {name: item for name, item in found[0].arrays.items() if name != "pixels"}
    for name, item in others.items():
        values = set(map(str, read_all(item.array.column(0)))) if item.array.dtype.kind in "OU" else set()
        if own := splits.of_column(name, values):
            names[name], maps = "split", {cell: split for cell, split in own.items() if cell != split}
    rest = [name for name in others if name not in names]
    labels = [name for name in rest if words.is_label_column(name)] or [
        name for name in rest if name.startswith("column_")
    ]
    names |= {labels[0]: "label"} if len(labels) == 1 else {}
    size = pixels.shape[1]
    shape = next(
        (
            (side, side, *depth)
            for depth in ((), (3,))
            if (side := math.isqrt(size // math.prod(depth))) ** 2 * math.prod(depth) == size
        ),
        None,
    )
    if shape:
        trail.because(f"each row's {size:,} numbers are a picture of {' x '.join(map(str, shape))}")
    found = [replace(b, arrays={names.get(name, name): item for name, item in b.arrays.items()}) for b in found]
    return found, Recipe(map={"split": maps}, fields={"image": FieldSpec(shape=shape)} if shape else {})


_FORMATS = {"parquet": _parquet, "lmdb": _lmdb, "shard": _shards, "tfrecord": _tfrecords, "pixel_csv": _pixel_tables}


def holds_shards(inventory: Inventory, trail: Trail) -> bool:
    """Whether the tars are WebDataset shards, rather than packed folders."""
    paths = inventory.paths("shard")
    members = inventory.tree.archives[paths[0]][:2000] if paths else []
    samples = webdataset.group(members)
    suffixes = {suffix for _, parts in samples for suffix in parts}
    if not samples or any(webdataset.file_type(suffix) in words.FOREIGN_MEMBERS for suffix in suffixes):
        return False
    if 2 * sum(len(parts) > 1 for _, parts in samples) > len(samples):
        return not _is_packed_folder(paths, [name for name, _ in members], len(samples), suffixes, trail)
    if len(suffixes) == 1 < len(samples) and webdataset.file_type(min(suffixes)) in words.TEXT_MEMBERS:
        return True
    return not any("/" in key for key, _ in samples) and _are_numbered_shards(
        paths, bool(inventory.files["picture"]), trail
    )


def _are_numbered_shards(paths: list[str], pictures: bool, trail: Trail) -> bool:
    """Shards are numbered without a gap. Archives of one class each, as ImageNet's are, have other names."""
    numbers = [m for path in paths if (m := re.fullmatch(r"(\D*)(\d+)(\D*)", words.without_split(leaf(path))))]
    series = {int(match[2]) for match in numbers}
    if len(paths) < 2 or len(numbers) < len(paths) or max(series) - min(series) >= len(series):
        return False
    if any(match[2].startswith("00") or words.has(match[1], frozenset({"shard", "part"})) for match in numbers):
        return True
    return pictures and _asked(f"the archives {listed(paths, 3)} could be shards or classes", trail)


def _asked(text: str, trail: Trail) -> bool:
    answers = ("they are shards", "they are folders of images")
    return not trail.choose(Weight.ASK, f"{text}; --from webdataset or --from images says which", *answers)


def _is_packed_folder(paths: list[str], names: list[str], count: int, suffixes: set[str], trail: Trail) -> bool:
    """Whether `count` samples only seem to be such: `cat.0.jpg` and `cat.1.jpg`, or captions in class folders."""
    pictures = {suffix for suffix in suffixes if f".{webdataset.file_type(suffix)}" in PICTURE_SUFFIXES}
    if sum(bool(re.search(r"\d", suffix.rpartition(".")[0])) for suffix in pictures) >= max(count, 2):
        return True
    others, folders = suffixes - pictures, {parent(name) for name in names if name.lower().endswith(PICTURE_SUFFIXES)}
    numbered = len(paths) > 1 or re.search(r"(?<!\d)0\d+\.(tar|tgz)", paths[0])
    if numbered or len(folders) < 2 or not others or not others <= {"txt", "xml", "json"}:
        return False
    return "json" not in others or not _asked(
        "it could be a shard, or folders of images with a JSON file beside each", trail
    )
