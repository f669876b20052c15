"""The recurrent layers and attention, with Paddle's parameters."""

from typing import Any

import eager
from eager import ops
from eager.compat._checks import choice, integer, is_exact
from eager.compat._tables import ANY, also, by_name, only
from eager.compat.paddle._calls import operation
from eager.compat.paddle._layer import Layer
from eager.compat.paddle._layers import Linear
from eager.compat.paddle._parameters import Uniform

_FIELDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class GRU(Layer):
    """Layers of gated recurrent units. Past its entry in ``sequence_length``, a sequence's output is 0."""

    _kind, _gates = "gru", 3

    @also(proj_size=0, name=ANY)
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size = integer("input_size", input_size, 1), integer("hidden_size", hidden_size, 1)
        self.num_layers, self.time_major, self.dropout = integer("num_layers", num_layers, 1), time_major, dropout
        is_one_way = choice(("forward", "bidirect", "bidirectional"), "direction", direction) == "forward"
        self.num_directions, self._suffixes = 2 - is_one_way, list[str]()
        attrs, rows = (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr), self._gates * hidden_size
        only(type(self).__name__, attr=(False in attrs, False))
        for i in range(num_layers):
            # As in Paddle, each parameter is both this layer's and a cell's, and a state_dict has it twice.
            level = self.add_sublayer(str(i), Layer("rnn" if is_one_way else "bi_rnn"))
            for key, suffix in {"cell": ""}.items() if is_one_way else {"cell_fw": "", "cell_bw": "_reverse"}.items():
                cell, width = level.add_sublayer(key, Layer(f"{self._kind}_cell")), self.num_directions * hidden_size
                shapes = [rows, width if i else input_size], [rows, hidden_size], [rows], [rows]
                start = Uniform(-(hidden_size**-0.5), hidden_size**-0.5)
                for field, shape, attr in zip(_FIELDS, shapes, attrs, strict=True):
                    made = cell.add_parameter(field, cell.create_parameter(shape, attr, None, len(shape) == 1, start))
                    self.add_parameter(f"{field}_l{i}{suffix}", made)
                self._suffixes.append(f"_l{i}{suffix}")

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        weights = [[getattr(self, field + suffix) for field in _FIELDS] for suffix in self._suffixes]
        options = {
            "bidirectional": self.num_directions > 1,
            "dropout": self.dropout * self.training,
            "lengths": sequence_length,
        }
        y, state = _RECURRENT[self._kind](
            inputs if self.time_major else inputs.swapaxes(0, 1), initial_states, weights, **options
        )
        return y if self.time_major else y.swapaxes(0, 1), state


class LSTM(GRU):
    """As ``GRU``, with long short-term memory. Its state is a pair ``(h, c)``."""

    _kind, _gates = "lstm", 4


def _attend(query: Any, key: Any, value: Any, heads: int, mask: Any, dropout: float, need_weights: bool) -> Any:
    # Paddle hides a key by lowering its score, so a query that may see none attends to them all.
    masks = [] if mask is None else [((mask != 0).astype("float32") - 1) * 1e9 if is_exact(mask.dtype) else mask]
    return ops.multi_head_attention(query, key, value, heads, masks, dropout, need_weights=need_weights)


_RECURRENT = {name: operation(name, getattr(eager.ops, name)) for name in ("gru", "lstm")}
_attention = operation("MultiHeadAttention", _attend)


class MultiHeadAttention(Layer):
    """Attention over ``(batch, length, width)``. A mask is True or 1 where a key is seen, or is added to the scores."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if integer("embed_dim", embed_dim, 1) % integer("num_heads", num_heads, 1):
            raise ValueError(f"MultiHeadAttention: {num_heads} heads do not divide an embed_dim of {embed_dim}")
        self.embed_dim, self.num_heads, self.dropout, self.need_weights = embed_dim, num_heads, dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width or embed_dim, embed_dim, weight_attr, bias_attr) for width in (None, kdim, vdim, None)
        )

    def forward(self, query: Any, key: Any = None, value: Any = None, attn_mask: Any = None, cache: Any = None) -> Any:
        only("MultiHeadAttention", cache=(cache, None))
        key, value = (query if each is None else each for each in (key, value))
        options = (self.num_heads, attn_mask, self.dropout * self.training, self.need_weights)
        y, weights = _attention(self.q_proj(query), self.k_proj(key), self.v_proj(value), *options)
        return (self.out_proj(y), weights) if self.need_weights else self.out_proj(y)


NAMES = by_name(GRU, LSTM, MultiHeadAttention)
