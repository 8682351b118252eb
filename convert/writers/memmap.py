"""Writes raw binaries."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from convert.writers.base import ShardWriter, buffers, lengths, starts
from readers.digests import raw_bytes
from readers.formats import memmap
from readers.formats.base import round_up
from readers.formats.memmap import PAGE, SMALLEST_ALIGNED
from readers.schema import Array, Field, Values


class Writer(ShardWriter):
    reader = memmap.Reader

    def start(self) -> None:
        self._sinks = [self.sink(self.reader.data_name(self.number, field)) for field in self.fields]

    def _aligns(self, size: int) -> bool:
        return self.options.align == "record" and size >= SMALLEST_ALIGNED

    def _stride(self, field: Field) -> int:
        return round_up(field.unit_bytes, PAGE) if self._aligns(field.unit_bytes) else field.unit_bytes

    def write(self, columns: Sequence[Values]) -> dict[str, Array]:
        offsets = {}
        for field, values, sink in zip(self.fields, columns, self._sinks, strict=True):
            if isinstance(values, list):
                parts = buffers(values)
                offsets[field.name], parts = self._lay_out(parts, sink.size)
                sink.write(parts)
            elif padding := bytes(self._stride(field) - field.unit_bytes):
                sink.write(chain.from_iterable((record, padding) for record in buffers(values)))
            else:
                sink.write([raw_bytes(values)])
        return offsets

    def _lay_out(self, values: list[Any], position: int) -> tuple[Array, list[Any]]:
        """Where values of varying size go, and the values with any padding between them."""
        if self.options.align == "file":
            return starts(lengths(values), position), values
        offsets, parts = [], []
        for value in values:
            padding = -position % PAGE if self._aligns(len(value)) else 0
            offsets.append(position + padding)
            parts += [bytes(padding), value]
            position += padding + len(value)
        return np.array(offsets), parts

    def finish(self) -> dict[str, Any]:
        return {"strides": {field.slug: self._stride(field) for field in self.fields if not field.varying_axes}}
