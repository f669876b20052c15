from eager._core.dispatch import Primitive

astype: Primitive

class Pointwise(Primitive):
    arity: int
    expression: str
