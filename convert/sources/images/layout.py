"""What the folders above each image mean: a split, a class, images or masks, or nothing at all."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from convert.options import Options
from convert.sources.census import Census
from convert.sources.files.tree import Tree
from convert.sources.images.files import Pictures
from convert.sources.images.masks import Masks, separate
from convert.sources.images.splits import Parts, split_folders
from convert.values import words as naming
from convert.values.columns import Bad, Source
from readers.errors import DatasetError
from readers.schema import Indices
from readers.text import counted, listed

_SHARD = re.compile(r"(.*[\W_])?(part|shard|batch|chunk|images|imgs)[\W_]?\d+", re.IGNORECASE)
_ILLUSTRATIONS = {
    "preview",
    "cover",
    "logo",
    "teaser",
    "banner",
    "overview",
    "montage",
    "thumbnail",
    "folder",
    "readme",
}
_BY_PARENT = "--label-regex '([^/]+)/[^/]+$'"
_UNLABELLED = {"unknown", "unlabeled", "unlabelled", "nolabel"}
NO_CLASS = Bad("it lies beside the class folders, in none of them")
NO_SPLIT = Bad("it lies outside the folders of the splits")


@dataclass
class Layout:
    """`folder_classes` go by the numbers of `pictures.folders`.

    `strays` are the images in no split or no class.
    """

    pictures: Pictures
    splits: dict[str, Indices]
    has_split_folders: bool
    classes: list[str]
    folder_classes: list[str | None]
    strays: dict[int, Bad]
    masks: Masks

    def has_classes(self, rows: Indices) -> bool:
        return any(self.folder_classes[folder] for folder in np.unique(self.pictures.folder_ids[rows]).tolist())


def find(tree: Tree, census: Census, options: Options, source: Source) -> Layout:
    images, masks = separate(_without_illustrations(census.images, source), tree.name, source)
    # An empty folder may be a class that has no samples here; one that holds only other files is not.
    occupied = {above for folder, names in tree.folders.items() if names for above in _with_parents(folder)}
    empty = [folder for folder in tree.folders if folder not in occupied]
    parts = {folder: folder.split("/") if folder else [] for folder in [*images, *empty]}
    parts = _below_common_folder(parts, images)
    by_path = bool(options.label_regex and "/" in options.label_regex)
    splits = split_folders(tree, parts, images, by_path)
    homes = splits or dict.fromkeys(parts, "train")

    classes: dict[str, str | None] = {}
    for split in set(homes.values()):
        classes |= _class_folders({f: parts[f] for f in parts if homes.get(f) == split}, images, split)
    if not options.label_regex and _are_not_classes(tree, classes, homes, images, masks, source):
        classes = dict.fromkeys(classes)
    if not options.label_regex:
        _doubt_classes(tree, classes, images, source)
    names = sorted({name for name in classes.values() if name})
    if unused := sorted(set(names) - {classes[folder] for folder in images if folder in classes}):
        names = names if len(unused) < len(names) else []
        source.warnings.append(f"the folders {listed(unused)} are empty" + "; they are kept as classes" * bool(names))

    first = naming.in_split_order({homes[folder] for folder in images if folder in homes})[0]
    # torchvision's order: by class, then by the folder's whole path, then by file name.
    folders = sorted(images, key=lambda folder: (classes.get(folder) or "", folder))
    folder_splits = [homes.get(folder, first) for folder in folders]
    labelled = {homes[folder] for folder in folders if classes.get(folder)}
    counts = [len(images[folder]) for folder in folders]
    ids = np.repeat(np.arange(len(folders), dtype=np.int32), counts)
    strays: dict[int, Bad] = {}
    for number, folder in enumerate(folders):
        if folder not in homes or (homes[folder] in labelled and not classes[folder]):
            strays |= dict.fromkeys(np.flatnonzero(ids == number).tolist(), NO_CLASS if folder in homes else NO_SPLIT)
    pictures = Pictures(folders, ids, list(chain.from_iterable(images[folder] for folder in folders)))
    members = {
        split: np.flatnonzero(np.array([home == split for home in folder_splits])[ids])
        for split in naming.in_split_order(set(folder_splits))
    }
    folder_classes = [(name := classes.get(folder)) and naming.as_key(name) for folder in folders]
    known = list(map(naming.as_key, names))
    return Layout(pictures, members, bool(splits), known, folder_classes, strays, masks)


def _with_parents(folder: str) -> Iterable[str]:
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
    yield ""


def _without_illustrations(images: dict[str, list[str]], source: Source) -> dict[str, list[str]]:
    """A picture of the dataset, lying at its top beside the folders, is not a sample."""
    top = images.get("", [])
    if len(images) > 1 and 0 < len(top) <= 3 and all(_ILLUSTRATIONS & set(naming.words(name)) for name in top):
        source.notes.append(f"ignored {counted(len(top), 'picture')} beside the folders: {listed(top)}")
        return {folder: names for folder, names in images.items() if folder}
    return images


def _are_not_classes(
    tree: Tree,
    classes: dict[str, str | None],
    homes: dict[str, str],
    images: dict[str, list[str]],
    masks: Masks,
    source: Source,
) -> bool:
    """Whether the folders only keep the files in lots, or hold one sample each."""
    own = {folder: name for folder in images if (name := classes.get(folder))}
    names = sorted(set(own.values()))
    if masks.folders and len(names) == sum(len(images[folder]) for folder in own):
        return True
    if masks.folders and len(names) > 1 and any(name.lower() in naming.IMAGES for name in names):
        raise DatasetError(
            f"{tree.name}: beside the masks lie {listed(names)}, which may be classes or further masks. Move away "
            f"those that are not samples; or, if all are classes, pass {_BY_PARENT}."
        )
    places = {(homes[folder], name) for folder, name in own.items()}
    if masks.folders and len(places) == len(names) and len({split for split, _ in places}) > 1:
        source.notes.append("the folders were not taken for classes, since no two splits share one")
        return True

    def is_shard(folder: str, name: str) -> bool:
        # Classes are numbered too, but only a shard's number begins the number of each of its files.
        stems = map(naming.stem, images[folder])
        numbered = len(name) >= 5 and all(s.isdigit() and s.startswith(name) for s in stems)
        return numbered or bool(_SHARD.fullmatch(name))

    if own and all(is_shard(folder, name) for folder, name in own.items()):
        source.warnings.append(
            f"the folders {listed(names)} were taken for shards. If they are classes, pass {_BY_PARENT}"
        )
        return True
    if masks.folders or (len(names) > 1 and any(name.lower() in ("images", "imgs") for name in names)):
        source.warnings.append(
            f"the folders {listed(names)} were taken for classes. If they are not, pick the other fields with --field"
        )
    return False


def _doubt_classes(tree: Tree, classes: dict[str, str | None], images: dict[str, list[str]], source: Source) -> None:
    """Refuse or warn where the folders that would be classes look like something else."""
    below: dict[str, set[str]] = {}
    for folder in images:
        if name := classes.get(folder):
            below.setdefault(name, set()).update(f"/{folder}/".partition(f"/{name}/")[2].split("/")[:1])
    names = sorted(below)
    for name in names if len(names) > 2 else ():
        if len(below[name]) == len(names) - 1 and below[name] == set(names) - {name}:
            raise DatasetError(
                f"{tree.name}: {name!r} holds the folders beside it again. Convert that folder alone; or, to take "
                f"both copies, pass {_BY_PARENT}."
            )
    if len(names) > 1 and len(shared := set.intersection(*below.values()) - {""}) > 1:
        source.warnings.append(
            f"the folders {listed(names)} were taken for classes, though each holds {listed(sorted(shared))}. "
            f"If those are the classes, pass {_BY_PARENT}"
        )
    if len(names) == 2 and (any(map(naming.is_input, names)) or names == ["X", "Y"]):
        first, second = (
            {naming.stem(n) for f in images if classes.get(f) == name for n in images[f]} for name in names
        )
        if first == second:
            raise DatasetError(
                f"{tree.name}: the files of {listed(names)} have the same names, so they may be pairs. If one folder "
                f"holds masks, name the two images and masks; if they are classes, pass {_BY_PARENT}."
            )


def _below_common_folder(parts: dict[str, Parts], images: dict[str, list[str]]) -> dict[str, Parts]:
    """Drop the leading folders that all images share, such as `images/`, unless they could be a split or a class."""
    while len(tops := {tuple(parts[folder][:1]) for folder in images}) == 1 and (top := tops.pop()):
        is_last = all(len(parts[folder]) == 1 for folder in images)
        beside_empty_classes = (
            is_last and not naming.is_image(top[0]) and any(p and p[0] != top[0] for p in parts.values())
        )
        if top[0].lower() in naming.SPLITS or beside_empty_classes:
            break
        parts = {folder: rest[1:] for folder, rest in parts.items() if rest[:1] == list(top)}
    return parts


def _class_folders(parts: dict[str, Parts], images: dict[str, list[str]], split: str) -> dict[str, str | None]:
    """Each folder's class within one split: its first component that says something."""
    while len(tops := {tuple(rest[:1]) for folder, rest in parts.items() if folder in images}) == 1 and (
        top := tops.pop()
    ):
        words = set(naming.words(top[0]))
        deeper = all(len(rest) > 1 for folder, rest in parts.items() if folder in images)
        if not (words <= naming.FILLERS | _UNLABELLED | {split} or (split in words and deeper)):
            break
        parts = {folder: rest[1:] if rest[:1] == list(top) else [] for folder, rest in parts.items()}
    return {folder: rest[0] if rest else None for folder, rest in parts.items()}
