"""Chunked HDF5. A field is a stream of bytes cut into equal chunks, and a side file says where each chunk lies."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from readers.errors import DamagedError
from readers.extras import require
from readers.formats.base import Place, ShardReader, as_values, fixed_shape, locate, value_sizes
from readers.schema import Array, Field, Indices, Values
from readers.storage.files import Extents, Window

# Groups that hold, for each field whose size varies, its values' boundaries and shapes.
OFFSETS_GROUP = "_offsets"
SHAPES_GROUP = "_shapes"


def chunks_name(number: int) -> str:
    return f"{number:05d}.chunks"


def dataset_name(field: Field) -> str:
    """The field's own name, unless HDF5 would take it for a path or it could clash with one of ours."""
    plain = field.name.isprintable() and "/" not in field.name and not field.name.startswith(("_", "."))
    return field.name if plain else f"_field_{field.slug}"


def _inflate(data: bytes, size: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, size)
    except zlib.error as error:
        raise ValueError(error) from None


def _unzstd(data: bytes, size: int) -> bytes:
    zstandard = require("zstandard", "codecs")
    try:
        return zstandard.ZstdDecompressor().stream_reader(data).read(size)
    except zstandard.ZstdError as error:
        raise ValueError(error) from None


_DECOMPRESS = {"none": None, "gzip": _inflate, "zstd": _unzstd}


class Reader(ShardReader):
    @staticmethod
    def data_name(number: int, field: Field) -> str:
        return f"{number:05d}.h5"

    @staticmethod
    def indexed(fields: Sequence[Field]) -> Sequence[Field]:
        return [field for field in fields if field.varying_axes]

    def place(self, field: Field) -> Place | None:
        if self.shard.layout.get("compression") != "none":
            return None
        in_stream = super().place(field) if field.varying_axes else Place(self._file(field), field.unit_bytes)
        _, size, first, _ = self._chunks(field)
        chunks = self.shard.open(chunks_name(self.shard.number))
        return in_stream and in_stream._replace(chunks=chunks, chunk_bytes=size, first_chunk=first)

    def extents(self, indices: Indices, fields: Sequence[Field]) -> Iterator[Extents]:
        for field in fields:
            offsets, sizes = self._ranges(field, indices)
            if sizes.any():
                table, size, first, count = self._chunks(field)
                if field.varying_axes or self.shard.layout.get("compression") != "none":
                    offsets, sizes = table[_covering(offsets, sizes, size, count) + first].T
                else:
                    offsets = _in_file(offsets, table, size, first)
                yield Extents(self._file(field), offsets, sizes)

    def _chunks(self, field: Field) -> tuple[Window, int, int, int]:
        """The table of chunks' offsets and stored sizes; the field's chunk size and first row; the rows from there."""
        file, first = self.shard.open(chunks_name(self.shard.number)), self._layout_number("first_chunk", field)
        return file.table(2), max(1, self._layout_number("chunk_bytes", field)), first, file.size // 16 - first

    def _ranges(self, field: Field, indices: Indices) -> tuple[Array, Array]:
        """Ranges of the field's own stream, not of the file."""
        if field.varying_axes:
            return super()._ranges(field, indices)
        return indices * field.unit_bytes, np.full(len(indices), field.unit_bytes)

    def _field_reader(self, field: Field) -> Callable[[Indices, Any], Values]:
        file, compression = self._file(field), str(self.shard.layout.get("compression"))
        if compression not in _DECOMPRESS:
            raise DamagedError(file.name, f"the manifest gives the unknown compression {compression!r}")
        decompress = _DECOMPRESS[compression]
        table, size, first, count = self._chunks(field)
        column = self._columns.get(field.name, 0)
        unit, dtype, shape = field.unit_bytes, field.stored_dtype, fixed_shape(field)

        def stream_slices(offsets: Array, sizes: Array) -> list[bytes]:
            numbers = _covering(offsets, sizes, size, count)
            stored = file.slices(*table[numbers + first].T.tolist())
            plain = stored if decompress is None else [decompress(chunk, size) for chunk in stored]
            if any(len(chunk) != size for chunk in plain):
                raise ValueError("a chunk has the wrong size")
            # Each value's chunks are neighbours in `numbers`, so it is in one piece once they are joined.
            stream = b"".join(plain)
            starts = np.searchsorted(numbers, offsets // size) * size + offsets % size
            return [stream[a:b] for a, b in zip(starts.tolist(), (starts + sizes).tolist(), strict=True)]

        def read_varying(_: Indices, rows: Array) -> Values:
            offsets, dimensions = locate(field, column, rows)
            return as_values(field, stream_slices(offsets, value_sizes(field, dimensions)), dimensions)

        def read_compressed(indices: Indices, _: Any) -> Values:
            data = bytearray().join(stream_slices(indices * unit, np.full(len(indices), unit)))
            return np.frombuffer(data, dtype).reshape(len(indices), *shape)

        if field.varying_axes:
            return read_varying
        if decompress or not unit:
            return read_compressed
        window = file.window(dtype, shape)
        return lambda indices, _: window[_in_file(indices * unit, table, size, first)]


def _in_file(offsets: Array, table: Window, chunk_bytes: int, first: int) -> Array:
    """Where places in the stream of an uncompressed field lie in the file."""
    chunk, within = np.divmod(offsets, chunk_bytes)
    return table[chunk + first][:, 0] + within


def _covering(offsets: Array, sizes: Array, chunk_bytes: int, count: int) -> Indices:
    """The numbers of the chunks that hold any of the given ranges, in order."""
    if ((offsets | sizes) < 0).any() or (offsets > count * chunk_bytes - sizes).any():
        raise ValueError("an offset is outside the file")
    offsets, sizes = offsets[sizes > 0], sizes[sizes > 0]
    first = offsets // chunk_bytes
    counts = (offsets + sizes - 1) // chunk_bytes - first + 1
    return np.unique(np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(counts.sum()))
