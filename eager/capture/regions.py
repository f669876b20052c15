"""Recording a user's own branch or loop: with no effect on Python, and its errors put off until they are reached."""

import copy
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import is_followed, settled, swap_recorder
from eager._core.frames import is_users_file, users_line
from eager._core.hidden import HiddenData, Limit, is_reached, is_too_late, reached
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager.ir.block import Block
from eager.ir.folding import fold
from eager.primitives.hosted import Hosted
from eager.transforms.calling.state import Abort, Dead, current, state
from eager.transforms.control.regions import Region
from eager.transforms.imperative import stops_derivatives

_DEFERRED = (ZeroDivisionError, NameError, KeyError, AssertionError)
_OF_DATA = (IndexError, ArithmeticError, np.linalg.LinAlgError)


class Captured(Region):
    """``exact`` marks the trial of a loop that could be unrolled, whose results must not change by being rolled."""

    def __init__(self, name: str, *, is_loop: bool = False, exact: bool = False) -> None:
        if stops_derivatives(current().level):  # it would stop those of the variables that only pass through, too
            raise Abort("a branch or a loop on data is inside no_grad", "Use eager.stop_gradient in place of the block")
        super().__init__(name)
        outer = state.region
        self.in_loop: bool = is_loop or (outer is not None and outer.in_loop)
        self.exact: bool = exact or (outer is not None and outer.exact)
        self.fresh: set[int] = set()  # as a Taken's
        self.merged: set[int] = set()  # those of them that outlive it
        self.pads = False  # it has a slice of a matrix, whose length a counter may decide
        self.handlers = state.handlers
        self.is_handled = self.handlers > 0  # a handler could catch what it raises

    @contextmanager
    def running_python(self, functions: Any) -> Iterator[None]:
        outer, state.region = state.region, self
        try:
            with self:
                yield
        finally:
            state.region = outer

    def value_for(self, root: Tensor) -> Value:
        """A scalar whose number is known stays so."""
        if traits.is_scalar(root):
            active = swap_recorder(self.outer)
            try:
                value = settled(operand(root))
            finally:
                swap_recorder(active)
            if not value.level and (not is_followed(value) or fold(self.outer, value)):
                self.initial[id(root)] = value
                return value
        return super().value_for(root)

    def refuse(self, value: Value | None) -> None:
        if self.running:
            raise Abort("Python needs a tensor's data inside a branch or a loop", "Keep to tensor operations there")
        super().refuse(value)

    def block(self, inputs: Sequence[Value], results: list[Value]) -> Block:
        found = super().block(inputs, results)
        if self.is_handled and found.fallible:
            raise Abort(
                "a branch or a loop may raise an error that a try or a with block would have to catch for each example",
                "Test for the error with an `if`, or move the block outside the transform",
            )
        return found

    def end(self) -> None:
        current().recorded += self.length
        if isinstance(self.outer, Captured):
            self.outer.pads |= self.pads
        super().end()


class Handling:
    """Around the body of a ``try`` that has handlers, or of a ``with``."""

    def __enter__(self) -> None:
        state.handlers += 1
        current().needed = current().handles = True
        if state.region is not None:
            state.region.is_handled = True

    def __exit__(self, *_: object) -> None:
        state.handlers -= 1


class _Failure:
    """``error(*operands)`` raises. It gets the tensors of one example that has come this far."""

    def __init__(self, error: Callable[..., Any], tensors: Sequence[Tensor]) -> None:
        self.error = error
        self.kinds = [(x.ndim, traits.is_scalar(x), traits.spec_of(x).weak) for x in tensors]

    def examples(self, operands: Sequence[Any]) -> tuple[int, ...]:
        pairs = zip(operands, self.kinds, strict=False)
        return np.broadcast_shapes(*[x.shape[: x.ndim - kind[0]] for x, kind in pairs])


class _Fail(Hosted):
    def infer(self, operands: list[Value], failure: _Failure) -> Value:
        return spec((*failure.examples(operands), 0), bool)

    def axes(self, operands: list[Value], failure: _Failure) -> Any:
        return tuple("*" * ndim for ndim, _, _ in failure.kinds) or ("",), "*"

    def on_host(self, arrays: Sequence[NDArray[Any]], failure: _Failure) -> Any:
        if 0 not in failure.examples(arrays):
            firsts = [(x[(0,) * (x.ndim - kind[0])], *kind[1:]) for x, kind in zip(arrays, failure.kinds, strict=False)]
            try:
                failure.error(*[x.item() if weak else hold(operand(np.array(x)), scalar) for x, scalar, weak in firsts])
            except Exception as error:
                reached(error)
                raise
        return False


_fail = _Fail("raise", differentiable=False, checks_data=True)


def fail(error: Callable[..., Any], tensors: Sequence[Tensor] = ()) -> None:
    """Record that whoever gets here calls ``error``."""
    _fail(*[retain(operand(x)) for x in tensors] or [operand(0)], params=_Failure(error, tensors))


def _place_of(error: BaseException) -> str:
    frames = [x for x in traceback.walk_tb(error.__traceback__) if is_users_file(x[0])]
    return f"{frames[-1][0].f_code.co_filename}, line {frames[-1][1]}" if frames else users_line()


def _aborting(error: Exception) -> Abort:
    if isinstance(error, RecursionError):
        reason, advice = "branches and loops are nested too deeply", "Write the recursion as a loop"
    elif isinstance(error, Limit):
        reason, advice = str(error), ""
    else:
        reason, advice = f"recording a branch or a loop met {type(error).__name__}: {error}", ""
    return Abort(reason, advice, _place_of(error))


def in_turn(run: Callable[[], Any]) -> Any:
    """``run()`` in a region, or None if all who get there raise."""
    try:
        return run()
    except Dead:
        return None
    except Exception as error:
        is_index = isinstance(error, IndexError) and "out of" in str(error)
        if not (is_index or isinstance(error, _DEFERRED)) or isinstance(error, Limit):
            raise _aborting(error) from error
        is_local = type(error) is NameError and "free variable" in str(error)  # as a fragment's variables are
        model = unbound(error.name) if isinstance(error, NameError) and is_local else copy.copy(error)
        model.add_note(f"It comes from {_place_of(error)}")

    def again() -> None:
        raise copy.copy(model)

    fail(again)
    return None


def unbound(name: str | None) -> Exception:
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


@contextmanager
def attempt(is_trial: bool = False) -> Iterator[None]:
    """Around the recording and the running of a branch or a loop. It raises Abort, or what Python would have."""
    try:
        yield
    except Exception as error:
        if is_too_late(error):
            setattr(current(), "rolled" if is_trial else "captured", True)
            raise
        if is_reached(error) or (isinstance(error, _OF_DATA) and not isinstance(error, Limit)):
            raise
        raise _aborting(error) from error


def revealed(x: Any, cause: Abort) -> Any:
    """The number in a hidden scalar. The transforms that hide it give way, for this cause, or raise."""
    if state.region is not None:
        raise cause
    state.cause = cause
    try:
        return x.item()
    except HiddenData as error:
        if isinstance(cause.__cause__, Limit):
            raise cause.__cause__ from None
        if cause.reason in str(error):
            raise error from cause.__cause__
        raise HiddenData(f"{cause.where}: {cause.reason}", *error.args) from cause.__cause__
    finally:
        state.cause = None
