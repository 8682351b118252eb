"""The DICOM files of a folder, with each series as one volume."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from convert.sources.containers.dicom_files import Picture, examine, tag
from convert.sources.containers.flat import Flat, to_scratch
from convert.sources.containers.stored import Container, Stored
from convert.sources.files.blobs import Blob
from convert.values.columns import Column
from convert.values.names import leaf, natural
from readers.schema import Array, Indices, Values
from readers.text import counted

__all__ = ["open_container", "open_folder", "tag"]

# Modalities whose pictures are views of their own, unless they say where in the body they lie.
_PROJECTIONS = {"CR", "DX", "MG", "RG", "XA", "RF", "IO", "PX", "US", "OP", "ES", "XC", "GM", "SM", "BMD", "RTIMAGE"}
_SAME_PLACE_MM = 1e-3
# Positions are rounded when they are written, so even gaps differ a little.
_UNEVEN = 0.05
Frame = tuple[Picture, int]


def open_container(blob: Blob, scratch: str) -> Container:
    """One file without the rest of its series, under the empty path."""
    whole = open_folder([blob], scratch)
    arrays = [replace(array, path="") for array in whole.arrays]
    return replace(whole, arrays=arrays, attributes={"": whole.attributes.get(leaf(blob.name), {})})


def open_folder(blobs: Sequence[Blob], scratch: str) -> Container:
    found = [examine(blob) for blob in sorted(blobs, key=lambda blob: blob.name)]
    pictures = [item for item in found if isinstance(item, Picture)]
    others = Counter(item for item in found if isinstance(item, str))
    container = Container(notes=[f"left out {counted(n, 'DICOM file')} without pixels: {k}" for k, n in others.items()])
    if any(picture.inverted for picture in pictures):
        container.notes.append("inverted MONOCHROME1 pictures within their bits, so that higher is brighter in all")
    for stack in _stacks(pictures):
        path = _name(stack[0])
        frames, step, doubt = _in_order(stack)
        container.arrays.append(_item(stack[0].blob.name, path, frames, scratch))
        files = list(dict.fromkeys(_name(picture) for picture, _ in frames))
        container.attributes[path] = _geometry(frames, step) | {"files": files}
        if doubt:
            container.warnings.append(f"{stack[0].blob.name}: in its series, {doubt}")
    return container


def _name(picture: Picture) -> str:
    return picture.blob.name.rpartition("/")[2]


def _stacks(pictures: list[Picture]) -> list[list[Picture]]:
    stacks: list[list[Picture]] = []
    alike: dict[tuple[Any, ...], list[list[Picture]]] = {}
    for picture in pictures:
        placed = bool(picture.positions)
        alone = len(picture.scalings) > 1 or (not placed and (picture.modality in _PROJECTIONS or not picture.series))
        rivals = [] if alone else alike.setdefault((picture.series, picture.shape, placed), [])
        stack = next((stack for stack in rivals if _is_parallel(stack[0], picture)), None)
        if stack is None:
            stacks.append(stack := [])
            rivals.append(stack)
        stack.append(picture)
    return stacks


def _is_parallel(first: Picture, second: Picture) -> bool:
    ours, theirs = first.orientation, second.orientation
    return len(ours) == len(theirs) and all(abs(a - b) < 0.01 for a, b in zip(ours, theirs, strict=True))


def _directions(picture: Picture) -> Array:
    """Unit vectors across slices, down the rows and along a row."""
    along, down = np.reshape(picture.orientation or (1.0, 0, 0, 0, 1, 0), (2, 3))
    return np.array([np.cross(along, down), down, along])


def _in_order(stack: list[Picture]) -> tuple[list[Frame], Array | None, str | None]:
    """The frames, the step from each to the next where their positions give it, and any doubt about them."""
    stack = sorted(stack, key=lambda picture: (picture.number or 0, natural(_name(picture))))
    frames = [(picture, index) for picture in stack for index in range(len(picture.scalings))]
    positions = np.array([position for picture in stack for position in picture.positions])
    if len(frames) == 1:
        return frames, None, None
    # Frames of one file that share a place are a film, or several segments, and their order is the file's.
    if len(positions) < len(frames) or (len(stack) == 1 and len(np.unique(positions, axis=0)) < len(frames)):
        return frames, None, _numbering_doubt(stack)
    normal = _directions(stack[0])[0]
    if not stack[0].orientation and np.ptp(positions, axis=0).argmax() != 2:
        normal = np.eye(3)[np.ptp(positions, axis=0).argmax()]
    depths = positions @ normal
    order = depths.round(3).argsort(kind="stable")
    frames, gaps = [frames[at] for at in order], np.diff(depths[order])
    if gaps.min() < _SAME_PLACE_MM:
        return frames, None, "slices share a position, as several times or echoes do; those follow their InstanceNumber"
    uneven = np.ptp(gaps) > _UNEVEN * np.median(gaps) + 0.01
    doubt = f"the gaps between slices run from {gaps.min():.4g} to {gaps.max():.4g} mm, so slices may be missing"
    return frames, (positions[order[-1]] - positions[order[0]]) / len(gaps), doubt if uneven else None


def _numbering_doubt(stack: list[Picture]) -> str | None:
    numbers = [picture.number for picture in stack if picture.number is not None]
    if len(stack) > 1 and len(set(numbers)) < len(stack):
        return "slices have neither a position nor an InstanceNumber of their own, so file names gave their order"
    return "InstanceNumber has gaps, so slices may be missing" if len(set(np.diff(numbers))) > 1 else None


def _geometry(frames: list[Frame], step: Array | None) -> dict[str, Any]:
    """The affine takes (slice, row, column) to millimetres in RAS+, as NIfTI's does. DICOM itself counts in LPS+."""
    first, index = frames[0]
    affine = np.eye(4)
    affine[:3, :3] = _directions(first).T * first.spacing
    if step is not None:
        affine[:3, 0] = step
    if len(first.positions) > index:
        affine[:3, 3] = first.positions[index]
    affine[:2] = 0 - affine[:2]
    spacing = np.array([np.linalg.norm(affine[:3, 0]), *first.spacing[1:]])
    if len(frames) == 1:  # a picture's axes are its rows and columns
        return {"affine": affine[:, [1, 2, 0, 3]], "spacing": spacing[1:]}
    return {"affine": affine, "spacing": spacing}


def _item(file: str, path: str, frames: list[Frame], scratch: str) -> Stored:
    dtype = np.result_type(*{picture.dtype for picture, _ in frames})
    shape = (len(frames), *frames[0][0].shape)[len(frames) == 1 :]
    problem = next((picture.problem for picture, _ in frames if picture.problem), None)
    column = cache(partial(_column, frames, shape, dtype, scratch))
    role = "volume" if len(frames) > 1 else "picture"
    return Stored(file, path, shape, dtype, column, problem, role=role, tag=partial(tag, frames[0][0].blob))


def _column(
    frames: list[Frame], shape: tuple[int, ...], dtype: np.dtype[Any], scratch: str, axis: int | None
) -> Column:
    if axis is None:
        return _Whole(frames, shape, dtype)
    if axis == 0 and len(frames) > 1:
        return _Slices(frames, dtype)
    copy = to_scratch(frames[0][0].blob.name, (frame.tobytes() for frame in _decoded(frames, dtype)), scratch)
    return Flat(copy, 0, dtype, shape).column(scratch, axis)


def _decoded(frames: list[Frame], dtype: np.dtype[Any]) -> Iterator[Array]:
    for picture, run in groupby(frames, lambda frame: frame[0]):
        yield from picture.frames([index for _, index in run], dtype)


class _Slices(Column):
    def __init__(self, frames: list[Frame], dtype: np.dtype[Any]) -> None:
        self._frames, self._dtype = frames, dtype

    def __len__(self) -> int:
        return len(self._frames)

    def read(self, indices: Indices) -> Array:
        values = np.empty((len(indices), *self._frames[0][0].shape), self._dtype)
        for at, frame in enumerate(_decoded([self._frames[index] for index in indices.tolist()], self._dtype)):
            values[at] = frame
        return values


class _Whole(Column):
    def __init__(self, frames: list[Frame], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._slices, self._shape = _Slices(frames, dtype), shape

    def __len__(self) -> int:
        return 1

    def read(self, indices: Indices) -> Values:
        return self._slices.read(np.tile(np.arange(len(self._slices)), len(indices))).reshape(-1, *self._shape)
