"""Grouping the arrays of one container into bundles: by split, and then by sample or part."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from convert.sources.containers.signatures import PICTURE_SUFFIXES
from convert.sources.guess import splits, unnamed
from convert.sources.guess.bundles import Item
from convert.values import words
from convert.values.names import join, leaf, parent

# More arrays than this with unrelated names and one rank are samples rather than fields.
_MANY = 8
# `x_1`, `x01` and `100x`, but not `x1` or `conv2`.
_NUMBERED = re.compile(r"(^|[\W_]|(?<=\D)0|\d\d)\d+$|\d{3}")
Arrays = dict[str, Item]
# By group or by sample, and then by name.
Groups = dict[str, Arrays]


def by_split(items: list[Item], split: str | None, by_name: bool = False) -> dict[str | None, Groups]:
    """What belongs to no sample goes under the empty key. With `by_name`, a table names each array as a sample."""
    found: dict[str | None, Arrays] = defaultdict(dict)
    for item, (own, name) in zip(items, _splits([item.name for item in items]), strict=True):
        arrays = found[own or split]
        arrays[item.name if name in arrays else name] = item
    grouped = {name: _samples(arrays) for name, arrays in found.items()}
    for own, arrays in found.items():
        if by_name and list(grouped[own]) == [""] and not any(_is_role(leaf(name)) for name in arrays):
            grouped[own] = {name: {"data": item} for name, item in arrays.items()}
    return grouped


def _splits(names: list[str]) -> list[tuple[str | None, str]]:
    """Each name's split, and the rest of it. In the middle of a name, a split counts if another has the same rest."""
    found = list(map(splits.of_array, names))
    loose = [name for name, (split, _) in zip(names, found, strict=True) if not split]
    inner = {name: (words.split_in(name), words.without_split(name)) for name in loose if words.split_in(name)}
    is_shared = len({rest for _, rest in inner.values()}) < len(set(inner.values())) == len(inner)
    if not is_shared or len(inner) < len(loose) == len(names):
        return found
    return [inner.get(name, own) for name, own in zip(names, found, strict=True)]


def _samples(arrays: Arrays) -> Groups:
    if positional := unnamed.as_fields(_shortened(arrays)):
        return {"": positional}
    groups: Groups = defaultdict(dict)
    for path, item in arrays.items():
        groups[parent(path)][leaf(path)] = item
    found = _array_per_sample(groups) or _group_per_sample(_with_subgroups(groups))
    taken = {item.path for members in found.values() for item in members.values()}
    rest = {path: item for path, item in arrays.items() if item.path not in taken}
    if _are_fields(found, rest):
        return {"": _shortened(arrays)}
    return found | ({"": _shortened(rest)} if rest else {})


def _are_fields(found: Groups, rest: Arrays) -> bool:
    """Beside an array of their own length, as `cam0` and `cam1` are beside `action`, a few are fields however named."""
    numbered = [item for members in found.values() for item in members.values()]
    lengths = {item.shape[:1] for item in numbered}
    if len(lengths) != 1 or lengths & {(), (1,), (len(found),)} or len({item.file for item in numbered}) > 1:
        return False
    beside = [path for path, item in rest.items() if item.shape[:1] in lengths and not words.is_statistic(path)]
    labelled = any(words.is_label(path) and not words.is_class_names(path) for path in beside)
    return bool(beside) and (labelled or len(found) <= _MANY)


def _shortened(arrays: Arrays) -> Arrays:
    """Names without a group that all share."""
    while len({path.partition("/")[0] for path in arrays}) == 1 and all("/" in path for path in arrays):
        arrays = {path.partition("/")[2]: item for path, item in arrays.items()}
    return arrays


def _with_subgroups(groups: Groups) -> Groups:
    """`episode1/camera/rgb` is a field of `episode1`, where that has arrays of its own."""
    found: Groups = defaultdict(dict)
    for group, members in groups.items():
        is_inner = parent(group) in groups and _numbers(leaf(parent(group))) and not _numbers(leaf(group))
        owner, prefix = (parent(group), leaf(group)) if is_inner else (group, "")
        found[owner] |= {join(prefix, name): item for name, item in members.items()}
    return found


def _group_per_sample(groups: Groups) -> Groups:
    """`patient1/image`, `patient1/label`, `patient2/image`, and so on."""
    inner = {group: members for group, members in groups.items() if group}
    common = Counter(name for members in inner.values() for name in members).most_common(1)
    alike = {group: members for group, members in inner.items() if common[0][0] in members}
    # Columns of compound arrays are not groups.
    flat = all(len(item.shape) == 1 for members in alike.values() for item in members.values())
    columns = flat and not all(map(_numbers, alike))
    return alike if len(alike) > 1 and 2 * len(alike) > len(inner) and not columns else {}


def _array_per_sample(groups: Groups) -> Groups:
    """`cat/1` and `dog/1`; `images/1` with `masks/1`; `x_1` with `y_1`."""
    roles = {group: members for group, members in groups.items() if _is_role(leaf(group))}
    views = {group: members for group, members in groups.items() if words.has(leaf(group), words.PARTNERS)}
    partners = _partners(roles | views) or _partners(roles)
    others = {group: members for group, members in groups.items() if group not in partners}
    series = _with_their_like(
        {group: _series(group, members, len(groups)) for group, members in others.items()}, others
    )
    found: Groups = defaultdict(dict)
    one_group = len(groups.keys() - {""}) == 1
    for group, members in groups.items():
        for name, shared in partners.get(group, {}).items():
            found[join(parent(group), shared)][leaf(group)] = members[name]
        for name, key, field in _placed(group, series.get(group, []), list(members), one_group and group in roles):
            found[key][field] = members[name]
    return dict(found)


def _placed(group: str, series: list[str], names: list[str], lone_role: bool) -> Iterator[tuple[str, str, str]]:
    """Each array of a series with its sample's key and its field."""
    families = _families(names)
    by_family = sum(count > 1 for count in families.values()) > 1 and any(map(_is_role, families))
    by_family = by_family and _same_numbers(series)
    for name in series:
        if by_family:
            yield name, join(group, _numbers(name)), "_".join(word for word in words.of(name) if not word.isdigit())
        elif lone_role:
            yield name, join(parent(group), name), leaf(group)
        else:
            yield name, join(group, name), "data"


def _is_role(name: str) -> bool:
    return bool(name) and not _numbers(name) and (words.is_data(name) or words.is_mask(name))


def _numbers(name: str) -> str:
    return "_".join(re.findall(r"\d+", name))


def _families(names: list[str]) -> Counter[str]:
    return Counter(re.sub(r"[\W\d_]+", "", name) for name in names)


def _same_numbers(names: list[str]) -> bool:
    """Whether each family of names, such as x_1, x_2 and y_1, y_2, has several members."""
    return bool(names) and min(_families(names).values()) > 1


def _partners(roles: Groups) -> dict[str, dict[str, str]]:
    """For groups such as `images` and `masks`, what each name has in common with its partner's: all, or its numbers."""
    if len(roles) < 2:
        return {}
    for core in (str, _numbers):
        cores = {group: {name: core(name) for name in members} for group, members in roles.items()}
        distinct = [set(own.values()) - {""} for own in cores.values()]
        if set.intersection(*distinct) and list(map(len, distinct)) == list(map(len, roles.values())):
            return cores
    return {}


def _series(group: str, members: Arrays, groups: int) -> list[str]:
    """The names in one of `groups` that by themselves look like those of samples."""
    numbered = [name for name in members if _NUMBERED.search(name) or _is_plainly_a_sample(name)]
    deep = [name for name, item in members.items() if len(item.shape) != 1]
    digits = bool(numbered) and all(map(_is_plainly_a_sample, numbered))
    if (digits and len(numbered) + groups > 2) or (set(numbered) & set(deep) and _same_numbers(numbered)):
        return numbered
    if len(deep) < len(members):
        return []
    return deep if _are_many_alike(members) or _are_numbered_files(group, members, groups) else []


def _is_plainly_a_sample(name: str) -> bool:
    return name.isdigit() or name.lower().endswith(PICTURE_SUFFIXES)


def _are_numbered_files(group: str, members: Arrays, groups: int) -> bool:
    """However few they are: `cat/img1` beside `dog/img1`, or `p1_img` and `p1_seg` beside `p2_img` and `p2_seg`."""
    names = list(members)
    if len({item.file for item in members.values()}) < len(names) or not all(map(_numbers, names)):
        return False
    if len(_families(names)) == 1:
        return groups > 1 and words.could_be_class(leaf(group)) and words.has(names[0], words.CAMERAS | words.DATA)
    tokens = [re.split(r"[\W_]+", name) for name in names]
    return _same_numbers(names) and all(any(map(_is_role, own)) for own in tokens)


def _are_many_alike(members: Arrays) -> bool:
    if len(members) > 2 and len(_families(list(members))) == 1 and all(name[-1:].isdigit() for name in members):
        return True
    shapes, files = {item.shape for item in members.values()}, {item.file for item in members.values()}
    # In one file, arrays that agree in length but not in shape are the columns of a table.
    columns = len(files) == len({shape[:1] for shape in shapes}) == 1 < len(shapes) and not _numbers("".join(members))
    one_type = len({item.array.dtype for item in members.values()}) == 1
    return len(members) > _MANY and one_type and not columns and not any(map(_is_role, members))


def _with_their_like(series: dict[str, list[str]], groups: Groups) -> dict[str, list[str]]:
    """Add the arrays whose names say nothing, such as `rex` among `dog_1` and `dog_2`, but which look like samples."""
    plain = {group: _without_known_names(members) for group, members in groups.items()}
    known = [groups[group][name] for group, names in series.items() for name in names] or _scattered(plain)
    shapes, forms = {item.shape for item in known}, {(len(item.shape), item.array.dtype) for item in known}

    def is_alike(item: Item) -> bool:
        return (len(item.shape), item.array.dtype) in forms and (len(shapes) > 1 or item.shape in shapes)

    found = {}
    for group, names in series.items():
        # What lies at the top, beside the folders of samples, describes them all.
        if group or names:
            alike = [name for name, item in plain[group].items() if is_alike(item)]
            found[group] = list(dict.fromkeys(names + alike))
    return found


def _without_known_names(arrays: Arrays) -> Arrays:
    return {name: item for name, item in arrays.items() if not (_is_role(name) or words.is_statistic(name))}


def _scattered(groups: Groups) -> list[Item]:
    """Files with names such as hashes, spread over many small folders."""
    names = [name for group, members in groups.items() if group for name in members]
    items = [item for group, members in groups.items() if group for item in members.values()]
    unique = len(set(names)) == len({item.file for item in items}) == len(names) > 1 and all(map(_numbers, names))
    return items if unique and len(groups) > 1 and len({(item.shape, item.array.dtype) for item in items}) == 1 else []
