"""The kernels that borrow from NumPy: Python functions on ndarrays, and gufunc loops called on values."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.linalg
from devices import DEVICE

import eager
from eager import distributed, fft, linalg
from eager._core import storage
from eager._core.convert import operand, result
from eager._core.value import spec
from eager.primitives import lapack
from eager.primitives.hosted import Hosted
from eager.primitives.matrices import OnMatrices
from eager.primitives.solving import Solve
from eager.testing import assert_allclose, check_grads, check_vmap


class Calling(Hosted):
    def infer(self, operands, function):
        return spec(operands[0].shape, np.float64)

    def on_host(self, arrays, function):
        return function(arrays[0])


def hosted(function, x):
    return result(Calling("calling")(operand(x), params=function))


def draw(*shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def layouts(x):
    """Arrays of the shape of ``x``: in C order, in Fortran's, by columns, backwards, with gaps, and stretched."""
    backwards, spaced = np.flip(np.flip(x).copy()), np.repeat(x, 2, -1)[..., ::2]
    return [x, np.asfortranarray(x), x.mT.copy().mT, backwards, spaced, np.broadcast_to(x[:1], x.shape)]


def test_a_fresh_result_is_adopted_counted_and_written_in_place():
    x, before = eager.ones(100_000), storage.usage()[0]
    tracemalloc.start()
    y = hosted(np.negative, x)
    y += 3
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 800_000 <= peak < 1_000_000 and storage.usage()[0] == before + 800_000
    assert y.sum() == 200_000
    del y
    assert storage.usage()[0] == before


def test_a_result_that_others_can_reach_is_copied():
    kept, x = np.ones(1000), eager.ones(1000)
    for function in (lambda _: kept, lambda _: kept[:], lambda x: x, lambda x: x[::-1], lambda _: 1):
        y = hosted(function, x)
        y += 1
        assert (y.sum(), x.sum(), kept.sum()) == (2000, 1000, 1000)


def test_a_kernel_is_quiet_and_leaves_the_error_state_alone():
    with np.errstate(all="raise"):
        assert hosted(np.reciprocal, eager.zeros(2)).tolist() == [np.inf] * 2
        with pytest.raises(ZeroDivisionError):
            hosted(lambda _: 1 / 0, eager.zeros(2))
        assert np.geterr()["divide"] == "raise"


def test_a_gufunc_that_numpy_lacks_or_has_changed_declines():
    for absent in (lapack.gufunc("no_such", "(m,m)->()"), lapack.gufunc("inv", "(m,m)->()")):
        assert not absent.fill([operand(np.eye(2))], [spec((), np.float64)])


@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("dtype", "fdFD")
def test_matrices_in_any_layout_with_and_without_the_loops(dtype, loops, monkeypatch):
    if not loops:
        for kind in (OnMatrices, Solve):
            monkeypatch.setattr(kind, "in_loops", lambda *_: False)
    close = [1e-4 if dtype in "fF" else 1e-11] * 2
    stack, sides = draw(2, 3, 4, 4, dtype=dtype) + 9 * np.eye(4, dtype=dtype), draw(2, 3, 4, 2, dtype=dtype)
    for a, b in zip(layouts(stack), layouts(sides), strict=True):
        for name in ("cholesky", "inv", "det", "eigvalsh", "eigvals", "svdvals", "matrix_norm", "norm"):
            assert_allclose(getattr(linalg, name)(a), getattr(np.linalg, name)(a), *close)
        assert_allclose(linalg.solve(a[0], b[:, :1]), np.linalg.solve(a[0], b[:, :1]), *close)
        for ours, theirs in zip(linalg.lstsq(b[0, 0], a[0, 0]), np.linalg.lstsq(b[0, 0], a[0, 0]), strict=True):
            assert_allclose(ours, theirs, *close)
        for trans, lower, unit in np.ndindex(3, 2, 2):
            expected = scipy.linalg.solve_triangular(a[1, 2], b[1, 2], trans, lower, unit)
            assert_allclose(linalg.solve_triangular(a, b, trans, lower, unit)[1, 2], expected, *close)
        if loops:
            assert_allclose(linalg.expm(a / 4)[1, 2], scipy.linalg.expm(a[1, 2] / 4), *close)


@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit])
def test_a_failure_anywhere_in_a_batch_is_raised_and_then_forgotten(wrap):
    good = np.tile(np.eye(2), (3, 4, 1, 1))[:, :3]
    triangular = partial(linalg.solve_triangular, b=good)
    for f, fault, error in [
        *[(f, 0, linalg.LinAlgError) for f in (linalg.inv, linalg.cholesky, triangular)],
        *[(f, np.inf, linalg.LinAlgError) for f in (linalg.svd, linalg.eig, linalg.eigvals)],
        (triangular, np.nan, ValueError),
    ]:
        f, bad = wrap(f), good.copy()[:, ::-1]
        bad[1, 1, 1, 1] = fault
        f(good)
        with pytest.raises(error):
            f(bad)
        f(good)


def test_exponentials_of_hard_matrices():
    assert_allclose(linalg.expm([[1, 1e8], [0, -1]]), [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]], 1e-13, 0)
    assert_allclose(linalg.expm([[0, 100], [-100, 0]])[0], [np.cos(100), np.sin(100)], 1e-13, 0)
    assert linalg.expm([[0, 1e200], [0, 0]]).tolist() == [[1, 1e200], [0, 1]]
    assert linalg.expm([[-1e300]]).tolist() == [[0]]


@pytest.mark.parametrize("name", ["fft", "irfft", "rfft"])
def test_large_transforms_along_each_axis(name):
    x = draw(21, 35, 50, dtype=float if name == "rfft" else complex)
    for array in (x, x.mT, x[::-1, ::2]):
        for axis in range(3):
            f = partial(getattr(fft, name), axis=axis)
            assert_allclose(f(array), getattr(np.fft, name)(array, axis=axis), 1e-12, 1e-12)
    assert_allclose(eager.jit(f)(x), f(x), 0, 0)


def test_large_shifts():
    x = draw(3, 255, 200)
    for axes in (None, (2, 1)):
        assert_allclose(fft.fftshift(x.T, axes), np.fft.fftshift(x.T, axes), 0, 0)
        assert_allclose(eager.vjp(partial(fft.ifftshift, axes=axes), x)[1](x)[0], np.fft.fftshift(x, axes), 0, 0)
    assert_allclose(eager.vmap(fft.fftshift)(x[None]), np.fft.fftshift(x)[None], 0, 0)
    column = np.broadcast_to(x.reshape(1, -1, 1), (1, x.size, 2))
    assert_allclose(fft.ifftshift(column), np.fft.ifftshift(column), 0, 0)
    sharded = distributed.shard_tensor(x, distributed.ProcessMesh([0, 1]), [distributed.Shard(1)])
    for placed in (eager.array(x), eager.array(x, device=DEVICE), sharded):
        assert_allclose(eager.jit(lambda x: fft.fftshift(x, (0, 2)))(placed).numpy(), np.fft.fftshift(x, (0, 2)), 0, 0)


def test_norms_of_long_vectors_and_many_rows():
    x = draw(600, 25, 20, dtype=np.float32)
    assert_allclose(linalg.norm(x.T), np.linalg.norm(x.astype(float)), 2e-7, 0)
    assert_allclose(linalg.matrix_norm(x, keepdims=True), np.linalg.matrix_norm(x, keepdims=True), 1e-6, 0)
    assert linalg.norm(np.ones((0, 3))) == 0 and linalg.matrix_norm(np.ones((2, 0, 3))).tolist() == [0, 0]
    for dtype in "dD":
        check_grads(linalg.matrix_norm, [draw(2, 2, 3, dtype=dtype)])
    check_vmap(linalg.norm, [draw(2, 3)])
    assert_allclose(linalg.norm(eager.array(x[0], device=DEVICE)), np.linalg.norm(x[0]), 1e-6, 0)


def test_diagonals_are_views_of_any_view():
    x = draw(3, 4, 5)
    tensor = eager.array(x)
    views = [
        lambda a: a,
        lambda a: a.T[::-1, 1:, ::2],
        lambda a: a.reshape(6, 10)[1:],
        lambda a: np.broadcast_to(a[0, :, :1], (2, 4, 3)),
        lambda a: (a * 1j).imag,
    ]
    cases = [(view, k, *axes) for view in views for k in (-9, -2, 0, 1, 4) for axes in ((0, 1), (-1, 0))]
    found = [np.diagonal(view(tensor), *rest) for view, *rest in cases]
    expected = [np.diagonal(view(x), *rest) for view, *rest in cases]
    tensor += 1
    x += 1
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape and ours.tolist() == theirs.tolist()
    assert linalg.diagonal(tensor, offset=10**30).shape == (3, 0)
    for view in (x[0].T, np.broadcast_to(x[0, 0], (4, 5)), x.T):
        check_grads(partial(linalg.diagonal, offset=1), [view], order=1)
        assert_allclose(eager.vjp(linalg.trace, eager.asarray(view))[0], np.linalg.trace(view))
    with pytest.raises(ValueError, match="read-only"):
        linalg.diagonal(tensor)[0] = 0
