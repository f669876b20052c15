"""``vmap``. Each mapped value is a wrapper that hides the first axis of its inner value."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Literal, NoReturn

from eager._core import traits
from eager._core.dispatch import Trace, thread_state
from eager._core.hidden import HiddenData
from eager._core.layout import axis_index
from eager._core.results import deliver, holds_tensor
from eager._core.tensor import Tensor
from eager._core.trees import leaves, matching_leaves, unflatten
from eager._core.value import Value
from eager._core.views import broadcast, permute, reshape
from eager.transforms.boundary import Boundary, is_scalar, output_value

__all__ = ["vmap"]


class Batching(Trace):
    """One call of ``vmap``."""

    def __init__(self, randomness: str | None) -> None:
        super().__init__(differentiates=False)
        self.randomness = randomness
        self.size = 0

    def interpret(self, primitive: Any, operands: list[Any], params: Any, donate: bool, _: bool) -> Any:
        # Primitives broadcast their leading axes, so the batch axis only has to be in front of them all.
        level = self.level
        inners = [x.inner if x.level == level else x for x in operands]
        if len(operands) > 1:
            labels = primitive.axes(operands, params)[0]
            leading = [x.ndim - len(own) for x, own in zip(operands, labels, strict=True)]
            most = max(0, *leading)
            for i, x in enumerate(operands):
                if x.level == level and leading[i] < most:
                    inners[i] = reshape(x.inner, (x.inner.shape[0], *[1] * (most - leading[i]), *x.shape), None)
                    donate &= i != 0
        try:
            result = primitive(*inners, params=params, donate=donate)
        except ValueError:
            primitive.result_spec(operands, params)  # raises the same error in terms of one example
            raise
        if isinstance(result, tuple):
            return tuple(self.wrap(each, hidden_axes=1) for each in result)
        return self.wrap(result, hidden_axes=1)

    def reveal(self, value: Value) -> NoReturn:
        raise HiddenData(
            "vmap: a mapped value differs from one example to the next, so it has no one number or ndarray",
            "In place of an `if` or a mask, compute both sides and choose with eager.where",
        )

    def outlived(self, value: Value) -> NoReturn:
        raise RuntimeError("this tensor was mapped by a vmap that has finished; return it from the function instead")

    def admit(self) -> NoReturn:
        raise ValueError(
            "vmap: cannot write a mapped value into a tensor that is not mapped; make the tensor inside the "
            "function, or pass it as a mapped argument"
        )


def _moved(value: Value, source: int, destination: int) -> Value:
    if source == destination:
        return value
    order = [axis for axis in range(value.ndim) if axis != source]
    order.insert(destination, source)
    return permute(value, order)


def _restore(value: Any, axis: int) -> Value:
    return _moved(value.inner, 0, axis)


def _check_axes(what: str, axes: Any) -> None:
    for axis in leaves(axes):
        if isinstance(axis, bool) or not hasattr(axis, "__index__"):
            raise TypeError(f"vmap: {what} must hold integers or None, not {type(axis).__name__}")


def _for_each_argument(in_axes: Any, count: int) -> Any:
    each = in_axes if isinstance(in_axes, (tuple, list)) else [in_axes] * count
    if len(each) != count:
        raise ValueError(f"vmap: in_axes has {len(each)} entries, but the call has {count} arguments")
    return each


def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    randomness: Literal["different", "same"] | None = None,
) -> Callable[..., Any]:
    """The function that gives what a loop of ``f`` and ``stack`` would, in one batched pass.

    ``in_axes`` is the axis to map over, None for an argument that every example shares, or a nest of those
    that follows the positional arguments. ``out_axes`` says the same of the results. Keyword arguments are
    shared. If ``f`` draws from ``eager.random``, ``randomness`` must say whether the examples get
    ``"different"`` numbers or the ``"same"``. An ``nn.CellList`` as ``f`` is mapped over its members too.

    >>> eager.vmap(lambda row, k: row.sum() * k, in_axes=(0, None))(eager.eye(2), 3.0)
    Tensor([3., 3.])
    """
    if not callable(f):
        raise TypeError(f"vmap: expected a function, not {type(f).__name__}")
    if randomness not in (None, "different", "same"):
        raise ValueError(f'vmap: randomness must be "different" or "same", not {randomness!r}')
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)
    if hasattr(f, "_as_ensemble"):

        def map_over(one: Callable[..., Any], members: Any, count: int, *args: Any) -> Any:
            each = _for_each_argument(in_axes, len(args))
            return vmap(one, (0, 0, *each), out_axes, randomness=randomness)(members, Tensor(range(count)), *args)

        return partial(f._as_ensemble, map_over)

    @wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        trace = Batching(randomness)
        sizes: list[int] = []

        def enter(leaf: Any, axis: Any) -> Any:
            if axis is None:
                return leaf
            value = call.value_of(leaf)
            axis = axis_index("vmap: in_axes", axis, value.ndim)
            sizes.append(value.shape[axis])
            batched = trace.wrap(_moved(value, axis, 0), hidden_axes=1)
            return call.stand_in(leaf, batched, write_back=True, without_axis=axis)

        def enter_tree(argument: Any, axes: Any) -> Any:
            if axes is None:
                return argument
            found = matching_leaves("vmap: in_axes", axes, argument, prefix=True)
            return unflatten(argument, map(enter, leaves(argument), found))

        each = _for_each_argument(in_axes, len(args))
        with Boundary("vmap", trace, _restore) as call:
            call.others = (args, kwargs)
            arguments = list(map(enter_tree, args, each))
            if len(set(sizes)) != 1:
                raise ValueError(
                    f"vmap: the mapped axes must have one length, not {sizes}" if sizes else "vmap: nothing is mapped"
                )
            trace.size, state = sizes[0], thread_state()
            outer, state.maps = state.maps, [*state.maps, trace]
            try:
                output = f(*arguments, **kwargs)
            finally:
                state.maps = outer
            outputs = leaves(output)
            axes = matching_leaves("vmap: out_axes", out_axes, output, prefix=True)
            values = [
                _stacked(trace, output_value("vmap", leaf), axis, sizes[0])
                for leaf, axis in zip(outputs, axes, strict=True)
            ]
        numpy = not call.saw_tensor and not holds_tensor((args, kwargs))
        return unflatten(
            output,
            [deliver(x, scalar=is_scalar(leaf), numpy=numpy) for x, leaf in zip(values, outputs, strict=True)],
        )

    return mapped


def _stacked(trace: Batching, value: Any, axis: Any, size: int) -> Any:
    if axis is None:
        if trace.owns(value):
            raise ValueError("vmap: out_axes is None for a result that differs from one example to the next")
        return value
    batch = value.inner if trace.owns(value) else broadcast(value, (size, *value.shape))
    if value.ndim == 0 and not trace.owns(value):
        traits.loosen(batch)  # each example's number could meet a device
    return _moved(batch, 0, axis_index("vmap: out_axes", axis, batch.ndim))
