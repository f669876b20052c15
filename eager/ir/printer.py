"""A Block as text."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from eager._core.device import device_numbered
from eager._core.dtypes import category_of
from eager._core.host import concrete, peek
from eager._core.path import Path
from eager._core.value import Value
from eager._kernels.numbers import within
from eager.ir.block import Block, Program

_NUMBERS = {"b": "bool", "i": "int", "u": "int", "f": "float", "c": "complex"}


def type_name(model: Value) -> str:
    if model.weak:
        return _NUMBERS[category_of(model.dtype)]
    return f"{model.dtype.name}{list(model.shape)}" + (f" on {device_numbered(model.device)}" if model.device else "")


def _constant(value: Value) -> str:
    if value.ndim or value.level:
        return f"constant {type_name(value)}"
    return repr(peek(concrete(value)).item())


def _path(path: Path) -> str:
    _, flat, start, _ = path.parts()
    return "" if path.covers_all else f" {list(path.shape)} from {'element ' if flat else ''}{list(start)}"


def _details(primitive: Any, params: Any) -> str:
    if primitive is within:
        return f" in {params[0]}..{params[1]}"
    return _path(params) if isinstance(params, Path) else ""


def _lines(block: Block, title: str, numbers: Iterator[int]) -> list[str]:
    names = {~k: f"v{next(numbers)}" for k in range(len(block.inputs))}
    lines = [f"{title}({', '.join(f'{names[~k]}: {type_name(x)}' for k, x in enumerate(block.inputs))}):"]
    names |= {~(len(block.inputs) + k): _constant(each) for k, each in enumerate(block.constants)}
    picks: dict[int, dict[int, int]] = {}
    for i, (primitive, params, operands, _, _) in enumerate(block.nodes):
        if primitive is None:
            picks.setdefault(operands[0], {})[params] = i

    def declared(slot: int) -> str:
        names[slot] = f"v{next(numbers)}"
        return f"{names[slot]}: {type_name(block.type_at(slot))}"

    for i, (primitive, params, operands, _, _) in enumerate(block.nodes):
        if primitive is None:
            continue
        given = [names[slot] for slot in operands]
        if i in picks:
            targets = ", ".join(declared(picks[i][k]) if k in picks[i] else "_" for k in range(max(picks[i]) + 1))
        else:
            targets = "_" if isinstance(primitive, Program) or primitive is within else declared(i)
        if not isinstance(primitive, Program):
            lines.append(f"  {targets} = {primitive.name}({', '.join(given)}){_details(primitive, params)}")
            continue
        heading, titles = primitive.heading(given)
        lines.append(f"  {targets} = {heading}")
        for inner, name in zip(primitive.blocks, titles, strict=True):
            lines += ["    " + line for line in _lines(inner, name and f"{name} ", numbers)]
    return [*lines, f"  return {', '.join(names[slot] for slot in block.results)}".rstrip()]


def printed(block: Block) -> str:
    return "\n".join(_lines(block, "program", count()))
