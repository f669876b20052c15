"""Custom rules inside branches and loops, and loops inside them."""

import math

import numpy as np
import pytest
from control import EAGER, PYTHON
from control_stacks import (
    BATCH,
    forms,
    gradients,
    repeated,
    slope,
    trips,
    values,
)
from numpy.testing import assert_allclose

import eager
from eager import cond, fori_loop, grad, jit, vmap, while_loop

pytestmark = pytest.mark.usefixtures("no_stack_is_left")

# Each has a wrong slope on purpose, which shows that the rule was used.


@eager.custom_vjp
def steep_in_reverse(x):
    return eager.sin(x)


@eager.custom_jvp
def steep_forwards(x):
    return eager.sin(x)


@eager.custom_vjp(numpy=True)
def steep_callback(x):
    assert isinstance(x, np.ndarray | np.generic)
    return np.sin(x)


@eager.custom_jvp(numpy=True)
def steep_callback_forwards(x):
    return np.sin(x)


for rule in (steep_in_reverse, steep_callback):
    rule.defvjp(lambda x, rule=rule: (rule(x), x), lambda x, g: (2 * g * eager.cos(x),))
for rule in (steep_forwards, steep_callback_forwards):
    rule.defjvp(lambda xs, ts, rule=rule: (rule(*xs), 2 * ts[0] * eager.cos(*xs)))
RULES = {
    "vjp": steep_in_reverse,
    "jvp": steep_forwards,
    "numpy vjp": steep_callback,
    "numpy jvp": steep_callback_forwards,
}


@gradients
@forms
@pytest.mark.parametrize("sine", RULES.values(), ids=RULES)
def test_a_body_uses_custom_rules(sine, form, slopes):
    def f(x):
        return repeated(form, EAGER, x, lambda y: cond(y[1] > 0, sine, lambda y: y + 0.8, y), x).sum()

    def expected(x):
        def step(pair):
            y, slope = pair
            return (np.sin(y), 2 * slope * np.cos(y)) if y[1] > 0 else (y + 0.8, slope)

        return repeated(form, PYTHON, x, step, (x, np.ones(8)))[1]

    assert_allclose(slopes(f)(eager.array(BATCH)), list(map(expected, BATCH)), rtol=1e-11)


@gradients
@forms
def test_a_backward_rule_in_a_body_calls_a_numpy_function(form, slopes):
    shifted = eager.custom_vjp(lambda k, x: np.sin(x + k * np.pi / 2), nondiff_argnums=[0], numpy=True)
    shifted.defvjp(lambda k, x: (shifted(k, x), x), lambda k, x, g: (g * shifted(k + 1, x),))
    found = slopes(lambda x: repeated(form, EAGER, x, lambda y: shifted(0, y), x).sum())(eager.array(BATCH))
    expected = [slope(lambda x: repeated(form, PYTHON, x, np.sin, x).sum(), x) for x in BATCH]
    assert_allclose(found, expected, 1e-6, 1e-8)


@gradients
@pytest.mark.parametrize("sine", RULES.values(), ids=RULES)
def test_examples_that_keep_in_step_use_custom_rules(sine, slopes):
    found = slopes(lambda x: fori_loop(0, 2, lambda _, y: sine(y), x).sum())(eager.array(BATCH))
    assert_allclose(found, 4 * np.cos(BATCH) * np.cos(np.sin(BATCH)), rtol=1e-11)


@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["plain", "jit"])
def test_a_rule_may_give_each_example_its_own_slope_for_one_value(wrap):
    weighted = eager.custom_vjp(lambda w, x: w * 1)
    weighted.defvjp(lambda w, x: (w * 1, x), lambda x, g: (g * x, 0 * g))

    def loss(w):
        return vmap(lambda x: fori_loop(0, 2, lambda _, y: weighted(y, x), w))(eager.array(BATCH)).sum()

    assert_allclose(wrap(grad(loss))(eager.ones(8)), (BATCH**2).sum(0))


@values
def test_a_callback_gets_only_the_examples_that_take_its_branch(each):
    @eager.custom_jvp(numpy=True)
    def root(x):
        return np.float64(math.sqrt(x))

    found = each(lambda x: cond(x[0] > 0, root, lambda y: y, x[0]))(eager.array(BATCH))
    assert_allclose(found, [math.sqrt(x) if x > 0 else x for x in BATCH[:, 0]])


@gradients
def test_a_callback_gets_no_made_up_arguments(slopes):
    @eager.custom_jvp(numpy=True)
    def inverse(a):
        return np.linalg.inv(a)

    inverse.defjvp(lambda xs, ts: (inverse(*xs), -inverse(*xs) @ ts[0] @ inverse(*xs)))

    def f(m, invert, x):
        return m.fori_loop(0, trips(x), lambda _, a: invert(a) + 0.1, x[4:].reshape(2, 2) + 3 * m.eye(2)).sum()

    expected = [slope(lambda x: f(PYTHON, np.linalg.inv, x), x) for x in BATCH]
    assert_allclose(slopes(lambda x: f(EAGER, inverse, x))(eager.array(BATCH)), expected, atol=1e-7)


def iterated(step, start):
    pair = while_loop(lambda c: abs(c[0] - c[1]) > 1e-13, lambda c: (c[1], step(c[1])), (start, step(start)))
    return pair[1]


@eager.custom_vjp
def root_in_reverse(a):
    return iterated(lambda y: (y + a / y) / 2, a)


@eager.custom_jvp
def root_forwards(a):
    return iterated(lambda y: (y + a / y) / 2, a)


def halved_over(g, root):
    """``g / (2 * root)``, with a loop that does not look at ``g``."""
    return fori_loop(0, (root * 0 + 2).astype(int), lambda _, g: g / eager.sqrt(2 * root), g)


root_in_reverse.defvjp(lambda a: (root_in_reverse(a),) * 2, lambda root, g: (halved_over(g, root),))
root_forwards.defjvp(lambda xs, ts: (root_forwards(*xs), halved_over(ts[0], root_forwards(*xs))))


@gradients
@pytest.mark.parametrize("root", [root_in_reverse, root_forwards], ids=["vjp", "jvp"])
def test_a_function_and_its_custom_rule_may_loop(root, slopes):
    points = np.array([0.3, 2.0, 50.0])
    assert_allclose(slopes(root)(eager.array(points)), 0.5 * points**-0.5, rtol=1e-10)
    assert_allclose(slopes(grad(root))(eager.array(points)), -0.25 * points**-1.5, rtol=1e-10)
