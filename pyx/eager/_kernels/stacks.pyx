"""The stacks on which a loop's forward pass leaves values for its backward pass.

A stack is a number: ``FLOOR`` plus where its top record ends in the thread's log, so that its low bits are that place.
Each record starts with the number of the stack beneath it, and 0 is an endless stack of zeros. So ``push`` and ``pop``
are pure, each example of a ``vmap`` has a stack of its own, and since the number is a float the transforms follow it:
the two are linear, and each other's transpose.

A value on a device stays there, and its record is a ``Pointer`` to it, which a further bit of the stack's number
announces. Machine code cannot follow one. So a push makes one only if its parameters say that the pop is to a device.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from eager._core.device cimport backend, device_address
from eager._core.dispatch cimport Primitive, Pull, apply2, apply_list, expect
from eager._core.launch cimport enqueue, launch
from eager._core.layout cimport FLOAT64, INT64, MAX_DIMS, itemsize, merge_dims, parse_dims, type_of
from eager._core.logs cimport Log, cut_back, extend, stacks
from eager._core.memory cimport copy_into, resident
from eager._core.value cimport WEAK, Value, abstract, allocate, is_contiguous
from eager._kernels.assign cimport zero, zeros_like

from eager._core.logs import keep_with_stacks, last_kept
from eager._core.value import spec

cdef double floor = 2.0**52, away = 2.0**51
FLOOR = floor

cdef enum:
    SHELF_SLACK = 8192      # bytes, so that small values share a buffer
    WORTH_A_COPY = 4096     # bytes; examples that go different ways get their values back in a copy each

cdef struct Records:
    Py_ssize_t count, nbytes, device

cdef struct Pointer:
    double beneath
    size_t address
    Py_ssize_t device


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


cdef inline bint is_away(double stack) noexcept nogil:
    return stack >= floor + away


cdef char* top_record(double stack, Py_ssize_t nbytes) except NULL nogil:
    cdef double end = stack - floor - (away if is_away(stack) else 0)
    if not nbytes <= end <= stacks().used:
        with gil:
            raise RuntimeError("a stack was read after its scope had ended")
    return stacks().data + <Py_ssize_t>end - nbytes


cdef int read_pointer(double stack, Pointer* pointer) except -1 nogil:
    memcpy(pointer, top_record(stack, sizeof(Pointer)), sizeof(Pointer))
    return 0


cdef int pop_all(void* config, char** data) except -1 nogil:
    cdef Records records = (<Records*>config)[0]
    cdef Pointer pointer
    cdef char* record
    cdef char* top
    cdef double stack
    cdef Py_ssize_t i
    for i in range(records.count):
        stack, top = (<double*>data[0])[i], data[2] + i * records.nbytes
        if stack == 0:
            (<double*>data[1])[i] = 0
            memset(top, 0, records.nbytes)
        elif is_away(stack):
            read_pointer(stack, &pointer)
            (<double*>data[1])[i] = pointer.beneath
            with gil:
                backend(pointer.device).queue.copy(<size_t>top, pointer.address, records.nbytes)
        else:
            record = top_record(stack, 8 + records.nbytes)
            memcpy(data[1] + 8 * i, record, 8)
            copy_bytes(top, record + 8, records.nbytes)
    return 0


@cython.final
cdef class Shelf:
    """A buffer on a device, which values fill from its start. It lives as long as the record of the first."""

    cdef object buffer
    cdef int device
    cdef size_t free, end


cdef size_t shelve(int device, size_t nbytes) except? 0:
    """The address of room for so many bytes, or 0 if the device's memory is better left to the computation."""
    cdef Shelf shelf = last_kept()
    if shelf is None or shelf.device != device or shelf.free + nbytes > shelf.end:
        queue, shelf = backend(device).queue, Shelf.__new__(Shelf)
        if queue.bytes_in_use() + nbytes > queue.capacity // 2:
            return 0
        try:
            shelf.buffer = queue.allocate(nbytes + SHELF_SLACK)
        except MemoryError:
            return 0
        shelf.device, shelf.free = device, <size_t>device_address(shelf.buffer.number)
        shelf.end = shelf.free + nbytes + SHELF_SLACK
        keep_with_stacks(shelf)
    shelf.free += nbytes
    return shelf.free - nbytes


cdef int push_from_device(void* config, char** data) except -1 with gil:
    cdef Records records = (<Records*>config)[0]
    cdef size_t nbytes = records.count * records.nbytes, address = shelve(records.device, nbytes)
    cdef Pointer pointer
    cdef char* on_host[3]
    cdef Py_ssize_t i
    queue = backend(records.device).queue
    if not address:
        values = bytearray(nbytes)
        on_host[0], on_host[1], on_host[2] = data[0], <char*>values, data[2]
        queue.copy(<size_t>on_host[1], <size_t>data[1], nbytes)
        return push_all(config, on_host)
    queue.copy(address, <size_t>data[1], nbytes)
    for i in range(records.count):
        pointer = Pointer((<double*>data[0])[i], address + i * records.nbytes, records.device)
        memcpy(extend(stacks(), sizeof(Pointer)), &pointer, sizeof(Pointer))
        (<double*>data[2])[i] = floor + away + stacks().used
    return 0


cdef bint are_on_device(Records records, const double* numbers) except -1:
    cdef Pointer pointer
    cdef Py_ssize_t i
    for i in range(records.count):
        if not is_away(numbers[i]):
            return False
        read_pointer(numbers[i], &pointer)
        if pointer.device != records.device:
            return False
    return True


cdef int pop_to_device(void* config, char** data) except -1 with gil:
    cdef Records records = (<Records*>config)[0]
    cdef size_t target = <size_t>data[2], source = 0, run = 0
    cdef Pointer pointer
    cdef char* on_host[3]
    cdef Py_ssize_t i
    queue = backend(records.device).queue
    if not are_on_device(records, <double*>data[0]):
        values = bytearray(records.count * records.nbytes)
        on_host[0], on_host[1], on_host[2] = data[0], data[1], <char*>values
        pop_all(config, on_host)
        queue.copy(target, <size_t>on_host[2], len(values))
        return 0
    # Neighbours that were pushed together come back in one copy.
    for i in range(records.count):
        read_pointer((<double*>data[0])[i], &pointer)
        (<double*>data[1])[i] = pointer.beneath
        if run and pointer.address != source + run:
            queue.copy(target, source, run)
            target, run = target + run, 0
        source, run = source if run else pointer.address, run + records.nbytes
    queue.copy(target, source, run)
    return 0


cdef Value packed_as(Value value, const Py_ssize_t* dims, int ndim, int device):
    # In C order, and broadcast to these dims.
    cdef Value copy = abstract(dims, ndim, value.type, device)
    value = resident(value, device)
    if value.size == copy.size and is_contiguous(value):
        return value
    allocate(copy)
    copy_into(copy, value)
    return copy


cdef int run_records(bint pushes, Value first, Value second, Value third, Value elements) except -1:
    cdef PyObject* places[3]
    cdef Py_ssize_t nbytes = elements.size * itemsize(elements.type) // max(first.size, 1)
    cdef Records records = Records(first.size, nbytes, elements.device)
    places[0], places[1], places[2] = <PyObject*>first, <PyObject*>second, <PyObject*>third
    if records.device:
        return enqueue(push_from_device if pushes else pop_to_device, &records, sizeof(records), places, 3, None)
    return launch(push_all if pushes else pop_all, &records, sizeof(records), places, 3, elements.size)


@cython.final
cdef class Push(Primitive):
    """A stack with a value on top. Its parameters are the rank of a record's value, and the device of its pop."""

    def axes(self, operands, params):
        return ("", "*" * params[0]), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[MAX_DIMS]
        expect(self, count, 2, 2)
        cdef Value stack = <Value>operands[0], value = <Value>operands[1]
        cdef int own = value.ndim - <int>params[0], lead = max(own, stack.ndim), i
        for i in range(lead):
            dims[i] = 1
        fits = stack.type == FLOAT64 and 0 <= own <= value.ndim and merge_dims(dims, lead, stack.dims, stack.ndim)
        if not (fits and merge_dims(dims, lead, value.dims, own)):
            raise ValueError("push takes stacks, and a value for each")
        return abstract(dims, lead, FLOAT64)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        cdef Value result = self.deduce(operands, count, params), value = <Value>operands[1]
        cdef int ndim = result.ndim + <int>params[0], i
        cdef Py_ssize_t nbytes = itemsize(value.type)
        for i in range(ndim):
            dims[i] = result.dims[i] if i < result.ndim else value.dims[value.ndim - ndim + i]
            nbytes *= 1 if i < result.ndim else dims[i]
        stays = params[1] and result.size and nbytes >= (WORTH_A_COPY if result.ndim else 1)
        value = packed_as(value, dims, ndim, value.device if stays else 0)
        allocate(result)
        run_records(True, packed_as(<Value>operands[0], dims, result.ndim, 0), value, result, value)
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Value value = <Value>step.operands[1]
        rank, device = step.params
        shape = value.shape[value.ndim - <int>rank:]
        found = apply_list(POP, [cotangent], (tuple(shape), value.dtype, device or value.device, False), False)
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
        top.device = device if top.size else 0      # a driver refuses an empty copy
        allocate(beneath)
        allocate(top)
        run_records(False, packed_as(<Value>operands[0], beneath.dims, beneath.ndim, 0), beneath, top, top)
        return beneath, resident(top, device)

    cdef int pull(self, Pull step, object cotangent) except -1:
        shape, dtype, device, _ = step.params
        beneath, top = cotangent
        beneath = zeros_like(<Value>step.operands[0]) if beneath is None else beneath
        top = zeros_like(spec(shape, dtype, device)) if top is None else top
        return step.give(0, apply2(PUSH, beneath, top, (len(shape), device), False))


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
