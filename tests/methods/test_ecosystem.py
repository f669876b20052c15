"""Tensors in SciPy, scikit-learn, pandas, matplotlib, PyTorch and pytest."""

import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import GRADIENTS, run_script, sample
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import special

import eager
from eager.testing import check_grads

THROUGH_THE_ARRAY_API = [
    "special.logsumexp(x, axis=1)",
    "special.logsumexp(x, b=x * x)",
    "special.softmax(x, axis=0)",
    "special.log_softmax(x, axis=1)",
    "special.log_softmax(x[0])",
    "special.erf(x) + special.gammaln(x) + special.xlogy(x, x)",
    "stats.zscore(x)",
    "stats.skew(x)",
    "stats.skew(x[:, 0]) + stats.variation(x[:, 0])",
    "stats.gmean(x)",
    "stats.quantile(x, 0.3) + stats.circmean(x) + stats.kurtosis(x) + stats.sem(x)",
    "integrate.trapezoid(x, x * x, axis=0)",
    "integrate.cumulative_simpson(x)",
    "signal.fftconvolve(x, x[:3])",
    "abs(signal.hilbert(x))",
    "vq.whiten(x)",
    "vq.whiten(x[:, 0])",
    "Rotation.from_rotvec(x).as_matrix()",
    "Rotation.from_euler('zyx', x).apply(x)",
    "pairwise.rbf_kernel(x)",
    "pairwise.cosine_similarity(x)",
    "pairwise.euclidean_distances(x)",
    "Ridge(solver='svd').fit(x[:, :2], x[:, 2]).predict(x[:, 1:])",
    "normalize(x)",
    "StandardScaler().fit_transform(x)",
    "MinMaxScaler().fit_transform(x)",
    "PCA(2, svd_solver='full').fit_transform(x)",
    "PCA(2, svd_solver='full').fit(x).score_samples(x)",
]

# SciPy reads its switch once, at import.
SCRIPT = """
    import json, os, traceback, warnings
    import numpy as np, sklearn
    from scipy import integrate, signal, special, stats
    from scipy.cluster import vq
    from scipy.spatial.transform import Rotation
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge
    from sklearn.metrics import pairwise
    from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize
    import eager

    sklearn.set_config(array_api_dispatch=True)
    warnings.simplefilter("error")
    rng = np.random.default_rng(0)
    x, v = rng.uniform(0.2, 1.5, (2, 8, 3))

    def slopes(f):
        w = rng.normal(size=np.shape(f(x.copy())))
        loss = lambda x: (f(x) * w).sum()
        value, gradient = eager.value_and_grad(loss)(x.copy())
        found = [value, np.sum(gradient * v), eager.jvp(loss, (x.copy(),), (v,))[1]]
        difference = (loss(x + 1e-6 * v) - loss(x - 1e-6 * v)) / 2e-6
        return found, [loss(x.copy()), difference, difference]

    results = {}
    for source in json.loads(os.environ["SOURCES"]):
        try:
            results[source] = slopes(eval(f"lambda x: {source}"))
        except Exception:
            results[source] = traceback.format_exc()
    print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def array_api_results():
    settings = {"SCIPY_ARRAY_API": "1", "SOURCES": json.dumps(THROUGH_THE_ARRAY_API)}
    return json.loads(run_script(SCRIPT, env=os.environ | settings))


@pytest.mark.parametrize("source", THROUGH_THE_ARRAY_API)
def test_scipy_and_scikit_learn_have_the_gradients_of_finite_differences(array_api_results, source):
    result = array_api_results[source]
    assert not isinstance(result, str), result
    np.testing.assert_allclose(*result, rtol=1e-6, atol=1e-7)


def test_scipys_ufuncs_are_followed_with_their_keywords_or_name_themselves():
    a = sample((3,), low=0.5)

    def f(x):
        return special.erf(x, out=x * 2, where=a > 1) + special.xlogy.outer(x, x) + special.digamma(x)

    np.testing.assert_allclose(f(eager.array(a)), f(a))
    check_grads(f, (a,))
    np.testing.assert_array_equal(special.y1(eager.array(a)), special.y1(a))
    with pytest.raises(TypeError, match=r"scipy\.special\.y1 would drop"):
        eager.grad(special.y1)(1.0)


TABLE = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 3.0, 5.0]}, index=[7, 8, 9])


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize(
    "residuals",
    [
        lambda df, a: df.y - a * df.x,
        lambda df, a: df.x * a - df.y,
        lambda df, a: np.subtract(df.y, np.multiply(df.x, a)),
        lambda df, a: (a * df[["x"]] - df[["y"]]) * (df[["x"]] > -a),
        lambda df, a: np.where(df.x > -a, np.stack([a, -a / a]) @ df.T, df.y),
    ],
)
def test_series_and_data_frames_are_operands_on_either_side(derive, residuals):
    assert derive(lambda a: (residuals(TABLE, a) ** 2).sum())(eager.array(2.0)).item() == pytest.approx(10)


def test_a_star_beside_an_np_matrix_is_refused():
    matrix, t = np.arange(4.0).reshape(2, 2).view(np.matrix), eager.eye(2)
    for first, second in ((matrix, t), (t, matrix)):
        with pytest.raises(TypeError, match="use @"):
            first * second
    assert (t @ matrix).tolist() == matrix.tolist()


def test_tensors_go_to_and_from_pandas():
    x, table = eager.array([1.0, 2.0, 4.0]), TABLE.copy()
    table["z"] = x
    assert eager.asarray(table).tolist() == pd.DataFrame(eager.array(table)).values.tolist() == table.values.tolist()
    assert table[table.x > x.mean()].index.tolist() == [9]
    shared, copied = pd.Series(x), pd.Series(x.numpy())
    x[0] = 5
    assert (shared[0], copied[0], shared.dtype) == (5, 1, float)


def test_matplotlib_draws_tensors():
    def drawn(x, image):
        figure = Figure((2, 2), dpi=30)
        axes = figure.subplots()
        axes.imshow(image)
        axes.plot(x, x)
        axes.scatter(x, x, c=x, s=x)
        axes.bar(x, x, yerr=x)
        axes.hist(x)
        axes.axhline(x[0])
        return FigureCanvasAgg(figure).print_to_buffer()

    x, image = sample((4,), low=0.5), sample((3, 3))
    assert drawn(eager.array(x), eager.array(image)) == drawn(x, image)


def test_tensors_go_to_and_from_pytorch():
    x, theirs = eager.arange(6.0).reshape(2, 3), torch.zeros(2)
    for convert in (torch.from_dlpack, torch.as_tensor, torch.tensor):
        for each in (x, x.T, x[:, ::-1], x[0, 1]):
            assert (convert(each).tolist(), convert(each).dtype) == (each.tolist(), torch.float64)
    torch.from_dlpack(x)[0, 0] = 9
    assert x[0, 0] == 9
    with pytest.raises(BufferError, match="reversed"):
        torch.from_dlpack(x[::-1], copy=False)
    for share in (eager.from_dlpack, eager.asarray, lambda data: eager.asarray(data, copy=False)):
        share(theirs)[...] += 1
    eager.array(theirs)[0] = 0
    assert theirs.tolist() == [3, 3]


def test_pytest_approx_compares_plain_and_tracked_tensors():
    def f(x):
        for actual, same, other in [
            (x[0], 1 + 1e-9, 1.1),
            (x, [1, 2 + 1e-9], [1, 3]),
            (x, np.array([1, 2 + 1e-9]), np.ones(2)),
            (x, x + 1e-9, x * 2),
            ([x[0], x[1]], [1, 2], [2, 1]),
        ]:
            assert actual == pytest.approx(same) and pytest.approx(same) == actual
            assert actual != pytest.approx(other) and pytest.approx(other) != actual
        return x @ x

    assert f(eager.array([1.0, 2.0])) == 5
    assert eager.grad(f)(np.array([1.0, 2.0])).tolist() == [2, 4]


def test_a_column_is_updated_in_place_by_a_plain_tensor_only():
    table = TABLE.copy()

    def update(x):
        table["y"] -= x
        return x.sum()

    update(eager.ones(3))
    with pytest.raises(TypeError, match="would drop the gradient"):
        eager.grad(update)(np.ones(3))
    assert table.y.equals(TABLE.y - 1.0)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (special.logsumexp, "scipy.special.logsumexp would drop.*eager.special"),
        (lambda x: TABLE.x @ x, "pandas.Series.__matmul__ would drop.*df.values @ x"),
        (lambda x: np.polynomial.chebyshev.chebval(0.5, x), "numpy.polynomial.chebval would drop"),
        (lambda x: np.ones(3).dot(x), "a @ x"),
        (lambda x: np.float64(x[0]), r"x.astype\(float\)"),
        (lambda x: np.array([x[0], x[1]]), "import eager.numpy as np"),
    ],
)
def test_a_refused_conversion_names_who_asked_and_the_way_out(f, words):
    with pytest.raises(TypeError, match=words):
        eager.grad(f)(np.ones(3))


def test_a_tracked_tensor_converts_to_integers():
    assert eager.grad(lambda x: x @ np.int64(x))(np.array([1.5, -2.5])).tolist() == [1, -2]
