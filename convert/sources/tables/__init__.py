"""Label tables: parsing them, matching their cells to files, and typing their columns."""

from convert.sources.files.blobs import Blob
from convert.sources.files.listing import list_tree
from convert.sources.files.tree import Tree
from convert.values.columns import Source


def named_by_flag(tree: Tree, location: str, source: Source) -> dict[str, Blob]:
    """The files that `--labels` names, inside the source or elsewhere."""
    inside = location.removeprefix(f"{tree.root}/")
    if inside in tree:
        return {inside: tree.blob(inside)}
    other = list_tree([location], tree.scratch)
    source.linked.add(location)
    return {path: other.blob(path) for path in other.paths()}


def report(path: str, remarks: list[str], source: Source) -> None:
    """A guess at the encoding may have changed the text, so it is a warning."""
    for remark in remarks:
        (source.warnings if "UTF-8" in remark else source.notes).append(f"{path!r}: {remark}")
