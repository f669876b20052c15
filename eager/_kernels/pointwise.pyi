from eager._core.dispatch import Primitive

astype: Primitive
keep_weak: object

class Pointwise(Primitive):
    arity: int
    expression: str
