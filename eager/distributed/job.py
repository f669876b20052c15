"""Whether this process is one rank of an MPI job, which is settled when this module is imported."""

import os

from eager.distributed.collectives import Collectives, InProcess

_LAUNCHERS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_OWNER = "EAGER_MPI_PROCESS"  # a rank's child inherits the launcher's variables, but is no rank


def _connect() -> Collectives:
    launched = any(name in os.environ for name in _LAUNCHERS)
    if not launched or os.environ.setdefault(_OWNER, str(os.getpid())) != str(os.getpid()):
        return InProcess()
    try:
        from eager.distributed.mpi import OverMpi
    except ModuleNotFoundError as error:
        if error.name != "mpi4py":
            raise
        raise ImportError(
            "this process was started by an MPI launcher, and mpi4py is missing; install eager's `mpi` extra"
        ) from error
    return OverMpi()


collectives = _connect()


def get_rank() -> int:
    """This process's rank in its MPI job, or 0 outside one."""
    return collectives.rank


def get_world_size() -> int:
    """The number of processes in the MPI job, or 1 outside one."""
    return collectives.size
