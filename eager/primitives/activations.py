"""The elementwise rows that networks need and NumPy has no ufunc for."""

from eager._kernels import arithmetic
from eager.primitives.elementwise import greater, maximum
from eager.primitives.families import own_pointwise
from eager.primitives.helpers import share

relu = own_pointwise("relu", arithmetic.RELU_LOOPS, lambda y, x: greater(y, 0), c="x <= 0 ? 0 : x")

# minimum(maximum(x, low), high) of floats and the common integers, in one pass.
between = own_pointwise(
    "clip",
    arithmetic.CLIP_LOOPS,
    lambda y, x, low, high: share(x, low) * share(high, x),
    lambda y, x, low, high: (1 - share(x, low)) * share(high, maximum(x, low)),
    lambda y, x, low, high: 1 - share(high, maximum(x, low)),
    c="a != a ? a : (c < a ? a : c) > b || b != b ? b : c < a ? a : c",
)
