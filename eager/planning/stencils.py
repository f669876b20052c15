"""Making each sweep of a stencil one pass over a device's memory, as machine code does by other means on the CPU."""

from eager._core.value import Value
from eager._kernels.assign import viewing
from eager.codegen.patches import Patch, merge_patches
from eager.ir.dataflow import Graph, Kind, Node
from eager.primitives.elementwise import add


def _is_plain_addition(whole: Value, patch: Patch) -> bool:
    if patch.operation is not add.primitive or not whole.device:
        return False
    source = patch.kinds[1]
    return (source.device, source.dtype) == (whole.device, whole.dtype) and source.ndim <= whole.ndim


def merge_additions(graph: Graph) -> None:
    """Put one node in the place of each run of additions to overlapping boxes of an array on a device."""
    if any(node.kind is Kind.STORE and node.spec.device for node in graph.nodes.values()):
        merge_patches(graph, _is_plain_addition)


def sweeps_itself(graph: Graph, result: int, carry: int) -> bool:
    """Whether a trip's ``result`` is its ``carry`` with most of it overwritten, in one write that reads it elsewhere.

    That write cannot be made in place. But nothing else of the carry ever changes, so two copies of it can take turns.
    """
    write = graph.nodes.get(result)
    if write is None or write.kind is not Kind.STORE or write.operands[0] != carry or not write.spec.device:
        return False
    reads = [node.params for node in graph.nodes.values() if node.primitive is viewing and node.operands == (carry,)]
    return 2 * write.params.size >= write.spec.size and any(path != write.params for path in reads)


def redirect(graph: Graph, result: int, spare: int) -> None:
    """Make such a write go to the other copy, which is the further input ``spare``."""
    write = graph.nodes[result]
    graph.specs[spare] = write.spec
    graph.nodes[result] = Node(Kind.STORE, write.primitive, write.params, (spare, *write.reads), write.spec, False)
