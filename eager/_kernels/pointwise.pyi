from typing import Any

from eager._core.dispatch import Primitive

astype: Primitive
keep_weak: object

class Pointwise(Primitive):
    arity: int
    expression: str
    def loop_dtypes(self, operands: list[Any]) -> tuple[Any, ...]: ...
