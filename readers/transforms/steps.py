"""Running a list of steps on a batch, decoding image files as late as possible."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from readers import images
from readers.errors import DatasetError
from readers.loading.hashing import key_of, mix, uniform
from readers.schema import Array, Batch, Field, Indices, picture_fields, rival_pictures
from readers.transforms.pixels import open_lazily, whole


@dataclass(frozen=True)
class Context:
    """What a step may know beyond the batch. `fresh` means that no other code holds the batch's arrays."""

    schema: Mapping[str, Field]
    key: int
    indices: Indices
    fresh: bool

    def uniform(self, count: int) -> Array:
        """`count` rows of random numbers in [0, 1), with a column for each sample."""
        return uniform(mix(self.key, self.indices), count)

    def is_mask(self, name: str) -> bool:
        return name in self.schema and self.schema[name].kind == "mask"


class Step(ABC):
    # Set by steps that can decode just the part of a file that they keep.
    takes_files = False
    # About how many pixels each picture has afterwards, for a step that decides that.
    pixels = 0

    def __init__(self, fields: Sequence[str] | None) -> None:
        self.fields = [fields] if isinstance(fields, str) else fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items() if v is not None)})"

    @abstractmethod
    def apply(self, batch: Batch, context: Context) -> None:
        """Replace the batch's columns with transformed ones."""

    def output_schema(self, schema: Mapping[str, Field]) -> dict[str, Field]:
        """The fields that a batch has afterwards, in order. Adapters yield those that are new."""
        return dict(schema)

    def targets(self, batch: Batch, schema: Mapping[str, Field]) -> list[str]:
        if not self.fields and (rivals := rival_pictures(schema.values())):
            raise DatasetError(f"{type(self).__name__}: any of {rivals} could be the picture. Name it with fields=.")
        names = list(self.fields or (field.name for field in picture_fields(schema.values()) if field.name in batch))
        if not names or not all(name in batch for name in names):
            raise DatasetError(f"{type(self).__name__} finds no picture among {list(batch)}. Name one with fields=.")
        return names


Transform = Step | Callable[[Batch], Batch]


def run_steps(
    steps: Sequence[Transform],
    batch: Batch,
    schema: Mapping[str, Field],
    key: int,
    indices: Indices,
    where: Callable[[int], str],
) -> Batch:
    """`batch` holds image files undecoded. `where` names a sample, given its index."""
    first = steps[0] if steps else None
    deferred = first.targets(batch, schema) if isinstance(first, Step) and first.takes_files else []
    for name, field in schema.items():
        if field.encoding:
            files = [
                open_lazily(data, field, where(index))
                for data, index in zip(batch[name], indices.tolist(), strict=True)
            ]
            batch[name] = files if name in deferred else images.stack(list(map(whole, files)), field)
    fresh = True
    for number, step in enumerate(steps):
        if isinstance(step, Step):
            if not fresh and any(len(batch[name]) != len(indices) for name in step.targets(batch, schema)):
                raise DatasetError(f"a function changed the number of samples, so {step!r} must come before it.")
            step.apply(batch, Context(schema, key_of(key, number), indices, fresh))
            continue
        result: Any = step(batch)
        if not isinstance(result, Mapping):
            raise TypeError(f"the transform {step!r} must return a batch dict, not a {type(result).__name__}")
        batch, fresh = dict(result), False
    return batch


def output_schema(steps: Sequence[Transform], schema: Mapping[str, Field]) -> dict[str, Field]:
    """The fields after all of `steps`, as far as they say. A function does not."""
    for step in steps:
        if isinstance(step, Step):
            schema = step.output_schema(schema)
    return dict(schema)


def as_steps(transform: Transform | Sequence[Transform] | None) -> list[Transform]:
    steps = [] if transform is None else list(transform) if isinstance(transform, Sequence) else [transform]
    for step in steps:
        if type(step).__module__.startswith("torchvision") or not (isinstance(step, Step) or callable(step)):
            raise TypeError(
                f"{step!r} is not a batch transform. Use readers.transforms or a function of a batch dict; "
                "torchvision's transforms go to TorchDataset."
            )
    return steps
