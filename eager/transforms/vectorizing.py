"""``vmap``: its arguments and results, and the loop over the examples that it falls back on."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from eager._core import records, ref, traits
from eager._core.convert import hold
from eager._core.dispatch import recorder, settled, thread_state
from eager._core.edits import Edits, warn_of_lost_edits
from eager._core.frames import warn
from eager._core.functions import join
from eager._core.hidden import Limit
from eager._core.layout import axis_index
from eager._core.results import deliver, holds_tensor
from eager._core.tensor import Tensor
from eager._core.trees import Branches, Nest, is_edited, matching_leaves
from eager._core.value import Value
from eager._core.views import broadcast, permute
from eager._core.wrapper import Transformed
from eager.primitives.elementwise import maximum
from eager.transforms.batching import NO_ONE_NUMBER, Batching
from eager.transforms.boundary import ARRAYS, Boundary, is_scalar, output_value
from eager.transforms.calling import entry
from eager.transforms.calling.fallback import Fallback, cause, cause_of, may_give_way, reveal_beneath
from eager.transforms.calling.state import Taken, is_recording, state

__all__ = ["vmap"]

_ARRAY = (Tensor, np.ndarray)


def _moved(value: Value, source: int, destination: int) -> Value:
    if source == destination:
        return value
    order = [axis for axis in range(value.ndim) if axis != source]
    order.insert(destination, source)
    return permute(value, order)


def _example(number: int, leaf: Any, axis: int) -> Any:
    """A batch of one."""
    return leaf[(slice(None),) * axis + (slice(number, number + 1),)]


def _restore(trace: Batching, value: Any, axis: int) -> Value:
    return _moved(broadcast(settled(value), (1, *value.shape)) if trace.gave_way else value.inner, 0, axis)


def _check_axes(what: str, axes: Any) -> None:
    for axis in Nest(axes, records.is_record).leaves:
        if isinstance(axis, bool) or not hasattr(axis, "__index__"):
            raise TypeError(f"vmap: {what} must hold integers or None, not {type(axis).__name__}")


def _for_each_argument(in_axes: Any, count: int) -> Any:
    each = in_axes if isinstance(in_axes, (tuple, list)) else [in_axes] * count
    if len(each) != count:
        raise ValueError(f"vmap: in_axes has {len(each)} entries, but the call has {count} arguments")
    return each


class _Options(NamedTuple):
    f: Callable[..., Any]
    in_axes: Any
    out_axes: Any
    randomness: str | None
    strict: bool
    fallback: Fallback


class _Pass:
    """One run of the function: on the whole batch, or on the example with this ``number``."""

    def __init__(self, options: _Options, number: int | None = None) -> None:
        self.options, self.number, self.trace = options, number, Batching(options.randomness)
        self.sizes: list[int] = []
        self.copied: list[tuple[Branches, Branches, Any]] = []
        self.taken: Taken | None = None
        self.limit: Limit | None = None  # what has made it give up, with nothing done

    def _enter(self, leaf: Any, axis: Any) -> Any:
        call = self.call
        if axis is None:
            return leaf
        if self.number is not None:
            leaf = _example(self.number, leaf, axis_index("vmap: in_axes", axis, leaf.ndim))
        if (leased := call.leased(leaf, axis)) is not None:
            self.sizes.append(leaf.shape[axis])
            return leased
        value = call.value_of(leaf)
        axis = axis_index("vmap: in_axes", axis, value.ndim)
        self.sizes.append(value.shape[axis])
        batched = self.trace.wrap(_moved(value, axis, 0) if axis else value, hidden_axes=1)
        return call.stand_in(leaf, batched, write_back=True, without_axis=axis)

    def _enter_tree(self, argument: Any, axes: Any) -> Any:
        if axes is None:
            return argument
        if type(axes) is int and isinstance(argument, _ARRAY):
            return self._enter(argument, axes)
        nest = Nest(argument, None if type(axes) is int else partial(_is_mapped, axes, argument))
        found = matching_leaves("vmap: in_axes", axes, nest.outline, prefix=True)
        copy = nest.rebuilt(map(self._enter, nest.leaves, found))
        if nest.mutable:
            self.copied.append((nest.branches(argument), nest.branches(copy), axes))
        return copy

    def _narrow(self) -> None:
        self.call.narrow(partial(_example, 0))
        self.trace.gave_way = True
        ref.finish(self.trace)

    def _give_way(self, value: Value) -> None:
        options = self.options
        if not (may_give_way() and self.trace.size and self.trace in thread_state().maps):
            raise options.fallback.refusal(*NO_ONE_NUMBER)
        if self.taken is None:  # earlier calls needed no conversion, and the next will have it
            entry.note_plain(options.f, None, False)
        else:
            self.taken.needed = True
            options.fallback.announce(cause())
        self._narrow()
        reveal_beneath(value)

    def _call(self, arguments: list[Any], kwargs: dict[str, Any]) -> Any:
        f, in_axes, _, _, strict, _ = self.options
        way = entry.way(in_axes, arguments, kwargs)
        if not strict and state.taken is None and recorder() is None and entry.is_plain(f, way):
            try:
                return f(*arguments, **kwargs)
            except Exception:
                entry.note_plain(f, None, False)
                raise
        with Taken(self.trace.level, strict) as self.taken:
            try:
                output = entry.call(f, arguments, kwargs)
            except Limit as limit:
                if not self._may_start_again():
                    raise
                self.call.drop_writes()
                self.limit, output = limit, ()
        entry.note_plain(f, way, not self.taken.needed)
        return output

    def _may_start_again(self) -> bool:
        taken = self.taken
        assert taken is not None, "only converted code is recorded"
        if self.number is not None or taken.effects or taken.writes or is_recording() or not self.trace.size:
            return False
        return (taken.captured or taken.rolled or taken.windowed) and may_give_way()

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "_Pass":
        trace, sizes, (f, in_axes, out_axes, randomness, _, _) = self.trace, self.sizes, self.options
        each = _for_each_argument(in_axes, len(args))
        with Boundary("vmap", trace, partial(_restore, trace)) as self.call:
            self.call.others, self.call.function = (args, kwargs), f
            arguments = list(map(self._enter_tree, args, each))
            if len(set(sizes)) != 1:
                raise ValueError(
                    f"vmap: the mapped axes must have one length, not {sizes}" if sizes else "vmap: nothing is mapped"
                )
            trace.size, thread = sizes[0], thread_state()
            if randomness == "different":
                from eager._core import draws  # which loads numpy.random

                generators = draws.position()
            outer, thread.maps, trace.give_way = thread.maps, [*thread.maps, trace], self._give_way
            try:
                if self.number is not None:
                    self._narrow()
                output = self._call(arguments, kwargs)
            finally:
                thread.maps, trace.give_way = outer, None
            if randomness == "different" and not (trace.gave_way or self.limit):
                draws.warn_of_draws("vmap", generators)
            if self.limit is None:
                self._leave(output, out_axes)
        return self

    def _leave(self, output: Any, out_axes: Any) -> None:
        if type(output) is Tensor and type(out_axes) is int:
            self.outputs, self.leaves, self.axes = None, [output], [out_axes]
            self.values = [self._stacked(output, out_axes)]
        else:
            self.outputs = outputs = Nest(output)
            self.leaves = outputs.leaves
            self.axes = matching_leaves("vmap: out_axes", out_axes, outputs.outline, prefix=True)
            self.values = list(map(self._stacked, self.leaves, self.axes))
        self.edited = self._stacked_edits() if self.copied else ()

    def _stacked(self, leaf: Any, axis: Any) -> Any:
        trace = self.trace
        value: Any = output_value("vmap", leaf)
        value, size = (settled(value), 1) if trace.gave_way else (value, trace.size)
        if axis is None:
            if trace.owns(value):
                raise ValueError(_DIFFERS)
            return value
        batch = value.inner if trace.owns(value) else broadcast(value, (size, *value.shape))
        if value.ndim == 0 and not trace.owns(value):
            traits.loosen(batch)  # each example's number could meet a device
        return _moved(batch, 0, axis_index("vmap: out_axes", axis, batch.ndim))

    def _stacked_edits(self) -> list[Any]:
        """For each argument whose dataclasses the function changed: the caller's, the edits, what they store, where."""
        found: list[Any] = []
        copied = [each for each in self.copied if is_edited(each[1])]
        if copied:
            warn_of_lost_edits("vmap", [branch for _, copies, _ in copied for branch in copies])
        for branches, copies, axes in copied:
            if not (edits := Edits(copies)):
                continue
            if records.is_container(axes):
                warn(
                    "vmap: the function changed a dataclass whose in_axes is a nest, which does not say where new "
                    "items belong, so the caller will not see the change; return them, or map it along one axis"
                )
                continue
            items = [self._stacked(leaf, axes) if isinstance(leaf, ARRAYS) else leaf for leaf in edits.leaves]
            found.append((branches, edits, items, axes))
        return found

    def delivered(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        numpy = not self.call.saw_tensor and not holds_tensor((args, kwargs))
        for branches, edits, items, _ in self.edited:
            stored = [deliver(x, scalar=False, numpy=numpy) if isinstance(x, Value) else x for x in items]
            edits.apply("vmap", branches, stored, (args, kwargs))
        if self.outputs is None:
            return deliver(self.values[0], is_scalar(self.leaves[0]), numpy)
        return self.outputs.rebuilt(
            [deliver(x, is_scalar(y), numpy) for x, y in zip(self.values, self.leaves, strict=True)]
        )


_DIFFERS = "vmap: out_axes is None for a result that differs from one example to the next"


def _joined(values: Any, axis: Any) -> Any:
    """The batch of these batches of one."""
    if not isinstance(values[0], Value):
        return values[0]
    if len(shapes := {tuple(each.shape) for each in values}) > 1:
        raise ValueError(
            f"vmap: the examples give results of unlike shapes, such as {sorted(shapes)[:2]} as batches of 1"
        )
    if axis is not None:
        return join(list(values), axis_index("vmap: out_axes", axis, values[0].ndim), False)
    first = hold(values[0])
    if not all(((hold(each) == first) | (first != first)).all() for each in values[1:]):
        raise ValueError(_DIFFERS)
    return values[0]


def _looped(first: _Pass, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Pass:
    """The first pass, with the results of every example."""
    passes, draws = [] if first.limit else [first], first.trace.first_draws
    reached: list[tuple[Tensor, Tensor]] = []
    for number in range(len(passes), first.sizes[0]):
        for generator, start in draws.values():
            reached.append((generator, generator.copy()))
            generator[...] = hold(start)
        each = _Pass(first.options, number)
        each.trace.first_draws = draws
        passes.append(each.run(args, kwargs))
    for generator, end in reached:
        generator[...] = maximum(generator, end)
    first, outline = passes[0], passes[0].outputs.outline if passes[0].outputs else 0
    rows = [
        matching_leaves("vmap: the results", x.outputs.rebuilt(x.values) if x.outputs else x.values[0], outline)
        for x in passes
    ]
    first.values = list(map(_joined, zip(*rows, strict=True), first.axes))
    if len({tuple(len(edit[2]) for edit in each.edited) for each in passes}) > 1:
        raise ValueError("vmap: the examples change a dataclass in unlike ways; return the new values")
    for k, (_, _, items, axis) in enumerate(first.edited):
        items[:] = [_joined(column, axis) for column in zip(*(each.edited[k][2] for each in passes), strict=True)]
    return first


def _mapped(options: _Options, /, *args: Any, **kwargs: Any) -> Any:
    found = _Pass(options).run(args, kwargs)
    if found.limit is not None:
        options.fallback.announce(cause_of(found.limit))
    return (_looped(found, args, kwargs) if found.trace.gave_way or found.limit else found).delivered(args, kwargs)


def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    randomness: Literal["different", "same"] | None = None,
    strict: bool = False,
) -> Callable[..., Any]:
    """The function that gives what a loop of ``f`` and ``stack`` would, in one batched pass.

    ``in_axes`` is the axis to map over, None for an argument that every example shares, or a nest of those
    that follows the positional arguments. ``out_axes`` says the same of the results. Keyword arguments are
    shared. If ``f`` draws from ``eager.random``, ``randomness`` must say whether the examples get
    ``"different"`` numbers or the ``"same"``. An ``nn.CellList`` as ``f`` is mapped over its members too.

    ``f`` may branch and loop on its data. Where that cannot be batched, the examples run one at a time with a
    warning, or with ``strict`` the call raises.

    >>> eager.vmap(lambda row, k: row.sum() * k, in_axes=(0, None))(eager.eye(2), 3.0)
    Tensor([3., 3.])
    """
    if not callable(f):
        raise TypeError(f"vmap: expected a function, not {type(f).__name__}")
    if randomness not in (None, "different", "same"):
        raise ValueError(f'vmap: randomness must be "different" or "same", not {randomness!r}')
    if type(strict) is not bool:
        raise TypeError(f"vmap: strict must be True or False, not {strict!r}")
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)
    given = {"in_axes": in_axes, "out_axes": out_axes, "randomness": randomness, "strict": strict}
    options = _Options(f, in_axes, out_axes, randomness, strict, Fallback("vmap"))
    if hasattr(f, "_as_ensemble"):

        def map_over(one: Callable[..., Any], members: Any, count: int, *args: Any) -> Any:
            each = (0, 0, *_for_each_argument(in_axes, len(args)))
            return _mapped(options._replace(f=one, in_axes=each), members, Tensor(range(count)), *args)

        return Transformed(f._as_ensemble, map_over).made_by(vmap, f, **given)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        return _mapped(options, *args, **kwargs)

    return Transformed(mapped).made_by(vmap, f, **given)


def _is_mapped(axes: Any, tree: Any, record: Any) -> bool:
    """Whether ``axes`` map any of a dataclass that is in ``tree``. If not, the function gets the dataclass itself."""
    if axes is None:
        return False
    if tree is record or not (records.is_container(axes) and records.is_container(tree)):
        return any(x is record for x in records.everything_in(tree)) and records.holds_numbers(record)
    inside = records.contents(tree)
    return any(_is_mapped(each, inside.get(key), record) for key, each in records.contents(axes).items())
