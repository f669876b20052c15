"""What a function's text says of its variables and jumps: who assigns what, and what is read afterwards."""

import ast
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from eager._core.caching import cached_property
from eager.capture.source import Definition

# How a list of statements ends. A loop's `else` is SKIPPED by those who broke out of the loop.
ONWARD, CONTINUED, BROKE, RETURNED, SKIPPED = range(5)
# The variables that converted code adds. No program can spell them.
JUMP, VALUE, GOING, ITEM = "$jump", "$value", "$going", "$item"

Names = frozenset[str]
Exits = dict[int, Names]  # for each way to end, the variables that may be read afterwards

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_INTROSPECTION = {"locals", "vars", "eval", "exec", "dir", "breakpoint"}
_NOWHERE = {"lineno": -1, "end_lineno": -1, "col_offset": -1, "end_col_offset": -1}


class Unconvertible(Exception):
    """The function has a construct that conversion would change."""


def placed(node: Any, model: Any = None) -> Any:
    """The node, at the model's place or on no line at all, unless it has a place."""
    if "lineno" in node._attributes and not hasattr(node, "lineno"):
        vars(node).update({name: getattr(model, name) for name in _NOWHERE} if model else _NOWHERE)
    return node


def _children(node: ast.AST) -> list[Any]:
    """Those that have children or a place. It is quicker than ``ast.iter_child_nodes``."""
    found = []
    for each in vars(node).values():
        if type(each) is list:
            found += [x for x in each if isinstance(x, ast.AST)]
        elif isinstance(each, ast.AST) and (each._fields or each._attributes):
            found.append(each)
    return found


def all_placed(tree: Any) -> Any:
    """The tree, with each node that has no place on its parent's first line."""
    pending = [(tree, tree)]
    while pending:
        node, parent = pending.pop()
        if "lineno" in node._attributes:
            if not hasattr(node, "lineno") and placed(node, parent).end_lineno != node.lineno:
                node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # or a call goes on the last line
            parent = node
        for each in _children(node):
            pending.append((each, parent))
    return tree


def variable(name: str, store: bool = False) -> ast.Name:
    return ast.Name(name, ast.Store() if store else ast.Load())


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in this frame, without the variables of comprehensions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif isinstance(node, SCOPES):
            body: Any = node.body if isinstance(node.body, list) else [node.body]
            pending += [x for x in ast.iter_child_nodes(node) if not any(x is y for y in body)]
        else:
            pending += _children(node)


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name():
            return None if type(node.ctx) is ast.Load else node.id
        case ast.expr():
            return None
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.MatchMapping():
            return node.rest
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return node.name
        case ast.MatchAs() | ast.MatchStar():
            return node.name
    return None


def assigned(nodes: Iterable[ast.AST]) -> Names:
    return frozenset(filter(None, map(_bound_by, in_scope(nodes))))


def read(node: Any) -> Names:
    """The variables that it reads, in any scope. A node remembers them."""
    if isinstance(node, list):
        return frozenset().union(*map(read, node))
    if type(node) is ast.Name:
        return frozenset(() if type(node.ctx) is ast.Store else [node.id])
    if not isinstance(node, ast.AST) or not node._fields:
        return frozenset()
    own = vars(node)
    if "reads" not in own:
        updated = [node.target.id] if type(node) is ast.AugAssign and type(node.target) is ast.Name else []
        own["reads"] = read([own.get(field) for field in node._fields]).union(updated)
    return own["reads"]  # type: ignore[no-any-return]


def blocks_of(node: Any) -> list[list[ast.stmt]]:
    if isinstance(node, SCOPES):
        return []
    parts = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    return [getattr(node, x) for x in ("body", "orelse", "finalbody") if hasattr(node, x)] + [x.body for x in parts]


def jumps(statements: Iterable[ast.stmt]) -> set[int]:
    """The jumps that may leave these statements."""
    found: set[int] = set()
    for node in statements:
        if isinstance(node, (ast.While, ast.For)):
            found |= (jumps(node.body) & {RETURNED}) | jumps(node.orelse)
        elif kind := {ast.Continue: CONTINUED, ast.Break: BROKE, ast.Return: RETURNED}.get(type(node)):
            found.add(kind)
        else:
            found = found.union(*map(jumps, blocks_of(node)))
    return found


def _always_jumps(block: list[ast.stmt]) -> bool:
    if block and isinstance(last := block[-1], ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    return bool(block) and isinstance(block[-1], (ast.Continue, ast.Break, ast.Return))


def _normalise(block: list[ast.stmt]) -> None:
    """Make each ``assert`` an ``if``, and move what follows ``if c: return`` into its ``else``."""
    for i in reversed(range(len(block))):
        node = block[i]
        if isinstance(node, ast.Assert):
            error = ast.Call(variable("AssertionError"), [node.msg] if node.msg else [], [])
            check = ast.If(node.test, [ast.Pass()], [ast.Raise(error, None)])
            block[i] = all_placed(placed(check if __debug__ else ast.Pass(), node))
        elif isinstance(node, ast.If) and _always_jumps(node.body) != _always_jumps(node.orelse):
            (node.orelse if _always_jumps(node.body) else node.body).extend(block[i + 1 :])
            del block[i + 1 :]
        elif isinstance(node, ast.Try) and jumps(node.finalbody):
            raise Unconvertible("it jumps out of a finally block")
    for node in block:
        for each in blocks_of(node):
            _normalise(each)


def _mangle(tree: ast.AST, owner: str) -> None:
    """Spell out the private names of a class, since the converted function is compiled outside it."""
    for node in ast.walk(tree):
        for field in {ast.Name: ["id"], ast.Attribute: ["attr"], ast.arg: ["arg"]}.get(type(node), ()):
            if (name := getattr(node, field)).startswith("__") and not name.endswith("__") and owner.strip("_"):
                setattr(node, field, f"_{owner.lstrip('_')}{name}")
        if isinstance(node, ast.ClassDef):
            raise Unconvertible("it defines a class inside a class")


@dataclass(eq=False)
class Site:
    """Statements that may be recorded apart from their function."""

    statements: list[ast.stmt]
    exits: Exits

    @cached_property
    def assigned(self) -> Names:
        return assigned(self.statements)


@dataclass(eq=False)
class LoopSite:
    """``trip`` is the body, after taking the next item; ``head`` sets GOING to a ``while``'s condition."""

    node: Any
    trip: Site
    head: Site | None
    otherwise: Site
    entry: Names  # what a trip may read before it sets it

    def __post_init__(self) -> None:
        nodes = list(in_scope(self.trip.statements + (self.head.statements if self.head else [])))
        updated = {id(x.target) for x in nodes if isinstance(x, ast.AugAssign)}
        self.assigned = frozenset(filter(None, map(_bound_by, nodes)))
        self.rebound = frozenset(filter(None, (_bound_by(x) for x in nodes if id(x) not in updated)))
        self.depth = _depth([self.node])
        self.stops = bool(jumps(self.node.body) - {CONTINUED})
        self.appended = _appended(self.node.body, nodes)
        self.recalled = frozenset(x.value.id for x in nodes if is_last_item(x))  # type: ignore[attr-defined]


def _depth(statements: list[ast.stmt]) -> int:
    """How deep their loops are nested."""
    inner = [isinstance(x, (ast.For, ast.While)) + max(map(_depth, blocks_of(x)), default=0) for x in statements]
    return max(inner, default=0)


def appended_to(node: ast.AST) -> str | None:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item], [])) if type(item) is not ast.Starred:
            return name
    return None


def is_last_item(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ast.Name(), ast.UnaryOp(ast.USub(), ast.Constant(1)), ast.Load()):
            return True
    return False


def _appended(body: list[ast.stmt], nodes: list[ast.AST]) -> Names:
    """The names that a loop uses for nothing but one ``name.append(x)`` in each trip, and ``name[-1]``."""
    appends = list(filter(None, map(appended_to, body)))
    uses = [x.id for x in nodes if isinstance(x, ast.Name)]
    lasts = [x.value.id for x in nodes if is_last_item(x)]  # type: ignore[attr-defined]
    return frozenset(x for x in appends if uses.count(x) == 1 + lasts.count(x) and not jumps(body))


class Flow:
    """A function's definition, with a Site for each part that may have to be recorded."""

    def __init__(self, definition: Definition, owner: str) -> None:
        self.definition = node = pickle.loads(pickle.dumps(definition))  # several times quicker than deepcopy
        if owner:
            _mangle(node, owner)
        if isinstance(node, ast.Lambda):
            self.body = [placed(ast.Return(node.body), node.body)]
        else:
            self.body = [*node.body, placed(ast.Return(None))]
        _normalise(self.body)
        own = list(in_scope(self.body))
        self.globals = frozenset(name for x in own if isinstance(x, ast.Global) for name in x.names)
        self.outer = self.globals.union(name for x in own if isinstance(x, ast.Nonlocal) for name in x.names)
        self.parameters = [x.arg for x in in_scope([node.args]) if isinstance(x, ast.arg)]
        self.locals = assigned(self.body).union(self.parameters) - self.outer
        self.merged = assigned(x for x in own if isinstance(x, (ast.If, ast.While, ast.For)))
        at_once = {id(x) for call in own if isinstance(call, ast.Call) for x in call.args}
        later = [x for x in own if isinstance(x, SCOPES) or (type(x) is ast.GeneratorExp and id(x) not in at_once)]
        self.shared = self.locals if read(self.body) & _INTROSPECTION else read(later)
        self.sides: dict[ast.AST, tuple[Site, Site]] = {}  # of each `if`
        self.rests: dict[ast.AST, Site] = {}  # by a statement that may jump: what follows it
        self.elses: dict[ast.AST, Site] = {}  # of each `try` that has one
        self.loops: dict[ast.AST, LoopSite] = {}
        self._block(self.body, {ONWARD: self.shared, RETURNED: self.shared | {VALUE}}, self.shared)
        self.lists = frozenset().union(*(each.appended for each in self.loops.values())) - self.shared
        self.lists &= self.locals

    def _block(self, block: list[ast.stmt], exits: Exits, always: Names) -> Names:
        """What may be read from its start on. ``always`` is read by closures, or by the handlers around it."""
        live = exits[ONWARD] | always
        exits = {kind: names | always for kind, names in exits.items()}
        for i in reversed(range(len(block))):
            if i + 1 < len(block) and blocks_of(block[i]) and jumps([block[i]]):
                self.rests[block[i]] = Site(block[i + 1 :], exits)
            live = self._statement(block[i], exits | {ONWARD: live}, always) | always
        return live

    def _statement(self, node: ast.stmt, exits: Exits, always: Names) -> Names:
        match node:
            case ast.If():
                self.sides[node] = Site(node.body, exits), Site(node.orelse, exits)
                return read(node.test) | self._block(node.body, exits, always) | self._block(node.orelse, exits, always)
            case ast.While() | ast.For():
                return self._loop(node, exits, always)
            case ast.Return() | ast.Raise():
                return read(node) | exits[RETURNED]
            case ast.Break() | ast.Continue():
                return exits[BROKE if isinstance(node, ast.Break) else CONTINUED]
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                sure = [x for x in ast.iter_child_nodes(node) if isinstance(getattr(x, "ctx", None), ast.Store)]
                return (exits[ONWARD] - assigned(sure)) | read(node)
        if not (blocks := blocks_of(node)):
            return exits[ONWARD] | read(node)
        # Any statement of a `try` or a `with` may be the last that runs.
        everything = exits[ONWARD].union(read(node), *exits.values())
        for each in blocks:
            self._block(each, exits, always | (everything - {VALUE}))
        if getattr(node, "orelse", None):
            self.elses[node] = Site(blocks[1], dict.fromkeys(exits, everything))
        return everything

    def _loop(self, node: ast.While | ast.For, exits: Exits, always: Names) -> Names:
        is_for = isinstance(node, ast.For)
        source = node.iter if isinstance(node, ast.For) else node.test
        step = ast.Assign([node.target], variable(ITEM)) if isinstance(node, ast.For) else None
        body = [all_placed(placed(step, node.target)), *node.body] if isinstance(node, ast.For) else node.body
        ending = self._block(node.orelse, exits, always)
        again = ending | (frozenset() if is_for else read(source))
        for _ in range(2):
            inner = exits | {ONWARD: again, CONTINUED: again, BROKE: exits[ONWARD]}
            entry = self._block(body, inner, always)
            again |= entry
        head = None
        if not is_for:
            test = [all_placed(placed(ast.Assign([variable(GOING, True)], source), source))]
            head = Site(test, {kind: names | {GOING} for kind, names in inner.items()})
        otherwise = Site(node.orelse, exits | {SKIPPED: exits[ONWARD]})
        self.loops[node] = LoopSite(node, Site(body, inner), head, otherwise, entry)
        return again | read(source)
