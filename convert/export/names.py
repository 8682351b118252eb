"""File names from users' text: inside their folder, valid on every system, and distinct in any letter case."""

import re

from convert.sources.files.tree import is_junk
from convert.values.names import composed

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\\/:*?"<>|%#\ud800-\udfff]')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)|__", re.IGNORECASE)
_MOST_BYTES = 150


def _safe(text: str) -> str:
    name = _UNSAFE.sub("_", composed(text))
    name = name.encode()[:_MOST_BYTES].decode(errors="ignore").strip().strip(". ")
    return f"x{name}" if not name or is_junk(name) or _RESERVED.match(name) else name


class Names:
    """Hands out the names of one folder."""

    def __init__(self, *reserved: str) -> None:
        # For each name that is taken, the number that its latest namesake got.
        self._taken = dict.fromkeys(reserved, 1)

    def take(self, text: str) -> str:
        name = stem = _safe(text)
        while name.casefold() in self._taken:
            self._taken[stem.casefold()] += 1
            name = f"{stem}-{self._taken[stem.casefold()]}"
        self._taken[name.casefold()] = 1
        return name
