"""From a source's tables to the rules that join them, with a word on each table that is not used."""

import re

from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import contests, exports, legends, objects, rivals, tables
from convert.sources.guess.claims import Claim, generalise, loosely, merged
from convert.sources.guess.fits import Fit, reach
from convert.sources.guess.headings import Joiner
from convert.sources.guess.tables import DATA_SUFFIXES, Survey
from convert.sources.guess.trail import Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import FieldSpec, Recipe
from convert.values import words
from convert.values.labels import integer_ids
from convert.values.names import stem, suffix
from readers.errors import DatasetError
from readers.text import listed


def join_tables(inventory: Inventory, gathered: Gathered, labelled: bool, pins: Pins, trail: Trail) -> Recipe:
    """`labelled` means that arrays hold labels or masks, which only a table that was named replaces."""
    first = gathered.rules[0]
    of_arrays = first.found.sort == "array" and first.rule.named.get("affine") != "@affine"
    asked = bool(pins.tables or pins.label_column)
    paths = tables.candidates(inventory, gathered.ledger.unclaimed()[0], pins)
    survey = tables.survey(gathered, paths if asked or not labelled else [], pins, trail)
    bare = "label" not in gathered.values and not gathered.joins
    if bare and (ordered := _by_position(survey, gathered)):
        survey, fits, bare = Survey(ordered, survey.broken), _if_in_order(ordered, gathered, trail), False
    else:
        fits = _usable(survey, gathered, pins, trail)
        bare = bare and not fits
    if asked or not of_arrays:
        _expect_usable(survey, gathered, bare, bool(fits), pins)
    claims, settings = _joined(fits, paths, gathered, of_arrays, pins, trail)
    ignored = _ignored(survey, claims, settings, gathered, bare or of_arrays, trail)
    claims += [loosely(path, "ignore", "file") for path in ignored]
    recipe = generalise(claims, _others(gathered, {claim.path for claim in claims}))
    return merged(recipe, edited(settings, ignore=()))


def with_rest_as_train(recipe: Recipe, trail: Trail) -> Recipe:
    """Where lists name only the samples that are held out."""
    lists = [rule for rule in recipe.join if rule.split or "{split" in rule.pattern]
    if not lists or any(rule.columns != {} or str(rule.split).startswith("train") or not rule.split for rule in lists):
        return recipe
    trail.because(f"what is not in {listed([rule.pattern for rule in lists])} is train")
    return edited(recipe, samples=tuple(edited(rule, split="train") for rule in recipe.samples))


def _usable(survey: Survey, gathered: Gathered, pins: Pins, trail: Trail) -> list[Fit]:
    chance = _chance_fits(survey.fits, pins)
    fits = objects.unnested([fit for fit in survey.fits if fit.path not in chance], gathered, trail)
    fits = rivals.chosen(fits + contests.test_lists(fits, gathered, pins), gathered, pins, trail)
    _warn_of_blanks(fits, trail)
    return fits


def _by_position(survey: Survey, gathered: Gathered) -> list[Fit]:
    """One table, or one for each split. Class numbers alone may by chance be the names of a few files."""
    by_chance = [fit.path for fit in survey.fits if not fit.columns and 2 * len(fit.rows) <= len(fit.table)]
    if gathered.samples.lengths is not None or len(by_chance) < len(survey.fits):
        return []
    paths = [path for path in survey.unrelated + by_chance if words.is_table(path) or words.is_label(stem(path))]
    found = {fit.split: fit for path in reversed(paths) if (fit := tables.by_position(gathered, path))}
    return [found[None]] if None in found else list(reversed(found.values()))


def _if_in_order(fits: list[Fit], gathered: Gathered, trail: Trail) -> list[Fit]:
    """Only files that are numbered as the rows are show that they are in the same order."""
    text = f"none of the cells of {listed([fit.title for fit in fits])} names an image, but it has a row for each"
    counted = all(_are_counted([gathered.samples.matcher.paths[sample] for sample in fit.rows]) for fit in fits)
    weight = Weight.OFFER if counted else Weight.ASK if suffix(fits[0].path) in DATA_SUFFIXES else Weight.WARN
    if not trail.affirms(counted, weight, text, "its rows are in the order of the names", "it is not used"):
        return []
    trail.because(f"{text}, so they were taken in the order of the files' numbers")
    return fits


def _are_counted(paths: list[str]) -> bool:
    """Whether they differ only in a number, which runs from 0 or 1 without a gap."""
    parts = [re.fullmatch(r"(.*?)([0-9]{1,12})(\D*)", path) for path in paths]
    numbers = sorted(int(own[2]) for own in parts if own)
    is_one_series = len({own and (own[1], own[3]) for own in parts}) == 1
    return is_one_series and numbers in (list(range(len(paths))), list(range(1, len(paths) + 1)))


def _joined(
    fits: list[Fit], paths: list[str], gathered: Gathered, of_arrays: bool, pins: Pins, trail: Trail
) -> tuple[list[Claim], Recipe]:
    """The joins, and a recipe with their settings. Its `ignore` has the paths of the lists of classes."""
    joiner = Joiner(gathered, [fit for fit in fits if not fit.format], of_arrays, pins, trail)
    exported, settings = exports.join_exports([fit for fit in fits if fit.format], gathered, trail)
    labels = _labels_so_far(gathered, fits) | joiner.labels
    used = {fit.path for fit in fits}
    sources = [path for path in paths if path not in used] + [fit.path for fit in fits if _may_hold_legend(fit)]
    specs, lists = _with_class_names(gathered, labels, joiner.specs | settings.fields, sources)
    in_order = gathered.samples.lengths is None and any(fit.rule.key is None for fit in fits)
    own = Recipe(order="natural" if in_order else None, map={"split": joiner.split_names}, ignore=tuple(lists))
    return joiner.claims + exported, merged(own, edited(settings, fields=specs))


def _may_hold_legend(fit: Fit) -> bool:
    return bool(fit.rule.at) and not fit.format and suffix(fit.path) == ".json"


def _labels_so_far(gathered: Gathered, fits: list[Fit]) -> dict[str, set[str]]:
    """The classes of boxes, from the files beside the pictures or from a tool's export."""
    beside = gathered.values.get("box_labels")
    labels = {label for own in beside.present() if isinstance(own, tuple) for label in own} if beside else set()
    labels.update(*(fit.columns.get("label", ()) for fit in fits if fit.format and fit.format.boxes))
    return {"box_labels": labels - {""}} if labels else {}


def _ignored(
    survey: Survey, claims: list[Claim], settings: Recipe, gathered: Gathered, needed: bool, trail: Trail
) -> list[str]:
    """The tables that add nothing, or that got a warning of their own. A list of some samples may be a split."""
    used, lists = {claim.path for claim in claims}, settings.ignore
    left = {path: why for path, why in _problems(survey, gathered).items() if path not in lists}
    passed = _passed_over(left, survey, needed, trail)
    known = [fit.path for fit in survey.fits if not _is_selection(fit, gathered)]
    spare = [path for path in dict.fromkeys([*known, *lists]) if path not in used]
    if spare:
        trail.because(f"nothing more is needed from {listed(spare)}")
    sources = {spec.classes for spec in settings.fields.values()}
    return [path for path in spare + passed if legends.pattern(path) not in sources]


def _is_selection(fit: Fit, gathered: Gathered) -> bool:
    is_plain = not (fit.columns or fit.split or fit.format) and fit.orphans < len(fit.rows)
    return is_plain and len(fit.rows) < reach(gathered, fit)


def _others(gathered: Gathered, taken: set[str]) -> list[tuple[str, str]]:
    """Items that the tables' patterns must not match."""
    files = [("file", path) for path in gathered.ledger.inventory.types if path not in taken]
    folders = gathered.ledger.inventory.files["picture"]
    return files + [("picture", f"{folder}/{names[0]}".lstrip("/")) for folder, names in folders.items()]


def _chance_fits(fits: list[Fit], pins: Pins) -> set[str]:
    """Beside another table, the ids in a list of classes are not pictures that are named by number."""
    lists = set()
    for fit in fits:
        numbered = not pins.tables and fit.rule.key and fit.table.column(fit.rule.key)[0].isdecimal()
        distinct = all(len(set(own)) == len(own) for own in fit.columns.values())
        if numbered and distinct and (words.is_class_names(stem(fit.path)) or words.is_label(str(fit.rule.key))):
            lists.add(fit.path)
    return lists if any(fit.columns and fit.path not in lists for fit in fits) else set()


def _problems(survey: Survey, gathered: Gathered) -> dict[str, str]:
    return survey.broken | {path: tables.why_unrelated(gathered, path) for path in survey.unrelated}


def _expect_usable(survey: Survey, gathered: Gathered, bare: bool, has_table: bool, pins: Pins) -> None:
    """A table that was named, or that samples without labels seem to need, is never passed over."""
    inventory, needed = gathered.ledger.inventory, bare or bool(pins.label_column and not has_table)
    for path, problem in _problems(survey, gathered).items():
        named = words.has(stem(path), words.TABLES) and suffix(path) in DATA_SUFFIXES
        is_sheet = inventory.types.get(path) == "sheet"
        if pins.tables or (named and path in survey.broken) or (needed and (named or is_sheet)):
            raise DatasetError(
                f"{inventory.blob(path).name}: {problem}. Mend it, or pass --labels none to go without a table."
            )
    if pins.label_column not in (None, "none") and needed:
        raise DatasetError(
            f"{inventory.tree.name}: --label-column needs a label table, and none was found. Name it with --labels."
        )


def _passed_over(problems: dict[str, str], survey: Survey, needed: bool, trail: Trail) -> list[str]:
    """The tables whose cause is worth a warning of its own. The ledger reports the others."""
    by_cause: dict[str, list[str]] = {}
    for path, problem in problems.items():
        expected = words.is_table(path) and not words.is_class_names(stem(path))
        if (expected and needed) or (path in survey.broken and (expected or suffix(path) in DATA_SUFFIXES)):
            by_cause.setdefault(problem, []).append(path)
    for problem, paths in by_cause.items():
        trail.choose(Weight.WARN, f"did not use {listed(paths)}: {problem}", "nothing comes from there")
    return [path for paths in by_cause.values() for path in paths]


def _warn_of_blanks(fits: list[Fit], trail: Trail) -> None:
    """Only a test split is expected to leave its labels out."""
    for fit in fits:
        filled = (fit.rule.key, *fit.columns)
        blank = [name for name in fit.table.columns if words.is_label_column(name) and name not in filled]
        if blank and not (fit.format or fit.bare) and not str(fit.split).startswith("test"):
            trail.warn(f"{fit.title!r} has no values in {listed(blank)}")


def _with_class_names(
    gathered: Gathered, labels: dict[str, set[str]], specs: dict[str, FieldSpec], spare: list[str]
) -> tuple[dict[str, FieldSpec], list[str]]:
    """The fields' settings, with names for numeric labels; and the files that are lists of the classes."""
    inventory, count, folders = gathered.ledger.inventory, len(gathered.samples), gathered.samples.values.get("label")
    found, specs, lists = legends.find(inventory, spare), dict(specs), list[str]()
    if folders:
        names = set(filter(None, folders.present()))
        lists += [path for path, legend in found.items() if legend.lists(names)]
        lists += legends.restating(inventory, spare, names, count)
    for name, own in labels.items():
        spec = specs.get(name, FieldSpec(kind="label" if name == "box_labels" else None))
        if spec.separator:
            own = {part.strip() for cell in own for part in cell.split(spec.separator)}
        ids = set((integer_ids(own) or {}).values())
        lists += legends.explained(found, own, ids) + legends.restating(inventory, spare, own, count)
        unnamed = ids and not spec.classes and not (folders and name == "label")
        if unnamed and (classes := legends.naming(inventory, found, ids)):
            specs[name] = edited(spec, classes=classes)
    return specs, lists
