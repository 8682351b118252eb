"""Deciding what a tree of files is: an ordered table of rules, each of which says why it matched."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from convert.options import SOURCE_KINDS, Options, flag
from convert.sources.census import Census, describe_ignored, take_census
from convert.sources.files.archives import Budget, unpack
from convert.sources.files.tree import Tree
from convert.values import words as naming
from convert.values.columns import Source
from readers import limits
from readers.errors import DatasetError
from readers.text import counted, listed


@dataclass(frozen=True)
class Rule:
    """`convert.sources.<kind>.read(tree, census, options)` reads what the rule matches, and may use `flags`.

    A rule needs files of one of the sorts it `reads`. Its `test` may then decline them, or say why they match.
    """

    kind: str
    reads: tuple[str, ...]
    noun: str
    test: Callable[[Tree, Census], str | None] | None = None
    flags: tuple[str, ...] = ()

    def paths(self, census: Census) -> list[str]:
        return [path for sort in self.reads for path in census.files[sort]]


def _is_cifar(tree: Tree, census: Census) -> str | None:
    return importlib.import_module("convert.sources.containers.cifar").recognise(tree, census)


def _is_webdataset(tree: Tree, census: Census) -> str | None:
    return (
        importlib.import_module("convert.sources.containers.webdataset").recognise(tree, census)
        if tree.archives
        else None
    )


RULES = (
    Rule("dataset", ("dataset",), "dsferry manifest"),
    Rule("webdataset", (), "", _is_webdataset),
    Rule("lmdb", ("lmdb",), "LMDB file"),
    Rule("cifar", ("pickle", "records"), "", _is_cifar),
    Rule("parquet", ("parquet",), "Parquet file"),
    Rule("arrays", ("hdf5", "npz", "npy"), "HDF5 or NumPy file",
         flags=("sample_axis", "labels", "label_column")),
    Rule("images", (), "", lambda _, census: counted(census.image_count, "image file") if census.images else None,
         flags=("labels", "label_column")),
)  # fmt: skip


def read_tree(tree: Tree, options: Options, split: str | None) -> Source:
    tree, census = _opened(tree, options)
    tree.split = split
    rule, why = _detect(tree, census, options)
    for path in rule.paths(census):
        if path in census.impostors:
            raise DatasetError(f"{tree.shown(path)}: {census.impostors[path]}.")
    for name in {name for other in RULES for name in other.flags} - set(rule.flags):
        if name in options.given():
            raise DatasetError(
                f"{tree.name}: {flag(name)} does not apply to this source, which is {rule.kind} ({why})."
            )
    source: Source = importlib.import_module(
        f"convert.sources.{'' if rule.kind in ('images', 'arrays') else 'containers.'}{rule.kind}"
    ).read(tree, census, options)
    source.kind, source.why = rule.kind, why
    source.warnings += tree.warnings
    if rule.kind not in ("dataset", "webdataset"):
        _report_ignored(tree, census, rule, source)
    return source


def _opened(tree: Tree, options: Options) -> tuple[Tree, Census]:
    """The tree inside any wrapper folders, with its archives unpacked if they are where the data is."""
    budget = None
    for depth in range(limits.ARCHIVE_NESTING + 1):
        tree = _unwrapped(tree)
        census = take_census(tree)
        packed = census.files["archive"]
        # img2dataset leaves an index beside each shard.
        stems = {path.rpartition(".")[0] for path in packed}
        indexes = [path for path in census.files["parquet"] if path.rpartition(".")[0] in stems]
        loose = census.image_count + sum(len(rule.paths(census)) for rule in RULES) - len(indexes)
        if not packed or census.files["dataset"]:
            break
        if tree.archives and (options.from_ == "webdataset" or (not options.from_ and _is_webdataset(tree, census))):
            break
        # An archive that lies beside what was unpacked from it is left alone.
        if loose > len(packed) or (loose and _bytes(tree, packed) < 10 * _loose_bytes(tree, census)):
            break
        for path in set(packed) & set(census.impostors):
            raise DatasetError(f"{tree.shown(path)}: {census.impostors[path]}.")
        if depth == limits.ARCHIVE_NESTING:
            raise DatasetError(f"{tree.name}: archives are nested over {limits.ARCHIVE_NESTING} deep. Unpack it first.")
        budget = budget or Budget(_bytes(tree, packed))
        tree = unpack(tree, packed, budget)
    return tree, census


def _unwrapped(tree: Tree) -> Tree:
    while True:
        tops = [folder for folder in tree.folders if folder and "/" not in folder]
        files = [name for name in tree.folders[""] if not name.lower().startswith(("readme", "licen", "citation"))]
        if files or len(tops) != 1 or tops[0].lower() in naming.SPLITS:
            return tree
        tree = tree.inside(tops[0])


def _bytes(tree: Tree, paths: list[str]) -> int:
    return sum(tree.blob(path).size for path in paths)


def _image_bytes(tree: Tree, census: Census) -> int:
    """Judged from a few of each folder."""
    samples = [(names[:8], folder, len(names)) for folder, names in census.images.items()]
    return sum(
        _bytes(tree, [f"{folder}/{n}".lstrip("/") for n in few]) * count // len(few) for few, folder, count in samples
    )


def _loose_bytes(tree: Tree, census: Census) -> int:
    return _image_bytes(tree, census) + sum(_bytes(tree, rule.paths(census)) for rule in RULES)


def _detect(tree: Tree, census: Census, options: Options) -> tuple[Rule, str]:
    if options.from_:
        rule = next(rule for rule in RULES if rule.kind == options.from_)
        if not (rule.paths(census) if rule.reads else census.images if rule.kind == "images" else tree.archives):
            raise DatasetError(f"{tree.name}: has no files that --from {rule.kind} can read. {_contents(tree, census)}")
        return rule, "as --from says"
    matches = []
    for rule in RULES:
        paths = rule.paths(census)
        if (paths or not rule.reads) and (
            why := rule.test(tree, census) if rule.test else counted(len(paths), rule.noun)
        ):
            if rule.kind in ("dataset", "webdataset"):
                return rule, why
            matches.append((rule, why))
    if not matches:
        raise DatasetError(f"{tree.name}: {_why_unknown(tree, census)}")
    if len(matches) == 1:
        return matches[0]
    # Where kinds are mixed, one is taken only if the others are plainly incidental: previews, or a saved model.
    amounts = {rule: _amount(tree, census, rule) for rule, _ in matches}
    for rule, why in matches:
        if all(_outweighs(amounts[rule], amount) for other, amount in amounts.items() if other is not rule):
            return rule, why
    found = " and ".join(f"{rule.kind} ({why})" for rule, why in matches)
    raise DatasetError(f"{tree.name}: holds both {found}. Say which to convert with --from.")


def _amount(tree: Tree, census: Census, rule: Rule) -> tuple[int, int]:
    """How many files the rule would read, and their bytes."""
    paths = rule.paths(census)
    return (len(paths), _bytes(tree, paths)) if paths else (census.image_count, _image_bytes(tree, census))


def _outweighs(ours: tuple[int, int], theirs: tuple[int, int]) -> bool:
    (count, size), (other_count, other_size) = ours, theirs
    by_size = size >= 10 * other_size and other_count <= max(count, 3)
    return by_size or (count >= 10 * other_count and size >= other_size) or count >= 100 * other_count


def _contents(tree: Tree, census: Census) -> str:
    paths = list(tree.paths())
    return f"It holds {describe_ignored(paths)}." if paths else "It is empty."


def _why_unknown(tree: Tree, census: Census) -> str:
    if census.impostors:
        path, cause = next(iter(census.impostors.items()))
        return f"{cause}." if len(census.others()) == 1 else f"no data was found. For {path!r}, {cause}."
    return f"no data was found. {_contents(tree, census)} The kinds of source are {', '.join(SOURCE_KINDS)}."


def _report_ignored(tree: Tree, census: Census, rule: Rule, source: Source) -> None:
    used = set(rule.paths(census)) | source.used
    ignored = [path for path in census.others() if path not in used]
    data = [p for other in RULES for p in other.paths(census) if p not in used] + census.files["archive"]
    if ignored:
        source.notes.append(f"ignored {counted(len(ignored), 'other file')}: {describe_ignored(ignored)}")
    if data:
        source.warnings.append(f"ignored {listed(data)}, which may hold data; name such a file to convert it")
    if census.images and rule.kind != "images":
        source.notes.append(f"ignored {counted(census.image_count, 'image file')}")
    if tree.junk:
        source.notes.append(f"ignored {counted(tree.junk, 'hidden or system file')}")
