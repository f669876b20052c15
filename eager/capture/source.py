"""Finding the syntax tree of a function. A text is believed only if it compiles to the function's own code."""

import __future__

import ast
import copy
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

_FUTURE = __future__.annotations.compiler_flag
_HISTORY = 2000  # lines of a REPL's history that are searched


def future_flags(code: CodeType) -> int:
    return code.co_flags & _FUTURE


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from nested_code(each)


def _typed_at_prompt(code: CodeType) -> Iterator[str]:
    """Before Python 3.13 the REPL keeps no source. Each statement counts its lines from 1."""
    readline = sys.modules.get("readline")
    end = readline.get_current_history_length() + 1 if readline else 0
    lines = [readline.get_history_item(i) or "" for i in range(max(1, end - _HISTORY), end)] if readline else []
    word = "lambda" if code.co_name == "<lambda>" else code.co_name
    for first in reversed(range(len(lines))):
        if lines[first][:1].isspace() or not any(word in x for x in lines[first + code.co_firstlineno - 1 :][:8]):
            continue
        last = max(line or 0 for each in (code, *nested_code(code)) for _, line, _, _ in each.co_positions())
        for stop in range(first + last, min(first + last + 4, len(lines) + 1)):
            yield "\n".join(lines[first:stop]) + "\n"


def _texts(code: CodeType, names: dict[str, Any]) -> Iterator[str]:
    yield "".join(linecache.getlines(code.co_filename, names))
    linecache.checkcache(code.co_filename)  # a module that was edited and reloaded
    yield "".join(linecache.getlines(code.co_filename, names))
    if registered := getattr(linecache, "_getlines_from_code", None):
        yield "".join(registered(code))
    if code.co_filename == "<string>":
        yield from (x.removeprefix("-c") for x in sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1])
    if code.co_filename.startswith("<stdin"):
        yield from _typed_at_prompt(code)


def quietly_compiled(source: Any, filename: str, flags: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user has seen them once
        return compile(source, filename, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


@lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module | None:
    try:
        return quietly_compiled(text, "<source>", ast.PyCF_ONLY_AST)  # type: ignore[no-any-return]
    except (SyntaxError, ValueError, RecursionError):
        return None


@lru_cache(maxsize=64)
def _compiled(text: str, part: ast.AST, flags: int, as_pytest_does: bool) -> frozenset[CodeType]:
    tree = part if isinstance(part, ast.Module) else ast.Module([part], [])  # type: ignore[list-item]
    if as_pytest_does:
        sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(tree := copy.deepcopy(tree), text.encode())
    try:
        return frozenset(nested_code(quietly_compiled(tree, "<source>", flags)))
    except (SyntaxError, ValueError, RecursionError):
        return frozenset()


def _first_line(node: Any) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))  # type: ignore[no-any-return]


def _definitions(node: ast.AST, owner: str) -> Iterator[tuple[Definition, str]]:
    """Outermost first, each with the name of the class that it is in."""
    if isinstance(node, Definition):
        yield node, owner
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, node.name if isinstance(node, ast.ClassDef) else owner)


def definition_in(tree: ast.AST, code: CodeType) -> tuple[Definition, str] | None:
    """The node that this code was compiled from. Lambdas on one line differ in their instructions' columns."""
    found = [
        (node, owner)
        for node, owner in _definitions(tree, "")
        if getattr(node, "name", "<lambda>") == code.co_name and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:
        spans: list[Any] = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
        bodies: list[Any] = [node.body for node, _ in found]
        ranges = [((x.lineno, x.col_offset), (x.end_lineno, x.end_col_offset)) for x in bodies]
        pairs = zip(found, ranges, strict=True)
        found = [x for x, (low, high) in pairs if spans and all(low <= a and b <= high for a, b in spans)]
    return found[-1] if found else None


def definition_of(code: CodeType, names: dict[str, Any]) -> tuple[Definition, str] | None:
    """The definition of a function with these globals, and the name of the class that it is in; or None."""
    asserts = "@pytest_ar" in names and any("@pytest_ar" in x.co_names for x in (code, *nested_code(code)))
    for text in _texts(code, names):
        if (tree := _parsed(text)) is None:
            continue
        statements = [x for x in tree.body if _first_line(x) <= code.co_firstlineno <= (x.end_lineno or 0)]
        # A notebook compiles each statement alone, and a call compiles otherwise if its module is imported.
        parts = [tree, *statements] if code.co_filename.endswith(".py") else [*statements, tree]
        is_its_text = statements and any(code in _compiled(text, part, future_flags(code), asserts) for part in parts)
        if is_its_text and (found := definition_in(ast.Module(statements, []), code)):
            return found
    return None
