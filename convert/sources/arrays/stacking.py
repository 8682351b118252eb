"""Whether a unit is a stack of samples or one sample, and which of its arrays are per-sample."""

import re
from collections import defaultdict

from convert.options import Options
from convert.sources.arrays import roles
from convert.sources.arrays.regrouping import AS_CLASSES, are_alike
from convert.sources.arrays.units import Parts, Unit
from convert.sources.containers.stored import Stored
from convert.values import words as naming
from readers.errors import DatasetError
from readers.text import listed


def _has_mask(unit: Unit, rank: int) -> bool:
    """Whether it has a picture, and beside it a mask of the same size with `rank` dimensions."""
    masks = [
        a.shape for name, a in unit.arrays.items() if roles.is_mask(name) and len(a.shape) == rank and min(a.shape) > 1
    ]
    others = [array.shape for name, array in unit.arrays.items() if not roles.is_mask(name)]
    return any(mask in (shape, shape[:-1], shape[1:]) for mask in masks for shape in others)


def _main(unit: Unit) -> tuple[str, Stored]:
    def merit(name: str) -> tuple[bool, bool, bool, int]:
        array = unit.arrays[name]
        return bool(array.shape), not roles.is_statistic(name), not roles.is_mask(name), array.size

    name = max(unit.arrays, key=merit)
    return name, unit.arrays[name]


def _labels_last_axis(unit: Unit, main: Stored) -> bool:
    """Whether it has one label for each place along the last axis, and so not for each row."""
    if len(main.shape) < 2 or main.shape[-1] in (1, main.shape[0]):
        return False
    length = main.shape[-1]
    vectors = ((length,), (length, 1), (1, length))
    labels = [a for name, a in unit.arrays.items() if naming.is_label(name) and a is not main]
    return any(a.shape in vectors for a in labels) and not any(a.shape[:1] == main.shape[:1] != (1,) for a in labels)


def choose_axis(units: list[Unit], several: bool, options: Options, notes: list[str]) -> int | None:
    """The sample axis, or None if each unit is one sample. `several` means that some split has several units."""
    if options.sample_axis is not None:
        return None if options.sample_axis == "none" else int(options.sample_axis)
    unit = units[0]
    name, main = _main(unit)
    rank, shapes = len(main.shape), {_main(other)[1].shape for other in units}
    # A plural tells of a stack, unless it names the folder that holds the array, as in `images/001`.
    in_folder = several and name in main.path.split("/")[:-1]
    plural = not in_folder and any(word.endswith("s") for word in naming.words(name))
    in_parts = roles.is_part(unit.key)
    is_picture = (rank == 3 and main.shape[2] in (1, 3, 4)) or (rank == 2 and naming.is_image(name))
    # A label for each row shows that the rows are samples.
    beside = [(n, a.shape) for n, a in unit.arrays.items() if a is not main and not roles.is_statistic(n)]
    if rank and any(shape in ((main.shape[0],), (main.shape[0], 1)) for _, shape in beside) and not _has_mask(unit, 2):
        return 0
    if (not several or rank == 4) and not _has_mask(unit, 2) and _labels_last_axis(unit, main):
        notes.append("took the samples along the last axis, as MATLAB stores them")
        return -1
    # A stack of pictures would have one more dimension, whatever they are called.
    if naming.is_image(name) and is_picture and (rank == 3 or (several and not in_parts and _has_mask(unit, 2))):
        plural = False
    if _has_mask(unit, 2) and not plural and (several or naming.is_image(name)):
        return None
    if not several:
        return 0 if rank else None
    one_label = any(naming.is_label(n) and shape in ((), (1,)) for n, shape in beside) or any(
        map(naming.is_label, unit.attributes)
    )
    if not rank or (is_picture and not plural) or one_label:
        return None
    same_rest = len({shape[1:] for shape in shapes}) == 1
    # Bytes under names such as `cat` and `dog`, which differ only in how many rows they have.
    by_class = main.dtype == "uint8" and all(roles.could_be_class(other.key.rpartition("/")[2]) for other in units)
    if by_class and same_rest and len(shapes) > 1 and len(unit.arrays) == 1:
        return 0
    if in_parts or (
        same_rest and (plural or (rank == 4 and not _has_mask(unit, 3)) or (rank == 1 and len(unit.arrays) > 1))
    ):
        return 0
    if _has_mask(unit, 3) or not same_rest or len({other.folder for other in units}) > 1:
        if rank > 2:
            notes.append("took each volume for one sample; --sample-axis 0 would cut them into slices")
        return None
    raise DatasetError(
        f"{main.file}: {main.describe()} could be one sample or a stack of {main.shape[0]}. "
        "Pass --sample-axis none for one sample each, or --sample-axis 0 for stacks"
        + (" (--sample-axis -1 for stacks along the last axis)." if _labels_last_axis(unit, main) else ".")
    )


def axis_in(array: Stored, axis: int | None, main: Stored) -> int | None:
    """`axis` counts in the main array. A label beside it may have fewer dimensions, or lie as one row."""
    if axis is None:
        return None
    if not -len(main.shape) <= axis < len(main.shape):
        raise DatasetError(f"{main.file}: --sample-axis {axis} is beyond {main.describe()}.")
    axis %= len(main.shape)
    length = main.shape[axis]
    if array.shape[axis : axis + 1] == (length,):
        return axis
    fitting = [at for at, size in enumerate(array.shape) if size == length]
    is_vector = sum(size != 1 for size in array.shape) == 1
    return fitting[-1] if fitting and (is_vector or (axis and len(fitting) == 1)) else None


def per_sample(unit: Unit, axis: int | None, picked: bool) -> Parts:
    """The unit's fields, each with its own sample axis. Raises where it is not clear which arrays they are."""
    if axis is None:
        return {name: (array, None) for name, array in unit.arrays.items()}
    main = _main(unit)[1]
    axes = {name: axis_in(array, axis, main) for name, array in unit.arrays.items()}
    fields: Parts = {name: (unit.arrays[name], at) for name, at in axes.items() if at is not None}
    length, size = main.shape[axis], sum(array.size for array, _ in fields.values())
    for name, array in unit.arrays.items():
        summary = roles.is_statistic(name)
        if name in fields or (not picked and (summary or (not array.shape and not array.problem))):
            continue
        array.expect_readable()
        meant = (
            roles.is_mask(name) or naming.is_data(name) or (length > 10 and abs(array.shape[0] - length) <= length / 10)
        )
        if picked or meant or 10 * array.size > size:
            raise _ambiguous(unit, main)
    return fields


def _ambiguous(unit: Unit, main: Stored) -> DatasetError:
    by_length = defaultdict(list)
    for name, array in unit.arrays.items():
        by_length[array.shape[:1]].append(name)
    flags = " ".join(f"--field {re.sub(r'[^A-Za-z0-9_]+', '_', name)}={name}" for name in by_length[main.shape[:1]][:3])
    described = listed([array.describe() for array in unit.arrays.values()], 12).replace("'", "")
    last = len({array.shape[-1:] for array in unit.arrays.values()}) == 1 or _labels_last_axis(unit, main)
    return DatasetError(
        f"{main.file}: its arrays differ in length: {described}. "
        + ("If the samples lie along the last axis, pass --sample-axis -1. " if last else "")
        + (f"If each holds one class, pass {AS_CLASSES}. " if are_alike(unit) else "")
        + f"Pick those that belong together, as in {flags}."
    )
