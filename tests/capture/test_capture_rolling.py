"""``jit`` rolls a long loop where that changes nothing, and unrolls it otherwise."""

import numpy
import pytest
from capturing import assert_alike, cases, differences

import eager
import eager.numpy as np
from eager import grad, jit

ROLLED, TRAPS = [], []
rolled, trap = cases(ROLLED), cases(TRAPS)
X = numpy.random.default_rng(0).uniform(0.1, 1, 300)


@rolled
def recurrence(x):
    y = 0.0
    for each in x:
        y = 0.9 * y + np.sin(each)
    return y


@rolled
def filter_in_place(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i - 1 : i + 1].prod()
    return y @ x


@rolled
def stacked_appends(x):
    states = [x[:2]]
    for i in range(len(x)):
        states.append(np.tanh(states[-1][::-1] + x[i]))
    return np.stack(states).sum() + len(states)


@rolled
def appends_that_are_read_as_a_list(x):
    y, found = 0.0, []
    for each in x:
        y = y * each + 1
        found.append(y)
    return found[7] + sum(found[-3:])


@rolled
def swapped_buffers(x):
    u, v = x * 1.0, np.zeros_like(x)
    first = u
    for _ in range(301):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u @ x + first[5]


@rolled
def branch_on_the_counter(x):
    y, count = 0.0, 0
    for i in range(len(x)):
        if i % 3 == 0:
            y, count = y + x[i], count + 1
    return y * len([0] * count) + i


@rolled
def triangle(x):
    y = x * 1.0
    for i in range(1, len(x)):
        y[i] -= 0.01 * y[:i] @ x[:i]
    return y.sum()


@rolled
def while_on_python_numbers(x):
    t, y = 0.0, x[0]
    while t < 12:
        y, t = np.cos(y * t), t + 0.01
    return y + t


@trap
def product_that_leaves_int64(x):
    k, y = 1, x[0]
    for i in range(1, 300):
        k *= i
        y = y + k % 7 * x[i]
    return y


@trap
def congruential_generator(x):
    seed, y = 1, 0.0
    for i in range(300):
        seed = (seed * 6364136223846793005 + 1) % 2**64
        y = y + seed / 2**64 * x[i]
    return y


@trap
def negative_power(x):
    y = 0.0
    for i in range(300):
        y = y + 2**-i * x[i]
    return y


@trap
def bools_that_add(x):
    y = 0.0
    for i in range(300):
        y = y + ((i > 3) + (i > 5)) * x[i]
    return y


@trap
def second_name(x):
    a = x * 1.0
    for i in range(300):
        b = a
        a = a + 0.001
        b[i] = 0
    b += 1
    return a.sum() + b.sum()


@trap
def narrow_floats(x):
    y, rate = x[:2].astype(np.float32), 0.1
    for i in range(300):
        rate = rate * 0.99 + 1 / (i + 1)
        y = y * rate / (1 + rate)
    return y


@trap
def one_array_appended_each_time(x):
    y, found = x[:2] * 1.0, []
    for _ in range(300):
        y += 0.1
        found.append(y)
    return np.stack(found).sum()


@trap
def counter_as_a_key(x):
    table, y = {i: i * 0.5 for i in range(300)}, 0.0
    for i in range(300):
        y = y + table[i] * x[i] + len(str(i))
    return y


@trap
def growing_array(x):
    y = x[:1]
    for i in range(300):
        y = np.concatenate([y, y[-1:] * x[i]])
    return y


@trap
def closures_over_the_counter(x):
    y, later = x[0], []
    for i in range(300):
        y = y * 0.5 + x[i]
        later.append(lambda: i)  # noqa: B023
    return y + later[0]()


@trap
def shifted_counter(x):
    y = 0.0
    for i in range(300):
        y = y + ((1 << i) % 5 + (-7) // (i + 1) + round(i / 2)) * x[i]
    return y


@pytest.mark.parametrize("f", ROLLED + TRAPS, ids=lambda f: f.__name__)
def test_a_long_loop_gives_what_python_gives(f):
    jitted = jit(f, strict=True)
    for x in (X, X[::-1].copy()):
        assert_alike(
            [numpy.asarray(jitted(eager.array(x)))], [numpy.asarray(f(x))], 1e-6 if f is narrow_floats else 1e-12
        )


@pytest.mark.parametrize("f", ROLLED, ids=lambda f: f.__name__)
def test_it_is_rolled_and_has_the_same_slopes(f):
    x = eager.array(numpy.tile(X, 4))
    assert "a loop, rolled" in jit(f).explain(x) or f is triangle
    assert_alike([jit(grad(f), strict=True)(x)], [numpy.asarray(grad(f)(x))], 1e-10)


def test_the_slopes_of_a_rolled_loop_match_differences():
    assert_alike([jit(grad(recurrence))(eager.array(X))[None]], [differences(recurrence, X[None])], 1e-6)


@pytest.mark.parametrize("f", [recurrence, filter_in_place, stacked_appends, triangle], ids=lambda f: f.__name__)
def test_the_program_does_not_grow_with_the_trips(f):
    sizes = [len(jit(f).explain(eager.ones(n)).split("\n\n")[0].splitlines()) for n in (10_000, 100_000)]
    assert sizes[0] == sizes[1] < 200


def test_explain_says_why_a_loop_is_unrolled():
    assert "unrolled because of" in jit(growing_array).explain(eager.array(X))


def test_a_loop_with_an_effect_has_it_in_every_trip():
    log = []

    def f(x):
        for i in range(1000):
            x = x + 1
            log.append(i)
        return x

    assert jit(f)(eager.zeros(())) == 1000 and log == list(range(1000))
