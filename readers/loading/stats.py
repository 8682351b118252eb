"""A loader's counters."""

from dataclasses import dataclass

from readers.kernels import describe


@dataclass
class LoaderStats:
    """Totals over the batches that a loader has delivered.

    `bytes` counts values as they are stored. Reading and decoding (with transforms) are summed over threads.
    `wait_seconds` is how long the training loop waited: if it grows, the loader is the bottleneck.
    """

    samples: int = 0
    batches: int = 0
    bytes: int = 0
    read_seconds: float = 0.0
    decode_seconds: float = 0.0
    wait_seconds: float = 0.0

    @property
    def kernels(self) -> str:
        """The path that runs: `compiled`, with its instruction set, or `numpy`."""
        return describe()
