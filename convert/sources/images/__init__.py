"""Folders of images, labelled by their folders or by a table, with masks or captions beside them."""

import re
from functools import partial

import numpy as np

from convert.options import Options
from convert.sources.census import Census, suffix
from convert.sources.files.blobs import Files
from convert.sources.files.tree import Tree
from convert.sources.images import layout
from convert.sources.images.files import Pictures, PicturesColumn
from convert.sources.images.joining import join_tables
from convert.sources.images.layout import Layout
from convert.values import labels
from convert.values import words as naming
from convert.values.columns import (
    KEY,
    Bad,
    Concatenated,
    Converted,
    Entry,
    InMemory,
    Selected,
    Source,
    Split,
    image_files,
    label,
)
from convert.values.conversions import as_text, each
from readers.schema import Field, Indices
from readers.text import counted, listed

_LABEL_SUFFIXES = (".txt", ".json", ".jsonl", ".xml", ".mat", ".csv", ".tsv", ".xlsx")
_LABEL_WORDS = re.compile(r"label|annot|ground.?truth|split|bbox|(?<![a-z])(gt|anns?)(?![a-z])", re.IGNORECASE)


def read(tree: Tree, census: Census, options: Options) -> Source:
    source = Source({})
    found = layout.find(tree, census, options, source)
    pictures = found.pictures
    entries: dict[str, Entry] = {}
    if captions := _captions(tree, census, pictures, source):
        entries["text"] = captions
    entries["key"] = KEY, pictures.keys()

    joined = join_tables(tree, census, found, options, source)
    _warn_of_unused(census, options, source)
    members = joined.splits or found.splits
    # Samples that have no image: a table's row or a mask that nothing matched.
    orphans = joined.orphans
    # Being in no class folder matters only where the folders give the labels.
    labelled = {index for split in joined.labels for index in members[split].tolist()} if found.strays else set()
    strays = {
        index: why
        for index, why in found.strays.items()
        if why is layout.NO_SPLIT or not (options.label_regex or index in labelled)
    }
    entries["image"] = image_files(), PicturesColumn(tree, pictures, strays | joined.bad)
    fields = {split: dict(joined.fields.get(split, {})) for split in members}
    if not options.label_regex:
        for split, entry in _labels(found, members, joined.labels, joined.classes, source).items():
            fields[split].setdefault("label", entry)
    for split, entry in _masks(tree, found, members, orphans, source).items():
        fields[split]["mask"] = entry
    for split in naming.in_split_order(members):
        whole = len(members[split]) == len(pictures)
        own = {
            name: (field, column if whole else Selected(column, members[split]))
            for name, (field, column) in entries.items()
        }
        merged = (
            {"image": own["image"]} | fields[split] | {name: own[name] for name in own if name not in fields[split]}
        )
        source.splits[split] = _with_orphans(list(merged.values()), orphans.get(split, []))
    return source


def _with_orphans(entries: list[Entry], orphans: list[tuple[str, str]]) -> Split:
    if not orphans:
        return Split.of(entries)
    keys, bad = [key for key, _ in orphans], [Bad(reason) for _, reason in orphans]
    return Split.of(
        (field, Concatenated([column, InMemory(keys) if field is KEY else Files(bad)])) for field, column in entries
    )


def _labels(
    found: Layout,
    members: dict[str, Indices],
    from_tables: dict[str, list[str | Bad]],
    names: tuple[str, ...] | None,
    source: Source,
) -> dict[str, Entry]:
    """A split's labels come from its table if it has one, and otherwise from its folders."""
    by_folder = {split: rows for split, rows in members.items() if split not in from_tables and found.has_classes(rows)}
    known = found.classes if by_folder else []
    told = {value for values in from_tables.values() for value in values if isinstance(value, str)}
    numbers = labels.integer_ids(told)
    entries: dict[str, Entry]
    if known and told and numbers is not None and not told <= set(known):
        # The table's numbers are the folders' own, as 7 is `00007`, or else can only be their ids.
        values = labels.integer_ids(known)
        by_value = {values[name]: number for number, name in enumerate(known)} if values else {}
        if by_value.keys() >= set(numbers.values()):
            numbers = {text: by_value[value] for text, value in numbers.items()}
        else:
            labels.expect_in_range(list(numbers.values()), known, "the label table")
            source.warnings.append(
                "the table's numbers were taken for the ids of the class folders, in sorted order from 0"
            )
        entries = {
            split: (label(classes=known), InMemory(labels.as_ids(v, numbers))) for split, v in from_tables.items()
        }
    else:
        entries = labels.encode(from_tables, source.warnings, known=known)
    classes = next((field.classes for field, _ in entries.values()), None) or known
    if names and not known:
        entries = {split: (label(classes=names), column) for split, (_, column) in entries.items()}
    ids = {name: number for number, name in enumerate(classes)}
    per_folder = np.array([ids.get(name or "", -1) for name in found.folder_classes], np.int64)
    for split, rows in by_folder.items():
        entries[split] = label(classes=classes), InMemory(per_folder[found.pictures.folder_ids[rows]])
    if from_tables and any(found.has_classes(members[split]) for split in from_tables):
        source.notes.append("the table's labels were used rather than the folders' names")
    if len(by_folder) > 1:
        seen = [set(per_folder[np.unique(found.pictures.folder_ids[rows])].tolist()) for rows in by_folder.values()]
        if only_later := sorted(set().union(*seen[1:]) - seen[0] - {-1}):
            source.warnings.append(
                f"{listed([classes[n] for n in only_later])} have no images in {next(iter(by_folder))!r}"
            )
    return entries


def _masks(
    tree: Tree, found: Layout, members: dict[str, Indices], orphans: dict[str, list[tuple[str, str]]], source: Source
) -> dict[str, Entry]:
    """The mask field of each split that has masks."""
    masks, pictures = found.masks, found.pictures
    entries: dict[str, Entry] = {}
    lone = masks.orphans
    for split, rows in members.items() if masks.folders else ():
        folders = {pictures.folders[number] for number in np.unique(pictures.folder_ids[rows]).tolist()}
        if folders.isdisjoint(masks.folders):
            continue
        if without := sorted(folders - masks.folders):
            # Calling those images bad would drop a whole class, such as the flawless parts among the flawed.
            source.warnings.append(f"the masks of {split!r} were left out, since {listed(without)} have none")
            continue
        chosen = [masks.of.get(path, Bad("it has no mask")) for path in pictures.paths(rows)]
        orphans.setdefault(split, []).extend(
            (naming.as_key(path), "this mask has no image") for home, path in lone if home in folders
        )
        lone = [(home, path) for home, path in lone if home not in folders]
        paired = counted(sum(isinstance(mask, str) for mask in chosen), "image")
        source.notes.append(f"paired {paired} of {split!r} with masks by their stems")
        entries[split] = image_files("mask", "mask"), Files([m if isinstance(m, Bad) else tree.blob(m) for m in chosen])
    return entries


def _warn_of_unused(census: Census, options: Options, source: Source) -> None:
    if options.labels or options.label_regex:
        return
    said = " ".join(source.warnings)
    unused = [
        path
        for path in census.files["other"] + census.files["spreadsheet"]
        if path not in source.used
        and suffix(path) in _LABEL_SUFFIXES
        and _LABEL_WORDS.search(path)
        and repr(path) not in said
    ]
    if unused:
        source.warnings.append(
            f"{listed(sorted(unused))} may hold labels or splits, but were not used. "
            "Only a table with a row for each image's name can be; name it with --labels"
        )


def _caption(data: bytes) -> str | Bad:
    text = as_text(data.removeprefix(b"\xef\xbb\xbf"))
    return text if isinstance(text, Bad) else text.removesuffix("\n").removesuffix("\r")


def _captions(tree: Tree, census: Census, pictures: Pictures, source: Source) -> Entry | None:
    """`x.txt` beside `x.jpg`, where at least half of the images have one."""
    texts = {path for path in census.files["other"] if path.endswith(".txt")}
    if 2 * len(texts) < len(pictures):
        return None
    wanted = [f"{path.rpartition('.')[0]}.txt" for path in pictures.paths()]
    if 2 * sum(path in texts for path in wanted) < len(pictures):
        return None
    source.used |= texts & set(wanted)
    source.notes.append("took `text` from the .txt file beside each image")
    files = Files(
        [tree.blob(path) if path in texts else Bad("it has no .txt file, as the others have") for path in wanted]
    )
    return Field("text", "text"), Converted(files, partial(each, _caption))
