"""Whether a bundle is a stack of samples or one sample, and which of its arrays are per-sample."""

import re
from collections import defaultdict

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess.bundles import Axes, Bundle, Item
from convert.sources.guess.trail import NoReadingError, Trail, Weight
from convert.values import words
from convert.values.names import leaf
from readers.errors import DatasetError
from readers.text import listed

AS_CLASSES = "--sample-axis 0 --label-regex '(.+):'"
MATLAB_HDF5 = "matlab 7.3"
_CHANNELS = (1, 3, 4)


def _has_mask(bundle: Bundle, rank: int) -> bool:
    """Whether it has a picture, and beside it a mask of the same size with `rank` dimensions."""
    named = [item.shape for name, item in bundle.arrays.items() if words.is_mask(name)]
    masks = [shape for shape in named if len(shape) == rank and min(shape) > 1]
    others = [item.shape for name, item in bundle.arrays.items() if not words.is_mask(name)]
    return any(mask in (shape, shape[:-1], shape[1:]) for mask in masks for shape in others)


def is_labelled_cube(bundle: Bundle) -> bool:
    """Whether it is one scene in many bands, with a map of its classes. MATLAB is where such scenes are kept."""
    shapes = {words.has(name, words.MASKS): item.shape for name, item in bundle.arrays.items()}
    if len(shapes) != 2 or len(bundle.arrays) != 2 or not bundle.first.file.endswith(".mat"):
        return False
    return len(shapes[False]) == 3 and shapes[False][:2] == shapes[True] and min(shapes[True]) > max(_CHANNELS)


def _main(bundle: Bundle) -> tuple[str, Item]:
    def merit(name: str) -> tuple[bool, bool, bool, int]:
        item = bundle.arrays[name]
        return bool(item.shape), not words.is_statistic(name), not words.is_mask(name), item.array.size

    name = max(bundle.arrays, key=merit)
    return name, bundle.arrays[name]


def _labels_last_axis(bundle: Bundle, main: Item) -> bool:
    """Whether it has one label for each place along the last axis, and so not for each row."""
    if len(main.shape) < 2 or main.shape[-1] in (1, main.shape[0]):
        return False
    length = main.shape[-1]
    labels = [item.shape for name, item in bundle.arrays.items() if words.is_label(name) and item is not main]
    fitting = {(length,), (length, 1), (1, length)}.intersection(labels)
    return bool(fitting) and not any(shape[:1] == main.shape[:1] != (1,) for shape in labels)


def choose(bundles: list[Bundle], several: bool, writer: str, trail: Trail) -> int | None:
    """The sample axis, or None if each bundle is one sample. `several` means that some split has several bundles."""
    bundle = bundles[0]
    name, main = _main(bundle)
    if not main.shape or is_labelled_cube(bundle):
        return None
    plural = _is_plural(bundle, several)
    if _has_mask(bundle, 2):
        if not plural and (several or words.is_image(name)):
            return None
    elif (axis := _evident_axis(bundle, several, writer, trail)) is not None:
        if axis == -1:
            trail.because("the samples lie along the last axis, as MATLAB stores them")
        return axis
    return _of_several(bundles, plural, trail) if several else 0


def _evident_axis(bundle: Bundle, several: bool, writer: str, trail: Trail) -> int | None:
    """A value for each row shows that the rows are samples, and likewise for the last axis."""
    main = _main(bundle)[1]
    rows, is_matlab = main.shape[0], writer in ("matlab", MATLAB_HDF5)
    beside = {item.shape for name, item in bundle.arrays.items() if item is not main and not words.is_statistic(name)}
    # MATLAB has no flat arrays, so a list may as well lie as one row.
    if beside & {(rows,), (rows, 1)} or (is_matlab and (1, rows) in beside):
        return _labelled_matlab(main, several, trail) if is_matlab else 0
    if (not several or len(main.shape) == 4) and _labels_last_axis(bundle, main):
        return -1
    return _unlabelled_matlab(main, writer, trail) if is_matlab and not several else None


def _labelled_matlab(main: Item, several: bool, trail: Trail) -> int | None:
    if several and main.shape[0] == 1:
        return None
    return _either_end(main, trail) if len(main.shape) > 2 and main.shape[0] == main.shape[-1] else 0


def _unlabelled_matlab(main: Item, writer: str, trail: Trail) -> int | None:
    if len(main.shape) > 2:
        return -1 if min(*main.shape[:2], main.shape[-1]) > max(_CHANNELS) else None
    if writer == MATLAB_HDF5 and len(main.shape) == 2 and main.shape[1] > 1:  # as release 1.0.0 read it
        text = f"{main.array.file}: the samples of {main.array.describe()} could be its columns or its rows"
        return 0 if trail.choose(Weight.WARN, text, "each column is a sample", "each row is a sample") else -1
    return None


def _either_end(main: Item, trail: Trail) -> int:
    """Where the labels fit both the first axis and the last."""
    if len(main.shape) == 4 and (main.shape[2] in _CHANNELS) != (main.shape[3] in _CHANNELS):
        return -1 if main.shape[2] in _CHANNELS else 0
    text = f"{main.array.file}: the samples of {main.array.describe()} could lie along either end"
    answers = "they lie along the last axis (--sample-axis -1)", "they lie along the first (--sample-axis 0)"
    return 0 if trail.choose(Weight.ASK, text, *answers) else -1


def _is_picture(name: str, item: Item) -> bool:
    return (len(item.shape) == 3 and item.shape[2] in _CHANNELS) or (len(item.shape) == 2 and words.is_image(name))


def could_be_stack(item: Item) -> bool:
    """Whether its shape is as likely that of several samples as of one."""
    is_square = len(item.shape) == 2 and item.shape[0] == item.shape[1]
    return len(item.shape) in (2, 3) and not is_square and not _is_picture("", item)


def _is_plural(bundle: Bundle, several: bool) -> bool:
    """A plural tells of a stack, unless it names the folder that holds the array, as in `images/001`."""
    name, main = _main(bundle)
    # A stack of pictures would have one more dimension, whatever they are called.
    masked = several and not words.has(bundle.key, words.PARTS) and _has_mask(bundle, 2)
    if words.is_image(name) and _is_picture(name, main) and (len(main.shape) == 3 or masked):
        return False
    in_folder = several and name in main.name.split("/")[:-1]
    return not in_folder and any(map(words.is_plural, words.of(name)))


def _has_one_label(bundle: Bundle, main: Item) -> bool:
    labels = [item for own, item in bundle.arrays.items() if words.is_label(own) and item is not main]
    return any(set(item.shape) <= {1} for item in labels) or any(map(words.is_label, bundle.attributes))


def _of_several(bundles: list[Bundle], plural: bool, trail: Trail) -> int | None:
    bundle = bundles[0]
    name, main = _main(bundle)
    if _has_one_label(bundle, main) or (_is_picture(name, main) and not plural):
        return None
    shapes = {_main(other)[1].shape for other in bundles}
    same_rest = len({shape[1:] for shape in shapes}) == 1
    if words.has(bundle.key, words.PARTS) or (same_rest and _are_stacks(bundles, len(shapes) > 1)):
        return 0
    if same_rest and plural:
        return _of_plural(bundle, shapes, trail)
    return _asked(bundles, shapes, trail)


def _of_plural(bundle: Bundle, shapes: set[tuple[int, ...]], trail: Trail) -> int | None:
    """A plural tells of a stack, but stacks are seldom all square, and with a square mask are pictures."""
    main = _main(bundle)[1]
    if len(shapes) > 1 or main.shape[1:2] != main.shape[:1]:
        return 0
    if _has_mask(bundle, 2):
        return None
    if len(main.shape) > 2:
        return 0
    text = f"{main.array.file}: {main.array.describe()} is named as a stack is, but is square, as one sample would be"
    return None if trail.choose(Weight.WARN, text, "each row is a sample", "each array is one sample") else 0


def _asked(bundles: list[Bundle], shapes: set[tuple[int, ...]], trail: Trail) -> int | None:
    """`shapes` are those of the bundles' main arrays."""
    bundle, main = bundles[0], _main(bundles[0])[1]
    square = shapes == {(main.shape[0], main.shape[0])}
    unstackable = len({shape[1:] for shape in shapes}) > 1
    named_as_file = main.name.lower().endswith(PICTURE_SUFFIXES)
    clear = (
        square or unstackable or named_as_file or _has_mask(bundle, 3) or len({other.folder for other in bundles}) > 1
    )
    answers = {None: "one sample each (--sample-axis none)", 0: "stacks of samples (--sample-axis 0)"}
    if _labels_last_axis(bundle, main):
        answers[-1] = "stacks along the last axis (--sample-axis -1)"
    text = f"{main.array.file}: {main.array.describe()} could be one sample or a stack of {main.shape[0]}"
    axis = list(answers)[trail.choose(Weight.OFFER if clear else Weight.ASK, text, *answers.values())]
    if axis is None and len(main.shape) > 2:
        trail.because("each volume is one sample; --sample-axis 0 would cut them into slices")
    return axis


def _are_stacks(bundles: list[Bundle], uneven: bool) -> bool:
    bundle, main = bundles[0], _main(bundles[0])[1]
    # Bytes under names such as `cat` and `dog`, which differ only in how many rows they have.
    by_class = (
        uneven and main.array.dtype == "uint8" and all(words.could_be_class(leaf(other.key)) for other in bundles)
    )
    if len(bundle.arrays) == 1:
        return by_class or len(main.shape) == 4
    return len(main.shape) == 1 or (len(main.shape) == 4 and not _has_mask(bundle, 3))


def _axis_in(item: Item, axis: int, main: Item) -> int | None:
    """`axis` counts in the main array. A label beside it may have fewer dimensions, or lie as one row."""
    place, length = axis % len(main.shape), main.shape[axis]
    if axis == -1 and item.shape[-1:] == (length,):
        return axis
    if item.shape[place : place + 1] == (length,):
        return place
    fitting = [at for at, size in enumerate(item.shape) if size == length]
    is_vector = sum(size != 1 for size in item.shape) == 1
    return fitting[-1] if fitting and (is_vector or (place and len(fitting) == 1)) else None


def per_sample(bundle: Bundle, axis: int | None, picked: bool) -> Axes:
    """The bundle's fields, each with its own sample axis."""
    if axis is None:
        return dict.fromkeys(bundle.arrays)
    main = _main(bundle)[1]
    if not -len(main.shape) <= axis < len(main.shape):
        raise DatasetError(f"{main.array.file}: --sample-axis {axis} is beyond {main.array.describe()}.")
    axes = {name: _axis_in(item, axis, main) for name, item in bundle.arrays.items()}
    fields: Axes = {name: at for name, at in axes.items() if at is not None}
    length, size = main.shape[axis], sum(bundle.arrays[name].array.size for name in fields)
    for name, item in bundle.arrays.items():
        if name not in fields and (picked or _is_meant(name, item, length, size)):
            item.array.expect_readable()
            raise NoReadingError(_uneven(bundle, main))
    return fields


def _is_meant(name: str, item: Item, length: int, size: int) -> bool:
    """Whether an array of another length is too large, or too near the others, to describe them."""
    if words.is_statistic(name):
        return False
    if item.array.problem or not item.shape:
        return bool(item.array.problem)
    near = length > 10 and abs(item.shape[0] - length) <= length / 10
    return near or words.is_mask(name) or words.is_data(name) or 10 * item.array.size > size


def are_alike(bundle: Bundle) -> bool:
    """Whether its arrays could each be the samples of one class."""
    forms = {(item.row_shape, item.array.dtype) for item in bundle.arrays.values()}
    named = all(words.could_be_class(name) and "/" not in name for name in bundle.arrays)
    return len(bundle.arrays) > 1 and named and len(forms) == 1 and bool(forms.pop()[0])


def _uneven(bundle: Bundle, main: Item) -> str:
    by_length = defaultdict(list)
    for name, item in bundle.arrays.items():
        by_length[item.shape[:1]].append(name)
    plain = [name for name in by_length[main.shape[:1]] if re.fullmatch(r"[\w/-]+", name)]
    flags = " ".join(f"--field {re.sub(r'[^A-Za-z0-9_]+', '_', name)}={name}" for name in plain[:3])
    described = listed([item.array.describe() for item in bundle.arrays.values()], 12).replace("'", "")
    advice = [f"{main.array.file}: its arrays differ in length: {described}."]
    if len({item.shape[-1:] for item in bundle.arrays.values()}) == 1 or _labels_last_axis(bundle, main):
        advice.append("If the samples lie along the last axis, pass --sample-axis -1.")
    if are_alike(bundle):
        advice.append(f"If each holds one class, pass {AS_CLASSES}.")
    return " ".join([*advice, f"Pick those that belong together, as in {flags or '--field NAME=ARRAY'}."])
