"""Sparse Jacobians and Hessians, against the dense ones."""

import numpy
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import eager
import eager.numpy as np
from eager import sparse_hessian, sparse_jacobian
from eager.scipy import sparse, special

N = 24
X = numpy.random.default_rng(0).uniform(0.5, 1.5, N)
BANDED, PLACES = numpy.eye(N) - 2 * numpy.eye(N, k=2), numpy.arange(N) * 7 % 10


def written(x):
    out = np.zeros(N)
    out[1:-1] = x[2:] * x[:-2]
    out[::2] += np.sin(x[::2])
    out[3] *= x[9]
    return out


def looped(x):
    def step(i, out):
        out[i] = eager.cond(x[i] > 1, lambda: x[i] * x[i - 1], lambda: x[0] ** 3)
        return out

    return eager.fori_loop(1, N, step, np.zeros(N))


def scattered(x):
    out = np.zeros(10)
    np.add.at(out, PLACES, x * x)
    out[[0, 1]] = x[[5, 6]]
    return out


FUNCTIONS = {
    "stencil": lambda x: np.diff(np.pad(x, 1) ** 2, 2),
    "grid": lambda x: (u := x.reshape(4, 6)) * np.roll(u, 1, 0) + u.T.reshape(4, 6),
    "written": written,
    "looped": looped,
    "gathered": lambda x: x[PLACES] * x,
    "scattered": scattered,
    "rows": lambda x: np.concatenate(
        [x.reshape(6, 4).prod(1), x.reshape(6, 4).max(0), np.linalg.norm(x.reshape(8, 3), axis=1)]
    ),
    "scans": lambda x: np.cumsum(np.sort(x.reshape(8, 3)) ** 2, 1),
    "constant matrix": lambda x: (BANDED @ x) * (x @ BANDED) + (BANDED[:4, :4] @ x.reshape(4, 6)).ravel(),
    "sparse matrix": lambda x: scipy.sparse.csr_array(BANDED) @ special.j0(x),
    "blocks": lambda x: np.linalg.eigh(np.linalg.inv(m := x.reshape(6, 2, 2)) @ m.mT)[0],
    "full column": lambda x: np.stack([x * x[0], np.where(x > 1, x, 0)]),
    "complex": lambda x: abs(np.fft.fft(x.reshape(8, 3))) ** 2,
    "constant": lambda x: np.ones(3),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_they_are_the_dense_ones_with_few_entries(name):
    f = FUNCTIONS[name]
    total = lambda x: np.sin(f(x)).sum()  # noqa: E731
    jacobian, hessian = sparse_jacobian(f), sparse_hessian(total)
    for x in (X, X[::-1].copy()):
        found = jacobian(x)
        assert type(found) is scipy.sparse.csr_array and found.nnz <= 5 * N
        assert_allclose(found.toarray(), eager.jacobian(f)(x).reshape(-1, N), 1e-12, 1e-14)
        assert_allclose(hessian(x).toarray(), eager.hessian(total)(x), 1e-9, 1e-11)


def test_the_pattern_follows_the_data_that_it_came_from():
    places, matrix = eager.arange(3), numpy.eye(3)
    jacobian = sparse_jacobian(lambda x, k: x[places] * k + matrix @ x)
    assert jacobian(X[:3], 2.0).nnz == 3
    places[0], matrix[2, 0] = 1, 5
    assert jacobian(X[:3], 3.0).toarray().tolist() == [[1, 3, 0], [0, 4, 0], [5, 0, 4]]
    largest = sparse_jacobian(lambda x: x[np.argmax(x)])
    assert [largest(x).toarray().tolist() for x in numpy.eye(2)] == [[[1, 0]], [[0, 1]]]


def test_a_large_system_and_a_full_row_take_few_passes():
    x = eager.ones(30_000)
    assert sparse_hessian(lambda x: np.sum(np.diff(x) ** 2))(x).nnz == 3 * len(x) - 2
    assert sparse_jacobian(lambda x: np.append(x * x, x.sum()))(x).sum() == 3 * len(x)


def test_they_work_under_transforms():
    def step(k):
        matrix = sparse_jacobian(lambda x: k * x**2 + np.roll(x, 1) / 4)(eager.array(X))
        return sparse.linalg.spsolve(matrix, X).sum()

    dense = lambda k: np.linalg.solve(eager.jacobian(lambda x: k * x**2 + np.roll(x, 1) / 4)(eager.array(X)), X).sum()  # noqa: E731
    assert_allclose(eager.jit(eager.grad(step), strict=True)(2.0), eager.grad(dense)(2.0))


def test_a_function_that_cannot_be_recorded_needs_its_pattern():
    f = lambda x: x * len(x[x > 0])  # noqa: E731
    opaque = lambda x: x * len(x.tolist())  # noqa: E731
    assert_allclose(sparse_jacobian(f, numpy.eye(N))(X).diagonal(), N)
    assert_allclose(sparse_jacobian(opaque, scipy.sparse.eye_array(N))(X).diagonal(), N)
    with pytest.raises(TypeError, match="pass sparsity="):
        sparse_jacobian(opaque)(X)
    with pytest.raises(ValueError, match="sparsity has shape"):
        sparse_jacobian(f, numpy.eye(3))(X)
