"""Batches as Keras takes them, for both of its adapters. It needs neither Keras nor TensorFlow."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from readers.errors import DatasetError
from readers.loading.feed import Adapter
from readers.loading.layout import AsDict, Layout
from readers.loading.loader import Loader, Readable
from readers.schema import Batch
from readers.transforms.steps import Transform


class KerasLoader(Loader):
    """Yields `(x,)`, `(x, y)` or `(dict of inputs, y)`: Keras would take a third element for sample weights."""

    _as_dict: AsDict = False
    _was_given_world = False

    def __init__(
        self, dataset: Readable, batch_size: int | None = None, *, as_dict: AsDict = False, **options: Any
    ) -> None:
        self._as_dict = as_dict
        self._was_given_world = options.get("world_size") is not None or options.get("rank") is not None
        super().__init__(dataset, batch_size, **options)

    @property  # type: ignore[misc]
    def rank(self) -> int:
        return super().rank if self.world_size > 1 else 0

    @property  # type: ignore[misc]
    def world_size(self) -> int:
        """1 where Keras deals the batches out to its processes itself."""
        if keras_shard()[1] == 1:
            return super().world_size
        if self._was_given_world and super().world_size > 1:
            raise ValueError(
                "Keras's distribution would shard these batches a second time. Leave out rank and world_size, or give "
                "the distribution auto_shard_dataset=False."
            )
        return 1

    @property
    def adapter(self) -> "KerasAdapter":
        return self._adapter(self._steps)

    def _adapter(self, steps: list[Transform]) -> "KerasAdapter":
        return KerasAdapter(Layout(self.feed, self._fields, steps, self._as_dict), steps)


def keras_shard() -> tuple[int, int]:
    """Which share of the batches Keras's own distribution gives this process, and of how many."""
    keras = sys.modules.get("keras")
    distribution = keras.distribution.distribution() if keras and hasattr(keras, "distribution") else None
    if not getattr(distribution, "auto_shard_dataset", False):
        return 0, 1
    return getattr(distribution, "data_shard_id", 0), getattr(distribution, "num_data_shards", 1)


class KerasAdapter(Adapter):
    def __init__(self, layout: Layout, steps: Sequence[Transform]) -> None:
        super().__init__(layout.read, steps)
        self.layout = layout

    def finish(self, batch: Batch) -> Any:
        names = self.layout.names_in(batch)
        return self.arranged(names, [self._dense(name, batch[name]) for name in names])

    def arranged(self, names: Sequence[str], columns: Sequence[Any]) -> Any:
        if self.layout.is_dict or len(names) < 3:
            return self.layout.packed(names, columns)
        inputs = list(zip(names, columns, strict=True))
        target = self.layout.target
        # A step may have added fields after the target, or replaced it.
        is_followed = target in names and names[-1] != target
        _, targets = inputs.pop(names.index(target) if is_followed else -1)
        return dict(inputs), targets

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
        return values[..., None] if self.layout.is_image(name) and values.ndim == 3 else values
