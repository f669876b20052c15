from eager._core.dispatch import Primitive

def out_of_bounds(index: int, length: int) -> int: ...

gather: Primitive
scatter: Primitive
scatter_add: Primitive
