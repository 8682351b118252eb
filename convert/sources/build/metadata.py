"""What a source holds besides samples: class names, attributes, and the account of what was not used."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as edited

from convert.sources.containers.stored import Stored, as_json
from convert.sources.ledger import Ledger, describe, summary
from convert.sources.patterns import Pattern
from convert.sources.recipe import FieldSpec, Recipe
from convert.sources.tables.table import cell_of
from convert.values.columns import Source
from convert.values.names import as_key, join, parent, stem
from readers.errors import DatasetError
from readers.text import counted, listed

_MOST_ATTRIBUTES, _MOST_WARNINGS = 256, 10


def with_class_names(specs: dict[str, FieldSpec], ledger: Ledger) -> dict[str, FieldSpec]:
    """With the names in place of each file or array that `classes` points to."""
    named = dict(specs)
    for name, spec in specs.items():
        if isinstance(spec.classes, str):
            named[name] = edited(
                spec, classes=_class_names(Pattern(spec.classes, f"[fields.{name}] `classes`"), ledger)
            )
    return named


def _class_names(pattern: Pattern, ledger: Ledger) -> tuple[str, ...]:
    found, inventory = ledger.claim(pattern, ("array", "file")), ledger.inventory
    if found.sort == "array":
        lists = {tuple(map(cell_of, ledger.arrays[path][1].items())) for path in found.paths()}
    else:
        from convert.sources.tables.class_lists import read_class_names

        lists = {read_class_names(inventory.blob(path), inventory.encoding) for path in found.paths()}
    if not lists:
        raise ledger.no_match(pattern)
    if len(lists) > 1:
        raise DatasetError(
            f"{listed(found.paths())} name their classes differently: {listed(min(lists))} and {listed(max(lists))}."
        )
    return lists.pop()


def completed(source: Source, recipe: Recipe, ledger: Ledger) -> Source:
    attributes, dropped = _kept(dict(_attributes(recipe, ledger)))
    data, documents = ledger.unclaimed()
    unused = f"did not use {summary(list(map(as_key, data)))}, which may hold samples, labels, annotations or splits"
    return replace(
        source,
        notes=source.notes + list(_notes(ledger, list(attributes), documents)),
        warnings=list(_warnings(ledger, dropped)) + source.warnings,
        attributes=attributes,
        linked={path for container in ledger.opened.values() for path in container.linked},
        unused=[unused] if data else [],
        unused_count=len(data),
    )


def _notes(ledger: Ledger, attributes: list[str], documents: list[str]) -> Iterator[str]:
    yield from dict.fromkeys(note for container in ledger.opened.values() for note in container.notes)
    if attributes:
        yield f"kept in the manifest, as they are not per-sample: {listed(attributes)}"
    if empty := [as_key(path) for path, (_, array) in ledger.arrays.items() if 0 in array.shape]:
        yield f"these arrays are empty: {listed(empty)}"
    if documents:
        yield f"ignored {counted(len(documents), 'other file')}: {describe(documents)}"
    if junk := ledger.inventory.tree.junk:
        yield f"ignored {counted(junk, 'hidden or system file')}"


def _warnings(ledger: Ledger, dropped: list[str]) -> Iterator[str]:
    told = dict.fromkeys(text for container in ledger.opened.values() for text in container.warnings)
    yield from list(told)[:_MOST_WARNINGS]
    yield from ledger.inventory.tree.warnings
    if ledger.windows_tables and not ledger.inventory.encoding:
        paths = listed(sorted(ledger.windows_tables))
        yield f"{paths}: not UTF-8, so read as Windows-1252; if that garbles it, pass --encoding"
    if dropped:
        yield f"left out, as they are not per-sample and too large or odd for the manifest: {listed(dropped)}"


def _attributes(recipe: Recipe, ledger: Ledger) -> Iterator[tuple[str, Any]]:
    """HDF5's own attributes, and the arrays that the recipe names."""
    types = ledger.inventory.types
    files = [path for path in ledger.opened if types[path] in ("hdf5", "npz", "matlab")]
    for path in files:
        prefix = as_key(join(parent(path), stem(path))) if len(files) > 1 else ""
        for owner, values in ledger.opened[path].attributes.items():
            yield from ((join(join(prefix, owner), key), value) for key, value in values.items())
    for text in recipe.attributes:
        pattern = Pattern(text, "`attributes`")
        if not (found := ledger.claim(pattern, ("array",))):
            raise ledger.no_match(pattern)
        for path in found.paths():
            file, array = ledger.arrays[path]
            prefix = as_key(file.removesuffix(".npy")) if types[file] == "npy" else ""
            yield join(prefix, array.path) or stem(file), array


def _kept(found: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    attributes, dropped = dict[str, Any](), []
    for name, value in found.items():
        try:
            if len(attributes) >= _MOST_ATTRIBUTES or (isinstance(value, Stored) and value.size > 1 << 20):
                raise ValueError("too large")
            attributes[name] = as_json(value.whole() if isinstance(value, Stored) else value)
        except ValueError:
            dropped.append(name)
    return attributes, dropped
