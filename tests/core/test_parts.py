"""``z.real`` and ``z.imag`` are views like any other: they alias as NumPy's do, and cost only what they touch."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same, sample

import eager
from eager._core.storage import usage
from eager.testing import check_grads, check_vmap

WRITES = [
    "z.real[1, 2] = v[0]",
    "z.imag[:, 1] += v[:3]",
    "z[::-1, 1:].real[0] *= v[1:]",
    "z.T.imag[[0, 2, 0], 1] = v[:3]",
    "np.add.at(z.real, ([0, 0, 2], [1, 1, 3]), v[:3])",
    "np.maximum.at(z.imag, ([0, 0, 2], [1, 1, 3]), v[:3])",
    "z.reshape(-1).imag[::5] -= v[1]",
    "z.real.reshape(2, 6)[1, ::2] = v[1:]",
    "z.real.ravel()[0] = v[0]",
    "z.reshape(-1).real.ravel()[0] = v[0]",
    "z.T.real.reshape(-1)[1] = v[0]",
    "z.real[z.imag > 0] = v[2]",
    "z.imag[...] = z.real[::-1] * v",
    "z.imag[v.argmax() % 3][1:] = v[:3]",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_part_does_what_numpy_does_under_every_transform(write):
    def f(z, v):
        z = z.copy()
        exec(write, {"np": np, "z": z, "v": v})
        return z

    z, v = sample((3, 4), complex), sample((4,), seed=1)
    for each in (f, eager.jit(f), eager.fuse(f)):
        assert_same(each(eager.array(z), eager.array(v)), f(z, v))
    check_grads(f, (eager.array(z), eager.array(v)))
    check_vmap(f, (eager.array(z), eager.array(v)))


def test_the_other_part_keeps_its_bits():
    z = eager.array([complex(1, -0.0), complex(1, np.inf), complex(1, np.nan)])
    np.add.at(z.real, [0, 1, 2], 1.0)
    z.real[:] *= 2
    assert str(z.imag.tolist()) == "[-0.0, inf, nan]" and z.real.tolist() == [4, 4, 4]


def test_a_write_costs_only_its_elements_in_both_passes():
    def f(z):
        for i in range(50):
            z.real[i] += z.imag[i + 1]
            z.imag[[i, i + 2]] = z.real[i : i + 2]
        return z.real[:60].sum()

    z = eager.ones(100_000, complex)
    for run, copies in ((f, 0.01), (eager.grad(f), 4)):
        before = usage()[1]
        run(z)
        assert usage()[1] - before <= copies * z.nbytes


@pytest.mark.parametrize("size", [4, 20_000])
def test_threads_that_write_different_elements_all_land(size):
    z = eager.zeros((2, size), complex)

    def add(task):
        for _ in range(200):
            (z.real, z.imag)[task % 2][task // 2] += 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_same(z, np.full((2, size), 200 + 200j))
