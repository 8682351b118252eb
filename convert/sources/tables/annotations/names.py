"""Files that give the names of numbered classes."""

import json
import re
from typing import Any

from convert.sources.tables.annotations.rows import text
from convert.sources.tables.table import TableError

_MOST_CLASSES = 1 << 20
_FIELD = re.compile(r"""#[^\n]*|([{}])|(\w+)\s*:\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|(\w+))""")


def class_names(name: str, data: bytes) -> tuple[str, ...] | None:
    """The names by id from 0, or None for another kind of file. An id that the file skips is named by its number."""
    reader = _READERS.get(name.rpartition(".")[2].lower())
    if reader is None or (reader is _notes and (len(data) > 1 << 24 or b'"categories"' not in data)):
        return None
    names = reader(text(data, "replace"))
    if not names:
        return None
    if any("\ufffd" in label for _, label in names):
        raise TableError("it is not UTF-8 text. Save it as UTF-8")
    by_id = dict(names)
    if len(by_id) < len(names) or not all(0 <= key < _MOST_CLASSES for key in by_id):
        raise TableError(f"each class needs an id of its own, from 0 to {_MOST_CLASSES - 1}")
    return tuple(by_id.get(key) or str(key) for key in range(max(by_id) + 1))


def _lines(content: str) -> list[tuple[int, str]]:
    return list(enumerate(line.strip() for line in content.rstrip().splitlines()))


def _yaml(content: str) -> list[tuple[int, str]]:
    if not re.search(r"""(?:^|\r|[{,]\s*)["']?names["']?\s*:""", content, re.MULTILINE):
        return []
    import yaml

    try:
        # Every scalar stays text: other loaders turn the classes `no` and `007` into False and 7.
        document = yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise TableError(f"it is not valid YAML ({' '.join(str(error).split())})") from None
    names: Any = document.get("names") if isinstance(document, dict) else None
    found = list(names.items() if isinstance(names, dict) else enumerate(names if isinstance(names, list) else []))
    sound = all(str(key).isdecimal() and isinstance(label, str) for key, label in found)
    return [(int(key), label) for key, label in found] if sound else []


def _notes(content: str) -> list[tuple[int, str]]:
    try:
        document = json.loads(content)
        if document.keys() <= {"categories", "info"}:
            return [(int(category["id"]), str(category["name"])) for category in document["categories"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return []


def _label_map(content: str) -> list[tuple[int, str]]:
    """TensorFlow's ids begin at 1. An item's keypoints have ids of their own, one level down."""
    items: list[dict[str, str]] = []
    depth = 0
    for brace, key, *values in _FIELD.findall(content):
        depth += {"{": 1, "}": -1}.get(brace, 0)
        if depth == 1 and brace == "{":
            items.append({})
        elif depth == 1 and key:
            items[-1][key] = re.sub(r"""\\(["'\\])""", r"\1", "".join(values))
    named = [(item.get("id", ""), item.get("display_name") or item.get("name", "")) for item in items]
    return [(int(key), label) for key, label in named] if all(key.isdecimal() and label for key, label in named) else []


_READERS = {"names": _lines, "yaml": _yaml, "yml": _yaml, "json": _notes, "pbtxt": _label_map}
