"""``scipy.integrate``: initial value problems."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, optimize

from eager._core.dtypes import is_complex
from eager._core.tensor import Tensor
from eager.api.coercion import checked
from eager.numpy._registry import Unsupported
from eager.scipy import _runge_kutta, _sensitivities
from eager.scipy._callbacks import Callback, run_solver
from eager.scipy._host import Array, array, constant, doubles, numbers
from eager.scipy._implicit import (
    change_of,
    exact_to,
    following,
    may_vary,
    newton_steps,
    order,
    refusing,
    unless_failed,
    unless_singular,
)
from eager.scipy._namespace import rule
from eager.scipy._roots import optional
from eager.scipy._runge_kutta import METHODS, Limits
from eager.transforms.calling.state import is_recording, passed_on
from eager.transforms.control.regions import is_hidden
from eager.transforms.forward import jvp
from eager.transforms.vectorizing import vmap

_TIME, _FLAG, _COUNT = np.float64(0), ((), bool), ((), np.int64)
_LIMITS = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf, "first_step": None}
_EXACT_SHIFTS = 4  # the order of Runge and Kutta's classical step


class _Equation:
    """``y' = rate(t, y)`` from ``y0`` at the time ``start``, and the derivatives of its solution."""

    def __init__(self, name: str, rate: Callback, start: Array, y0: Array, method: Any, limits: Limits) -> None:
        self.name, self.rate, self.method, self.limits = name, rate, method, limits
        self.start, self.y0 = start.copy()[()], y0.copy()  # an interpolant needs them later
        self.corners: Any = np.zeros(0)  # times that no step may cross

    def _explicit(self, probed: Any, end: Array, times: Array, y0: Array) -> tuple[Array, Array, Array]:
        pure, parameters = self.rate.closed()
        solve = pure.compiled((self.method, probed), lambda: partial(_runge_kutta.solve, pure, self.method, probed))
        return solve(constant(np.stack([self.start, end])), constant(times), self.limits, y0, *parameters)

    def values(self, end: Array, times: Array) -> tuple[Array, Array, Array]:
        """As ``_runge_kutta.solve``, with no derivative."""
        return tuple(map(constant, self._explicit(None, end, times, constant(self.y0))))

    def varies(self) -> bool:
        return self.rate.closes_over_tracked or may_vary(self.start, self.y0, *self.rate.closed()[1])

    def shifted(self, t: Array, y: Array, change: Array) -> Array:
        """The state a moment later, where that moment is zero but has derivatives."""
        pure, parameters = self.rate.closed()
        slopes = [pure(t, y, *parameters)]
        if order(change) == 1:
            return y + change_of(change * slopes[0])
        for fraction in (0.5, 0.5, 1):
            slopes.append(pure(t + fraction * change, y + change_of(fraction * change * slopes[-1]), *parameters))
        found = y + change_of(change / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]))
        return exact_to(self.name, found, _EXACT_SHIFTS)

    def followed(self, times: Array, values: Array, failed: Any) -> Array:
        """The ``values`` at times in the order of the solution, with their derivatives."""
        found, still = values, constant(times)
        if self.varies() and len(times):
            has_changed = self.rate.has_changed()
            y0 = self.shifted(self.start, self.y0, -change_of(self.start)) if may_vary(self.start) else self.y0
            moments = np.where(failed, constant(self.start), still)
            found = following(values, self._change(moments, y0, np.where(failed, constant(y0), values)))
            found = self.rate.minding_jumps(self.name, found)
            message = f"{self.name}: its function gives other results than it did at first, so it has no derivative"
            found = refusing(found, has_changed, RuntimeError, message)
        if may_vary(times) and len(times):
            if self.rate.recorded is None:
                found = np.stack(list(map(self.shifted, still, found, change_of(times))))
            else:
                found = vmap(self.shifted)(still, found, change_of(times))
        return unless_failed(self.name, found, failed)

    def _change(self, times: Array, y0: Array, values: Array) -> Array:
        if self.method in METHODS:
            probed = tuple(k for k, x in enumerate(self.rate.closed()[1]) if may_vary(x))
            states, reached, _ = self._explicit(probed, times[-1], times, y0)
            strayed = _sensitivities.has_strayed(states, values, self.limits.atol)
            states = refusing(states, strayed, RuntimeError, f"{self.name}: {_sensitivities.STRAYED}")
            return unless_failed(self.name, states, ~reached)
        pure, parameters = self.rate.wholly_closed(self.name)
        if any(is_complex(x.dtype) for x in (y0, *parameters) if x is y0 or may_vary(x)):
            raise TypeError(
                f"{self.name}: a complex equation has derivatives only with an explicit method, such as RK45"
            )
        rtol, atol, max_step = (numbers(x) for x in self.limits[:3])
        # LSODA finds these, and at loose tolerances it is less exact than Radau.
        share = min(1, 1e-7 / np.min(rtol))
        options = (max(np.min(rtol) * share, 1e-13), atol * share, max_step if max_step < np.inf else 0.0, self.corners)
        moments = np.concatenate([self.start[None], times])
        shape = (len(times), y0.size)
        return _sensitivities.change(
            _sensitivities.Flow, self.name, pure, shape, options, moments, values, y0, *parameters
        )

    def at_event(self, event: Callback, t: Array, y: Array) -> tuple[Array, Array]:
        """The time and the state of an event, from those at the fixed time ``t``."""

        def height(t: Any, y: Array) -> Array:
            return array(event(t, y)).reshape(())

        if not may_vary(first := height(t, y)):
            return t, y
        pure, parameters = self.rate.closed()
        speed = constant(jvp(height, (t, constant(y)), (1.0, constant(pure(t, y, *parameters))))[1])
        grazes = np.isfinite(t) & ~(abs(speed) > 0)

        def inverse(x: Array) -> Array:
            return unless_singular(self.name, x / np.where(abs(speed) > 0, speed, 1), grazes)

        def residual(change: Array) -> Array:
            return height(t + change, self.shifted(t, y, change))

        change = exact_to(self.name, newton_steps(array(0.0), residual, inverse, order(first))[-1], order(first))
        return t + change, self.shifted(t, y, change)


class _Ends:
    """``t`` or ``y`` of a solution whose number of steps is hidden. Only its first and last columns are known."""

    def __init__(self, ends: Array) -> None:
        self._ends = ends

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) < self._ends.ndim and parts[0] is not ...:
            return _Ends(self._ends[key])
        return self._ends[key] if type(parts[-1]) is int and parts[-1] in (0, -1) else self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError(
            "solve_ivp: under vmap or jit the number of steps is hidden, so of the solution there are only the ends, "
            "as in sol.y[:, -1]; pass t_eval for more"
        )

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name[0] == "_" else self._refuse()

    __array__ = __len__ = __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __neg__ = _refuse


class _Interpolant:
    """``sol.sol``, with derivatives."""

    def __init__(self, equation: _Equation, theirs: Any) -> None:
        self._equation, self._theirs = equation, theirs

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_theirs"), name)

    def __call__(self, t: Any) -> Array:
        if not (may_vary(t) or self._equation.varies()):
            return array(self._theirs(numbers(t)))
        times = doubles(t).reshape(-1)
        known = numbers(times)
        if ((known < self.t_min) | (known > self.t_max)).any():
            raise ValueError("solve_ivp: the solution has derivatives only between the times that it was solved for")
        ranks = np.argsort(abs(known - self.ts[0]))
        found = self._equation.followed(times[ranks], array(self._theirs(known[ranks]).T), np.False_)
        return found[np.argsort(ranks)].T if np.ndim(t) else found[0]


def _rate_of(function: Any, args: Any, y0: Array, call: Callable[..., Any]) -> Callback:
    def rate(t: Any, y: Any, *args: Any) -> Array:
        found = array(call(passed_on(function), t, y, args))
        if is_complex(found.dtype) and not is_complex(y0.dtype):
            raise TypeError("the derivative of a real state is complex; make y0 complex")
        return np.broadcast_to(found.reshape(-1), y0.shape).astype(y0.dtype)

    return Callback(rate, args, _TIME, constant(y0))


def _limits(rtol: Any, atol: Any, max_step: Any, first_step: Any) -> Limits:
    return Limits(*[x if x is None else constant(doubles(x)) for x in (rtol, atol, max_step, first_step)])


def _is_usual(span: Any, times: Any, limits: dict[str, Any]) -> bool:
    """Whether SciPy would have nothing to say of these options."""
    if (
        limits.keys() - _LIMITS.keys()
        or any(isinstance(x, Tensor) for x in limits.values())
        or limits["first_step"] == 0
    ):
        return False
    is_valid = np.min(limits["rtol"]) > 1e-13 and np.min(limits["atol"]) >= 0 and limits["max_step"] > 0
    return bool(is_valid) and (limits["first_step"] or 1) > 0 and (times is None or times.ndim == 1)


def _checked_times(span: Array, times: Array) -> Array:
    outside = (times < np.minimum(*span)) | (times > np.maximum(*span))
    times = checked(times, outside, ValueError, "Values in `t_eval` are not within `t_span`.")
    disorder = (np.diff(times) * np.sign(span[1] - span[0]) <= 0) & (span[0] != span[1])
    return checked(times, disorder, ValueError, "Values in `t_eval` are not properly sorted.")


def _result(**fields: Any) -> Any:
    return _RESULT(**({"sol": None, "t_events": None, "y_events": None} | fields))


_RESULT: Any = getattr(integrate._ivp.ivp, "OdeResult", optimize.OptimizeResult)


def _in_our_loop(equation: _Equation, span: Array, times: Array | None) -> Any:
    """The solution from compiled steps, or None if it has failed where SciPy can say how."""
    moments = span if times is None else _checked_times(span, times)
    values, reached, calls = equation.values(span[1], moments)
    fields = {"status": reached - 1, "success": reached, "nfev": calls, "njev": 0, "nlu": 0}
    if not is_hidden(reached):
        if not reached:
            return None
        message = "The solver successfully reached the end of the integration interval."
        fields |= {"status": 0, "success": True, "nfev": int(calls), "message": message}
    states = equation.followed(moments, values, ~reached).T
    return (
        _result(t=_Ends(span), y=_Ends(states), **fields) if times is None else _result(t=moments, y=states, **fields)
    )


def _padded(result: Any, count: int, y0: Any) -> list[Any]:
    """A solution in fixed shapes: NaN for what it did not reach, and then its last state and which event ended it."""
    states = np.full((count, y0.size), np.nan, y0.dtype)
    states[: len(result.t) * bool(count)] = np.reshape(result.y, (y0.size, -1)).T[:count]
    fired = [len(each) > 0 for each in result.t_events or ()]
    if any(fired):
        end, last = result.t_events[fired.index(True)][0], result.y_events[fired.index(True)][0]
    else:
        end, last = (result.t[-1], result.y[:, -1]) if len(result.t) else (np.nan, y0 * np.nan)
    return [states, end, last, np.array(fired, bool), result.status, result.nfev]


def _from_hidden(equation: _Equation, span: Array, times: Array | None, events: Sequence[Callback], found: Any) -> Any:
    states, stop, last, fired, status, calls = found
    failed, has_fired = status < 0, fired.any()
    moments = span[:0] if times is None else np.where(np.isnan(states[:, 0]), stop, times)
    moments = np.concatenate([moments, np.where(has_fired | (times is not None), stop, span[1])[None]])
    moments = np.where(np.isnan(moments), constant(span[0]), moments)
    last = np.where(np.isnan(last), constant(equation.y0), last)
    known = np.concatenate([np.where(np.isnan(states), last, states), last[None]])
    followed = equation.followed(moments, known, failed)
    end, last, t_events, y_events = moments[-1], followed[-1], [], []
    for event, is_it in zip(events, fired, strict=True):
        t, y = equation.at_event(event, np.where(is_it, stop, np.nan)[()], followed[-1])
        end, last = np.where(is_it, t, end), np.where(is_it, y, last)
        t_events.append(np.where(is_it, t, np.nan)[None])
        y_events.append(np.where(is_it, y, np.nan)[None])
    fields = {"status": status, "success": ~failed, "nfev": calls}
    fields |= {"t_events": t_events, "y_events": y_events} if events else {}
    if times is None:
        return _result(t=_Ends(np.stack([span[0], end])), y=_Ends(np.stack([equation.y0, last], 1)), **fields)
    return _result(t=times, y=np.where(np.isnan(states), np.nan, followed[:-1]).T, **fields)


def _from_visible(
    equation: _Equation, span: Array, times: Array | None, events: Sequence[Callback], result: Any
) -> Any:
    size, count = equation.y0.size, len(result.t)
    if times is not None:
        moments = times[:count]
    else:
        end = span[1:] if result.status == 0 else result.t[-1:]
        moments = np.concatenate([span[:1], result.t[1:-1], end][: 3 if count > 1 else 1])
    every = np.concatenate([moments, *(result.t_events or ())])
    values = np.concatenate(
        [np.reshape(result.y, (size, count)).T, *[x.reshape(-1, size) for x in result.y_events or ()]]
    )
    ranks = np.argsort(abs(numbers(every) - numbers(span[0])), kind="stable")
    followed = equation.followed(every[ranks], array(values[ranks]), np.bool_(result.status < 0))[np.argsort(ranks)]
    states, position = followed[:count], count
    for k, event in enumerate(events):
        pairs = [
            equation.at_event(event, array(t)[()], followed[position + i]) for i, t in enumerate(result.t_events[k])
        ]
        position += len(pairs)
        if pairs and times is None and result.status == 1 and result.t_events[k][-1] == result.t[-1]:
            moments = np.concatenate([moments[:-1], pairs[-1][0][None]])
            states = np.concatenate([states[:-1], pairs[-1][1][None]])
        if pairs:
            result.t_events[k], result.y_events[k] = map(np.stack, zip(*pairs, strict=True))
    if result.sol is not None and result.status >= 0:
        result.sol = _Interpolant(equation, result.sol)
    result.t, result.y = moments, states.T
    return result


@rule("integrate", calls_back=True)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    span, y0, args = doubles(t_span), doubles(y0), () if args is None else tuple(args)
    times, name = None if t_eval is None else doubles(t_eval), getattr(method, "__name__", method)
    if span.shape != (2,) or y0.ndim != 1 or not y0.size:
        raise Unsupported("t_span must be two times, and y0 a vector")
    rate = _rate_of(fun, args, y0, lambda f, t, y, args: f(t, y[:, None] if vectorized else y, *args))
    limits = _LIMITS | options
    equation = _Equation("solve_ivp", rate, span[0], y0, name, _limits(*map(limits.get, _LIMITS)))
    if name in METHODS and events is None and not dense_output and _is_usual(span, times, limits) and rate.recorded:
        hidden = is_recording() or any(map(is_hidden, (span, times, y0, *rate.recorded[1])))
        is_quicker = times is not None and equation.varies()
        if (hidden or is_quicker) and (result := _in_our_loop(equation, span, times)):
            return result

    given = [] if events is None else [events] if callable(events) else list(events)
    watched = [Callback(each, args, _TIME, constant(y0)) for each in given]
    marks = [{key: getattr(each, key) for key in ("terminal", "direction") if hasattr(each, key)} for each in given]
    jac, options = (
        optional(options.get("jac"), args, _TIME, constant(y0)),
        {key: numbers(x) for key, x in options.items()},
    )

    def solve(rate: Any, jac: Any, *rest: Any) -> Any:
        functions, (span, y0, *times) = rest[: len(marks)], rest[len(marks) :]
        for function, mark in zip(functions, marks, strict=True):
            vars(function).update(mark)
        others = options | {"jac": jac} if callable(jac) else options
        moments, watching = times[0] if times else None, None if events is None else functions
        return integrate.solve_ivp(rate, span, y0, method, moments, dense_output, watching, **others)

    count, model = 0 if times is None else times.size, np.zeros(y0.shape, y0.dtype)
    result, found = run_solver(
        solve,
        [rate, jac, *watched],
        [span, y0, *([] if times is None else [times])],
        lambda result: _padded(result, count, model),
        *(((count, y0.size), y0.dtype), ((), float), (y0.shape, y0.dtype), ((len(marks),), bool), _COUNT, _COUNT),
        in_the_open=dense_output or any(each.get("terminal") != 1 for each in marks),
    )
    if result is None:
        return _from_hidden(equation, span, times, watched, found)
    return _from_visible(equation, span, times, watched, result)


@rule("integrate", calls_back=True)
def odeint(func: Any, y0: Any, t: Any, args: Any = (), Dfun: Any = None, **options: Any) -> Any:
    y0, times = np.atleast_1d(doubles(y0)), doubles(t)
    if y0.ndim != 1 or times.ndim != 1 or not times.size or not isinstance(args, tuple):
        raise Unsupported("y0 and t must be vectors, and args a tuple")
    full_output, time_first = options.pop("full_output", False), options.pop("tfirst", False)

    def call(f: Any, t: Any, y: Any, args: Any) -> Any:
        return f(t, y, *args) if time_first else f(y, t, *args)

    rate, options = _rate_of(func, args, y0, call), {key: numbers(x) for key, x in options.items()}
    jac = Dfun and Callback(lambda t, y, *args: array(call(passed_on(Dfun), t, y, args)), args, _TIME, constant(y0))
    result, (values, succeeded) = run_solver(
        lambda rate, jac, y0, t: integrate.odeint(rate, y0, t, (), jac, full_output=True, tfirst=True, **options),
        [rate, jac],
        [y0, times],
        lambda found: (
            found[0],
            found[1]["message"] in ("Integration successful.", "Nothing was done; the integration time was 0."),
        ),
        *(((times.size, y0.size), float), _FLAG),
        in_the_open=full_output,
    )
    rtol, atol = (1.49012e-8 if options.get(key) is None else options[key] for key in ("rtol", "atol"))
    equation = _Equation("odeint", rate, times[0], y0, None, _limits(rtol, atol, options.get("hmax") or np.inf, None))
    if options.get("tcrit") is not None:
        equation.corners = np.ravel(options["tcrit"])
    states = equation.followed(times, values, ~succeeded)
    return (states, result[1]) if full_output else states
