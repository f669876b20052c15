from eager._core.value cimport Value

# NumPy's matmul: a vector is a row on the left and a column on the right.
cdef Value matmul(Value left, Value right)
cdef Value times_transpose(Value left, Value matrix)
