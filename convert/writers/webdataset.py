"""Writes WebDataset shards. Headers are built a batch at a time, with nothing in them that varies between runs."""

import tarfile
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from convert.writers.base import ShardWriter, buffers, headers, lengths, npy_header, starts
from readers.formats import webdataset
from readers.schema import Array, Values

_BLOCK = tarfile.BLOCKSIZE
_PADDING = [bytes(size) for size in range(_BLOCK)]
_INDEX_DIGITS = 9
_SIZE, _CHECKSUM = slice(124, 135), slice(148, 154)


def _digits(numbers: Array, base: int, count: int) -> Array:
    return numbers[:, None] // base ** np.arange(count - 1, -1, -1, dtype=np.int64) % base + ord("0")


class Writer(ShardWriter):
    reader = webdataset.Reader

    def start(self) -> None:
        self._sink = self.sink(self.data_path().name)
        self._prefix = f"{self.number:05d}_"
        self._suffixes = webdataset.member_suffixes(self.fields)

    def _headers(self, suffix: str, sizes: Array) -> list[bytes]:
        template = tarfile.TarInfo(f"{self._prefix}{'0' * _INDEX_DIGITS}.{suffix}").tobuf(tarfile.USTAR_FORMAT)
        blocks = np.tile(np.frombuffer(template, np.uint8), (len(sizes), 1))
        index = _digits(self.count + np.arange(len(sizes)), 10, _INDEX_DIGITS)
        size = _digits(sizes, 8, 11)
        blocks[:, len(self._prefix) : len(self._prefix) + _INDEX_DIGITS] = index
        blocks[:, _SIZE] = size
        # The template's checksum already counts a zero in each of those places.
        checksums = int(template[_CHECKSUM], 8) + (index - ord("0")).sum(axis=1) + (size - ord("0")).sum(axis=1)
        blocks[:, _CHECKSUM] = _digits(checksums, 8, 6)
        return blocks.view(f"V{_BLOCK}").ravel().tolist()

    def write(self, columns: Sequence[Values]) -> dict[str, Array]:
        parts: list[list[Any]] = []
        spans, skips = [], []
        for field, suffix, values in zip(self.fields, self._suffixes, columns, strict=True):
            bodies = (
                [b"%d" % value for value in np.asarray(values).tolist()] if field.kind == "label" else buffers(values)
            )
            prefixes = [b""] * len(bodies) if field.is_blob or field.kind == "label" else headers(values, npy_header)
            skip = lengths(prefixes)
            sizes = skip + lengths(bodies)
            padding = -sizes % _BLOCK
            parts += [self._headers(suffix, sizes), prefixes, bodies, [_PADDING[size] for size in padding.tolist()]]
            spans.append(_BLOCK + sizes + padding)
            skips.append(_BLOCK + skip)
        members = starts(np.stack(spans, axis=1).ravel(), self._sink.size).reshape(-1, len(self.fields))
        self._sink.write(chain.from_iterable(zip(*parts, strict=True)))
        return {field.name: members[:, column] + skips[column] for column, field in enumerate(self.fields)}

    def finish(self) -> dict[str, Any]:
        self._sink.write([bytes(2 * _BLOCK)])
        return {"members": dict(zip((field.slug for field in self.fields), self._suffixes, strict=True))}
