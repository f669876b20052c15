"""The Array API's functions at their edges. The operation table crosses each with the dtypes and transforms."""

import inspect
import math

import numpy as np
import pytest
from devices import DEVICE
from helpers import assert_same, quietly, sample, this_numpy_has

import eager
from eager.distributed import ProcessMesh, Shard, dtensor_from_fn, shard_tensor
from eager.testing import assert_allclose, check_grads, check_vmap

ARRAYS = {
    "s": np.array(2.5),
    "v": np.array([3.0, 0.0, -1.0, 3.0, 0.0]),
    "u": np.array([-1.0, 0.0, 0.0, 3.0, np.nan]),
    "i": np.array([2, 0, -1], np.int8),
    "b": np.array([[True, False, True], [False, False, True]]),
    "f": sample((3, 3), np.float32),
    "t": sample((2, 3, 4), np.float64),
    "z": sample((2, 3), np.complex128),
    "e": np.zeros((2, 0)),
}

AS_NUMPY = """
take(v, 1); take(v, []); take(v, [True, False]); take(t, i); take(t, -1, axis=-2); take(s, [0, 0]); take(e, [1], axis=0)
take(t, [[0], [1]], axis=2); take(v, i[0]); take_along_axis(t, i[None, None], axis=2); take_along_axis(t, i, axis=None)
take_along_axis(f[:1], i[:, None], axis=1); take_along_axis(v, i[:0], axis=0)
tile(s, 3); tile(s, ()); tile(v, (2, 1, 2)); tile(t, 2); tile(t, (0, 2)); tile(e, (2, 2)); tile(b, [1, 1])
repeat(s, 2); repeat(t, 2); repeat(t, 0, axis=1)
repeat(t, [2], axis=-1); repeat(f, abs(i), axis=1); repeat(e, [], axis=1)
repeat(b, [1, 0, 2, 0, 0, 1]); repeat(v, i[0])
roll(s, 1); roll(t, -5); roll(t, 1, axis=(0, 2))
roll(t, (1, 2), axis=1); roll(t, (1, 2), axis=(2, 2)); roll(e, 3, axis=1)
roll(t, (1, 2)); roll(t, i, axis=(0, 1, 2)); roll(v, 5)
tril(t); tril(t, k=-2); tril(f, k=9); tril(f, k=-9); triu(f, k=9)
triu(f, k=-9); triu(b, k=1); tril(v); triu(e); tril(e.T)
unstack(t, axis=-1); unstack(v); unstack(e, axis=1); broadcast_arrays(s, f, i); broadcast_arrays()
meshgrid(); meshgrid(v); meshgrid(v, i, s); meshgrid(v, i, v, indexing="ij"); meshgrid(f, e)
linspace(0, 1, 7); linspace(0, 1j, 3, endpoint=False); linspace(2, 3, 1); linspace(0, 1, 0); linspace(s, 9, 1)
linspace(-3, 9, 6, dtype=np.int8); linspace(i, 9, 6, dtype=np.int8)
linspace(f, 1, 3); linspace(s, v, 4, endpoint=False)
linspace(z, f[0], 3); linspace([0, 1], 2, 3); linspace(s, v, 0)
diff(v, n=0); diff(v, n=9); diff(t, n=2, axis=1)
diff(b); diff(i, prepend=0); diff(f, axis=0, prepend=f, append=1); diff(e)
nonzero(v); nonzero(b); nonzero(u); nonzero(z); nonzero(e)
count_nonzero(b); count_nonzero(u)
count_nonzero(i); count_nonzero(t, axis=(0, -1), keepdims=True); count_nonzero(e, axis=1)
searchsorted(u, v); searchsorted(u, u, side="right"); searchsorted(u, 0); searchsorted(u[:0], f); searchsorted(u, e)
searchsorted(v, t, sorter=np.argsort(v)); isin(v, u); isin(u, u, invert=True)
isin(3, v); isin(t, t[0]); isin(i, 2); isin(v, e)
tensordot(t, t, axes=0); tensordot(t, t, axes=3); tensordot(t, f, axes=(1, 0)); tensordot(z, t, axes=[(0, -1), (0, 1)])
tensordot(e, e.T, axes=1); tensordot(s, s, axes=0); tensordot(t.T, t, axes=1)
vecdot(z, z); vecdot(z[0], z); vecdot(z, i); vecdot(t, f[:, :1], axis=-2); vecdot(e, e)
unique_counts(u); unique_counts(e); unique_inverse(b); unique_all(v)
unique_all(u); unique_all(s); unique_all(e); unique_all(z)
"""

REFUSED = """
IndexError take(v, [5]); TypeError take(v, [1.0]); IndexError take(t, i, axis=3); IndexError take(e, [0], axis=1)
ValueError take_along_axis(t, i); TypeError take_along_axis(v, v); IndexError take_along_axis(v[:2], i)
ValueError tile(v, -1); TypeError tile(v, 1.5)
ValueError repeat(v, -1); ValueError repeat(v, [1, 2]); ValueError repeat(i, i)
TypeError repeat(v, 1.5); ValueError repeat(v, b); ValueError roll(t, (1, 2), axis=(0, 1, 2)); TypeError roll(v, 0.5)
ValueError tril(s); TypeError triu(f, k=0.5); IndexError unstack(s); ValueError broadcast_arrays(v, i)
ValueError broadcast_shapes((2,), (3,)); ValueError meshgrid(v, indexing="yx"); ValueError linspace(0, 1, -1)
TypeError linspace(0, 1, 2.0); ValueError diff(v, n=-1); IndexError diff(s); ValueError nonzero(s)
ValueError searchsorted(f, v); ValueError searchsorted(u, v, side="up"); ValueError searchsorted(v, v, sorter=i)
ValueError tensordot(t, f); ValueError tensordot(v, v); ValueError tensordot(f, f, axes=([0, 0], [0, 1]))
ValueError vecdot(f, f[:, :1]); AttributeError from_dlpack([1]); ValueError finfo(i); ValueError iinfo(v)
"""


def cases(table):
    return [case.strip() for line in table.strip().splitlines() for case in line.split(";")]


def evaluate(xp, text, convert):
    functions = {name: getattr(xp, name) for name in eager.__all__ if f"{name}(" in text and hasattr(xp, name)}
    arrays = {name: convert(x) for name, x in ARRAYS.items()}
    found = eval(text, {**functions, **arrays, "np": np})
    return (list(found) if isinstance(found, tuple) else [found]), arrays


@pytest.mark.parametrize("convert", [eager.array, np.copy], ids=["tensors", "ndarrays"])
def test_edge_cases_are_numpys_and_results_are_independent(convert):
    texts = list(filter(this_numpy_has, cases(AS_NUMPY)))
    assert len(texts) > len(cases(AS_NUMPY)) / 2
    for text in texts:
        (found, arrays), (expected, _) = evaluate(eager, text, convert), evaluate(np, text, np.copy)
        assert len(found) == len(expected), text
        for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
            assert (type(ours), ours.shape, ours.dtype) == (eager.Tensor, theirs.shape, theirs.dtype), text
            assert_allclose(ours, theirs, err_msg=text)
            if ours.ndim and not text.startswith(("unstack", "broadcast")):
                np.asarray(ours)[...] = 7
        for name, x in arrays.items():
            np.testing.assert_array_equal(x, ARRAYS[name], text)


def test_bad_input_is_refused():
    for case in cases(REFUSED):
        error, text = case.split(" ", 1)
        with pytest.raises(eval(error)):
            evaluate(eager, text, eager.array)


def test_unstack_and_broadcast_arrays_give_views():
    x = eager.zeros((2, 2))
    stretched, _ = eager.broadcast_arrays(x, eager.zeros((3, 1, 1)))
    eager.unstack(x, axis=1)[0][...] = 1
    assert x.tolist() == stretched[2].tolist() == [[1, 0], [1, 0]]
    assert eager.broadcast_shapes((2, 1), 3, (0, 1, 1)) == (0, 2, 3) and eager.broadcast_shapes() == ()


def test_a_mask_with_an_axis_of_length_zero_selects_nothing():
    x = eager.ones((2, 3))
    for shape in [(0,), (0, 3), (2, 0), (0, 0)]:
        mask = np.zeros(shape, bool)
        x[mask] = 5
        assert x[mask].shape == np.ones((2, 3))[mask].shape and x.sum() == 6
    with pytest.raises(IndexError):
        x[np.zeros((0, 2), bool)]


def test_empty_runs_no_kernel_on_a_device():
    with eager.profile() as run:
        x = eager.empty((2, 3), eager.float32, device=DEVICE)
    x[...] = 1
    assert not run.events and x.device == DEVICE and x.tolist() == [[1] * 3] * 2


def test_indices_and_tables_can_be_mapped():
    x, indices = sample((4, 3), np.float64), np.array([[2, 0, -1], [1, 1, 0]])
    check_vmap(lambda x, i: eager.take(x, i, axis=1), [x, indices])
    check_vmap(lambda x, i: eager.take(x, i[0, 0], axis=0), [x, indices])
    check_vmap(lambda x, i: eager.take_along_axis(x, i, axis=0), [x, indices])
    check_vmap(lambda x, y: eager.searchsorted(x[0], y, sorter=eager.argsort(x[0])), [x, x])
    tables, keys = np.sort(sample((2, 3, 4), np.float64)), sample((3, 5), np.float64)
    found = eager.vmap(eager.vmap(eager.searchsorted), (0, None))(tables, keys)
    assert found.tolist() == [[table[j].searchsorted(keys[j]).tolist() for j in range(3)] for table in tables]
    assert eager.vmap(eager.isin)(np.zeros((0, 2)), np.zeros((0, 3))).shape == (0, 2)


def test_the_gradient_of_unique_goes_to_the_first_occurrence():
    x = eager.tile([3.0, 1.0, 2.0], 40)
    for values in (eager.unique_values, lambda x: eager.unique_all(x).values, lambda x: eager.unique_counts(x)[0]):
        assert_same(eager.grad(lambda x, f=values: (f(x) ** 2).sum())(x), np.r_[6.0, 2.0, 4.0, np.zeros(117)])
    check_grads(lambda x: eager.unique_inverse(x).values ** 2, [ARRAYS["z"]], order=2)


@pytest.mark.parametrize("f", [eager.nonzero, eager.unique_values, lambda x: eager.repeat(x, x)])
def test_a_shape_that_depends_on_the_data_is_refused_where_the_data_is_hidden(f):
    x = eager.array([[1, 0], [2, 2]])
    with pytest.raises(TypeError, match="vmap"):
        eager.vmap(f, strict=True)(x)
    with pytest.raises(TypeError, match="jit"):
        eager.jit(f, strict=True)(x[0])
    assert_allclose(eager.fuse(lambda x: f(x + 0))(x[0]), f(x[0]))


def test_data_dependent_results_stay_on_the_device_and_come_from_shards():
    mesh, x = ProcessMesh([0, 1]), np.array([[2, 0, 1], [2, 2, 0]])

    def everything(x):
        return [*eager.nonzero(x), *eager.unique_all(x), eager.repeat(x, x[0], axis=1)]

    expected, found = everything(x), everything(eager.array(x, device=DEVICE))
    assert {each.device for each in found} == {DEVICE}
    assert_allclose(found, expected)
    assert_allclose(everything(shard_tensor(x, mesh, [Shard(1)])), expected)
    assert_same(dtensor_from_fn(eager.linspace, mesh, [Shard(0)], 0, 1, 7), np.linspace(0, 1, 7))


def test_linspace_follows_numbers_under_transforms_and_the_default_device():
    assert eager.grad(lambda a, b: eager.linspace(a, b, 3)[1:].sum(), (0, 1))(0.0, 1.0) == (0.5, 1.5)
    spaced = eager.jit(lambda x, stop: x + eager.linspace(0, stop, 3))
    assert [spaced(eager.zeros(3), stop).tolist() for stop in (1.0, 4.0)] == [[0, 0.5, 1], [0, 2, 4]]
    with eager.default_device(DEVICE):
        assert eager.linspace(0, 1, 3).device == eager.linspace(np.zeros(2), 1, 3).device == DEVICE


def test_from_dlpack_shares_unless_told_to_copy():
    class Foreign:
        def __init__(self, data):
            self.data = data

        def __dlpack__(self, **options):
            return self.data.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.data.__dlpack_device__()

    # Through DLPack, NumPy 2.0 and 2.1 give only read-only arrays.
    writable = np.from_dlpack(np.zeros(1)).flags.writeable
    for wrap in (*[Foreign] * writable, np.asarray, eager.asarray):
        data = np.zeros((2, 3))
        shared, copied = eager.from_dlpack(wrap(data.T)), eager.from_dlpack(wrap(data.T), copy=True)
        shared[0] = 1
        assert data[:, 0].tolist() == [1, 1] and not copied.any()
        assert eager.from_dlpack(wrap(data), device=DEVICE).device == DEVICE
        with pytest.raises(BufferError):
            eager.from_dlpack(wrap(data), device=DEVICE, copy=False)
    assert eager.from_dlpack(eager.array([1], device=DEVICE)).device == DEVICE


@pytest.mark.parametrize("takes_keywords", [True, False], ids=["this NumPy", "as NumPy 2.0"])
def test_from_dlpack_fetches_from_another_librarys_device(monkeypatch, takes_keywords):
    class OnCuda:
        def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
            if dl_device != (1, 0) or copy is False:
                raise BufferError("it can only be copied to the CPU")
            return np.arange(3).__dlpack__()

        def __dlpack_device__(self):
            return 2, 0

    convert = np.from_dlpack
    if not takes_keywords:
        monkeypatch.setattr(np, "from_dlpack", lambda x, /: convert(x))
    for copy in (None, True):
        assert eager.from_dlpack(OnCuda(), copy=copy).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="only be copied"):
        eager.from_dlpack(OnCuda(), copy=False)


def test_dtype_questions_take_tensors_and_answer_in_python_numbers():
    single, small = eager.ones(1, eager.complex64), eager.ones(1, eager.int8)
    limits = eager.finfo(single)
    assert (limits.dtype, limits.bits, limits.eps, limits.smallest_normal) == (np.float32, 32, 2.0**-23, 2.0**-126)
    assert {type(getattr(limits, name)) for name in ("eps", "max", "min", "smallest_normal")} == {float}
    assert (eager.iinfo(small).min, eager.iinfo(eager.uint64).max) == (-128, 2**64 - 1)
    assert eager.result_type(small, eager.uint8, 1) == eager.int16 and eager.result_type(single, 1.0) == single.dtype
    assert eager.can_cast(small, eager.int16) and not eager.can_cast(single, eager.float64)
    assert eager.isdtype(small.dtype, ("bool", "integral")) and not eager.isdtype(eager.bool, "numeric")
    eager.grad(lambda number: number * (eager.result_type(number, single) == single.dtype or pytest.fail()))(1.0)


def test_the_namespace_describes_itself():
    info = eager.__array_namespace_info__()
    assert eager.ones(1).__array_namespace__(api_version=eager.__array_api_version__) is eager
    assert info.default_device() == "cpu" and DEVICE in info.devices()
    assert info.default_dtypes()["real floating"] == eager.ones(1).dtype
    assert list(info.dtypes(kind=("bool", "complex floating"))) == ["bool", "complex64", "complex128"]
    assert eager.ones((1,) * info.capabilities()["max dimensions"]).size == 1
    with eager.default_device(DEVICE):
        assert info.default_device() == DEVICE
    assert inspect.signature(eager.finfo).parameters["type"].kind is inspect.Parameter.POSITIONAL_ONLY


INF, NAN = math.inf, math.nan
AT_INFINITY = {
    "floor_divide": [(INF, 2, INF), (INF, -2, -INF), (1, -INF, -0.0), (-1, INF, -0.0), (INF, INF, NAN), (-7, 2, -4)],
    "expm1": [
        (complex(-0.0, 0), 0j),
        (complex(INF, 0), complex(INF, 0)),
        (complex(-INF, 1), complex(-1, 0)),
        (complex(NAN, 0), complex(NAN, 0)),
        (complex(INF, INF), complex(INF, NAN)),
    ],
    "tanh": [(complex(INF, 2), complex(1, 0)), (complex(-INF, -2), complex(-1, -0.0)), (0j, 0j)],
}


@pytest.mark.parametrize("name", AT_INFINITY)
def test_special_cases_are_the_standards_where_numpys_differ(name):
    function, table = getattr(eager, name), np.array(AT_INFINITY[name]).T
    for dtype in ["f2", "f4", "f8"] if table.dtype.kind == "f" else ["c8", "c16"]:
        *operands, expected = table.astype(dtype, order="C")
        for device in ["cpu", DEVICE] if dtype in ("f4", "c8") else ["cpu"]:
            tensors = [eager.array(x, device=device) for x in operands]
            assert str(function(*tensors).tolist()) == str(expected.tolist())
        in_place = eager.jit(lambda *xs: function(*[+x for x in xs]))(*operands)
        assert str(in_place.tolist()) == str(expected.tolist())
        ordinary = [sample((50,), dtype, seed) for seed in range(len(operands))]
        with quietly():
            assert_same(function(*ordinary), getattr(np, name)(*ordinary))
