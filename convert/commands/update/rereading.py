"""Reading a dataset's source again: by the stored recipe, or failing that, by a guess that agrees with it."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace as edited

from convert.changes.revision import Revision, revise
from convert.changes.survey import Setting
from convert.sources import recipe_text
from convert.sources.inventory import RECIPE_NAME
from convert.sources.origin import Origin
from convert.sources.recipe import Recipe
from convert.sources.replay import recipe_to_replay
from convert.values.labels import UnlistedError
from readers.errors import DatasetError, StorageError
from readers.storage.store import Store


class Reread(NamedTuple):
    """`is_guessed` says whether a later update may guess again."""

    origin: Origin
    revision: Revision
    is_guessed: bool


def reread(store: Store, origin: Origin, setting: Setting) -> Reread:
    stored, options = store.manifest.source, origin.options
    if options.recipe:
        origin = origin.restated()
    elif stored.get("own_recipe") is not None and origin.own_recipe_stamp not in ("", stored["own_recipe"]):
        setting.observer.note(f"the source's {RECIPE_NAME} is new or has changed, and is followed from now on")
        origin = origin.restated()
    elif not options.reading:
        return _as_before(store, origin, setting)
    return Reread(origin, revise(store, origin.whole, setting, trusts_versions=False), False)


def _as_before(store: Store, origin: Origin, setting: Setting) -> Reread:
    stored = store.manifest.source
    if not isinstance(stored.get("recipe"), str):
        return _guessed_or_refused(store, origin, setting, "the dataset was written with no recipe")
    is_guessed = bool(stored.get("guessed"))
    try:
        replayed = _replayed(origin, recipe_to_replay(origin, stored))
    except StorageError:
        raise
    except DatasetError:
        if is_guessed and (found := _guessed(store, origin, setting)):
            return found
        raise
    if not replayed.is_replayed and replayed.recipe != stored["recipe"]:
        return _guessed_or_refused(store, origin, setting, "the stored recipe matches nothing in the source")
    unused = replayed.whole.unused_count
    # A guess names only the kinds of file that it saw, so the first PNG among JPEGs needs a new one.
    if is_guessed and unused > stored.get("unused", 0) and (found := _guessed(store, origin, setting, unused - 1)):
        return found
    return Reread(replayed, revise(store, replayed.whole, setting), is_guessed)


def _replayed(origin: Origin, recipe: str) -> Origin:
    """Where the recipe lists the classes, those that are new are added to the list."""
    while True:
        replayed = origin.replaying(recipe)
        try:
            replayed.open()
        except UnlistedError as error:
            longer = recipe_text.dump(_with_unlisted(recipe_text.parse(recipe, "the stored recipe"), error))
            if longer == recipe:
                raise
            recipe = longer
        else:
            return replayed


def _with_unlisted(recipe: Recipe, error: UnlistedError) -> Recipe:
    fields = {
        name: edited(spec, classes=(*error.classes, *error.unlisted)) if spec.classes == tuple(error.classes) else spec
        for name, spec in recipe.fields.items()
    }
    sources = {name: _with_unlisted(own, error) for name, own in recipe.sources.items()}
    return edited(recipe, fields=fields, sources=sources)


def _candidates(origin: Origin) -> Iterator[Origin]:
    for number, reading in enumerate(origin.readings(), 1):
        # The readings that leave out what a join failed on are for the user to choose.
        if reading.source.failures and origin.options.on_error != "skip":
            return
        yield origin.by_reading(number)


def _guessed(store: Store, origin: Origin, setting: Setting, most_unused: float = float("inf")) -> Reread | None:
    """The first reading that gives the dataset's samples."""
    stored = {split.name: {field.name for field in split.fields} for split in store.manifest.splits}
    for candidate in _candidates(origin):
        source = candidate.whole
        fields = {name: {field.name for field in split.fields} for name, split in source.splits.items()}
        has_fields = origin.options.map is not None or all(stored.get(name, own) <= own for name, own in fields.items())
        if has_fields and source.unused_count <= most_unused:
            revision = revise(store, source, setting, trusts_versions=False)
            if _agrees(store, candidate, revision):
                if "recipe" in store.manifest.source:
                    setting.observer.note("the stored recipe no longer covers the source, so a new one was guessed")
                return Reread(candidate, revision, True)
    return None


def _agrees(store: Store, origin: Origin, revision: Revision) -> bool:
    """Whether the changes can be the source's own, and not those of another way to read it."""
    counts, stored = revision.changes.counts, store.manifest.source
    if stored.get("stamp") == origin.stamp(stored.get("linked", ())):
        return not any(counts.values())
    paired = sum(split.count for split in store.manifest.splits) - counts["removed"]
    return paired > 0 and not counts["moved"] and 2 * max(counts["changed"], counts["relabelled"]) <= paired


def _guessed_or_refused(store: Store, origin: Origin, setting: Setting, why: str) -> Reread:
    if found := _guessed(store, origin, setting):
        return found
    readings = origin.readings()
    if not readings or readings[0].source.failures:
        origin.open()  # which says what is wrong
    raise DatasetError(
        f"{store.root}: {why}, and no reading of {origin.name} gives the dataset's samples (the best gives "
        f"{readings[0].summary}). Check that this is its source. To take a reading all the same, "
        "pass --reading N or --recipe FILE; --dry-run shows what that would change."
    )
