"""Adaptive Runge-Kutta steps as a loop on tensors, which ``jit`` compiles and every transform follows.

The coefficients are SciPy's, and without a probe so is each step. A *probe* is a direction in which the first state and
the parameters may move. The steps then keep the error of that derivative within the tolerances too, since a solution
may be at rest where its derivatives are not.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate

from eager._core.dtypes import is_complex
from eager.api.creation import array as new_tensor
from eager.api.creation import zeros
from eager.scipy._host import Array, constant
from eager.transforms.control.forms import fori_loop, while_loop
from eager.transforms.forward import jvp

Rate = Callable[..., Array]  # of the time, the state and the parameters

METHODS = ("RK23", "RK45", "DOP853")


class _Tableau(NamedTuple):
    """Stage number ``last`` is at the step's end. Any later ones serve only the interpolant."""

    weights: Any
    times: Any
    errors: Any  # the weights of one estimate or of two
    interpolant: Any  # a row for each power of the fraction of the step, from the first
    last: int
    exponent: float


@cache
def _tableau(method: str) -> _Tableau:
    kind = getattr(integrate, method)
    last, extra = kind.n_stages, getattr(kind, "A_EXTRA", np.zeros((0, kind.n_stages + 1)))
    count = last + 1 + len(extra)
    weights, errors = np.zeros((count, count)), np.zeros((1 + (method == "DOP853"), count))
    weights[:last, : kind.A.shape[1]], weights[last, :last], weights[last + 1 :] = kind.A, kind.B, extra
    errors[:, : last + 1] = [kind.E5, kind.E3] if method == "DOP853" else kind.E
    if method == "DOP853":
        # Its terms are the Hermite cubic's and then four more, times x, x (1 - x), x**2 (1 - x) and so on.
        whole, (first, end), x = weights[last], np.eye(count)[[0, last]], Polynomial([0, 1])
        terms = [whole, first - whole, 2 * whole - first - end, *kind.D]
        factors = [(x ** (k // 2 + 1) * (1 - x) ** ((k + 1) // 2)).coef[1:] for k in range(len(terms))]
        interpolant = sum(np.outer(np.pad(c, (0, 7 - len(c))), term) for c, term in zip(factors, terms, strict=True))
    else:
        interpolant = kind.P.T
    times = np.r_[kind.C, 1, getattr(kind, "C_EXTRA", [])]
    return _Tableau(weights, times, errors, interpolant, last, -1 / (kind.error_estimator_order + 1))


def _mean_square(x: Array) -> Array:
    return (abs(x) ** 2 if is_complex(x.dtype) else x * x).sum(-1) / max(x.shape[-1], 1)


def _first_step(rate: Rate, t: Array, y: Array, span: Array, scale: Array, exponent: float) -> Array:
    """Hairer, Norsett and Wanner's guess, from the solution's first two derivatives."""
    slope = rate(t, y)
    size, speed = np.sqrt(_mean_square(y / scale)), np.sqrt(_mean_square(slope / scale))
    trial = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), abs(span))
    h = trial * np.sign(span)
    most = np.maximum(speed, np.sqrt(_mean_square((rate(t + h, y + h * slope) - slope) / scale)) / trial)
    return np.minimum(100 * trial, np.where(most <= 1e-15, np.maximum(1e-6, trial * 1e-3), (0.01 / most) ** -exponent))


class Limits(NamedTuple):
    rtol: Array
    atol: Array
    max_step: Array
    first_step: Array | None


def _direction(x: Array, seed: int) -> Array:
    pattern = np.random.default_rng(seed).uniform(0.5, 1, x.shape) * (-1) ** np.arange(x.size).reshape(x.shape)
    return ((abs(x) + 0.01) * pattern).astype(x.dtype)


def solve(
    rate: Rate,
    method: str,
    probed: Sequence[int] | None,
    span: Array,
    times: Array,
    limits: Limits,
    y0: Array,
    *parameters: Array,
) -> tuple[Array, Array, Array]:
    """The states at ``times``, whether it reached the end of ``span``, and how often SciPy would have called ``rate``.

    ``probed`` are the positions of the parameters that the probe moves. States that it did not reach are NaN.
    """
    table, still = _tableau(method), list(map(constant, parameters))
    weights, fractions = new_tensor(table.weights, device="cpu"), new_tensor(table.times, device="cpu")
    start, end = span[0], span[1]
    sense = np.where(end < start, -1.0, 1.0)
    aims = np.concatenate([times * sense, [np.inf]])
    states = np.where((times == start)[:, None], y0, 0)
    moves = [_direction(still[k], k + 1) for k in probed or ()]

    def stages(t: Array, h: Array, y: Array, given: Sequence[Array]) -> Array:
        def stage(s: Any, slopes: Array) -> Array:
            slopes[s] = rate(t + fractions[s] * h, y + h * (weights[s] @ slopes), *given)
            return slopes

        return fori_loop(0, len(weights), stage, zeros((len(weights), y.size), y.dtype, device="cpu"))

    def trial(h: Array, y: Array, slopes: Array) -> tuple[Array, Array]:
        """The state after a step, and its error as a multiple of what is allowed."""
        reached = y + h * (weights[table.last] @ slopes)
        scale = limits.atol + np.maximum(abs(y), abs(reached)) * limits.rtol
        fine, *coarse = _mean_square((table.errors @ slopes) / scale)
        error = np.where(fine == 0, 0, fine / np.sqrt(fine + 0.01 * coarse[0])) if coarse else np.sqrt(fine)
        return reached, abs(h) * error

    def step(carry: Any) -> Any:
        t, y, probe, length, was_rejected, done, calls, _ = carry
        least = 10 * abs(np.nextafter(t, sense * np.inf) - t)
        length = np.where(was_rejected, length, np.maximum(np.minimum(length, limits.max_step), least))
        later = np.where(sense * (t + sense * length - end) > 0, end, t + sense * length)
        h = later - t
        if probed is None:
            slopes = stages(t, h, y, still)
            reached, error = trial(h, y, slopes)
        else:

            def moved(y: Array, *chosen: Array) -> Array:
                given = dict(zip(probed, chosen, strict=True))
                return stages(t, h, y, [given.get(k, x) for k, x in enumerate(still)])

            slopes, changes = map(constant, jvp(moved, (constant(y), *[still[k] for k in probed]), (probe, *moves)))
            ahead, its_error = trial(h, probe, np.where(np.isfinite(changes), changes, 0))
            error = np.maximum(trial(h, constant(y), slopes)[1], np.where(np.isfinite(its_error), its_error, 0))
        is_possible = length >= least
        accepted = is_possible & (error < 1)
        if probed is not None:
            probe = np.where(accepted, ahead, probe)
            slopes = stages(t, taken := np.where(accepted, h, 0), y, parameters)
            reached = y + taken * (weights[table.last] @ slopes)

        def record(i: Any) -> Any:
            powers = ((times[i] - t) / h) ** np.arange(1, len(table.interpolant) + 1)
            states[i] = y + h * ((powers @ table.interpolant) @ slopes)
            return i + 1

        recorded = while_loop(lambda i: accepted & (aims[i] <= sense * later), record, done)
        calls = calls + table.last + (len(weights) - table.last - 1) * (recorded > done)
        most = np.where(accepted & ~was_rejected, 10.0, 1.0)
        length = abs(h) * np.minimum(most, np.fmax(0.2, 0.9 * error**table.exponent))
        t, y = np.where(accepted, later, t), np.where(accepted, reached, y)
        return t, y, probe, length, ~accepted, recorded, calls, is_possible & (t != end)

    first = limits.first_step
    if first is None:
        scale = limits.atol + abs(constant(y0)) * limits.rtol
        first = _first_step(
            lambda t, y: constant(rate(t, y, *still)), start, constant(y0), end - start, scale, table.exponent
        )
    probe = None if probed is None else _direction(constant(y0), 0)
    counts = np.int64(0), np.int64(1 + (limits.first_step is None))
    t, *_, done, calls, _ = while_loop(
        lambda carry: carry[-1], step, (start, y0, probe, first, np.False_, *counts, start != end)
    )
    is_known = (np.arange(len(times)) < done) | (times == start)
    return np.where(is_known[:, None], states, np.nan), t == end, calls
