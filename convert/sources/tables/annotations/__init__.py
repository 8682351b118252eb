"""The files of annotation tools and detection datasets, as tables with a row for each object."""

from convert.sources.tables.annotations.formats import FORMATS, Format, read, recognise
from convert.sources.tables.annotations.names import class_names
from convert.sources.tables.annotations.rows import outline_fields

__all__ = ["FORMATS", "Format", "class_names", "outline_fields", "read", "recognise"]
