"""Compiling a rewritten function and its fragments, once for each code object."""

import ast
import inspect
import os
import threading
import weakref
from types import CellType, CodeType, FunctionType
from typing import Any

from eager.capture.flow import GOING, ITEM, JUMP, VALUE, Flow, Unconvertible, all_placed, placed, variable
from eager.capture.rewriting import HOOKS, SCOPE, UNIT, Rewriter, thunk
from eager.capture.source import Definition, definition_in, definition_of, future_flags, nested_code, quietly_compiled
from eager.transforms.calling.state import originals

_OWN = (JUMP, VALUE, GOING, ITEM)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NO_ARGUMENTS = ast.arguments([], [], None, [], [], None, [])
_OUTER = "$outer"

_compiling = threading.RLock()  # CPython's syntax trees keep one depth count for all threads
os.register_at_fork(after_in_child=_compiling._at_fork_reinit)  # type: ignore[attr-defined]

hooks = CellType()  # the module that converted code calls


def _function(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> Any:
    generic: dict[str, Any] = {"type_params": []} if "type_params" in ast.FunctionDef._fields else {}
    return ast.FunctionDef(name, arguments, body, [], None, None, **generic)


def _is_users(code: CodeType) -> bool:
    return code.co_varnames[:1] != (f"{HOOKS}0",) and (code.co_name == "<lambda>" or code.co_name[0] != "<")


class Unit:
    """One function's text. ``sites`` are the parts of it that converted code names by number."""

    def __init__(self, code: CodeType, definition: Definition, owner: str) -> None:
        self.flow, self.free = Flow(definition, owner), code.co_freevars
        self.model = code.replace()  # a copy, since the unit lives for as long as the code does
        self.sites: list[Any] = []
        self.cell = CellType(self)
        self._numbers: dict[int, int] = {}
        self._compiled: dict[tuple[int, bool | None], CodeType] = {}
        self._inner = {self._node_of(x): x for x in nested_code(code) if _is_users(x)}
        self.code(None, False)  # so that a function that cannot be compiled is refused before it is called

    def _node_of(self, code: CodeType) -> Any:
        found = definition_in(ast.Module(self.flow.body, []), code)
        return found and found[0]

    def _number(self, site: Any) -> int:
        if id(site) not in self._numbers:
            self.sites.append(site)
            self._numbers[id(site)] = len(self.sites) - 1
        return self._numbers[id(site)]

    def code(self, site: Any, checked: bool | None) -> CodeType:
        """That of a Site, or with None of the whole function. A ``raise`` is a site too, and stays as it is."""
        if (key := (id(site), checked)) not in self._compiled:
            with _compiling:
                self._compiled[key] = self._compile(site, checked)
            originals[self._compiled[key]] = self.model
        return self._compiled[key]

    def _compile(self, site: Any, checked: bool | None) -> CodeType:
        flow, names, line = self.flow, [*sorted(self.flow.locals), *_OWN], self.model.co_firstlineno
        top = ast.Pass(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        rewriter = Rewriter(flow, self.free, self._number, bool(checked), site is None)
        outer = [*self.free, HOOKS, UNIT]
        if site is None:
            arguments = self._signature()
            scope = thunk(ast.Tuple([variable(x) for x in (*names, *self.free, UNIT)], ast.Load()))
            start = [ast.Assign([variable(x, True) for x in _OWN], ast.Constant(None))]
            start += [placed(ast.Assign([variable(SCOPE, True)], scope), top)]
            # A variable that only nested functions bind, or that is only annotated, must still be this one's.
            declared = [ast.AnnAssign(variable(x, True), ast.Constant(None), None, 1) for x in sorted(flow.locals)]
            end = ast.Call(ast.Attribute(variable(HOOKS), "load", ast.Load()), [variable(VALUE)], [])
            last: Any = flow.definition.body[-1] if isinstance(flow.definition.body, list) else flow.definition.body
            body = [*declared, *start, *rewriter.block(flow.body), placed(ast.Return(end), last)]
        else:
            arguments, outer = _NO_ARGUMENTS, [*outer, *names, SCOPE]
            body = [ast.Nonlocal(names), *([site] if checked is None else rewriter.block(site.statements))]
        shared = [ast.Global(sorted(flow.globals)), ast.Nonlocal(sorted(flow.outer - flow.globals))]
        function = _function("$function", arguments, [*(x for x in shared if x.names), *body])  # type: ignore[attr-defined]
        function.body = list(map(placed, function.body))
        binding = ast.Assign([variable(x, True) for x in outer], ast.Constant(None))
        tree = ast.Module([placed(_function(_OUTER, _NO_ARGUMENTS, [binding, function]), top)], [])
        made = quietly_compiled(all_placed(tree), self.model.co_filename, future_flags(self.model))
        found = self._with_users_own(next(x for x in nested_code(made) if x.co_name == "$function"))
        return found.replace(co_name=self.model.co_name, co_qualname=self.model.co_qualname)

    def _signature(self) -> ast.arguments:
        given = self.flow.definition.args

        def bare(each: Any) -> Any:
            return each and (list(map(bare, each)) if isinstance(each, list) else ast.arg(each.arg))

        parts = map(bare, (given.posonlyargs, given.args, given.vararg, given.kwonlyargs))
        return ast.arguments(*parts, [None] * len(given.kwonlyargs), bare(given.kwarg), [])  # type: ignore[call-overload, no-any-return]

    def _with_users_own(self, code: CodeType) -> CodeType:
        """The functions that it defines are the user's own, to be converted when they are called."""

        def restored(each: Any) -> Any:
            if not isinstance(each, CodeType):
                return each
            own = self._inner.get(self._node_of(each) or self) if _is_users(each) else None
            if own is not None and own.co_freevars == each.co_freevars:
                return own
            name = self.model.co_name if each.co_name == "<lambda>" and not _is_users(each) else each.co_name
            return self._with_users_own(each).replace(co_name=name)

        return code.replace(co_consts=tuple(map(restored, code.co_consts)))


_known: dict[int, Unit | str] = {}  # by the id of a code object


def unit_of(f: FunctionType) -> Unit | str:
    """A function's Unit, or why it has none."""
    code = f.__code__
    if (found := _known.get(id(code))) is None:
        if UNIT in code.co_freevars:  # it has been converted
            return cells_of(f)[UNIT].cell_contents  # type: ignore[no-any-return]
        try:
            if code.co_flags & _SUSPENDS:
                raise Unconvertible("it is a generator")
            with _compiling:
                definition = definition_of(code, f.__globals__)
            if definition is None:
                raise Unconvertible("Python has no source text for it")
            found = Unit(code, *definition)
        except Unconvertible as error:
            found = str(error)
        except (SyntaxError, RecursionError):
            found = "its statements are nested too deeply"
        _known[id(code)] = found
        weakref.finalize(code, _known.pop, id(code), None).atexit = False
    return found


def instantiated(unit: Unit, code: CodeType, names: dict[str, Any], cells: dict[str, Any]) -> FunctionType:
    """A function of some code of the unit, with these globals and variables."""
    cells = cells | {HOOKS: hooks, UNIT: unit.cell}
    return FunctionType(code, names, None, None, tuple([cells[each] for each in code.co_freevars]))


def cells_of(f: Any) -> dict[str, Any]:
    return dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))


def converted(f: FunctionType, unit: Unit, checked: bool) -> FunctionType:
    made = instantiated(unit, unit.code(None, checked), f.__globals__, cells_of(f))
    made.__defaults__, made.__kwdefaults__ = f.__defaults__, f.__kwdefaults__
    made.__dict__ = f.__dict__  # such as `terminal`, of an event for solve_ivp
    return made
