"""Arrays that have a place and no name, as in `np.savez(file, x, y)` or a pickled tuple."""

import re
from collections import defaultdict

from convert.sources.guess.bundles import Item
from convert.sources.guess.trail import Trail, Weight
from convert.values.names import parent
from readers.text import listed

_PLACES = re.compile(r"arr_\d+(/arr_\d+)?")
_SPLITS = {2: ("train", "test"), 3: ("train", "val", "test")}


def as_fields(arrays: dict[str, Item]) -> dict[str, Item]:
    """Nothing where they have names, or are so alike as to be samples or parts."""
    if len(set(map(_form, arrays.values()))) < 2 or not all(re.fullmatch(r"arr_\d+", name) for name in arrays):
        return {}
    x, *others = (arrays[name] for name in sorted(arrays))
    y = others[0]
    is_label = y.array.dtype.kind in "iu" or (y.array.field is not None and y.array.field.kind == "text")
    if len(others) == 1 and is_label and y.shape in (x.shape[:1], (*x.shape[:1], 1)) and _form(y)[0] < 3:
        return {"data": x, "label": y}
    return arrays


def _form(item: Item) -> tuple[int, object]:
    """Its rank and its type."""
    return len(item.shape[:1] + item.row_shape), item.array.dtype


def by_split(items: list[Item], split: str | None, trail: Trail) -> dict[str | None, dict[str, dict[str, Item]]]:
    """For `(x, y), (x, y)`, or four arrays of two lengths. Nothing where they are not of such a form."""
    if split or not all(_PLACES.fullmatch(item.name) for item in items):
        return {}
    parts = defaultdict(list)
    for item in items:
        parts[parent(item.name), item.shape[:1]].append(item)
    fields = [as_fields({f"arr_{at}": item for at, item in enumerate(own)}) for own in parts.values()]
    forms = {tuple(map(_form, own.values())) for own in fields}
    if len(parts) not in _SPLITS or len(forms) > 1 or not all(fields):
        return {}
    names, lengths = _SPLITS[len(parts)], [length for _, length in parts]
    text = f"{items[0].array.file} holds {len(parts)} sets of samples that have no names"
    orders = names, names[::-1]
    weight = Weight.OFFER if lengths[0] > max(lengths[1:]) else Weight.ASK
    names = orders[trail.choose(weight, text, *(f"they are {listed(order)}" for order in orders))]
    trail.because(f"{text}, which were taken for {listed(names)}")
    return {name: {"": own} for name, own in zip(names, fields, strict=True)}
