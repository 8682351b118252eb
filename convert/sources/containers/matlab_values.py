"""MATLAB's values in one form for every file version, and the items that structs and cells become.

A value is `Numbers`, a str, a dict for a struct, an object array for a cell, or `Unreadable`. An array of structs is a
dict of cells.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convert.sources.containers.loose import Numbers, held, stacked, texts, unreadable
from convert.sources.containers.stored import Stored, records
from convert.values.columns import InMemory
from readers.schema import Array, Field

# An array up to this size is held in memory, which costs no more than a note of where it lies.
SMALL_BYTES = 512
_MOST_PARTS = 64


@dataclass(frozen=True)
class Unreadable:
    what: str


def cell(values: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(values, object, len(values)).reshape(shape)


def text(rows: Sequence[str]) -> Any:
    """A char array. Several rows are a list of strings, which MATLAB pads to one length."""
    return cell([row.rstrip(" \0") for row in rows], (len(rows), 1)) if len(rows) > 1 else "".join(rows)


_EMPTY = held(np.zeros((0, 0)))


def items(file: str, path: str, value: Any) -> Iterator[Stored]:
    if isinstance(value, dict):
        for name in sorted(value):
            yield from items(file, f"{path}/{name}" if path else name, value[name])
    elif isinstance(value, Numbers):
        yield Stored(file, path, value.shape, value.dtype, value.open)
    elif isinstance(value, str):
        yield records(file, path, Field(path, "text"), InMemory([value]))
    elif isinstance(value, Unreadable):
        problem = f"it is {value.what}; save it from MATLAB as plain arrays, or pick others with --field"
        yield unreadable(file, path, problem)
    elif sum(size > 1 for size in value.shape) <= 1 or not value.size:
        yield from _list_items(file, path, [_plain(inner) for inner in value.flat])
    elif value.ndim == 2:
        yield from _parts(file, path, list(value.T), "a cell array with many rows and many columns")
    else:
        yield from items(file, path, Unreadable(f"a cell array of {value.ndim} dimensions"))


def _parts(file: str, path: str, parts: list[Any], what: str) -> Iterator[Stored]:
    """Each part under its number, from 1 as in MATLAB."""
    if len(parts) > _MOST_PARTS:
        yield from items(file, path, Unreadable(what))
        return
    for number, part in enumerate(parts, 1):
        yield from items(file, f"{path}/{number}", part)


def _is_empty(value: Any) -> bool:
    return isinstance(value, Numbers) and 0 in value.shape


def _scalars(values: Sequence[Any]) -> Array | None:
    if all(isinstance(value, Numbers) and value.held is not None and value.held.size == 1 for value in values):
        return np.concatenate([value.held.ravel() for value in values])
    return None


def _plain(value: Any) -> Any:
    """A cell within a cell, as the one thing or the array of numbers that it holds."""
    if not isinstance(value, np.ndarray):
        return value
    if value.size < 2:
        return _plain(value.flat[0]) if value.size else _EMPTY
    numbers = _scalars(list(value.flat))
    return value if numbers is None else held(numbers.reshape(value.shape))


def _list_items(file: str, path: str, values: list[Any]) -> Iterator[Stored]:
    # MATLAB fills what was never set with [], whatever the others are.
    filled = [value for value in values if not _is_empty(value)]
    kinds = set(map(type, filled))
    if not values:
        yield from items(file, path, _EMPTY)
    elif kinds == {str}:
        yield texts(file, path, [value if isinstance(value, str) else "" for value in values])
    elif kinds == {dict}:
        yield from items(file, path, _by_field(values))
    elif (numbers := _scalars(values)) is not None:
        yield from items(file, path, held(numbers))
    elif kinds <= {Numbers}:
        yield stacked(file, path, values, np.result_type(*{value.dtype for value in filled or values}))
    else:
        yield from _parts(file, path, values, "a long cell array of objects, of lists, or of several kinds of value")


def _by_field(structs: list[Any]) -> dict[str, Array]:
    rows = [row if isinstance(row, dict) else {} for row in structs]
    return {name: cell([row.get(name, _EMPTY) for row in rows], (-1,)) for name in set().union(*rows)}
