"""Folders of images, labelled by their folders or by a table, with masks or captions beside them."""

import unicodedata
from collections import Counter
from functools import partial

import numpy as np

from convert.options import Options
from convert.sources import labels, naming
from convert.sources.blobs import Files
from convert.sources.census import Census
from convert.sources.images import layout
from convert.sources.images.files import Pictures, PicturesColumn
from convert.sources.images.joining import join_tables
from convert.sources.images.layout import Layout
from convert.sources.model import (
    KEY,
    Bad,
    Converted,
    Entry,
    InMemory,
    Joined,
    Selected,
    Source,
    Split,
    image_files,
    label,
)
from convert.sources.tree import Tree
from convert.sources.values import as_text, each
from readers.schema import Field, Indices
from readers.text import counted, listed


def read(tree: Tree, census: Census, options: Options) -> Source:
    source = Source({})
    found = layout.find(tree, census, options, source)
    pictures = found.pictures
    entries: dict[str, Entry] = {}
    # Samples that have no image: a table's row or a mask that nothing matched.
    orphans: dict[str, list[tuple[str, str]]] = {}
    if found.masks:
        entries["mask"] = _masks(tree, found, orphans, source)
    if captions := _captions(tree, census, pictures, source):
        entries["text"] = captions
    entries["key"] = KEY, pictures.keys()

    joined = join_tables(tree, census, found, options, source)
    for split, rows in joined.orphans.items():
        orphans.setdefault(split, []).extend(rows)
    members = joined.splits or found.splits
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
        (field, Joined([column, InMemory(keys) if field is KEY else Files(bad)])) for field, column in entries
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
    if known and told and numbers is not None and not told <= set(known):
        # The table gives numbers where the folders give names, so the numbers can only be the folders' own ids.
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


def _pairing_name(path: str) -> str:
    """What an image and its mask have in common: their path without its extension, or any word for image or mask."""
    folder, stem = path.rpartition("/")[0], unicodedata.normalize("NFC", naming.stem(path))
    return f"{folder}/{layout.ROLE_AFFIX.sub('', stem) or stem}"


def _masks(tree: Tree, found: Layout, orphans: dict[str, list[tuple[str, str]]], source: Source) -> Entry:
    paths = list(found.pictures.paths())
    exact = {f"{path.rpartition('/')[0]}/{naming.stem(path)}" for path in paths}
    # Each mask, under the path that it would have in its image folder.
    twins = {mask: f"{found.masks[mask.rpartition('/')[0]]}/{naming.stem(mask)}" for mask in found.mask_files}
    loose = not any(twin in exact for twin in twins.values())
    by_name: dict[str, list[str]] = {}
    for mask, twin in twins.items():
        by_name.setdefault(_pairing_name(f"{twin}.x") if loose else twin, []).append(mask)
    names = [_pairing_name(path) if loose else f"{path.rpartition('/')[0]}/{naming.stem(path)}" for path in paths]
    uses = Counter(names)

    def mask_for(name: str) -> Bad | str:
        masks = by_name.get(name, [])
        if len(masks) == 1 and uses[name] == 1:
            return masks[0]
        return Bad(f"several images or masks share its stem ({listed(masks)})" if masks else "it has no mask")

    chosen = [mask_for(name) for name in names]
    for name, masks in by_name.items():
        if name not in uses:
            orphans.setdefault(found.split_of(name), []).extend(
                (naming.as_key(m), "this mask has no image") for m in masks
            )
    source.notes.append(f"paired {counted(sum(isinstance(m, str) for m in chosen), 'image')} with masks by their stems")
    return image_files("mask", "mask"), Files([mask if isinstance(mask, Bad) else tree.blob(mask) for mask in chosen])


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
