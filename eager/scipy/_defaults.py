"""The derivatives that SciPy's optimizers get from us where the user gives none.

Their functions were written for ndarrays, and a program that SciPy solves must still be solved. So where ours is in
doubt, or does not exist, finite differences decide.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.dispatch import exit_count, in_transform
from eager._core.frames import warn
from eager._core.tensor import Tensor
from eager.scipy._host import Array, array, numbers
from eager.transforms.calling.entry import for_derivatives
from eager.transforms.calling.state import passed_on
from eager.transforms.control.regions import is_hidden
from eager.transforms.forward import push_forward
from eager.transforms.jacobians import jacobian
from eager.transforms.reverse import value_and_grad
from eager.transforms.taping import linearize

_FEW = 8  # directions, for which one batched pass costs more than a pass for each
_STEP = np.finfo(float).eps ** 0.5
# What a function raises that cannot take tensors, and what a solver inside it does that has no derivative.
_OPAQUE, _UNDEFINED = (TypeError, ValueError, AttributeError), (RuntimeError, np.linalg.LinAlgError)


class Offer:
    """Called as ``function(x, *args)`` is, it gives the Jacobian, or of a ``scalar`` its value and gradient."""

    def __init__(self, function: Callable[..., Any], scalar: bool, upper: Any) -> None:
        self.function, self.converted, self.scalar, self.upper = function, for_derivatives(function), scalar, upper
        self.general = (value_and_grad if scalar else jacobian)(self.followed)
        self.is_tall = False
        self.last: tuple[Any, Any] = (None, None)  # SciPy asks twice at the start, after we have

    def followed(self, x: Any, *args: Any) -> Array:
        found = array(passed_on(self.converted)(x, *args))
        if not traits.is_tracked(found):
            raise TypeError("its result does not come from its argument by operations on tensors")
        return found if found.ndim == 1 - self.scalar else found.reshape(() if self.scalar else -1)

    def _exact(self, x: Any, args: Sequence[Any]) -> Any:
        if self.scalar or in_transform():
            return self.general(x, *args)

        def own(x: Array) -> Array:
            return self.followed(x, *args)

        if not self.is_tall:
            y, pull = linearize(own, (x,))
            if len(y) <= _FEW:
                return np.array([pull(row)[0] for row in np.eye(len(y), dtype=y.dtype)])
            self.is_tall = True
        if len(x) <= _FEW:
            return np.array([push_forward(own, (x,), (row,))[1] for row in np.eye(len(x), dtype=x.dtype)]).T
        return self.general(x, *args)

    def _value(self, x: Any, args: Sequence[Any]) -> Any:
        found = numbers(passed_on(self.function)(array(x) if in_transform() else x, *args))
        return np.array(found, float).reshape(() if self.scalar else -1)

    def _differences(self, x: Any, args: Sequence[Any], columns: Any, step: float = _STEP) -> tuple[Any, Any]:
        """The value, and forward differences for these columns, as SciPy would take them."""
        x, found = np.array(numbers(x), float), []
        value, steps = self._value(x.copy(), args), step * np.maximum(abs(x), 1)
        steps = steps if self.upper is None else np.where(x + steps > numbers(self.upper), -steps, steps)
        for k in columns:
            moved = x.copy()
            moved[k] += steps[k]
            with np.errstate(all="ignore"):
                found.append((self._value(moved, args) - value) / steps[k])
        return value[()], np.array(found).T

    def _joined(self, value: Any, slopes: Any) -> Any:
        return (value, slopes) if self.scalar else slopes

    def begin(self, x: Any, args: Sequence[Any]) -> None:
        """It raises if the function is one that we cannot follow."""
        exits = exit_count()
        try:
            found = self._exact(x, args)
        except _UNDEFINED:
            return
        value, slopes = found if self.scalar else (None, found)
        if is_hidden(slopes) or is_hidden(value) or not np.isfinite(slopes := np.array(numbers(slopes))).all():
            return
        if exit_count() != exits:
            value, rough = self._differences(x, args, range(len(x)))
            if (
                abs(rough - slopes) > 1e-3 * abs(rough) + 1e-5 * (abs(np.asarray(value)[..., None]) + abs(rough).max())
            ).any():
                raise TypeError("it takes numbers out of its argument, as item() does, and computes with those")
        # At a kink, such as that of abs(x) at 0, a slope of 0 would keep a solver where it starts.
        if (flat := np.flatnonzero(~slopes.reshape(-1, len(x)).any(0))).size:
            near, far = (self._differences(x, args, flat, step)[1] for step in (_STEP, 64 * _STEP))
            slopes[..., flat] = np.where(abs(far - near) < abs(near) / 2, near, 0)
        self.last = np.asarray(numbers(x)).tobytes(), self._joined(numbers(value), slopes)

    def __call__(self, x: Any, *args: Any) -> Any:
        if isinstance(x, Tensor) and is_hidden(x):
            return self.general(x, *args)
        if np.asarray(numbers(x)).tobytes() == self.last[0]:
            return (self.last[1][0], self.last[1][1].copy()) if self.scalar else self.last[1].copy()
        try:
            found = self._exact(x, args)
            if is_hidden(slopes := found[1] if self.scalar else found) or np.isfinite(slopes).all():
                return found
        except _OPAQUE + _UNDEFINED:  # such as a constant penalty; a true error comes again
            pass
        return self._joined(*self._differences(x, args, range(len(x))))


def offered(
    name: str, function: Callable[..., Any], x0: Any, args: Any, upper: Any = None, scalar: bool = False
) -> Any:
    """The Offer for a function, or None with a warning if we cannot follow that."""
    offer = Offer(function, scalar, upper)
    try:
        offer.begin(x0, args)
    except _OPAQUE as error:
        passed_on(function)(x0.copy(), *args)  # if it fails on plain numbers too, that is the error to show
        reason = str(error).partition("; ")[0].partition(". ")[0]
        warn(
            f"{name}: SciPy takes finite differences, since the function cannot be differentiated: {reason}. Write it "
            f"with eager.numpy and eager.scipy, or say how to find its Jacobian"
        )
        return None
    return offer
