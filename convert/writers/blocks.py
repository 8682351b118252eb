"""Writes the side files of block digests, by which a patch of a large volume is checked without the rest."""

from itertools import accumulate

import numpy as np

from convert.writers.base import ShardWriter, Sink
from readers.blocks import SMALLEST_VALUE, block_digests, blocks_name, may_have_blocks
from readers.schema import Array, Values


class BlockWriter:
    """Takes the same columns as `writer`. A field gets a file with its first value that is large enough."""

    def __init__(self, writer: ShardWriter) -> None:
        self._writer = writer
        self._sinks: dict[int, Sink] = {}
        # By column, how many blocks each value has.
        self._counts: dict[int, list[int]] = {}
        if writer.options.compression == "none":  # a compressed value can only be read whole
            self._counts = {column: [] for column, field in enumerate(writer.fields) if may_have_blocks(field)}

    def append(self, columns: list[Values], digests: Array) -> None:
        """`digests` has a row for each sample."""
        for column, counts in self._counts.items():
            for value, digest in zip(columns[column], digests[:, column].tolist(), strict=True):
                if value.nbytes < SMALLEST_VALUE:
                    counts.append(0)
                    continue
                if column not in self._sinks:
                    name = blocks_name(self._writer.number, self._writer.fields[column])
                    self._sinks[column] = self._writer.sink(name)
                entries = block_digests(value, digest)
                self._sinks[column].write([entries.data])
                counts.append(len(entries))

    def finish(self) -> None:
        for column, sink in self._sinks.items():
            sink.write([np.fromiter(accumulate(self._counts[column], initial=0), np.int64).data])
