"""An operand that the examples of a vmap share gets the sum of their gradients, and never one copy for each."""

import itertools

import numpy as np
import pytest
from helpers import peak_bytes, sample

import eager
import eager.numpy as xp
from eager import grad, ops, vmap
from eager.testing import assert_allclose


def weighed(y):
    return (y * np.cos(np.arange(y.size)).reshape(y.shape)).real.sum()


def looped(f):
    return lambda xs: eager.stack([f(x) for x in xs])


def test_a_table_that_is_also_used_outside_the_vmap_keeps_that_gradient_once():
    i = eager.array([0, 1, 1, 2])
    assert grad(lambda t: vmap(lambda j: t[j])(i).sum() + (t * t).sum())(eager.ones(3)).tolist() == [3, 4, 3]


def _written(t, j):
    copy = t.copy()
    copy[j] -= t[0]
    return copy


LOOKUPS = {
    "row": lambda t, j: t[j],
    "column": lambda t, j: t[:, j],
    "element": lambda t, j: t[j, (j + 1) % 3],
    "of a view": lambda t, j: t[::-1, 1:].T[j % 2],
    "several": lambda t, j: t[eager.stack([j, j, 0 * j])],
    "beside a constant index": lambda t, j: t[j, np.array([[0, 2], [2, 2]])],
    "take_along_axis": lambda t, j: eager.take_along_axis(t, j + eager.zeros((3, 1), int), axis=1),
    "written": _written,
}


@pytest.mark.parametrize("outer", [lambda f: f, eager.jit, eager.checkpoint], ids=["plain", "jit", "checkpoint"])
@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_lookups_agree_with_a_loop_however_the_maps_nest(lookup, outer):
    tables, indices = eager.array(sample((2, 3, 3))), eager.array([[0, 1, 1, 2], [2, 2, 0, 1]])
    nests = [
        lambda over, t: over(lambda j: lookup(t[0], j))(indices[0]),
        lambda over, t: over(over(lambda j: lookup(t[0], j)))(indices),
        lambda over, t: over(lambda one: over(lambda j: lookup(one, j))(indices[0]))(t),
        lambda over, t: over(lambda j: over(lambda one: lookup(one, j))(t))(indices[0]),
        lambda over, t: over(lambda row: over(lambda one: over(lambda j: lookup(one, j))(row))(t))(indices),
    ]
    for nest in nests:

        def loss(t, over, nest=nest):
            return eager.sin(t).sum() + weighed(nest(over, t) ** 2) + (t * t).sum()

        expected = grad(loss)(tables, looped)
        assert_allclose(grad(outer(lambda t: loss(t, vmap)))(tables), expected)
        assert_allclose(vmap(lambda t: grad(loss)(t, vmap))(eager.stack([tables, -tables]))[0], expected)


def test_an_empty_batch_adds_nothing():
    nothing = eager.zeros((0, 3), int)
    assert grad(lambda t: vmap(lambda j: t[j])(nothing).sum() + t.sum())(eager.ones(3)).tolist() == [1, 1, 1]
    assert grad(lambda w: vmap(lambda x: w @ x)(nothing * 1.0).sum())(eager.ones((2, 3))).tolist() == [[0] * 3] * 2


LEADS = [(), (1,), (3,), (2, 1), (1, 3), (2, 3)]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 5, 6), (6, 5, 1), (2, 7, 6), (6, 7, 2), (9, 2, 9), (40, 50, 2)])
def test_broadcast_matrix_products_have_the_gradients_that_einsum_gives(m, k, n, dtype):
    def summed_like(x, model):
        x = x.sum(tuple(range(x.ndim - model.ndim)))
        return x.sum(tuple(i for i in range(x.ndim) if model.shape[i] == 1), keepdims=True)

    for first, second in itertools.product(LEADS, LEADS):
        a, b = sample((*first, m, k), dtype), sample((*second, k, n), dtype, 1)
        product, pullback = eager.vjp(eager.matmul, a, b)
        assert_allclose(product, a @ b)
        g = sample(product.shape, dtype, 2)
        to_a, to_b = pullback(g)
        assert_allclose(to_a, summed_like(np.einsum("...mn,...kn->...mk", g, b.conj()), a))
        assert_allclose(to_b, summed_like(np.einsum("...mk,...mn->...kn", a.conj(), g), b))


@pytest.mark.parametrize("product", [eager.matmul, lambda a, b: ops.dense(a, b.T) if b.ndim == 2 else a @ b])
@pytest.mark.parametrize(("left", "right"), list(itertools.product([(5,), (4, 5), (2, 1, 5)], [(5,), (5, 6)])))
def test_a_factor_shared_by_one_map_and_not_the_other_agrees_with_a_loop(left, right, product):
    def loss(a, b, over):
        crossed = over(lambda x: over(lambda y: product(x, y))(b))(a)
        return weighed(crossed) + weighed(over(lambda x: product(x, b[0]))(a) ** 2)

    a, b = eager.array(sample((3, *left), complex)), eager.array(sample((2, *right), complex, 1))
    for found, expected in zip(grad(loss, (0, 1))(a, b, vmap), grad(loss, (0, 1))(a, b, looped), strict=True):
        assert_allclose(found, expected)


def _assigned(shared, x):
    out = eager.zeros_like(x)
    out[...] = shared
    out *= x
    return out


def _scattered(shared, x):
    out = x.copy()
    out[..., np.arange(0, 128, 2)] = shared[:64]
    xp.add.at(out, (..., np.arange(128) // 2), shared)
    return out


N, BATCH = 128, 256
_solve_triangular = eager.linalg.solve_triangular
# The shared operand's shape, one example's, the function of one example, and that of the batch if it is another.
COSTS = {
    "matrix @ vector": ((N, N), (N,), lambda w, x: w @ x, lambda w, x: x @ w.T),
    "vector @ matrix": ((N, N), (N,), lambda w, x: x @ w, None),
    "matrix @ columns": ((N, N), (N, 2), lambda w, x: w @ x, lambda w, x: x.mT.reshape(-1, N) @ w.T),
    "rows @ matrix": ((N, N), (2, N), lambda w, x: x @ w, lambda w, x: x.reshape(-1, N) @ w),
    "heads": ((4, N, 32), (4, 1, N), lambda w, x: x @ w, lambda w, x: x[:, :, 0].swapaxes(0, 1) @ w),
    "dot": ((N * 8,), (N * 8,), lambda w, x: x @ w, None),
    "dense": ((N, N), (N,), lambda w, x: ops.dense(x, w), None),
    "einsum": ((N, 8, 8), (N,), lambda w, x: xp.einsum("...i,ijk->...jk", x, w), None),
    "tensordot": ((N, N), (N,), lambda w, x: eager.tensordot(x, w, axes=1), None),
    "conv2d": ((32, 32, 3, 3), (32, 2, 2), lambda w, x: ops.conv2d(x, w, padding=1), None),
    "solve": ((N, N), (N,), lambda w, x: eager.linalg.solve(w, x), lambda w, x: eager.linalg.solve(w, x.T)),
    "solve_triangular": ((N, N), (N,), _solve_triangular, lambda w, x: _solve_triangular(w, x.T)),
    "gather": ((N * 8, 32), (), lambda t, x: t[(x * 100).astype(int)], None),
    "gather several": ((N * 8, 32), (4,), lambda t, x: t[(x * 100).astype(int)], None),
    "gather columns": ((32, N * 8), (), lambda t, x: t[:, (x * 100).astype(int)], None),
    "scatter": ((N,), (N,), _scattered, None),
    "assign": ((N,), (N,), _assigned, None),
    "pointwise": ((N,), (N,), lambda w, x: eager.where(x > 0, x * w, eager.hypot(x, w)), None),
    "concat": ((N,), (N,), lambda w, x: eager.concat([eager.broadcast_to(w, x.shape), x], axis=-1), None),
    "convolve": ((9,), (N,), lambda w, x: xp.convolve(x, w), lambda w, x: xp.convolve(x.ravel(), w)),
    "interp": ((N * 8,), (4,), lambda t, x: xp.interp(x, np.linspace(-2, 2, N * 8), t), None),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize(("shared", "example", "f", "batched"), COSTS.values(), ids=COSTS)
def test_the_gradient_of_a_vmap_takes_about_the_memory_of_the_batched_call(shared, example, f, batched):
    w, xs = eager.array(sample(shared)), eager.array(sample((BATCH, *example), seed=1))
    if shared == (N, N):
        w += 30 * eager.eye(N)
    mapped = grad(lambda w: eager.sin(vmap(f, (None, 0))(w, xs)).sum())
    whole = grad(lambda w: eager.sin((batched or f)(w, xs)).sum())
    if f is not COSTS["convolve"][2]:  # whose batched form also mixes neighbouring rows
        assert_allclose(mapped(w), whole(w), rtol=1e-6, atol=1e-8)
    whole(w), mapped(w)
    assert peak_bytes(lambda: mapped(w)) <= 3 * peak_bytes(lambda: whole(w))


@pytest.mark.unsanitized
def test_a_convolution_with_many_channels_stores_no_weights_for_each_image():
    w, x = eager.ones((128, 128, 3, 3), "float32"), eager.ones((32, 128, 2, 2), "float32")
    assert peak_bytes(lambda: grad(lambda w, x: ops.conv2d(x, w, padding=1).sum(), (0, 1))(w, x)) < 5 * w.nbytes
