"""Recurrent layers, with the arguments and Parameters of PyTorch's. Each direction of each layer is one ``scan``."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eager import ops
from eager._core.dtypes import common_dtype
from eager._core.frames import warn
from eager._core.functions import linear
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager.api.creation import zeros
from eager.api.manipulation import concat, stack
from eager.api.operands import as_operand
from eager.nn.cell import Cell
from eager.nn.initializers import Uniform, initializer
from eager.ops.arguments import count, fraction
from eager.transforms.control.forms import scan

__all__ = ["GRU", "LSTM"]

State = tuple[Tensor, ...]  # the output comes first


class _Weights(NamedTuple):
    """Of one direction of one layer. Those that it lacks are None."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any
    weight_hr: Any


def _gates(x: Tensor, number: int) -> list[Tensor]:
    width = x.shape[-1] // number
    return [x[..., i * width : (i + 1) * width] for i in range(number)]


def _lstm_step(weights: _Weights, state: State, inputs: Tensor) -> tuple[State, Tensor]:
    h, c = state
    admit, keep, new, show = _gates(inputs + linear(h, weights.weight_hh, weights.bias_hh), 4)
    c = ops.sigmoid(keep) * c + ops.sigmoid(admit) * ops.tanh(new)
    h = ops.sigmoid(show) * ops.tanh(c)
    if weights.weight_hr is not None:
        h = linear(h, weights.weight_hr, None)
    return (h, c), h


def _gru_step(weights: _Weights, state: State, inputs: Tensor) -> tuple[State, Tensor]:
    (h,) = state
    reset, keep, new = _gates(inputs, 3)
    own_reset, own_keep, own_new = _gates(linear(h, weights.weight_hh, weights.bias_hh), 3)
    new = ops.tanh(new + ops.sigmoid(reset + own_reset) * own_new)
    h = new + ops.sigmoid(keep + own_keep) * (h - new)
    return (h,), h


class _Recurrent(Cell):
    _shown: tuple[str, ...] = (
        "input_size",
        "hidden_size",
        "num_layers",
        "bias",
        "batch_first",
        "dropout",
        "bidirectional",
    )
    _gate_count: int
    _step: Any
    weight_ih_l0: Parameter
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        name = type(self).__name__
        self.input_size = count(name, "input_size", input_size, 1)
        self.hidden_size = count(name, "hidden_size", hidden_size, 1)
        self.num_layers = count(name, "num_layers", num_layers, 1)
        self.dropout = fraction(name, "dropout", dropout)
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        if self.dropout and self.num_layers == 1:
            warn(f"{name}: dropout acts between layers, so it does nothing with num_layers=1")
        init, rows = Uniform(1 / math.sqrt(hidden_size)), self._gate_count * self.hidden_size
        output = self.proj_size or self.hidden_size
        biases, projection = (rows,) if bias else None, (output, self.hidden_size) if self.proj_size else None
        for layer in range(self.num_layers):
            inputs = output * len(self._suffixes(layer)) if layer else self.input_size
            shapes = _Weights((rows, inputs), (rows, output), biases, biases, projection)
            for suffix in self._suffixes(layer):
                for field, shape in shapes._asdict().items():
                    if shape is not None:
                        setattr(self, field + suffix, Parameter(initializer(init, shape, dtype)))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _weights(self, suffix: str, dtype: DTypeLike) -> _Weights:
        found = [getattr(self, field + suffix, None) for field in _Weights._fields]
        return _Weights(*[None if each is None else each.astype(dtype, copy=False) for each in found])

    def _run(self, x: Any, given: Any, widths: tuple[int, ...]) -> tuple[Tensor, State]:
        """``given`` is None, or the initial states, whose last axes have ``widths``."""
        name, x, model = type(self).__name__, as_operand(x), self.weight_ih_l0
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            raise ValueError(f"{name}: x must have 2 or 3 axes, the last of {self.input_size}, unlike shape {x.shape}")
        swapped = self.batch_first and x.ndim == 3
        x = x.transpose(1, 0, 2) if swapped else x
        shapes = [(self.num_layers * len(self._suffixes(0)), *x.shape[1:-1], width) for width in widths]
        if given is None:
            given = [zeros(shape, model.dtype, device=model.device) for shape in shapes]
        initial = list(map(as_operand, given))
        if (found := [each.shape for each in initial]) != shapes:
            raise ValueError(f"{name}: the initial state has shapes {found} where {shapes} are needed")
        dtype = common_dtype(*[each.dtype for each in (x, model, *initial)])
        wide = np.promote_types(dtype, np.float32)
        x = x.astype(wide, copy=False)
        finals: list[State] = []
        for layer in range(self.num_layers):
            x, outputs = ops.dropout(x, self.dropout, self.training) if layer else x, []
            for direction, suffix in enumerate(self._suffixes(layer)):
                weights = self._weights(suffix, wide)
                start = tuple(each[len(finals)].astype(wide) for each in initial)
                inputs = linear(x, weights.weight_ih, weights.bias_ih)  # for all steps in one product
                final, y = scan(partial(self._step, weights), start, inputs, reverse=bool(direction))
                finals.append(final)
                outputs.append(y)
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        x = (x.transpose(1, 0, 2) if swapped else x).astype(dtype, copy=False)
        return x, tuple(stack(each).astype(dtype, copy=False) for each in zip(*finals, strict=True))


class GRU(_Recurrent):
    """Layers of gated recurrent units. The rows of a weight are for the reset, update and new gates.

    ``x`` is ``(length, batch, input_size)``, with ``batch_first`` ``(batch, length, input_size)``, or has no batch.
    """

    _gate_count, _step = 3, staticmethod(_gru_step)

    def construct(self, x: Any, hx: Any = None) -> tuple[Tensor, Tensor]:
        """The last layer's output at each step, and the final state, ``(layers * directions, batch, hidden_size)``."""
        y, (h,) = self._run(x, None if hx is None else [hx], (self.hidden_size,))
        return y, h


class LSTM(_Recurrent):
    """Layers of long short-term memory. The rows of a weight are for the input, forget, cell and output gates.

    ``x`` is as for ``GRU``. With ``proj_size``, each step's output is projected to that width.

    >>> y, (h, c) = eager.nn.LSTM(3, 4, num_layers=2)(eager.ones((7, 5, 3), "f4"))
    >>> y.shape, h.shape
    ((7, 5, 4), (2, 5, 4))
    """

    _shown = (*_Recurrent._shown, "proj_size")
    _gate_count, _step = 4, staticmethod(_lstm_step)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.proj_size = count("LSTM", "proj_size", proj_size, 0)
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype=dtype)

    def construct(self, x: Any, hx: Any = None) -> tuple[Tensor, State]:
        """The last layer's output at each step, and the final state. That is a pair ``(h, c)``, as ``hx`` is."""
        if hx is not None and not isinstance(hx, (tuple, list)):
            raise TypeError(f"LSTM: hx must be a pair (h, c), not {type(hx).__name__}")
        return self._run(x, hx, (self.proj_size or self.hidden_size, self.hidden_size))
