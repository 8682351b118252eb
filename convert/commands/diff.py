"""What differs between two converted datasets."""

import os

from convert.changes.datasets import compare_datasets
from convert.reports import Changes
from readers.storage.store import Store


def diff(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> Changes:
    """What turns the dataset at `a` into the one at `b`. It reads digests, not pictures, and formats may differ.

    Raises:
        readers.DatasetError: if either is not a converted dataset, or its digests are damaged.
    """
    return compare_datasets(Store(a), Store(b))
