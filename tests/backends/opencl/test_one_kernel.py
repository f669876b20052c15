"""A mapped program's loops and branches as one kernel on a device, beside plain Python and the CPU."""

import device_programs
import numpy as np
import pytest
from control import CASES, EAGER, PYTHON
from control_stacks import slope
from device_programs import hurried
from devices import DEVICE, OTHER_VARIANT, WITHOUT_FLOAT64, driver
from helpers import run_script

import eager
import eager.numpy as enp
from eager import grad, jit, vmap
from eager.backends.opencl import examples
from eager.testing import assert_allclose

BATCH = np.random.default_rng(0).uniform(0.1, 3, (37, 4))


def launched(f, *args, device=DEVICE):
    """The result for arguments on the device, and the kernels that it took."""
    moved = [eager.array(each, device=device) for each in args]
    with eager.profile() as run:
        found = f(*moved)
    return found, [each.name for each in run.events if each.device == device and each.name != "to_device"]


def walk(x):
    """Nested loops with an early exit, a branch, and a local array that is written where the data say."""
    kept, total = x * 1, x[0]
    for i in range(40):
        k = 0
        while kept[i % 4] > 0.3:
            kept[i % 4] *= 0.8
            k += 1
        if k % 2:
            kept[k % 4] += eager.sin(total) ** 2
        total = total + kept @ x
        if total > 12:
            return total
    return -total


@pytest.mark.parametrize("device", [DEVICE, OTHER_VARIANT])
def test_values_and_gradients_are_one_launch_each(device):
    found, kernels = launched(jit(vmap(walk)), BATCH, device=device)
    assert kernels == ["one kernel"] and found.device == device
    assert_allclose(found, [walk(x) for x in BATCH], 1e-10)
    found, kernels = launched(jit(vmap(grad(walk))), BATCH, device=device)
    assert set(kernels) == {"one kernel"} and len(kernels) <= 2  # the stacks may grow once
    assert_allclose(found, [grad(walk)(x) for x in BATCH], 1e-9)


@pytest.mark.parametrize("device", [DEVICE, OTHER_VARIANT])
def test_a_kernel_that_pauses_and_runs_out_of_room_gives_the_same(device):
    with hurried():
        found, kernels = launched(jit(vmap(grad(walk))), BATCH[:5], device=device)
    assert set(kernels) == {"one kernel"} and len(kernels) > 100
    assert_allclose(found, [grad(walk)(x) for x in BATCH[:5]], 1e-9)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", CASES)
def test_the_loop_functions_and_their_gradients_are_pythons(name):
    batch = np.random.default_rng(1).uniform(-1.2, 1.2, (5, 4))
    with hurried(), eager.default_device(DEVICE):
        values, slopes = jit(vmap(eager.value_and_grad(lambda x: CASES[name](EAGER, x))))(eager.array(batch))
    assert_allclose(values, [CASES[name](PYTHON, x.copy()) for x in batch], 1e-9, 1e-12)
    assert_allclose(slopes, [slope(lambda x: CASES[name](PYTHON, x), x) for x in batch], 1e-5, 1e-6)


@pytest.mark.parametrize("seed", range(13, 19))
def test_random_functions_agree_with_a_loop(seed):
    assert device_programs.run(seed) == "one kernel"


def halvings(x, limit):
    while x > limit:
        x = x * 0.5
    return x


def test_other_numbers_and_other_batch_sizes_build_no_other_kernel():
    x, builds = BATCH[:, 0], []
    for count, limit in [(37, 0.3), (20, 0.45)]:
        found, _ = launched(vmap(lambda x, limit=limit: halvings(x, limit)), x[:count])
        assert found.tolist() == [halvings(each, limit) for each in x[:count]]
        builds.append(driver().builds)
    assert builds[0] == builds[1]


def test_a_shared_arguments_gradient_is_summed_and_any_layout_is_read():
    def total(weights, batch):
        return vmap(lambda x: halvings(x @ weights, 0.3))(batch[::-2].T.T).sum()

    found, kernels = launched(jit(grad(total)), BATCH[0], BATCH)
    assert "one kernel" in kernels
    assert_allclose(found, grad(total)(BATCH[0], BATCH), 1e-12)


def test_a_loop_that_all_examples_make_alike_is_one_kernel_too():
    def decay(x, steps):
        y, count = eager.fori_loop(0, steps, lambda i, c: (c[0] - 0.01 * c[0] * c[0][::-1], c[1] + i), (x, 0))
        return y, count

    (found, count), kernels = launched(jit(vmap(lambda x: decay(x, 300))), BATCH)
    assert kernels.count("one kernel") == 1 and len(kernels) <= 2 and count.tolist() == [44850] * len(BATCH)
    assert_allclose(found, [decay(eager.array(x), 300)[0] for x in BATCH], 1e-12)


def test_a_table_as_long_as_the_batch_is_not_taken_for_one():
    def chase(table, start):
        total = table[start]
        while start > 3:
            start = start // 2
            total = total + table[start] * table[-1]
        return total

    table, starts = BATCH[:, 0], np.arange(len(BATCH))[::-1].copy()
    found, kernels = launched(jit(lambda table, starts: vmap(chase, (None, 0))(table * 2, starts)), table, starts)
    assert "one kernel" in kernels
    assert_allclose(found, [chase(table * 2, each) for each in starts], 1e-13)


def test_many_arguments_large_local_arrays_and_constants():
    table = np.arange(90.0)[::-1]

    def f(*numbers):
        kept = eager.zeros(90, device=numbers[0].device) + table
        k = 0
        while kept[k] > sum(numbers):
            kept[k + 1] -= numbers[0]
            k += 1
        return kept.sum() + k

    data = np.random.default_rng(0).uniform(0.5, 2, (30, 100))
    with hurried():
        found, kernels = launched(jit(vmap(f)), *data)
    assert "one kernel" in kernels
    assert_allclose(found, [f(*map(eager.array, each)) for each in data.T], 1e-12)


def test_integers_wrap_and_divide_as_numpys():
    def mix(x):
        total = x
        while x != 0:
            total = (total * 31 + (x >> 1) - x % 7) ^ (total // (x - 2)) ^ (x << 3)
            x = x // 3 if x > 0 else -(x // 2) - 1
        return total

    for dtype in (np.int8, np.uint16, np.int64):
        x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1, 2, 100], dtype)
        with np.errstate(all="ignore"):
            assert launched(jit(vmap(mix)), x)[0].tolist() == [mix(each) for each in x]


def test_an_inner_map_may_have_no_examples():
    found, kernels = launched(jit(vmap(vmap(lambda x: halvings(x, 1)))), np.ones((3, 0)))
    assert kernels == ["one kernel"] and found.shape == (3, 0)


def test_a_function_whose_inner_loop_takes_float16_is_left_to_array_kernels():
    def negatives(x):
        while eager.signbit(x):
            x = x + 50
        return x

    assert "since it has float16" in jit(vmap(negatives)).explain(eager.array([-100, 3], "i1", device=DEVICE))


def test_work_items_neither_repeat_nor_copy_large_arrays_that_they_share():
    def both(a, b):
        return eager.fori_loop(0, 9, lambda i, c: (c[0] * 0.9, c[1] * 0.9), (a, b))

    def swaps(a, b):
        return eager.fori_loop(0, 9, lambda i, c: (c[0] * 0.9, c[2], c[1]), (a, b, b + 1))

    a, b = eager.ones(400, device=DEVICE), eager.ones(300, device=DEVICE)
    assert all("alike for all examples" in jit(f).explain(a, b) for f in (both, swaps))
    assert "One kernel runs" in jit(both).explain(a, b[:50])

    def scaled(x, table):
        return eager.while_loop(lambda x: x > 1, lambda x: x / (table @ table), x)

    def spreads(a, b):
        return vmap(halvings, (0, None))(a, 1), eager.broadcast_to(b, (*a.shape, *b.shape))

    many, table = eager.ones(5000, device=DEVICE), eager.ones(2000, device=DEVICE)
    assert "alike for all examples" in jit(vmap(scaled, (0, None))).explain(many, table)
    assert "One kernel runs" in jit(vmap(scaled, (0, None))).explain(many, b)
    alone = jit(lambda a, b: spreads(a, b)[0])
    assert jit(spreads).explain(a, b).split("One kernel")[1] == alone.explain(a, b).split("One kernel")[1]


def test_an_example_that_exhausts_the_memory_does_not_spoil_later_calls(monkeypatch):
    def scarce(shape, *rest):
        if np.prod(shape) > 2**16:
            raise MemoryError
        return fresh(shape, *rest)

    fresh = examples.fresh
    monkeypatch.setattr(examples, "fresh", scarce)
    slopes = jit(vmap(grad(lambda x: eager.while_loop(lambda x: x > 1, lambda x: x * x, x))))
    with pytest.raises(MemoryError):
        launched(slopes, [0.5, 2.0])
    assert launched(slopes, [0.5, 0.7])[0].tolist() == [1, 1]


def made_where_the_other_side_ends(x):
    if x[0] > 1:
        w = enp.zeros(4) + 2
    else:
        return x[1]
    return (w * x).sum()


def left_by_a_loop(x):
    w = enp.ones(4)
    while x[0] > 1:
        w = x * 2
        return w[1]
    return (w * x).sum()


@pytest.mark.parametrize("f", [made_where_the_other_side_ends, left_by_a_loop])
def test_an_ndarray_may_still_meet_the_device_after_a_branch_or_a_loop(f):
    assert_allclose(launched(jit(vmap(f)), BATCH)[0], [f(x) for x in BATCH], 1e-14)


def looks_up(x):
    k = 0
    while x[k] < 2.9:
        k += 1
    return k


def refuses(x):
    while x[0] < 5:
        x = x * 2
        if x[1] > 30:
            raise ValueError("it has run away")
    return x[0]


@pytest.mark.parametrize(("f", "kind"), [(looks_up, IndexError), (refuses, ValueError)])
def test_an_example_that_fails_raises_as_on_the_cpu(f, kind):
    errors, mapped = [], jit(vmap(f))
    for device in ("cpu", DEVICE):
        with pytest.raises(kind) as caught:
            mapped(eager.array(BATCH, device=device))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]
    assert launched(mapped, np.full_like(BATCH, 3))[1] == ["one kernel"]


def test_explain_says_what_is_one_kernel_and_why_not():
    def sorts(x):
        while x[0] < 5:
            x = eager.sort(x)[::-1] * 2
        return x

    x = eager.array(BATCH, device=DEVICE)
    assert "One kernel runs" in (text := jit(vmap(walk)).explain(x)) and " not " not in text
    assert "not one kernel, since it has a sort" in jit(vmap(sorts)).explain(x)
    single = eager.array(BATCH, "f4", device=WITHOUT_FLOAT64)
    assert "opencl:single has no float64" in jit(vmap(grad(lambda x: halvings(x @ x, 0.3)))).explain(single)


INTERRUPTED = """
import os, signal, threading, time
import eager

def spin(x):
    return eager.while_loop(lambda x: x > 0, lambda x: eager.sqrt(x + 1), x)

f = eager.jit(eager.vmap(spin))
f(-eager.ones(100, device="opencl")).numpy()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    f(eager.ones(100, device="opencl"))
except KeyboardInterrupt:
    print(f(-eager.ones(100, device="opencl")).sum().item())
"""


def test_ctrl_c_ends_examples_that_never_would():
    assert run_script(INTERRUPTED) == "-100.0\n"
