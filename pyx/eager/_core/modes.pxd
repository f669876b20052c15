cimport cython

# Whether `shortcuts.general_route` is on, in any thread.
cdef bint general_route


@cython.final
cdef class Mode:
    cdef object variable        # a ContextVar for the innermost Setting
    cdef Py_ssize_t blocks      # how many are open, in all threads

    cdef Setting innermost(self)
    cpdef object get(self)
    cpdef list get_all(self)


@cython.final
cdef class Setting:
    cdef Mode mode              # None once it is closed
    cdef object value
    cdef Setting outer
