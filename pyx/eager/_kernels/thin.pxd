from eager._core.value cimport Value

cdef enum:
    THIN = 8    # rows

# `out = rows @ matrix`. The first two are float32 in C order, and the matrix is halves, contiguous along one axis.
cdef int thin_product(Value out, Value rows, Value matrix) except -1
