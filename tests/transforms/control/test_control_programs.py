"""Programs of eight numbers, whose values and gradients are checked against plain Python wherever they run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from control import EAGER, PYTHON
from control_stacks import BATCH, GRADIENTS, VALUES, gradients, hiders, slope, trips, values
from devices import DEVICE
from meshes import PLANE
from numpy.testing import assert_allclose

import eager
from eager import grad, jit, vmap, while_loop
from eager.distributed import Shard, shard_tensor

pytestmark = pytest.mark.usefixtures("no_stack_is_left")

PROGRAMS = []


def program(f):
    PROGRAMS.append(f)
    return f


@program
def no_trips(m, x):
    log = x * 1

    def body(i, y):
        log[i + 100] = 0.0
        return m.log(-abs(y))

    y = m.while_loop(lambda y: y[1] > 9, lambda y: body(trips(y), y), m.fori_loop(5, trips(x), body, x))
    return m.sin(m.fori_loop(3, 3, body, y)) @ log


@program
def no_steps(m, x):
    h = x if m is PYTHON else m.scan(lambda h, t: (h * t, h), x, x[:0])[0]
    return h @ h


@program
def no_trips_over_an_empty_array(m, x):
    empty = x[:0]
    return m.fori_loop(0, trips(x) - 3, lambda i, total: total + empty[i], x[1] ** 2)


@program
def linear_loop(m, x):
    """Its backward pass needs nothing of the forward one but the number of trips."""
    return m.fori_loop(0, trips(x), lambda i, y: 2 * y + i * x, x).sum()


@program
def swapped_in_nested_loops(m, x):
    def inner(j, pair):
        pair[1][j] = pair[0][j] * x[j] + 1
        return pair[1], pair[0]

    first, second = x * 1, x * 2
    m.fori_loop(0, trips(x), lambda i, pair: m.fori_loop(0, i + 1, inner, pair), (first, second))
    return first @ first + second.sum()


@program
def backward_scan_that_writes(m, x):
    y = x * 1

    def step(i, t):
        y[i : i + 2] *= t
        return i + 1, y[i] * t

    return m.scan(step, 0, x[2:], reverse=True)[1] @ x[:6] + y @ y


@program
def scan_that_writes_its_rows(m, x):
    rows = (x * 1).reshape(4, 2)

    def step(total, row):
        row[0] += total
        return total + row[0] * row[1], row

    total, ys = m.scan(step, 0.5, rows)
    return total + (ys * ys).sum() + m.sin(rows).sum()


@program
def scan_that_writes_ahead(m, x):
    y = x * 1

    def step(i, t):
        y[(i + 1) % 8] += t * 0.5
        return i + 1, t * t

    return m.scan(step, 0, y)[1] @ y


@program
def sliding_window(m, x):
    y = x * 1

    def body(i, total):
        y[i : i + 2] = m.sin(y[i + 1 : i + 3]) * x[i : i + 2]
        return total + y[i : i + 2] @ x[i + 1 : i + 3]

    return m.fori_loop(0, 6, body, 0) + y @ y


@program
def window_from_a_hidden_start(m, x):
    y = x * 1

    def body(i, total):
        window = y[i - 1 : i + 2]
        window[1] = window[0] * window[2] + total
        window *= 1.1
        return total + window.sum()

    return m.fori_loop(trips(x) + 2, 7, body, 0) + y @ x


@program
def window_at_a_captured_offset(m, x):
    y, start = x * 1, trips(x) + 1
    stop = start + 2

    def body(i, total):
        y[start + i : stop + i] += y[start:stop][::-1] * x[7]
        return total + y[start : start + 2].prod()

    return m.fori_loop(0, 3, body, 0) + y @ x


@program
def captured_window(m, x):
    y, start = x * 1, trips(x) + 1
    window = y[start : start + 3]

    def body(i, _):
        window[i] = window[i - 1] * y[i + 1]

    m.fori_loop(0, 3, body, None)
    return y @ x + window.sum()


@program
def window_at_a_carried_position(m, x):
    y = m.ones(50) * x[7]

    def body(i):
        y[2 * i : 2 * (i + 1)] = y[i : i + 2] * x[i % 4 : i % 4 + 2] + 1
        return i + 1 + (y[i] > 0)

    return m.while_loop(lambda i: i < 9 + trips(x), body, 0) + y @ y


@program
def patches_in_nested_loops(m, x):
    grid = m.ones((7, 8)) * x

    def row(i, total):
        def column(j, total):
            grid[i : i + 2, i + j : i + j + 2] *= m.cos(grid[j : j + 2, i : i + 2].T)
            return total + grid[i][j : j + 3].sum()

        return m.fori_loop(i // 2, 3, column, total)

    return m.fori_loop(0, trips(x) + 1, row, 0.0) + (grid * grid).sum()


@program
def window_in_a_branch_at_the_edge(m, x):
    y = x * 1

    def body(i, total):
        def smooth():
            y[i : i + 2] = y[i : i + 2].mean() * x[i]
            return y[i + 1]

        return total + m.cond(i < 7, smooth, lambda: y[i] ** 2)

    return m.fori_loop(trips(x) + 2, 8, body, 0.0) + y @ x


@program
def nan_on_the_other_side(m, x):
    a = x.reshape(2, 4)
    return m.cond(
        x[0] > 0, lambda: (m.log(x[0] * (1 + a * a)) @ a.T).sum(), lambda: (m.sqrt(-x[0] * a * a) @ a.T).sum()
    )


@program
def infinity_on_the_other_side(m, x):
    y = (x[0] + abs(x[0])) * x
    return m.cond(x[0] > 0, lambda: x / y + m.log(y * y), lambda: x * x).sum()


@program
def out_of_range_on_the_other_side(m, x):
    i, y = trips(x) * 3, x * 1

    def inside():
        y[i + 1] = x[i] ** 2
        return y[i : i + 2].sum()

    return m.cond((i >= 0) & (i < 7), inside, lambda: x[2]) + y @ y


@program
def out_of_range_after_the_last_trip(m, x):
    return m.while_loop(lambda c: c[0] < 8, lambda c: (c[0] + 1, c[1] * x[c[0]] + 1), (trips(x) + 5, x[1]))[1]


@program
def singular_after_the_last_trip(m, x):
    def body(i, y):
        return m.solve(m.eye(2) * (trips(x) - i) * (2 + x[3:5]), y)

    return m.fori_loop(0, trips(x), body, x[1:3]).sum()


@program
def nan_after_the_last_trip(m, x):
    a = m.eye(2) + 0.1 * x[4:].reshape(2, 2)
    return m.while_loop(lambda y: y.min() > 0, lambda y: a @ m.log(y), 30 * x[0] + x[1:3]).sum()


@values
@pytest.mark.parametrize("f", PROGRAMS)
def test_values_are_those_of_python(f, each):
    found = each(lambda x: f(EAGER, x))(eager.array(BATCH))
    assert_allclose(found, [f(PYTHON, x.copy()) for x in BATCH], rtol=1e-11)


@gradients
@pytest.mark.parametrize("f", PROGRAMS)
def test_gradients_are_finite_differences(f, slopes):
    expected = [slope(lambda x: f(PYTHON, x), x) for x in BATCH]
    assert_allclose(slopes(lambda x: f(EAGER, x))(eager.array(BATCH)), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("f", [sliding_window, window_in_a_branch_at_the_edge, nan_after_the_last_trip])
@pytest.mark.parametrize("stack", ["vmap(grad)", "grad(vmap)", "jit(vmap(grad))", "jit(grad(vmap))"])
def test_a_batch_may_be_empty(stack, f):
    assert GRADIENTS[stack](lambda x: f(EAGER, x))(eager.zeros((0, 8))).shape == (0, 8)


def forward(f):
    return lambda x: eager.jvp(f, (x,), (eager.ones_like(x),))[1]


@hiders
@pytest.mark.parametrize("order", ["rrr", "frr", "rfr", "rrf", "ffr", "fff"])
def test_while_loop_has_third_derivatives(order, each):
    def f(x):
        return while_loop(lambda y: y < 20, lambda y: y * x, x)

    for letter in order:
        f = grad(f) if letter == "r" else forward(f)
    points = np.array([1.5, 3.0, 25.0, 2.2])
    n = np.ceil(np.log(20) / np.log(points))
    assert_allclose(each(f)(eager.array(points)), n * (n - 1) * (n - 2) * points ** (n - 3), rtol=1e-11)


PLACED = [
    sliding_window,
    window_from_a_hidden_start,
    window_in_a_branch_at_the_edge,
    backward_scan_that_writes,
    nan_on_the_other_side,
    out_of_range_after_the_last_trip,
]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("stack", ["jit", "vmap", "jit(grad)", "vmap(grad)", "jit(grad(vmap))"])
@pytest.mark.parametrize("f", PLACED)
def test_a_program_stays_on_its_device(f, stack):
    found = {**VALUES, **GRADIENTS}[stack](lambda x: f(EAGER, x))(eager.array(BATCH, device=DEVICE))
    expected = [slope(lambda x: f(PYTHON, x), x) if "grad" in stack else f(PYTHON, x.copy()) for x in BATCH]
    assert found.device == DEVICE
    assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("stack", ["jit", "vmap", "jit(grad)", "vmap(grad)", "jit(grad(vmap))"])
@pytest.mark.parametrize("f", PLACED)
def test_a_program_runs_on_shards(f, stack):
    batch = shard_tensor(BATCH, PLANE, [Shard(0), Shard(1)])
    found = {**VALUES, **GRADIENTS}[stack](lambda x: f(EAGER, x))(batch)
    expected = [slope(lambda x: f(PYTHON, x), x) if "grad" in stack else f(PYTHON, x.copy()) for x in BATCH]
    assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("stack", [grad, eager.hessian, lambda f: lambda x: vmap(grad(f))(x[None])])
def test_explain_shows_transformed_programs_without_addresses(stack):
    text = jit(stack(lambda x: window_in_a_branch_at_the_edge(EAGER, x))).explain(eager.array(BATCH[0]))
    assert "cond" in text and "0x" not in text and "object" not in text


@pytest.mark.parametrize("stack", ["jit(grad)", "grad(jit)", "jit(vmap(grad))"])
def test_threads_share_one_jitted_loop(stack):
    call = GRADIENTS[stack](lambda x: patches_in_nested_loops(EAGER, x))
    expected = np.array([slope(lambda x: patches_in_nested_loops(PYTHON, x), x) for x in BATCH])

    def work(k):
        assert_allclose(call(eager.array(np.roll(BATCH, k, 0))), np.roll(expected, k, 0), rtol=1e-5, atol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))
