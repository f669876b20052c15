"""The text that ``explain`` returns."""

from typing import NamedTuple

from eager._core.device import device_numbered
from eager._core.replay import buffer_of
from eager._core.value import Value
from eager.planning.buffers import Arena, Place


class Line(NamedTuple):
    """One kernel of a plan."""

    name: str
    device: int
    detail: str
    reads: list[int]
    writes: list[int]
    end: int  # the number of launches up to and including its own
    on_numbers: bool = False  # it only does arithmetic on Python numbers
    undoable: bool = False  # the journal has what it overwrites
    inside: tuple[tuple[str, list["Line"]], ...] = ()  # for a branch or a loop, a title and the lines of each Block


def _flattened(lines: list[Line]) -> list[Line]:
    return [each for line in lines for each in (line, *(x for _, inner in line.inside for x in _flattened(inner)))]


def type_of(spec: Value) -> str:
    return f"{spec.dtype.name}{list(spec.shape)}"


def _on(device: int) -> str:
    return f" on {device_numbered(device)}" if device else ""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(
    lines: list[Line],
    inputs: list[Value],
    results: list[Value],
    sizes: list[int],
    places: dict[int, Place],
    arenas: list[Arena],
) -> str:
    written = {buffer for line in _flattened(lines) for buffer in line.writes}
    names, rows = {0: "constant"}, []
    for k, value in enumerate(inputs):
        names[k + 1] = f"in{k}"
        rows.append(f"  in{k:<4} {type_of(value)}" + (", overwritten in place" if k + 1 in written else ""))
    for value in results:
        if buffer_of(value) not in names:
            names[buffer_of(value)] = name = f"out{len(names) - len(inputs) - 1}"
            rows.append(f"  {name:<6} {type_of(value)}, allocated")
    for k, buffer in enumerate(sorted(written & places.keys())):
        names[buffer] = f"tmp{k}"
        arena, offset = places[buffer]
        where = f"in block {arena}{_on(arenas[arena][0])}" if arenas[arena][0] else f"at offset {offset:,} of the arena"
        rows.append(f"  tmp{k:<3} {_count(sizes[buffer], 'byte')} {where}")

    def spelled(buffers: list[int]) -> str:
        return ", ".join(dict.fromkeys(names.get(buffer, "scratch") for buffer in buffers))

    def rows_of(lines: list[Line], indent: str) -> list[str]:
        found = []
        for i, line in enumerate(lines):
            found.append(f"{indent}{i + 1}. {line.name} {line.detail}{_on(line.device)}".rstrip())
            found.append(f"{indent}   {spelled(line.reads)} -> {spelled(line.writes)}")
            for title, inner in line.inside:
                found += [f"{indent}   {title}:", *rows_of(inner, indent + "     ")]
        return found

    kernels, count = rows_of(lines, "  "), sum(not line.inside for line in _flattened(lines))
    scratch = _count(sum(size for _, size in arenas), "byte")
    return "\n".join([f"{_count(count, 'kernel')}:", *kernels, f"buffers, with an arena of {scratch}:", *rows])


class Explanation(str):
    """A string that shows as itself at the REPL."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
