"""NumPy's top-level functions on tensors: one table of calls, crossed with what every function promises."""

import re
import warnings

import numpy as np
import pytest
from devices import DEVICE
from helpers import this_numpy_has

import eager
from eager._core.traits import is_scalar
from eager._core.trees import leaves
from eager.distributed import ProcessMesh, Replicate, Shard, shard_tensor
from eager.numpy._dispatch import implementation
from eager.testing import check_grads, check_vmap

_generator = np.random.default_rng(0)
_SHAPES = {"s": (), "u": (3,), "v": (5,), "w": (5,), "e": (4,), "A": (3, 4), "B": (3, 4), "C": (4, 2), "S": (3, 3)}
_SHAPES |= {"T": (2, 3, 4), "U": (2, 4, 3), "Z": (0, 3)}
INPUTS = {name: np.asarray(_generator.uniform(0.5, 2, shape)) for name, shape in _SHAPES.items()}
INPUTS |= {"i": np.array([2, 0, 1, 2, 0]), "M": _generator.random((3, 4)) < 0.6}

NAMES = {name: getattr(np, name) for name in np.__all__} | {
    "np": np,
    "windows": np.lib.stride_tricks.sliding_window_view,
    "holes": lambda x: np.where(np.arange(x.size).reshape(x.shape) % 3 == 1, np.nan, x),
    "after": lambda write, x, *args, **kwargs: (write(x, *args, **kwargs), x)[1],
}


def calls(text):
    return [call.strip() for call in re.split(r"[;\n]", text) if call.strip() and this_numpy_has(call)]


# These work for complex numbers too.
ANALYTIC = calls("""
    reshape(T, (4, -1)); reshape(T, (4, 6), order="F"); ravel(A.T); ravel(A, "F"); ravel(A.T, "K"); ravel(A.T, "A")
    transpose(T); transpose(T, (1, -1, 0)); swapaxes(T, 0, -1); matrix_transpose(T); moveaxis(T, [0, 1], [-1, 0])
    rollaxis(T, 2); rollaxis(T, 0, 3); rollaxis(T, 1, -1); expand_dims(A, (0, -1)); squeeze(A[None], axis=0)
    atleast_1d(s); atleast_2d(s, v, T); atleast_3d(s, v, A, T); flip(T, (0, 2)); fliplr(A); flipud(v)
    rot90(A); rot90(T, 2); rot90(T, -1, (2, 0)); rot90(A, 4); broadcast_to(u, (2, 3)); broadcast_arrays(s, e, A)
    resize(v, (3, 4)); resize(A, 5); resize(Z, 2); windows(v, 3); windows(A, (2, 3)); windows(T, (2, 2), (2, 2))
    concatenate([A, B], 1); concatenate((A, v, [1]), None); stack([v, w], axis=-1); unstack(A, axis=1)
    hstack([s, v, [1, 2]]); hstack([A, S]); hstack(A); vstack([e, A]); dstack([A, B]); column_stack([u, A])
    block([[S, A], [ones(3), e]]); block([s, v, 1]); block(A); append(A, v); append(A, B, axis=0)
    insert(v, 2, s); insert(v, [4, 0, -1], u); insert(A, 1, u, axis=1); insert(A, [1], B[:, :2], 1)
    insert(A, slice(0, 3, 2), 7, 0); insert(v, 5, u); delete(v, -1); delete(A, [0, 2], 1); delete(A, slice(1, 9, 2))
    delete(v, i[0]); delete(u, [True, False, True]); split(A, 2, 1); split(v, [1, 3, 9]); array_split(v, 3)
    hsplit(A, [1]); hsplit(e, 2); vsplit(A, 3); dsplit(T, 2)
    dot(v, w); dot(A, e); dot(u, A); dot(A, C); dot(T, U); dot(u, T); dot(T, C); dot(s, A); dot(2.0, v); dot(Z, u)
    vdot(A, B); inner(v, w); inner(A, T); inner(s, v); outer(A, v); outer(Z, s); kron(A, C); kron(u, T); kron(s, s)
    tensordot(T, A); tensordot(T, U, ([1, 2], [2, 1])); cross(u, S); cross(A, B, axis=0)
    cross(C[:3, :1] * u, S, 1, 0, 0)
    trace(A); trace(T, -1, 2, 1); trace(A, 9); diag(v); diag(u, -2); diag(A, 1); diag(A[1:, ::2]); diagflat(C, 1)
    diagonal(T, 0, 0, 2); diagonal(A.T, -1); diagonal(Z); tril(A, 1); triu(T, -1)
    einsum("ij,jk", A, C); einsum("ij,jk->ki", A, C); einsum("ii", S); einsum("ii->i", S); einsum("ba", A)
    einsum("i,i", v, w); einsum("i,j->ji", u, v); einsum("...ij,...jk", T, U); einsum("...j,j", T, e)
    einsum("ij,ij->i", A, B); einsum("ijk->j", T); einsum("i...->...", T); einsum(",ij", s, A); einsum("", s)
    einsum("ii,ij,jk,k", S, A, C, C[0]); einsum("i,ij,j->j", u, A, e, optimize="optimal"); einsum("ij,j", Z, u)
    einsum("ij,ij->j", A, B[:1]); einsum("ij,jk", A[:, :1], C); einsum("...,...", A, e); einsum("aB,Bc", A, C)
    einsum(A, [0, 27], C, [27, 2]); einsum(T, [..., 1], e, [1], [...]); einsum("iji->j", U[:, :, :2])
    einsum("ij,jk,kl", S, A, C, optimize=["einsum_path", (1, 2), (0, 1)]); einsum("iii", S[:, None] * S)
    einsum("ij,jk,kl", S, A, C, optimize=["einsum_path", (0, 1, 2)]); einsum("ij->ji", A, order="F")
    pad(A, 1); pad(A, ((1, 2), (0, 1)), constant_values=((1, 2), (3, 4))); pad(v, (2, 1), constant_values=s)
    pad(A, (2, 1), "edge"); pad(A, (7, 2), "reflect"); pad(A, (2, 9), "symmetric"); pad(u, (7, 4), "wrap")
    pad(A, (7, 2), "reflect", reflect_type="odd"); pad(u, (2, 9), "symmetric", reflect_type="odd"); pad(Z, 1)
    pad(A[:1], 2, "reflect"); pad(A, 0)
    sum(A); sum(T, (0, 2), None, None, True); sum(A, 1, where=M, initial=2); prod(A, 0, initial=s, where=M)
    mean(T, axis=-1); mean(A, where=M); var(A, 0, ddof=1); var(A, where=M, correction=1)
    std(T, (0, 1), keepdims=True); std(A, 1, mean=mean(B, 1, keepdims=True)); cumsum(A); cumsum(T, -2); cumprod(A, 1)
    cumsum(s)
    nansum(holes(A), 0); nanprod(holes(v)); nanmean(holes(A), 1); nanvar(holes(A), 1, ddof=1); nanstd(holes(v))
    nancumsum(holes(A), 1); nancumprod(holes(v)); nan_to_num(holes(A), nan=2); nanmean(holes(A), where=M)
    take(A, i, 1); take(v, i[0]); take(A, [-20, 3, 20], mode="wrap"); take(A, i * 3 - 1, 0, mode="clip")
    take_along_axis(A, i[None], 1); tile(A, (2, 1, 2)); repeat(A, 2, 0); repeat(u, [2, 0, 1])
    roll(A, (1, -1), (0, 1))
    where(M, A, e); choose(i, [v, w, 1]); choose(i * 2, (v, s), mode="wrap"); choose(i[0], A); compress([1, 0, 1], A, 1)
    select([M, M[::-1]], [A, e], s); select([M], [1], A); piecewise(v, [i == 0, i == 1], [lambda x: x * x, 2, exp])
    apply_along_axis(lambda x, k: outer(x, x) * k, 1, T, 2); apply_along_axis(sum, 0, A)
    apply_over_axes(sum, T, [0, 2])
    after(put, A, [1, -1, 7], u); after(put, A.T, i + 20, u[:2], "wrap"); after(put, v, 1, s); after(putmask, A, M, v)
    after(put_along_axis, A, i[:3, None], s, 1); after(put_along_axis, A, array([1, 7]), s, None)
    after(place, A, M, u); after(copyto, A, e); after(copyto, A, s, where=M); after(fill_diagonal, A, u)
    after(fill_diagonal, A.T, s); after(fill_diagonal, C, v, True); after(fill_diagonal, S[:, None] * S, [1, 2])
    diff(A, 2); diff(v, prepend=s, append=u); ediff1d(A, u, s); ediff1d(v, to_end=1); trapezoid(A); trapezoid(v, w)
    trapezoid(T, u, axis=1); trapezoid(A, B, axis=0); trapezoid(v, dx=s); gradient(v); gradient(A, 0.5, edge_order=2)
    convolve(v, u); convolve(u, v, "same"); convolve(v, e, "same"); convolve(e, v, "valid"); convolve(s, v)
    convolve(ravel(T), u[:2], "same"); correlate(v, u); correlate(e, v, "same"); correlate(v, e, "same")
    correlate(u, v, "full"); correlate(u, v); average(A, 1); average(A, 0, u, True); average(T, (2, 1), A.T)
    average(A, weights=B, keepdims=True); average(A, 0, returned=True); cov(A); cov(v, w, bias=True); cov(v)
    cov(A, B, rowvar=False, ddof=2); corrcoef(A); corrcoef(v, w)
    polyval(u, A); polyval([1, 2], s); polyadd(u, v); polysub(v, u); polymul(u, v); polymul([0, 1, 2], u)
    polyder(v, 2); polyint(u); polyint(u, 2, e); polydiv(v, u); vander(v, 3); vander(u, increasing=True); vander(u, 0)
    sinc(v); sinc(v * 0.01); real(A); imag(A); copy(A, "F"); astype(A, complex)
    zeros_like(A) + A; ones_like(A, shape=(2, 1), order="F") * s; full_like(A, s); empty_like(A, shape=0)
    linspace(s, 3, 4); linspace(u, S, 3, False, True, axis=-1); linspace(0, s, 1); logspace(0, s, 3)
    logspace(s, 1, 2, base=u, axis=1); geomspace(s, u, 4); meshgrid(u, v); meshgrid(u, v, s, sparse=True)
    meshgrid(u, v, indexing="ij", copy=False)
""")
ORDERED = calls("""
    max(A, 0); amin(T, (0, 2), keepdims=True); max(A, 1, initial=1.5, where=M); min(Z, 0, initial=s); ptp(A, 1)
    nanmax(holes(A), 1); nanmin(holes(v)); nanmin(holes(A), 0, initial=1); sort(A, 0, "stable"); sort(A, None)
    sort_complex(v); partition(v, 2)[2]; partition(A, (0, -1), 0); median(v); median(A, 1); median(s)
    median(T, (0, 2), keepdims=True); nanmedian(holes(A), 1); nanmedian(holes(v)); angle(v - 1j * w, deg=True)
    clip(A, 1, None); clip(v, s, w + 1); clip(A, max=1.5); round(A, 1); unwrap(v * 9)
    unwrap(A, 0.1, 0, period=1); quantile(v, 1 / (1 + s)); quantile(T, 1 / (1 + u), (0, 2), keepdims=True)
    quantile(A, [0.0, 1.0], 1)
    percentile(A, 30, 0, method="weibull"); percentile(v, [[10], [70]], method="nearest"); i0(A * 9 - 10)
    quantile(v, 0.4, method="midpoint"); nanquantile(holes(A), [0.2, 0.9], 1); nanpercentile(holes(v), 45)
    pad(A, (1, 2), "linear_ramp", end_values=(s, 2)); pad(A, 1, "maximum"); pad(A, 2, "mean", stat_length=(1, 2))
    pad(v, 1, "median"); pad(A, 1, "minimum", stat_length=9); gradient(A, s, cumsum(e)); gradient(T, axis=(0, -1))
    gradient(v, cumsum(w), edge_order=2); interp(A * 3, cumsum(v), w); interp(s, [0, 1, 3], u); interp(v, [1], s[None])
    interp(v * 2, cumsum(u), u, s, -1); interp(v, w, v * 1j, period=0.7); cov(A, fweights=[1, 2, 3, 1], aweights=e)
    cov(A, aweights=e, ddof=0); bincount([2, 0, 2, 4, 0], v, 7); geomspace(-s, -9, 3, endpoint=False)
    histogram(ravel(M) * arange(12), 3, (1, 10), weights=ravel(A)); histogram(i, [0, 1, 2], density=True, weights=v)
    piecewise(v, v > 1, [lambda x: sqrt(x - 1), lambda x: -x]); poly(u); poly(S)
    S[ix_(argsort(u), [True, False, True])]
""")
# Their shapes or dtypes depend on the data.
UNMAPPABLE = calls("""
    extract(M, A); compress(u > 1, A, 0); unique(v); unique(A, True, True, True, 1); unique(v, return_counts=True)
    unique_counts(v); trim_zeros(pad(v, 2)); trim_zeros(pad(v, 2), "b"); real_if_close(v + 0j); real_if_close(v * 1j)
    bincount(i, v); histogram(i, 2, weights=v); delete(v, i); insert(v, i, w); repeat(v, i); split(v, sort(i))
    polyfit(v, w, 2); polyfit(e, C, 1, w=A[0], cov=True); polyfit(v, w, 1, full=True); polyfit(v, w, 1, cov="unscaled")
    sort(roots(poly(u))); poly(S + S.T)
""")
DISCRETE = calls("""
    any(M, 0, where=A > 1); all(M, axis=1, keepdims=True); argmax(A, 1); argmin(T, keepdims=True); argsort(A, 0)
    nanargmax(holes(A), 1); nanargmin(holes(v)); argpartition(v, 2)[2]; lexsort((v, i))
    searchsorted(sort(v), A, "right")
    digitize(A, [1, 1.5]); digitize(i, sort(i)[::-1], True); isin(i, [0, 1], invert=True); count_nonzero(M, 0)
    isclose(A, B, 0.3); isclose(holes(v), holes(v), equal_nan=True); isclose(i, 2); isposinf(v * inf); isneginf(v)
    isreal(v * 1j**i); iscomplex(v); einsum("ij,kj", M, M); convolve(M[0], M[1]); trace(M); dot(M, M.T); sum(M, 0)
    unwrap(i * 3, period=4); unwrap(i * 3, period=5); linspace(i[0], 9, 4, dtype=int); mean(i, dtype=int); diff(M)
    unravel_index(argmax(T), T.shape); unravel_index(i * 2, (2, 3), "F"); ix_(i, [], argsort(v))
""")
EDGE_CASES = calls("""
    nonzero(M); flatnonzero(M); argwhere(M); where(M); bincount(i); ndim(A); shape(A); size(T, -1); ones_like(A, int)
    median(holes(A), 0); nanmedian(A * nan, 0); nanmax(A * nan, 0); nanvar(holes(A), 0, ddof=2); median(Z, 0)
    nan_to_num((v - 1) * inf); nan_to_num((v - 1) * inf, posinf=1, neginf=2)
    convolve(v, [inf, 1]); sinc(v * 0); polymul(pad(u, 1), v)
    polydiv(polymul(u, v), u)[0]; polydiv(u, v); roots(pad(poly(u), 1)); hstack([v, i], dtype=float32)
    pad(i, 2, "mean"); ix_(M[0], i); poly(concatenate([u * 1j, u * -1j]))
    sum(A, dtype=float32); var(A, dtype=float32); einsum("i,i", i, i, dtype=float); cov(A, dtype=float32)
""")
SMOOTH = ANALYTIC + ORDERED


def prepared(call, dtype=None):
    """The call as a function of the inputs that it names, and copies of those."""
    code = compile(call, call, "eval")
    names = [name for name in code.co_names if name in INPUTS and re.search(rf"(?<![.\w]){name}\b", call)]

    def converted(x):
        if dtype is None or x.dtype != float:
            return x.copy()
        return np.asarray(x + 0.3j * x**2 if dtype is complex else x * 5 if dtype is int else x).astype(dtype)

    return lambda *args: eval(code, NAMES | dict(zip(names, args, strict=True))), [converted(INPUTS[n]) for n in names]


def in_numpy(f, args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return f(*[x.copy() for x in args])


def assert_same(found, wanted):
    assert isinstance(found, list) == isinstance(wanted, list)
    for ours, theirs in zip(leaves(found), leaves(wanted), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        tolerance = 1e-10 if theirs.dtype in (float, complex) else 1e-4
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


@pytest.mark.parametrize("call", SMOOTH + UNMAPPABLE + DISCRETE + EDGE_CASES)
def test_results_are_numpys(call):
    for dtype in [None, np.float32, int, complex][: 4 if call in ANALYTIC else 3 if call in ORDERED else 1]:
        f, args = prepared(call, dtype)
        wanted = in_numpy(f, args)
        tensors = [eager.array(x) for x in args]
        found = f(*tensors)
        assert_same(found, wanted)
        if dtype is None and len(args) > 1:
            for k in range(len(args)):
                with np.errstate(all="ignore"):
                    assert_same(f(*[eager.array(x) if j == k else x.copy() for j, x in enumerate(args)]), wanted)


@pytest.mark.parametrize("call", SMOOTH)
def test_results_are_views_and_scalars_where_numpys_are(call):
    f, args = prepared(call)
    tensors = [eager.array(x) for x in args]
    found, wanted = f(*tensors), f(*args)
    for x in [*tensors, *args]:
        x[...] = 0
    assert_same(found, wanted)
    for ours, theirs in zip(leaves(found), leaves(wanted), strict=True):
        assert type(ours) is eager.Tensor
        assert is_scalar(ours) == np.isscalar(theirs)


@pytest.mark.parametrize("call", SMOOTH + UNMAPPABLE)
def test_derivatives_match_finite_differences(call):
    check_grads(*prepared(call))
    if call in ANALYTIC:
        check_grads(*prepared(call, complex))


@pytest.mark.parametrize("call", SMOOTH + DISCRETE)
def test_vmap_and_jit_agree_with_a_loop(call):
    f, args = prepared(call)
    check_vmap(f, args, batch_size=2)
    assert_same(eager.jit(f)(*map(eager.array, args)), in_numpy(f, args))


@pytest.mark.parametrize("call", SMOOTH + UNMAPPABLE + DISCRETE)
def test_sharding_changes_no_result(call):
    f, args = prepared(call)
    mesh = ProcessMesh([0, 1])
    sharded = [shard_tensor(eager.array(x), mesh, [Shard(0) if x.ndim else Replicate()]) for x in args]
    assert_same(f(*sharded), in_numpy(f, args))


@pytest.mark.parametrize("heights", [[1, 1, 2, np.inf], [-np.inf, 0, 1, 2], [np.inf, np.inf, 0, 1]])
def test_interp_keeps_numpys_edge_cases_under_a_transform(heights):
    x, knots = np.array([-np.inf, 0, 0.5, 1, 2, 3, 4, np.inf, np.nan]), [0, 1, 1, 3]
    assert_same(eager.vmap(lambda x: np.interp(x, knots, heights))(x), np.interp(x, knots, heights))


def test_every_function_meets_a_device(full):
    for call in SMOOTH + UNMAPPABLE + DISCRETE if full else ["kron(A, C)", "convolve(v, u)", "insert(v, 2, s)"]:
        f, args = prepared(call)
        assert_same(f(*[eager.array(x, device=DEVICE) for x in args]), in_numpy(f, args))


@pytest.mark.parametrize(
    "call",
    calls("""
    reshape(A, 12, order="K"); ravel(A, "X"); rollaxis(A, 0, 3); rot90(v); rot90(A, 1, (0, -2)); fliplr(v)
    resize(v, -1); windows(v, 6); windows(A, 2); concatenate([v, w], dtype=int); hstack([v, A]); block([[A], A])
    block([A, (A,)]); block([A, []]); insert(v, 9, 1); delete(v, 5); split(v, 2); array_split(v, 0); vsplit(v, 1)
    dot(A, B); dot(T, T); vdot(u, v); inner(u, v); cross(e, e); diag(T); diagonal(v); trace(A, 0, 1, 1)
    einsum("ii", A); einsum("ij,ij", A, S); einsum("i", A); einsum("ij->k", A); einsum("...->", A); einsum("i,i", v)
    einsum("i,i", v, v, dtype=int); einsum(v, [52]); pad(v, -1); pad(v, 1.5); pad(v, 1, "odd"); pad(Z, 1, "edge")
    pad(v, 1, "edge", constant_values=1); pad(A, [1, 2, 3]); max(A, where=M); sum(v, where=i); sum(v, where=M)
    var(v, ddof=1, correction=1); nanargmax(v * nan); nanmean(v, dtype=int); sort(v, kind="x"); partition(v, 5)
    partition(v, 1.0); digitize(v, [1, 3, 2]); where(M, A); take(v, 5); take(v, 1, mode="x"); take_along_axis(v, w, 0)
    choose(i, [v, w]); choose(-i, [v, w, v]); select([v], [w]); select([M], []); put(A, 12, 1); put(A, -13, 1)
    putmask(v, M, 1); place(A, M, []); copyto(i, v); fill_diagonal(T, 1); clip(v, 1); clip(v, 1, 2, min=1)
    gradient(v, u); gradient(A, 1, 2, 3); gradient(v[:1]); gradient(v, edge_order=3); interp(v, u, e)
    interp(v, u, u, period=0); convolve(A, v); convolve(v, []); convolve(v, w, "x"); average(A, weights=u)
    average(A, 1, u); average(v, weights=v * 0); cov(T); cov(v, fweights=w); cov(v, aweights=-w); cov(v, aweights=u)
    bincount(i, u); bincount(-i, v); polyder(v, -1); polyfit(u, v, 1); vander(A); linspace(s, 1, -1); geomspace(s, 0)
    unravel_index(i, 2); ix_(M); diagonal(A).__setitem__(0, 1); windows(v, 2).__setitem__(0, 1)
    """),
)
def test_bad_input_raises_as_in_numpy_and_writes_nothing(call):
    f, args = prepared(call)
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError, ZeroDivisionError)) as theirs:
        in_numpy(f, args)
    tensors = [eager.array(x) for x in args]
    with pytest.raises(next(kind for kind in theirs.type.__mro__ if kind.__module__ == "builtins")):
        f(*tensors)
    assert_same(tensors, args)


@pytest.mark.parametrize("transform", [eager.vmap, eager.jit, eager.fuse])
def test_errors_in_the_data_are_raised_under_transforms(transform):
    with pytest.raises(ZeroDivisionError, match="sum to zero"):
        transform(lambda x: np.average(x, weights=x))(eager.array([[1.0, -1.0], [2.0, -2.0]]))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:, :3], np.s_[::-1]])
def test_einsum_gives_a_writable_diagonal(part):
    def f(x):
        np.einsum("ii->i", x[part])[1:] *= x[0, 1]
        return x

    x = np.arange(16.0).reshape(4, 4)
    assert_same(f(eager.array(x)), f(x.copy()))
    check_grads(f, [x])


def test_einsum_contracts_in_a_cheap_order():
    # From the left, this would make a matrix of 10**10 elements.
    x = eager.ones(10**5)
    assert np.einsum("i,j,i,j", x, x, x, x) == 1e10


def test_a_python_number_stays_weak_under_a_transform():
    y = eager.ones(3, np.float32)
    assert eager.vjp(lambda dx: np.trapezoid(y, dx=dx), 0.5)[0].dtype == np.float32


def test_sinc_is_smooth_at_zero():
    assert eager.grad(np.sinc)(0.0) == 0
    assert eager.grad(eager.grad(np.sinc))(0.0) == pytest.approx(-(np.pi**2) / 3)


@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit, eager.fuse])
def test_poly1d_has_a_derivative_in_coefficients_that_are_zero(wrap):
    for start in ([0.0, 0, 0], [0.0, 1, 2]):
        assert eager.grad(wrap(lambda p: np.poly1d(p)(2.0)))(np.array(start)).tolist() == [4, 2, 1]
        assert eager.grad(wrap(lambda p: np.poly1d(p).deriv()(2.0)))(np.array(start)).tolist() == [4, 1, 0]
    assert np.poly1d(eager.array([0.0, 1, 2])).order == 1


def test_many_short_convolutions_match_a_loop():
    for mode in ("full", "same", "valid"):
        check_vmap(lambda a, v, mode=mode: np.convolve(a, v, mode), [INPUTS["v"], INPUTS["e"]], batch_size=9)


@pytest.mark.parametrize(
    "call", ["percentile(v, 50, method='inverted_cdf')", "histogram(v)", "pad(v, 1, lambda *_: None)"]
)
def test_what_cannot_carry_a_gradient_raises_and_names_itself(call):
    f, args = prepared(call)
    assert_same(f(*map(eager.array, args)), f(*args))
    with pytest.raises(TypeError, match=call.partition("(")[0]):
        eager.vjp(f, *args)


def test_everything_that_autograd_differentiates_is_covered():
    autograd = pytest.importorskip("autograd")
    rules = {getattr(f, "fun", None) for f in (*autograd.core.primitive_vjps, *autograd.core.primitive_jvps)}
    theirs = {name for name in np.__all__ if callable(f := getattr(np, name)) and f in rules}
    functions = {name for name in theirs if not isinstance(getattr(np, name), np.ufunc)} - {"full"}  # a constructor
    assert len(functions) > 50
    assert [name for name in sorted(functions) if implementation(getattr(np, name)) is None] == []


@pytest.mark.parametrize("places", [[-1, 7, 0, 7, 8], [[3], [1]], list(range(-1, 900, 3)), np.int8([5, -5])])
def test_delete_from_a_large_array(places):
    x = np.arange(12000.0).reshape(4, 3000)
    assert np.array_equal(eager.jit(lambda x: np.delete(x, places, 1))(x), np.delete(x, places, 1))
    with pytest.raises(IndexError):
        np.delete(eager.array(x), [*np.ravel(places), 3000], 1)
