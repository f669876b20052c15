"""The derivatives of what a solver has found, by the implicit function theorem.

At a root, a Newton step changes nothing, but its derivative is the root's. Each further step with the same Jacobian
makes one more order of derivatives exact. So a solver's rule takes as many steps as there are derivatives running. The
steps call the user's function as any other code does, which is how they reach whatever it closes over.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import Primitive, exit_count, is_grad_enabled, thread_state
from eager._core.dtypes import is_complex, is_inexact
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager._kernels.assign import zeros_like
from eager.primitives.elementwise import logical_and, not_equal
from eager.primitives.guards import Refusal, refuse
from eager.primitives.helpers import Identity, scale, select
from eager.scipy._host import Array, computed, constant
from eager.transforms.boundary import keep_python_under_jit
from eager.transforms.control.regions import in_region, is_hidden
from eager.transforms.forward import jvp
from eager.transforms.jacobians import jacobian

Function = Callable[[Array], Array]

MOST_UNKNOWNS = 8192  # of a system whose Jacobian is dense
_SINGULAR = "the system is singular at the solution, or that is too inexact, so the result has no derivative"


class _Later(threading.local):
    orders = 0


_later = _Later()


@contextmanager
def differentiated_later(orders: int) -> Iterator[None]:
    """Around the recording of a callback, of which a rule takes so many derivatives of its own."""
    _later.orders += orders
    try:
        yield
    finally:
        _later.orders -= orders


def order(*arrays: Any) -> int:
    """How many derivatives may be taken of what is computed now, from these among others."""
    keep_python_under_jit()  # a recording does not know of the transforms that it will meet
    state, found = thread_state(), 0
    for each in arrays:  # another thread's transform may follow one
        value: Any = operand(each)
        own = 0
        while value.level > 1:
            own, value = own + value.trace.differentiates, value.inner
        found = max(found, own)
    return max(found, max(state.depth - len(state.maps), 0) + is_grad_enabled()) + _later.orders


def may_vary(*arrays: Any) -> bool:
    """Whether a derivative may follow one of these. A recorded body cannot tell which it follows."""
    tensors = [x for x in arrays if isinstance(x, Tensor) and is_inexact(x.dtype)]
    return bool(order(*tensors)) and any(traits.is_tracked(x) or (in_region() and is_hidden(x)) for x in tensors)


class _Change(Primitive):
    """Zeros, with the derivatives of its operand."""

    def infer(self, operands: list[Value], params: Any) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def axes(self, operands: list[Value], params: Any) -> tuple[tuple[str, ...], str]:
        return ("",), ""

    def kernel(self, operands: list[Value], params: Any) -> Value:
        return zeros_like(operands[0])

    def jvp(self, operands: list[Value], result: Value, tangents: list[Value], params: Any) -> Value:
        return tangents[0]

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: Any) -> list[Value]:
        return [cotangent]


class _Tripwire(_Change):
    """Zeros whose derivatives are zeros up to an order, and raise beyond it."""

    def jvp(self, operands: list[Value], result: Any, tangents: list[Value], params: tuple[str, int]) -> Value:
        name, left = params
        if not left:
            raise NotImplementedError(f"{name}: its result was not prepared for a derivative of so high an order")
        return scale(tangents[0], self(operands[0], params=(name, left - 1)))

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: Any) -> list[Value]:
        return [self.jvp(operands, result, [cotangent], params)]


class _Guard(Identity):
    """Its first operand. Where its second is set, a derivative raises; in reverse mode, unless nothing uses it."""

    def infer(self, operands: list[Value], refusal: Refusal) -> Value:
        return spec(np.broadcast_shapes(*[x.shape for x in operands]), operands[0].dtype)

    def axes(self, operands: list[Value], refusal: Refusal) -> tuple[tuple[str, ...], str]:
        return ("", ""), ""

    def kernel(self, operands: list[Value], refusal: Refusal) -> Value:
        return select.primitive.compute(operands[1], operands[0], operands[0])

    def jvp(self, operands: list[Value], result: Value, tangents: list[Value], refusal: Refusal) -> Value:
        return select(refuse(operands[1], params=refusal), 0, tangents[0])

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, refusal: Refusal) -> list[Any]:
        used = refuse(logical_and(operands[1], not_equal(cotangent, 0)), params=refusal)
        return [self(select(used, 0, cotangent), operands[1], params=refusal), None]


class _Unknown(_Guard):
    """Forward mode cannot tell whether anything will use it, and gives NaN."""

    def jvp(self, operands: list[Value], result: Value, tangents: list[Value], refusal: Refusal) -> Value:
        return select(operands[1], np.nan, tangents[0])


_change, _tripwire, _guard, _unknown = _Change("change"), _Tripwire("change"), _Guard("guard"), _Unknown("guard")


def change_of(x: Any) -> Array:
    """Zeros that have the derivatives of ``x``, even where it is not finite."""
    return hold(_change(operand(x)))


def following(value: Any, model: Array) -> Array:
    """The numbers of ``value`` with the derivatives of ``model``."""
    found = constant(value)
    return found + change_of(model if is_complex(found.dtype) else model.real).astype(found.dtype, copy=False)


def refusing(x: Array, where: Any, error: type[Exception], message: str) -> Array:
    """``x``, whose derivative raises ``where`` a flag is set."""
    if not isinstance(where, Tensor) and not np.any(where):
        return x
    return hold(_guard(operand(x), operand(np.not_equal(where, 0)), params=(error, message)), not x.ndim)


def unless_failed(name: str, x: Array, failed: Any) -> Array:
    return refusing(x, failed, RuntimeError, f"{name} did not converge, so its result has no derivative")


def unless_singular(name: str, x: Array, singular: Any) -> Array:
    return refusing(x, singular, np.linalg.LinAlgError, f"{name}: {_SINGULAR}")


def without_derivative(what: str, value: Any, cause: Array) -> Array:
    """``value``, which depends on ``cause`` in a way for which there is no rule."""
    nothing = change_of(cause.real.sum()) + np.zeros(np.shape(value))
    return following(value, hold(_unknown(operand(nothing), True, params=(TypeError, f"{what} has no derivative"))))


def exact_to(name: str, x: Array, count: int) -> Array:
    """``x``, of which only so many derivatives are right."""
    return x + hold(_tripwire(operand(x), params=(name, count)))


def newton_steps(x: Array, residual: Function, inverse: Function, count: int) -> list[Array]:
    """``x`` with its derivatives exact to the orders from 0 to ``count``. ``inverse`` applies that of the Jacobian."""
    found = [x]
    for _ in range(count):
        found.append(found[-1] - inverse(change_of(residual(found[-1]))))
    return found


def implicit(name: str, x: Array, residual: Function, inverse: Function, *causes: Any) -> Array:
    """The root ``x`` with its derivatives, if they may follow one of the ``causes``."""
    if not may_vary(*causes):
        return x
    count = order(*causes)
    return exact_to(name, newton_steps(x, residual, inverse, count)[-1], count)


def _inverse(matrix: Any) -> tuple[Any, bool]:
    """The inverse and whether the matrix is singular, whatever units its rows and columns have."""
    rows = abs(matrix).max(1, keepdims=True, initial=0)
    columns = abs(matrix / rows).max(0, initial=0)
    if np.isfinite(scaled := matrix / rows / columns).all():
        try:
            inverse = np.linalg.inv(scaled)
        except np.linalg.LinAlgError:
            inverse = scaled * np.inf
        if np.linalg.norm(scaled, 1) * np.linalg.norm(inverse, 1) * np.finfo(matrix.dtype).eps < 0.01:
            return inverse / columns[:, None] / rows.T, False
    return np.eye(len(matrix)), True


def _slopes(residual: Function, x: Array, elementwise: bool) -> Array:
    return constant(jvp(residual, (x,), (np.ones_like(x),))[1] if elementwise else jacobian(residual)(x))


def _check_slopes(name: str, residual: Function, x: Array, predict: Function) -> None:
    """A function that was written for floats may take the numbers out of its argument, and lose their derivatives."""
    change = 1e-6 * (abs(x) + 1e-3) * np.random.default_rng(0).uniform(0.5, 1, x.shape)
    found = constant(residual(x + change) - residual(x - change)) / 2
    if (abs(predict(change) - found) > 1e-3 * abs(found).max()).any():
        raise TypeError(f"{name}: its function computes with numbers that it takes out of its argument, as by item()")


def at_root(name: str, residual: Function, x: Array, failed: Any, elementwise: bool = False) -> tuple[list[Array], Any]:
    """``newton_steps`` for a root that a solver has found, and whether it is singular.

    It is a vector, or an array of separate roots.
    """
    if not may_vary(remainder := residual(x)):
        return [x], np.False_
    if not elementwise and x.size > MOST_UNKNOWNS:
        raise ValueError(f"{name}: a derivative takes a dense Jacobian, and so at most {MOST_UNKNOWNS} unknowns")
    apply, size = (np.multiply, abs) if elementwise else (np.matmul, np.linalg.norm)

    def inverted(slopes: Array) -> Any:
        if not elementwise:
            return computed(_inverse, [slopes], (slopes.shape, slopes.dtype), ((), bool))
        singular = (slopes == 0) | ~np.isfinite(slopes)
        return 1 / np.where(singular, 1, slopes), singular

    # One true Newton step squares the solver's error. Near a singular root it also changes the Jacobian by a fair
    # part, and where the function only jumps across zero, the next step is no shorter.
    exits, first = exit_count(), _slopes(residual, x, elementwise)
    if exit_count() != exits and not is_hidden(first):
        _check_slopes(name, residual, x, lambda change: apply(first, change))
    inverse, singular = inverted(first)
    step = np.where(singular | failed, 0, apply(inverse, constant(remainder))).astype(x.dtype)
    inverse, still = inverted(_slopes(residual, x - step, elementwise))
    drift = apply(inverse, first) - (1 if elementwise else np.eye(x.size))
    longest = np.maximum(size(step) / 2, np.finfo(x.dtype).eps ** (1 / 3) * size(x) + 1e-9)
    is_steady = abs(drift * drift if elementwise else (drift * drift.T).sum()) < 0.01
    singular = singular | still | ~is_steady | ~(size(apply(inverse, constant(residual(x - step)))) <= longest)

    def guarded(change: Array) -> Array:
        return unless_failed(name, unless_singular(name, apply(inverse, change), singular & ~failed), failed)

    return newton_steps(np.where(singular, x, x - step), residual, guarded, order(remainder)), singular


def with_root(name: str, x: Array, steps: list[Array]) -> Array:
    """The solver's own numbers, with the derivatives that ``at_root`` has found."""
    return x if len(steps) == 1 else exact_to(name, following(x, steps[-1]), len(steps) - 1)
