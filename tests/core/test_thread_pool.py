"""How many threads the kernels use, and that those compute as their caller does."""

import os

import numpy as np
import pytest
import threadpoolctl
from helpers import run_script

import eager
from eager._core.pool import cpu_quota

UNLIMITED = 2**31 - 1
COUNTING = """
import os, numpy as np, eager

def threads_started():
    before = len(os.listdir("/proc/self/task"))
    eager.tanh(eager.ones(4_000_000))
    return len(os.listdir("/proc/self/task")) - before
"""


@pytest.fixture
def four_threads():
    before = eager.get_num_threads()
    eager.set_num_threads(4)
    yield
    eager.set_num_threads(before)


def test_the_setter_decides_how_many_threads_run_and_outlives_a_fork():
    source = """
for count, started in [(1, 0), (np.int64(3), 2), (2, 0), (5, 2)]:
    eager.set_num_threads(count)
    assert (eager.get_num_threads(), threads_started()) == (count, started)
if os.fork() == 0:
    os._exit(threads_started())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 4
"""
    run_script(COUNTING + source, env={**os.environ, "OMP_NUM_THREADS": "1"})


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (-1, ValueError), (2.0, TypeError), (None, TypeError)])
def test_a_bad_number_of_threads_is_refused_and_changes_nothing(four_threads, count, error):
    with pytest.raises(error, match="set_num_threads: the number of threads must be"):
        eager.set_num_threads(count)
    assert eager.get_num_threads() == 4


@pytest.mark.parametrize(
    "first", ["import threadpoolctl", "import sys, eager; assert 'threadpoolctl' not in sys.modules"]
)
def test_threadpoolctl_limits_the_pool_whichever_is_imported_first(first):
    source = """
import threadpoolctl
eager.set_num_threads(3)
with threadpoolctl.threadpool_limits(1):
    assert (eager.get_num_threads(), threads_started()) == (1, 0)
assert (eager.get_num_threads(), threads_started()) == (3, 2)
assert type(threadpoolctl.__loader__) is type(threadpoolctl.__spec__.loader) is type(np.__loader__)
"""
    run_script(first + COUNTING + source)


def test_threadpoolctl_lists_the_pool_under_its_own_name(four_threads):
    (pool,) = threadpoolctl.ThreadpoolController().select(user_api="eager").info()
    assert (pool["num_threads"], pool["version"]) == (4, eager.__version__)
    for user_api, expected in [("blas", 4), ("eager", 1)]:
        with threadpoolctl.threadpool_limits(1, user_api):
            assert eager.get_num_threads() == expected


def test_workers_flush_denormals_just_when_their_caller_does(four_threads):
    torch = pytest.importorskip("torch")
    tiny = np.full(4_000_000, 1e-38, np.float32)
    x, jitted = eager.array(tiny), eager.jit(lambda x: x * 0.01)
    try:
        for flushes in (False, True, False, True):
            assert torch.set_flush_denormal(flushes)
            expected = (tiny * 0.01).view(np.uint32)
            assert expected.any() != flushes
            for found in (x * 0.01, jitted(x)):
                assert np.array_equal(found.numpy().view(np.uint32), expected)
    finally:
        torch.set_flush_denormal(False)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"
# The process's groups, the root and the kind of the one mount, the files under that, and the CPUs allowed.
CGROUPS = {
    "a container": ("0::/", "/", V2, {"cpu.max": "200000 100000"}, 2),
    "a fraction rounds up": ("0::/", "/", V2, {"cpu.max": "125000 50000"}, 3),
    "less than one": ("0::/", "/", V2, {"cpu.max": "1000 100000"}, 1),
    "no limit": ("0::/", "/", V2, {"cpu.max": "max 100000"}, UNLIMITED),
    "an ancestor's": ("0::/a/b c", "/", V2, {"a/cpu.max": "3 1", "a/b c/cpu.max": "8 1"}, 3),
    "its own": ("0::/a/b c", "/", V2, {"a/cpu.max": "8 1", "a/b c/cpu.max": "3 1"}, 3),
    "a sibling's": ("0::/a", "/", V2, {"b/cpu.max": "3 1"}, UNLIMITED),
    "nonsense": ("0::/", "/", V2, {"cpu.max": "5 0"}, UNLIMITED),
    "version 1": ("3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/", "/", V1, version_1("a", 400_000) | version_1("b", 1), 4),
    "version 1, no limit": ("2:cpu,cpuacct:/", "/", V1, version_1(".", -1), UNLIMITED),
    "version 1, a container": ("2:cpu:/docker/1f", "/docker/1f", V1, version_1(".", 150_000), 2),
    "version 1, inside one": ("2:cpu:/docker/1f/job", "/docker/1f", V1, version_1("job", 150_000), 2),
    "another group's mount": ("2:cpu:/docker/1f0", "/docker/1f", V1, version_1(".", 150_000), UNLIMITED),
    "another controller": ("2:cpu:/", "/", "cgroup cgroup rw,cpuset", version_1(".", 150_000), UNLIMITED),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_the_cpu_quota_is_the_least_of_a_control_group_and_its_ancestors(tmp_path, case):
    groups, root, kind, limits, expected = CGROUPS[case]
    mounts = f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n37 22 0:33 {root} {tmp_path}/mount rw shared:9 - {kind}"
    files = {"cgroup": groups, "mountinfo": mounts} | {f"mount/{name}": text for name, text in limits.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(os.fsencode(tmp_path)) == expected


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert cpu_quota(os.fsencode(tmp_path)) == UNLIMITED
