"""Which column of a table names the samples."""

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess.trail import Trail, Weight
from convert.sources.recipe import Rule
from convert.sources.tables import annotations
from convert.sources.tables.matching import Matcher
from convert.sources.tables.table import Table
from convert.values import words

_SAMPLED = 2000
# By column, the name that each of some cells has among the samples.
_Spelled = dict[str, list[str | None]]


def is_picture(cell: str) -> bool:
    return cell.lower().endswith(PICTURE_SUFFIXES)


def choose(table: Table, rule: Rule, matcher: Matcher, trail: Trail) -> str | None:
    """A column that fits by accident, as row numbers do, must not beat one that is named for the file."""
    if rule.format in annotations.FORMATS:
        counts = _counts(_spelled(table, [name for name in ("file", "original") if name in table.columns], matcher))
        return max(counts, key=counts.__getitem__, default=None)
    spelled = _spelled(table, list(table.columns), matcher)
    counts = _counts(spelled)
    pictures = [name for name in counts if _names_pictures(table.columns[name], matcher)]
    fitting = pictures or [name for name, count in counts.items() if 2 * count >= max(counts.values())]
    merits = {name: (*_merit(name), counts[name]) for name in fitting}
    best = max(fitting, key=merits.__getitem__, default=None)
    if best is None or pictures:
        return best
    return _asked(best, {name: spelled[name] for name in fitting if merits[name] == merits[best]}, rule, trail)


def _asked(best: str, equals: _Spelled, rule: Rule, trail: Trail) -> str:
    rival = next((name for name in equals if equals[name] != equals[best]), None)
    if rival is None:
        return best
    text = f"in {rule.table!r}, both {best!r} and {rival!r} name the samples, and they disagree"
    return rival if trail.choose(Weight.WARN, text, f"the key is {best!r}", f"the key is {rival!r}") else best


def _spelled(table: Table, names: list[str], matcher: Matcher) -> _Spelled:
    step = len(table) // _SAMPLED + 1
    found = {name: list(map(matcher.spelling, table.columns[name][::step])) for name in names}
    if step == 1 or any(map(any, found.values())):
        return found
    return {name: list(map(matcher.spelling, table.columns[name])) for name in names[:8]}


def _counts(spelled: _Spelled) -> dict[str, int]:
    return {name: len(set(own) - {None}) for name, own in spelled.items() if any(own)}


def _names_pictures(cells: list[str], matcher: Matcher) -> bool:
    """With their own extension: under another, a name is more likely that of the sample's mask."""
    return any(is_picture(matcher.spelling(cell) or "") for cell in cells[:50])


def _merit(name: str) -> tuple[bool, bool, bool]:
    return not words.is_mask(name), words.has(name, words.FILE_COLUMNS), words.has(name, words.ID_COLUMNS)
