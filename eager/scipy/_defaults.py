"""The derivatives that SciPy's optimizers get from us where the user gives none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.dispatch import in_transform
from eager._core.frames import warn
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager.capture.entry import for_derivatives
from eager.capture.state import passed_on
from eager.scipy._host import array, numbers
from eager.transforms.control.regions import is_hidden
from eager.transforms.forward import push_forward
from eager.transforms.jacobians import jacobian
from eager.transforms.taping import linearize

_FEW = 8  # directions, for which one batched pass costs more than a pass for each


class _Lost(TypeError):
    pass


def quick_jacobian(function: Callable[..., Any]) -> Callable[..., Any]:
    """``jacobian`` from vectors to vectors, for the many small ones that a solver asks for."""
    general = jacobian(function)
    last: list[Any] = [None, None]  # a point, as bytes, and its Jacobian

    def of_ndarray(x: Any, args: Any) -> Any:

        def own(x: Any) -> Any:
            return function(x, *args)

        if last[1] is None or len(last[1]) <= _FEW:
            y, pull = linearize(own, (x,))
            if len(y) <= _FEW:
                return np.array([pull(row)[0] for row in np.eye(len(y), dtype=y.dtype)])
        if len(x) <= _FEW:
            return np.array([push_forward(own, (x,), (row,))[1] for row in np.eye(len(x), dtype=x.dtype)]).T
        return general(x, *args)

    def call(x: Any, *args: Any) -> Any:
        if in_transform():
            return general(x, *args)
        if (key := x.tobytes()) != last[0]:  # SciPy asks twice at the start, after we have
            last[:] = key, np.asarray(of_ndarray(x, args))
        return np.array(last[1])

    return call


def offered(
    name: str, transform: Callable[..., Any], function: Callable[..., Any], shape: tuple[int, ...], x0: Any, args: Any
) -> Callable[..., Any] | None:
    """``transform`` of ``function(x, *args)`` in this shape, or None with a warning if that fails at ``x0``."""
    converted = for_derivatives(function)

    def followed(x: Any, *args: Any) -> Any:
        found = array(passed_on(converted)(x, *args))
        if not (isinstance(found, Tensor) and traits.is_tracked(found)):
            raise _Lost("its result does not come from its argument by operations on tensors")
        return found if found.ndim == len(shape) else found.reshape(shape)

    derivative = transform(followed)
    try:
        found = leaves(derivative(x0, *args))
        if not any(map(is_hidden, found)) and not all(np.isfinite(numbers(x)).all() for x in found):
            raise _Lost("it or its derivative is not finite at the start")
    except (TypeError, ValueError, AttributeError) as error:
        passed_on(function)(x0.copy(), *args)  # if it fails on plain numbers too, that is the error to show
        reason = str(error).partition("; ")[0].partition(". ")[0]
        warn(
            f"{name}: SciPy takes finite differences, since the function cannot be differentiated: {reason}. Write it "
            f"with eager.numpy and eager.scipy, or say how to find its Jacobian"
        )
        return None
    return derivative  # type: ignore[no-any-return]
