from typing import Any

from eager._core.dispatch import Primitive
from eager._core.loops import InnerLoop

astype: Primitive
keep_weak: object

class Pointwise(Primitive):
    arity: int
    expression: str
    def loop_for(self, operands: list[Any]) -> InnerLoop: ...
    def loop_dtypes(self, operands: list[Any]) -> tuple[Any, ...]: ...
