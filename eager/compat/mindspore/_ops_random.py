"""Random draws and dropout.

A function given a seed draws the same numbers at every call, and an operator made with one has a stream of its own.
Without a seed they draw from the global stream.
"""

from typing import Any

import numpy as np

import eager
from eager import Tensor, ops, random
from eager.compat._checks import is_float
from eager.compat.mindspore import _integers
from eager.compat.mindspore._conventions import promoted
from eager.compat.mindspore._ops_arguments import Count, Floats, Fraction, Kind, Positive, Shape, check_for, ranked
from eager.compat.mindspore._ops_table import Plain, op, row


def _stream(*seeds: int | None) -> Any:
    """The last seed that is set decides."""
    _integers.refuse_repeat()
    return random.default_rng([seed for seed in seeds if seed][-1]) if any(seeds) else random


def _draw(kind: str, shape: Any, dtype: Any, *seeds: int | None) -> Any:
    if dtype == np.float16:
        drawn = _draw(kind, shape, None, *seeds).astype(dtype)
        return eager.minimum(drawn, 1 - 2.0**-11) if kind == "random" else drawn  # rounding may have reached 1
    return getattr(_stream(*seeds), kind)(shape, np.float32 if dtype is None else dtype)


def _standard(kind: str, primitive: str, name: str) -> None:
    def seeded(shape: Shape, *, seed: Count | None = 0, seed2: Count = 0) -> Any:
        return _draw(kind, shape, None, seed, seed2)

    def sized(*size: Any, dtype: Kind | None = None, seed: Count | None = None) -> Any:
        return _draw(kind, check_for(Shape)(f"{name}: size", size[0] if len(size) == 1 else size), dtype, seed)

    def like(x: Tensor, seed: Count | None = None, *, dtype: Kind | None = None) -> Any:
        return _draw(kind, x.shape, x.dtype if dtype is None else dtype, seed)

    row(primitive, seeded)
    row(name, sized)
    row(f"{name}_like", like)


_standard("random", "UniformReal", "rand")
_standard("standard_normal", "StandardNormal standard_normal", "randn")


@op("normal")
def _normal(shape: Shape, mean: Any, stddev: Any, seed: Count | None = None) -> Any:
    noise, mean, stddev = promoted(_draw("standard_normal", shape, None, seed), mean, stddev)
    return noise * stddev + mean


@op("UniformInt")
def _uniform_int(shape: Shape, minval: int, maxval: int, *, seed: Count | None = 0, seed2: Count = 0) -> Any:
    return _stream(seed, seed2).integers(minval, maxval, shape, np.int32)


@op("uniform")
def _uniform(shape: Shape, minval: Any, maxval: Any, seed: Count | None = None, dtype: Kind = np.float32) -> Any:
    if not is_float(np.dtype(dtype)):
        return _stream(seed).integers(minval, maxval, shape, dtype)
    noise, minval, maxval = promoted(_draw("random", shape, dtype, seed), minval, maxval)
    return noise * (maxval - minval) + minval


@op("randint")
def _randint(low: int, high: int, size: Shape, seed: Count | None = None, *, dtype: Kind | None = None) -> Any:
    return _stream(seed).integers(low, high, size, np.int64 if dtype is None else dtype)


@op("randperm")
def _randperm(n: Count, seed: Count = 0, offset: Count = 0, dtype: Kind = np.int64) -> Any:
    return _stream(offset << 32 | seed).permutation(n).astype(dtype)


@op("Randperm")
def _padded_randperm(n: Count, *, max_length: Positive = 1, pad: int = -1, dtype: Kind = np.int32) -> Any:
    if n > max_length:
        raise ValueError(f"Randperm: n is {n}, which is above max_length, {max_length}")
    return eager.concat([_randperm(n), eager.full(max_length - n, pad)]).astype(dtype)


@op("RandomShuffle shuffle")
def _shuffle(x: Tensor, *, seed: Count | None = 0, seed2: Count = 0) -> Any:
    return _stream(seed, seed2).permutation(x) if x.ndim else x


@op("+bernoulli")
def _bernoulli(x: Tensor, p: Any = 0.5, seed: Count | None = None) -> Any:
    chance = p if isinstance(p, Tensor) else check_for(Fraction)("bernoulli: p", p)
    return (_draw("random", x.shape, None, seed) < chance).astype(x.dtype)


@op("+multinomial")
def _multinomial(x: Floats, num_samples: Positive, replacement: bool = True, seed: Count | None = None) -> Tensor:
    stream, weights = _stream(seed), ranked("multinomial", x, 1, 2).reshape(-1, x.shape[-1]).astype(np.float64)
    drawn = [stream.choice(len(each), num_samples, replacement, each / each.sum()) for each in weights]
    return eager.reshape(eager.stack(drawn), (*x.shape[:-1], num_samples)).astype(np.int32)


@op("Multinomial")
def _multinomial_primitive(
    x: Floats, num_samples: Positive, *, seed: Count = 0, seed2: Count = 0, dtype: Kind = np.int32
) -> Tensor:
    return _multinomial(x, num_samples, seed=seed2 or seed).astype(dtype)


def _dropped(x: Tensor, shape: tuple[int, ...], p: float, *seeds: int | None) -> tuple[Tensor, Tensor]:
    """``x`` dropped by one draw for each element of ``shape``, and where it was kept."""
    factors = ops.dropout(eager.ones(shape, x.dtype if is_float(x.dtype) else float), p, generator=_stream(*seeds))
    return (x * factors).astype(x.dtype, copy=False), eager.broadcast_to(factors != 0, x.shape)


@op("Dropout")
def _dropout(x: Floats, *, keep_prob: Fraction = 0.5, Seed0: Count = 0, Seed1: Count = 0) -> tuple[Tensor, Tensor]:
    y, kept = _dropped(x, x.shape, 1 - keep_prob, Seed0, Seed1)
    return y, kept.astype(x.dtype)


@op("dropout")
def _dropout_function(x: Floats, p: Fraction = 0.5, training: bool = True, seed: Count | None = None) -> Tensor:
    return ops.dropout(x, p, training, generator=_stream(seed))


def _by_channels(rank: int) -> tuple[Plain, Plain]:
    def primitive(x: Tensor, *, keep_prob: Fraction = 0.5) -> tuple[Tensor, Tensor]:
        lead = ranked(f"Dropout{rank}D", x, rank + 1, rank + 2).shape[:-rank]
        return _dropped(x, (*lead, *[1] * rank), 1 - keep_prob)

    def call(x: Tensor, p: Fraction = 0.5, training: bool = True) -> Tensor:
        return primitive(x, keep_prob=1 - p)[0] if training else x

    return primitive, call


row("dropout1d", _by_channels(1)[1])
for _rank in (2, 3):
    for _name, _plain in zip((f"Dropout{_rank}D", f"dropout{_rank}d"), _by_channels(_rank), strict=True):
        row(_name, _plain)
