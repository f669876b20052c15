from eager._core.dispatch import Primitive
from eager._core.loops import InnerLoop

BELOW_LOOPS: list[InnerLoop]
uniform: Primitive
uniform_from: Primitive
fold_in: Primitive
permutation: Primitive
weighted: Primitive
weighted_once: Primitive

def bad_weights(too_few: bool) -> int: ...
