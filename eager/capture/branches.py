"""``if`` and its kin on hidden data, and the statements that follow a jump which only some examples have made."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.frames import users_line
from eager._core.reach import tensors_in
from eager._core.tensor import Tensor
from eager._kernels.numbers import as_number
from eager.capture.flow import GOING, ITEM, JUMP, ONWARD, SKIPPED, VALUE, Exits, Site, read
from eager.capture.functions import special
from eager.capture.merging import NOTHING, UNSET, Array, Either, Form, built, form_of, join, leaves_of
from eager.capture.ragged import Ragged
from eager.capture.regions import Captured, attempt, fail, in_turn, revealed
from eager.capture.rewriting import SCOPE, UNIT
from eager.capture.rows import Rows
from eager.capture.units import cells_of, instantiated
from eager.primitives.elementwise import logical_not
from eager.primitives.helpers import select
from eager.transforms.calling.state import Abort, Dead, current, state
from eager.transforms.control.agreement import converted
from eager.transforms.control.regions import flag_of, is_hidden, recorded_branch

Outcome = dict[str, Any]  # what the variables hold at the end of one path, less those that no one reads

_MOST_ENTRIES = 3  # into one branch, from inside itself


@dataclass(frozen=True)
class Jump:
    """A pending jump of one of these ``kinds``. Unless there is only one, the ``code`` that says which is hidden."""

    code: Any
    kinds: frozenset[int]

    def renamed(self, old: int, new: int) -> "Jump | None":
        if old not in self.kinds:
            return self
        kinds = self.kinds - {old} | {new}
        return jump_of(self.code + (self.code == old) * (new - old) if len(kinds) > 1 else new, kinds)


def jump_of(code: Any, kinds: Iterable[int] = ()) -> Jump | None:
    if len(kinds := frozenset(kinds)) > 1 and is_hidden(code):
        return Jump(code, kinds)
    code = min(kinds) if len(kinds) == 1 else int(code)
    return None if code == ONWARD else Jump(code, frozenset([code]))


class Scope:
    """The variables of one call of a converted function."""

    def __init__(self, holder: Any) -> None:
        self.cells, self.globals = cells_of(holder) | {SCOPE: CellType(holder)}, holder.__globals__
        self.unit = self.cells[UNIT].cell_contents

    def __getitem__(self, name: str) -> Any:
        try:
            return self.cells[name].cell_contents
        except ValueError:
            return UNSET

    def __setitem__(self, name: str, item: Any) -> None:
        self.cells[name].cell_contents = item
        if item is UNSET:
            del self.cells[name].cell_contents

    def update(self, items: Outcome) -> None:
        for name, item in items.items():
            self[name] = item

    def snapshot(self, assigned: frozenset[str]) -> Outcome:
        """What some statements may change, and the pending jump."""
        names = sorted(assigned & (self.unit.flow.locals | {GOING}))
        return {name: self[name] for name in (*names, VALUE, JUMP)}

    def outcome(self, names: Iterable[str], exits: Exits, kinds: set[int]) -> Outcome:
        """For the path that ends here. It adds to the ``kinds`` of jump that are possible."""
        jump = self[JUMP] or Jump(ONWARD, frozenset([ONWARD]))
        kinds |= jump.kinds
        return {name: self[name] for name in names if any(name in exits[x] for x in jump.kinds)} | {JUMP: jump.code}

    def run(self, site: Site) -> None:
        if site.statements:
            instantiated(self.unit, self.unit.code(site, state.region is not None), self.globals, self.cells)()


def load(x: Any) -> Any:
    """What reading a variable gives."""
    if type(x) is Either:
        x = x.resolved()
    return x.items() if type(x) is Rows else x


def test(x: Any) -> Any:
    """The truth of a condition: True, False or a hidden bool."""
    if (taken := state.taken) is not None:
        taken.branched = True
        taken.needed |= type(x) is np.bool_
    if x is True or x is False:
        return x
    if isinstance(x, Ragged):
        x = x.tensor()
    if not isinstance(x, Tensor):
        return bool((special(x, "__bool__") or special(x, "__len__") or partial(bool, x))())
    current().needed = True
    return hold(flag_of(x), True) if x.size == 1 and is_hidden(x) else bool(x)


def opposite(flag: Any) -> Any:
    if type(flag) is bool:
        return not flag
    return hold(converted(logical_not(operand(flag)), traits.spec_of(flag)), True)


def as_bool(flag: Any) -> Any:
    """A truth as the Python bool that ``not`` and ``bool()`` give."""
    return flag if type(flag) is bool else hold(as_number(operand(flag)), True)


def _is_exact(flag: Tensor) -> bool:
    """Whether the branch may be hidden only because a loop around it is being rolled."""
    return state.region is not None and state.region.exact and bool(traits.spec_of(flag).weak)


def merged(flag: Tensor, sides: Sequence[Callable[[], Outcome]], key: Any) -> Outcome:
    """Record both sides, and stand for the first where the flag is true. It raises Abort with nothing done."""
    forms: dict[str, Form] = {}
    exact, taken = _is_exact(flag), current()

    def agreed(regions: list[Any], outcomes: list[Outcome | None]) -> list[Any]:
        if not any(outcomes):
            raise Abort("both sides of a branch raise")
        for region, outcome in zip(regions, outcomes, strict=True):
            for name, item in (outcome or {}).items():
                with region.running_python(None):
                    forms[name] = join(forms.get(name, ()), form_of(item, region), exact)
        found = []
        for region, outcome in zip(regions, outcomes, strict=True):
            with region.running_python(None):
                found.append([x for k, form in forms.items() for x in leaves_of(form, (outcome or {}).get(k, NOTHING))])
        return found

    if state.entered.count(key) >= _MOST_ENTRIES:
        raise Abort("the function calls itself inside a branch on data", "Write the recursion as a loop")
    outer, state.entered = state.entered, (*state.entered, key)
    try:
        with attempt():
            functions = [partial(in_turn, each) for each in sides]
            supply = iter(recorded_branch("if", operand(opposite(flag)), functions, kind=Captured, agreed=agreed))
    finally:
        state.entered = outer
    taken.captured = True
    taken.notes.setdefault(users_line(), "a branch on data")
    return {name: built(name, form, supply) for name, form in forms.items()}


def _merge_statements(scope: Scope, flag: Tensor, sites: Sequence[Site], jumps: Sequence[Jump | None]) -> None:
    """Each side starts with its jump, and runs its site if that is None."""
    before = scope.snapshot(sites[0].assigned | sites[1].assigned)
    kinds: set[int] = set()
    item = scope[ITEM]  # which a trip takes first, and any loop inside it sets

    def side(site: Site, jump: Jump | None) -> Outcome:
        scope.update(before | {JUMP: jump})
        if jump is None:
            scope.run(site)
        return scope.outcome(before, site.exits, kinds)

    try:
        found = merged(flag, list(map(partial(partial, side), sites, jumps)), sites[0])
    finally:
        scope.update(before | {ITEM: item})
    scope.update(dict.fromkeys(before, UNSET) | {VALUE: None} | found | {JUMP: jump_of(found[JUMP], kinds)})


def branch(holder: Any, number: int, flag: Tensor) -> None:
    scope = Scope(holder)
    sites = scope.unit.sites[number]
    try:
        return _merge_statements(scope, flag, sites, (None, None))
    except Abort as abort:
        taken = revealed(flag, abort)
    scope.run(sites[not taken])


def unless_jumped(scope: Scope, site: Site) -> None:
    """Run some statements for those examples that have made no jump."""
    if (jump := scope[JUMP]) is not None and ONWARD in jump.kinds:
        others = jump.kinds - {ONWARD}
        try:
            if is_hidden(jump.code):
                made = Jump(jump.code if len(others) > 1 else min(others), others)
                return _merge_statements(scope, jump.code == ONWARD, (site, site), (None, made))
            scope[JUMP] = jump_of(jump.code)
        except Abort as abort:
            scope[JUMP] = jump_of(revealed(jump.code, abort))
    if scope[JUMP] is None:
        scope.run(site)


def rest(holder: Any, number: int) -> None:
    scope = Scope(holder)
    unless_jumped(scope, scope.unit.sites[number])


def otherwise(holder: Any, number: int) -> None:
    """A loop's ``else``."""
    scope = Scope(holder)
    unless_jumped(scope, scope.unit.sites[number].otherwise)
    scope[JUMP] = scope[JUMP] and scope[JUMP].renamed(SKIPPED, ONWARD)


def chosen(flag: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """``first() if flag else second()``."""
    if type(flag) is not bool:
        try:
            sides = [lambda each=each: {"": each()} for each in (first, second)]
            return load(merged(flag, sides, (first.__code__, second.__code__))[""])
        except Abort as abort:
            flag = revealed(flag, abort)
    return first() if flag else second()


def picked(flag: Any, first: Any, second: Any) -> Any:
    """``first if flag else second``. Two scalars need no branch."""
    if type(flag) is bool:
        return first if flag else second
    form = join(form_of(first, None, True), form_of(second, None, True), _is_exact(flag))
    if len(form) > 1 or type(option := form[0]) is not Array or option.mutable is not False:
        return chosen(flag, lambda: first, lambda: second)
    values = [converted(operand(each), option.kind) for each in (first, second)]
    return option.built(iter([hold(converted(select(operand(flag), *values), option.kind), True)]))


def both(first: Any, second: Callable[[], Any]) -> Any:
    return chosen(test(first), second, lambda: first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    return chosen(test(first), lambda: first, second)


def raising(holder: Any, number: int) -> None:
    """Before a ``raise``. In a region, it is put off until an example gets there, whose numbers it then sees."""
    if state.region is None or state.handlers > state.region.handlers:
        return
    scope = Scope(holder)
    unit, names, statement = scope.unit, scope.globals, scope.unit.sites[number]
    code = unit.code(statement, None)
    items = {name: load(scope[name]) for name in read(statement) & scope.cells.keys()}
    tensors = {name: x for name, x in items.items() if isinstance(x, Tensor)}
    others = {name: x for name, x in items.items() if name not in tensors and x is not UNSET}
    taken = current()
    while taken.outer is not None:
        taken = taken.outer
    if any(traits.is_made_since(x, taken.level) for x in tensors_in(list(others.values()))):
        raise Abort("a raise reads a tensor that is inside another object", "Give that tensor a name of its own first")

    def error(*given: Any) -> None:
        cells = {name: CellType(x) for name, x in (others | dict(zip(keys, given, strict=True))).items()}
        instantiated(unit, code, names, {name: CellType() for name in code.co_freevars} | cells)()

    keys = list(tensors)
    fail(error, list(tensors.values()))
    raise Dead
