"""Flags that several commands share. Their values are checked in `convert.options`."""

from collections.abc import Callable
from typing import Any

import click
from click import option

Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


debug = option("--debug", is_flag=True, expose_value=False, help="Show a traceback on error.")
as_json = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
scratch = option("--scratch", metavar="DIR", help="Where to unpack archives and keep downloads meanwhile.")

output = _together(
    option("--to", metavar="FORMAT", help="memmap (the default), lmdb, webdataset, hdf5 or parquet."),
    option("--shard-size", metavar="SIZE|none", help="About how large a shard is. Default: 256MiB."),
    option(
        "--align",
        metavar="file|record",
        help="memmap: record starts each record of 1 KiB or more on a 4096-byte boundary.",
    ),
    option("--compression", metavar="none|gzip|zstd", help="hdf5: how chunks are compressed."),
    option("--shuffle", type=int, metavar="SEED", help="Store the samples in a seeded random order."),
)

source = _together(
    option(
        "--from",
        "from_",
        metavar="KIND",
        help="Skip detection: cifar, images, arrays, lmdb, webdataset, parquet or dataset.",
    ),
    option("--labels", metavar="FILE", help="The label table, or none to use no table."),
    option("--label-column", metavar="NAME", help="The table's column of labels, or none."),
    option(
        "--label-regex",
        metavar="RE",
        help=r"Take the label from group 1 of a search in the file's name: '_(\d+)\.png$'.",
    ),
    option("--field", multiple=True, metavar="NAME[:KIND]=SOURCE", help="Pick, rename and type a field. Repeatable."),
    option("--channels-first", is_flag=True, help="The source's images are CHW; store them HWC."),
    option(
        "--sample-axis",
        metavar="N|none",
        help="Arrays: the axis along which samples lie, or none for a sample per file.",
    ),
    option("--split", multiple=True, metavar="NAME=FRACTION", help="Carve a split out of train: val=0.2. Repeatable."),
    option(
        "--group-by",
        metavar="RE|FIELD",
        help="With --split: keep together samples whose keys match alike, or that share a field.",
    ),
    option(
        "--resize", metavar="SIDE|HxW", help="Scale the short side; or scale and crop the centre to height x width."
    ),
    option(
        "--store",
        metavar="HOW",
        help="Store images as original (default), pixels (default with --resize), jpeg[:QUALITY] or png.",
    ),
    option("--mode", metavar="MODE", help="Read images as RGB, L, RGBA, I;16, I or F."),
    option("--no-exif", "exif", is_flag=True, flag_value=False, default=True, help="Do not turn images upright."),
    option("--check-images", is_flag=True, help="Decode every image, to find damage inside files."),
    option("--map", metavar="MODULE:FUNCTION", help="A function from sample dict to sample dict, or None to drop it."),
    option("--on-error", metavar="fail|skip", help="For a bad sample: stop (default), or leave it out and list it."),
)

run = _together(
    option("--verify", is_flag=True, help="Compare with the source before publishing."),
    option("--overwrite", is_flag=True, help="Replace a dataset at DST, once the new one is whole."),
    option("--workers", type=click.INT, metavar="N", help="Default: one for each core."),
    option("--engine", metavar="local|ray", help="ray runs shards on the cluster at RAY_ADDRESS, or on a local Ray."),
    scratch,
)
