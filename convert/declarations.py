"""Every option of a conversion, declared once. Its flag, its check and its record in the manifest follow from that.

`dsferry --help` imports this module, so it must not import `readers`, which loads numpy.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

SOURCE_KINDS = ("dataset", "lmdb", "cifar", "parquet", "tfrecord", "arrays", "webdataset", "images")


@dataclass(frozen=True)
class Flag:
    """`convert` takes every group, and `inspect` the source group. `metavar` defaults to the choices.

    An option is not `recorded` in the manifest if it changes how a conversion runs, but not what it writes.
    The value of one that `is_path` is relative to the job file that gives it.
    """

    group: Literal["output", "recipe", "source", "run"]
    help: str
    metavar: str | None = None
    choices: tuple[str, ...] | Callable[[], tuple[str, ...]] = ()
    recorded: bool = True
    is_path: bool = False

    def allowed(self) -> tuple[str, ...]:
        return self.choices() if callable(self.choices) else self.choices


def _formats() -> tuple[str, ...]:
    from readers.formats import FORMATS

    return (*FORMATS, "images")


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A bool is a switch, spelled --no-NAME if it defaults to True. A tuple is repeatable. --help keeps this order."""

    to: Annotated[
        str,
        Flag(
            "output",
            "The format: memmap (the default), lmdb, webdataset, hdf5, parquet, or images for a plain folder.",
            "FORMAT",
            choices=_formats,
        ),
    ] = "memmap"
    shard_size: Annotated[
        int | str | None, Flag("output", "About how large a shard is. Default: 256MiB.", "SIZE|none")
    ] = None
    align: Annotated[
        str,
        Flag(
            "output",
            "For memmap. With record, each value of 1 KiB or more starts on a 4096-byte boundary.",
            choices=("file", "record"),
        ),
    ] = "file"
    compression: Annotated[
        str, Flag("output", "For hdf5. How to compress each chunk.", choices=("none", "gzip", "zstd"))
    ] = "none"
    shuffle: Annotated[int | None, Flag("output", "Store the samples in a seeded random order.", "SEED")] = None

    recipe: Annotated[
        str | None,
        Flag("recipe", "Read the source as this recipe says, with no guessing.", "FILE", recorded=False, is_path=True),
    ] = None
    reading: Annotated[
        int | None, Flag("source", "If the source can be read in several ways, take the Nth.", "N", recorded=False)
    ] = None
    strict: Annotated[bool, Flag("source", "Stop at any doubt about how to read the source.", recorded=False)] = False
    catalogue: Annotated[
        bool, Flag("source", "Do not use the built-in recipes for well-known datasets.", recorded=False)
    ] = True
    encoding: Annotated[
        str | None,
        Flag("source", "The text encoding of tables, and of file names in a zip, such as gbk.", "NAME", recorded=False),
    ] = None
    from_: Annotated[
        str | None,
        Flag(
            "source",
            "Convert only this kind: cifar, images, arrays, lmdb, webdataset, parquet, tfrecord or dataset.",
            "KIND",
            choices=SOURCE_KINDS,
        ),
    ] = None
    labels: Annotated[
        tuple[str, ...], Flag("source", "A label table, or none to use no table. Repeatable.", "FILE")
    ] = ()
    label_column: Annotated[str | None, Flag("source", "The table's column of labels, or none.", "NAME")] = None
    label_regex: Annotated[
        str | None, Flag("source", r"Take the label from group 1 of a search in the file's name: '_(\d+)\.png$'.", "RE")
    ] = None
    classes: Annotated[
        str | None,
        Flag("source", "Set the class ids: a name on each line, from class 0.", "FILE", recorded=False, is_path=True),
    ] = None
    field: Annotated[
        tuple[str, ...],
        Flag("source", "Keep only the fields named, under new names: image=x. Repeatable.", "NAME[:KIND]=SOURCE"),
    ] = ()
    channels_first: Annotated[bool, Flag("source", "The source's images have their channels first.")] = False
    sample_axis: Annotated[
        int | str | None,
        Flag("source", "Cut arrays into samples along this axis. With none, each is one sample.", "N|none"),
    ] = None
    split: Annotated[
        tuple[str, ...], Flag("source", "Move a share of train to a new split: val=0.2. Repeatable.", "NAME=FRACTION")
    ] = ()
    group_by: Annotated[
        str | None,
        Flag(
            "source",
            "With --split, keep each group in one split. Give a field, or a pattern in the key: 'patient\\d+'.",
            "RE|FIELD",
        ),
    ] = None
    resize: Annotated[
        int | str | None,
        Flag("source", "256 scales the short side. 224x224 scales, and then crops the centre.", "SIDE|HxW"),
    ] = None
    store: Annotated[
        str | None,
        Flag(
            "source",
            "Store images as original (default), pixels (default with --resize), jpeg[:QUALITY] or png.",
            "HOW",
        ),
    ] = None
    mode: Annotated[
        str | None,
        Flag(
            "source",
            "Read images as RGB, L, RGBA, I;16, I or F.",
            "MODE",
            choices=("RGB", "L", "RGBA", "I;16", "I", "F"),
        ),
    ] = None
    exif: Annotated[bool, Flag("source", "Do not turn images upright by their EXIF tags.")] = True
    check_images: Annotated[bool, Flag("source", "Decode every image, to find damage inside files.")] = False
    map: Annotated[
        str | Callable[[dict[str, Any]], Mapping[str, Any] | None] | None,
        Flag("source", "Call this on each sample. It returns the new sample, or None to drop it.", "MODULE:FUNCTION"),
    ] = None
    on_error: Annotated[
        str, Flag("source", "For a bad sample: stop (default), or leave it out and list it.", choices=("fail", "skip"))
    ] = "fail"

    verify: Annotated[bool, Flag("run", "Compare with the source before publishing.", recorded=False)] = False
    overwrite: Annotated[bool, Flag("run", "Replace a dataset at DST, once the new one is whole.", recorded=False)] = (
        False
    )
    workers: Annotated[
        int | None, Flag("run", "How many shards to write at once. Default: one for each core.", "N", recorded=False)
    ] = None
    engine: Annotated[
        str,
        Flag(
            "run",
            "With ray, write shards on the cluster at RAY_ADDRESS, or on a local Ray.",
            choices=("local", "ray"),
            recorded=False,
        ),
    ] = "local"
    scratch: Annotated[
        str | None,
        Flag("run", "Where to unpack archives and keep downloads meanwhile.", "DIR", recorded=False, is_path=True),
    ] = None


@dataclass(frozen=True)
class Declaration:
    """One field of `Declared`. `types` are the classes that its annotation allows, None aside."""

    name: str
    types: tuple[type, ...]
    default: Any
    flag: Flag

    @property
    def spelling(self) -> str:
        prefix = "--no-" if self.default is True else "--"
        return prefix + self.name.strip("_").replace("_", "-")


def _declaration(name: str, annotation: Any, default: Any) -> Declaration:
    kind, flag = get_args(annotation)
    members = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    types = tuple(get_origin(member) or member for member in members if member is not type(None))
    return Declaration(name, types, default, flag)


DECLARATIONS = {item.name: _declaration(item.name, item.type, item.default) for item in fields(Declared)}
