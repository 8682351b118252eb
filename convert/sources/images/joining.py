"""Finding the label tables of an image folder, and joining their rows to its images."""

import json
import re
from itertools import combinations

import numpy as np

from convert.options import Options
from convert.sources.census import Census, suffix
from convert.sources.files.blobs import Blob
from convert.sources.files.tree import Tree
from convert.sources.images.assembly import Joined, Match, assemble
from convert.sources.images.layout import Layout
from convert.sources.tables import columns, named_by_flag, parsing, report
from convert.sources.tables.matching import Matcher
from convert.values import words as naming
from convert.values.columns import Bad, Source
from readers.errors import DatasetError
from readers.text import counted, listed

_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_SUFFIXES = (*_DATA_SUFFIXES, ".txt", ".json", ".tab")
_NOT_TABLES = {"submission", "readme", "license", "licence", "wnids", "words", "boxes", "bbox", "checksums", "md5"}
_MOST_TABLES = 64


def join_tables(tree: Tree, census: Census, layout: Layout, options: Options, source: Source) -> Joined:
    blobs = _candidates(tree, census, layout, options, source)
    matcher = Matcher([naming.as_key(path) for path in layout.pictures.paths()] if blobs else [])
    found = [_match(path, blob, matcher, layout, options, source) for path, blob in blobs.items()]
    matches = _without_rivals(_with_splits([match for match in found if match], layout), tree, source)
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
        report(match.path, match.remarks, source)
    return assemble(matches, layout, options, source)


def _candidates(tree: Tree, census: Census, layout: Layout, options: Options, source: Source) -> dict[str, Blob]:
    if options.labels == "none":
        return {}
    if options.labels:
        return named_by_flag(tree, options.labels, source)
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
            if suffix(path) in _DATA_SUFFIXES or naming.stem(path).lower() in (*naming.TABLES, *naming.SPLITS)
        ]
    return {path: tree.blob(path) for path in sorted(paths)}


def _match(path: str, blob: Blob, matcher: Matcher, layout: Layout, options: Options, source: Source) -> Match | None:
    # A file that was named, or is named as label tables are, is never passed over in silence.
    expected = options.labels or (naming.is_table(path) and suffix(path) in _DATA_SUFFIXES)
    try:
        table = parsing.parse(parsing.read(blob), matcher)
        if table is None:
            example = naming.as_key(next(layout.pictures.paths(np.zeros(1, np.int64))))
            raise parsing.TableError(f"none of its cells names an image, such as {example!r}")
    except parsing.TableError as error:
        if expected and (options.labels or not layout.classes or "names an image" not in str(error)):
            raise DatasetError(f"{blob.name}: {error}. Mend it, or pass --labels none to go without a table.") from None
        if suffix(path) in _DATA_SUFFIXES or naming.is_table(path):
            source.warnings.append(f"{path!r} was not used: {error}")
        return None

    home = path.rpartition("/")[0]
    split = naming.split_in(naming.stem(path)) or naming.split_in(home)
    own = (
        [name for name in layout.splits if split and naming.same_split(name, split)] if layout.has_split_folders else []
    )
    scope = set(layout.splits[own[0]].tolist()) if own else None
    keep = table.useful_columns()
    rows: dict[int, list[str] | Bad] = {}
    orphans = []
    repeats: dict[int, list[list[str]]] = {}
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
        else:
            repeats.setdefault(found[0], []).append(values)
            if rows.setdefault(found[0], values) != values:
                rows[found[0]] = Bad(f"{where} disagrees with an earlier row for the same image")
    # A few chance matches, as in a list of classes beside images named by number, do not make a table.
    if not expected and len(rows) <= len(orphans):
        source.warnings.append(f"{path!r} was not used: most of its rows name no image. To use it, pass --labels.")
        return None
    names = table.column_names(keep)
    named = table.names is not None
    empty = [name for at, name in enumerate(table.names or ()) if at not in keep and at != table.file_column]
    if (empty := list(filter(columns.is_named_as_label, empty))) and split not in ("test", "testing"):
        source.warnings.append(f"{path!r} has no values in {listed(empty)}")
    if not named and len(names) == 1 and columns.is_partition(naming.stem(path)):
        names, named = ["partition"], True
    if sum(map(len, repeats.values())) + len(orphans) == len(table.rows) and (lists := _gather(names, repeats, rows)):
        table.remarks.append(f"images have several rows, so each value of {listed(lists)} is a JSON list")
    return Match(path, own[0] if own else split, named, names, rows, orphans, table.remarks)


def _gather(names: list[str], repeats: dict[int, list[list[str]]], rows: dict[int, list[str] | Bad]) -> list[str]:
    """Make one row of an image's several captions. Returns the columns that became lists."""
    several = [own for own in repeats.values() if len(own) > 1]
    varied = [name for at, name in enumerate(names) if any(len({row[at] for row in own}) > 1 for own in several)]
    # One repeated image among many is more likely a mistake.
    if 2 * len(several) < len(repeats) or not any(map(columns.is_prose, varied)):
        return []
    if any(map(columns.is_named_as_label, varied)):
        return []
    for index, own in repeats.items():
        rows[index] = [
            json.dumps([row[at] for row in own], ensure_ascii=False) if name in varied else own[0][at]
            for at, name in enumerate(names)
        ]
    return varied


def _with_splits(matches: list[Match], layout: Layout) -> list[Match]:
    """Settle the splits that the tables' names give, which depend on the other tables."""
    if layout.has_split_folders:
        return matches
    given = [match for match in matches if match.split]
    if len(given) == 1 and len(given[0].rows) == len(layout.pictures):
        given[0].split = None  # it divides nothing, whatever its name
    elif given and all(match.split in ("test", "testing") for match in given):
        for match in matches:
            if re.search(r"(?i)train[\W_]?val", naming.stem(match.path)):
                match.split = "train"
    return matches


def _without_rivals(matches: list[Match], tree: Tree, source: Source) -> list[Match]:
    """Tables may cover different images, or be lists that assign splits. Two that label the same images are rivals."""
    beaten = set()
    for first, second in combinations(matches, 2):
        if first.rows.keys().isdisjoint(second.rows) or bool(first.names) != bool(second.names):
            continue
        other_columns = first.names and first.named and second.named and set(first.names).isdisjoint(second.names)
        if other_columns and first.rows.keys() == second.rows.keys():
            continue
        preferred = [
            match for match in (first, second) if (naming.is_table(match.path) if match.names else match.split)
        ]
        if len(preferred) == 1:
            loser = second if preferred[0] is first else first
            if loser.names and loser.path not in beaten:
                source.warnings.append(
                    f"{loser.path!r} was not used: {preferred[0].path!r} describes the same images. "
                    "To use it instead, pass --labels."
                )
            beaten.add(loser.path)
        elif first.rows == second.rows and first.split == second.split:
            beaten.add(second.path)
        elif first.names or preferred:
            raise DatasetError(
                f"{tree.name}: {first.path!r} and {second.path!r} describe the same images. Name one with --labels."
            )
    return [match for match in matches if match.path not in beaten and (match.names or match.split)]
