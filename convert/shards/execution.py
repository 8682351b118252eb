"""Running a plan to the end: keeping what an earlier run finished, and planning again if the data outgrows it."""

import math
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from convert.options import Options
from convert.progress import Observer
from convert.publish.destination import Destination, LocalDestination
from convert.shards import journal
from convert.shards.plan import SplitPlan, is_sorted_by_class, make_plan, plan_stamp
from convert.shards.task import OutgrownError, Receipt, ShardTask, write_shard
from convert.shards.written import Written
from convert.values.columns import Source
from readers.errors import DatasetError
from readers.formats import FORMATS
from readers.loading.machine import cores
from readers.manifest import WORK_FOLDER
from readers.text import counted

_FEW_SAMPLES, _MANY_SAMPLES, _MANY_BYTES = 1000, 100_000, 4 << 30
_MOST_PLANS = 12
_GZIP_NOTE = (
    "gzip makes shuffled reads many times slower, since a whole chunk is inflated for each sample; "
    "for training, leave out --compression"
)


def write_shards(
    source: Source, options: Options, intent: journal.Intent, destination: Destination, scratch: str, observer: Observer
) -> Written:
    earlier = journal.read_intent(destination)
    if earlier and (difference := intent.difference(earlier)):
        observer.warn(f"starting again rather than resuming the unfinished conversion, because {difference}")
    elif earlier:
        intent = replace(intent, probes=earlier.probes)
    for attempt in range(_MOST_PLANS):
        plans = make_plan(source, options, intent.probes)
        intent = replace(intent, plan=plan_stamp(plans))
        if not attempt and FORMATS[options.to].min_shards > 1 and any(map(is_sorted_by_class, plans[:1])):
            observer.warn("the samples are sorted by class, which streaming readers train badly on; pass --shuffle 0")
        if not attempt and options.compression == "gzip":
            observer.note(_GZIP_NOTE)
        if intent != earlier:
            journal.begin(destination, intent)
        try:
            return _run(plans, options, destination, scratch, observer)
        except OutgrownError as outgrown:
            split, positions = outgrown.args
            observer.note(
                f"samples from {positions[0]} of {split!r} differ in size or mode from the first; starting again"
            )
            intent = replace(intent, probes=intent.probes | {split: intent.probes.get(split, []) + positions})
    raise DatasetError("the --map function keeps giving new shapes or types for the same samples. Make it repeatable.")


def _run(
    plans: list[SplitPlan], options: Options, destination: Destination, scratch: str, observer: Observer
) -> Written:
    done = {(receipt.slug, receipt.number): receipt for receipt in journal.read_receipts(destination)}
    shards = [(plan, number) for plan in plans for number in range(len(plan.bounds) - 1)]
    todo = [(plan, number) for plan, number in shards if (plan.slug, number) not in done]
    resumed = len(shards) - len(todo)
    if resumed:
        observer.note(f"resuming: {counted(resumed, 'shard')} of {len(shards):,} already written")
    observer.begin("converting", sum(len(plan.samples) for plan in plans))
    observer.advance(sum(receipt.taken for receipt in done.values()))

    workers = options.workers or cores()
    processes = min(workers, len(todo)) if _wants_processes(plans, options) else 1
    folder = build_folder(destination, options, scratch)
    remaining = sum(plan.bounds[number + 1] - plan.bounds[number] for plan, number in todo)

    def tasks() -> Iterator[ShardTask]:
        for plan, number in todo:
            positions = plan.positions(plan.bounds[number], plan.bounds[number + 1])
            # A shard that is a large share of the work gets as large a share of the cores.
            threads = math.ceil(workers * len(positions) / remaining) if processes > 1 else workers
            samples = plan.samples.take(positions)
            yield ShardTask(
                plan.slug,
                number,
                samples,
                positions,
                plan.preparation,
                plan.batch_samples,
                threads,
                destination,
                folder,
            )

    with closing(_engine(tasks(), processes, options, observer)) as receipts:
        for receipt in receipts:
            journal.write_receipt(destination, receipt)
            done[receipt.slug, receipt.number] = receipt
    return Written(plans, [done[plan.slug, number] for plan, number in shards], resumed)


def build_folder(destination: Destination, options: Options, scratch: str) -> str:
    if isinstance(destination, LocalDestination):
        return destination.location(f"{WORK_FOLDER}/tmp")
    return tempfile.gettempdir() if options.engine == "ray" else scratch


def _wants_processes(plans: Sequence[SplitPlan], options: Options) -> bool:
    """Threads suffice for copying, unless there is a great deal. A function object may exist in this process alone."""
    large = sum(plan.size for plan in plans) > _MANY_BYTES or sum(len(plan.samples) for plan in plans) > _MANY_SAMPLES
    computes = any(plan.decodes or any(column.sequential for column in plan.samples.columns) for plan in plans)
    worthwhile = large or (computes and sum(len(plan.samples) for plan in plans) > _FEW_SAMPLES)
    return not callable(options.map) and (worthwhile or options.workers is not None)


def _engine(
    tasks: Iterator[ShardTask], count: int, options: Options, observer: Observer
) -> Generator[Receipt, None, None]:
    if options.engine == "ray":
        from convert.shards import ray

        return ray.run(tasks, options.workers, observer.advance)
    if count > 1:
        from convert.shards import processes

        return processes.run(tasks, count, observer.advance)
    return (write_shard(task, observer.advance) for task in tasks)
