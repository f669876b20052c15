"""Each rule of eager.scipy against SciPy itself: its values, and finite differences of those."""

from functools import cache

import numpy as np
import pytest
import scipy
import scipy.sparse.linalg
from scipy_cases import CASES

import eager
import eager.numpy as enp
import eager.scipy
from eager.scipy._modules import TABLES, rules_of

BY_NAME = {case.name: case for case in CASES}
HIDDEN = [case.name for case in CASES if case.hidden]


def flattened(found):
    if isinstance(found, (tuple, list)):
        return enp.concatenate([flattened(each) for each in found])
    return enp.reshape(found if isinstance(found, eager.Tensor) else np.asarray(found), -1)


class Problem:
    """A case as a function of one vector, with a direction in which to move that, and SciPy's derivatives along it."""

    def __init__(self, case):
        rng, self.case = np.random.default_rng(1), case
        self.x, self.unflatten = eager.flatten(list(case.args))
        self.direction = rng.uniform(0.3, 1, self.x.size) * rng.choice([-1, 1], self.x.size)
        self.step = step = max(case.noise**0.2 / 3, 1e-3)
        far, near, self.value, ahead, beyond = (self.theirs(self.x + k * step * self.direction) for k in range(-2, 3))
        self.slope = (8 * (ahead - near) - (beyond - far)) / (12 * step)
        self.bend = (16 * (ahead + near) - (beyond + far) - 30 * self.value) / (12 * step**2)
        self.weights = rng.uniform(0.5, 1, self.value.size) / np.maximum(abs(self.value), 1)

    def theirs(self, x):
        return flattened(self.case.call(scipy, *[each[()] for each in self.unflatten(x)]))

    def ours(self, x):
        return flattened(self.case.call(eager.scipy, *[each[()] for each in self.unflatten(x)]))

    def loss(self, x):
        return self.ours(x) @ self.weights

    def check(self, found, expected, order):
        size = (
            np.maximum(np.maximum(abs(self.value), abs(expected)), 1)
            if np.ndim(expected)
            else max(abs(expected), 1) * self.value.size**0.5
        )
        tolerance = 30 * self.case.noise / self.step**order + (0, 2e-7, 2e-6)[order]
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(np.asarray(found) / size, expected / size, 0, tolerance, equal_nan=False)

    def check_gradient(self, found):
        self.check(found @ self.direction, self.slope @ self.weights, 1)

    def along(self, f):
        return lambda x: eager.jvp(f, (x,), (self.direction,))[1]

    def summed_along(self, f):
        return lambda x: eager.grad(f)(x) @ self.direction


@cache
def problem(name):
    return Problem(BY_NAME[name])


def test_every_rule_has_a_case():
    assert len(BY_NAME) == len(CASES)
    named = {f"{module}.{name}" for module in TABLES for name in rules_of(module)}
    tested = {name.partition("-")[0] for name in BY_NAME}
    assert {name for name in named - tested if not name.startswith("sparse.is")} == {"linalg.solve_lyapunov"}


@pytest.mark.parametrize("name", BY_NAME)
def test_values_and_first_derivatives_are_scipys(name):
    p = problem(name)
    p.check(p.ours(eager.array(p.x)), p.value, 0)
    value, slope = eager.jvp(p.ours, (p.x,), (p.direction,))
    p.check(value, p.value, 0)
    p.check(slope, p.slope, 1)
    p.check_gradient(eager.grad(p.loss)(p.x))


SECOND = {
    "jvp(jvp)": lambda p: p.along(p.along(p.loss)),
    "jvp(grad)": lambda p: p.along(p.summed_along(p.loss)),
    "grad(jvp)": lambda p: p.summed_along(p.along(p.loss)),
    "grad(grad)": lambda p: p.summed_along(p.summed_along(p.loss)),
}


@pytest.mark.sampled(5)
@pytest.mark.parametrize("modes", SECOND)
@pytest.mark.parametrize("name", BY_NAME)
def test_second_derivatives_are_scipys(name, modes):
    p = problem(name)
    p.check(SECOND[modes](p)(p.x), p.bend @ p.weights, 2)


def with_neighbour(p):
    return np.stack([p.x + p.step * p.direction, p.x])


STACKS = {
    "jit(grad)": lambda p: eager.jit(eager.grad(p.loss), strict=True)(p.x),
    "grad(jit)": lambda p: eager.grad(eager.jit(p.loss, strict=True))(p.x),
    "vmap(grad)": lambda p: eager.vmap(eager.grad(p.loss), strict=True)(with_neighbour(p))[1],
    "grad(vmap)": lambda p: eager.grad(lambda x: eager.vmap(p.loss, strict=True)(x).sum())(with_neighbour(p))[1],
    "grad(loop)": lambda p: eager.jit(eager.grad(lambda x: eager.fori_loop(0, 2, lambda i, s: s + p.loss(x) / 2, 0.0)))(
        p.x
    ),
}


@pytest.mark.sampled(6)
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("name", HIDDEN)
def test_gradients_are_the_same_where_the_data_are_hidden(name, stack):
    p = problem(name)
    p.check_gradient(STACKS[stack](p))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", HIDDEN)
def test_values_are_the_same_where_the_data_are_hidden(name):
    p = problem(name)
    mapped = eager.jit(eager.vmap(p.ours, strict=True), strict=True)
    mapped(with_neighbour(p)[::-1])
    near, found = mapped(with_neighbour(p))
    p.check(found, p.value, 0)
    p.check(near, p.theirs(with_neighbour(p)[0]), 0)
