"""Sums of squared magnitudes and their roots, which are norms, variances and standard deviations.

The parameters are ``(axes mask, keepdims, centred, divisor)``: ``centred`` takes each line's mean off it first. A
second operand is a mask of the same shape, and each element that it leaves out lowers the divisor by one.
"""

import math
from typing import Any

import numpy as np

from eager._core.sharded import layout_of
from eager._core.value import Value, spec
from eager._core.views import reshape
from eager._kernels.reduce import total
from eager._kernels.squares import Squares, is_moderate
from eager.primitives.elementwise import equal, maximum, minimum, sqrt
from eager.primitives.helpers import scale, select
from eager.primitives.ranges import peak, unit_near
from eager.primitives.values import as_type, conjugate, real_dtype, real_part, widened

Params = tuple[int, bool, bool, float]


def line_length(shape: tuple[int, ...], axes: int) -> int:
    """How many elements the axes of this mask span."""
    return math.prod([n for k, n in enumerate(reversed(shape)) if axes >> k & 1])


def _summed(x: Value, axes: int) -> Value:
    return total(x, params=(axes, True, x.dtype))


def _inner(first: Value, second: Value, axes: int) -> Value:
    return _summed(real_part(scale(conjugate(first), second)), axes)


def _kept(reduced: Value, x: Value, axes: int) -> Value:
    """A result with the reduced axes of ``x`` put back, so that it broadcasts against ``x``."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reshape(reduced, tuple(1 if axes >> (x.ndim - 1 - i) & 1 else n for i, n in enumerate(x.shape)), None)


class _Lines:
    """The kernel's quantities, in other primitives. Deviations and their squares are in terms of ``unit``."""

    def __init__(self, operands: list[Value], params: Params, root: bool) -> None:
        x, *self.masks = operands
        axes, _, centred, divisor = params
        x, length = self._selected(widened(x)), line_length(x.shape, axes)
        real = real_dtype(x.dtype)
        count: Any = max(length, 1)
        self.divisor: Any = divisor
        if self.masks:
            chosen = total(self.masks[0], params=(axes, True, np.dtype(np.int64)))
            count = as_type(maximum(chosen, 1), real)
            self.divisor = maximum(as_type(chosen, real) + (divisor - length), 0)
        self.unit = unit_near(peak(x, axes))
        if not root:
            # Only the sums need room here, and the square of a unit as large as the elements might overflow.
            self.unit = minimum(maximum(self.unit, 1), 2.0 ** length.bit_length())
        self.deviations = x / self.unit
        for _ in range(2 if centred else 0):  # the second mean is the rounding error of the first
            self.deviations = self._selected(self.deviations - _summed(self.deviations, axes) / count)
        self.squares = _summed(real_part(conjugate(self.deviations) * self.deviations), axes)

    def _selected(self, x: Value) -> Value:
        return select(self.masks[0], x, 0) if self.masks else x


class _OverLines(Squares):
    def spec_with_mask(self, x: Value, mask: Value) -> Value:
        return spec(np.broadcast_shapes(x.shape, mask.shape), x.dtype, x.device or mask.device)

    def axes(self, operands: list[Value], params: Params) -> tuple[tuple[str, ...], str]:
        axes, keeps = params[0], params[1] or self.gradient
        labels = "".join("*" if axes >> k & 1 else chr(ord("a") + k) for k in reversed(range(axes.bit_length())))
        return (labels,) * len(operands), labels if keeps else labels.replace("*", "")


class Gradient(_OverLines):
    """Its derivative is a Hessian, which is its own transpose."""

    saves_result = True

    def decompose(self, operands: list[Value], params: Params) -> Value:
        lines = _Lines(operands, params, self.root)
        if self.root:
            sizes = select(equal(lines.squares, 0), math.inf, sqrt(lines.squares * lines.divisor))
            slopes = scale(lines.deviations, 1 / sizes)
        else:
            slopes = scale(lines.deviations, 2 * lines.unit / lines.divisor)
        return as_type(slopes, operands[0].dtype)

    def jvp(self, operands: list[Value], slopes: Value, tangents: list[Any], params: Params) -> Value:
        change, axes = tangents[0], params[0]
        linear = sum_of_squares.slopes(change, *operands[1:], params=params)
        if not self.root:
            return linear
        size = norm(*operands, params=(axes, True, *params[2:]))
        across = 0.5 * linear - scale(slopes, _inner(slopes, change, axes))
        return scale(across, 1 / select(equal(size, 0), math.inf, size))

    def vjp(self, operands: list[Value], slopes: Value, cotangent: Value, wanted: Any, params: Params) -> list[Any]:
        return [self.jvp(operands, slopes, [cotangent], params), None]


class Total(_OverLines):
    """Its gradient can be found from the operand alone, and so is right even where the result is out of range."""

    saves_result = True

    def __init__(self, name: str, *, root: bool) -> None:
        super().__init__(name, root=root)
        self.slopes = Gradient(f"{name}_grad", root=root, gradient=True)

    def of(self, x: Value, params: Params, mask: Value | None = None) -> Value:
        """The primitive, or where ranks share a line its decomposition, in which they exchange only partial results."""
        layout = layout_of(x)
        if layout is not None and any(type(split) is int and params[0] >> (-1 - split) & 1 for split in layout.splits):
            return self.decompose([x] if mask is None else [x, mask], params)
        return self(x, params=params) if mask is None else self(x, mask, params=params)

    def decompose(self, operands: list[Value], params: Params) -> Value:
        lines, result = _Lines(operands, params, self.root), self.result_spec(operands, params)
        average = lines.squares / lines.divisor
        found = sqrt(average) * lines.unit if self.root else average * lines.unit * lines.unit
        return reshape(as_type(found, result.dtype), result.shape, None)

    def _slopes_at(self, operands: list[Value], params: Params) -> Value:
        return self.slopes(widened(operands[0]), *operands[1:], params=params)

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: Params) -> Value:
        return reshape(_inner(self._slopes_at(operands, params), tangents[0], params[0]), result.shape, None)

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: Params) -> list[Any]:
        x, (axes, _, centred, divisor) = operands[0], params
        is_norm = self.root and not centred and divisor == 1 and len(operands) == 1
        if is_norm and is_moderate(result, False) and is_moderate(cotangent, True):
            return [scale(x, _kept(cotangent / result, x, axes))]  # one pass in place of three
        slopes = self._slopes_at(operands, params)
        return [scale.primitive(slopes, _kept(cotangent, slopes, params[0]), donate=not slopes.level), None]


# With the same operands and parameters, the second is the square of the first.
norm = Total("norm", root=True)
sum_of_squares = Total("sum_of_squares", root=False)
