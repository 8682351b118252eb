"""Files of records, each a stack of samples: Parquet, LMDB, WebDataset shards, TFRecord and tables of pixels."""

import re
from collections import Counter, defaultdict

from convert.sources.guess import features, kinds, labelling, partitions, regrouping, shards, splits
from convert.sources.guess.bundles import Axes, Bundle, all_items, items_of, key_of
from convert.sources.guess.claims import ignoring, merged
from convert.sources.guess.shards import holds_shards
from convert.sources.guess.spelling import recipe_for
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import Recipe, Rule
from convert.values import words
from convert.values.names import leaf, parent, stem
from readers.errors import DatasetError
from readers.text import listed

__all__ = ["holds_shards", "read_records"]

_CONVENTIONS = {
    "parquet": partitions.of_parquet,
    "lmdb": features.of_lmdb,
    "shard": shards.of_shards,
    "tfrecord": features.of_tfrecords,
    "pixel_csv": features.of_pixel_tables,
}
# Folders that only divide the files of one dataset.
_PARTITION = re.compile(r"(?i).+=.*|(part|shard|chunk|batch)?[-_]?\d+")
# What the tools that write these formats leave beside them.
_BOOKKEEPING = re.compile(r"((dataset_)?infos?|_info|features|state)\.json|meta_info\.txt|.*\.labels\.txt")


def read_records(inventory: Inventory, kind: str, named_split: str | None, pins: Pins, trail: Trail) -> Recipe:
    paths = inventory.paths(kind)
    everything = _bundles(inventory, paths, named_split, trail)
    records = _CONVENTIONS[kind](inventory, everything, trail)
    found = list(map(_readable, records.bundles)) if pins.arrays else records.bundles
    if not pins.label_regex and _may_be_classes(found, kind):
        found = labelling.by_name(found, trail)
    renamed = {name: item.name for bundle in found for name, item in bundle.arrays.items() if name != item.name}
    used = {item.path for item in all_items(found)}
    rest = {item.path: "ignore" for item in all_items(everything) if item.path not in used}
    axes: list[Axes] = [dict.fromkeys(bundle.arrays, 0) for bundle in found]
    recipe = recipe_for(found, axes, Rule(columns={**renamed, **records.columns} or None), rest)
    specs = kinds.of_bundles(found, axes, None, kind in ("tfrecord", "pixel_csv"), pins, trail)
    _warn_of_gaps(paths, trail)
    return merged(recipe, Recipe(map=records.map, fields=specs | records.fields), _beside(inventory, kind, everything))


def _bundles(inventory: Inventory, paths: list[str], named_split: str | None, trail: Trail) -> list[Bundle]:
    """One for each file that has records."""
    named = splits.of_files(paths)
    if named_split and all(own is None or words.same_split(own, named_split) for own in named.values()):
        named = dict.fromkeys(paths)
    found = []
    for path, container in zip(paths, inventory.containers(paths), strict=True):
        if any(array.shape[:1] != (0,) for array in container.arrays):
            key = key_of(path)
            found.append(
                Bundle(named[path], key, parent(key), items_of(path, container), container.attributes.get("", {}))
            )
    if not found:
        raise DatasetError(f"{inventory.tree.name}: its files hold no samples.")
    found = regrouping.in_splits(found, trail)
    _expect_one_dataset(inventory.tree.name, found)
    return found


def _expect_one_dataset(where: str, found: list[Bundle]) -> None:
    by_split = defaultdict(set)
    for bundle in found:
        by_split[bundle.split or "train"].add(_configuration(bundle.first.file) or ".")
    for split, folders in by_split.items():
        if len(folders) > 1:
            raise DatasetError(
                f"{where}: the folders {listed(sorted(folders))} each have a split {split!r}, so they are separate "
                f"datasets. Convert one of them, such as {where}/{max(folders)}."
            )


def _configuration(path: str) -> str:
    """The folders above the one file or folder that names the split."""
    parts = path.split("/")
    at = next((at for at, part in enumerate(parts) if words.split_in(part) or splits.SERIES.fullmatch(part)), 0)
    return "/".join(part for part in parts[:at] if not _PARTITION.fullmatch(part))


def _readable(bundle: Bundle) -> Bundle:
    return bundle.without([name for name, item in bundle.arrays.items() if item.array.problem])


def _may_be_classes(found: list[Bundle], kind: str) -> bool:
    """Whether the files' names could be their labels, as with `cat.parquet` beside `dog.parquet`."""
    if any(words.is_label(name) for bundle in found for name in bundle.arrays) or found[0].values:
        return False
    return kind in ("parquet", "tfrecord") or (kind == "lmdb" and len(found[0].arrays) <= 2)


def _warn_of_gaps(paths: list[str], trail: Trail) -> None:
    series = Counter((match[1], int(match[2])) for match in map(splits.SERIES.fullmatch, paths) if match)
    for (name, total), count in series.items():
        if count < total:
            trail.warn(f"found only {count:,} of the {total:,} files of {name!r}")


def _beside(inventory: Inventory, kind: str, found: list[Bundle]) -> Recipe:
    """Ignores files without records, bookkeeping, and the index that img2dataset leaves beside each shard."""
    read = {bundle.first.file for bundle in found}
    stems = set(map(stem, read)) if kind == "shard" else set()
    ignored = [path for path in inventory.paths(kind) if path not in read]
    for path in inventory.paths("other", "parquet"):
        if _BOOKKEEPING.fullmatch(leaf(path)) or stem(path).removesuffix("_stats") in stems:
            ignored.append(path)
    return ignoring(ignored, inventory.types.keys() - set(ignored))
