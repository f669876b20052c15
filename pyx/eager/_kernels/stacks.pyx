"""The stacks on which a loop's forward pass leaves values for its backward pass.

A stack is a number: ``FLOOR`` plus where its top record ends in the thread's log, so that its low bits are that place.
Each record starts with the number of the stack beneath it, and 0 is an endless stack of zeros. So ``push`` and ``pop``
are pure, each example of a ``vmap`` has a stack of its own, and since the number is a float the transforms follow it:
the two are linear, and each other's transpose.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from eager._core.dispatch cimport Primitive, Pull, apply2, apply_list, expect
from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT64, INT64, MAX_DIMS, itemsize, merge_dims, parse_dims, type_of
from eager._core.logs cimport Log, cut_back, extend, stacks
from eager._core.memory cimport copy_into, resident
from eager._core.value cimport WEAK, Value, abstract, allocate, is_contiguous
from eager._kernels.assign cimport zero, zeros_like

from eager._core.value import spec

cdef double floor = 2.0**52
FLOOR = floor

cdef struct Records:
    Py_ssize_t count, nbytes


cdef inline void copy_bytes(char* target, const char* source, Py_ssize_t nbytes) noexcept nogil:
    if nbytes == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, nbytes)


cdef int push_all(void* config, char** data) except -1 nogil:
    cdef Records records = (<Records*>config)[0]
    cdef Log* log = stacks()
    cdef char* record
    cdef Py_ssize_t i
    for i in range(records.count):
        record = extend(log, 8 + records.nbytes)
        memcpy(record, data[0] + 8 * i, 8)
        copy_bytes(record + 8, data[1] + i * records.nbytes, records.nbytes)
        (<double*>data[2])[i] = floor + log.used
    return 0


cdef int pop_all(void* config, char** data) except -1 nogil:
    cdef Records records = (<Records*>config)[0]
    cdef Log* log = stacks()
    cdef char* record
    cdef double end
    cdef Py_ssize_t i
    for i in range(records.count):
        end = (<double*>data[0])[i]
        if end == 0:
            (<double*>data[1])[i] = 0
            memset(data[2] + i * records.nbytes, 0, records.nbytes)
            continue
        end -= floor
        if not 8 + records.nbytes <= end <= log.used:
            with gil:
                raise RuntimeError("a stack was read after its scope had ended")
        record = log.data + <Py_ssize_t>end - records.nbytes - 8
        memcpy(data[1] + 8 * i, record, 8)
        copy_bytes(data[2] + i * records.nbytes, record + 8, records.nbytes)
    return 0


cdef Value packed_as(Value value, const Py_ssize_t* dims, int ndim):
    # On the CPU, in C order, and broadcast to these dims.
    cdef Value copy = abstract(dims, ndim, value.type)
    value = resident(value, 0)
    if value.size == copy.size and is_contiguous(value):
        return value
    allocate(copy)
    copy_into(copy, value)
    return copy


cdef int run_records(bint pushes, Value first, Value second, Value third, Value elements) except -1:
    cdef PyObject* places[3]
    cdef Records records = Records(first.size, elements.size * itemsize(elements.type) // max(first.size, 1))
    places[0], places[1], places[2] = <PyObject*>first, <PyObject*>second, <PyObject*>third
    return launch(push_all if pushes else pop_all, &records, sizeof(records), places, 3, elements.size)


@cython.final
cdef class Push(Primitive):
    """A stack with a value on top. Its parameter is how many of the value's axes a record holds."""

    def axes(self, operands, rank):
        return ("", "*" * rank), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[MAX_DIMS]
        expect(self, count, 2, 2)
        cdef Value stack = <Value>operands[0], value = <Value>operands[1]
        cdef int own = value.ndim - <int>params, lead = max(own, stack.ndim), i
        for i in range(lead):
            dims[i] = 1
        fits = stack.type == FLOAT64 and 0 <= own <= value.ndim and merge_dims(dims, lead, stack.dims, stack.ndim)
        if not (fits and merge_dims(dims, lead, value.dims, own)):
            raise ValueError("push takes stacks, and a value for each")
        return abstract(dims, lead, FLOAT64)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        cdef Value result = self.deduce(operands, count, params), value = <Value>operands[1]
        cdef int ndim = result.ndim + <int>params, i
        for i in range(ndim):
            dims[i] = result.dims[i] if i < result.ndim else value.dims[value.ndim - ndim + i]
        value = packed_as(value, dims, ndim)
        allocate(result)
        run_records(True, packed_as(<Value>operands[0], dims, result.ndim), value, result, value)
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Value value = <Value>step.operands[1]
        shape = value.shape[value.ndim - <int>step.params:]
        found = apply_list(POP, [cotangent], (tuple(shape), value.dtype, value.device, False), False)
        for i in range(2):
            if step.wants(i):
                step.give(i, found[i])
        return 0


@cython.final
cdef class Pop(Primitive):
    """The stack beneath the top, and the top. Its parameters are that value's shape, dtype, device and weakness."""

    def axes(self, operands, params):
        return ("",), ("", "*" * len(params[0]))

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        expect(self, count, 1, 1)
        cdef Value stack = <Value>operands[0], value
        if stack.type != FLOAT64:
            raise TypeError("pop takes a stack")
        memcpy(dims, stack.dims, stack.ndim * sizeof(Py_ssize_t))
        ndim = stack.ndim + parse_dims("pop", params[0], dims + stack.ndim)
        value = abstract(dims, ndim, type_of(params[1]), params[2])
        value.weak = WEAK if params[3] and value.ndim == 0 else 0
        return abstract(dims, stack.ndim, FLOAT64), value

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value beneath, top
        beneath, top = self.deduce(operands, count, params)
        cdef int device = top.device
        top.device = 0
        allocate(beneath)
        allocate(top)
        run_records(False, packed_as(<Value>operands[0], beneath.dims, beneath.ndim), beneath, top, top)
        return beneath, resident(top, device)

    cdef int pull(self, Pull step, object cotangent) except -1:
        shape, dtype, device, _ = step.params
        beneath, top = cotangent
        beneath = zeros_like(<Value>step.operands[0]) if beneath is None else beneath
        top = zeros_like(spec(shape, dtype, device)) if top is None else top
        return step.give(0, apply2(PUSH, beneath, top, len(shape), False))


cdef int note_mark(void* _config, char** data) except -1 nogil:
    (<int64_t*>data[0])[0] = stacks().used
    return 0


cdef int return_to_mark(void* _config, char** data) except -1 nogil:
    cut_back(stacks(), (<int64_t*>data[0])[0])
    return 0


def open_scope():
    """Launch a task that notes how much the stacks hold, in the value that it returns."""
    cdef Value mark = abstract(NULL, 0, INT64)
    cdef PyObject* place = <PyObject*>mark
    allocate(mark)
    launch(note_mark, &place, 0, &place, 1, 0)
    return mark


def close_scope(Value mark not None):
    """Launch a task that frees what was pushed since ``open_scope``."""
    cdef PyObject* place = <PyObject*>mark
    if mark.data == NULL or mark.type != INT64 or mark.ndim:
        raise TypeError("a scope is closed with its mark")
    launch(return_to_mark, &place, 0, &place, 1, 0)


cdef Primitive PUSH = Push("push", linear=2), POP = Pop("pop", linear=1)
PUSH.reversible = POP.reversible = True
push, pop = PUSH, POP
EMPTY = zero(FLOAT64)
