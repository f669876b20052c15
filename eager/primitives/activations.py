"""The elementwise rows that networks need and NumPy has no ufunc for."""

import math

from eager._kernels import arithmetic
from eager.primitives.elementwise import exp, greater
from eager.primitives.families import own_pointwise

relu = own_pointwise("relu", arithmetic.RELU_LOOPS, lambda y, x: greater(y, 0), c="x <= 0 ? 0 : x")
erf = own_pointwise("erf", arithmetic.ERF_LOOPS, lambda y, x: (2 / math.sqrt(math.pi)) * exp(-(x * x)))
