"""Constructors that turn a table row into a primitive and its public function."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from eager._core.dtypes import category_of, common_dtype, is_complex, is_float, is_inexact
from eager._core.functions import Function
from eager._core.loops import InnerLoop
from eager._core.value import Value
from eager._kernels.division import quick_division, quick_power
from eager._kernels.infinities import standard_loop
from eager._kernels.slopes import Sloped
from eager._kernels.special import LOOPS

# A function of the result and the operands.
Formula = Callable[..., Any]
# A formula, one each for real and for complex results, a constant, or None where the operand gets no gradient.
Slope = Formula | tuple[Formula, Formula] | complex | None
# A dtype, or int, float or complex for a Python number.
Kind = np.dtype[Any] | type

_PYTHON_KINDS: dict[str, Kind] = {"i": int, "u": int, "f": float, "c": complex}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


def pointwise(ufunc: np.ufunc, *slopes: Slope, name: str = "", c: str = "", family: type[Sloped] = Sloped) -> Function:
    """The elementwise function that runs ``ufunc``'s loops, with one slope for each operand.

    Without slopes its result is never tracked. ``c`` is the same in OpenCL C, in terms of ``x``, of ``a`` and ``b``,
    or of ``c``, ``a`` and ``b``; by default it is the built-in of the same name. A function of this name in the
    ``opencl/`` file for a kind of dtype takes its place for that kind.
    """
    name = name or ufunc.__name__
    resolve = partial(_resolve_ufunc, name, ufunc)
    function = Function(family(name, ufunc.nin, resolve, slopes, compares=ufunc in _COMPARISONS))
    function.primitive.expression = c
    function.ufunc = ufunc
    function.__doc__ = f"Elementwise ``{name}``, with the broadcasting and dtypes of ``numpy.{ufunc.__name__}``."
    return function


def own_pointwise(
    name: str, loops: Sequence[InnerLoop], *slopes: Slope, c: str = "", skip: int = 0, family: type[Sloped] = Sloped
) -> Function:
    """An elementwise function on loops of ours. The first ``skip`` operands take no part in promotion."""
    function = Function(family(name, len(slopes), partial(_resolve_own, name, loops, skip), slopes))
    function.primitive.expression = c
    return function


def shared_pointwise(
    name: str, *slopes: Slope, on_complex: Callable[[np.dtype[Any]], InnerLoop] | None = None
) -> Function:
    """The function of this name in ``special.cl`` or ``activations.cl``, whose source the CPU and devices share.

    Integers give float64. ``on_complex`` gives the loop for a complex dtype.
    """
    return Function(Sloped(name, len(slopes), partial(_resolve_shared, name, on_complex), slopes))


def refusal(name: str, kinds: tuple[Kind, ...]) -> TypeError:
    names = [f"a Python {kind.__name__}" if isinstance(kind, type) else kind.name for kind in kinds]
    return TypeError(f"{name} is not defined for {' and '.join(names)}")


def _resolve_ufunc(name: str, ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> tuple[InnerLoop, np.dtype[Any]]:
    asked: tuple[Any, ...] = kinds
    if all(isinstance(kind, type) for kind in kinds):
        asked = tuple(np.dtype(kind) for kind in kinds)
    elif ufunc in _COMPARISONS and int in kinds:
        # NumPy has loops for unbounded Python ints; the caller has dealt with those that do not fit.
        asked = (promoted(kinds),) * 2
    try:
        dtypes = ufunc.resolve_dtypes((*asked, None))
    except TypeError as error:
        raise refusal(name, kinds) from error
    loop = standard_loop(ufunc, dtypes)
    if ufunc in (np.floor_divide, np.remainder):
        loop = quick_division(loop, ufunc is np.floor_divide)
    elif ufunc is np.power:
        loop = quick_power(loop)
    return loop, dtypes[-1]


def kind_in_promotion(x: Value) -> Kind:
    return _PYTHON_KINDS.get(category_of(x.dtype), x.dtype) if x.weak else x.dtype


def promoted(kinds: tuple[Kind, ...]) -> np.dtype[Any]:
    return common_dtype(*[kind() if isinstance(kind, type) else kind for kind in kinds])


def inexact_dtype(values: Sequence[Value]) -> np.dtype[Any]:
    """The dtype that these promote to, or float64 in place of an integer one."""
    dtype = promoted(tuple(map(kind_in_promotion, values)))
    return dtype if is_inexact(dtype) else np.dtype(np.float64)


def _resolve_own(
    name: str, loops: Sequence[InnerLoop], skip: int, kinds: tuple[Kind, ...]
) -> tuple[InnerLoop, np.dtype[Any]]:
    common = promoted(kinds[skip:])
    exact = [loop for loop in loops if loop.dtypes[skip] == common]
    for loop in exact or loops:
        if np.can_cast(common, loop.dtypes[skip]):
            rounds_back = common == np.float16 and loop.dtypes[-1] == np.float32
            return loop, common if rounds_back else loop.dtypes[-1]
    raise refusal(name, kinds)


def _resolve_shared(
    name: str, on_complex: Callable[[np.dtype[Any]], InnerLoop] | None, kinds: tuple[Kind, ...]
) -> tuple[InnerLoop, np.dtype[Any]]:
    dtype = promoted(kinds)
    if is_complex(dtype):
        if on_complex is None:
            raise refusal(name, kinds)
        return on_complex(dtype), dtype
    single, double = LOOPS[name]
    return (single, dtype) if is_float(dtype) and dtype.itemsize < 8 else (double, np.dtype(np.float64))
