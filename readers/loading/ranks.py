"""This process's place in a distributed job, and its share of the machine."""

import os
import re
import sys

from readers.loading import machine

# Where torchrun, Open MPI, MPICH and Slurm state the number of ranks on a node. Slurm writes "4(x2)" for two nodes.
_RANKS_HERE = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_STEP_TASKS_PER_NODE",
)
_USUAL_RANKS_HERE = 8
_MOST_PREFETCH_BYTES = 8 << 30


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


def fair_cores(world_size: int) -> int:
    """The cores, divided between the ranks on this machine."""
    # The ranks' cores are counted together, since a launcher that has pinned each to its own has divided them already.
    if neighbours := _stated_neighbours():
        # torchrun's ranks share what it has. Others share the container's, which its first process has.
        together = machine.affinity(os.getppid() if "LOCAL_WORLD_SIZE" in os.environ else 1)
        together = max(together, machine.affinity())
        together = min(together, machine.quota() or together)
    else:
        # Each rank may well have a container, and so a quota, to itself.
        neighbours, together = min(world_size, _USUAL_RANKS_HERE), os.cpu_count() or 1
    return max(1, min(machine.cores(), together // neighbours))


def prefetch_bytes(world_size: int) -> int:
    """What batches that are prepared ahead may take: an eighth of this rank's share of the memory, up to a limit."""
    neighbours = _stated_neighbours() or min(world_size, _USUAL_RANKS_HERE)
    return min((machine.memory() or _MOST_PREFETCH_BYTES) // neighbours // 8, _MOST_PREFETCH_BYTES)


def _stated_neighbours() -> int | None:
    for name in _RANKS_HERE:
        if number := re.match(r"[1-9]\d*", os.environ.get(name, "")):
            return int(number[0])
    return None
