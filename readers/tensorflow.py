"""A dataset as a `tf.data.Dataset`. Needs the `tensorflow` extra."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from readers import extras
from readers.errors import DatasetError
from readers.loading.keras_batches import KerasAdapter, KerasLoader
from readers.loading.loader import Readable
from readers.schema import picture_fields
from readers.source import SampleSource
from readers.transforms import Resize
from readers.transforms.steps import Step

try:
    import tensorflow as tf
except ImportError as error:
    raise extras.missing("tensorflow", "tensorflow") from error

__all__ = ["tf_dataset"]


def tf_dataset(
    dataset: Readable,
    batch_size: int | None = None,
    *,
    state: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Batches as tuples, channels last, with known cardinality. It takes `Loader`'s options; each pass is a new epoch.

    `state` is a `Loader.state_dict()` to start from. One from the middle of an epoch gives the rest of that epoch only,
    since every pass of a tf.data.Dataset must have the same length.
    """
    loader = KerasLoader(dataset, batch_size, **options)
    if state is not None:
        loader.load_state_dict(state)
        if state["position"] and not len(loader):  # saved on the epoch's last step
            loader.set_epoch(loader.epoch + 1)
            state = None
    steps, partial, finished = len(loader), state is not None and state["position"] > 0, False

    def batches() -> Iterator[Any]:
        nonlocal finished
        if partial and state is not None:
            if finished:
                raise DatasetError(
                    'the resumed epoch is over. Go on with state=state | {"epoch": next, "position": 0}.'
                )
            loader.load_state_dict(state)
        for step, batch in enumerate(loader, 1):
            finished = step == steps
            yield batch

    signature = _signature(loader, options)
    source = tf.data.Dataset.from_generator(batches, output_signature=signature)
    return source.apply(tf.data.experimental.assert_cardinality(steps))


def _signature(loader: KerasLoader, options: dict[str, Any]) -> Any:
    """Learnt from real batches, since a transform can change any shape or dtype."""
    dataset, adapter = loader.dataset, loader.adapter
    if not len(dataset):
        raise DatasetError(f"{dataset.path}: an empty subset cannot be made a tf.data.Dataset.")
    plain = {name: options[name] for name in ("transform", "fields", "as_dict") if name in options}
    size = min(loader.batch_size, 2) if isinstance(dataset, SampleSource) else None
    trial = KerasLoader(dataset, size, rank=0, world_size=1, **plain)
    tried = np.unique(np.linspace(0, len(trial) - 1, 8).astype(int)).tolist()
    samples = [trial.batch_at(0, step) for step in tried]
    leading = loader.batch_size if loader.feed.drop_last else None

    def spec(name: str, *arrays: Any) -> Any:
        shape = [
            sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(a.shape[1:] for a in arrays), strict=True)
        ]
        stored = adapter.layout.schema[name].shape if name in adapter.layout.schema else ()
        if None in stored and not _is_made_one_size(trial, adapter, name, tried, arrays):
            # A short side that is scaled may be either.
            scaled = (0, 1) if any(isinstance(step, Resize) for step in adapter.steps) else ()
            shape = [None if stored[at : at + 1] == (None,) or at in scaled else size for at, size in enumerate(shape)]
        return tf.TensorSpec(
            [leading, *shape], tf.string if arrays[0].dtype == object else tf.as_dtype(arrays[0].dtype)
        )

    # Only a dict may hold fields that a function has added, and those are not renamed.
    names = list(samples[0]) if options.get("as_dict") is True else adapter.layout.names
    return tf.nest.map_structure(spec, adapter.arranged(names, names), *samples)


def _is_made_one_size(
    trial: KerasLoader, adapter: KerasAdapter, name: str, tried: list[int], arrays: tuple[Any, ...]
) -> bool:
    """Whether the transform settles a size that varies. A few samples being alike does not show that."""
    ours = [step for step in adapter.steps if isinstance(step, Step)]
    pictures = [field.name for field in picture_fields(adapter.layout.schema.values())]
    if any(isinstance(getattr(step, "size", None), tuple) and name in (step.fields or pictures) for step in ours):
        return True
    if len(ours) == len(adapter.steps) or name not in adapter.fields:
        return False
    before = [trial.dataset.read([step * trial.batch_size], [name])[name][0].shape for step in tried]
    return any(array.shape[1 : 1 + len(shape)] != shape for array, shape in zip(arrays, before, strict=True))
