"""What the columns of LMDB files, TFRecords and tables of pixels conventionally are."""

import math

import numpy as np

from convert.sources.guess import classes, splits
from convert.sources.guess.bundles import Bundle, Records
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.recipe import FieldSpec
from convert.values import words
from convert.values.columns import read_all
from convert.values.names import leaf, parent
from readers.errors import DatasetError
from readers.text import listed


def of_lmdb(inventory: Inventory, found: list[Bundle], trail: Trail) -> Records:
    found = list(map(_paired_or_not, found))
    if all(bundle.attributes.get("layout") == "plain" for bundle in found):
        _expect_other_pictures(inventory, found)
    counts = set(filter(None, map(_datum_channels, found)))
    text = "Caffe keeps pixels as BGR, but not always"
    if len(counts) != 1 or trail.choose(Weight.OFFER, text, "they are BGR", "they are RGB"):
        return Records(found)
    trail.because("the pixels of Caffe Datums were turned from BGR to RGB; inspect offers the reading that keeps them")
    return Records(found, fields={"image": FieldSpec(channels=(2, 1, 0, 3)[: counts.pop()])})


def _datum_channels(bundle: Bundle) -> int | None:
    """Of Datums that hold pixels in colour."""
    field = bundle.arrays["image"].array.field if bundle.attributes.get("layout") == "datum" else None
    return field.shape[2] if field and field.kind == "image" and len(field.shape) == 3 else None


def _paired_or_not(bundle: Bundle) -> Bundle:
    """`cat-1` and `dog-1` are two samples, where `image-1` and `mask-1` are one. The container lists both ways."""
    singly = {name: leaf(name) for name in bundle.arrays if parent(name)}
    paired = bundle.arrays.keys() - singly
    if singly and all(map(words.could_be_class, paired)):
        return bundle.without(paired).renamed(singly)
    return bundle.without(singly)


def _expect_other_pictures(inventory: Inventory, found: list[Bundle]) -> None:
    """Several files of bare pictures in one split may be classes, or versions of the same pictures."""
    seen: dict[object, str] = {}
    for bundle, name in zip(found, classes.distinctive([leaf(bundle.key) for bundle in found]), strict=True):
        keys, path = bundle.arrays["key"].array.column(0), bundle.first.file
        first, last = keys.read(np.array([0, len(keys) - 1]))
        other = seen.setdefault((bundle.split, len(keys), first, last), path)
        # Records that are merely numbered share their keys by chance.
        by_chance = (words.could_be_class(name) and first.isdigit()) or words.has(path, words.PARTS)
        if other != path and not by_chance:
            raise DatasetError(
                f"{inventory.tree.name}: {other!r} and {path!r} have the same keys, so they may be versions of the "
                "same pictures. Convert them apart, or name each as SPLIT=PATH."
            )


def of_tfrecords(inventory: Inventory, found: list[Bundle], trail: Trail) -> Records:
    """`image/encoded` and `image/class/label` are the image and the label."""
    fields = {name: item.array.field for name, item in found[0].arrays.items() if item.array.field}
    pictures = [name for name, field in fields.items() if field.encoding and not words.is_mask(name)]
    labels = [name for name, field in fields.items() if leaf(name) == "label" and field.dtype and not field.shape]
    names = {}
    for name, candidates in (("image", pictures), ("label", labels)):
        if len(candidates) == 1 and name not in fields:
            names[candidates[0]] = name
    return Records([bundle.renamed(names) for bundle in found])


def of_pixel_tables(inventory: Inventory, found: list[Bundle], trail: Trail) -> Records:
    names, split_names = {"pixels": "image"}, {}
    for name in found[0].without(names).arrays:
        if own := splits.of_column(name, _texts(found, name)):
            names[name] = "split"
            split_names = {cell: split for cell, split in own.items() if cell != split}
    rest = found[0].without(names).arrays
    labels = list(filter(words.is_label_column, rest)) or [name for name in rest if name.startswith("column_")]
    specs, size = {}, found[0].arrays["pixels"].shape[1]
    if len(labels) == 1:
        names[labels[0]] = "label"
        specs = _flawed_ids(found, labels[0], trail)
    if shape := _square(size):
        trail.because(f"each row's {size:,} numbers are a picture of {' x '.join(map(str, shape))}")
        specs["image"] = FieldSpec(shape=shape)
    return Records([bundle.renamed(names) for bundle in found], map={"split": split_names}, fields=specs)


def _flawed_ids(found: list[Bundle], name: str, trail: Trail) -> dict[str, FieldSpec]:
    """Among class ids, a blank makes a bad sample rather than a column of floats, and a stray word gets a warning."""
    arrays = [bundle.arrays[name].array for bundle in found if name in bundle.arrays]
    cells = [cell for array in arrays for cell in array.items()]
    if all(array.dtype.kind in "iuf" for array in arrays):
        are_ids = all(float(cell).is_integer() for cell in cells if math.isfinite(cell))
        return {"label": FieldSpec(kind="label")} if are_ids and any(map(math.isfinite, cells)) else {}
    strays = [str(cell) for cell in cells if not str(cell).isdecimal()]
    if 0 < 2 * len(strays) < len(cells):
        trail.warn(
            f"the column {name!r} holds class ids but for {listed(sorted(set(strays)))}, so all are taken as words"
        )
    return {}


def _texts(found: list[Bundle], name: str) -> set[str]:
    """The distinct cells of a column of text."""
    arrays = [bundle.arrays[name].array for bundle in found if name in bundle.arrays]
    return {str(cell) for array in arrays if array.dtype.kind in "OU" for cell in read_all(array.column(0))}


def _square(size: int) -> tuple[int, ...] | None:
    """The shape of a square picture of so many values, grey or else in colour."""
    grey, colour = math.isqrt(size), math.isqrt(size // 3)
    return next((shape for shape in ((grey, grey), (colour, colour, 3)) if math.prod(shape) == size), None)
