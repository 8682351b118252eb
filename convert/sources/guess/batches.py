"""Batches of square colour pictures, pickled or as binary records, as CIFAR has them."""

import math
import re

import numpy as np

from convert.sources.guess import regrouping, splits
from convert.sources.guess.bundles import Bundle, Item, all_items, items_of, key_of
from convert.sources.guess.claims import ignoring, literal, merged
from convert.sources.guess.spelling import recipe_for
from convert.sources.guess.trail import Trail
from convert.sources.inventory import Inventory
from convert.sources.patterns import INSIDE
from convert.sources.recipe import FieldSpec, Raw, Recipe, Rule
from convert.values import words
from convert.values.labels import expect_in_range
from convert.values.names import leaf, parent
from readers.errors import DatasetError
from readers.text import listed

_BATCH_NAME = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_PIXELS = 3 * 32 * 32
_RECORDS = {
    _PIXELS + 1: {"label": "uint8", "image": "uint8 3x32x32"},
    _PIXELS + 2: {"coarse_label": "uint8", "label": "uint8", "image": "uint8 3x32x32"},
}
# For each field, what a batch may call it, best first.
_SOURCES = {
    "image": ("data", "image"),
    **{field: (*keys, field) for field, (keys, _) in words.BATCH_LABELS.items()},
    "key": ("filenames",),
}
# By file, and then by name.
_Items = dict[str, dict[str, Item]]


def paths_of(inventory: Inventory) -> list[str]:
    binary = inventory.paths("binary")
    known = any(_BATCH_NAME.fullmatch(leaf(path)) or _sizes(inventory, path) for path in binary)
    return inventory.paths("pickled", "binary") if known else inventory.paths("pickled")


def _sizes(inventory: Inventory, path: str) -> list[int]:
    return [record for record in _RECORDS if (size := inventory.blob(path).size) and size % record == 0]


def are_batches(inventory: Inventory) -> bool:
    """Pickled dicts of any other form are arrays like all others."""
    paths = paths_of(inventory)
    if not paths or any(inventory.types[path] == "binary" or _BATCH_NAME.fullmatch(leaf(path)) for path in paths):
        return True
    for path, container in zip(paths, inventory.containers(paths), strict=True):
        items = items_of(path, container)
        fields = _fields(items)
        if len(paths) == 1 and items and all(map(words.is_class_names, items)):
            return True
        if "label" in fields and "image" in fields and fields["image"].name == "data" and _picture(fields["image"]):
            return True
    return False


def read_batches(inventory: Inventory, trail: Trail) -> Recipe:
    paths = paths_of(inventory) or inventory.paths("binary")
    _expect_one_set(inventory, paths)
    folder = min(map(parent, paths))
    texts = {leaf(path): path for path in inventory.paths("other") if parent(path) == folder}
    items, raw = _opened(inventory, paths, "coarse_label_names.txt" in texts)
    lists = _class_lists(items, texts)
    found = _bundles(inventory, items, set(lists.values()), trail)
    names = _class_names(inventory, lists.get("label"), items)
    for bundle in found:
        if names and (labels := bundle.arrays["label"].array).size:
            expect_in_range(np.min(labels.whole()), np.max(labels.whole()), names, labels.file)
    _warn_of_gaps(paths, names, trail)
    return merged(_recipe(found, items, lists), Recipe(raw=raw))


def _expect_one_set(inventory: Inventory, paths: list[str]) -> None:
    for path in inventory.paths("other"):
        if _BATCH_NAME.fullmatch(leaf(path)):
            cause = inventory.impostors.get(path, "it is not a pickle of protocol 2 to 5")
            raise DatasetError(f"{inventory.tree.shown(path)}: {cause}.")
    folders = sorted(set(map(parent, paths)))
    if len(folders) > 1 and not all(map(words.split_in, folders)):
        raise DatasetError(f"{inventory.tree.name}: has CIFAR files in several folders ({listed(folders)}). Name one.")


def _opened(inventory: Inventory, paths: list[str], has_coarse: bool) -> tuple[_Items, tuple[Raw, ...]]:
    binary = [path for path in paths if inventory.types[path] == "binary"]
    raw = _raw(inventory, binary, has_coarse) if binary else None
    items = {path: items_of(path, inventory.containers([path], raw if path in binary else None)[0]) for path in paths}
    return items, (raw,) if raw else ()


def _class_lists(items: _Items, texts: dict[str, str]) -> dict[str, str]:
    """For each label, the path of the array or text file that names its classes."""
    known = {name: item.path for own in items.values() for name, item in own.items()} | texts
    found: dict[str, str] = {}
    for field, (_, names) in words.BATCH_LABELS.items():
        for name in filter(known.__contains__, names):
            found.setdefault(field, known[name])
    return found


def _recipe(found: list[Bundle], items: _Items, lists: dict[str, str]) -> Recipe:
    fields, used = found[0].arrays, {item.path for item in all_items(found)}
    # `columns` also puts the fields in order, where a record has its labels first.
    columns = {name: item.name for name, item in fields.items() if name != item.name or "coarse_label" in fields}
    keyless = any("key" not in bundle.arrays for bundle in found)
    rule = Rule(columns={**columns} or None, key="{path}:{index}" if keyless else None)
    unused = [item.path for own in items.values() for item in own.values() if item.path not in used]
    rest = {path: "" if path in lists.values() else "ignore" for path in unused}
    recipe = recipe_for(found, [dict.fromkeys(bundle.arrays, 0) for bundle in found], rule, rest)
    return merged(recipe, Recipe(fields=_specs(fields, lists)))


def _specs(fields: dict[str, Item], lists: dict[str, str]) -> dict[str, FieldSpec]:
    specs = {"image": _picture(fields["image"]) or FieldSpec()}
    for name in filter(fields.__contains__, words.BATCH_LABELS):
        pattern = INSIDE.join(map(literal, lists.get(name, "").split(INSIDE)))
        specs[name] = FieldSpec(kind="label", classes=pattern or None)
    return specs


def _raw(inventory: Inventory, paths: list[str], has_coarse: bool) -> Raw:
    for path in paths:
        if not _sizes(inventory, path):
            raise DatasetError(
                f"{inventory.tree.shown(path)}: {inventory.blob(path).size:,} bytes is not a whole number of CIFAR-10 "
                f"records ({_PIXELS + 1} bytes) or CIFAR-100 records ({_PIXELS + 2}). If it is cut short, download it "
                "again; otherwise state its layout under [[raw]] in a recipe."
            )
    patterns = ignoring(paths, ()).ignore
    match = patterns[0] if len(patterns) == 1 else "**/*.bin"
    options = [Raw(match=match, record=_RECORDS[size]) for size in _sizes(inventory, paths[0])]
    if has_coarse or len(options) == 1:
        return options[-1]
    # Where both sizes divide the file, read at the wrong one, the labels would be pixels.
    return min(options, key=lambda raw: np.max(inventory.containers(paths[:1], raw)[0].arrays[-2].whole()))


def _fields(items: dict[str, Item]) -> dict[str, Item]:
    fields: dict[str, Item] = {}
    for field, names in _SOURCES.items():
        for name in filter(items.__contains__, names):
            fields.setdefault(field, items[name])
    return fields


def _bundles(inventory: Inventory, items: _Items, lists: set[str], trail: Trail) -> list[Bundle]:
    found, named = list[Bundle](), splits.of_files(list(items))
    for path, own in items.items():
        fields, where = _fields(own), inventory.tree.shown(path)
        if "image" not in fields and any(item.path in lists for item in own.values()):
            continue
        _expect_batch(where, fields, list(own))
        if found and fields["image"].shape[1:] != found[0].first.shape[1:]:
            raise DatasetError(
                f"{where}: its pictures differ in size from {found[0].first.file!r}. Convert them apart."
            )
        split = named[path] or ("train" if "batch" in path.lower() else None)
        found.append(Bundle(split, key_of(path), parent(path), fields))
    if not found:
        raise DatasetError(f"{inventory.tree.name}: has class names but no batches. Name the folder that holds both.")
    return regrouping.in_splits(found, trail)


def _expect_batch(where: str, fields: dict[str, Item], keys: list[str]) -> None:
    for item in fields.values():
        item.array.expect_readable()
    if not {"image", "label"} <= fields.keys():
        cause = f"it needs a dict with the arrays `data` and `labels`, but its keys are: {listed(keys) or 'none'}"
    elif not _picture(fields["image"]):
        cause = f"its data is {fields['image'].array.describe()}, not uint8 rows of square RGB pictures"
    elif uneven := [
        math.prod(item.shape[:1]) for item in fields.values() if item.shape[:1] != fields["image"].shape[:1]
    ]:
        cause = f"it has {fields['image'].shape[0]:,} pictures but {uneven[0]:,} labels or file names"
    elif fields["label"].array.dtype.kind not in "iu":
        cause = "its labels are not integers"
    else:
        return
    raise DatasetError(f"{where}: is not a CIFAR batch: {cause}. Download it again, or read it with a recipe.")


def _picture(item: Item) -> FieldSpec | None:
    """How its rows become square colour pictures, if they can."""
    side = math.isqrt(math.prod(item.shape[1:]) // 3)
    forms = {
        (3 * side * side,): FieldSpec(shape=(3, side, side), axes=(1, 2, 0)),
        (side, side, 3): FieldSpec(kind="image"),
        (3, side, side): FieldSpec(axes=(1, 2, 0)),
    }
    return forms.get(item.shape[1:]) if side and item.array.dtype == np.uint8 else None


def _class_names(inventory: Inventory, path: str | None, items: _Items) -> list[str]:
    if path is None:
        return []
    held = {item.path: item.array for own in items.values() for item in own.values()}
    if path in held:
        return held[path].items()
    from convert.sources.tables.class_lists import read_class_names  # slow to load, and CIFAR does without

    return list(read_class_names(inventory.blob(path), inventory.encoding))


def _warn_of_gaps(paths: list[str], names: list[str], trail: Trail) -> None:
    numbers = {int(match[1]) for path in paths if (match := re.search(r"data_batch_(\d{1,4})(\.bin)?$", path))}
    if not numbers or len(paths) == 1:
        return
    # The official set has five, though someone's own pictures in this layout may have fewer.
    last = max(*numbers, 5 if names[:2] == ["airplane", "automobile"] else 0)
    if missing := [f"data_batch_{number}" for number in range(1, last + 1) if number not in numbers]:
        trail.warn(f"the training set is incomplete: it lacks {listed(missing)}")
