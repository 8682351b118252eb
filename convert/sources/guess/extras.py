"""Pictures that came with a dataset and are not its samples: a project's figures, and second copies."""

from collections import defaultdict
from collections.abc import Iterable

from convert.sources.guess import splits
from convert.sources.guess.claims import Claim, literal, loosely
from convert.sources.guess.families import spread
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Folders, Inventory
from convert.sources.pins import Pins
from convert.values import words
from convert.values.names import join
from readers.text import counted, listed

_MOST_LOOSE = 10
# By top folder, the names of the folders in it. The empty name stands for pictures that lie right there.
_Tops = dict[str, set[str]]


def without(inventory: Inventory, files: Folders, sort: str, pins: Pins, trail: Trail) -> tuple[Folders, list[Claim]]:
    """The rest of the files, and claims that ignore the extras."""
    loose = _loose(files, pins, trail)
    ignored = [loosely(name, "ignore", sort) for name in loose]
    files = {folder: names for folder, names in files.items() if folder or not loose}
    copies = (_copy, _inner_copies)
    for find in copies if pins.label_regex else (*copies, _unsorted, _figures, _beside_the_splits):
        for top in find(inventory, files, _tops(files), trail):
            inner = {folder for folder in files if _lies_in(folder, top)}
            ignored.append(Claim(join(min(inner), files[min(inner)][0]), (literal(top), "/**"), "ignore", sort=sort))
            files = {folder: names for folder, names in files.items() if folder not in inner}
    return files, ignored


def _lies_in(folder: str, top: str) -> bool:
    return not top or f"{folder}/".startswith(f"{top}/")


def _tops(files: Folders) -> _Tops:
    below = defaultdict(set)
    for top, _, rest in (folder.partition("/") for folder in files):
        below[top].add(rest.partition("/")[0])
    return below


def _answers(names: list[str]) -> tuple[str, str]:
    subject = f"{listed(names)} {'are' if names[1:] else 'is'}"
    return f"{subject} left out", f"{subject} read too"


def _leaves_out(weight: Weight, text: str, names: list[str], trail: Trail) -> bool:
    if trail.choose(weight, text, *_answers(names)):
        return False
    trail.because(f"{text}, so {_answers(names)[0]}")
    return True


def _loose(files: Folders, pins: Pins, trail: Trail) -> list[str]:
    """A few pictures at the top, beside the folders of the samples."""
    top = files.get("", [])
    if len(files) < 2 or not 0 < len(top) <= _MOST_LOOSE:
        return []
    text = f"beside the folders, it has {counted(len(top), 'picture')}: {listed(top)}"
    if len(top) <= 3 and all(words.has(name, words.ILLUSTRATIONS) for name in top):
        trail.because(f"ignored {counted(len(top), 'picture')} beside the folders: {listed(top)}")
        return top
    if pins.label_regex or pins.tables or 6 * len(top) > sum(map(len, files.values())):
        return []
    are_figures = all(words.has(name, words.FIGURES | words.ILLUSTRATIONS) for name in top)
    return top if _leaves_out(Weight.OFFER if are_figures else Weight.WARN, text, top, trail) else []


def _copy(inventory: Inventory, files: Folders, tops: _Tops, trail: Trail) -> list[str]:
    """A folder that holds the folders beside it again."""
    name = next((n for n, own in tops.items() if len(own) == len(tops) - 1 > 1 and own == tops.keys() - {n}), None)
    if name is None or splits.in_name(name):
        return []
    weight = Weight.OFFER if words.has(name, words.DISCARDS) or _is_copy(inventory, files, "", name) else Weight.ASK
    return [name] if _leaves_out(weight, f"{name!r} repeats the folders that lie beside it", [name], trail) else []


def _inner_copies(inventory: Inventory, files: Folders, tops: _Tops, trail: Trail) -> list[str]:
    """`train/train` with what `train` holds. A class such as `cat/cat` keeps its copies, as in torchvision."""
    found = sorted(inner for outer, inner in _nestings(tops) if _is_copy(inventory, files, outer, inner))
    text = f"the files in {listed(found)} are copies of those one folder up"
    return found if found and _leaves_out(Weight.OFFER, text, found, trail) else []


def _nestings(tops: _Tops) -> list[tuple[str, str]]:
    """Each folder that may hold a copy of itself, with that copy."""
    nested = [top for top, own in tops.items() if top in own and len(own) > 1]
    pairs = [(top, join(top, top)) for top in nested if splits.in_name(top) or words.is_image(top)]
    if "" in tops and len(tops) == 2:
        pairs += [("", top) for top in tops if top]
    return pairs


def _is_copy(inventory: Inventory, files: Folders, outer: str, inner: str) -> bool:
    """Whether `inner` has the same paths as the rest of `outer`, and some of them the same bytes."""
    copies = {folder[len(inner) :].lstrip("/"): own for folder, own in files.items() if _lies_in(folder, inner)}
    rest = (folder for folder in files if _lies_in(folder, outer) and not _lies_in(folder, inner))
    if copies != {folder[len(outer) :].lstrip("/"): files[folder] for folder in rest}:
        return False
    paths = spread([join(folder, name) for folder, names in copies.items() for name in spread(names, 8)], 8)
    return all(inventory.are_copies(join(outer, path), join(inner, path)) for path in paths)


def _holds_copies(inventory: Inventory, pile: str, piled: Iterable[str], others: Folders) -> bool:
    """Every name of the other folders is in the pile, and a few of the files are compared."""
    if not set(piled).issuperset(name for names in others.values() for name in names):
        return False
    twins = [(join(folder, names[0]), join(pile, names[0])) for folder, names in spread(list(others.items()), 8)]
    return all(inventory.are_copies(ours, theirs) for ours, theirs in twins)


def _unsorted(inventory: Inventory, files: Folders, tops: _Tops, trail: Trail) -> list[str]:
    """One folder with the very files that the others hold sorted into classes or splits."""
    pile = max(files, key=lambda folder: len(files[folder]))
    top, others = pile.partition("/")[0], {folder: names for folder, names in files.items() if folder != pile}
    spare = len(files[pile]) - sum(map(len, others.values()))
    if not top or spare < 0 or len(others) < 2 or any(folder.partition("/")[0] == top for folder in others):
        return []
    if not _holds_copies(inventory, pile, files[pile], others):
        return []
    text = f"{pile!r} holds copies of the other folders' files" + (f", and {spare:,} more" if spare else "")
    return [top] if _leaves_out(Weight.WARN if spare else Weight.OFFER, text, [pile], trail) else []


def _figures(inventory: Inventory, files: Folders, tops: _Tops, trail: Trail) -> list[str]:
    """A project's plots and screenshots. They are no classes if the samples lie deeper, or code lies beside them."""
    named = sorted(filter(_is_named_for_figures, tops))
    count = sum(len(names) for folder, names in files.items() if folder.partition("/")[0] in named) if named else 0
    if not named or 4 * count > sum(map(len, files.values())):
        return []
    text = f"it has what seem to be figures in {listed(named)}"
    has_code = any(name.endswith((".py", ".ipynb")) for name in inventory.tree.folders[""])
    if has_code or all("" not in tops[top] for top in tops.keys() - named):
        return named if _leaves_out(Weight.OFFER, text, named, trail) else []
    return named if trail.choose(Weight.WARN, text, *reversed(_answers(named))) else []


def _is_named_for_figures(name: str) -> bool:
    return words.has(name, words.FIGURE_FOLDERS) and set(words.of(name)) <= words.FIGURE_FOLDERS | words.IMAGES


def _beside_the_splits(inventory: Inventory, files: Folders, tops: _Tops, trail: Trail) -> list[str]:
    """Where one folder alone is divided into splits, the others hold what it was made from, or something else."""
    divided = [top for top, own in tops.items() if len(own) > 1 and splits.of_names(own)]
    if len(divided) != 1 or len(tops) < 2 or "" in tops:
        return []
    roles = words.MASK_FOLDERS | words.PARTNERS
    if any(words.has(folder, roles) or splits.in_name(folder) for folder in files if not folder.startswith(divided[0])):
        return []
    others = sorted(tops.keys() - {divided[0]})
    text = f"{divided[0]!r} is divided into splits, and beside it lies {listed(others)}"
    return others if not words.has(divided[0], roles) and _leaves_out(Weight.WARN, text, others, trail) else []
