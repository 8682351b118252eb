"""The extension module built from src/. Arrays must be contiguous; src/gather.h and src/pixels.h define their rows.

Those that read files raise IndexError(cause) for damage, or IndexError(cause, row) where they take indices.
"""

from readers.schema import Array

# A field's Form, its Place in each shard, and for each sample a Span and a row of varying dimensions.
_Column = tuple[Array, Array, Array, Array]

STAMP: int

def locate(starts: Array, indices: Array, columns: list[_Column], /) -> None:
    """Fill in the spans and dimensions."""

def copy(
    starts: Array, indices: Array, columns: list[_Column], targets: list[Array | list[bytes] | None], check: bool, /
) -> int:
    """Copy located values into an array, onto a list or nowhere. Returns how many differ from their digests."""

def copy_ranges(file: object, ranges: Array, target: Array, /) -> None:
    """Copy each row's offset and size from the buffer `file`, end to end."""

def copy_patch(value: Array, digests: Array | None, salt: int, starts: Array, target: Array, /) -> int:
    """Fill `target` with rows of `value` that begin at `starts`. Returns how many blocks differ from their digests."""

def digests(values: Array | list[bytes], out: Array, /) -> None:
    """The XXH3 of each buffer of a list, or of equal parts of one buffer."""

def jpeg_sizes(files: list[bytes], channels: int, exif: bool, out: Array, /) -> None:
    """The height and width of each plain JPEG, and zeros for other files."""

def render(
    pictures: Array | list[Array | bytes],
    jobs: Array,
    channels: int,
    filter: int,
    planar: bool,
    factors: Array | None,
    out: Array,
    /,
) -> list[int]:
    """Do each Job, writing end to end. Bytes are JPEGs. Returns the rows of those that the decoder refused."""

def vectors(best: bool = ..., /) -> str:
    """The name of the instruction set in use, after choosing between the best one and plain C."""
