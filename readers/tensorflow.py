"""A dataset as a `tf.data.Dataset`. Needs the `tensorflow` extra."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from readers import extras
from readers.dataset import Dataset
from readers.errors import DatasetError
from readers.loading.tuples import KerasLoader

try:
    import tensorflow as tf
except ImportError as error:
    raise extras.missing("tensorflow", "tensorflow") from error

__all__ = ["tf_dataset"]


def tf_dataset(dataset: Dataset, batch_size: int, *, state: Mapping[str, Any] | None = None, **options: Any) -> Any:
    """Batches as tuples, channels last, with known cardinality. It takes `Loader`'s options; each pass is a new epoch.

    `state` is a `Loader.state_dict()` to start from. One from the middle of an epoch gives the rest of that epoch only,
    since every pass of a tf.data.Dataset must have the same length.
    """
    loader = KerasLoader(dataset, batch_size, **options)
    if state is not None:
        loader.load_state_dict(state)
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

    signature = _signature(dataset, batch_size, options)
    source = tf.data.Dataset.from_generator(batches, output_signature=signature)
    return source.apply(tf.data.experimental.assert_cardinality(steps))


def _signature(dataset: Dataset, batch_size: int, options: dict[str, Any]) -> Any:
    """Learnt from real batches, since a transform can change any shape or dtype."""
    if not len(dataset):
        raise DatasetError(f"{dataset.path}: an empty subset cannot be made a tf.data.Dataset.")
    plain: dict[str, Any] = {
        "transform": options.get("transform"),
        "fields": options.get("fields"),
        "rank": 0,
        "world_size": 1,
    }
    trial = KerasLoader(dataset, min(batch_size, 2), **plain)
    samples = [trial._batch_at(0, step) for step in np.unique(np.linspace(0, len(trial) - 1, 8).astype(int)).tolist()]
    leading = batch_size if options.get("drop_last") else None

    def spec(name: str, *arrays: Any) -> Any:
        shape = [
            sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(a.shape[1:] for a in arrays), strict=True)
        ]
        if not options.get("transform"):
            for axis, size in enumerate(dataset.schema[name].shape):
                shape[axis] = size
        return tf.TensorSpec(
            [leading, *shape], tf.string if arrays[0].dtype == object else tf.as_dtype(arrays[0].dtype)
        )

    names = list(trial._schema)
    layout = tuple(names) if len(names) < 3 else ({name: name for name in names[:-1]}, names[-1])
    return tf.nest.map_structure(spec, layout, *samples)
