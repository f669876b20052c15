"""Scaling by a mean and a variance, as the norms of networks do: in plain operations and as a kernel for the CPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand, result
from eager._core.dispatch import Primitive
from eager._core.dtypes import is_half
from eager._core.memory import fresh, restrided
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
    # Deviations sum to 0, so the largest bounds them all. The size is 1, unless squares are near overflowing.
    bound = (stop_gradient(x) if form.centred else abs(stop_gradient(x))).max(axes, keepdims=True) if x.size else 0
    size = maximum(bound * 2.0**-24, 1) if x.size else 1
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


def _plain_gradient(x: Tensor, weight: Tensor, cotangent: Tensor, form: Form) -> tuple[Tensor, Any, Tensor]:
    unit, _, _, factor = _unit(x, form)
    weighted, others = scale(cotangent, _spread(weight, form)), (-3, -1) if form.by_channel else (-3, -2)
    level = weighted.mean((-3, -1), keepdims=True) if form.centred else 0
    along = scale(weighted, unit).mean((-3, -1), keepdims=True)
    by_x = scale(weighted - level - scale(unit, along), factor)
    return by_x, scale(cotangent, unit).sum(others), cotangent.sum(others)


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
        model, extra, _ = self.infer(operands, form)
        lead, own, weights = model.shape[:-3], model.shape[-3:], operands[1].shape[-1:]
        shapes = (own, weights, own if self.gradient else weights)
        x, *others = (repeated_to(x, (*lead, *shape), _SINGLE) for x, shape in zip(operands, shapes, strict=True))
        in_parts = self.gradient and not form.by_channel
        room = (*lead, kernels.parts_for(*own), *weights) if in_parts else extra.shape
        out, *extras = (fresh(shape, _SINGLE, 0) for shape in (model.shape, room, room))
        if out.size:
            x = restrided(x, (math.prod(lead), *own), (math.prod(own), own[1] * own[2], own[2], 1))
            kernels.standardize(self.gradient, [x, *others, out, *extras], *form)
        if in_parts:
            extras = [total.compute(x, params=(axes_mask(self.name, -2, x.ndim), False, _SINGLE)) for x in extras]
        return out, *extras

    def decompose(self, operands: list[Value], form: Form) -> tuple[Value, ...]:
        x, weight, other = map(hold, operands)
        found = (_plain_gradient if self.gradient else _plainly)(x, weight, other, form)
        models = self.infer(operands, form)
        return tuple(broadcast(operand(each), model.shape) for each, model in zip(found, models, strict=True))


class _Standardize(_Norm):
    """It gives the result, and each channel's mean and variance as constants."""

    gradient = False

    def vjp(self, operands: list[Value], result: Any, cotangents: list[Any], wanted: list[bool], form: Form) -> Any:
        return [None] * 3 if cotangents[0] is None else _gradient(*operands[:2], cotangents[0], params=form)


class _Gradient(_Norm):
    gradient = True


_standardize, _gradient = _Standardize("standardize"), _Gradient("standardize_grad")


def _suits_kernel(x: Tensor | None) -> bool:
    return x is None or (x.dtype == _SINGLE and x.device == "cpu" and traits.layout_in(x) is None)


def _flat(x: Tensor | None) -> Tensor | None:
    return None if x is None else (x.astype(_SINGLE) if is_half(x.dtype) else x).reshape(-1)


def _or_filled(x: Tensor | None, length: int, number: float) -> Value:
    return constant(np.full(length, number, _SINGLE)) if x is None else operand(x)


def standardized(x: Tensor, shape: tuple[int, ...], weight: Any, bias: Any, form: Form) -> tuple[Tensor, Any, Any]:
    """``x`` scaled as if it had this ``shape``, and each channel's mean and variance, as constants.

    If the outer axis is 1, any axes before it hold further channels. Apart, they keep their shards.
    """
    weight, bias, (*lead, outer, channels, inner) = _flat(weight), _flat(bias), shape
    fits = isinstance(form.eps, (int, float)) and all(map(_suits_kernel, (x, weight, bias)))
    if not (fits and x.size and (outer == 1 or inner >= _SHORTEST_RUN)):
        y, mean, variance = _plainly(x.reshape(shape), weight, bias, form)
        return y.reshape(x.shape), mean, variance
    channels *= math.prod(lead)
    width = channels if form.by_channel else inner
    given = (
        reshape(operand(x), (outer, channels, inner), None),
        _or_filled(weight, width, 1),
        _or_filled(bias, width, -0.0),
    )
    found: Any = _standardize(*given, params=form)
    return result(reshape(found[0], x.shape, None)), result(stop(found[1])), result(stop(found[2]))
