"""``vmap``. If all examples take one way through a program, its Blocks are batched. Or else it is a PerExample."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from eager._core import ref
from eager._core.convert import operand
from eager._core.dispatch import is_differentiated, is_followed, recorder
from eager._core.recorder import new_type
from eager._core.sharded import installed, layout_of
from eager._core.value import Value
from eager._core.views import broadcast
from eager._kernels.stacks import pop, push
from eager.ir.block import Block, Marks, Program
from eager.ir.folding import beneath_derivatives
from eager.ir.interpreter import alone, bind, interpret
from eager.ir.programs import Call, Cond, Custom, While
from eager.ir.tracing import Derivation, derive
from eager.transforms.batching import Batching
from eager.transforms.control.per_example import PerExample, can_be_taped, run_per_example
from eager.transforms.control.selecting import is_cheap, selected


class _Divergent(Exception):
    """The examples part ways somewhere in the Block that is being batched."""


def _unwrapped(trace: Batching, values: list[Any], marks: Marks, size: int) -> list[Value]:
    found = [
        each.inner if trace.owns(each) else broadcast(each, (size, *each.shape)) if marked else each
        for each, marked in zip(values, marks, strict=True)
    ]
    values.clear()
    return found


def _wrapped(trace: Batching, values: list[Value], marks: Marks, types: list[Value]) -> list[Value]:
    triples = zip(values, marks, types, strict=True)
    found = [trace.example_of(each, kind.weak) if marked else each for each, marked, kind in triples]
    values.clear()
    return found


def _over_examples(
    function: Callable[[list[Value]], list[Value]],
    types: list[Value],
    size: int,
    mapped: Marks,
    marks: list[bool],
    inputs: list[Value],
) -> list[Value]:
    """``function`` of a batch. The results that ``marks`` names are batches, and it is made to name all that are."""
    trace = Batching.of_blocks(size)
    active: Any = recorder()
    outer, active.transform = active.transform, trace
    try:
        results = function(_wrapped(trace, inputs, mapped, types))
        marks[:] = [trace.owns(each) or must for each, must in zip(results, marks, strict=True)]
        return _unwrapped(trace, results, tuple(marks), size)
    finally:
        active.transform = outer
        ref.finish(trace)


def batch_cut(batches: list[Value]) -> Any:
    """How the examples are spread over ranks, as the layout of a 1-d value, or None if each rank has them all."""
    cuts = (layout.outer_cut(x.ndim) for x in batches if (layout := layout_of(x)) is not None)
    return next(filter(None, cuts), None)


def _batch_layout(example: Value, cut: Any) -> Any:
    own = layout_of(example)
    if cut is None or (own is not None and own.mesh != cut.mesh):
        return own
    batch = cut.recut(-example.ndim - 1)
    return batch if own is None else own.filled_from(batch)


def _batched(size: int, cut: Any, block: Block, mapped: Marks, forced: Marks) -> tuple[Block, Marks]:
    marks = list(forced)

    def over_examples(inputs: list[Value]) -> list[Value]:
        found = _over_examples(partial(interpret, block), block.inputs, size, mapped, marks, inputs)
        if cut is None:
            return found
        triples = zip(found, marks, block.types, strict=True)
        return [installed().split_like(x, _batch_layout(kind, cut)) if marked else x for x, marked, kind in triples]

    def make() -> tuple[Block, Marks]:
        types = [
            new_type((size, *kind.shape), kind.dtype, kind.device, False, _batch_layout(kind, cut)) if marked else kind
            for kind, marked in zip(block.inputs, mapped, strict=True)
        ]
        return derive(types, over_examples), tuple(marks)

    return block.derived(("vmap", size, cut, mapped, forced), make)


def for_examples(block: Block, size: int, mapped: Marks, summed: Marks, operands: list[Value]) -> list[Value]:
    """What ``PerExample`` gives, but by batched operations if the examples all take one way."""
    if size and not any(summed):
        with suppress(_Divergent):
            return interpret(_batched(size, None, block, mapped, (True,) * len(summed))[0], operands)
    return bind(PerExample(block, size, mapped, summed), operands)


def _shares_stacks(program: Program) -> bool:
    """Whether it has a stack that is in no scope of its own."""
    if isinstance(program, Call) and program.scoped:
        return False
    own = any(node[0] is push or node[0] is pop for block in program.blocks for node in block.nodes)
    return own or any(_shares_stacks(each) for block in program.blocks for each in block.programs)


def _call_again(custom: Custom, operands: list[Value]) -> list[Value]:
    """The mapped tensors end with this call, so a backward rule cannot be shown them."""
    found, tracing = custom.again(operands), Derivation.current()
    for root, own in tracing.bindings():
        if tracing.transform.owns(operand(own)):
            tracing.unbind(root)
    return found


def _in_step(program: Any, mapped: Marks, size: int, cut: Any) -> tuple[Program, Marks, Marks] | None:
    """The batched program with the marks of its operands and results, or None if the examples may part ways."""
    if isinstance(program, PerExample) or (isinstance(program, Cond | While) and mapped[0]):
        return None
    try:
        blocks, mapped, results = program.spread(mapped, partial(_batched, size, cut))
    except _Divergent:
        return None
    if isinstance(program, While):
        return None if results[-1] else (While(blocks[0], program.carried), mapped, results)
    if not isinstance(program, Custom):
        return program.like(blocks), mapped, results

    def again(operands: list[Value]) -> list[Value]:
        marks = list(results)
        found = _over_examples(partial(_call_again, program), program.block.inputs, size, mapped, marks, operands)
        if tuple(marks) != results:
            raise TypeError(f"vmap: {program.title} writes one value for all examples, and its custom rule does not")
        return found

    return Custom(blocks[0], program.title, again, program.returned), mapped, results


def _has_data(value: Any) -> bool:
    """Whether nothing but derivatives follows the value."""
    return not is_followed(beneath_derivatives(value))


def follow(trace: Batching, program: Program, operands: list[Any]) -> list[Value]:
    given = tuple(map(trace.owns, operands))
    size = operands[given.index(True)].inner.shape[0]
    if isinstance(program, Cond) and given[0] and is_cheap(program):
        return selected(trace, program, operands)
    active, cut = recorder(), installed() and batch_cut([each.inner for each in operands if trace.owns(each)])
    is_inner = isinstance(active, Derivation) and active.transform is trace
    # A stack must not be cut. So each rank runs such a program on its own examples, or else all run it on all.
    has_stacks = cut is not None and any({push, pop} & block.primitives for block in program.blocks)
    kept = None if has_stacks else cut
    if found := program.derived(("vmap", size, given, kept), lambda: _in_step(program, given, size, kept)):
        batched, mapped, results = found
        if not has_stacks or is_inner or not all(results) or _shares_stacks(program):
            batches = _unwrapped(trace, operands, mapped, size)
            if has_stacks:
                batches = [installed().with_all_examples(x) if m else x for x, m in zip(batches, mapped, strict=True)]
            return _wrapped(trace, bind(batched, batches), results, program.types)
    if is_inner:
        raise _Divergent  # one node for the outermost program keeps less for reverse mode than one in each trip
    block = alone(program, operands)
    examples = program.derived(
        ("for each", size, given), lambda: PerExample(block, size, given, (False,) * len(program.types))
    )
    inners = _unwrapped(trace, operands, given, size)
    # A tape that sees the examples' operations sums a shared operand's cotangent as it goes.
    in_the_open = any(map(is_differentiated, inners)) and all(map(_has_data, inners)) and can_be_taped(block)
    in_the_open = in_the_open and cut is None and not (active and active.tracing)
    batches = run_per_example(examples, inners) if in_the_open else bind(examples, inners)
    return _wrapped(trace, batches, (True,) * len(batches), program.types)
