"""Finding arrays that are each one sample or part: `cat/1`, `dog/1`; `images/1` with `masks/1`; `x_1` with `y_1`."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from convert.sources.arrays.roles import is_mask, is_statistic
from convert.sources.census import IMAGE_SUFFIXES
from convert.sources.containers.stored import Stored
from convert.sources.files.tree import join
from convert.values import words as naming
from convert.values.columns import Bad, InMemory

# More arrays than this with unrelated names and one rank are samples rather than fields.
_MANY = 8
# By group or by sample, and then by name.
Arrays = dict[str, dict[str, Stored]]


def array_per_sample(groups: Arrays) -> Arrays:
    roles = [group for group in groups if _is_role(group.rpartition("/")[2])]
    partners = _partners({group: groups[group] for group in roles})
    others = {group: members for group, members in groups.items() if group not in partners}
    series = _with_their_like({group: _series(members, len(groups)) for group, members in others.items()}, others)
    found: Arrays = defaultdict(dict)
    for group, members in groups.items():
        above, _, own = group.rpartition("/")
        for leaf, shared in partners.get(group, {}).items():
            found[join(above, shared)][own] = members[leaf]
        leaves, families = series.get(group, []), _families(list(members))
        several = sum(count > 1 for count in families.values()) > 1
        by_family = several and _same_numbers(leaves) and any(map(_is_role, families))
        for leaf in leaves:
            if by_family:
                name = "_".join(word for word in naming.words(leaf) if not word.isdigit())
                found[join(group, _numbers(leaf))][name] = members[leaf]
            elif group in roles and len(groups) - ("" in groups) == 1:
                found[join(above, leaf)][own] = members[leaf]
            else:
                found[join(group, leaf)]["data"] = members[leaf]
    if partners and not any(series.values()):
        _mark_orphans(found)
    return dict(found)


def _is_role(name: str) -> bool:
    return bool(name) and not re.search(r"\d", name) and (naming.is_data(name) or is_mask(name))


def _numbers(leaf: str) -> str:
    return "_".join(re.findall(r"\d+", leaf))


def _families(leaves: list[str]) -> Counter[str]:
    return Counter(re.sub(r"[\W\d_]+", "", leaf) for leaf in leaves)


def _same_numbers(leaves: list[str]) -> bool:
    """Whether each family of names, such as x_1, x_2 and y_1, y_2, has several members."""
    return bool(leaves) and min(_families(leaves).values()) > 1


def _partners(roles: Arrays) -> dict[str, dict[str, str]]:
    """For groups such as `images` and `masks`, what each name has in common with its partner's: all, or its numbers."""
    for core in (str, _numbers) if len(roles) > 1 else ():
        cores = {group: {leaf: core(leaf) for leaf in members} for group, members in roles.items()}
        distinct = [set(own.values()) - {""} for own in cores.values()]
        if set.intersection(*distinct) and list(map(len, distinct)) == list(map(len, roles.values())):
            return cores
    return {}


def _series(members: dict[str, Stored], groups: int) -> list[str]:
    """The names in one of `groups` that by themselves look like those of samples."""
    numbered = [
        leaf
        for leaf in members
        if re.search(r"(^|[\W_]|(?<=\D)0|\d\d)\d+$|\d{3}", leaf) or leaf.lower().endswith(IMAGE_SUFFIXES)
    ]
    deep = [leaf for leaf, array in members.items() if len(array.shape) != 1]
    digits = bool(numbered) and all(leaf.isdigit() or leaf.lower().endswith(IMAGE_SUFFIXES) for leaf in numbered)
    if (digits and len(numbered) + groups > 2) or (set(numbered) & set(deep) and _same_numbers(numbered)):
        return numbered
    if len(deep) == len(members) > 2 and len(_families(deep)) == 1 and all(leaf[-1:].isdigit() for leaf in deep):
        return deep
    many = len(deep) == len(members) > _MANY and not any(map(_is_role, members))
    # In one file, arrays that agree in length but not in shape are the columns of a table.
    shapes, files = {array.shape for array in members.values()}, {array.file for array in members.values()}
    many = many and not (
        len(files) == len({shape[:1] for shape in shapes}) == 1 < len(shapes) and not _numbers("".join(deep))
    )
    return deep if many and len({array.dtype for array in members.values()}) == 1 else []


def _with_their_like(series: dict[str, list[str]], groups: Arrays) -> dict[str, list[str]]:
    """Add the arrays whose names say nothing, such as `rex` among `dog_1` and `dog_2`, but which look like samples."""
    plain = {
        group: {leaf: array for leaf, array in members.items() if not (_is_role(leaf) or is_statistic(leaf))}
        for group, members in groups.items()
    }
    known = [groups[group][leaf] for group, leaves in series.items() for leaf in leaves]
    if not known:
        # Names such as hashes, spread over many small folders.
        names = [leaf for group, members in plain.items() if group for leaf in members]
        known = [array for group, members in plain.items() if group for array in members.values()]
        unique = len(set(names)) == len({array.file for array in known}) == len(names) > 1 and all(map(_numbers, names))
        if not unique or len(groups) < 2 or len({(array.shape, array.dtype) for array in known}) > 1:
            return series
    shapes, forms = {array.shape for array in known}, {(len(array.shape), array.dtype) for array in known}

    def is_alike(array: Stored) -> bool:
        return (len(array.shape), array.dtype) in forms and (len(shapes) > 1 or array.shape in shapes)

    # What lies at the top, beside the folders of samples, describes them all.
    return {
        group: list(
            dict.fromkeys(leaves + [leaf for leaf, a in plain[group].items() if (group or leaves) and is_alike(a)])
        )
        for group, leaves in series.items()
    }


def _mark_orphans(samples: Arrays) -> None:
    """A sample that lacks an array which most have is a bad sample, as an image without its mask is."""
    counts = Counter(name for arrays in samples.values() for name in arrays)
    usual = {name: a for arrays in samples.values() for name, a in arrays.items() if 2 * counts[name] > len(samples)}
    for key, arrays in samples.items():
        present = next(iter(arrays.values()))
        for name in usual.keys() - arrays.keys():
            arrays[name] = _absent(usual[name], present, Bad(f"it has no partner in {name!r}"))
        samples[key] = dict(sorted(arrays.items(), key=lambda item: list(counts).index(item[0])))


def _absent(like: Stored, present: Stored, why: Bad) -> Stored:
    shape = present.shape[: len(like.shape)] + like.shape[len(present.shape) :]
    return replace(like, shape=shape, open=lambda axis: InMemory([why] * (1 if axis is None else shape[axis])))
