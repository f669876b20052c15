"""``eager.profile`` and ``eager.testing``."""

import numpy as np
import pytest

import eager
from eager.testing import assert_allclose, check_grads, check_vmap


def test_a_profile_lists_kernels_and_prints_a_table():
    x = eager.ones(4)
    with eager.profile() as outer:
        x[0] = x[1]
        with eager.profile() as inner:
            x += eager.exp(x[::-1])
    x * 2
    assert [event.name for event in outer.events] == ["assign", "exp", "assign_add"]
    assert inner.events == outer.events[1:]
    assert all(event.device == "cpu" and event.seconds > 0 for event in outer.events)
    header, *rows = str(outer).splitlines()
    assert header.split()[:3] == ["kernel", "device", "calls"]
    assert sorted(row.split()[0] for row in rows) == ["assign", "assign_add", "exp"]


@pytest.mark.parametrize(
    ("actual", "desired"),
    [
        (eager.ones(2), [1, 1.001]),
        (eager.ones(2), [[1, 1]]),
        (eager.ones(1), [1, 1]),
        (eager.array([2**60]), [2**60 + 1]),
        ({"a": 1.0}, {"b": 1.0}),
        ([1.0, 2.0], [1.0]),
    ],
)
def test_assert_allclose_notices_values_shapes_and_structure(actual, desired):
    assert_allclose(actual, actual)
    with pytest.raises(AssertionError):
        assert_allclose(actual, desired)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_check_grads_notices_a_wrong_derivative_at_its_order(mode):
    def linearised_sine(x):
        at = eager.stop_gradient(x)
        return eager.sin(at) + eager.cos(at) * (x - at)

    check_grads(linearised_sine, (np.array([0.5, 1.0]),), 1, [mode])
    with pytest.raises(AssertionError, match=f"{mode} over {mode}"):
        check_grads(linearised_sine, (np.array([0.5, 1.0]),), 2, [mode])
    with pytest.raises(AssertionError, match=mode):
        check_grads(lambda x: x * eager.stop_gradient(x), (1.0,), 1, [mode])


@pytest.mark.parametrize("f", [lambda x: eager.sqrt(-x), lambda x: x * eager.stop_gradient(x) * 1e-9])
def test_check_grads_does_not_pass_for_lack_of_anything_to_compare(f):
    with pytest.raises(AssertionError):
        check_grads(f, (np.ones(2),))


def test_check_grads_suits_its_step_to_float32():
    check_grads(lambda x, k: eager.tanh(x * k), (np.float32([0.5, 1.0]), 2))


def test_check_vmap_notices_a_function_that_is_not_its_own_loop():
    calls = []
    with pytest.raises(AssertionError, match="mapped along"):
        check_vmap(lambda x: calls.append(0) or x + len(calls), (np.ones(2),))
