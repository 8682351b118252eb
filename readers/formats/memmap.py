"""Raw binaries: one headerless file per field, in C order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from readers.formats.base import Place, ShardReader, fixed_shape
from readers.schema import Array, Field, Indices, Values

PAGE = 4096
# With record alignment, smaller records stay packed: padding would more than quadruple them.
SMALLEST_ALIGNED = 1024


class Reader(ShardReader):
    @staticmethod
    def data_name(number: int, field: Field) -> str:
        return f"{field.slug}-{number:05d}.bin"

    @staticmethod
    def indexed(fields: Sequence[Field]) -> Sequence[Field]:
        return [field for field in fields if field.varying_axes]

    def place(self, field: Field) -> Place | None:
        if field.varying_axes:
            return super().place(field)
        return Place(self._file(field), self._layout_number("strides", field))

    def _ranges(self, field: Field, indices: Indices) -> tuple[Array, Array]:
        if field.varying_axes:
            return super()._ranges(field, indices)
        return indices * self._layout_number("strides", field), np.full(len(indices), field.unit_bytes)

    def _field_reader(self, field: Field) -> Callable[[Indices, Any], Values]:
        if field.varying_axes:
            return super()._field_reader(field)
        stride = self._layout_number("strides", field)
        records = self._file(field).window(field.stored_dtype, fixed_shape(field), stride)
        return lambda indices, _: records[indices]
