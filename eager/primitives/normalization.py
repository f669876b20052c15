"""Local response normalisation, and the window sum that its higher derivatives are made of."""

from typing import Any, NamedTuple

import numpy as np

from eager._core.dispatch import Primitive
from eager._core.value import Value, spec
from eager._core.views import broadcast
from eager._kernels import lrn as kernels
from eager.primitives.values import as_type, whole_axis_labels, widened


class Window(NamedTuple):
    axis: int  # counted from the right
    before: int
    after: int

    def mirrored(self) -> "Window":
        return Window(self.axis, self.after, self.before)


class Response(NamedTuple):
    window: Window
    bias: float
    alpha: float
    beta: float


def _denominator(x: Value, params: Response) -> Value:
    return params.bias + params.alpha * window_sum(x * x, params=params.window)


class WindowSum(Primitive):
    def infer(self, operands: list[Value], params: Window) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def axes(self, operands: list[Value], params: Window) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(params.axis)

    def kernel(self, operands: list[Value], params: Window) -> Value:
        return kernels.window_sum(operands[0], *params)

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: Window
    ) -> list[Value]:
        return [self(cotangent, params=params.mirrored())]


class Lrn(Primitive):
    def infer(self, operands: list[Value], params: Response) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def axes(self, operands: list[Value], params: Response) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(params.window.axis)

    def kernel(self, operands: list[Value], params: Response) -> Value:
        return kernels.lrn(operands[0], *params.window, *params[1:])

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: Response
    ) -> list[Value]:
        return [lrn_grad(cotangent, operands[0], params=params)]

    def decompose(self, operands: list[Value], params: Response) -> Value:
        x = widened(operands[0])
        return as_type(x * _denominator(x, params) ** -params.beta, operands[0].dtype)


class LrnGrad(Primitive):
    def infer(self, operands: list[Value], params: Response) -> Value:
        dy, x = operands
        return spec(x.shape if dy.shape == x.shape else np.broadcast_shapes(dy.shape, x.shape), x.dtype)

    def axes(self, operands: list[Value], params: Response) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(params.window.axis, 2)

    def kernel(self, operands: list[Value], params: Response) -> Value:
        shape = self.infer(operands, params).shape
        dy, x = (broadcast(operand, shape) for operand in operands)
        return kernels.lrn_grad(dy, x, *params.window, *params[1:])

    def decompose(self, operands: list[Value], params: Response) -> Value:
        dy, x = map(widened, operands)
        s = _denominator(x, params)
        direct = dy * s**-params.beta
        through_window = window_sum(direct * x / s, params=params.window.mirrored())
        return as_type(direct - (2 * params.alpha * params.beta) * x * through_window, operands[1].dtype)


window_sum = WindowSum("window_sum", linear=1)
lrn = Lrn("lrn")
lrn_grad = LrnGrad("lrn_grad")
