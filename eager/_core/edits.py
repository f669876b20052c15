"""What becomes of a function's changes to its copies of containers.

Those to a dataclass, and to what is inside it, are carried over to the caller's own. Those to any other list or dict
stay in the copy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import Any

from eager._core import records
from eager._core.frames import warn
from eager._core.trees import Branches, is_intact, rebuild, shell_of

# Makes one new item, from the members of the caller's containers and a supply of new leaves.
_Recipe = Callable[[list[Any], Iterator[Any]], Any]


def _members(branches: Branches) -> list[Any]:
    return [item for _, held in branches for item in (held.values() if isinstance(held, dict) else held)]


def _in_records(branches: Branches) -> set[int]:
    """The ids of the dataclasses among ``branches``, and of the containers that were in them."""
    held = {id(branch): before for branch, before in branches}
    pending = [branch for branch, _ in branches if records.is_record(branch)]
    found = set()
    while pending:
        if (key := id(pending.pop())) in held and key not in found:
            found.add(key)
            pending += records.contents(held[key]).values()
    return found


def _changed_key(branch: Any, before: Any) -> Any:
    """The first key or position whose item was set, removed or moved."""
    pairs = zip_longest(records.contents(before).items(), records.contents(branch).items())
    old, new = next((x, y) for x, y in pairs if x is None or y is None or x[0] != y[0] or x[1] is not y[1])
    return (old or new)[0]


def warn_of_lost_edits(name: str, branches: Branches, records_too: bool = False) -> None:
    """Warn, once, if the function changed a list or a dict that is in no dataclass, or with ``records_too`` any."""
    carried = set() if records_too else _in_records(branches)
    for branch, before in branches:
        if id(branch) not in carried and not is_intact(branch, before):
            warn(
                f"{name}: the function changed item {_changed_key(branch, before)!r} of a {type(branch).__name__} "
                f"among its arguments, but has only a copy, so the caller will not see the change. Return the new "
                f"value, write the tensor in place, {'or ' * records_too}copy the container first"
                + ", or keep the state in a dataclass"
                * (not records_too)
            )
            return


class Edits:
    """How the dataclasses of ``branches`` have changed since those were noted. ``leaves`` are what is new in them.

    With ``repeated`` the edits serve many calls: each gets new containers, and none of this call's is kept.
    """

    def __init__(self, branches: Branches, repeated: bool = False) -> None:
        self.leaves: list[Any] = []
        self._known = {id(item): i for i, item in enumerate(_members(branches))}
        self._repeated = repeated
        # A container's number, its keys in order, those that it lost, and those that have new items.
        self._changes: list[tuple[int, list[Any], list[Any], dict[Any, _Recipe]]] = []
        carried = _in_records(branches)
        for number, (branch, before) in enumerate(branches):
            if id(branch) in carried and not is_intact(branch, before):
                now, kept = records.contents(branch), before if isinstance(before, dict) else {}
                new = {key: self._recipe(x) for key, x in now.items() if key not in kept or kept[key] is not x}
                self._changes.append((number, list(now), [key for key in kept if key not in now], new))

    def __bool__(self) -> bool:
        return bool(self._changes)

    def _recipe(self, item: Any) -> _Recipe:
        if id(item) in self._known:
            place = self._known[id(item)]
            return lambda members, _: members[place]
        if not records.is_container(item) or not self._is_worth_opening(item):
            self.leaves.append(item)
            return lambda _, leaves: next(leaves)
        children = list(records.contents(item).values())
        shell, parts = shell_of(item), list(map(self._recipe, children))
        same = None if self._repeated else (item, children)

        def make(members: list[Any], leaves: Iterator[Any]) -> Any:
            made = [part(members, leaves) for part in parts]
            return same[0] if same and is_intact(made, same[1]) else rebuild(shell, made)

        return make

    def _is_worth_opening(self, container: Any) -> bool:
        if records.is_record(container):
            return records.holds_tensors(container)
        return bool(records.everything_in(container))

    def apply(self, name: str, branches: Branches, leaves: Iterable[Any], arguments: Any) -> None:
        """Make the same changes to the caller's ``branches``, with these ``leaves``. ``arguments`` are all of its."""
        members, supply = _members(branches), iter(leaves)
        mentions = Counter(map(id, records.everything_in(arguments)))
        for number, keys, lost, new in self._changes:
            branch = branches[number][0]
            if mentions[id(branch)] > 1:
                warn(
                    f"{name}: the function changed a {type(branch).__name__} that is among its arguments twice, and "
                    f"did not see the change by the other name; pass it once"
                )
            _change(branch, keys, lost, {key: make(members, supply) for key, make in new.items()})


def _change(branch: Any, keys: list[Any], lost: list[Any], new: dict[Any, Any]) -> None:
    if isinstance(branch, list):
        branch[:] = new.values()
    elif isinstance(branch, dict):
        for key in lost:
            branch.pop(key, None)
        for key, item in new.items():
            branch[key] = item
        if list(branch) != keys and branch.keys() == set(keys):
            for key in keys:
                branch[key] = branch.pop(key)
    else:
        for key in records.attributes(branch).keys() & lost:
            object.__delattr__(branch, key)
        records.assign(branch, new.items())
        for key in getattr(branch, "__dict__", {}).keys() - records.attributes(branch).keys():
            del vars(branch)[key]  # a cached property, which the change may have outdated


def undo(branches: Branches) -> None:
    """Put back what each container held when it was noted."""
    for branch, before in branches:
        if not is_intact(branch, before):
            held = records.contents(before)
            _change(branch, list(held), [key for key in records.contents(branch) if key not in held], held)
