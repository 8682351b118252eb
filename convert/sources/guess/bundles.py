"""The arrays that belong together, as one sample or one stack of samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from convert.sources.containers.stored import Container, Stored
from convert.sources.inventory import item_path
from convert.sources.recipe import FieldSpec
from convert.values.names import as_key, join, parent, stem
from readers.schema import Shape

# By field, the axis along which its samples lie, or None where the whole array is one value.
Axes = dict[str, int | None]


@dataclass(frozen=True)
class Item:
    """`path` is what a recipe matches. `name` is its path inside its file, or for a lone array, the file's own."""

    path: str
    file: str
    name: str
    array: Stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def row_shape(self) -> Shape:
        """Of one value along its first axis."""
        return self.array.field.shape if self.array.field else self.shape[1:]


def items_of(file: str, container: Container) -> dict[str, Item]:
    return {array.path: Item(item_path(file, array), file, array.path, array) for array in container.arrays}


def key_of(file: str) -> str:
    """An LMDB file is known by its folder."""
    return as_key(parent(file) if file.endswith("/data.mdb") else join(parent(file), stem(file)))


@dataclass(frozen=True)
class Bundle:
    """`arrays` go by field. `folder` is where its file or group lies. `values` are other fields that its path gives."""

    split: str | None
    key: str
    folder: str
    arrays: dict[str, Item]
    attributes: dict[str, Any] = field(default_factory=dict)
    label: str | None = None
    values: dict[str, str] = field(default_factory=dict)

    @property
    def first(self) -> Item:
        return next(iter(self.arrays.values()))

    def without(self, names: Collection[str]) -> "Bundle":
        return replace(self, arrays={name: item for name, item in self.arrays.items() if name not in names})

    def renamed(self, names: Mapping[str, str]) -> "Bundle":
        return replace(self, arrays={names.get(name, name): item for name, item in self.arrays.items()})


def all_items(bundles: list[Bundle]) -> list[Item]:
    return [item for bundle in bundles for item in bundle.arrays.values()]


@dataclass(frozen=True)
class Records:
    """Files of records as their format's conventions have them, with what the recipe must say besides."""

    bundles: list[Bundle]
    columns: dict[str, str] = field(default_factory=dict)
    map: dict[str, dict[str, str]] = field(default_factory=dict)
    fields: dict[str, FieldSpec] = field(default_factory=dict)
