"""Telling set-up, which a function does on its first run only, from state, which it changes on every run."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import Any

from eager._core import traits
from eager._core.convert import operand
from eager._core.dispatch import is_followed, settled
from eager._core.tensor import Tensor
from eager.ir.folding import fold
from eager.transforms.calling.state import originals

_STATEMENT_STARTS = ("STORE_", "POP_JUMP", "POP_TOP")  # they start after these instructions
_NAMING = ("LOAD_ATTR", "STORE_ATTR", "LOAD_CONST")


def _names(steps: list[dis.Instruction]) -> set[str]:
    return {each.argval for each in steps if each.opname in _NAMING and isinstance(each.argval, str)}


def _stepped_by(statement: list[dis.Instruction]) -> set[str]:
    """The attributes that an assignment both reads and writes, itself or inside, with arithmetic between."""
    operations = [each.opname for each in statement]
    if "BINARY_OP" not in operations and "UNARY_NOT" not in operations:
        return set()
    if operations[-2] == "SWAP" and "COPY" in operations:  # an augmented assignment, which starts with its target
        return _names([*statement[: operations.index("COPY")], statement[-1]])
    last = max(i for i, each in enumerate(operations) if each in ("BINARY_OP", "UNARY_NOT"))
    return _names(statement[:last]) & _names(statement[last:])


@lru_cache(maxsize=256)
def _stepped_in(code: CodeType) -> frozenset[str]:
    """The attributes that the code computes from themselves, as in ``self.n = getattr(self, "n", 0) + 1``."""
    found: set[str] = set()
    statement: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname in ("STORE_ATTR", "STORE_SUBSCR"):
            found |= _stepped_by([*statement, step])
        statement = [] if step.opname.startswith(_STATEMENT_STARTS) else [*statement, step]
    return frozenset(found)


def is_stepped(name: str) -> bool:
    """Whether the function that is using this attribute computes it from itself, on any of its branches."""
    frame = sys._getframe(1)
    while frame.f_back is not None and (
        frame.f_globals.get("__package__") in (__package__, "eager.capture", "eager.transforms.calling")
        or frame.f_code.co_name == "__setattr__"
    ):
        frame = frame.f_back
    return name in _stepped_in(originals.get(frame.f_code, frame.f_code))


def keep_constants(tracing: Any, tensors: list[Tensor]) -> bool:
    """If all these tensors are constants, give them their data, so that they outlive the recording."""
    return all(not is_followed(x) or fold(tracing, x) for x in [settled(operand(traits.owner(x))) for x in tensors])
