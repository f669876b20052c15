"""Starting real MPI jobs on this machine, each with a time limit."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from places import ROOT

SEARCHED = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
MPIEXEC = shutil.which(os.environ.get("MPIEXEC", "mpiexec"), path=SEARCHED)

START = """
import os, signal, sys
import numpy as np
import eager
from eager import distributed as dist
from eager.distributed import Partial, Replicate, Shard

rank, mesh = dist.get_rank(), dist.ProcessMesh(range(dist.get_world_size()))
x = dist.shard_tensor(np.arange(8.0), mesh, [Shard(0)])
"""

# Open MPI would refuse to run as root or on more ranks than cores, and would complain where there is no network.
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^tcp",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def mpiexec(ranks, *arguments, timeout, options=()):
    assert MPIEXEC, "there is no mpiexec; `make test` installs the mpich wheel"
    job = subprocess.Popen(
        [MPIEXEC, *options, "-n", str(ranks), sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, **SETTINGS},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output = job.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGTERM)
        pytest.fail(f"the job was still running after {timeout} s:\n{job.communicate()[0]}")
    return job.returncode, output


def job(source, tmp_path, ranks=2, timeout=30):
    script = tmp_path / "program.py"
    script.write_text(START + textwrap.dedent(source))
    return mpiexec(ranks, str(script), timeout=timeout)
