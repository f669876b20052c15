"""NumPy's ufuncs on tensors: every keyword and method, against NumPy and finite differences."""

import numpy as np
import pytest
from devices import DEVICE
from helpers import WRAPPINGS, quietly, sample

import eager
from eager.distributed import ProcessMesh, Shard, shard_tensor
from eager.testing import check_grads

MASK = np.array([[True, False, True, True], [False, False, False, False], [True, True, False, True]])
REPEATS = [0, 2, 0, 0, -1]


def into(call):
    def written(x):
        out = x * 2
        found = call(x, out)
        assert found is None or found is out or any(each is out for each in found)
        return out

    return written


CALLS = {
    "fabs": np.fabs,
    "degrees": np.degrees,
    "radians": np.radians,
    "float_power": lambda x: np.float_power(abs(x), x[0]),
    "fmax": lambda x: np.fmax(x, np.where(MASK, x[::-1, ::-1], np.nan)),
    "fmin": lambda x: np.fmin(np.where(MASK, np.nan, x[0, ::-1]), x),
    "heaviside": lambda x: np.heaviside(x * MASK, x),
    "ldexp": lambda x: np.ldexp(x, np.arange(-2, 2)),
    "modf": lambda x: np.stack(np.modf(x)),
    "frexp": lambda x: np.frexp(x * 100)[0] + np.frexp(x)[1],
    "divmod": lambda x: np.stack(np.divmod(x, 0.7)),
    "vecdot": lambda x: np.vecdot(x, x[0]),
    "vecdot axis": lambda x: np.vecdot(x, x[::-1], axis=0, keepdims=True),
    "ndarray.clip": lambda x: np.linspace(-1, 1, 4).clip(x, x + 1),
    "out": into(lambda x, out: np.multiply(x, out, out=out)),
    "out broadcast": into(lambda x, out: np.sin(x[0], out)),
    "out and where": into(lambda x, out: np.log(x, out=out, where=x > 0)),
    "two outs": into(lambda x, out: np.divmod(x, 0.7, out=(None, out))),
    "matmul out": into(lambda x, out: np.matmul(x @ x.T, x, out=out)),
    "dtype": lambda x: np.add(x, 1, dtype=complex),
    "outer": lambda x: np.subtract.outer(x, x[0]),
    "outer of a number": lambda x: np.multiply.outer(2, x),
    "reduce all": lambda x: np.add.reduce(x, None),
    "reduce out": into(lambda x, out: (np.multiply.reduce(x, out=out[0]), out)),
    "reduce nothing": lambda x: np.logaddexp.reduce(x[:0], initial=1.5) + np.hypot.reduce(x[:0]) + x[0],
    "reduce two axes": lambda x: np.logaddexp.reduce(x[None], (0, -1), keepdims=True),
    "reduceat": lambda x: np.add.reduceat(x, [0, 3, 1, 1], axis=-1),
    "maximum.reduceat": lambda x: np.maximum.reduceat(x, [0, 2]),
    "add.at a view": into(lambda x, out: np.add.at(out.T, (slice(1, 3), REPEATS), x[0, 0])),
    "add.at a mask": into(lambda x, out: np.add.at(out, MASK, x[MASK])),
    "add.at a slice": into(lambda x, out: np.add.at(out, 1, x[0])),
    "negative.at": into(lambda x, out: np.negative.at(out, [0, 0, 0, 2, 2])),
}
if hasattr(np, "matvec"):
    CALLS |= {"matvec": lambda x: np.matvec(x, x), "vecmat": lambda x: np.vecmat(x[:, 0], x)}
for ufunc in (np.add, np.multiply, np.maximum, np.fmin, np.logaddexp, np.hypot, np.subtract, np.divide):
    CALLS |= {
        f"{ufunc.__name__}.reduce": lambda x, f=ufunc: f.reduce(x, -1),
        f"{ufunc.__name__}.reduce where": lambda x, f=ufunc: f.reduce(x, 1, keepdims=True, initial=0.5, where=MASK),
        f"{ufunc.__name__}.accumulate": lambda x, f=ufunc: f.accumulate(x, axis=1),
        f"{ufunc.__name__}.at": into(lambda x, out, f=ufunc: f.at(out, REPEATS, x[[1, 0, 2, 0, 1]] + 0.3)),
    }


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_ufunc_call_has_numpys_values_everywhere_and_right_derivatives(call):
    a = sample((3, 4), seed=3)
    expected = call(a)
    for wrap in WRAPPINGS.values():
        found = wrap(call)(eager.array(a))
        assert type(found) is eager.Tensor
        np.testing.assert_allclose(found.numpy(), expected, 1e-13, strict=True)
    check_grads(call, (eager.array(a),), order=2)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_ufunc_call_gives_the_same_when_sharded(call):
    a = sample((3, 4), seed=3)
    found = call(shard_tensor(eager.array(a), ProcessMesh([0, 1], ["x"]), [Shard(0)]))
    np.testing.assert_allclose(found.numpy(), call(a), 1e-13, strict=True)


@pytest.mark.parametrize("name", ["ldexp", "out and where", "add.at", "maximum.at"])
def test_a_ufunc_call_stays_on_its_device(name):
    a = sample((3, 4), seed=3)
    found = CALLS[name](eager.array(a, device=DEVICE))
    assert found.device == DEVICE
    np.testing.assert_allclose(found.numpy(), CALLS[name](a), 1e-13, strict=True)


def outcome(call, *arguments):
    try:
        with quietly():
            return call(*arguments)
    except (TypeError, ValueError, IndexError) as error:
        return next(kind for kind in (TypeError, ValueError, IndexError) if isinstance(error, kind))


def assert_like_numpy(call, a):
    expected = outcome(call, a.copy())
    for run in (call, eager.fuse(call)):
        found = outcome(run, eager.array(a))
        if isinstance(expected, type) or isinstance(found, type):
            assert found is expected
        else:
            tolerance = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
            np.testing.assert_allclose(np.asarray(found), expected, tolerance, tolerance, strict=True)


def at(ufunc, *arguments):
    return lambda x: (ufunc.at(x, *arguments), x)[1]


EDGES = [
    *[lambda x, f=f: f.reduce(x) for f in (np.add, np.multiply, np.minimum, np.logical_xor, np.bitwise_and, np.equal)],
    *[lambda x, f=f: f.accumulate(x) for f in (np.add, np.maximum, np.logical_or, np.bitwise_xor, np.subtract)],
    *[np.fabs, np.degrees, lambda x: np.modf(x)[0], lambda x: np.frexp(x)[0], lambda x: np.frexp(x)[1], np.spacing],
    *[lambda x, f=f: f(x, 2) for f in (np.float_power, np.fmax, np.heaviside, np.ldexp)],
    lambda x: np.vecdot(x, x),
    lambda x: np.logical_or.reduce(x, None, where=False),
    lambda x: np.maximum.reduce(x, where=np.array(True)),
    lambda x: np.maximum.reduce(x, None, initial=1),
    lambda x: np.add.reduce(x, (), np.complex64),
    lambda x: np.add.reduce(x, 2),
    lambda x: np.subtract.reduce(x, None),
    lambda x: np.sin.reduce(x),
    lambda x: np.add.reduceat(x, [5]),
    lambda x: np.add(x, 1, dtype=np.float32),
    lambda x: np.add(x, x, dtype=np.int16, casting="unsafe"),
    lambda x: np.add(x, np.float64(1), casting="no"),
    lambda x: np.add(x, 0.5, out=x),
    lambda x: np.add(x, 1.5, out=x, casting="unsafe"),
    lambda x: np.add(x, 1, out=np.zeros(x.shape, complex), where=x > 0),
    lambda x: np.add(x, x, out=np.zeros(7, complex)),
    lambda x: np.add(x, x, out=x, where=np.ones(1)),
    lambda x: np.less(x, 1, signature="DD->?"),
    at(np.add, [0, 0], 1),
    at(np.add, [0, 0], 1.5),
    at(np.subtract, [0, 0], np.uint8(1)),
    at(np.add, [7], 1),
    at(np.maximum, [0, 0], 1),
    at(np.multiply, [], 2),
]


@pytest.mark.parametrize("call", EDGES)
def test_dtypes_edge_shapes_and_errors_are_numpys(call):
    for dtype in (bool, np.int8, np.float32, complex):
        for shape in ((3, 2), (0, 2), ()):
            assert_like_numpy(call, sample(shape, dtype))


def test_the_composed_ufuncs_keep_numpys_special_values():
    a = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e308, -3.0, 4.0, np.nextafter(4, 5), np.nextafter(4, 3)])
    scalings = [lambda x, n=n: np.ldexp(x, n) for n in (2000, -1076, -2097, 2**31 - 1)]
    for call in (np.modf, np.frexp, np.spacing, np.fabs, lambda x: np.heaviside(x, 0.5), *scalings):
        with quietly():
            expected = np.array(call(a))
        found = eager.array(call(eager.array(a))).numpy()
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.divide])
def test_at_takes_indices_that_a_transform_hides(ufunc):
    def scattered(x, index):
        out = np.ones_like(x)
        ufunc.at(out, index, x)
        return out

    a, indices = sample((2, 4), low=0.5), np.array([[0, 0, 3, 0], [1, 2, 2, -3]])
    expected = [scattered(*pair) for pair in zip(a, indices, strict=True)]
    np.testing.assert_allclose(eager.vmap(scattered)(a, indices), expected)
    replayed = eager.jit(scattered)
    np.testing.assert_allclose([replayed(*pair) for pair in zip(a, indices, strict=True)], expected)


def test_a_tracked_initial_value_gets_its_gradient():
    assert eager.grad(lambda s: np.multiply.reduce(eager.array([[2.0, 3.0]]) * s, 1, initial=s).sum())(1.0) == 18


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda t: np.sin(t, out=np.zeros(2)), "np.sin into an ndarray"),
        (lambda t: np.add.at(np.zeros(2), [0, 0], t), "np.add.at"),
        (lambda t: np.sin(t, order="F"), "np.sin .*order="),
        (lambda t: np.frompyfunc(abs, 1, 1)(t), "the ufunc abs"),
    ],
)
def test_what_cannot_be_followed_runs_on_plain_tensors_and_names_itself_on_tracked_ones(call, named):
    np.testing.assert_array_equal(call(eager.ones(2)), call(np.ones(2)))
    with pytest.raises(TypeError, match=named):
        eager.grad(call)(np.ones(2))


def test_a_ufunc_that_eager_lacks_drops_no_gradient_through_jit():
    special = pytest.importorskip("scipy.special")
    f, a = eager.jit(lambda x: special.i0e(x).sum()), sample((2, 3))
    assert f(a[0]) == pytest.approx(special.i0e(a[0]).sum())
    np.testing.assert_allclose(eager.vmap(f)(a), special.i0e(a).sum(1))
    for g in (f, eager.jit(lambda x: 2 * f(x))):
        for derive in (eager.grad, eager.jacfwd):
            with pytest.raises(TypeError, match="i0e would drop"):
                derive(g)(a[0])
    weighted = eager.jit(lambda x, data: x @ special.i0e(data))
    np.testing.assert_allclose(eager.grad(weighted)(*a), special.i0e(a[1]))


def test_a_refused_out_leaves_every_out_unwritten():
    first = eager.zeros(2)
    for second in (eager.zeros(3), eager.zeros(2, int), eager.broadcast_to(eager.zeros(1), 2)):
        with pytest.raises((TypeError, ValueError)):
            np.divmod(eager.ones(2), 0.3, out=(first, second))
        assert first.tolist() == [0, 0]


def test_another_librarys_array_gets_its_turn():
    class Other:
        def __array_ufunc__(self, *arguments, **options):
            return "ufunc"

        def __array_function__(self, *arguments):
            return "function"

    assert (np.add(eager.ones(1), Other()), np.concatenate([eager.ones(1), Other()])) == ("ufunc", "function")
