"""Copying a source that cannot seek, such as a Python iterator, to scratch space once."""

from array import array
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
import xxhash

from convert import samples
from convert.fields import MismatchError, widen_all
from convert.scratch import new_file
from convert.sources.blobs import Blob, Ranges
from convert.sources.model import Bad, Column, Converted, Source, Split
from readers.digests import raw_bytes
from readers.errors import DatasetError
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


class _Spool:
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
        spool = _Spool(file)
        for first in range(0, len(column), size):
            for value in column.read(np.arange(first, min(first + size, len(column)))):
                spool.add(value)
    return spool.column()


def _iterate(data: Any, where: str) -> Iterator[Any]:
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    # torch's IterableDataset inherits a __getitem__ that only raises.
    streamed = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
    if not indexed and not hasattr(data, "__iter__"):
        raise DatasetError(f"{where}: a {type(data).__name__} is not a path, a dataset or an iterable.")
    count = 0
    try:
        for sample in map(data.__getitem__, range(len(data))) if indexed and not streamed else data:
            yield sample
            count += 1
    except Exception as error:
        raise DatasetError(f"sample {count} of {where} raised {type(error).__name__}: {error}") from error


def _as_dict(sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, Mapping) and sample:
        return sample
    if hasattr(sample, "_asdict"):
        return sample._asdict()
    if isinstance(sample, tuple | list) and len(sample) == 2:
        return {"image": sample[0], "label": sample[1]}
    raise MismatchError(f"it is a {type(sample).__name__}; give a dict of fields or an (image, label) pair")


def spool_samples(data: Any, split: str, scratch: str) -> tuple[Source, str]:
    """A Python dataset or iterable as a source, and a digest of all its values."""
    where, state = f"the Python source {split!r}", xxhash.xxh3_64()
    known = getattr(data, "schema", None)
    known = known if isinstance(known, dict) and all(isinstance(item, Field) for item in known.values()) else {}
    fields: tuple[Field, ...] = ()
    spools: dict[str, _Spool] = {}
    with ExitStack() as stack:
        for index, sample in enumerate(_iterate(data, where)):
            described, name = {}, None
            try:
                for name, value in _as_dict(sample).items():
                    described[name] = samples.describe(name, value, known.get(name))
            except MismatchError as error:
                subject = f"sample {index} of {where}" + ("" if name is None else f", field {name!r}")
                raise DatasetError(f"{subject}: {error}.") from None
            found = tuple(field for field, _ in described.values())
            if any(field.encoding for field in (*fields, *found)) and fields:
                _expect_stored_alike(fields, found, f"sample {index} of {where}")
            fields = widen_all(fields, found, f"sample {index} of {where}")
            for name, (_, value) in described.items():
                if name not in spools:
                    spools[name] = _Spool(stack.enter_context(open(new_file(scratch), "wb")), state)
                spools[name].add(value)
    if not fields:
        raise DatasetError(f"{where} has no samples.")
    fields = tuple(map(partial(_with_classes, data, known), fields))
    state.update(ascii(fields).encode())
    source = Source({split: Split(fields, tuple(spools[field.name].column() for field in fields))})
    source.kind, source.why = "python", f"a {type(data).__name__}"
    return source, state.hexdigest()


def _expect_stored_alike(fields: tuple[Field, ...], found: tuple[Field, ...], where: str) -> None:
    if {field.name for field in fields if field.encoding} != {field.name for field in found if field.encoding}:
        raise DatasetError(f"{where}: a field holds image files in some samples and something else in others.")


def _with_classes(data: Any, known: dict[str, Field], field: Field) -> Field:
    """Class names from one of our own datasets, or from `.classes` as torchvision's have it."""
    names = (
        known[field.name].classes
        if field.name in known
        else getattr(data, "classes", None)
        if field.name == "label"
        else None
    )
    return replace(field, classes=tuple(map(str, names))) if field.kind == "label" and names is not None else field
