from eager._core.value cimport Value

# NumPy's matmul: a vector is a row on the left and a column on the right.
cdef Value matmul(Value left, Value right)
