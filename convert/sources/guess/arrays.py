"""Sources of arrays: HDF5, NumPy, MATLAB and idx files and pickled dicts, under one set of rules."""

from collections import Counter
from dataclasses import replace

from convert.sources.guess import array_files, axes, kinds, labelling, regrouping
from convert.sources.guess.bundles import Bundle, Item, all_items
from convert.sources.guess.claims import ignoring, merged
from convert.sources.guess.spelling import recipe_for
from convert.sources.guess.trail import NoReadingError, Trail, Weight
from convert.sources.inventory import Inventory
from convert.sources.pins import Pins
from convert.sources.recipe import Recipe, Rule
from convert.values import words
from readers.errors import DatasetError
from readers.text import listed


def read_arrays(inventory: Inventory, paths: list[str], by_name: bool, pins: Pins, trail: Trail) -> Recipe:
    """`by_name` means that a table names the files, which shows that each is one sample."""
    paths, copies = array_files.to_read(inventory, paths, trail)
    everything = array_files.bundles(inventory, paths, by_name, trail)
    lists = labelling.class_lists(everything, pins)
    found = _picked(inventory, regrouping.paired([_apart_from(bundle, lists) for bundle in everything]), pins)
    # 1.0.0 read all but idx files as fields.
    weight = Weight.ASK if inventory.types[found[0].first.file] == "idx" else Weight.WARN
    found = found if pins.arrays else regrouping.one_set(found, weight, trail)
    found, described = _samples(inventory, found, trail)
    found = found if by_name else regrouping.as_variables(found, pins, trail)
    as_classes = regrouping.are_by_class(found, pins, trail)
    if as_classes:
        found = regrouping.by_class(found)
    writer = array_files.writer(inventory, found[0].first.file)
    axis = _axis(found, writer, by_name, as_classes, pins, trail)
    keyed = any((_are_several(found), pins.axis is not None, axis is None))
    fields = [axes.per_sample(bundle, axis, bool(pins.arrays)) for bundle in found]
    described += all_items([bundle.without(own) for bundle, own in zip(found, fields, strict=True)])
    found = [bundle.without(bundle.arrays.keys() - own) for bundle, own in zip(found, fields, strict=True)]
    _expect_alike(found)
    tabled = by_name or labelling.has_label_table(inventory, pins)
    found, rule = _with_labels(found, axis, tabled, pins, trail)
    recipe = recipe_for(found, fields, rule, _other_items(everything, found, described, lists), keyed)
    names = labelling.class_names(inventory, paths, lists, everything)
    specs = kinds.of_bundles(found, fields, names, _is_untyped(writer, found), pins, trail)
    if axis is None and not tabled and not rule.columns:
        specs |= labelling.in_names(found, pins, trail)
    return merged(recipe, ignoring(sorted(copies), paths), Recipe(fields=specs, order="listed" if as_classes else None))


def _are_several(found: list[Bundle]) -> bool:
    """Whether some split has more than one."""
    return len({bundle.split for bundle in found}) < len(found)


def _axis(found: list[Bundle], writer: str, by_name: bool, as_classes: bool, pins: Pins, trail: Trail) -> int | None:
    several = _are_several(found)
    if pins.axis is not None or (several and by_name):
        return pins.axis if isinstance(pins.axis, int) else None
    return 0 if as_classes and not pins.label_regex else axes.choose(found, several, writer, trail)


def _is_untyped(writer: str, found: list[Bundle]) -> bool:
    """Whether floats and words are taken for labels unasked. Release 1.0.0 kept them, and read matrices rightly."""
    if writer == axes.MATLAB_HDF5:
        return any(len(item.shape) > 2 or words.is_image(name) for name, item in found[0].arrays.items())
    are_objects = writer != "hdf5" and any(item.array.field for item in found[0].arrays.values())
    return are_objects or writer in ("matlab", "idx", "pickled")


def _apart_from(bundle: Bundle, paths: set[str]) -> Bundle:
    return bundle.without([name for name, item in bundle.arrays.items() if item.path in paths])


def _picked(inventory: Inventory, found: list[Bundle], pins: Pins) -> list[Bundle]:
    """Those that have arrays, with only the ones that --field names."""
    picked = [_only(bundle, pins.arrays) for bundle in found] if pins.arrays else found
    if picked := [bundle for bundle in picked if bundle.arrays]:
        return picked
    if names := list(dict.fromkeys(name for bundle in found for name in bundle.arrays)):
        raise DatasetError(
            f"{inventory.tree.name}: --field names {pins.arrays[0]!r}, but the arrays are {listed(names, 20)}."
        )
    raise DatasetError(f"{inventory.tree.name}: holds no arrays.")


def _only(bundle: Bundle, names: tuple[str, ...]) -> Bundle:
    """An array may be named as its field is, or by its whole path."""
    known = {item.name: item for item in bundle.arrays.values()} | bundle.arrays
    found = {name: known.get(name) or known.get(name.lstrip("/")) for name in names}
    return replace(bundle, arrays={name: item for name, item in found.items() if item})


def _samples(inventory: Inventory, found: list[Bundle], trail: Trail) -> tuple[list[Bundle], list[Item]]:
    """Beside splits or samples, a few loose arrays such as a mean image describe the whole."""
    uses = Counter(name for bundle in found for name in bundle.arrays)
    total = sum(item.array.size for item in all_items(found))
    samples, described = [], list[Item]()
    for bundle in found:
        if len(found) > 1 and _describes(bundle, uses, total):
            described += bundle.arrays.values()
        else:
            samples.append(bundle)
    for item in described:
        item.array.expect_readable()
    _expect_arrays(inventory, samples, list(uses))
    if described:
        _warn_if_they_may_be_samples(described, samples, trail)
    return regrouping.in_splits(samples, trail), described


def _warn_if_they_may_be_samples(described: list[Item], samples: list[Bundle], trail: Trail) -> None:
    lengths = {item.shape[:1] for item in all_items(samples)} - {(), (1,)}
    fitting = (item for item in described if item.shape[1:] or (item.shape in lengths and words.split_in(item.name)))
    if deep := [item.name for item in fitting if not words.is_statistic(item.name)]:
        trail.warn(f"{listed(deep)} are unlike the samples in name and form, and were not taken for any")


def _describes(bundle: Bundle, uses: Counter[str], total: int) -> bool:
    unlike = all(uses[name] == 1 and not words.is_label(name) for name in bundle.arrays)
    return unlike and not bundle.split and 10 * sum(item.array.size for item in bundle.arrays.values()) <= total


def _expect_arrays(inventory: Inventory, samples: list[Bundle], names: list[str]) -> None:
    if not samples:
        raise NoReadingError(f"{inventory.tree.name}: its files have no array in common ({listed(names)}).")
    if len(samples) == 1 and not any(item.shape for item in all_items(samples)):
        for item in all_items(samples):
            item.array.expect_readable()
        raise DatasetError(
            f"{inventory.tree.name}: holds only single values ({listed(names)}), and no array of samples."
        )


def _expect_alike(found: list[Bundle]) -> None:
    """A few that lack a partner are bad samples. Two that each have what the other lacks are no dataset."""
    firsts: dict[str | None, Bundle] = {}
    for bundle in found:
        first = firsts.setdefault(bundle.split, bundle)
        files = {item.file for item in all_items([first, bundle])}
        ours, theirs = bundle.arrays.keys(), first.arrays.keys()
        if len(files) <= 2 and ours - theirs and theirs - ours:
            raise NoReadingError(
                f"{bundle.first.array.file}: {bundle.key!r} has the arrays {listed(list(bundle.arrays), 10)}, but "
                f"{first.key!r} has {listed(list(first.arrays), 10)}. Pick some with --field, or convert them apart."
            )


def _with_labels(
    found: list[Bundle], axis: int | None, tabled: bool, pins: Pins, trail: Trail
) -> tuple[list[Bundle], Rule]:
    """From an attribute, or the names of folders, groups or files."""
    if pins.label_regex or any(map(words.is_mask, found[0].arrays)):
        return found, Rule()
    if axis is None and (rule := labelling.from_attribute(found, trail)):
        return found, rule
    # Beside a label table, folders are as likely to be buckets of files as classes.
    if tabled or (axis is not None and pins.tables == ()):
        return found, Rule()
    return labelling.by_folder(found, trail) if axis is None else labelling.by_stack(found, trail), Rule()


def _other_items(
    everything: list[Bundle], found: list[Bundle], described: list[Item], lists: set[str]
) -> dict[str, str]:
    """The section of the recipe for each item that is no field."""
    used = {item.path for item in all_items(found)}
    sections = {item.path: "ignore" for item in all_items(everything) if item.path not in used}
    return sections | {item.path: "attributes" for item in described} | dict.fromkeys(lists, "")
