"""Slices with hidden bounds and selections by hidden masks, which are reduced or written back."""

import numpy
import pytest
import scipy.sparse
from capturing import assert_alike, check_slopes, check_values

import eager
import eager.numpy as np
from eager import jit, vmap

RANDOM = numpy.random.default_rng(0)
A, CUTS = RANDOM.normal(size=(5, 4, 4)), numpy.array([1, 3, 2, 4, -1])
A[:, 0, 0] = abs(A[:, 0, 0])

READS = {
    "row": lambda a, j: a[1, :j].sum(),
    "dot": lambda a, j: a[0, :j] @ a[:j, 1],
    "block": lambda a, j: (a[:2, j:] ** 2).sum(),
    "matrix by vector": lambda a, j: (a[:, :j] @ a[2, :j]).prod(),
    "statistics": lambda a, j: a[0, :j].mean() + a[1, :j].max() + a[2, :j].var() + a[:j].min(axis=0).sum(),
    "backwards": lambda a, j: a[0, :j][::-1] @ a[1, :j] + np.dot(np.flip(a[2, :j]), a[3, :j]),
    "position": lambda a, j: a[1, np.argmax(a[0, :j])] * len(a[0, :j]),
    "steps": lambda a, j: a.reshape(-1)[j : 3 * j + 9 : 2].sum(),
    "norm": lambda a, j: np.linalg.norm(a[:j, 0]) + a[0, :j][-1],
    "loop": lambda a, j: sum(a[0, :j]) + np.cumsum(a[1, :j]).sum(),
    "mask": lambda a, j: a[a > 0].mean(),
    "mask and a function": lambda a, j: np.log(a[a > 0]).sum() + np.sqrt(a[a > 0]).max(),
    "mask of rows": lambda a, j: a[a[:, 0] > 0].mean(axis=0) @ a[0],
    "count": lambda a, j: a[a < 0].size * a[0, 0] + a[a > 0].std(),
    "two arrays": lambda a, j: (a[0][a[:, 0] > 0] * a[1][a[:, 0] > 0]).sum(),
}


def scales_a_tail(a, j):
    a[1, j:] *= a[0, j:] + 2
    a[:j, 2] = np.sin(a[3, :j])
    return (a * a).sum()


def steps_where_small(a, j):
    m = abs(a) < 1
    a[m] = a[m] ** 2 + a.T[m]
    return (a * a).sum()


def writes_through_a_name(a, j):
    head = a[2, :j]
    a[2] += 1
    head -= a[0, 0]
    return head.sum() + a[2] @ a[2]


def iterates_a_slice(a, j):
    total = 0.0
    for each in a[0, :j]:
        total = total * 0.5 + each
    return total


WRITES = {f.__name__: f for f in (scales_a_tail, steps_where_small, writes_through_a_name, iterates_a_slice)}


@pytest.mark.parametrize("name", READS | WRITES)
def test_values_and_slopes_are_numpys(name):
    check_values((READS | WRITES)[name], A, CUTS)
    check_slopes((READS | WRITES)[name], A, CUTS)


def test_the_rows_of_a_sparse_matrix():
    def product(data, columns, starts, x):
        y = np.empty(len(starts) - 1)
        for i in range(len(y)):
            row = slice(starts[i], starts[i + 1])
            y[i] = data[row] @ x[columns[row]]
        return y

    dense = RANDOM.normal(size=(300, 90)) * (RANDOM.random((300, 90)) < RANDOM.random((300, 1)) ** 3)
    matrix, x = scipy.sparse.csr_array(dense), RANDOM.normal(size=90)
    arguments = map(eager.array, (matrix.data, matrix.indices, matrix.indptr, x))
    assert_alike([jit(product, strict=True)(*arguments)], [dense @ x])


def test_what_lies_outside_a_selection_reaches_neither_value_nor_slope():
    x = eager.array([[4.0, numpy.nan, -1.0, 0.0], [numpy.inf, 9.0, 1.0, -2.0]])
    f = eager.value_and_grad(lambda x: np.sqrt(x[(x > 0) & (x < 99)]).sum())
    values, slopes = vmap(f, strict=True)(x)
    assert values.tolist() == [2, 4] and slopes.tolist() == [[0.25, 0, 0, 0], [0, 1 / 6, 0.5, 0]]


def test_an_empty_selection_has_no_maximum():
    with pytest.raises(ValueError, match="empty"):
        vmap(lambda x: x[x > 0].max())(eager.array([[1.0], [-1.0]]))


def test_a_result_of_hidden_length_makes_jit_run_the_python():
    positive = jit(lambda x: x[x > 0])
    with pytest.warns(eager.EagerWarning, match="length that depends on the data"):
        assert positive(eager.array([1.0, -1.0])).tolist() == [1]
    assert positive(eager.array([2.0, 3.0])).tolist() == [2, 3]


def test_a_histogram_of_hidden_data():
    def counts(x):
        return np.histogram(x, 5)[0], np.histogram(x, 3, weights=x * x)[0], np.histogram(x, 4, density=True)[1]

    check_values(counts, RANDOM.normal(size=(3, 50)))


def test_a_slice_keeps_its_bounds_when_their_array_is_written():
    def f(a, k):
        rows, product = a[:k], a[k:] @ a[0]
        k += 2
        return rows.T.sum(), rows[:, 0].sum(), (rows @ a[1]).mean(), product[:].sum()

    a = numpy.arange(36.0).reshape(12, 3)
    numpy.testing.assert_allclose(eager.jit(f, strict=True)(eager.array(a), eager.array(3)), f(a, numpy.array(3)))


@pytest.mark.parametrize("data", [[1e20, 1e20], [-1e308, 0, 1e308]])
def test_a_histogram_whose_bins_would_have_no_width_is_refused(data):
    with pytest.raises(ValueError, match="cannot be cut into 5 bins"):
        jit(lambda x: np.histogram(x, 5)[0])(eager.array(data))
