"""Recurrent layers, with the arguments and Parameters of PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.frames import warn
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager.api.operands import as_operand
from eager.nn.cell import Cell
from eager.nn.initializers import Uniform, initializer
from eager.ops.arguments import count, fraction
from eager.ops.recurrent import State, Weights, gru, lstm

__all__ = ["GRU", "LSTM"]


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
            shapes = Weights((rows, inputs), (rows, output), biases, biases, projection)
            for suffix in self._suffixes(layer):
                for field, shape in shapes._asdict().items():
                    if shape is not None:
                        setattr(self, field + suffix, Parameter(initializer(init, shape, dtype)))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _run(self, layers: Callable[..., Any], x: Any, hx: Any) -> Any:
        suffixes = [each for layer in range(self.num_layers) for each in self._suffixes(layer)]
        fields = Weights._fields if self.proj_size else Weights._fields[:4]
        weights = [[getattr(self, field + suffix, None) for field in fields] for suffix in suffixes]
        x, dropout = as_operand(x), self.dropout if self.training else 0.0
        swapped = self.batch_first and x.ndim == 3
        x = x.transpose(1, 0, 2) if swapped else x
        y, state = layers(x, hx, weights, bidirectional=self.bidirectional, dropout=dropout)
        return y.transpose(1, 0, 2) if swapped else y, state


class GRU(_Recurrent):
    """Layers of gated recurrent units. The rows of a weight are for the reset, update and new gates.

    ``x`` is ``(length, batch, input_size)``, with ``batch_first`` ``(batch, length, input_size)``, or has no batch.
    """

    _gate_count = 3

    def construct(self, x: Any, hx: Any = None) -> tuple[Tensor, Tensor]:
        """The last layer's output at each step, and the final state, ``(layers * directions, batch, hidden_size)``."""
        y, h = self._run(gru, x, hx)
        return y, h


class LSTM(_Recurrent):
    """Layers of long short-term memory. The rows of a weight are for the input, forget, cell and output gates.

    ``x`` is as for ``GRU``. With ``proj_size``, each step's output is projected to that width.

    >>> y, (h, c) = eager.nn.LSTM(3, 4, num_layers=2)(eager.ones((7, 5, 3), "f4"))
    >>> y.shape, h.shape
    ((7, 5, 4), (2, 5, 4))
    """

    _shown = (*_Recurrent._shown, "proj_size")
    _gate_count = 4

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
        found: tuple[Tensor, State] = self._run(lstm, x, hx)
        return found
