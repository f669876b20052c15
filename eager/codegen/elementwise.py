"""Elementwise operations, which stay lazy, and what they know of ramps and spans."""

import math
from dataclasses import replace
from typing import Any

from eager._core.dtypes import is_float
from eager._core.value import Value
from eager._kernels.pointwise import Pointwise
from eager.codegen import approximations
from eager.codegen import scalars as s
from eager.codegen.arrays import Array, Index, Lazy, Span, ramp, uniform, value_of
from eager.codegen.building import Builder
from eager.codegen.formulas import cast, formula
from eager.codegen.scalars import BOOL, INT, DType, Element, Scalar

_DEAR = {"divide": 6, "sqrt": 6, "floor_divide": 12, "remainder": 12, "quotient": 6, "reciprocal": 6}
_CALL = 40
_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


def cost_of(primitive: Pointwise, kinds: list[Value]) -> int:
    return _CALL if formula(primitive, primitive.loop_for(kinds).dtypes) is None else _DEAR.get(primitive.name, 1)


def computed(builder: Builder, primitive: Pointwise, kinds: list[Value], operands: list[Element]) -> Any:
    """The result in the dtype of the primitive's loop."""
    loop = primitive.loop_for(kinds)
    given = [cast(x, dtype, builder.apply) for x, dtype in zip(operands, loop.dtypes, strict=False)]
    f = formula(primitive, loop.dtypes)
    if f is None and builder.fast_math and (approximate := approximations.TABLE.get((primitive.name, loop.dtypes[0]))):
        builder.polynomials += 1
        return approximate(builder, loop, *given)
    # Given one exponent of 1/2 for all, NumPy takes a root.
    return (f and f(*given)) or builder.apply(loop, given, by_steps=primitive.name == "pow" and kinds[1].size > 1)


def _lazy(shape: tuple[int, ...], dtype: DType, at: Any, operands: list[Array], cost: int) -> Lazy:
    reads = tuple(dict.fromkeys(x for each in operands for x in each.reads))
    own = cost + sum(each.cost for each in dict.fromkeys(operands))
    return Lazy(shape, dtype, at, reads, own, cost >= _CALL or any(each.calls for each in operands))


def converted(builder: Builder, array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    if (value := value_of(array)) is not None:
        return uniform(builder.fixed(cast(value, dtype, builder.apply)), array.shape, dtype)
    found = _lazy(
        array.shape, dtype, lambda index: cast(builder.element(array, index), dtype, builder.apply), [array], 1
    )
    if not isinstance(array, Lazy) or array.span is None:
        return found
    inside, outside = (converted(builder, each, dtype) for each in (array.inside, array.outside))
    return replace(found, span=array.span, inside=inside, outside=outside)


def pointwise(
    builder: Builder, primitive: Pointwise, operands: list[Array], kinds: list[Value], result: Value
) -> Array:
    shape, dtype = result.shape, result.dtype

    def at(index: Index) -> Element:
        given = [builder.element(each, index) for each in operands]
        return cast(computed(builder, primitive, kinds, given), dtype, builder.apply)

    if all(value_of(each) is not None for each in operands):
        return uniform(builder.fixed(at((s.ZERO,) * len(shape))), shape, dtype)
    cost = cost_of(primitive, kinds)
    if primitive.name == "pow" and getattr(value_of(operands[1]), "value", None) not in (0, 1, 2, -1):
        cost = _CALL
    found = _lazy(shape, dtype, at, operands, cost)
    if primitive.name == "where" and (span := getattr(operands[0], "span", None)) and _is_mask(operands[0], shape):
        sides = [builder.broadcast(converted(builder, each, dtype), shape) for each in operands[1:]]
        if _has_span(sides[0], span):
            sides[0] = sides[0].inside
        return replace(found, span=span, inside=sides[0], outside=sides[1])
    if primitive.name == "add" and all(each.dtype == dtype for each in operands):
        for a, b in (operands, operands[::-1]):
            if addend := adding_within_span(builder.broadcast(b, shape)):
                inside = pointwise(builder, primitive, [a, addend.inside], kinds, result)
                return replace(found, span=addend.span, inside=inside, outside=builder.broadcast(a, shape))
    return _of_ramps(primitive.name, operands, found)


def adding_within_span(array: Array) -> Lazy | None:
    """The array, if to add it changes nothing outside a span."""
    if not isinstance(array, Lazy) or array.span is None or not isinstance(fill := value_of(array.outside), Scalar):
        return None
    return array if fill.value == 0 and (not is_float(fill.dtype) or math.copysign(1, fill.value) < 0) else None


def _has_span(array: Array, span: Span) -> bool:
    if not isinstance(array, Lazy) or array.span is None:
        return False
    return array.span.axis == span.axis and all(s.of(array.span[k]) == s.of(span[k]) for k in (1, 2))  # type: ignore[arg-type]


def _is_mask(array: Array, shape: tuple[int, ...]) -> bool:
    """Whether it is true just within its span."""
    if not isinstance(array, Lazy) or array.span is None or array.shape[array.span.axis] != shape[array.span.axis]:
        return False
    return value_of(array.inside) is s.TRUE and value_of(array.outside) is s.FALSE


def _masked(found: Lazy, span: Span) -> Lazy:
    return replace(
        found, span=span, inside=uniform(s.TRUE, found.shape, BOOL), outside=uniform(s.FALSE, found.shape, BOOL)
    )


def _is_small(x: Any) -> bool:
    return isinstance(x, Scalar) and x.dtype == INT and max(-x.low, x.high) < 2**60


def _of_ramps(name: str, operands: list[Array], found: Lazy) -> Lazy:
    if len(operands) != 2:
        return found
    a, b = operands
    if name in ("logical_and", "bitwise_and") and all(_is_mask(x, found.shape) for x in operands):
        first, second = a.span, b.span  # type: ignore[union-attr]
        if first.axis == second.axis:  # type: ignore[union-attr]
            return _masked(found, Span(first.axis, s.larger(first.low, second.low), s.smaller(first.high, second.high)))  # type: ignore[union-attr]
    if getattr(b, "ramp", None) and (name in _MIRRORED or name == "add"):
        name, a, b = _MIRRORED.get(name, name), b, a
    if not isinstance(a, Lazy) or a.ramp is None or a.shape[a.ramp[0]] != found.shape[a.ramp[0]]:
        return found
    (axis, start), number = a.ramp, value_of(b)
    if not isinstance(number, Scalar) or number.dtype != INT:
        return found
    if name in ("add", "subtract") and _is_small(number) and _is_small(start.scalar()):
        return ramp(found.shape, INT, axis, start + s.of(number) * (1 if name == "add" else -1))
    if name not in _MIRRORED or not _is_small(start.scalar()):
        return found
    number = s.larger(s.smaller(number, s.constant(2**61, INT)), s.constant(-(2**61), INT))
    edge = (s.of(number) - start + (name in ("less_equal", "greater"))).scalar()
    whole = Span(axis, s.constant(0, INT), s.constant(found.shape[axis], INT))
    return _masked(found, whole._replace(high=edge) if name.startswith("less") else whole._replace(low=edge))
