"""Parquet files of plain, uncompressed pages. Each value lies in one piece, so a read decodes no row group."""

from readers.formats.base import ShardReader
from readers.schema import Field


class Reader(ShardReader):
    @staticmethod
    def data_name(number: int, field: Field) -> str:
        return f"{number:05d}.parquet"
