cimport cython

from eager._core.value cimport Value


@cython.final
@cython.no_gc
cdef class Path:
    # Where a view's elements lie in its source. Moving one along view axis k moves `step[k]` along source
    # axis `axis[k]` (nowhere if that is -1), starting from `start`. A `flat` path sees its source as one
    # C-ordered axis. Paths compose into one of the same form, and address the last `rank` axes of a value.
    cdef readonly int rank
    cdef readonly int ndim
    cdef readonly bint flat
    cdef readonly bint broadcasts
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t* source     # rank
    cdef Py_ssize_t* start      # rank
    cdef Py_ssize_t* dims       # ndim
    cdef Py_ssize_t* axis       # ndim
    cdef Py_ssize_t* step       # ndim
    cdef Py_ssize_t room[15]
    cdef bytes spill

    # A path with the same source and start. The caller sets each axis and then calls `finish`.
    cdef Path derive(self, int ndim)
    cdef void copy_axis(self, int index, Path other, int other_index) noexcept
    cdef void new_axis(self, int index, Py_ssize_t length) noexcept
    cdef void advance(self, Path other, int other_index, Py_ssize_t distance) noexcept
    cdef void finish(self) noexcept

    cdef Path permuted(self, const int* order)
    cdef Path stretched(self, const Py_ssize_t* dims, int ndim)
    cdef Path unstretched(self)

    # None if NumPy would copy. `strides` are the source's, in place of C order.
    cdef Path reshaped(self, const Py_ssize_t* dims, int ndim)
    cdef Path reshaped_from(self, const Py_ssize_t* dims, int ndim, const Py_ssize_t* strides)

    # The view's strides, given the source's or NULL for C order.
    cdef tuple strides_from(self, const Py_ssize_t* strides)

    # The path back to the source if this one only permutes or reshapes all of it; otherwise None.
    cdef Path inverse(self)
    cdef bint is_whole(self) noexcept
    cdef bint equals(self, Path other) noexcept

    # Checks the last axes of `value` and returns the number of leading ones.
    cdef int leading_axes(self, Value value) except -1

    # The view of a dense value, or None if the path is flat and the value's memory is not.
    cdef Value locate(self, Value value)


cdef Path whole(const Py_ssize_t* dims, int ndim)
