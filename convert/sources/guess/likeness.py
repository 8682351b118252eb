"""Folders that look like classes but repeat the samples: copies, previews, and partners that no word gives away."""

from collections import defaultdict
from contextlib import suppress

import numpy as np

from convert.sources.guess.claims import Claim, literal, loosely
from convert.sources.guess.classes import BY_PARENT
from convert.sources.guess.layout import Place
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.values import words
from convert.values.image_headers import natural_mode, read_header
from convert.values.names import join, stem
from readers import images
from readers.text import counted, listed

_FEW_VALUES, _MANY_VALUES = 16, 64


def without_extras(inventory: Inventory, files: Folders, sort: str, trail: Trail) -> tuple[Folders, list[Claim]]:
    """A picture of the dataset beside its folders is no sample, and nor is a second copy of them."""
    ignored, top = [], files.get("", [])
    if len(files) > 1 and 0 < len(top) <= 3 and all(words.has(name, words.ILLUSTRATIONS) for name in top):
        trail.because(f"ignored {counted(len(top), 'picture')} beside the folders: {listed(top)}")
        files, ignored = {f: names for f, names in files.items() if f}, [loosely(name, "ignore", sort) for name in top]
    if copy := _copy(inventory, files, trail):
        inner = next(folder for folder in files if folder.startswith(f"{copy}/"))
        ignored.append(Claim(join(inner, files[inner][0]), (literal(copy), "/**"), "ignore", sort=sort))
        files = {folder: names for folder, names in files.items() if not folder.startswith(f"{copy}/")}
    return files, ignored


def _copy(inventory: Inventory, files: Folders, trail: Trail) -> str | None:
    """A folder that holds the folders beside it again."""
    below: dict[str, set[str]] = defaultdict(set)
    for top, _, rest in (folder.partition("/") for folder in files):
        below[top].add(rest.partition("/")[0])
    name = next((n for n, own in below.items() if len(own) == len(below) - 1 > 1 and own == below.keys() - {n}), None)
    if name is None:
        return None
    outer = {folder: names for folder, names in files.items() if not folder.startswith(f"{name}/")}
    paths = [join(folder, names[0]) for folder, names in outer.items()][:8]
    same = 2 * len(outer) == len(files) and all(
        files.get(f"{name}/{folder}") == names for folder, names in outer.items()
    )
    same = same and all(inventory.blob(path).read() == inventory.blob(f"{name}/{path}").read() for path in paths)
    text = f"{name!r} holds the folders beside it again"
    if trail.choose(Weight.OFFER if same else Weight.ASK, text, "it is a copy, and is left out", "it is read too"):
        return None
    trail.because(f"{text}, and was left out as a copy")
    return name


def partner_folders(
    inventory: Inventory, files: Folders, places: dict[str, Place], sort: str, trail: Trail
) -> dict[str, bool]:
    """The would-be classes that hold partners of another's files, each with whether those are masks.

    Classes are often numbered alike too, so equal stems count only along with some other sign.
    """
    folders = {folder: str(places[folder].label) for folder in files if places[folder].label}
    if not 1 < len(set(folders.values())) <= 5:
        return {}
    paths: dict[str, dict[tuple[str | None, str], str]] = defaultdict(dict)
    for folder, name in folders.items():
        paths[name] |= {(places[folder].split, stem(own)): join(folder, own) for own in files[folder][:200]}
    first, *others = names = sorted(
        paths, key=lambda name: (not words.has(name, words.DATA | words.PLAIN_PICTURES), name)
    )
    if any(paths[name].keys() != paths[first].keys() for name in others):
        return {}
    forms = {
        name: _form(inventory, list(paths[name].values())[:4]) if sort == "picture" else (set(), 0) for name in names
    }
    first = max(names, key=lambda name: forms[name][1] > _MANY_VALUES)
    masks = {
        name: 1 < forms[name][1] <= _FEW_VALUES and forms[first][1] > _MANY_VALUES for name in names if name != first
    }
    weight, likely = _evidence(names, first, masks, forms)
    text = (
        f"the files of {listed(names)} have the same names, so they may be pairs; {BY_PARENT} would make them classes"
    )
    answers = ["they are classes", f"they go with {first!r}"]
    return (
        masks
        if len(paths[first]) > 1 and trail.choose(weight, text, *answers[:: -1 if likely else 1]) != likely
        else {}
    )


def _evidence(
    names: list[str], first: str, masks: dict[str, bool], forms: dict[str, tuple[set[object], int]]
) -> tuple[Weight, bool]:
    """How sure it is, and whether they are likelier to be pairs."""
    if all(masks.values()) or first.lower() in words.INPUTS:
        return Weight.OFFER, True
    if names == ["X", "Y"]:
        return Weight.ASK, True
    differ = (
        all(len(forms[name][0]) == 1 for name in names) and len(set().union(*(forms[name][0] for name in names))) > 1
    )
    worded = all(words.has(name, words.VIEWS) for name in names) or any(words.has(n, words.MASK_FOLDERS) for n in names)
    return Weight.WARN if differ or worded else Weight.OFFER, False


def _form(inventory: Inventory, paths: list[str]) -> tuple[set[object], int]:
    """The pictures' sizes and modes, and the most distinct values in any."""
    forms, values = set[object](), 0
    for data in (inventory.blob(path).read() for path in paths):
        with suppress(images.ImageError):
            header = read_header(data, True)
            forms.add((header.height, header.width, header.mode))
            values = max(values, len(np.unique(images.decode(data, natural_mode(header.mode, "mask"), True)[::2, ::2])))
    return forms, values
