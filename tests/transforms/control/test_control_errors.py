"""A branch or a loop that cannot run says why, stops when asked to, and leaves the tensors as they were."""

import re
import signal
import sys
import threading
from collections import namedtuple
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from control import PYTHON
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager import cond, fori_loop, grad, jit, scan, switch, vmap, while_loop

pytestmark = pytest.mark.usefixtures("no_stack_is_left")

Pair = namedtuple("Pair", "position speed")


@dataclass
class State:
    h: object
    name: str = "state"


def mapped(f):
    """``f`` of one example, in a batch whose other example goes another way."""
    return lambda x: vmap(f)(eager.stack([x, -x]))


HIDERS = {"jit": jit, "vmap": mapped, "jit(vmap)": lambda f: jit(mapped(f))}
MODES = {"plain": lambda f: f, **HIDERS}
hiders = pytest.mark.parametrize("mode", HIDERS.values(), ids=HIDERS)
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def same(x):
    return x


def keep(_, carry):
    return carry


def echo(carry, x):
    return carry, x


BAD_CALLS = [
    (lambda x: cond(x[0] > 0, x, same, x), TypeError, "cond: if_true must be a function, not Tensor"),
    (lambda x: cond(x[0] > 0, same, None, x), TypeError, "cond: if_false must be a function, not NoneType"),
    (lambda x: cond(x > 0, same, same, x), ValueError, r"cond: pred must have one element, not shape \(3,\)"),
    (lambda x: cond(x[:0] > 0, same, same, x), ValueError, r"not shape \(0,\)"),
    (lambda x: cond(None, same, same, x), TypeError, "cond: pred must be a bool.*not NoneType"),
    (lambda x: cond([x[0] > 0], same, same, x), TypeError, "cond: pred must be a bool.*not list"),
    (lambda x: cond(x[0] > 0, same, same), TypeError, "missing 1 required positional argument"),
    (lambda x: switch(x[0], [same, same], x), TypeError, "switch: index must be one integer, not float64"),
    (lambda x: switch(x.astype(int), [same, same], x), TypeError, r"one integer, not int64 of shape \(3,\)"),
    (lambda x: switch(1.0, [same, same], x), TypeError, "switch: index must be an integer, not float"),
    (lambda x: switch(0, [], x), ValueError, "switch: there must be at least one branch"),
    (lambda x: switch(0, same, x), TypeError, "switch: branches must be a list or a tuple"),
    (lambda x: switch(0, {0: same}, x), TypeError, "switch: branches must be a list or a tuple.*not dict"),
    (lambda x: switch(0, [same, 2], x), TypeError, r"switch: branches\[1\] must be a function, not int"),
    (lambda x: while_loop(x[0] > 0, same, x), TypeError, "while_loop: condition must be a function"),
    (lambda x: while_loop(same, x, same), TypeError, "while_loop: body must be a function"),
    (lambda x: while_loop(lambda y: y > 0, same, x), ValueError, r"the condition's result must have one element"),
    (lambda x: while_loop(lambda y: None, same, x), TypeError, "the condition's result must be a bool"),
    (lambda x: fori_loop(0, 2.0, keep, x), TypeError, "fori_loop: upper must be an integer, not float"),
    (lambda x: fori_loop(x[0], 2, keep, x), TypeError, "fori_loop: lower must be one integer, not float64"),
    (lambda x: fori_loop(0, x.shape, keep, x), TypeError, "fori_loop: upper must be an integer"),
    (lambda x: fori_loop(0, 2, x, keep), TypeError, "fori_loop: body must be a function"),
    (lambda x: fori_loop(0, 2, same, x), TypeError, "takes 1 positional argument but 2 were given"),
    (lambda x: scan(x, 0, x), TypeError, "scan: f must be a function"),
    (lambda x: scan(echo, 0), ValueError, "scan: with no array in xs it needs a length"),
    (lambda x: scan(echo, 0, x[0]), ValueError, "scan: xs has a 0-d array"),
    (lambda x: scan(echo, 0, [1.0, 2.0]), TypeError, "scan: xs must hold tensors or ndarrays, not float"),
    (lambda x: scan(echo, 0, range(3)), TypeError, "scan: xs must hold tensors or ndarrays, not range"),
    (lambda x: scan(echo, 0, (x, x[1:])), ValueError, r"one length.*\[3, 2\]"),
    (lambda x: scan(echo, 0, x, length=4), ValueError, r"one length.*\[3, 4\]"),
    (lambda x: scan(echo, 0, length=-1), ValueError, r"not negative.*\[-1\]"),
    (lambda x: scan(echo, 0, length=2.0), TypeError, "scan: length must be an integer"),
    (lambda x: scan(lambda c, t: c + t, 0, x), TypeError, r"scan: the function must return \(carry, y\)"),
    (lambda x: scan(lambda c, t: (c, t, t), 0, x), TypeError, r"must return \(carry, y\)"),
    (lambda x: scan(lambda c, t: (c, "y"), 0, x), TypeError, "scan: y must hold arrays or numbers, not str"),
]


@modes
@pytest.mark.parametrize(("call", "error", "says"), BAD_CALLS)
def test_a_bad_argument_is_named(call, error, says, mode):
    with pytest.raises(error, match=says):
        mode(call)(eager.array([1.0, 2.0, 3.0]))


@hiders
def test_the_length_of_a_scan_cannot_be_hidden(mode):
    with pytest.raises(TypeError, match=r"cannot be hidden; use fori_loop"):
        mode(lambda n: scan(echo, 0, length=n))(eager.array(3))


@hiders
@pytest.mark.parametrize("use", [lambda i: [1.0, 2][i], lambda i: "ab"[i], lambda i: {0: 1}[i], range])
def test_a_hidden_counter_has_no_python_number(use, mode):
    with pytest.raises(TypeError, match=r"fori_loop: .*test_control_errors\.py.* needs a tensor's data"):
        mode(lambda n: fori_loop(0, n, lambda i, c: c + use(i), 0.0))(eager.array(2))


# A nest of a vector, another nest of it, and what the error says of the first leaf that differs.
MISMATCHES = {
    "shape": (same, lambda x: x[:2], r"", r"float64 of shape \(3,\)", r"float64 of shape \(2,\)"),
    "broadcast": (lambda x: x[:1], same, "", r"of shape \(1,\)", r"of shape \(3,\)"),
    "number": (lambda x: 0.0, same, "", r"a Python float of shape \(\)", r"float64 of shape \(3,\)"),
    "dtype": (lambda x: x.astype("f4"), same, "", r"float32 of shape \(3,\)", r"float64 of shape \(3,\)"),
    "kind": (lambda x: x.astype(int)[0], lambda x: 0.5, "", "int64", "a Python float"),
    "item": (lambda x: (x, [x, x]), lambda x: (x, [x, x[0]]), r"\[1\]\[1\]", r"\(3,\)", r"\(\)"),
    "key": (lambda x: {"b": x, "a": x}, lambda x: {"a": x, "b": x[None]}, r"\['b'\]", r"\(3,\)", r"\(1, 3\)"),
    "field": (lambda x: Pair(x, x), lambda x: Pair(x, x[1:]), r"\.speed", r"\(3,\)", r"\(2,\)"),
    "attribute": (lambda x: [State(x)], lambda x: [State(x[1:])], r"\[0\]\.h", r"\(3,\)", r"\(2,\)"),
    "length": (lambda x: (x, x), lambda x: (x, x, x), "", "a tuple of 2", "a tuple of 3"),
    "keys": (lambda x: [{"a": x}], lambda x: [{"b": x}], r"\[0\]", r"a dict with \['a'\]", r"a dict with \['b'\]"),
    "nothing": (same, lambda x: None, "", r"float64 of shape \(3,\)", "None"),
    "wrapped": (same, lambda x: (x,), "", r"float64 of shape \(3,\)", "a tuple of 1"),
    "text": (lambda x: (x, "a"), lambda x: (x, "b"), r"\[1\]", "'a'", "'b'"),
}
LOOPS = {
    "while_loop": lambda x, init, new: while_loop(lambda _: x[0] > 0, lambda _: new(x), init),
    "fori_loop": lambda x, init, new: fori_loop(0, x[1].astype(int), lambda i, _: new(x), init),
    "scan": lambda x, init, new: scan(lambda _, t: (new(x), t), init, x),
}
BRANCHES = {
    "cond": lambda x, first, second: cond(x[0] > 0, second, first, x),
    "switch": lambda x, first, second: switch(x[0].astype(int), [first, first, second], x),
}


def assert_mismatch(f, name, caller, pattern):
    with pytest.raises(TypeError, match=pattern) as raised:
        f(eager.array([1.0, 2.0, 3.0]))
    assert isinstance(raised.value, ValueError)
    assert re.match(rf"{name}: .*test_control_errors\.py\D+{caller.__code__.co_firstlineno}\b", str(raised.value))


@modes
@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("change", [each for each in MISMATCHES if each != "number"])
def test_a_carry_that_changes_is_named_with_both_shapes_and_the_line(change, name, mode):
    first, second, leaf, before, after = MISMATCHES[change]
    f = mode(lambda x: LOOPS[name](x, first(x), second))
    assert_mismatch(f, name, LOOPS[name], f"carry{leaf} is .*{before}.* before a trip and .*{after}.* after it")


@hiders
@pytest.mark.parametrize("name", BRANCHES)
@pytest.mark.parametrize("change", MISMATCHES)
def test_branches_that_disagree_are_named_with_both_shapes_and_the_line(change, name, mode):
    first, second, leaf, one, other = MISMATCHES[change]
    f = mode(lambda x: BRANCHES[name](x, first, second))
    assert_mismatch(f, name, BRANCHES[name], f"result{leaf} is .*{one}.* in one branch and .*{other}.* in another")


@modes
def test_a_number_becomes_an_array_of_one_shape(mode):
    f = mode(lambda x: fori_loop(0, x[1].astype(int), lambda _, c: c * eager.ones((2, *np.shape(c))), 1.0))
    with pytest.raises(TypeError, match=r"carry is .*\(2,\) before a trip and .*\(2, 2\) after it"):
        f(eager.array([1.0, 2.0, 3.0]))


def test_the_outputs_of_a_plain_scan_must_agree():
    def f(x):
        return scan(lambda n, t: (n + 1, {"y": x[:n]}), 1, x)

    with pytest.raises(ValueError, match=r"y\['y'\] is float64 of shape \(1,\) at one step and .*\(2,\) at another"):
        f(eager.ones(3))


@hiders
def test_an_exception_in_a_body_that_is_being_recorded_makes_no_write(mode):
    def f(x):
        def body(i, _):
            x[i] = 9.0
            return cond(x[2] > 0, lambda: {}["missing"], lambda: None)

        with pytest.raises(KeyError, match="missing"):
            fori_loop(0, x[1].astype(int), body, None)
        return x * 1

    assert_array_equal(abs(mode(f)(eager.array([1.0, 2.0, 3.0]))).reshape(-1)[:3], [1, 2, 3])


@hiders
def test_a_tensor_that_escapes_from_a_body_raises_when_used(mode):
    def f(x):
        kept = []
        fori_loop(0, x[1].astype(int), lambda i, c: kept.append(c * 2) or c + 1, x)
        return kept[-1] + 1

    with pytest.raises(RuntimeError, match=r"finished|no data"):
        mode(f)(eager.array([1.0, 2.0, 3.0]))


@hiders
@pytest.mark.parametrize("derive", [grad, eager.jacfwd])
def test_a_tensor_that_escapes_has_no_gradient_either(derive, mode):
    def f(x):
        def body(i, _):
            nonlocal y
            y = y * 2

        y = x[0]
        fori_loop(0, x[1].astype(int), body, None)
        return y

    with pytest.raises(RuntimeError, match=r"finished|no data"), pytest.warns(eager.EagerWarning, match="rebinds.*'y'"):
        mode(derive(f))(eager.array([1.0, 2.0, 3.0]))


# Each writes `a` at a counter, and fails at trip 7 if `picks[7]` is out of range.


def counted(a, picks):
    def body(i, total):
        a[i] += total
        return total + a[picks[i], 0]

    return fori_loop(0, len(picks), body, 1.0)


def until_done(a, picks):
    def body(i):
        a[i : i + 2] *= 2
        a[picks[i], 1] = i
        return i + 1

    return while_loop(lambda i: i < (picks >= 0).sum(), body, 0) * a[0, 0]


def scanned(a, picks):
    def step(i, pick):
        a[i] = a[pick] + 1
        return i + 1, a[i, 0]

    return scan(step, 0, picks)[1].sum()


def carried(a, picks):
    def body(i, b):
        b[i] = b[picks[i]] * 3
        return b

    return fori_loop(0, len(picks), body, a)[3].sum()


def nested(a, picks):
    def bump(i):
        a[picks[i]] += 1

    def outer(k, _):
        a[k, 2] = -1.0
        fori_loop(3 * k, 3 * k + 3, lambda i, _: cond(a[i, 0] > 0, bump, lambda i: None, i), None)

    fori_loop(0, 3, outer, None)
    return a[:9].sum()


def written_first(a, picks):
    a[0] = 5.0
    a *= 2
    return fori_loop(0, len(picks), lambda i, total: total + a[picks[i], 1], 0.0)


def failing_afterwards(a, picks):
    fori_loop(0, len(picks), lambda i, _: a.__setitem__(i, a[i] + i), None)
    return a[picks[7]].sum()


def never_used(a, picks):
    fori_loop(0, len(picks), lambda i, _: (a.__setitem__(i, 0.5), a[picks[i]])[0], None)
    return a[0, 0] * 1


WRITERS = [counted, until_done, scanned, carried, nested, written_first, failing_afterwards, never_used]


def each_of(f):
    return lambda a, picks: sum(f(a[k], picks[k]) for k in range(2))


def with_slope(f):
    return lambda a, picks: eager.value_and_grad(lambda w: (f(a, picks) * w).sum())(2.0)[1]


ATOMIC = {
    "jit": lambda f: jit(each_of(f)),
    "jit(grad)": lambda f: jit(with_slope(each_of(f))),
    "jit(vmap)": lambda f: jit(lambda a, picks: vmap(f)(a, picks).sum()),
}


def tables(rows):
    start = np.random.default_rng(0).uniform(1, 2, (2, rows, 4))
    good = np.array([[3, 1, 4, 1, 5, 9, 2, 6, 5], [2, 7, 1, 8, 2, 8, 1, 8, 2]])
    bad = good.copy()
    bad[1, 7] = rows
    return start, good, bad


@pytest.mark.parametrize("rows", [12, 20_000])
@pytest.mark.parametrize("stack", ATOMIC)
@pytest.mark.parametrize("f", WRITERS)
def test_a_jitted_call_that_fails_at_trip_7_makes_none_of_its_writes(f, stack, rows):
    start, good, bad = tables(rows)
    a, expected, call = eager.array(start), start.copy(), ATOMIC[stack](f)
    for _ in range(2):
        with pytest.raises(IndexError, match=f"{rows} is out of bounds"):
            call(a, eager.array(bad))
        assert_array_equal(a, expected)
        assert_allclose(call(a, eager.array(good)), each_of(f)(expected, good), rtol=1e-12)
        assert_allclose(a, expected, rtol=1e-12)
        expected = a.numpy().copy()


@pytest.mark.parametrize("rows", [12, 20_000])
@pytest.mark.parametrize("trips", [[9, 9], [4, 9]])
def test_a_mapped_loop_that_fails_makes_none_of_its_writes(trips, rows):
    def f(a, picks, count):
        def body(i, _):
            a[i] += a[picks[i]]

        fori_loop(0, count, body, None)
        return 0.0

    start, _, bad = tables(rows)
    a = eager.array(start)
    with pytest.raises(IndexError, match="out of bounds"):
        vmap(f)(a, eager.array(bad), eager.array(trips))
    assert_array_equal(a, start)


@pytest.mark.parametrize("rows", [4, 20_000])
@pytest.mark.parametrize("stack", ["jit", "vmap", "jit(vmap)"])
def test_a_singular_matrix_in_a_branch_undoes_its_writes(stack, rows):
    def f(log, matrix):
        def solve():
            log[1] = 7.0
            log[2, :2] = eager.linalg.solve(matrix, log[0, :2])

        cond(matrix[0, 0] > 0, solve, lambda: log.__setitem__(3, 8.0))
        return 0.0

    start = tables(rows)[0]
    log, matrices = eager.array(start), eager.array([-np.eye(2), np.ones((2, 2))])
    with pytest.raises(np.linalg.LinAlgError, match=r"[Ss]ingular"):
        {"jit": jit(each_of(f)), "vmap": vmap(f), "jit(vmap)": jit(vmap(f))}[stack](log, matrices)
    assert_array_equal(log, start)


def test_a_failed_call_leaves_parameters_generators_and_ndarrays_as_they_were():
    w, rng, a = eager.Parameter(np.zeros(5000)), eager.random.default_rng(1), np.zeros(5000)

    @jit
    def f(a, step):
        def body(i, _):
            w[i * step] += rng.random()
            a[i] = 1.0

        fori_loop(0, 9, body, None)

    with pytest.raises(IndexError):
        f(a, eager.array(750))
    assert not w.any() and not a.any()
    assert rng.random() == eager.random.default_rng(1).random()


@contextmanager
def interrupted(after):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(after, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, before)


def spin(log, x):
    """It never ends if ``x`` is positive."""

    def body(carry):
        i, y = carry
        log[i % 5] += 1.0
        return i + 1, eager.sin(y) + x

    return while_loop(lambda carry: carry[1] > 0, body, (0, x))[1]


def spin_inside(log, x):
    return fori_loop(0, (x * 0 + 2).astype(int), lambda i, y: cond(y > 0, spin, lambda _, y: y, log, y), x)


ENDLESS = {
    "jit": lambda f: jit(each_of(f)),
    "jit(grad)": lambda f: jit(lambda log, x: grad(lambda x: each_of(f)(log, x))(x)),
    "grad(jit)": lambda f: lambda log, x: grad(lambda x: jit(each_of(f))(log, x))(x),
    "vmap": vmap,
    "vmap(grad)": lambda f: vmap(grad(f, 1)),
    "jit(vmap)": lambda f: jit(vmap(f)),
}


@pytest.mark.skipif(sys.platform == "win32", reason="the signal must reach a thread that is computing")
@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Ctrl-C may come between opening the cache's file and `with`
@pytest.mark.parametrize(("f", "size"), [(spin, 5), (spin, 50_000), (spin_inside, 50_000)])
@pytest.mark.parametrize("stack", ENDLESS)
def test_ctrl_c_stops_an_endless_loop_and_undoes_its_writes(stack, f, size):
    log, call = eager.zeros((2, size)), ENDLESS[stack](f)
    ended = call(log, eager.array([-1.0, -2.0]))
    with interrupted(0.08):
        call(log, eager.array([-1.0, 2.0]))
    assert not log.any()
    assert_array_equal(call(log, eager.array([-1.0, -2.0])), ended)


GROWTH = {
    "factorial": lambda i, k: k * (i + 1),
    "doubling": lambda i, k: k + k,
    "falling": lambda i, k: -3 * abs(k),
    "power": lambda i, k: 3**i,
    "shift": lambda i, k: k << 1,
    "in a branch": lambda i, k: cond(i % 2 == 0, lambda: k * 9, lambda: k),
}


@hiders
@pytest.mark.parametrize("body", GROWTH.values(), ids=GROWTH)
def test_a_python_int_that_leaves_int64_does_not_wrap(body, mode):
    f, expected = mode(lambda n: fori_loop(0, n, body, 1)), 1
    for i in range(18):
        expected = body(i, expected)
    assert f(eager.array(18)).reshape(-1)[0].item() == expected
    with pytest.raises(OverflowError):
        f(eager.array(70))


@hiders
def test_an_int_that_is_too_large_at_the_start_raises(mode):
    with pytest.raises(OverflowError):
        mode(lambda n: fori_loop(0, n, lambda i, k: k + 1, 2**70))(eager.array(2))
    with pytest.raises(OverflowError):
        mode(lambda n: fori_loop(n, 2**70, keep, 0))(eager.array(2))


@hiders
def test_bounds_that_are_far_apart_do_not_wrap(mode):
    count = mode(lambda n: fori_loop(abs(n), -abs(n), lambda i, k: k + 1, 0))
    with pytest.raises(OverflowError):
        count(eager.array(2**63 - 2))


@hiders
def test_dividing_python_ints_by_zero_raises(mode):
    with pytest.raises(ZeroDivisionError):
        mode(lambda n: fori_loop(0, n, lambda i, k: k + 6 // (2 - i), 0))(eager.array(4))


def carried_twice(x, n):
    def body(i, pair):
        pair[0][i] += 1
        return pair[0], pair[1] * 2

    return fori_loop(0, n, body, (x, x))


def carried_and_closed_over(x, n):
    def body(i, y):
        y[i] += 1
        return y + x

    return fori_loop(0, n, body, x)


def written_behind_the_carry(x, n):
    def body(i, y):
        x[i] += 1
        return y * 2

    return fori_loop(0, n, body, x[::-1])


def returned_twice(x, n):
    def body(i, pair):
        pair[0][i] += pair[1][i - 1]
        both = pair[0] + pair[1]
        return both, both

    return fori_loop(0, n, body, (x * 1, x * 2))


def written_and_reversed(x, n):
    def body(i, y):
        y[i] += 1
        return y[::-1]

    return fori_loop(0, n, body, x)


@hiders
@pytest.mark.parametrize(
    "f", [carried_twice, carried_and_closed_over, written_behind_the_carry, returned_twice, written_and_reversed]
)
def test_a_write_that_would_show_through_a_carry_is_refused(f, mode):
    x = eager.array([2.0, 3.0, 5.0])
    with pytest.raises(ValueError, match=r"test_control_errors\.py.*carry.* shares its elements.*carry a copy"):
        mode(lambda x: f(x, x[0].astype(int)))(x)
    assert x.tolist() == [2, 3, 5]


def becomes_the_other(loop, x):
    def body(_, pair):
        pair[1][...] += 1
        return pair[0], pair[0]

    first = x * 1
    loop(body, (first, x * 2))
    return first


def becomes_a_view_of_an_outer_tensor(loop, x):
    def body(_, y):
        y += 1
        return outer[::-1]

    outer = x * 1
    loop(body, x * 2)
    return outer


def copied_after_the_write(loop, x):
    def body(i, pair):
        pair[0][i] += 1
        return pair[0], pair[1].copy()

    both = x * 1
    return loop(body, (both, both))[1]


@hiders
@pytest.mark.parametrize("f", [becomes_the_other, becomes_a_view_of_an_outer_tensor, copied_after_the_write])
def test_a_write_that_shows_through_a_carry_is_made_or_refused(f, mode):
    start = np.array([2.0, 3.0, 5.0])
    try:
        found = mode(lambda x: f(partial(fori_loop, 0, x[0].astype(int)), x))(eager.array(start))
    except ValueError as error:
        assert "shares its elements" in str(error)
    else:
        assert_array_equal(found.reshape(-1)[:3], f(partial(PYTHON.fori_loop, 0, 2), start))


@hiders
def test_the_copy_that_the_refusal_asks_for_works(mode):
    def f(x):
        def body(i, y):
            y[i] += 1
            x[i] *= 2
            return y + x

        return fori_loop(0, int(x[0]) if isinstance(x, np.ndarray) else x[0].astype(int), body, x.copy())

    start = np.array([2.0, 3.0, 5.0])
    assert_array_equal(mode(f)(eager.array(start)).reshape(-1)[:3], f(start))


def test_writing_one_of_two_tensors_on_the_same_memory_is_refused():
    memory = np.ones(4)
    first, second = eager.asarray(memory), eager.asarray(memory[1:])

    def f(n):
        return fori_loop(0, n, lambda i, total: first.__setitem__(i + 1, 5.0) or total + second[i], 0.0)

    with pytest.raises(ValueError, match=r"shares memory|overlap"):
        jit(f)(eager.array(2))
    assert memory.tolist() == [1, 1, 1, 1]


@hiders
def test_writing_a_closed_over_ndarray_warns(mode):
    counts = np.zeros(2)

    def body(i, _):
        counts[0] += 1

    with pytest.warns(eager.EagerWarning, match="writes an ndarray that it closes over"):
        mode(lambda n: fori_loop(0, n, body, None) or n)(eager.array(3))


@pytest.mark.parametrize("form", [lambda n, f: cond(n > 0, f, lambda: None), lambda n, f: switch(n, [f, lambda: None])])
def test_a_write_that_only_some_examples_make_cannot_reach_an_unmapped_tensor(form):
    shared = eager.zeros(3)
    with pytest.raises(ValueError, match="not mapped"):
        vmap(lambda n: form(n, lambda: shared.__setitem__(0, 1.0)) or n)(eager.array([0, 1]))
    assert not shared.any()
