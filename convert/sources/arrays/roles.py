"""What the names of arrays say about them, beyond what holds for files and columns too."""

from convert.values import words as naming

PART_WORDS = frozenset({"part", "shard", "chunk", "batch", "block", "fold"})
_STATISTICS = frozenset({"mean", "std", "var", "min", "max", "counts", "weights", "affine", "spacing"})
# Views of one sample. Arrays named so are fields, however alike they are.
_VIEWS = frozenset(
    {"left", "right", "noisy", "clean", "lr", "hr", "low", "high", "blur", "blurred", "sharp", "before", "after"}
    | {"source", "output", "outputs", "rgb", "depth", "flair", "imag", "anchor", "query", "gallery", "original"}
    | {"obs", "observations", "state", "states", "next", "ids"}
)


def is_mask(name: str) -> bool:
    return naming.is_mask(name) or "gts" in naming.words(name)


def is_statistic(name: str) -> bool:
    return not _STATISTICS.isdisjoint(naming.words(name))


def is_part(name: str) -> bool:
    return not PART_WORDS.isdisjoint(naming.words(name))


def could_be_class(name: str) -> bool:
    """Whether a name is a plain word such as `cat`, with no number and no conventional meaning."""
    words = naming.words(name)
    plain = len(name) > 1 and bool(words) and not any(map(str.isdigit, words)) and _VIEWS.isdisjoint(words)
    return plain and not (naming.is_data(name) or is_mask(name) or is_statistic(name) or is_part(name))
