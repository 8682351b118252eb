"""MATLAB v7.3 files: HDF5, with every array's axes reversed, and cells as references."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import h5py
import numpy as np

from convert.sources.containers.flat import reporting
from convert.sources.containers.hdf5 import open_container
from convert.sources.containers.hdf5_reading import opened
from convert.sources.containers.loose import Numbers, held
from convert.sources.containers.matlab_values import SMALL_BYTES, Unreadable, cell, text
from convert.sources.containers.stored import Container
from convert.sources.files.blobs import Blob
from convert.values.columns import Column, Converted
from readers.schema import Array, Indices, Values

_NUMBERS = {"double": "f8", "single": "f4", "logical": "?", "canonical empty": "f8"} | {
    name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")
}
# The way to an array: names in groups, and places in cells. HDF5 searches the whole file to name a reference.
Route = tuple[str | tuple[int, ...], ...]


def variables(blob: Blob, scratch: str) -> dict[str, Any]:
    column = partial(_column, blob, cache(partial(open_container, blob, scratch)))
    with opened(blob) as file:
        return {name: _value(file[name], (name,), column) for name in file if name not in ("#refs#", "#subsystem#")}


def _value(item: Any, route: Route, column: Callable[..., Column]) -> Any:
    attributes = item.attrs
    kind = attributes.get("MATLAB_class", "")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    if kind not in ("", "struct", "cell", "char", *_NUMBERS):
        return Unreadable(f"a MATLAB object of class {kind}")
    if isinstance(item, h5py.Group):
        if "MATLAB_sparse" in attributes:
            return Unreadable("a sparse matrix")
        return {name: _value(item[name], (*route, name), column) for name in item}
    if attributes.get("MATLAB_empty"):  # the data is then its shape
        return "" if kind == "char" else held(np.zeros(item[()].ravel(), _NUMBERS.get(kind, "f8")))
    if h5py.check_ref_dtype(item.dtype):
        file = item.file
        values = [_value(file[link], (*route, place), column) for place, link in np.ndenumerate(item[()])]
        return cell(values, item.shape).T
    if kind == "char":
        codes = np.atleast_2d(item[()]).T
        codec, unit = ("utf-32-le", "<u4") if codes.itemsize == 4 else ("utf-16-le", "<u2")
        rows = codes.astype(unit).reshape(-1, codes.shape[-1])
        return text([row.tobytes().decode(codec, errors="replace") for row in rows])
    return _numbers(item, kind, route, column)


def _numbers(item: Any, kind: str, route: Route, column: Callable[..., Column]) -> Numbers | Unreadable:
    dtype = np.dtype(bool) if kind == "logical" else item.dtype
    if dtype.names == ("real", "imag"):
        dtype = np.result_type(item.dtype["real"], np.complex64)
    if dtype.kind not in "biufc":
        return Unreadable(f"of the HDF5 type {dtype}, which MATLAB does not write")
    if item.size * dtype.itemsize <= SMALL_BYTES:
        return held(_typed(dtype, np.asarray(item[()])).T)
    return Numbers(item.shape[::-1], dtype, cache(partial(column, route, dtype)))


def _typed(dtype: np.dtype[Any], array: Array) -> Array:
    return (array["real"] + 1j * array["imag"] if array.dtype.names else array).astype(dtype, copy=False)


def _turned(dtype: np.dtype[Any], values: Any) -> Values:
    return _typed(dtype, values).transpose(0, *range(values.ndim - 1, 0, -1))


def _column(blob: Blob, listing: Callable[[], Container], route: Route, dtype: np.dtype[Any], axis: int | None) -> Any:
    whole = Converted(_Whole(blob, route), partial(_turned, dtype))
    if axis is None:
        return whole
    path = "/".join(map(str, route))
    if stored := next((array for array in listing().arrays if array.path == path), None):
        return Converted(stored.column(len(stored.shape) - 1 - axis), partial(_turned, dtype))
    return held(whole.read(np.zeros(1, np.int64))[0]).open(axis)  # complex, or a part of a mixed cell


class _Whole(Column):
    def __init__(self, blob: Blob, route: Route) -> None:
        self._blob, self._route = blob, route

    def __len__(self) -> int:
        return 1

    def read(self, indices: Indices) -> Values:
        with reporting(self._blob), opened(self._blob) as file:
            item = file
            for step in self._route:
                item = item[step] if isinstance(step, str) else file[item[step]]
            values = item[()][None]
        return values if len(indices) == 1 else values[indices]
