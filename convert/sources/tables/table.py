"""A table as columns of text, whatever file it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class TableError(ValueError):
    """The file cannot be read as asked. The message gives the cause; the caller adds the file's name."""


@dataclass
class Table:
    """`lines` say where each row stands in the file. `faults` say why some rows, by number, cannot be trusted.

    A missing cell is empty. `classes` are the class names in their order, where the file lists them.
    `encoding` is set where the file was plain text.
    """

    columns: dict[str, list[str]]
    lines: Sequence[int]
    faults: dict[int, str] = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    encoding: str | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, name: str | int) -> list[str]:
        """By its name, or its number from 1."""
        return self.columns[name] if isinstance(name, str) else list(self.columns.values())[name - 1]


def cell_of(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)
