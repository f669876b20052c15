"""Where a slice with hidden bounds lies on its axis."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t

from eager._core.dispatch cimport Primitive, expect
from eager._core.launch cimport launch
from eager._core.layout cimport INT64, MAX_DIMS, UINT64, merge_dims
from eager._core.memory cimport copy_into, resident
from eager._core.value cimport Value, abstract, allocate, is_contiguous

from eager._core.hidden import SliceLimit


cdef extern from "Python.h":
    # It is plain arithmetic, so it needs no GIL.
    Py_ssize_t adjust "PySlice_AdjustIndices"(Py_ssize_t, Py_ssize_t*, Py_ssize_t*, Py_ssize_t) noexcept nogil

cdef struct Slices:
    Py_ssize_t count, size, step, length
    bint unsigned_start, unsigned_stop


cdef inline Py_ssize_t bound_at(char* data, Py_ssize_t i, bint is_unsigned) noexcept nogil:
    cdef int64_t bound = (<int64_t*>data)[i]
    return INT64_MAX if is_unsigned and bound < 0 else bound


cdef int refuse(Slices* slices, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t found) except -1 with gil:
    step = "" if slices.step == 1 else f":{slices.step}"
    raise SliceLimit(
        f"slice {start}:{stop}{step} has length {found} on an axis of size {slices.size}, but a transform hides its "
        f"bounds, which fixes its length at {slices.length}. It cannot be cut short or wrap around as in Python; keep "
        f"both bounds within the axis, and both negative or neither"
    )


cdef int find_starts(void* config, char** data) except -1 nogil:
    cdef Slices* slices = <Slices*>config
    cdef Py_ssize_t start, stop, first, end, found, i
    for i in range(slices.count):
        first = start = bound_at(data[0], i, slices.unsigned_start)
        end = stop = bound_at(data[1], i, slices.unsigned_stop)
        found = adjust(slices.size, &first, &end, slices.step)
        if found != slices.length:
            return refuse(slices, start, stop, found)
        (<int64_t*>data[2])[i] = min(first, first + (found - 1) * slices.step) if found else 0
    return 0


cdef Value one_for_each(Value bound, Value result):
    bound = resident(bound, 0)
    if bound.size == result.size and is_contiguous(bound):
        return bound
    cdef Value full = abstract(result.dims, result.ndim, bound.type)
    allocate(full)
    copy_into(full, bound)
    return full


@cython.final
cdef class WindowStart(Primitive):
    """The lowest position in the slice from one operand to the other, or 0 if it is empty. The result is on the CPU.

    Its parameters are the size of the axis, the step and a length. It raises unless Python's slice has that length,
    so a wrong length can never select wrong elements.
    """

    def axes(self, operands, params):
        return ("", ""), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef Value bound
        cdef int i
        expect(self, count, 2, 2)
        size, step, length = params
        if size < 0 or length < 0 or not 0 < abs(step) <= INT64_MAX:
            raise ValueError(f"{self.name} takes a size, a step that is not zero, and a length")
        cdef int ndim = max((<Value>operands[0]).ndim, (<Value>operands[1]).ndim)
        for i in range(ndim):
            dims[i] = 1
        for i in range(2):
            bound = <Value>operands[i]
            if bound.type not in (INT64, UINT64):
                raise TypeError(f"{self.name} takes int64 or uint64")
            if not merge_dims(dims, ndim, bound.dims, bound.ndim):
                raise ValueError(f"{self.name}: the leading axes of its operands do not match")
        return abstract(dims, ndim, INT64)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[3]
        cdef Value result = self.deduce(operands, count, params)
        cdef Value start = one_for_each(<Value>operands[0], result), stop = one_for_each(<Value>operands[1], result)
        cdef Slices slices = Slices(
            result.size, params[0], params[1], params[2], start.type == UINT64, stop.type == UINT64
        )
        allocate(result)
        places[0], places[1], places[2] = <PyObject*>start, <PyObject*>stop, <PyObject*>result
        launch(find_starts, &slices, sizeof(slices), places, 3, result.size)
        return result


window_start = WindowStart("window_start", differentiable=False)
window_start.checks_data = True
