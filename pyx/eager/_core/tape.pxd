from eager._core.dispatch cimport Primitive


cdef class Accumulating(Primitive):
    pass
