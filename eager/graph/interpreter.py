"""Replaying a recording one primitive at a time, for a transform or a recorder to see."""

from typing import Any

from eager._core import cell, traits
from eager._core.convert import operand
from eager._core.dispatch import is_sole
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.graph.nodes import Recorded, is_write, reachable


class Interpreter:
    """The first results are the new values of the ``written`` inputs."""

    def __init__(self, nodes: list[Recorded], results: list[int], written: list[int]) -> None:
        self.nodes, self.results, self.written = nodes, results, written
        risky = [i for i, node in enumerate(nodes) if node[4]]
        needed = reachable([(i, node[2]) for i, node in enumerate(nodes)], results + risky)
        self.live = [i for i in range(len(nodes)) if i in needed]
        self.last_use = {each: i for i in self.live for each in nodes[i][2]} | dict.fromkeys(results, -1)
        self.writes: dict[int, int] = {}  # the input that each node is a write to
        for slot, k in zip(results, written, strict=False):
            chain = []
            while slot >= 0 and is_write(nodes[slot][0]):
                chain.append(slot)
                slot = nodes[slot][2][0]
            if slot == ~k and not any(each in self.writes for each in chain):
                self.writes.update(dict.fromkeys(chain, k))

    def run(self, inputs: list[Value], cells: list[Tensor]) -> list[Value | None]:
        """The results, with None for each write that is done. It empties ``inputs``, so as not to own them."""
        values: list[Any] = [None] * len(self.nodes) + inputs[::-1]
        inputs.clear()
        done = set()
        for i in self.live:
            primitive, params, (first, *others), _, _ = self.nodes[i]
            dies = is_write(primitive) and self.last_use[first] == i and first not in others
            for each in others if is_write(primitive) else ():
                values[each] = retain(values[each])
            if primitive is None:
                values[i] = values[first][params]
            elif hasattr(primitive, "replay"):
                values[i] = primitive.replay(values[first])
            elif i in self.writes and traits.is_root(target := cells[self.writes[i]]):
                # Through the cell, which can then write in place. Nothing else may be left on its memory.
                values[first] = None if dies else retain(values[first])
                cell.rewrite(target, primitive, [values[each] for each in others], params)
                values[i] = operand(target)
                done.add(self.writes[i])
            else:
                if dies:
                    values[first] = retain(values[first])  # a donated view of NumPy's memory would be written
                donate = dies and is_sole(values, first)
                values[i] = primitive(values[first], *[values[each] for each in others], params=params, donate=donate)
                if self.written and not primitive.launches:
                    values[i] = retain(values[i])
            for each in (first, *others):
                if self.last_use[each] == i:
                    values[each] = None
        stored = [k in done for k in self.written] + [False] * (len(self.results) - len(self.written))
        return [None if skip else retain(values[each]) for each, skip in zip(self.results, stored, strict=True)]
