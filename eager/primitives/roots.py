"""The derivatives of a root's square where the root is 0. ``_core/roots.pyx`` finds such squares.

Everywhere else the chain rule stands, since the radicand may overflow or underflow where its root does not.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eager._core.dispatch import Primitive, recorder
from eager._core.dtypes import is_complex
from eager._core.roots import Negation, Rearrangement, Root, Scaling, Source, Squaring
from eager._core.value import Value
from eager._core.views import broadcast
from eager._kernels.assign import viewing
from eager._kernels.pointwise import astype, keep_weak
from eager.primitives import elementwise as rows
from eager.primitives import helpers, squares

Step = tuple[Primitive, Any, Value | None]  # with its parameters, and its factor or divisor


def _weakly(function: Any) -> Callable[..., Value]:
    """The function as an operator applies it, so that Python numbers stay Python numbers."""
    return partial(function.primitive, params=keep_weak)


add, conj, divide, equal, subtract = map(_weakly, (rows.add, rows.conj, rows.divide, rows.equal, rows.subtract))
both, rint = map(_weakly, (rows.logical_and, rows.rint))
imag, scale, select = map(_weakly, (helpers.imaginary_part, helpers.scale, helpers.select))


def _as_is(source: Source, is_zero: Value) -> Value:
    return source.operands[0]


def _squared_magnitudes(source: Source, is_zero: Value) -> Value:
    # Only zeros are squared, so nothing overflows.
    zeros = [select(is_zero, x, 0.0) for x in source.operands]
    first, *others = (imag(scale(scale(x, conj(x)), 1j)) if is_complex(x.dtype) else scale(x, x) for x in zeros)
    return add(first, *others) if others else first


def _sum_of_squares(source: Source, is_zero: Value) -> Value:
    return squares.sum_of_squares(*source.operands, params=source.params)


class _Root(Root):
    def __init__(self, radicand: Callable[[Source, Value], Value]) -> None:
        self.radicand = radicand

    def _prepared(self, source: Source) -> tuple[Value, Value]:
        """Where the root is 0, and zeros that have the radicand's derivatives there. Its slices share them."""
        if source.prepared is None or source.prepared[0] not in (None, recorder()):
            is_zero = equal(source.root, 0)
            source.prepared = recorder(), (is_zero, select(is_zero, self.radicand(source, is_zero), 0.0))
        found: tuple[Value, Value] = source.prepared[1]
        return found

    def mend(self, square: Value, source: Source, common: Sequence[Step], others: Sequence[Step]) -> Value:
        is_zero, smooth = self._prepared(source)
        for times, steps in ((2, common), (1, others)):
            for primitive, params, other in steps:
                if other is not None:
                    factor = divide(1, other) if primitive is rows.divide.primitive else other
                    smooth = scale(scale(smooth, factor) if times == 2 else smooth, factor)
                elif primitive is viewing:
                    # A factor may have made it larger than the root.
                    is_zero, smooth = (primitive(x, params=params) for x in (broadcast(is_zero, smooth.shape), smooth))
                else:
                    smooth = primitive(smooth, params=params)
        if smooth.dtype != square.dtype:
            smooth = astype(smooth, params=square.dtype)
        # `rint` has no derivative, and subtracting +0 keeps the sign of a zero.
        return select(both(is_zero, equal(square, 0)), subtract(rint(square), subtract(0, smooth)), square)


rows.sqrt.primitive.refinement = _Root(_as_is)
rows.abs.primitive.refinement = rows.hypot.primitive.refinement = _Root(_squared_magnitudes)
squares.norm.refinement = _Root(_sum_of_squares)
viewing.refinement = astype.refinement = Rearrangement()
rows.negative.primitive.refinement = Negation()
rows.multiply.primitive.refinement = Scaling(commutes=True)
rows.divide.primitive.refinement = Scaling(commutes=False)
rows.square.primitive.refinement = rows.pow.primitive.refinement = Squaring()
