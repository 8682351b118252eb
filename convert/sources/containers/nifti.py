"""NIfTI-1 and NIfTI-2 volumes, gzipped or not."""

from functools import cache, partial
from typing import Any

import numpy as np

from convert.sources.containers.flat import GZIP, Flat, damaged, reporting, start_of
from convert.sources.containers.rescaling import rescale, rescaled_dtype
from convert.sources.containers.stored import Container, Stored
from convert.sources.files.blobs import Blob
from convert.values.columns import Column, Converted
from readers.errors import DatasetError
from readers.extras import require


def open_container(blob: Blob, scratch: str) -> Container:
    compressed = blob.head(3) == GZIP
    with reporting(blob):
        header = _header(blob, start_of(blob, 544, compressed))
        stored, shape = header.get_data_dtype(), tuple(map(int, header.get_data_shape()))
        slope, intercept = header.get_slope_inter()
        geometry = {
            "affine": np.array(header.get_best_affine(), np.float64),
            "spacing": np.array(header.get_zooms(), np.float64),
        }
        offset = header.get_data_offset() or header.single_vox_offset
    if not stored.itemsize:
        raise DatasetError(f"{blob.name}: numpy has no type for its voxels. Save it with 8-bit or wider ones.")
    flat = Flat(blob, offset, stored, shape, fortran=True, compressed=compressed)
    if stored.names:  # RGB or RGBA, to which the standard applies no scaling
        shape, dtype, convert = (*shape, len(stored.names)), np.dtype(np.uint8), partial(_channels, stored.names)
    else:
        scaling = (1.0, 0.0) if slope is None else (float(slope), float(intercept))
        bounds = (int(np.iinfo(stored).min), int(np.iinfo(stored).max)) if stored.kind in "iu" else (0, 0)
        dtype = rescaled_dtype(stored, bounds, *scaling)
        convert = partial(rescale, dtype, *scaling)

    def column(axis: int | None) -> Column:
        if axis == len(flat.shape):
            raise DatasetError(f"{blob.name}: axis {axis} holds its colours, not samples. Choose another.")
        return Converted(flat.column(scratch, axis), convert)

    role = {2: "picture", 3: "volume", 4: "volume"}.get(len(flat.shape))
    return Container([Stored(blob.name, "", shape, dtype, cache(column), role=role)], {"": geometry})


def _header(blob: Blob, head: bytes) -> Any:
    nibabel = require("nibabel", "medical")
    kind = next((k for k in (nibabel.Nifti1Header, nibabel.Nifti2Header) if k.may_contain_header(head)), None)
    if kind is None:
        raise damaged(blob, "it does not begin with a NIfTI header")
    header = kind(head[: kind.sizeof_hdr], check=False)
    if header["magic"] != kind.single_magic:
        raise DatasetError(
            f"{blob.name}: it is the header of a NIfTI pair, with its voxels in an .img file. "
            "Join the two with nibabel's command: nib-convert NAME.hdr NAME.nii"
        )
    # The repairs that nibabel makes on loading, such as to a qfac of 0. It would print them, were it given no logger.
    header.check_fix(logger=_Silent())
    return header


class _Silent:
    def log(self, *_: Any) -> None:
        pass


def _channels(names: tuple[str, ...], values: Any) -> Any:
    return np.stack([values[name] for name in names], axis=-1)
