cimport cython

from eager._core.dispatch cimport Trace
from eager._core.value cimport Value

cdef enum:
    SHARDED = 1     # the level, which is below every transform's


@cython.final
@cython.no_gc
cdef class Pieces(Value):
    # What a sharded value wraps. As a value it is abstract: the global shape, the dtype and the device.
    cdef readonly object layout
    cdef readonly list values       # the distinct pieces in this process, of level 0
    cdef readonly tuple index       # which of them each of its ranks holds
    cdef public object resolved     # the same value with no sum pending, once that has been needed
    cdef readonly dict elements     # the last few 0-d views, by their paths
    cdef public Value spare         # a scalar's copy, for a process outside the mesh


# The trace of `eager.distributed`, or None until that is imported.
cdef Trace engine

# How a value is sharded, beneath any transforms, or None.
cpdef object layout_of(Value value)

# `value` sharded as `layout` says, or dense for None. Axes that a vmap hides stay as they are.
cdef Value conformed(Value value, object layout)
