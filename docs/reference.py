"""Writes docs/reference.md from the docstrings: ``make reference``."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import eager
from eager._core.exports import PUBLIC
from eager._core.functions import Function

PAGE = Path(__file__).with_suffix(".md")
BASES = (
    eager.Tensor,
    eager.nn.Cell,
    eager.optim.Optimizer,
    eager.distributed.Placement,
    str,
    tuple,
    UserWarning,
    TypeError,
)
PREFACE = """\
# API reference

`make reference` writes this page from the docstrings, which `help()` also shows.

## What is public

The names on this page are public, with the attributes that the manual describes. So are `eager.numpy` and
`eager.scipy`, which have [NumPy's names](numpy.md) and [SciPy's](scipy.md), and the two faces in `eager.compat`, which
have [MindSpore's and Paddle's](migration.md).
Later versions keep each name, accept every call that its signature accepts here, and open the pickles that name it.
`tests/project/public_names.txt` is the list that the tests hold them to.

Everything else is private, with or without an underscore, and may change: `eager.api`, `eager.primitives`,
`eager.transforms`, `eager.graph`, `eager.backends.opencl`, `eager.checkpoints`, the modules inside a public one (such
as `eager.nn.layers`), and any name that `dir()` of a public module leaves out.
"""


class _Shown(str):
    """A default, in words that do not depend on the version of Python or NumPy."""

    __slots__ = ()
    __repr__ = str.__str__


def signature(item: Any, method: bool = False) -> inspect.Signature:
    """The signature without annotations, and for a method without ``self``."""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if isinstance(default, np.dtype) or (callable(default) and default is not parameter.empty):
            default = _Shown(getattr(default, "__name__", default))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = list(inspect.signature(item).parameters.values())
    return inspect.Signature(list(map(plain, parameters[method:])))


def is_ours(item: Any) -> bool:
    return (getattr(item, "__module__", None) or "").split(".")[0] == "eager"


def exports() -> Iterator[tuple[ModuleType, dict[str, Any]]]:
    """Each public module, with what it exports apart from modules."""
    for module in map(importlib.import_module, PUBLIC):
        items = {name: getattr(module, name) for name in sorted(module.__all__, key=lambda name: (name.lower(), name))}
        yield module, {name: item for name, item in items.items() if not isinstance(item, ModuleType)}


def base_of(item: Any) -> type | None:
    """The base that a class is promised to have."""
    return next((base for base in BASES if isinstance(item, type) and base in item.__mro__[1:]), None)


def call_of(item: Any) -> inspect.Signature | str:
    """The signature of a function or a constructor, and nothing for the rest."""
    is_called = is_ours(item) and (isinstance(item, type) or inspect.isroutine(item))
    made_by_us = item is eager.Device or (isinstance(item, type) and issubclass(item, Exception))
    return signature(item) if is_called and not made_by_us else ""


def members(item: Any) -> Iterator[tuple[str, Any, inspect.Signature | None]]:
    """The methods and properties of a class or an object, apart from those of a public base, with their signatures."""
    if inspect.isroutine(item) or not is_ours(item):
        return
    kind, base = item if isinstance(item, type) else type(item), base_of(item) or object
    for name in sorted(dir(kind), key=lambda name: (name.lower(), name)):
        held = inspect.getattr_static(kind, name)
        if held is inspect.getattr_static(base, name, None):
            continue
        if name[0] == "_" and not (name == "__call__" and inspect.isfunction(held)):
            continue
        if inspect.isdatadescriptor(held):
            yield name, held, None
        elif callable(held):
            yield name, getattr(kind, name), signature(getattr(kind, name), not isinstance(held, staticmethod))


def _paragraphs(item: Any) -> list[str]:
    text = inspect.cleandoc(item.__doc__ or "").replace("``", "`")
    return re.split(r"\n\n+", text) if text else []


def _described(item: Any) -> Iterator[str]:
    for paragraph in _paragraphs(item):
        yield f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else paragraph


def _row(name: str, text: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in (name, text)) + " |"


def _entry(name: str, item: Any) -> Iterator[str]:
    base = base_of(item)
    described = list(_described(item))
    derived = f", derived from `{base.__name__}`" if base and base is not tuple else ""
    yield f"**`{name}{call_of(item)}`**{derived}\\\n{described[0]}"
    yield from described[1:]
    rows = [
        _row(f"`{member}{'' if call is None else call}`", " ".join(p for p in _paragraphs(held) if p[:3] != ">>>"))
        for member, held, call in members(item)
        if held.__doc__ and member not in getattr(item, "_fields", ()) and (member != "construct" or base is None)
    ]
    if rows:
        yield "\n".join([f"| Of `{name}` | |", "|---|---|", *rows])


def _elementwise(functions: dict[str, Function]) -> str:
    """One table, in which the functions that are NumPy's share a row for each number of operands."""
    groups: dict[str, list[str]] = {}
    for name, function in functions.items():
        ufunc = getattr(function, "ufunc", None)
        if ufunc is not None and getattr(np, name, None) is ufunc:
            groups.setdefault(f"NumPy's functions of these names, called as `f{signature(function)}`.", []).append(name)
        else:
            groups.setdefault(" ".join(_paragraphs(function)), []).append(f"{name}{signature(function)}")
    rows = [_row(", ".join(f"`{name}`" for name in names), text) for text, names in groups.items()]
    return "\n".join(["| Elementwise | |", "|---|---|", *rows])


def _section(module: ModuleType, items: dict[str, Any]) -> Iterator[str]:
    yield f"## {module.__name__}"
    yield from _paragraphs(module)[:1] if module is eager else _described(module)
    borrowed, elementwise, entries = [], {}, []
    for name, item in items.items():
        if not is_ours(item):
            borrowed.append(("NumPy's own", name))
        elif item.__module__ != module.__name__:
            borrowed.append((f"The same as in `{item.__module__}`", name))
        elif inspect.ismethod(item):
            borrowed.append((f"The methods of a default `{type(item.__self__).__name__}`", name))
        elif isinstance(item, Function):
            elementwise[name] = item
        else:
            entries += _entry(name, item)
    for source in dict(borrowed):
        yield f"{source}: " + ", ".join(f"`{name}`" for each, name in borrowed if each == source) + "."
    if elementwise:
        yield _elementwise(elementwise)
    yield from entries


def page() -> str:
    contents = ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in PUBLIC)
    blocks = [block for module, items in exports() for block in _section(module, items)]
    return "\n\n".join([f"{PREFACE}\nModules: {contents}.", *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
