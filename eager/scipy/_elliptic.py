"""Elliptic integrals. Their derivatives are integrals of Carlson's form, and none subtracts nearly equal numbers."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from eager.primitives.hosted import Elementwise
from eager.scipy._host import Array

Slope = Callable[..., Array]

_STEP = 0.4  # of the trapezoidal rule in log(t), whose error is about exp(-2 pi**2 / step)


def _integral(powers: tuple[float, ...], *shifts: Any) -> Any:
    """From 0 to infinity, of the product of ``(t + shift)**-power``."""
    stacked = np.stack(np.broadcast_arrays(*shifts))
    sizes = np.where(np.isfinite(stacked) & (stacked > 0), stacked, np.nan)
    low, high = np.log(np.fmin.reduce(sizes)) - 80, np.log(np.fmax.reduce(sizes)) + 40 / (sum(powers) - 1)
    logarithms, total = np.log(stacked), np.zeros(stacked.shape[1:])
    for k in range(int(np.fmax.reduce(high - low, None, initial=0) / _STEP) + 1):
        s = low + k * _STEP
        total += np.exp(s - np.tensordot(powers, np.logaddexp(s, logarithms), 1))
    return np.where(np.tensordot(powers, stacked == 0, 1) >= 1, np.inf, total * _STEP)


def by_shifts(factor: float, *powers: float) -> list[Slope]:
    """The slopes of ``factor`` times that integral."""

    def slope(k: int, y: Array, *shifts: Array) -> Array:
        return -factor * powers[k] * _carlson(*[each + (i == k) for i, each in enumerate(powers)])(*shifts)

    return [partial(slope, k) for k in range(len(powers))]


@cache
def _carlson(*powers: float) -> Callable[..., Array]:
    return Elementwise("carlson", partial(_integral, powers), *by_shifts(1, *powers)).of


def _amplitude_integral(p: int, q: float, phi: Any, rest: Any) -> Any:
    turns = np.round(phi / np.pi)
    sine, cosine = np.sin(phi - turns * np.pi), np.cos(phi - turns * np.pi) ** 2
    powers = (0.5, q, p - q + 1)
    whole = np.where(turns == 0, 0, turns * _integral(powers, 0, rest, 1)) if turns.any() else 0
    return whole + sine ** (2 * p + 1) * _integral(powers, cosine, cosine + rest * sine**2, 1) / 2


def legendre_slopes(p: int, q: float) -> tuple[Slope, Slope]:
    """Of the integral of ``sin**(2 p) * (1 - m sin**2)**-q`` up to ``phi``: by that, and by ``rest = 1 - m``."""
    return (
        lambda y, phi, rest: np.sin(phi) ** (2 * p) * (np.cos(phi) ** 2 + rest * np.sin(phi) ** 2) ** -q,
        lambda y, phi, rest: -q * _legendre(p + 1, q + 1)(phi, rest),
    )


@cache
def _legendre(p: int, q: float) -> Callable[..., Array]:
    return Elementwise("legendre", partial(_amplitude_integral, p, q), *legendre_slopes(p, q)).of


def complete_slope(q: float, rest: Array) -> Array:
    """By ``rest``, for ``p = 0`` and ``phi = pi / 2``."""
    return -q / 2 * _carlson(0.5, q + 1, 1 - q)(0.0, rest, 1.0)
