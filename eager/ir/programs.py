"""The nodes that hold Blocks: a call, a branch, a loop and a map."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from eager._core.caching import cached_property
from eager._core.convert import operand
from eager._core.host import concrete, peek
from eager._core.logs import StackScope
from eager._core.recorder import new_type
from eager._core.value import Value
from eager.ir.block import Block, Derive, Marks, Program, where_marked

Evaluate = Callable[[Block, list[Any]], list[Any]]
Pruned = tuple[Program, Sequence[int] | None, Sequence[int]]

COUNT = new_type((), "int64", weak=True)


def _number(value: Value) -> int:
    return int(peek(concrete(value)))


def _either(first: Marks, second: Marks) -> Marks:
    return tuple(a or b for a, b in zip(first, second, strict=True))


def _without_repeats(origins: dict[int, int]) -> dict[int, int]:
    """One result for each operand, whose memory can serve only one."""
    return {result: position for position, result in {k: i for i, k in reversed(origins.items())}.items()}


class Call(Program):
    """A Block as one node.

    A ``scoped`` one frees the stacks that were pushed inside it when it ends, so none may leave it. One that
    ``recomputes`` keeps only its operands for reverse mode.
    """

    def __init__(self, block: Block, *, scoped: bool = False, recomputes: bool = False, name: str = "call") -> None:
        super().__init__("checkpoint" if recomputes else "scope" if scoped else name, [block], block.types)
        self.block, self.scoped, self.recomputes = block, scoped, recomputes

    def like(self, blocks: list[Block]) -> "Call":
        return Call(blocks[0], scoped=self.scoped, recomputes=self.recomputes)

    @cached_property
    def bases(self) -> dict[int, int]:
        return _without_repeats(self.block.bases)

    @cached_property
    def homes(self) -> dict[int, int]:
        return _without_repeats(self.block.homes)

    def pruned(self, wanted: tuple[int, ...]) -> Pruned:
        def make() -> Pruned:
            block = self.block.giving(wanted)
            lean = block.taking(block.used)
            return self if lean is self.block else self.like([lean]), block.used, wanted

        return self.derived(("pruned", wanted), make)

    def spread(self, marks: Marks, derive: Derive) -> tuple[list[Any], Marks, Marks]:
        found, results = derive(self.block, marks, (False,) * len(self.types))
        return [found], marks, results

    def run(self, operands: list[Any], evaluate: Evaluate) -> list[Any]:
        with StackScope() if self.scoped else nullcontext():
            return evaluate(self.block, operands)


class Custom(Call):
    """A call of a function that has a derivative of its own. ``again(operands)`` makes the call under a transform.

    Its last results are so many that it has ``returned``, and the others are what it has written.
    """

    def __init__(self, block: Block, title: str, again: Callable[[list[Value]], list[Value]], returned: int) -> None:
        super().__init__(block)
        self.title, self.again, self.returned = title, again, returned

    def spread(self, marks: Marks, derive: Derive) -> tuple[list[Any], Marks, Marks]:
        """The rule may make a result's derivative depend on an operand that its value does not."""
        forced = (False,) * (len(self.types) - self.returned) + (any(marks),) * self.returned
        found, results = derive(self.block, marks, forced)
        return [found], marks, results

    def pruned(self, wanted: tuple[int, ...]) -> Pruned:
        return Program.pruned(self, wanted)  # the rule may need what the function does not

    def heading(self, operands: list[str]) -> tuple[str, list[str]]:
        return f"call {self.title!r}, which has a custom rule, with ({', '.join(operands)})", [""]


class Cond(Program):
    """Runs one of its Blocks on the operands after the first, which chooses: a bool, or an int that is clamped."""

    def __init__(self, blocks: list[Block]) -> None:
        super().__init__("cond", blocks, blocks[0].types)

    def like(self, blocks: list[Block]) -> "Cond":
        return Cond(blocks)

    @cached_property
    def bases(self) -> dict[int, int]:
        return {i: k for i, k in self.homes.items() if all(each.bases.get(i) == k - 1 for each in self.blocks)}

    @cached_property
    def homes(self) -> dict[int, int]:
        # The roots that a branch writes are the first operands, and have a better claim than what it writes there.
        pairs = sorted((pair for each in self.blocks for pair in each.homes.items()), reverse=True)
        return _without_repeats({i: k + 1 for i, k in pairs})

    def pruned(self, wanted: tuple[int, ...]) -> Pruned:
        def make() -> Pruned:
            blocks = [each.giving(wanted) for each in self.blocks]
            used = sorted({k for each in blocks for k in each.used})
            blocks = [each.taking(used) for each in blocks]
            return self if blocks == self.blocks else Cond(blocks), [0, *(k + 1 for k in used)], wanted

        return self.derived(("pruned", wanted), make)

    def spread(self, marks: Marks, derive: Derive) -> tuple[list[Any], Marks, Marks]:
        results = (False,) * len(self.types)
        found = [derive(each, marks[1:], results) for each in self.blocks]
        for _, own in found:
            results = _either(results, own)
        pairs = zip(self.blocks, found, strict=True)
        return (
            [x if own == results else derive(each, marks[1:], results)[0] for each, (x, own) in pairs],
            marks,
            results,
        )

    def run(self, operands: list[Any], evaluate: Evaluate) -> list[Any]:
        return evaluate(self.blocks[min(max(_number(operands.pop(0)), 0), len(self.blocks) - 1)], operands)

    def heading(self, operands: list[str]) -> tuple[str, list[str]]:
        return f"cond on {operands[0]} with ({', '.join(operands[1:])})", [f"{i}" for i in range(len(self.blocks))]


class While(Program):
    """A loop. Its operands are the control, so many ``carried`` values, and constants.

    The body takes the number of trips so far, the carries and the constants, and gives the next carries. The control
    is the number of trips of a ``counted`` loop. Otherwise it says whether to make the first, and the body's last
    result whether to make another. The results are the carries and the number of trips.
    """

    def __init__(self, body: Block, carried: int) -> None:
        pairs = zip(body.inputs[1:], body.types[:carried], strict=False)
        assert all(x.shape == y.shape and x.dtype == y.dtype for x, y in pairs), "a carry keeps its type"
        super().__init__("while", [body], [*body.types[:carried], COUNT])
        self.body, self.carried, self.counted = body, carried, len(body.results) == carried

    @cached_property
    def bases(self) -> dict[int, int]:
        return {i: i + 1 for i in range(self.carried) if self.body.bases.get(i) == i + 1}

    @cached_property
    def homes(self) -> dict[int, int]:
        return {i: i + 1 for i in range(self.carried)}

    def pruned(self, wanted: tuple[int, ...]) -> Pruned:
        def make() -> Pruned:
            live, test = {i for i in wanted if i < self.carried}, range(self.carried, len(self.body.results))
            while True:
                body = self.body.giving([*sorted(live), *test])
                read = {k - 1 for k in body.used if 0 < k <= self.carried}
                if read <= live:
                    break
                live |= read
            taken = [0, *(i + 1 for i in sorted(live)), *(k for k in body.used if k > self.carried)]
            body = body.taking(taken)
            return self if body is self.body else While(body, len(live)), taken, [*sorted(live), self.carried]

        return self.derived(("pruned", wanted), make)

    def spread(self, marks: Marks, derive: Derive) -> tuple[list[Any], Marks, Marks]:
        """The last mark of the results is that of the control, at any trip."""
        carries, constants = marks[1 : self.carried + 1], marks[self.carried + 1 :]
        while True:
            found, results = derive(self.body, (False, *carries, *constants), carries + (False,) * (not self.counted))
            grown = _either(carries, results[: self.carried])
            if grown == carries:
                return [found], (marks[0], *carries, *constants), (*carries, marks[0] or any(results[self.carried :]))
            carries = grown

    def run(self, operands: list[Any], evaluate: Evaluate) -> list[Any]:
        control, trips = _number(operands[0]), 0
        carries, constants = operands[1 : self.carried + 1], operands[self.carried + 1 :]
        operands.clear()
        while trips < control if self.counted else control:
            carries[:] = [operand(trips), *carries, *constants]
            carries = evaluate(self.body, carries)
            control, trips = control if self.counted else _number(carries.pop()), trips + 1
        return [*carries, operand(trips)]

    def heading(self, operands: list[str]) -> tuple[str, list[str]]:
        start = f"repeat {operands[0]} times" if self.counted else f"while {operands[0]}"
        carries, constants = (
            ", ".join(each) for each in (operands[1 : self.carried + 1], operands[self.carried + 1 :])
        )
        return f"{start}, carrying ({carries})" + (f", with ({constants})" if constants else ""), ["trip"]


class ForEach(Program):
    """Its Block for each of ``size`` examples, which are the first axis of the ``mapped`` operands.

    They are the first axis of each result too, unless it is ``summed`` over them.
    """

    def __init__(self, block: Block, size: int, mapped: Marks, summed: Marks) -> None:
        pairs = zip(block.types, summed, strict=True)
        super().__init__(
            "for each", [block], [new_type((size,) * (not s) + x.shape, x.dtype, x.device) for x, s in pairs]
        )
        self.block, self.size, self.mapped, self.summed = block, size, mapped, summed

    @property
    def plannable(self) -> bool:
        return False

    def by_kernels(self, operands: list[Any]) -> list[Any]:
        """The results, by the usual kernels on many examples at a time."""
        raise NotImplementedError

    def like(self, block: Block) -> "ForEach":
        """The same for another Block, with no result summed."""
        return type(self)(block, self.size, self.mapped, (False,) * len(self.summed))

    def spread(self, marks: Marks, derive: Derive) -> tuple[list[Any], Marks, Marks]:
        found, results = derive(self.block, marks, (False,) * len(self.types))
        return [found], marks, results

    def heading(self, operands: list[str]) -> tuple[str, list[str]]:
        mapped = ", ".join(where_marked(operands, self.mapped))
        return f"for each of {self.size} examples of ({mapped}), with ({', '.join(operands)})", ["example"]
