"""``fuse`` and ``jit`` give eager's results, never stale, alone and with the other transforms."""

import copy
import functools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import allocated, kernels, modes
from helpers import assert_same, sample

import eager
from eager import ops
from eager.testing import assert_allclose, check_grads, check_vmap


@modes
def test_changed_parameters_and_arguments_are_seen(mode):
    w = eager.Parameter([1.0, 2.0])

    def f(x, rate, n):
        return (w * x * rate)[:n] + n

    compiled = mode(f)
    for arguments in [(eager.ones(2), 0.5, 2), (eager.arange(2.0), 0.25, 2), (eager.ones(2, "f4"), -0.0, 1)]:
        assert_same(compiled(*arguments), f(*arguments))
        w *= 3


def test_fuse_runs_the_python_every_time(capsys):
    class Settings:
        shift = 1

    @eager.fuse()
    def f(x):
        while x.max() < 10:
            x = x * 2
        print(x)
        return x + Settings.shift if x[0] > 12 else -x

    assert f(eager.array([1])).tolist() == [17]
    Settings.shift = 5
    assert (f(eager.array([1])).tolist(), f(eager.array([3])).tolist()) == ([21], [-12])
    assert capsys.readouterr().out == "[16]\n[16]\n[12]\n"


def test_jit_records_once_for_each_signature():
    recorded = []
    f = eager.jit(lambda x, k, scale=1.0: recorded.append(k) or x * scale)
    batches = eager.ones((4, 2))
    for x, k, scale in [
        (eager.ones(2), 1, 1.0),
        (batches[1], 1, 2.0),
        (batches[3], 1, 3.0),
        (eager.asarray(np.ones(2)), 1, 4.0),
        (eager.ones(2), True, 1.0),
        (eager.ones(2), "a", 1.0),
        (eager.ones(3), 1, 1.0),
    ]:
        assert f(x, k, scale=scale)[0] == scale
    assert list(map(repr, recorded)) == ["1", "True", "'a'", "1"]


def test_static_arguments_steer_the_python():
    f = eager.jit(lambda x, limit: x if limit[0] > 1 else x / limit[0], static_argnums=1)
    assert [f(eager.ones(()), limit).item() for limit in [(2.0,), (0.0,), (-0.0,)]] == [1, np.inf, -np.inf]
    assert f(eager.ones(()), limit=(0.5,)) == 2
    with pytest.raises(TypeError, match=r"argument 1 .* hashable.* list"):
        f(eager.ones(()), [1.0])
    with pytest.raises(ValueError, match="static_argnums"):
        eager.jit(lambda x: x, 1)


@modes
def test_results_are_independent(mode):
    double = mode(lambda x: (x * 2, x * 2, x[:].copy()))
    x = eager.ones(1000)
    first = double(x)
    second = double(first[0])
    for result in (first[0], first[2]):
        result[0] = 7
    assert [each[0].item() for each in (x, *first, *second)] == [1, 7, 2, 7, 4, 4, 2]

    @mode
    def shift(buffer, new):
        buffer[1:] = buffer.copy()[:-1]
        buffer[0] = new

    buffer = eager.zeros(1000)
    for new in (1.0, 2.0, 3.0):
        shift(buffer, new)
    assert buffer[:4].tolist() == [3, 2, 1, 0]


@modes
@pytest.mark.parametrize("size", [5, 300_000])
def test_constants_and_rounding_are_eagers(mode, size):
    def f(x):
        shifted = x * 1e20 - (x * 1e20).max()
        softmax = eager.exp(shifted) / eager.exp(shifted).sum()
        return x * (1 / 3) + x * x, eager.minimum(x, np.inf) - np.inf, eager.where(x > 0, np.nan, x), softmax

    x = eager.array(sample((size,), np.float32))
    for found, expected in zip(mode(f)(x), f(x), strict=True):
        assert_same(found, expected)


@modes
def test_an_unused_assignment_happens_and_a_returned_one_does_not_alias(mode):
    p, q = eager.Parameter(np.zeros(100)), eager.Parameter(np.zeros(100))

    @mode
    def f():
        ops.assign_add(q, 1)
        s = q * 2
        ops.assign(p, s)
        return s

    first, second = f(), f()
    p[0] = -1
    second[1] = -2
    assert (first[:2].tolist(), second[:2].tolist(), p[:2].tolist(), q[0]) == ([2, 2], [4, -2], [-1, 4], 2)


@modes
def test_ndarrays_are_written_and_returned(mode):
    @mode
    def step(a):
        a[0] += 1
        return {"twice": a * 2, "total": a.sum(), "note": "kept"}

    a = np.zeros((2, 4))[:, ::2]
    step(a)
    result = step(a)
    assert a.tolist() == [[2, 2], [0, 0]]
    assert (type(result["twice"]), type(result["total"]), result["note"]) == (np.ndarray, np.float64, "kept")
    assert_allclose(result["twice"], 2 * a)


def test_fuse_writes_shared_memory_at_once_and_snapshots_what_it_reads():
    a = np.ones(100)
    shared = eager.asarray(a)
    with eager.fuse():
        before = shared * 2
        shared += before
        assert a[0] == 3
        after = shared * 2
        a[...] = 0
    assert (before[0], after[0]) == (2, 6)


@modes
def test_arguments_and_outer_tensors_may_alias(mode):
    def run(wrap):
        outer, other = eager.arange(4.0), eager.ones(4)

        @wrap
        def f(a, b):
            a += 1
            outer[0] *= 2
            return a + b + outer[: len(a)]

        calls = [(other, eager.ones(4)), (other, other), (outer, other), (other[1:], other[:3]), (other, outer)]
        return [f(*call) for call in calls * 2], outer, other

    assert_allclose(run(mode), run(lambda f: f), 0, 0)


def test_jit_refuses_to_write_overlapping_ndarrays():
    a, f = np.zeros(3), eager.jit(lambda x, y: ops.assign_add(x, 1) + y)
    assert f(a, a).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="shares memory"):
        f(a[1:], a[:2])
    assert a.tolist() == [1, 1, 1]


@modes
def test_errors_are_raised_at_their_line_and_leave_earlier_writes(mode):
    p = eager.zeros(2)

    def f(x):
        p[0] += 1
        with pytest.raises(ValueError, match="broadcast"):
            x + eager.ones(3)
        with pytest.raises(TypeError, match="bitwise"):
            x & 1
        with pytest.raises(OverflowError):
            x.astype("i1")[0] = 300

    mode(f)(eager.ones(2))
    assert p.tolist() == [1, 0]


def test_an_exception_in_a_fused_region_leaves_the_earlier_writes_done():
    p = eager.zeros(2)
    with pytest.raises(IndexError), eager.fuse():
        p += 1
        p[p.astype(int) + 5] = 9
        p += 1
    assert p.tolist() == [1, 1]
    assert kernels(lambda: p + p + p) == ["add", "add"]


def test_a_jitted_call_that_fails_on_its_data_changes_nothing():
    p = eager.zeros(100)

    @eager.jit
    def f(index):
        p[...] = p * 2 + 1
        return p[index]

    with pytest.raises(IndexError):
        f(eager.array([100]))
    assert (p.max(), f(eager.array([99])).tolist()) == (0, [1])


@pytest.mark.parametrize("read", [np.asarray, eager.Tensor.tolist, lambda x: eager.nonzero(x[None])])
def test_reading_data_under_jit_points_at_the_line_and_names_the_ways_out(read):
    p = eager.zeros(())

    def f(x):
        p[...] = 1
        return read(x)

    with pytest.raises(TypeError, match=r"test_graph.py, line \d+ .*where.*fuse"):
        eager.jit(f, strict=True)(eager.ones(()))
    assert p == 0


def test_a_tensor_that_escapes_from_jit_raises():
    kept = []
    eager.jit(lambda x: kept.append(x + 1))(eager.ones(2))
    for use in (np.asarray, eager.sum, eager.fuse(eager.sum), eager.jit(eager.sum), eager.jit(lambda x: kept[0])):
        with pytest.raises(RuntimeError, match="jit"):
            use(kept[0])


@modes
def test_it_composes_with_the_other_transforms_in_both_orders(mode):
    w = eager.Parameter(sample((3, 3)))

    def f(x):
        out = eager.zeros((2, 3))
        out[0] = eager.tanh(w @ x)
        out[1, [2, 0]] += x[:2] * out[0, 1]
        return ops.lrn(out, 1).sum()

    x = eager.array(sample((3,)))
    check_grads(mode(f), (x,))
    check_vmap(mode(f), (x,))
    for transform in (
        functools.partial(eager.value_and_grad, weights=[w]),
        lambda f: lambda x: eager.jvp(f, (x,), (x,)),
        lambda f: lambda x: eager.vmap(eager.grad(f))(eager.stack([x, -x])),
        lambda f: lambda x: eager.grad(lambda k: f(x * k))(2.0),
        eager.fuse,
        eager.jit,
    ):
        for compiled in (mode(transform(f)), transform(mode(f))):
            for _ in range(2):
                assert_allclose(compiled(x), transform(f)(x))
                w *= 0.9


def test_a_training_step_updates_its_parameters_on_every_call():
    def trained(wrap):
        class Model:
            w = eager.Parameter(sample((4, 2)), "w")

            @wrap
            def step(self, bias, x, rate):
                def loss():
                    return ((x @ self.w + bias) ** 2).mean()

                value, grads = eager.value_and_grad(loss, None, weights=[self.w, bias])()
                for p, g in zip([self.w, bias], grads, strict=True):
                    p -= rate * g
                return value

        model, bias = Model(), eager.Parameter([1.0, 2.0])
        return [model.step(bias, eager.array(sample((5, 4), seed=i)), 0.1 / (i + 1)) for i in range(4)], model.w, bias

    for mode in (eager.fuse, eager.jit):
        assert_allclose(trained(mode), trained(lambda f: f), 1e-14, 0)


@modes
def test_a_parameter_is_one_weight_whether_passed_or_closed_over(mode):
    w, other = eager.Parameter([1.0]), eager.Parameter([1.0])
    f = mode(lambda weights: eager.grad(lambda: (w * 3).sum(), None, weights=weights)()[0])
    with pytest.warns(eager.EagerWarning, match="no weight was reached"):
        assert [f([p]).item() for p in (w, other, w)] == [3, 0, 3]
    closed = mode(eager.grad(lambda: (w * 3).sum(), None, weights=[w]))
    assert closed()[0] == 3
    w.requires_grad = False
    assert closed()[0] == 0


def test_a_jitted_helper_may_close_over_a_tracked_value():
    box = []
    helper = eager.jit(lambda y: box[-1] * y)
    gradient = eager.grad(lambda x: box.append(x) or helper(3.0))
    assert [gradient(1.0), gradient(2.0)] == [3, 3]


def test_equal_arguments_that_compute_differently_have_their_own_signatures():
    by_name = eager.jit(lambda p: p * (p.name != "bias"))
    assert [by_name(eager.Parameter(2.0, name)).item() for name in ("w", "bias")] == [2, 0]
    by_key = eager.jit(lambda table: eager.ones(1, int) * next(iter(table)))
    assert [by_key({key: None}).dtype for key in (1, 1.0)] == [int, float]


@pytest.mark.parametrize("mode", [eager.fuse, eager.jit, lambda f: lambda a: eager.vmap(f)(a[None])[0]])
def test_a_differentiated_ndarray_stays_private(mode):
    a = np.ones(2)
    assert mode(eager.grad(lambda x: ops.assign_add(x, x).sum()))(a).tolist() == [2, 2]
    assert a.tolist() == [1, 1]


def test_fuse_passes_on_containers_for_the_function_to_change():
    state = {"w": np.ones(2)}
    eager.fuse(lambda state: state.update(w=state["w"] + 1))(state)
    assert state["w"].tolist() == [2, 2]


@pytest.mark.parametrize("make", [lambda: np.zeros((4, 5000)), lambda: eager.zeros((4, 10_000))[:, ::2]])
def test_jit_writes_only_the_elements_that_the_function_does(make):
    a, f = make(), eager.jit(lambda a, i: (ops.assign_add(a[i], 1), None)[1])
    assert allocated(f, a, 0) == 0
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: [f(a, i) for _ in range(50)], range(4)))
    assert a.min(1).tolist() == [51, 50, 50, 50]


@modes
def test_results_stay_out_of_a_written_ndarrays_memory(mode):
    @mode
    def f(a, b):
        old = a.copy()
        a[...] = b
        b[...] = old
        old[0] = 9
        return old, a.copy()

    a, b = np.zeros(100), np.ones(100, ">f8" if mode is eager.jit else "f8")
    old, new = f(a, b)
    a += 10
    assert [x[:2].tolist() for x in (a, b, old, new)] == [[11, 11], [0, 0], [9, 0], [1, 1]]


@pytest.mark.parametrize("transform", [eager.grad, lambda f: lambda w: eager.vmap(f)(w[None])])
def test_a_loop_of_jitted_writes_is_linear_under_a_transform(transform):
    put = eager.jit(lambda out, i, row: out.__setitem__(i, out[i - 1] * row))

    def fill(w, steps):
        out = eager.ones((steps, 40))
        for i in eager.arange(steps):
            put(out, i, w)
        return out.sum()

    short, long = (allocated(transform(functools.partial(fill, steps=n)), eager.ones(40)) for n in (100, 400))
    assert long < 4.5 * short


@pytest.mark.parametrize("mode", [lambda f: f, eager.fuse, eager.jit])
def test_a_written_copy_of_shared_memory_leaves_it_alone_under_a_transform(mode):
    a = np.zeros(100)

    @mode
    def f(shared, x):
        part = shared[1:].copy()
        part[0] = 5
        return (part * x).sum()

    assert eager.grad(f, 1)(eager.asarray(a), 1.0) == 5
    assert not a.any()


@eager.jit
def doubled(x):
    return x * 2


@modes
def test_it_binds_pickles_and_copies_as_a_function_does(mode):
    class Model:
        @mode
        def twice(self, x):
            return x * 2

    assert "multiply" in Model().twice.explain(eager.ones(2))
    for clone in (copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))):
        assert clone(mode(eager.negative))(eager.ones(())) == -1
        assert clone(doubled) is doubled


def test_an_unused_index_is_still_checked():
    with pytest.raises(IndexError):
        eager.jit(lambda x, index: (x[index], x)[1])(eager.ones(2), eager.array([5]))


@modes
def test_threads_get_their_serial_results_and_lose_no_write(mode):
    w, count = eager.Parameter(sample((300, 300))), eager.zeros(100_000)

    @mode
    def f(k):
        return eager.grad(lambda: eager.tanh(w * k).sum(), None, weights=[w])()[0]

    bump = mode(lambda: ops.assign_add(count, 1)[0])

    def work(k):
        for _ in range(10):
            bump()
        return f(k + 0.5)

    with ThreadPoolExecutor(4) as pool:
        for k, found in enumerate(pool.map(work, range(8))):
            assert_same(found, f.__wrapped__(k + 0.5))
    assert count.min() == count.max() == 80


def test_another_thread_can_read_a_pending_value():
    seen = []
    with eager.fuse():
        y = eager.ones(3) * 2
        thread = threading.Thread(target=lambda: seen.append((y + 1).tolist()))
        thread.start()
        thread.join()
        y += 1
    assert (seen, y.tolist()) == ([[3, 3, 3]], [3, 3, 3])
