"""What a loop saves for its gradient stays on the device, for as long as its scope and no longer."""

import numpy as np
import pytest
from devices import DEVICE, OTHER_VARIANT, driver, traffic_of
from helpers import assert_same, sample

import eager
from eager._core.convert import hold, operand
from eager._core.device import device_number
from eager._core.logs import StackScope, last_kept
from eager._kernels.stacks import EMPTY, pop, push
from eager.testing import assert_allclose

pytestmark = pytest.mark.usefixtures("no_stack_is_left")


def pushed(stack, rows, device=DEVICE):
    return push(stack, operand(eager.array(rows, device=device)), params=(1, device_number(device)))


def popped(stack, length, device=DEVICE):
    beneath, top = pop(stack, params=((length,), np.dtype("f4"), device_number(device), False))
    assert hold(top).device == device
    return beneath, hold(top)


def stepped(u, trips=40):
    for _ in range(trips):
        u = u + eager.sin(u) * u[7] * 0.01
    return u.sum()


@pytest.mark.parametrize("length", [0, 1, 700, 5000])
@pytest.mark.parametrize("home", [DEVICE, OTHER_VARIANT, "cpu"], ids=str)
def test_values_come_back_in_order_to_any_device_and_then_zeros(length, home):
    rows, stack = sample((9, length), "f4"), EMPTY
    with StackScope():
        for k, row in enumerate(rows):
            stack = pushed(stack, row, DEVICE if k % 4 else OTHER_VARIANT)
        for row in [*rows[::-1], np.zeros(length, "f4")]:
            stack, top = popped(stack, length, home)
            assert_same(top, row)
    assert last_kept() is None


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [6, 7, 2, 3, 3, 0], [1, 8, 4]], ids=["together", "apart", "empty"])
@pytest.mark.parametrize("length", [3, 1024])
def test_each_example_pops_its_own_value(order, length):
    rows = np.concatenate([sample((8, length), "f4"), np.zeros((1, length), "f4")])
    with StackScope():
        stacks = np.concatenate([*(hold(pushed(EMPTY, part)).numpy() for part in (rows[:4], rows[4:8])), [0]])
        assert_same(popped(operand(stacks[order]), length)[1], rows[order])


def test_an_inner_scope_frees_its_own_values_alone():
    pool, rows = driver().queue.pool, sample((3, 3000), "f4")
    with StackScope():
        outer, held = pushed(EMPTY, rows[0]), pool.active_bytes
        with StackScope():
            inner = pushed(pushed(outer, rows[1]), rows[2])
        assert pool.active_bytes <= held
        with pytest.raises(RuntimeError, match="after its scope"):
            popped(inner, 3000)
        assert_same(popped(pushed(outer, rows[1]), 3000)[1], rows[1])
        assert_same(popped(outer, 3000)[1], rows[0])


@pytest.mark.parametrize(
    "derived",
    [
        eager.grad(stepped),
        eager.vmap(eager.grad(stepped)),
        eager.grad(lambda u: eager.grad(stepped)(u).sum()),
        lambda u: eager.jvp(eager.grad(stepped), (u,), (u,))[1],
    ],
    ids=["grad", "mapped", "second", "forward over reverse"],
)
def test_the_derivatives_of_a_loop_move_nothing_to_the_host(derived, request):
    a = sample((2, 20_000) if "mapped" in request.node.name else (20_000,), "f4") * np.float32(0.1)
    x, compiled = eager.array(a, device=DEVICE), eager.jit(derived)
    for _ in range(2):
        assert_allclose(compiled(x), derived(eager.array(a)), rtol=1e-3, atol=1e-3)
    held, traffic = driver().queue.pool.active_bytes, traffic_of(lambda: compiled(x))
    assert traffic.downloads == 0 and traffic.uploaded < 1000
    assert driver().queue.pool.active_bytes <= held and last_kept() is None


def test_values_go_to_the_host_once_the_device_is_half_full(monkeypatch):
    x, compiled, queue = (
        eager.array(sample((20_000,), "f4"), device=DEVICE),
        eager.jit(eager.grad(stepped)),
        driver().queue,
    )
    expected = compiled(x).numpy()
    monkeypatch.setattr(queue, "capacity", 2 * (queue.bytes_in_use() + 20 * x.nbytes))
    assert traffic_of(lambda: assert_same(compiled(x), expected)).downloads > 0


def test_a_call_that_fails_leaves_no_value_behind():
    compiled = eager.jit(eager.grad(lambda u, i: stepped(u) * u[i].sum() ** 2 + eager.sin(u * stepped(u))[i].sum()))
    x = eager.array(sample((20_000,), "f4"), device=DEVICE)
    compiled(x, eager.array([1, 2], device=DEVICE))
    with pytest.raises(IndexError):
        compiled(x, eager.array([1, 20_000], device=DEVICE))
    assert last_kept() is None
