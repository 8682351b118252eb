"""Read converted datasets.

import readers
train = readers.open("data/cifar10", "train")
for batch in readers.Loader(train, batch_size=256, shuffle=True):
    ...

`readers.transforms`, `readers.torch`, `readers.tensorflow`, `readers.keras` and `readers.ray` are imported explicitly.
"""

from readers.dataset import Dataset, open
from readers.errors import DamagedError, DatasetError, StorageError
from readers.joining import concat
from readers.loading.loader import Loader
from readers.loading.stats import LoaderStats
from readers.schema import Field
from readers.source import SampleSource

__all__ = [
    "DamagedError",
    "Dataset",
    "DatasetError",
    "Field",
    "Loader",
    "LoaderStats",
    "SampleSource",
    "StorageError",
    "concat",
    "open",
]
