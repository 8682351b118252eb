"""What the framework adapters share: which fields make up a tuple, and Keras's view of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from readers.dataset import Dataset
from readers.errors import DatasetError
from readers.loading.loader import Loader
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


class KerasLoader(Loader):
    """Yields `(x,)`, `(x, y)` or `(dict of inputs, y)`: Keras would take a third element for sample weights."""

    def __init__(
        self, dataset: Dataset, batch_size: int, *, fields: Sequence[str] | None = None, **options: Any
    ) -> None:
        super().__init__(dataset, batch_size, fields=tuple_fields(dataset, fields), **options)

    def _finish(self, batch: Batch) -> Any:
        names = list(self._schema)
        columns = [self._dense(*pair) for pair in zip(names, chosen_columns(batch, names), strict=True)]
        return tuple(columns) if len(columns) < 3 else (dict(zip(names[:-1], columns, strict=False)), columns[-1])

    def _dense(self, name: str, values: Any) -> Any:
        if isinstance(values, list) and isinstance(values[0], str | bytes):
            return np.array(values, object)  # numpy's own strings would lose trailing NULs
        if isinstance(values, list):
            if len({np.shape(value) for value in values}) > 1:
                raise DatasetError(
                    f"field {name!r} varies in size, so it cannot be batched. Use batch_size=1, or a transform "
                    "such as CenterCrop, Resize((height, width)) or a function that pads it."
                )
            values = np.stack(values)
        # Convolutions need a channel axis, even for grey.
        return values[..., None] if self._schema[name].kind == "image" and values.ndim == 3 else values
