"""Sorting along lines. NumPy's own vectorised routines do most of the comparing."""

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport calloc
from libc.string cimport memset

from eager._core.convert cimport operand
from eager._core.dispatch cimport Primitive, apply1, expect
from eager._core.layout cimport (
    BFLOAT16, BOOL, DTYPES, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64, INT8, UINT16, UINT32, UINT64, UINT8,
    axis_index, is_complex, is_inexact, itemsize,
)
from eager._core.loops cimport cloned_void, copy_tile
from eager._core.memory cimport copy_into, packed_copy
from eager._core.ref cimport new_root
from eager._core.value cimport abstract, allocate_ordered, stride_order
from eager._kernels.assign cimport reshape, zero

include "lines.pxi"

cnp.import_array()

# Each returns a negative number if it runs out of memory.
ctypedef int (*SortRoutine)(void* data, Py_ssize_t count, void* array) noexcept nogil
ctypedef int (*OrderRoutine)(void* data, Py_ssize_t* order, Py_ssize_t count, void* array) noexcept nogil

cdef extern from * nogil:
    """
    #define eager_routine(dtype, which, stable) \
        ((void *)PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))->which[(stable) ? NPY_STABLESORT : NPY_QUICKSORT])
    #define eager_sort_routine(dtype, stable) eager_routine(dtype, sort, stable)
    #define eager_order_routine(dtype, stable) eager_routine(dtype, argsort, stable)
    """
    void* eager_sort_routine(object dtype, bint stable)
    void* eager_order_routine(object dtype, bint stable)
    int leading_zeros "__builtin_clzll"(uint64_t)

ctypedef fused integer:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused float_bits:
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    OUT, X

cdef enum:
    SHORT_RUN = 8       # insertion is quickest up to here
    WORTH_COUNTING = 256
    BUCKETS = 1024


cdef inline float_bits sign_bit(float_bits* _type) noexcept nogil:
    return <float_bits>1 << (8 * sizeof(float_bits) - 1)


cdef inline float_bits infinity(float_bits* _type) noexcept nogil:
    cdef size_t size = sizeof(float_bits)
    return <float_bits>(0x7C00 if size == 2 else 0x7F800000 if size == 4 else 0x7FFULL << 52)


cdef inline void restore_zeros(float_bits* ordered, char* x, Py_ssize_t step, Py_ssize_t length) noexcept nogil:
    # Among real numbers only the two zeros can tell an unstable sort from a stable one.
    cdef float_bits sign = sign_bit(ordered), bits
    cdef Py_ssize_t low = 0, high = length, middle, i
    while low < high:
        middle = (low + high) // 2
        if sign < ordered[middle] <= sign | infinity(ordered):
            low = middle + 1
        else:
            high = middle
    if low == length or ordered[low] | sign != sign:
        return
    for i in range(length):
        bits = (<float_bits*>(x + i * step))[0]
        if bits | sign == sign and low < length:
            ordered[low] = bits
            low += 1


cdef inline bint count_out(integer* x, Py_ssize_t length) noexcept nogil:
    cdef integer low = x[0], high = x[0]
    cdef Py_ssize_t done = 0, number, i
    for i in range(length):
        low, high = min(low, x[i]), max(high, x[i])
    cdef uint64_t span = <uint64_t>high - <uint64_t>low
    cdef Py_ssize_t* counts = <Py_ssize_t*>calloc(span + 1, 8) if span < <uint64_t>min(length // 2, 1 << 16) else NULL
    if counts == NULL:
        return False
    for i in range(length):
        counts[<uint64_t>x[i] - <uint64_t>low] += 1
    for number in range(<Py_ssize_t>span + 1):
        for i in range(done, done + counts[number]):
            x[i] = <integer>(low + number)
        done += counts[number]
    free(counts)
    return True


cdef inline bint sort_by_counting(int type, char* x, Py_ssize_t length) noexcept nogil:
    # False if the integers span too wide a range for that.
    if type == INT64:
        return count_out(<int64_t*>x, length)
    if type == INT32:
        return count_out(<int32_t*>x, length)
    if type == INT16:
        return count_out(<int16_t*>x, length)
    if type == INT8:
        return count_out(<int8_t*>x, length)
    if type == UINT64:
        return count_out(<uint64_t*>x, length)
    if type == UINT32:
        return count_out(<uint32_t*>x, length)
    if type == UINT16:
        return count_out(<uint16_t*>x, length)
    return count_out(<uint8_t*>x, length)


cdef cloned_void sort_panel(Panel* panel) noexcept nogil:
    cdef Lines* lines = panel.lines
    cdef Py_ssize_t size = itemsize(lines.type), step = lines.along.steps[<int>X], length = lines.along.length, i
    cdef char* out
    cdef char* x
    for i in range(panel.width):
        out, x = line_of(panel, OUT, i), line_of(panel, X, i)
        copy_tile(out, 0, size, x, 0, step, 1, length, size)
        if not is_inexact(lines.type) and length >= WORTH_COUNTING and sort_by_counting(lines.type, out, length):
            continue
        panel.failed |= (<SortRoutine>lines.function)(out, length, NULL) < 0
        if lines.type == FLOAT64:
            restore_zeros(<uint64_t*>out, x, step, length)
        elif lines.type == FLOAT32:
            restore_zeros(<uint32_t*>out, x, step, length)
        elif lines.type == FLOAT16:
            restore_zeros(<uint16_t*>out, x, step, length)


cdef inline void integer_keys(integer* x, uint64_t* keys, Py_ssize_t length) noexcept nogil:
    cdef uint64_t bias = <uint64_t>(<integer>(-1) < <integer>1) << 63
    cdef Py_ssize_t i
    for i in range(length):
        keys[i] = <uint64_t>x[i] + bias


cdef inline void float_keys(float_bits* x, uint64_t* keys, Py_ssize_t length) noexcept nogil:
    # The two zeros get one key, and every NaN the one after infinity's.
    cdef uint64_t sign = sign_bit(x), largest = infinity(x), size
    cdef Py_ssize_t i
    for i in range(length):
        size = x[i] & (sign - 1)
        keys[i] = sign + largest + 1 if size > largest else sign - size if x[i] & sign else sign + size


cdef inline void find_keys(int type, char* x, uint64_t* keys, Py_ssize_t length) noexcept nogil:
    # Unsigned numbers that are in the order of the elements.
    if type == FLOAT64:
        float_keys(<uint64_t*>x, keys, length)
    elif type == FLOAT32:
        float_keys(<uint32_t*>x, keys, length)
    elif type == FLOAT16:
        float_keys(<uint16_t*>x, keys, length)
    elif type == INT64:
        integer_keys(<int64_t*>x, keys, length)
    elif type == INT32:
        integer_keys(<int32_t*>x, keys, length)
    elif type == INT16:
        integer_keys(<int16_t*>x, keys, length)
    elif type == INT8:
        integer_keys(<int8_t*>x, keys, length)
    elif type == UINT64:
        integer_keys(<uint64_t*>x, keys, length)
    elif type == UINT32:
        integer_keys(<uint32_t*>x, keys, length)
    elif type == UINT16:
        integer_keys(<uint16_t*>x, keys, length)
    elif type == UINT8 or type == BOOL:
        integer_keys(<uint8_t*>x, keys, length)


cdef inline void order_by_insertion(uint64_t* keys, uint64_t* order, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef uint64_t moving
    for i in range(1, length):
        moving, j = order[i], i
        while j and keys[order[j - 1]] > keys[moving]:
            order[j] = order[j - 1]
            j -= 1
        order[j] = moving


cdef inline void order_by_counting(
    uint64_t* keys, uint64_t* order, Py_ssize_t length, uint64_t low, Py_ssize_t buckets
) noexcept nogil:
    cdef Py_ssize_t starts[BUCKETS + 1]
    cdef Py_ssize_t i
    memset(starts, 0, (buckets + 1) * sizeof(Py_ssize_t))
    for i in range(length):
        starts[keys[i] - low + 1] += 1
    for i in range(1, buckets):
        starts[i] += starts[i - 1]
    for i in range(length):
        order[starts[keys[i] - low]] = i
        starts[keys[i] - low] += 1


cdef inline int dropped_bits(uint64_t span, int position_bits) noexcept nogil:
    return max(position_bits - leading_zeros(span | 1), 0)


cdef void order_packed(Lines* lines, uint64_t* keys, uint64_t* order, Py_ssize_t length, bint exact) noexcept nogil:
    # Each entry has the top of its key above its position, so NumPy's quick sort of plain numbers is a stable argsort.
    # Entries whose tops are equal are then packed again, with the rest of their keys.
    cdef int bits = 64 - leading_zeros(lines.along.length), dropped
    cdef uint64_t mask = (<uint64_t>1 << bits) - 1, low, high
    cdef Py_ssize_t start = 0, end, i
    (<SortRoutine>lines.function)(order, length, NULL)
    while start < length - 1 and not exact:
        end = start + 1
        while end < length and (order[end] ^ order[start]) <= mask:
            end += 1
        if end - start > 1:
            low = high = keys[order[start] & mask]
            for i in range(start + 1, end):
                low, high = min(low, keys[order[i] & mask]), max(high, keys[order[i] & mask])
            if low != high:
                dropped = dropped_bits(high - low, bits)
                for i in range(start, end):
                    order[i] = (keys[order[i] & mask] - low) >> dropped << bits | order[i] & mask
                order_packed(lines, keys, order + start, end - start, dropped == 0)
        start = end


cdef inline void order_keys(Lines* lines, uint64_t* keys, uint64_t* order, Py_ssize_t length) noexcept nogil:
    cdef int bits = 64 - leading_zeros(length), dropped
    cdef uint64_t low = keys[0], high = keys[0], descents = 0
    cdef Py_ssize_t i
    for i in range(1, length):
        low, high = min(low, keys[i]), max(high, keys[i])
        descents += keys[i] < keys[i - 1]
    if descents == 0 or length <= SHORT_RUN:
        for i in range(length):
            order[i] = i
        order_by_insertion(keys, order, length if descents else 0)
    elif high - low < <uint64_t>min(length, BUCKETS):
        order_by_counting(keys, order, length, low, high - low + 1)
    else:
        dropped = dropped_bits(high - low, bits)
        for i in range(length):
            order[i] = (keys[i] - low) >> dropped << bits | i
        order_packed(lines, keys, order, length, dropped == 0)
        for i in range(length):
            order[i] &= (<uint64_t>1 << bits) - 1


cdef cloned_void order_panel(Panel* panel) noexcept nogil:
    cdef Lines* lines = panel.lines
    cdef Py_ssize_t size = itemsize(lines.type), step = lines.along.steps[<int>X], length = lines.along.length, i, j
    cdef char* out
    cdef char* x
    cdef char* stage
    for i in range(panel.width):
        out, x = line_of(panel, OUT, i), line_of(panel, X, i)
        if step != size or is_complex(lines.type):
            stage = panel.scratch if is_complex(lines.type) else out
            copy_tile(stage, 0, size, x, 0, step, 1, length, size)
            x = stage
        if is_complex(lines.type):
            for j in range(length):
                (<Py_ssize_t*>out)[j] = j
            panel.failed |= (<OrderRoutine>lines.function)(x, <Py_ssize_t*>out, length, NULL) < 0
        else:
            find_keys(lines.type, x, <uint64_t*>panel.scratch, length)
            order_keys(lines, <uint64_t*>panel.scratch, <uint64_t*>out, length)


cdef class Sorting(Primitive):
    """The elements in order, or their ``positions``, along its parameter, a negative axis. Stable, with NaN last.

    A subclass defines ``axes`` and ``on_device(x, axis)``.
    """

    has_kernel = True

    cdef readonly bint positions

    def __init__(self, str name not None, bint positions):
        Primitive.__init__(self, name, differentiable=not positions)
        self.positions = positions

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        cdef Value x = <Value>operands[0]
        axis_index(self.name, params, x.ndim)
        return abstract(x.dims, x.ndim, INT64 if self.positions else x.type, x.device)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params), x = <Value>operands[0]
        cdef uint64_t axes = <uint64_t>1 << (x.ndim - 1 - axis_index(self.name, params, x.ndim))
        cdef PyObject* places[2]
        cdef int order[MAX_DIMS]
        cdef Lines lines
        if x.device:
            return self.on_device(x, params)
        if x.type == BFLOAT16:
            result = self.compute(packed_copy(x, FLOAT32), params=params)
            return result if self.positions else packed_copy(result, BFLOAT16)
        stride_order(x, order)
        masked_last(order, x.ndim, axes)
        allocate_ordered(result, order)
        if x.dims[axis_index(self.name, params, x.ndim)] == 1:
            copy_into(result, zero(INT64) if self.positions else x)
            return result
        places[0], places[1] = <PyObject*>result, <PyObject*>x
        find_lines(&lines, places, 2, x, axes, order)
        lines.type = x.type
        if not self.positions:
            lines.kernel = <PanelKernel>sort_panel
            lines.function = eager_sort_routine(DTYPES[x.type], is_complex(x.type))
        else:
            lines.kernel, lines.scratch = <PanelKernel>order_panel, lines.along.length * max(itemsize(x.type), 8)
            lines.function = (
                eager_order_routine(DTYPES[x.type], True) if is_complex(x.type)
                else eager_sort_routine(DTYPES[<int>UINT64], False)
            )
        if lines.function == NULL:
            raise RuntimeError(f"{self.name}: this NumPy has no sorting routine for {x.dtype}")
        walk_lines(&lines, places, 8)
        return result


def sorted_along(Sorting primitive not None, x, axis):
    """Apply a sorting along an axis, or to all the elements for None."""
    cdef Value value = operand(x)
    if axis is None or (value.ndim == 0 and primitive.positions):
        value, axis = reshape(value, &value.size, 1), 0
    return new_root(apply1(primitive, value, axis_index(primitive.name, axis, value.ndim) - value.ndim), False)
