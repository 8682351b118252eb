"""One shard writer for each format in `readers.formats.FORMATS`."""

import importlib

from convert.writers.base import ShardWriter


def writer_for(name: str) -> type[ShardWriter]:
    return importlib.import_module(f"convert.writers.{name}").Writer
