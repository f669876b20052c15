"""What cannot be captured runs as plain Python: with one warning, the right numbers, and each effect once."""

import inspect
import math
import re
import sys
import warnings

import numpy
import pytest
import scipy.integrate
from capturing import assert_alike, by_batch, by_loop, cases, differences

import eager
import eager.numpy as np
from eager import EagerWarning, grad, jit, vmap

DATA = numpy.array([[0.5, 2.0], [-1.0, 3.0], [4.0, -0.5]])
log, UNCAPTURED = [], []
uncaptured = cases(UNCAPTURED)


class Counter:
    calls = 0


@uncaptured
def appends(x):
    log.append("start")
    if x[0] > 0:
        log.append("taken")  # appends to a list
    x[1] *= 2
    return x @ x


@uncaptured
def prints(x):
    if x[0] > 0:
        print("positive")  # prints
    return x.sum()


@uncaptured
def sets_an_attribute(x):
    while x[1] < 5:
        x[1] += 1.3
        Counter.calls += 1  # sets type.calls
    return x.prod()


@uncaptured
def sets_a_global(x):
    global last
    if x[0] < 0:
        last = "negative"  # sets the outer variable 'last'
    return x.prod()


def halved(y):
    return halved(y / 2) if y > 0.7 else y  # calls itself


@uncaptured
def recurses(x):
    return halved(x[0]) * x[1]


@uncaptured
def calls_native_code(x):
    if x[0] > 0:
        return x[1] * scipy.integrate.quad(abs, 0, 1)[0]  # calls quad, which may have effects
    return x[1]


@uncaptured
def has_two_shapes(x):
    y = x if x[0] > 0 else x[:1]  # as the data decide
    return y @ y


@uncaptured
def catches_an_error(x):
    try:
        if x[0] < 0:  # a try or a with block
            raise ValueError
    except ValueError:
        return x[0]
    return x[1]


@uncaptured
def grows_a_list(x):
    found = [x[0]]
    while found[-1] < 3:
        found.append(found[-1] + 1.1)  # appends to a list
    return sum(found)


def effects_of(run, capsys):
    log.clear()
    Counter.calls = 0
    return run(), (list(log), Counter.calls, capsys.readouterr().out)


def line_and_reason(f):
    lines, first = inspect.getsourcelines(halved if f is recurses else f)
    return next((first + k, line.split("# ")[1].strip()) for k, line in enumerate(lines) if "# " in line)


STACKS = {
    "vmap": lambda f, **options: (by_batch, vmap(f, **options)),
    "jit": lambda f, **options: (lambda g, data: by_loop(g, data, convert=eager.array), jit(f, **options)),
    "jit(vmap)": lambda f, **options: (by_batch, jit(vmap(f), **options)),
    "vmap(jit)": lambda f, **options: (by_batch, vmap(jit(f), **options)),
}
functions = pytest.mark.parametrize("f", UNCAPTURED, ids=lambda f: f.__name__)


@functions
@pytest.mark.parametrize("stack", STACKS)
def test_it_warns_once_and_has_the_effects_of_a_loop(f, stack, capsys):
    expected, effects = effects_of(lambda: by_loop(f, DATA), capsys)
    run, transformed = STACKS[stack](f)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for _ in range(2):
            found, own = effects_of(lambda: run(transformed, DATA), capsys)
            assert_alike(found, expected)
            assert own == effects
    (warning,), (line, reason) = warned, line_and_reason(f)
    assert re.search(rf"{__file__}, line {line}: .*{reason}.*\. .*strict=True", str(warning.message))


@functions
@pytest.mark.parametrize("stack", STACKS)
def test_strict_raises_instead(f, stack):
    run, transformed = STACKS[stack](f, strict=True)
    with pytest.raises(TypeError, match="line {}: .*{}".format(*line_and_reason(f))):
        run(transformed, DATA)


@functions
def test_slopes_pass_through_a_fallback(f):
    expected = [differences(f, DATA)]
    for each in (jit(vmap(grad(f))), grad(lambda x: vmap(f)(x).sum())):
        with pytest.warns(EagerWarning):
            assert_alike(by_batch(each, DATA)[:1], expected, 1e-6)


def test_explain_says_why_and_has_no_effect():
    log.clear()
    text = jit(lambda x: x + 1 if x[0] < 0 else log.append(1)).explain(eager.ones(2))
    assert "appends to a list" in text and not log
    text = jit(lambda x: x if x[0] < 0 else -x).explain(eager.ones(2))
    assert re.search(rf"{__file__}, line \d+: a branch on data", text)


def test_a_function_with_no_source_says_so():
    names = {}
    exec("def relu(y):\n    return y if y > 0 else 0 * y", names)
    with pytest.warns(EagerWarning, match="relu .* no source text.*eager.cond"):
        assert vmap(names["relu"])(eager.array([-1.0, 2.0])).tolist() == [0, 2]


def test_a_generator_that_branches_runs_for_each_example():
    def halves(y):
        while y > 1:
            yield (y := y / 2)

    with pytest.warns(EagerWarning, match="it is a generator"):
        assert vmap(lambda y: sum(halves(y), 0.0 * y))(eager.array([1.0, 4.0])).tolist() == [0, 3]


def test_the_loop_gives_each_example_its_own_draws_or_the_same():
    def noisy(x):
        before = generator.random()
        if x > 0:
            log.append(x)
        return before, generator.random()

    for randomness, count in [("different", 6), ("same", 2)]:
        generator = eager.random.default_rng(0)
        with pytest.warns(EagerWarning):
            found = vmap(noisy, randomness=randomness)(eager.array([1.0, -1.0, 2.0]))
        assert len({*found[0].tolist(), *found[1].tolist(), generator.random().item()}) == count + 1


def test_a_limit_after_an_effect_does_not_repeat_it():
    log = []

    def power(n):
        log.append(n)
        k = 1
        for _ in range(n):
            k *= 1000
        return k / 1.0

    with pytest.raises(OverflowError):
        jit(power)(eager.array(9))
    with pytest.warns(EagerWarning):  # it can still give way where it stands
        assert vmap(power)(eager.array([9])).tolist() == [1e27]
    assert len(log) == 2


def test_a_function_that_needs_no_capture_runs_as_written_after_its_first_call():
    def f(x):
        return np.sin(x) if x.ndim else x

    mapped, seen = vmap(f), []
    mapped(eager.ones((2, 2)))

    sys.setprofile(lambda frame, event, _: seen.append(frame.f_code))
    try:
        mapped(eager.ones((2, 2)))
    finally:
        sys.setprofile(None)
    assert any(code is f.__code__ for code in seen)


def test_grad_follows_math_on_a_path_that_its_first_calls_did_not_take():
    def f(x, n, wave=False):
        t = 0.5
        for _ in range(n):
            t = x
        return x * math.sin(t) + (math.cos(x) if wave else 0)

    slope, x = grad(f), eager.array(1.0)
    for n in (0, eager.array(0)):
        assert slope(x, n) == slope(x, n) == math.sin(0.5)
        assert slope(x, n + 1) == pytest.approx(math.sin(1) + math.cos(1))
    assert slope(x, 0, wave=True) == pytest.approx(math.sin(0.5) - math.sin(1))


def test_a_tangle_of_views_falls_back_and_does_not_take_for_ever():
    def f(x):
        u, w = x * 1.0, np.zeros(4)
        for _ in range(40):
            if u.sum() < 0.5:
                u[1] += 0.01
                w = u if u[0] < 0 else w
                u = w[::-1]
        return u + 2 * w

    xs = numpy.random.default_rng(0).normal(size=(5, 4))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EagerWarning)
        assert_alike(by_batch(vmap(jit(f)), xs), by_loop(f, xs))
