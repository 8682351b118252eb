"""What `Accelerator.prepare` looks for in a loader, so that it saves its state and leaves its sharding alone."""

import warnings
from collections.abc import Generator
from contextlib import closing
from typing import Any

import torch

from readers.loading import drivers
from readers.loading.cursor import Progress
from readers.loading.feed import Request
from readers.loading.loader import Loader
from readers.overridable import overridable


class AcceleratedLoader(Loader):
    """accelerate tends only DataLoaders. Lightning rebuilds any DataLoader. So this is one to accelerate alone."""

    # It makes `save_state` and `load_state` call our `state_dict` and `load_state_dict`.
    use_stateful_dataloader = True
    _is_prepared = False
    _accelerator_device: Any = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self) if drivers.accelerator() is None else torch.utils.data.DataLoader

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`prepare` asks this, and then keeps the loader as it is."""
        if accelerator := drivers.accelerator():
            self._is_prepared = True
            self._accelerator_device = accelerator.device if accelerator.device_placement else None
            if accelerator.split_batches and accelerator.num_processes > 1:
                advice = "Divide batch_size by the number of processes."
                warnings.warn(f"split_batches does not apply: batch_size is for each process. {advice}", stacklevel=1)
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """`prepare` ends by setting it."""

    @overridable
    def generator(self) -> Any:
        """For the DataLoader that `skip_first_batches` builds, which would otherwise draw from torch's own."""
        return torch.Generator()

    def _trainer_counts_steps(self) -> bool:
        return self._is_prepared or super()._trainer_counts_steps()

    def _delivered(self, request: Request, progress: Progress) -> Generator[Any, None, None]:
        batches = super()._delivered(request, progress)
        return _with_end_marked(batches, len(request.steps)) if self._is_prepared else batches


def _with_end_marked(batches: Generator[Any, None, None], count: int) -> Generator[Any, None, None]:
    """`Accelerator.accumulate` steps the optimizer on an epoch's last batch, if it is told which that is."""
    from accelerate.data_loader import DataLoaderStateMixin
    from accelerate.state import GradientState

    marker = DataLoaderStateMixin()
    marker.gradient_state = GradientState()
    marker.begin()
    marker.remainder = 0  # no sample is repeated to fill the last step, so `gather_for_metrics` has none to drop
    try:
        with closing(batches):
            for step, batch in enumerate(batches, 1):
                marker.end_of_dataloader = step == count
                yield batch
    finally:
        marker.end()
