"""A dataset as a `tf.data.Dataset`. Needs the `tensorflow` extra."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from readers import extras
from readers.dataset import Dataset
from readers.errors import DatasetError
from readers.loading.keras_batches import KerasLoader
from readers.schema import picture_fields
from readers.transforms import Resize
from readers.transforms.steps import Step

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
    tried = np.unique(np.linspace(0, len(trial) - 1, 8).astype(int)).tolist()
    samples = [trial._batch_at(0, step) for step in tried]
    leading = batch_size if options.get("drop_last") else None

    def spec(name: str, *arrays: Any) -> Any:
        shape = [
            sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(a.shape[1:] for a in arrays), strict=True)
        ]
        stored = dataset.schema[name].shape
        if None in stored and not _is_made_one_size(trial, name, tried, arrays):
            # A short side that is scaled may be either.
            scaled = (0, 1) if any(isinstance(step, Resize) for step in trial._steps) else ()
            shape = [None if stored[at : at + 1] == (None,) or at in scaled else size for at, size in enumerate(shape)]
        return tf.TensorSpec(
            [leading, *shape], tf.string if arrays[0].dtype == object else tf.as_dtype(arrays[0].dtype)
        )

    names = trial.names
    layout = tuple(names) if len(names) < 3 else ({name: name for name in names[:-1]}, names[-1])
    return tf.nest.map_structure(spec, layout, *samples)


def _is_made_one_size(trial: KerasLoader, name: str, tried: list[int], arrays: tuple[Any, ...]) -> bool:
    """Whether the transform settles a size that varies. A few samples being alike does not show that."""
    ours = [step for step in trial._steps if isinstance(step, Step)]
    pictures = [field.name for field in picture_fields(trial._schema.values())]
    if any(isinstance(getattr(step, "size", None), tuple) and name in (step.fields or pictures) for step in ours):
        return True
    if len(ours) == len(trial._steps):
        return False
    before = [trial.dataset.read([step * trial.batch_size], [name])[name][0].shape for step in tried]
    return any(array.shape[1 : 1 + len(shape)] != shape for array, shape in zip(arrays, before, strict=True))
