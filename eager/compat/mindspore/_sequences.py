"""The recurrent layers and attention. Those of ``eager.nn`` have MindSpore's Parameters, under other arguments."""

from typing import Any

import numpy as np

import eager
from eager import nn
from eager.compat._tables import also, by_name
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import as_dtype, function
from eager.compat.mindspore._layers import Dense
from eager.compat.mindspore._parameter import Parameter


class GRU(Cell):
    """Layers of gated recurrent units. Past its entry in ``seq_length``, a sequence's output is 0."""

    _shown = ("input_size", "hidden_size", "num_layers", "has_bias", "batch_first", "dropout", "bidirectional")
    _kind = "GRU"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        has_bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: Any = np.float32,
    ) -> None:
        self.input_size, self.hidden_size, self.num_layers, self.has_bias = (
            input_size,
            hidden_size,
            num_layers,
            has_bias,
        )
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        model = getattr(nn, self._kind)(*[getattr(self, name) for name in self._shown], dtype=as_dtype(dtype))
        names = [name for name, _ in model.parameters_and_names()]
        count = 4 if has_bias else 2
        self._weights = [names[i : i + count] for i in range(0, len(names), count)]
        for kind in zip(*self._weights, strict=True):  # MindSpore's order
            for name in kind:
                setattr(self, name, Parameter(getattr(model, name)))

    def construct(self, x: Any, hx: Any = None, seq_length: Any = None) -> Any:
        weights = [[getattr(self, name) for name in names] for names in self._weights]
        options = {"bidirectional": self.bidirectional, "dropout": self.dropout * self.training, "lengths": seq_length}
        run = function(getattr(eager.ops, self._kind.lower()))
        y, state = run(x.swapaxes(0, 1) if self.batch_first and x.ndim == 3 else x, hx, weights, **options)
        return y.swapaxes(0, 1) if self.batch_first and x.ndim == 3 else y, state


class LSTM(GRU):
    """As ``GRU``, with long short-term memory. Its state is a pair ``(h, c)``."""

    _kind = "LSTM"


class MultiheadAttention(Cell, nn.MultiheadAttention):
    """Attention in ``num_heads`` heads, between projections. A boolean mask is True where a key is hidden."""

    @also(add_bias_kv=False, add_zero_attn=False)
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        has_bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = np.float32,
    ) -> None:
        options: Any = {"kdim": kdim, "vdim": vdim, "batch_first": batch_first, "dtype": as_dtype(dtype)}
        nn.MultiheadAttention.__init__(self, embed_dim, num_heads, dropout, has_bias, **options)
        for name, each in self.parameters_and_names(expand=False):
            setattr(self, name, Parameter(each))
        self.out_proj = Dense(embed_dim, embed_dim, has_bias=has_bias, dtype=dtype)  # type: ignore[assignment]

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        names, parameters = zip(*self.parameters_and_names(expand=False), strict=True)

        def plain(parameters: Any, *args: Any, **kwargs: Any) -> Any:
            twin = nn.MultiheadAttention.__new__(nn.MultiheadAttention)
            vars(twin).update(vars(self), **dict(zip(names, parameters, strict=True)))
            return twin.construct(*args, **kwargs)

        y, weights = function(plain)(parameters, *args, **kwargs)
        return (y,) if weights is None else (y, weights)


NAMES = by_name(GRU, LSTM, MultiheadAttention)
