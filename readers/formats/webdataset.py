"""WebDataset shards: ustar archives with one member per value, and an offsets file for random access."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from readers.formats.base import ShardReader
from readers.schema import Array, Field, Indices, Values, label_field

# A label is a member of decimal digits, which tar pads with NULs. This holds any int64.
_LABEL_TEXT = np.dtype("S20")


def member_suffixes(fields: Sequence[Field]) -> list[str]:
    """What follows the sample's name and a dot in each field's member. The first image and the label go unnamed."""
    image = next((field for field in fields if field.kind == "image"), None)
    unnamed = (image, label_field(fields))
    return [_extension(field) if field in unnamed else f"{field.slug}.{_extension(field)}" for field in fields]


def _extension(field: Field) -> str:
    if field.encoding:  # readers go by content, but only among the extensions that they know for images
        return field.encoding if field.encoding in ("png", "tif", "webp", "bmp", "gif") else "jpg"
    return {"label": "cls", "text": "txt", "bytes": "bin"}.get(field.kind, "npy")


class Reader(ShardReader):
    @staticmethod
    def data_name(number: int, field: Field) -> str:
        return f"{number:05d}.tar"

    @staticmethod
    def is_decimal(field: Field) -> bool:
        return field.kind == "label"

    def _ranges(self, field: Field, indices: Indices) -> tuple[Array, Array]:
        offsets, sizes = super()._ranges(field, indices)
        return offsets, np.full_like(sizes, _LABEL_TEXT.itemsize) if field.kind == "label" else sizes

    def _field_reader(self, field: Field) -> Callable[[Indices, Any], Values]:
        if field.kind != "label":
            return super()._field_reader(field)
        window, column = self._file(field).window(_LABEL_TEXT, ()), self._columns[field.name]
        return lambda _, rows: np.fromiter(map(int, window[rows[:, column]].tolist()), np.int64, len(rows))
