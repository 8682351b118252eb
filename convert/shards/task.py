"""Writing one shard: a repeatable task that depends on no other, and so can run anywhere and be run again."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import xxhash

from convert.prepare.batch import Preparation, Prepared, prepare
from convert.prepare.log import Losses, add_losses
from convert.publish.commit import PENDING
from convert.publish.destination import Destination
from convert.reports import Skipped
from convert.values.columns import Split
from convert.values.fields import stored_alike, widen_all
from convert.writers import writer_for
from convert.writers.blocks import BlockWriter
from readers.digests import file_digest, value_digests
from readers.errors import StorageError, storage_error
from readers.loading.prefetch import prefetch
from readers.manifest import FileEntry, ShardEntry, digests_path
from readers.schema import Array, Field, Indices, Values
from readers.storage.mapped import keep_freed_memory, libc


@dataclass(frozen=True)
class ShardTask:
    """`positions` are the places of `samples` in the source. Files stay under `build_folder` until they are whole.

    With `is_prepared`, the samples are values as they are stored, of the preparation's fields.
    """

    slug: str
    number: int
    samples: Split
    positions: Indices
    preparation: Preparation
    batch_samples: int
    threads: int
    destination: Destination
    build_folder: str
    is_prepared: bool = False


@dataclass
class Receipt:
    """What a finished task wrote and saw. There is no `entry` if none of its samples was kept.

    `left_out` are the places in the source of the samples that were skipped or dropped.
    """

    slug: str
    number: int
    taken: int
    entry: ShardEntry | None = None
    fields: tuple[Field, ...] = ()
    skipped: list[Skipped] = field(default_factory=list)
    losses: Losses = field(default_factory=dict)
    left_out: list[int] = field(default_factory=list)


class OutgrownError(Exception):
    """Some samples have a shape, type or mode that the plan did not foresee. `args` are the split and their places."""


def write_shard(task: ShardTask, advance: Callable[[int], None]) -> Receipt:
    keep_freed_memory()
    receipt = Receipt(task.slug, task.number, len(task.positions))
    try:
        os.makedirs(task.build_folder, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=task.build_folder, ignore_cleanup_errors=True) as folder:
            entry = _write(task, Path(folder), receipt, advance)
            if entry:
                files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
                receipt.entry = replace(entry, files=tuple(_hand_over(task, Path(folder), path) for path in files))
    except OSError as error:
        raise storage_error(
            f"{task.destination.root}: shard {task.number} of {task.preparation.split!r}", error
        ) from None
    except MemoryError:
        raise out_of_memory(f"{task.destination.root}: shard {task.number} of {task.preparation.split!r}") from None
    return receipt


def out_of_memory(where: str) -> StorageError:
    remedy = "Allow more memory, or lower --workers. A sample takes a few times its size while it is converted"
    return StorageError(f"{where}: out of memory. {remedy}")


def _write(task: ShardTask, folder: Path, receipt: Receipt, advance: Callable[[int], None]) -> ShardEntry | None:
    options = replace(task.preparation.options, workers=task.threads)
    firsts = range(0, len(task.positions), task.batch_samples)
    # A thread helps only if there is a next batch to prepare while this one is written.
    batches = prefetch(lambda first: _prepare(task, first), firsts, task.threads if len(firsts) > 1 else 0)
    with (
        closing(batches),
        closing(writer_for(options.to)(folder, task.number, task.preparation.fields, options)) as writer,
    ):
        digests, seal = writer.sink(Path(digests_path(task.slug, task.number)).name), xxhash.xxh3_64()
        blocks = BlockWriter(writer)
        for first, (batch, columns, rows) in zip(firsts, batches, strict=True):
            if columns:
                writer.append(columns)
                blocks.append(columns, rows)
                digests.write([rows.data])
                seal.update(rows.data)
                _start_writeback(folder)
            where = f"the samples from {task.positions[first]} of {task.preparation.split!r}"
            receipt.fields = widen_all(receipt.fields, batch.fields, where)
            receipt.skipped += batch.skipped
            add_losses(receipt.losses, batch.losses)
            taken = task.positions[first : first + task.batch_samples]
            if len(batch.positions) < len(taken):
                receipt.left_out += np.setdiff1d(taken, batch.positions).tolist()
            advance(len(taken))
        if not writer.count:
            return None
        blocks.finish()
        digests.write([seal.digest()])
        return ShardEntry(task.number, writer.count, seal.hexdigest(), writer.finish(), ())


def _prepare(task: ShardTask, first: int) -> tuple[Prepared, list[Values], Array]:
    """A batch, its stored columns, and a row of digests for each sample."""
    preparation, indices = task.preparation, np.arange(first, min(first + task.batch_samples, len(task.positions)))
    if task.is_prepared:
        batch = Prepared(task.positions[indices], task.samples.read(indices), preparation.fields)
    else:
        batch = prepare(task.samples, indices, task.positions[indices], preparation)
    if not batch.fields:
        return batch, [], np.empty(0)
    where = f"the samples from {batch.positions[0]} of {preparation.split!r}"
    other_mode = batch.decoded and batch.modes != preparation.modes
    if other_mode or not all(map(stored_alike, preparation.fields, widen_all(preparation.fields, batch.fields, where))):
        raise OutgrownError(preparation.split, task.positions[indices].tolist())
    columns = batch.stored(preparation.fields)
    return batch, columns, np.stack([value_digests(values) for values in columns], axis=1)


def _start_writeback(folder: Path) -> None:
    """Have the disk take what was written while the next batch is prepared, so the final sync has little left."""
    if sys.platform == "linux":
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError), open(f"{parent}/{name}", "rb", buffering=0) as file:
                    whole_blocks = os.fstat(file.fileno()).st_size >> 21 << 21
                    if whole_blocks:
                        libc.sync_file_range(file.fileno(), ctypes.c_int64(0), ctypes.c_int64(whole_blocks), 2)


def _hand_over(task: ShardTask, folder: Path, path: Path) -> FileEntry:
    entry = FileEntry(f"{task.slug}/{path.relative_to(folder).as_posix()}", path.stat().st_size, file_digest(path))
    task.destination.put(path, f"{PENDING}/{entry.path}")
    return entry
