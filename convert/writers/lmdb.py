"""Writes LMDB environments."""

import errno
import os
from collections.abc import Sequence
from itertools import chain
from typing import Any

import lmdb
import numpy as np

from convert.values import lmdb_pages
from convert.writers.base import ShardWriter, buffers
from readers.formats import lmdb as layout
from readers.schema import Array, Values

_FIRST_MAP_BYTES = 16 << 20
_ROWS_AT_ONCE = 1 << 14


class Writer(ShardWriter):
    reader = layout.Reader

    def start(self) -> None:
        # LMDB 1.0's file format cannot be read by the tools that most people have.
        classic: dict[str, Any] = {"lib_version": 0} if int(lmdb.__version__.split(".")[0]) >= 3 else {}
        folder = self.data_path().parent
        folder.mkdir()
        try:
            self._env = lmdb.open(str(folder), _FIRST_MAP_BYTES, mode=0o666, lock=False, sync=False, **classic)
        except lmdb.Error as error:
            raise OSError(errno.EIO, str(error)) from None
        self.resources.callback(self._env.close)
        # Appending needs keys in order, so a sample's fields go in by their names on disk.
        self._order = sorted(range(len(self.fields)), key=lambda column: self.fields[column].slug)

    def write(self, columns: Sequence[Values]) -> dict[str, Array]:
        indices = range(self.count, self.count + len(columns[0]))
        pairs = [
            zip(map(layout.key_pattern(self.fields[column]).__mod__, indices), buffers(columns[column]), strict=True)
            for column in self._order
        ]
        items = list(chain.from_iterable(zip(*pairs, strict=True)))
        while not self._put(items):
            self._env.set_mapsize(2 * self._env.info()["map_size"])
        return {field.name: np.zeros(len(indices), np.int64) for field in self.fields}

    def _put(self, items: list[tuple[bytes, Any]]) -> bool:
        """False if the map must grow first."""
        try:
            with self._env.begin(write=True) as transaction:
                _, added = transaction.cursor().putmulti(items, append=True)
        except lmdb.MapFullError:
            return False
        except lmdb.Error as error:
            raise OSError(errno.EIO, f"{error} (is the disk full?)") from None
        if added != len(items):
            raise OSError(errno.EIO, f"LMDB stored {added} of {len(items)} values")
        return True

    def finish(self) -> dict[str, Any]:
        used = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        self._env.close()
        if self.data_path().stat().st_size > used:  # on Windows the file is as large as the map
            os.truncate(self.data_path(), used)
        with self.data_path().open("rb", buffering=0) as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(size)

            offsets = (offset for _, offset, _ in lmdb_pages.records(read, self.data_path().stat().st_size))
            width, columns = len(self.fields), np.argsort(self._order)
            counts = [min(_ROWS_AT_ONCE, self.count - first) for first in range(0, self.count, _ROWS_AT_ONCE)]
            self.move_offsets(counts, lambda n: np.fromiter(offsets, np.int64, n * width).reshape(n, width)[:, columns])
        return {}
