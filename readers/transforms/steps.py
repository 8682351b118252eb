"""What a step is, and running a list of them on a batch, decoding image files as late as possible."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from readers.errors import DatasetError
from readers.loading.hashing import key_of, mix, uniform
from readers.rendering import Files
from readers.schema import Array, Batch, Indices
from readers.transforms import targets
from readers.transforms.pixels import Pending, settle
from readers.transforms.targets import Schema


@dataclass(frozen=True)
class Context:
    """What a step may know beyond the batch. Its random numbers depend on the seed, epoch, step and sample alone.

    `schema` describes the batch that the step is given. `fresh` means that no other code holds that batch's arrays.
    """

    schema: Schema
    key: int
    indices: Indices
    fresh: bool

    def uniform(self, count: int) -> Array:
        """`count` rows of random numbers in [0, 1), with a column for each sample. Every call gives the same."""
        return uniform(mix(self.key, self.indices), count)

    def for_step(self, number: int) -> "Context":
        """The same, with random numbers of its own for the step at that place in a list."""
        return Context(self.schema, key_of(self.key, number), self.indices, self.fresh)

    def seeds(self) -> list[int]:
        """A 64-bit seed for each sample."""
        return mix(self.key, self.indices).tolist()

    def generators(self) -> "list[np.random.Generator]":
        """A numpy Generator for each sample."""
        return [np.random.default_rng(seed) for seed in self.seeds()]


class Step(ABC):
    """A transform of a batch, in three parts: `draw`, `apply` and `output_schema`. Only `apply` must be written.

    A step is called from several threads, so it must not change itself.
    """

    # Which fields to work on, if not the pictures.
    fields: Sequence[str] | None = None
    # Whether each sample's result depends on that sample alone. The loader may then join small batches.
    per_sample = False
    # Set by steps that can take a column that is `pixels.Pending`, such as files that are not decoded yet.
    takes_files = False
    # Cleared by steps that hand back only new arrays, which later steps may then change in place.
    shares_arrays = True

    def __init__(self, fields: Sequence[str] | None = None) -> None:
        self.fields = [fields] if isinstance(fields, str) else fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items() if v is not None)})"

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise misplaced(self)

    def draw(self, batch: Batch, context: Context) -> Any:
        """The random parameters for this batch, taken from `context`."""
        return None

    @abstractmethod
    def apply(self, batch: Batch, drawn: Any, context: Context) -> Batch:
        """The batch after this step. `drawn` is what `draw` returned."""

    def output_schema(self, schema: Schema) -> Schema:
        """The fields after this step, given those before it."""
        return schema

    @property
    def pixels(self) -> int:
        """About how many pixels each sample has afterwards, for a step that decides that."""
        return 0

    def cropped_volumes(self, schema: Schema) -> list[str]:
        """The fields of which this step, if it comes first, needs only a shape, a dtype and slices."""
        return []

    def candidates(self, schema: Schema) -> list[str]:
        """The fields to work on when `fields` names none."""
        return targets.pictures(schema, type(self).__name__)

    def targets(self, batch: Collection[str], schema: Schema) -> list[str]:
        """The fields of this batch to work on: those in `fields`, or else the pictures and their masks."""
        names = list(self.fields or (name for name in self.candidates(schema) if name in batch))
        if not names or not all(name in batch for name in names):
            raise DatasetError(f"{type(self).__name__} finds no picture among {list(batch)}. Name one with fields=.")
        return names


class SampleStep(Step):
    """The base of our own steps, which treat each sample by itself and keep no array."""

    per_sample = True
    shares_arrays = False
    may_move_pixels = False


Transform = Step | Callable[..., Batch]


def misplaced(step: object) -> TypeError:
    return TypeError(
        f"{step!r} transforms whole batches, so it cannot be a torchvision transform. Give it to a loader, as in "
        "TorchLoader(dataset, batch_size, transform=[steps]); torchvision's join that list in PerSample(...)."
    )


def as_steps(transform: Transform | Sequence[Transform] | None) -> list[Transform]:
    steps = [] if transform is None else list(transform) if isinstance(transform, Sequence) else [transform]
    for step in steps:
        name, library = type(step).__name__, type(step).__module__.partition(".")[0]
        if library in ("torchvision", "albumentations"):
            raise TypeError(
                f"{library}'s {name} is not a batch transform: it takes one sample. Wrap it, as in "
                f"transform=[PerSample({name}(...))], with PerSample from readers.transforms."
            )
        if isinstance(step, type) and issubclass(step, Step):
            raise TypeError(f"{step.__name__} is a class. Call it to make a step: {step.__name__}(...).")
        if not callable(step):
            raise TypeError(
                f"{step!r} is not a batch transform. Use a step from readers.transforms, or a function of a batch dict."
            )
    return steps


def output_schema(steps: Sequence[Transform], schema: Schema) -> Schema:
    """The fields after all the steps. What a plain function adds or changes is not known."""
    for step in steps:
        if isinstance(step, Step):
            schema = step.output_schema(schema)
    return schema


def run_steps(
    steps: Sequence[Transform],
    batch: Batch,
    schema: Schema,
    key: int,
    indices: Indices,
    where: Callable[[int], str],
    planar: Collection[str] = (),
) -> Batch:
    """`batch` holds image files undecoded. `where` names a sample, given its index.

    The fields in `planar` are wanted a channel at a time, and may come with such strides.
    """
    for name, field in schema.items():
        if field.encoding:
            batch[name] = Pending.of(Files(batch[name], field, lambda row: where(int(indices[row]))), True)
    return settle(run_lazily(steps, batch, Context(schema, key, indices, True)), planar)


def run_lazily(steps: Sequence[Transform], batch: Batch, context: Context) -> Batch:
    """Columns may be pending, both before and after."""
    for number, step in enumerate(steps):
        if not (isinstance(step, Step) and step.takes_files):
            batch = settle(batch)
        batch = _run(step, batch, context.for_step(number))
        if not isinstance(step, Step) or step.shares_arrays:
            context = replace(context, fresh=False)
        if number + 1 < len(steps):
            context = replace(context, schema=output_schema([step], context.schema))
    return batch


def _run(step: Transform, batch: Batch, context: Context) -> Batch:
    result: Any
    if isinstance(step, Step):
        if isinstance(step, SampleStep) and not context.fresh:
            _check_count(step, batch, context)
        result = step.apply(batch, step.draw(batch, context), context)
    elif _takes_generators(step):
        result = step(batch, context.generators())
    else:
        result = step(batch)
    if not isinstance(result, Mapping):
        raise TypeError(f"the transform {step!r} must return a batch dict, not a {type(result).__name__}")
    return dict(result)


def _check_count(step: Step, batch: Batch, context: Context) -> None:
    names = step.fields or step.candidates(context.schema)
    if any(len(batch[name]) != len(context.indices) for name in names if name in batch):
        raise DatasetError(f"a function changed the number of samples, so {step!r} must come before it.")


def _takes_generators(function: Callable[..., Any]) -> bool:
    try:
        # A decorator may supply the second argument itself.
        inspect.signature(function, follow_wrapped=False).bind_partial(None, None)
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # ValueError: some built-in functions do not say
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and positional[1].default is inspect.Parameter.empty
