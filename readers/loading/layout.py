"""What the framework adapters share: which fields are read, and which are yielded."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from readers.errors import DatasetError
from readers.loading.feed import Feed
from readers.schema import Batch
from readers.source import HasFields, chosen_fields
from readers.transforms.steps import Step, Transform, output_schema

AsDict = bool | Mapping[str, str]
_USUAL_TUPLES = (("image", "label"), ("image", "boxes", "box_labels"), ("image", "mask"), ("image", "boxes"))


def tuple_fields(source: HasFields, fields: Sequence[str] | None) -> list[str]:
    if fields is not None:
        return [field.name for field in chosen_fields(source, fields)]
    names = [name for name in source.schema if name != "key"]
    if 1 <= len(names) <= 2 and names != ["label", "image"]:
        return names
    for usual in _USUAL_TUPLES:
        if set(usual) <= set(names):
            return list(usual)
    if 1 <= len(voxels := [name for name in names if name not in ("spacing", "affine")]) <= 2:
        return voxels
    raise _must_choose(source)


def _must_choose(source: HasFields) -> DatasetError:
    return DatasetError(f"{source.path}: say which of {list(source.schema)} to yield, with fields=[...].")


def _own_tuple(feed: Feed) -> Sequence[str] | None:
    """What a feed that has run steps of its own puts in a tuple."""
    if feed.tuple_names is not None and not feed.tuple_names:
        raise _must_choose(feed)
    return feed.tuple_names


class Layout:
    """`read` names the fields to read, `schema` describes them after the steps, and `names` are those to yield.

    `target` is the last field that was asked for, though a step may add others after it.
    """

    def __init__(self, feed: Feed, fields: Sequence[str] | None, steps: Sequence[Transform], as_dict: AsDict) -> None:
        self._keys = dict(as_dict) if isinstance(as_dict, Mapping) else {}
        if self._keys and fields is not None:
            raise ValueError("a mapping in as_dict chooses the fields itself, so leave out fields")
        wanted = list(self._keys) or ([fields] if isinstance(fields, str) else fields)
        self.is_dict, self._is_chosen = bool(as_dict), wanted is not None
        stored = feed.schema
        if wanted is None and not as_dict:
            wanted = _own_tuple(feed)
        if wanted is not None and _names_a_new_field(wanted, stored, steps):
            # Nothing says which fields the new one is made from.
            self.read, self.names = list(stored), list(wanted)
            self.schema, self.target = output_schema(steps, stored), self.names[-1]
            return
        self.names = list(stored) if as_dict and wanted is None else tuple_fields(feed, wanted)
        self.read, self.target = list(dict.fromkeys(self.names)), self.names[-1]
        self.schema = output_schema(steps, {name: stored[name] for name in self.read})
        if self.schema.keys() != set(self.read) and not self._keys:
            self.names = list(self.schema)

    def is_image(self, name: str) -> bool:
        return name in self.schema and self.schema[name].kind == "image"

    def names_in(self, batch: Batch) -> list[str]:
        """The fields to yield from a batch that has been through the steps."""
        added = [name for name in batch if name not in self.schema and name not in self.names]
        if self.is_dict and not self._keys:
            kept = self.names if self._is_chosen else [name for name in self.names if name in batch]
            names = kept + added
        else:
            names = self.names
        self._expect(names, batch)
        if added and not self.is_dict and not self._is_chosen:
            advice = f"To get it, pass as_dict=True or fields={names + added}."
            warnings.warn(f"a function added the field {added[0]!r}, which is not yielded. {advice}", stacklevel=1)
        return names

    def _expect(self, names: Sequence[str], batch: Batch) -> None:
        if missing := [name for name in names if name not in batch]:
            cause = "removed" if missing[0] in self.read else "did not make"
            raise DatasetError(
                f"a transform {cause} the field {missing[0]!r}, which has to be yielded. There are {list(batch)}."
            )

    def packed(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        if not self.is_dict:
            return tuple(columns)
        return {self._keys.get(name, name): column for name, column in zip(names, columns, strict=True)}


def _names_a_new_field(names: Sequence[str], stored: Mapping[str, Any], steps: Sequence[Transform]) -> bool:
    new = set(names) - stored.keys()
    if not new:
        return False
    return not all(isinstance(step, Step) for step in steps) or new <= output_schema(steps, stored).keys()
