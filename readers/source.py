"""`SampleSource`: what a loader needs of the samples that it reads."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Protocol

from readers.errors import DatasetError
from readers.schema import Batch, Field, Indices, Values
from readers.text import listed

# By the name of a class that people bring from elsewhere, the call that does its job here.
_REPLACEMENTS = {
    "ConcatDataset": "Join datasets with readers.concat([a, b]).",
    "ChainDataset": "Join datasets with readers.concat([a, b]).",
    "list": "Join datasets with readers.concat([a, b]), or write samples to disk with convert.convert(samples, path).",
    "Subset": "Take a part with dataset.subset(indices), or split with dataset.folds(5).",
    "TorchDataset": "Pass its .dataset, or put it in a torch DataLoader.",
    "str": "Open it with readers.open(path, split).",
    "PurePath": "Open it with readers.open(path, split).",
}


class SampleSource(ABC):
    """Samples that can be read by index. `Dataset` is one; subclass this to put a loader on anything else.

    Give it `schema`, `fingerprint`, `__len__` and `read`. It is read from several threads at once, and is pickled for
    `processes=`. The same indices must always give the same values, in arrays that nothing else holds.
    """

    @property
    @abstractmethod
    def schema(self) -> dict[str, Field]:
        """Each field's kind, dtype, shape and class names."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes with the samples or their order. A saved loader state is held against it."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Indices, fields: Sequence[str] | None = None, *, decode: bool = True) -> Batch:
        """For each field a stacked array, or a list. With `decode=False`, a field with an `encoding` stays bytes."""

    def read_volumes(self, indices: Indices, name: str) -> Values:
        """A field of which a crop will take a part. A value may be a stand-in that reads only what is sliced."""
        return self.read(indices, [name])[name]

    @property
    def path(self) -> str:
        """What messages and metrics call it."""
        return type(self).__name__

    @property
    def split(self) -> str:
        """What messages and metrics call this part of it."""
        return "all"

    @property
    def is_far(self) -> bool:
        """Whether reads wait for a network, so that more threads than cores are of use."""
        return False

    @property
    def sample_bytes(self) -> int | None:
        """About what a sample takes in storage. Given that, a loader reads several small batches at once."""
        return None

    def name_sample(self, index: int) -> str:
        """For a message about one sample."""
        return f"{self.path}: sample {index} of {self.split!r}"

    def name_files(self, indices: Indices, fields: Sequence[str]) -> str:
        """For a message about a read that is late."""
        return self.path

    @property
    def is_cached(self) -> bool:
        """Whether `fetch_ahead` has anything to do."""
        return False

    def fetch_ahead(self, batches: Iterable[Indices], fields: Sequence[str], stop: threading.Event) -> None:  # noqa: B027
        """Bring near what `batches` will need, until `stop` is set. It is called in a thread of its own."""


class HasFields(Protocol):
    @property
    def schema(self) -> dict[str, Field]: ...
    @property
    def path(self) -> str: ...
    @property
    def split(self) -> str: ...


def chosen_fields(owner: HasFields, names: Sequence[str] | None) -> list[Field]:
    """The fields called `names`, or all."""
    schema = owner.schema
    if names is None:
        return list(schema.values())
    try:
        return [schema[name] for name in ([names] if isinstance(names, str) else names)]
    except KeyError as error:
        known = listed(list(schema), 20)
        raise DatasetError(f"{owner.path}: {owner.split!r} has no field {error}; it has {known}.") from None


def not_a_dataset(thing: object, taker: str) -> TypeError:
    """The error for an object that is not ours, with the call that works."""
    known = [_REPLACEMENTS[kind.__name__] for kind in type(thing).__mro__ if kind.__name__ in _REPLACEMENTS]
    remedy = known[0] if known else "Convert the data with `dsferry convert` or convert.convert, and open that."
    return TypeError(f"{taker} takes what readers.open returns, not a {type(thing).__name__}. {remedy}")
