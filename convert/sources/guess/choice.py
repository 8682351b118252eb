"""Which of a source's files are its samples, and the whole guess for them.

Each kind of source has its guess imported only when it is met, since all of them take a tenth of a second to load.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace as edited

from convert.declarations import SOURCE_KINDS
from convert.sources.build import Gathered, gather
from convert.sources.build.items import Share
from convert.sources.guess import shards
from convert.sources.guess.claims import generalise, literal, loosely, merged
from convert.sources.guess.descriptions import describes_scans
from convert.sources.guess.trail import NoReadingError, Trail, Weight
from convert.sources.inventory import CONTAINERS, Folders, Inventory
from convert.sources.ledger import TABLE_SUFFIXES, describe
from convert.sources.patterns import Pattern
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Recipe, Rule
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.columns import read_all
from convert.values.names import as_key, join, leaf, parent, stem, suffix
from readers.errors import DatasetError
from readers.text import listed

# The types of file that are read together, by what messages call them. The later ones often only accompany others.
_GROUPS = {
    "images": ("picture",),
    "arrays": ("hdf5", "npz", "npy"),
    "cifar": ("pickled", "binary"),
    "lmdb": ("lmdb",),
    "parquet": ("parquet",),
    "tfrecord": ("tfrecord",),
    "volumes": ("nifti", "dicom"),
    "MATLAB or idx arrays": ("matlab", "idx"),
    "tables of pixels": ("pixel_csv",),
    "webdataset": ("shard",),
}
_LESSER = list(_GROUPS)[5:]
_READ_AS_ARRAYS = {"arrays": (*_GROUPS["arrays"], "matlab", "idx"), "cifar": ("pickled",)}


def guess(inventory: Inventory, pins: Pins, split: str | None, trail: Trail) -> Recipe:
    """`split` is set where the user named this source as one."""
    if inventory.files["dataset"] and pins.kind in (None, "dataset"):
        pins.expect_applicable("dataset", inventory.tree.name)
        return _dataset(inventory, pins)
    group = _group(inventory, pins, trail)
    if group == "cifar":
        from convert.sources.guess import batches

        if batches.are_batches(inventory):
            pins.expect_applicable("cifar", inventory.tree.name)
            return merged(batches.read_batches(inventory, trail), _documents(inventory, pins, set()))
    pins.expect_applicable("arrays" if group == "cifar" else _kind(group), inventory.tree.name)
    recipe = _read(inventory, group, split, pins, trail)
    return merged(recipe, _documents(inventory, pins, {rule.table for rule in recipe.join}))


def _kind(group: str) -> str:
    """As --from calls it."""
    return CONTAINERS.get(_GROUPS[group][0], "images")


def _read(inventory: Inventory, group: str, split: str | None, pins: Pins, trail: Trail) -> Recipe:
    if group in ("lmdb", "parquet", "tfrecord", "webdataset", "tables of pixels"):
        from convert.sources.guess import records

        recipe = records.read_records(inventory, _GROUPS[group][0], split, pins, trail)
        return _arrays_with_tables(inventory, recipe, pins, trail) if group == "tables of pixels" else recipe
    if group == "images" and _has_tables(inventory, pins):
        from convert.sources.guess import listings

        if by_row := listings.read_rows(inventory, pins, trail):
            return by_row
    if group == "images" or (group == "volumes" and pins.axis in (None, "none")):
        return _files_with_tables(inventory, _read_files(inventory, group, pins, trail), pins, trail)
    from convert.sources.guess import arrays

    paths = inventory.paths(*_READ_AS_ARRAYS.get(group, _GROUPS[group]))
    recipe = arrays.read_arrays(inventory, paths, _are_named_by_table(inventory, paths, pins), pins, trail)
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
    named = len(set(map(stem, later))) == len(later) and _are_named_by_table(inventory, later, pins)
    named = named or (inventory.amount("picture")[0] == len(inventory.paths("dicom")) and _are_masks(inventory))
    answers = ("each series is a volume", "each DICOM file is a sample")
    text = "the DICOM files make up series"
    return trail.choose(Weight.OFFER, text, *answers[:: -1 if named else 1]) != named


def _volumes(inventory: Inventory, slices: bool) -> Folders:
    found: Folders = {}
    for path in sorted([*inventory.paths("nifti"), *(inventory.paths("dicom") if slices else inventory.series)]):
        found.setdefault(parent(path), []).append(leaf(path))
    if not found:
        raise DatasetError(f"{inventory.tree.name}: none of its DICOM files holds pixels.")
    return found


def _group(inventory: Inventory, pins: Pins, trail: Trail) -> str:
    if inventory.files["shard"] and (
        pins.kind == "webdataset" or (not pins.kind and shards.holds_shards(inventory, trail))
    ):
        return "webdataset"
    present = [name for name in _GROUPS if _is_present(inventory, name, pins)]
    if not present:
        raise _unknown(inventory, pins)
    if "arrays" in present and "MATLAB or idx arrays" in present:  # those are read with them
        present.remove("MATLAB or idx arrays")
    if len(present) == 1:
        return present[0]
    ranked, weight = _ranked(inventory, present, pins)
    text = f"it holds both {' and '.join(present)}; --from says which to convert"
    return ranked[trail.choose(weight, text, *(f"the {name} are the samples" for name in ranked))]


def _is_present(inventory: Inventory, group: str, pins: Pins) -> bool:
    if group == "webdataset" or pins.kind not in (None, _kind(group)):
        return False
    if not any(inventory.files[kind] for kind in _GROUPS[group]):
        return False
    if group != "cifar" or pins.kind:
        return True
    from convert.sources.guess import batches

    return bool(batches.paths_of(inventory))


def _ranked(inventory: Inventory, present: list[str], pins: Pins) -> tuple[list[str], Weight]:
    """Where kinds are mixed, one is taken only if the others are plainly incidental: previews, or a saved model."""
    amounts = {name: inventory.amount(*_GROUPS[name]) for name in present}
    ranked = sorted(
        present, key=lambda name: (-sum(_outweighs(amounts[name], own) for own in amounts.values()), name in _LESSER)
    )
    if set(present) == {"images", "volumes"} and _are_masks(inventory):
        return ["volumes", "images"], Weight.OFFER
    if "images" in present and "arrays" in present and (leading := _pictures_or_arrays(inventory, ranked[0])):
        return sorted(ranked, key=lambda name: name != leading[0]), leading[1]
    clear = all(_outweighs(amounts[ranked[0]], amounts[name]) or name in _LESSER for name in ranked[1:])
    if not clear and "images" in present and _are_named_by_table(inventory, inventory.paths("picture"), pins):
        return sorted(ranked, key=lambda name: name != "images"), Weight.WARN
    return ranked, Weight.OFFER if clear else Weight.ASK


def _are_masks(inventory: Inventory) -> bool:
    from convert.sources.guess import likeness

    return likeness.are_all_masks(inventory)


def _pictures_or_arrays(inventory: Inventory, heaviest: str) -> tuple[str, Weight] | None:
    """Which are the samples, where something other than their amount tells."""
    pictures = inventory.files["picture"]
    if all(words.has(folder, words.PREVIEWS) for folder in pictures) and _has_labels(inventory):
        return "arrays", Weight.OFFER
    stems = {stem(name) for names in pictures.values() for name in names}
    names = map(stem, inventory.paths("hdf5", "npz", "npy"))
    if all(name in stems or name.rpartition("_")[0] in stems for name in names):
        return "images", Weight.OFFER
    if heaviest == "images" and len(pictures) == 1 and _has_labels(inventory):
        return "arrays", Weight.WARN
    return None


def _has_labels(inventory: Inventory) -> bool:
    """Whether a file holds both pictures and their labels."""
    with suppress(DatasetError):
        for container in inventory.containers(inventory.paths("hdf5", "npz")[:4]):
            lengths = {array.shape[0] for array in container.arrays if len(array.shape) > 2}
            if any(words.is_label(array.path) and set(array.shape[:1]) & lengths for array in container.arrays):
                return True
    return False


def _outweighs(ours: tuple[int, int], theirs: tuple[int, int]) -> bool:
    (count, size), (other_count, other_size) = ours, theirs
    by_size = size >= 10 * other_size and other_count <= max(count, 3)
    return by_size or (count >= 10 * other_count and size >= other_size) or count >= 100 * other_count


def _unknown(inventory: Inventory, pins: Pins) -> DatasetError:
    name, paths = inventory.tree.name, list(inventory.tree.paths())
    contents = f"It holds {describe(paths)}." if paths else "It is empty."
    if pins.kind:
        return DatasetError(f"{name}: has no files that --from {pins.kind} can read. {contents}")
    for path, cause in inventory.impostors.items():
        return DatasetError(
            f"{name}: {cause}." if len(paths) == 1 else f"{name}: no data was found. For {path!r}, {cause}."
        )
    error = NoReadingError if inventory.types else DatasetError
    return error(f"{name}: no data was found. {contents} The kinds of source are {', '.join(SOURCE_KINDS)}.")


def _table_paths(inventory: Inventory, pins: Pins) -> list[str]:
    from convert.sources.guess import tables

    return tables.candidates(inventory, list(inventory.types), pins)


def _are_named_by_table(inventory: Inventory, paths: list[str], pins: Pins) -> bool:
    matcher = Matcher(list(map(as_key, paths)))
    for path in (p for p in _table_paths(inventory, pins)[:32] if p not in paths and (pins.tables or _may_label(p))):
        from convert.sources.guess import dialects

        with suppress(TableError):
            if any(
                len(inventory.table(path, rule).columns) > 1
                for rule in dialects.keyed(inventory, path, matcher, Trail())
            ):
                return len(paths) > 1
    return False


def _may_label(path: str) -> bool:
    return words.is_table(path) or words.is_label(stem(path))


def _has_tables(inventory: Inventory, pins: Pins) -> bool:
    has_others = bool(pins.tables or inventory.types) and bool(_table_paths(inventory, pins))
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
