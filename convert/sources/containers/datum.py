"""Caffe's `Datum` message: a picture, raw or encoded, and its label."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convert.values.columns import Bad, Column, Converted, Entry, image_files, label
from convert.values.conversions import each
from convert.values.fields import MismatchError, widen
from convert.values.image_headers import image_type
from readers.errors import DatasetError
from readers.schema import Field

_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _FLOATS, _ENCODED = range(1, 8)
_VARINT, _BYTES, _FIXED32 = 0, 2, 5


class Datum(NamedTuple):
    """`picture` is a file's bytes; or pixels as height x width (x channels); or floats as channels x height x width."""

    picture: Any
    label: int


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[position] & 0x7F) << shift
        position += 1
        if data[position - 1] < 0x80:
            return value & (1 << 64) - 1, position
    raise ValueError("a number is too long")


def parse(data: bytes) -> Datum | Bad:
    numbers: dict[int, int] = {}
    content, floats, position = b"", [], 0
    try:
        while position < len(data):
            tag, position = _varint(data, position)
            number, wire = tag >> 3, tag & 7
            if wire == _VARINT and number in (_CHANNELS, _HEIGHT, _WIDTH, _LABEL, _ENCODED):
                numbers[number], position = _varint(data, position)
                continue
            if (number, wire) not in ((_DATA, _BYTES), (_FLOATS, _BYTES), (_FLOATS, _FIXED32)):
                raise ValueError(f"it has the unknown field {number}")
            size, position = _varint(data, position) if wire == _BYTES else (4, position)
            piece, position = data[position : position + size], position + size
            if len(piece) != size:
                raise ValueError("it is cut short")
            if number == _DATA:
                content = piece
            else:
                floats.append(piece)
        picture = _picture(numbers, content, b"".join(floats))
    except (IndexError, ValueError, OverflowError) as error:
        return Bad(f"it is not a valid Datum: {'it is cut short' if isinstance(error, IndexError) else error}")
    unsigned = numbers.get(_LABEL, 0)
    return Datum(picture, unsigned - (unsigned >> 63 << 64))


def _picture(numbers: dict[int, int], content: bytes, floats: bytes) -> Any:
    shape = tuple(numbers.get(axis, 0) for axis in (_CHANNELS, _HEIGHT, _WIDTH))
    if numbers.get(_ENCODED) or (not all(shape) and image_type(content)):
        return content
    if not all(shape):
        raise ValueError("it has no size")
    if not content:
        return np.frombuffer(floats, "<f4").reshape(shape)
    planes = np.frombuffer(content, np.uint8).reshape(shape)
    return planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)


def _field(picture: Any) -> Field:
    if isinstance(picture, bytes):
        return image_files()
    is_image = picture.dtype == np.uint8 and picture.shape[2:] in ((), (3,), (4,))
    return Field("image", "image" if is_image else "array", picture.dtype.name, picture.shape)


def _part(name: str, field: Field, data: bytes) -> Any:
    found = parse(data)
    if isinstance(found, Bad) or name == "label":
        return found if isinstance(found, Bad) else found.label
    own = _field(found.picture)
    alike = (own.encoding, own.dtype, len(own.shape)) == (field.encoding, field.dtype, len(field.shape))
    return found.picture if alike else Bad(f"it is {own.describe()}, unlike the others ({field.describe()})")


def entries(file: str, values: Column, few: list[bytes]) -> list[Entry] | None:
    """None unless most of `few`, which are some of `values`, are Datums."""
    pictures = [found.picture for found in map(parse, few) if not isinstance(found, Bad)]
    if 2 * len(pictures) <= len(few):
        return None
    field = _field(pictures[0])
    try:
        for picture in pictures:
            field = widen(field, _field(picture))
    except MismatchError as error:
        raise DatasetError(f"{file}: the Datums differ in kind: {error}. Convert them apart.") from None
    return [(item, Converted(values, partial(each, partial(_part, item.name, field)))) for item in (field, label())]
