"""Reductions. Single-precision sums accumulate in double, so they do not drift along slow axes."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from eager._core.device cimport backend
from eager._core.dispatch cimport Pull, apply1, as_list, expect
from eager._core.host cimport borrow
from eager._core.launch cimport launch
from eager._core.layout cimport (
    BOOL, COMPLEX128, DTYPES, FLOAT16, FLOAT32, FLOAT64, INT64, MAX_DIMS, TYPE_COUNT, axis_index, is_complex,
    is_inexact, itemsize, type_of,
)
from eager._core.loops cimport InnerLoop, Loop, cloned_void, new_loop, ufunc_loop
from eager._core.memory cimport copy_into, packed_copy
from eager._core.path cimport Path, whole
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.program cimport new_program, sweep
from eager._core.value cimport abstract, alias, allocate, is_contiguous
from eager._kernels.assign cimport view

import numpy as np

cnp.import_array()

ctypedef int (*Search)(void* data, Py_ssize_t count, Py_ssize_t* found, void* array) noexcept nogil

cdef extern from *:
    """
    #define eager_search(dtype, largest) ((void *)((largest) \
        ? PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))->argmax \
        : PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))->argmin))
    """
    void* eager_search(object dtype, bint largest)

ctypedef fused real:
    float
    double

ctypedef const Py_ssize_t* Sizes

cdef enum:
    LANES = 32

cdef object ADD = np.add


cdef inline void add_up(real* source, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef double* total = <double*>args[0]
    cdef double lanes[LANES]
    cdef double rest = 0
    cdef Py_ssize_t done = 0, i
    cdef bint packed = steps[1] == sizeof(real)
    if steps[0] == sizeof(double) and packed:
        for i in range(count):
            total[i] += source[i]
    elif steps[0]:
        for i in range(count):
            (<double*>(args[0] + i * steps[0]))[0] += (<real*>(args[1] + i * steps[1]))[0]
    else:
        if count >= LANES:
            for i in range(LANES):
                lanes[i] = 0
            while done + LANES <= count:
                if packed:
                    for i in range(LANES):
                        lanes[i] += source[done + i]
                else:
                    for i in range(LANES):
                        lanes[i] += (<real*>(args[1] + (done + i) * steps[1]))[0]
                done += LANES
            for i in range(8):
                lanes[i] += lanes[i + 8] + (lanes[i + 16] + lanes[i + 24])
            for i in range(4):
                rest += lanes[i] + lanes[i + 4]
        for i in range(done, count):
            rest += (<real*>(args[1] + i * steps[1]))[0]
        total[0] += rest


cdef cloned_void add_floats(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    add_up(<float*>args[1], args, count[0], steps)


cdef cloned_void add_doubles(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    add_up(<double*>args[1], args, count[0], steps)


cpdef uint64_t axes_mask(str operation, object axis, int ndim) except? 0:
    """None, an axis or a tuple of axes as a mask in which bit k stands for axis ``-1 - k``."""
    cdef uint64_t mask = 0, bit
    if axis is None:
        return (<uint64_t>1 << ndim) - 1 if ndim < 64 else ~mask
    if not isinstance(axis, tuple):
        if ndim == 0 and type(axis) is int and -1 <= axis <= 0:
            return 0
        return <uint64_t>1 << (ndim - 1 - axis_index(operation, axis, ndim))
    for each in axis:
        bit = <uint64_t>1 << (ndim - 1 - axis_index(operation, each, ndim))
        if mask & bit:
            raise ValueError(f"{operation}: axis {axis} names an axis twice")
        mask |= bit
    return mask


cdef inline bint is_reduced(uint64_t axes, int axis, int ndim) noexcept:
    return axes >> (ndim - 1 - axis) & 1


cdef Value reduced_shape(Primitive primitive, Value value, uint64_t axes, bint keepdims, int type, bint total):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = 0, i
    if value.ndim < 64 and axes >> value.ndim:
        raise ValueError(f"{primitive.name}: an axis is out of range for shape {value.shape}")
    for i in range(value.ndim):
        if not is_reduced(axes, i, value.ndim):
            dims[ndim] = value.dims[i]
            ndim += 1
            continue
        if value.dims[i] == 0 and not total:
            raise ValueError(f"{primitive.name}: cannot reduce an empty axis of shape {value.shape}")
        if keepdims:
            dims[ndim] = 1
            ndim += 1
    return abstract(dims, ndim, type, value.device)


cdef tuple reduction_labels(object axes, bint keepdims, bint splittable):
    labels = [chr(ord("a") + k) for k in range(axes.bit_length())]
    source = [label if splittable or not axes >> k & 1 else "*" for k, label in enumerate(labels)]
    result = [label if not axes >> k & 1 else "*" if keepdims else "" for k, label in enumerate(labels)]
    return ("".join(reversed(source)),), "".join(reversed(result))


cdef class Reduction(Primitive):
    """Folds axes with a NumPy ufunc. ``identity(dtype)`` is the value that the fold starts from.

    Its parameters are ``(axes, keepdims, dtype)``, where ``axes`` comes from ``axes_mask``.
    """

    has_kernel = True

    def __init__(self, str name not None, ufunc, identity, *, bint differentiable=True, int linear=0):
        Primitive.__init__(self, name, differentiable=differentiable, linear=linear)
        self.ufunc = ufunc
        self.identity = identity
        self.identities = [None] * TYPE_COUNT
        self.programs = [None] * (TYPE_COUNT * TYPE_COUNT)

    def axes(self, operands, params):
        return reduction_labels(params[0], params[1], True)

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        axes, keepdims, dtype = params
        cdef bint total = (<Value>operands[0]).size != 0 or self.ufunc.identity is not None
        return reduced_shape(self, <Value>operands[0], axes, keepdims, type_of(dtype), total)

    cdef int accumulator_type(self, int result) noexcept:
        if self.ufunc is ADD and is_inexact(result):
            return COMPLEX128 if is_complex(result) else FLOAT64
        return FLOAT32 if result == FLOAT16 else result

    cdef int emit_fold(self, Program program, int register, int result) except -1:
        cdef int wide = self.accumulator_type(result), source = program.code.types[register]
        cdef InnerLoop merge = ufunc_loop(self.ufunc, (DTYPES[wide],) * 3), fold = merge
        if self.ufunc is ADD and wide == FLOAT64:
            fold = merge = new_loop(<Loop>add_doubles, (FLOAT64, FLOAT64, FLOAT64), 1)
            if result != FLOAT64 or source in (FLOAT16, FLOAT32):
                fold = new_loop(<Loop>add_floats, (FLOAT64, FLOAT32, FLOAT64), 1)
        if not np.can_cast(DTYPES[source], DTYPES[result]):
            register = program.converted(register, result)
        return program.fold_with(fold, merge, register)

    cdef int fold(
        self, Program program, PyObject** operands, Value space, int lead, uint64_t axes, Value result
    ) except -1:
        cdef int wide = program.code.types[program.code.operands - 1], i
        if space.device:
            allocate(result)
            values = as_list(operands, program.code.operands - 1)
            backend(space.device).fold(self, program, values, space, lead, axes, result)
            return 0
        cdef Value total = result if wide == result.type else abstract(result.dims, result.ndim, wide)
        cdef Py_ssize_t stride = 1
        if self.identities[wide] is None:
            self.identities[wide] = borrow(np.array(self.identity(DTYPES[wide]), DTYPES[wide]))
        allocate(total)
        copy_into(total, <Value>self.identities[wide])
        cdef Value spread = alias(total, space.ndim, 0)
        spread.size = total.size
        for i in range(space.ndim - 1, -1, -1):
            spread.dims[i] = 1 if is_reduced(axes, i, space.ndim) else space.dims[i]
            spread.strides[i] = stride
            stride *= spread.dims[i]
        operands[program.code.operands - 1] = <PyObject*>spread
        sweep(program, operands, space, lead)
        if total is not result:
            allocate(result)
            copy_into(result, total)
        return 0

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[2]
        cdef Value result = self.deduce(operands, count, params), source = <Value>operands[0]
        cdef int[2] types = [source.type, self.accumulator_type(result.type)]
        program = self.programs[source.type * TYPE_COUNT + result.type]
        if program is None:
            program = new_program(types, 1, 2)
            self.emit_fold(program, 0, result.type)
            self.programs[source.type * TYPE_COUNT + result.type] = program
        places[0] = operands[0]
        self.fold(<Program>program, places, source, 0, params[0], result)
        return result


@cython.final
cdef class Sum(Reduction):
    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, spread_over(<Value>cotangent, <Value>step.operands[0], step.params[0]))


cdef Value spread_over(Value reduced, Value source, uint64_t axes):
    cdef Path path = whole(reduced.dims, reduced.ndim)
    cdef Path spread = path.derive(source.ndim)
    cdef int kept = 0, i
    for i in range(source.ndim):
        if is_reduced(axes, i, source.ndim):
            spread.new_axis(i, source.dims[i])
            kept += reduced.ndim == source.ndim
        else:
            spread.copy_axis(i, path, kept)
            kept += 1
    spread.finish()
    return view(reduced, spread)


def spread(Value reduced not None, Value source not None, uint64_t axes):
    """The result of reducing ``axes`` of ``source``, broadcast back to the shape of ``source``."""
    expected = reduced_shape(SUM, source, axes, reduced.ndim == source.ndim, BOOL, True)
    if expected.shape != reduced.shape:
        raise ValueError(f"shape {reduced.shape} is no reduction of {source.shape}")
    return spread_over(reduced, source, axes)


cdef struct Rows:
    Search search
    Py_ssize_t count, length, size, chunks

cdef struct RowJob:
    Rows* rows
    char** data


cdef int search_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Rows* rows = (<RowJob*>context).rows
    cdef char** data = (<RowJob*>context).data
    cdef Py_ssize_t row
    for row in range(chunk_start(rows.count, rows.chunks, chunk), chunk_start(rows.count, rows.chunks, chunk + 1)):
        rows.search(data[0] + row * rows.length * rows.size, rows.length, <Py_ssize_t*>data[1] + row, NULL)
    return 0


cdef int search_rows(void* config, char** data) except -1 nogil:
    cdef RowJob job = RowJob(<Rows*>config, data)
    return parallel_for(search_chunk, &job, job.rows.chunks)


@cython.final
cdef class ArgReduction(Primitive):
    """The position of the first extreme, counted in C order over the reduced axes."""

    cdef bint largest

    def __init__(self, str name not None, bint largest):
        Primitive.__init__(self, name, differentiable=False)
        self.largest = largest

    def axes(self, operands, params):
        return reduction_labels(params[0], params[1], False)

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        return reduced_shape(self, <Value>operands[0], params[0], params[1], INT64, False)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[2]
        cdef int order[MAX_DIMS]
        cdef Value result = self.deduce(operands, count, params), source = <Value>operands[0]
        cdef uint64_t axes = params[0]
        cdef int placed = 0, reduced, i
        cdef Rows rows
        allocate(result)
        if result.size == 0:
            return result
        if source.device:
            backend(source.device).search(source, axes, self.largest, result)
            return result
        for reduced in range(2):
            for i in range(source.ndim):
                if is_reduced(axes, i, source.ndim) == reduced:
                    order[placed] = i
                    placed += 1
        source = whole(source.dims, source.ndim).permuted(order).locate(source)
        if not is_contiguous(source):
            source = packed_copy(source, source.type)
        rows = Rows(
            <Search>eager_search(DTYPES[source.type], self.largest), result.size, source.size // result.size,
            itemsize(source.type), min(chunks_for(source.size), result.size),
        )
        places[0] = <PyObject*>source
        places[1] = <PyObject*>result
        launch(search_rows, &rows, sizeof(rows), places, 2, source.size)
        return result


cdef Value sum_over(Value value, uint64_t axes, bint keepdims):
    return apply1(SUM, value, (axes, keepdims, DTYPES[value.type]))


SUM = Sum("sum", np.add, lambda dtype: 0, linear=1)
SUM.reversible = True
total = SUM
