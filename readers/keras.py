"""A dataset as a `keras.utils.PyDataset`, for any Keras back end. Needs the `tensorflow` extra, or Keras 3."""

import operator
import threading
import warnings
from typing import Any

from readers import extras
from readers.loading import drivers
from readers.loading.keras_batches import KerasLoader, keras_shard
from readers.loading.loader import Readable

try:
    import keras
except ImportError as error:
    raise extras.missing("keras", "tensorflow") from error

__all__ = ["KerasDataset"]

_LEFT_TO_KERAS = ("threads", "processes", "prefetch", "warn_after", "timeout")
# Not an attribute, which would stop a KerasDataset from being pickled.
_counting = threading.Lock()


class KerasDataset(keras.utils.PyDataset):
    """Batches by number, channels last, in a new order each epoch.

    It takes `Loader`'s options for what a batch holds. Keras does the prefetching, as `workers`, `use_multiprocessing`
    and `max_queue_size` tell it.
    """

    # While `fit` runs epochs of `steps_per_epoch`: how many batches of the endless stream came before the next.
    _taken: int | None = None

    def __init__(
        self,
        dataset: Readable,
        batch_size: int | None = None,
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

    @property
    def transform(self) -> Any:
        """The steps. Set it between epochs, as in a callback's `on_epoch_end`."""
        return self._loader.transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        self._loader.transform = transform

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, index: int) -> Any:
        if self._taken is None or not drivers.is_keras_fetching():
            return self._loader.batch_at(self._epoch, index)
        # Keras reads ahead across its epochs, so neither its index nor its calls tell where one of ours ends.
        with _counting:
            taken, self._taken = self._taken, self._taken + keras_shard()[1]
        return self._loader.batch_at(*divmod(taken, len(self)))

    def set_epoch(self, epoch: int) -> None:
        """Before `fit(initial_epoch=epoch)`, to get the orders that an uninterrupted `fit` would have had."""
        self._epoch, self._taken = operator.index(epoch), None

    def on_epoch_begin(self) -> None:
        """With `steps_per_epoch`, each of Keras's epochs goes on where the last one stopped."""
        steps = drivers.keras_steps_per_epoch()
        if not steps or self._taken is not None or not self._loader.state_dict()["shuffle"]:
            return
        shard, shards = keras_shard()
        if steps * shards >= len(self):
            return
        if self.use_multiprocessing:
            advice = "Leave out use_multiprocessing, or use tf_dataset with processes=."
            warnings.warn(f"with steps_per_epoch, some samples will come twice before others. {advice}", stacklevel=1)
            return
        self._taken = len(self) + (self._epoch - 1) * steps * shards + shard

    def on_epoch_end(self) -> None:
        """Move to a new order. Keras also calls this once before it trains, so its epoch numbers are not ours."""
        self._epoch += 1
        if not drivers.keras_steps_per_epoch():
            self._taken = None
