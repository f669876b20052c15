"""``fuse``: the Python runs on every call, and only the plan is cached."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from types import MethodType, TracebackType
from typing import Any, Self, overload

import numpy as np

from eager._core import cell
from eager._core.convert import as_tensor, operand
from eager._core.dispatch import concrete, recorder, swap_recorder, thread_state
from eager._core.host import shareable
from eager._core.recorder import Recording
from eager._core.replay import Plan
from eager._core.results import deliver
from eager._core.tensor import Tensor
from eager._core.trees import leaves, rebuild, tree_map
from eager._core.value import Value
from eager._kernels.fused import private_copy
from eager.graph.listing import Explanation
from eager.graph.planner import make_plan

__all__ = ["fuse"]

_MOST_PLANS = 256
_MOST_NODES = 50_000


class _PlanCache:
    """The most recently used plans. Threads may race here; the worst outcome is planning twice."""

    def __init__(self) -> None:
        self.plans: OrderedDict[Any, Plan] = OrderedDict()

    def get(self, key: Any, describe: Callable[[], tuple[Any, ...]]) -> Plan:
        plan = self.plans.pop(key, None)
        if plan is None:
            plan = make_plan(*describe())
            sizes = [len(each[0]) for each in list(self.plans)]
            with suppress(KeyError):
                while sizes and (len(sizes) >= _MOST_PLANS or sum(sizes) > _MOST_NODES):
                    self.plans.popitem(last=False)
                    del sizes[0]
        self.plans[key] = plan
        return plan


_cache = _PlanCache()


class _Fusion(Recording):
    def plan_for(self, key: Any, describe: Callable[[], tuple[Any, ...]]) -> Plan:
        return _cache.get(key, describe)


class _DryRun(_Fusion):
    """Runs on copies of every older tensor, and keeps the listing of each plan."""

    def __init__(self) -> None:
        super().__init__(tracing=False, isolated=True)
        self.listings: list[str] = []

    def stand_in(self, root: Tensor) -> Value:
        swap_recorder(None)
        try:
            value = concrete(operand(root))
            return value if value.weak else private_copy(value)
        finally:
            swap_recorder(self)

    def plan_for(self, key: Any, describe: Callable[[], tuple[Any, ...]]) -> Plan:
        plan = super().plan_for(key, describe)
        self.listings.append(plan.listing)
        return plan


class _Region:
    """Records this thread's operations until it ends. Inside another recording it does nothing."""

    def __enter__(self) -> Self:
        outermost = recorder() is None
        thread_state().regions.append(outermost)
        if outermost:
            swap_recorder(_Fusion(tracing=False, isolated=False))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if thread_state().regions.pop() and (finished := swap_recorder(None)) is not None:
            finished.flush()


class _Fused:
    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f
        update_wrapper(self, f, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = leaves((args, kwargs))
        if not any(isinstance(leaf, np.ndarray) for leaf in given):
            with _Region():
                return self._f(*args, **kwargs)
        args, kwargs = _with_tensors(args), _with_tensors(kwargs)
        with _Region():
            output = self._f(*args, **kwargs)
        if any(isinstance(leaf, Tensor) for leaf in given):
            return output
        results = [(operand(leaf), cell.is_scalar(leaf)) for leaf in leaves(output) if isinstance(leaf, Tensor)]
        output = tree_map(lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf, output)
        results.reverse()
        return tree_map(lambda leaf: deliver(*results.pop(), numpy=True) if leaf is Tensor else leaf, output)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The kernels and buffers of a call. The function runs, but on copies, so no tensor changes."""
        args, kwargs = _with_tensors(args), _with_tensors(kwargs)
        run = _DryRun()
        outer = swap_recorder(run)
        try:
            output = self._f(*args, **kwargs)
            run.flush()
            del output  # only now: a result that no one holds is dead work
        finally:
            swap_recorder(outer)
            run.discard()
        if len(run.listings) == 1:
            return Explanation(run.listings[0])
        plans = [f"plan {i + 1}, {text}" for i, text in enumerate(run.listings)]
        return Explanation("\n\n".join(plans) or "0 kernels")


def _with_tensors(tree: Any) -> Any:
    """``tree`` with each numeric ndarray shared as a tensor. A branch without one is passed on untouched."""
    if isinstance(tree, np.ndarray):
        return as_tensor(tree) if type(tree) is np.ndarray and shareable(tree) else tree
    if not any(isinstance(leaf, np.ndarray) for leaf in leaves(tree)):
        return tree
    return rebuild(tree, map(_with_tensors, tree.values() if isinstance(tree, dict) else tree))


@overload
def fuse() -> _Region: ...
@overload
def fuse(f: Callable[..., Any]) -> _Fused: ...
def fuse(f: Callable[..., Any] | None = None) -> _Fused | _Region:
    """``f`` with its operations fused, or with no argument a context manager that fuses its block.

    The Python runs on every call, so branches, prints and changed state all behave as they do without it.
    Operations are recorded, and run when a value is read or the region ends. ``explain(*args)`` on the result
    lists the kernels.

    >>> eager.fuse(lambda x: (x * x + 1).sum())(eager.arange(3.0))
    Tensor(8.)
    """
    if f is None:
        return _Region()
    if not callable(f):
        raise TypeError(f"fuse: expected a function, not {type(f).__name__}")
    return _Fused(f)
