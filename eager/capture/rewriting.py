"""Rewriting a function so that it asks ``hooks`` wherever hidden data could matter.

Where Python can see the data, the function's own statements run in its own frame, on their own lines. For
``if x > 0: y = 1`` it has

    if ($test := $.test(x > 0)) is True: y = 1
    elif $test is False: pass
    else: $.branch($scope, 0, $test)

``$scope`` is a lambda that closes over every variable. So a *fragment*, which is some of the statements compiled apart,
can run on the same variables while it is recorded. Code that runs while a branch or a loop is recorded is *checked*: it
also asks before anything that could call the user's own comparisons and properties.
"""

import ast
from collections.abc import Callable
from typing import Any

from eager.capture.flow import (
    BROKE,
    CONTINUED,
    GOING,
    JUMP,
    RETURNED,
    SCOPES,
    VALUE,
    Flow,
    appended_to,
    in_scope,
    is_last_item,
    placed,
    variable,
)

HOOKS, UNIT, SCOPE, TEST = "$", "$unit", "$scope", "$test"

_STEPPERS = ("range", "enumerate", "zip", "reversed", "count", "product")
_HARMLESS_BLOCKS = ("errstate", "nullcontext", "default_device", "fuse")
_DISPLAYS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)


def _hook(name: str, *arguments: Any) -> ast.Call:
    given = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(variable(HOOKS), name, ast.Load()), given, [])  # type: ignore[arg-type]


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([variable(name, True)], value)


def _is(left: ast.expr, constant: bool | None) -> ast.expr:
    return ast.Compare(left, [ast.Is()], [ast.Constant(constant)])


def thunk(body: ast.expr) -> ast.Lambda:
    """A lambda of ours. Its first variable tells it from the user's."""
    return ast.Lambda(ast.arguments([], [ast.arg(f"{HOOKS}0")], None, [], [], None, [ast.Constant(None)]), body)


def _called(node: Any) -> str:
    return getattr(node.func, "id", getattr(node.func, "attr", "")) if isinstance(node, ast.Call) else ""


def _needs_this_frame(node: ast.AST) -> bool:
    return any(isinstance(x, ast.NamedExpr) or _called(x) in ("locals", "vars", "eval") for x in in_scope([node]))


class Rewriter:
    """It makes new nodes and leaves the Flow's as they are. ``number`` names a site in the code that it makes."""

    def __init__(self, flow: Flow, free: tuple[str, ...], number: Callable[[Any], int], checked: bool, whole: bool):
        self.flow, self.number, self.checked, self.whole = flow, number, checked, whole
        self.loaded = flow.merged.union(free, flow.lists) - {"__class__"}
        self.is_method = "__class__" in free and bool(flow.parameters)
        self.loops = 0  # of its own, around the statement that it is at
        self.plain = False  # in a `finally` block, which runs whatever jump is pending

    def visit(self, node: Any) -> Any:
        if isinstance(node, list):
            return self.block(node) if node and isinstance(node[0], ast.stmt) else list(map(self.visit, node))
        if not isinstance(node, ast.AST) or isinstance(node, (*SCOPES, ast.pattern, ast.expr_context)):
            return node
        found = getattr(self, f"_{type(node).__name__}", self.copy)(node)
        if isinstance(node, _DISPLAYS) and not isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)):
            found = _hook("made", found)
        place = getattr(node, "test", getattr(node, "iter", node)) if isinstance(node, ast.stmt) else node
        for each in found if isinstance(found, list) else [found]:
            placed(each, place if hasattr(place, "lineno") else None)
        return found

    def copy(self, node: Any, **changed: Any) -> Any:
        fields = {x: changed[x] if x in changed else self.visit(getattr(node, x, None)) for x in node._fields}
        return ast.copy_location(type(node)(**fields), node)

    def _at(self, name: str, site: Any, *arguments: Any) -> ast.Call:
        return _hook(name, variable(SCOPE), self.number(site), *arguments)

    # Statements

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        for node in statements:
            new = self.visit(node)
            found += new if isinstance(new, list) else [new]
            if (rest := self.flow.rests.get(node)) is not None and not self.plain:
                return [*found, self._unless_jumped("rest", rest, rest.statements, node)]
        return found or [placed(ast.Pass())]

    def _unless_jumped(self, hook: str, site: Any, statements: list[ast.stmt], after: Any) -> ast.stmt:
        guarded = placed(ast.Expr(self._at(hook, site)), getattr(after, "test", getattr(after, "iter", after)))
        return placed(ast.If(_is(variable(JUMP), None), self.block(statements), [guarded]))  # type: ignore[no-any-return]

    def _If(self, node: ast.If) -> Any:
        if self.plain:
            return self.copy(node)
        hidden = ast.Expr(self._at("branch", self.flow.sides[node], variable(TEST)))
        otherwise = ast.If(_is(variable(TEST), False), self.block(node.orelse), [hidden])
        test = ast.NamedExpr(variable(TEST, True), self.truth(node.test))
        return ast.If(_is(test, True), self.block(node.body), [otherwise])

    def _While(self, node: ast.While | ast.For) -> Any:
        site = self.flow.loops[node]
        self.loops += 1
        body = self.block(node.body)
        self.loops -= 1
        if self.plain:
            return self.copy(node, body=body, **({"iter": self._iterated(node.iter)} if type(node) is ast.For else {}))
        otherwise = [self._unless_jumped("otherwise", site, node.orelse, node)] if node.orelse else []
        if isinstance(node, ast.While):
            return ast.For(variable(TEST, True), self._at("trips", site), body, otherwise)
        if rebinding := self._rebinding([node.target]):
            body = [placed(rebinding[0], node.target), *body]
        return ast.For(self.visit(node.target), self._at("trips", site, self._steps(node.iter)), body, otherwise)

    _For = _While

    def _steps(self, node: Any) -> Any:
        if _called(node) not in _STEPPERS:
            return self.visit(node)
        found = ast.Call(_hook("stepper", self.visit(node.func)), list(map(self._steps, node.args)), [])
        found.keywords = self.visit(node.keywords)
        return placed(found, node)

    def _leave(self, kind: int) -> list[ast.stmt]:
        return [_set(JUMP, _hook("jumped", kind)), ast.Return(None)]

    def _Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) or ast.Constant(None)
        return self.copy(node, value=value) if self.whole else [_set(VALUE, value), *self._leave(RETURNED)]

    def _Break(self, node: ast.Break | ast.Continue) -> Any:
        return node if self.loops else self._leave(BROKE if isinstance(node, ast.Break) else CONTINUED)

    _Continue = _Break

    def _Raise(self, node: ast.Raise) -> Any:
        deferred = [ast.Expr(self._at("raising", node))] if self.checked and node.exc is not None else []
        return [*deferred, self.copy(node)]

    def _handling(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [placed(ast.With([ast.withitem(_hook("Handling"), None)], body))]

    def _Try(self, node: Any) -> Any:
        body, handlers, otherwise = self.block(node.body), self.visit(node.handlers), []
        for each in handlers:
            each.body.insert(0, placed(_set(JUMP, _hook("handled")), each))
        if node.orelse and not self.plain:
            otherwise = [self._unless_jumped("rest", self.flow.elses[node], node.orelse, node.body[-1])]
        plain, self.plain = self.plain, True
        final, otherwise = self.visit(node.finalbody), otherwise or self.visit(node.orelse)
        self.plain = plain
        body = self._handling(body) if handlers else body
        return self.copy(node, body=body, handlers=handlers, orelse=otherwise, finalbody=final)

    _TryStar = _Try

    def _With(self, node: ast.With) -> Any:
        if all(_called(each.context_expr) in _HARMLESS_BLOCKS for each in node.items):
            return self.copy(node)
        body = self._handling(self.block(node.body))
        if all(_called(each.context_expr) == "suppress" for each in node.items):
            check = ast.ExceptHandler(None, None, [ast.Expr(_hook("handled")), ast.Raise()])
            return self.copy(node, body=[placed(ast.Try(body, [check], [], []))])
        return [ast.Expr(_hook("effect", "enters a with block")), self.copy(node, body=body)]

    def _Match(self, node: ast.Match) -> Any:
        return self.copy(node, subject=_hook("shown", self.visit(node.subject)))

    def _Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        return []  # the function declares them all at its start

    _Nonlocal = _Global

    def _rebinding(self, targets: list[Any]) -> list[ast.stmt]:
        names = [x.id for x in in_scope(targets) if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)]
        return [ast.Expr(_hook("effect", f"sets the outer variable {x!r}")) for x in names if x in self.flow.outer]

    def _Assign(self, node: Any) -> Any:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if node.value is None:
            return []
        if getattr(targets[0], "id", None) == GOING:
            return _set(GOING, self.truth(node.value))
        unpacks = any(isinstance(x, (ast.Tuple, ast.List)) for x in targets) and not isinstance(node.value, ast.Tuple)
        value = self._iterated(node.value) if unpacks else self.visit(node.value)
        return [*self._rebinding(targets), ast.copy_location(ast.Assign(self.visit(targets), value), node)]

    _AnnAssign = _Assign

    def _Delete(self, node: ast.Delete) -> Any:
        return [*self._rebinding(node.targets), self.copy(node)]

    def _AugAssign(self, node: ast.AugAssign) -> Any:
        target, name, value = node.target, type(node.op).__name__, self.visit(node.value)
        if isinstance(target, ast.Name):
            before = self.visit(ast.copy_location(variable(target.id), target))
            new = _hook("augmented", name, before, value)
            if target.id in self.flow.outer:
                new = _hook("rebinding", target.id, before, new)
            return _set(target.id, new)
        if isinstance(target, ast.Subscript):
            place = _hook("item_place", self.visit(target.value), self.visit(target.slice))
        elif self.checked:
            place = _hook("attribute_place", self.visit(target.value), target.attr)
        else:
            return self.copy(node, value=value)
        return ast.Expr(_hook("update", name, place, value))

    def _Expr(self, node: Any) -> Any:
        if (name := appended_to(node)) in self.flow.lists:
            return ast.Expr(ast.Call(_hook("appender", variable(name)), [self.visit(node.value.args[0])], []))
        return self.copy(node)

    # Expressions

    def _later(self, node: ast.expr, visit: Callable[[Any], Any] | None = None) -> ast.Lambda:
        """An expression that only some examples evaluate."""
        checked, self.checked = self.checked, True
        found = thunk((visit or self.visit)(node))
        self.checked = checked
        return found

    def truth(self, node: ast.expr) -> ast.expr:
        """An expression for True, False or a hidden bool."""
        found: Any
        if isinstance(node, ast.BoolOp) and not _needs_this_frame(node):
            found = self._BoolOp(node, self.truth)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            found = _hook("opposite", self.truth(node.operand))
        else:
            found = _hook("test", self.visit(node))
        return placed(found, node)  # type: ignore[no-any-return]

    def _BoolOp(self, node: ast.BoolOp, each: Callable[[Any], Any] | None = None) -> Any:
        if _needs_this_frame(node):
            return self.copy(node)
        first, *others = node.values
        rest = others[0] if len(others) == 1 else ast.copy_location(ast.BoolOp(node.op, others), node)
        name = "both" if isinstance(node.op, ast.And) else "either"
        return _hook(name, (each or self.visit)(first), self._later(rest, each))

    def _IfExp(self, node: ast.IfExp) -> Any:
        if _needs_this_frame(node):
            return self.copy(node)
        return _hook("chosen", self.truth(node.test), self._later(node.body), self._later(node.orelse))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return _hook("as_bool", self.truth(node))
        if not isinstance(node.operand, ast.Constant):
            return _hook("unary", type(node.op).__name__, self.visit(node.operand))
        return self.copy(node)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return _hook("binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def _Compare(self, node: ast.Compare) -> Any:
        names, left = [type(each).__name__ for each in node.ops], node.left
        if names in (["Is"], ["IsNot"]) and getattr(node.comparators[0], "value", 0) is None:
            return _hook("is_none", left if isinstance(left, ast.Name) else self.visit(left), names == ["Is"])
        is_native = len(names) == 1 and not self.checked and names[0] not in ("In", "NotIn", "Is", "IsNot")
        is_native &= not any(isinstance(x, ast.Tuple) for x in (left, *node.comparators))
        if is_native or _needs_this_frame(node):
            return self.copy(node)
        first, *others = node.comparators
        return _hook("compared", tuple(names), self.visit(left), self.visit(first), *map(self._later, others))

    def _Name(self, node: ast.Name) -> Any:
        return _hook("load", node) if isinstance(node.ctx, ast.Load) and node.id in self.loaded else node

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        if node.target.id not in self.flow.outer:
            return self.copy(node)
        return self.copy(node, value=_hook("rebinding", node.target.id, None, self.visit(node.value)))

    def _Attribute(self, node: ast.Attribute) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return self.copy(node, value=_hook("owner", self.visit(node.value), node.attr))
        return _hook("attribute", self.visit(node.value), node.attr) if self.checked else self.copy(node)

    def _Subscript(self, node: Any) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return self.copy(node, value=_hook("Items", self.visit(node.value)))
        if is_last_item(node) and node.value.id in self.flow.lists:
            return _hook("last_item", node.value)
        if isinstance(node.slice, ast.Constant) and not self.checked:
            return self.copy(node)
        return _hook("item", self.visit(node.value), self.visit(node.slice))

    def _iterated(self, node: ast.expr) -> Any:
        return placed(_hook("iterated", self.visit(node)), node)

    def _Starred(self, node: ast.Starred) -> Any:
        return self.copy(node, value=self._iterated(node.value)) if isinstance(node.ctx, ast.Load) else self.copy(node)

    def _comprehension(self, node: ast.comprehension) -> Any:
        return self.copy(node, iter=self._iterated(node.iter))

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        return self.copy(node, value=_hook("shown", self.visit(node.value)))

    def _summed(self, node: Any, term: ast.expr, source: ast.comprehension, names: list[str]) -> Any:
        """``sum(term for names in source if ...)``, whose loop and conditions may be hidden."""
        tests = source.ifs or [placed(ast.Constant(True), node)]
        wanted = tests[0] if len(tests) == 1 else placed(ast.BoolOp(ast.And(), tests), node)
        parts = [self._later(term), self._later(wanted, self.truth)]
        for each in parts:
            each.args.args, each.args.defaults = each.args.args + list(map(ast.arg, names)), []
        unpacks = type(source.target) is not ast.Name
        return _hook("summed", self.visit(node.func), self._steps(source.iter), *parts, unpacks)

    def _Call(self, node: Any) -> Any:
        match node:
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp(term, [source])], []) if not _needs_this_frame(node):
                names = getattr(source.target, "elts", [source.target])
                if all(type(x) is ast.Name for x in names) and len({x.id for x in names}) == len(names):
                    return self._summed(node, term, source, [x.id for x in names])
        function, arguments = self.visit(node.func), self.visit(node.args)
        if getattr(node.func, "id", None) == "super" and not arguments and self.is_method:
            first = [*self.flow.definition.args.posonlyargs, *self.flow.definition.args.args][:1]
            return self.copy(node, func=function, args=[variable("__class__"), *(variable(x.arg) for x in first)])
        if _called(node) == "ndarray" and isinstance(node.func, ast.Attribute):
            return self.copy(node, func=_hook("ndarray_of", self.visit(node.func.value)), args=arguments)
        if arguments and getattr(node.args[0], "id", None) in self.flow.lists:
            return self.copy(node, func=_hook("with_list", function, node.args[0]), args=arguments[1:])
        return self.copy(node, func=_hook("callee", function), args=arguments)
