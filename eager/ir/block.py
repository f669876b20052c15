"""A Block: typed inputs, nodes and results. A node may be a Program, which holds Blocks of its own."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from eager._core.caching import cached_property
from eager._core.dispatch import Primitive
from eager._core.path import Path, make_path
from eager._core.recorder import new_type, type_of
from eager._core.sharded import layout_of
from eager._core.value import Value
from eager._kernels.assign import update
from eager._kernels.index import gather, scatter, scatter_add
from eager._kernels.numbers import within

# (primitive, params, operands, the result's type, whether the data can make it raise). Node i is slot i, input k is
# slot ~k, and the constants follow the inputs. A primitive of None picks result number `params` of a node with several.
Node = tuple[Any, Any, tuple[int, ...], Value, bool]
Marks = tuple[bool, ...]  # for each operand or result, whether a transform follows it

# Makes something of a Block whose inputs have these marks, and says which results have them. Those of the second
# marks must.
Derive = Callable[["Block", Marks, Marks], tuple[Any, Marks]]

SEVERAL = new_type((), bool)  # in place of the type of a node that has several results

_T = TypeVar("_T")
_MOST_DERIVED = 32
_UNKNOWN: Any = object()


def is_like(first: Value, second: Value) -> bool:
    """Whether two values have one type."""
    return all(getattr(first, each) == getattr(second, each) for each in ("shape", "dtype", "device", "weak"))


def strong(model: Value) -> Value:
    """The type of a tangent or a cotangent for ``model``."""
    return new_type(model.shape, model.dtype, model.device, False, layout_of(type_of(model)))


def whole_path(shape: Sequence[int]) -> Path:
    return make_path(tuple(shape), False, (0,) * len(shape), tuple((n, axis, 1) for axis, n in enumerate(shape)))


def where_marked(items: Iterable[_T], marks: Iterable[bool]) -> list[_T]:
    return [each for each, marked in zip(items, marks, strict=True) if marked]


class Derivable:
    """It remembers what transforms have made of it."""

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        return {}

    def derived(self, key: Hashable, make: Callable[[], _T]) -> _T:
        found: _T = self.known.get(key, _UNKNOWN)
        if found is _UNKNOWN:
            if len(self.known) >= _MOST_DERIVED:
                self.known.clear()
            found = self.known[key] = make()
        return found


class Program(Primitive, Derivable):
    """A node that holds Blocks. It has a list of results, of these ``types``."""

    def __init__(self, name: str, blocks: Sequence["Block"], types: Sequence[Value]) -> None:
        super().__init__(name)
        self.blocks, self.types = list(blocks), list(types)
        self.fallible = any(block.fallible for block in blocks)
        self.communicates = any(block.communicates for block in blocks)

    @property
    def plannable(self) -> bool:
        return all(block.plannable for block in self.blocks)

    @property
    def bases(self) -> dict[int, int]:
        """The results that are always an operand, with at most some elements changed, and that operand's position."""
        return {}

    @property
    def homes(self) -> dict[int, int]:
        """The results that are best kept in an operand's memory, and that operand's position."""
        return self.bases

    def pruned(self, wanted: tuple[int, ...]) -> tuple["Program", Sequence[int] | None, Sequence[int]]:
        """A program for these results, the operands that it takes or None for all, and the results that it gives."""
        return self, None, range(len(self.types))

    def spread(self, marks: Marks, derive: Derive) -> tuple[list[Any], Marks, Marks]:
        """What ``derive`` makes of each Block, the operands that must be marked for that, and the marked results."""
        raise NotImplementedError

    def run(self, operands: list[Any], evaluate: Callable[["Block", list[Any]], list[Any]]) -> list[Any]:
        """The results for operands that have data. Like ``evaluate``, it empties the list so as not to own them."""
        raise NotImplementedError

    def heading(self, operands: list[str]) -> tuple[str, list[str]]:
        """How it is printed, given its operands' names: one line, and a title for each Block."""
        return f"{self.name}({', '.join(operands)})", [""] * len(self.blocks)


class Block(Derivable):
    evaluator: Callable[[list[Value]], list[Value]] | None = None  # the interpreter's, once it has run the Block

    def __init__(self, inputs: list[Value], constants: list[Value], nodes: list[Node], results: list[int]) -> None:
        self.inputs, self.constants, self.nodes, self.results = inputs, constants, nodes, results

    @staticmethod
    def of(program: Program, types: list[Value]) -> "Block":
        """The Block that applies a program to operands of these types."""
        whole = (program, None, tuple(~k for k in range(len(types))), SEVERAL, program.fallible)
        picks: list[Node] = [(None, i, (0,), each, False) for i, each in enumerate(program.types)]
        return Block(types, [], [whole, *picks], list(range(1, len(picks) + 1)))

    def type_at(self, slot: int) -> Value:
        if slot >= 0:
            return self.nodes[slot][3]
        return self.inputs[~slot] if ~slot < len(self.inputs) else type_of(self.constants[~slot - len(self.inputs)])

    @cached_property
    def types(self) -> list[Value]:
        return list(map(self.type_at, self.results))

    @cached_property
    def programs(self) -> list[Program]:
        return [node[0] for node in self.nodes if isinstance(node[0], Program)]

    @cached_property
    def primitives(self) -> set[Any]:
        """Those of its nodes, at any depth."""
        inner = [block.primitives for program in self.programs for block in program.blocks]
        return {node[0] for node in self.nodes if node[0] is not None}.union(*inner)

    @cached_property
    def shards(self) -> bool:
        """Whether it has sharded values even if its inputs are not."""
        inside = any(block.shards for program in self.programs for block in program.blocks)
        return inside or any(each.level for each in self.constants) or any(x.distributes for x in self.primitives)

    @cached_property
    def communicates(self) -> bool:
        """Whether it has a collective. All ranks agree on that, since one with no part in it has the node too."""
        return any(each.communicates for each in self.programs)

    @cached_property
    def plannable(self) -> bool:
        """Whether its kernels, and their shapes, are known beforehand."""
        return not self.shards and all(each.plannable for each in self.programs)

    @cached_property
    def fallible(self) -> bool:
        return any(node[4] for node in self.nodes)

    @cached_property
    def writes(self) -> bool:
        return any(each.writes for each in self.primitives)

    @cached_property
    def used(self) -> list[int]:
        """The inputs that it reads."""
        slots = {slot for node in self.nodes for slot in node[2]}.union(self.results)
        return [k for k in range(len(self.inputs)) if ~k in slots]

    @cached_property
    def deaths(self) -> list[list[int]]:
        """For each node, the slots that nothing needs once it has its operands."""
        last = {slot: i for i, node in enumerate(self.nodes) for slot in node[2]} | dict.fromkeys(self.results, -1)
        found: list[list[int]] = [[] for _ in range(len(self.nodes) + 1)]
        for slot, i in last.items():
            found[i].append(slot)
        return found

    def lineage(self, slot: int, loosely: bool = False) -> list[int]:
        """A slot, and the earlier values of the same array that writes turned into it."""
        chain = [slot]
        while slot >= 0:
            primitive, params, operands, _, _ = self.nodes[slot]
            if primitive is None and isinstance(program := self.nodes[operands[0]][0], Program):
                position = (program.homes if loosely else program.bases).get(params)
                earlier = None if position is None else self.nodes[operands[0]][2][position]
            else:
                earlier = operands[0] if primitive is not None and primitive.writes else None
            if earlier is None or not is_like(self.type_at(earlier), self.type_at(slot)):
                break
            chain.append(slot := earlier)
        return chain

    def _origins(self, loosely: bool) -> dict[int, int]:
        found = {i: ~self.lineage(slot, loosely)[-1] for i, slot in enumerate(self.results)}
        return {i: k for i, k in found.items() if 0 <= k < len(self.inputs)}

    @cached_property
    def bases(self) -> dict[int, int]:
        """As a Program's."""
        return self._origins(False)

    @cached_property
    def homes(self) -> dict[int, int]:
        return self._origins(True)

    def giving(self, positions: Sequence[int]) -> "Block":
        """The Block with only these of its results, and without the work that the others took."""
        if list(positions) == list(range(len(self.results))):
            return self
        chosen = [self.results[i] for i in positions]
        return self.derived(("giving", *positions), Block(self.inputs, self.constants, self.nodes, chosen).pruned)

    def taking(self, positions: Sequence[int]) -> "Block":
        """The Block with these of its inputs, in this order. It must read no other."""
        if list(positions) == list(range(len(self.inputs))):
            return self
        return self._renumbered([~k for k in positions], list(enumerate(self.nodes)), self.results)

    def between(self, inputs: list[int], results: list[int]) -> "Block":
        """The Block that computes some slots from others."""
        needed, given, kept = set(results), set(inputs), []
        for i in reversed(range(len(self.nodes))):
            if i in needed and i not in given:
                needed.update(self.nodes[i][2])
                kept.append((i, self.nodes[i]))
        return self._renumbered(inputs, kept[::-1], results)

    def part(self, inputs: list[int], slots: Iterable[int], results: list[int]) -> "Block":
        """The Block of these nodes."""
        return self._renumbered(inputs, [(i, self.nodes[i]) for i in slots], results)

    def _renumbered(self, inputs: list[int], nodes: list[tuple[int, Node]], results: list[int]) -> "Block":
        numbers = {slot: ~k for k, slot in enumerate(inputs)}
        constants: list[Value] = []
        found: list[Node] = []

        def number(slot: int) -> int:
            if slot not in numbers:
                assert ~slot >= len(self.inputs), "only a constant comes from nowhere"
                numbers[slot] = ~(len(inputs) + len(constants))
                constants.append(self.constants[~slot - len(self.inputs)])
            return numbers[slot]

        for slot, (primitive, params, operands, kind, fallible) in nodes:
            found.append((primitive, params, tuple(map(number, operands)), kind, fallible))
            numbers[slot] = len(found) - 1
        chosen = list(map(number, results))
        return Block(list(map(self.type_at, inputs)), constants, found, chosen)

    def pruned(self) -> "Block":
        """The Block without what no result needs, at any depth. An error is an effect, so checks stay."""
        same: dict[int, int] = {}
        for i, (primitive, params, operands, kind, _) in enumerate(self.nodes):
            if primitive is update and params.covers_all:
                source = self.type_at(operands[1])
                if is_like(source, kind) and layout_of(source) == layout_of(kind):
                    same[i] = same.get(operands[1], operands[1])
        results = [same.get(slot, slot) for slot in self.results]
        needed = set(results)
        kept: list[tuple[int, Node]] = []
        picks: defaultdict[int, dict[int, int]] = defaultdict(dict)  # where each is among the kept
        for i in reversed(range(len(self.nodes))):
            primitive, params, operands, kind, fallible = self.nodes[i]
            if i not in needed and not fallible:
                continue
            operands = tuple([same.get(slot, slot) for slot in operands]) if same else operands
            if primitive is None:
                picks[operands[0]][params] = len(kept)
            elif isinstance(primitive, Program):
                primitive, taken, given = primitive.pruned(tuple(sorted(picks[i])))
                operands = operands if taken is None else tuple([operands[k] for k in taken])
                for index, place in picks[i].items():
                    slot, pick = kept[place]
                    kept[place] = slot, (None, given.index(index), *pick[2:])
            elif i not in needed and primitive in (gather, scatter, scatter_add):
                checks = self._checks(params[0].shape, operands[primitive.linear :])
                kept += [(i, each) for each in checks]
                needed.update(each[2][0] for each in checks)
                continue
            needed.update(operands)
            kept.append((i, (primitive, params, operands, kind, fallible)))
        return self._renumbered([~k for k in range(len(self.inputs))], kept[::-1], results)

    def _checks(self, lengths: tuple[int, ...], indices: tuple[int, ...]) -> list[Node]:
        """What is left of indexing whose result no one needs. Constant indices were checked as they were recorded."""
        return [
            (within, (-length, length - 1, True), (slot,), new_type((*self.type_at(slot).shape, 0), bool), True)
            for length, slot in zip(lengths, indices, strict=False)
            if ~slot < len(self.inputs)
        ]
