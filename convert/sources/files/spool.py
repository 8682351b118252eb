"""Copying a source that cannot seek, such as a Python iterator, to scratch space once."""

from array import array
from typing import IO, Any

import numpy as np

from convert.sources.files.blobs import Blob, Ranges
from convert.sources.files.scratch import new_file
from convert.values.columns import Bad, Column, Converted, in_batches
from readers.digests import raw_bytes
from readers.schema import DTYPES, Field, Values

_BAD, _TEXT, _BYTES = 253, 254, 255


def _pack(value: Any) -> list[Any]:
    """A type byte, then for an array its rank and shape, then the content."""
    if isinstance(value, Bad | str):
        text = value.reason if isinstance(value, Bad) else value
        return [bytes([_BAD if isinstance(value, Bad) else _TEXT]), text.encode(errors="surrogatepass")]
    if isinstance(value, bytes):
        return [bytes([_BYTES]), value]
    value = np.asarray(value, np.asarray(value).dtype.newbyteorder("="))
    return [
        bytes([DTYPES.index(value.dtype.name), value.ndim]),
        array("q", value.shape).tobytes(),
        raw_bytes(value).data,
    ]


def _unpack(records: list[Any]) -> Values:
    values: list[Any] = []
    for record in records:
        if isinstance(record, Bad) or record[0] == _BYTES:
            values.append(record if isinstance(record, Bad) else record[1:])
        elif record[0] in (_BAD, _TEXT):
            text = record[1:].decode(errors="surrogatepass")
            values.append(Bad(text) if record[0] == _BAD else text)
        else:
            start = 2 + 8 * record[1]
            values.append(np.frombuffer(record, DTYPES[record[0]], offset=start).reshape(array("q", record[2:start])))
    return values


class Spool:
    """One column's file."""

    def __init__(self, file: IO[bytes], state: Any = None) -> None:
        self._file, self._state, self._ends = file, state, array("q", [0])

    def add(self, value: Any) -> None:
        parts = _pack(value)
        self._file.writelines(parts)
        self._ends.append(self._file.tell())
        for part in [*parts, self._ends[-1:]] if self._state else ():
            self._state.update(part)

    def column(self) -> Column:
        ends = np.frombuffer(self._ends, np.int64)
        return Converted(
            Ranges(Blob("scratch space", self._file.name, int(ends[-1])), ends[:-1], np.diff(ends)), _unpack
        )


def spool_column(column: Column, field: Field, scratch: str) -> Column:
    """The same values, readable in any order."""
    size = 16 if field.varying_axes else int(np.clip((4 << 20) // max(field.unit_bytes, 1), 1, 4096))
    with open(new_file(scratch), "wb") as file:
        spool = Spool(file)
        for values in in_batches(column, size):
            for value in values:
                spool.add(value)
    return spool.column()
