"""Set-up code on constants behaves inside a transformed function as it does outside."""

import math
import textwrap

import numpy
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.signal
import scipy.sparse
from python_programs import defined

import eager
import eager.numpy
from eager import grad, jit, vmap

# Each gives `c`, where `x` has shape (3,) and `n` is 5.
LINES = [
    "c = scipy.sparse.diags(np.ones(3)).toarray()",
    "c = scipy.sparse.diags([np.ones(2), np.full(3, -2.0)], [1, 0]).tocsr() @ np.arange(3.0)",
    "c = scipy.sparse.diags(2 * np.ones(3)) @ np.ones(3)",
    "c = x[np.linspace(0, 1, 3) > 0.3]",
    "c = np.ones(int(np.ceil(n / 2)))",
    "c = np.ndarray((3,)); c[:] = x",
    "c = np.arange(6.0); c.shape = (2, 3)",
    "c = x * 2; c.shape = (3, 1)",
    "c = np.zeros(int(np.sqrt(np.array(16.0)))) + 1",
    "c = 2.0 if np.allclose(np.eye(2) @ np.ones(2), 1) else 3.0",
    "c = np.array([float(v) for v in np.linspace(0, 1, 3)])",
    "c = np.unique(np.round(np.linspace(0, 2, 7)))",
    "c = x[np.nonzero(np.array([1.0, 0.0, 2.0]))[0]]",
    "c = np.array(np.linspace(0, 1, 3).tolist())",
    "c = math.factorial(int(np.ones(3).sum()))",
    "c = scipy.linalg.expm(np.eye(2) * 0.1)",
    "c = scipy.linalg.toeplitz(np.arange(3.0))",
    "c = scipy.signal.butter(2, np.array([0.1, 0.3]) * 2, 'band')[0]",
    "c = scipy.interpolate.CubicSpline(np.arange(4.0), np.arange(4.0) ** 2)(1.5)",
    "c = np.polynomial.legendre.legval(np.linspace(0, 1, 3), np.ones(2))",
    "c = {k: 2.0 * k for k in np.arange(3).tolist()}[np.argmax(np.sin(np.arange(3.0))).item()]",
    "c = len(f'{np.ones(2).sum():.3f}')",
    "c = [1.0, 2.0, 3.0][np.arange(3)[1]] * np.ones(np.arange(4).max())",
    "c = np.ones(3); numpy.asarray(c)[0] = 7",
    "c = np.sort(np.array([3.0, 1.0]))[: np.count_nonzero(np.ones(1))]",
    "c = np.repeat(x, np.arange(3))",
    "c = np.concatenate(np.split(x, np.array([1, 2]))[::-1])",
    "c = x.reshape(np.array([3, 1])).transpose(np.argsort(np.array([2.0, 1.0])))",
]


def function(line, module):
    text = f"def f(x, n=5):\n{textwrap.indent(line, '    ')}\n    return np.sum(c) * (x * x).sum()\n"
    names = defined(text, module)
    names.update(scipy=scipy, math=math, numpy=numpy)
    return names["f"]


@pytest.mark.filterwarnings("ignore:Setting the shape on a NumPy array")  # which NumPy 2.5 deprecates
@pytest.mark.parametrize("line", LINES)
def test_a_line_gives_what_it_gives_outside(line):
    x, f, plain = numpy.array([0.5, 1.5, -2.0]), function(line, eager.numpy), function(line, numpy)
    slopes = [(plain(x + h) - plain(x - h)) / 2e-6 for h in 1e-6 * numpy.eye(3)]
    jitted = jit(f, strict=True)
    for scale in (1, 2):
        numpy.testing.assert_allclose(jitted(eager.array(scale * x)), plain(scale * x), 1e-12)
    numpy.testing.assert_allclose(vmap(f, strict=True)(eager.array([x]))[0], plain(x), 1e-12)
    numpy.testing.assert_allclose(grad(f)(eager.array(x)), slopes, 1e-6, 1e-6)
    numpy.testing.assert_allclose(jit(vmap(grad(f)), strict=True)(eager.array([x]))[0], slopes, 1e-6, 1e-6)


def test_an_outer_tensor_is_no_constant():
    size = eager.array(2.0)
    f = jit(lambda: eager.ones(int(size)).sum())
    with pytest.warns(eager.EagerWarning):
        assert f() == 2
    size += 1
    assert f() == 3
