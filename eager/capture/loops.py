"""``while`` and ``for``. Python makes the trips until the data hide whether there is another, or until there are so
many that it pays to *roll* the rest. Those are then one recorded loop.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import recorder, shortcuts_allowed
from eager._core.frames import users_line
from eager._core.hidden import Limit, PathLimit
from eager._core.memory import retain
from eager._core.sharded import layout_of
from eager._core.tensor import Tensor
from eager._kernels.index import gather, scatter, scatter_add
from eager.capture.branches import Jump, Outcome, Scope, jump_of, opposite, test, unless_jumped
from eager.capture.effects import is_own
from eager.capture.flow import BROKE, CONTINUED, GOING, ITEM, JUMP, ONWARD, SKIPPED, VALUE, LoopSite
from eager.capture.items import iterated
from eager.capture.merging import NOTHING, UNSET, Array, Form, Same, built, form_of, join, leaves_of
from eager.capture.regions import Captured, attempt, in_turn, revealed
from eager.capture.rows import Collector, Rows, Stacked
from eager.capture.steps import steps_of
from eager.primitives.integers import forbid
from eager.transforms.calling.state import Abort, current, state
from eager.transforms.control.agreement import is_immutable, leaf_type
from eager.transforms.control.loops import Carry, recorded_loop
from eager.transforms.control.regions import flag_of, is_hidden

_MOST_UNROLLED, _MOST_UNROLLED_FOR_SLICES = 150, 8000  # operations
_MANY_TRIPS, _MANY_NESTED = 256, 8  # which are rolled from the first on: of any loop, and of one around or in another
_DEEP = 4  # loops in a nest, whose few trips would multiply
_MOST_GUARDED = 2000  # trips, each of which is a branch
_MOST_NESTED = 100_000  # trips that Python makes in a recorded region, where perhaps no example goes
_MOST_RECORDINGS = 12
_END: Any = object()
_COLLECTIONS: tuple[type, ...] = (dict, set, frozenset, type({}.keys()), type({}.values()), type({}.items()))


class _Widened(BaseException):
    """A trip has given a variable a value that its form did not hold."""


class _Unsettled(Abort):
    """The first trip changes a variable's type."""


class _NotYet(Abort):
    """The loop could be rolled, but is better unrolled unless it proves longer."""


def _holders(cell: Any) -> int:
    return sys.getrefcount(cell.cell_contents)


_ALONE = _holders(CellType([]))


def _is_real(option: Any) -> bool:
    return type(option) is not Same or not (option.item is None or option.item is UNSET)


class _Recording:
    """The trips that are left, as one ``While``. It is a ``trial`` if Python could make them instead."""

    def __init__(self, loop: "_Loop", going: Any, trial: bool) -> None:
        self.loop, self.going, self.trial = loop, going, trial
        self.scope, self.site = scope, site = loop.scope, loop.site
        self.counted = loop.count is not None and not site.stops
        self.lists = [x for x in sorted(site.appended & scope.unit.flow.lists) if self._may_collect(x)]
        # `x += y` leaves the name on its array.
        self.kept = {x for x in site.assigned - site.rebound if self._is_array(scope[x])}
        self.before = scope.snapshot(site.assigned.union(self.lists) - self.kept)
        self.before |= {name: scope[name] for name in self.kept}
        self.kinds = set(scope[JUMP].kinds if scope[JUMP] else [ONWARD])
        names = [x for x in self.before if x not in self.kept and x not in self.lists and x != GOING]
        needed = site.entry if going is True else frozenset().union(*site.trip.exits.values())
        self.names = names
        self.first: Outcome = {x: scope[x] if x in needed and x != VALUE else NOTHING for x in names}
        self.first |= scope.outcome([VALUE], site.trip.exits, self.kinds)
        for name in site.recalled.intersection(self.lists):
            self.first[f"{name}[-1]"] = scope[name].last() if type(scope[name]) is Rows else scope[name][-1]
        self.forms: dict[str, Form] = {k: form_of(x, None, k != JUMP or site.stops) for k, x in self.first.items()}
        self.items: list[Any] = []

    @staticmethod
    def _is_array(x: Any) -> bool:
        return isinstance(x, Tensor) and not is_immutable(x) and id(x) not in current().mixed

    def _may_collect(self, name: str) -> bool:
        """Whether no one could see the list between two trips."""
        if not self.trial or not self.counted or _holders(self.scope.cells[name]) > _ALONE:
            return False
        x = self.scope[name]
        return (type(x) is list or (type(x) is Rows and x.list is None)) and (state.region is None or is_own(x))

    def _leaves(self, outcome: Outcome) -> list[Any]:
        return [x for name, form in self.forms.items() if form for x in leaves_of(form, outcome.get(name, NOTHING))]

    def _built(self, leaves: list[Any]) -> Outcome:
        supply = iter(leaves)
        return {name: built(name, form, supply) for name, form in self.forms.items()}

    def _trip(self, number: Tensor, leaves: list[Any]) -> Any:
        loop, scope, region = self.loop, self.scope, state.region
        given, values = self._built(leaves), [operand(x) for x in leaves if self._is_array(x)]
        layouts = list(map(_layout_in, leaves))
        scope.update(self.before | {name: given[name] for name in self.names} | {JUMP: None})
        scope.update({name: Collector(given.get(f"{name}[-1]")) for name in self.lists})
        done = number + loop.done if loop.done else number
        if (going := in_turn(partial(loop.recorded_trip, done, self.counted))) is None:
            raise Abort("every trip of a loop raises")
        if any(scope[name] is not self.before[name] for name in self.kept):
            raise Abort("an augmented assignment gives a new array")
        outcome = scope.outcome(self.names, self.site.trip.exits, self.kinds)
        outcome |= {key: scope[name].last for name in self.lists if (key := f"{name}[-1]") in self.forms}
        self.items = [scope[name].last for name in self.lists]
        if self.trial:
            arrays = filter(self._is_array, leaves)
            self._check_trial(region, any(operand(x) is not y for x, y in zip(arrays, values, strict=True)))
        self._widen({name: form_of(item, region) for name, item in outcome.items()})
        stored = [retain(operand(each)) for each in self.items]
        found = self._leaves(outcome)
        if self.trial and region.shards:
            self._check_shards(region, layouts, found)
        return found + [going] * (not self.counted), (number, stored)

    def _check_shards(self, region: Captured, layouts: list[Any], found: list[Any]) -> None:
        """A rolled loop must place its results as the unrolled one would, and communicate no more."""
        if self.items or layouts != list(map(_layout_in, found)):
            raise Abort("the loop appends or moves a sharded tensor")
        block = region.block([], [])
        for primitive, _, slots, _, _ in block.nodes:
            layout = layout_of(block.type_at(slots[0])) if primitive in (gather, scatter, scatter_add) else None
            if layout is not None and any(layout.splits):
                raise Abort("the loop indexes a sharded tensor")

    def _check_trial(self, region: Captured, writes_carry: bool) -> None:
        if not (region.roots() or region.captured or any(isinstance(x, Tensor) for x in self.first.values())):
            raise Abort("the loop uses no tensor")
        if region.has_rules:
            raise Abort("the loop has a custom rule or a checkpoint")
        if region.pads:
            self.loop.check_padding()
        for each in self.items:
            is_new = isinstance(each, Tensor) and traits.is_made_since(traits.owner(each), region.level)
            if leaf_type(each) is None or isinstance(each, np.generic):
                raise Abort(f"the loop appends a {type(each).__name__}")
            if not is_immutable(each) and (writes_carry or not is_new):
                raise Abort("the loop appends an array that may be written later")

    def _widen(self, found: dict[str, Form]) -> None:
        before = self.forms
        self.forms = {name: join(form, found.get(name, ()), self.trial) for name, form in before.items()}
        if self.forms == before:
            return
        for name, form in self.forms.items():
            old, new = ([x for x in each if _is_real(x)] for each in (before[name], form))
            kinds = [(x.kind.dtype, x.kind.weak) for x in (*old[:1], *new[:1]) if type(x) is Array]
            is_other = len(set(kinds)) > 1
            if old and name in self.site.entry and (len(new) > len(old) or (is_other and self.loop.is_first_trial)):
                raise _Unsettled(f"the type or the shape of {name} changes in a loop", "Start it as the loop leaves it")
        raise _Widened

    def _bound(self) -> tuple[list[Any], list[Any]]:
        loop, name = self.loop, "while" if self.site.head else "for"
        leaves = self._leaves(self.first) + [self.going] * (not self.counted)
        if self.trial and any(isinstance(x, (np.ndarray, np.generic)) for x in leaves):
            raise Abort("the loop carries an array of NumPy's")
        carry = Carry(name, leaves, partial(Captured, is_loop=True, exact=self.trial))
        del leaves

        def unpeeled(_: Any) -> Any:
            raise _Unsettled("a type changes in a loop", "Start each variable as the loop leaves it")

        if not self.counted:
            return recorded_loop(carry, flag_of(self.going), None, self._trip, unpeeled, lambda x: flag_of(x[-1]))
        left = loop.count - loop.done if loop.done else loop.count
        return recorded_loop(carry, operand(left), None, self._trip, unpeeled, length=left if self.lists else 0)

    def run(self) -> "_Recording":
        """It raises Abort with nothing done."""
        try:
            with attempt(self.trial):
                for _ in range(_MOST_RECORDINGS):
                    with suppress(_Widened):
                        self.results = self._bound()
                        return self
        finally:
            self.scope.update(self.before)
        raise Abort("the types of a loop's variables do not settle", "Start each as the loop leaves it")

    def finish(self) -> None:
        """Give the variables what the loop leaves in them."""
        scope, taken, (leaves, stacked) = self.scope, current(), self.results
        leaves = leaves if self.counted else leaves[:-1]  # the last says that there is no other trip
        if self.trial:  # a Python number that depends on no tensor is one again
            leaves = [x.item() if _is_number(x) and not is_hidden(x) else x for x in leaves]
        found = self._built(leaves)
        scope.update({name: found[name] for name in self.names} | {JUMP: jump_of(found[JUMP], self.kinds)})
        for name, array, model in zip(self.lists, map(hold, stacked), self.items, strict=True):
            scope[name] = Rows([*getattr(scope[name], "parts", scope[name]), Stacked(array, model)])
            if not is_immutable(model):  # a variable may be the last item too
                taken.copied |= {id(traits.owner(x)): (x, lambda: True) for x in (array, *leaves) if self._is_array(x)}


def _layout_in(x: Any) -> Any:
    return traits.layout_in(x) if isinstance(x, Tensor) else None


def _is_number(x: Any) -> bool:
    return isinstance(x, Tensor) and bool(traits.spec_of(x).weak)


class _Loop:
    def __init__(self, scope: Scope, site: LoopSite, source: Any) -> None:
        self.scope, self.site, self.done = scope, site, 0
        self.steps = None if site.head else steps_of(source)
        self.count: Any = self.steps and self.steps.count()
        self.by_number = isinstance(self.count, Tensor)
        self.items = None if site.head or self.by_number else iter(iterated(source))
        self.is_finite = isinstance(source, _COLLECTIONS) or (type(self.count) is int and self.count <= _MOST_GUARDED)
        self.is_first_trial = self.is_peeled = False
        self.is_nested, self.expected = state.region is not None, 0.0
        self.failure: Abort | None = None  # why the trips cannot be one recorded loop
        if not (site.head or self.steps):
            self.failure = Abort(
                f"a loop over a {type(source).__name__} ends where the data say", "Loop over a range or an array"
            )
        active: Any = recorder()
        self.rolls = getattr(active, "folds", False) and not (self.failure or current().unrolls) and shortcuts_allowed()
        self.start, self.budget = self._work() if self.rolls else 0, _MOST_UNROLLED

    @staticmethod
    def _work() -> int:
        return current().recorded + getattr(recorder(), "length", 0)

    def _going(self, done: Any) -> Any:
        """Whether to make another trip after so many: True, False or a hidden bool."""
        scope = self.scope
        jump = scope[JUMP] = scope[JUMP] and scope[JUMP].renamed(CONTINUED, ONWARD)
        if jump is not None and ONWARD not in jump.kinds:
            return False
        if self.site.head:
            scope[GOING] = False
            unless_jumped(scope, self.site.head)
            return test(scope[GOING])
        if self.steps and not self.by_number:
            self.count = self.steps.count()  # a list may grow
        more = self.count is None or test(done < self.count)
        if jump is None or more is False:
            return more
        return test(jump.code == ONWARD if more is True else (jump.code == ONWARD) & more)

    def recorded_trip(self, done: Tensor, counted: bool) -> Any:
        self.scope[ITEM] = self.steps and self.steps.at(done)
        self.scope.run(self.site.trip)
        self.scope[ITEM] = None
        if not counted:
            return self._going(done + 1)
        self.scope[JUMP] = None
        return True

    def _next(self) -> Any:
        if self.items is not None:
            return next(self.items, _END)
        return self.steps and self.steps.at(self.done)

    def _is_worth_rolling(self) -> bool:
        left = math.inf if self.count is None else self.count - self.done
        if self.done == 0:
            depth = self.site.depth + 2 * _in_loop()
            many = 2 if depth >= _DEEP else _MANY_NESTED if depth > 1 else _MANY_TRIPS
            return self.count is not None and left >= many
        return left > 2 and self._expected_work() > self.budget

    def _expected_work(self) -> float:
        return (self._work() - self.start) * (self.count or self.done) / self.done if self.done else 0

    def check_padding(self) -> None:
        """A matrix with a hidden length costs more than the fixed ones of an unrolled loop, which BLAS can take."""
        if not (self.is_nested or self.site.depth > 1) and self.expected <= _MOST_UNROLLED_FOR_SLICES:
            self.budget = _MOST_UNROLLED_FOR_SLICES
            raise _NotYet("its slices change in length")

    def _rolled(self) -> bool:
        taken, key = current(), (self.site, _in_loop())
        if taken.unrolled.get(key, 0) > 1:
            self.rolls = False
            return False
        before = taken.captured, dict(taken.notes), dict(taken.copied)
        self.is_first_trial, work = self.done == 0, self._work()
        self.expected = self._expected_work()
        try:
            recording = _Recording(self, True, True).run()
        except Abort as abort:
            taken.captured, taken.notes = before[:2]
            taken.copied.clear()
            taken.copied.update(before[2])
            self.start += self._work() - work
            if self.done and not isinstance(abort, _NotYet):
                self.rolls, taken.unrolled[key] = False, taken.unrolled.get(key, 0) + 1
                taken.notes[users_line()] = f"a loop, unrolled because of {abort.where}: {abort.reason}"
            return False
        finally:
            self.is_first_trial = False
        taken.rolled, taken.notes[users_line()] = True, "a loop, rolled"
        recording.finish()
        return True

    def _recorded(self, going: Tensor) -> bool | None:
        """True if the loop is done. None if the first trip must be made apart, as every example then does."""
        taken = current()
        taken.needed = True
        try:
            recording = _Recording(self, going, False).run()
        except Abort as abort:
            if isinstance(abort, _Unsettled) and not self.is_peeled and self.scope[JUMP] is None:
                self.is_peeled = True
                try:
                    forbid(operand(opposite(going)), PathLimit, f"{abort.where}: {abort.reason}, or not with no trips")
                except Limit:
                    pass
                else:
                    taken.captured = True
                    return None
            self.failure = abort
            return False
        taken.captured, taken.notes[users_line()] = True, "a loop on data"
        recording.finish()
        return True

    def trips(self) -> Iterator[Any]:
        scope = self.scope
        while (going := self._going(self.done)) is not False:
            if going is not True and self.failure is None:
                if (ended := self._recorded(going)) is True:
                    break
                going = True if ended is None else going
            elif going is True and self.rolls and not self.by_number and self._is_worth_rolling() and self._rolled():
                break
            if going is not True and not self.is_finite:
                assert self.failure is not None, "it has been tried"
                scope[JUMP] = scope[JUMP] and jump_of(revealed(scope[JUMP].code, self.failure))
                if not revealed(going, self.failure):
                    break
            if (found := self._next()) is _END:
                break
            self.done += 1
            if self.is_nested and self.done > _MOST_NESTED:
                raise Abort("a long loop on Python's own values is inside a branch or a loop on data", "Move it out")
            if scope[JUMP] is None:
                yield found
            else:  # some examples have left, so each further trip is a branch
                scope[ITEM] = found
                unless_jumped(scope, self.site.trip)
        jump: Jump | None = scope[JUMP]
        scope[JUMP] = jump and jump.renamed(BROKE, SKIPPED if self.site.node.orelse else ONWARD)


def _in_loop() -> bool:
    return state.region is not None and state.region.in_loop


def trips(holder: Any, number: int, source: Any = None) -> Iterator[Any]:
    """The items of the trips that Python makes. It makes the others itself."""
    scope = Scope(holder)
    return _Loop(scope, scope.unit.sites[number], source).trips()
