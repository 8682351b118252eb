"""The `[[samples]]` rules: which samples there are, in what order, and under what keys."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convert.sources.build.items import Matched, Share, placed, texts
from convert.sources.ledger import Found
from convert.sources.patterns import REST
from convert.sources.recipe import RecipeError
from convert.sources.recipe_text import nearest
from convert.sources.tables.matching import Matcher
from convert.values.columns import KEY, Bad, Coded, Column, Concatenated, InMemory, Numbered, Selected, read_all
from convert.values.names import as_key, join, leaf, natural, parent, stem, suffix
from readers.errors import DatasetError
from readers.schema import Indices, Values

_NO_CLASS = Bad("it lies beside the class folders, in none of them")
_INDEX = "\0"
# Among the placeholders' values, the key without its index, which orders the samples.
_BARE_KEY = "the key"
_DEFAULT_ORDERS = {"picture": "folders", "array": "natural", "file": "listed"}


@dataclass(frozen=True)
class Samples:
    """One entry for each picture, array or row. A stack stands for `lengths[n]` samples, which share its placeholders.

    `names` are what tables and messages call them. `values` hold None where a rule lacks the placeholder.
    """

    names: Column
    lengths: Indices | None
    values: dict[str, Coded]
    shares: list[Share]

    def __len__(self) -> int:
        return len(self.names)

    def differ_within(self, share: Share) -> bool:
        """Whether the share has a value for each slice of a stack."""
        return share.sliced and self.lengths is not None

    def name(self, index: int) -> str:
        return self.names.read(np.array([index]))[0]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(read_all(self.names))


class _Paths(Column):
    def __init__(self, found: Found) -> None:
        self._found = found

    def __len__(self) -> int:
        return len(self._found)

    def read(self, indices: Indices) -> Values:
        return list(map(as_key, self._found.paths(indices)))

    def take(self, indices: Indices) -> Column:
        return InMemory(self.read(indices))


def samples_of(rules: list[Matched], order: str | None) -> Samples:
    parts = [_of_table(matched) if matched.rule.table else _of_items(matched) for matched in rules]
    samples, order = [part for part, _ in parts], order or _DEFAULT_ORDERS[rules[0].found.sort]
    if not any(map(len, samples)):
        raise RecipeError(f"{rules[0].place}: {rules[0].rule.pattern!r} has no rows, so there are no samples.")
    return _in_sequence(samples, _by_folder(rules, parts) if order == "folders" else _by_name(samples, order))


def _in_sequence(parts: list[Samples], sequence: Indices) -> Samples:
    """The samples of all rules as one. `sequence` indexes them end to end."""
    places = np.split(sequence.argsort(kind="stable"), np.cumsum([len(part) for part in parts])[:-1])
    shares = [
        placed(share, own, len(sequence)) for part, own in zip(parts, places, strict=True) for share in part.shares
    ]
    values = {}
    for name in dict.fromkeys(name for part in parts for name in part.values):
        columns = [part.values.get(name) or Coded.constant(None, len(part), named=True) for part in parts]
        values[name] = Coded.joined(columns).at(sequence)
    names = Selected(Concatenated([part.names for part in parts]), sequence)
    return Samples(names, _lengths(parts, sequence), values, shares)


def _lengths(parts: list[Samples], sequence: Indices) -> Indices | None:
    if all(part.lengths is None for part in parts):
        return None
    lengths = [np.ones(len(part), np.int64) if part.lengths is None else part.lengths for part in parts]
    return np.concatenate(lengths)[sequence]


def _by_name(samples: list[Samples], order: str) -> Indices:
    if order == "listed":
        return np.arange(sum(map(len, samples)))
    keys = [natural(name) for part in samples for name in _order_names(part)]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def _order_names(samples: Samples) -> list[str]:
    return samples.values[_BARE_KEY].cells() if _BARE_KEY in samples.values else read_all(samples.names)


def _by_folder(rules: list[Matched], parts: list[tuple[Samples, Indices]]) -> Indices:
    """torchvision's order: by class, then by the folder's whole path, then by file name."""
    keys, owners = list[tuple[str, str]](), []
    for matched, (samples, items) in zip(rules, parts, strict=True):
        folder_ids = matched.found.folder_ids[items]
        owners.append(folder_ids + len(keys))
        classes = [""] * len(matched.found.folders)
        if matched.rule.label or "label" in matched.pattern.folder_names:
            codes = np.zeros(len(classes), np.int64)
            codes[folder_ids] = samples.values["label"].codes
            classes = [samples.values["label"].values[code] for code in codes.tolist()]
        keys += zip(classes, matched.found.folders, strict=True)
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    by_sample = np.array([ranks[key] for key in keys], np.int32)[np.concatenate(owners)]
    if len(ranks) == len(keys):
        return by_sample.argsort(kind="stable")
    names = [
        matched.found.names[item] for matched, (_, items) in zip(rules, parts, strict=True) for item in items.tolist()
    ]
    return np.array(sorted(range(len(names)), key=lambda index: (by_sample[index], names[index])), np.int64)


def _of_items(matched: Matched) -> tuple[Samples, Indices]:
    """The rule's samples, and the first item of each."""
    found, sliced = matched.found, matched.rule.axis is not None
    owners = firsts = np.arange(len(found))
    if REST in found.values:
        rests = found.values[REST].cells()
        owners = Coded.of([join(parent(r), stem(r)) for r in rests] if found.sort == "picture" else rests).codes
        firsts = np.unique(owners, return_index=True)[1]
    whole = np.arange(len(firsts))
    shares = [_share(matched, name, items, owners, firsts) for name, items in matched.by_field().items()]
    shares += [
        Share(name, parts, whole, Bad(f"it has no {name!r}")) for name, parts in matched.side_fields(firsts).items()
    ]
    values = {name: column.at(firsts) for name, column in matched.values.items() if name not in ("field", REST)}
    if "label" in values:
        shares.append(Share("label", texts("label", values["label"]), whole, _NO_CLASS, fallback=True))
    lengths = matched.lengths[firsts] if sliced else None
    names, keys, ordering = _keys(matched, firsts, lengths)
    if keys is not None:
        at = whole if lengths is None else lengths.cumsum() - lengths
        shares.append(Share("key", [(KEY, keys)], at, Bad("it has no key"), sliced, fallback=True))
    return Samples(names, lengths, values | ordering, shares), firsts


def _share(matched: Matched, name: str, items: Indices, owners: Indices, firsts: Indices) -> Share:
    absent = Bad(matched.lacks(name))
    if len(items) == len(owners) and matched.rule.axis is None:
        return Share(name, matched.parts(name, items), items, absent)
    lengths, own = matched.lengths[items], owners[items]
    if len(uneven := items[lengths != matched.lengths[firsts[own]]]):
        array, first = matched.arrays[uneven[0]], matched.arrays[firsts[owners[uneven[0]]]]
        raise DatasetError(
            f"{array.file}: {array.describe()} and {first.describe()} differ in length. "
            "Mend one, or leave it out with `ignore`."
        )
    if np.bincount(own).max() > 1:
        raise RecipeError(f"{matched.place}: several items give one sample its {name!r}. Leave some out with `ignore`.")
    at = np.full(len(firsts), -1)
    at[own] = lengths.cumsum() - lengths
    return Share(name, matched.parts(name, items), at, absent, matched.rule.axis is not None)


def _keys(matched: Matched, firsts: Indices, lengths: Indices | None) -> tuple[Column, Column | None, dict[str, Coded]]:
    """The samples' names, their keys if they have any, and what orders them if that is not their names."""
    found, template = matched.found, matched.rule.key
    paths: Column = _Paths(found) if len(firsts) == len(found) else Selected(_Paths(found), firsts)
    if template is None and found.sort != "array":
        return paths, paths, {}
    files = [as_key(matched.ledger.arrays.get(path, (path,))[0]) for path in found.paths(firsts)]
    if template:
        return _stated_keys(_filled_in(str(template), matched, firsts, files), files, lengths)
    names = InMemory(files) if len(set(files)) == len(files) else paths
    has_keys = template is None and lengths is None
    return names, names if has_keys else None, {}


def _filled_in(template: str, matched: Matched, firsts: Indices, files: list[str]) -> list[str]:
    columns = {name: column.at(firsts).cells() for name, column in matched.found.values.items()}
    columns["path"] = files
    columns["stem"] = [join(parent(file), stem(file)) for file in files]
    columns["index"] = [_INDEX] * len(files)
    return [_filled(template, columns, at, matched.place) for at in range(len(files))]


def _stated_keys(keys: list[str], files: list[str], lengths: Indices | None) -> tuple[Column, Column, dict[str, Coded]]:
    pieces = [key.partition(_INDEX) for key in keys]
    bare = [head.removesuffix(":") if index else head for head, index, _ in pieces]
    # A table may give a file's extension, though its key has none.
    names = [name + suffix(file) if leaf(name) == stem(file) else name for name, file in zip(bare, files, strict=True)]
    column: Column = InMemory(bare)
    if lengths is not None:
        counted = zip(pieces, lengths.tolist(), strict=True)
        column = Concatenated([Numbered(head, length, tail) for (head, _, tail), length in counted])
    return InMemory(names), column, {_BARE_KEY: Coded.of(bare)}


def _filled(template: str, columns: dict[str, list[Any]], at: int, place: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[2] is not None and match[2] not in columns:
            raise RecipeError(
                f"{place}: `key` has {match[0]}. The nearest placeholders are {nearest(match[2], columns)}."
            )
        return match[1] or columns[str(match[2])][at]

    return re.sub(r"\\(.)|\{([^{}]*)\}", value, template)


def _of_table(matched: Matched) -> tuple[Samples, Indices]:
    """A sample for each row."""
    from convert.sources.build.rows import Rows

    rows = Rows.of(matched)
    whole, absent = np.arange(len(rows)), Bad("it has no row")
    if not rows.sources:
        raise RecipeError(f"{matched.place}: takes no column of {rows.title()}. Name some in `columns`.")
    shares = [rows.share(name, whole, absent) for name in rows.sources]
    values = {name: column.at(rows.file_ids) for name, column in matched.values.items()}
    values |= {share.name: share.text for share in shares if share.text is not None}
    names = InMemory(rows.keys if matched.rule.key else [rows.where(row) for row in range(len(rows))])
    if matched.rule.key:
        shares.append(Share("key", [(KEY, names)], whole, absent, fallback=True))
    return Samples(names, None, values, shares), rows.file_ids
