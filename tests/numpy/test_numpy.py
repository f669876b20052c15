"""Sharing memory and calls with NumPy."""

import copy
import io
import math
import pickle

import numpy as np
import pytest
from helpers import GRADIENTS, assert_same, sample
from scipy.optimize import minimize

import eager
from eager._core.functions import Function
from eager._core.loops import ufunc_loop
from eager._kernels.pointwise import Pointwise
from eager.testing import assert_allclose


def packed_field():
    records = np.zeros(4, [("tag", "u1"), ("value", "f8")])
    records["value"] = range(4)
    return records["value"]


@pytest.mark.parametrize(
    ("a", "shareable"),
    [
        (np.arange(12.0).reshape(3, 4)[::-1, ::-2], True),
        (np.asfortranarray(sample((3, 4))), True),
        (np.arange(4.0).astype(">f8"), False),
        (packed_field(), False),
    ],
)
def test_unusual_arrays_give_the_right_values(a, shareable):
    expected = a.astype(float)
    for x in (eager.asarray(a), eager.array(a), eager.zeros(a.shape) + a):
        assert_same(x, expected)
    if shareable:
        x = eager.asarray(a, copy=False)
        x[0] = expected[0] = -1
        np.testing.assert_array_equal(a, expected)
        assert np.asarray(x).strides == a.strides
    else:
        with pytest.raises(ValueError, match="without a copy"):
            eager.asarray(a, copy=False)


def test_a_read_only_memmap_is_shared(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4.0))
    x = eager.asarray(np.load(tmp_path / "a.npy", mmap_mode="r"), copy=False)
    assert (x * 2).tolist() == [0, 2, 4, 6]


def test_np_array_honours_copy():
    x = eager.zeros(3)
    for copy_, shares in ((True, False), (False, True), (None, True)):
        x[0] = 0
        np.array(x, copy=copy_)[0] = 1
        assert x[0] == shares
    with pytest.raises(ValueError, match="copy"):
        np.array(x, np.float32, copy=False)


@pytest.mark.skipif(np.__version__.startswith("2.0."), reason="NumPy 2.0 has only the first version of DLPack")
def test_dlpack_takes_the_standards_arguments():
    x = eager.arange(3.0)
    assert "versioned" in repr(x.__dlpack__(max_version=(1, 0), dl_device=x.__dlpack_device__()))
    assert "versioned" not in repr(x.__dlpack__(stream=None))
    for copy_, shares in ((True, False), (False, True), (None, True)):
        assert np.shares_memory(np.from_dlpack(x[::-1], copy=copy_), np.asarray(x)) == shares
    assert not np.from_dlpack(eager.broadcast_to(x, (2, 3))).flags.writeable
    with pytest.raises(BufferError, match="CPU"):
        x.__dlpack__(dl_device=(2, 0))
    for call in (lambda: x.__dlpack__(stream=1), lambda: x.to_device("cpu", stream=1)):
        with pytest.raises(ValueError, match="stream"):
            call()


def test_a_tensor_names_its_array_api_namespace():
    x = eager.zeros(1)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2025.12") is eager
    with pytest.raises(ValueError, match=r"2020\.10"):
        x.__array_namespace__(api_version="2020.10")


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
def test_a_scalar_can_be_patched_through_a_mask(derive):
    def f(x):
        first, second, out = x[0], x[1], eager.zeros(2)
        first[first > 5] = 0
        second[second > 0] = 3 * first
        out[0], out[1] = first, second
        return (out * x).sum()

    assert derive(f)(eager.array([1.0, 2.0])).tolist() == [8, 3]


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (np.linalg.norm, [0, 0], [0, 0]),
        (np.std, [2, 2, 2], [0, 0, 0]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (np.multiply.reduce, [0, 0, 3], [0, 0, 0]),
        (lambda x: np.fmax.reduce(x), [1, np.nan, 1, 1], [1 / 3, 0, 1 / 3, 1 / 3]),
        (lambda x: np.log(x, out=np.zeros_like(x), where=x > 0).sum(), [0, -1, 2], [0, 0, 0.5]),
    ],
)
def test_numpys_spellings_keep_the_conventions_at_zeros_and_ties(derive, f, at, expected):
    assert_allclose(derive(f)(eager.array(at, float)), expected)


def test_constructors_and_numpy_copy():
    a = np.zeros(2)
    made = [eager.Tensor(a), eager.array(a), eager.Parameter(a)]
    a += 1
    for x in made:
        x.numpy()[0] = x.asnumpy()[1] = 5
        assert x.tolist() == [0, 0]


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, lambda x: np.asarray(memoryview(x))])
def test_an_export_follows_the_tensor_but_not_its_copies(export):
    x = eager.arange(4.0)
    before = x.copy()
    a = export(x[1:])
    after = x.copy()
    x += 1
    assert a.tolist() == [2, 3, 4]
    del x
    assert a.tolist() == [2, 3, 4]
    assert before.tolist() == after.tolist() == [0, 1, 2, 3]


def test_memory_stops_being_shared_when_the_export_dies():
    def f(x):
        out = eager.zeros(2)
        assert np.asarray(out).sum() == 0
        out[0] = x
        return out.sum()

    assert eager.grad(f)(1.0) == 1


def test_augmenting_an_ndarray_writes_the_ndarray():
    a = b = np.zeros(2)
    a += eager.ones(2)
    assert a is b
    assert a.tolist() == [1, 1]


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
def test_numpy_operands_and_functions_stay_tracked(derive):
    def f(t):
        assert (np.float64(2) * t).dtype == np.float64
        assert (2.0 * t).dtype == np.float32
        out = np.zeros_like(t)
        np.multiply(t, t, out=out)
        return np.sum(np.float64(2) * t + np.eye(2) @ t + np.where(t > 1, np.square(t), 0) + out)

    assert derive(f)(eager.array([1, 2], eager.float32)).tolist() == [5, 11]


def test_python_floats_are_held_in_double():
    assert (eager.ones(1) * 0.1).item() == 0.1
    assert eager.grad(lambda x: x * 0.1)(1.0) == 0.1


def test_a_number_passed_to_a_transform_stays_weak():
    def f(a):
        assert ((a * 2 + 1) * eager.ones(2, eager.float32)).dtype == np.float32
        assert (eager.sin(a) * eager.ones(2, eager.float32)).dtype == np.float64
        return (a * eager.ones(2, eager.float32)).sum()

    assert f(1.0) == 2
    found = eager.grad(f)(1.0)
    assert (found, type(found)) == (2, np.float64)


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
def test_a_list_of_tracked_tensors_is_stacked(derive):
    assert derive(lambda x: (eager.array([[x[0], 1], [x[1] * 3, x[0]]]) ** 2).sum())(eager.ones(2)).tolist() == [4, 18]


LEAKS = [
    math.exp,
    float,
    complex,
    hash,
    np.asarray,
    np.from_dlpack,
    memoryview,
    pickle.dumps,
    lambda t: np.savetxt(io.StringIO(), t[None]),
    lambda t: np.add.at(np.zeros(1), 0, t),
    lambda t: np.array([t, t]),
    lambda t: np.zeros(3).__setitem__(0, t),
    lambda t: np.zeros(3).__iadd__(t),
]


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("run", [lambda f: eager.grad(f)(1.0), lambda f: eager.jvp(f, (1.0,), (1.0,))])
def test_a_gradient_is_never_dropped_in_silence(leak, run):
    with pytest.raises((TypeError, ValueError)) as caught:
        run(leak)
    assert "stop_gradient" in f"{caught.value} {caught.value.__cause__}"


def test_the_explicit_exits_work_on_tracked_tensors():
    def f(x):
        exits = [x.item(), x.tolist(), x.numpy(), bool(x), int(x), f"{x:.1f}", round(x), float(eager.stop_gradient(x))]
        assert exits == [2.25, 2.25, 2.25, True, 2, "2.2", 2, 2.25]
        assert (np.result_type(x, 1), np.iscomplexobj(x), np.allclose(x, 2.25)) == (float, False, True)
        x = np.clip(x, a_min=0, a_max=5)
        return copy.copy(x) * copy.deepcopy({"x": x})["x"]

    assert eager.grad(f)(2.25) == 4.5


def test_integers_cannot_be_differentiated():
    for argument in (1, np.arange(3), eager.arange(3)):
        with pytest.raises(TypeError, match="astype"):
            eager.grad(lambda x: x.sum())(argument)


MASKED = np.ma.array([1.0, 2.0], mask=[0, 1])


@pytest.mark.parametrize(
    "data", [MASKED, [MASKED], [np.ma.masked], np.array([1, None]), "ab", ["a"], None, [[1], [1, 2]], object(), {1: 2}]
)
@pytest.mark.parametrize(
    "use", [eager.array, eager.asarray, eager.sum, lambda d: eager.add(eager.ones(2), d), eager.ones(2).fill]
)
def test_masked_object_string_and_ragged_input_is_refused(data, use):
    with pytest.raises((TypeError, ValueError)):
        use(data)


def test_other_numpy_functions_run_on_plain_tensors():
    x = eager.array([3.0, 1.0, 2.0])
    assert np.union1d(x, [0]).tolist() == [0, 1, 2, 3]
    assert np.sum(x, where=x > 1) == 5
    assert np.add.accumulate(x).tolist() == [3, 4, 6]
    np.add.at(x, [0, 0], 1)
    assert x[0] == 5


def test_numpy_in_gives_numpy_out_that_scipy_accepts():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    (value, aux), gradient = eager.value_and_grad(lambda x: (rosenbrock(x), {"x": x, "k": 1}), has_aux=True)(
        np.zeros(3)
    )
    assert (type(value), type(aux["x"]), aux["k"], type(gradient)) == (np.float64, np.ndarray, 1, np.ndarray)
    assert gradient.flags.writeable
    assert type(eager.vmap(eager.sin)(np.zeros(3))) is np.ndarray
    assert type(eager.vmap(eager.add, (0, None))(np.zeros(3), eager.ones(1))) is eager.Tensor
    assert_allclose(minimize(eager.value_and_grad(rosenbrock), np.zeros(3), jac=True).x, 1.0, atol=1e-5)


def test_a_ufunc_without_an_inner_loop_is_called_instead():
    def power(a, b, out):
        np.power(a, b, out=out)

    def resolve(kinds):
        return ufunc_loop(power, (np.dtype(int),) * 3), np.dtype(int)

    called = Function(Pointwise("called_power", 2, resolve))
    a = sample((300, 1000), int, low=0)
    assert_same(called(eager.array(a).T, 2), a.T**2)
    with pytest.raises(ValueError, match="negative"):
        called(a, -1)
