"""The types and nests of carries and results."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from control import EAGER, PYTHON
from control_stacks import BATCH, GRADIENTS, VALUES, forms, gradients, repeated, slope, values
from numpy.testing import assert_allclose, assert_array_equal

import eager
from eager import cond, fori_loop, jit, scan

pytestmark = pytest.mark.usefixtures("no_stack_is_left")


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
