"""Finding the label tables of an image folder, and joining their rows to its images."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from convert.options import Options
from convert.sources import labels, naming
from convert.sources.blobs import Blob
from convert.sources.census import Census, suffix
from convert.sources.images import columns, tables
from convert.sources.images.columns import Cells
from convert.sources.images.layout import Layout
from convert.sources.images.matching import Matcher
from convert.sources.listing import list_tree
from convert.sources.model import Bad, Entry, Source
from convert.sources.tree import Tree
from readers import limits
from readers.errors import DatasetError
from readers.schema import Indices
from readers.text import counted, listed

_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_SUFFIXES = (*_DATA_SUFFIXES, ".txt", ".json", ".tab")
_TABLE_WORDS = {"metadata", "labels", "label", "annotations", "annotation", "ann", "captions", "gt", "solution"}
_NOT_TABLES = {"submission", "readme", "license", "licence", "wnids", "words", "boxes", "bbox", "checksums", "md5"}
_MOST_TABLES = 64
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
class _Match:
    """One table against the images: the cells of each image's row, and the rows that have no image."""

    path: str
    split: str | None
    named: bool
    names: list[str]
    rows: dict[int, list[str] | Bad]
    orphans: list[tuple[str, str]]
    remarks: list[str]


def join_tables(tree: Tree, census: Census, layout: Layout, options: Options, source: Source) -> Joined:
    blobs = _candidates(tree, census, layout, options, source)
    matcher = Matcher([naming.as_key(path) for path in layout.pictures.paths()] if blobs else [])
    found = [_match(path, blob, matcher, layout, options, source) for path, blob in blobs.items()]
    matches = _without_rivals([match for match in found if match], tree)
    if options.label_column not in (None, "none") and not matches:
        raise DatasetError(
            f"{tree.name}: --label-column needs a label table, and none was found. Name it with --labels."
        )
    if not matches:
        if (
            (sheets := census.files["spreadsheet"])
            and not layout.classes
            and not (options.labels or options.label_regex)
        ):
            raise DatasetError(
                f"{tree.shown(sheets[0])}: spreadsheets cannot be read. Save it as CSV, or pass --labels none."
            )
        return Joined()
    for match in matches:
        source.used.add(match.path)
        source.notes.append(f"joined {counted(len(match.rows), 'row')} of {match.path!r} to the images by name")
        for remark in match.remarks:
            (source.warnings if "UTF-8" in remark else source.notes).append(f"{match.path!r}: {remark}")
    return _assemble(matches, layout, options, source)


def _is_named_as_table(path: str) -> bool:
    words = naming.words(naming.stem(path))
    return not _TABLE_WORDS.isdisjoint(words) or naming.split_in(naming.stem(path)) is not None


def _candidates(tree: Tree, census: Census, layout: Layout, options: Options, source: Source) -> dict[str, Blob]:
    if options.labels == "none":
        return {}
    if options.labels:
        inside = options.labels.removeprefix(f"{tree.root}/")
        if inside in tree:
            return {inside: tree.blob(inside)}
        other = list_tree([options.labels], tree.scratch)
        source.linked.add(options.labels)
        return {path: other.blob(path) for path in other.paths()}
    paths = [
        path
        for path in census.files["other"]
        if suffix(path) in _SUFFIXES
        and path not in source.used
        and _NOT_TABLES.isdisjoint(naming.words(naming.stem(path)))
    ]
    if len(paths) > _MOST_TABLES:  # a file for each image, such as boxes
        paths = [
            path
            for path in paths
            if suffix(path) in _DATA_SUFFIXES or naming.stem(path).lower() in (*_TABLE_WORDS, *naming.SPLITS)
        ]
    return {path: tree.blob(path) for path in sorted(paths)}


def _match(path: str, blob: Blob, matcher: Matcher, layout: Layout, options: Options, source: Source) -> _Match | None:
    # A file that was named, or is named as label tables are, is never passed over in silence.
    expected = options.labels or (_is_named_as_table(path) and suffix(path) in _DATA_SUFFIXES)
    try:
        if blob.size > limits.TABLE_BYTES:
            raise tables.TableError("it is over the limit of 1 GiB for a table")
        table = tables.parse(blob.read(), matcher)
        if table is None:
            example = naming.as_key(next(layout.pictures.paths(np.zeros(1, np.int64))))
            raise tables.TableError(f"none of its cells names an image, such as {example!r}")
    except tables.TableError as error:
        if expected and (options.labels or not layout.classes or "names an image" not in str(error)):
            raise DatasetError(f"{blob.name}: {error}. Mend it, or pass --labels none to go without a table.") from None
        if suffix(path) in _DATA_SUFFIXES or _is_named_as_table(path):
            source.warnings.append(f"{path!r} was not used: {error}")
        return None

    home = path.rpartition("/")[0]
    split = naming.split_in(naming.stem(path)) or naming.split_in(home)
    own = (
        [name for name in layout.splits if split and naming.same_split(name, split)] if layout.has_split_folders else []
    )
    scope = set(layout.splits[own[0]].tolist()) if own else None
    keep = _useful_columns(table)
    rows: dict[int, list[str] | Bad] = {}
    orphans = []
    for line, cells in table.rows:
        cell = cells[table.file_column] if table.file_column < len(cells) else ""
        found, where = matcher.find(cell, scope, home), f"line {line} of {path!r}"
        if len(found) > 1:
            paths = list(layout.pictures.paths(np.array(found[:3])))
            raise DatasetError(
                f"{blob.name}: {cell!r} on line {line} could be {listed(paths)}. Give its folder or extension."
            )
        values = [cells[column] if column < len(cells) else "" for column in keep]
        if not found:
            orphans.append((cell, f"{where} names no image"))
        elif any(cells[table.width :]):
            rows[found[0]] = Bad(f"{where} has more cells than the others; quote a cell that holds {table.delimiter!r}")
        elif rows.setdefault(found[0], values) != values:
            rows[found[0]] = Bad(f"{where} disagrees with an earlier row for the same image")
    # A few chance matches, as in a list of classes beside images named by number, do not make a table.
    if not expected and len(rows) <= len(orphans):
        source.warnings.append(f"{path!r} was not used: most of its rows name no image. To use it, pass --labels.")
        return None
    names = _column_names(table, keep)
    return _Match(path, own[0] if own else split, table.names is not None, names, rows, orphans, table.remarks)


def _useful_columns(table: tables.Table) -> list[int]:
    """All but the file column, empty columns, and the row numbers that pandas and R write first."""
    keep = []
    for column in range(table.width):
        cells = [row[column] if column < len(row) else "" for _, row in table.rows]
        name = table.names[column] if table.names else ""
        numbering = column == 0 and (not name or name.startswith("Unnamed")) and all(map(str.isdigit, cells))
        if column != table.file_column and any(cells) and not (numbering and (table.names or table.width > 2)):
            keep.append(column)
    return keep


def _column_names(table: tables.Table, keep: list[int]) -> list[str]:
    names: list[str] = []
    for column in keep:
        name = " ".join(table.names[column].split()) if table.names else ""
        names.append(name if name and name not in names else f"{name or 'column'}_{column + 1}")
    return names


def _without_rivals(matches: list[_Match], tree: Tree) -> list[_Match]:
    """Tables may cover different images, or be lists that assign splits. Two that label the same images are rivals."""
    beaten = set()
    for first, second in combinations(matches, 2):
        if first.rows.keys().isdisjoint(second.rows) or bool(first.names) != bool(second.names):
            continue
        preferred = [
            match for match in (first, second) if (_is_named_as_table(match.path) if match.names else match.split)
        ]
        if len(preferred) == 1:
            beaten.add((second if preferred[0] is first else first).path)
        elif first.rows == second.rows and first.split == second.split:
            beaten.add(second.path)
        elif first.names or preferred:
            raise DatasetError(
                f"{tree.name}: {first.path!r} and {second.path!r} describe the same images. Name one with --labels."
            )
    return [match for match in matches if match.path not in beaten and (match.names or match.split)]


def _splits_from_tables(matches: list[_Match], layout: Layout, source: Source) -> dict[str, Indices]:
    """From a `split` column, or from tables named train and test, where the folders give no splits."""
    homes: dict[int, str] = {}
    for match in matches:
        for column, name in enumerate(match.names):
            cells = {index: row[column].lower() for index, row in match.rows.items() if isinstance(row, list)}
            named = set(naming.words(name)) & {
                "split",
                "set",
                "subset",
                "partition",
                "usage",
                "phase",
                "stage",
                "dataset",
            }
            if named and set(cells.values()) & set(naming.SPLITS) and "" not in cells.values():
                homes |= cells
                del match.names[column]
                match.rows = {
                    i: r[:column] + r[column + 1 :] if isinstance(r, list) else r for i, r in match.rows.items()
                }
                break
        else:
            homes |= dict.fromkeys(match.rows, match.split) if match.split else {}
    if layout.has_split_folders or not homes:
        return {}
    names = naming.in_split_order(set(homes.values()))
    source.notes.append(f"the tables give the splits {listed(names)}")
    owners = np.array([homes.get(index, names[0]) for index in range(len(layout.pictures))])
    if unlisted := [index for index in range(len(layout.pictures)) if index not in homes]:
        matches.append(_Match("", None, True, [], dict.fromkeys(unlisted, Bad("it has no row in any table")), [], []))
    return {name: np.flatnonzero(owners == name) for name in names}


def _assemble(matches: list[_Match], layout: Layout, options: Options, source: Source) -> Joined:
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
    _type_columns(joined, cells, spans, all(match.named for match in matches if match.names), where, options, source)
    return joined


def _type_columns(
    joined: Joined,
    cells: dict[str, Cells],
    spans: dict[str, dict[str, range]],
    named: bool,
    where: str,
    options: Options,
    source: Source,
) -> None:
    wanted = "none" if options.label_regex else options.label_column
    chosen = None if wanted == "none" and "none" not in cells else columns.choose_label(cells, wanted, named, where)
    if chosen is None and wanted not in (None, "none"):
        raise DatasetError(f"{where}: there is no column {wanted!r}; the columns are {listed(list(cells), 20)}.")
    typed: dict[str, columns.Typed] = {}
    rest = {name: values for name, values in cells.items() if name != chosen}
    if chosen:
        values = columns.as_labels(chosen, cells[chosen])
        joined.labels = {split: [values[row] for row in own[chosen]] for split, own in spans.items() if chosen in own}
        joined.classes = columns.names_for(cells[chosen], {n: c for n, c in cells.items() if len(c) == len(values)})
        source.notes.append(f"took the label from the column {chosen!r}")
    together = [] if chosen or wanted else columns.multi_hot(rest)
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
