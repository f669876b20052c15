from typing import Any

from eager._core.dispatch import Refinement
from eager._core.value import Value

class Source:
    root: Value
    operands: list[Value]
    params: Any
    prepared: Any

class Root(Refinement): ...
class Rearrangement(Refinement): ...
class Negation(Refinement): ...

class Scaling(Refinement):
    def __init__(self, *, commutes: bool) -> None: ...

class Squaring(Refinement): ...
