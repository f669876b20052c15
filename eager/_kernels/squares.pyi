from eager._core.dispatch import Primitive
from eager._core.value import Value

class Squares(Primitive):
    root: bool
    gradient: bool
    def __init__(self, name: str, *, root: bool, gradient: bool = False) -> None: ...

def is_moderate(value: Value, or_zero: bool) -> bool: ...
