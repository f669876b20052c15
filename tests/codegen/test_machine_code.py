"""Generated code gives the bits that the kernels give, and what NumPy gives up to the order of a sum."""

import generated_code
import numpy
import programs
import pytest
import python_programs
from capturing import cases
from generated_code import check_same, have_same_bits, with_code

import eager
import eager.numpy as np
from eager import grad, jit, vmap
from eager._core.functions import Function
from eager.backends.llvm import machine
from eager.primitives import activations, elementwise, helpers, special

DTYPES = "bool int8 uint8 int32 int64 uint64 float32 float64 complex64 complex128".split()
ROWS = list({x: 0 for each in (elementwise, helpers, activations) for x in vars(each).values() if type(x) is Function})
RNG = numpy.random.default_rng(0)


def specials(dtype):
    dtype = numpy.dtype(dtype)
    if dtype.kind == "c":
        return numpy.array([complex(a, b) for a in (0.0, -1.3, numpy.inf) for b in (-0.0, 0.7, 1e-3, numpy.nan)], dtype)
    if dtype.kind == "f":
        return numpy.array([0, -0.0, 1, -1, 0.5, 2.5, -7.3, 1e-40, 3e9, -1e30, numpy.inf, -numpy.inf, numpy.nan], dtype)
    ends = [] if dtype.kind == "b" else [numpy.iinfo(dtype).min, numpy.iinfo(dtype).max]
    return numpy.concatenate([numpy.array([0, 1, -1, 2, -7, 8, 31, 63, 64]).astype(dtype), numpy.array(ends, dtype)])


def accepted(rows, grids):
    for row in rows:
        try:
            found = row(*grids[row.primitive.arity])
        except (TypeError, ValueError):
            continue
        if found.dtype != "float16":
            yield row


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_each_elementwise_row_has_its_kernels_bits(dtype, in_a_loop):
    x = specials(dtype)
    grids = {n: [eager.array(each.ravel()) for each in numpy.meshgrid(*[x] * n)] for n in (1, 2, 3)}
    rows = list(accepted(ROWS, grids))

    def everything(grids):
        if not in_a_loop:
            return [row(*grids[row.primitive.arity]) for row in rows]
        return [
            eager.scan(lambda _, xs, row=row: (None, row(*xs)), None, grids[row.primitive.arity])[1] for row in rows
        ]

    with with_code(True) as loaded:
        found = jit(everything)(grids)
    assert loaded
    with with_code(False):
        expected = (jit(everything) if in_a_loop else everything)(grids)
    assert not [row.__name__ for row, x, y in zip(rows, found, expected, strict=True) if not have_same_bits(x, y)]


@pytest.mark.parametrize("source", DTYPES)
def test_each_cast_has_its_kernels_bits(source):
    x = eager.array(specials(source))
    targets = [each for each in DTYPES if "complex" in each or each == "bool" or "complex" not in source]
    with with_code(True):
        found = jit(lambda x: [(x * True).astype(each) for each in targets])(x)
    assert all(have_same_bits(y, (x * True).astype(each)) for y, each in zip(found, targets, strict=True))


SHAPES = [
    (0, 3),
    (1,),
    (7,),
    (45,),
    (8200,),
    (3, 5),
    (40, 3),
    (5, 70),
    (2, 9, 33),
    (9, 1, 16),
    (70, 8200),
    (2**19 + 9,),
]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_reductions_along_any_axes(shape, dtype):
    x = (RNG.standard_normal(shape) * 100).astype(dtype)
    axes = [None, 0, -1, (0, -1)][: 1 + 2 * (len(shape) > 1) + (len(shape) > 2)]

    def reductions(x):
        sums = [each.sum(axis, keepdims=axis == 0) for axis in axes for each in (x + 1, (x * 2).T, np.sin(x))]
        return sums + [f(x - 1, axis) for axis in axes[: x.size] for f in (np.max, np.min, np.all)]

    for found, expected in zip(check_same(reductions, x), reductions(x), strict=False):
        numpy.testing.assert_allclose(found, expected, 1e-4, 1e-7 * x.size * 100 + 1e-3, strict=True)


PROGRAMS = []
program = cases(PROGRAMS)


@program
def overlapping_writes(a, v):
    for _ in range(300):
        a[1:] = 0.5 * a[:-1] + 0.1
        a[:, 1:] += 0.1 * a[:, :-1]
        a[...] = a.T * 0.9
        a[::2, 3] = a[3, ::2]
        v[::-1] = v * 0.5 + a[2]
    return a.sum()


@program
def reads_that_outlive_a_write(a, v):
    total = np.zeros_like(v)
    for i in range(300):
        before, scaled = a[i % 40].copy(), a[(i + 1) % 40] * 2
        a[i % 40] = a[(i * 7) % 40] * 0.5
        a[(i + 1) % 40] = v
        total += before * scaled
    return total


@program
def three_buffers_in_turn(a, v):
    old, now, new = v * 1, v * 2, v * 0
    for _ in range(301):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + 0.1 * (now[2:] - 2 * now[1:-1] + now[:-2])
        old, now, new = now, new, old
    return old, now


@program
def triangles(a, v):
    a += 40 * np.eye(40)
    for i in range(40):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, 40):
            a[i, j] -= a[i, :i] @ a[:i, j] - 0.01 * a[j + 1 :, i].sum()
        v[:i] += 0.1 * np.flip(v[:i])
        v[i:] -= 0.01 * np.tanh(a[i, i:]).max()
    return v.sum()


@program
def tables_and_repeated_indices(a, v):
    places = (abs(a[:9]) * 9).astype(int) % 40 - 20
    for i in range(300):
        np.add.at(v, places[i % 9], 0.01 * a[i % 40])
        a[places[i % 9, :5]] = 0.5 * a[places[i % 9, 5:10], ::-1]
        v[places[0]] *= 0.5
    return a[places, places[::-1]]


@program
def stencils_in_three_dimensions(a, v):
    u, w = a.reshape(10, 8, 20) * 1, np.zeros((10, 8, 20))
    for _ in range(260):
        w[1:-1, 1:-1, 1:-1] = 0.3 * (u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] * u[1:-1, 1:-1, 2:]) + v[:18]
        u[1:] *= 0.5
        u[:, 1:, :-1] -= 0.1 * w[:, :-1, 1:]
        u[:-1, :, 2:] += np.sin(w[1:, :, :-2]).astype("float32")
    return u


@program
def kernels_inside_a_loop(a, v):
    for _ in range(260):
        v = np.linalg.solve(a @ a.T + 40 * np.eye(40), np.sort(v).cumsum()) + a[v.argmax()]
        v = np.concatenate([v[20:], np.stack([v[:10], v[10:20]], 1).ravel()]) / np.linalg.norm(a * v)
        a[0] = (a.T * 0.1) @ v + v[:3] @ a[:3]
    return v


@program
def complex_numbers(a, v):
    z, count = a + 1j * v, 0
    for i in range(300):
        z = z * z / (1 + abs(z) ** 2) + np.conj(z[i % 40]) * 0.5j
        count += z[0, 0].imag > 0
    return z, count


@program
def many_operands(a, v):
    rows = [np.sort(row) for row in a]
    for i in range(260):
        v = np.tanh(v + sum(row[i % 40] for row in rows))
    return v


@program
def a_constant_beside_a_carry(a, v):
    both = np.stack([v, v * 2])
    total, step = both[0].copy(), both[1].copy()
    for i in range(300):
        own = step.copy()
        own[i % 40] += 1
        total += own
    return total


@program
def a_hidden_length_and_then_a_flip(a, v):
    for i in range(300):
        v[: i % 40] += 1
        v[::-1] = v


@program
def a_kernel_that_writes(a, v):
    flags = v > 0
    for _ in range(301):
        new = np.zeros(40, bool)
        np.add.at(new, np.arange(40)[::-1], flags)
        flags = new
    return flags


@program
def halves_as_exponents(a, v):
    for _ in range(300):
        v = np.where(v > 0.9, -np.inf, abs(v) + 1) ** (a[0] * 0 + 0.5)
        v = np.where(np.isinf(v), 0.3, v - 0.2)
    return v[:33] ** (a[1, :33] * 0 + 0.5)


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("order", "CF")
def test_a_loop_gives_what_numpy_gives(f, order):
    a, v = numpy.array(RNG.uniform(-1, 1, (40, 40)), order=order), RNG.uniform(-1, 1, 40)
    given = a.copy(), v.copy()
    expected = eager._core.trees.leaves((f(*given), given))
    for x, y in zip(check_same(f, a, v), expected, strict=True):
        numpy.testing.assert_allclose(x, y, 1e-7, 1e-9)


@pytest.mark.parametrize("f", PROGRAMS[:7], ids=lambda f: f.__name__)
def test_its_gradient_is_the_tapes(f):
    def loss(a, v):
        return sum(np.sin(x).sum() for x in eager._core.trees.leaves(f(a * 1, v * 1)))

    a, v = RNG.uniform(-1, 1, (40, 40)), RNG.uniform(-1, 1, 40)
    for x, y in zip(check_same(grad(loss, (0, 1)), a, v), grad(loss, (0, 1))(a, v), strict=False):
        numpy.testing.assert_allclose(x, y, 1e-6, 1e-8)


@pytest.mark.parametrize("given", [eager.array, numpy.array])
def test_a_whole_write_goes_to_its_place_unless_the_call_fails(given):
    def step(p, q, x, j):
        p[...] = p[::-1] * 2 + x
        q[...] = x * x + x[j]

    with with_code(True):
        p, q, x, f = given(numpy.arange(50.0)), given(numpy.zeros(50)), eager.ones(50), jit(step)
        f(p, q, x, eager.array(3))
        with pytest.raises(IndexError):
            f(p, q, x * 3, eager.array(50))
    assert p.tolist() == list(range(99, 0, -2)) and q.tolist() == [2] * 50


def hailstones(n, table):
    steps, total = 0, 0.0
    while n != 1 and steps < 50:
        if n % 2:
            n, total = 3 * n + 1, total + table[n % 7] + 100 // (n - 1)
        else:
            n //= 2
        steps += 1
    return total * steps


def insertion_sort(x, _):
    x = x[:6] * 1.0
    for i in range(1, 6):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j] * 1, x[j - 1] * 1
            j -= 1
    return x[:3] @ x[3:]


def march(ray, centre):
    t = 0.0
    for _ in range(40):
        gap = np.sqrt(((t * ray[:3] - centre[:3]) ** 2).sum()) - 0.5
        if gap < 1e-3 or t > 9:
            break
        t += np.tanh(gap)
    return t


@pytest.mark.parametrize("count", [1, 37, 3000])
@pytest.mark.parametrize("f", [hailstones, insertion_sort, march], ids=lambda f: f.__name__)
def test_examples_take_their_own_ways(f, count):
    batch, shared = (
        numpy.arange(1, count + 1) if f is hailstones else RNG.uniform(-1, 1, (count, 7)),
        RNG.uniform(0, 1, 7),
    )
    found = check_same(vmap(f, (0, None)), batch, shared)[0]
    numpy.testing.assert_allclose(found[-40:], [f(x, shared) for x in batch[-40:]], 1e-12)
    check_same(grad(lambda shared, batch: (vmap(f, (0, None))(batch, shared) * shared[0]).sum()), shared, batch)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_an_elements_bits_do_not_depend_on_where_it_lies(dtype):
    """Generated code calls a row's loop on other stretches than the kernel does."""
    x = RNG.uniform(-3, 3, (3, 67)) + 1j * RNG.uniform(-3, 3, (3, 67))
    x = eager.array((x if "complex" in dtype else x.real).astype(dtype))
    apart, grids = eager.stack([x, x], -1)[..., 0], {n: list(x[:n]) for n in (1, 2, 3)}
    rows = [x for x in vars(special).values() if type(x) is Function and x is not special.hazard_tail]
    uneven = [
        row.primitive.name
        for row in accepted(ROWS + rows, grids)
        if not have_same_bits(whole := row(*x[: (n := row.primitive.arity)]), row(*apart[:n]))
        or not have_same_bits(whole, eager.concat([row(*x[:n, k : k + 1]) for k in range(67)]))
    ]
    assert not uneven


@pytest.mark.parametrize("length", [40, 64, 2 * 8192 + 45])
def test_a_sum_over_a_slice_reads_nothing_outside_it(length):
    def sums(x, bounds):
        low, high = bounds
        return (
            x[:, :high].sum(1),
            x[0, low:].sum(),
            x[:, low:].max(1),
            (x[:, 0] @ x[:, low:]).sum(),
            x[1, low:high].sum(),
        )

    for low, high in [(0, length), (1, 2), (31, 33), (length // 2, length - 1), (-3, length + 9), (length - 1, 0)]:
        x = RNG.uniform(-1, 1, (9, length))
        x[1, 1 : max(low, 1)] = x[2, high:] = numpy.nan
        for found, expected in zip(check_same(sums, x, numpy.array([low, high])), sums(x, (low, high)), strict=False):
            numpy.testing.assert_allclose(found, expected, 1e-9, 1e-12)


def test_what_a_mask_hides_stays_out_of_a_gradient():
    def loss(x, weights):
        total = 0.0
        for i in range(len(x)):
            total += (np.sqrt(x[:i]) * weights[:i]).sum() + np.where(x > 0.5, np.log(x - 0.5), x * 0.0)[i]
        return total

    x, weights = RNG.uniform(0, 1, (2, 300))
    x[-1], weights[-1], weights[7] = -1, numpy.nan, numpy.inf
    for found, expected in zip(
        check_same(grad(loss, (0, 1)), x, weights), grad(loss, (0, 1))(x, weights), strict=False
    ):
        numpy.testing.assert_allclose(found, expected, 1e-9, 1e-12)


@pytest.mark.parametrize("transform", [lambda f: f, lambda f: grad(f, 1)], ids=["value", "grad"])
@pytest.mark.parametrize("size", [3, 38])
@pytest.mark.parametrize(("axis", "stack"), [(None, ()), (0, (2,)), (0, ())], ids=["shared", "stacked", "own"])
def test_a_mapped_solve_has_the_same_bits_wherever_its_matrix_comes_from(axis, stack, size, transform):
    def settle(a, b):
        trips = 0
        while b.sum() * trips < 1 and trips < 3:
            b, trips = np.linalg.solve(a, b), trips + 1
        return (b * b).sum()

    rng = numpy.random.default_rng(size)
    a = eager.array(rng.normal(size=(4,) * (axis == 0) + (size, size)) + 9 * numpy.eye(size))
    b = eager.array(rng.normal(size=(4, *stack, size, 1)))
    verdict, found = generated_code.verdict_on(lambda: [jit(vmap(transform(settle), (axis, 0)))(a, b).numpy()])
    assert verdict in (["compiled"] if axis == 0 and not stack else generated_code.FINE)
    expected = [transform(settle)(a if axis is None else a[i], b[i]) for i in range(4)]
    numpy.testing.assert_allclose(found[0], expected, 1e-9, 1e-12)


@pytest.mark.parametrize("has_masks", [False, True])
def test_examples_take_their_own_ways_with_registers_for_masks_or_without(has_masks, monkeypatch):
    def steps(x):
        count = 0
        while x > 1:
            x = x / 3 if count % 2 or x > 50 else x - 1
            count += 1
        return count

    monkeypatch.setattr(machine, "has_masks", lambda: has_masks)
    for dtype in ("float32", "float64"):
        x = RNG.uniform(0, 500, 99).astype(dtype)
        assert check_same(vmap(steps), x)[0].tolist() == list(map(steps, x))


def test_the_number_of_threads_changes_nothing():
    x, before, found = eager.array(RNG.standard_normal((900, 1500))), eager.get_num_threads(), []
    f = jit(lambda x: [(x * x).sum(), np.exp(x).sum(0), (x + 1).sum(1), vmap(march)(x, x[::-1])])
    try:
        for count in (1, 2, 5):
            eager.set_num_threads(count)
            found.append(f(x))
    finally:
        eager.set_num_threads(before)
    assert all(have_same_bits(x, y) for each in found for x, y in zip(each, found[0], strict=True))


@pytest.mark.parametrize("first", [0, 15])
def test_random_programs_have_the_same_bits(first):
    verdicts = [
        generated_code.judged(python_programs.Writer(seed).program(), seed) for seed in range(first, first + 15)
    ]
    assert set(verdicts) <= set(generated_code.FINE) and "compiled" in verdicts


@pytest.mark.parametrize("first", [0, 7, 14])
def test_random_loops_over_arrays_give_numpys_numbers_and_the_tapes_slopes(first):
    verdicts = list(map(generated_code.KINDS["loops"], range(first, first + 7)))
    assert set(verdicts) <= set(generated_code.FINE) and verdicts.count("compiled") >= 4


@pytest.mark.parametrize("seed", [101970, 102581, 104090, 107385, 108140, 110249, 200618])
def test_random_programs_with_odd_layouts_or_complex_slopes_have_the_same_bits(seed):
    assert generated_code.judged_nest(seed) == "compiled"


def test_random_programs_with_transforms_inside_them_agree_with_numpy(full):
    with with_code(True) as loaded:
        programs.assert_programs_agree(programs.Recipe(), range(2000 if full else 80))
    assert loaded
