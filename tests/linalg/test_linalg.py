"""``eager.linalg`` and ``numpy.linalg`` on tensors, against NumPy, SciPy and finite differences."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from devices import DEVICE

import eager
from eager import distributed, linalg
from eager.primitives import lapack
from eager.testing import assert_allclose, check_grads, check_vmap

DTYPES = [np.float64, np.complex128]


def draw(*shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def dominant(*shape, dtype=np.float64):
    """Regular, and positive definite whichever triangle is read, though not symmetric."""
    return (draw(*shape, dtype=dtype) + (2 * shape[-1] + np.arange(shape[-1])) * np.eye(shape[-1])).astype(dtype)


def of_rank(rank, m, n, dtype=np.float64):
    return draw(m, rank, dtype=dtype) @ draw(rank, n, dtype=dtype, seed=1)


def adjoint(x):
    return eager.conj(x).mT


def listed(found):
    return list(found) if isinstance(found, tuple) else [found]


def assert_same(found, expected, rtol=1e-9):
    for ours, theirs in zip(listed(found), listed(expected), strict=True):
        assert isinstance(ours, eager.Tensor) and (ours.shape, ours.dtype) == (
            np.shape(theirs),
            np.asarray(theirs).dtype,
        )
        assert_allclose(ours, theirs, rtol, rtol)


SQUARE, STACK, TALL, WIDE = (3, 3), (2, 3, 3), (4, 2), (2, 2, 4)
# A name in numpy.linalg, the arguments' shapes, and keywords. Square arguments are dominant.
CALLS = [
    *[(name, [STACK], {}) for name in ("cholesky", "inv", "det", "slogdet", "eigh", "eigvalsh", "eig", "eigvals")],
    *[(name, [shape], {}) for name in ("qr", "svdvals", "pinv", "cond") for shape in (TALL, WIDE)],
    ("cholesky", [SQUARE], {"upper": True}),
    ("eigh", [SQUARE], {"UPLO": "U"}),
    ("eigvalsh", [SQUARE], {"UPLO": "U"}),
    ("qr", [(3, 2)], {"mode": "r"}),
    ("solve", [STACK, (3,)], {}),
    ("solve", [SQUARE, (2, 3, 2)], {}),
    ("lstsq", [TALL, (4,)], {}),
    ("lstsq", [(2, 3), (2, 4)], {}),
    ("pinv", [SQUARE], {"hermitian": True}),
    ("pinv", [(4, 3)], {"rcond": 0.5}),
    ("svd", [SQUARE], {"hermitian": True}),
    ("svd", [TALL], {"compute_uv": False}),
    ("cond", [STACK], {"p": 1}),
    ("matrix_power", [STACK], {"n": -3}),
    ("cross", [(3, 2), (3, 1)], {"axis": 0}),
    ("outer", [(2,), (3,)], {}),
    ("trace", [WIDE], {"offset": 1}),
    ("diagonal", [TALL], {"offset": -1}),
    ("norm", [WIDE], {}),
    ("norm", [WIDE], {"ord": "nuc", "axis": (2, 0), "keepdims": True}),
    ("vector_norm", [WIDE], {"ord": 3, "axis": (0, 2)}),
    ("tensorinv", [(2, 3, 6)], {}),
    ("tensorsolve", [(2, 6, 3), (6,)], {"axes": (0, 2)}),
]
each_call = pytest.mark.parametrize(("name", "shapes", "options"), CALLS, ids=lambda x: x if type(x) is str else "")


def prepared(name, shapes, options, dtype):
    arrays = [(dominant if shape[-2:] == SQUARE else draw)(*shape, dtype=dtype) for shape in shapes]
    return lambda *args: getattr(np.linalg, name)(*args, **options), arrays


@each_call
def test_values_and_dtypes_are_numpys(name, shapes, options):
    for dtype in (*DTYPES, np.float32, np.complex64, np.int32):
        f, arrays = prepared(name, shapes, options, dtype)
        try:
            expected = f(*arrays)
        except linalg.LinAlgError:
            assert dtype == np.int32  # rounding to integers made it singular
            continue
        if name == "cond":
            expected = expected.real  # NumPy 2.0 gives some as complex numbers
        assert_same(f(*map(eager.array, arrays)), expected, 1e-9 if dtype in DTYPES else 1e-3)


@each_call
def test_derivatives_in_every_mix_of_modes(name, shapes, options):
    for dtype in DTYPES:
        f, arrays = prepared(name, shapes, options, dtype)
        # The sign that LAPACK gives a complex eigenvector of a real matrix jumps under the smallest change.
        check_grads((lambda a, f=f: [x * x for x in f(a)]) if name == "eig" else f, arrays)


@each_call
def test_transforms_change_nothing(name, shapes, options):
    f, arrays = prepared(name, shapes, options, np.complex128)

    def loss(*args):
        return sum(abs(each).sum() for each in listed(f(*args)) if each.dtype.kind in "fc")

    step, tensors = eager.value_and_grad(loss), list(map(eager.array, arrays))
    expected = step(*tensors)
    compiled = eager.jit(step)
    for found in (eager.fuse(step)(*tensors), compiled(*tensors), compiled(*tensors)):
        assert_allclose(found, expected, 1e-12, 1e-12)
    assert_allclose(eager.grad(eager.jit(loss))(*tensors), expected[1], 1e-12, 1e-12)
    others = [1.5 * tensors[0].conj(), *tensors[1:]]
    mapped = eager.vmap(step, (-1, *[None] * len(tensors[1:])))(eager.stack([tensors[0], others[0]], -1), *tensors[1:])
    assert_allclose([each[1] for each in mapped], list(step(*others)), 1e-9, 1e-9)


@each_call
def test_batched_hessians(name, shapes, options):
    f, (a, *others) = prepared(name, shapes, options, np.float64)
    slope = eager.grad(lambda a: sum((abs(x) ** 3).sum() for x in listed(f(a, *others)) if x.dtype.kind in "fc"))
    directions = draw(2, *a.shape)
    expected = np.stack([eager.jvp(slope, [a], [each])[1] for each in directions])
    assert_allclose(eager.vmap(lambda each: eager.jvp(slope, [a], [each])[1])(directions), expected, 1e-9, 1e-9)
    assert_allclose(eager.vmap(eager.vjp(slope, a)[1])(directions)[0], expected, 1e-7, 1e-7)


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 0), (3, 0), (0, 3)])
def test_empty_matrices(shape):
    names = ["qr", "svd", "svdvals", "pinv", "matrix_norm", "trace"]
    names += ["cholesky", "inv", "det", "slogdet", "eigh", "eigvalsh"] if shape[-1] == shape[-2] else []
    for name in names:
        f = getattr(linalg, name)
        assert_same(f(eager.zeros(shape)), getattr(np.linalg, name)(np.zeros(shape)))
        assert eager.grad(lambda a, f=f: sum(x.sum() for x in listed(f(a))))(eager.zeros(shape)).shape == shape
        eager.jvp(f, [eager.zeros(shape)], [eager.zeros(shape)])


def test_norms_of_every_order():
    x = draw(2, 3, 4, dtype=complex)
    for order in (None, 0, 1, -1, 2, -2, 0.5, 3, np.inf, -np.inf):
        assert_same(linalg.norm(x, order, -2, True), np.linalg.norm(x, order, -2, True))
    for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        assert_same(linalg.norm(x, order, (2, 0)), np.linalg.norm(x, order, (2, 0)))
        assert_same(np.linalg.cond(eager.array(x[..., :3]), order), np.linalg.cond(x[..., :3], order).real)
        assert not eager.grad(linalg.norm)(np.zeros((2, 3)), order).any()
    for order in (None, 0.5, 1, 2, 3, np.inf):
        assert not eager.grad(linalg.norm)(np.zeros(3), order).any()
        assert not eager.jvp(lambda v, p=order: linalg.norm(v, p), [np.zeros(3, complex)], [np.ones(3, complex)])[1]
    assert np.linalg.cond(eager.ones((2, 2)), "nuc") == np.linalg.cond(eager.zeros((2, 2))) == np.inf


def test_ranks_chains_and_powers():
    a = np.stack([of_rank(2, 4, 3), draw(4, 3)])
    for options in ({}, {"tol": 1.0}, {"rtol": np.array([0.9, 0.0])}):
        assert_same(np.linalg.matrix_rank(eager.array(a), **options), np.linalg.matrix_rank(a, **options))
    assert_same(np.linalg.lstsq(eager.array(a[0]), a[1]), np.linalg.lstsq(a[0], a[1]))
    chain = [draw(4), draw(4, 2), draw(2, 5), draw(5, 3), draw(3)]
    for factors in (chain, chain[1:], chain[:-1], chain[1:3]):
        assert_same(np.linalg.multi_dot([eager.array(factors[0]), *factors[1:]]), np.linalg.multi_dot(factors))
    whole = np.arange(4).reshape(2, 2)
    for n in (0, 1, 6):
        assert_same(linalg.matrix_power(whole, n), np.linalg.matrix_power(whole, n))
    assert not np.shares_memory(linalg.matrix_power(whole, 1), whole)


@pytest.mark.parametrize("n", [3, 70])
def test_triangular_solves_are_scipys(n):
    a, b = np.eye(n) + draw(n, n, dtype=complex) / n, draw(n, 2, dtype=complex)
    for lower in (False, True):
        assert_same(
            linalg.cho_solve((a, lower), b[:, 0]),
            scipy.linalg.cho_solve((np.tril(a) if lower else np.triu(a), lower), b[:, 0]),
        )
        for trans, unit in ((0, False), ("T", True), (2, False)):
            assert_same(
                linalg.solve_triangular(a, b, trans, lower, unit),
                scipy.linalg.solve_triangular(a, b, trans, lower, unit),
            )
            check_grads(linalg.solve_triangular, [a, b, trans, lower, unit], order=2 if n == 3 else 1)
    check_grads(lambda a, b: linalg.cho_solve((a, True), b), [a.real, b.real], order=1)


@pytest.mark.parametrize("wide", [True, False])
def test_lapack_is_found_under_the_names_that_accelerate_gives_it(wide, monkeypatch):
    names = ["dgetrf", "dgetrs", "dtrsm", "zgetrf", "zgetrs", "ztrsm"]
    library = SimpleNamespace()
    for name in names:  # it also keeps an older LAPACK, under the usual names
        vars(library).update({f"{name}_": "old", f"{name}$NEWLAPACK": False, f"{name}$NEWLAPACK$ILP64": True})
    monkeypatch.setattr(ctypes, "CDLL", lambda path: library)
    monkeypatch.setattr(np.linalg._umath_linalg, "_ilp64", wide)
    integer = ctypes.c_int64 if wide else ctypes.c_int32
    assert lapack.lu_routines.__wrapped__() == dict.fromkeys(names, wide) | {"integer": integer}


@pytest.mark.parametrize("exposed", [True, False])
def test_a_large_solve_is_factored_once_for_all_its_derivatives(exposed, monkeypatch):
    if not exposed:
        monkeypatch.setattr(lapack, "lu_routines", lambda: None)
    a, b = dominant(2, 64, 64, dtype=complex)[:, ::-1], draw(64)
    check_grads(linalg.solve, [a, b])
    check_vmap(linalg.solve, [a[0].real, b], rtol=1e-6)
    step = eager.grad(lambda a: linalg.solve(a, b).sum())
    assert_allclose(eager.jit(step)(a.real), step(a.real))
    with pytest.raises(linalg.LinAlgError):
        step(np.ones((64, 64)))
    if exposed and lapack.lu_routines():
        calls, factor = [], lapack.lu_factor
        monkeypatch.setattr(lapack, "lu_factor", lambda a: calls.append(1) or factor(a))
        monkeypatch.setattr(np.linalg, "solve", None)
        eager.jvp(step, [a.real], [a.imag])
        assert calls == [1]


def test_expm():
    stack = draw(4, 3, 3, dtype=complex) * np.array([0, 1e-3, 1, 20])[:, None, None]
    assert_same(linalg.expm(stack), scipy.linalg.expm(stack))
    lopsided = np.array([[1, 1e10], [0, -1]])
    assert_allclose(linalg.expm(lopsided), [[np.e, 1e10 * np.sinh(1)], [0, 1 / np.e]], 1e-13)
    assert np.isnan(linalg.expm([[np.nan]]).item())
    check_grads(linalg.expm, [stack[:3]])
    check_vmap(eager.grad(lambda a: linalg.expm(a)[0, 1]), [stack[2].real])
    slope = eager.jvp(linalg.expm, [stack[2]], [1e12 * stack[3]])[1]
    assert_allclose(slope, 1e12 * scipy.linalg.expm_frechet(stack[2], stack[3])[1], 1e-11)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [STACK, (5, 2), (2, 2, 5)])
def test_singular_vectors_and_complements(shape, dtype):
    k = min(shape[-2:])

    def well_defined(a, full):
        u, s, vh = linalg.svd(a, full)
        pairs = u[..., :, None, :k] * vh.mT[..., None, :, :k]
        return pairs, s, abs(u[..., :k]), u[..., k:] @ adjoint(u[..., k:]), adjoint(vh[..., k:, :]) @ vh[..., k:, :]

    def complete(a):
        q, r = linalg.qr(a, "complete")
        return q[..., :k], r, q[..., k:] @ adjoint(q[..., k:])

    a = draw(*shape, dtype=dtype)
    for full in (False, True):
        assert_same(linalg.svd(a, full), np.linalg.svd(a, full))
        check_grads(well_defined, [a, full])
    assert_same(linalg.qr(a, "complete"), np.linalg.qr(a, "complete"))
    check_grads(complete, [a])
    if dtype is np.float64:
        check_grads(linalg.svd, [a, False])


@pytest.mark.parametrize("dtype", DTYPES)
def test_det_of_singular_matrices_to_third_order(dtype):
    for a in (of_rank(2, 3, 3, dtype), of_rank(1, 3, 3, dtype), np.zeros((2, 2), dtype), np.ones((1, 1), dtype)):
        check_grads(linalg.det, [a], atol=1e-6)
    check_grads(linalg.det, [np.stack([np.ones((3, 3), dtype), dominant(3, 3)])], order=3)
    gradient = eager.grad(lambda a: linalg.slogdet(a).logabsdet[0])(np.stack([np.eye(2), np.ones((2, 2))]))
    assert gradient.tolist() == [[[1, 0], [0, 1]], [[0, 0], [0, 0]]]


def test_repeated_values_where_the_loss_is_well_defined():
    q = np.linalg.qr(draw(4, 4)).Q
    tied = (q * [1, 1, 1, 3]) @ q.T

    def projector(a):
        vectors = linalg.eigh(a).eigenvectors[:, :3]
        return vectors @ vectors.T

    def polar(a):
        u, _, vh = linalg.svd(a)
        return u @ vh

    def principal(x):
        _, s, vh = linalg.svd(x - x.mean(0), full_matrices=False)
        return s[:2], (x @ vh[:2].T) ** 2

    for a in (tied, np.eye(4)):
        for values in (linalg.eigvalsh, linalg.svdvals, linalg.eigvals, lambda a: linalg.eigh(a)[0]):
            check_grads(lambda a, f=values: eager.exp(f(a)).sum(), [a], order=1)
        check_grads(polar, [a], order=1)
        check_grads(linalg.pinv, [a])
    check_grads(projector, [tied], order=1)
    check_grads(principal, [of_rank(2, 6, 5)], order=1)
    check_grads(lambda left, right: linalg.pinv(left @ right, rtol=1e-14), [draw(4, 2), draw(2, 3)])


def test_a_symmetric_input_gets_the_gradient_of_its_function():
    a = dominant(3, 3)
    a = a + a.T
    for logdet in (
        lambda a: 2 * eager.log(linalg.diagonal(linalg.cholesky(a))).sum(),
        lambda a: eager.log(linalg.eigvalsh(a)).sum(),
    ):
        assert not np.triu(eager.grad(logdet)(a), 1).any()
        assert_allclose(eager.grad(lambda a, f=logdet: f((a + a.T) / 2))(a), np.linalg.inv(a))


FAILURES = [
    lambda a: linalg.solve(a, [1, 2]),
    linalg.inv,
    linalg.cholesky,
    lambda a: linalg.solve_triangular(a, [1, 2]),
    lambda a: linalg.matrix_power(a, -1),
    lambda a: linalg.svd(a * np.nan),
    lambda a: linalg.pinv(a + np.inf),
    lambda a: linalg.eig(a / 0),
]


@pytest.mark.parametrize("f", FAILURES)
def test_a_singular_matrix_raises_at_its_own_line(f):
    singular, reached = eager.array([[1.0, 1.0], [0.0, 0.0]]), []

    def unused(a):
        f(a + 0)
        reached.append(True)
        return a.sum()

    for transformed in (unused, eager.fuse(unused), eager.grad(unused), lambda a: eager.vmap(unused)(a[None])):
        with pytest.raises(np.linalg.LinAlgError):
            transformed(singular)
    assert not reached
    with pytest.raises(np.linalg.LinAlgError):
        eager.jit(unused)(singular)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (linalg.LinAlgError, "square", lambda: linalg.det(np.ones((2, 3)))),
        (linalg.LinAlgError, "matrix", lambda: linalg.svd(np.ones(3))),
        (ValueError, "rows", lambda: linalg.solve(np.eye(2), np.ones(3))),
        (ValueError, "batch", lambda: linalg.solve(np.ones((2, 1, 1)), np.ones((3, 1, 1)))),
        (TypeError, "float16", lambda: linalg.inv(np.eye(2, dtype=np.float16))),
        (ValueError, "mode", lambda: linalg.qr(np.eye(2), "thin")),
        (ValueError, "UPLO", lambda: linalg.eigh(np.eye(2), "X")),
        (ValueError, "trans", lambda: linalg.solve_triangular(np.eye(2), np.ones(2), 3)),
        (ValueError, "check_finite", lambda: linalg.solve_triangular(np.eye(2), [1, np.nan])),
        (TypeError, "pair", lambda: linalg.cho_solve(np.eye(2), np.ones(2))),
        (ValueError, "ord", lambda: linalg.norm(np.eye(2), 3)),
        (ValueError, "axis", lambda: linalg.norm(np.ones((2, 2, 2)), 2)),
        (TypeError, "integer", lambda: linalg.matrix_power(np.eye(2), 0.5)),
        (TypeError, "raw", lambda: eager.grad(lambda a: np.linalg.qr(a, "raw")[0].sum())(np.eye(2))),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call()


def several_results(a, b):
    values, vectors = linalg.eigh(a)
    return (values * vectors).sum() + linalg.solve(a, b).sum() + linalg.slogdet(a).logabsdet.sum()


def test_results_can_be_written_and_plans_list_them_all():
    def f(a):
        q, r = linalg.qr(a)
        q *= 2
        r[0] = q[1]
        return q + r, r

    a, compiled = eager.array(draw(3, 3)), eager.jit(f)
    for g in (compiled, compiled, eager.fuse(f)):
        assert_allclose(g(a), f(a))
    check_grads(f, [a])
    assert "in0 -> out0, out1" in str(compiled.explain(a))


def test_on_a_device_and_inside_its_plans():
    a, b = dominant(3, 3, dtype=np.float32), draw(3, dtype=np.float32)
    step = eager.value_and_grad(several_results)
    for f in (step, eager.jit(step), eager.fuse(step)):
        found = f(eager.array(a, device=DEVICE), b)
        assert found[0].device == found[1].device == DEVICE
        assert_allclose(found, step(a, b), 1e-4, 1e-4)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sharded(axis):
    a, b, mesh = dominant(3, 3, 3), draw(3, 3, 2), distributed.ProcessMesh([0, 1])
    step = eager.value_and_grad(
        lambda a, b: several_results(a[0], b) + linalg.solve(a, b).sum() + linalg.qr(a).Q.sum() + linalg.det(a).sum()
    )
    pieces = [distributed.shard_tensor(x, mesh, [distributed.Shard(axis)]) for x in (a, b)]
    for f in (step, eager.jit(step), eager.fuse(step)):
        assert_allclose(f(*pieces), step(a, b))


def test_complex_residuals_have_their_curvature_at_an_exact_fit():
    a = np.eye(3, 2, dtype=complex)
    assert_allclose(eager.hessian(lambda b: linalg.lstsq(a, b * 1j).residuals[0])(np.zeros(3)), np.diag([0, 0, 2]))
