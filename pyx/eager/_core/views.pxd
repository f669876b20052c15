# Each takes a tensor or an array-like and gives a view, or takes a value and gives a value.

cpdef object permute(x, axes)
cpdef object swap(x, first, second)
cpdef object reshape(x, shape, copy)
cpdef object ravel(x)
