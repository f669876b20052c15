"""Corners of Python's own semantics. Each function agrees with a plain loop, whether it is captured or falls back."""

import contextlib
import heapq
import itertools
import math
import operator
import warnings

import numpy
import pytest
from capturing import assert_alike, by_batch, by_loop, check_slopes, check_values

import eager
import eager.numpy as np
from eager import EagerWarning, grad, jit, vmap

CAPTURED, EITHER = [], []
SIGNS = [4.0, -1.0, 9.0]
ROWS = [[1.0, 2.0, 3.0, 0.5], [1.0, -2.0, 0.25, 4.0], [-3.0, 1.0, 1.0, 2.0]]


def case(table, *batches):
    return lambda f: table.append(pytest.param(f, batches, id=f.__name__))


@case(CAPTURED, ROWS, [1, 3, 0])
def size_of_a_slice(v, i):
    return v[:i].sum() / v[:i].size if v[:i].size else -1.0


@case(CAPTURED, ROWS)
def bools_add_as_ints(v):
    x = float(v[0])
    return bool(v[0] > 0) + bool(v[1] > 0), math.isfinite(v[0]) + (not v[1]), (x > 0) - (x < 0)


@case(CAPTURED, ROWS)
def until_close(v):
    x = np.ones(4)
    for _ in range(100):
        old, x = x, (x + abs(v) / x) / 2
        if np.allclose(x, old, rtol=1e-13) or np.array_equal(x, v):
            break
    return x.sum()


@case(CAPTURED, ROWS, [1, 3, 0])
def sums_of_generators(v, n):
    return sum(v[k] for k in range(n)) + sum(x * i for i, x in enumerate(v) if x > 0 if i) + sum(k for k in (1, 2))


@case(CAPTURED, ROWS)
def best_with_its_place(v):
    best, place = max((abs(v[i]), i) for i in range(4))
    return best, place, (v[0], 1) < (v[1], 0)


@case(CAPTURED, ROWS, [1, 3, 0])
def extremes_of_a_slice(v, i):
    return max(v[: i + 1]) - min(v[i:]) + math.dist(v[:2], v[2:])


@case(CAPTURED, ROWS)
def first_pair(v):
    for i, j in itertools.product(range(4), repeat=2):
        if v[i] * v[j] < 0:
            return 4 * i + j
    return -1


@case(CAPTURED, [4.0, 1.0])
def handler_that_no_example_needs(x):
    try:
        return math.sqrt(x)
    except ValueError:
        return 0.0


@case(EITHER, SIGNS)
def handler_of_a_domain_error(x):
    try:
        return math.sqrt(x)
    except ValueError:
        return 0.0


@case(EITHER, SIGNS)
def handler_of_a_factorisation(x):
    try:
        return np.linalg.cholesky(x * np.eye(2))[0, 0]
    except np.linalg.LinAlgError:
        return -1.0


@case(EITHER, ROWS, [1, 7, 2])
def suppressed_index(v, i):
    found = -1.0
    with contextlib.suppress(IndexError):
        found = v[i]
    return found


@case(EITHER, SIGNS)
def python_floats_raise(x):
    n = 2.0 if x > 0 else 0.0
    try:
        return 1 / n
    except ZeroDivisionError:
        return abs(float(x) ** 0.5)


@case(EITHER, ROWS)
def ints_do_not_wrap_after_a_fallback(v):
    k = 1
    for x in v:
        if x > 0:
            k *= 10**9
    return float(k)


@case(EITHER, SIGNS)
def nor_after_an_effect(x):
    k = 10**9 if x > 0 else 1
    if x > 1:
        print(end="")
    return float(k * k * k)


@case(EITHER, ROWS)
def a_bool_of_either_kind(v):
    a = b = True
    if v[0] > 0:
        a = v[1] > 0
    return int(a + b)


@case(EITHER, numpy.array([2, 100], "int32"))
def an_int_of_either_kind(x):
    s = x if x > 50 else 1
    return float(s * (1 if x > 50 else 2**20) * 2**20)


@case(EITHER, [2, 100])
def a_long_int_of_either_kind(x):
    return float((x if x > 50 else 7) ** (2 if x > 50 else 30)) + abs(float(x - 3) ** 0.5)


@case(EITHER, numpy.array([-1, 2], "float32"))
def a_constant_that_float32_cannot_hold(x):
    t = x if x > 0 else 1.7e9
    return float((t + 1) - t)


@case(EITHER, SIGNS)
def an_int_that_a_float_cannot_hold(x):
    return float((0.5 if x > 0 else 2**53 + 1) % 2)


@case(EITHER, SIGNS)
def text_of_a_number(x):
    n = 1 if x > 0 else 22
    return {"k1": 10.0}.get(f"k{n}", -1.0) + len(str(int(x)))


@case(EITHER, SIGNS)
def pattern(x):
    match bool(x > 0):
        case True:
            return 1.0
        case False:
            return 2.0
    return 3.0


@case(EITHER, [2.675, 0.015, 1.115])
def decimal_rounding(x):
    return round(float(x), 2) + sum(x * round(i * 0.005, 2) for i in range(400))


@case(EITHER, SIGNS)
def effects_through_callbacks(x):
    log, pairs = [], iter([("a", 1)])
    if x > 0:
        list(map(log.append, [1, 2]))
    if x > 5:
        dict(pairs)
    return len(log), len(list(pairs))


@case(EITHER, SIGNS)
def writes_by_numpy(x):
    a, b = numpy.array([numpy.nan]), numpy.zeros(2)
    if x > 0:
        numpy.nan_to_num(a, copy=False)
    if x > 5:
        numpy.cumsum(numpy.ones(2), 0, None, b)
    return a, b


@case(EITHER, SIGNS)
def native_change_of_a_merged_list(x):
    a, b = [1.0], [2.0]
    c = a if x > 0 else b
    operator.setitem(a, 0, 5.0) if len(b) else heapq.heappush(a, 3.0)
    return c[0]


@case(EITHER, SIGNS)
def closure_from_a_branch(x):
    def scale(t):
        return lambda z: t * z

    return (scale(x * 2) if x > 0 else scale(x * 3))(x)


@case(EITHER, ROWS)
def a_trip_that_falls_back_after_an_inner_loop(v):
    log = []
    for i in (5, 6, 7):
        for j in (0, 1):
            if v[j] * i > 11:
                return -1.0
        if i > 5:
            log.append(i)
    return float(sum(log))


@case(EITHER, [-1.0, -2.0])
def endless_where_no_one_goes(x, step=0):
    n = 10
    if x > 0:
        while n > 0:
            n -= step
    return x


@pytest.mark.parametrize(("f", "batches"), CAPTURED)
def test_it_is_captured(f, batches):
    check_values(f, *batches)


@pytest.mark.parametrize(("f", "batches"), EITHER)
def test_it_gives_what_python_gives(f, batches):
    expected = by_loop(f, *batches)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EagerWarning)
        assert_alike(by_batch(vmap(f), *batches), expected)
        assert_alike(by_batch(jit(vmap(f)), *batches), expected)
        assert_alike(by_loop(jit(f), *batches, convert=eager.array), expected)


def test_a_sum_over_a_hidden_range_has_slopes():
    check_slopes(lambda v, n: sum(v[k] ** 2 for k in range(n)) + 0.0 * v[0], ROWS, [1, 3, 0])


@pytest.mark.filterwarnings("ignore::eager.EagerWarning")
@pytest.mark.parametrize("transform", [vmap, lambda f: jit(vmap(f))])
def test_a_message_has_the_number_of_the_example_that_raises(transform):
    def checked(x):
        settings = {"a": x}
        if x < 0:
            raise ValueError(f"bad {settings['a']:.2f}")
        return x

    with pytest.raises(ValueError, match=r"bad -1\.00"):
        transform(checked)(eager.array(SIGNS))


def test_grad_follows_math_whichever_way_an_argument_leads():
    slope = grad(lambda x, k: math.sin(x) if k > 0.5 else x * x)
    assert [slope(1.0, k) for k in (0.1, 0.1, 0.9)] == [2, 2, math.cos(1)]


def test_grad_follows_complex():
    assert grad(lambda x: abs(complex(x, 4.0)))(3.0) == pytest.approx(0.6)
    assert grad(lambda x: complex(x).real ** 2)(3.0) == 6


def test_a_function_with_a_custom_rule_keeps_it_in_a_branch_and_a_loop():
    @eager.custom_vjp
    def halved(x):
        return x / 2 if x > 0 else x

    halved.defvjp(lambda x: (halved(x), None), lambda _, g: (3 * g,))

    def f(x):
        while x > 1:
            x = halved(x)
        return halved(x) if x < 0 else x

    values, slopes = eager.jit(eager.vmap(eager.value_and_grad(f)), strict=True)(eager.array([4.0, 0.5, -1.0]))
    assert (values.tolist(), slopes.tolist()) == ([1, 0.5, -1], [9, 1, 3])


def test_the_effects_of_a_function_with_a_custom_rule_happen_once_for_each_call():
    calls = []
    noted = eager.custom_jvp(lambda x: calls.append(1) or x)
    with pytest.warns(eager.EagerWarning, match="appends"):
        eager.vmap(lambda x: noted(x) if x > 0 else -x)(eager.array([1.0, -1.0, 2.0]))
    assert len(calls) == 2
