"""Files that list the classes. They name a table's numeric labels, or say nothing new."""

from collections.abc import Iterator
from contextlib import suppress

from convert.sources.inventory import Inventory
from convert.sources.patterns import escape
from convert.sources.tables.class_lists import Legend, read_class_names, read_legend
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.labels import integer_ids
from convert.values.names import as_key, stem, suffix
from readers.errors import DatasetError

_MOST_BYTES, _MOST_FILES, _MOST_RESTATED = 1 << 22, 64, 1000
_OF_TOOLS = (".names", ".yaml", ".yml", ".pbtxt", ".labels")


def find(inventory: Inventory, paths: list[str]) -> dict[str, Legend]:
    """Among `paths`, and the lists that tools write."""
    own = [path for path, kind in inventory.types.items() if kind == "other" and suffix(path) in _OF_TOOLS]
    return dict(_read(inventory, (paths + own)[:_MOST_FILES]))


def _read(inventory: Inventory, paths: list[str]) -> Iterator[tuple[str, Legend]]:
    for path in paths:
        blob = inventory.blob(path)
        if inventory.types.get(path) == "other" and blob.size <= _MOST_BYTES:
            with suppress(TableError):
                yield path, read_legend(blob, inventory.encoding)


def _is_of_classes(path: str, legend: Legend) -> bool:
    """Any table of numbers and names would fit, such as one of annotators."""
    name = stem(path)
    named = words.is_class_names(name) or words.is_label_column(name) or words.has(name, frozenset({"name", "names"}))
    return named or suffix(path) in _OF_TOOLS or any(map(words.is_label_column, legend.headings))


def pattern(path: str) -> str:
    return escape(as_key(path))


def naming(inventory: Inventory, legends: dict[str, Legend], ids: set[int]) -> str | tuple[str, ...] | None:
    """What `classes` should be for labels with these ids, which keep their values: a file, or the names."""
    ids = ids - {-1}
    for path, legend in legends.items():
        names = legend.by_id(ids)
        if names and _is_of_classes(path, legend):
            classes = tuple(names.get(number, str(number)) for number in range(max(names) + 1))
            with suppress(DatasetError):
                if read_class_names(inventory.blob(path), inventory.encoding) == classes:
                    return pattern(path)
            return classes
    return None


def restating(inventory: Inventory, paths: list[str], labels: set[str], count: int) -> list[str]:
    """Small files that name each class, and too seldom to be labelling `count` samples."""
    if not 1 < len(labels) <= _MOST_RESTATED or count <= 2 * len(labels) or integer_ids(labels):
        return []
    found = []
    for path in paths[:_MOST_FILES]:
        if inventory.types.get(path) == "other" and (blob := inventory.blob(path)).size <= _MOST_BYTES >> 6:
            text = _spaced(blob.read().decode(errors="replace"))
            mentions = [text.count(_spaced(label)) for label in labels]
            found += [path] if all(mentions) and sum(mentions) <= 2 * len(labels) else []
    return found


def _spaced(text: str) -> str:
    return f" {'  '.join(words.of(text))} "


def explained(legends: dict[str, Legend], labels: set[str], ids: set[int]) -> list[str]:
    """Those that list these labels."""
    return [
        path
        for path, legend in legends.items()
        if (labels and not ids and legend.lists(labels)) or (_is_of_classes(path, legend) and legend.by_id(ids - {-1}))
    ]
