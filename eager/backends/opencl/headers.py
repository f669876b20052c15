"""Sparing the PoCL wheel's compiler the built-in functions that a program does not call.

It reads a megabyte of their declarations before each program, which takes twice as long as all the rest of a small
kernel's build. It reads them again to find a program in its cache. So the header is turned off by its include guard,
and each program brings the same header without the functions that it never names.

A function that is named keeps all its overloads, so a call either means what it did, or does not compile.
"""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pyopencl as cl

from eager.backends.opencl import pocl

TURN_OFF = "-D_OPENCL_H_"

# Comments, and the file of types and macros, which the compiler reads in any case.
_NEEDLESS = re.compile(r'/\*.*?\*/|//[^\n]*|#include "opencl-c-base.h"', re.DOTALL)
# Neighbouring declarations of one function, and its name.
_OVERLOADS = re.compile(r"^([\w ]*__ovld[\w ]* (\w+) ?\([^()#;]*\);\n(?:[\w ]* \2\([^()#;]*\);\n)*)", re.MULTILINE)


@cache
def _passages() -> list[tuple[str | None, str]]:
    """The header in order, each passage with the function that it declares, or None if it must stay."""
    wheel = find_spec("pocl_binary_distribution")
    if wheel is None or wheel.origin is None:
        return []
    try:
        header = (Path(wheel.origin).parent / ".libs/share/pocl/include/opencl-c.h").read_text("utf-8")
    except OSError:
        return []
    first, *rest = _OVERLOADS.split(_NEEDLESS.sub("", header))
    passages: list[tuple[str | None, str]] = [(None, first)]
    for declarations, name, between in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        passages.append((name, declarations))
        if between.strip():
            passages.append((None, between))
    return passages


def self_contained(device: cl.Device, text: str) -> str | None:
    """The program with its own declarations, to be built with ``TURN_OFF``. None for any other driver."""
    if not pocl.is_wheel(device) or not _passages():
        return None
    named = {None, *re.findall(r"\w+", text)}
    kept = "".join([passage for name, passage in _passages() if name in named])
    return f"#undef _OPENCL_H_\n{kept}\n#line 1\n{text}"
