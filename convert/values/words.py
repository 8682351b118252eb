"""What people's names for files, folders, columns and arrays conventionally mean."""

import re
from collections.abc import Iterable
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_RUN_TOGETHER = re.compile(r"(?i)^([xy](?=(train|test|val)$)|(train|test|val)(?=([xy]|set|data|labels|batch)$))")
SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")
IMAGES = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "photo", "photos", "picture", "pictures", "jpg", "png"}
)
MASKS = frozenset(
    {"mask", "masks", "seg", "segs", "segmentation", "segmentations", "annotation", "annotations", "gt", "scribble"}
    | {"label", "labels", "trimap", "trimaps", "groundtruth"}
)
_LABELS = frozenset(
    {"label", "labels", "lbl", "class", "classes", "cls", "category", "categories", "target", "targets", "y"}
)
_DATA = IMAGES | {"x", "data", "input", "inputs", "feature", "features", "volume", "volumes"}
TABLES = frozenset({"metadata", "labels", "label", "annotations", "annotation", "ann", "captions", "gt", "solution"})
# Words that add nothing to a split's name, as in `train_set` or `test_images`.
FILLERS = IMAGES | {"set", "data", "dataset", "split"}


def words(name: str) -> list[str]:
    """`trainLabels_2` is train, labels, 2."""
    return [word.lower() for word in _WORD.findall(_RUN_TOGETHER.sub(r"\1_", name))]


def split_in(name: str) -> str | None:
    """The split that a name mentions, if it mentions exactly one."""
    found = set(words(name)) & set(SPLITS)
    return found.pop() if len(found) == 1 else None


def same_split(first: str, second: str) -> bool:
    """Whether two spellings, such as val and validation, mean one split."""
    return first[:3] == second[:3]


def without_split(name: str) -> str:
    """`train_set_x` and `x_train` are both `x`."""
    split = split_in(name)
    pattern = rf"(?i)^{split}([\W_]?set(?=[\W_]|$))?[\W_]*|[\W_]*{split}([\W_]?set)?$|(?<=[\W_]){split}[\W_]+"
    return name if split is None else re.sub(pattern, "", name, count=1)


def is_image(name: str) -> bool:
    return not IMAGES.isdisjoint(words(name))


def is_data(name: str) -> bool:
    return not _DATA.isdisjoint(words(name))


def is_input(name: str) -> bool:
    """Whether a name says only that it is what a model is given."""
    return name.lower() in ("input", "inputs", "image", "images", "img", "imgs")


def is_label(name: str) -> bool:
    found = words(name)
    # `y` is a label only by itself: `center_y` and `y1` are coordinates.
    return found == ["y"] or not (_LABELS - {"y"}).isdisjoint(found)


def is_mask(name: str) -> bool:
    return is_label(name) or not MASKS.isdisjoint(words(name))


def is_table(path: str) -> bool:
    """Whether a file is named as label tables are."""
    return not TABLES.isdisjoint(words(stem(path))) or split_in(stem(path)) is not None


def is_class_names(name: str) -> bool:
    found = set(words(name))
    return bool(found & {"classes", "classnames", "categories"} or (found & _LABELS and found & {"name", "names"}))


def natural(name: str) -> list[Any]:
    """A sort key that puts part2 before part10."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


def in_split_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (SPLITS.index(name) if name in SPLITS else len(SPLITS), name))


def stem(name: str) -> str:
    """A file's name without its folder or extension."""
    base = name.rpartition("/")[2]
    return base.rpartition(".")[0] or base


def as_key(path: str) -> str:
    """A file name as valid text. Bytes that are not UTF-8 are spelled out, as in `\\xe9`."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")
