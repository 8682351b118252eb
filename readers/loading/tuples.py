"""What the framework adapters share: which fields make up a tuple."""

from collections.abc import Sequence
from typing import Any

from readers.dataset import Dataset
from readers.errors import DatasetError
from readers.schema import Batch


def tuple_fields(dataset: Dataset, fields: Sequence[str] | None) -> list[str]:
    if fields is not None:
        return [field.name for field in dataset._choose(fields)]
    names = [name for name in dataset.fields if name != "key"]
    if "image" in names and "label" in names:
        return ["image", "label"]
    if not 1 <= len(names) <= 2:
        raise DatasetError(f"{dataset.path}: say which of {dataset.fields} to yield, with fields=[...].")
    return names


def chosen_columns(batch: Batch, names: Sequence[str]) -> list[Any]:
    if missing := [name for name in names if name not in batch]:
        raise DatasetError(f"a transform removed the field {missing[0]!r}, which the adapter has to yield.")
    return [batch[name] for name in names]
