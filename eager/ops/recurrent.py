"""Recurrent layers, with PyTorch's weights. Each direction of each layer is one ``scan``."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eager._core.dtypes import common_dtype, is_integer
from eager._core.functions import linear
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.api.creation import arange, zeros
from eager.api.manipulation import concat, stack
from eager.api.operands import as_operand
from eager.ops.activations import sigmoid
from eager.ops.layers import dropout as dropped
from eager.primitives.elementwise import tanh
from eager.transforms.control.forms import scan

__all__ = ["gru", "lstm"]

State = tuple[Tensor, ...]  # the output comes first


class Weights(NamedTuple):
    """Of one direction of one layer. Those that it lacks are None."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any = None
    bias_hh: Any = None
    weight_hr: Any = None


Step = Callable[[Weights, State, Tensor], tuple[State, Tensor]]


def _gates(x: Tensor, number: int) -> list[Tensor]:
    width = x.shape[-1] // number
    return [x[..., i * width : (i + 1) * width] for i in range(number)]


def _lstm_step(weights: Weights, state: State, inputs: Tensor) -> tuple[State, Tensor]:
    h, c = state
    admit, keep, new, show = _gates(inputs + linear(h, weights.weight_hh, weights.bias_hh), 4)
    c = sigmoid(keep) * c + sigmoid(admit) * tanh(new)
    h = sigmoid(show) * tanh(c)
    if weights.weight_hr is not None:
        h = linear(h, weights.weight_hr, None)
    return (h, c), h


def _gru_step(weights: Weights, state: State, inputs: Tensor) -> tuple[State, Tensor]:
    (h,) = state
    reset, keep, new = _gates(inputs, 3)
    own_reset, own_keep, own_new = _gates(linear(h, weights.weight_hh, weights.bias_hh), 3)
    new = tanh(new + sigmoid(reset + own_reset) * own_new)
    h = new + sigmoid(keep + own_keep) * (h - new)
    return (h,), h


def _unless_padding(step: Step, weights: Weights, state: State, inputs: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
    (new, y), inside = step(weights, state, inputs[0]), inputs[1]
    return tuple(where(inside, *each) for each in zip(new, state, strict=True)), where(inside, y, 0)


def _checked(name: str, weights: Sequence[Sequence[Any]], gates: int, directions: int) -> list[Weights]:
    if not weights or len(weights) % directions or not all(2 <= len(each) <= 4 + (gates == 4) for each in weights):
        raise ValueError(f"{name}: weights must list (weight_ih, weight_hh, ...) for each direction of each layer")
    found = [Weights(*[None if x is None else as_operand(x) for x in each]) for each in weights]
    if any(x is None or x.ndim != 2 or len(x) % gates for each in found for x in each[:2]):
        raise ValueError(f"{name}: weight_ih and weight_hh must be matrices with rows for {gates} gates")
    return found


def _run(
    name: str, step: Step, x: Any, given: Any, weights: list[Weights], directions: int, dropout: float, lengths: Any
) -> tuple[Tensor, State]:
    """``given`` is None, or the initial states."""
    x, (model, own, *_) = as_operand(x), weights[0]
    if x.ndim not in (2, 3) or x.shape[-1] != model.shape[1]:
        raise ValueError(f"{name}: x must have 2 or 3 axes, the last of {model.shape[1]}, unlike shape {x.shape}")
    widths = [own.shape[1], len(own) // 4] if step is _lstm_step else [own.shape[1]]
    shapes = [(len(weights), *x.shape[1:-1], width) for width in widths]
    if given is None:
        given = [zeros(shape, model.dtype, device=model.device) for shape in shapes]
    initial = list(map(as_operand, given))
    if (found := [each.shape for each in initial]) != shapes:
        raise ValueError(f"{name}: the initial state has shapes {found} where {shapes} are needed")
    if lengths is not None:
        lengths = as_operand(lengths)
        if lengths.shape != x.shape[1:-1] or not is_integer(lengths.dtype):
            raise ValueError(f"{name}: lengths must be integers of shape {x.shape[1:-1]}, one for each sequence")
        inside = arange(len(x), device=x.device).reshape(-1, *[1] * (x.ndim - 1)) < lengths[..., None]
        x, step = where(inside, x, 0), partial(_unless_padding, step)
    dtype = common_dtype(*[each.dtype for each in (x, model, *initial)])
    wide = np.promote_types(dtype, np.float32)
    x = x.astype(wide, copy=False)
    finals: list[State] = []
    for first in range(0, len(weights), directions):
        x, outputs = dropped(x, dropout) if first else x, []
        for direction in range(directions):
            held = Weights(*[w if w is None else w.astype(wide, copy=False) for w in weights[first + direction]])
            start = tuple(each[len(finals)].astype(wide) for each in initial)
            inputs = linear(x, held.weight_ih, held.bias_ih)  # for all steps in one product
            items = inputs if lengths is None else (inputs, inside)
            final, y = scan(partial(step, held), start, items, reverse=bool(direction))
            finals.append(final)
            outputs.append(y)
        x = concat(outputs, axis=-1) if directions > 1 else outputs[0]
    return x.astype(dtype, copy=False), tuple(
        stack(each).astype(dtype, copy=False) for each in zip(*finals, strict=True)
    )


def gru(
    x: Any,
    hx: Any,
    weights: Sequence[Sequence[Any]],
    *,
    bidirectional: bool = False,
    dropout: float = 0.0,
    lengths: Any = None,
) -> tuple[Tensor, Tensor]:
    """What ``nn.GRU`` gives for ``x`` of shape ``(length, batch, width)``, from the state ``hx`` or from None.

    ``weights`` has ``(weight_ih, weight_hh, bias_ih, bias_hh)`` for each direction of each layer. Past a sequence's
    entry in ``lengths``, its output is 0 and its state stays as it is.
    """
    directions, given = 1 + bool(bidirectional), None if hx is None else [hx]
    y, (h,) = _run("GRU", _gru_step, x, given, _checked("gru", weights, 3, directions), directions, dropout, lengths)
    return y, h


def lstm(
    x: Any,
    hx: Any,
    weights: Sequence[Sequence[Any]],
    *,
    bidirectional: bool = False,
    dropout: float = 0.0,
    lengths: Any = None,
) -> tuple[Tensor, State]:
    """As ``gru``, for ``nn.LSTM``. A state is a pair ``(h, c)``, and a fifth weight is ``weight_hr``."""
    if hx is not None and not isinstance(hx, (tuple, list)):
        raise TypeError(f"LSTM: hx must be a pair (h, c), not {type(hx).__name__}")
    directions = 1 + bool(bidirectional)
    return _run("LSTM", _lstm_step, x, hx, _checked("lstm", weights, 4, directions), directions, dropout, lengths)
