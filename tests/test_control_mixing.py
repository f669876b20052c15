"""Branches and loops together with the rest of the library."""

import math
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from control import EAGER, PYTHON
from devices import DEVICE
from meshes import LINE, PLANE, every_placement, spread
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager import cond, fori_loop, grad, jit, nn, ops, optim, scan, switch, vmap, while_loop
from eager._core.logs import stack_bytes
from eager.distributed import Shard, shard_tensor

BATCH = np.random.default_rng(5).uniform(-1.2, 1.2, (4, 8))
BATCH[:, 0] = [0.9, -0.4, 0.1, 0.55]


@pytest.fixture(autouse=True)
def no_stack_is_left():
    yield
    assert stack_bytes() == 0


def looped(f):
    def run(*batches):
        found = [f(*each) for each in zip(*batches, strict=True)]
        return eager.tree_map(lambda *xs: eager.stack(list(map(eager.asarray, xs))), *found, dataclasses=True)

    return run


def total_of(f):
    return lambda batch: f(batch).sum()


VALUES = {"plain": looped, "jit": lambda f: looped(jit(f)), "vmap": vmap, "jit(vmap)": lambda f: jit(vmap(f))}
GRADIENTS = {
    "jit(grad)": lambda f: looped(jit(grad(f))),
    "grad(jit)": lambda f: looped(grad(jit(f))),
    "jit(jacfwd)": lambda f: looped(jit(eager.jacfwd(f))),
    "vmap(grad)": lambda f: vmap(grad(f)),
    "grad(vmap)": lambda f: grad(total_of(vmap(f))),
    "jit(vmap(grad))": lambda f: jit(vmap(grad(f))),
    "jit(grad(vmap))": lambda f: jit(grad(total_of(vmap(f)))),
}
values = pytest.mark.parametrize("each", VALUES.values(), ids=VALUES)
hiders = pytest.mark.parametrize("each", list(VALUES.values())[1:], ids=list(VALUES)[1:])
gradients = pytest.mark.parametrize("slopes", GRADIENTS.values(), ids=GRADIENTS)


def slope(f, x, step=1e-6):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([(f(x + e) - f(x - e)) / (2 * step) for e in steps]).reshape(x.shape)


def trips(x):
    """3, -1, 0 and 2 for the examples of ``BATCH``."""
    return (x[0].real * 4).astype(int)


def repeated(form, m, x, step, init):
    """Some trips of ``step(carry)``, which only ``scan`` makes equally many of for each example."""
    if form == "scan":
        return m.scan(lambda carry, _: (step(carry), 0), init, length=3)[0]
    if form == "fori_loop":
        return m.fori_loop(-2, trips(x), lambda _, carry: step(carry), init)
    return m.while_loop(lambda c: c[0] < trips(x), lambda c: (c[0] + 1, step(c[1])), (-2, init))[1]


forms = pytest.mark.parametrize("form", ["while_loop", "fori_loop", "scan"])


# Types and nests


@values
@forms
@pytest.mark.parametrize(
    ("init", "dtype"), [(0, "f4"), (0.1, "f4"), (1, "f2"), (1, "c8"), (0.5, "c16"), (1, "f8"), (True, "i2"), (1, "u1")]
)
def test_a_python_number_takes_the_type_that_the_loop_settles_on(init, dtype, form, each):
    def f(m, x):
        return repeated(form, m, x, lambda carry: carry * 2 + abs(x[1] * 3).astype(dtype), init)

    found = each(lambda x: f(EAGER, x))(eager.array(BATCH))
    assert_array_equal(found.numpy(), np.array([f(PYTHON, x) for x in BATCH]), strict=True)


def added_in_place(m, x, carry):
    before = carry
    carry += x
    return carry + before


GROWING = {
    "in place": added_in_place,
    "sum": lambda m, x, carry: x + np.sum(carry + 1),
    "size": lambda m, x, carry: carry + x / np.size(carry),
    "branch": lambda m, x, carry: m.cond(x[1] > 0, lambda: carry + x, lambda: carry - x),
    "checkpoint": lambda m, x, carry: m.checkpoint(lambda y: y * 0.5 + x)(carry),
}


@forms
@pytest.mark.parametrize("step", GROWING.values(), ids=GROWING)
def test_a_number_that_becomes_an_array_is_a_number_in_the_first_trip(step, form):
    def f(m, x):
        return (repeated(form, m, x, lambda carry: step(m, x, carry), 0.5) * x).sum()

    for each in VALUES.values():
        assert_allclose(each(lambda x: f(EAGER, x))(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH])
    expected = [slope(lambda x: f(PYTHON, x), x) for x in BATCH]
    for slopes in GRADIENTS.values():
        assert_allclose(slopes(lambda x: f(EAGER, x))(eager.array(BATCH)), expected, 1e-6, 1e-6)


@values
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [1, 2, 4])
def test_a_scan_from_a_number_stacks_its_first_step_with_the_others(steps, reverse, each):
    def f(m, x):
        return m.scan(lambda total, row: (total + row, total * 2 - row), 0, x.reshape(4, 2)[:steps], reverse=reverse)

    for found, *expected in zip(
        each(lambda x: f(EAGER, x))(eager.array(BATCH)), *(f(PYTHON, x) for x in BATCH), strict=True
    ):
        assert_allclose(found, expected)


@values
@forms
def test_a_number_that_becomes_a_narrow_integer_does_not_wrap_in_the_first_trip(form, each):
    def f(m, x):
        return repeated(form, m, x, lambda k: k * 2 // 7 + abs(x[1] * 3).astype("i1"), 100)

    assert_array_equal(each(lambda x: f(EAGER, x))(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH])


def test_one_trip_is_made_apart_even_if_the_number_stays_one_in_it():
    f = jit(lambda x: fori_loop(0, 3000, lambda i, k: cond(i > 2990, lambda: k + x, lambda: k), 0))
    assert_array_equal(f(eager.array(2, "i4")).numpy(), np.int32(18), strict=True)


@values
@forms
def test_a_type_spreads_through_the_carry_one_leaf_a_trip(form, each):
    def f(m, x):
        found = repeated(form, m, x * 0 + 0.8, lambda c: (c[1] + 1, c[2] * 2, c[2] + x[1].astype("f4")), (1, 2, 3))
        return found[0]

    found = each(lambda x: f(EAGER, x))(eager.array(BATCH))
    assert_array_equal(found.numpy(), np.array([f(PYTHON, x) for x in BATCH]), strict=True)


@values
@forms
@pytest.mark.parametrize("step", [lambda k: k / 2, lambda k: k + 1, lambda k: k + True, lambda k: k**-1])
def test_a_carry_of_python_numbers_is_still_one_afterwards(step, form, each):
    def f(m, x):
        return repeated(form, m, x, step, 3) * x.astype("f4")

    found = each(lambda x: f(EAGER, x))(eager.array(BATCH))
    assert_allclose(found.numpy(), np.array([f(PYTHON, x) for x in BATCH]), rtol=1e-6, strict=True)


@values
def test_a_python_number_in_one_branch_takes_the_type_of_the_other(each):
    f = lambda x: cond(x[0] > 0, lambda: 1, lambda: x[1]) * x[2]  # noqa: E731
    batch = BATCH.astype("f4")
    assert_array_equal(each(f)(eager.array(batch)).numpy(), np.array([f(x) for x in batch]), strict=True)


@gradients
@forms
def test_a_complex_carry_has_gradients(form, slopes):
    def f(m, x):
        return abs(repeated(form, m, x, lambda z: z * z * 0.3 + x[1] + 1j * x[2], 0))

    expected = [slope(lambda x: f(PYTHON, x), x) for x in BATCH]
    assert_allclose(slopes(lambda x: f(EAGER, x))(eager.array(BATCH)), expected, atol=1e-7)


Phase = namedtuple("Phase", "position speed")


@dataclass
class Body:
    phase: Phase
    notes: dict
    name: str = "comet"


def orbit(form, m, x):
    def step(body):
        (position, speed), notes = body.phase, body.notes
        speed = speed - 0.1 * m.sin(position)
        notes = {"unused": None, "path": [notes["path"][0] + speed @ speed], "steps": notes["steps"] + 1}
        return Body(Phase(position + 0.1 * speed, speed), notes)

    return repeated(form, m, x, step, Body(Phase(x[:4], x[4:]), {"steps": 0, "path": [0.0], "unused": None}))


def summary(body):
    assert (type(body), type(body.phase), body.name, body.notes["unused"]) == (Body, Phase, "comet", None)
    return body.phase.position[..., 1] * body.notes["steps"] + body.notes["path"][0]


@values
@forms
def test_a_carry_is_any_nest(form, each):
    found = each(lambda x: orbit(form, EAGER, x))(eager.array(BATCH))
    assert_allclose(summary(found), [summary(orbit(form, PYTHON, x)) for x in BATCH], rtol=1e-12)


@gradients
@forms
def test_gradients_flow_through_a_nest(form, slopes):
    expected = [slope(lambda x: summary(orbit(form, PYTHON, x)), x) for x in BATCH]
    assert_allclose(slopes(lambda x: summary(orbit(form, EAGER, x)))(eager.array(BATCH)), expected, atol=1e-7)


@values
@forms
def test_a_body_may_update_its_carry_and_return_it(form, each):
    def step(body):
        body.phase = body.phase._replace(speed=body.phase.speed * 2)
        body.notes["steps"] += 1
        body.notes["path"][0] += body.phase.speed.sum()
        return body

    def f(m, x):
        return summary(repeated(form, m, x, step, Body(Phase(x, x), {"steps": 0, "path": [0.0], "unused": None})))

    assert_allclose(each(lambda x: f(EAGER, x))(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH], rtol=1e-12)


@values
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_steps_through_a_nest_and_stacks_one(reverse, each):
    def f(x):
        def step(total, item):
            total = total * item["a"] + item["b"].speed.sum()
            return total, (Phase(total, item["b"].speed * 2), {"none": None, "one": 1, "big": total > 0})

        return scan(step, 0, {"a": x[:4], "b": Phase(None, x.reshape(4, 2))}, reverse=reverse)

    totals, (phase, notes) = each(f)(eager.array(BATCH))
    for k, x in enumerate(BATCH):
        total, expected = 0, np.zeros(4)
        for i in range(4)[:: -1 if reverse else 1]:
            total = expected[i] = total * x[i] + x[2 * i : 2 * i + 2].sum()
        assert_allclose([totals[k].item(), *phase.position[k].tolist()], [total, *expected], rtol=1e-12)
        assert_array_equal(notes["big"][k].numpy(), expected > 0, strict=True)
    assert_array_equal(phase.speed, 2 * BATCH.reshape(4, 4, 2))
    assert notes["none"] is None and notes["one"].tolist() == [[1] * 4] * 4


@values
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_of_no_steps_gives_its_init_and_empty_outputs(reverse, each):
    def f(x):
        log = x * 1

        def step(h, row):
            log[0] = 9.0
            return h + row.sum(), {"y": (row[:, None] * h).astype("f4")}

        return *scan(step, x[:3], x.reshape(4, 2)[:0], reverse=reverse), log

    h, ys, log = each(f)(eager.array(BATCH))
    assert (ys["y"].shape, ys["y"].dtype) == ((4, 0, 2, 3), np.float32)
    assert_array_equal(h, BATCH[:, :3])
    assert_array_equal(log, BATCH)


# Programs, each of eight numbers, whose values and gradients are checked against plain Python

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


# Custom rules. Each has a wrong slope on purpose, which shows that the rule was used.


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


# Random numbers


def walk(m, rng, x):
    def body(c):
        noise = m.cond(c[1] > 0, lambda: rng.normal(size=3).sum(), lambda: rng.random() + rng.integers(3))
        return c[0] + 1, c[1] + x[1] * noise

    y = m.while_loop(lambda c: (c[0] < 9) & (rng.random() < 0.9), body, (0, x[0]))[1]
    return y + m.scan(lambda h, t: (h + t * rng.uniform(), 0), 0, x)[0] + rng.normal()


@pytest.mark.parametrize("stack", ["jit", "jit(grad)", "grad(jit)"])
def test_jit_draws_the_numbers_of_the_plain_loop(stack):
    ours, theirs = eager.random.default_rng(2), eager.random.default_rng(2)
    found = {**VALUES, **GRADIENTS}[stack](lambda x: walk(EAGER, ours, x))(eager.array(BATCH))
    plain = lambda x: walk(PYTHON, theirs, x)  # noqa: E731
    assert_allclose(found, looped(plain if stack == "jit" else grad(plain))(eager.array(BATCH)), rtol=1e-12)
    assert ours.random() == theirs.random()


def test_the_default_generator_goes_on_through_a_jitted_loop():
    f = jit(lambda: scan(lambda _, __: (None, eager.random.random()), None, length=3)[1])
    eager.random.seed(4)
    found = f().tolist() + f().tolist()
    eager.random.seed(4)
    assert found == [eager.random.random().item() for _ in range(6)]


def draws(rng, count):
    found = eager.zeros(4)
    fori_loop(0, count, lambda i, _: found.__setitem__(i, rng.random()), None)
    return found


@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["plain", "jit"])
class TestDrawsUnderVmap:
    COUNTS = np.array([2, 0, 4, 2])

    def test_need_a_meaning(self, outer):
        rng = eager.random.default_rng(0)
        with pytest.raises((ValueError, RuntimeError, TypeError), match="randomness"):
            outer(vmap(lambda n: draws(rng, n)))(self.COUNTS)

    def test_are_shared_if_the_same(self, outer):
        rng, theirs = eager.random.default_rng(0), eager.random.default_rng(0)
        found = outer(vmap(lambda n: draws(rng, n), randomness="same"))(self.COUNTS)
        numbers = [theirs.random().item() for _ in range(4)]
        assert found.tolist() == [numbers[:n] + [0] * (4 - n) for n in self.COUNTS]
        assert rng.random() == theirs.random()

    def test_never_repeat_if_different(self, outer):
        rng = eager.random.default_rng(0)
        f = outer(vmap(lambda n: eager.concat([draws(rng, n), draws(rng, 4 - n)]), randomness="different"))
        found = np.array([f(self.COUNTS) for _ in range(2)])
        assert ((found[..., :4] > 0) == (np.arange(4) < self.COUNTS[:, None])).all()
        assert len(np.unique(found[found > 0])) == 2 * 4 * 4

    def test_are_independent_in_a_rejection_sampler(self, outer):
        rng = eager.random.default_rng(0)

        def sample(limit):
            return while_loop(lambda y: y > limit, lambda _: rng.random(), 1.0)

        found = outer(vmap(sample, randomness="different"))(np.full(4000, 0.25))
        assert len(np.unique(found)) == 4000
        assert abs(np.sort(found) - np.linspace(0, 0.25, 4000)).max() < 0.25 * 0.03

    @pytest.mark.parametrize(("outside", "inside", "count"), [("same", "different", 3), ("different", "same", 2)])
    def test_follow_each_level(self, outer, outside, inside, count):
        rng = eager.random.default_rng(0)
        f = vmap(vmap(lambda n: draws(rng, n)[0], randomness=inside), randomness=outside)
        assert len(np.unique(outer(f)(np.array([[1, 2, 3], [3, 1, 2]])))) == count

    def test_are_those_of_the_forward_pass_in_a_gradient(self, outer):
        rng = eager.random.default_rng(0)
        f = eager.value_and_grad(lambda x, n: fori_loop(0, n, lambda _, y: y * rng.normal(), x))
        value, found = outer(vmap(f, randomness="different"))(np.full(4, 2.0), self.COUNTS)
        assert_allclose(found, value / 2, rtol=1e-12)


# Parameters and Cells

W = np.random.default_rng(6).normal(size=(8, 8)) / 3


def recurrent(m, w, x):
    return m.fori_loop(0, trips(x), lambda _, h: m.cond(h[1] > 0, lambda: m.tanh(w @ h), lambda: h * w[0] + 1), x).sum()


@hiders
def test_each_example_has_its_gradient_of_a_weight(each):
    w = eager.Parameter(W)
    (found,) = each(grad(lambda x: recurrent(EAGER, w, x), None, weights=[w]))(eager.array(BATCH))
    assert_allclose(found, [slope(lambda w, x=x: recurrent(PYTHON, w, x), W) for x in BATCH], atol=1e-7)


@values
@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["plain", "jit"])
def test_a_training_step_sees_the_weights_of_the_step_before(outer, each):
    w, expected = eager.Parameter(W), W.copy()
    loss = total_of(each(lambda x: recurrent(EAGER, w, x)))

    @outer
    def train(batch):
        ops.assign_sub(w, 0.1 * grad(loss, None, weights=[w])(batch)[0])

    for _ in range(2):
        train(eager.array(BATCH))
        expected -= 0.1 * slope(lambda w: sum(recurrent(PYTHON, w, x) for x in BATCH), expected)
    assert_allclose(w, expected, atol=1e-7)


@pytest.mark.parametrize("optimizer", [lambda ws: optim.SGD(ws, 0.05, 0.9), lambda ws: optim.Adam(ws, 0.05)])
def test_a_whole_training_loop_is_one_scan(optimizer):
    def trained(run):
        eager.random.seed(0)
        net = nn.SequentialCell(
            nn.BatchNorm2d(2), nn.Flatten(), nn.Dense(8, 3), nn.Dropout(p=0.2), nn.Tanh(), nn.Dense(3, 1)
        )
        net.set_train()
        update = optimizer(net.trainable_params())

        def step(_, x):
            loss, grads = eager.value_and_grad(lambda: ((net(x) - 1) ** 2).mean(), None, weights=update.parameters)()
            update(grads)
            return None, loss

        batches = eager.array(np.random.default_rng(0).normal(size=(3, 5, 2, 2, 2)), "f4")
        losses = run(step, batches)
        return eager.flatten([losses(), losses(), [p.data for p in net.get_parameters()]])[0]

    expected = trained(lambda step, batches: lambda: eager.stack([step(None, x)[1] for x in batches]))
    assert_allclose(trained(lambda step, xs: jit(lambda: scan(step, None, xs)[1])), expected, rtol=1e-3, atol=1e-4)


@values
def test_cells_are_branches_and_only_the_chosen_one_gets_a_gradient(each):
    eager.random.seed(0)
    experts = [nn.Dense(8, 2) for _ in range(3)]
    batch = BATCH.astype("f4")
    f = grad(lambda x: switch(trips(x), experts, x).sum(), None, weights=[expert.weight for expert in experts])
    found = each(f)(eager.array(batch))
    for k, x in enumerate(batch):
        assert_allclose([g[k].numpy() for g in found], [[x * (np.clip(trips(x), 0, 2) == i)] * 2 for i in range(3)])


# Devices and shards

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


@pytest.mark.parametrize("placements", every_placement(LINE, 2), ids=str)
def test_a_carry_may_be_placed_otherwise_after_a_trip(placements):
    def f(m, w):
        return m.scan(lambda h, row: (m.tanh(h.T @ w) + row, h.sum()), w, w)[1].sum()

    value, found = jit(eager.value_and_grad(lambda w: f(EAGER, w)))(spread(W, LINE, placements))
    assert found.placements == placements
    assert_allclose(value.item(), f(PYTHON, W), rtol=1e-10)
    assert_allclose(found.numpy(), slope(lambda w: f(PYTHON, w), W), rtol=1e-5, atol=1e-6)


# ndarrays, threads and text


@values
@pytest.mark.parametrize("given", [np.array, eager.array])
def test_ndarrays_serve_as_operands_init_and_xs(given, each):
    def f(m, x):
        h = m.cond(x[0] > 0, lambda a, b: a @ x + b, lambda a, b: a[0] - b, W, W[1])
        h = m.fori_loop(0, trips(x), lambda i, c: (c[0] + c[1][i] * h, c[1]), (np.ones(8), W))[0]
        h, ys = m.scan(lambda c, row: (np.tanh(c * row + h), c @ row), np.zeros(8), W, reverse=True)
        return h + ys

    before = W.copy()
    assert_allclose(each(lambda x: f(EAGER, x))(given(BATCH)), [f(PYTHON, x) for x in BATCH], rtol=1e-11)
    assert_array_equal(W, before)


@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["plain", "jit"])
def test_ndarrays_in_give_ndarrays_out(outer):
    total, ys = outer(lambda xs: scan(lambda total, x: (total + x, total), np.zeros(8), xs))(BATCH)
    assert type(total) is type(ys) is np.ndarray
    assert_allclose(np.vstack([ys[1:], total]), BATCH.cumsum(0))


@pytest.mark.parametrize(
    "f", [lambda a, body: fori_loop(0, 3, body, a), lambda a, body: cond(a[0] > 0, body, body, 1, a)]
)
def test_a_jitted_body_writes_an_ndarray_argument(f):
    def body(i, a):
        a[i : i + 2] *= 2
        return a

    a, expected, call = BATCH[0].copy(), BATCH[0].copy(), jit(lambda a: f(a, body))
    for _ in range(2):
        assert_array_equal(call(a), f(expected, body))
        assert_array_equal(a, expected)


@values
def test_an_ndarray_made_in_the_function_may_be_carried_and_written(each):
    def f(m, x):
        def body(i, counts):
            counts[i] += i + 1
            return counts

        return m.fori_loop(0, trips(x), body, np.zeros(4)) * x[1]

    call = each(lambda x: f(EAGER, x))
    for _ in range(2):
        assert_allclose(call(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH])


@pytest.mark.parametrize("stack", ["jit(grad)", "grad(jit)", "jit(vmap(grad))"])
def test_threads_share_one_jitted_loop(stack):
    call = GRADIENTS[stack](lambda x: patches_in_nested_loops(EAGER, x))
    expected = np.array([slope(lambda x: patches_in_nested_loops(PYTHON, x), x) for x in BATCH])

    def work(k):
        assert_allclose(call(eager.array(np.roll(BATCH, k, 0))), np.roll(expected, k, 0), rtol=1e-5, atol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))


def test_threads_that_write_one_tensor_in_a_jitted_loop_lose_no_write():
    counts = eager.zeros(5000)

    @jit
    def count(n):
        fori_loop(0, n, lambda i, _: counts.__setitem__(i, counts[i] + 1), None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, eager.arange(0, 4000, 50)))
    assert_array_equal(counts, (np.arange(0, 4000, 50) > np.arange(5000)[:, None]).sum(1))


def test_explain_indents_each_body_under_its_node_and_writes_nothing():
    def f(x):
        def body(i, y):
            x[i] = 0.0
            return cond(y > 1, lambda y: while_loop(lambda y: y > 1, eager.log, y), eager.exp, y)

        return fori_loop(0, 5, body, x.sum())

    x = eager.ones(5)
    lines = jit(f).explain(x).partition("\n\n")[0].splitlines()
    words = ("= repeat 5 times", "= cond", "= while", "= log(")
    depth = [len(line) - len(line.lstrip()) for word in words for line in lines if word in line]
    assert len(depth) == 4 and depth == sorted(set(depth))
    assert x.tolist() == [1] * 5


@pytest.mark.parametrize("stack", [grad, eager.hessian, lambda f: lambda x: vmap(grad(f))(x[None])])
def test_explain_shows_transformed_programs_without_addresses(stack):
    text = jit(stack(lambda x: window_in_a_branch_at_the_edge(EAGER, x))).explain(eager.array(BATCH[0]))
    assert "cond" in text and "0x" not in text and "object" not in text
