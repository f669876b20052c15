"""The table of operations. A row's function takes ``numpy`` or ``eager`` and then its arrays."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from helpers import DTYPES, quietly, sample

import eager


@dataclass(frozen=True)
class Operation:
    name: str
    call: Callable
    shapes: tuple
    low: float = -2.0
    high: float = 2.0
    exact: bool = True  # NumPy's bits, and not only close to them
    kinds: str = "biufc"  # the dtype kinds on which it is compared with NumPy

    def arrays(self, dtype):
        return [sample(shape, dtype, seed, self.low, self.high) for seed, shape in enumerate(self.shapes)]

    def __str__(self):
        return self.name


def numpy_result(op, arrays):
    """What NumPy gives, or None if it refuses these dtypes."""
    try:
        with quietly():
            return np.asarray(op.call(np, *arrays))
    except TypeError:
        return None


def result_kind(op, dtype):
    """The kind of NumPy's result for operands of this dtype, or None if the row is not compared in it."""
    result = numpy_result(op, op.arrays(dtype)) if np.dtype(dtype).kind in op.kinds else None
    return None if result is None else result.dtype.kind


def dtypes_of(op):
    dtypes = [dtype for dtype in DTYPES if result_kind(op, dtype)]
    assert dtypes, f"NumPy refuses {op} in every dtype"
    return dtypes


def function(name, arity, low=-2.0, high=2.0):
    return Operation(name, lambda xp, *xs: getattr(xp, name)(*xs), ((2, 3), (3,))[:arity], low, high)


def row(name, call, *shapes, **options):
    return Operation(name, call, shapes, **options)


def written(write):
    def call(xp, x, *rest):
        x = x.copy()
        write(x, *rest)
        return x

    return call


def put(key):
    return written(lambda x, v: x.__setitem__(key, v))


def augmented(apply, key=...):
    return written(lambda x, v: x.__setitem__(key, apply(x[key], v)))


def lrn_formula(x, before, after, bias, alpha, beta, axis):
    wide = np.moveaxis(x.astype(np.float64), axis, 0)
    sums = np.zeros_like(wide)
    for c in range(len(wide)):
        sums[c] = np.square(wide[max(c - before, 0) : c + after + 1]).sum(0)
    return np.moveaxis(wide * (bias + alpha * sums) ** -beta, 0, axis).astype(x.dtype)


def lrn(xp, x):
    return lrn_formula(x, 2, 1, 1.5, 0.7, 0.6, 1) if xp is np else eager.ops.lrn(x, (2, 1), 1.5, 0.7, 0.6)


def filled_in_a_loop(xp, x):
    out = xp.zeros((3, 3), dtype=x.dtype)
    for i in range(3):
        out[i] = x * out[i - 1] + x[i]
    return out


UNARY = """abs asinh atan bitwise_invert cbrt ceil conj cos cosh deg2rad exp exp2 expm1 floor isfinite isinf isnan
logical_not negative positive rad2deg rint sign signbit sin sinh square tanh trunc real imag round"""
BINARY = """add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign equal
greater greater_equal hypot less less_equal logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum
multiply nextafter not_equal subtract"""
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift"
MASK = np.array([[True, False, True], [False, False, True]])
M, T = (2, 3), (2, 3, 4)

OPERATIONS = [
    *(function(name, 1) for name in UNARY.split()),
    *(function(name, 1, 0.3, 2.0) for name in ["log", "log10", "log1p", "log2", "reciprocal", "sqrt"]),
    *(function(name, 1, -0.8, 0.8) for name in ["acos", "asin", "atanh", "tan"]),
    function("acosh", 1, 1.3, 3.0),
    *(function(name, 2) for name in BINARY.split()),
    *(function(name, 2, 0.3, 2.0) for name in ["divide", "floor_divide", "fmod", "pow", "remainder"]),
    *(
        row(name, lambda xp, a, b, name=name: getattr(operator, name)(a, b), M, (3,), low=0.3)
        for name in [*OPERATORS.split(), "lt", "le", "eq", "ne", "gt", "ge"]
    ),
    *(
        row(f"i{name}", augmented(getattr(operator, f"i{name.rstrip('_')}"), np.s_[:, ::2]), M, (2,), low=0.3)
        for name in OPERATORS.split()
    ),
    row("unary operators", lambda xp, x: abs(-(+x)), M),
    row("reflected", lambda xp, x: 2 - 3 / (1 + 2**x), M, low=0.3),
    row("square by power", lambda xp, x: x**2, M, kinds="iufc"),
    row("divmod", lambda xp, a, b: xp.stack(divmod(a, b)), M, M, low=0.3),
    row("where", lambda xp, a, b: xp.where(MASK, a, b), M, (3,)),
    row("where by value", lambda xp, a, b: xp.where(a > b, a * a, 1), M, M),
    row("clip", lambda xp, x: xp.clip(x, 0, 1), M, kinds="iuf"),
    row("round to a place", lambda xp, x: xp.round(x, 1), M, kinds="iuf"),
    row("astype", lambda xp, x: x.astype(dtype=np.complex128), M),
    row("copy", lambda xp, x: x.copy(), M),
    *(
        row(f"{name} {axis}", lambda xp, x, n=name, a=axis: getattr(xp, n)(x, axis=a), T, exact=False)
        for name in ["sum", "prod", "mean", "max", "min", "any", "all", "var", "std"]
        for axis in (None, 1, (0, -1))
    ),
    *(
        row(f"{name} keepdims", lambda xp, x, n=name: getattr(x, n)(-2, keepdims=True), T, exact=False)
        for name in ["sum", "prod", "mean", "max", "argmax"]
    ),
    *(
        row(f"{name} {axis}", lambda xp, x, n=name, a=axis: getattr(xp, n)(x, axis=a), T)
        for name in ("argmax", "argmin")
        for axis in (None, 0, -1)
    ),
    *(
        row(f"{name} {axis}", lambda xp, x, n=name, a=axis: getattr(x, n)(a), T, exact=False)
        for name in ("cumsum", "cumprod")
        for axis in (None, 1)
    ),
    *(
        row(f"{name} {axis}", lambda xp, x, n=name, a=axis: getattr(xp, n)(x, axis=a, stable=True), T)
        for name in ("sort", "argsort")
        for axis in (None, 0, -1)
    ),
    row("sum of nothing", lambda xp, x: x.sum(0), (0, 3)),
    row("prod of nothing", lambda xp, x: x.prod(0), (0, 3)),
    row("sum in a dtype", lambda xp, x: x.sum(dtype=np.complex128), M, exact=False),
    *(
        row(f"matmul {a} {b}", lambda xp, x, y: x @ y, a, b, exact=False)
        for a, b in [
            (M, (3, 4)),
            ((3,), (3,)),
            ((3,), (3, 2)),
            (M, (3,)),
            (T, (4, 2)),
            ((2, 3), T),
            ((3,), T),
            (T, (4,)),
            ((2, 1, 2, 3), (3, 3, 2)),
            ((2, 2, 1), (1, 3)),
            ((2, 0), (0, 3)),
            (M, (2, 3, 1)),
            (T, (1, 4, 1)),
        ]
    ),
    row("reshape", lambda xp, x: x.reshape(4, -1), T),
    row("reshape that copies", lambda xp, x: x.T.reshape(-1), T),
    row("slice of a reshape", lambda xp, x: x.reshape(6, 4)[1::2].T, T),
    row("permute_dims", lambda xp, x: xp.permute_dims(x, (1, -1, 0)), T),
    row("moveaxis", lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)).mT.swapaxes(0, 1), T),
    row("squeeze and expand", lambda xp, x: xp.expand_dims(xp.squeeze(x), (0, 2)), (2, 1, 3)),
    row("flip", lambda xp, x: xp.flip(x, -1).ravel(), M),
    row("broadcast_to", lambda xp, x: xp.broadcast_to(x, (2, 3, 4))[:, 1:].reshape(2, 2, 2, 2), (3, 1)),
    row("concat", lambda xp, a, b: xp.concat([a, b, a], axis=1), M, (2, 1)),
    row("concat flat", lambda xp, a, b: xp.concat([a, b], axis=None), M, (2,)),
    row("stack", lambda xp, a, b: xp.stack([a, b], axis=-2), M, M),
    row("array of arrays", lambda xp, a, b: xp.array([[a[0], b], [b, a[1]]]), (2,), ()),
    row("full", lambda xp, x: xp.full((2, 2), x), ()),
    row("full of a row", lambda xp, x: xp.full((2, 3), x), (3,)),
    row("element", lambda xp, x: x[1, -1], M),
    row("slices", lambda xp, x: x[1, None, ::-2, 1:], T),
    row("empty slice", lambda xp, x: x[:, 2:1], M),
    row("gather", lambda xp, x: x[[1, 0, 1]], M),
    row("gather in the middle", lambda xp, x: x[:, [[2, 0], [2, 1]]], T),
    row("gather apart", lambda xp, x: x[[1, 0], :, [3, 3]], T),
    row("mask", lambda xp, x: x[MASK], T),
    row("write an element", put((1, 2)), M, ()),
    row("write slices", put(np.s_[:, ::-2, 1]), T, (2,)),
    row("write everything", put(...), M, (3,)),
    row("scatter", put(np.s_[:, [2, 0, 2]]), T, (3, 1)),
    row("scatter apart", put(np.s_[[1, 1], :, [3, -1]]), T, (2, 3)),
    row("write through a mask", put(MASK), M, (3,)),
    row("fill through a mask", written(lambda x, v: x.__setitem__(x > v, v)), M, ()),
    row("write through a reshape", written(lambda x, v: x.reshape(-1).__setitem__(np.s_[1::5], v)), T, (5,)),
    row("add at indices", augmented(operator.iadd, [1, 0, 1]), M, (3,)),
    row("add own transpose", written(lambda x: x.__iadd__(x.T)), (3, 3)),
    row("fill in a loop", filled_in_a_loop, (3,)),
    row("take", lambda xp, x: xp.take(x, np.array([[2, -1], [0, 2]]), axis=1), T),
    row("take_along_axis", lambda xp, x, y: xp.take_along_axis(x, xp.argsort(y, axis=0, stable=True), axis=0), M, M),
    row("tile", lambda xp, x: xp.tile(x, (2, 1, 2)), M),
    row("repeat", lambda xp, x: xp.repeat(xp.repeat(x, 2, axis=0), [2, 0, 1], axis=-1), M),
    row("roll", lambda xp, x: xp.roll(xp.roll(x, (1, -4), axis=(0, 1)), 2), M),
    row("tril and triu", lambda xp, x: xp.triu(xp.tril(x, k=1), k=-1), T),
    row("unstack", lambda xp, x: xp.stack((tuple(x.T) if xp is np else xp.unstack(x, axis=1))[::-1]), M),
    row("broadcast_arrays", lambda xp, a, b: xp.stack(xp.broadcast_arrays(a, b)), (2, 1), (3,)),
    row("meshgrid", lambda xp, a, b: xp.stack(xp.meshgrid(a, b)), (2,), (3,)),
    row("linspace", lambda xp, a, b: xp.linspace(a, b, 4), (2,), (), exact=False, kinds="iufc"),
    row("diff", lambda xp, x, y: xp.diff(x, n=2, prepend=y), M, ()),
    row("count_nonzero", lambda xp, x: xp.count_nonzero(xp.triu(x), axis=0), M),
    row("searchsorted", lambda xp, a, b: xp.searchsorted(xp.sort(a), b, side="right"), (4,), M),
    row("isin", lambda xp, a, b: xp.isin(a, xp.concat([a[:1], b])), M, M),
    row("tensordot", lambda xp, a, b: xp.tensordot(a, b, axes=([1, 0], [0, 2])), T, (3, 2, 2), exact=False),
    row("vecdot", lambda xp, a, b: xp.vecdot(a, b, axis=-2), T, (3, 1), exact=False),
    row("lrn", lrn, (2, 5, 3), exact=False, kinds="f"),
]
