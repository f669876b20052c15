"""``mindspore.numpy``: the functions of ``eager.numpy``, with MindSpore's parameter names and 32-bit defaults."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import eager
import eager.numpy
from eager import Tensor
from eager.compat._checks import is_float
from eager.compat.mindspore._conventions import as_dtype, function, lifted, lowered, promoted
from eager.compat.mindspore._dtypes import DTYPES
from eager.compat.mindspore._ops import FUNCTIONS
from eager.extend import leaves, map_leaves

_Plain = Callable[..., Any]
_numpy: Any = eager.numpy

_NARROWER = {
    np.dtype(wide): np.dtype(narrow) for wide, narrow in [("f8", "f4"), ("i8", "i4"), ("u8", "u4"), ("D", "F")]
}

_ELEMENTWISE = """abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_not
    bitwise_or bitwise_xor cbrt ceil copysign cos cosh deg2rad divide divmod equal exp exp2 expm1 fabs float_power floor
    floor_divide fmod gcd greater greater_equal heaviside hypot invert isfinite isinf isnan lcm less less_equal log
    log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor matmul maximum minimum mod
    multiply negative not_equal positive power rad2deg radians reciprocal remainder rint sign signbit sin sinh sqrt
    square subtract tan tanh true_divide trunc"""
_GIVING_INDICES = """argmax argmin count_nonzero diag_indices digitize ravel_multi_index searchsorted tril_indices
    tril_indices_from triu_indices triu_indices_from unravel_index"""
_GIVING_PYTHON = "array_str size"
_OTHERS = """append apply_along_axis apply_over_axes array_equal array_equiv array_split atleast_1d atleast_2d
    atleast_3d average bartlett blackman broadcast_arrays broadcast_to column_stack concatenate convolve corrcoef
    correlate cov cross cumprod cumsum diag diagflat diagonal diff dot dsplit dstack ediff1d expand_dims eye flip
    fliplr flipud full full_like geomspace gradient hamming hanning histogram histogram2d histogram_bin_edges
    histogramdd hsplit hstack identity indices inner interp isclose isneginf isposinf ix_ kron linspace logspace
    meshgrid moveaxis nancumsum nanmean nanstd nansum nanvar ones ones_like outer pad piecewise polyadd polyder polyint
    polymul polysub polyval ravel repeat reshape roll rollaxis rot90 split squeeze stack swapaxes take_along_axis
    tensordot tile trace transpose tri tril triu unwrap vander vsplit vstack zeros zeros_like"""
# Where the parameter for a dtype comes, for the functions that take it by position.
_DTYPE_PLACES = {
    **dict.fromkeys(
        "array asarray asfarray empty empty_like identity indices ones ones_like zeros zeros_like".split(), 1
    ),
    **dict.fromkeys("cumprod cumsum full full_like nancumsum nanmean nanstd nansum nanvar sum".split(), 2),
    **dict.fromkeys("arange eye tri".split(), 3),
    "trace": 4,
    "geomspace": 4,
    "linspace": 5,
    "logspace": 5,
}
# MindSpore's names for the leading parameters, in order. NumPy has other names for them, or none.
_OPERANDS = ("condition", "a", "arr", "input", "x", "x1", "x2")
_OPERANDS_COME_LATER = ("apply_along_axis", "apply_over_axes", "polyval", "trapz")


def _dtype(dtype: Any) -> np.dtype[Any]:
    return np.dtype(np.int32) if dtype is int or (isinstance(dtype, str) and dtype == "int") else _named(dtype)


def _named(dtype: Any) -> np.dtype[Any]:
    return as_dtype(float if isinstance(dtype, str) and dtype == "float" else dtype)


def _narrowed(found: Any, kept: set[np.dtype[Any]]) -> Any:
    """Each array and number as a tensor, of 32 bits unless its dtype is one of those ``kept``."""

    def narrow(leaf: Any) -> Any:
        if not isinstance(leaf, (Tensor, np.ndarray, np.generic, int, float)):
            return leaf
        array = leaf if isinstance(leaf, Tensor) else np.asarray(leaf)
        dtype = array.dtype if array.dtype in kept else _NARROWER.get(array.dtype, array.dtype)
        return array.astype(dtype, copy=False) if isinstance(array, Tensor) else eager.array(array.astype(dtype))

    return map_leaves(narrow, found)


def _argument(x: Any) -> Any:
    if not callable(x) or isinstance(x, type):
        return x
    return lambda *args, **kwargs: lowered(x(*lifted(_narrowed_arrays(args)), **kwargs))


def _narrowed_arrays(args: tuple[Any, ...]) -> list[Any]:
    return [eager.array(each) if isinstance(each, np.ndarray) else each for each in args]


def _face(name: str, plain: _Plain | None = None, *, keeps_width: bool = True) -> _Plain:
    def call(*args: Any, **kwargs: Any) -> Any:
        named = [kwargs.pop(key) for key in _OPERANDS if key in kwargs and name not in _OPERANDS_COME_LATER]
        given = [_argument(each) for each in (*args, *named)]
        place = _DTYPE_PLACES.get(name, len(given))
        kept = {each.dtype for each in leaves((given, kwargs)) if isinstance(each, Tensor) and keeps_width}
        if place < len(given) and given[place] is not None:
            given[place] = _dtype(given[place])
            kept.add(given[place])
        if kwargs.get("dtype") is not None:
            kwargs["dtype"] = _dtype(kwargs["dtype"])
            kept.add(kwargs["dtype"])
        if "new_shape" in kwargs:
            given.append(kwargs.pop("new_shape"))
        with np.errstate(all="ignore"):
            return _narrowed((plain or getattr(_numpy, name))(*given, **kwargs), kept)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"``numpy.{name}`` on tensors. Results have 32 bits unless an input or ``dtype`` has more."
    return function(call)


def _tensor(x: Any) -> Any:
    if x is None or isinstance(x, (str, dict, set)):
        raise TypeError(f"expected a Tensor, a number or a list of them, not {type(x).__name__}")
    return x if isinstance(x, Tensor) else _narrowed(_numpy.array(x), set())


def _cast(found: Any, dtype: Any) -> Any:
    return found if dtype is None else map_leaves(lambda each: each.astype(_dtype(dtype), copy=False), found)


def _elementwise(name: str) -> _Plain:
    ufunc = getattr(np, name)

    def call(*args: Any, dtype: Any = None) -> Any:
        if len(args) == ufunc.nin + 1 and dtype is None:
            *operands, dtype = args
            return call(*operands, dtype=dtype)
        if len(args) != ufunc.nin:
            raise TypeError(f"{name} takes {ufunc.nin} operands and a dtype, not {len(args)} arguments")
        weak = any(isinstance(each, Tensor) for each in args)
        given = promoted(*[each if weak and isinstance(each, (int, float)) else _tensor(each) for each in args])
        if name in ("gcd", "lcm"):
            given = tuple(_tensor(each).astype(np.int32) if is_float(_tensor(each).dtype) else each for each in given)
        # Integers become float32, where NumPy gives small ones float16.
        floats = not any(kinds[-1] in "?bhil" for kinds in ufunc.types)
        return _cast(ufunc(*(promoted(*given, 0.0)[:-1] if floats else given)), dtype)

    _DTYPE_PLACES[name] = ufunc.nin
    return _face(name, call)


def _array(obj: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    if obj is None or isinstance(obj, (str, dict, set)):
        raise TypeError(f"expected a Tensor, a number or a list of them, not {type(obj).__name__}")
    found = _numpy.array(obj, ndmin=ndmin)
    return found if dtype is None else found.astype(dtype)


_copied = _face("array", _array)


def array(obj: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    """A tensor of ``obj``. With ``copy=False`` a tensor that needs no change is returned as it is."""
    if not copy and isinstance(obj, Tensor) and obj.ndim >= ndmin and (dtype is None or _dtype(dtype) == obj.dtype):
        return obj
    return _copied(obj, dtype, copy, ndmin)


def asarray(a: Any, dtype: Any = None) -> Any:
    """``array`` without a needless copy."""
    return array(a, dtype, copy=False)


def asfarray(a: Any, dtype: Any = np.float32) -> Any:
    """``asarray`` in a floating dtype, which is float32 if ``dtype`` is none."""
    return asarray(a, dtype if dtype is not None and is_float(_dtype(dtype)) else np.float32)


def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    numbers = [each.item() if isinstance(each, Tensor) else each for each in (start, stop, step)]
    return _cast(np.arange(*numbers), dtype)


def _extreme(name: str) -> _Plain:
    def call(a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
        bound = {} if initial is None else {"initial": initial}
        return getattr(_numpy, name)(_tensor(a), axis, keepdims=keepdims, where=where, **bound)

    return call


def _sum(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
    return _numpy.sum(_tensor(a), axis, dtype, keepdims=keepdims, initial=initial or 0)


def _spread(name: str) -> _Plain:
    return lambda x, axis=None, ddof=0, keepdims=False: getattr(_numpy, name)(
        _tensor(x), axis, ddof=ddof, keepdims=keepdims
    )


def _without_nan(name: str) -> _Plain:
    return lambda a, axis=None, dtype=None, keepdims=False: _cast(
        getattr(_numpy, name)(_tensor(a), axis, keepdims=keepdims), dtype
    )


def _bincount(x: Any, weights: Any = None, minlength: int = 0, length: int | None = None) -> Any:
    return _numpy.bincount(_tensor(x), weights, max(minlength, length or 0))[:length].astype(np.float32)


def _isin(element: Any, test_elements: Any, invert: bool = False) -> Any:
    return _numpy.isin(element, test_elements, invert=invert)


_ADAPTED: dict[str, _Plain] = {
    "arange": _arange,
    "around": lambda a, decimals=0: _numpy.round(_tensor(a), decimals),
    "matrix_power": lambda a, n: _numpy.linalg.matrix_power(_tensor(a), n),
    "select": lambda condlist, choicelist, default=0: _numpy.select(
        list(_tensor(condlist).astype(bool)), list(_tensor(choicelist)), default
    ),
    "bincount": _bincount,
    "choose": lambda a, choices, mode="clip": _numpy.choose(a, choices, mode=mode),
    "clip": lambda x, xmin, xmax, dtype=None: _cast(_numpy.clip(*promoted(_tensor(x), xmin, xmax)), dtype),
    "empty": lambda shape, dtype=None: np.zeros(shape, dtype),
    "empty_like": lambda prototype, dtype=None, shape=None: _numpy.zeros_like(prototype, dtype, shape=shape),
    "fix": lambda x: _numpy.trunc(_tensor(x)),
    "in1d": lambda ar1, ar2, invert=False: _isin(ar1, ar2, invert).reshape(-1),
    "isin": _isin,
    "mean": lambda a, axis=None, keepdims=False, dtype=None: _cast(_tensor(a).mean(axis, keepdims=keepdims), dtype),
    "multi_dot": lambda arrays: _numpy.linalg.multi_dot(arrays),
    "norm": lambda x, ord=None, axis=None, keepdims=False: _numpy.linalg.norm(_tensor(x), ord, axis, keepdims),
    "ptp": lambda x, axis=None, keepdims=False: _numpy.ptp(_tensor(x), axis, keepdims=keepdims),
    "sometrue": lambda a, axis=None, keepdims=False: _tensor(a).any(axis, keepdims=keepdims),
    "sum": _sum,
    "where": lambda condition, x=None, y=None: _numpy.where(condition, *([] if x is y is None else [x, y])),
    "take": lambda a, indices, axis=None, mode="clip": _numpy.take(a, indices, axis, mode=mode),
    "trapz": lambda y, x=None, dx=1.0, axis=-1: _numpy.trapezoid(y, x, dx, axis),
    "unique": lambda x, return_inverse=False: _numpy.unique(_tensor(x).reshape(-1), return_inverse=return_inverse),
    **{name: _extreme(name) for name in ("amax", "amin", "max", "min")},
    **{name: _spread(name) for name in ("std", "var")},
    **{name: _without_nan(name) for name in ("nanmax", "nanmin")},
}


class _Grid:
    def __init__(self, name: str) -> None:
        self._make = _face(name, getattr(np, name).__getitem__)

    def __getitem__(self, slices: Any) -> Any:
        return self._make(slices)


def randint(minval: int, maxval: int | None = None, shape: Any = None, dtype: Any = np.int32) -> Any:
    """Integers from ``minval`` up to ``maxval``, or from 0 up to ``minval``."""
    low, high = (0, minval) if maxval is None else (minval, maxval)
    return FUNCTIONS["randint"](low, high, (1,) if shape is None else shape, dtype=_dtype(dtype))


def promote_types(type1: Any, type2: Any) -> np.dtype[Any]:
    """The dtype in which tensors of these two meet."""
    return result_type(type1, type2)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype in which these tensors, numbers and dtypes meet."""
    models = [
        eager.zeros(0, _dtype(each)) if isinstance(each, (type, str, np.dtype)) else _tensor(each)
        for each in lowered(arrays_and_dtypes)
    ]
    found: np.dtype[Any] = promoted(*models)[0].dtype
    return found


NAMES: dict[str, Any] = {
    **{name: dtype for name, dtype in DTYPES.items() if name[-1].isdigit() or name == "bool_"},
    "int_": DTYPES["int32"],
    "uint": DTYPES["uint32"],
    "float_": DTYPES["float32"],
    "pi": math.pi,
    "inf": math.inf,
    "PINF": math.inf,
    "NINF": -math.inf,
    "nan": math.nan,
    "newaxis": None,
    **{name: _elementwise(name) for name in _ELEMENTWISE.split()},
    **{name: _face(name) for name in _OTHERS.split()},
    **{name: _face(name, keeps_width=False) for name in _GIVING_INDICES.split()},
    **{name: function(getattr(np, name)) for name in _GIVING_PYTHON.split()},
    **{name: _face(name, plain) for name, plain in _ADAPTED.items()},
    **{each.__name__: each for each in (array, asarray, asfarray, promote_types, randint, result_type)},
    **{name: FUNCTIONS[name] for name in ("rand", "randn")},
    **{name: _Grid(name) for name in ("mgrid", "ogrid")},
    "copy": lambda a: array(a),
    "isscalar": np.isscalar,
}
