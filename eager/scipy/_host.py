"""Calling SciPy from a rule, also where ``vmap`` or ``jit`` hides the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dtypes import is_inexact
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager.api.coercion import cast, tensor
from eager.primitives.helpers import stop
from eager.primitives.hosted import OneAtATime
from eager.transforms.foreign import call_back

Array = Any  # a tensor, which rules hand to NumPy's functions
Like = tuple[Sequence[int], Any]  # a shape and a dtype


def array(x: Any) -> Array:
    """A tensor on the CPU, where every rule computes."""
    found = tensor(x)
    return found.to_device("cpu") if traits.spec_of(found).device else found


def beside(model: Any, found: Any) -> Any:
    """A result, on the device of an argument."""
    return found.to_device(model.device) if isinstance(model, Tensor) and isinstance(found, Tensor) else found


def floats(x: Any, least: Any = np.float32) -> Array:
    """A tensor of floating or complex numbers. Integers become float64."""
    found = array(x)
    return cast(found, np.promote_types(found.dtype if is_inexact(found.dtype) else np.float64, least))


def doubles(x: Any) -> Array:
    return floats(x, np.float64)


def alike(*arrays: Any) -> list[Array]:
    """``floats`` of each, in one dtype."""
    found = list(map(floats, arrays))
    dtype = np.result_type(*[x.dtype for x in found])
    return [cast(x, dtype) for x in found]


def constant(x: Any) -> Array:
    """The same numbers, with no derivative."""
    return hold(stop(operand(x)), not np.ndim(x))


def numbers(x: Any) -> Any:
    """``x`` with an ndarray for each tensor, whatever follows it. ``vmap`` and ``jit`` must give way for that."""
    if isinstance(x, Tensor):
        return np.array(constant(x).numpy())[()]
    return type(x)(map(numbers, x)) if type(x) in (list, tuple) else x


@dataclass(frozen=True, eq=False)
class _Routine:
    function: Callable[..., Any]
    ranks: tuple[int, ...]
    specs: tuple[Value, ...]

    def compute(self, arrays: Sequence[Any]) -> list[Any]:
        found = self.function(*map(np.array, arrays))  # copies, which it may keep or write
        pairs = zip(found if isinstance(found, (tuple, list)) else [found], self.specs, strict=True)
        return [
            np.asarray(x).reshape(each.shape).astype(each.dtype, casting="same_kind", copy=False) for x, each in pairs
        ]


_computed: Any = OneAtATime("scipy", differentiable=False, checks_data=True)


def computed(function: Callable[..., Any], arrays: Sequence[Any], *results: Like, calls_back: bool = False) -> Any:
    """``function`` of these as ndarrays, with no derivative. It gives one tensor, or a list for several ``results``."""
    values = [stop(operand(array(x))) for x in arrays]
    routine = _Routine(function, tuple(x.ndim for x in values), tuple(spec(tuple(x), dtype) for x, dtype in results))
    primitive: Any = call_back if calls_back else _computed
    found = [hold(x, not x.ndim) for x in primitive(*values, params=routine)]
    return found if len(found) > 1 else found[0]


@dataclass(frozen=True, eq=False)
class _Map(_Routine):
    adjoint: Callable[..., Any]

    def compute(self, arrays: Sequence[Any]) -> list[Any]:
        return super().compute(arrays) if arrays[0].any() else [np.zeros(self.specs[0].shape, self.specs[0].dtype)]


class Single(OneAtATime):
    """One that has a single result."""

    def infer(self, operands: list[Value], call: Any) -> Any:
        return super().infer(operands, call)[0]

    def axes(self, operands: list[Value], call: Any) -> Any:
        return super().axes(operands, call)[0], "*" * call.ranks[0]

    def on_host(self, arrays: Sequence[Any], call: Any) -> Any:
        return super().on_host(arrays, call)[0]


class _Linear(Single):
    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, call: _Map) -> list[Any]:
        back = replace(call, function=call.adjoint, adjoint=call.function)
        return [self(cotangent, *operands[1:], params=back), *[None] * (len(operands) - 1)]


_linear = _Linear("scipy", linear=1, checks_data=True)
_linear_callback = _Linear("callback", linear=1, checks_data=True)


def linear(
    function: Callable[..., Any], adjoint: Callable[..., Any], x: Array, *data: Any, calls_back: bool = False
) -> Array:
    """``function(x, *data)``, which is linear in ``x`` and keeps its shape and dtype. The data have no derivative.

    ``adjoint`` is its conjugate transpose. Neither is called for zeros.
    """
    values = [operand(x), *[stop(operand(array(each))) for each in data]]
    call = _Map(function, tuple(each.ndim for each in values), (spec(x.shape, x.dtype),), adjoint)
    return hold((_linear_callback if calls_back else _linear)(*values, params=call))


class Numbering:
    """For a function that only moves elements: it gets their numbers, and its result tells which to gather."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self.count = 1  # number 0 stands for a zero

    def number(self, x: Any) -> Any:
        self.parts.append((found := array(x)).reshape(-1))
        self.count += found.size
        return np.arange(self.count - found.size, self.count, dtype=np.float64).reshape(found.shape)

    def gather(self, found: Any) -> Array:
        zero = np.zeros(1, np.result_type(*[x.dtype for x in self.parts]))
        return np.concatenate([zero, *self.parts])[np.asarray(found).astype(np.int64)]
