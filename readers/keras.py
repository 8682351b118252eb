"""A dataset as a `keras.utils.PyDataset`, for any Keras back end. Needs the `tensorflow` extra, or Keras 3."""

import operator
from typing import Any

from readers import extras
from readers.dataset import Dataset
from readers.loading.keras_batches import KerasLoader

try:
    import keras
except ImportError as error:
    raise extras.missing("keras", "tensorflow") from error

__all__ = ["KerasDataset"]

_LEFT_TO_KERAS = ("threads", "processes", "prefetch", "warn_after", "timeout")


class KerasDataset(keras.utils.PyDataset):
    """Batches by number, channels last, in a new order each epoch.

    It takes `Loader`'s options for what a batch holds. Keras does the prefetching, as `workers`, `use_multiprocessing`
    and `max_queue_size` tell it.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        workers: int = 1,
        use_multiprocessing: bool = False,
        max_queue_size: int = 10,
        **options: Any,
    ) -> None:
        if unusable := [name for name in _LEFT_TO_KERAS if name in options]:
            raise TypeError(
                f"Keras does the prefetching here, so {unusable[0]} cannot apply: set workers, or use tf_dataset"
            )
        super().__init__(workers=workers, use_multiprocessing=use_multiprocessing, max_queue_size=max_queue_size)
        self._loader = KerasLoader(dataset, batch_size, **options)
        self._epoch = 0

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        return self._loader._batch_at(self._epoch, range(len(self))[index])

    def set_epoch(self, epoch: int) -> None:
        """Before `fit(initial_epoch=epoch)`, to get the orders that an uninterrupted `fit` would have had."""
        self._epoch = operator.index(epoch)

    def on_epoch_end(self) -> None:
        """Move to a new order. Keras also calls this once before it trains, so its epoch numbers are not ours."""
        self._epoch += 1
