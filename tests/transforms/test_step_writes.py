"""A step that uses a few elements of a large tensor costs those elements, inside ``checkpoint`` and ``vmap`` too."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from program_generator import Recipe, generate
from programs import Tally

import eager
from eager._core import storage
from eager._core.tape import bypass_from
from eager.transforms.boundary import lease_from

ROWS, COLUMNS = 5_000, 40
NBYTES = ROWS * COLUMNS * 8
START = np.random.default_rng(0).uniform(0.5, 1.5, (ROWS, COLUMNS))
WEIGHTS = np.linspace(0.5, 1.0, COLUMNS)


class Eager:
    checkpoint, vmap, sin = map(staticmethod, (eager.checkpoint, eager.vmap, eager.sin))
    index = staticmethod(eager.array)


class Loops:
    """The same in NumPy."""

    sin, index = np.sin, staticmethod(np.array)

    @staticmethod
    def checkpoint(f):
        return f

    @staticmethod
    def vmap(f, in_axes=0, out_axes=0):
        def mapped(*args):
            axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
            args = [x if axis is None else np.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)]
            count = next(len(x) for x, axis in zip(args, axes, strict=True) if axis is not None)
            examples = [[x if a is None else x[i] for x, a in zip(args, axes, strict=True)] for i in range(count)]
            return np.stack([np.array(f(*each)) for each in examples], out_axes)

        return mapped


# Each step takes a library, the large tensor, a row of state and a position, and gives the next tensor and state.


def checkpoint_argument(xp, big, h, t):
    def step(big, h):
        big[t + 1] = xp.sin(big[t] * h)
        return h * 0.5 + big[t + 1]

    return big, xp.checkpoint(step)(big, h)


def checkpoint_returned(xp, big, h, t):
    def step(big, h):
        h = xp.sin(h + big[t, 3])
        big[t + 1, 3] = h[0] * big[t, 2]
        return big, h

    return xp.checkpoint(step)(big, h)


def checkpoint_closed_over(xp, big, h, t):
    def step(h):
        big[t : t + 2, :5] += h[:5]
        big[t + 1] *= xp.sin(h)
        return xp.sin(h + big[t : t + 2].sum(0))

    return big, xp.checkpoint(step)(h)


def checkpoint_index_tensors(xp, big, h, t):
    def step(big, h, rows):
        big[rows + 1] = xp.sin(big[rows] * h)
        big[rows, rows] += h[:3]
        return big[rows].sum(0) * 0.3

    return big, xp.checkpoint(step)(big, h, xp.index([t, t + 2, 0]))


def checkpoint_reads_only(xp, big, h, t):
    h = xp.checkpoint(lambda big, h: xp.sin(xp.sin(h * big[t]) + big[xp.index([t, 1])].sum(0)))(big, h)
    big[t + 1] = h
    return big, h


def checkpoint_many_reads(xp, big, h, t):
    h = xp.checkpoint(lambda h: xp.sin(sum(big[t, k] * h[k] for k in range(COLUMNS)) / COLUMNS + h))(h)
    big[t + 1] = h
    return big, h


def advance(xp, t):
    def f(line, x):
        line[t + 1] = xp.sin(line[t] * x)
        line[t : t + 2] *= x
        return line[t + 1] + line[t]

    return f


def vmap_columns(xp, big, h, t):
    return big, xp.vmap(advance(xp, t), (1, 0))(big, h)


def vmap_transposed(xp, big, h, t):
    return big, xp.vmap(advance(xp, t))(big.T, h)


def vmap_view(xp, big, h, t):
    return big, xp.sin(h + xp.vmap(advance(xp, t), (1, 0))(big[:, :8], h[:8]).sum())


def vmap_reversed_view(xp, big, h, t):
    return big, xp.sin(h + xp.vmap(advance(xp, t), (-1, 0))(big[::-2, 30:6:-3], h[:8]).sum())


def vmap_blocks(xp, big, h, t):
    def f(block):
        block[t + 1] = xp.sin(block[t] * h)
        block.reshape(-1)[t] += h[1]
        return block[t + 1] + block[0]

    return big, xp.vmap(f)(big.reshape(2, -1, COLUMNS)).sum(0) / 4


def vmap_few_rows(xp, big, h, t):
    return big, xp.sin(h + xp.vmap(advance(xp, t), (0, 0))(big[t : t + 4], h[:4]).sum())


def vmap_mapped_indices(xp, big, h, t):
    def f(line, x, i):
        line[i + 1] = xp.sin(line[i] * x)
        line[xp.index([0, 2])] += x
        return line[i + 1] + line[xp.index([2, 2, t])].sum() / 9

    return big, xp.vmap(f, (1, 0, 0))(big, h, xp.index((np.arange(COLUMNS) + t) % 7))


def vmap_returned(xp, big, h, t):
    def f(line, x):
        line[t + 1] = xp.sin(line[t] * x)
        return line

    big = xp.vmap(f, (1, 0), 1)(big, h)
    return big, big[t + 1] + 0.5


def vmap_reads_only(xp, big, h, t):
    h = xp.vmap(lambda line, x: xp.sin(line[t] * x + line[:2].sum()), (1, 0))(big[:, ::-1], h)
    big[t + 1] = h
    return big, h


def vmap_closed_over(xp, big, h, t):
    h = xp.vmap(lambda x, i: xp.sin(big[t, i] * x + big[i].mean()))(h, xp.index(np.arange(COLUMNS) % 5))
    big[t + 1] = h
    return big, h


def vmap_unmapped(xp, big, h, t):
    h = xp.vmap(lambda big, x: xp.sin(big[t] * x).sum() / COLUMNS, (None, 0))(big, h)
    big[t + 1] = h
    return big, h


def vmap_in_checkpoint(xp, big, h, t):
    return xp.checkpoint(vmap_mapped_indices)(xp, big, h, t)


def checkpoint_in_vmap(xp, big, h, t):
    return big, xp.vmap(xp.checkpoint(advance(xp, t)), (1, 0))(big, h)


STEPS = [f for name, f in list(globals().items()) if name.startswith(("checkpoint_", "vmap_"))]


def loop(xp, step, count):
    def run(big, h):
        big = big.copy()
        for t in range(count):
            big, h = step(xp, big, h, t % 7)
            h = 0.5 + h / 8  # or the loop is too chaotic for finite differences
        return xp.sin(h).sum() + xp.sin(big[:9]).sum() + xp.sin(big[-20:]).sum()

    return run


MODES = {
    "plain": lambda f, big, h: f(big, h),
    "grad": lambda f, big, h: eager.grad(f, (0, 1))(big, h),
    "grad of the state": lambda f, big, h: eager.grad(f, 1)(big, h),
    "grad of an older tensor": lambda f, big, h: eager.grad(lambda h: f(Itself(big), h))(h),
    "jvp": lambda f, big, h: eager.jvp(f, (big, h), (big, h)),
    "jvp of the state": lambda f, big, h: eager.jvp(lambda h: f(big, h), (h,), (h,)),
}


class Itself:
    """Keeps ``loop`` from making a tensor of its own."""

    def __init__(self, tensor):
        self.copy = lambda: tensor


def allocated(f, *args):
    before = storage.usage()[1]
    f(*args)
    return storage.usage()[1] - before


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("step", STEPS)
def test_more_steps_copy_no_more_arrays(step, mode):
    few, many = (
        allocated(MODES[mode], loop(Eager, step, count), eager.array(START), eager.array(WEIGHTS)) for count in (4, 14)
    )
    assert many - few < NBYTES / 2


@pytest.mark.parametrize("step", STEPS)
def test_values_and_derivatives_are_those_of_a_loop(step):
    f, expected = loop(Eager, step, 9), loop(Loops, step, 9)
    big, h = eager.array(START), eager.array(WEIGHTS)
    along = [np.random.default_rng(1).normal(size=x.shape) for x in (START, WEIGHTS)]
    nearby = [[START + e * along[0], WEIGHTS + e * along[1]] for e in (1e-6, -1e-6)]
    slope = (expected(*nearby[0]) - expected(*nearby[1])) / 2e-6
    value, grads = eager.value_and_grad(f, (0, 1))(big, h)
    assert_allclose([value.item(), f(big, h).item()], expected(START, WEIGHTS), rtol=1e-11)
    assert_allclose(sum((g.numpy() * v).sum() for g, v in zip(grads, along, strict=True)), slope, rtol=1e-5)
    assert_allclose(eager.jvp(f, (big, h), along)[1].item(), slope, rtol=1e-5)
    assert_allclose(eager.grad(f, 1)(big, h), grads[1], rtol=1e-9)
    assert_array_equal(big, START)

    change = [eager.grad(f, 1)(eager.array(a), eager.array(b)).numpy() for a, b in nearby]
    curvature = (change[0] - change[1]) / 2e-6
    assert_allclose(eager.jvp(eager.grad(f, 1), (big, h), along)[1], curvature, rtol=1e-4, atol=1e-4)

    def directional(big, h):
        return sum((g * v).sum() for g, v in zip(eager.grad(f, (0, 1))(big, h), along, strict=True))

    assert_allclose(eager.grad(directional, 1)(big, h), curvature, rtol=1e-4, atol=1e-4)
    both = eager.vmap(eager.grad(lambda h: f(big * (h[0] / h[0]), h)))(eager.stack([h, h]))
    assert_allclose(both[1], grads[1], rtol=1e-8, atol=1e-8)
    older = eager.array(START)
    assert_allclose(MODES["grad of an older tensor"](f, older, h), grads[1], rtol=1e-9)
    written = START.copy()
    expected(Itself(written), WEIGHTS)
    assert_allclose(older, written, rtol=1e-10)


@pytest.mark.parametrize("mode", MODES)
def test_a_write_to_each_of_many_examples_costs_those_elements(mode):
    def step(xp, big, h, t):
        def f(row):
            row[t] = h[t]
            return 0.0

        xp.vmap(f)(big)
        return big, h

    few, many = (
        allocated(MODES[mode], loop(Eager, step, n), eager.array(START), eager.array(WEIGHTS)) for n in (4, 14)
    )
    assert (many - few) / 10 < 5 * ROWS * 8


def kept_by_tape(f, *args):
    before = storage.usage()[0]
    found = eager.vjp(f, *args)
    return storage.usage()[0] - before, found


@pytest.mark.parametrize("rows", [slice(0, 500), np.arange(500)])
def test_checkpoint_keeps_no_more_of_its_reads_than_the_array(rows):
    def f(big):
        return sum(eager.checkpoint(lambda k: eager.sin(big[rows] * k).sum())(k) for k in range(60))

    kept, (_, pullback) = kept_by_tape(f, eager.array(START))
    assert kept < 1.3 * NBYTES
    assert_allclose(pullback(1.0)[0][:500], sum(k * np.cos(START[:500] * k) for k in range(60)), atol=1e-9)


def test_reads_past_that_bound_still_go_back_at_their_own_cost():
    def f(big, count):
        return sum(eager.checkpoint(lambda: big[np.arange(500)].sum())() for _ in range(count))

    few, many = (allocated(eager.grad(f), eager.array(START), count) for count in (20, 40))
    assert (many - few) / 20 < NBYTES / 2


def test_checkpoint_keeps_no_large_intermediate_value_for_the_sake_of_a_small_write():
    def layers(log, x):
        for k in range(40):
            x = eager.sin(x + log[k, 0])
            log[k + 1, 0] = x[0, 0]
        return x.sum()

    x, log = eager.array(START), eager.array(START[:200])
    kept, (_, pullback) = kept_by_tape(lambda log, x: eager.checkpoint(layers)(log * 2, x), log, x)
    assert kept < NBYTES / 2
    assert_allclose(pullback(1.0)[0], eager.grad(lambda log: layers(log * 2, x))(log), rtol=1e-9)


def test_checkpoint_keeps_no_copy_that_it_can_make_again():
    def step(big, k):
        own = big.copy()
        own[k] = 0
        return eager.sin(own).sum()

    kept, _ = kept_by_tape(lambda big: sum(eager.checkpoint(step)(big, k) for k in range(8)), eager.array(START))
    assert kept < NBYTES / 2


def scribble(line):
    line[3] = 7.0
    line[np.array([3, 4, 4])] += 1.0
    return 0.0


SCRIBBLED = START.copy()
SCRIBBLED[3], SCRIBBLED[4] = 8.0, START[4] + 1


def test_vmap_hands_over_the_writes_of_a_function_that_raises():
    def f(line):
        scribble(line)
        line[np.array([0, ROWS])] = 0.0

    big = eager.array(START)
    with pytest.raises(IndexError, match="out of bounds"):
        eager.vmap(f, 1)(big)
    assert_array_equal(big, SCRIBBLED)


def test_vmap_reports_a_bad_write_in_terms_of_one_example():
    def f(line):
        line[:3] = eager.ones(4)

    with pytest.raises(ValueError, match=r"shape \(4,\) into \(3,\)"):
        eager.vmap(f, 1)(eager.array(START))


def test_vmap_leaves_alone_whatever_holds_the_old_value():
    big, copies = eager.array(START), []
    copies.append(big.copy())
    eager.vmap(scribble, 1)(big)
    assert_array_equal(copies[0], START)
    assert_array_equal(big, SCRIBBLED)

    def f(line):
        line[0] = 2.0
        before = line.copy()
        scribble(line)
        return before[3]

    assert_array_equal(eager.vmap(f, 1)(eager.array(START)), START[3])

    def loss(x):
        x = x * 1
        squares = (x * x).sum()
        eager.vmap(scribble, 1)(x)
        return squares

    assert_allclose(eager.grad(loss)(eager.array(START)), 2 * START)


@pytest.mark.parametrize("second", [lambda big: big[0, 0] + 1, lambda big: big.__setitem__(0, 1.0)])
@pytest.mark.parametrize("older", [False, True])
def test_a_second_route_after_a_write_raises_and_undoes_it(second, older):
    outside = eager.array(START)

    def loss(x):
        big = outside if older else x * 1
        big[:9] = x[:9]
        with pytest.raises(ValueError, match="another way"):
            eager.vmap(lambda line: (scribble(line), second(big)), 1)(big)
        assert_array_equal(big.numpy(), START)
        return (big[:9] ** 2).sum()

    assert_allclose(eager.grad(loss)(eager.array(START))[:9], 2 * START[:9])


def test_a_second_route_before_a_write_raises():
    big = eager.array(START)
    with pytest.raises(ValueError, match="another way"):
        eager.vmap(lambda line: big[0, 0] + scribble(line), 1)(big)
    with pytest.raises(ValueError, match="another way"):
        eager.vmap(lambda line, other: scribble(line), 1)(big, big)
    assert_array_equal(big, START)
    with pytest.raises(ValueError, match="another way"):
        eager.vmap(lambda line: (big.__setitem__(0, 1.0), line[0]), 1)(big)


def test_a_mapped_value_cannot_reach_an_unmapped_tensor_through_an_inner_vmap():
    big = eager.array(START)

    def outer(x):
        def inner(line):
            scribble(line)
            line[0] = x
            return 0.0

        return eager.vmap(inner, 1)(big)

    with pytest.raises(ValueError, match="not mapped"):
        eager.vmap(outer)(eager.ones(2))
    assert_array_equal(big, START)


def test_a_stand_in_that_escapes_neither_works_nor_holds_the_array():
    big, escaped = eager.array(START), []
    eager.vmap(lambda line: (escaped.append(line), scribble(line))[1], 1)(big)
    assert allocated(big.__setitem__, 0, 1.0) < NBYTES / 2
    for use in (lambda line: line[0], lambda line: line + 1, scribble):
        with pytest.raises(RuntimeError, match="has finished"):
            use(escaped[0])


def in_thread(f):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f).result()


def test_another_thread_sees_no_write_before_vmap_returns():
    big, seen = eager.array(START), []

    def f(line):
        scribble(line)
        seen.append(in_thread(big.numpy))
        in_thread(lambda: big[:, 20:].__setitem__(0, 5.0))
        line[9] = line[3]
        return 0.0

    eager.vmap(f, 1)(big[:, :20])
    assert_array_equal(seen[0][1:], START[1:])
    expected = START.copy()
    expected[:, :20] = SCRIBBLED[:, :20]
    expected[0, 20:], expected[9, :20] = 5.0, 8.0
    assert_array_equal(big, expected)


def test_threads_that_map_parts_of_one_tensor_lose_no_write_and_show_no_half():
    big, done = eager.zeros((ROWS, 8)), threading.Event()

    def count(line):
        line[0] += 1
        line[1] += 1
        return 0.0

    def work(k):
        for _ in range(300):
            eager.vmap(count, 1)(big[:, 2 * k : 2 * k + 2])

    def watch():
        while not done.wait(0.0002):
            now = big[:2].copy()
            assert now[0].tolist() == now[1].tolist()

    with ThreadPoolExecutor(5) as pool:
        watching = pool.submit(watch)
        try:
            list(pool.map(work, range(4)))
        finally:
            done.set()
        watching.result()
    assert big[:3].tolist() == [[300] * 8, [300] * 8, [0] * 8]


def whole_write(line):
    line *= 2


def long_loop(line):
    for k in range(ROWS - 1):
        line[k + 1] += line[k] / 2


def inner_grad(line):
    def f(x):
        line[5] = x * line[3]
        return line[5]

    line[6] = eager.grad(f)(2.0)


def inner_vmap(line):
    eager.vmap(scribble)(line.reshape(2, -1))


@pytest.mark.parametrize(
    "then", [whole_write, long_loop, inner_grad, inner_vmap, eager.jit(scribble), eager.fuse(scribble)]
)
def test_small_writes_mix_with_any_other_use(then):
    def f(line):
        scribble(line)
        then(line)
        line[1] = line.sum()
        return line[:9]

    big, expected = eager.array(START[:, :4]), eager.array(START[:, :4])
    found = eager.vmap(f, 1)(big[:, :3])
    assert_allclose(found, eager.stack([f(expected[:, k]) for k in range(3)]), rtol=1e-12)
    assert_allclose(big, expected, rtol=1e-12)


@pytest.fixture
def every_size():
    """Small tensors take the routes of large ones."""
    sizes = bypass_from(0), lease_from(0)
    yield
    bypass_from(sizes[0])
    lease_from(sizes[1])


@pytest.mark.usefixtures("every_size")
def test_random_programs_agree_on_these_routes():
    tally = Tally()
    for seed in range(150):
        tally.run(generate(seed, Recipe()))
    assert not tally.failures and tally.is_convincing(150)


def random_key(rng, shape):
    """A function that gives a key for the example's own index."""
    kinds, at = rng.choice(["int", "slice", "reversed", "own", "array"], 2), rng.integers(1, min(shape) - 2, 2).tolist()

    def part(kind, k, own):
        parts = {"int": k, "slice": slice(k, k + 2), "reversed": slice(k + 2, k - 1, -2), "array": np.array([k, -1])}
        return own if kind == "own" else parts[kind]

    return lambda own: tuple(part(kind, k, own) for kind, k in zip(kinds, at, strict=True))


@pytest.mark.usefixtures("every_size")
@pytest.mark.parametrize("seed", range(60))
def test_any_key_of_any_view_reaches_the_elements_that_it_does_in_numpy(seed):
    rng = np.random.default_rng(seed)
    start, order, axis = rng.uniform(size=(12, 13, 14)), rng.permutation(3).tolist(), int(rng.integers(3))
    cut = tuple(
        [slice(None), slice(None, None, -1), slice(1, None, 2), slice(2, 10)][k] for k in rng.integers(4, size=3)
    )
    shape = list(start.transpose(order)[cut].shape)
    owns = rng.integers(4, size=shape.pop(axis))
    moves = [(random_key(rng, shape), random_key(rng, shape), rng.integers(4)) for _ in range(6)]

    def run(xp, big):
        def f(block, own):
            total = 0.0
            for source, target, how in moves:
                total = xp.sin(total + block[source(own)].mean())
                if how == 0:
                    block[target(own)] = total
                elif how == 1:
                    block[target(own)] += total
                elif how == 2:
                    block.T[target(own)] *= total
            return total

        def step():
            return xp.vmap(f, (axis, 0))(big.transpose(order)[cut], xp.index(owns)).sum()

        big = big.copy()
        return step() + xp.checkpoint(step)() + xp.checkpoint(step)() + xp.sin(big * start).sum()

    along = rng.normal(size=start.shape)
    slope = (run(Loops, start + 1e-6 * along) - run(Loops, start - 1e-6 * along)) / 2e-6
    value, gradient = eager.value_and_grad(lambda big: run(Eager, big))(eager.array(start))
    assert_allclose([value.item(), run(Eager, eager.array(start)).item()], run(Loops, start), rtol=1e-12)
    assert_allclose((gradient.numpy() * along).sum(), slope, rtol=1e-5, atol=1e-5)
