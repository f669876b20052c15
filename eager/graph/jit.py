"""``jit``: record once for each signature, and replay the plan."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any

import numpy as np

from eager._core import cell, traits
from eager._core.convert import hold, operand
from eager._core.dispatch import swap_recorder
from eager._core.memory import retain
from eager._core.parameter import Parameter, twin_of
from eager._core.records import holds_arrays
from eager._core.replay import Plan
from eager._core.results import deliver
from eager._core.tensor import Tensor
from eager._core.trees import Nest, unflatten
from eager._core.value import Value
from eager._core.wrapper import Explainable
from eager._kernels.stacks import push
from eager.graph._calls import Compiled, Replay, distinct_roots
from eager.graph.arguments import Containers, check_second_names
from eager.graph.attributes import watching_attributes, watching_variables
from eager.graph.draws import watching_draws
from eager.graph.fuse import fuse
from eager.graph.inlining import Inlining
from eager.ir.block import Block
from eager.ir.planning.listing import Explanation
from eager.ir.planning.planner import make_plan
from eager.ir.printer import printed
from eager.ir.programs import Call
from eager.ir.tracing import Tracing
from eager.primitives.integers import guard_integers

__all__ = ["jit"]

_ARRAYS = (Tensor, np.ndarray)


class _Tracing(Tracing):
    advice = (
        "Choose between results with eager.cond or eager.where, and loop with eager.while_loop",
        "Or use eager.fuse, which runs the Python on every call, or name the argument in static_argnums",
    )

    def __init__(self) -> None:
        super().__init__(captures=False)
        self.guard_integers = guard_integers
        self.borrower: Any = None  # the tape whose stacks last as long as the call

    def lends_stacks(self, tape: Any, operands: list[Value]) -> bool:
        # Each stack must be popped once, by all examples alike. A second tape's would add to the first's memory.
        if tape.pulled_once and tape.level > self.level and not any(each.level for each in operands):
            self.borrower = self.borrower or tape
            return self.borrower is tape
        return False


class _Result:
    """Marks the place of an array in the recorded output."""

    def __init__(self, leaf: Any) -> None:
        self.numpy = not isinstance(leaf, Tensor)
        self.scalar = not self.numpy and traits.is_scalar(leaf)


class _Program:
    """What one call recorded."""

    def __init__(self, block: Block, written: list[int], output: Nest) -> None:
        self.block, self.written, self.outline = block, written, output.outline
        self.marks = [_Result(leaf) if isinstance(leaf, _ARRAYS) else leaf for leaf in output.leaves]
        self.containers: Any = None

    def plan(self, inputs: list[Value]) -> Plan:
        return make_plan(self.block, inputs, (), self.written)

    @cached_property
    def interpret(self) -> Callable[[list[Value], list[Tensor]], list[Any]]:
        return Inlining(self.block.pruned(), self.written).run

    def deliver(self, values: list[Value], numpy: bool) -> Any:
        values.reverse()
        found = [deliver(values.pop(), x.scalar, numpy or x.numpy) if type(x) is _Result else x for x in self.marks]
        return unflatten(self.outline, found)

    def edited(self, results: tuple[Any, list[Any]], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.containers.edit(args, kwargs, results[1])
        return results[0]


def _captured(tracing: _Tracing, values: list[Any]) -> Replay | None:
    """What stands for the recording while an outer transform, whose values the function met outside any tensor, runs.

    ``A[j]`` holds its index in that way, and a pullback what it has saved. A recording could not read those afresh.
    """
    running: list[tuple[object, str, object]] = [(each, "running", True) for each in tracing.captors or ()]
    running += [(each.trace, "alive", True) for each in values if each.level > 1]
    if not running:
        return None
    replay = Replay(None, [], [], [], running, None, False, False, False, 0)
    replay.captured = True
    return replay


def _stand_in(argument: Tensor, value: Value) -> Tensor:
    if traits.is_scalar(argument):
        return hold(value, True)
    if type(argument) is Tensor:
        fresh = cell.stand_in(value, None, traits.logical_strides(argument), traits.is_readonly(argument))
        return traits.standing_for_ndarray(fresh, traits.stands_for_ndarray(argument))
    twin: Tensor = twin_of(argument, value)
    return twin


def _as_new(leaf: Any) -> Any:
    """A result as a replay would give it: never an argument, an outer array or a view of one."""
    if isinstance(leaf, Tensor):
        return hold(operand(leaf), traits.is_scalar(leaf))
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


class _Jitted(Compiled, Explainable):
    __slots__ = ("_f", "_recipe", "_static")
    _transform = "jit"

    def __init__(self, f: Callable[..., Any], positions: list[int]) -> None:
        self._f, self._static = f, _static_arguments(f, positions)
        self._recipe = (jit, (f, positions))
        super().__init__(self._static)
        update_wrapper(self, f, updated=())

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The branches, loops, kernels and buffers of a call with these arguments. Nothing is computed or written."""
        program, inputs = self.inputs_for(args, kwargs)
        parts = [printed(program.block)] if program.block.programs else []
        if inputs is not None:
            parts.append(program.plan(inputs).describe())
        elif not parts:
            raise TypeError("jit makes no plan for sharded tensors; explain the function under fuse")
        else:
            parts.append("Its kernels depend on the data or on the sharding, so it has no one plan.")
        return Explanation("\n\n".join(parts))

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any], cells: list[Tensor], by_root: bool) -> Replay:
        """Arguments get cells of their own, unless ``by_root``: then they are bound as outer tensors are."""
        tracing, containers = _Tracing(), Containers(args, kwargs, self._static)
        outer = swap_recorder(tracing)
        try:
            if by_root:
                inputs, own, given = [], [], cells
                roots = distinct_roots(cells)
                for root in roots:
                    operand(root)
                if [id(root) for root, _ in tracing.bindings()] != list(map(id, roots)):
                    raise ValueError("jit: the function writes an argument that it also reaches another way")
            else:
                inputs = list(map(tracing.input_for, cells))
                own = given = list(map(_stand_in, cells, inputs))
                roots = []
            positional, named = containers.filled(iter(given))
            with watching_draws(tracing), watching_attributes(tracing), watching_variables(tracing, self._f):
                output = self._f(*positional, **named)
            stored = containers.note_edits()
            if containers.signature_was_edited():
                tracing.assume([(tracing, "running", True)])  # so this recording serves only this call
            is_result = partial(containers.is_result, level=tracing.level)
            nest = Nest(output if stored is None else (output, stored), is_result, numeric=False)
            results = [retain(operand(leaf)) for leaf in nest.leaves if isinstance(leaf, _ARRAYS)]
            bindings = tracing.bindings()
            inputs += [tracing.initial[id(root)] for root, _ in bindings]
            finals = [operand(each) for each in own + [stand_in for _, stand_in in bindings]]
            written = [i for i, final in enumerate(finals) if final is not inputs[i]]
            private = [i for i in written if tracing.untouched(finals[i]) is inputs[i]]
            results = [finals[i] for i in written] + results
            if captured := _captured(tracing, results):
                return captured
            block = tracing.block(inputs, results)
        finally:
            swap_recorder(outer)
            tracing.end()
            containers.close()
        check_second_names(self._f, [cells[i] for i in written if i < len(own)])
        if block.programs:
            block = block.pruned()
            if tracing.borrower is not None and push in block.primitives:
                block = Block.of(Call(block, scoped=True), block.inputs)
        program = _Program(block, written, nest)
        planned = not tracing.shards and (not block.programs or block.plannable)
        lone = 1 + program.marks[0].scalar if isinstance(output, Tensor) and stored is None else 0
        bound = [root for root, _ in bindings[len(roots) :]]
        # `weights=` goes by a Parameter's identity and flag, and a cell made inside a transform ends with it.
        distinct = written + [i for i, each in enumerate(cells) if isinstance(each, Parameter)]
        assumed: list[tuple[object, str, object]] = [
            *tracing.assumed,
            *containers.assumptions(),
            *((root, "requires_grad", root.requires_grad) for root in bound if isinstance(root, Parameter)),
            *((trace, "alive", True) for root in bound for trace in traits.followers(root) if trace.alive),
        ]
        flags = (tracing.draws, planned, tracing.has_rules, lone)
        replay = Replay(program, bound, written, distinct, assumed, tracing.guard, *flags)
        replay.private_writes = private
        if stored is not None:
            replay.edits, program.containers = True, containers
        return replay

    def unrecorded(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the Python, for a transform or an inspector that needs more than the recorded operations."""
        nest = Nest(fuse(self._f)(*args, **kwargs), holds_arrays, numeric=False)
        return nest.rebuilt(map(_as_new, nest.leaves))


def jit(f: Callable[..., Any], static_argnums: int | Sequence[int] = ()) -> _Jitted:
    """``f``, recorded once for each signature and then replayed in one native loop.

    Arrays and Python floats are run-time inputs. Ints, bools, strings, hashable objects and the arguments in
    ``static_argnums`` are part of the signature. Outer tensors and Parameters are read and written afresh on
    every call. Setting an attribute of a Cell that ``f`` read makes the next call record again, and any other Python
    state is frozen. ``explain(*args)`` on the result lists the kernels.

    >>> total = eager.zeros(())
    >>> accumulate = eager.jit(lambda x: eager.ops.assign_add(total, x.sum()))
    >>> accumulate(eager.ones(2)), accumulate(eager.ones(2))
    (Tensor(2.), Tensor(4.))
    """
    if not callable(f):
        raise TypeError(f"jit: expected a function, not {type(f).__name__}")
    positions = list(static_argnums) if isinstance(static_argnums, Sequence) else [static_argnums]
    if any(type(position) is not int for position in positions):
        raise TypeError(f"jit: static_argnums must be an int or a sequence of ints, not {static_argnums!r}")
    return _Jitted(f, positions)


def _static_arguments(f: Callable[..., Any], positions: list[int]) -> set[int | str]:
    """The positions, and the names by which the same arguments can be passed."""
    try:
        parameters = list(inspect.signature(f).parameters.values()) if positions else []
    except (TypeError, ValueError):  # a built-in that does not say
        parameters = [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    open_ended = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    static: set[int | str] = set()
    for position in positions:
        if position < 0 if open_ended else not -len(names) <= position < len(names):
            raise ValueError(f"jit: static_argnums has {position}, which names no positional argument")
        position += len(names) if position < 0 else 0
        static.update([position, *names[position : position + 1]])
    return static


jit.__module__ = "eager"  # a pickle of a jitted function names it
