"""Elementwise functions, reductions, orderings and products, as functions of plain tensors."""

from typing import Any, NamedTuple

import numpy as np

import eager
from eager import linalg, ops, special
from eager.compat._bridge import unsupported
from eager.compat._checks import is_exact, is_float
from eager.compat._tables import by_name
from eager.compat.paddle._calls import Function
from eager.compat.paddle._context import dtype_of
from eager.compat.paddle._promotion import constant, floating, integer, integers, promoted, tensor
from eager.extend import is_tracked


def _named(module: Any, names: str) -> dict[str, Any]:
    """Functions by Paddle's names, which are ``eager``'s unless given as ``paddles=eagers``."""
    return {name.partition("=")[0]: getattr(module, name.rpartition("=")[2]) for name in names.split()}


def _unary(function: Any, prepare: Function) -> Function:
    return lambda x: function(prepare(x))


def _rounding(function: Any) -> Function:
    return lambda x: function(x) if is_float(tensor(x).dtype) else tensor(x).copy()


def _binary(function: Any, *, inexact: bool = False) -> Function:
    return lambda x, y: function(*promoted(x, y, inexact=inexact))


def _comparison(function: Any) -> Function:
    return lambda x, y: function(*[each.item() if isinstance(each, np.generic) else each for each in (x, y)])


_INEXACT = {
    **_named(eager, "exp expm1 log log2 log10 log1p sqrt reciprocal sin cos tan asin acos atan sinh cosh tanh"),
    **_named(eager, "asinh acosh atanh deg2rad rad2deg"),
    **_named(special, "erf erfinv digamma lgamma=gammaln gammaln"),
    "sigmoid": ops.sigmoid,
    "rsqrt": lambda x: eager.reciprocal(eager.sqrt(x)),
}
_EXACT = _named(eager, "abs neg=negative negative sign square conj real imag isnan isinf isfinite signbit")
_EXACT |= _named(eager, "logical_not bitwise_not=bitwise_invert bitwise_invert")
_ARITHMETIC = _named(eager, "multiply pow floor_divide remainder mod=remainder floor_mod=remainder maximum")
_ARITHMETIC |= _named(eager, "minimum bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift")
_COMPARISONS = _named(eager, "equal not_equal less less_than=less less_equal greater greater_than=greater")
_COMPARISONS |= _named(eager, "greater_equal logical_and logical_or logical_xor")


def _weighted(function: Any) -> Function:
    return lambda x, y, *, alpha=1: function(*promoted(x, y if alpha == 1 else eager.multiply(*promoted(y, alpha))))


def add_n(inputs: Any) -> Any:
    first, *others = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    return sum(others, first.copy())


def round_(x: Any, decimals: int = 0) -> Any:
    return eager.round(x, decimals)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    dtype = promoted(x, *[each for each in (min, max) if each is not None])[0].dtype
    x = tensor(x).astype(dtype, copy=False)
    found = eager.clip(x, constant(min), constant(max)).astype(dtype, copy=False)
    return eager.where(found == x, x, found) if is_tracked(x) else found  # at a bound, x has all of the gradient


def scale(x: Any, scale: Any = 1.0, bias: Any = 0.0, bias_after_scale: bool = True, act: Any = None) -> Any:
    if act is not None:
        unsupported("paddle.scale with an act")
    scale = constant(scale)
    return (x * scale + bias if bias_after_scale else (x + bias) * scale).astype(x.dtype, copy=False)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    return eager.where(condition, *promoted(x, y))


def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    return eager.where(mask, eager.asarray(value, x.dtype, device=x.device), x)


def nonzero(x: Any, as_tuple: bool = False) -> Any:
    found = eager.nonzero(x)
    return tuple(found) if as_tuple else eager.stack(found, 1)


def isclose(x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    return tensor(np.isclose(x, y, rtol, atol, equal_nan))


def allclose(x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    return isclose(x, y, rtol, atol, equal_nan).all()


def equal_all(x: Any, y: Any) -> Any:
    return (x == y).all() if x.shape == y.shape else eager.array(False, device=x.device)


def _axes(x: Any, axis: Any) -> Any:
    """An empty list stands for all the axes. A 0-d tensor may be reduced along 0 or -1."""
    if axis is None or (isinstance(axis, (list, tuple)) and not axis):
        return None
    found = integers(axis)
    return None if not np.ndim(x) and set(found) <= {0, -1} else found


def _cast(x: Any, dtype: Any) -> Any:
    return tensor(x) if dtype is None else tensor(x).astype(dtype_of(dtype), copy=False)


def _reduction(function: Any, prepare: Function = tensor) -> Function:
    return lambda x, axis=None, keepdim=False: function(prepare(x), axis=_axes(x, axis), keepdims=bool(keepdim))


def sum_(x: Any, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dtype, bool):  # PyTorch's order
        dtype, keepdim = None, dtype
    x = _cast(x, dtype)
    kind = np.int64 if dtype is None and is_exact(x.dtype) else x.dtype
    return eager.sum(x, _axes(x, axis), kind, keepdims=bool(keepdim))


def mean(x: Any, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return eager.mean(floating(_cast(x, dtype)), _axes(x, axis), keepdims=bool(keepdim))


def prod(x: Any, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    x = _cast(x, dtype)
    return eager.prod(x, _axes(x, axis), x.dtype, keepdims=bool(keepdim))


def _spread(function: Any) -> Function:
    def spread(x: Any, axis: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: Any = None) -> Any:
        if unbiased is not None and correction is not None:
            raise ValueError(f"{function.__name__}: give unbiased or correction, not both")
        lost = int(unbiased is None or unbiased) if correction is None else correction
        return function(floating(x), _axes(x, axis), correction=lost, keepdims=bool(keepdim))

    return spread


def _position(function: Any) -> Function:
    def position(x: Any, axis: Any = None, keepdim: bool = False, dtype: Any = "int64") -> Any:
        if dtype_of(dtype) not in (np.int32, np.int64):
            raise TypeError(f"{function.__name__}: dtype must be int32 or int64, not {dtype}")
        return _cast(function(x, None if axis is None else integer(axis), keepdims=bool(keepdim)), dtype)

    return position


def cumsum(x: Any, axis: Any = None, dtype: Any = None) -> Any:
    return tensor(x).cumsum(None if axis is None else integer(axis), None if dtype is None else dtype_of(dtype))


def cumprod(x: Any, axis: Any = None, dtype: Any = None) -> Any:
    return x.cumprod(None if axis is None else integer(axis), x.dtype if dtype is None else dtype_of(dtype))


def norm(x: Any, p: Any = None, axis: Any = None, keepdim: bool = False) -> Any:
    x, axes = floating(x), _axes(x, axis)
    if axes is not None and len(axes) == 2 and p not in (None, "fro"):
        return np.linalg.norm(x, p, axes, keepdim)
    return linalg.vector_norm(x, axis=axes, keepdims=keepdim, ord=2 if p in (None, "fro") else p)


def _ordering(function: Any) -> Function:
    # The sort is always stable, which is also one of the orders that `stable=False` allows.
    return lambda x, axis=-1, descending=False, stable=False: function(x, integer(axis), descending=descending)


class TopK(NamedTuple):
    values: Any
    indices: Any


def topk(x: Any, k: Any, axis: Any = None, largest: bool = True, sorted: bool = True) -> TopK:
    return TopK(*ops.topk(x, integer(k), -1 if axis is None else axis, largest))


def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    x, y = promoted(x, y)
    return eager.matmul(x.mT if transpose_x and x.ndim > 1 else x, y.mT if transpose_y and y.ndim > 1 else y)


def bmm(x: Any, y: Any) -> Any:
    if x.ndim != 3 or y.ndim != 3 or len(x) != len(y):
        raise ValueError(f"bmm: expected two equally long batches of matrices, not shapes {x.shape} and {y.shape}")
    return matmul(x, y)


def dot(x: Any, y: Any) -> Any:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError(f"dot: expected two vectors, or batches of them, of one shape, not {x.shape} and {y.shape}")
    product = eager.multiply(*promoted(x, y))
    return product.sum(-1, product.dtype)


def einsum(equation: str, *operands: Any) -> Any:
    return np.einsum(equation, *promoted(*operands))


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.trace(x, offset, axis1, axis2).astype(x.dtype, copy=False)


FUNCTIONS: dict[str, Function] = {
    **{name: _unary(each, floating) for name, each in _INEXACT.items()},
    **{name: _unary(each, tensor) for name, each in _EXACT.items()},
    **{name: _rounding(each) for name, each in _named(eager, "floor ceil trunc").items()},
    **{name: _binary(each) for name, each in (_ARITHMETIC | _named(np, "outer kron")).items()},
    **{name: _binary(each, inexact=True) for name, each in _named(eager, "divide atan2 hypot logaddexp").items()},
    **{name: _weighted(each) for name, each in _named(eager, "add subtract").items()},
    **{name: _comparison(each) for name, each in _COMPARISONS.items()},
    **{name: _reduction(each) for name, each in _named(eager, "max min amax=max amin=min all any").items()},
    **{name: _spread(each) for name, each in _named(eager, "var std").items()},
    **{name: _position(each) for name, each in _named(eager, "argmax argmin").items()},
    **{name: _ordering(each) for name, each in _named(eager, "sort argsort").items()},
    "count_nonzero": _reduction(eager.count_nonzero),
    "logsumexp": _reduction(special.logsumexp, floating),
    "mv": lambda x, vec: matmul(x, vec),
    "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf),
    "inverse": lambda x: linalg.inv(x),
    "mm": lambda input, mat2: matmul(input, mat2),
    **by_name(round_, clip, scale, where, masked_fill, nonzero, isclose, allclose, equal_all),
    **by_name(sum_, mean, prod, cumsum, cumprod, norm, topk, matmul, bmm, dot, trace),
}
NOT_METHODS = by_name(add_n, einsum)
LINALG: dict[str, Function] = {
    "inv": FUNCTIONS["inverse"],
    "det": lambda x: linalg.det(x),
    "solve": lambda x, y: linalg.solve(x, y),
    "cholesky": lambda x, upper=False: linalg.cholesky(x, upper=upper),
    "matrix_power": lambda x, n: linalg.matrix_power(x, n),
}
