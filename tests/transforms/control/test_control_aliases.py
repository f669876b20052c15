"""A result of a branch or a loop is whichever array Python would make it, so a write shows under each name."""

import gc
import random
import re

import numpy as np
import pytest
from control import EAGER, PYTHON
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager import cond, fori_loop, grad, jit, vmap, while_loop
from eager._core import ref

HIDERS = {
    "jit": lambda f: lambda batch: eager.stack(list(map(jit(f), batch))),
    "vmap": vmap,
    "jit(vmap)": lambda f: jit(vmap(f)),
}
hiders = pytest.mark.parametrize("mode", HIDERS.values(), ids=HIDERS)
BATCH = np.array([[0.0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0], [1, 1, 2, 0]]) + 0.3
REFUSAL = "shares its elements with another tensor"


class Writer:
    """Draws the source of a function that rebinds and writes four names, in branches and loops."""

    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0
        self.size, self.has_views = self.rng.choice([4, 4, 80]), self.rng.random() < 0.3

    def array(self, names):
        name, chance = self.rng.choice(names), self.rng.random()
        if chance < 0.15 and self.has_views:
            return f"{name}[::-1]"
        return name if chance < 0.65 else f"{name} * 0.5 + {self.rng.choice(names)}[1] * 0.25"

    def number(self):
        return f"x[{self.rng.randrange(4)}].astype(int)"

    def function(self, parameters, results, names, depth):
        self.count += 1
        name = f"f{self.count}"
        lines = self.statements(names, self.rng.choice([0, 0, 1, 2]), depth + 1)
        lines.append(f"return [{', '.join(self.array(names) for _ in range(results))}]")
        return name, [f"def {name}({parameters}):", *(f"    {line}" for line in lines)]

    def statements(self, names, count, depth):
        lines = []
        for _ in range(count):
            chance, rng = self.rng.random(), self.rng
            if chance < 0.45 or depth == 3:
                place = rng.choice(["[0]", "[1:3]", "[...]", f"[{self.number()}]"])
                lines.append(f"{rng.choice(names)}{place} {rng.choice(['=', '+=', '*='])} {rng.choice(names)}[2] * 0.3")
                continue
            self.count += 1
            new = [f"v{self.count}{letter}" for letter in "ab"[: rng.randint(1, 2)]]
            if chance < 0.75:
                (yes, first), (no, second) = (self.function("", len(new), names[:], depth) for _ in range(2))
                lines += [*first, *second, f"{', '.join(new)}, = m.cond({self.number()} > 1, {yes}, {no})"]
            else:
                given = rng.sample(names, min(len(new), len(names)))
                new, carried = new[: len(given)], [f"c{self.count}[{k}]" for k in range(len(given))]
                seen = carried * 2 + [name for name in names if name not in given and rng.random() < 0.3]
                body, text = self.function(f"i, c{self.count}", len(new), seen, depth)
                lines += [*text, f"{', '.join(new)}, = m.fori_loop(0, {self.number()}, {body}, [{', '.join(given)}])"]
            names += new
        return lines

    def source(self):
        names = list("abc")
        lines = [f"{name} = m.ones({self.size}) * x[{k}] + ramp[: {self.size}]" for k, name in enumerate(names)]
        lines += self.statements(names, self.rng.randint(3, 6), 0)
        terms = [f"({name} * ramp[{k} : {k + self.size}]).sum()" for k, name in enumerate(names)]
        return "\n    ".join(["def f(x):", *lines, f"return {' + '.join(terms)}"])


def compiled(source, m):
    exec(source, names := {"m": m, "ramp": np.sin(np.arange(100.0))})
    return names["f"]


def agrees(seed):
    """Whether it runs. It raises if it gives other numbers than Python does."""
    source = Writer(seed).source()
    ours, theirs = compiled(source, EAGER), compiled(source, PYTHON)
    name = list(HIDERS)[seed % 3]
    with np.errstate(all="ignore"):
        values = list(map(theirs, BATCH))
    if not np.all(np.abs(values) < 1e3):  # too large for finite differences
        return False
    try:
        if seed % 2:
            steps = 1e-6 * np.eye(4)
            expected = [[(theirs(x + step) - theirs(x - step)) / 2e-6 for step in steps] for x in BATCH]
            found = HIDERS[name](grad(ours))(eager.array(BATCH))
        else:
            expected, found = values, HIDERS[name](ours)(eager.array(BATCH))
    except ValueError as error:
        if not re.search(REFUSAL, str(error)):
            raise AssertionError(f"{name}, seed {seed}:\n{source}") from error
        return False
    assert_allclose(found, expected, 1e-5, 1e-5, err_msg=f"{name}, seed {seed}:\n{source}")
    return True


def test_random_programs_that_rebind_and_write_give_pythons_numbers_or_raise():
    assert sum(map(agrees, range(150))) > 100


@hiders
def test_a_carry_is_not_read_stale_by_an_inner_loop_that_writes_its_array(mode):
    def f(x):
        a, trips = x * 1, x[2].astype(int)

        def trip(_, carry):
            def double(_, inner):
                inner[1:3] += carry[2]
                return inner

            fori_loop(0, trips, double, a)
            return a

        return fori_loop(0, trips, trip, x * 2)

    with pytest.raises(ValueError, match=REFUSAL):
        mode(f)(eager.array(BATCH))


@hiders
def test_a_write_to_a_result_reaches_the_array_that_was_chosen(mode):
    def f(m, x):
        a, b = x * 1, x * 2
        chosen = m.cond(x[0] > 1, lambda: a, lambda: b)
        chosen[1] = 9
        a[2] = 7
        return m.stack([a, b, chosen])

    assert_array_equal(mode(lambda x: f(EAGER, x))(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH])


@hiders
def test_a_loop_of_no_trips_gives_the_callers_own_argument(mode):
    def f(m, x):
        y = m.while_loop(lambda y: y[0] > 1, lambda y: y / 2, x)
        y += 10
        return y

    ours, theirs = eager.array(BATCH), BATCH.copy()
    assert_array_equal(mode(lambda x: f(EAGER, x))(ours), [f(PYTHON, x) for x in theirs])
    assert_array_equal(ours, theirs)


def test_a_scan_of_no_steps_whose_body_writes_its_carry_gives_the_carry():
    def step(carry, _):
        carry += 1
        return carry * 2, None

    assert grad(lambda x: eager.scan(step, x.copy(), None, length=0)[0].sum())(eager.ones(3)).tolist() == [1, 1, 1]


def test_a_write_that_would_reach_an_unmapped_tensor_raises_only_if_an_example_gets_there():
    start = eager.ones(2)

    def f(count):
        y = fori_loop(0, count, lambda _, y: y * 2, start)
        y[0] = 0
        return y

    assert vmap(f)(eager.array([1, 2])).tolist() == [[0, 2], [0, 4]]
    with pytest.raises(ValueError, match=REFUSAL):
        vmap(f)(eager.array([1, 0]))
    assert start.tolist() == [1, 1]


@hiders
def test_a_row_that_a_branch_picked_raises_only_when_it_is_read_after_a_write_to_its_array(mode):
    def f(x, reads):
        table = eager.stack([x, x * 2])
        row = cond(x[0] > 1, lambda: table[(x[1] > 1).astype(int)], lambda: x * 3)
        table[0] += row
        return table + row if reads else table

    expected = [f(x, False).numpy() for x in eager.array(BATCH)]
    assert_array_equal(mode(lambda x: f(x, False))(eager.array(BATCH)), expected)
    with pytest.raises(ValueError, match=REFUSAL):
        mode(lambda x: f(x, True))(eager.array(BATCH))


@hiders
def test_separate_parts_of_one_new_array_are_not_tied(mode):
    def f(m, x):
        def halves(_, pair):
            both = m.sin(m.stack(pair))
            return both[0], both[1]

        first, second = m.fori_loop(0, 1 + x[0].astype(int), halves, (x * 1, x * 2))
        first += 1
        return first * second

    assert_allclose(mode(lambda x: f(EAGER, x))(eager.array(BATCH)), [f(PYTHON, x) for x in BATCH])


@hiders
def test_a_jitted_function_sees_that_its_arguments_are_tied(mode):
    @jit
    def step(first, second):
        first[0] += 1
        return second[0] * 1

    def f(x):
        a = x * 1
        return step(cond(x[0] > 1, lambda: a, lambda: a * 1), a)

    assert_array_equal(mode(f)(eager.array(BATCH)), BATCH[:, 0] + (BATCH[:, 0] > 1))


@hiders
def test_a_long_chain_of_results_keeps_no_ties(mode):
    start = eager.ones(4)

    def f(x):
        y = start
        for _ in range(50):
            y = while_loop(lambda y: y[0] < x[0], lambda y: y * 2, y)
        assert len(ref.watcher_of(y).ties[0].group) == 2
        return y

    assert mode(f)(eager.array(BATCH))[:, 0].tolist() == [1, 2, 4, 4, 2]
    gc.collect()
    assert ref.watcher_of(start) is None
