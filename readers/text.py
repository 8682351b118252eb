"""Users' text made safe for paths and terminals, and sizes as people write them."""

import re
from collections.abc import Iterable, Sequence

SLUG = re.compile(r"[a-z0-9_]{1,48}")
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|com\d|lpt\d")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def slugs(names: Iterable[str]) -> list[str]:
    """A unique `[a-z0-9_]` name for each of `names`."""
    taken: list[str] = []
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40] or "x"
        slug, number = stem, 1
        while slug in taken or _RESERVED_ON_WINDOWS.fullmatch(slug):
            number += 1
            slug = f"{stem}_{number}"
        taken.append(slug)
    return taken


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that they cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int) -> str:
    """`text` without its middle, if it has more than `most` characters."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}...{text[-(most // 3 - 3) :]}"


def listed(items: Sequence[object], most: int = 5) -> str:
    """The first few `items`, and how many more there are."""
    shown = ", ".join(shortened(repr(item), 200) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def parse_size(size: int | str) -> int:
    """A positive number of bytes from `4096`, `256MiB` or `1GB`. A bare `K`, `M`, `G` or `T` is binary."""
    text = str(size).strip()
    match = _SIZE.fullmatch(text)
    if match:
        number, prefix, binary = match.groups()
        base = 1000 if text[-1] in "bB" and not binary else 1024
        value = int(float(number) * base ** (" kmgt".index((prefix or " ").lower())))
        if value > 0:
            return value
    raise ValueError(f"{size!r} is not a size; write it like 4096, 256MiB or 1GB")
