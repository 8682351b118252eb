"""The image files of a source, held compactly enough for millions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convert.sources.files.blobs import Files
from convert.sources.files.tree import Tree, join
from convert.values import words as naming
from convert.values.columns import Bad, Column, InMemory
from readers.schema import Array, Indices, Values


@dataclass(frozen=True)
class Pictures:
    """File `n` is `names[n]` in `folders[folder_ids[n]]`."""

    folders: list[str]
    folder_ids: Array
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def paths(self, indices: Indices | None = None) -> Iterator[str]:
        indices = np.arange(len(self)) if indices is None else indices
        pairs = zip(self.folder_ids[indices].tolist(), indices.tolist(), strict=True)
        return (join(self.folders[folder], self.names[index]) for folder, index in pairs)

    def keys(self) -> Column:
        return _Keys(self)


class _Keys(Column):
    def __init__(self, pictures: Pictures) -> None:
        self._pictures = pictures

    def __len__(self) -> int:
        return len(self._pictures)

    def read(self, indices: Indices) -> Values:
        return list(map(naming.as_key, self._pictures.paths(indices)))

    def take(self, indices: Indices) -> Column:
        return InMemory(self.read(indices))


class PicturesColumn(Column):
    """The files' bytes. Those numbered in `bad` are bad samples, for the reason given."""

    def __init__(self, tree: Tree, pictures: Pictures, bad: dict[int, Bad]) -> None:
        self._tree, self._pictures, self._bad = tree, pictures, bad
        self._sizes: Array | None = None

    def __len__(self) -> int:
        return len(self._pictures)

    def read(self, indices: Indices) -> Values:
        return self.take(indices).read(np.arange(len(indices)))

    def sizes(self) -> Array:
        if self._sizes is None:
            self._sizes = np.fromiter(
                (self._tree.blob(path).size for path in self._pictures.paths()), np.int64, len(self)
            )
        return self._sizes

    def take(self, indices: Indices) -> Column:
        pairs = zip(indices.tolist(), self._pictures.paths(indices), strict=True)
        return Files([self._bad.get(index) or self._tree.blob(path) for index, path in pairs])
