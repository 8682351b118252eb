"""Small conversions of values that several sources need."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from convert.values.columns import Bad
from readers.schema import Array, Values


def each(function: Callable[[Any], Any], values: Values) -> list[Any]:
    """`function` of every value that is not bad already."""
    return [value if isinstance(value, Bad) else function(value) for value in values]


def has_invalid_text(array: Array) -> bool:
    """Whether an array of numpy's strings has a code point beyond Unicode, on which numpy raises SystemError."""
    points = np.dtype(np.uint32).newbyteorder(array.dtype.byteorder)
    return array.dtype.kind == "U" and bool((np.ascontiguousarray(array).view(points) > sys.maxunicode).any())


def as_text(value: bytes | str) -> str | Bad:
    try:
        return str(value) if isinstance(value, str) else bytes(value).decode()
    except UnicodeDecodeError:
        return Bad("its text is not UTF-8 (--field NAME:bytes=SOURCE keeps it as bytes)")


def as_bytes(value: Any) -> bytes:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)
