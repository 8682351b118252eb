"""A converted dataset as a source. Its values are checked against their digests as they are read."""

import os
from functools import lru_cache

import readers
from convert.sources.files.scratch import new_file
from convert.sources.files.tree import Tree
from convert.values.columns import Column, Source, Split
from convert.values.names import join
from readers import manifest
from readers.schema import Indices, Values
from readers.storage.store import Store, replaced


@lru_cache(maxsize=2)
def _open(root: str, split: str, checksum: str) -> readers.Dataset:
    if Store(root).manifest.checksum != checksum:
        raise replaced(root)
    return readers.open(root, split)


class _Stored(Column):
    def __init__(self, root: str, split: manifest.SplitEntry, name: str, checksum: str) -> None:
        self._address, self._name, self._count = (root, split.name, checksum), name, split.count

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Indices) -> Values:
        dataset = _open(*self._address)
        values = dataset.read(indices, [self._name], decode=False)[self._name]
        if "://" not in dataset.path:
            dataset.close()  # mapped pages would count against this process until the end
        return values


def open_dataset(tree: Tree, folder: str) -> Source:
    root = _extracted(tree, folder) if tree.archives else join(tree.root, folder)
    stored = Store(root).manifest
    splits = {
        split.name: Split.of((field, _Stored(root, split, field.name, stored.checksum)) for field in split.fields)
        for split in stored.splits
    }
    return Source(splits, attributes=stored.attributes, dataset_root=root)


def _extracted(tree: Tree, folder: str) -> str:
    """A copy in scratch space of a dataset that came in an archive. Only paths that a valid manifest lists are made."""
    root, blob = new_file(tree.scratch), tree.blob(join(folder, manifest.NAME))
    for path in [manifest.NAME, *(file.path for file in manifest.parse(blob.read(), blob.name).all_files())]:
        if join(folder, path) in tree:
            os.makedirs(os.path.dirname(f"{root}/{path}"), exist_ok=True)
            with open(f"{root}/{path}", "wb") as file:
                file.writelines(tree.blob(join(folder, path)).blocks())
    return root
