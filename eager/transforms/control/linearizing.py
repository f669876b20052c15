"""A Block cut in two for reverse mode, by recording a tape at work on it."""

from collections import defaultdict
from functools import partial
from typing import Any

from eager._core import ref, traits
from eager._core.convert import hold, operand
from eager._core.dispatch import recorder, settled
from eager._core.dtypes import is_integer
from eager._core.functions import join
from eager._core.sharded import layout_of
from eager._core.tape import Tape
from eager._core.value import Value
from eager._core.views import narrow, reshape
from eager._kernels.assign import viewing
from eager._kernels.index import gather
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import astype
from eager._kernels.slices import window_start
from eager._kernels.stacks import pop, push
from eager.ir.block import Block, Marks, Program, strong
from eager.ir.interpreter import interpret
from eager.ir.tracing import Derivation, derive
from eager.transforms.control.rewinding import recovery, tails_of

Indices = tuple[int, ...]

_TINY = 64  # elements
_WORTH_A_BUNDLE = 8
_CHEAP = frozenset(
    """add subtract multiply negative square abs maximum minimum where less less_equal greater greater_equal equal
    not_equal logical_and logical_or logical_not bitwise_and bitwise_or""".split()
)


class _Taping(Derivation):
    def __init__(self, stacked: bool) -> None:
        super().__init__()
        self.stacked, self.tape = stacked, Tape()
        self.lasting: set[int] = set()  # the ids of inputs that an enclosing loop keeps once for all of its trips

    def lends_stacks(self, tape: Any, operands: list[Value]) -> bool:
        return self.stacked and tape is self.tape


def cheap_to_keep(operands: list[Value]) -> Indices:
    """Those of a branch's operands that the backward pass of the loop around it can have at little cost."""
    lasting = getattr(recorder(), "lasting", None)
    is_index = [not x.ndim and is_integer(x.dtype) for x in operands]
    return tuple(k for k, x in enumerate(operands) if lasting and (is_index[k] or id(x) in lasting))


class Linearized:
    """The two passes of a Block whose ``active`` inputs are followed.

    The backward pass needs the inputs that are ``kept``, and the *residuals*, which ``forward`` gives after the Block's
    own results. It computes again views of most of a value, and in a loop's body whatever depends only on the inputs
    from ``invariant`` on, or cheaply on those and the ``cheap`` ones. If it is ``stacked``, loops inside it leave
    stacks among the residuals.
    """

    def __init__(self, block: Block, active: Marks, stacked: bool, invariant: int | None, cheap: Indices) -> None:
        self.block, tracing = block, _Taping(stacked)
        self._tape, self._level = tracing.tape, tracing.level
        try:
            with tracing:
                inputs = list(map(tracing.input_like, block.inputs))
                lasting = inputs[invariant:] if invariant is not None else [inputs[k] for k in cheap]
                tracing.lasting = set(map(id, lasting))
                del lasting
                whole = self._record(tracing, inputs, active)
                self._held = tracing.held(inputs)
                recorded = tracing.block(inputs, self._held)
                self._lent = [(root, settled(operand(own))) for root, own in tracing.bindings()]
        finally:
            ref.finish(self._tape)
            tracing.end()
        probed = dict(zip(_probes(block), whole.results[len(block.results) :], strict=True))
        if tails := [each.renumbered(probed.__getitem__) for each in tails_of(block)]:
            saved, self._recover = recovery(recorded, tails, partial(_sources, recorded, invariant, cheap))
        else:
            saved = _sources(recorded, invariant, cheap, recorded.results, set())
            self._recover = recorded.between(saved, recorded.results)
        self.kept = [~slot for slot in saved if slot < 0]
        results = whole.results[: len(block.results)] + saved[len(self.kept) :]
        self.forward = Block(whole.inputs, whole.constants, whole.nodes, results).pruned()
        self.tracked = tuple(each is not None for each in self._outputs)
        if not stacked:
            self._bundle()
        self.residuals = self._recover.inputs[len(self.kept) : len(self._recover.inputs) - len(tails)]

    def _bundle(self) -> None:
        """Make tiny residuals of one type the rows of one array: allocating each would cost more than computing it."""
        forward, recover, first = self.forward, self._recover, len(self.kept)
        alike = defaultdict(list)
        for k, kind in enumerate(recover.inputs[first:], first):
            if kind.size <= _TINY and not (kind.weak or kind.device or layout_of(kind)):
                alike[kind.shape, kind.dtype].append(k)
        bundles = [each for each in alike.values() if len(each) >= _WORTH_A_BUNDLE]
        if not bundles:
            return
        apart = sorted(set(range(len(recover.inputs))).difference(*bundles))

        def bundled(inputs: list[Value]) -> list[Value]:
            found = interpret(forward, inputs)
            own, saved = found[: len(self.tracked)], dict(enumerate(found[len(self.tracked) :], first))
            return own + [saved[k] for k in apart[first:]] + [join([saved[k] for k in ks], 0, True) for ks in bundles]

        def unbundled(inputs: list[Value]) -> list[Value]:
            saved = dict(zip(apart, inputs, strict=False))
            for ks, rows in zip(bundles, inputs[len(apart) :], strict=True):
                saved |= {k: reshape(narrow(rows, 0, i, i + 1), rows.shape[1:], None) for i, k in enumerate(ks)}
            return interpret(recover, [saved[k] for k in range(len(saved))])

        self.forward = derive(forward.inputs, bundled)
        self._recover = derive(recover.inputs[:first] + self.forward.types[len(self.tracked) :], unbundled)

    def _record(self, tracing: _Taping, inputs: list[Value], active: Marks) -> Block:
        # Afterwards only the tape holds any of the recorded values, and so they are what it has saved.
        tape = self._tape
        watched: list[Any] = [tape.watch(x) if marked else x for x, marked in zip(inputs, active, strict=True)]
        self._leaves: list[Any] = [x.extra if marked else None for x, marked in zip(watched, active, strict=True)]
        block = self.block
        results = interpret(Block(block.inputs, block.constants, block.nodes, block.results + _probes(block)), watched)
        self._outputs = [x.extra if tape.owns(x) else None for x in results[: len(block.results)]]
        whole = tracing.block(inputs, [x.inner if tape.owns(x) else x for x in results])
        ref.finish(tape)
        return whole

    def backward(self, present: Indices, summed: Indices) -> tuple[Block, Indices]:
        """The backward pass, and the inputs whose cotangents are its results.

        It takes the kept inputs, the residuals, the cotangents of the ``present`` results, and the sums so far for the
        inputs that are ``summed``.
        """
        return self.block.derived((self, present, summed), lambda: self._backward(present, summed))

    def _backward(self, present: Indices, summed: Indices) -> tuple[Block, Indices]:
        tape, count = self._tape, len(self.kept) + len(self.residuals)
        shadows = [count + present.index(each.shadow) for each in tails_of(self.block)]
        reached: list[int] = []
        seeded = [self._leaves[k] for k in summed] + [self._outputs[i] for i in present]
        followed = [k for k, leaf in enumerate(self._leaves) if leaf is not None]

        def pull(inputs: list[Value]) -> list[Value]:
            tracing = Derivation.current()
            tracing.continues = self._level
            recovered = interpret(self._recover, inputs[:count] + [inputs[k] for k in shadows])
            for old, new in zip(self._held, recovered, strict=False):
                tracing.captured[id(old)] = (old, new)
            for k, rewound in zip(shadows, recovered[len(self._held) :], strict=True):
                inputs[k] = rewound
            for root, value in self._lent:
                tracing.rebind(root, hold(value, traits.is_scalar(root)))
            seeds = inputs[count + len(present) :] + inputs[count : count + len(present)]
            pairs = [(tape.wrap(strong(x), x), seed) for x, seed in zip(seeded, seeds, strict=True) if x is not None]
            leaves = [self._leaves[k] for k in followed]
            found = tape.backward([x for x, _ in pairs], [x for _, x in pairs], leaves, consume=False, zeros=False)
            reached.extend(k for k, x in zip(followed, found, strict=True) if x is not None)
            return [x for x in found if x is not None]

        cotangents = [*(self.block.types[i] for i in present), *(self.block.inputs[k] for k in summed)]
        return derive([*self._recover.inputs[:count], *map(strong, cotangents)], pull), tuple(reached)


def _probes(block: Block) -> list[int]:
    """The slots that must be found again in the recording."""
    return [slot for each in tails_of(block) for slot in (*each.versions, *each.olds)]


def linearized(
    stacked: bool, invariant: int | None, cheap: Indices, block: Block, active: Marks, _: Marks = ()
) -> tuple[Linearized, Marks]:
    key = ("vjp", stacked, invariant, cheap, active)
    found = block.derived(key, lambda: Linearized(block, active, stacked, invariant, cheap))
    return found, found.tracked


def _is_cheap(primitive: Any) -> bool:
    """Whether to do it again costs less than to save its result and fetch that."""
    return primitive in (viewing, gather, astype, as_number, window_start) or getattr(primitive, "name", "") in _CHEAP


def _sources(block: Block, invariant: int | None, cheap: Indices, wanted: list[int], free: set[int]) -> list[int]:
    """The slots to save so that the ``wanted`` can be had again cheaply, with the inputs first. Some are ``free``."""
    first = len(block.inputs) if invariant is None else invariant
    steady = set(range(~(len(block.inputs) + len(block.constants) - 1), ~(first - 1)))
    # These follow from steady values and cheap inputs, or are arrays that follow from those and from scalars.
    counted, spread = {~k for k in cheap}, set(free)
    for i, (primitive, _, operands, kind, _) in enumerate(block.nodes):
        if steady.issuperset(operands) and primitive not in (push, pop) and not isinstance(primitive, Program):
            steady.add(i)
        elif _is_cheap(primitive) and all(x in steady or x in counted for x in operands):
            counted.add(i)
        elif _is_cheap(primitive) and kind.size > _TINY:
            is_free = all(x in steady or x in counted or x in spread or block.type_at(x).size == 1 for x in operands)
            spread |= {i} if is_free else set()
    again = steady | counted | spread
    saved = _needed(block, wanted, again, free)
    if not cheap:
        return saved
    # In a loop, what follows cheaply from those that are saved need not be.
    at_hand = again | {*saved}
    for i, (primitive, _, operands, _, _) in enumerate(block.nodes):
        if _is_cheap(primitive) and i not in again and at_hand.issuperset(operands) and free.isdisjoint(operands):
            again.add(i)
            at_hand.add(i)
    return _needed(block, wanted, again, free)


def _needed(block: Block, wanted: list[int], again: set[int], free: set[int]) -> list[int]:
    needed, saved = set(wanted), []
    for i in reversed(range(len(block.nodes))):
        primitive, _, operands, kind, _ = block.nodes[i]
        if i not in needed:
            continue
        is_most = primitive is viewing and 2 * kind.size >= block.type_at(operands[0]).size
        if (i in again or is_most) and i not in free:
            needed.update(operands)
        else:
            saved.append(i)
    return [~k for k in range(len(block.inputs)) if ~k in needed] + saved[::-1]
