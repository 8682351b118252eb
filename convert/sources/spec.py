"""How a source is named: as paths, as SPLIT=PATH, or as Python objects. And what it must not overlap."""

import os
import re
from collections.abc import Mapping
from typing import Any

from convert.sources.files.listing import expand
from convert.sources.merging import is_dataset
from readers.errors import DatasetError
from readers.storage.urls import is_url, locate, redact

# A path, glob or URL; a list of them; a Python dataset or iterable; or a dict of any of those by split.
SourceSpec = Any
NAMED_SPLIT = re.compile(r"([^=/\\:]+)=(.+)", re.DOTALL)


def parts_of(src: SourceSpec) -> dict[str | None, Any]:
    """By split name, or None: a list of patterns, or a Python object."""
    if isinstance(src, Mapping):
        if not src or not all(isinstance(name, str) and name for name in src):
            raise DatasetError("a dict of sources must have split names as its keys.")
        return {name: patterns_of(value) or value for name, value in src.items()}
    patterns = patterns_of(src)
    if patterns is None:
        return {None: src}
    parts: dict[str | None, Any] = {}
    for pattern in patterns:
        match = None if os.path.lexists(pattern) else NAMED_SPLIT.fullmatch(pattern)
        parts.setdefault(match[1] if match else None, []).append(match[2] if match else pattern)
    if None in parts and len(parts) > 1:
        raise DatasetError(f"{redact(parts[None][0])}: needs a split, as the other sources have. Write SPLIT=PATH.")
    return parts


def patterns_of(value: Any) -> list[str] | None:
    values = value if isinstance(value, list | tuple) else [value]
    if values and all(isinstance(own, str | os.PathLike) for own in values):
        return list(map(os.fspath, values))
    return None


def _named_locations(src: SourceSpec) -> list[str]:
    return [location for part in parts_of(src).values() if patterns_of(part) for location in expand(part)]


def lone_dataset(src: SourceSpec) -> str | None:
    """The converted dataset that is the whole source, if one is."""
    locations = _named_locations(src)
    return locations[0] if list(parts_of(src)) == [None] and len(locations) == 1 and is_dataset(locations[0]) else None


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
