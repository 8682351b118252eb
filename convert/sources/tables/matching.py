"""Finding the sample that a table's cell names: with or without its folder or extension, as any system spells it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.values.names import composed, grouped, leaf, parent, stem, suffix
from readers.schema import Array

# An id that has been through a column of floats, or a file before a caption's number, a query or a colon.
_DRESSED = re.compile(r"([1-9]\d*|0)\.0+|(.+\.\w+)(?:#\d+|\?.*|:)")
# Whole lines, and few enough that their words stay in the processor's cache.
_BLOCK = re.compile(r".{1,32768}[^\r\n]*", re.DOTALL)
_MARKS = str.maketrans(dict.fromkeys(",;|/\\\"'#?:[]{}<>=", " "))


def _parts(cell: str) -> list[str]:
    return [part for part in composed(cell).replace("\\", "/").split("/") if part not in ("", ".")] or [""]


def _shared_ending(paths: Sequence[str]) -> str:
    """A word such as `_aligned` that was added to every name after the table was written."""
    match = re.search(r"(?<=\d)[-_][a-z]+$", stem(paths[0]).casefold()) if len(paths) > 1 else None
    return match[0] if match and all(stem(path).casefold().endswith(match[0]) for path in paths) else ""


class Matcher:
    """With `ids`, numbers compare by value."""

    def __init__(self, paths: Sequence[str], ids: bool = False) -> None:
        self._ids = ids
        self.paths = [composed(path) for path in paths]
        self._folders = {part for folder in set(map(parent, self.paths)) for part in folder.split("/")}
        self._by_name: dict[str, list[int]] = {}
        # The same files by their own folder and name, so that a name that is in every class folder is found at once.
        self._by_parent: dict[tuple[str, str], list[int]] = {}
        ending = _shared_ending(self.paths)
        for index, path in enumerate(self.paths):
            name = leaf(path).casefold()
            short = (bare := stem(name).removesuffix(ending), bare + suffix(name)) if ending else ()
            for spelling in {name, stem(name), *short}:
                self._by_name.setdefault(spelling, []).append(index)
        for spelling, indices in self._by_name.items():
            for index in indices if len(indices) > 1 else ():
                self._by_parent.setdefault((leaf(parent(self.paths[index])), spelling), []).append(index)

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        return grouped(self.paths)

    @cached_property
    def _without_zeros(self) -> dict[str, str]:
        """A spreadsheet turns 007 into 7. That stands for the file only if no other name has the same value."""
        found: dict[str, list[str]] = {}
        for name in filter(str.isdecimal, self._by_name):
            found.setdefault(name.lstrip("0") or "0", []).append(name)
        return {number: names[0] for number, names in found.items() if len(names) == 1}

    def spelling(self, cell: str) -> str | None:
        """The name in `cell` as some sample has it, wherever that sample is."""
        name = leaf(composed(cell).replace("\\", "/").rstrip("/")).casefold()
        if name in self._by_name:
            return name
        if dressed := _DRESSED.fullmatch(name):
            name = dressed[1] or dressed[2]
        name = name.replace("\xa0", " ")
        name = unquote(name) if "%" in name else self._without_zeros.get(name, name)
        if self._ids and name.isdecimal():
            name = name.lstrip("0") or "0"
        elif name.endswith(self._other_suffixes):
            name = stem(name)
        return name if name in self._by_name else None

    @cached_property
    def _other_suffixes(self) -> tuple[str, ...]:
        """Pictures are often converted after their table was written, all to one format."""
        own = {suffix(path) for path in self.paths}
        return tuple({*PICTURE_SUFFIXES, ".dcm"} - own) if len(own) == 1 and own <= set(PICTURE_SUFFIXES) else ()

    @cached_property
    def _last_words(self) -> set[str]:
        names = {part for name in self._by_name for part in name.translate(_MARKS).split()[-1:]}
        return names.union(self._without_zeros)

    def mentions(self, text: str) -> Iterator[str]:
        """The lines that may name a sample: a quick way to rule out most of a large file."""
        for block in map(re.Match.group, _BLOCK.finditer(text)):
            plain = composed(block).casefold().translate(_MARKS)
            if not self._last_words.isdisjoint(plain.split()):
                for line, own in zip(block.splitlines(), plain.splitlines(), strict=True):
                    if not self._last_words.isdisjoint(own.split()):
                        yield line

    def find(self, cell: str, scope: Array | None, home: str) -> list[int]:
        """The samples that fit `cell` best, among those that are true in `scope`. `home` is the table's own folder."""
        # Nearly every cell is a plain name that one sample has, or a sample's whole path.
        only = self._by_name.get(cell.casefold()) or self._by_path.get(f"{home}/{cell}" if home else cell, [])
        if len(only) == 1 and (scope is None or scope[only[0]]):
            return only
        if (name := self.spelling(cell)) is None:
            return []
        *folders, written = _parts(cell)
        found = self._by_name[name]
        if len(found) > 1:
            found = self._by_parent.get((folders[-1] if folders else leaf(home), name), found)
        found = found if scope is None else [index for index in found if scope[index]]
        return found if len(found) < 2 and not folders else self._best(found, folders, written, home)

    def _best(self, found: list[int], folders: list[str], written: str, home: str) -> list[int]:
        scores = {index: self._score(index, folders, written, home) for index in found}
        best = max(scores.values(), default=None)
        # `dog/1.jpg` is not `cat/1.jpg`; but a folder that is not here at all is only where the files once were.
        if best is None or (folders and not best[0] and folders[-1] in self._folders):
            return []
        return [index for index, score in scores.items() if score == best]

    def _score(self, index: int, folders: list[str], name: str, home: str) -> tuple[int, bool, bool, bool]:
        *own_folders, own = self.paths[index].split("/")
        pairs = zip(reversed(folders), reversed(own_folders), strict=False)
        shared = next((depth for depth, (a, b) in enumerate(pairs) if a != b), min(len(folders), len(own_folders)))
        beside = own_folders == [part for part in home.split("/") if part] + folders
        return shared, beside, own == name, own.rpartition(".")[0] == name
