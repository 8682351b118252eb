"""From files of arrays to bundles: which files are read, and which of them are read as one."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from convert.sources.containers.stored import Container
from convert.sources.guess import axes, grouping, splits, unnamed
from convert.sources.guess.bundles import Bundle, Item, items_of, key_of
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.values import words
from convert.values.names import as_key, join, leaf, natural, parent, stem
from readers.errors import DatasetError
from readers.text import listed

_ENDING = re.compile(r"[-._]idx\d[-._]\w+(\.gz)?$|\.(idx|pkl|pickle|p)(\.gz)?$|\.gz$|\.npy$")


def writer(inventory: Inventory, path: str) -> str:
    """The file's type. MATLAB 7.3 is told apart, since release 1.0.0 read it as HDF5."""
    kind = inventory.types[path]
    return axes.MATLAB_HDF5 if kind == "matlab" and inventory.blob(path).head(10) == b"MATLAB 7.3" else kind


def to_read(inventory: Inventory, paths: list[str], trail: Trail) -> tuple[list[str], set[str]]:
    """The files that are read, and those that are only copies of them."""
    if any(inventory.types[path] == "npy" for path in paths):
        paths = paths + _pickled_partners(inventory)
    copies = _copies(inventory, paths)
    return _without_companions(inventory, [path for path in paths if path not in copies], trail), copies


def _pickled_partners(inventory: Inventory) -> list[str]:
    """Pickles of one array that are named for a field, as `y.pkl` beside `X.npy` is."""
    found = []
    for path in inventory.paths("pickled"):
        name = words.without_split(stem(path))
        with suppress(DatasetError):
            if len(words.of(name)) == 1 and words.is_label(name) and _is_lone("pickled", inventory.container(path)):
                found.append(path)
    return found


def _copies(inventory: Inventory, paths: list[str]) -> set[str]:
    """Downloads beside what was unpacked from them, and idx files that were unpacked twice, once into a folder."""
    types = inventory.types
    found = {path for path in paths if path.endswith(".gz") and types.get(path[:-3]) == types[path]}
    firsts: dict[str, str] = {}
    for path in sorted((path for path in paths if types[path] == "idx" and path not in found), key=len):
        first = firsts.setdefault(_lone_name(path), path)
        if first != path and inventory.are_copies(first, path):
            found.add(path)
    return found


def _lone_name(path: str) -> str:
    """The name of a file's one array: its path, without its ending or a folder that only repeats its name."""
    is_wrapped = leaf(parent(path)) == leaf(path) and not path.endswith(".npy")
    return as_key(_ENDING.sub("", parent(path) if is_wrapped else path))


def _without_companions(inventory: Inventory, paths: list[str], trail: Trail) -> list[str]:
    """Beside HDF5 and NumPy files, older MATLAB files and idx files are mostly what those were made from."""
    others = [path for path in paths if writer(inventory, path) in ("matlab", "idx")]
    if not 0 < len(others) < len(paths):
        return paths
    text = f"{listed(others)} lie beside arrays in other formats"
    answer = trail.choose(Weight.OFFER, text, "they are left out", "they are read too", "they alone are read")
    return [sorted(set(paths) - set(others), key=natural), paths, others][answer]


def bundles(inventory: Inventory, paths: list[str], by_name: bool, trail: Trail) -> list[Bundle]:
    """`by_name` means that a table names the files."""
    opened = dict(zip(paths, inventory.containers(paths), strict=True))
    named = splits.of_files([path for path in paths if not _is_lone(inventory.types[path], opened[path])])
    _expect_read_once(inventory, list(named))
    found, loose = list[Bundle](), list[Item]()
    for path, container in opened.items():
        items = list(items_of(path, container).values())
        if path not in named:
            # Together, files of one array are one container, in which each is an array under its path.
            loose += [replace(item, name=join(_lone_name(path), item.name).removesuffix("/")) for item in items]
            continue
        if len(items) == 1 and items[0].name == "val" and writer(inventory, path) == "matlab":
            items = [replace(items[0], name="data")]  # short for value
        groups = unnamed.by_split(items, named[path], trail) or grouping.by_split(items, named[path])
        found += _grouped(groups, key_of(path), container.attributes)
    found += _grouped(grouping.by_split(loose, None, by_name), "", {})
    return sorted(found, key=lambda bundle: natural(bundle.key))


def _is_lone(kind: str, container: Container) -> bool:
    return kind in ("npy", "idx") or (kind == "pickled" and [array.path for array in container.arrays] == [""])


def _grouped(groups: dict[str | None, grouping.Groups], file: str, attributes: dict[str, Any]) -> Iterator[Bundle]:
    for own, samples in groups.items():
        for key, arrays in samples.items():
            group = parent(next(iter(arrays.values())).name)
            yield Bundle(own, join(file, key), parent(key or file), arrays, attributes.get(group, {}))


def _expect_read_once(inventory: Inventory, paths: list[str]) -> None:
    blobs = [inventory.blob(path) for path in paths]
    whole = {os.path.abspath(blob.location): blob.name for blob in blobs if blob.start is None}
    for path, blob in zip(paths, blobs, strict=True):
        if twice := [whole[own] for own in inventory.container(path).linked & whole.keys() if whole[own] != blob.name]:
            raise DatasetError(
                f"{blob.name}: links to {listed(sorted(twice))}, so their samples would be read twice. "
                "Name this file alone, or only the others."
            )
