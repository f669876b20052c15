"""The switch that turns the shortcuts off, which the random programs rely on."""

import numpy as np
import pytest

import eager
from eager._core.shortcuts import general_route
from eager._core.storage import usage


def set_element(x):
    x[0] = 1.0


def add_in_place(x):
    x += 1


def accumulate(x):
    eager.grad(lambda x: sum(x[i] for i in range(4)))(x)


@pytest.mark.parametrize("write", [set_element, add_in_place, accumulate, eager.jit(add_in_place)])
def test_no_memory_is_reused_on_the_general_route(write):
    def allocated():
        before = usage()[1]
        write(x)
        return usage()[1] - before

    x = eager.zeros(10_000)
    usual = allocated()
    with general_route():
        assert allocated() >= usual + x.nbytes
    assert allocated() == usual


def test_memory_that_numpy_shares_is_still_written_in_place():
    array = np.zeros(2)
    with general_route():
        set_element(eager.asarray(array))
        eager.jit(add_in_place)(array)
    assert array.tolist() == [2, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_matrix_in_several_products_with_vectors_gets_the_general_routes_gradient(dtype):
    def loss(a, x, y):
        return (a @ x) @ y + eager.sin(y @ a).sum() + (a @ x[::-1]).sum()

    rng = np.random.default_rng(0)
    a, x, y = (rng.uniform(-1, 1, shape).astype(dtype) for shape in ((7, 300), 300, 7))
    found = eager.grad(loss)(a, x, y)
    with general_route():
        assert found.tobytes() == eager.grad(loss)(a, x, y).tobytes()
    np.testing.assert_allclose(found, np.outer(y, x + np.cos(y @ a)) + x[::-1], 1e-4, 1e-5)
