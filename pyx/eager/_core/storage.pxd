cimport cython
from cpython.object cimport PyObject


cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT"(PyObject*) noexcept


@cython.final
@cython.no_gc
cdef class Storage:
    # A run of bytes. Its reference count is the number of values and exports that use it.
    cdef char* data
    cdef Py_ssize_t nbytes
    cdef object owner           # keeps the memory alive, unless that is `payload`
    cdef Py_ssize_t sharers     # who can change the bytes unseen: live exports, or the foreign owner
    cdef Py_ssize_t serial      # nonzero if it was made in a rehearsal, and so holds no data
    cdef Py_ssize_t compacted   # the bytes that tapes have copied out of it since it was last written
    cdef double payload[8]


# While a thread rehearses, its kernels are noted and not run, and its storages are numbered and not filled.
cdef int rehearsals             # in all threads
cdef object rehearsal()
cdef void set_rehearsal(object listener) noexcept

cdef enum:
    SMALL = 256                 # up to here Python's allocator is quickest

cdef Py_ssize_t total_bytes     # ever handed out above that size

cdef Storage new_storage(Py_ssize_t nbytes, bint zeroed)
cdef Storage foreign_storage(char* data, Py_ssize_t nbytes, object owner)

# The most recent snapshot of each shared array, for as long as something else keeps it alive and unchanged.
cdef Storage last_snapshot(object key)
cdef int remember_snapshot(Storage storage, object key) except -1
cdef int forget_snapshot(Storage storage) except -1

# Releases these references and sets them to NULL. However long a chain dies with them, it takes no C stack.
cdef void unlink(PyObject** links, int count) noexcept
