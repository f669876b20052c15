"""Long runs, scarce memory, Ctrl-C and huge arrays. ``--full`` runs them at full length."""

import os
import subprocess
import sys

import endurance
import numpy as np
import pytest

import eager
from eager import ops
from eager._core.convert import hold, operand
from eager.planning import planner
from eager.primitives.hosted import Hosted

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def trial(*arguments, **environment):
    command = [sys.executable, "-X", "faulthandler", endurance.__file__, *arguments]
    environment["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600, env=os.environ | environment)
    print(done.stdout)
    assert done.returncode == 0, done.stderr


# The steps that fill a workload's caches, and then those that are measured: by default, and with --full.
STEPS = {
    "training, plain": (100, 500, 100_000),
    "training, fuse": (50, 100, 10_000),
    "training, jit": (100, 2000, 100_000),
    "shapes, fuse": (300, 200, 10_000),
    "shapes, jit": (100, 200, 10_000),
    "shapes_on_device, fuse": (1000, 0, 10_000),
    "shapes_on_device, jit": (1000, 0, 10_000),
    "sharded_shapes, plain": (5000, 0, 5000),
    "sharded_shapes, jit": (5000, 0, 5000),
    "contractions, plain": (1100, 0, 5000),
    "new_functions, plain": (20, 100, 3000),
    "new_functions, fuse": (20, 50, 3000),
    "new_functions, jit": (20, 50, 3000),
    "failures, plain": (20, 100, 3000),
    "failures, fuse": (20, 100, 3000),
    "failures, jit": (20, 100, 3000),
    "mindspore, graph": (1000, 0, 3000),
    "mindspore, pynative": (1000, 0, 3000),
    "paddle, dynamic": (1000, 0, 3000),
    "paddle, static": (1000, 0, 3000),
}


@on_linux
@pytest.mark.unsanitized
def test_long_runs_leave_memory_flat(full):
    runs = {name: (warm_up, long if full else short) for name, (warm_up, short, long) in STEPS.items()}
    trial("leaks", *[f"{name}:{warm_up}:{steps}" for name, (warm_up, steps) in runs.items() if steps])


# The programs that fill the caches, and then all of them: by default, and with --full.
PROGRAMS = {"machine_code": [(64, 192), (1000, 10_000)], "captured_python": [(150, 250), (1000, 10_000)]}


@on_linux
@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", PROGRAMS)
def test_distinct_programs_leave_memory_flat(kind, full, tmp_path):
    trial("programs", kind, *map(str, PROGRAMS[kind][full]), EAGER_CACHE_DIR=str(tmp_path))


@on_linux
@pytest.mark.unsanitized
@pytest.mark.full
def test_distinct_opencl_programs_leave_memory_flat(tmp_path):
    trial("programs", "opencl", "160", "260", EAGER_CACHE_DIR=str(tmp_path), POCL_CACHE_DIR=str(tmp_path / "pocl"))


@on_linux
@pytest.mark.unsanitized
def test_a_failed_allocation_raises_and_harms_no_tensor():
    trial("capped", MALLOC_MMAP_THRESHOLD_="65536")  # or glibc would serve arrays from memory that it has kept


@pytest.mark.unsanitized
def test_ctrl_c_stops_long_work_and_harms_no_tensor():
    trial("interrupted", OMP_NUM_THREADS="1")  # so that the work lasts on any machine


def test_only_a_long_plan_puts_off_its_writes():
    def f(p, steps):
        p += 1
        return endurance.chain(p[::-1], steps).sum()

    p = eager.zeros(10**6)
    assert "overwritten in place" in eager.jit(f).explain(p, 10)
    assert "overwritten in place" not in eager.jit(f).explain(p, 1000)


class Failing(Hosted):
    """A copy in Python, which Ctrl-C stops once."""

    armed = True

    def infer(self, operands, params):
        return operands[0]

    def on_host(self, arrays, params):
        if self.armed:
            self.armed = False
            raise KeyboardInterrupt
        return arrays[0]


def fail_after_a_write(p):
    failing = Failing("failing", differentiable=False)
    with pytest.raises(KeyboardInterrupt) as caught, eager.fuse():
        p += 1
        p *= hold(failing(operand(p)))
    return caught.value


def test_a_flush_that_fails_in_python_has_overwritten_nothing():
    p = eager.ones(100)
    fail_after_a_write(p)
    assert p.tolist() == [4] * 100


def test_a_flush_that_fails_after_overwriting_is_not_tried_again(monkeypatch):
    monkeypatch.setattr(planner, "PYTHON_TASK", None)  # so the step fails as a kernel with no scratch memory would
    p = eager.ones(100)
    assert "partly updated" in fail_after_a_write(p).__notes__[0]
    with pytest.raises(RuntimeError, match="lost"):
        p.tolist()


HALF = 2**30 + 500
SIZE = 2 * HALF


def marked():
    """Zeros, whose pages cost nothing until they are written, and three numbers past 2**31."""
    x = eager.zeros(SIZE, "i1")
    x[2**31 + 1], x[[-3]], x[-1:] = 3, 7, -2
    return x


def test_indices_reach_past_two_to_the_31():
    x = marked()
    rows, places = x.reshape(2, HALF), [2**31 + 1, SIZE - 3, -1]
    assert (x.size, len(x), x.nbytes) == (SIZE, SIZE, SIZE)
    assert (
        [x[i].item() for i in places] == x[places].tolist() == eager.take(x, eager.array(places)).tolist() == [3, 7, -2]
    )
    assert x[1 :: 2**31].tolist() == [0, 3]
    assert x[::-1][:3].tolist() == np.asarray(x[-3:])[::-1].tolist() == [-2, 0, 7]
    assert rows.T[-3].tolist() == rows[[0, 1], -3].tolist() == rows[:, [-3]][:, 0].tolist() == [0, 7]
    assert rows[np.array([False, True]), -1].tolist() == [-2]
    for mode in (eager.fuse, eager.jit):
        assert mode(lambda x: ops.assign_add(x[-2:], 1).sum() + x[2**31 + 1])(x) in (3, 5)
    assert x[-3:].tolist() == [7, 2, 0]
    assert eager.broadcast_to(x[-3:], (2**31, 3))[-1].tolist() == [7, 2, 0]
    with pytest.raises(IndexError):
        x[[SIZE]]


def masked_write(x):
    x[x > 3] = 9
    return x


def saved(x, folder):
    eager.save(folder / "x.safetensors", {"x": x})
    try:
        return eager.load(folder / "x.safetensors")["x"]
    finally:
        (folder / "x.safetensors").unlink()


# Each takes the marked array, and gives a result whose last numbers are known.
HUGE = {
    "full": (lambda x: eager.full(SIZE, 5, "i1"), [5, 5, 5]),
    "arithmetic": (lambda x: x + x, [14, 0, -4]),
    "in place": (lambda x: ops.assign_add(x, 1), [8, 1, -1]),
    "reversed": (lambda x: (-x[::-1])[:3], [2, 0, -7]),
    "where": (lambda x: eager.where(x > 0, x, 1), [7, 1, 1]),
    "cast": (lambda x: x.astype(bool), [True, False, True]),
    "transposed copy": (lambda x: x.reshape(2, HALF).T.reshape(-1), [0, 0, -2]),
    "sum": (lambda x: x.sum(), [8]),
    "count": (lambda x: (x == 0).sum(), [SIZE - 3]),
    "mean": (lambda x: (x.mean() * SIZE).round(), [8]),
    "sum of rows": (lambda x: x.reshape(2, HALF).sum(1), [0, 8]),
    "sum of columns": (lambda x: x.reshape(-1, 4).sum(0), [10, 0, -2]),
    "max of pairs": (lambda x: x.reshape(HALF, 2).max(1), [0, 7, 0]),
    "min across": (lambda x: x.reshape(2, HALF).min(0), [0, 0, -2]),
    "any": (lambda x: x.any(), [True]),
    "argmax": (lambda x: x.argmax(), [SIZE - 3]),
    "argmin of rows": (lambda x: x.reshape(2, HALF).argmin(1), [0, HALF - 1]),
    "mask": (lambda x: x[x != 0], [3, 7, -2]),
    "masked write": (masked_write, [9, 0, -2]),
    "nonzero": (lambda x: eager.nonzero(x)[0], [2**31 + 1, SIZE - 3, SIZE - 1]),
    "gathered rows": (lambda x: x.reshape(2, HALF)[[1, 1]], [7, 0, -2]),
    "cumulative sum": (lambda x: eager.cumulative_sum(x, dtype="i1"), [10, 10, 8]),
    "sort": (lambda x: eager.sort(x), [0, 3, 7]),
    "searchsorted": (lambda x: eager.searchsorted(x[: 2**31 + 2], eager.array([1], "i1")), [2**31 + 1]),
    "concat": (lambda x: eager.concat([x, x[-3:-2]]), [0, -2, 7]),
    "roll": (lambda x: eager.roll(x, 1), [0, 7, 0]),
    "fuse": (eager.fuse(lambda x: x * x + 1), [50, 1, 5]),
    "jit": (eager.jit(lambda x: (x * x + 1).sum()), [SIZE + 62]),
    "vmap": (lambda x: eager.vmap(eager.max)(x.reshape(2, HALF)), [0, 7]),
}


@pytest.mark.unsanitized
def test_whole_arrays_past_two_to_the_31(full, tmp_path):
    if not full:
        pytest.skip("it takes 7 GB and a minute or two; pass --full")
    wrong = {}
    for name, (f, expected) in (HUGE | {"save": (lambda x: saved(x, tmp_path), [7, 0, -2])}).items():
        if (found := f(marked()).reshape(-1)[-3:].tolist()) != expected:
            wrong[name] = found
    assert not wrong
