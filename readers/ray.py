"""A dataset as a Ray Data dataset. Needs the `ray` extra."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from readers import extras
from readers.dataset import Dataset
from readers.source import chosen_fields, not_a_dataset

try:
    import ray.data
    from ray.data.block import BlockAccessor, BlockMetadata
except ImportError as error:
    raise extras.missing("ray[data]", "ray") from error

__all__ = ["ray_dataset"]

_BLOCK_BYTES = 32 << 20


def ray_dataset(
    dataset: Dataset, *, fields: Sequence[str] | None = None, decode: bool = True, blocks: int | None = None
) -> Any:
    """A `ray.data.Dataset` with a column for each field. Every node must reach the dataset at the same path or URL.

    Args:
        decode: with False, images that are stored as files come as those files' bytes.
        blocks: how many read tasks to make; by default Ray decides.
    """
    if not isinstance(dataset, Dataset):
        raise not_a_dataset(dataset, "ray_dataset")
    names = [field.name for field in chosen_fields(dataset, fields)]
    return ray.data.read_datasource(_Datasource(dataset, names, decode), override_num_blocks=blocks)


class _Datasource(ray.data.Datasource):
    def __init__(self, dataset: Dataset, names: list[str], decode: bool) -> None:
        super().__init__()
        self._dataset, self._names, self._decode = dataset, names, decode
        few = dataset.read(np.linspace(0, len(dataset) - 1, min(len(dataset), 8)).astype(int), names, decode=decode)
        sizes = [len(v) if isinstance(v, str | bytes) else v.nbytes for values in few.values() for v in values]
        self._sample_bytes = max(1, sum(sizes) // max(1, min(len(dataset), 8)))

    def estimate_inmemory_data_size(self) -> int:
        return self._sample_bytes * len(self._dataset)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        length, count = len(self._dataset), max(1, min(parallelism, len(self._dataset)))
        rows = max(1, _BLOCK_BYTES // self._sample_bytes)
        tasks = []
        for first, end in pairwise(length * number // count for number in range(count + 1)):
            read = partial(_blocks, self._dataset.subset(range(first, end)), self._names, self._decode, rows)
            size = (end - first) * self._sample_bytes
            metadata = BlockMetadata(num_rows=end - first, size_bytes=size, input_files=None, exec_stats=None)
            tasks.append(ray.data.ReadTask(read, metadata, per_task_row_limit=per_task_row_limit))
        return tasks


def _blocks(part: Dataset, names: list[str], decode: bool, rows: int) -> Iterator[Any]:
    for first in range(0, len(part), rows):
        batch = part.read(np.arange(first, min(first + rows, len(part))), names, decode=decode)
        # As objects: numpy's own strings would lose trailing NULs.
        columns = {name: np.fromiter(v, object, len(v)) if isinstance(v, list) else v for name, v in batch.items()}
        yield BlockAccessor.batch_to_block(columns)
