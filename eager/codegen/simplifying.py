"""Cheaper forms of what the rules of derivatives record. They give the same numbers, but for the sign of a zero.

A rule multiplies a cotangent by a mask. Here that becomes a selection, which is moved outwards until it meets a sum.
Generated code can then leave out what the mask hides.
"""

from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import operand
from eager._core.dtypes import is_float
from eager._core.host import peek
from eager._core.value import Value
from eager._core.views import broadcast
from eager._kernels.assign import InPlace, viewing
from eager._kernels.index import scatter_add
from eager._kernels.pointwise import astype
from eager.ir.block import is_like
from eager.ir.interpreter import apply_node
from eager.ir.tracing import Derivation
from eager.primitives.elementwise import add, conj, multiply, negative, subtract
from eager.primitives.helpers import scale, select

_MOST_EXAMINED = 2**20  # elements of a constant


class _Masked(NamedTuple):
    """It is ``kept`` where the ``mask`` has the truth value ``side``, and 0 elsewhere. None stands for ones."""

    mask: Value
    side: bool
    kept: Value | None


class Simplifier:
    """Applies the nodes of one Block while it is recorded again."""

    def __init__(self) -> None:
        # By a value's id, and with that value, so that the id stays its own.
        self._masked: dict[int, tuple[Value, _Masked]] = {}
        self._repeats: dict[int, tuple[Value, Value]] = {}  # the constant whose elements it has

    def apply(self, primitive: Any, operands: list[Value], params: Any, kind: Value) -> Any:
        if not is_float(kind.dtype) or kind.weak or kind.device:
            return apply_node(primitive, operands, params)
        if primitive is scatter_add or (isinstance(primitive, InPlace) and primitive.operation is add.primitive):
            operands[1] = self._addend(operands[1])
        elif all(x.dtype == kind.dtype or x.weak for x in operands):
            found = self._simpler(primitive, operands, params, kind)
            found = found if found is None or found.shape == kind.shape else broadcast(found, kind.shape)
            if found is not None and is_like(found, kind):
                return found
        first, found = operands[0], apply_node(primitive, operands, params)
        if primitive is astype and first.dtype == bool:
            self._masked[id(found)] = found, _Masked(first, True, None)
        elif primitive is viewing or (primitive is astype and first.dtype == kind.dtype):
            self._repeats[id(found)] = found, self._repeats.get(id(first), (first, first))[1]
        return found

    def _simpler(self, primitive: Any, operands: list[Value], params: Any, kind: Value) -> Value | None:
        first = self._mask_of(operands[0])
        if primitive is conj.primitive:
            return operands[0]
        if primitive is scale.primitive:
            return self._scaled(operands[0], operands[1], kind)
        if primitive is add.primitive:
            return self._added(*operands)
        if primitive is subtract.primitive and (own := self._mask_of(operands[1])) and own.kept is None:
            return self._selected(own._replace(side=not own.side), kind) if self._is_one(operands[0], kind) else None
        if first is None or first.kept is None:
            return None
        if primitive is negative.primitive:
            return self._selected(first._replace(kept=negative.primitive(first.kept)), kind)
        if primitive is viewing and operands[0].size > 1:
            mask, kept = (viewing(broadcast(x, operands[0].shape), params=params) for x in (first.mask, first.kept))
            return self._selected(_Masked(mask, first.side, kept), kind)
        return None

    def _mask_of(self, x: Value) -> _Masked | None:
        return self._masked.get(id(x), (x, None))[1]

    def _numbers(self, x: Value, kind: Value) -> Any:
        """Those of a constant, or None."""
        x = self._repeats.get(id(x), (x, x))[1]
        if Derivation.current().owns(x) or x.size > _MOST_EXAMINED or x.weak > 1:
            return None
        with np.errstate(all="ignore"):
            return peek(x).astype(kind.dtype)

    def _is_one(self, x: Value, kind: Value) -> bool:
        return (numbers := self._numbers(x, kind)) is not None and bool((numbers == 1).all())

    def _selected(self, masked: _Masked, kind: Value, fill: float = 0.0) -> Value:
        kept = astype(operand(1.0), params=kind.dtype) if masked.kept is None else masked.kept
        sides = (kept, operand(fill)) if masked.side else (operand(fill), kept)
        found: Value = select.primitive(masked.mask, *sides)
        self._masked[id(found)] = found, masked
        return found

    def _scaled(self, a: Value, b: Value, kind: Value) -> Value:
        a, b = (astype(x, params=kind.dtype) if x.weak and self._numbers(x, kind) is None else x for x in (a, b))
        for x, y in ((a, b), (b, a)):
            if (masked := self._mask_of(x)) and not y.weak and (masked.kept is None or masked.mask.size > 1):
                kept = y if masked.kept is None else self._scaled(masked.kept, y, kind)
                return self._selected(masked._replace(kept=kept), kind)
        for x, y in ((a, b), (b, a)):
            numbers = self._numbers(x, kind)
            if numbers is None or not (np.isfinite(numbers).all() and numbers.all()):
                continue
            if (masked := self._mask_of(y)) and masked.kept is not None:
                return self._selected(masked._replace(kept=self._scaled(x, masked.kept, kind)), kind)
            return y if not y.weak and (numbers == 1).all() else multiply.primitive(x, y)
        return scale.primitive(a, b)

    def _added(self, a: Value, b: Value) -> Value | None:
        first, second = self._mask_of(a), self._mask_of(b)
        if first and second and first.mask is second.mask and first.kept is not None and second.kept is not None:
            if first.side == second.side:
                return self._selected(first._replace(kept=add.primitive(first.kept, second.kept)), first.kept)
            sides = (first.kept, second.kept) if first.side else (second.kept, first.kept)
            return first.kept if first.kept is second.kept else select.primitive(first.mask, *sides)
        return add.primitive(a, self._addend(b)) if second else add.primitive(self._addend(a), b) if first else None

    def _addend(self, x: Value) -> Value:
        """With -0.0 where it is masked, which is the one number that changes nothing when it is added."""
        masked = self._mask_of(x)
        if masked is None or masked.kept is None or masked.mask.size <= 1:
            return x
        return broadcast(self._selected(masked, x, -0.0), x.shape)
