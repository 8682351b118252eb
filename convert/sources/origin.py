"""What the user named as the source: its listing, its stamp, and the splits that it gives."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from convert.options import Options
from convert.prepare import user_function
from convert.sources import reshaping
from convert.sources.containers.python import spool_samples
from convert.sources.detection import read_tree
from convert.sources.files.listing import expand, list_tree
from convert.sources.files.tree import Tree
from convert.values.columns import Source
from readers.digests import bytes_digest
from readers.errors import DatasetError
from readers.storage.urls import is_url, locate, redact

# A path, glob or URL; a list of them; a Python dataset or iterable; or a dict of any of those by split.
SourceSpec = Any
NAMED_SPLIT = re.compile(r"([^=/\\:]+)=(.+)", re.DOTALL)


def _parts(src: SourceSpec) -> dict[str | None, Any]:
    """By split name, or None: a list of patterns, or a Python object."""
    if isinstance(src, Mapping):
        if not src or not all(isinstance(name, str) and name for name in src):
            raise DatasetError("a dict of sources must have split names as its keys.")
        return {name: _patterns(value) or value for name, value in src.items()}
    patterns = _patterns(src)
    if patterns is None:
        return {None: src}
    parts: dict[str | None, Any] = {}
    for pattern in patterns:
        match = None if os.path.lexists(pattern) else NAMED_SPLIT.fullmatch(pattern)
        parts.setdefault(match[1] if match else None, []).append(match[2] if match else pattern)
    if None in parts and len(parts) > 1:
        raise DatasetError(f"{redact(parts[None][0])}: needs a split, as the other sources have. Write SPLIT=PATH.")
    return parts


def _patterns(value: Any) -> list[str] | None:
    values = value if isinstance(value, list | tuple) else [value]
    return list(map(os.fspath, values)) if values and all(isinstance(v, str | os.PathLike) for v in values) else None


def _named_locations(src: SourceSpec) -> list[str]:
    return [location for part in _parts(src).values() if _patterns(part) for location in expand(part)]


def refuse_overlap(src: SourceSpec, destination: str | None, scratch: str | None) -> None:
    def real(location: str) -> str:
        return (location if is_url(location) else os.path.realpath(location)).rstrip("/") + "/"

    def inside(inner: str, outer: str) -> bool:
        return real(inner).startswith(real(outer))

    if scratch and destination and inside(locate(scratch), destination):
        raise DatasetError(f"{scratch}: --scratch is inside the destination. Name another folder, or leave it out.")
    for location in _named_locations(src):
        if destination and (inside(destination, location) or inside(location, destination)):
            raise DatasetError(
                f"{destination}: the destination overlaps the source {redact(location)}. Name a folder outside it."
            )
        if scratch and inside(locate(scratch), location):
            raise DatasetError(f"{scratch}: --scratch is inside the source. Name a folder outside it.")


class Origin:
    """Making one lists the files, or spools a Python source. Nothing else is read until `source` is used."""

    def __init__(self, src: SourceSpec, options: Options, scratch: str) -> None:
        self.options, self._scratch = options, scratch
        self._parts = _parts(src)
        self._trees: dict[str | None, Tree] = {}
        self._spooled: dict[str | None, tuple[Source, str]] = {}
        self._linked: dict[str, str] = {}
        self._function = "" if options.map is None else user_function.function_stamp(options.map)
        for name, part in self._parts.items():
            if _patterns(part):
                self._trees[name] = list_tree(part, scratch)
            else:
                self._spooled[name] = spool_samples(part, name or "train", scratch, options.mode)
        self.name = ", ".join(tree.name for tree in self._trees.values()) or "the Python source"

    @cached_property
    def source(self) -> Source:
        sources = {
            name: read_tree(self._trees[name], self.options, name) if name in self._trees else self._spooled[name][0]
            for name in self._parts
        }
        source = sources[None] if None in sources else reshaping.combine({str(n): s for n, s in sources.items()})
        self._linked = {path: _file_stamp(path) for path in source.linked}
        return reshaping.reshape(source, self.options, self._scratch)

    def stamp(self, linked: Iterable[str] | None = None) -> str:
        """Equal for the same files, unchanged. `linked` stands in for those that opening the source would find."""
        parts = [
            (name, self._trees[name].stamp() if name in self._trees else self._spooled[name][1]) for name in self._parts
        ]
        others = self._linked if linked is None else {path: _file_stamp(path) for path in linked}
        return bytes_digest(ascii((parts, sorted(others.items()), self._function)).encode())

    def has_changed(self) -> bool:
        listed_again = (
            list_tree(self._parts[name], self._scratch).stamp() != tree.stamp() for name, tree in self._trees.items()
        )
        return any(listed_again) or any(_file_stamp(path) != stamp for path, stamp in self._linked.items())

    def record(self) -> dict[str, Any]:
        """For the manifest, without credentials."""
        paths = [(f"{n}=" if n else "") + redact(locate(path)) for n in self._trees for path in self._parts[n]]
        return {"paths": paths[:20], "linked": sorted(map(redact, self._linked))}


def _file_stamp(location: str) -> str:
    try:
        return list_tree([location], "").stamp()
    except DatasetError:
        return "missing"
