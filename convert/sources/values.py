"""Small conversions of values that several sources need."""

from collections.abc import Callable
from typing import Any

from convert.sources.model import Bad
from readers.schema import Values


def each(function: Callable[[Any], Any], values: Values) -> list[Any]:
    """`function` of every value that is not bad already."""
    return [value if isinstance(value, Bad) else function(value) for value in values]


def as_text(value: bytes | str) -> str | Bad:
    try:
        return str(value) if isinstance(value, str) else bytes(value).decode()
    except UnicodeDecodeError:
        return Bad("its text is not UTF-8 (--field NAME:bytes=SOURCE keeps it as bytes)")
