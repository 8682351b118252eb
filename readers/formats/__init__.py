"""The registry of formats.

A format called NAME is `readers.formats.NAME`, which holds its layout and a `Reader`, and `convert.writers.NAME`,
which holds a `Writer`. Both are imported on first use.
"""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from readers.formats.base import ShardReader


@dataclass(frozen=True)
class Format:
    """`overhead` is about what the format adds to each value, in bytes; `options` are the output flags it takes."""

    name: str
    overhead: int = 0
    min_shards: int = 1
    options: tuple[str, ...] = ()

    def reader(self) -> "type[ShardReader]":
        return importlib.import_module(f"readers.formats.{self.name}").Reader


FORMATS = {
    row.name: row
    for row in (
        Format("memmap", options=("align",)),
        Format("lmdb", overhead=32),
        # The stock reader gives each of its workers whole shards.
        Format("webdataset", overhead=900, min_shards=4),
        Format("hdf5", options=("compression",)),
        Format("parquet", overhead=4),
    )
}
