"""Python numbers that a transform hides, and checks of a range that raise what Python would."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from eager._core.dispatch cimport Primitive, Pull, expect
from eager._core.launch cimport launch
from eager._core.layout cimport BOOL, COMPLEX128, FLOAT64, INT64
from eager._core.memory cimport packed_copy, resident
from eager._core.value cimport WEAK, Value, abstract, allocate, is_contiguous

from eager._core.hidden import IntegerLimit, reached
from eager._core.value import spec

cdef struct Range:
    Py_ssize_t count
    int64_t low, high
    bint of_floats, is_index
    PyObject* refusal       # an exception's type and message, or NULL

cdef dict refusals = {}     # a plan may raise one at any later time


@cython.final
cdef class AsNumber(Primitive):
    """A 0-d value as the Python number that it equals."""

    def axes(self, operands, params):
        return ("",), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        cdef Value value = <Value>operands[0], result = abstract(value.dims, value.ndim, value.type)
        if value.type not in (BOOL, INT64, FLOAT64, COMPLEX128):
            raise TypeError(f"no Python number is held as {value.dtype}")
        result.weak = 0 if value.ndim else WEAK
        return result

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value model = self.deduce(operands, count, params)
        cdef Value result = packed_copy(resident(<Value>operands[0], 0), model.type)
        result.weak = model.weak
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, <Value>cotangent)


cdef int refuse(Range* allowed, object number) except -1:
    if allowed.refusal != NULL:
        error, message = <object>allowed.refusal
        raise reached(error(message))
    if allowed.is_index:
        raise IndexError(f"index {number} is out of bounds for an axis of size {-allowed.low}")
    if allowed.of_floats:
        raise IntegerLimit(
            f"a Python integer that a transform hides has 64 bits, and cannot hold about {number:.3g}; use a float, or "
            f"an int64 tensor if it is meant to wrap"
        )
    raise OverflowError(f"Python integer {number} is out of bounds for a dtype of {allowed.low} to {allowed.high}")


cdef int check_range(void* config, char** data) except -1 nogil:
    cdef Range* allowed = <Range*>config
    cdef Py_ssize_t i
    for i in range(allowed.count):
        if allowed.of_floats and not <double>allowed.low < (<double*>data[0])[i] < <double>allowed.high:
            with gil:
                refuse(allowed, (<double*>data[0])[i])
        elif not allowed.of_floats and not allowed.low <= (<int64_t*>data[0])[i] <= allowed.high:
            with gil:
                refuse(allowed, (<int64_t*>data[0])[i])
    return 0


@cython.final
cdef class Within(Primitive):
    """Raises unless every element is in a range. Its parameters are the two ends, and whether they bound an index
    or else an exception's type and message.

    Its result has no elements. Floats stand for the Python integers that they approximate.
    """

    def axes(self, operands, params):
        return ("",), "*"

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        cdef Value value = <Value>operands[0]
        if value.type not in (INT64, FLOAT64):
            raise TypeError(f"{self.name} takes int64 or float64")
        return spec((*value.shape, 0), bool)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params), value = resident(<Value>operands[0], 0)
        cdef Range allowed = Range(value.size, params[0], params[1], value.type == FLOAT64, params[2] is True, NULL)
        if type(params[2]) is tuple:
            refusal = refusals.setdefault(params[2], params[2])
            allowed.refusal = <PyObject*>refusal
        if not is_contiguous(value):
            value = packed_copy(value, value.type)
        cdef PyObject* place = <PyObject*>value
        launch(check_range, &allowed, sizeof(allowed), &place, 1, value.size)
        allocate(result)
        return result


cdef Primitive AS_NUMBER = AsNumber("as_number", linear=1)
AS_NUMBER.reversible = True
as_number = AS_NUMBER
within = Within("check_range", differentiable=False)
within.checks_data = True
