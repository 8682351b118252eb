"""Parquet tables: the columns that a split lacks, and those that only the names of folders hold."""

import re
from dataclasses import replace
from urllib.parse import unquote

from convert.sources.containers.parquet import is_all_null
from convert.sources.guess.bundles import Bundle, Item, Records
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory
from convert.sources.recipe import FieldSpec
from convert.values import words
from convert.values.names import as_key, parent
from readers.text import listed

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER_OR_BLANK = re.compile(r"0|-?[1-9]\d{0,17}|")


def of_parquet(inventory: Inventory, found: list[Bundle], trail: Trail) -> Records:
    nulls = {}
    for split in dict.fromkeys(bundle.split for bundle in found):
        nulls[split] = _null_columns([bundle for bundle in found if bundle.split == split])
        if nulls[split]:
            trail.warn(f"{split or 'train'!r} has only nulls in {listed(nulls[split])}, and so goes without")
    return _with_partitions([bundle.without(nulls[bundle.split]) for bundle in found])


def _null_columns(found: list[Bundle]) -> list[str]:
    names = [name for name in found[0].arrays if all(_is_null(bundle.arrays.get(name)) for bundle in found)]
    return names if len(names) < len(found[0].arrays) else []


def _is_null(item: Item | None) -> bool:
    return item is not None and not item.array.problem and is_all_null(item.array.column(0))


def _partitions(bundle: Bundle) -> dict[str, str]:
    folders = parent(as_key(bundle.first.file)).split("/")
    return dict(folder.split("=", 1) for folder in folders if "=" in folder[1:])


def _columns(found: list[Bundle], partitions: list[dict[str, str]]) -> list[str]:
    """The partitions that every file has, and that are neither its splits nor columns of its own."""
    stored = {name for bundle in found for name in bundle.arrays}
    shared = [name for name in partitions[0] if name not in stored and all(name in own for own in partitions)]
    return [name for name in shared if not all(words.split_in(own[name]) for own in partitions)]


def _with_partitions(found: list[Bundle]) -> Records:
    """A partitioned table keeps some columns in its folders' names alone, as in `label=3/`."""
    partitions = list(map(_partitions, found))
    holes = {name: f"column{at}" for at, name in enumerate(_columns(found, partitions), 1)}
    maps, specs = {}, {}
    for name, hole in holes.items():
        texts = {own[name]: unquote(own[name].replace(_NULL, "")) for own in partitions}
        maps[hole] = {written: text for written, text in texts.items() if written != text}
        if not all(map(_INTEGER_OR_BLANK.fullmatch, texts.values())):
            specs[name] = FieldSpec(kind="text")
        elif words.is_label(name):
            specs[name] = FieldSpec(kind="label")
    bundles = [
        replace(bundle, values={hole: own[name] for name, hole in holes.items()})
        for bundle, own in zip(found, partitions, strict=True)
    ]
    return Records(bundles, holes, maps, specs)
