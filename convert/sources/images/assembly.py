"""Turning the rows that matched images into splits, labels and fields."""

from dataclasses import dataclass, field, replace

import numpy as np

from convert.options import Options
from convert.sources.images.layout import Layout
from convert.sources.tables import columns
from convert.sources.tables.columns import Cells
from convert.values import labels
from convert.values import words as naming
from convert.values.columns import Bad, Entry, Source
from readers.errors import DatasetError
from readers.schema import Indices
from readers.text import listed

_OWN_NAMES = ("image", "mask", "key", "label")


@dataclass
class Joined:
    """`labels` and `fields` run over each split's images. `splits` is set where the tables decide them.

    `orphans` are rows without an image, as key and reason. `bad` holds the images whose rows are unusable.
    """

    splits: dict[str, Indices] = field(default_factory=dict)
    labels: dict[str, Cells] = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    fields: dict[str, dict[str, Entry]] = field(default_factory=dict)
    orphans: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    bad: dict[int, Bad] = field(default_factory=dict)


@dataclass
class Match:
    """One table against the images: the cells of each image's row, and the rows that have no image."""

    path: str
    split: str | None
    named: bool
    names: list[str]
    rows: dict[int, list[str] | Bad]
    orphans: list[tuple[str, str]]
    remarks: list[str]


def _splits_from_tables(matches: list[Match], layout: Layout, source: Source) -> dict[str, Indices]:
    """From a `split` column, or from tables named train and test where the folders give no splits."""
    homes: dict[int, str] = {}
    for match in matches:
        for column, name in enumerate(match.names):
            cells = {index: row[column].lower() for index, row in match.rows.items() if isinstance(row, list)}
            if columns.may_give_splits(name) and set(cells.values()) & set(naming.SPLITS) and "" not in cells.values():
                homes |= cells
                del match.names[column]
                match.rows = {
                    i: r[:column] + r[column + 1 :] if isinstance(r, list) else r for i, r in match.rows.items()
                }
                break
        else:
            homes |= dict.fromkeys(match.rows, match.split) if match.split and not layout.has_split_folders else {}
    if not homes:
        return {}
    if layout.has_split_folders:
        by_folder = {index: split for split, rows in layout.splits.items() for index in rows.tolist()}
        spelled = {n: next((s for s in layout.splits if naming.same_split(s, n)), n) for n in set(homes.values())}
        homes = by_folder | {index: spelled[name] for index, name in homes.items()}
        if homes == by_folder:
            return {}
        source.warnings.append("the table's splits differ from the folders', and were used instead")
    names = naming.in_split_order(set(homes.values()))
    source.notes.append(f"the tables give the splits {listed(names)}")
    owners = np.array([homes.get(index, names[0]) for index in range(len(layout.pictures))])
    if unlisted := [index for index in range(len(layout.pictures)) if index not in homes]:
        matches.append(Match("", None, True, [], dict.fromkeys(unlisted, Bad("it has no row in any table")), [], []))
    return {name: np.flatnonzero(owners == name) for name in names}


def assemble(matches: list[Match], layout: Layout, options: Options, source: Source) -> Joined:
    for match in matches:  # a table without a header has the columns of one like it that has
        if like := [
            other for other in matches if other.named and not match.named and len(other.names) == len(match.names)
        ]:
            match.names, match.named = list(like[0].names), True
    joined = Joined(splits=_splits_from_tables(matches, layout, source))
    splits = joined.splits or layout.splits
    where = listed([match.path for match in matches if match.path])
    cells: dict[str, Cells] = {}
    # For each split and column, which of the column's cells are that split's.
    spans: dict[str, dict[str, range]] = {}
    for split, members in splits.items():
        indices = members.tolist()
        own = [match for match in matches if not match.rows.keys().isdisjoint(indices)]
        bad = {index: row for match in own for index, row in match.rows.items() if isinstance(row, Bad)}
        for name in dict.fromkeys(name for match in own for name in match.names):
            column = {
                index: row[match.names.index(name)]
                for match in own
                if name in match.names
                for index, row in match.rows.items()
                if isinstance(row, list)
            }
            values: Cells = [bad.get(i) or column.get(i, Bad(f"it has no row in {where}")) for i in indices]
            if any(value for value in values if isinstance(value, str)):  # a test split may leave its labels blank
                start = len(cells.setdefault(name, []))
                cells[name] += values
                spans.setdefault(split, {})[name] = range(start, start + len(values))
        joined.bad |= bad
    for match in matches:
        joined.orphans.setdefault(match.split if match.split in splits else next(iter(splits)), []).extend(
            match.orphans
        )
    named = all(match.named for match in matches if match.names)
    if named:
        foldered = all(layout.has_classes(splits[split]) for split in spans)
    else:
        foldered = not options.labels and any(_is_inventory(match, layout) for match in matches)
    _type_columns(joined, cells, spans, named, foldered, where, options, source)
    return joined


def _is_inventory(match: Match, layout: Layout) -> bool:
    """Whether a table without a header lists numbers, sizes or hashes of files that their folders label."""
    rows = [row for row in match.rows.values() if isinstance(row, list)]
    if match.named or not match.names or not layout.has_classes(np.array(list(match.rows), np.int64)):
        return False
    values = min(map(set, zip(*rows, strict=True)), key=len, default=set())
    measured = all(map(str.isdigit, values)) and not naming.is_table(match.path)
    return len(values) > len(layout.classes) and (len(values) == len(rows) or measured)


def _type_columns(
    joined: Joined,
    cells: dict[str, Cells],
    spans: dict[str, dict[str, range]],
    named: bool,
    foldered: bool,
    where: str,
    options: Options,
    source: Source,
) -> None:
    wanted = "none" if options.label_regex else options.label_column
    declined = wanted == "none" and "none" not in cells
    chosen = None if declined else columns.choose_label(cells, wanted, named, where, guess=not foldered)
    if foldered and not (chosen or wanted) and (others := columns.class_like(cells, named)):
        source.warnings.append(f"the folders give the labels. To take them from {listed(others)}, pass --label-column")
    for name in filter(columns.is_partition, cells):
        source.warnings.append(f"the column {name!r} was kept as a field, since its values do not name the splits")
    if chosen is None and wanted not in (None, "none"):
        raise DatasetError(f"{where}: there is no column {wanted!r}; the columns are {listed(list(cells), 20)}.")
    typed: dict[str, columns.Typed] = {}
    rest = {name: values for name, values in cells.items() if name != chosen}
    if chosen:
        values = columns.as_labels(chosen, cells[chosen])
        joined.labels = {split: [values[row] for row in own[chosen]] for split, own in spans.items() if chosen in own}
        joined.classes = columns.names_for(cells[chosen], {n: c for n, c in cells.items() if len(c) == len(values)})
        source.notes.append(f"took the label from the column {chosen!r}")
        if several := next((value for value in values if isinstance(value, str) and "|" in value), None):
            source.warnings.append(f"each combination of labels, such as {several!r}, was taken for one class")
    together = [] if chosen or wanted or foldered else columns.multi_hot(rest)
    is_box = (
        not named
        and len(rest) == 4
        and all(labels.integer_ids(c for c in v if isinstance(c, str)) for v in rest.values())
    )
    together = together or (list(rest) if is_box else [])
    if together and len({len(rest[name]) for name in together}) == 1:
        is_box = is_box and not (not chosen and columns.multi_hot(rest))
        parts = {name: rest.pop(name) for name in together}
        typed[together[0]] = columns.stacked("box" if is_box else "label", parts, named and not is_box)
        source.notes.append(f"stacked the columns {listed(together)} as {typed[together[0]].field.name!r}")
    for name, values in rest.items():
        item = columns.typed(name, values, source.warnings)
        own_name = "text" if not named and len(rest) == 1 and item.field.kind == "text" else name
        taken = own_name in _OWN_NAMES and (own_name != "label" or chosen or together)
        typed[name] = replace(item, field=replace(item.field, name=f"table_{own_name}" if taken else own_name))
    for split, own in spans.items():
        joined.fields[split] = {
            item.field.name: (item.field, item.column(own[n])) for n, item in typed.items() if n in own
        }
