"""Finding the image that a table's cell names: with or without its folder or extension, as any system spells it."""

import re
import unicodedata
from collections.abc import Sequence

from convert.sources.census import IMAGE_SUFFIXES

_WHOLE_FLOAT = re.compile(r"([1-9]\d*|0)\.0+")


def _normal(path: str) -> str:
    return path if path.isascii() else unicodedata.normalize("NFC", path)


class Matcher:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = [_normal(path) for path in paths]
        self._folders = {
            part for folder in {path.rpartition("/")[0] for path in self._paths} for part in folder.split("/")
        }
        self._by_name: dict[str, list[int]] = {}
        # The same files by their own folder and name, so that a name that is in every class folder is found at once.
        self._by_parent: dict[tuple[str, str], list[int]] = {}
        for index, path in enumerate(self._paths):
            name = path.rpartition("/")[2].casefold()
            for spelling in {name, name.rpartition(".")[0] or name}:
                self._by_name.setdefault(spelling, []).append(index)
        for spelling, indices in self._by_name.items():
            for index in indices if len(indices) > 1 else ():
                parent = self._paths[index].rpartition("/")[0].rpartition("/")[2]
                self._by_parent.setdefault((parent, spelling), []).append(index)

    def knows(self, cell: str) -> bool:
        """Whether some image has this name, wherever it is."""
        return self._parts(cell)[-1].casefold() in self._by_name

    def has_folder(self, name: str) -> bool:
        return _normal(name) in self._folders

    def _parts(self, cell: str) -> list[str]:
        parts = [part for part in _normal(cell).replace("\\", "/").split("/") if part not in ("", ".")] or [""]
        if parts[-1].casefold() not in self._by_name and (number := _WHOLE_FLOAT.fullmatch(parts[-1])):
            parts[-1] = number[1]  # an id that has been through a column of floats
        return parts

    def find(self, cell: str, scope: set[int] | None, home: str) -> list[int]:
        """The images in `scope` that fit `cell` best. `home` is the table's own folder."""
        *folders, name = self._parts(cell)
        found = self._by_name.get(name.casefold(), [])
        if folders and len(found) > 1:
            found = self._by_parent.get((folders[-1], name.casefold()), found)
        scores = {index: self._score(index, folders, name, home) for index in found if scope is None or index in scope}
        best = max(scores.values(), default=None)
        # `dog/1.jpg` is not `cat/1.jpg`; but a folder that is not here at all is only where the files once were.
        if best is None or (folders and not best[0] and folders[-1] in self._folders):
            return []
        return [index for index, score in scores.items() if score == best]

    def _score(self, index: int, folders: list[str], name: str, home: str) -> tuple[int, bool, bool, bool]:
        *own_folders, own = self._paths[index].split("/")
        pairs = zip(reversed(folders), reversed(own_folders), strict=False)
        shared = next((depth for depth, (a, b) in enumerate(pairs) if a != b), min(len(folders), len(own_folders)))
        beside = own_folders == [part for part in home.split("/") if part] + folders
        return shared, beside, own == name, own.rpartition(".")[0] == name


def looks_like_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)
