"""LMDB environments. LMDB keeps each value in one piece, so a finished one is read through an offsets file."""

from readers.formats.base import ShardReader
from readers.schema import Field

# The stock library makes this file beside data.mdb unless it is opened with lock=False.
LOCK_NAME = "lock.mdb"
INDEX_DIGITS = 9


def key_pattern(field: Field) -> bytes:
    """Formats an index in the shard as the key of `field`."""
    return f"%0{INDEX_DIGITS}d-{field.slug}".encode()


class Reader(ShardReader):
    @staticmethod
    def data_name(number: int, field: Field) -> str:
        return f"{number:05d}.lmdb/data.mdb"
