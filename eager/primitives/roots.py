"""Which primitives are roots, and through which a square finds its root. ``_core/roots.pyx`` says why."""

from typing import Any

from eager._core.roots import Negation, Rearrangement, Root, Scaling, Squaring
from eager._core.value import Value
from eager._kernels.assign import viewing
from eager._kernels.pointwise import astype
from eager.primitives import elementwise as rows
from eager.primitives import squares
from eager.primitives.helpers import imaginary_part


def _squared_magnitude(x: Value, params: Any) -> Value:
    # In pointwise steps alone, whose parameter keeps a Python number one.
    times = rows.multiply.primitive
    if x.dtype.kind != "c":
        return times(x, x, params=params)
    turned = times(times(x, rows.conj.primitive(x, params=params), params=params), 1j, params=params)
    return imaginary_part.primitive(turned, params=params)


def _sum_of_squares(a: Value, b: Value, params: Any) -> Value:
    return rows.add.primitive(_squared_magnitude(a, params), _squared_magnitude(b, params), params=params)


rows.sqrt.primitive.refinement = Root(lambda x, params: x)
rows.abs.primitive.refinement = Root(_squared_magnitude)
rows.hypot.primitive.refinement = Root(_sum_of_squares)
squares.norm.refinement = Root(lambda *given: squares.sum_of_squares(*given[:-1], params=given[-1]))
viewing.refinement = astype.refinement = Rearrangement()
rows.negative.primitive.refinement = Negation()
rows.multiply.primitive.refinement = Scaling(commutes=True)
rows.divide.primitive.refinement = Scaling(commutes=False)
rows.square.primitive.refinement = rows.pow.primitive.refinement = Squaring()
