"""Python's own branches, loops and jumps on hidden data give what a loop over the examples gives."""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy
import pytest
from capturing import assert_alike, by_batch, by_loop, cases, check_slopes, check_values

import eager
import eager.numpy as np
from eager import grad, jit, nn, vmap

NUMBERS = numpy.array([-1.7, -0.4, 0.3, 0.9, 2.6])
VECTORS = numpy.random.default_rng(0).normal(size=(5, 4))
COUNTS = numpy.array([0, 3, 1, 6, 2])

OF_NUMBERS, OF_VECTORS, OF_COUNTS = [], [], []
of_numbers, of_vectors, of_counts = map(cases, (OF_NUMBERS, OF_VECTORS, OF_COUNTS))


@of_numbers
def chain_of_branches(a):
    if a < -1:
        y = -a
    elif a < 0.5:
        y = a * a
    else:
        y = np.log(a)
    return y


@of_numbers
def short_circuits(a):
    y = np.sqrt(a) if a > 0 and np.log(a) < 0 else a
    return y * 2 if not (a < -1 or -0.5 < a < 0.5) else y


@of_numbers
def operands_of_and_and_or(a):
    return ((a > 0) * a or 7 * a) + (a and a * a)


@of_numbers
def built_in_extremes(a):
    return max(a, 0.5) + min([a * a, 1.0, -a]) + max((a, -2 * a, 0.1), key=abs)


@of_numbers
def conversions(a):
    return a * (int(a * 3) + round(a * 2) + math.floor(a) + bool(a > 0)) + float(a) ** 2 + abs(a)


@of_numbers
def functions_of_math(a):
    y = math.sin(a) + math.exp(a) + math.hypot(a, 2) + math.atan2(a, 0.3) + math.erf(a)
    return y + math.sqrt(a) * math.log(a, 3) if a > 0 and math.isfinite(a) else y


@of_numbers
def early_returns(a):
    if a < -1:
        return 0.0
    for k in range(1, 4):
        if k * a > 1:
            return a / k
    return a * a


@of_numbers
def while_with_a_python_start(a):
    x = 1.0
    while abs(x * x - abs(a)) > 1e-13:
        x = 0.5 * (x + abs(a) / x)
    return x


@of_numbers
def endless_loop_with_a_break(a):
    y = abs(a)
    while True:
        y = y * 1.7
        if y > 5:
            break
    return y


@of_numbers
def break_in_an_inner_else(a):
    y = a
    for i in range(4):
        for j in range(3):
            if y * j > 1 + i:
                break
            if y < -1:
                continue
            y = y + 0.3 * a * a
        else:
            y = 2 * y
            break
        y = y - 0.1
    return y


@of_numbers
def else_of_a_while(a):
    y = a
    while y < 2:
        y = y + 0.7
        if -0.5 < y < 0.5:
            break
    else:
        y = y * y
    return y


@of_numbers
def counting_without_end(a):
    term = total = 1.0
    for k in itertools.count(1):
        term = term * a / k
        total += term
        if abs(term) < 1e-15:
            return total


@of_numbers
def name_that_one_branch_sets(a):
    if a > 0:
        y = a * a
    if a > 0.5:
        return y
    return a


@of_numbers
def unlike_shapes_that_no_one_reads(a):
    if a > 0:
        scratch = np.ones(3) * a
        y = scratch.sum()
    else:
        scratch = np.ones((2, 2)) * a
        y = scratch.prod()
    return y


@of_numbers
def best_so_far_from_none(a):
    best = None
    for k in range(4):
        y = np.sin(a * k + 0.2)
        if best is None or y > best:
            best = y
    return best


@of_numbers
def containers_made_in_branches(a):
    if a > 0:
        pair, named = (a, [a * a, 2.0]), {"y": np.sin(a)}
    else:
        pair, named = (-a, [3.0, a]), {"y": 1.0}
    return pair[0] * pair[1][0] + pair[1][1] * named["y"]


@of_numbers
def closures_and_walruses(a):
    scale = 2.0

    def scaled(y):
        return y * scale if y > 0 else y

    if (y := a + 0.2) > 0:
        scale = y
    return scaled(a) + (lambda z: z if z > 0.6 else -z)(y)


@of_numbers
def comprehensions(a):
    return sum([a * k if a * k > 1 else a for k in range(4)]) + sum(max(a, k / 2) for k in range(3))


@of_numbers
def membership(a):
    return a * a if int(a) in (-1, 2) else a


@of_vectors
def any_and_all(x):
    if any(e > 1 for e in x):
        return x.sum()
    return (x * x).sum() if all(x < 0.2) else x[0]


@of_vectors
def iterating_arrays(x):
    y = 0.0
    for i, (one, other) in enumerate(zip(x, reversed(x), strict=True)):
        if one > other:
            y += i * one
    return y


@of_vectors
def writes_and_views(x):
    y = x * 1.0
    tail = y[1:]
    if y[0] > 0:
        tail *= y[0]
    else:
        tail[::2] = np.sin(y[0])
    return y @ y


@of_vectors
def write_to_the_chosen_array(x):
    a, b = x * 2, x * x
    c = a if x[0] > 0 else b
    c[1] += x[2] ** 2
    return a.sum() + 3 * b.sum()


@of_vectors
def swapped_buffers(x):
    u, v = x * 1.0, np.zeros(4)
    first = u
    while abs(u).sum() > 0.7:
        v[:] = 0.6 * u[::-1]
        u, v = v, u
    return first @ np.arange(4.0) + u.sum()


@of_vectors
def rebound_in_a_loop(x):
    while x @ x < 9:
        x = 1.5 * x + 0.1
    return x.sum()


@of_vectors
def table_of_numpys(x):
    table = numpy.array([3.0, 1.0, 4.0, 1.5])
    return x.max() * table[x.argmax()] * [2.0, 5.0][int(x[0] > 0)]


@of_vectors
def swapped_indices(x):
    order = np.arange(4)
    for i in range(3):
        if x[order[i]] > x[order[i + 1]]:
            order[i], order[i + 1] = order[i + 1], order[i]
    return x[order] @ np.arange(4.0)


class Spring:
    def __init__(self, stiffness):
        self.__stiffness = stiffness

    @property
    def strength(self):
        return self.__stiffness if self.__stiffness > 0 else 1.0

    def force(self, y):
        return -self.strength * y if y > 0 else 0.1 * y

    def __call__(self, y):
        return self.force(y) if y < 2 else y


class Stiff(Spring):
    def force(self, y):
        return super().force(y) * (3 if y > 0.5 else 1)


@dataclasses.dataclass
class State:
    y: object
    steps: int = 0


class Pair(NamedTuple):
    low: object
    high: object


@of_numbers
def methods_and_properties(a):
    return Stiff(a)(a * 0.9) if a > -1 else functools.partial(Spring(2.0).force, -a)()


@of_numbers
def records_in_a_loop(a):
    state, pair = State(a), Pair(a, 3.0)
    while state.y < 3:
        state = State(state.y + 0.8 + 0.1 * a, state.steps + 1)
        pair = Pair(pair.high * a, pair.low)
    return state.y * state.steps + pair.low


@of_counts
def hidden_range(n):
    total = 0
    for k in range(n, 0, -2):
        total += k * k
    return total


@of_counts
def collatz(n):
    n, steps = n + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@of_counts
def bools_add_as_ints(n):
    one, other = False, True
    if n > 1:
        one = True
    return one + other + (not n)


@of_counts
def numbers_stay_weak(n):
    scale = 0.5 if n > 1 else 2.0
    return np.ones(2, np.float32) * scale


@of_counts
def index_that_only_some_reach(n):
    table = np.arange(3.0)
    return table[n] if n < len(table) else -1.0


def name_of(f):
    return f.__name__


@pytest.mark.parametrize(
    ("f", "data"),
    [
        pytest.param(f, data, id=f.__name__)
        for table, data in [(OF_NUMBERS, NUMBERS), (OF_VECTORS, VECTORS), (OF_COUNTS, COUNTS)]
        for f in table
    ],
)
def test_values_and_slopes_are_those_of_a_loop(f, data):
    check_values(f, data)
    if data is not COUNTS:
        check_slopes(f, data)


def test_a_branch_writes_its_argument():
    def clip_first(x):
        if x[0] > 0:
            x[0] = 0
        return x.sum()

    check_values(clip_first, VECTORS)


def test_at_a_tie_max_gives_the_first_all_of_the_slope():
    slopes = grad(lambda a, b: max(a, b) + 10 * min(b, a), (0, 1))
    assert [x.tolist() for x in vmap(slopes)(eager.ones(2), eager.ones(2))] == [[1, 1], [10, 10]]
    assert slopes(1.0, 1.0) == (1, 10)


def test_second_derivatives_and_forward_mode_pass_through():
    a = eager.array([0.5, 2.0, 9.0])
    root = while_with_a_python_start
    assert_alike([jit(vmap(grad(grad(root))), strict=True)(a)], [-0.25 * numpy.asarray(a) ** -1.5], 1e-9)
    assert_alike([vmap(lambda y: eager.jvp(root, (y,), (1.0,))[1])(a)], [0.5 * numpy.asarray(a) ** -0.5], 1e-9)


def test_cells_and_their_children_are_converted():
    class Gate(nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight = eager.Parameter(eager.array([2.0, 3.0, 4.0, 5.0]))

        def construct(self, x):
            return x * self.weight if x.sum() > 0 else -x

    net = nn.SequentialCell([Gate(), Gate()])
    expected = by_loop(net, VECTORS, convert=eager.array)
    assert_alike(by_batch(vmap(net, strict=True), VECTORS), expected)
    assert_alike(by_loop(jit(net, strict=True), VECTORS, convert=eager.array), expected)


def checked(a):
    assert a > -1, "too low"
    if a > 2:
        raise ValueError(f"{a} is too high")
    if a > 0:
        y = a
    return y if a > -0.2 else math.sqrt(a + 0.5) + np.zeros(2)[int(-10 * a)]


@pytest.mark.parametrize("transform", [vmap, lambda f, strict: jit(vmap(f), strict=strict)])
@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (-3.0, AssertionError, "too low"),
        (2.5, ValueError, "2.5 is too high"),
        (-0.1, UnboundLocalError, "'y'"),
        (-0.7, ValueError, "math domain"),
        (-0.3, IndexError, "out of bounds"),
    ],
)
def test_an_error_is_raised_only_if_an_example_gets_there(transform, bad, error, words):
    mapped = transform(checked, strict=True)
    assert mapped(eager.array([0.5, 1.5])).tolist() == [0.5, 1.5]
    with pytest.raises(error, match=words):
        mapped(eager.array([0.5, bad]))


def test_an_int_that_leaves_int64_does_not_wrap():
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product / 1.0

    assert vmap(factorial, strict=True)(eager.array([3, 20])).tolist() == [6, math.factorial(20)]
    with pytest.raises(OverflowError):
        vmap(factorial, strict=True)(eager.array([3, 25]))
    with pytest.warns(eager.EagerWarning, match="one example at a time"):
        assert vmap(factorial)(eager.array([3, 25])).tolist() == [6, float(math.factorial(25))]


def first_below(limit, generator):
    tries = 1
    while (u := generator.random()) > limit:
        tries += 1
    return u, tries


def test_a_loop_under_jit_draws_what_python_draws():
    plain, recorded = eager.random.default_rng(3), eager.random.default_rng(3)
    jitted = jit(lambda limit: first_below(limit, recorded), strict=True)
    for limit in (0.3, 0.05, 0.5):
        assert [x.item() for x in map(eager.array, first_below(limit, plain))] == [x.item() for x in jitted(limit)]


@pytest.mark.parametrize("randomness", ["different", "same"])
def test_examples_draw_in_loops_of_their_own(randomness):
    generator = eager.random.default_rng(5)
    mapped = vmap(lambda limit: first_below(limit, generator), randomness=randomness, strict=True)
    u, tries = map(numpy.asarray, mapped(eager.full(4000, 0.25)))
    assert (u <= 0.25).all()
    if randomness == "same":
        assert len(set(u)) == 1
    else:
        assert len(set(u)) == 4000 and abs(tries.mean() - 4) < 0.25 and abs(u.mean() - 0.125) < 0.01
