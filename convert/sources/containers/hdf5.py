"""Listing an HDF5 file's arrays, and finding out beforehand which of them would read as zeros or not at all."""

import math
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from convert.sources.containers.hdf5_reading import load_plugins, open_column, opened
from convert.sources.containers.stored import Container, Stored, members
from convert.sources.files.blobs import Blob
from convert.sources.files.tree import join
from readers.errors import DatasetError

# Bookkeeping that PyTables, MATLAB and netCDF leave in every file.
_TOOL_ATTRIBUTES = (
    *("CLASS", "VERSION", "TITLE", "FLAVOR", "FILTERS", "PYTABLES_", "FIELD_", "NROWS", "_NC", "_Netcdf"),
    *("DIMENSION_LIST", "REFERENCE_LIST", "MATLAB_", "EXTDIM"),
)
_IN_CODECS = {307, 32001, 32004, 32008, 32013, 32015, 32017, 32018, 32024, 32026, 32028}
_MOST_DEPTH = 32


def open_hdf5(blob: Blob, scratch: str) -> Container:
    container = Container()
    with opened(blob) as file:
        try:
            _visit(file, "", [], blob, scratch, container)
        except (KeyError, RuntimeError, ValueError) as error:
            raise DatasetError(
                f"{blob.name}: the HDF5 file is damaged ({error}). Download or write it again."
            ) from None
    return container


def _visit(group: Any, path: str, above: list[Any], blob: Blob, scratch: str, container: Container) -> None:
    _keep_attributes(group, path, container)
    for raw in group:
        name, link = (
            raw if isinstance(raw, str) else raw.decode(errors="backslashreplace"),
            group.get(raw, getlink=True),
        )
        inner, item = join(path, name), group.get(raw)
        if item is None:
            target = f"{getattr(link, 'filename', '')}:{getattr(link, 'path', '')}".lstrip(":")
            problem = f"it is a link to {target!r}, which does not exist" if target else "it is damaged"
            container.arrays.append(_unreadable(blob, inner, problem))
        elif isinstance(item, h5py.Group) and item not in [*above, group] and len(above) < _MOST_DEPTH:
            _visit(item, inner, [*above, group], blob, scratch, container)
        elif isinstance(item, h5py.Dataset):
            _keep_attributes(item, inner, container)
            container.arrays += _arrays(item, inner, blob, scratch, container)
        if item is not None and isinstance(link, h5py.ExternalLink):
            container.linked.add(os.path.abspath(item.file.filename))


def _unreadable(blob: Blob, path: str, problem: str, shape: tuple[int, ...] = ()) -> Stored:
    def refuse(_: int | None) -> Any:
        raise DatasetError(problem)

    return Stored(
        blob.name, path, shape, np.dtype("u1"), refuse, f"{problem}. Mend it, or pick other arrays with --field"
    )


def _keep_attributes(item: Any, path: str, container: Container) -> None:
    for name in item.attrs:
        if not str(name).startswith(_TOOL_ATTRIBUTES):
            try:
                container.attributes.setdefault(path, {})[name] = item.attrs[name]
            except (OSError, TypeError, ValueError):
                container.attributes.setdefault(path, {})[name] = None


def _arrays(dataset: Any, path: str, blob: Blob, scratch: str, container: Container) -> list[Stored]:
    try:
        dtype, shape = dataset.dtype, dataset.shape
    except (TypeError, ValueError) as error:
        return [_unreadable(blob, path, f"numpy has no type for it ({error})", dataset.shape)]
    if shape is None:
        return []
    problem = next(_problems(dataset, container), None)
    filtered = dataset.id.get_create_plist().get_nfilters() > 0
    if dataset.size and not dataset.is_virtual and not dataset.external and not problem:
        chunks = dataset.chunks and math.prod(
            -(-size // chunk) for size, chunk in zip(shape, dataset.chunks, strict=True)
        )
        if dataset.id.get_num_chunks() < chunks if chunks else not dataset.id.get_storage_size():
            container.warnings.append(
                f"{blob.name}: part or all of {path!r} was never written, and reads as its fill value"
            )
    arrays = []
    for names, kind in members(dtype):
        facts = (blob, path, names, shape + kind.shape, kind.base, dataset.chunks, filtered, scratch)
        enum = {number: name for name, number in (h5py.check_enum_dtype(kind.base) or {}).items()} or None
        arrays.append(
            Stored(
                blob.name,
                "/".join([path, *names]),
                shape + kind.shape,
                kind.base,
                partial(open_column, *facts),
                problem,
                enum,
            )
        )
    return arrays


def _problems(dataset: Any, container: Container, depth: int = 0) -> Iterator[str]:
    plist, folder = dataset.id.get_create_plist(), os.path.dirname(os.path.abspath(dataset.file.filename))
    for code, _, _, name in map(plist.get_filter, range(plist.get_nfilters())):
        if not h5py.h5z.filter_avail(code) and not (load_plugins() and h5py.h5z.filter_avail(code)):
            remedy = (
                'run: pip install ".[codecs]"'
                if code in _IN_CODECS
                else "rewrite it with gzip, using the program that made it"
            )
            shown = name.decode(errors="replace") or code
            yield f"it is compressed with the filter {shown} ({code}), which is not installed; {remedy}"
    needed = dataset.size * dataset.dtype.itemsize
    for name, offset, size in dataset.external or ():
        # The file is opened with its own folder as the prefix for these.
        location, share = os.path.join(folder, name), min(size, needed)
        needed -= share
        container.linked.add(location)
        if not os.path.isfile(location) or os.path.getsize(location) < offset + share:
            yield f"its external file {name!r} is missing or too short"
    for source in dataset.virtual_sources() if dataset.is_virtual and depth < _MOST_DEPTH else ():
        own = source.file_name == "."
        places = (
            [dataset.file.filename]
            if own
            else [os.path.join(folder, n) for n in (source.file_name, os.path.basename(source.file_name))]
        )
        location = next(filter(os.path.isfile, places), None)
        if location is None:
            yield f"it is a virtual dataset whose source {source.file_name!r} is missing"
            continue
        container.linked.add(location)
        with opened(Blob(location, location, 0)) as file:
            if isinstance(target := file.get(source.dset_name), h5py.Dataset):
                yield from _problems(target, container, depth + 1)
            else:
                yield f"it is a virtual dataset whose source {source.file_name!r} lacks {source.dset_name!r}"
