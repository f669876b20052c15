"""``loss.backward()``: the blocks that turn the standing tape on and off, and what it adds to Tensor."""

import inspect
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any, Self, TypeVar

from eager._core import dispatch, ref, traits
from eager._core.convert import hold, operand
from eager._core.dispatch import Switch, gradient_switches, recorder, settled, thread_state, unrecorded
from eager._core.dtypes import is_complex, is_inexact
from eager._core.tape import brought, gradients_at, leaf_gradients, standing_tape
from eager._core.tensor import Tensor, add_attribute
from eager._core.trees import leaves, matching_leaves, unflatten
from eager._core.value import Value
from eager.primitives.helpers import stop
from eager.transforms.boundary import keep_python_under_jit, seed_for
from eager.transforms.calling.state import passed_on
from eager.transforms.reverse import stop_gradient

__all__ = ["enable_grad", "gradients", "is_grad_enabled", "no_grad", "set_grad_enabled"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _refuse_recording(what: str) -> None:
    if (active := recorder()) is not None and active.tracing:
        raise RuntimeError(
            f"{what} cannot be used inside jit, or in a branch or a loop on data. Use it around the call, or take the "
            f"gradient inside with eager.value_and_grad(f, None, weights=...)"
        )


def _refuse_transform(what: str, advice: str) -> None:
    _refuse_recording(what)
    if thread_state().depth:
        raise RuntimeError(f"{what} cannot be called inside a transform; {advice}")


def _block(enabled: bool) -> AbstractContextManager[None]:
    if enabled:
        _refuse_recording("enable_grad")
    return (Switch(standing_tape) if enabled else Switch(None, stop)).opened()


def stops_derivatives(level: int) -> bool:
    """Whether a ``no_grad`` block that began inside the transform of this level may be stopping a derivative."""
    switch, state = dispatch.gradient_switch(), thread_state()
    if switch is None or switch.stop is None or switch.level < level:
        return False
    keep_python_under_jit()
    return state.depth > len(state.maps) or any(each.tape is not None for each in gradient_switches())


def as_at(level: int) -> AbstractContextManager[None]:
    """A block in which tensors are read as they were when the transform of this level began."""
    switches = gradient_switches()
    if not switches or switches[0].level < level:
        return nullcontext()
    return next((each for each in switches if each.level < level), Switch()).opened()


def _decorated(f: Any, enabled: bool) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        with _Blocks(enabled):
            return passed_on(f)(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with _Blocks(enabled):
            return await f(*args, **kwargs)

    def generated(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = f(*args, **kwargs)
        resume, given = steps.send, None
        while True:  # the caller's own code, between two items, is outside the block
            try:
                with _Blocks(enabled):
                    item = resume(given)
            except StopIteration as end:
                return end.value
            try:
                resume, given = steps.send, (yield item)
            except BaseException as error:
                resume, given = steps.throw, error

    if not callable(f) or isinstance(f, type) or inspect.isasyncgenfunction(f):
        raise TypeError(f"expected a function, a generator function or a coroutine function, not {f!r}")
    wrapper = generated if inspect.isgeneratorfunction(f) else awaited if inspect.iscoroutinefunction(f) else call
    return wraps(f, updated=())(wrapper)


class _Blocks:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._open: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        block = _block(self._enabled)
        block.__enter__()
        self._open.append(block)

    def __exit__(self, *_: object) -> None:
        _end_setting_inside(self._open[-1])
        self._open.pop().__exit__(None, None, None)

    def __call__(self, f: _Function) -> _Function:
        return _decorated(f, self._enabled)  # type: ignore[no-any-return]


class _Fixed(_Blocks):
    _enabled: bool

    def __init__(self, f: None = None) -> None:
        super().__init__(self._enabled)

    def __new__(cls, f: Any = None) -> Any:
        return super().__new__(cls) if f is None else _decorated(f, cls._enabled)


class enable_grad(_Fixed):
    """A block, or a decorator, in which operations are recorded for ``backward()``.

    It records what is computed from the tensors with ``requires_grad``. Nothing is recorded outside such a block,
    but ``backward()`` may be called there.

    >>> x = eager.array([1.0, 2.0]).requires_grad_()
    >>> with eager.enable_grad():
    ...     loss = (x * x).sum()
    >>> loss.backward()
    >>> x.grad
    Tensor([2., 4.])
    """

    _enabled = True


class no_grad(_Fixed):
    """A block, or a decorator, whose results are constants to ``backward()`` and to the transforms around it."""

    _enabled = False


# The call of `set_grad_enabled` that is in force in this thread, and not as a block.
_setting: ContextVar["set_grad_enabled | None"] = ContextVar("set_grad_enabled", default=None)


def _end_setting_inside(block: Any) -> None:
    while (setting := _setting.get()) is not None and setting._outer is block.value:
        setting._close()
        _setting.set(setting._hidden)


class set_grad_enabled(_Blocks):
    """``enable_grad`` or ``no_grad`` from now on, as at a REPL, or until the end of the block that the call is in.

    It is also a block and a decorator itself.
    """

    _replaced: "set_grad_enabled | None"  # the last setting, which comes back if this one turns out to be a block
    _hidden: "set_grad_enabled | None"  # the one outside the block that this one is in

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: mode must be True or False, not {mode!r}")
        _refuse_transform("set_grad_enabled", "use `with eager.no_grad():` there")
        super().__init__(mode)
        self._lasting = _block(mode)
        last = _setting.get()
        is_replaced = last is not None and last._lasting.value is dispatch.gradient_switch()  # type: ignore[attr-defined]
        self._replaced, self._hidden = (last, last._hidden) if last and is_replaced else (None, last)
        if self._replaced is not None:
            self._replaced._close()
        self._outer = dispatch.gradient_switch()
        self._reopen()

    def _reopen(self) -> Self:
        self._lasting.__enter__()
        _setting.set(self)
        return self

    def _close(self) -> None:
        self._lasting.__exit__(None, None, None)
        self._replaced = None

    def _take_back(self) -> None:
        if _setting.get() is self:
            replaced = self._replaced
            self._close()
            _setting.set(self._hidden if replaced is None else replaced._reopen())

    def __enter__(self) -> None:
        self._take_back()
        super().__enter__()

    def __call__(self, f: _Function) -> _Function:
        self._take_back()
        return super().__call__(f)


def is_grad_enabled() -> bool:
    """Whether operations are being recorded for ``backward()``."""
    active: Any = recorder()
    while active is not None and active.captures:
        active = active.outer
    keep_python_under_jit()  # so a recording serves only the calls for which this is False
    return dispatch.is_grad_enabled() and not (active is not None and active.tracing)


def _beside(root: Tensor, grad: Value) -> Tensor:
    return hold(brought(grad, traits.spec_of(root), traits.layout_in(root)))


def _seed(operation: str, name: str, given: Any, output: Value) -> Value:
    if given is None and (output.size != 1 or is_complex(output.dtype)):
        raise ValueError(
            f"{operation}: a {output.dtype} tensor of shape {output.shape} is not one real number; sum it, or pass its "
            f"cotangent as {name}="
        )
    return seed_for(f"{operation}: {name}", Tensor(1.0).reshape(output.shape) if given is None else given, output)


def gradients(
    outputs: Any, inputs: Any, cotangents: Any = None, *, retain_graph: bool = False, create_graph: bool = False
) -> Any:
    """What ``backward()`` would find for ``inputs``, or None for one that it would not reach. No ``grad`` changes.

    Each argument is a tensor or a nest of them. An input is a leaf or a recorded result, and no view. With
    ``create_graph`` the gradients are recorded in turn, and the graph is kept.

    >>> x = eager.array(2.0).requires_grad_()
    >>> with eager.enable_grad():
    ...     y = x**3
    >>> slope = eager.gradients(y, x, create_graph=True)
    >>> slope.item(), eager.gradients(slope, x).item()
    (12.0, 12.0)
    """
    _refuse_transform("gradients", "use eager.grad there")
    ends, starts = leaves(outputs), leaves(inputs)
    if not all(isinstance(each, Tensor) for each in (*ends, *starts)):
        raise TypeError("gradients: outputs and inputs must be tensors, or tuples, lists or dicts of them")
    given = [None] * len(ends) if cotangents is None else matching_leaves("gradients: cotangents", cotangents, outputs)
    with _block(True):
        if any(not traits.is_root(each) and traits.is_tracked(each) for each in starts):
            raise ValueError("gradients: an input is a view, which has no gradient of its own; compute from a copy()")
        values, wanted = ([settled(operand(each)) for each in tensors] for tensors in (ends, starts))
    with _block(True) if create_graph else unrecorded():
        pairs = [(x, _seed("gradients", "cotangents", seed, x)) for x, seed in zip(values, given, strict=True)]
        pairs = [pair for pair in pairs if standing_tape.owns(pair[0])]
        followed = list(filter(standing_tape.owns, wanted))
        consume = not (retain_graph or create_graph)
        found = iter(gradients_at([x for x, _ in pairs], [x for _, x in pairs], followed, consume, create_graph))
        slopes = [next(found) if standing_tape.owns(each) else None for each in wanted]
        return unflatten(inputs, [None if each is None else hold(each) for each in slopes])


def backward(self: Tensor, gradient: Any = None, retain_graph: bool = False) -> None:
    """Add its gradient to the ``grad`` of each tensor with ``requires_grad`` that it was computed from.

    Unless it is one real number, ``gradient`` is its cotangent. What was recorded is freed, without ``retain_graph``.
    """
    _refuse_transform("backward()", "return the loss, or use eager.grad there")
    if retain_graph not in (True, False, None):
        raise TypeError(f"backward: retain_graph must be True or False, not {retain_graph!r}")
    with _block(True):
        output: Any = settled(operand(self))
    if not standing_tape.owns(output):
        raise RuntimeError(
            "backward: this tensor was not recorded. Compute it inside `with eager.enable_grad():`, or after "
            "eager.set_grad_enabled(True), from Parameters or from tensors on which requires_grad_() was called"
        )
    with unrecorded():
        for tensor, found in leaf_gradients(output, _seed("backward", "gradient", gradient, output), not retain_graph):
            if not ref.is_leaf(tensor):  # it has been frozen since
                continue
            leaf, grad = ref.leaf_of(tensor), _beside(tensor, found)
            if leaf.grad is None:
                leaf.grad = grad
            else:
                leaf.grad += grad


def _grad(self: Tensor) -> Tensor | None:
    """The sum of what ``backward()`` has found for it, or None."""
    _refuse_recording(".grad")
    return ref.leaf_of(self).grad if traits.is_root(self) else None


def _set_grad(self: Tensor, grad: Tensor | None) -> None:
    _refuse_recording(".grad")
    if grad is not None:
        if not isinstance(grad, Tensor) or not traits.is_root(self):
            raise TypeError(f"grad must be a tensor or None, and a view has none; this is a {type(grad).__name__}")
        if (grad.shape, grad.dtype, grad.device) != (self.shape, self.dtype, self.device):
            raise ValueError(
                f"grad: a {self.dtype} tensor of shape {self.shape} on {self.device} cannot have a {grad.dtype} "
                f"gradient of shape {grad.shape} on {grad.device}"
            )
        if grad is not ref.leaf_of(self).grad:
            with unrecorded():
                grad = hold(operand(grad))
    ref.leaf_of(self).grad = grad


def move_grad(root: Tensor) -> None:
    """Bring the gradient to where its tensor now is."""
    leaf = ref.leaf_of(root)
    if leaf.grad is not None:
        leaf.grad = _beside(root, operand(leaf.grad))


def _requires_grad(self: Tensor) -> bool:
    """Whether ``backward()`` gives it a gradient, or passes through it."""
    keep_python_under_jit()
    return not ref.is_detached(self) and (ref.is_leaf(traits.owner(self)) or ref.is_recorded(self))


def _set_requires_grad(self: Tensor, flag: bool) -> None:
    if not isinstance(flag, bool):
        raise TypeError(f"requires_grad must be True or False, not {flag!r}")
    if flag == _requires_grad(self):
        return
    _refuse_recording("requires_grad_()")
    if flag and not is_inexact(self.dtype):
        raise TypeError(f"requires_grad: a {self.dtype} tensor can have no gradient; convert it with astype")
    if ref.is_recorded(self) or traits.is_tracked(self) > (not flag) or not ref.become_root(self):
        raise RuntimeError(
            "requires_grad cannot be changed for a view of another tensor, or for one that is being differentiated; "
            "change it for x.detach(), which is a copy"
        )
    ref.leaf_of(self).wanted = flag


def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Set ``requires_grad``, and return the tensor."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad must be True or False, not {requires_grad!r}")
    if requires_grad and not is_inexact(self.dtype):
        raise TypeError(f"requires_grad: a {self.dtype} tensor can have no gradient; convert it with astype")
    self.requires_grad = requires_grad
    return self


def detach(self: Tensor) -> Tensor:
    """A copy that no gradient flows through. Memory is duplicated when one of the two is written."""
    return stop_gradient(self)  # type: ignore[no-any-return]


for _method in (backward, detach, requires_grad_):
    add_attribute(_method.__name__, _method)
add_attribute("grad", property(_grad, _set_grad))
add_attribute("requires_grad", property(_requires_grad, _set_requires_grad))
