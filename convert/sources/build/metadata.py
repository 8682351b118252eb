"""What a source holds besides samples: class names, attributes, and the account of what was not used."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as edited

from convert.sources.build.items import Matched
from convert.sources.containers.stored import Stored, as_json
from convert.sources.ledger import Ledger, describe, summary
from convert.sources.patterns import Pattern
from convert.sources.recipe import FieldSpec, Recipe
from convert.sources.tables.class_lists import read_class_names
from convert.sources.tables.reading import cell_of
from convert.values.columns import Source
from convert.values.names import as_key, join, parent, stem
from readers.errors import DatasetError
from readers.text import counted, listed

_MOST_ATTRIBUTES, _MOST_WARNINGS = 256, 10


def with_class_names(specs: dict[str, FieldSpec], ledger: Ledger) -> dict[str, FieldSpec]:
    """With the names in place of each file or array that `classes` points to."""
    return {
        name: edited(spec, classes=_class_names(Pattern(spec.classes, f"[fields.{name}] `classes`"), ledger))
        if isinstance(spec.classes, str)
        else spec
        for name, spec in specs.items()
    }


def _class_names(pattern: Pattern, ledger: Ledger) -> tuple[str, ...]:
    found, inventory = ledger.claim(pattern, ("array", "file")), ledger.inventory
    lists = {
        tuple(map(cell_of, ledger.arrays[path][1].items()))
        if found.sort == "array"
        else read_class_names(inventory.blob(path), inventory.encoding)
        for path in found.paths()
    }
    if not lists:
        raise ledger.no_match(pattern)
    if len(lists) > 1:
        raise DatasetError(
            f"{listed(found.paths())} name their classes differently: {listed(min(lists))} and {listed(max(lists))}."
        )
    return lists.pop()


def completed(source: Source, recipe: Recipe, rules: list[Matched], ledger: Ledger) -> Source:
    attributes, dropped = _kept(dict(_attributes(recipe, ledger)))
    containers, tree = ledger.opened.values(), ledger.inventory.tree
    notes = source.notes + list(dict.fromkeys(note for container in containers for note in container.notes))
    warnings = list(dict.fromkeys(text for container in containers for text in container.warnings))[:_MOST_WARNINGS]
    warnings += tree.warnings + list(_encodings(rules, ledger))
    if attributes:
        notes.append(f"kept in the manifest, as they are not per-sample: {listed(list(attributes))}")
    if dropped:
        warnings.append(
            f"left out, as they are not per-sample and too large or odd for the manifest: {listed(dropped)}"
        )
    data, documents = ledger.unclaimed()
    if documents:
        notes.append(f"ignored {counted(len(documents), 'other file')}: {describe(documents)}")
    if tree.junk:
        notes.append(f"ignored {counted(tree.junk, 'hidden or system file')}")
    unused = [f"did not use {summary(list(map(as_key, data)))}, which may hold samples, labels, annotations or splits"]
    linked = {path for container in containers for path in container.linked}
    return replace(
        source,
        notes=notes,
        warnings=warnings + source.warnings,
        attributes=attributes,
        linked=linked,
        unused=unused if data else [],
    )


def _encodings(rules: list[Matched], ledger: Ledger) -> Iterator[str]:
    tables = [
        (path, m.rule) for m in rules if m.rule.table and not ledger.inventory.encoding for path in m.found.paths()
    ]
    if paths := [path for path, rule in tables if ledger.inventory.table(path, rule).encoding == "cp1252"]:
        yield f"{listed(paths)}: not UTF-8, so read as Windows-1252; if that garbles it, pass --encoding"


def _attributes(recipe: Recipe, ledger: Ledger) -> Iterator[tuple[str, Any]]:
    """HDF5's own attributes, and the arrays that the recipe names."""
    types = ledger.inventory.types
    files = [path for path in ledger.opened if types[path] in ("hdf5", "npz", "matlab")]
    for path in files:
        prefix = as_key(join(parent(path), stem(path))) if len(files) > 1 else ""
        for owner, values in ledger.opened[path].attributes.items():
            yield from ((join(join(prefix, owner), key), value) for key, value in values.items())
    for text in recipe.attributes:
        for file, array in map(
            ledger.arrays.__getitem__, ledger.claim(Pattern(text, "`attributes`"), ("array",)).paths()
        ):
            yield (
                join(as_key(file.removesuffix(".npy")) if types[file] == "npy" else "", array.path) or stem(file),
                array,
            )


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
