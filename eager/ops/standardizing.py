"""Scaling by a mean and a variance, as the norms of networks do: in plain operations and as a kernel for the CPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand, result
from eager._core.dispatch import Primitive
from eager._core.dtypes import is_half
from eager._core.memory import fresh, restrided, write_into
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager._core.views import broadcast, reshape
from eager._kernels import standardizing as kernels
from eager._kernels.reduce import axes_mask, total
from eager.primitives.elementwise import maximum, sqrt, square
from eager.primitives.helpers import scale, stop
from eager.primitives.values import constant, repeated_to
from eager.transforms.reverse import stop_gradient

_SINGLE = np.dtype(np.float32)
_SHORTEST_RUN = 16  # of a channel's elements, if it has several. Plain operations go across the channels instead


class Form(NamedTuple):
    """How to scale ``(outer, channels, inner)``, in which each channel has its own statistics."""

    centred: bool
    by_channel: bool  # the weight and the bias have an element for each channel, and not for each inner place
    eps: Any  # a tensor too, for plain operations


def _unit(x: Tensor, form: Form) -> tuple[Tensor, Any, Tensor, Tensor]:
    """``x`` standardized; the mean; the variance; and the factor that it was scaled by."""
    axes, mean = (-3, -1), x.mean((-3, -1), keepdims=True) if form.centred else 0
    x = x - mean
    bound = (
        stop_gradient(x) if form.centred else abs(stop_gradient(x))
    )  # deviations sum to 0, so the largest bounds all
    size = maximum(bound.max(axes, keepdims=True) * 2.0**-24, 1) if x.size else 1  # 1, unless squares near overflowing
    del bound
    x /= size
    power = square(x).mean(axes, keepdims=True)
    factor = 1 / sqrt(power + form.eps / size / size)
    return x * factor, mean, power * size * size, factor / size


def _spread(x: Tensor, form: Form) -> Tensor:
    return x[..., None, :, None] if form.by_channel else x[..., None, None, :]


def _plainly(x: Tensor, weight: Tensor | None, bias: Tensor | None, form: Form) -> tuple[Tensor, Any, Tensor]:
    y, mean, variance, _ = _unit(x, form)
    y = y if weight is None else y * _spread(weight, form)
    mean, variance = (stop_gradient(each)[..., 0, :, 0] for each in (mean if form.centred else 0 * variance, variance))
    return y if bias is None else y + _spread(bias, form), mean, variance


class _Norm(Primitive):
    """Its operands are float32 on the CPU: ``x``, the weight, and the bias or else the result's cotangent."""

    has_kernel = True
    gradient: bool

    def _lead(self, operands: list[Value]) -> tuple[int, ...]:
        x, weight, other = operands
        leads = x.shape[:-3], weight.shape[:-1], other.shape[: -3 if self.gradient else -1]
        return np.broadcast_shapes(*leads) if any(leads) else ()

    def infer(self, operands: list[Value], form: Form) -> tuple[Value, ...]:
        lead, (x, weight, _) = self._lead(operands), operands
        others = spec((*lead, weight.shape[-1] if self.gradient else x.shape[-2]), _SINGLE)
        return spec((*lead, *x.shape[-3:]), _SINGLE), others, spec(others.shape, _SINGLE)

    def axes(self, operands: list[Value], form: Form) -> tuple[tuple[str, ...], str]:
        return ("***", "*", "***" if self.gradient else "*"), "***"

    def kernel(self, operands: list[Value], form: Form) -> tuple[Value, ...]:
        lead, (x, weight, _) = self._lead(operands), operands
        own, width = x.shape[-3:], weight.shape[-1]
        shapes = (own, (width,), own if self.gradient else (width,))
        given = [repeated_to(each, (*lead, *shape), _SINGLE) for each, shape in zip(operands, shapes, strict=True)]
        out, parts = fresh((*lead, *own), _SINGLE, 0), 1 if form.by_channel else kernels.parts_for(*own)
        extra = fresh((*lead, parts, 2, width) if self.gradient else (*lead, own[1], 2), _SINGLE, 0)
        if out.size:
            x = restrided(given[0], (math.prod(lead), *own), (math.prod(own), own[1] * own[2], own[2], 1))
            kernels.standardize(self.gradient, [x, *given[1:], out, extra], *form)
        if self.gradient:
            extra = total.compute(extra, params=(axes_mask(self.name, -3, extra.ndim), False, extra.dtype))
        shape, (*steps, along) = (*lead, width if self.gradient else own[1]), extra.steps
        steps, apart = ([*steps[:-1], along], steps[-1]) if self.gradient else (steps, along)
        return out, *(_copied(restrided(extra, shape, steps, k * apart)) for k in range(2))

    def decompose(self, operands: list[Value], form: Form) -> tuple[Value, ...]:
        x, weight, other = map(hold, operands)
        if self.gradient:
            unit, _, _, factor = _unit(x, form)
            g, axes = scale(other, _spread(weight, form)), (-3, -1) if form.by_channel else (-3, -2)
            g = (
                g
                - (g.mean((-3, -1), keepdims=True) if form.centred else 0)
                - scale(unit, scale(g, unit).mean((-3, -1), keepdims=True))
            )
            found = scale(g, factor), scale(other, unit).sum(axes), other.sum(axes)
        else:
            found = _plainly(x, weight, other, form)
        return tuple(
            broadcast(operand(each), model.shape) for each, model in zip(found, self.infer(operands, form), strict=True)
        )


def _copied(x: Value) -> Value:
    out = fresh(x.shape, _SINGLE, 0)
    write_into(out, x)
    return out


class _Standardize(_Norm):
    """It gives the result, and each channel's mean and variance as constants."""

    gradient = False

    def vjp(self, operands: list[Value], result: Any, cotangents: list[Any], wanted: list[bool], form: Form) -> Any:
        return [None] * 3 if cotangents[0] is None else _gradient(*operands[:2], cotangents[0], params=form)


class _Gradient(_Norm):
    gradient = True


_standardize, _gradient = _Standardize("standardize"), _Gradient("standardize_grad")


def _suits_kernel(x: Tensor) -> bool:
    return x.dtype == _SINGLE and x.device == "cpu" and traits.layout_in(x) is None


def standardized(x: Tensor, shape: tuple[int, ...], weight: Any, bias: Any, form: Form) -> tuple[Tensor, Any, Any]:
    """``x`` scaled as if it had this ``shape``, and each channel's mean and variance, as constants."""
    weight, bias = (
        each if each is None else (each.astype(_SINGLE) if is_half(each.dtype) else each).reshape(-1)
        for each in (weight, bias)
    )
    fits = isinstance(form.eps, (int, float)) and all(
        _suits_kernel(each) for each in (x, weight, bias) if each is not None
    )
    if not (fits and x.size and (shape[0] == 1 or shape[2] >= _SHORTEST_RUN)):
        y, mean, variance = _plainly(x.reshape(shape), weight, bias, form)
        return y.reshape(x.shape), mean, variance
    width = shape[1 if form.by_channel else 2]
    given = [
        constant(np.full(width, usual, _SINGLE)) if each is None else operand(each)
        for each, usual in ((weight, 1), (bias, -0.0))
    ]
    found: Any = _standardize(reshape(operand(x), shape, None), *given, params=form)
    return result(reshape(found[0], x.shape, None)), result(stop(found[1])), result(stop(found[2]))
