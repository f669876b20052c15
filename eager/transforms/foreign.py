"""Calling a function that knows only ndarrays: at once, in a loop under ``vmap``, or from a plan under ``jit``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core import records, traits
from eager._core.convert import hold, operand
from eager._core.dispatch import is_captured, recorder, settled, swap_recorder, thread_state, unrecorded
from eager._core.draws import explain_draws
from eager._core.functions import join
from eager._core.host import concrete, peek
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.trees import Nest, unflatten
from eager._core.value import Value, spec
from eager._kernels.transfer import on_device
from eager.primitives.hosted import OneAtATime
from eager.transforms.boundary import ARRAYS

_ARRAY = object()


def outside_transforms(f: Callable[..., Any], args: Any) -> Any:
    """``f(*args)``, in which ``eager.numpy`` is NumPy."""
    explain_draws()  # it runs for each call and each example
    state = thread_state()
    outer, depth, state.depth = swap_recorder(None), state.depth, 0
    try:
        with unrecorded():
            return f(*args)
    finally:
        swap_recorder(outer)
        state.depth = depth


class _Call:
    """A function with its arguments, less their tensors."""

    def __init__(self, f: Callable[..., Any], args: Nest) -> None:
        self.f, self.name = f, getattr(f, "__name__", "the function")
        self.outline, self.args = args.outline, [_ARRAY if isinstance(leaf, Tensor) else leaf for leaf in args.leaves]
        self.output: tuple[Any, list[bool]] = (None, [])  # the results' outline, and whether each is a scalar
        self.specs: tuple[Value, ...] = ()
        self.ranks = [leaf.ndim for leaf in args.leaves if isinstance(leaf, Tensor)]

    def run(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        supply = iter(arrays)
        args = unflatten(self.outline, [np.array(next(supply)) if leaf is _ARRAY else leaf for leaf in self.args])
        output = outside_transforms(self.f, args)
        nest = Nest(output)
        found = nest.leaves
        if not found or not all(isinstance(leaf, ARRAYS) for leaf in found):
            raise TypeError(f"{self.name}: with numpy=True it must return ndarrays or numbers, not {output!r}")
        self.output = nest.outline, [np.ndim(leaf) == 0 for leaf in found]
        return [np.asarray(leaf) for leaf in found]

    def compute(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        found = self.run(arrays)
        got, recorded = ([(x.dtype.name, tuple(x.shape)) for x in each] for each in (found, self.specs))
        if got != recorded:
            raise ValueError(
                f"jit: {self.name} returned {got} where it returned {recorded} when it was recorded; the shapes and "
                f"dtypes of its results must follow from those of its arguments"
            )
        return found


call_back = OneAtATime("callback", differentiable=False, checks_data=True)


def _recorded(call: _Call, values: list[Value], tracing: Any) -> list[Value]:
    # Only a call tells what the function returns, so it gets one on the data that the recording is made for.
    others = [leaf if isinstance(leaf, (int, str)) else id(leaf) for leaf in call.args]
    key = (id(call.f), *others, *[(x.shape, x.dtype) for x in values])
    if key not in tracing.result_specs:
        found = call.run([peek(concrete(x)) for x in tracing.sample(values)])
        call.specs = tuple(spec(x.shape, x.dtype) for x in found)
        tracing.result_specs[key] = call
    call.specs, call.output = tracing.result_specs[key].specs, tracing.result_specs[key].output
    results: Any = call_back(*values, params=call)
    return list(results)


def _results(call: _Call, values: list[Any]) -> list[Value]:
    top: Any = max(values, key=lambda x: x.level)
    active = recorder()
    if top.level > 1 and not is_captured(top.trace):
        trace = top.trace
        if not trace.size:
            raise ValueError(f"vmap: {call.name} has numpy=True, so with no examples its results have no known shape")
        columns = [hold(x.inner) if trace.owns(x) else x for x in values]
        rows = [
            _results(call, [operand(x[i, ...]) if isinstance(x, Tensor) else x for x in columns])
            for i in range(trace.size)
        ]
        return [trace.wrap(join(list(each), 0, True), hidden_axes=1) for each in zip(*rows, strict=True)]
    if active is not None and active.tracing:
        return _recorded(call, values, active)
    device = max(x.device for x in values)
    return [on_device(retain(operand(x)), device) for x in call.run([peek(concrete(x)) for x in values])]


def call_with_ndarrays(f: Callable[..., Any], *args: Any) -> Any:
    """``f(*args)``, with a copy as an ndarray for each tensor, which no derivative may be following."""
    nest = Nest(args, records.holds_tensors, numeric=False)
    tensors = [leaf for leaf in nest.leaves if isinstance(leaf, Tensor)]
    if not tensors:
        return outside_transforms(f, args)
    call = _Call(f, nest)
    found = _results(call, [settled(operand(each)) for each in tensors])
    if all(traits.is_from_ndarray(each) or traits.is_scalar(each) for each in tensors):
        found = list(map(traits.loosen, found))
    return unflatten(call.output[0], map(hold, found, call.output[1]))
