"""This process's place in a distributed job, and its share of the machine."""

import os
import sys

from readers.loading.prefetch import cores


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What is not given comes from torch.distributed if that is running, or else from RANK and WORLD_SIZE."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        found: tuple[int | str | None, int | str] = distributed.get_rank(), distributed.get_world_size()
    else:
        found = os.environ.get("RANK"), os.environ.get("WORLD_SIZE", 1)
    size = int(found[1]) if world_size is None else world_size
    own = rank if rank is not None else 0 if size == 1 else found[0]
    if own is None or not 0 <= int(own) < size:
        raise ValueError(f"rank must be from 0 to {size - 1} for a world size of {size}, not {own}")
    return int(own), size


def fair_threads(world_size: int) -> int:
    """The cores, divided between the ranks on this machine."""
    stated = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")
    neighbours = int(stated or os.environ.get("SLURM_NTASKS_PER_NODE") or min(world_size, 8))
    # A launcher that has pinned each rank to its own cores has divided them already.
    return max(1, min(cores(), (os.cpu_count() or 1) // max(neighbours, 1)))
