"""Runs loops over stacks of vectors or matrices, such as those behind ``np.linalg`` and ``np.fft``, on values."""

cimport cython
from cpython.exc cimport PyErr_Occurred
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy

from eager._core.launch cimport launch
from eager._core.layout cimport (
    COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, MAX_DIMS, is_complex, itemsize, type_numbered, type_of,
)
from eager._core.loops cimport Loop
from eager._core.memory cimport copy_into, packed_copy
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, abstract, allocate, step_along, stride_order

import re

import numpy as np


cdef extern from "numpy/ndarraytypes.h":
    pass

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nargs
        int ntypes
        void** functions
        void** data
        const char* types

cdef extern from "<fenv.h>" nogil:
    enum: FE_INVALID
    int fetestexcept(int)
    int feclearexcept(int)

cdef enum:
    MAX_ARGUMENTS = 7
    MAX_CORE = 2
    MAX_NAMES = 4
    FEWEST_ROWS = 8     # of a chunk, since pocketfft plans anew in each call

cdef struct Axis:
    Py_ssize_t length
    Py_ssize_t steps[MAX_ARGUMENTS]

cdef struct Call:
    Loop function
    void* data
    PyObject* failure
    PyObject* refusal
    int count
    int outer                           # the batch axes beyond the one that the loop walks
    Py_ssize_t doubles[MAX_ARGUMENTS]   # how many of each input to check for inf and NaN
    Py_ssize_t rows, chunks, mark_size
    Py_ssize_t lengths[1 + MAX_NAMES]   # as the loop takes them
    Py_ssize_t steps[MAX_ARGUMENTS * (1 + MAX_CORE)]
    Axis batch[MAX_DIMS]

cdef struct Split:
    Call* call
    char** data

# A signalling NaN as a float and as a double, so no arithmetic gives it.
cdef uint64_t UNWRITTEN = 0x7FF4A5A57FA5A5A5ULL


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Call* call = (<Split*>context).call
    cdef char* args[MAX_ARGUMENTS]
    cdef Py_ssize_t lengths[1 + MAX_NAMES]
    cdef Py_ssize_t row = chunk_start(call.rows, call.chunks, chunk), rest, index
    cdef Py_ssize_t end = chunk_start(call.rows, call.chunks, chunk + 1)
    cdef char* last
    cdef int axis, i
    memcpy(lengths, call.lengths, sizeof(lengths))
    while row < end:
        rest, index = row // call.lengths[0], row % call.lengths[0]
        lengths[0] = min(call.lengths[0] - index, end - row)
        for i in range(call.count):
            args[i] = (<Split*>context).data[i] + index * call.steps[i]
        for axis in range(call.outer - 1, -1, -1):
            rest, index = rest // call.batch[axis].length, rest % call.batch[axis].length
            for i in range(call.count):
                args[i] += index * call.batch[axis].steps[i]
        # A loop that lacks memory sets a Python error, which a pool thread loses. Its last row then stays unwritten.
        last = args[call.count - 1] + (lengths[0] - 1) * call.steps[call.count - 1]
        memcpy(last, &UNWRITTEN, call.mark_size)
        call.function(args, lengths, call.steps, call.data)
        if call.mark_size and memcmp(last, &UNWRITTEN, call.mark_size) == 0:
            return 1
        row += lengths[0]
    return 0


cdef bint all_finite(const uint64_t* bits, Py_ssize_t count) noexcept nogil:
    cdef uint64_t carried = 0
    cdef Py_ssize_t i
    for i in range(count):
        carried |= (bits[i] & 0x7FF0000000000000ULL) + 0x0010000000000000ULL
    return carried >> 63 == 0


cdef int conclude(PyObject* error) except -1 with gil:
    if PyErr_Occurred() != NULL:
        return -1
    if error != NULL:
        kind, message = <tuple>error
        raise kind(message)
    return 0


cdef int run_call(void* config, char** data) except -1 nogil:
    cdef Call* call = <Call*>config
    cdef Split split = Split(call, data)
    cdef int i
    for i in range(call.count):
        if not all_finite(<uint64_t*>data[i], call.doubles[i]):
            return conclude(call.refusal)
    if call.failure != NULL and fetestexcept(FE_INVALID):
        feclearexcept(FE_INVALID)
    parallel_for(run_chunk, &split, call.chunks)
    return conclude(call.failure if call.failure != NULL and fetestexcept(FE_INVALID) else NULL)


cdef bint is_one_run(Value value) noexcept:
    cdef int order[MAX_DIMS]
    cdef Py_ssize_t expected = 1
    cdef int i
    stride_order(value, order)
    for i in range(value.ndim - 1, -1, -1):
        if value.dims[order[i]] > 1 and value.strides[order[i]] != expected:
            return False
        expected *= value.dims[order[i]]
    return True


cdef list core_axes(str signature):
    # For each argument, the numbers of its axes' names in the order of their first appearance.
    groups = [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", signature)]
    names = list(dict.fromkeys([name for group in groups for name in group]))
    return [[names.index(name) for name in group] for group in groups]


def loops_of(ufunc, str signature not None):
    """The loops of one of NumPy's gufuncs, as ``Gufunc`` takes them; none unless it has this signature."""
    if not isinstance(ufunc, np.ufunc) or core_axes(ufunc.signature or "") != core_axes(signature):
        return []
    cdef PyUFuncObject* table = <PyUFuncObject*>ufunc
    cdef int row, i
    found = []
    for row in range(table.ntypes if table.functions != NULL else 0):
        types = [type_numbered(table.types[row * table.nargs + i]) for i in range(table.nargs)]
        if table.functions[row] != NULL and min(types) >= 0:
            data = <size_t>table.data[row] if table.data != NULL else 0
            found.append((ufunc.types[row].replace("->", ""), <size_t>table.functions[row], data))
    return found


cdef struct Row:
    Loop function
    void* data
    int types[MAX_ARGUMENTS]


@cython.final
cdef class Gufunc:
    """Loops of one signature, each as ``(the dtypes' characters, its address, that of its data)``.

    ``failure`` is raised if a loop sets the invalid flag, as NumPy's do when LAPACK fails, and ``refusal`` if one of
    the first ``checked`` inputs holds inf or NaN; each is ``(type, message)``. With ``splits``, threads share the
    batch. Plans point into a Gufunc, so it must live as long as the process.
    """

    cdef Row rows[4]    # by the first argument's type, from FLOAT32 up
    cdef int count, checked
    cdef int ranks[MAX_ARGUMENTS]
    cdef int names[MAX_ARGUMENTS][MAX_CORE]
    cdef tuple failure, refusal
    cdef bint splits

    def __cinit__(
        self, str signature not None, loops, *, tuple failure=None, tuple refusal=None, int checked=1, bint splits=False
    ):
        cdef Row* row
        cdef int i, j
        axes = core_axes(signature)
        if len(axes) > MAX_ARGUMENTS or any([len(each) > MAX_CORE or max(each + [0]) >= MAX_NAMES for each in axes]):
            raise ValueError(f"the signature {signature} has too many axes")
        self.count, self.failure, self.refusal, self.splits = len(axes), failure, refusal, splits
        self.checked = 0 if refusal is None else checked
        for i in range(self.count):
            self.ranks[i] = len(axes[i])
            for j in range(self.ranks[i]):
                self.names[i][j] = axes[i][j]
        for characters, function, data in loops:
            if characters[0] in "fdFD":
                row = &self.rows[type_of(np.dtype(characters[0])) - FLOAT32]
                row.function, row.data = <Loop><size_t>function, <void*><size_t>data
                for i in range(self.count):
                    row.types[i] = type_of(np.dtype(characters[i]))

    cdef Row* row_for(self, list operands, bint single) except NULL:
        cdef Value each
        cdef Row* real = &self.rows[(FLOAT32 if single else FLOAT64) - FLOAT32]
        cdef bint needs_complex = real.function == NULL
        for each in operands:
            if each is None or each.data == NULL:
                raise TypeError("a kernel takes dense values")
            needs_complex |= is_complex(each.type)
        return &self.rows[(COMPLEX64 if single else COMPLEX128) - FLOAT32] if needs_complex else real

    def fill(self, list operands not None, list results not None, int axis=-1, bint single=False):
        """Give the abstract ``results`` their elements, computed in double precision unless ``single``.

        ``axis`` is the one along which vectors lie. It returns False, with nothing done, if there is no such loop or
        a value is empty.
        """
        cdef Call call
        cdef PyObject* places[MAX_ARGUMENTS]
        cdef Row* row = self.row_for(operands, single)
        cdef list values = operands + results
        cdef Py_ssize_t inputs = len(operands), work = 0, i
        cdef Value value
        if len(values) != self.count:
            raise TypeError(f"this loop takes {self.count} values, not {len(values)}")
        for value in values:
            if value is None or value.size == 0 or row.function == NULL:
                return False
        for i in range(self.count):
            value = <Value>values[i]
            call.doubles[i] = 0
            if i >= inputs:
                allocate(value)
                if value.type != row.types[i]:
                    value = abstract(value.dims, value.ndim, row.types[i])
                    allocate(value)
            elif i < self.checked:
                if value.type != row.types[i] or not is_one_run(value):
                    value = packed_copy(value, row.types[i])
                call.doubles[i] = value.size * itemsize(value.type) // 8
            elif value.type != row.types[i]:
                value = packed_copy(value, row.types[i])
            values[i], places[i] = value, <PyObject*>value
            work += min(value.size, 1LL << 40) * 8
        call.function, call.data, call.count = row.function, row.data, self.count
        call.failure = NULL if self.failure is None else <PyObject*>self.failure
        call.refusal = <PyObject*>self.refusal
        self.set_core(&call, places, axis)
        self.set_batch(&call, places, axis)
        call.chunks = max(min(chunks_for(work), call.rows // FEWEST_ROWS), 1) if self.splits else 1
        call.mark_size = min(itemsize(value.type), 8) if call.chunks > 1 else 0
        launch(run_call, &call, <char*>&call.batch[call.outer] - <char*>&call, places, self.count, work)
        for i in range(inputs, self.count):
            if values[i] is not results[i - inputs]:
                copy_into(results[i - inputs], values[i])
        return True

    cdef int set_core(self, Call* call, PyObject** places, int axis) except -1:
        cdef Value value
        cdef int filled = self.count, place, i, j
        for i in range(1 + MAX_NAMES):
            call.lengths[i] = 0
        for i in range(self.count):
            value = <Value>places[i]
            for j in range(self.ranks[i]):
                place = value.ndim + axis + 1 - self.ranks[i] + j
                if not 0 <= place < value.ndim or call.lengths[1 + self.names[i][j]] not in (0, value.dims[place]):
                    raise ValueError(f"shape {value.shape} does not fit the loop's signature")
                call.lengths[1 + self.names[i][j]] = value.dims[place]
                call.steps[filled] = (value.strides[place] if value.dims[place] > 1 else 1) * itemsize(value.type)
                filled += 1
        return 0

    cdef int set_batch(self, Call* call, PyObject** places, int axis) except -1:
        # The last result has every batch axis. Those that all values walk evenly are merged.
        cdef Value last = <Value>places[self.count - 1]
        cdef int rank = self.ranks[self.count - 1], found = 0, inner = 0, place, i
        cdef Axis* own
        cdef bint merges
        call.rows = 1
        for place in range(rank - last.ndim, 0):
            own = &call.batch[found]
            own.length = last.dims[last.ndim + place - (rank if place <= axis else 0)]
            merges = found > 0
            for i in range(self.count):
                own.steps[i] = step_along(<Value>places[i], place - (self.ranks[i] if place <= axis else 0))
                merges = merges and call.batch[found - 1].steps[i] == own.steps[i] * own.length
            call.rows *= own.length
            if merges:
                own.length *= call.batch[found - 1].length
                call.batch[found - 1] = own[0]
            elif own.length > 1:
                found += 1
        for place in range(found):
            if call.batch[place].length >= min(call.batch[inner].length, 2 * FEWEST_ROWS):
                inner = place
        call.outer = max(found - 1, 0)
        call.lengths[0] = call.batch[inner].length if found else 1
        for i in range(self.count):
            call.steps[i] = call.batch[inner].steps[i] if found else 0
        for place in range(inner, call.outer):
            call.batch[place] = call.batch[place + 1]
        return 0
