"""Whether this process is one rank of an MPI job, which is settled when this module is imported."""

import os
import sys

from eager._core.frames import warn
from eager.distributed.collectives import Collectives, InProcess

# The variable in which each launcher gives a process its rank, and the one for the number of ranks, if it has one.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "PMI_ID": "MPI_LOCALNRANKS",  # MPICH's `mpiexec -pmi-port`, which tells only of this host's ranks
    "PMIX_RANK": "",
}
_OWNER = "EAGER_MPI_PROCESS"  # a rank's child inherits the launcher's variables, but is no rank


def _is_among_several(rank: str, size: str) -> bool:
    return os.environ.get(rank, "0") != "0" or os.environ.get(size, "1") != "1"


def _has_joined_by_itself() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1


def _join() -> Collectives:
    try:
        from eager.distributed.mpi import OverMpi
    except ModuleNotFoundError as error:
        if error.name != "mpi4py":
            raise
        raise ImportError(
            "this process was started by an MPI launcher, and mpi4py is missing; install eager's `mpi` extra"
        ) from error
    return OverMpi()


def _connect() -> tuple[Collectives, str | None]:
    """The collectives, and what to do about it if this process is alone although it was started among several."""
    launcher = next((name for name in _LAUNCHERS if name in os.environ), None)
    if launcher is None and not _has_joined_by_itself():
        # Starting MPI on a guess could abort or hang. A batch script and a terminal are one process, however many
        # tasks they have asked for.
        if _is_among_several("SLURM_PROCID", "SLURM_STEP_NUM_TASKS") and "SLURM_PTY_PORT" not in os.environ:
            return InProcess(), "srun gave it no way to reach the others; use `srun --mpi=pmix`, `pmi2` or `mpiexec`"
        return InProcess(), None
    if os.environ.setdefault(_OWNER, str(os.getpid())) != str(os.getpid()):
        return InProcess(), None
    joined = _join()
    if launcher is not None and joined.size == 1 and _is_among_several(launcher, _LAUNCHERS[launcher]):
        return joined, "the MPI that mpi4py loaded does not understand this launcher; use that MPI's own `mpiexec`"
    return joined, None


collectives, _why_alone = _connect()


def _warn_if_alone(name: str) -> None:
    if _why_alone is not None:
        warn(f"{name}: this process is one of several, but each runs as rank 0 of 1, because {_why_alone}")


def get_rank() -> int:
    """This process's rank in its MPI job, or 0 outside one."""
    _warn_if_alone("get_rank")
    return collectives.rank


def get_world_size() -> int:
    """The number of processes in the MPI job, or 1 outside one."""
    _warn_if_alone("get_world_size")
    return collectives.size
