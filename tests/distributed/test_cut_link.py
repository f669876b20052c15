"""An MPI job over TCP between two network namespaces, which exist only for the test and reach nothing else."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from mpi_jobs import MPIEXEC, SETTINGS, START

NAMESPACE = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
UNAVAILABLE = 77

# It runs in the first namespace, and makes the second. Whatever it starts ends with it, as it is their process 1.
NETWORK = f"""
unshare --net sleep 1000 &
export FAR=$!
for attempt in $(seq 200); do
    [ "$(readlink /proc/$FAR/ns/net)" = "$(readlink /proc/$$/ns/net)" ] || break
    sleep 0.01
done
far() {{ nsenter --net --target $FAR "$@"; }}
{{
    ip link add wire type veth peer name wire netns $FAR &&
    ip address add 192.0.2.1/24 dev wire && ip link set wire up && ip link set lo up &&
    far ip address add 192.0.2.2/24 dev wire && far ip link set wire up && far ip link set lo up
}} || exit {UNAVAILABLE}
for attempt in $(seq 500); do
    ip link show wire | grep -q "state UP" && far ip link show wire | grep -q "state UP" && break
    sleep 0.01
done
"$@"
status=$?
flock --timeout 10 "$RUNNING" true || echo "a rank is left"
exit $status
"""

# In place of ssh.
SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
[ "$host" = 192.0.2.2 ] && exec nsenter --net --target "$FAR" sh -c "$*"
exec sh -c "$*"
"""

PROGRAM = """
import fcntl, subprocess, time

fcntl.flock(running := open(os.environ["RUNNING"], "a"), fcntl.LOCK_SH)

def received():
    line = next(line for line in open("/proc/self/net/dev") if "wire" in line)
    return int(line.split()[1])

big, before = dist.shard_tensor(np.ones(1 << 18), mesh, [Shard(0)]), received()
assert big.numpy().sum() == 1 << 18 and received() - before >= 1 << 20, "the pieces came over the link"
if sys.argv[1] == "slow" and rank == 1:
    time.sleep(3)
if sys.argv[1] == "cut" and rank == 0:
    subprocess.run(["ip", "link", "set", "wire", "down"], check=True)
for _ in range(3):
    big.numpy()
print("finished")
"""


def over_a_link(folder, event):
    if not all(map(shutil.which, ["unshare", "nsenter", "ip", "flock"])):
        pytest.skip("it needs unshare, nsenter, ip and flock")
    if (tried := subprocess.run([*NAMESPACE, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"namespaces cannot be made here: {tried.stderr}")
    if "HYDRA" not in subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout:
        pytest.skip("it is written for MPICH's launcher")
    (shell := folder / "shell").write_text(SHELL)
    shell.chmod(0o755)
    (program := folder / "program.py").write_text(START + PROGRAM)
    options = ["-launcher", "rsh", "-launcher-exec", shell, "-localhost", "192.0.2.1", "-hosts", "192.0.2.1,192.0.2.2"]
    tcp = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire", "EAGER_MPI_TIMEOUT": "2"}
    job = subprocess.Popen(
        [*NAMESPACE, "sh", "-c", NETWORK, "sh", MPIEXEC, *options, "-n", "2", sys.executable, program, event],
        env={**os.environ, **SETTINGS, **tcp, "RUNNING": str(folder / "running")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output = job.communicate(timeout=30)[0]
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGKILL)
        pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
    if job.returncode == UNAVAILABLE:
        pytest.skip(f"a link between namespaces cannot be made here: {output}")
    return job.returncode, output


def test_a_rank_that_is_only_slow_is_waited_for(tmp_path):
    status, output = over_a_link(tmp_path, "slow")
    assert status == 0 and output.count("finished") == 2, output


def test_a_cut_link_ends_the_job_with_an_error_that_names_the_rank(tmp_path):
    status, output = over_a_link(tmp_path, "cut")
    assert status != 0 and "finished" not in output and "a rank is left" not in output, output
    assert "Rank 0 has heard nothing from rank 1" in output, output
