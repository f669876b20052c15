from eager._core.dispatch import Primitive

class Squares(Primitive):
    root: bool
    gradient: bool
    def __init__(self, name: str, *, root: bool, gradient: bool = False) -> None: ...
