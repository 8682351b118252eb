"""Datasets and loaders for PyTorch. Needs the `torch` extra."""

from collections.abc import Callable, MutableSequence, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from readers import extras, images
from readers.dataset import Dataset
from readers.loading.feed import Adapter
from readers.loading.layout import AsDict, Layout, tuple_fields
from readers.loading.loader import Readable
from readers.overridable import overridable
from readers.rendering import channels_first
from readers.schema import Array, Batch, Field, label_field
from readers.source import not_a_dataset
from readers.transforms import libraries
from readers.transforms.steps import Step, Transform, misplaced

try:
    import torch

    from readers.loading.accelerated import AcceleratedLoader
    from readers.loading.cuda import Ring, Uploader, each_tensor
except ImportError as error:
    raise extras.missing("torch", "torch") from error

__all__ = ["TorchDataset", "TorchLoader"]

# Stands for a field that a function has added.
_UNDESCRIBED = Field("", "array")


def _images(stack: Array, contiguous: bool) -> Any:
    """Batch x channels x height x width."""
    if stack.ndim == 3:
        return torch.from_numpy(stack[:, None])
    return torch.from_numpy(channels_first(stack) if contiguous else stack.transpose(0, 3, 1, 2))


def _tensors(values: Any, field: Field, contiguous: bool = True) -> Any:
    """A tensor for a stacked column, and a list of them where sizes vary. Text and bytes stay as they are."""
    if isinstance(values, list):
        return [_tensors(v[None], field, contiguous)[0] if isinstance(v, np.ndarray) else v for v in values]
    if not isinstance(values, np.ndarray):
        return values
    is_image = field.kind == "image" and values.ndim in (3, 4)
    is_planar = is_image and contiguous and values.ndim == 4 and values.transpose(0, 3, 1, 2).flags.c_contiguous
    # What a user's transform returns may be read-only or run backwards, and torch can take neither.
    if not (values.flags.writeable and (is_planar or values.flags.c_contiguous)):
        values = np.array(values, order="C")
    return _images(values, contiguous) if is_image else torch.from_numpy(values)


class _Row(tuple[Any, ...]):
    """A sample whose type tells default_collate that the stacking may be done already."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class _Rows(MutableSequence[Any]):
    """A stacked batch that a collate_fn can treat as the list of samples that it expects, and even change."""

    def __init__(self, columns: list[Any], fields: list[Field]) -> None:
        self.columns, self._fields = columns, fields
        self.changed: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.columns[0] if self.changed is None else self.changed)

    def __getitem__(self, index: Any) -> Any:
        if self.changed is not None or isinstance(index, slice):
            return (list(self) if self.changed is None else self.changed)[index]
        pairs = zip(self._fields, self.columns, strict=True)
        return _Row(int(column[index]) if field.kind == "label" else column[index] for field, column in pairs)

    def _list(self) -> list[Any]:
        self.changed = list(self) if self.changed is None else self.changed
        return self.changed

    def __setitem__(self, index: Any, value: Any) -> None:
        self._list()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._list()[index]

    def insert(self, index: int, value: Any) -> None:
        self._list().insert(index, value)

    def sort(self, **options: Any) -> None:
        self._list().sort(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _collate_rows(rows: Any, *, collate_fn_map: Any = None) -> Any:
    if isinstance(rows, _Rows) and rows.changed is None:
        return list(rows.columns)
    return torch.utils.data.default_collate([tuple(row) for row in rows])


# torch documents changing this map, but exports it only privately. Without it, batches are stacked again, more slowly.
with suppress(ImportError):
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[_Row] = _collate_rows


class TorchDataset(torch.utils.data.Dataset):
    """Stands in for a torchvision dataset, in any DataLoader. Samples are tuples of `fields`.

    `transform` gets the first field (an image as a PIL image), and `target_transform` the last. With neither, images
    are channels-first tensors of the stored dtype, and a DataLoader reads a whole batch at a time.

    `transforms`, in their place, gets all the fields at once and returns the sample, as in `transforms(image, mask)`.
    One from torchvision.transforms.v2 gets masks and boxes as such, and so moves them with the image.
    """

    # Whether `transforms` was given. A subclass may keep something of its own in an attribute of that name.
    _is_joint = False

    def __init__(
        self,
        dataset: Dataset,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        transforms: Callable[..., Any] | None = None,
        fields: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise not_a_dataset(dataset, "TorchDataset")
        for given in (transform, target_transform, transforms):
            _check_takes_samples(given)
        if transforms is not None:
            if transform is not None or target_transform is not None:
                raise ValueError("give either transforms, or transform and target_transform")
            self.transforms, self._is_joint = transforms, True
        self.dataset, self.transform, self.target_transform = dataset, transform, target_transform
        self._names = tuple_fields(dataset, fields)
        if target_transform and len(self._names) < 2:
            raise ValueError(f"target_transform needs a second field, but there is only {self._names[0]!r}")
        self._fields = [dataset.schema[name] for name in self._names]

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def classes(self) -> list[str] | None:
        """The class names, or None if they are not known."""
        return self.dataset.classes

    @overridable
    def class_to_idx(self) -> dict[str, int] | None:
        """Each class's id by its name, or None if the names are not known."""
        return self.dataset.class_to_idx

    @cached_property
    def targets(self) -> list[int]:
        """Every sample's label."""
        field = label_field(self._fields) or label_field(self.dataset.schema.values())
        if field is None:
            raise AttributeError(f"{self.dataset!r} has no label, and so no targets")
        return self.dataset.column(field.name).tolist()

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(self._read([int(index) if torch.is_tensor(index) else index])[0])

    def __getitems__(self, indices: list[int]) -> Sequence[Any]:
        if type(self).__getitem__ is not TorchDataset.__getitem__:
            return [self[index] for index in indices]  # a subclass's own __getitem__ must not be bypassed
        return self._read(indices)

    def _read(self, indices: list[int]) -> Sequence[Any]:
        batch = self.dataset.read(indices, self._names)
        if self._is_joint:
            return [self._jointly({name: batch[name][row] for name in batch}) for row in range(len(indices))]
        if self.transform is None and self.target_transform is None:
            return _Rows([_tensors(batch[field.name], field) for field in self._fields], self._fields)
        columns = []
        for position, field in enumerate(self._fields):
            is_target = position == len(self._fields) - 1 and position > 0
            function = self.target_transform if is_target else self.transform if position == 0 else None
            values = batch[field.name]
            values = values.tolist() if field.kind == "label" else values
            columns.append(
                _tensors(values, field) if function is None else [function(_plain(v, field)) for v in values]
            )
        return list(zip(*columns, strict=True))

    def _jointly(self, sample: dict[str, Any]) -> tuple[Any, ...]:
        for field in self._fields:
            if field.kind == "label":
                sample[field.name] = int(sample[field.name])
        if libraries.is_from("torchvision.transforms.v2", self.transforms):
            values = [libraries.as_v2_value(field.name, sample, self.dataset.schema) for field in self._fields]
        else:
            values = [_plain(sample[field.name], field) for field in self._fields]
        result = self.transforms(*values)
        return tuple(result) if isinstance(result, tuple | list) else (result,)


def _check_takes_samples(transform: Any) -> None:
    inner = transform if isinstance(transform, list | tuple) else getattr(transform, "transforms", None)
    for step in [transform, *(inner if isinstance(inner, list | tuple) else ())]:
        if isinstance(step, Step):
            raise misplaced(step)
    if libraries.is_from("albumentations", transform):
        raise TypeError(
            "an albumentations pipeline takes named arrays, which TorchDataset does not give. Use "
            "TorchLoader(dataset, batch_size, transform=[PerSample(pipeline)]), with PerSample from readers.transforms."
        )


def _plain(value: Any, field: Field) -> Any:
    """A value as a torchvision dataset would hand it to a transform."""
    if field.kind in ("image", "mask") and value.ndim in (2, 3):
        with suppress(TypeError):  # Pillow has no mode for, say, colour floats
            return images.to_pil(value)
    return value


class TorchLoader(AcceleratedLoader):
    """A `Loader` that yields tuples of tensors, with images channels-first. It takes `Loader`'s options, and these.

    Args:
        as_dict: yield dicts, by default of all fields. A mapping, such as {"image": "pixel_values"}, chooses fields
            and renames them.
        device: where to put the tensors. For CUDA they are copied ahead from pinned memory, and a last step of
            Normalize is done on the device.
        channels_last: give images torch.channels_last strides, which saves a copy. Their shape is the same.
    """

    _as_dict: AsDict = False
    _ring: Ring | None = None

    def __init__(
        self,
        dataset: Readable,
        batch_size: int | None = None,
        *,
        as_dict: AsDict = False,
        device: Any = None,
        channels_last: bool = False,
        **options: Any,
    ) -> None:
        self._as_dict, self._contiguous = as_dict, not channels_last
        self._device = None if device is None else torch.device(device)
        super().__init__(dataset, batch_size, **options)

    def _check_steps(self, steps: list[Transform]) -> None:
        Layout(self.feed, self._fields, steps, self._as_dict)  # without asking for a GPU, which a later fork would lose

    def _adapter(self, steps: list[Transform]) -> Adapter:
        layout = Layout(self.feed, self._fields, steps, self._as_dict)
        device = self._device or self._accelerator_device
        if device is None or device.type != "cuda":
            return _TensorAdapter(layout, steps, device, self._contiguous)
        # A trainer may choose this process's GPU after the loader is built.
        index = torch.cuda.current_device() if device.index is None else device.index
        if self._ring is None or self._ring.device.index != index:
            self._ring = Ring(torch.device("cuda", index))
        return Uploader(layout, steps, self._ring, self._contiguous)


class _TensorAdapter(Adapter):
    def __init__(self, layout: Layout, steps: list[Transform], device: Any, contiguous: bool) -> None:
        super().__init__(layout.read, steps)
        self._layout, self._device, self._contiguous = layout, device, contiguous
        self.planar = [name for name, field in layout.schema.items() if field.kind == "image" and contiguous]

    def finish(self, batch: Batch) -> Any:
        names, schema = self._layout.names_in(batch), self._layout.schema
        columns = [_tensors(batch[name], schema.get(name, _UNDESCRIBED), self._contiguous) for name in names]
        return self._layout.packed(names, columns)

    def deliver(self, batch: Any) -> Any:
        return batch if self._device is None else each_tensor(batch, lambda tensor: tensor.to(self._device))
