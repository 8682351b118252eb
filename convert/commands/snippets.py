"""Code that reads a dataset. Users' text enters it only through `repr`."""

from collections.abc import Iterator, Sequence

from convert.options import Options
from readers.formats import FORMATS, hdf5
from readers.formats.base import offset_columns, offsets_name
from readers.formats.lmdb import key_pattern
from readers.formats.memmap import Reader as MemmapReader
from readers.manifest import ShardEntry, SplitEntry
from readers.schema import Field, picture_fields
from readers.storage.store import Store
from readers.storage.urls import redact


def class_name(field: Field, number: int) -> str:
    return field.classes[number] if field.classes and 0 <= number < len(field.classes) else str(number)


def _example(fields: Sequence[Field]) -> Field:
    return (picture_fields(fields) or fields)[0]


def with_readers(path: str, split: str, fields: Sequence[Field]) -> str:
    return (
        f"import readers\ndata = readers.open({path!r}, {split!r})\n"
        f"first = data[0][{_example(fields).name!r}]  # or: readers.Loader(data, batch_size=256, shuffle=True)"
    )


def for_source(patterns: list[str], options: Options, split: str, fields: Sequence[Field]) -> dict[str, str]:
    source = redact(patterns[0]) if len(patterns) == 1 else list(map(redact, patterns))
    chosen = {n: value for n, value in options.given().items() if n in ("recipe", "reading", "catalogue", "encoding")}
    if options.classes:
        chosen["classes"] = redact(options.classes)
    given = "".join(f", {name}={value!r}" for name, value in (options.recorded() | chosen).items())
    reading = with_readers("converted", split, fields)
    return {"dsferry": f"import convert\nconvert.convert({source!r}, 'converted'{given})\n{reading}"}


def for_dataset(store: Store) -> dict[str, str]:
    """Ours, and for a local dataset the stock library's. Each leaves the first sample's example field in `first`."""
    split, name = store.manifest.splits[0], store.manifest.format
    found = {"dsferry": with_readers(store.root, split.name, split.fields)}
    if name in _STOCK and not store.is_remote:
        (library, write), shard, field = _STOCK[name], split.shards[0], _example(split.fields)
        path = store.path(f"{split.slug}/{FORMATS[name].reader().data_name(shard.number, field)}")
        found[library] = "\n".join(write(path, split, shard, field))
    return found


def _numpy(path: str, split: SplitEntry, shard: ShardEntry, field: Field) -> Iterator[str]:
    yield "import numpy as np"
    if field.varying_axes:
        columns, width = offset_columns(MemmapReader.indexed(split.fields))
        sizes = iter(range(len(field.varying_axes)))
        shape = ", ".join(f"sizes[{next(sizes)}]" if size is None else str(size) for size in field.stored_shape)
        table = f"{path.rpartition('/')[0]}/{offsets_name(shard.number)}"
        yield f"offset, *sizes = np.fromfile({table!r}, '<i8').reshape(-1, {width})[0, {columns[field.name]}:]"
        yield f"first = np.memmap({path!r}, {field.stored_dtype.name!r}, 'r', offset, ({shape},))"
    elif (stride := int(shard.layout["strides"][field.slug])) == field.unit_bytes:
        yield f"first = np.memmap({path!r}, {field.dtype!r}, 'r', shape={(shard.count, *field.shape)})[0]"
    else:
        yield f"records = np.memmap({path!r}, 'uint8', 'r', shape={(shard.count, stride)})"
        yield f"first = records[0, :{field.unit_bytes}].view({field.dtype!r}).reshape({field.shape})"


def _lmdb(path: str, split: SplitEntry, shard: ShardEntry, field: Field) -> Iterator[str]:
    yield "import lmdb"
    yield f"with lmdb.open({path.rpartition('/')[0]!r}, readonly=True, lock=False) as env, env.begin() as txn:"
    yield f"    first = txn.get({key_pattern(field) % 0!r})  # raw bytes"


def _webdataset(path: str, split: SplitEntry, shard: ShardEntry, field: Field) -> Iterator[str]:
    yield "import glob, webdataset"
    yield f"shards = sorted(glob.glob(glob.escape({path.rpartition('/')[0]!r}) + '/*.tar'))"
    yield "samples = webdataset.WebDataset(shards, shardshuffle=False).decode('pil')"
    yield f"first = next(iter(samples))[{shard.layout['members'][field.slug]!r}]"


def _h5py(path: str, split: SplitEntry, shard: ShardEntry, field: Field) -> Iterator[str]:
    name = hdf5.dataset_name(field)
    where = f"slice(*file[{f'{hdf5.OFFSETS_GROUP}/{name}'!r}][0:2])" if field.varying_axes else "0"
    yield "import h5py, hdf5plugin" if shard.layout["compression"] == "zstd" else "import h5py"
    yield f"with h5py.File({path!r}) as file:"
    yield f"    first = file[{name!r}][{where}]"


def _pyarrow(path: str, split: SplitEntry, shard: ShardEntry, field: Field) -> Iterator[str]:
    yield "import pyarrow.parquet as pq"
    yield f"first = pq.ParquetFile({path!r}).read_row_group(0)[{field.name!r}][0].as_py()"


_STOCK = {
    "memmap": ("numpy", _numpy),
    "lmdb": ("lmdb", _lmdb),
    "webdataset": ("webdataset", _webdataset),
    "hdf5": ("h5py", _h5py),
    "parquet": ("pyarrow", _pyarrow),
}
