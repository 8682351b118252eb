"""From an inventory and a recipe to a source."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as edited

from convert.sources.build import metadata
from convert.sources.build.dealing import deal
from convert.sources.build.fields import settle
from convert.sources.build.gathering import Gathered, gather
from convert.sources.build.items import Matched, and_others, mapped, texts
from convert.sources.build.joins import Orphan
from convert.sources.build.splits import Entries
from convert.sources.containers.dataset import open_dataset
from convert.sources.containers.stored import Stored
from convert.sources.files.blobs import Files
from convert.sources.inventory import CONTAINERS, Inventory
from convert.sources.recipe import FieldSpec, Recipe, RecipeError
from convert.sources.recipe_text import nearest
from convert.sources.tables.table import cell_of
from convert.values.columns import Bad, Coded, Concatenated, InMemory, Source, Split, read_all
from convert.values.conversions import each
from convert.values.labels import near_twins
from convert.values.names import grouped, parent
from readers.text import counted


def build(inventory: Inventory, recipe: Recipe) -> Source:
    """Its fields have their kinds, but are not picked yet."""
    if recipe.dataset is not None:
        return _of_dataset(inventory, recipe, recipe.dataset)
    gathered = gather(inventory, recipe)
    dealt = deal(gathered, recipe)
    specs = metadata.with_class_names(_specs(gathered, recipe), gathered.ledger)
    _expect_maps_apply(gathered, recipe)
    splits = {name: _mapped(entries, recipe, _mapped_as_read(gathered)) for name, entries in dealt.splits.items()}
    splits, warnings = settle(splits, specs, by_default=True)
    # A guess puts a column's splits in lower case, so those that differ in case alone were stated so.
    warnings += near_twins("splits", map(str.lower, splits))
    source = Source({}, [], dealt.warnings + warnings, failures=dealt.failures)
    orphans: list[Orphan] = []
    for joined in gathered.joins:
        source.notes.append(joined.note)
        source.warnings += joined.warnings
        if joined.disputes:
            source.failures.append(joined.disputes[0] + and_others(len(joined.disputes)))
        if joined.rule.extra == "error":
            orphans += joined.orphans
        elif joined.orphans:
            source.notes.append(f"left out what belongs to no sample: {_told(joined.orphans)}")
    if orphans:
        source.failures.append(_told(orphans))
    source.notes += dealt.notes
    source.splits = _with_orphans(splits, orphans)
    source.kind, source.why = _kind(gathered.sampling)
    return metadata.completed(source, recipe, gathered.ledger)


def _of_dataset(inventory: Inventory, recipe: Recipe, folder: str) -> Source:
    folders = [parent(path) for path in inventory.paths("dataset")]
    if folder not in folders:
        near = f" The nearest are {nearest(folder, folders)}." if folders else ""
        raise RecipeError(f"`dataset`: {folder!r} is not a converted dataset in {inventory.tree.name}.{near}")
    return settled_source(open_dataset(inventory.tree, folder), recipe, "dataset")


def settled_source(source: Source, recipe: Recipe, kind: str) -> Source:
    """A source whose fields have kinds of their own, with what the recipe says of them."""
    if any(isinstance(spec.classes, str) for spec in recipe.fields.values()):
        raise RecipeError("for this source, `classes` must be a list of names, not a file.")
    entries = {name: split.by_name() for name, split in source.splits.items()}
    splits, warnings = settle(entries, recipe.fields, by_default=False)
    settled = {name: Split.of(own.values()) for name, own in splits.items()}
    return replace(
        source, splits=settled, warnings=source.warnings + warnings, kind=kind, why=source.why or "a dsferry manifest"
    )


def _specs(gathered: Gathered, recipe: Recipe) -> dict[str, FieldSpec]:
    """The `[fields.NAME]` settings, with the kinds that rules state."""
    specs = {name: FieldSpec(kind=own.rule.kind) for own in gathered.rules if own.rule.kind for name in own.by_field()}
    for name, spec in recipe.fields.items():
        specs[name] = edited(spec, kind=spec.kind or specs.get(name, spec).kind)
    return specs


def _expect_maps_apply(gathered: Gathered, recipe: Recipe) -> None:
    if len(gathered.rules) < len(recipe.samples + recipe.join):
        return  # it may be meant for an optional rule
    names = [share.name for share in gathered.samples.shares] + [name for own in gathered.joins for name in own.names]
    names += [name for matched in gathered.rules for name in matched.values if name.isidentifier()]
    if unknown := sorted(recipe.map.keys() - names):
        name = unknown[0]
        raise RecipeError(
            f"[map.{name}]: no rule has such a placeholder or field. The nearest are {nearest(name, names)}."
        )


def _mapped_as_read(gathered: Gathered) -> set[str]:
    """The placeholders, and the fields that tables give."""
    names = {name for matched in gathered.rules for name in matched.values}
    names |= {name for joined in gathered.joins if joined.rule.table for name in joined.names}
    if any(matched.rule.table for matched in gathered.sampling):
        names |= {share.name for share in gathered.samples.shares}
    return names


def _mapped(entries: Entries, recipe: Recipe, as_read: set[str]) -> Entries:
    """With `[map.NAME]` applied to the fields of arrays."""
    entries = dict(entries)
    for name in recipe.map.keys() & entries.keys():
        field, column = entries[name]
        if field.kind == "text" and not isinstance(column, Coded):
            cells = read_all(column)
        elif field.dtype and not field.encoding and all(size == 1 for size in field.shape):
            cells = list(each(lambda value: cell_of(np.asarray(value).item()), read_all(column)))
        elif field.kind == "text" or name in as_read:
            continue
        else:
            raise RecipeError(
                f"[map.{name}] replaces single values, and the field holds pictures or arrays. Use --map to change it."
            )
        entries[name] = texts(name, mapped(recipe, name, Coded.of(cells)))[0]
    return entries


def _kind(sampling: list[Matched]) -> tuple[str, str]:
    """The kind of source, and what it is made of."""
    sort, ledger = sampling[0].found.sort, sampling[0].ledger
    if sort != "array":
        count = sum(len(matched.found) for matched in sampling)
        return "images", counted(count, "image file" if sort == "picture" else "file")
    arrays = [ledger.arrays[path] for own in sampling if own.found.sort == "array" for path in own.found.paths()]
    kind = CONTAINERS.get(ledger.inventory.types[arrays[0][0]], "arrays")
    if kind == "cifar" and not any(_is_batch(array) for _, array in arrays):
        kind = "arrays"
    return kind, counted(len({file for file, _ in arrays}), "file")


def _is_batch(array: Stored) -> bool:
    """Whether it holds pictures as CIFAR does, and not as other pickles and binary files may."""
    is_flat = array.path == "data" and len(array.shape) == 2 and array.dtype == np.uint8
    return is_flat or array.shape[1:] == (3, 32, 32)


def _told(orphans: list[Orphan]) -> str:
    return f"{orphans[0].reason} ({orphans[0].key!r}){and_others(len(orphans))}"


def _with_orphans(splits: dict[str, Entries], orphans: list[Orphan]) -> dict[str, Split]:
    """A row or a mask that belongs to no sample is a bad sample, so that it is counted and listed."""
    first = next(iter(splits))
    places = grouped([orphan.split if orphan.split in splits else first for orphan in orphans])
    found = {}
    for split, entries in splits.items():
        if own := [orphans[at] for at in places.get(split, ())]:
            keys, bad = InMemory([orphan.key for orphan in own]), Files([Bad(orphan.reason) for orphan in own])
            entries = {
                name: (field, Concatenated([column, keys if name == "key" else bad]))
                for name, (field, column) in entries.items()
            }
        found[split] = Split.of(entries.values())
    return found
