"""The kernels under Oclgrind, a simulator that reports races and accesses outside a buffer, and then exits with 0."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from places import SUPPORT

START = """
import numpy as np
import eager
from eager import ops
from eager.backends.opencl.backend import Backend, backends
from eager.testing import assert_allclose

(hardware,) = [each.hardware for each in backends() if "Oclgrind" in each.device.name]
Backend(hardware, "opencl:simulated", on_cpu={on_cpu})
"""

KERNELS = """
def heat(u):
    u = u.copy()
    for _ in range(25):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[1:-1, :-2] - u[1:-1, 1:-1] ** 2)
    return u.sum()

def work():
    rng = eager.random.default_rng(0)
    x, v = rng.random((2, 19, 18), "f4"), rng.standard_normal(1400, "f4")
    h, i = x.astype("f2"), rng.integers(-19, 19, 40)
    y = x.copy()
    y[:, i, 2] = v[:40]
    y += y[::-1]
    return [
        *[ops.lrn(each, reach, axis=axis) for each, reach, axis in [(x, 2, 1), (h, (0, 1), 2), (x, 9, 1)]],
        *[ops.lrn_grad(each, each, reach, axis=axis) for each, reach, axis in [(x, 2, 1), (h, (0, 1), 2), (x, 9, 1)]],
        eager.jvp(ops.lrn, (x,), (x,))[1],
        *eager.value_and_grad(lambda x: ops.max_pool2d(x, 3, 2, 1).sum())(x),
        x @ x[0].T, x.mT[0] @ x[1], x @ v[:18], v[:1040].reshape(130, 8) @ v[:1048].reshape(8, 131),
        v.sum(), x.max(1), x.sum((0, 2)), v.argmax(), x.argmin(0), v.reshape(700, 2).sum(0),
        eager.broadcast_to(v, (13, 1400)).argmin(),
        v.cumsum(), x.cumprod(1), v.reshape(-1, 4).cumsum(0), eager.sort(v[:150]), x.argsort(1),
        y, eager.grad(lambda x: (x[:, i] ** 2).sum())(x),
        eager.grad(lambda v: (y.__setitem__((0, i, 0), v), y.sum())[1])(v[:40]),
        eager.jit(eager.grad(heat))(x[0, :12, :11]),
        rng.permutation(70), rng.choice(3, 9, p=[0.2, 0.3, 0.5]), rng.choice(3, 2, False, [0.2, 0.3, 0.5]),
        eager.vmap(lambda a: a + rng.random(3), randomness="different")(v[:2]),
    ]

expected = work()
with eager.default_device("opencl:simulated"):
    assert_allclose(work(), expected, 2e-3, 2e-3)
    try:
        eager.ones(3)[eager.array([0, 7, -9])] = 1
    except IndexError:
        print("finished")
"""

MAPPED = """
import device_programs, devices

devices.DEVICE = devices.OTHER_VARIANT = "opencl:simulated"
assert [device_programs.run(seed) for seed in range(13, 21)].count("one kernel") == 8
print("finished")
"""

RACE = """
from eager._core.device import backend, device_number
from eager._core.memory import fresh
from eager.backends.opencl.driver import arrays

driver = backend(device_number("opencl:simulated"))
source = "KERNEL race(ARRAY(int, x)) { x[0] = get_global_id(0); }"
driver.launch(source, "race", 4, arrays("i4"))(fresh((1,), "i4", driver.number))
eager.synchronize()
"""


def simulate(body, folder, on_cpu):
    program = shutil.which("oclgrind")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    driver = next(Path(program).resolve().parent.parent.glob("lib*/**/liboclgrind-rt-icd.so"))
    (folder / "oclgrind.icd").write_text(str(driver))
    settings = {"OCL_ICD_VENDORS": str(folder), "OCLGRIND_DATA_RACES": "1", "PYOPENCL_NO_CACHE": "1"}
    settings["PYTHONPATH"] = os.pathsep.join([str(SUPPORT), *sys.path])
    source = textwrap.dedent(START.format(on_cpu=on_cpu) + body)
    return subprocess.run(
        [sys.executable, "-c", source], env={**os.environ, **settings}, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize("work", [KERNELS, MAPPED], ids=["operations", "mapped programs"])
@pytest.mark.parametrize("on_cpu", [False, True], ids=["for GPUs", "for CPUs"])
def test_no_kernel_races_or_leaves_its_buffers(on_cpu, work, tmp_path):
    done = simulate(work, tmp_path, on_cpu)
    # Its compiler counts the loops that it did not unroll or vectorise, even when told to be quiet.
    reports = re.sub(r"\d+ warnings? generated.\n", "", done.stderr)
    assert (reports, done.stdout) == ("", "finished\n")


def test_a_race_would_be_reported(tmp_path):
    assert "data race" in simulate(RACE, tmp_path, False).stderr
