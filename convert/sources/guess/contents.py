"""Which type of file holds a source's samples, where it may have several. Guesses are imported late, as in choice."""

from contextlib import suppress

from convert.declarations import SOURCE_KINDS
from convert.sources.guess import shards
from convert.sources.guess.trail import NoReadingError, Trail, Weight
from convert.sources.inventory import CONTAINERS, Inventory
from convert.sources.ledger import describe
from convert.sources.pins import Pins
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import TableError
from convert.values import words
from convert.values.names import as_key, stem
from readers.errors import DatasetError

# The types of file that are read together, by what messages call them. The later ones often only accompany others.
GROUPS = {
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
_LESSER = list(GROUPS)[5:]


def main_group(inventory: Inventory, pins: Pins, trail: Trail) -> str:
    if inventory.files["shard"] and (
        pins.kind == "webdataset" or (not pins.kind and shards.holds_shards(inventory, trail))
    ):
        return "webdataset"
    present = [name for name in GROUPS if _is_present(inventory, name, pins)]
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
    if group == "webdataset" or pins.kind not in (None, kind_of(group)):
        return False
    if not any(inventory.files[kind] for kind in GROUPS[group]):
        return False
    if group != "cifar" or pins.kind:
        return True
    from convert.sources.guess import batches

    return bool(batches.paths_of(inventory))


def _ranked(inventory: Inventory, present: list[str], pins: Pins) -> tuple[list[str], Weight]:
    """Where kinds are mixed, one is taken only if the others are plainly incidental: previews, or a saved model."""
    amounts = {name: inventory.amount(*GROUPS[name]) for name in present}
    ranked = sorted(
        present, key=lambda name: (-sum(_outweighs(amounts[name], own) for own in amounts.values()), name in _LESSER)
    )
    if set(present) == {"images", "volumes"} and are_masks(inventory):
        return ["volumes", "images"], Weight.OFFER
    if "images" in present and "arrays" in present and (leading := _pictures_or_arrays(inventory, ranked[0])):
        return sorted(ranked, key=lambda name: name != leading[0]), leading[1]
    clear = all(_outweighs(amounts[ranked[0]], amounts[name]) or name in _LESSER for name in ranked[1:])
    if not clear and "images" in present and are_named_by_table(inventory, inventory.paths("picture"), pins):
        return sorted(ranked, key=lambda name: name != "images"), Weight.WARN
    return ranked, Weight.OFFER if clear else Weight.ASK


def are_masks(inventory: Inventory) -> bool:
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


def table_paths(inventory: Inventory, pins: Pins) -> list[str]:
    from convert.sources.guess import tables

    return tables.candidates(inventory, list(inventory.types), pins)


def are_named_by_table(inventory: Inventory, paths: list[str], pins: Pins) -> bool:
    matcher = Matcher(list(map(as_key, paths)))
    for path in (p for p in table_paths(inventory, pins)[:32] if p not in paths and (pins.tables or _may_label(p))):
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


def kind_of(group: str) -> str:
    """As --from calls it."""
    return CONTAINERS.get(GROUPS[group][0], "images")
