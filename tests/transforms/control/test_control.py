"""Branches and loops give what plain Python does, under every stack of transforms."""

import control_stacks
import numpy as np
import pytest
from control import CASES, EAGER, PYTHON
from control_stacks import looped, slope, total_of

import eager
from eager import grad, jit, vmap
from eager._core.shortcuts import general_route

pytestmark = pytest.mark.usefixtures("no_stack_is_left")

BATCH = np.random.default_rng(3).uniform(-1.2, 1.2, (6, 4))
DIRECTION = np.array([0.3, -0.7, 0.2, 0.5])


def along(f):
    return lambda x: eager.jvp(f, (x,), (eager.zeros(x.shape) + DIRECTION,))[1]


def dotted(f):
    return lambda x: f(x) @ DIRECTION


def pulled(f):
    return lambda x: eager.vjp(f, x)[1](1.0)[0]


def in_pairs(f):
    return lambda batch: f(batch.reshape(3, 2, 4)).reshape(6, -1).squeeze()


VALUES = {
    **control_stacks.VALUES,
    "fuse": lambda f: looped(eager.fuse(f)),
    "vmap(jit)": lambda f: vmap(jit(f)),
    "fuse(vmap)": lambda f: eager.fuse(vmap(f)),
    "vmap(vmap)": lambda f: in_pairs(vmap(vmap(f))),
    "jit(vmap(vmap))": lambda f: in_pairs(jit(vmap(vmap(f)))),
}
GRADIENTS = {
    **control_stacks.GRADIENTS,
    "grad": lambda f: looped(grad(f)),
    "jit(vjp)": lambda f: looped(jit(pulled(f))),
    "vmap(jit(grad))": lambda f: vmap(jit(grad(f))),
    "grad(jit(vmap))": lambda f: grad(total_of(jit(vmap(f)))),
    "vmap(jacfwd)": lambda f: vmap(eager.jacfwd(f)),
    "vmap(vmap(grad))": lambda f: in_pairs(vmap(vmap(grad(f)))),
    "vmap(grad(checkpoint))": lambda f: vmap(grad(eager.checkpoint(f))),
}
CURVATURES = {
    "jit(jvp(grad))": lambda f: looped(jit(along(grad(f)))),
    "jit(grad(jvp))": lambda f: looped(jit(grad(along(f)))),
    "jit(grad(grad))": lambda f: looped(jit(grad(lambda x: grad(f)(x) @ DIRECTION))),
    "grad(jit(grad))": lambda f: looped(grad(dotted(jit(grad(f))))),
    "jvp(jit(grad))": lambda f: looped(along(jit(grad(f)))),
    "vmap(grad(grad))": lambda f: vmap(grad(lambda x: grad(f)(x) @ DIRECTION)),
    "grad(vmap(grad))": lambda f: grad(lambda x: (vmap(grad(f))(x) @ DIRECTION).sum()),
    "jvp(grad(vmap))": lambda f: along(grad(total_of(vmap(f)))),
    "jit(jacrev(jacrev))": lambda f: looped(jit(lambda x: eager.jacrev(eager.jacrev(f))(x) @ DIRECTION)),
    "jit(vmap(hessian))": lambda f: jit(vmap(lambda x: eager.hessian(f)(x) @ DIRECTION)),
}


def sides(name):
    return (lambda x: CASES[name](EAGER, x)), (lambda x: CASES[name](PYTHON, x.copy()))


@pytest.mark.parametrize("stack", VALUES)
@pytest.mark.parametrize("name", CASES)
def test_values_are_those_of_python(name, stack):
    ours, theirs = sides(name)
    np.testing.assert_allclose(VALUES[stack](ours)(eager.array(BATCH)), list(map(theirs, BATCH)), rtol=1e-12)


@pytest.mark.parametrize("stack", GRADIENTS)
@pytest.mark.parametrize("name", CASES)
def test_gradients_are_finite_differences(name, stack):
    ours, theirs = sides(name)
    expected = [slope(theirs, x) for x in BATCH]
    np.testing.assert_allclose(GRADIENTS[stack](ours)(eager.array(BATCH)), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("stack", CURVATURES)
@pytest.mark.parametrize("name", CASES)
def test_second_derivatives_are_those_of_the_python_loop(name, stack):
    ours, _ = sides(name)
    expected = looped(along(grad(ours)))(eager.array(BATCH))
    np.testing.assert_allclose(CURVATURES[stack](ours)(eager.array(BATCH)), expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_the_interpreter_agrees_with_plans(name):
    both = jit(eager.value_and_grad(sides(name)[0]))
    for x in eager.array(BATCH[:2]):
        with general_route():
            expected = both(x)
        for found, wanted in zip(both(x), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-14)
