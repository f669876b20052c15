"""A loop that reads much of an array and overwrites little saves only what it overwrites."""

from unittest import mock

import numpy
import pytest
from capturing import cases
from helpers import peak_bytes
from numpy.testing import assert_allclose

import eager
import eager.numpy as np
from eager import grad, jit, jvp, vjp, vmap
from eager.transforms.control import pullbacks

LOOPS = []
loop = cases(LOOPS)


def matrix(n, seed=0):
    return numpy.random.default_rng(seed).uniform(size=(n, n)) + n * numpy.eye(n)


@loop
def lu(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return np.log(a.diagonal()).sum()


@loop
def writes_around_an_inner_loop(a):
    for i in range(len(a)):
        a[i, -1] *= 0.5
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i] / 9)
        a[0, 1] += (a[i] * a[i]).mean() / 9
    return np.sin(a).sum()


@loop
def two_arrays_and_a_branch(a):
    v, total = a[0] / 9, 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            if a[i, j] > 0.5:
                v[j] = np.tanh(a[i] @ v / 99)
            else:
                np.add.at(a, (i, np.array([1, 1, 2])), (a[j] * v).mean())
            total += a[:, j] @ v
    return total


@loop
def an_inner_loop_that_only_reads(a):
    for i in range(1, len(a)):
        total = 0.0
        for j in range(i):
            total += a[i - 1, j] * a[j, i] / 99
        a[i, 0] = np.cos(total)
    return a[-1, 0]


def on_a_copy(f):
    return lambda a: f(a.copy())


def in_pairs(f):
    return lambda a: f(eager.stack([a, a.T]))


def pulled_twice(f):
    def both(a):
        pull = vjp(f, a)[1]
        return pull(eager.array(1.0))[0] + pull(eager.array(2.0))[0]

    return both


DERIVATIVES = {
    "grad": grad,
    "grad(grad)": lambda f: grad(lambda a: (grad(f)(a) ** 2).sum()),
    "jvp(grad)": lambda f: lambda a: jvp(grad(f), (a,), (np.cos(a),))[1],
    "vmap(grad)": lambda f: in_pairs(vmap(grad(f))),
    "vjp": pulled_twice,
}


@pytest.mark.parametrize("f", LOOPS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_it_gives_the_derivatives_of_the_unrolled_loop(f, derivative):
    a, slopes = eager.array(matrix(17)), derivative(on_a_copy(f))
    with mock.patch.object(pullbacks, "with_shadow", wraps=pullbacks.with_shadow) as logs:
        found = jit(slopes, strict=True)(a)
    assert logs.called
    assert_allclose(found, slopes(a), 1e-9, 1e-12)


@pytest.mark.unsanitized
def test_the_gradient_of_a_factorization_takes_memory_like_its_matrix():
    a, slopes = matrix(200), jit(grad(on_a_copy(lu)))
    assert_allclose(slopes(a), numpy.linalg.inv(a).T, 1e-9, 1e-15)
    assert peak_bytes(lambda: slopes(a)) < 16 * a.nbytes  # its slices would take 400 times the matrix
