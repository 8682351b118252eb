"""A file that names the classes in the order of their ids."""

import re

from convert.sources.files.blobs import Blob
from convert.sources.tables import annotations
from convert.sources.tables.delimited import decode
from convert.sources.tables.table import TableError
from readers.errors import DatasetError


def read_class_names(blob: Blob, encoding: str | None) -> tuple[str, ...]:
    """A labelling tool's own list, or a name on each line, perhaps after the line's number."""
    try:
        data = blob.read()
        if names := annotations.class_names(blob.name, data):
            return names
        lines = [line.strip() for line in decode(data, encoding)[0].splitlines() if line.strip()]
    except TableError as error:
        raise DatasetError(f"{blob.name}: {error}. Mend it, or list the classes in the recipe.") from None
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})[\s,;:]+(.+)", line))]
    numbers = [int(match[1]) for match in numbered]
    counts = numbers in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    return tuple(match[2] for match in numbered) if counts else tuple(lines)
