"""What a Python dataset knows beyond its samples: class names, roles, and the files behind its pictures.

Subsets and concatenations are seen through. No library is imported: datasets are known by their attributes.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import readers
from convert.values.classes import extended, under_classes
from convert.values.columns import Concatenated, Entry, Selected, label
from readers.digests import bytes_digest
from readers.errors import DatasetError
from readers.schema import Field, Indices


class Original(NamedTuple):
    """A file that may be what a picture was decoded from. `stored` is its field, if it comes from one of ours."""

    data: bytes
    exif: bool
    stored: Field | None = None


class _Leaf:
    """A dataset that wraps no other."""

    def __init__(self, data: Any) -> None:
        self._data = data
        schema = getattr(data, "schema", None)
        is_ours = isinstance(schema, dict) and all(isinstance(item, Field) for item in schema.values())
        self.schema: dict[str, Field] = schema if is_ours and schema else self._class_labels()
        self._undecoded: dict[str, Any] = {}

    @property
    def _features(self) -> Mapping[str, Any]:
        """As Hugging Face datasets have them."""
        features = getattr(self._data, "features", None)
        return features if isinstance(features, Mapping) else {}

    def _class_labels(self) -> dict[str, Field]:
        named = {name: own for name, own in self._features.items() if type(own).__name__ == "ClassLabel"}
        return {name: label(name, own.names) for name, own in named.items()}

    def meaning(self, field: Field) -> Field:
        """With the classes and role that it has here, or `.classes` as torchvision's datasets have it."""
        if was := self.schema.get(field.name):
            return replace(field, classes=was.classes, role=was.role) if was.kind == field.kind else field
        names = getattr(self._data, "classes", None)
        if names is None or (field.name, field.kind) != ("label", "label"):
            return field
        if isinstance(names, Mapping):
            by_id = names if all(isinstance(key, Integral) for key in names) else {n: own for own, n in names.items()}
            if by_id.keys() != set(range(len(names))):
                raise DatasetError(
                    "the Python source's .classes must be a list, or a dict that numbers the names from 0."
                )
            names = [by_id[number] for number in range(len(names))]
        return replace(field, classes=tuple(map(str, names)))

    def original(self, index: int, name: str) -> Original | None:
        data = self._data
        if isinstance(data, readers.Dataset):
            field = data.schema.get(name)
            if field is None or not field.encoding:
                return None
            return Original(data.read([index], [name], decode=False)[name][0], field.exif, field)
        # These are only guesses at another library's insides, and a miss costs nothing but space.
        with suppress(Exception):
            feature: Any = type(self._features.get(name))
            if feature.__name__ == "Image":
                if name not in self._undecoded:
                    self._undecoded[name] = data.select_columns([name]).cast_column(name, feature(decode=False))
                cell = self._undecoded[name][index][name]
                return Original(cell["bytes"] or Path(cell["path"]).read_bytes(), True)
            if name == "image" and hasattr(data, "loader"):  # torchvision's ImageFolder
                return Original(Path(data.samples[index][0]).read_bytes(), False)
        return None


def _is_torch(data: Any, name: str) -> bool:
    """Whether it is indexed as that class of torch's is. A subclass that indexes otherwise may change the values."""
    method = getattr(type(data), "__getitem__", None)
    return getattr(method, "__qualname__", "") == f"{name}.__getitem__" and method.__module__.startswith("torch.")


class Insides:
    """The datasets that `data` is made of, and which of them gives each sample."""

    def __init__(self, data: Any) -> None:
        self._leaves: list[_Leaf] = []
        self._stamps: list[str] = []
        self.warnings: list[str] = []
        self._places: Indices | None = None
        if _is_torch(data, "Subset") or _is_torch(data, "ConcatDataset"):
            self._places = self._placed(data)
        else:
            self._leaves.append(_Leaf(data))

    def _placed(self, data: Any) -> Indices:
        """For each sample, its leaf's number and its index there."""
        if _is_torch(data, "ConcatDataset"):
            return np.concatenate([self._placed(part) for part in data.datasets])
        if _is_torch(data, "Subset"):
            with suppress(IndexError, TypeError, ValueError):  # reading its samples will say what is wrong
                return self._placed(data.dataset)[np.asarray(data.indices, np.int64)]
        self._leaves.append(_Leaf(data))
        return np.stack([np.full(len(data), len(self._leaves) - 1), np.arange(len(data))], axis=1)

    @cached_property
    def schema(self) -> dict[str, Field]:
        return {name: field for leaf in reversed(self._leaves) for name, field in leaf.schema.items()}

    def original(self, index: int, name: str) -> Original | None:
        leaf, own = (0, index) if self._places is None else self._places[index].tolist()
        return self._leaves[leaf].original(own, name)

    def stamp(self) -> bytes:
        """Equal values mean other classes if they come from other leaves."""
        return ascii(self._stamps).encode()

    def with_meaning(self, entry: Entry) -> Entry:
        """Where the leaves name their classes differently, they are matched by name."""
        field, column = entry
        owners = np.zeros(len(column), np.int64) if self._places is None else self._places[:, 0]
        fields = {number: self._leaves[number].meaning(field) for number in np.unique(owners).tolist()}
        first, *others = fields.values()
        role = first.role if all(own.role == first.role for own in others) else None
        if all(own.classes == first.classes for own in others):
            return replace(first, role=role), column
        if any(own.classes is None for own in fields.values()):
            self.warnings.append(f"only some of the joined datasets name the classes of {field.name!r}; ids were kept")
            return field, column
        classes: tuple[str, ...] = ()
        for own in fields.values():
            classes = extended(classes, own.classes or ())
        shares = {number: np.flatnonzero(owners == number) for number in fields}
        parts = under_classes([(fields[number], Selected(column, share)) for number, share in shares.items()], classes)
        self._stamps.append(bytes_digest(owners.tobytes() + ascii(fields).encode()))
        order = np.concatenate(list(shares.values())).argsort()
        return replace(parts[0][0], role=role), Selected(Concatenated([own for _, own in parts]), order)
