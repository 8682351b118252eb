"""Writes chunked HDF5. Chunks are cut and compressed here, outside h5py's process-wide lock."""

import io
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import h5py
import numpy as np

# h5py's lock, which its calls on raw chunks do not take. Without it, a thread that reads an HDF5 source crashes them.
from h5py._objects import phil

from convert.options import Options
from convert.writers.base import ShardWriter, buffers, lengths, shapes, starts
from readers.digests import raw_bytes
from readers.extras import require
from readers.formats import hdf5
from readers.formats.base import fixed_shape, round_up
from readers.formats.memmap import PAGE
from readers.loading.prefetch import prefetch
from readers.schema import Array, Field, Values

_ZSTD = 32015
_GZIP_LEVEL = 4
_LARGEST_VARYING_CHUNK = 128 << 10


class _Guarded(io.FileIO):
    """Keeps a failed write from HDF5, which can crash the process when it later closes such a file."""

    error: BaseException | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        try:
            done = 0
            while done < len(view) and not self.error:
                done += super().write(view[done:])
        except BaseException as error:
            self.error = error
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0

    def check(self) -> None:
        if self.error:
            raise self.error


def rows_per_chunk(size: int, aligned: bool) -> int:
    """Few rows, so that a shuffled read fetches little that it does not want. Aligned, few that waste little."""
    least = -(-PAGE // size)
    if not aligned:
        return least
    return min(
        range(least, least + max(1, (32 << 10) // size)), key=lambda rows: round(-rows * size % PAGE / (rows * size), 1)
    )


class _Stream:
    """One field: its dataset, and the bytes that do not fill a chunk yet."""

    def __init__(self, file: Any, field: Field, first: Values, compression: str) -> None:
        self.size, self._chunks, self._pending = 0, 0, b""
        if field.varying_axes:
            mean = int(lengths(buffers(first)).mean())
            self.chunk_bytes = min(round_up(max(mean, 1), PAGE), _LARGEST_VARYING_CHUNK)
            self._row_bytes, self._shape = field.stored_dtype.itemsize, tuple[int, ...]()
        else:
            self._row_bytes, self._shape = field.unit_bytes, fixed_shape(field)
            self.chunk_bytes = self._row_bytes and self._row_bytes * rows_per_chunk(
                self._row_bytes, compression == "none"
            )
        self._rows = self.chunk_bytes // max(self._row_bytes, 1)
        filters: dict[str, Any] = {
            "gzip": {"compression": "gzip", "compression_opts": _GZIP_LEVEL},
            "zstd": {"compression": _ZSTD},
        }
        self.dataset = file.create_dataset(
            hdf5.dataset_name(field),
            (0, *self._shape),
            field.stored_dtype,
            # A chunk cannot be empty or overhang a fixed dimension, which matters for values with no bytes.
            maxshape=(None, *(size or None for size in self._shape)),
            chunks=(max(self._rows, 1), *(size or 1 for size in self._shape)),
            track_times=False,
            **filters.get(compression, {}),
        )

    def cut(self, parts: list[Any], last: bool = False) -> list[memoryview]:
        """Take in `parts`, and return the chunks that are now whole. The last one is padded with zeros."""
        data = b"".join([self._pending, *parts])
        self.size += len(data) - len(self._pending)
        if not data:
            return []
        data += bytes(-len(data) % self.chunk_bytes if last else 0)
        whole = len(data) - len(data) % self.chunk_bytes
        self._pending, view = data[whole:], memoryview(data)
        return [view[start : start + self.chunk_bytes] for start in range(0, whole, self.chunk_bytes)]

    def store(self, chunks: Sequence[Any]) -> None:
        self.dataset.resize((self._chunks + len(chunks)) * self._rows, axis=0)
        write, corner = self.dataset.id.write_direct_chunk, (0,) * len(self._shape)
        with phil:
            for number, chunk in enumerate(chunks, self._chunks):
                write((number * self._rows, *corner), chunk)
        self._chunks += len(chunks)

    def close(self, count: int, varying: bool) -> Array:
        """Give the dataset its true length, and return each chunk's offset and stored size."""
        table = np.zeros((self._chunks, 2), np.int64)

        def note(chunk: Any) -> None:
            table[chunk.chunk_offset[0] // self._rows] = chunk.byte_offset, chunk.size

        self.dataset.resize(self.size // self._row_bytes if varying else count, axis=0)
        self.dataset.file.flush()
        if self._chunks:
            with phil:
                self.dataset.id.chunk_iter(note)
        return table


class Writer(ShardWriter):
    reader = hdf5.Reader

    @classmethod
    def check_available(cls, options: Options) -> None:
        if options.compression == "zstd":
            require("hdf5plugin", "codecs")
            require("zstandard", "codecs")

    def start(self) -> None:
        self.check_available(self.options)
        self._raw = self.resources.enter_context(_Guarded(self.data_path(), "x+"))
        # Aligning compressed chunks would undo their compression. Newer file versions do not open in older h5py.
        aligned = (
            {"alignment_threshold": PAGE, "alignment_interval": PAGE} if self.options.compression == "none" else {}
        )
        self._file = h5py.File(self._raw, "w", libver=("earliest", "v110"), **aligned)
        self.resources.callback(self._file.close)
        self._streams: list[_Stream] = []

    def _compressor(self) -> Callable[[Any], bytes]:
        if self.options.compression == "zstd":
            return require("zstandard", "codecs").ZstdCompressor().compress
        return lambda chunk: zlib.compress(chunk, _GZIP_LEVEL)

    def _store(self, stream: _Stream, chunks: list[Any]) -> None:
        if self.options.compression != "none" and chunks:
            threads = min(self.options.workers or 1, len(chunks))
            share = -(-len(chunks) // threads)
            shares = [chunks[first : first + share] for first in range(0, len(chunks), share)]
            done = prefetch(lambda part: list(map(self._compressor(), part)), shares, threads if threads > 1 else 0)
            chunks = [chunk for part in done for chunk in part]
        try:
            stream.store(chunks)
        finally:
            self._raw.check()

    def write(self, columns: Sequence[Values]) -> dict[str, Array]:
        if not self._streams:
            pairs = zip(self.fields, columns, strict=True)
            self._streams = [_Stream(self._file, field, values, self.options.compression) for field, values in pairs]
        offsets = {}
        for field, values, stream in zip(self.fields, columns, self._streams, strict=True):
            parts = buffers(values) if isinstance(values, list) else [raw_bytes(values).data]
            if field.varying_axes:
                sizes = lengths(parts)
                offsets[field.name] = starts(sizes, stream.size)
                ends = (offsets[field.name] + sizes) // field.stored_dtype.itemsize
                self._extend(hdf5.OFFSETS_GROUP, field, ends if self.count else np.append(0, ends))
                if len(field.stored_shape) > 1:
                    self._extend(hdf5.SHAPES_GROUP, field, shapes(values))
            self._store(stream, stream.cut(parts))
        return offsets

    def _extend(self, group: str, field: Field, rows: Array) -> None:
        name, rest = f"{group}/{hdf5.dataset_name(field)}", rows.shape[1:]
        if not self.count:
            self._file.create_dataset(
                name, (0, *rest), "<i8", maxshape=(None, *rest), chunks=(512, *rest), track_times=False
            )
        dataset = self._file[name]
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows

    def finish(self) -> dict[str, Any]:
        table = self.sink(hdf5.chunks_name(self.number))
        layout: dict[str, Any] = {"compression": self.options.compression, "chunk_bytes": {}, "first_chunk": {}}
        try:
            for field, stream in zip(self.fields, self._streams, strict=True):
                self._store(stream, stream.cut([], last=True))
                layout["chunk_bytes"][field.slug], layout["first_chunk"][field.slug] = (
                    stream.chunk_bytes,
                    table.size // 16,
                )
                table.write([raw_bytes(stream.close(self.count, bool(field.varying_axes)))])
            self._file.close()
        finally:
            self._raw.check()
        return layout
