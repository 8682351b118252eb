"""MATLAB files of any version, with arrays in MATLAB's own order of axes, and structs as paths."""

from convert.sources.containers import matlab_v5, matlab_v73
from convert.sources.containers.flat import reporting
from convert.sources.containers.matlab_values import items
from convert.sources.containers.signatures import HDF5
from convert.sources.containers.stored import Container
from convert.sources.files.blobs import Blob


def open_container(blob: Blob, scratch: str) -> Container:
    head = blob.head(520)
    is_hdf5 = head.startswith((b"MATLAB 7.3", HDF5)) or head[512:] == HDF5
    with reporting(blob):
        variables = (matlab_v73 if is_hdf5 else matlab_v5).variables(blob, scratch)
    return Container(list(items(blob.name, "", variables)))
