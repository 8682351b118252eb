"""The whole guess for a source: its samples, the tables that go with them, and what to ignore.

Each kind of source has its guess imported only when it is met, since all of them take a tenth of a second to load.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace as edited

from convert.sources.build import Gathered, gather
from convert.sources.build.items import Share
from convert.sources.guess.claims import generalise, literal, loosely, merged
from convert.sources.guess.contents import GROUPS, are_masks, are_named_by_table, kind_of, main_group, table_paths
from convert.sources.guess.descriptions import describes_scans
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.sources.ledger import TABLE_SUFFIXES
from convert.sources.patterns import Pattern
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Recipe, Rule
from convert.values import words
from convert.values.columns import read_all
from convert.values.names import join, leaf, parent, stem, suffix
from readers.errors import DatasetError
from readers.text import listed

_READ_AS_ARRAYS = {"arrays": (*GROUPS["arrays"], "matlab", "idx"), "cifar": ("pickled",)}


def guess(inventory: Inventory, pins: Pins, split: str | None, trail: Trail) -> Recipe:
    """`split` is set where the user named this source as one."""
    if inventory.files["dataset"] and pins.kind in (None, "dataset"):
        pins.expect_applicable("dataset", inventory.tree.name)
        return _dataset(inventory, pins)
    group = main_group(inventory, pins, trail)
    if group == "cifar":
        from convert.sources.guess import batches

        if batches.are_batches(inventory):
            pins.expect_applicable("cifar", inventory.tree.name)
            return merged(batches.read_batches(inventory, trail), _documents(inventory, pins, set()))
    pins.expect_applicable("arrays" if group == "cifar" else kind_of(group), inventory.tree.name)
    recipe = _read(inventory, group, split, pins, trail)
    return merged(recipe, _documents(inventory, pins, {rule.table for rule in recipe.join}))


def _read(inventory: Inventory, group: str, split: str | None, pins: Pins, trail: Trail) -> Recipe:
    if group in ("lmdb", "parquet", "tfrecord", "webdataset", "tables of pixels"):
        from convert.sources.guess import records

        recipe = records.read_records(inventory, GROUPS[group][0], split, pins, trail)
        return _arrays_with_tables(inventory, recipe, pins, trail) if group == "tables of pixels" else recipe
    if group == "images" and _has_tables(inventory, pins):
        from convert.sources.guess import listings

        if by_row := listings.read_rows(inventory, pins, trail):
            return by_row
    if group == "images" or (group == "volumes" and pins.axis in (None, "none")):
        return _files_with_tables(inventory, _read_files(inventory, group, pins, trail), pins, trail)
    from convert.sources.guess import arrays

    paths = inventory.paths(*_READ_AS_ARRAYS.get(group, GROUPS[group]))
    recipe = arrays.read_arrays(inventory, paths, are_named_by_table(inventory, paths, pins), pins, trail)
    return (_files_with_tables if group == "volumes" else _arrays_with_tables)(inventory, recipe, pins, trail)


def _read_files(inventory: Inventory, group: str, pins: Pins, trail: Trail) -> Recipe:
    from convert.sources.guess import files

    if group == "images":
        return files.read_files(inventory, inventory.files["picture"], "picture", pins, trail)
    slices = _are_slices(inventory, pins, trail)
    return edited(files.read_files(inventory, _volumes(inventory, slices), "array", pins, trail), slices=slices)


def first_draft(inventory: Inventory) -> Recipe:
    """Something to edit where nothing fits: the commonest form of file as samples."""
    forms = Counter((path.count("/"), suffix(path)) for path in inventory.tree.paths())
    depth, ending = forms.most_common(1)[0][0]
    path = next(path for path in inventory.tree.paths() if (path.count("/"), suffix(path)) == (depth, ending))
    pattern, kind = "*/" * depth + "*" + literal(path[len(path) - len(ending) :]), inventory.types.get(path)
    if kind in ("hdf5", "npz", "matlab") and (held := inventory.container(path).arrays):
        largest = max(held, key=lambda array: array.size)
        rule = Rule(match=f"{pattern}:/{literal(largest.path)}", field="data", axis=0)
    elif ending in (".csv", ".tsv", ".jsonl"):
        rule = Rule(table=pattern, header=None if ending == ".jsonl" else 1)
    elif ending == ".txt":
        rule = Rule(match=pattern, field="text")
    else:
        rule = Rule(match=pattern, field="data" if kind else "image", kind="bytes" if kind == "other" else None)
    return Recipe(samples=(rule,))


def _dataset(inventory: Inventory, pins: Pins) -> Recipe:
    found, tree = inventory.paths("dataset"), inventory.tree
    if len(found) > 1:
        raise DatasetError(f"{tree.name}: holds several converted datasets ({listed(found)}). Name one.")
    folder = parent(found[0])
    if (
        outside := next((path for path in tree.paths() if folder and not path.startswith(f"{folder}/")), None)
    ) and not pins.kind:
        raise DatasetError(
            f"{tree.name}: holds the converted dataset {folder!r} beside other files, such as {outside!r}. "
            "Move it out, name it by itself, or say what to convert with --from."
        )
    return Recipe(dataset=folder)


def _are_slices(inventory: Inventory, pins: Pins, trail: Trail) -> bool:
    """Whether each file of a DICOM series is a sample. A table that names them, or a mask for each, shows it."""
    later = list(filter(inventory.is_later_slice, inventory.paths("dicom")))
    if not later:
        return False
    named = len(set(map(stem, later))) == len(later) and are_named_by_table(inventory, later, pins)
    named = named or (inventory.amount("picture")[0] == len(inventory.paths("dicom")) and are_masks(inventory))
    answers = "each DICOM file is a sample", "each series is a volume"
    return trail.affirms(named, Weight.OFFER, "the DICOM files make up series", *answers)


def _volumes(inventory: Inventory, slices: bool) -> Folders:
    found: Folders = {}
    for path in sorted([*inventory.paths("nifti"), *(inventory.paths("dicom") if slices else inventory.series)]):
        found.setdefault(parent(path), []).append(leaf(path))
    if not found:
        raise DatasetError(f"{inventory.tree.name}: none of its DICOM files holds pixels.")
    return found


def _has_tables(inventory: Inventory, pins: Pins) -> bool:
    has_others = bool(pins.tables or inventory.types) and bool(table_paths(inventory, pins))
    return has_others or pins.label_column not in (None, "none")


def _arrays_with_tables(inventory: Inventory, recipe: Recipe, pins: Pins, trail: Trail) -> Recipe:
    if pins.label_regex or not _has_tables(inventory, pins):
        return recipe
    from convert.sources.guess import joins

    gathered = gather(inventory, recipe)
    for text in recipe.attributes:  # so that their MATLAB files are not taken for tables too
        gathered.ledger.claim(Pattern(text, "`attributes`"), ("array",))
    labelled = any(words.is_mask(share.name) and not share.fallback for share in _shares(gathered))
    return merged(recipe, joins.join_tables(inventory, gathered, labelled, pins, trail))


def _files_with_tables(inventory: Inventory, recipe: Recipe, pins: Pins, trail: Trail) -> Recipe:
    has_tables = _has_tables(inventory, pins)
    labelled = [bool("{label" in rule.pattern or rule.label) for rule in recipe.samples]
    are_all_labelled = bool(pins.label_regex) or set(labelled) == {True}
    if are_all_labelled and not has_tables:
        return recipe
    gathered = gather(inventory, recipe)
    if has_tables:
        from convert.sources.guess import joins

        tables = joins.join_tables(inventory, gathered, False, pins, trail)
        # A table's fields come before masks and captions.
        recipe = merged(Recipe(join=tables.join), recipe, edited(tables, join=()))
        recipe = recipe if "split" in gathered.values else joins.with_rest_as_train(recipe, trail)
    if are_all_labelled or pins.tables == () or any(map(_gives_fields, recipe.join)):
        return recipe
    return merged(recipe, _label_in_names(gathered, trail))


def _gives_fields(join: Rule) -> bool:
    return bool(join.field or join.columns is None or join.named.keys() - {"split"})


def _shares(gathered: Gathered) -> Iterator[Share]:
    yield from gathered.samples.shares
    yield from (share for joined in gathered.joins for share in joined.shares)


def _label_in_names(gathered: Gathered, trail: Trail) -> Recipe:
    """For samples that nothing else labels. The names in train decide, or else its class folders."""
    from convert.sources.guess import classes

    names, splits = gathered.samples.names, gathered.values.get("split")
    if labels := gathered.values.get("label"):
        pattern = classes.known_in_names(read_all(names), labels.cells(), trail)
    else:
        if splits and (rows := splits.where(lambda split: str(split).startswith("train"))).any():
            names = names.take(rows.nonzero()[0])
        pattern = classes.in_names(names, trail)
    return Recipe(fields={"label": FieldSpec(source="key", regex=pattern)} if pattern else {})


def _documents(inventory: Inventory, pins: Pins, used: set[str | None]) -> Recipe:
    """Files that look like tables, but are known to hold nothing for the samples, or are declined by a flag."""
    ignored = {
        path: loosely(path, "ignore", "file")
        for path in inventory.paths("other", "sheet")
        if _is_idle(inventory, path, pins) and literal(path) not in used
    }
    if not ignored:
        return Recipe()
    others = [("file", path) for path in inventory.types if path not in ignored]
    others += [("picture", join(folder, names[0])) for folder, names in inventory.files["picture"].items()]
    return generalise(list(ignored.values()), others)


def _is_idle(inventory: Inventory, path: str, pins: Pins) -> bool:
    if suffix(path) not in TABLE_SUFFIXES:
        return False
    if words.has(stem(path), words.BOOKKEEPING):
        return True
    if describes_scans(inventory, path):
        return path not in (pins.tables or ())
    is_declined = (pins.tables is not None or bool(pins.label_regex)) and path not in (pins.tables or ())
    return is_declined and suffix(path) not in (".txt", ".xml", ".json")
