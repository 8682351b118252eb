"""A batch as bytes, without pickle: an outline in JSON, and then its arrays and byte strings end to end."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from readers.digests import blocks_digest, bytes_digest
from readers.errors import DatasetError
from readers.loading.feed import Ready
from readers.schema import Batch
from readers.sharing.messages import Label

# Fills the buffers with what lies at an offset from the start of a packed batch.
Read = Callable[[Sequence[memoryview], int], None]
# Booleans, numbers, times and strings of fixed width. Other dtypes may hold pointers.
_PLAIN_KINDS = "biufcmMSU"


class ChangedError(Exception):
    """The bytes are not those that were packed: the server has given their place to another batch."""


class Packed(NamedTuple):
    label: Label
    buffers: list[memoryview]


def pack(ready: Ready) -> Packed:
    (batch,) = ready.batches
    arrays: list[Any] = []
    columns = [[_outline(name, name, arrays), _outline(values, name, arrays)] for name, values in batch.items()]
    buffers = list(map(_bytes_of, arrays))
    forms = [[array.dtype.str, array.shape] for array in arrays]
    outline = json.dumps([columns, forms, blocks_digest(buffers)], separators=(",", ":")).encode()
    size = len(outline) + sum(map(len, buffers))
    costs = ready.stored_bytes, ready.read_seconds, ready.decode_seconds
    return Packed(Label(size, len(outline), bytes_digest(outline), *costs), [memoryview(outline), *buffers])


def unpack(label: Label, read: Read) -> Batch:
    """The batch, in memory of its own. Raises ValueError if it was not made by `pack`."""
    outline = memoryview(bytearray(label.outline_size))
    read([outline], 0)
    if bytes_digest(outline) != label.digest:
        raise ChangedError
    try:
        columns, forms, digest = json.loads(bytes(outline))
        arrays = _allocated(forms, label.size - label.outline_size)
        buffers = list(map(_bytes_of, arrays))
        read(buffers, label.outline_size)
        if blocks_digest(buffers) != digest:
            raise ChangedError
        return _rebuilt({"dict": columns}, arrays)
    except (TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"its outline is not valid ({error})") from error


def _bytes_of(array: Any) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _allocated(forms: list[Any], size: int) -> list[Any]:
    """One allocation each, so that whoever keeps a batch's labels does not keep its images."""
    forms = [(np.dtype(str(dtype)), [int(side) for side in shape]) for dtype, shape in forms]
    if any(dtype.kind not in _PLAIN_KINDS or min(shape, default=0) < 0 for dtype, shape in forms):
        raise ValueError("it has an array that is not of plain values")
    if sum(dtype.itemsize * math.prod(shape) for dtype, shape in forms) != size:
        raise ValueError("its arrays do not add up to its size")
    return [np.empty(shape, dtype) for dtype, shape in forms]


def _outline(value: Any, field: str, arrays: list[Any]) -> Any:
    """JSON for the value. What JSON cannot hold goes into `arrays`, and is named by its place there."""

    def each(values: Any) -> list[Any]:
        return [_outline(item, field, arrays) for item in values]

    def set_aside(kind: str, array: Any) -> dict[str, int]:
        arrays.append(np.asarray(array, order="C"))
        return {kind: len(arrays) - 1}

    match value:
        case np.ndarray() | np.generic() if value.dtype.kind in _PLAIN_KINDS and value.dtype.itemsize:
            return set_aside("array" if isinstance(value, np.ndarray) else "scalar", value)
        case np.ndarray() if value.dtype == object:
            return {"objects": [value.shape, each(value.flat)]}
        case None | str() | int() | float():
            return value
        case bytes():
            return set_aside("bytes", np.frombuffer(value, np.uint8))
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": [each(pair) for pair in value.items()]}
    raise DatasetError(
        f"the field {field!r} holds a {type(value).__name__}, which cannot be sent to a client. Make the transform "
        "return numpy arrays of numbers, numbers, text or bytes, or lists, tuples or dicts of those."
    )


def _rebuilt(outline: Any, arrays: list[Any]) -> Any:
    match outline:
        case list():
            return [_rebuilt(item, arrays) for item in outline]
        case {"array": number}:
            return arrays[number]
        case {"scalar": number}:
            return arrays[number][()]
        case {"bytes": number}:
            return arrays[number].tobytes()
        case {"objects": [shape, items]}:
            return np.fromiter(_rebuilt(items, arrays), object).reshape(shape)
        case {"tuple": items}:
            return tuple(_rebuilt(items, arrays))
        case {"dict": pairs}:
            return dict(_rebuilt(pairs, arrays))
    return outline
