"""The ledger: which items each pattern of a recipe takes, and which are left for nothing to claim."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.containers.stored import Container, Stored
from convert.sources.inventory import CONTAINERS, RECIPE_NAME, Folders, Inventory, item_path
from convert.sources.patterns import INSIDE, Pattern
from convert.sources.recipe import Recipe, RecipeError
from convert.sources.recipe_text import nearest
from convert.sources.tables.table import Table
from convert.values import words
from convert.values.columns import Coded
from convert.values.names import as_key, join, leaf, natural, parent, stem, suffix
from readers.schema import Array, Indices
from readers.text import counted, listed

_SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_LIST_SUFFIXES = (".txt", ".lst", ".list", ".flist", ".manifest", ".odgt", ".labels", ".idl")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".xml", *_LIST_SUFFIXES, *_SHEET_SUFFIXES)
# Data that no rule can read as it is: other archives, databases, videos, scans and maps.
_UNREAD_SUFFIXES = (".rar", ".7z", ".db", ".sqlite", ".mp4", ".avi", ".mhd", ".mha", ".nrrd", ".geojson", ".shp")
# Code, prose and models, however many there are.
_PROJECT_SUFFIXES = (
    *(".py", ".pyc", ".ipynb", ".m", ".r", ".lua", ".c", ".cpp", ".cu", ".h", ".java", ".js", ".css", ".sh", ".bat"),
    *(".md", ".rst", ".html", ".pdf", ".doc", ".docx", ".cfg", ".ini", ".toml", ".log", ".cache", ".lock"),
    *(".ckpt", ".weights", ".onnx", ".md5", ".sha256", ".index", ".idx"),
)
_SETTINGS = (".yaml", ".yml")
_NAMES_PICTURE = re.compile(rf"(?i)\w({'|'.join(map(re.escape, PICTURE_SUFFIXES))})\b".encode())
_MOST_LOOKED_AT = 32
_MOST_COMPARED = 1000
# Some names of one folder, and the placeholders' values for all of them.
_Run = tuple[str, list[str], dict[str, str]]


class NoMatchError(RecipeError):
    """A pattern of a recipe matches nothing."""


@dataclass(frozen=True)
class Found:
    """What a pattern matched, held compactly enough for millions: item `n` is `names[n]` in `folders[folder_ids[n]]`.

    `sort` is picture, array or file. `values` are the placeholders'.
    """

    sort: str
    folders: list[str]
    folder_ids: Array
    names: list[str]
    values: dict[str, Coded]

    def __len__(self) -> int:
        return len(self.names)

    def paths(self, indices: Indices | None = None) -> list[str]:
        indices = np.arange(len(self)) if indices is None else indices
        pairs = zip(self.folder_ids[indices].tolist(), indices.tolist(), strict=True)
        return [join(self.folders[folder], self.names[index]) for folder, index in pairs]


class Ledger:
    """Starts with every item that the recipe does not ignore. Items are picture files, arrays, or other files."""

    def __init__(self, inventory: Inventory, recipe: Recipe) -> None:
        self.inventory = inventory
        self.opened: dict[str, Container] = {}
        self.arrays: dict[str, tuple[str, Stored]] = {}  # by item: its file, and itself
        self.places: dict[str, int] = {}  # the order of the arrays in their files
        self.windows_tables: set[str] = set()  # those that were read as Windows-1252
        self._columns: set[str] = set()  # the arrays that were read as the columns of tables
        self._slices = recipe.slices
        self._raw = [(Pattern(raw.match, "[[raw]] `match`"), raw) for raw in recipe.raw]
        self._bases = list(accumulate(reversed(inventory.wrappers), lambda inner, name: f"{name}/{inner}", initial=""))
        # In an order that does not depend on whether the folders were walked, listed or unpacked.
        pictures = dict(sorted(inventory.files["picture"].items()))
        self._items = {"picture": pictures, "array": {}, "file": _other_files(inventory)}
        patterns = [Pattern(text, "`ignore`") for text in recipe.ignore]
        self._ignore = [(pattern, self._leave_out(pattern)) for pattern in patterns]
        self._left = dict(self._items)

    def _leave_out(self, pattern: Pattern) -> list[str]:
        """Returns the bases at which the pattern may begin.

        It begins at the same one for every sort of item, or `pets/**` would take the tables of `pets` along with the
        pictures of `pets/pets`.
        """
        for base in self._bases:
            runs = {sort: list(_matches(pattern, base, items)) for sort, items in self._items.items()}
            if any(runs.values()):
                self._items = {sort: _without(items, runs[sort]) for sort, items in self._items.items()}
                return [base]
        return self._bases

    def claim(self, pattern: Pattern, sorts: tuple[str, ...], again: bool = True) -> Found:
        """What matches, of the first of `sorts` that has any. Without `again`, only what is not claimed yet."""
        runs: list[_Run] = []
        for sort in sorts:
            if sort == "array":
                self._open_for(pattern)
            if runs := self._runs(pattern, (self._items if again else self._left)[sort]):
                break
        self._left[sort] = _without(self._left[sort], runs)
        counts = [len(names) for _, names, _ in runs]
        of_run = np.repeat(np.arange(len(runs), dtype=np.int32), counts)
        folders = Coded.of([folder for folder, _, _ in runs])
        values = {name: Coded.of([own[name] for _, _, own in runs], True).at(of_run) for name in pattern.names}
        names = list(chain.from_iterable(names for _, names, _ in runs))
        return Found(sort, folders.values, folders.codes[of_run], names, values)

    def view(self, sort: str) -> list[str]:
        return _paths(self._items[sort])

    def mark(self, sort: str, paths: list[str]) -> None:
        self._left[sort] = _without(self._left[sort], [(parent(path), [leaf(path)], {}) for path in paths])

    def account_for(self, path: str, at: str, table: Table) -> None:
        """Note how a table was read from that place in a file."""
        if table.encoding == "cp1252":
            self.windows_tables.add(path)
        if self.inventory.types.get(path) in CONTAINERS:
            self._columns |= {f"{path}{INSIDE}{join(at, name)}" for name in ("", *table.columns)}

    def _runs(self, pattern: Pattern, items: Folders) -> list[_Run]:
        """A pattern may begin at the top of the source, or inside any of its wrapper folders."""
        return next(filter(None, (list(_matches(pattern, base, items)) for base in self._bases)), [])

    def _fits(self, test: Callable[[str], object], path: str) -> bool:
        return any(test(as_key(base + path)) not in (None, False) for base in self._bases)

    def _open_for(self, pattern: Pattern) -> None:
        """Add the arrays of the files that the pattern may match, or match inside."""
        test, groups = pattern.may_open if pattern.opens else pattern.match, dict[int | None, list[str]]()
        for path in self.view("file"):
            is_container = self.inventory.types[path] in CONTAINERS
            if path in self.opened or not (is_container or self._raw) or not self._fits(test, path):
                continue
            raw = next((at for at, (own, _) in enumerate(self._raw) if self._fits(own.match, path)), None)
            if raw is not None or (is_container and not self._is_later_slice(path)):
                groups.setdefault(raw, []).append(path)
        opened: dict[str, Container] = {}
        for raw, own in groups.items():
            layout = None if raw is None else self._raw[raw][1]
            opened |= zip(own, self.inventory.containers(own, layout, self._slices), strict=True)
        self._add_arrays({path: opened[path] for path in sorted(opened, key=natural)})

    def _add_arrays(self, opened: dict[str, Container]) -> None:
        added: Folders = {}
        for file, container in opened.items():
            for array in container.arrays:
                path = item_path(file, array)
                if all(own.match(as_key(base + path)) is None for own, bases in self._ignore for base in bases):
                    self.arrays[path], self.places[path] = (file, array), len(self.places)
                    added.setdefault(parent(path), []).append(leaf(path))
        self.opened |= opened
        for items in (self._items, self._left):
            items["array"] = items["array"] | {f: items["array"].get(f, []) + names for f, names in added.items()}

    def no_match(self, pattern: Pattern) -> NoMatchError:
        sampled: list[str] = []
        for items in self._items.values():
            each = max(1, _MOST_COMPARED // max(len(items), 1))
            for folder, names in list(items.items())[:_MOST_COMPARED]:
                sampled += (as_key(join(folder, name)) for name in names[:each])
        near = (
            f"The nearest paths are {nearest(pattern.text, sampled)}." if sampled else "It has no files left to match."
        )
        if any(_matches(pattern, "", self._items["picture"])):
            near = "The pictures that fit it are taken by another rule, or it is not a rule for pictures."
        return NoMatchError(f"{pattern.place}: {pattern.text!r} matches nothing in {self.inventory.tree.name}. {near}")

    def unclaimed(self) -> tuple[list[str], list[str]]:
        """The paths that may hold data, and those of documents and other files."""
        types, paths = self.inventory.types, self._unclaimed_files()
        documents = _documents(self.inventory, [path for path in paths if types.get(path) == "other"])
        arrays = [path for path in _paths(self._left["array"]) if path not in self._columns]
        return [path for path in paths if path not in documents] + arrays, sorted(documents)

    def _unclaimed_files(self) -> list[str]:
        """The members of a shard that was read are accounted for as its arrays."""
        tree, read = self.inventory.tree, {self.inventory.types[path] for path in self.opened}
        paths = _paths(self._left["picture"]) + [p for p in _paths(self._left["file"]) if self._is_own(p, read)]
        members = {id(blob) for path in self.opened for _, blob in tree.archives.get(path, ())}
        return [path for path in paths if id(tree.members.get(path)) not in members]

    def _is_own(self, path: str, read: set[str]) -> bool:
        """Whether a file is an item itself, rather than by its arrays, members or series. `read` are types of file."""
        kind = self.inventory.types[path]
        if path in self.opened or (kind == "shard" and kind not in read):
            return False
        return kind not in read or not self._is_later_slice(path)

    def _is_later_slice(self, path: str) -> bool:
        return not self._slices and self.inventory.is_later_slice(path)


def _paths(items: Folders) -> list[str]:
    return [join(folder, name) for folder, names in items.items() for name in names]


def _other_files(inventory: Inventory) -> Folders:
    """All but pictures and recipes."""
    found: Folders = {}
    for kind, folders in inventory.files.items():
        if kind != "picture":
            for folder, names in folders.items():
                found.setdefault(folder, []).extend(name for name in names if name != RECIPE_NAME)
    return {folder: sorted(names) for folder, names in sorted(found.items()) if names}


def _documents(inventory: Inventory, paths: list[str]) -> set[str]:
    """Those that nothing shows to hold data: not their type, nor being numbered in a series, nor what they list."""
    odd = [path for path in paths if suffix(path) not in _PROJECT_SUFFIXES and not words.is_document(stem(path))]
    forms = {path: suffix(path) if re.search(r"\d", stem(path)) else leaf(path) for path in odd}
    series = Counter(form for form in forms.values() if not form.endswith(_SETTINGS))
    rest = [path for path in odd if not _is_named_as_data(path) and series[forms[path]] < 4]
    listing = [path for path in rest[:_MOST_LOOKED_AT] if lists_pictures(inventory, path)]
    return set(paths).difference(odd) | set(rest).difference(listing)


def _is_named_as_data(path: str) -> bool:
    is_worded = words.has(stem(path), words.TABLES - {"metadata"} | words.PARTITIONS | {"splits"})
    is_legend = suffix(path) in (".names", ".pbtxt")
    return suffix(path) in (*TABLE_SUFFIXES, *_UNREAD_SUFFIXES, ".mat") or (is_worded and not is_legend)


def lists_pictures(inventory: Inventory, path: str) -> bool:
    """Whether most of a file's first lines name one, other than beside its checksum."""
    lines = next(iter(inventory.blob(path).blocks(1 << 12)), b"").splitlines()
    naming = sum(bool(_NAMES_PICTURE.search(line)) and not re.match(rb"[0-9a-f]{32,} ", line) for line in lines)
    return 2 * naming > len(lines) > 2


def _matches(pattern: Pattern, base: str, items: Folders) -> Iterator[_Run]:
    for folder, names in items.items():
        prefix = as_key(f"{base}{folder}/" if folder else base)
        if (values := pattern.match_folder(prefix)) is None:
            continue
        if pattern.ending is not None:
            if taken := _ending_in(names, pattern.ending):
                yield folder, taken, values
            continue
        for name in names:
            if (own := pattern.match(prefix + as_key(name))) is not None:
                yield folder, [name], own


def _ending_in(names: list[str], ending: str) -> list[str]:
    """The list itself if all do, which saves a million names from being copied."""
    if not ending or ("/".join(names) + "/").count(f"{ending}/") == len(names):
        return names
    return [name for name in names if name.endswith(ending)]


def _without(items: Folders, runs: list[_Run]) -> Folders:
    left, some = dict(items), dict[str, set[str]]()
    for folder, names, _ in runs:
        if names is items.get(folder):
            left.pop(folder, None)
        else:
            some.setdefault(folder, set()).update(names)
    for folder, taken in some.items():
        left[folder] = [name for name in left.get(folder, ()) if name not in taken]
    return {folder: names for folder, names in left.items() if names} if some else left


def describe(paths: list[str]) -> str:
    """For example `3 .txt, 1 .md`."""
    counts = Counter("arrays" if INSIDE in path else suffix(path) or "without an extension" for path in paths)
    return ", ".join(f"{count:,} {ending}" for ending, count in Counter(dict(sorted(counts.items()))).most_common(6))


def summary(paths: list[str]) -> str:
    if len(paths) <= 5:
        return listed(paths)
    return f"{counted(len(paths), 'item')} ({describe(paths)}), such as {listed(paths[:3])}"
