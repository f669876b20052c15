"""The edge of a transform: arguments that share data, what a function closes over, and the function that comes back."""

import copy
import functools
import inspect
import pickle
import sys
import tracemalloc
from types import FunctionType, SimpleNamespace

import numpy as np
import pytest

import eager
from eager import grad, jit, vmap
from eager._core import storage
from eager._core.overlap import any_shared


def bump(p, q):
    p += 1
    q += 1
    return p + 0, q + 0


@pytest.mark.parametrize("mode", [jit, eager.fuse, lambda f: jit(jit(f))])
@pytest.mark.parametrize(
    "views",
    [
        lambda z: (z.real, z),
        lambda z: (z, z.imag),
        lambda z: (z.real, z.real),
        lambda z: (z.real, z.imag),
        lambda z: (z.real[1:], z[:2]),
        lambda z: (z.real.reshape(-1), z.T),
    ],
)
def test_written_parts_of_one_complex_tensor_alias_as_in_numpy(mode, views):
    f, array = mode(bump), np.arange(6.0).reshape(3, 2) * (1 + 2j)
    z = eager.array(array)
    f(*map(eager.array, views(z)))  # a recording for arguments that share nothing
    for _ in range(2):
        assert [x.tolist() for x in f(*views(z))] == [x.tolist() for x in bump(*views(array))]
        assert z.tolist() == array.tolist()


def test_a_linked_argument_aliases_a_closure_and_an_ndarray():
    z = eager.array([0j])
    jit(lambda p: bump(p, z))(z.real)
    real = z.real
    jit(lambda q: bump(real, q))(z)
    assert z == 4
    array = np.zeros(1, complex)
    jit(bump)(eager.asarray(array).real, array)
    assert array == 2


def test_a_row_at_a_hidden_index_aliases_its_matrix():
    def f(x):
        x = x * 1
        jit(bump)(x[x[:, 0].argmax()], x)
        return x

    x = eager.array([[1.0, 2.0], [3.0, 4.0]])
    assert jit(f)(x).tolist() == vmap(f)(x[None])[0].tolist() == [[2, 3], [5, 6]]


INNER = {
    "jit": lambda row: jit(lambda y: row * y)(2.0),
    "jit of jit": lambda row: jit(jit(lambda y: row * y))(2.0),
    "an argument of jit": lambda row: jit(lambda row: row * 2)(row),
    "fuse": lambda row: eager.fuse(lambda y: row * y)(2.0),
    "vmap": lambda row: vmap(lambda y: row * y)(eager.array([2.0]))[0],
    "grad": lambda row: grad(lambda y: (row * y * 2).sum())(eager.ones(2)),
    "jit of grad": lambda row: jit(grad(lambda y: (row * y * 2).sum()))(eager.ones(2)),
    "grad of jit": lambda row: grad(jit(lambda y: (row * y * 2).sum()))(eager.ones(2)),
    "by the row": lambda row: grad(lambda row: (row * row).sum())(row),
    "jvp": lambda row: eager.jvp(lambda y: row * y, (1.0,), (2.0,))[1],
    "a write": lambda row: (jit(lambda y: row.__imul__(y))(2.0), row)[1],
    "a pullback": lambda row: jit(eager.vjp(lambda y: row * y, eager.ones(2))[1])(eager.full(2, 2.0))[0],
}


@pytest.mark.parametrize("inner", INNER.values(), ids=INNER)
def test_a_transform_may_close_over_a_row_at_a_hidden_index(inner):
    def f(x):
        x = x * 1
        return inner(x[x[:, 0].argmax()])

    batch, expected = eager.array([[[1.0, 2.0], [3.0, 4.0]], [[9.0, 2.0], [3.0, 4.0]]]), [[6, 8], [18, 4]]
    assert list(map(eager.Tensor.tolist, map(jit(f), batch))) == expected
    for outer in (vmap(f), jit(vmap(f)), vmap(jit(f))):
        assert outer(batch).tolist() == expected
    assert jit(grad(lambda x: f(x).sum()))(batch[0]).tolist() == [[0, 0], [2, 2]]


def doubles_first(x, y):
    x *= 2
    return (x * y).sum()


def doubles_second(x, y):
    y *= 2
    return (x * y).sum()


ON_ONE_ARRAY = {
    "value_and_grad": lambda a: eager.value_and_grad(doubles_first)(a, a),
    "both": lambda a: grad(doubles_first, (0, 1))(a, a),
    "a view": lambda a: grad(doubles_first)(a, y=a[::-1]),
    "a tensor on it": lambda a: grad(doubles_first)(a, eager.asarray(a)),
    "the other is written": lambda a: grad(doubles_second)(a, a),
    "vjp": lambda a: eager.vjp(doubles_first, a, a),
    "jvp": lambda a: eager.jvp(doubles_first, (a, a), (np.ones(2), np.ones(2))),
    "jacfwd": lambda a: eager.jacfwd(doubles_first)(a, a),
    "hessian": lambda a: eager.hessian(doubles_first)(a, a),
    "hvp": lambda a: eager.hvp(doubles_first)(a, np.ones(2), a),
    "jit": lambda a: jit(grad(doubles_first))(a, a),
    "fuse": lambda a: eager.fuse(grad(doubles_first))(a, a),
    "vmap": lambda a: vmap(grad(doubles_first))(a[None], a[None]),
}


@pytest.mark.parametrize("call", ON_ONE_ARRAY.values(), ids=ON_ONE_ARRAY)
def test_writing_a_differentiated_ndarray_that_has_a_second_name_raises(call):
    with pytest.raises(ValueError, match="pass a copy"):
        call(np.ones(2))


@pytest.mark.parametrize("transform", [grad, eager.jacfwd, vmap, jit])
def test_writing_an_ndarray_that_the_function_also_closes_over_warns(transform):
    a = np.ones((1, 2))
    with pytest.warns(eager.EagerWarning, match="also names"):
        transform(lambda x: doubles_first(x, a))(a)
    params = {"y": a}
    with pytest.warns(eager.EagerWarning, match="also names"):
        transform(lambda x: doubles_first(x, **params))(a)


@pytest.mark.parametrize("transform", [grad, eager.jacfwd, eager.jacrev])
def test_writing_a_differentiated_ndarray_that_lies_in_another_argument_warns(transform):
    table = np.arange(4.0).reshape(2, 2)
    with pytest.warns(eager.EagerWarning, match="also names"):
        assert transform(lambda x, table: doubles_first(x, table[:, 1]))(table[:, 0], table).tolist() == [2, 6]
    with pytest.warns(eager.EagerWarning, match="also names"):
        assert (transform(lambda x, options: doubles_first(x, 1))(table, {"x0": table}) == 2).all()
    with pytest.raises(ValueError, match="pass a copy"):
        transform(lambda p, y: doubles_first(p["x"], y))({"x": table}, table)
    with pytest.raises(ValueError, match="pass a copy"):
        transform(doubles_first, (0, 1))(table[:, 0], table)


def test_a_jitted_gradient_may_write_a_column_of_another_argument_in_private():
    table, f = np.arange(4.0).reshape(2, 2), jit(grad(lambda x, table: doubles_first(x, table[:, 1])))
    with pytest.warns(eager.EagerWarning, match="also names"):
        assert f(table[:, 0], table).tolist() == [2, 6]
    assert table.tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="pass a copy"):
        jit(grad(doubles_first))(table, table[::-1])


@pytest.mark.parametrize("transform", [grad, eager.jacfwd, eager.hessian, lambda f: jit(grad(f))])
def test_a_differentiated_ndarray_with_one_name_is_written_in_private(transform):
    a = np.ones(4)
    transform(doubles_first)(a[::2], a[1::2])
    transform(lambda x, y: (x * y).sum())(a, a)
    assert a.tolist() == [1, 1, 1, 1]


def test_the_search_for_shared_memory_agrees_with_comparing_each_pair():
    rng, base, answers = np.random.default_rng(0), np.zeros((30, 60)), set()
    for _ in range(100):
        arrays = [base[:: rng.choice([-1, 1, 2]), j] for j in rng.permutation(60)[:20]]
        arrays.append(base.view(np.float32)[rng.integers(30), rng.integers(120) :][:2])
        suspects = set(rng.permutation(21)[: rng.integers(1, 21)].tolist())
        expected = any(np.shares_memory(arrays[i], arrays[j]) for i in suspects for j in range(21) if j != i)
        assert any_shared(arrays, suspects) == expected
        answers.add(expected)
    assert answers == {False, True}


def scaled_by(get):
    return eager.custom_vjp(lambda x: x * get()).defvjp(lambda x: (x * get(), None), lambda _, g: (g * get(),))


@pytest.mark.parametrize("outer", [lambda f: f, jit, eager.fuse, vmap])
@pytest.mark.parametrize("make", [eager.array, np.array])
@pytest.mark.parametrize("place", ["variable", "view", "attribute", "item"])
def test_a_backward_rule_sees_what_it_closes_over_as_it_was(place, make, outer):
    def f(x):
        k = make([1.0])
        view, box, items = k[:], SimpleNamespace(k=k), {"k": k}
        get = {"variable": lambda: k, "view": lambda: view, "attribute": lambda: box.k, "item": lambda: items["k"]}
        y = scaled_by(get[place])(x)
        k[...] *= 5
        return scaled_by(get[place])(y).sum(), k

    slope, k = outer(grad(f, has_aux=True))(eager.ones((1, 1)))
    assert slope == 5 and k == 5


def test_a_forward_rule_that_runs_again_sees_what_it_closes_over_as_it_was():
    k = eager.ones(())
    f = eager.custom_vjp(lambda x: x * k).defvjp(lambda x: eager.vjp(lambda x: x * k, x), lambda pull, g: pull(g))
    pullback = eager.vjp(vmap(f), eager.ones(2))[1]
    k[...] = 5
    assert pullback(eager.ones(2))[0].tolist() == [1, 1] and k == 5


def test_a_mapped_rule_does_not_store_a_shared_cotangent_for_every_example():
    rng, peaks = np.random.default_rng(0), []
    w, rows = eager.array(rng.normal(size=(128, 128))), eager.array(rng.normal(size=(500, 128)))

    def backward(saved, g):
        found = g[:, None] * saved[1], g @ saved[0]
        peaks.append(storage.usage()[0])
        return found

    f = eager.custom_vjp(lambda w, x: w @ x).defvjp(lambda w, x: (w @ x, (w, x)), backward)
    before = storage.usage()[0]
    found = grad(lambda w, x: (vmap(f, (None, 0))(w, x) ** 2).sum(), (0, 1))(w, rows)
    np.testing.assert_allclose(found[0], 2 * (rows @ w.T).T @ rows, atol=1e-8)
    np.testing.assert_allclose(found[1], 2 * (rows @ w.T) @ w, atol=1e-8)
    assert max(peaks) - before < 10e6


def test_a_backward_rule_may_still_collect_into_what_it_closes_over():
    total, calls = eager.zeros(1), []

    def collect(_, g):
        total[...] += g
        calls.append(None)
        return (g,)

    tap = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), collect)
    pullback = eager.vjp(lambda x: tap(tap(x) * 2), eager.ones(1))[1]
    pullback(eager.ones(1))
    assert total == 3 and len(calls) == 2
    other = eager.zeros(1)
    tap.defvjp(lambda x: (x, None), lambda _, g: (other.__iadd__(g) * 0 + g,))
    pullback = eager.vjp(tap, eager.ones(1))[1]
    other[...] = 10
    assert pullback(eager.ones(1)) == (1,) and other == 11


def test_a_backward_rule_whose_variable_was_rebound_warns():
    k = 1.0
    f = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x * k, None), lambda _, g: (g * k,))
    pullback = eager.vjp(f, 1.0)[1]
    k *= 5
    with pytest.warns(eager.EagerWarning, match="'k', which was rebound"):
        pullback(1.0)


@pytest.mark.parametrize("make", [float, eager.array, np.array])
def test_a_backward_rule_whose_attribute_or_item_was_rebound_warns(make):
    box, items, row = SimpleNamespace(k=make(1.0)), {"k": make(1.0), "loss": 0.0}, [make(1.0)]
    pullbacks = [eager.vjp(scaled_by(get), 1.0)[1] for get in (lambda: box.k, lambda: items["k"], lambda: row[0])]
    items["loss"] = 1.0
    assert [each(1.0) for each in pullbacks] == [(1,)] * 3
    box.k, items["k"], row[0] = box.k * 5, items["k"] * 5, row[0] * 5
    for pullback, place in zip(pullbacks, ["attribute 'k'", "item 'k'", "item 0"], strict=True):
        with pytest.warns(eager.EagerWarning, match=f"{place}, which was rebound"):
            pullback(1.0)


def test_a_backward_rule_may_log_a_counter_and_keep_its_own_totals():
    step, log, totals = 0, [], {"g": 0.0}

    def backward(_, g):
        log.append(step)
        totals["g"] += g.item()
        return (g,)

    tap = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), backward)
    pullback = eager.vjp(lambda x: tap(tap(x)), 1.0)[1]
    step += 1
    assert pullback(1.0) == (1,) and log == [1, 1] and totals == {"g": 2}


@pytest.mark.parametrize("make", [eager.array, np.array])
def test_rewinding_an_array_that_only_the_backward_rule_reads_warns(make):
    mask = make([1.0, 1.0])
    gate = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), lambda _, g: (g * mask,))
    pullback = eager.vjp(gate, eager.ones(2))[1]
    mask[1] = 0
    with pytest.warns(eager.EagerWarning, match="written after the forward pass"):
        assert pullback(eager.ones(2))[0].tolist() == [1, 1]
    assert mask.tolist() == [1, 0]


@pytest.mark.parametrize("outer", [lambda f: f, jit])
def test_a_branch_that_returns_a_constant_need_not_reach_a_weight(outer):
    w, old = eager.Parameter([1.0]), eager.zeros(())
    for f in (lambda: 0.0, lambda: eager.zeros(()), lambda: eager.array(0.0)):
        assert outer(grad(f, None, weights=[w]))() == (0,)
    loss = w.sum()
    for f in (lambda: old, lambda: loss, lambda: loss * 1):
        with pytest.warns(eager.EagerWarning, match="no weight was reached"):
            outer(grad(f, None, weights=[w]))()


@pytest.mark.parametrize("outer", [lambda f: f, jit])
def test_a_loss_that_reaches_no_weight_warns(outer):
    w, unused = eager.Parameter([1.0]), eager.Parameter([1.0])
    loss = (w * 2).sum()
    with pytest.warns(eager.EagerWarning, match="no weight was reached") as caught:
        assert outer(grad(lambda: loss * 2, None, weights=[w]))() == (0,)
    assert caught[0].filename == __file__
    for f in (lambda: w.sum() * 0, lambda: eager.stop_gradient(w).sum(), lambda: w.fill(2.0) or w.sum()):
        assert outer(grad(f, None, weights=[unused, w]))() == (0, 0)
    assert outer(grad(lambda: loss, None, weights=[eager.Parameter([1.0], requires_grad=False)]))() == (0,)


@pytest.mark.unsanitized
def test_the_hessian_of_many_residuals_is_as_wide_as_the_parameters():
    t = np.linspace(0, 1, 5000)
    tracemalloc.start()
    try:
        found = eager.hessian(lambda p: p[0] * eager.exp(p[1] * t))(np.array([2.0, -1.0]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    e = np.exp(-t)
    np.testing.assert_allclose(found, np.moveaxis([[0 * t, t * e], [t * e, 2 * t * t * e]], -1, 0))
    assert peak < 20e6


@pytest.mark.parametrize("make", [np.asarray, eager.array])
def test_fuse_keeps_a_bounded_number_of_bytes(make):
    s, most = eager.zeros(2**18), 0
    before = storage.usage()[0]
    with eager.fuse():
        for i in range(100):
            s += make(np.full(2**18, float(i)))
            most = max(most, storage.usage()[0] - before)
    assert (s == 4950).all() and 4e6 < most < 64e6


def steps_of(f):
    """How many lines of Python, and calls from them, ``f()`` runs."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        f()
    finally:
        sys.settrace(outer)
    return count


def increment_all(xs):
    for x in xs:
        x += 1
    return xs[0]


def overwrite_all(xs):
    for x in xs[1:]:
        x[...] = xs[0] * 2 + len(xs)
    return xs[0]


@pytest.mark.parametrize("f", [increment_all, overwrite_all])
@pytest.mark.parametrize("transform", [jit, vmap])
@pytest.mark.parametrize("columns", [False, True])
def test_writing_many_ndarrays_takes_linear_work(transform, f, columns, monkeypatch):
    comparisons, compare = [], np.shares_memory
    monkeypatch.setattr(np, "shares_memory", lambda *pair: comparisons.append(None) or compare(*pair))

    def work(count):
        xs = list(np.ones((2, 1, count)).transpose(2, 0, 1)) if columns else [np.ones((2, 1)) for _ in range(count)]
        steps = steps_of(lambda: transform(f)(xs))
        assert xs[-1][0] == (2 if f is increment_all else count + 2)
        with pytest.raises(ValueError, match="pass a copy"):
            transform(f)([*xs, xs[-1][::-1]])
        return steps

    transform(f)([np.ones((2, 1))])  # which converts it
    assert work(400) < 4.5 * work(100) and len(comparisons) < 20 * 500


def test_the_first_step_of_adam_takes_linear_work():
    def work(count):
        weights = [eager.Parameter([1.0]) for _ in range(count)]
        return steps_of(lambda: eager.optim.Adam(weights)([eager.ones(1) for _ in weights]))

    assert work(200) < 4.2 * work(50)


def test_an_optimizer_names_argnums_when_it_gets_both_kinds_of_gradient():
    for count in (1, 2, 3):
        weights = [eager.Parameter([1.0]) for _ in range(count)]
        grads = grad(lambda x, weights=weights: (sum(weights) * x).sum(), weights=weights)(eager.ones(1))
        with pytest.raises(TypeError, match="argnums=None"):
            eager.optim.SGD(weights)(grads)


def cube(x, scale=1.0):
    """The cube."""
    return (scale * x**3).sum()


@grad
def decorated(x):
    return x * x


@pytest.mark.parametrize(
    "name",
    ["grad", "value_and_grad", "vmap", "jacobian", "jacfwd", "jacrev", "hessian", "elementwise_grad", "jit", "fuse"],
)
def test_a_transformed_function_says_what_it_is_and_stays_a_function(name):
    f, x = getattr(eager, name)(cube), eager.ones(1)
    assert repr(f) == f"<function {name}(cube)>" and repr(grad(f)) == f"<function grad({name}(cube))>"
    assert (f.__name__, f.__doc__, f.__wrapped__) == ("cube", "The cube.", cube)
    assert inspect.signature(f) == inspect.signature(cube)
    assert pickle.loads(pickle.dumps(f))(x, scale=2.0) == f(x, scale=2.0)


@pytest.mark.parametrize("transform", [grad, vmap, eager.hessian, eager.checkpoint])
def test_a_transformed_function_can_be_inspected_and_wrapped(transform):
    f, x = transform(cube), eager.full(1, 2.0)
    assert inspect.isfunction(f) and inspect.getfullargspec(f)[:4] == ([], "args", "kwargs", None)
    assert list(inspect.signature(f, follow_wrapped=False).parameters) == ["args", "kwargs"]
    assert FunctionType(f.__code__, f.__globals__, None, f.__defaults__, f.__closure__)(x) == f(x)

    class Counted:
        def __init__(self, f):
            self._f = f
            functools.update_wrapper(self, f)

    assert all(Counted(each)._f is each for each in (f, jit(f), eager.fuse(f)))


def test_transformed_functions_serve_as_decorators_and_methods():
    class Model:
        @lambda f: grad(f, 1)
        def slope(self, x, name=2.0, f=1.0):
            return name * f * x

    assert Model().slope(1.0, name=3.0, f=2.0) == 6 and "self" not in inspect.signature(Model().slope).parameters
    assert pickle.loads(pickle.dumps(decorated)) is decorated is copy.deepcopy(decorated)
    assert [repr(each(cube)) for each in (eager.hvp, eager.custom_vjp)] == [
        "<function hvp(cube)>",
        "<function custom_vjp(cube)>",
    ]
    assert list(inspect.signature(eager.hvp(cube)).parameters)[:2] == ["x", "v"]


@pytest.mark.parametrize("outer", [eager.vmap, lambda f: lambda x: eager.vjp(f, x)[0]])
def test_a_jitted_function_that_has_to_run_its_python_still_returns_new_tensors(outer):
    def f(p):
        eager.jit(eager.checkpoint(lambda q: q))(p)[...] = 5
        return p

    assert outer(f)(eager.ones((1, 2))).tolist() == [[1, 1]]
