"""Whether the dataset that a destination already holds is the one that a conversion would write."""

from typing import Any

from convert.declarations import DECLARATIONS
from convert.options import Options, flag
from convert.publish import commit
from convert.publish.destination import Destination
from convert.sources.origin import Origin
from readers.errors import DamagedError, DatasetError, StorageError
from readers.storage.store import Store


def is_current(destination: Destination, origin: Origin, options: Options) -> bool:
    """Whether there is nothing to do. Raises if there is, and the dataset in the way may not be replaced."""
    existing = commit.read_manifest(destination)
    if existing is None:
        return False
    instead = ""
    if existing.options != options.recorded():
        problem = f"was made with other options ({_differing_flags(existing.options, options.recorded())})"
    elif existing.source.get("class_list") != origin.classes_stamp:
        problem = "was made with other --classes"
    elif existing.source.get("stamp") != origin.stamp(existing.source.get("linked", ())):
        problem = "was made from another source, or its source or --map function has changed"
        instead = ", or run `dsferry update` to keep each sample's split and each class's id"
    elif not _is_read_alike(existing.source, origin, options):
        problem = "was made by another reading of its source"
    elif options.overwrite and (options.map is not None or existing.history):
        return False  # a function may depend on more than its code, and an update gives another order and other splits
    else:
        store = Store(destination.root)
        check = store.check if options.overwrite else store.check_size
        try:
            for entry in existing.all_files():
                check(entry)
            return True
        except (DamagedError, StorageError) as error:
            problem = f"is damaged ({getattr(error, 'cause', error)})"
    if not options.overwrite:
        raise DatasetError(f"{destination.root}: the dataset here {problem}. Pass --overwrite to replace it{instead}.")
    return False


def _differing_flags(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    """A manifest from a later release may record options that this one lacks."""
    names = [name for name in theirs | ours if ours.get(name) != theirs.get(name)]
    return ", ".join(flag(name) if name in DECLARATIONS else repr(name) for name in names)


def _is_read_alike(stored: dict[str, Any], origin: Origin, options: Options) -> bool:
    recipe = stored.get("recipe")
    if recipe is None:  # 1.0.0 kept none, and may have misread the source
        return not (options.overwrite or options.recipe or options.reading or options.encoding)
    return stored.get("reading") == origin.reading_stamp(recipe) or origin.recipe == recipe
