"""This process's place in a distributed job, and its share of the machine."""

import os
import re
import sys
import warnings
from typing import NamedTuple

from readers.loading import machine

# The variables for the rank and the world size, and one that shows that the processes work together: of torchrun, Open
# MPI, MPICH and Slurm. srun sets PMI_SIZE and its own for independent tasks too.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "MASTER_ADDR"),
)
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


class _Found(NamedTuple):
    rank: int | None
    world_size: int


class Ranks:
    """A rank and a world size. What was not given is looked up when it is needed, since trainers set it up late."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self.given_rank, self.given_world_size = rank, world_size
        self._found = _from_torch() or _from_launcher()
        self._has_warned = False
        if rank is not None or world_size is not None:
            _check(self.rank, self.world_size)

    @property
    def world_size(self) -> int:
        return self._look_up().world_size if self.given_world_size is None else self.given_world_size

    @property
    def rank(self) -> int:
        size = self.world_size
        if self.given_rank is not None:
            return _check(self.given_rank, size)
        return 0 if size == 1 else _check(self._look_up().rank, size)

    def warn_of_doubt(self) -> None:
        """The tasks of a Slurm job may be the ranks of one run, or as many runs that each want all the samples."""
        if self._has_warned or self.given_world_size is not None or self._found or "SLURM_PROCID" not in os.environ:
            return
        tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS") or 1
        if tasks > 1:
            self._has_warned = True
            warnings.warn(
                f"this Slurm job has {tasks} tasks, but nothing says that they train together, so each gets all the "
                "samples. To share them out, pass rank= and world_size=, or start torch.distributed before the loop. "
                "If the tasks are independent, pass world_size=1.",
                RuntimeWarning,
                stacklevel=4,
            )

    def _look_up(self) -> _Found:
        known = self._found if self._found and self._found.rank is not None else None
        self._found = _from_torch() or known or _from_launcher()
        # Given a world size alone, a program may state its rank in RANK alone.
        return self._found or _Found(_number("RANK"), 1)


def _check(rank: int | None, size: int) -> int:
    if rank is None or not 0 <= rank < size:
        raise ValueError(f"rank must be from 0 to {size - 1} for a world size of {size}, not {rank}")
    return int(rank)


def _from_torch() -> _Found | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return _Found(distributed.get_rank(), distributed.get_world_size())
    return None


def _from_launcher() -> _Found | None:
    for rank, size, proof in _LAUNCHERS:
        if size in os.environ and proof in os.environ:
            return _Found(_number(rank), int(os.environ[size]))
    return None


def _number(variable: str) -> int | None:
    return int(os.environ[variable]) if os.environ.get(variable) else None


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
