"""The elementwise rows that networks need and NumPy has no ufunc for."""

from eager._kernels import arithmetic
from eager.primitives.elementwise import greater
from eager.primitives.families import own_pointwise

relu = own_pointwise("relu", arithmetic.RELU_LOOPS, lambda y, x: greater(y, 0), c="x <= 0 ? 0 : x")
