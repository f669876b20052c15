"""``import eager.numpy as np``, the dispatcher behind it, and ndarray's methods on tensors."""

import copy
import importlib
import pickle
import pkgutil
from pathlib import Path

import numpy
import pytest
from helpers import GRADIENTS, WRAPPINGS, sample

import eager
import eager.numpy as enp
from eager._core import calls
from eager.numpy import _dispatch
from eager.testing import check_grads

GRID = numpy.linspace(0.1, 1, 5)


def pendulum(np, p):
    def rate(y):
        return np.array([y[1], -p[0] * np.sin(y[0]) - p[1] * y[1]])

    path = np.zeros((len(GRID), 2))
    path[0] = [p[2], 0]
    for i, h in enumerate(np.diff(GRID)):
        path[i + 1] = path[i] + h * rate(path[i] + h / 2 * rate(path[i]))
    return np.mean((path[:, 0] - np.cos(GRID)) ** 2)


def gaussian_process(np, p):
    kernel = np.eye(len(GRID))
    kernel += p[0] * np.exp(-(np.subtract.outer(GRID, GRID) ** 2) / p[1])
    kernel.flat[:: len(GRID) + 1] += p[2]
    kernel[np.diag_indices_from(kernel)] *= 1.1
    factor = np.linalg.cholesky(kernel)
    return GRID @ np.linalg.solve(kernel, GRID) + np.log(factor.diagonal()).sum()


def heat(np, p):
    u, source = np.copy(GRID), np.sin(GRID)
    source[2] = p[1]
    inner = np.arange(1, len(u) - 1)
    for _ in np.arange(3):
        u[inner] += p[0] * (u[inner - 1] - 2 * u[inner] + u[inner + 1]) + source[inner] * GRID[inner]
        u = np.r_[p[2], u[1:-1], 0]
    x, y = np.meshgrid(GRID, GRID)
    x *= p[0]
    return np.sum([u @ u, np.max(np.abs(np.fft.fft([p[0], p[1], 1.0]))), np.vdot(x, y)])


def markov_chain(np, p):
    moves = np.array([[0.5, 0.5], [0.25, 0.75]])
    moves[0] = np.exp([p[0], p[1]]) / np.add.reduce(np.exp([p[0], p[1]]))
    belief, counts = np.full(2, p[2]), np.zeros_like(GRID)
    for seen in np.array([0, 1, 1]):
        belief = np.logaddexp.reduce(belief[:, None] + np.log(moves), axis=0) + np.asarray([0.1, 0.2])[seen]
        np.add.at(counts, [seen, seen, 4], [belief[0], belief[1], 1.0])
    return np.linalg.norm([counts.dot(GRID), np.linalg.det([[p[0], 1], [2, p[1]]])])


def design_matrix(np, p):
    p = np.asarray(p, dtype=float)
    columns = np.c_[np.ones(5), GRID ** p[0], np.vectorize(lambda g: p[1] * g if g > 0.5 else 0.0)(GRID)]
    weights = np.fromiter((p[k] ** 2 for k in range(3)), float)
    fortran = np.zeros((2, 3), order="F")
    fortran.T.reshape(-1)[::2] = p
    assert (np.isscalar(p[0]), np.isscalar(p), np.ndim([p, p])) == (True, False, 2)
    assert np.array(["a", "b"]).dtype.kind == "U" and type(np.zeros(2, object)) is numpy.ndarray
    return np.sum(columns @ weights) + np.vstack([p, [p[2], 1, 2]]).prod() + fortran[0] @ np.array(p, ndmin=2)[0]


@pytest.mark.parametrize("program", [pendulum, gaussian_process, heat, markov_chain, design_matrix])
def test_a_numpy_program_needs_only_the_import_changed(program):
    p = numpy.array([0.3, 0.7, 1.1])
    found, expected = program(enp, p), program(numpy, p)
    assert (found, type(found)) == (expected, type(expected))
    slopes = [(program(numpy, p + step) - program(numpy, p - step)) / 2e-6 for step in 1e-6 * numpy.eye(3)]
    for derive in GRADIENTS.values():
        gradient = derive(lambda p: program(enp, p))
        for _ in range(2):
            numpy.testing.assert_allclose(gradient(eager.array(p)), slopes, 1e-6, 1e-8)


def test_other_names_are_numpys_own():
    for name in ("save", "float64", "ndarray", "testing", "pi", "newaxis", "errstate", "__version__"):
        assert getattr(enp, name) is getattr(numpy, name)
    for path in ("random.mtrand", "lib.stride_tricks"):
        assert importlib.import_module(f"eager.numpy.{path}") is importlib.import_module(f"numpy.{path}")
    assert enp.polynomial.legendre.leggauss is numpy.polynomial.legendre.leggauss
    assert enp.polynomial.Polynomial is numpy.polynomial.Polynomial
    assert importlib.import_module("eager.numpy.linalg").LinAlgError is numpy.linalg.LinAlgError
    names = {}
    exec("from eager.numpy import *", names)
    assert names.keys() - {"__builtins__"} == set(numpy.__all__) and names["fft"] is enp.fft is not numpy.fft
    assert dir(enp) == [name for name in dir(numpy) if name[0] != "_"]
    with pytest.raises(AttributeError, match="no_such_name"):
        enp.no_such_name  # noqa: B018
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("eager.numpy.no_such_name")


def test_wrapped_functions_pass_for_numpys():
    assert isinstance(enp.add, numpy.ufunc) and enp.add == numpy.add and (enp.add.nin, enp.add.identity) == (2, 0)
    assert enp.abs is enp.absolute
    for function in (enp.sin, enp.sum, enp.linalg.norm, enp.zeros, enp.linalg.matmul):
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function


def test_inside_a_transform_a_view_of_an_ndarray_stays_one():
    data = numpy.zeros((2, 2))

    def f(x):
        assert enp.asarray(data) is data and enp.add(data, 1, out=data) is data
        enp.transpose(data)[0, 1] = 5
        assert type(enp.sqrt(2.0)) is numpy.float64
        return x

    eager.grad(f)(1.0)
    assert data.tolist() == [[1, 1], [5, 1]]


def test_new_integer_arrays_follow_mapped_values():
    def f(i):
        counts = enp.zeros(3, int)
        counts[i] += enp.array([10, 20, 30])[i]
        return counts

    assert eager.vmap(f)(numpy.array([2, 0])).tolist() == [[0, 0, 30], [10, 0, 0]]


def written(write):
    def call(np, x):
        x = x.copy()
        write(x)
        return x

    return call


def set_flat(key, values):
    return written(lambda x: x.T.flat.__setitem__(key, values(x)))


CALLS = [
    lambda np, x: np.r_[x[0], 1, 0:2, x[1, 0] : x[0, 0] : 3j],
    lambda np, x: np.r_["0,2", x[0], x],
    lambda np, x: np.r_["1,2,0", x[0], x.T],
    lambda np, x: np.c_[x, [x[0, 0], 2]],
    lambda np, x: np.vectorize(lambda a, b, k: (a * b, a + k), excluded={"k"})(x, x[0], k=2)[0],
    lambda np, x: np.vectorize(lambda a, b: a @ b, signature="(n),(n)->()")(x, x[0]),
    lambda np, x: np.vectorize(lambda a: a, otypes=[float])(x[:0]) + x[0],
    lambda np, x: np.array(x, order="F").ravel("K"),
    lambda np, x: np.ascontiguousarray(x[0, 0]),
    lambda np, x: np.full((2, 3), x[0]) + np.full_like(GRID, x[0, 0])[:3],
    lambda np, x: numpy.asarray([x[0], x[1]], like=x) + numpy.ones(3, like=x) @ numpy.eye(3, like=x),
    lambda np, x: np.apply_along_axis(lambda row: row @ x[0], 1, numpy.eye(3)) + x[1],
    lambda np, x: np.piecewise(GRID, [GRID > 0.5], [lambda g: g * x[0, 0], 2]) + x[1, 0],
    lambda np, x: np.multiply.outer([x[0, 0], 2], (x[0, 1],)),
    lambda np, x: np.sum(a=x, axis=0, dtype=None, out=None, keepdims=numpy._NoValue),
    lambda np, x: np.sort(x, -1, None, None),
    lambda np, x: np.mean(x, 0, None, x[0] * 2),
    lambda np, x: x.sum(1, None, None, True, 2.0, x > 0),
    lambda np, x: x.prod(where=x > 0) + x.max(initial=5.0) + x.min(0, None, True) + x.mean(0, where=[[True], [False]]),
    lambda np, x: x.std(1, None, None, 1) + x.var(1, out=x[:, 0] * 2),
    lambda np, x: x.cumsum(0, out=x * 2) + x.cumprod(1) + x.clip(-1, 1, out=x * 2),
    lambda np, x: x * x.any(0, where=x > 0) + x.all(keepdims=True) + x.argmax(1, None, keepdims=True),
    lambda np, x: x.dot(x.T) + x.trace(1) + x.diagonal(),
    lambda np, x: x.take([2], axis=1).repeat(2) + x.compress([0, 1, 1, 1, 1]),
    lambda np, x: (x[0] > 0).astype(int).choose(x),
    lambda np, x: x.reshape(3, 2, order="F").ravel("F") + x.T.flatten("K") + x.copy("F").flatten("A"),
    lambda np, x: x.astype(complex, "F", "safe").ravel("K") + x.T.astype(float, "C", copy=False).ravel("K"),
    lambda np, x: x.T.flat[1:5] + x.flat[-1] + x.flat[[0, 0, 1, 5]] + sum(x.flat) + x.view().flat[4],
    lambda np, x: x[0][x[0].argsort(kind="stable")] + np.sort(x[0]).searchsorted(x[1]),
    set_flat(slice(None, None, 2), lambda x: x[0, :2]),
    set_flat(4, lambda x: x[0, 0] * 2),
    written(lambda x: setattr(x, "flat", x[0] * 2)),
    written(lambda x: x.put([0, 4], x[1, :2] * 2)),
    written(lambda x: x.sort(0, "mergesort")),
    written(lambda x: x.partition(1)),
    written(lambda x: x.view().fill(x[0, 0])),
]
READING_DATA = [
    lambda np, x: np.asarray_chkfinite([x, x], complex),
    lambda np, x: np.arange(x[0, 0], stop=x[0, 0] + 2.5) + np.linspace(0, x[0, 1], 3),
]


@pytest.mark.parametrize("call", CALLS + READING_DATA)
def test_constructors_and_methods_have_numpys_values_and_right_derivatives(call):
    a = sample((2, 3), seed=1)
    for wrapping in ("plain", "grad") if call in READING_DATA else ("plain", "grad", "vmap", "jit"):
        found = WRAPPINGS[wrapping](lambda x: call(enp, x))(eager.array(a))
        numpy.testing.assert_allclose(found.numpy(), call(numpy, a), 1e-13, strict=True)
    check_grads(lambda x: call(enp, x), (eager.array(a),), order=1)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x.copy("F")[:, 1:3]])
def test_attributes_describe_the_layout_as_numpys_do(view):
    a = sample((3, 4)).copy()
    found, expected = view(eager.array(a)), view(a)
    assert found.strides == expected.strides == numpy.asarray(found).strides
    assert (found.base is None) == (expected.base is None)
    for key in ("C", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE"):
        assert found.flags[key] == expected.flags[key]
    assert numpy.isfortran(found) == numpy.isfortran(expected)
    for order in "CFA":
        assert found.tobytes(order) == expected.tobytes(order)
    for index in ((3,), (-1,), (1, 1), ((2, 0),)):
        assert found.item(*index) == expected.item(*index)
    assert [x.tolist() for x in found.nonzero()] == [x.tolist() for x in expected.nonzero()]
    assert found.view(numpy.int64).tolist() == expected.view(numpy.int64).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.item(6),
        lambda x: x.item(0, 0, 0),
        lambda x: x.flat[6],
        lambda x: x.copy("Z"),
        lambda x: x.sort(kind="bogus"),
        lambda x: x.astype(int, casting="safe"),
        lambda x: x.sum(no_such_keyword=1),
        lambda x: x.sum(0, out=x[:, 0]),
        lambda x: enp.sum(x, no_such_keyword=1),
        lambda x: enp.sum(x, 0, axis=0),
        lambda x: enp.array(x.T, order="C", copy=False),
        lambda x: enp.array([x, x[0]]),
    ],
)
def test_bad_arguments_raise_what_numpy_raises(call):
    with pytest.raises((TypeError, ValueError, IndexError)) as expected:
        call(sample((2, 3)))
    with pytest.raises(expected.type):
        call(eager.array(sample((2, 3))))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda t: numpy.histogramdd(t)[0], "np.histogramdd would drop"),
        (lambda t: numpy.sum(t[None], 0, out=numpy.zeros(2)), "np.sum into an ndarray"),
        (lambda t: numpy.broadcast_arrays(t, None)[0], "np.broadcast_arrays .*NoneType"),
        (lambda t: numpy.column_stack([t, ["a", "b"]]), "np.column_stack .*dtype"),
        (lambda t: enp.array([t[0], t[1]], dtype=object), "np.array .*object"),
        (lambda t: t.view(numpy.int64), "view with another dtype"),
    ],
)
def test_what_cannot_be_followed_runs_on_plain_tensors_and_names_itself_on_tracked_ones(call, named):
    numpy.testing.assert_array_equal(call(eager.ones(2)), call(numpy.ones(2)))
    with pytest.raises(TypeError, match=named):
        eager.grad(call)(numpy.ones(2))


def test_a_keyword_that_a_row_lacks_passes_only_with_numpys_default():
    route = _dispatch.Route(numpy.sum, lambda a, axis=None: eager.sum(a, axis))
    call = calls.mirrored(numpy.sum, route, "fc", False, False)
    assert eager.grad(lambda x: call(x, None, None, keepdims=False, where=True))(1.0) == 1
    assert call(eager.ones(2), initial=3) == 5
    with pytest.raises(TypeError, match=r"np\.sum .*initial="):
        eager.grad(lambda x: call(x, initial=3))(1.0)


def test_results_without_a_gradient_are_given_for_tracked_tensors():
    def answers(x):
        found = [numpy.array_equiv(x, x), numpy.linalg.matrix_rank(x), numpy.lexsort(x), numpy.common_type(x)]
        return [numpy.asarray(each).tolist() for each in (*found, numpy.array_str(x), numpy.shares_memory(x, x * 2))]

    a = sample((2, 3))
    assert eager.grad(lambda x: (x.sum(), answers(x)), has_aux=True)(a)[1] == answers(a)


def test_results_without_a_gradient_are_given_for_lists_of_tracked_tensors():
    def answers(x):
        items = [x[0], x[1]]
        return [enp.array_equal(items, x), enp.array_equiv(items, [1, 2]), enp.allclose(items, 1), enp.isrealobj(items)]

    assert eager.grad(lambda x: (x.sum(), answers(x)), has_aux=True)(numpy.array([1.0, 2]))[1] == [
        True,
        True,
        False,
        True,
    ]


def test_the_dispatcher_lists_every_module_of_the_table():
    modules = [found.name for found in pkgutil.iter_modules(enp.__path__)]
    rows = {name[1:] for name in modules if "@implements(" in Path(enp.__path__[0], f"{name}.py").read_text()}
    assert rows <= {name for names in _dispatch._TABLES.values() for name in names}


@pytest.mark.parametrize("module", ["polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e"])
def test_polynomial_evaluators_take_tracked_coefficients(module):
    ours, theirs = (importlib.import_module(f"{each}.polynomial.{module}") for each in ("eager.numpy", "numpy"))
    prefix = next(name for name in theirs.__all__ if name.endswith("val2d")).removesuffix("val2d")
    x, c = numpy.random.default_rng(0).random((2, 4, 3, 4))
    calls = [("val", x[0], c), ("val", 0.3, c[0, 0, 0]), ("val", x[0, 0], c, False), ("val2d", *x[:2], c)]
    for kind, *args in [*calls, ("grid2d", *x[0, :2], c[0]), ("val3d", *x[0], c), ("grid3d", *x[0], c)]:
        arrays, rest = [x for x in args if x is not False], [x for x in args if x is False]
        call = lambda *arrays: getattr(ours, prefix + kind)(*arrays, *rest)  # noqa: B023, E731
        numpy.testing.assert_allclose(eager.jit(call)(*arrays), getattr(theirs, prefix + kind)(*args), 1e-11)
        eager.testing.check_grads(call, arrays)


@pytest.mark.parametrize(("name", "key"), [("size", "axis"), ("tril_indices_from", "k"), ("triu_indices_from", "k")])
def test_a_function_that_reads_only_a_shape_still_reads_its_integer(name, key):
    f, x, one = getattr(numpy, name), eager.ones((2, 3)), eager.array(1)
    for found in (f(x, one), f(x, **{key: one})):
        assert numpy.array_equal(found, f(x.numpy(), 1))


def test_a_view_in_the_other_byte_order_is_refused():
    with pytest.raises(TypeError, match="order"):
        eager.ones(2).view(numpy.dtype(float).newbyteorder())
