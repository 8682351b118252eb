"""Listing an HDF5 file's arrays, and finding out beforehand which of them would read as zeros or not at all."""

import math
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from convert.sources.containers.hdf5_reading import is_newer, load_plugins, open_column, opened, why_unreadable
from convert.sources.containers.stored import Container, Stored, members
from convert.sources.files.blobs import Blob
from convert.values.names import join
from readers.errors import DatasetError

# Bookkeeping that PyTables, MATLAB and netCDF leave in every file.
_TOOL_ATTRIBUTES = (
    *("CLASS", "VERSION", "TITLE", "FLAVOR", "FILTERS", "PYTABLES_", "FIELD_", "NROWS", "_NC", "_Netcdf"),
    *("DIMENSION_LIST", "REFERENCE_LIST", "MATLAB_", "EXTDIM"),
)
_IN_CODECS = {307, 32001, 32004, 32008, 32013, 32015, 32017, 32018, 32024, 32026, 32028}
_MOST_DEPTH = 32
_UNWRITTEN = "was never written, and reads as its fill value"


def open_container(blob: Blob, scratch: str) -> Container:
    container = Container()
    with opened(blob) as file:
        try:
            _visit(file, "", [], blob, scratch, container)
        except (KeyError, RuntimeError, ValueError) as error:
            raise DatasetError(f"{blob.name}: the HDF5 file cannot be read: {why_unreadable(error)}.") from None
    return container


def _visit(group: Any, path: str, above: list[Any], blob: Blob, scratch: str, container: Container) -> None:
    _keep_attributes(group, path, container)
    for raw in group:
        name, link = (
            raw if isinstance(raw, str) else raw.decode(errors="backslashreplace"),
            group.get(raw, getlink=True),
        )
        inner = join(path, name)
        try:
            item = group[raw]
        except KeyError as error:
            container.arrays.append(_unreadable(blob, inner, _why_absent(link, error)))
            continue
        if isinstance(item, h5py.Group) and item not in [*above, group] and len(above) < _MOST_DEPTH:
            _visit(item, inner, [*above, group], blob, scratch, container)
        elif isinstance(item, h5py.Dataset):
            _keep_attributes(item, inner, container)
            container.arrays += _arrays(item, inner, blob, scratch, container)
        if isinstance(link, h5py.ExternalLink):
            container.linked.add(os.path.abspath(item.file.filename))


def _why_absent(link: Any, error: KeyError) -> str:
    target = f"{getattr(link, 'filename', '')}:{getattr(link, 'path', '')}".lstrip(":")
    absent = f"it is a link to {target!r}, which does not exist. Mend it"
    return absent if target and not is_newer(error) else why_unreadable(error)


def _unreadable(blob: Blob, path: str, problem: str, shape: tuple[int, ...] = ()) -> Stored:
    def refuse(_: int | None) -> Any:
        raise DatasetError(problem)

    return Stored(blob.name, path, shape, np.dtype("u1"), refuse, f"{problem}, or pick other arrays with --field")


def _keep_attributes(item: Any, path: str, container: Container) -> None:
    for name in item.attrs:
        if not str(name).startswith(_TOOL_ATTRIBUTES):
            try:
                value = item.attrs[name]
            except (OSError, TypeError, ValueError):
                value = None
            container.attributes.setdefault(path, {})[name] = [] if isinstance(value, h5py.Empty) else value


def _arrays(dataset: Any, path: str, blob: Blob, scratch: str, container: Container) -> list[Stored]:
    try:
        dtype, shape = dataset.dtype, dataset.shape
    except (TypeError, ValueError) as error:
        return [_unreadable(blob, path, f"numpy has no type for it ({error}). Mend it", dataset.shape)]
    if shape is None:
        return []
    problem = next(_problems(dataset, container), None)
    filtered = dataset.id.get_create_plist().get_nfilters() > 0
    if not problem and _has_gaps(dataset):
        container.warnings.append(f"{blob.name}: part or all of {path!r} {_UNWRITTEN}")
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


def _has_gaps(dataset: Any) -> bool:
    if not dataset.size or dataset.external:
        return False
    if dataset.is_virtual:
        return _mapped(dataset) < dataset.size
    if not dataset.chunks:
        return not dataset.id.get_storage_size()
    chunks = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() < chunks


def _mapped(dataset: Any) -> int:
    """How many values of a virtual dataset have a source. Mappings may overlap."""
    covered = dataset.id.get_space()
    covered.select_none()
    for space in (source.vspace for source in dataset.virtual_sources()):
        if space.get_select_type() == h5py.h5s.SEL_ALL:
            return dataset.size
        if space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
            start, stride, count, block = space.get_regular_hyperslab()
            # A mapping without limit ends where the dataset does.
            count = tuple(
                min(n, -(-(size - at) // step))
                for n, size, at, step in zip(count, dataset.shape, start, stride, strict=True)
            )
            block = tuple(min(n, size - at) for n, size, at in zip(block, dataset.shape, start, strict=True))
            covered.select_hyperslab(start, count, stride, block, h5py.h5s.SELECT_OR)
        elif space.get_select_type() == h5py.h5s.SEL_HYPERSLABS:
            for first, last in space.get_select_hyper_blocklist():
                covered.select_hyperslab(tuple(first), tuple(last - first + 1), op=h5py.h5s.SELECT_OR)
    return covered.get_select_npoints()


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
    if dataset.is_virtual and depth < _MOST_DEPTH:
        yield from _virtual_problems(dataset, folder, container, depth)


def _virtual_problems(dataset: Any, folder: str, container: Container, depth: int) -> Iterator[str]:
    for source in dataset.virtual_sources():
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
                if not own and _has_gaps(target):
                    container.warnings.append(f"{location}: part or all of {source.dset_name!r} {_UNWRITTEN}")
            else:
                yield f"it is a virtual dataset whose source {source.file_name!r} lacks {source.dset_name!r}"
