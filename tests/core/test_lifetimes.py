"""What the library keeps alive, and for how long."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
from helpers import peak_bytes, run_script, sample

import eager
from eager._core.storage import usage
from eager._core.tape import running_tapes
from eager.testing import assert_allclose


@pytest.mark.parametrize("export", ["np.asarray(t)", "np.asarray(t)[::-1]", "t.numpy()", "np.from_dlpack(t)"])
def test_memory_may_go_to_numpy_and_back_any_number_of_times(export):
    script = f"""
        import eager, numpy as np, threading
        def main():
            t = eager.arange(3.0)
            for _ in range(20_000):
                t = eager.asarray({export})
            print(t.sum().item())
        threading.stack_size(1 << 19)
        thread = threading.Thread(target=main)
        thread.start()
        thread.join()
    """
    assert run_script(script).strip() == "3.0"


def test_round_trips_leave_nothing_behind_and_still_share():
    first = t = eager.zeros(3)
    arrays = []
    for _ in range(10):
        arrays.append(weakref.ref(array := np.asarray(t)))
        t = eager.asarray(array)
    del array
    t[0] = 1
    assert first[0] == 1 and not any(each() is not None for each in arrays)


def called(f, *arguments):
    f(*arguments)
    return f


CYCLES = {
    "view": lambda p: p[:1],
    "views in a list": lambda p: [p.T, p.reshape(-1)[::2]],
    "part": lambda p: p.real[1:],
    "windows": lambda p: np.lib.stride_tricks.sliding_window_view(p, 2),
    "iterator": iter,
    "flat": lambda p: p.flat,
    "flags": lambda p: p.flags,
    "jit": lambda p: called(eager.jit(lambda x: x * p[1:].sum()), 1.0),
    "fuse": lambda p: called(eager.fuse(lambda x: x * p), 1.0),
    "grad": lambda p: called(eager.grad(lambda: p.real.sum(), None, weights=[p])),
    "pullback": lambda p: eager.vjp(lambda x: x * p, 1.0)[1],
}


@pytest.mark.parametrize("make", CYCLES.values(), ids=CYCLES)
def test_a_cycle_through_the_librarys_objects_is_collected(make):
    p = eager.Parameter(eager.ones(4, complex))
    p.held = make(p)
    alive = weakref.ref(p)
    del p
    gc.collect()
    assert alive() is None


def test_a_call_that_is_refused_leaves_no_tape_running():
    endless = []
    endless.append(endless)
    for call in (eager.grad(sum), partial(eager.vjp, sum)):
        with pytest.raises(ValueError, match="hold themselves"):
            call(endless)
    gc.collect()
    assert running_tapes() == []


N = 64
VIEWS = {
    "slice": lambda theta: theta[: N * N].reshape(N, N),
    "transposed": lambda theta: theta[-N * N :].reshape(N, N).T,
    "strided": lambda theta: theta[::3].reshape(N, N),
    "part": lambda theta: (theta[: N * N] * (1 + 1j)).imag.reshape(N, N),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("inner", [lambda f: f, eager.checkpoint], ids=["plain", "checkpoint"])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_that_a_loop_uses_again_and_again_is_not_kept_for_each_use(view, inner):
    def loss(theta, prepared):
        a, h = prepared(view(theta)), eager.ones(N)
        step = inner(lambda h: eager.tanh(a @ h))
        for _ in range(200):
            h = step(h)
        return h.sum()

    theta = eager.array(sample((3 * N * N,)) / 9)
    assert_allclose(eager.grad(loss)(theta, lambda a: a), eager.grad(loss)(theta, lambda a: a * 1))
    assert peak_bytes(lambda: eager.grad(loss)(theta, lambda a: a)) < 50 * N * N * 8


@pytest.mark.unsanitized
def test_nor_is_a_view_at_a_mapped_index_though_it_still_sees_later_writes():
    def run(tables, j):
        tables = tables.copy()
        a, h = tables[j], eager.ones(N)
        for step in range(200):
            if step == 100:
                tables *= -0.5
            h = eager.tanh(a @ h)
        return h.sum()

    tables, indices = eager.array(sample((3, N, N)) / 9), eager.array([2, 0])
    mapped = eager.grad(lambda tables: eager.vmap(run, (None, 0))(tables, indices).sum())
    assert_allclose(mapped(tables), eager.grad(lambda tables: run(tables, 2) + run(tables, 0))(tables))
    assert peak_bytes(lambda: mapped(tables)) < 50 * N * N * 8


@pytest.mark.unsanitized
def test_nor_is_one_of_a_tensor_that_the_loop_writes_elsewhere():
    def loss(theta):
        a, h = theta[: N * N].reshape(N, N), eager.ones(N)
        for _ in range(200):
            h = eager.tanh(a @ h)
            theta[-1] = h[0]
        return h.sum()

    assert peak_bytes(lambda: eager.grad(loss)(eager.ones(3 * N * N) / N)) < 50 * N * N * 8


def test_a_loop_that_saves_rows_of_what_it_writes_still_writes_in_place():
    def loss(x):
        out = eager.zeros((100, 100))
        out[0] = x
        for i in range(1, 100):
            out[i] = out[i - 1] * out[i - 1] * out[i - 1]
        return out[-1].sum()

    before = usage()[1]
    eager.grad(loss)(eager.ones(100))
    assert usage()[1] - before < 20 * 100 * 100 * 8
