"""Tensors that are one array on some paths only, such as ``a`` and ``cond(p, lambda: a, lambda: b)``.

Each has a value of its own, and an *identity*: an integer, hidden as the path is, that is equal in two of them exactly
where Python would have one array. A write to one is repeated in the others, where the identities are equal.

A negative identity says that the tensor is some view of that array. No write can be repeated through it, so the call
raises once the difference could show.
"""

import itertools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from eager._core import ref, traits
from eager._core.convert import operand
from eager._core.dispatch import is_followed, settled, thread_state
from eager._core.frames import users_line
from eager._core.hidden import PathLimit
from eager._core.host import concrete, peek
from eager._core.memory import retain
from eager._core.path import Path
from eager._core.recorder import recorders
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.assign import update, viewing
from eager._kernels.index import gather, scatter, scatter_add
from eager.primitives import elementwise
from eager.primitives.helpers import select
from eager.primitives.integers import forbid

Identity = Any  # an int, or an int64 value
Flag = Any  # a bool, or a value

new_identity = itertools.count(1).__next__

_MOST_DETOURS = 64  # their number can grow exponentially
_TANGLED = "branches or loops have left too many views that this write may reach; copy some, as in x.copy()"


def as_value(identity: Identity) -> Value:
    return identity if isinstance(identity, Value) else retain(operand(np.int64(identity)))


def are_equal(first: Identity, second: Identity) -> Flag:
    if type(first) is type(second) is int:
        return first == second
    found = settled(elementwise.equal(as_value(first), second))
    return found if found.level or is_followed(found) else bool(peek(concrete(found)))


def chosen(flag: Flag, first: Identity, second: Identity) -> Identity:
    if type(flag) is bool:
        return first if flag else second
    return select(flag, as_value(first), as_value(second))


def _both(first: Flag, second: Flag) -> Flag:
    if type(first) is bool or type(second) is bool:
        return False if first is False or second is False else second if first is True else first
    return elementwise.logical_and(first, second)


def array_of(identity: Identity) -> Identity:
    """The identity of the array that a tensor is, or is some view of."""
    return abs(identity) if type(identity) is int else elementwise.abs(identity)


def refuse_where(flag: Flag, message: str) -> None:
    if flag is True:
        raise PathLimit(message)
    if flag is not False:
        forbid(flag, PathLimit, message)


def _tracings() -> Iterator[Any]:
    """The recordings whose values can be used now, innermost first."""
    return itertools.takewhile(lambda each: each.tracing, recorders())


def _scope(root: Tensor | None = None) -> list[Any]:
    """The innermost recording and ``vmap``, among those that the root was made in if there is one."""
    running = _tracings(), reversed(thread_state().maps)
    return [next((x for x in each if root is None or traits.is_made_since(root, x.level)), None) for each in running]


class Tie:
    """A tensor's place in a group of those that may be one array."""

    def __init__(self, tensor: Tensor, identity: Identity) -> None:
        root = traits.root_of_view(tensor)
        self.identity, self.is_exact, self.group = identity, True, [self]
        self.root, self.path = weakref.ref(root), traits.path_from_root(tensor)
        self.is_whole, self.is_readonly = traits.is_same_view(tensor, root), traits.is_readonly(tensor)
        self.scope = _scope(root)  # it ends with these
        self.is_result = False  # of a branch or a loop. Only those have what follows
        self.sources: list[Tie] = []  # the older tensors that it may be
        self.kept: list[Any] = []  # the roots of the views among those, which may join it to other views
        self.missed: list[tuple[Flag, str]] = []  # where it lacks a write

    def is_in_force(self) -> bool:
        tracing, trace = self.scope
        if tracing is not None and tracing.gave_way:
            usable = True
        elif tracing is not None:
            usable = tracing in _tracings()
        else:  # a jitted function must not keep the identity that an outer vmap has now
            usable = not self.is_result or all(each.captures for each in _tracings())
        return usable and (trace is None or trace in thread_state().maps) and self.root() is not None

    def others(self) -> list["Tie"]:
        """Those that may share its elements."""
        found = [each for each in self.group if each is not self and each.is_in_force()]
        fixed = type(self.identity) is int
        return [x for x in found if not (fixed and type(x.identity) is int) or self.meets(x)]

    def meets(self, other: "Tie") -> Flag:
        return are_equal(*[x.identity if x.is_exact else array_of(x.identity) for x in (self, other)])


class _Route(NamedTuple):
    """How a write has come to a root: from these roots, through this tie, and only where this is true."""

    roots: tuple[int, ...] = ()
    tie: Tie | None = None
    where: Flag = True


_START = _Route()


class _Passing(threading.local):
    route: _Route | None = _START  # None while no write is repeated
    detours = 0  # how often this write has been passed on, for some data, by a tensor that it was passed on to


_passing = _Passing()


@contextmanager
def _along(route: _Route | None) -> Iterator[None]:
    before, _passing.route = _passing.route, route
    try:
        yield
    finally:
        _passing.route = before


def unwatched() -> Any:
    """A block for reads that are not the user's, and for writes that were repeated as they were recorded."""
    return _along(None)


class _Watcher:
    """The ties of one root, which tells it of each read and write."""

    def __init__(self, root: Tensor) -> None:
        self.ties: list[Tie] = []
        self.address = id(root)
        self.root = weakref.ref(root, self._gone)
        ref.watch(root, self)

    def _gone(self, _: Any) -> None:
        ref.unwatch(self.address, None)
        for tie in self.ties[:]:
            _leave(tie)

    def reading(self) -> None:
        for tie in self.ties:
            if tie.missed and _passing.route is _START and tie.is_in_force():
                for flag, message in tie.missed:
                    refuse_where(flag, message)

    def written(self, primitive: Any, others: list[Value], params: Any) -> None:
        if (route := _passing.route) is None:
            return
        _passing.detours = 0 if route is _START else _passing.detours
        onward = route._replace(roots=(*route.roots, self.address))
        for tie in [each for each in self.ties if each is not route.tie and each.is_in_force()]:
            for other in tie.others():
                if id(other.root()) not in onward.roots:
                    with _along(onward):
                        _repeat(tie, other, onward, primitive, others[1:], params)


def _leave(tie: Tie) -> None:
    """Take out the tie of a tensor that has gone. A group ends with its last result."""
    group, tie.group, tie.sources, tie.kept, tie.missed = tie.group, [], [], [], []
    group[:] = [each for each in group if each is not tie]
    if any(each.is_result for each in group):
        return
    for each in group[:]:
        each.group, root = [each], each.root()
        if root is not None and (watcher := ref.watcher_of(root)) is not None and each in watcher.ties:
            watcher.ties.remove(each)
            if not watcher.ties:
                ref.unwatch(id(root), root)
                watcher.root = None


def _repeat(source: Tie, target: Tie, route: _Route, primitive: Any, indices: list[Value], params: Any) -> None:
    written, root = source.root(), target.root()
    if written is None or root is None:
        return
    same = meets = _both(route.where, source.meets(target))
    if (source.path.shape, written.dtype, written.device) != (target.path.shape, root.dtype, root.device):
        _miss(target, meets)
        return
    if not (source.is_exact and target.is_exact):
        for each in (source, target):
            same = _both(same, are_equal(each.identity, array_of(each.identity)))
        _miss(target, _both(meets, not same if type(same) is bool else elementwise.logical_not(same)))
    if same is False:
        return
    _passing.detours += len(route.roots) > 1 and same is not True
    if _passing.detours > _MOST_DETOURS:
        raise PathLimit(f"{users_line()}: {_TANGLED}")
    theirs, mine = params, params
    if not (source.is_whole and target.is_whole and (primitive in (scatter, scatter_add) or isinstance(params, Path))):
        indices, theirs, mine = [], source.path, target.path
    reading, writing = (gather, scatter) if indices else (viewing, update)
    value = retain(reading(operand(written), *indices, params=theirs))
    if same is not True:
        value = select(same, value, reading(operand(root), *indices, params=mine))
    if target.is_readonly or not _can_hold(root, written, value):
        refuse_where(same, _unfollowed())
    else:
        with _along(route._replace(tie=target, where=same)):
            ref.rewrite(root, writing, [value, *indices], mine)


def _can_hold(root: Tensor, written: Tensor, value: Value) -> bool:
    if any(traits.is_made_since(written, x.level) > traits.is_made_since(root, x.level) for x in thread_state().maps):
        return False
    try:
        ref.check_holds(root, value)
    except ValueError:
        return False
    return True


def _unfollowed() -> str:
    return (
        f"{users_line()}: on the path that the data took, a result of a branch or a loop shares its elements with "
        f"another tensor, and under jit or vmap this write cannot reach both; copy the result, as in x.copy()"
    )


def _miss(tie: Tie, where: Flag) -> None:
    """A result may never be read again. An older tensor may be, after the transform."""
    if tie.is_result and tie.scope == _scope():
        tie.missed.append((where, _unfollowed()))
    else:
        refuse_where(where, _unfollowed())


class Source(NamedTuple):
    """Which array a tensor is, and the ties of those that it may be."""

    identity: Identity
    ties: list[Tie]
    is_exact: bool = True


def tie_in_force(root: Tensor) -> Tie | None:
    """The tie of a whole root."""
    watcher = ref.watcher_of(root)
    ties = watcher.ties if watcher else ()
    return next((each for each in ties if each.is_whole and not each.is_readonly and each.is_in_force()), None)


class Sources:
    """Finds the sources of one branch's or loop's results. Tensors from ``level`` on end with its recording."""

    def __init__(self, level: int) -> None:
        self.level = level
        self.made: dict[int, list[Tie]] = {}  # by the id of the root

    def tie_of(self, tensor: Tensor) -> Tie:
        root, new = traits.root_of_view(tensor), Tie(tensor, new_identity())
        watcher, made = ref.watcher_of(root), self.made.setdefault(id(root), [])
        made += watcher.ties if watcher else []
        for each in made:
            if (each.root(), each.path, each.is_readonly) == (root, new.path, new.is_readonly) and each.is_in_force():
                return each
        made.append(new)
        return new

    def _is_local(self, root: Any) -> bool:
        return root is not None and traits.is_made_since(root, self.level)

    def of(self, tensor: Tensor) -> Source:
        owner = traits.owner(tensor)
        is_direct = traits.root_of_view(tensor) is owner
        is_direct &= not self._is_local(owner) or traits.is_same_view(tensor, owner) > traits.is_readonly(tensor)
        tie = self.tie_of(tensor if is_direct else owner)
        identity = tie.identity if is_direct else -array_of(tie.identity)
        ties, is_exact, done = [tie, *tie.sources], is_direct and tie.is_exact, []
        # A view of a local tensor is only some view of what that may be. Newer views lead to older ones.
        while views := [x for x in ties if not x.is_whole and self._is_local(x.root()) and x not in done]:
            done.append(view := max(views, key=lambda x: x.identity))
            whole = self.tie_of(view.root())  # type: ignore[arg-type]
            identity = chosen(are_equal(array_of(identity), view.identity), -array_of(whole.identity), identity)
            ties, is_exact = [*ties, whole, *whole.sources], False
        return Source(identity, ties, is_exact)

    def of_all(self, leaves: dict[int, Any], known: Sequence[Any] = ()) -> dict[int, Source]:
        """Those of the arrays that are not new, or are ``known``, or share their elements with another."""
        arrays = {k: x for k, x in leaves.items() if isinstance(x, Tensor) and not traits.is_scalar(x)}
        by_owner: dict[int, list[int]] = {}
        for k, x in arrays.items():
            by_owner.setdefault(id(traits.owner(x)), []).append(k)
        found, special = {}, set(map(id, known))
        for k, x in arrays.items():
            owner = traits.owner(x)
            is_new = self._is_local(owner) and id(owner) not in special and ref.watcher_of(owner) is None
            if not is_new or any(j != k and _overlap(x, arrays[j]) for j in by_owner[id(owner)]):
                found[k] = self.of(x)
        return found


def _overlap(first: Tensor, second: Tensor) -> bool:
    """For two tensors of one owner."""
    if traits.root_of_view(first) is not traits.root_of_view(second):
        return True
    memory = np.empty(traits.root_of_view(first).shape, bool)
    return bool(np.shares_memory(*[_laid_on(memory, traits.path_from_root(x)) for x in (first, second)]))


def _laid_on(memory: Any, path: Path) -> Any:
    _, flat, start, axes = path.parts()
    strides = (1,) if flat else memory.strides
    offset = sum(position * stride for position, stride in zip(start, strides, strict=False)) if path.size else 0
    return np.ndarray(path.shape, bool, memory, offset, [step and step * strides[axis] for _, axis, step in axes])


def tie_result(tensor: Tensor, identity: Identity, sources: Sequence[Source]) -> None:
    """Note that a new root may be any of these sources."""
    tie = Tie(tensor, identity)
    tie.is_result, tie.is_exact = True, all(each.is_exact for each in sources)
    tie.sources = [x for x in dict.fromkeys(x for each in sources for x in each.ties) if x.is_in_force()]
    tie.kept = [x.root() for x in tie.sources if not x.is_whole]
    # Also the ties that have ended, which may join two results.
    for each in [x for source in sources for x in source.ties]:
        if each.group and each.group is not tie.group:
            smaller, larger = sorted([each.group, tie.group], key=len)
            larger += smaller
            for member in smaller:
                member.group = larger
    for each in (tie, *tie.sources):
        if (root := each.root()) is not None:
            watcher = ref.watcher_of(root) or _Watcher(root)
            watcher.ties += [each] * (each not in watcher.ties)
