"""Every item in a source: its files by type and folder, and the arrays inside them."""

import importlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

from convert.sources.containers.raw import open_raw
from convert.sources.containers.signatures import PICTURE_SUFFIXES, sniff
from convert.sources.containers.stored import Container, Stored
from convert.sources.files.archives import Budget, unpack
from convert.sources.files.blobs import Blob, ContentError
from convert.sources.files.tree import Tree
from convert.sources.patterns import INSIDE
from convert.sources.recipe import Raw, Rule
from convert.sources.tables.table import Table, TableError
from convert.values.names import SPLITS, join, leaf, natural, parent, suffix
from readers import limits
from readers.digests import blocks_digest
from readers.errors import DatasetError
from readers.storage import remote
from readers.storage.urls import is_url

RECIPE_NAME = "dsferry.toml"
# The types of file that hold arrays, each with the kind of source that it makes. Most are read by the module so named.
CONTAINERS = {
    **dict.fromkeys(("hdf5", "npz", "npy", "matlab", "idx", "pixel_csv", "nifti", "dicom"), "arrays"),
    "pickled": "cifar",
    "binary": "cifar",
    "shard": "webdataset",
    **{name: name for name in ("lmdb", "parquet", "tfrecord")},
}
# Sorted file names by folder.
Folders = dict[str, list[str]]
_SAMPLED = 8
_MODULES = {"npz": "npy", "shard": "webdataset"}


class Inventory:
    """`files` go by type. `wrappers` are the lone folders above the tree. `outside` are tables that flags named.

    A file is opened when it is first asked for, and only once.
    """

    def __init__(self, tree: Tree, wrappers: Sequence[str], outside: Mapping[str, Blob], encoding: str | None) -> None:
        self.tree, self.wrappers, self.outside, self.encoding = tree, wrappers, outside, encoding
        self.files: dict[str, Folders] = defaultdict(dict)
        self.types: dict[str, str] = {}  # of all but pictures
        self.impostors: dict[str, str] = {}
        self.recipe_file: Blob | None = None
        self._opened: dict[object, Container] = {}
        self._tables: dict[object, Table] = {}
        self._take_census()

    def _take_census(self) -> None:
        by_suffix = defaultdict(list)
        for folder, names in self.tree.folders.items():
            if named := _named_as_pictures(names):
                self.files["picture"][folder] = named
            if len(named) < len(names):
                for name in sorted(set(names) - set(named)):
                    by_suffix[suffix(name)].append(join(folder, name))
        for ending, paths in sorted(by_suffix.items()):
            types = self._sniffed(paths[:_SAMPLED])
            # A million captions are not opened one by one to find that they are text.
            alike = ending and not ending[1:].isdigit() and set(types) in ({"other"}, {"picture"})
            types += [types[0]] * (len(paths) - len(types)) if alike else self._sniffed(paths[_SAMPLED:])
            self._add(dict(zip(paths, types, strict=True)))
        self._add({path: "shard" for path, found in self.tree.archives.items() if found and not found[0][1].zipped})
        self._add(dict.fromkeys(self.outside, "other"))

    def _add(self, types: Mapping[str, str]) -> None:
        added: dict[tuple[str, str], list[str]] = defaultdict(list)
        for path, found in types.items():
            added[found, parent(path)].append(leaf(path))
        for (found, folder), names in added.items():
            self.files[found][folder] = sorted(self.files[found].get(folder, []) + names)
        self.types |= {path: found for path, found in types.items() if found != "picture"}

    def _sniffed(self, paths: list[str]) -> list[str]:
        blobs = [self.tree.blob(path) for path in paths]
        if any(blob.location.startswith("http") for blob in blobs):
            blobs = self.tree.seekable(paths)
        pairs = list(zip(paths, blobs, strict=True))
        if any(is_url(blob.location) for blob in blobs):
            found = remote.concurrently(lambda pair: sniff(*pair), pairs, pool="files")
        else:
            found = [sniff(*pair) for pair in pairs]
        self.impostors |= {path: cause for path, (_, cause) in zip(paths, found, strict=True) if cause}
        return [kind for kind, _ in found]

    def paths(self, *types: str) -> list[str]:
        """In natural order."""
        folders = (item for kind in types for item in self.files[kind].items())
        return sorted((join(folder, name) for folder, names in folders for name in names), key=natural)

    def blob(self, path: str) -> Blob:
        return self.outside.get(path) or self.tree.blob(path)

    def content(self, path: str) -> bytes:
        """All of a file, for a guess to look at."""
        blob = self.blob(path)
        if blob.size > limits.VALUE_BYTES:
            raise ContentError(f"{blob.name}: is over the limit of 1 GiB for a file that is read whole. Move it away.")
        return blob.read()

    def are_copies(self, one: str, other: str) -> bool:
        blobs = self.blob(one), self.blob(other)
        return blobs[0].size == blobs[1].size and len({blocks_digest(blob.blocks()) for blob in blobs}) == 1

    def amount(self, *types: str) -> tuple[int, int]:
        """How many such files there are, and about how many bytes, judged from a few of each folder."""
        folders = [item for kind in types for item in self.files[kind].items()]
        few = _SAMPLED if "picture" in types else None
        sizes = (
            sum(self.blob(join(folder, name)).size for name in names[:few]) * len(names) // len(names[:few])
            for folder, names in folders
        )
        return sum(len(names) for _, names in folders), sum(sizes)

    def expect_genuine(self, paths: Sequence[str]) -> None:
        for path in paths:
            if path in self.impostors:
                raise DatasetError(f"{self.tree.shown(path)}: {self.impostors[path]}.")

    def containers(self, paths: Sequence[str], raw: Raw | None = None, slices: bool = False) -> list[Container]:
        """With `slices`, a DICOM file is opened without the rest of its series."""
        self.expect_genuine(paths)
        how = (tuple(raw.record.items()), raw.header) if raw else slices
        new = [path for path in paths if (path, how) not in self._opened]
        self.tree.seekable([path for path in new if self.types[path] != "shard"])
        for path in new:
            found = open_raw(self.blob(path), raw.record, raw.header) if raw else self._open(path, slices)
            # Opening an array can mean unpacking it to scratch space.
            arrays = [replace(array, open=cache(array.open)) for array in found.arrays]
            self._opened[path, how] = replace(found, arrays=arrays)
        return [self._opened[path, how] for path in paths]

    def container(self, path: str) -> Container:
        return self.containers([path])[0]

    def _open(self, path: str, slices: bool) -> Container:
        kind, scratch = self.types[path], self.tree.scratch
        if kind == "binary":
            raise DatasetError(
                f"{self.tree.shown(path)}: has no signature. State its layout under [[raw]] in a recipe."
            )
        if kind == "dicom" and not slices:
            return self.series[path]
        module = importlib.import_module(f"convert.sources.containers.{_MODULES.get(kind, kind)}")
        if kind == "shard":
            return module.open_shard(join(self.tree.name, path), self.tree.archives[path])
        if kind == "tfrecord":
            return self._tfrecords[path]
        return (module.open_npz if kind == "npz" else module.open_container)(self.blob(path), scratch)

    @cached_property
    def _tfrecords(self) -> dict[str, Container]:
        """Those of a folder are opened together, with what TFDS says of them, so that their fields agree."""
        from convert.sources.containers import tfds, tfrecord

        found: dict[str, Container] = {}
        for folder, names in self.files["tfrecord"].items():
            paths, beside = [join(folder, name) for name in names], self.files["other"].get(folder, [])
            self.expect_genuine(paths)
            features = self.blob(join(folder, "features.json")).read() if "features.json" in beside else None
            lists = None
            if features:
                named = [name for name in tfds.class_files(features) if name in beside]
                lists = {name: self.blob(join(folder, name)).read() for name in named}
            opened = tfrecord.open_shards(self.tree.seekable(paths), self.tree.scratch, features, lists)
            found.update(zip(paths, opened, strict=True))
        return found

    @cached_property
    def series(self) -> dict[str, Container]:
        """Each DICOM series, under the path of its first file."""
        found = {}
        for folder, names in self.files["dicom"].items():
            paths = [join(folder, name) for name in names]
            self.expect_genuine(paths)
            module = importlib.import_module("convert.sources.containers.dicom")
            whole = module.open_folder(self.tree.seekable(paths), self.tree.scratch)
            for array in whole.arrays:
                facts = {"": whole.attributes.get(array.path, {})}
                found[join(folder, array.path)] = replace(whole, arrays=[replace(array, path="")], attributes=facts)
        return found

    def is_later_slice(self, path: str) -> bool:
        """A DICOM series is known by its first file."""
        return self.types[path] == "dicom" and path not in self.series

    def table(self, path: str, rule: Rule) -> Table:
        """Raises TableError."""
        from convert.sources.tables.reading import read_table

        # The columns that a rule names settle what it leaves unsaid of the dialect. A first column may lack a heading.
        is_stated = rule.header is not None and rule.delimiter not in (None, " ")
        columns = rule.key == 1 if is_stated else [rule.key, *rule.named.values()] if rule.header is None else rule.key
        how = (path, rule.format, rule.at, rule.each, rule.delimiter, rule.header, rule.skip, str(columns))
        if how not in self._tables:
            if self.blob(path).size > limits.TABLE_BYTES:
                raise TableError("it is over the limit of 1 GiB for a table")
            holds_arrays = self.types.get(path) in CONTAINERS and not rule.delimiter
            content = self.container(path) if holds_arrays else self.blob(path)
            self._tables[how] = read_table(content, rule, self.encoding)
        return self._tables[how]


def item_path(file: str, array: Stored) -> str:
    return f"{file}{INSIDE}{array.path}" if array.path else file


def _named_as_pictures(names: list[str]) -> list[str]:
    # Nearly every folder has one extension throughout, which can be counted without a step per file.
    ending = names[0][names[0].rfind(".") :] if names else ""
    if ending.lower() in PICTURE_SUFFIXES and ("/".join(names) + "/").count(f"{ending}/") == len(names):
        return names
    return [name for name in names if name.lower().endswith(PICTURE_SUFFIXES)]


def levels(tree: Tree, outside: Mapping[str, Blob], encoding: str | None) -> Iterator[Inventory]:
    """The source as it lies, and then with each layer of archives opened, for as long as they hold its data."""
    budget, wrappers = None, list[str]()
    for depth in range(limits.ARCHIVE_NESTING + 1):
        trees = [tree]
        while wrapper := _wrapper(tree):
            tree, wrappers = tree.inside(wrapper), [*wrappers, wrapper]
            trees.append(tree)
        inventory = Inventory(tree, wrappers, outside, encoding)
        inventory.recipe_file = next((own.blob(RECIPE_NAME) for own in trees if RECIPE_NAME in own), None)
        yield inventory
        packed = inventory.paths("archive")
        if not packed or inventory.files["dataset"] or _is_unpacked(inventory, packed):
            return
        inventory.expect_genuine(packed)
        if depth == limits.ARCHIVE_NESTING:
            raise DatasetError(f"{tree.name}: archives are nested over {limits.ARCHIVE_NESTING} deep. Unpack it first.")
        budget = budget or Budget(inventory.amount("archive")[1])
        tree = unpack(tree, packed, budget, encoding)


def _wrapper(tree: Tree) -> str | None:
    about = ("readme", "licen", "citation", RECIPE_NAME)
    if any(not name.startswith(about) or "plate" in name for name in map(str.lower, tree.folders[""])):
        return None
    tops = [folder for folder in tree.folders if folder and "/" not in folder]
    return tops[0] if len(tops) == 1 and tops[0].lower() not in SPLITS else None


def _is_unpacked(inventory: Inventory, packed: list[str]) -> bool:
    """An archive that lies beside what was unpacked from it is left alone."""
    # img2dataset leaves an index beside each shard.
    stems = {path.rpartition(".")[0] for path in packed}
    indexes = sum(path.rpartition(".")[0] in stems for path in inventory.paths("parquet"))
    # MATLAB files beside archives are nearly always their labels.
    pictures, others = inventory.amount("picture"), inventory.amount(*CONTAINERS.keys() - {"shard", "matlab"})
    count, size = pictures[0] + others[0] - indexes, pictures[1] + others[1]
    return count > len(packed) or bool(count and inventory.amount("archive")[1] < 10 * size)
