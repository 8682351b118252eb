"""Batches of square colour pictures, pickled or as binary records, as CIFAR has them."""

import math
import re

import numpy as np

from convert.sources.guess import arrays, splits
from convert.sources.guess.bundles import Bundle, Item, recipe_for
from convert.sources.guess.claims import generalise, literal, loosely, merged
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory, item_path
from convert.sources.recipe import ColumnName, FieldSpec, Raw, Recipe, Rule
from convert.sources.tables.class_lists import read_class_names
from convert.values import words
from convert.values.labels import expect_in_range
from convert.values.names import as_key, join, leaf, parent, stem
from readers.errors import DatasetError
from readers.text import listed

_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_PIXELS = 3 * 32 * 32
_RECORDS = {
    _PIXELS + 1: {"label": "uint8", "image": "uint8 3x32x32"},
    _PIXELS + 2: {"coarse_label": "uint8", "label": "uint8", "image": "uint8 3x32x32"},
}


def paths_of(inventory: Inventory) -> list[str]:
    binary = inventory.paths("binary")
    known = any(_BATCH_NAME.fullmatch(leaf(path)) or _sizes(inventory, path) for path in binary)
    return inventory.paths("pickled", "binary") if known else inventory.paths("pickled")


def _sizes(inventory: Inventory, path: str) -> list[int]:
    return [record for record in _RECORDS if (size := inventory.blob(path).size) and size % record == 0]


def read_batches(inventory: Inventory, trail: Trail) -> Recipe:
    paths = paths_of(inventory) or inventory.paths("binary")
    for path in filter(lambda path: _BATCH_NAME.fullmatch(leaf(path)), inventory.paths("other")):
        raise DatasetError(
            f"{inventory.tree.shown(path)}: {inventory.impostors.get(path, 'it is not a pickle of protocol 2 to 5')}."
        )
    if len(folders := sorted(set(map(parent, paths)))) > 1 and not all(map(words.split_in, folders)):
        raise DatasetError(f"{inventory.tree.name}: has CIFAR files in several folders ({listed(folders)}). Name one.")
    binary = [path for path in paths if inventory.types[path] == "binary"]
    texts = {leaf(path): path for path in inventory.paths("other") if parent(path) == folders[0]}
    raw = _raw(inventory, binary, "coarse_label_names.txt" in texts) if binary else None
    items = {
        path: {
            a.path: Item(item_path(path, a), path, a.path, a)
            for a in inventory.containers([path], raw if path in binary else None)[0].arrays
        }
        for path in paths
    }
    lists = {name: item.path for own in items.values() for name, item in own.items()} | texts
    classes = {
        field: next((lists[n] for n in names if n in lists), None) for field, (_, names) in words.BATCH_LABELS.items()
    }
    found = _bundles(inventory, items, set(classes.values()), trail)
    columns: dict[str, ColumnName | tuple[ColumnName, ...]] = {
        n: i.name for n, i in found[0].arrays.items() if n != i.name or "coarse_label" in found[0].arrays
    }
    used = {item.path for bundle in found for item in bundle.arrays.values()}
    rest = {
        i.path: "" if i.path in classes.values() else "ignore"
        for own in items.values()
        for i in own.values()
        if i.path not in used
    }
    rule = Rule(columns=columns or None, key="{path}:{index}" if any("key" not in b.arrays for b in found) else None)
    recipe = recipe_for(found, [dict.fromkeys(bundle.arrays, 0) for bundle in found], rule, False, rest)
    specs = {"image": _picture(found[0].arrays["image"])}
    specs |= {
        f: FieldSpec(kind="label", classes=own and literal(own).replace("\\:/", ":/"))
        for f, own in classes.items()
        if f in found[0].arrays
    }
    names = _class_names(inventory, classes["label"], items)
    for array in (bundle.arrays["label"].array for bundle in found if names and bundle.arrays["label"].shape[0]):
        expect_in_range(np.min(array.whole()), np.max(array.whole()), names, array.file)
    _warn_of_gaps(paths, names, trail)
    return merged(recipe, Recipe(fields=specs, raw=(raw,) if raw else ()))


def _raw(inventory: Inventory, paths: list[str], has_coarse: bool) -> Raw:
    for path in paths:
        if not _sizes(inventory, path):
            raise DatasetError(
                f"{inventory.tree.shown(path)}: {inventory.blob(path).size:,} bytes is not a whole number of CIFAR-10 records "
                f"({_PIXELS + 1} bytes) or CIFAR-100 records ({_PIXELS + 2}). If it is cut short, download it again; "
                "otherwise state its layout under [[raw]] in a recipe."
            )
    pattern = generalise([loosely(path, "ignore", "file") for path in paths]).ignore
    options = [
        Raw(match=pattern[0] if len(pattern) == 1 else "**/*.bin", record=_RECORDS[size])
        for size in _sizes(inventory, paths[0])
    ]
    # Where both sizes divide the file, read at the wrong one, the labels would be pixels.
    highest = (np.max(inventory.containers(paths[:1], raw)[0].arrays[-2].whole()) for raw in options)
    return options[-1] if has_coarse or len(options) == 1 else options[int(np.argmin(list(highest)))]


def _bundles(
    inventory: Inventory, items: dict[str, dict[str, Item]], lists: set[str | None], trail: Trail
) -> list[Bundle]:
    found, named = [], splits.of_files(list(items))
    sources = {
        "image": ("data", "image"),
        **{f: (*keys, f) for f, (keys, _) in words.BATCH_LABELS.items()},
        "key": ("filenames",),
    }
    for path, own in items.items():
        fields = {field: own[name] for field, names in sources.items() for name in reversed(names) if name in own}
        if "image" not in fields and any(item.path in lists for item in own.values()):
            continue
        _expect_batch(inventory.tree.shown(path), fields, list(own))
        split = named[path] or ("train" if "batch" in path.lower() else None)
        found.append(Bundle(split, as_key(join(parent(path), stem(path))), parent(path), fields))
    if not found:
        raise DatasetError(f"{inventory.tree.name}: has class names but no batches. Name the folder that holds both.")
    for bundle in found:
        if bundle.arrays["image"].shape[1:] != found[0].arrays["image"].shape[1:]:
            raise DatasetError(
                f"{bundle.first.array.file}: its pictures differ in size from {found[0].first.file!r}. Convert them apart."
            )
    return arrays.in_splits(found, trail)


def _expect_batch(where: str, fields: dict[str, Item], keys: list[str]) -> None:
    for item in fields.values():
        item.array.expect_readable()
    if not {"image", "label"} <= fields.keys():
        cause = f"it needs an array `data` and `labels`, but its keys are {listed(keys)}"
    elif uneven := [item.shape[0] for item in fields.values() if item.shape[:1] != fields["image"].shape[:1]]:
        cause = f"it has {fields['image'].shape[0]:,} pictures but {uneven[0]:,} labels or file names"
    elif fields["image"].array.dtype != np.uint8 or _picture(fields["image"]) == FieldSpec():
        cause = f"its data is {fields['image'].array.describe()}, not uint8 rows of square RGB pictures"
    elif fields["label"].array.dtype.kind not in "iu":
        cause = "its labels are not integers"
    else:
        return
    raise DatasetError(f"{where}: is not a CIFAR batch: {cause}. Download it again, or read it with a recipe.")


def _picture(item: Item) -> FieldSpec:
    side = math.isqrt(math.prod(item.shape[1:]) // 3)
    if side and item.shape[1:] in ((3 * side * side,), (3, side, side)):
        return FieldSpec(shape=(3, side, side) if len(item.shape) == 2 else None, axes=(1, 2, 0))
    return FieldSpec(kind="image") if side and item.shape[1:] == (side, side, 3) else FieldSpec()


def _class_names(inventory: Inventory, path: str | None, items: dict[str, dict[str, Item]]) -> list[str]:
    held = next((item.array.items() for own in items.values() for item in own.values() if item.path == path), None)
    return held or (list(read_class_names(inventory.blob(path), inventory.encoding)) if path else [])


def _warn_of_gaps(paths: list[str], names: list[str], trail: Trail) -> None:
    numbers = {int(match[1]) for path in paths if (match := re.search(r"data_batch_(\d{1,4})(\.bin)?$", path))}
    # The official set has five, though someone's own pictures in this layout may have fewer.
    last = max(*numbers, 5 if names[:2] == ["airplane", "automobile"] else 0) if numbers else 0
    if len(paths) > 1 and (missing := [f"data_batch_{n}" for n in range(1, last + 1) if n not in numbers]):
        trail.warn(f"the training set is incomplete: it lacks {listed(missing)}")
