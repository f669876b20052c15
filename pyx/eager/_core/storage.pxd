cimport cython


@cython.final
cdef class Storage:
    # A run of bytes. Its reference count is the number of values and exports that use it.
    cdef char* data
    cdef Py_ssize_t nbytes
    cdef void* block            # what to free, or NULL for inline and foreign memory
    cdef Py_ssize_t capacity
    cdef object owner           # keeps foreign memory alive
    cdef Py_ssize_t sharers     # who can change the bytes unseen: live exports, or the foreign owner
    cdef object snapshot_key    # set while this is the last snapshot of some shared array
    cdef double payload[8]


cdef Storage new_storage(Py_ssize_t nbytes, bint zeroed)
cdef Storage foreign_storage(char* data, Py_ssize_t nbytes, object owner)

cdef Storage last_snapshot(object key)
cdef int remember_snapshot(Storage storage, object key) except -1
cdef int forget_snapshot(Storage storage) except -1
