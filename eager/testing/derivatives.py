"""Derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import is_complex, is_inexact
from eager._core.tensor import Tensor
from eager._core.trees import leaves, tree_map
from eager.api.creation import array
from eager.testing.closeness import assert_allclose, placed_like, precision, to_numpy
from eager.transforms.forward import jvp
from eager.transforms.reverse import vjp

Arrays = list[NDArray[Any]]
# Takes a flat list of tensors and gives one.
Flat = Callable[..., list[Any]]

# The step and the tolerance, by the bytes in one real number.
_SETTINGS = {1: (0.125, 0.3), 2: (3e-2, 1e-1), 4: (3e-3, 1e-2), 8: (1e-6, 1e-5)}


def _is_inexact(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", None)
    return isinstance(leaf, (float, complex)) or (dtype is not None and is_inexact(dtype))


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("forward", "reverse"),
    *,
    eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of ``f`` at ``args`` agree with central differences.

    Every mix of ``modes`` is checked up to ``order``, along seeded random directions, for every floating-point
    leaf of the arguments and results. ``f`` gets copies, so it may write to them. The step ``eps`` and the
    tolerances default to what the narrowest dtype allows.
    """
    __tracebackhide__ = True
    if not isinstance(args, (tuple, list)):
        raise TypeError("check_grads: args must be a tuple or a list of arguments")
    if isinstance(modes, str) or not modes or not set(modes) <= {"forward", "reverse"}:
        raise ValueError(f"check_grads: modes must be a sequence of 'forward' and 'reverse', not {modes!r}")
    if order < 1:
        raise ValueError(f"check_grads: order must be at least 1, not {order}")
    varied = [leaf for leaf in leaves(args) if _is_inexact(leaf)]
    if not varied:
        raise ValueError("check_grads: no argument is floating-point")

    def flat(*inputs: Tensor) -> list[Any]:
        supply = iter(inputs)

        def argument(leaf: Any) -> Any:
            if _is_inexact(leaf):
                return placed_like(next(supply), leaf) if isinstance(leaf, (Tensor, np.ndarray)) else next(supply)[()]
            return array(leaf) if isinstance(leaf, (Tensor, np.ndarray)) else leaf

        return [leaf for leaf in leaves(f(*tree_map(argument, args))) if _is_inexact(leaf)]

    point = [to_numpy(leaf) for leaf in varied]
    results = _run(flat, point)
    if not results:
        raise ValueError("check_grads: no result is floating-point")
    step, tolerance = _SETTINGS[precision(*(x.dtype for x in point + results)) or 8]
    if not all(np.isfinite(result).all() for result in results):
        raise AssertionError("check_grads: the function is not finite at these arguments")
    checker = _Checker(modes, eps or step, tolerance if rtol is None else rtol, atol, tolerance)
    checker.check(flat, point, order, "")


def _run(f: Flat, point: Arrays) -> Arrays:
    return [to_numpy(leaf) for leaf in f(*map(array, point))]


def _inner(first: Arrays, second: Arrays) -> float:
    return sum(np.vdot(a.astype(complex), b.astype(complex)).real for a, b in zip(first, second, strict=True))


class _Checker:
    def __init__(self, modes: Sequence[str], eps: float, rtol: float, atol: float | None, tolerance: float) -> None:
        self.modes = modes
        self.eps = eps
        self.rtol, self.atol, self.tolerance = rtol, atol, tolerance
        self.scale = 0.0  # of the values seen so far; a small function gets a small tolerance
        self.generator = np.random.default_rng(0)

    def _directions(self, like: Arrays) -> Arrays:
        def draw(x: NDArray[Any]) -> NDArray[Any]:
            real, imaginary = self.generator.uniform(-1, 1, (2, *x.shape))
            return np.array(real + 1j * imaginary if is_complex(x.dtype) else real, dtype=x.dtype)

        return [draw(x) for x in like]

    def check(self, f: Flat, point: Arrays, order: int, history: str) -> None:
        __tracebackhide__ = True
        count = len(point)
        results, tangents = _run(f, point), self._directions(point)
        ahead, behind = (
            _run(f, [np.array(x + step * t, dtype=x.dtype) for x, t in zip(point, tangents, strict=True)])
            for step in (self.eps, -self.eps)
        )
        slopes = [np.array((a - b) / (2 * self.eps)) for a, b in zip(ahead, behind, strict=True)]

        self.scale = max([self.scale, *(float(np.abs(x).max(initial=0)) for x in results + slopes)])
        atol = self.tolerance * min(self.scale, 1) if self.atol is None else self.atol

        def forward(*inputs: Tensor) -> list[Any]:
            return list(jvp(f, inputs[:count], inputs[count:])[1])

        def reverse(*inputs: Tensor) -> list[Any]:
            return list(vjp(f, *inputs[:count])[1](list(inputs[count:])))

        for mode in self.modes:
            name = f"{mode} over {history}" if history else mode
            if mode == "forward":
                derived, extended = forward, point + tangents
                values = jvp(f, [array(x) for x in point], tangents)[0]
                found: Any = _run(forward, extended)
                wanted: Any = slopes
            else:
                derived, extended = reverse, point + self._directions(results)
                values = vjp(f, *map(array, point))[0]
                found, wanted = _inner(_run(reverse, extended), tangents), _inner(extended[count:], slopes)
            assert_allclose(values, results, err_msg=f"the value changed under {name} mode")
            assert_allclose(
                found, wanted, self.rtol, atol, equal_nan=False, err_msg=f"{name} mode against finite differences"
            )
            if order > 1:
                self.check(derived, extended, order - 1, name)
