"""Taking paths apart, and comparing, grouping and ordering names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")


def natural(name: str) -> list[Any]:
    """A sort key that puts part2 before part10."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


def in_split_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (SPLITS.index(name) if name in SPLITS else len(SPLITS), name))


def stem(path: str) -> str:
    """A file's name without its folder or extension."""
    base = path.rpartition("/")[2]
    return base[:-7] if base.endswith(".nii.gz") else base.rpartition(".")[0] or base


def suffix(path: str) -> str:
    dot = path.rfind(".")
    return path[dot:].lower() if dot > path.rfind("/") else ""


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def leaf(path: str) -> str:
    return path.rpartition("/")[2]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def as_key(path: str) -> str:
    """A file name as valid text. Bytes that are not UTF-8 are spelled out, as in `\\xe9`."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def composed(text: str) -> str:
    """macOS spells accents apart from their letters, so the same name can arrive in two forms."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def grouped(keys: Sequence[Any]) -> dict[Any, list[int]]:
    groups: dict[Any, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return groups
