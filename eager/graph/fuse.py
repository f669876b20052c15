"""``fuse``: the Python runs on every call, and only the plan is cached."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import Any, overload

import numpy as np

from eager._core import traits
from eager._core.convert import as_tensor, operand
from eager._core.dispatch import dense, swap_recorder
from eager._core.host import shareable
from eager._core.recorder import Recording, Scope
from eager._core.replay import Plan
from eager._core.results import deliver
from eager._core.tensor import Tensor
from eager._core.trees import leaves, rebuild, tree_map
from eager._core.value import Value
from eager._core.wrapper import Explainable
from eager._kernels.fused import private_copy
from eager.ir.block import Block
from eager.planning.listing import Explanation
from eager.planning.planner import make_plan

__all__ = ["fuse"]

_RESULT = object()
_MOST_PLANS = 256
_MOST_NODES = 50_000


class _PlanCache:
    """The most recently used plans. Threads may race here; the worst outcome is planning twice."""

    def __init__(self, fusing: bool) -> None:
        self.fusing = fusing
        self.plans: OrderedDict[Any, Plan] = OrderedDict()

    def get(self, key: Any, describe: Callable[[], tuple[Any, ...]]) -> Plan:
        plan = self.plans.pop(key, None)
        if plan is None:
            inputs, nodes, results, donated = describe()
            plan = make_plan(Block(inputs, [], nodes, results), inputs, donated, fusing=self.fusing)
            sizes = [len(each[0]) for each in list(self.plans)]
            with suppress(KeyError):
                while sizes and (len(sizes) >= _MOST_PLANS or sum(sizes) > _MOST_NODES):
                    self.plans.popitem(last=False)
                    del sizes[0]
        self.plans[key] = plan
        return plan


_cache = _PlanCache(fusing=True)


class _Fusion(Recording):
    cache = _cache

    def plan_for(self, key: Any, describe: Callable[[], tuple[Any, ...]]) -> Plan:
        return self.cache.get(key, describe)


class _Unfused(_Fusion):
    cache = _PlanCache(fusing=False)


class _DryRun(_Fusion):
    """Runs on copies of every older tensor, and keeps the listing of each plan."""

    def __init__(self) -> None:
        super().__init__(tracing=False, isolated=True)
        self.listings: list[str] = []

    def value_for(self, root: Tensor) -> Value:
        swap_recorder(None)
        try:
            if root.is_dist():
                return operand(root)  # which the root holds too, so a write copies
            value = dense(operand(root))
            return value if value.weak else private_copy(value)
        finally:
            swap_recorder(self)

    def plan_for(self, key: Any, describe: Callable[[], tuple[Any, ...]]) -> Plan:
        plan = super().plan_for(key, describe)
        self.listings.append(plan.describe())
        return plan


class Fusing(Scope):
    """Records this thread's operations until it ends. Inside another recording it does nothing."""

    def __init__(self, fusing: bool = True) -> None:
        super().__init__(_Fusion if fusing else _Unfused)
        self._merge = fusing

    def __call__(self, f: Callable[..., Any]) -> "_Fused":
        return fuse(f, merge=self._merge)  # type: ignore[call-overload, no-any-return]  # as `@fuse()`


class _Fused(Explainable):
    __slots__ = ("_f", "_recipe")
    _transform = "fuse"

    def __init__(self, f: Callable[..., Any]) -> None:
        self._f, self._recipe = f, (fuse, (f,))
        update_wrapper(self, f, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = leaves((args, kwargs))
        if not any(isinstance(leaf, np.ndarray) for leaf in given):
            with Fusing():
                return self._f(*args, **kwargs)
        args, kwargs = _with_tensors(args), {name: _with_tensors(each) for name, each in kwargs.items()}
        with Fusing():
            output = self._f(*args, **kwargs)
        if any(isinstance(leaf, Tensor) for leaf in given):
            return output
        results = [(operand(leaf), traits.is_scalar(leaf)) for leaf in leaves(output) if isinstance(leaf, Tensor)]
        output = tree_map(lambda leaf: _RESULT if isinstance(leaf, Tensor) else leaf, output)
        results.reverse()
        return tree_map(lambda leaf: deliver(*results.pop(), numpy=True) if leaf is _RESULT else leaf, output)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The kernels and buffers of a call. The Python runs, but on copies of the tensors that exist already."""
        args, kwargs = _with_tensors(args), {name: _with_tensors(each) for name, each in kwargs.items()}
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


def _with_tensors(argument: Any) -> Any:
    """With each ndarray shared as a tensor, except inside lists and dicts, which the function may change."""
    if type(argument) is np.ndarray and shareable(argument):
        return traits.marked_as_ndarray(as_tensor(argument))
    if isinstance(argument, tuple) and any(isinstance(leaf, np.ndarray) for leaf in leaves(argument)):
        return rebuild(argument, map(_with_tensors, argument))
    return argument


@overload
def fuse(*, merge: bool = True) -> Fusing: ...
@overload
def fuse(f: Callable[..., Any]) -> _Fused: ...
def fuse(f: Callable[..., Any] | None = None, *, merge: bool = True) -> _Fused | Fusing:
    """``f`` with its operations fused, or with no argument a context manager that fuses its block.

    The Python runs on every call, so branches, prints and changed state all behave as they do without it.
    Operations are recorded, and run when a value is read or the region ends. ``explain(*args)`` on the result
    lists the kernels. A block with ``merge=False`` still drops dead work and reuses buffers, but runs a kernel for each
    operation.

    >>> eager.fuse(lambda x: (x * x + 1).sum())(eager.arange(3.0))
    Tensor(8.)
    """
    if f is None:
        return Fusing(merge)
    if not merge:
        raise TypeError("fuse: merge=False is for a block, as in `with eager.fuse(merge=False):`")
    if not callable(f):
        raise TypeError(f"fuse: expected a function, not {type(f).__name__}")
    return _Fused(f)


fuse.__module__ = "eager"  # a pickle of a fused function names it
