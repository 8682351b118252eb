"""Batches as Keras takes them, for both of its adapters. It needs neither Keras nor TensorFlow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from readers.dataset import Dataset
from readers.errors import DatasetError
from readers.loading.loader import Loader
from readers.loading.tuples import chosen_columns, tuple_fields
from readers.schema import Batch


class KerasLoader(Loader):
    """Yields `(x,)`, `(x, y)` or `(dict of inputs, y)`: Keras would take a third element for sample weights."""

    def __init__(
        self, dataset: Dataset, batch_size: int, *, fields: Sequence[str] | None = None, **options: Any
    ) -> None:
        self.names = tuple_fields(dataset, fields)
        super().__init__(dataset, batch_size, fields=self.names, **options)

    def _finish(self, batch: Batch) -> Any:
        names = self.names
        columns = [self._dense(*pair) for pair in zip(names, chosen_columns(batch, names), strict=True)]
        return tuple(columns) if len(columns) < 3 else (dict(zip(names[:-1], columns, strict=False)), columns[-1])

    def _dense(self, name: str, values: Any) -> Any:
        if isinstance(values, list) and isinstance(values[0], str | bytes):
            return np.array(values, object)  # numpy's own strings would lose trailing NULs
        if isinstance(values, list):
            if len({np.shape(value) for value in values}) > 1:
                raise DatasetError(
                    f"field {name!r} varies in size, so it cannot be batched. Use a transform such as CenterCrop, "
                    "Resize((height, width)) or a function that pads it; or tf_dataset with batch_size=1."
                )
            values = np.stack(values)
        # Convolutions need a channel axis, even for grey.
        return values[..., None] if self._schema[name].kind == "image" and values.ndim == 3 else values
