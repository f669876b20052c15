"""Custom rules and checkpoints inside a branch or a loop. No transform follows them yet, so each becomes a node."""

from collections.abc import Callable
from functools import partial
from typing import Any

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import swap_recorder
from eager._core.frames import warn
from eager._core.reach import within_reach
from eager._core.records import holds_tensors, is_number
from eager._core.tensor import Tensor
from eager._core.trees import Nest
from eager._core.value import Value
from eager.ir.block import Block
from eager.ir.folding import beneath_derivatives
from eager.ir.interpreter import bind, interpret
from eager.ir.outlining import outlined, piecemeal
from eager.ir.programs import Call, Custom
from eager.ir.tracing import Derivation
from eager.transforms.boundary import output_value
from eager.transforms.control.agreement import converted, leaf_type
from eager.transforms.control.regions import call_recorded


def record_checkpoint(call: Callable[[], Any]) -> Any:
    """``call()``, which reverse mode will run again. Reads and writes of a little of a large array stay outside."""

    def apply(blocks: list[Block], _: list[Any], values: list[Value]) -> list[Value]:
        return interpret(outlined(blocks[0], piecemeal(blocks[0]), partial(Call, recomputes=True)), values)

    return call_recorded("checkpoint", [call], apply)


def _has_outlived(tensor: Tensor) -> bool:
    active = swap_recorder(None)
    try:
        value = beneath_derivatives(operand(traits.owner(tensor)))
        while value.level > 1:
            value = beneath_derivatives(value.inner)
        output_value("", hold(value, True))  # which raises if its recording has ended
    except RuntimeError:
        return True
    finally:
        swap_recorder(active)
    return False


def _arrays_in(tree: Any) -> list[Any]:
    return [x for x in Nest(tree).leaves if leaf_type(x) is not None]


def record_custom(name: str, custom: Callable[..., Any], plain: Callable[..., Any], rules: Any, given: Any) -> Any:
    """``plain(*args, **kwargs)``, for ``given = (args, kwargs)``. A derivative will call ``custom`` in its place.

    By then the tensors that the function and its ``rules`` can reach have gone or changed, so they are operands.
    """
    nest = Nest(given, holds_tensors, numeric=False)
    linked = {k: x for k, x in enumerate(nest.leaves) if isinstance(x, Tensor) and traits.is_linked(x)}
    copies = {k: hold(operand(x)) for k, x in linked.items()}
    before = {k: operand(x) for k, x in copies.items()}
    args, kwargs = nest.rebuilt([copies.get(k, x) for k, x in enumerate(nest.leaves)]) if linked else given
    arrays, places = within_reach((rules, args, kwargs))
    places = [each for each in places if is_number(each.item)]
    reached = [traits.owner(x) for x in arrays if isinstance(x, Tensor) and not _has_outlived(x)]

    counts: list[int] = []

    def call() -> Any:
        for each in reached:
            operand(each)
        output = plain(*args, **kwargs)
        counts.append(len(_arrays_in(output)))
        return output

    def again(sources: list[Any], block: Block, operands: list[Value]) -> list[Value]:
        if stale := [each for each in places if each.now() is not each.item]:
            warn(
                f"{name}: it reads the {stale[0].kind} {stale[0].key!r}, which was rebound after the call, and inside "
                f"a branch or a loop its rule runs later; pass that as an argument, or bind it as a default"
            )
        tracing = Derivation.current()
        for root, value in zip(sources, operands, strict=True):
            if isinstance(root, Tensor):
                own = hold(value, traits.is_scalar(root))
                tracing.rebind(root, traits.marked_as_ndarray(own, traits.is_marked_as_ndarray(root)))
        operands.clear()
        results = _arrays_in(custom(*args, **kwargs))
        found = [operand(x) for x in sources[: len(block.results) - len(results)] + results]
        if [x.shape for x in found] != [x.shape for x in block.types]:
            raise TypeError(f"{name}: its rule gives other shapes than the function does")
        return list(map(converted, found, block.types))

    def apply(blocks: list[Block], sources: list[Any], values: list[Value]) -> list[Value]:
        return bind(Custom(blocks[0], name, partial(again, sources, blocks[0]), counts[0]), values)

    output = call_recorded(name, [call], apply, keeps_aliases=False)
    for k, copy in copies.items():
        if operand(copy) is not before[k]:
            linked[k][...] = copy
    return output
