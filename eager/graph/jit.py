"""``jit``: record once for each signature, and replay the plan."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from eager._core import ref, traits
from eager._core.caching import cached_property
from eager._core.convert import hold, operand
from eager._core.dispatch import swap_recorder, thread_state
from eager._core.hidden import Limit, PathLimit, SliceLimit, is_of_data
from eager._core.memory import retain
from eager._core.parameter import Parameter, twin_of
from eager._core.records import holds_arrays
from eager._core.replay import Plan
from eager._core.results import deliver, holds_tensor
from eager._core.sharded import installed
from eager._core.tensor import Tensor
from eager._core.trees import Nest, leaves, unflatten
from eager._core.value import Value
from eager._core.wrapper import Explainable
from eager._kernels.stacks import push
from eager.codegen import choosing
from eager.codegen.gathering import account_of_kernels, gathered
from eager.graph._calls import Compiled, Finished, Replay, distinct_roots, python_replay
from eager.graph.arguments import Containers, check_second_names
from eager.graph.attributes import watching_attributes, watching_variables
from eager.graph.draws import watching_draws
from eager.graph.fuse import fuse
from eager.graph.inlining import Inlining
from eager.graph.recording import Recorded, StartOver, WouldGiveWay
from eager.ir.block import Block
from eager.ir.printer import printed
from eager.ir.programs import Call
from eager.planning import tiers
from eager.planning.listing import Explanation
from eager.planning.planner import make_plan
from eager.transforms.calling import entry
from eager.transforms.calling.fallback import Fallback, cause_of, may_give_way
from eager.transforms.calling.state import Taken, is_recording, state

__all__ = ["jit"]

_ARRAYS = (Tensor, np.ndarray)


class _Result:
    """Marks the place of an array in the recorded output."""

    def __init__(self, leaf: Any) -> None:
        self.numpy = not isinstance(leaf, Tensor)
        self.scalar = not self.numpy and traits.is_scalar(leaf)


class _Program:
    """What one call recorded."""

    def __init__(self, block: Block, written: list[int], output: Nest, notes: dict[str, str]) -> None:
        self.block, self.written, self.outline, self.notes = block, written, output.outline, notes
        self.marks = [_Result(leaf) if isinstance(leaf, _ARRAYS) else leaf for leaf in output.leaves]
        self.containers: Any = None
        self.fast_math = self.shards = False

    def plan(self, inputs: list[Value]) -> Plan:
        return tiers.tiered_plan(self.block, inputs, (), self.written, fast_math=self.fast_math)

    @cached_property
    def _inlining(self) -> Inlining:
        return Inlining(self.block.pruned(), self.written)

    def interpret(self, inputs: list[Value], refs: list[Tensor]) -> list[Any]:
        outer, choosing.jit.fast_math = choosing.jit.fast_math, self.fast_math
        try:
            return self._inlining.run(inputs, refs)
        finally:
            choosing.jit.fast_math = outer

    def deliver(self, values: list[Value], numpy: bool) -> Any:
        values.reverse()
        found = [deliver(values.pop(), x.scalar, numpy or x.numpy) if type(x) is _Result else x for x in self.marks]
        return unflatten(self.outline, found)

    def edited(self, results: tuple[Any, list[Any]], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.containers.edit(args, kwargs, results[1])
        return results[0]


def _captured(tracing: Recorded, values: list[Any]) -> Replay | None:
    """What stands for the recording while an outer transform, whose values the function met outside any tensor, runs.

    ``A[j]`` holds its index in that way, and a pullback what it has saved. A recording could not read those afresh.
    """
    running: list[tuple[object, str, object]] = [(each, "running", True) for each in tracing.captors or ()]
    running += [(each.trace, "alive", True) for each in values if each.level > 1]
    return python_replay("it closes over values of a transform that is still running", running) if running else None


def _stand_in(argument: Tensor, value: Value) -> Tensor:
    if traits.is_scalar(argument):
        return hold(value, True)
    if type(argument) is Tensor:
        fresh = ref.stand_in(value, None, traits.logical_strides(argument), traits.is_readonly(argument))
        return traits.marked_as_ndarray(fresh, traits.is_marked_as_ndarray(argument))
    twin: Tensor = twin_of(argument, value)
    return twin


def _as_results(output: Any, numpy: bool = False) -> Any:
    """As a replay would give them: never an argument, an outer array or a view of one."""

    def as_new(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return deliver(operand(leaf), traits.is_scalar(leaf), numpy)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    nest = Nest(output, holds_arrays, numeric=False)
    return nest.rebuilt(map(as_new, nest.leaves))


class _Jitted(Compiled, Explainable):
    __slots__ = ("_f", "_fallback", "_fast_math", "_recipe", "_shards", "_static", "_strict", "_unrolls", "_windows")
    _transform = "jit"

    def __init__(self, f: Callable[..., Any], positions: list[int], strict: bool, fast_math: bool) -> None:
        self._f, self._static, self._strict = f, _static_arguments(f, positions), strict
        options: dict[str, Any] = {name: True for name, flag in (("strict", strict), ("fast_math", fast_math)) if flag}
        self._recipe, self._fast_math = (partial(jit, **options) if options else jit, (f, positions)), fast_math
        self._fallback, self._unrolls, self._windows = Fallback("jit"), False, True
        self._shards = False
        super().__init__(self._static)
        update_wrapper(self, f, updated=())

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The branches, loops, kernels and buffers of a call with these arguments. Nothing is computed or written."""
        try:
            replay, program, inputs = self.inputs_for(args, kwargs)
        except WouldGiveWay as stopped:
            return Explanation(self._fallback.said(stopped.args[0]))
        if replay.runs_python is not None:
            return Explanation(f"jit makes no plan for this call, but runs its Python: {replay.runs_python}")
        parts = [printed(program.block)] if program.block.programs else []
        if inputs is not None:
            kernels = make_plan(tiers.prepared(program.block, inputs), inputs, (), program.written).describe()
            parts.append(
                "\n".join([kernels, *tiers.account_of(program.block, inputs, program.written, self._fast_math)])
            )
        elif program.shards:
            pieces = installed().local_form(Call(program.block.pruned()), program.block.inputs).block
            parts = [f"On this process's pieces, with a plan for the work between collectives:\n{printed(pieces)}"]
        else:
            plan = "Its kernels depend on the data, so it has no one plan."
            parts.append("\n".join([plan, *tiers.account_of(program.block, None, (), self._fast_math)]))
        parts += ["\n".join(rows)] if (rows := account_of_kernels(program.block)) else []
        notes = [f"{where}: {what}" for where, what in program.notes.items()]
        return Explanation("\n\n".join(parts + ["\n".join(notes)] * bool(notes)))

    def _is_more_careful(self, limit: Limit, taken: Taken, has_run: bool) -> bool:
        """Give up a shortcut that may have led here, if any. Python that ``has_run`` has had its effects."""
        may_run = (taken.captured or taken.windowed) and not self._strict and not (has_run and taken.effects)
        if isinstance(limit, SliceLimit) and taken.windowed and self._windows:
            self._windows = False
        elif taken.rolled and not self._unrolls:
            self._unrolls = True
        elif may_run and may_give_way():
            return False
        else:
            raise limit
        self.forget()
        return True

    def retreat(self, limit: Any, taken: Taken, has_run: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call whose data the recording could not follow. It has written nothing."""
        if not isinstance(limit, Limit) and (not (taken.handles and is_of_data(limit)) or (has_run and taken.effects)):
            raise limit
        if self._shards:  # a rank that began again alone would take the others' later collectives for its first
            installed().meet("running a jitted function again, since its data went beyond the recording")
        if not isinstance(limit, Limit):
            error, limit = (
                limit,
                PathLimit(f"a handler may be meant for the {type(limit).__name__} that the data raise"),
            )
            limit.__cause__, taken.captured = error, True
            if not may_give_way() or self._strict:
                raise limit
        elif self._is_more_careful(limit, taken, has_run):
            return self(*args, **kwargs)
        self._fallback.announce(cause_of(limit))
        return self.unrecorded(args, kwargs)

    def record(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], refs: list[Tensor], by_root: bool, runs: bool
    ) -> Replay:
        """Arguments get refs of their own, unless ``by_root``: then they are bound as outer tensors are.

        If the function needs data and this call ``runs``, it goes on as plain Python, and raises Finished.
        """
        while True:
            tracing = Recorded(self._fallback, (self._f, args, kwargs, refs), runs)
            taken = Taken(tracing.level, self._strict, self._unrolls, self._windows)
            try:
                return self._recorded(tracing, taken, args, kwargs, refs, by_root)
            except StartOver as stopped:
                why = stopped.args[0]
            except Limit as limit:
                if tracing.gave_way:
                    raise
                if self._is_more_careful(limit, taken, True):
                    continue
                why = cause_of(limit)
            if not runs:
                raise WouldGiveWay(why)
            self._fallback.announce(why)
            return python_replay(f"{why.where}: {why.reason}", [])

    def _recorded(
        self,
        tracing: Recorded,
        taken: Taken,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        refs: list[Tensor],
        by_root: bool,
    ) -> Replay:
        containers = Containers(args, kwargs, self._static)
        outer = swap_recorder(tracing)
        try:
            if by_root:
                inputs, own, given = [], [], refs
                roots = distinct_roots(refs)
                for root in roots:
                    operand(root)
                if [id(root) for root, _ in tracing.bindings()] != list(map(id, roots)):
                    raise ValueError("jit: the function writes an argument that it also reaches another way")
            else:
                inputs = list(map(tracing.input_for, refs))
                own = given = list(map(_stand_in, refs, inputs))
                roots = []
            positional, named = containers.filled(iter(given))
            try:
                with taken, watching_draws(tracing), watching_attributes(tracing), watching_variables(tracing, self._f):
                    output = entry.call(self._f, positional, named)
            finally:
                if tracing.gave_way:
                    tracing.write_back(refs, own, inputs)
                    containers.hand_back(args, kwargs, dict(zip(map(id, own), refs, strict=False)))
            if tracing.gave_way:
                numpy = any(isinstance(x, np.ndarray) for x in leaves((args, kwargs))) and not holds_tensor(
                    (args, kwargs)
                )
                raise Finished(python_replay(tracing.reason, []), _as_results(output, numpy))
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
        check_second_names(self._f, [refs[i] for i in written if i < len(own)])
        if block.programs:
            block = block.pruned()
            if tracing.borrower is not None and push in block.primitives:
                block = Block.of(Call(block, scoped=True), block.inputs)
        program = _Program(block, written, nest, taken.notes)
        program.fast_math, program.shards = self._fast_math, tracing.shards
        self._shards |= tracing.shards
        planned = not tracing.shards and (not block.programs or (block.plannable and gathered(block) is block))
        lone = 1 + program.marks[0].scalar if isinstance(output, Tensor) and stored is None else 0
        bound = [root for root, _ in bindings[len(roots) :]]
        # `weights=` goes by a Parameter's identity and flag, and a ref made inside a transform ends with it.
        distinct = written + [i for i, each in enumerate(refs) if isinstance(each, Parameter)]
        assumed: list[tuple[object, str, object]] = [
            *tracing.assumed,
            *containers.assumptions(),
            *((root, "requires_grad", root.requires_grad) for root in bound if isinstance(root, Parameter)),
            *((trace, "alive", True) for root in bound for trace in traits.followers(root) if trace.alive),
        ]
        flags = (tracing.draws, planned, tracing.has_rules, lone)
        replay = Replay(program, bound, written, distinct, assumed, tracing.guard, *flags)
        replay.private_writes = private
        replay.taken = taken if taken.captured or taken.rolled or taken.windowed or taken.handles else None
        if stored is not None:
            replay.edits, program.containers = True, containers
        return replay

    def unrecorded(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the Python, for a transform or an inspector that needs more than the recorded operations."""
        if state.taken is None and not (thread_state().maps or is_recording()):
            return _as_results(fuse(self._f)(*args, **kwargs))
        with Taken(0, self._strict):  # for the transform around it
            return _as_results(fuse(lambda *args, **kwargs: entry.call(self._f, args, kwargs))(*args, **kwargs))


def jit(
    f: Callable[..., Any], static_argnums: int | Sequence[int] = (), *, strict: bool = False, fast_math: bool = False
) -> _Jitted:
    """``f``, recorded once for each signature and then replayed in one native loop.

    Arrays and Python floats are run-time inputs. Ints, bools, strings, hashable objects and the arguments in
    ``static_argnums`` are part of the signature. Outer tensors and Parameters are read and written afresh on
    every call. Setting an attribute of a Cell that ``f`` read makes the next call record again, and any other Python
    state is frozen. ``explain(*args)`` on the result lists the kernels.

    ``f`` may branch and loop on its data. Where that cannot be recorded, its Python runs on every call with a
    warning, or with ``strict`` the call raises.

    Loops and work on large arrays become machine code, with the same bits. ``fast_math`` lets that code fuse products
    with sums, and use quicker ``exp``, ``log``, ``tanh``, ``sin``, ``cos`` and ``erf``,
    which are within 4 units in the last place.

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
    for name, flag in (("strict", strict), ("fast_math", fast_math)):
        if type(flag) is not bool:
            raise TypeError(f"jit: {name} must be True or False, not {flag!r}")
    return _Jitted(f, positions, strict, fast_math)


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
