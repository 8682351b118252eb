"""From a source's tables to the rules that join them, with a word on each table that is not used."""

from msgspec.structs import replace as edited

from convert.sources.build import Gathered
from convert.sources.guess import exports, legends, rivals, tables
from convert.sources.guess.claims import generalise, loosely, merged
from convert.sources.guess.headings import Joiner
from convert.sources.guess.tables import DATA_SUFFIXES, Fit, Survey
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
    chance = _chance_fits(survey.fits, pins)
    fits = rivals.chosen([fit for fit in survey.fits if fit.path not in chance], gathered, pins, trail)
    problems = _problems(survey, gathered)
    bare = "label" not in gathered.values and not fits and not gathered.joins
    if asked or not of_arrays:
        _expect_usable(inventory, survey, problems, bare or bool(pins.label_column and not fits), pins)

    joiner = Joiner(gathered, [fit for fit in fits if not fit.format], of_arrays, pins, trail)
    exported, settings = exports.join_exports([fit for fit in fits if fit.format], gathered, trail)
    _warn_of_blanks(fits, trail)
    used = {fit.path for fit in fits}
    specs, lists = _with_class_names(gathered, joiner, [path for path in paths if path not in used])
    left = {path: problem for path, problem in problems.items() if path not in lists}
    passed = _passed_over(left, survey, bare or of_arrays, trail)
    spare = [path for path in dict.fromkeys([*(fit.path for fit in survey.fits), *lists]) if path not in used]
    if spare:
        trail.because(f"nothing more is needed from {listed(spare)}")
    sources = {spec.classes for spec in specs.values()}
    ignored = [loosely(path, "ignore", "file") for path in spare + passed if legends.pattern(path) not in sources]

    claims = joiner.claims + exported + ignored
    recipe = generalise(claims, _others(gathered, {claim.path for claim in claims}))
    return merged(recipe, Recipe(map={"split": joiner.split_names}, fields=specs), settings)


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
    if not survey.unrelated:
        return survey.broken
    example = gathered.samples.matcher.paths[0]
    return survey.broken | dict.fromkeys(survey.unrelated, f"none of its cells names an image, such as {example!r}")


def _expect_usable(inventory: Inventory, survey: Survey, problems: dict[str, str], needed: bool, pins: Pins) -> None:
    """A table that was named, or that samples without labels seem to need, is never passed over."""
    for path, problem in problems.items():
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
        if blank and not fit.format and not str(fit.split).startswith("test"):
            trail.warn(f"{fit.title!r} has no values in {listed(blank)}")


def _with_class_names(gathered: Gathered, joiner: Joiner, spare: list[str]) -> tuple[dict[str, FieldSpec], list[str]]:
    """The fields' settings, with names for numeric labels; and the files that are lists of the classes."""
    inventory, folders = gathered.ledger.inventory, gathered.samples.values.get("label")
    found, specs, lists = legends.find(inventory, spare), dict(joiner.specs), list[str]()
    if folders:
        lists += [path for path, legend in found.items() if legend.lists(set(filter(None, folders.present())))]
    for name, labels in joiner.labels.items():
        spec = specs.get(name, FieldSpec())
        if spec.separator:
            labels = {part.strip() for cell in labels for part in cell.split(spec.separator)}
        ids = set((integer_ids(labels) or {}).values())
        lists += legends.explained(found, labels, ids)
        unnamed = ids and not spec.classes and not (folders and name == "label")
        if unnamed and (classes := legends.naming(inventory, found, ids)):
            specs[name] = edited(spec, classes=classes)
    return specs, lists
