"""``vmap``. Each mapped value is a wrapper that hides the first axis of its inner value."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np

from eager._core import records, traits
from eager._core.dispatch import Trace, thread_state
from eager._core.edits import Edits, warn_of_lost_edits
from eager._core.frames import warn
from eager._core.hidden import HiddenData
from eager._core.layout import axis_index
from eager._core.results import deliver, holds_tensor
from eager._core.tensor import Tensor
from eager._core.trees import Branches, Nest, is_edited, matching_leaves
from eager._core.value import Value
from eager._core.views import broadcast, permute, reshape
from eager._core.wrapper import Transformed
from eager._kernels.assign import InPlace
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import Pointwise, astype
from eager._kernels.stacks import pop
from eager.primitives.integers import guard_integers
from eager.transforms.boundary import ARRAYS, Boundary, is_scalar, output_value

__all__ = ["vmap"]

_ARRAY = (Tensor, np.ndarray)


class Batching(Trace):
    """One call of ``vmap``."""

    def __init__(self, randomness: str | None) -> None:
        super().__init__(differentiates=False)
        self.randomness = randomness
        self.size = 0
        self.has_numbers = False  # some of its wrappers may stand for Python numbers
        self.guards = True  # and no Block has the checks that keep those from wrapping

    @staticmethod
    def of_blocks(size: int) -> "Batching":
        """A trace that follows recorded operations."""
        trace = Batching(None)
        trace.size, trace.has_numbers, trace.guards = size, True, False
        return trace

    def example_of(self, batch: Value, weak: int) -> Value:
        self.has_numbers |= bool(weak)
        return self.wrap(batch, hidden_axes=1, weak=bool(weak))

    def _with_numbers(self, primitive: Any, operands: list[Any], params: Any, donate: bool) -> Any:
        """A batch is never weak, so each number is first converted as the operation would convert it."""
        types: Any = primitive.result_spec(operands, params)
        if self.guards:
            guard_integers(primitive, operands, params, types)
        operation = primitive.operation if isinstance(primitive, InPlace) else primitive
        dtypes = operation.loop_dtypes(operands) if isinstance(operation, Pointwise) else [x.dtype for x in operands]
        for i, (x, dtype) in enumerate(zip(operands, dtypes, strict=True)):
            if x.weak and self.owns(x):
                operands[i] = self.wrap(x.inner if x.dtype == dtype else astype(x.inner, params=dtype), hidden_axes=1)
        found = self._batched(primitive, operands, params, donate)
        if type(types) is tuple:
            return tuple(self.example_of(x.inner, kind.weak) for x, kind in zip(found, types, strict=True))
        return self.example_of(
            found.inner if found.dtype == types.dtype else astype(found.inner, params=types.dtype), types.weak
        )

    def interpret(self, primitive: Any, operands: list[Any], params: Any, donate: bool, _: bool) -> Any:
        if self.has_numbers and (primitive in (pop, as_number) or any(x.weak and self.owns(x) for x in operands)):
            return self._with_numbers(primitive, operands, params, donate)
        return self._batched(primitive, operands, params, donate)

    def _batched(self, primitive: Any, operands: list[Any], params: Any, donate: bool) -> Any:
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
            "Or branch with eager.cond, loop with eager.while_loop, and join conditions with & and |",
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
    for axis in Nest(axes, records.is_record).leaves:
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
    if randomness == "different":
        from eager._core import draws  # which loads numpy.random
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)
    options = {"in_axes": in_axes, "out_axes": out_axes, "randomness": randomness}
    if hasattr(f, "_as_ensemble"):

        def map_over(one: Callable[..., Any], members: Any, count: int, *args: Any) -> Any:
            each = _for_each_argument(in_axes, len(args))
            return vmap(one, (0, 0, *each), out_axes, randomness=randomness)(members, Tensor(range(count)), *args)

        return Transformed(f._as_ensemble, map_over).made_by(vmap, f, **options)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        trace = Batching(randomness)
        sizes: list[int] = []
        copied: list[tuple[Branches, Branches, Any]] = []

        def enter(leaf: Any, axis: Any) -> Any:
            if axis is None:
                return leaf
            leased = call.leased(leaf, axis)
            if leased is not None:
                sizes.append(leaf.shape[axis])
                return leased
            value = call.value_of(leaf)
            axis = axis_index("vmap: in_axes", axis, value.ndim)
            sizes.append(value.shape[axis])
            batched = trace.wrap(_moved(value, axis, 0) if axis else value, hidden_axes=1)
            return call.stand_in(leaf, batched, write_back=True, without_axis=axis)

        def enter_tree(argument: Any, axes: Any) -> Any:
            if axes is None:
                return argument
            if type(axes) is int and isinstance(argument, _ARRAY):
                return enter(argument, axes)
            nest = Nest(argument, None if type(axes) is int else partial(_is_mapped, axes, argument))
            found = matching_leaves("vmap: in_axes", axes, nest.outline, prefix=True)
            copy = nest.rebuilt(map(enter, nest.leaves, found))
            if nest.mutable:
                copied.append((nest.branches(argument), nest.branches(copy), axes))
            return copy

        each = _for_each_argument(in_axes, len(args))
        with Boundary("vmap", trace, _restore) as call:
            call.others, call.function = (args, kwargs), f
            arguments = list(map(enter_tree, args, each))
            if len(set(sizes)) != 1:
                raise ValueError(
                    f"vmap: the mapped axes must have one length, not {sizes}" if sizes else "vmap: nothing is mapped"
                )
            trace.size, state = sizes[0], thread_state()
            generators = draws.position() if randomness == "different" else None
            outer, state.maps = state.maps, [*state.maps, trace]
            try:
                output = f(*arguments, **kwargs)
            finally:
                state.maps = outer
            if generators is not None:
                draws.warn_of_draws("vmap", generators)
            if type(output) is Tensor and type(out_axes) is int and not copied:
                outputs, values = None, [_stacked(trace, output_value("vmap", output), out_axes, sizes[0])]
            else:
                outputs = Nest(output)
                axes = matching_leaves("vmap: out_axes", out_axes, outputs.outline, prefix=True)
                values = [
                    _stacked(trace, output_value("vmap", leaf), axis, sizes[0])
                    for leaf, axis in zip(outputs.leaves, axes, strict=True)
                ]
                edited = _stacked_edits(trace, copied) if copied else []
        numpy = not call.saw_tensor and not holds_tensor((args, kwargs))
        if outputs is None:
            return deliver(values[0], is_scalar(output), numpy)
        for branches, edits, items in edited:
            stored = [deliver(x, scalar=False, numpy=numpy) if isinstance(x, Value) else x for x in items]
            edits.apply("vmap", branches, stored, (args, kwargs))
        return outputs.rebuilt(
            [deliver(x, scalar=is_scalar(leaf), numpy=numpy) for x, leaf in zip(values, outputs.leaves, strict=True)]
        )

    return Transformed(mapped).made_by(vmap, f, **options)


def _is_mapped(axes: Any, tree: Any, record: Any) -> bool:
    """Whether ``axes`` map any of a dataclass that is in ``tree``. If not, the function gets the dataclass itself."""
    if axes is None:
        return False
    if tree is record or not (records.is_container(axes) and records.is_container(tree)):
        return any(x is record for x in records.everything_in(tree)) and records.holds_numbers(record)
    inside = records.contents(tree)
    return any(_is_mapped(each, inside.get(key), record) for key, each in records.contents(axes).items())


def _stacked_edits(trace: Batching, copied: list[tuple[Branches, Branches, Any]]) -> list[Any]:
    """For each argument whose dataclasses the function changed: the caller's, the edits, and what they store."""
    found: list[Any] = []
    copied = [each for each in copied if is_edited(each[1])]
    if copied:
        warn_of_lost_edits("vmap", [branch for _, copies, _ in copied for branch in copies])
    for branches, copies, axes in copied:
        if not (edits := Edits(copies)):
            continue
        if records.is_container(axes):
            warn(
                "vmap: the function changed a dataclass whose in_axes is a nest, which does not say "
                "where new items belong, so the caller will not see the change; return them, or map it along one axis"
            )
            continue
        items = [
            _stacked(trace, output_value("vmap", leaf), axes, trace.size) if isinstance(leaf, ARRAYS) else leaf
            for leaf in edits.leaves
        ]
        found.append((branches, edits, items))
    return found


def _stacked(trace: Batching, value: Any, axis: Any, size: int) -> Any:
    if axis is None:
        if trace.owns(value):
            raise ValueError("vmap: out_axes is None for a result that differs from one example to the next")
        return value
    batch = value.inner if trace.owns(value) else broadcast(value, (size, *value.shape))
    if value.ndim == 0 and not trace.owns(value):
        traits.loosen(batch)  # each example's number could meet a device
    return _moved(batch, 0, axis_index("vmap: out_axes", axis, batch.ndim))
