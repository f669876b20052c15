"""What a recorded loop costs, counted in nodes, calls and bytes."""

import io
import re

import numpy as np
import pytest
from graphs import allocated
from helpers import peak_bytes
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager import cond, fori_loop, grad, jit, scan, vmap, while_loop

ROWS, COLUMNS = 5_000, 40
NBYTES = ROWS * COLUMNS * 8
START = np.random.default_rng(0).uniform(0.5, 1.5, (ROWS, COLUMNS))
STATE = np.linspace(0.5, 1.0, COLUMNS)


def over_rows(form, step, h, xs):
    if form == "scan":
        return scan(lambda h, x: (step(h, x), None), h, xs)[0]
    if form == "fori_loop":
        return fori_loop(0, len(xs), lambda i, h: step(h, xs[i]), h)
    return while_loop(lambda c: c[0] < len(xs), lambda c: (c[0] + 1, step(c[1], xs[c[0]])), (0, h))[1]


def recurrence(h, x):
    return eager.tanh(h * x + 0.1)


def branching(h, x):
    return cond(x[0] > 1, recurrence, lambda h, x: h * 0.5 + x[::-1], h, x)


def for_two(f):
    return lambda h, xs: vmap(f)(eager.stack([h, h]), eager.stack([xs, 2 - xs]))


forms = pytest.mark.parametrize("form", ["while_loop", "fori_loop", "scan"])
STACKS = {
    "value": lambda f: f,
    "grad": grad,
    "jvp": lambda f: lambda h, xs: eager.jvp(f, (h, xs), (h, xs)),
    "grad(grad)": lambda f: grad(lambda h, xs: grad(f)(h, xs).sum()),
    "vmap(grad)": lambda f: for_two(grad(f)),
}


@forms
@pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
def test_a_program_and_its_recording_do_not_grow_with_the_trips(stack, form):
    def counts(trips):
        calls = []

        def f(h, xs):
            return over_rows(form, lambda h, x: calls.append(1) or branching(h, x), h, xs).sum()

        program = jit(stack(f)).explain(eager.array(STATE), eager.array(START[:trips])).partition("\n\n")[0]
        return len(program.splitlines()), len(calls)

    assert counts(50) == counts(5000)
    assert counts(50)[1] <= 3


def test_other_bounds_and_data_record_nothing_again():
    calls = []
    f = jit(grad(lambda x, n: fori_loop(0, n, lambda _, y: calls.append(1) or y * x, 1.0)))
    f(eager.array(1.5), eager.array(2))
    calls.clear()
    assert_allclose([f(eager.array(1.01), eager.array(n)).item() for n in (0, 1, 300)], [0, 1, 300 * 1.01**299])
    assert not calls


def test_nested_loops_record_their_innermost_body_a_few_times():
    calls = []

    def nest(depth, total, x):
        if not depth:
            calls.append(1)
            return total + x
        return fori_loop(0, 2, lambda _, total: nest(depth - 1, total, x), total)

    assert jit(lambda x: nest(6, 0, x))(eager.array(1.0)) == 2**6
    assert len(calls) <= 2 * 6


def held(f, *args):
    """The peak bytes of a first call, less those of making its plan."""
    f.explain(*args)
    return peak_bytes(lambda: f(*args))


@forms
@pytest.mark.parametrize("step", [recurrence, branching])
def test_a_gradient_keeps_a_few_rows_for_each_step(step, form):
    f = jit(grad(lambda h, xs: over_rows(form, step, h, xs).sum(), (0, 1)))
    assert NBYTES <= held(f, eager.array(STATE), eager.array(START)) <= 8 * NBYTES


@forms
def test_a_loop_with_no_gradient_keeps_nothing_of_its_steps(form):
    f = jit(lambda h, xs: over_rows(form, branching, h, xs))
    assert held(f, eager.array(STATE), eager.array(START)) < NBYTES / 20 + io.DEFAULT_BUFFER_SIZE


@forms
def test_a_gradient_keeps_a_matrix_that_no_trip_changes_once(form):
    w = eager.array(np.random.default_rng(1).normal(size=(200, 200)) / 20)
    f = jit(grad(lambda w, xs: over_rows(form, lambda h, x: eager.tanh((w * 0.9) @ h + x[0]), w[0], xs).sum()))
    assert held(f, w, eager.array(START[:100])) < 10 * w.nbytes


# Each writes one row of a large array in each of some trips.


def closed_over(big, h, count):
    def body(i, h):
        big[i + 1] = eager.sin(big[i] * h)
        return 0.5 + big[i + 1] / 8

    return fori_loop(0, count, body, h)


def carried(big, h, count):
    def body(carry):
        i, big, h = carry
        big[i + 1] = eager.sin(big[i] * h)
        return i + 1, big, 0.5 + big[i + 1] / 8

    return while_loop(lambda carry: carry[0] < count, body, (0, big, h))[2]


def in_a_window(big, h, count):
    def body(i, h):
        big[i : i + 2] *= h
        return 0.5 + eager.sin(big[i : i + 2]).sum(0) / 8

    return fori_loop(0, count, body, h)


def in_a_branch(big, h, count):
    def body(i, h):
        def write():
            big[i + 1] += eager.sin(big[i] * h)

        cond(big[i, 0] > 0.8, write, lambda: None)
        return 0.5 + big[i + 1] / 8

    return fori_loop(0, count, body, h)


def in_an_inner_loop(big, h, count):
    def row(i, h):
        def element(j, _):
            big[i + 1, j] = eager.sin(big[i, j] * h[j])

        fori_loop(0, 3, element, None)
        return 0.5 + big[i + 1] / 8

    return fori_loop(0, count, row, h)


def in_a_checkpoint(big, h, count):
    @eager.checkpoint
    def body(i, h):
        big[i + 1] = eager.sin(big[i] * h)
        return 0.5 + big[i + 1] / 8

    return fori_loop(0, count, body, h)


def swapped(big, h, count):
    def body(i, carry):
        old, new, h = carry
        new[i + 1] = eager.sin(old[i] * h)
        return new, old, 0.5 + new[i + 1] / 8

    return fori_loop(0, count, body, (big, big * 2, h))[2]


def in_a_jitted_step(big, h, count):
    @jit
    def step(i, big):
        big[i + 1] = eager.sin(big[i] * h)
        return big

    return fori_loop(0, count, step, big)[3]


def in_a_mapped_step(big, h, count):
    def body(i, h):
        def advance(line, x):
            line[i + 1] = eager.sin(line[i] * x)
            return 0.5 + line[i + 1] / 8

        return vmap(advance, (1, 0))(big, h)

    return fori_loop(0, count, body, h)


def loss_of(loop):
    def loss(big, h, count):
        big = big * 1
        return loop(big, h, count).sum() + eager.sin(big[:9]).sum()

    return loss


def uneven(f):
    return lambda big, h, count: vmap(f, (None, 0, 0))(big, eager.stack([h, h / 2]), eager.stack([count, count // 2]))


WRITERS = [closed_over, carried, in_a_window, in_a_branch, in_an_inner_loop, in_a_checkpoint, swapped]
WRITERS += [in_a_jitted_step, in_a_mapped_step]
MODES = {
    "jit": jit,
    "jit(grad)": lambda f: jit(grad(f, (0, 1))),
    "grad(jit)": lambda f: grad(jit(f), (0, 1)),
    "jit(jvp)": lambda f: jit(lambda big, h, n: eager.jvp(lambda big, h: f(big, h, n), (big, h), (big, h))),
    "jit(grad(grad))": lambda f: jit(grad(lambda big, h, n: grad(f, 1)(big, h, n).sum(), (0, 1))),
    "vmap": uneven,
    "vmap(grad)": lambda f: uneven(grad(f, (0, 1))),
    "jit(grad(vmap))": lambda f: jit(grad(lambda *args: uneven(f)(*args).sum(), (0, 1))),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("loop", WRITERS)
def test_more_trips_allocate_and_keep_no_more_arrays(loop, mode):
    f, big, h = MODES[mode](loss_of(loop)), eager.array(START), eager.array(STATE)
    for _ in range(3):  # by when a vmap has its machine code
        f(big, h, eager.array(4))
    few, many = (allocated(f, big, h, eager.array(n)) for n in (4, 12))
    assert many - few < NBYTES
    few, many = (peak_bytes(lambda n=n: f(big, h, eager.array(n))) for n in (4, 12))
    assert many - few < NBYTES


def made_in_trips(text):
    """The large buffers that a plan fills in a loop's body, other than by writing in place."""
    kernels, _, buffers = text.partition("\n\n")[2].partition("buffers, ")
    sizes = {name: int(size.replace(",", "")) for name, size in re.findall(r"(tmp\d+) +([\d,]+) byte", buffers)}
    sizes |= dict.fromkeys(re.findall(rf"(\w+) +float64\[{ROWS}, {COLUMNS}\]", buffers), NBYTES)
    found, depth = [], None
    for line in kernels.splitlines():
        indent = len(line) - len(line.lstrip())
        if depth is None or indent <= depth:
            depth = indent if "each trip" in line else None
        else:
            read, _, written = (set(re.findall(r"\w+", part)) for part in line.partition("->"))
            found += [name for name in written - read if sizes.get(name, 0) >= NBYTES / 2]
    return found


def test_a_trip_that_makes_a_large_array_is_noticed():
    f = jit(lambda big: fori_loop(0, 3, lambda _, big: big[::-1] + big, big))
    assert made_in_trips(f.explain(eager.array(START)))


@pytest.mark.parametrize("mode", ["jit", "jit(grad)", "jit(jvp)", "jit(grad(grad))"])
@pytest.mark.parametrize("loop", WRITERS)
def test_no_kernel_of_a_trip_makes_a_large_array(loop, mode):
    """A copy within a plan's arena allocates nothing, so only the plan shows it."""
    assert not made_in_trips(MODES[mode](loss_of(loop)).explain(eager.array(START), eager.array(STATE), eager.array(4)))


@pytest.mark.parametrize("loop", WRITERS)
def test_those_loops_have_the_gradients_of_python_loops(loop):
    big, h = eager.array(START), eager.array(STATE)
    found = jit(grad(loss_of(loop), (0, 1)))(big, h, eager.array(12))
    for ours, theirs in zip(found, grad(loss_of(loop), (0, 1))(big, h, 12), strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-14)


def add(a, j, v):
    a[j] += v


def add_to_a_window(a, j, v):
    a[j : j + 2] += v


def add_in_a_branch(a, j, v):
    cond(j > 2, add, lambda *_: None, a, j, v)


def add_in_a_loop(a, j, v):
    fori_loop(j, j + 5, lambda i, _: add(a, i, v), None)


def add_and_read(a, j, v):
    a[j] += v
    a[j + 1, j] = a[j - 1, 0]
    return a[2 * j].sum()


@pytest.mark.parametrize("f", [add, add_to_a_window, add_in_a_branch, add_in_a_loop, add_and_read])
def test_a_jitted_write_at_a_hidden_index_allocates_little(f):
    a, expected, call = eager.array(START), START.copy(), jit(f)
    for j in (3, 7, 1, 9):
        cost = allocated(call, a, eager.array(j), eager.array(STATE))
        assert cost < NBYTES / 20
        f(expected, j, STATE)
    assert_array_equal(a, expected)


def test_a_long_loop_that_may_fail_keeps_no_more_than_a_copy_to_undo_its_writes():
    a = eager.array(START)
    f = jit(lambda n: fori_loop(0, n, lambda i, _: add(a, i % ROWS, 1.0), None))
    assert held(f, eager.array(20 * ROWS)) < 3 * NBYTES
    assert_allclose(a, START + 20)


@eager.custom_jvp
def custom_tanh(x):
    return eager.tanh(x)


custom_tanh.defjvp(lambda xs, ts: (custom_tanh(*xs), ts[0] * (1 - custom_tanh(*xs) ** 2)))
DERIVATIVES = {
    "grad": grad,
    "jit(grad)": lambda f: jit(grad(f)),
    "hvp": lambda f: lambda w: eager.hvp(f)(w, w),
    "jit(hvp)": lambda f: jit(lambda w: eager.hvp(f)(w, w)),
}


@pytest.mark.parametrize("derive", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("activation", [eager.tanh, custom_tanh], ids=["tanh", "custom"])
def test_examples_that_part_ways_do_not_each_keep_a_cotangent_of_a_weight(activation, derive):
    rng, size = np.random.default_rng(2), 160
    w, batch = eager.array(rng.normal(size=(size, size)) / 12), eager.array(rng.normal(size=(size, size)))

    def loss(w):
        return vmap(lambda x, n: fori_loop(0, n, lambda _, h: activation(w @ h), x))(batch, np.arange(size) % 3).sum()

    assert peak_bytes(lambda: derive(loss)(w)) < size * w.nbytes / 2
