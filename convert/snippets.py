"""Code that reads a dataset. Users' text enters it only through `repr`."""

from collections.abc import Sequence

from convert.options import Options
from readers.formats import FORMATS, hdf5
from readers.formats.base import fixed_shape, offset_columns, offsets_name
from readers.formats.lmdb import key_pattern
from readers.formats.memmap import Reader as MemmapReader
from readers.schema import Field, picture_fields
from readers.storage.store import Store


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
    source = patterns[0] if len(patterns) == 1 else patterns
    given = "".join(f", {name}={value!r}" for name, value in options.recorded().items())
    return {
        "dsferry": f"import convert\nconvert.convert({source!r}, 'converted'{given})\n{with_readers('converted', split, fields)}"
    }


def for_dataset(store: Store) -> dict[str, str]:
    """Ours, and for a local dataset the stock library's. Each leaves the first sample's example field in `first`."""
    split, name = store.manifest.splits[0], store.manifest.format
    found = {"dsferry": with_readers(store.root, split.name, split.fields)}
    if store.is_remote:
        return found
    shard, field = split.shards[0], _example(split.fields)
    path = store.path(f"{split.slug}/{FORMATS[name].reader().data_name(shard.number, field)}")
    if name == "memmap" and not field.varying_axes:
        shape, stride = fixed_shape(field), shard.layout["strides"][field.slug]
        if stride == field.unit_bytes:
            code = f"first = np.memmap({path!r}, {field.dtype!r}, 'r', shape={(shard.count, *shape)})[0]"
        else:
            rows = f"np.memmap({path!r}, 'uint8', 'r', shape={(shard.count, stride)})"
            code = f"first = {rows}[0, :{field.unit_bytes}].view({field.dtype!r}).reshape({shape})"
        found["numpy"] = f"import numpy as np\n{code}"
    elif name == "memmap":
        columns, width = offset_columns(MemmapReader.indexed(split.fields))
        sizes = iter(range(len(field.varying_axes)))
        shape_code = ", ".join(f"sizes[{next(sizes)}]" if size is None else str(size) for size in field.stored_shape)
        table, start = store.path(f"{split.slug}/{offsets_name(shard.number)}"), columns[field.name]
        found["numpy"] = (
            f"import numpy as np\noffset, *sizes = np.fromfile({table!r}, '<i8').reshape(-1, {width})[0, {start}:]\n"
            f"first = np.memmap({path!r}, {field.stored_dtype.name!r}, 'r', offset, ({shape_code},))"
        )
    elif name == "lmdb":
        found["lmdb"] = (
            f"import lmdb\nwith lmdb.open({path.rpartition('/')[0]!r}, readonly=True, lock=False) as env, env.begin() as txn:\n"
            f"    first = txn.get({key_pattern(field) % 0!r})  # raw bytes"
        )
    elif name == "webdataset":
        found["webdataset"] = (
            f"import glob, webdataset\nshards = sorted(glob.glob(glob.escape({store.path(split.slug)!r}) + '/*.tar'))\n"
            f"first = next(iter(webdataset.WebDataset(shards, shardshuffle=False).decode('pil')))[{shard.layout['members'][field.slug]!r}]"
        )
    elif name == "hdf5":
        own = hdf5.dataset_name(field)
        where = f"slice(*file[{f'{hdf5.OFFSETS_GROUP}/{own}'!r}][0:2])" if field.varying_axes else "0"
        plugin = ", hdf5plugin" * (shard.layout["compression"] == "zstd")
        found["h5py"] = f"import h5py{plugin}\nwith h5py.File({path!r}) as file:\n    first = file[{own!r}][{where}]"
    elif name == "parquet":
        found["pyarrow"] = (
            f"import pyarrow.parquet as pq\nfirst = pq.ParquetFile({path!r}).read_row_group(0)[{field.name!r}][0].as_py()"
        )
    return found
