"""Reductions. Single-precision sums accumulate in double, so they do not drift along slow axes."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t

from eager._core.device cimport backend
from eager._core.dispatch cimport Pull, apply1, as_list, expect
from eager._core.host cimport borrow
from eager._core.layout cimport (
    BFLOAT16, BOOL, COMPLEX128, DTYPES, FLOAT32, FLOAT64, INT32, INT64, TYPE_COUNT, UINT8, axis_index, is_complex,
    is_half, is_inexact, itemsize, type_of,
)
from eager._core.loops cimport InnerLoop, Loop, Sizes, cloned_void, copy_tile, new_loop, ordered, real, ufunc_loop
from eager._core.memory cimport copy_into, packed_copy
from eager._core.path cimport Path, whole
from eager._core.routine cimport new_routine, sweep
from eager._core.value cimport abstract, alias, allocate, allocate_ordered, same_shape, stride_order
from eager._kernels.assign cimport view

import numpy as np

include "lines.pxi"

cnp.import_array()

ctypedef int (*Search)(void* data, Py_ssize_t count, Py_ssize_t* found, void* array) noexcept nogil

cdef extern from *:
    """
    #define eager_search(dtype, largest) ((void *)((largest) \
        ? PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))->argmax \
        : PyDataType_GetArrFuncs((PyArray_Descr *)(dtype))->argmin))
    """
    void* eager_search(object dtype, bint largest)

cdef enum:
    LANES = 32
    SHORT_LINE = 16
    PIECE = 8192

cdef object ADD = np.add, OR = np.logical_or, AND = np.logical_and


cdef inline void add_up(real* source, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef double* total = <double*>args[0]
    cdef double lanes[LANES]
    cdef double rest = 0
    cdef Py_ssize_t done = 0, i
    cdef bint packed = steps[1] == sizeof(real)
    if steps[0] == sizeof(double) and packed:
        for i in range(count):
            total[i] += source[i]
    elif steps[0] == sizeof(double) and steps[1] == 2 * sizeof(real):
        for i in range(count):
            total[i] += source[2 * i]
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


cdef cloned_void add_flags(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    cdef int64_t* total = <int64_t*>args[0]
    cdef uint8_t* flags = <uint8_t*>args[1]
    cdef Py_ssize_t length = count[0], done = 0, part, i
    cdef unsigned short found
    if steps[1] == 1 and steps[0] == sizeof(int64_t):
        for i in range(length):
            total[i] += flags[i] != 0
    elif steps[1] == 1 and steps[0] == 0:
        while done < length:
            found, part = 0, min(length - done, 1 << 15)
            for i in range(part):
                found += flags[done + i] != 0
            total[0] += found
            done += part
    else:
        for i in range(length):
            (<int64_t*>(args[0] + i * steps[0]))[0] += flags[i * steps[1]] != 0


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


cdef void decide_line(Panel* panel) noexcept nogil:
    cdef Py_ssize_t[3] steps = [0, panel.lines.along.steps[0], 0]
    cdef char* args[3]
    args[0], args[1], args[2] = panel.corner[1], panel.corner[0], panel.corner[1]
    panel.corner[1][0] = panel.corner[0][0]
    (<Loop>panel.lines.function)(args, &panel.lines.along.length, steps, panel.lines.data)


cdef bint decide(Routine routine, Value flags, Value result) except -1:
    # `any` or `all` in one call of NumPy's loop, which stops at the first flag that settles it.
    cdef PyObject* places[2]
    cdef int order[MAX_DIMS]
    cdef Lines lines
    places[0], places[1] = <PyObject*>flags, <PyObject*>result
    stride_order(flags, order)
    if not find_lines(&lines, places, 2, flags, ~<uint64_t>0, order):
        return False
    allocate(result)
    lines.kernel, lines.function, lines.data = decide_line, <void*>routine.code.fold.function, routine.code.fold.data
    walk_lines(&lines, places, 1)
    return True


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
        self.routines = [None] * (TYPE_COUNT * TYPE_COUNT)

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
        return FLOAT32 if is_half(result) else result

    cdef int emit_fold(self, Routine routine, int register, int result) except -1:
        cdef int wide = self.accumulator_type(result), source = routine.code.types[register]
        cdef InnerLoop merge = ufunc_loop(self.ufunc, (DTYPES[wide],) * 3), fold = merge
        if self.ufunc is ADD and wide == FLOAT64:
            fold = merge = new_loop(<Loop>add_doubles, (FLOAT64, FLOAT64, FLOAT64), 1)
            if result != FLOAT64 or source == FLOAT32 or is_half(source):
                fold = new_loop(<Loop>add_floats, (FLOAT64, FLOAT32, FLOAT64), 1)
        elif self.ufunc is ADD and wide == INT64 and source == BOOL:
            fold = new_loop(<Loop>add_flags, (INT64, BOOL, INT64), 1)
        if not np.can_cast(DTYPES[source], DTYPES[result]):
            register = routine.converted(register, result)
        return routine.fold_with(fold, merge, register)

    cdef int fold(
        self, Routine routine, PyObject** operands, Value space, int lead, uint64_t axes, Value result
    ) except -1:
        cdef int wide = routine.code.types[routine.code.operands - 1]
        if space.device:
            allocate(result)
            values = as_list(operands, routine.code.operands - 1)
            backend(space.device).fold(self, routine, values, space, lead, axes, result)
            return 0
        cdef Value total = result if wide == result.type else abstract(result.dims, result.ndim, wide)
        if self.identities[wide] is None:
            self.identities[wide] = borrow(np.array(self.identity(DTYPES[wide]), DTYPES[wide]))
        allocate(total)
        copy_into(total, <Value>self.identities[wide])
        cdef Value spread = with_axes_kept(total, space, axes)
        if total.size > 512 and (<Value>operands[lead]).ndim == space.ndim:
            reorder_like(<Value>operands[lead], spread, total, axes)
        operands[routine.code.operands - 1] = <PyObject*>spread
        sweep(routine, operands, space, lead)
        if total is not result:
            allocate(result)
            copy_into(result, total)
        return 0

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[2]
        cdef Value result = self.deduce(operands, count, params), source = <Value>operands[0]
        cdef int[2] types = [source.type, self.accumulator_type(result.type)]
        routine = self.routines[source.type * TYPE_COUNT + result.type]
        if routine is None:
            routine = new_routine(types, 1, 2)
            self.emit_fold(routine, 0, result.type)
            self.routines[source.type * TYPE_COUNT + result.type] = routine
        if source.size > 1 and result.size == 1 and source.type == result.type == BOOL and not source.device:
            if (self.ufunc is OR or self.ufunc is AND) and decide(<Routine>routine, source, result):
                return result
        places[0] = operands[0]
        self.fold(<Routine>routine, places, source, 0, params[0], result)
        return result


@cython.final
cdef class Sum(Reduction):
    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, spread_over(<Value>cotangent, <Value>step.operands[0], step.params[0]))


cdef struct Order:
    Loop add
    int ndim
    Py_ssize_t axes[MAX_DIMS + 1][3]    # an axis: its length, and the byte steps of the totals and of the source


cdef void add_from(Order* order, int axis, char* totals, char* source) noexcept nogil:
    cdef Py_ssize_t* entry = order.axes[axis]
    cdef Py_ssize_t[3] steps = [entry[1], entry[2], entry[1]]
    cdef Py_ssize_t done = 0, part
    cdef char* args[3]
    while done < entry[0]:
        args[0], args[1], part = totals + done * entry[1], source + done * entry[2], 1
        if axis < order.ndim - 1:
            add_from(order, axis + 1, args[0], args[1])
        else:
            part = min(entry[0] - done, PIECE)
            order.add(args, &part, steps, NULL)
        done += part


cdef int add_in_order(void* config, char** data) except -1 nogil:
    add_from(<Order*>config, 0, data[0], data[1])
    return 0


@cython.final
cdef class OrderedSum(Primitive):
    """A sum of floats whose order depends on the shape alone, so that generated code can keep to it.

    It goes in C order. If the last axis longer than 1 is summed, each piece of a line is first added up by ``add_up``.
    """

    def axes(self, operands, params):
        return reduction_labels(params[0], params[1], False)

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        cdef Value source = <Value>operands[0]
        if source.type not in (FLOAT32, FLOAT64) or source.device:
            raise TypeError(f"{self.name} takes float32 or float64 on the CPU")
        return reduced_shape(self, source, params[0], params[1], source.type, True)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params), source = <Value>operands[0]
        cdef Value totals = abstract(result.dims, result.ndim, FLOAT64)
        cdef PyObject* places[2]
        cdef Order order
        cdef int i
        allocate(totals, True)
        cdef Value kept = with_axes_kept(totals, source, params[0])
        order.add, order.ndim = <Loop>add_floats if source.type == FLOAT32 else <Loop>add_doubles, 0
        order.axes[0][:] = [1, 0, 0]
        for i in range(-source.ndim, 0):
            if source.dims[source.ndim + i] != 1:
                order.axes[order.ndim][:] = [source.dims[source.ndim + i], step_along(kept, i), step_along(source, i)]
                order.ndim += 1
        order.ndim = max(order.ndim, 1)
        places[0], places[1] = <PyObject*>totals, <PyObject*>source
        if source.size:
            launch(add_in_order, &order, <char*>order.axes[order.ndim] - <char*>&order, places, 2, source.size)
        if source.type == FLOAT64:
            return totals
        allocate(result)
        copy_into(result, totals)
        return result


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
    cdef Value expected = reduced_shape(SUM, source, axes, reduced.ndim == source.ndim, BOOL, True)
    if not same_shape(expected, reduced):
        raise ValueError(f"shape {reduced.shape} is no reduction of {source.shape}")
    return spread_over(reduced, source, axes)


cdef inline bint beats(ordered x, ordered best, bint largest) noexcept nogil:
    # The first NaN beats everything.
    if ordered is float or ordered is double:
        return (not (x <= best if largest else x >= best)) & (best == best)
    else:
        return x > best if largest else x < best


cdef inline void search_typed(ordered* x, Panel* panel, bint largest) noexcept nogil:
    cdef Py_ssize_t step = panel.lines.along.steps[0] // <Py_ssize_t>sizeof(ordered), width = panel.width, i, j
    cdef Py_ssize_t length = panel.lines.along.length
    cdef ordered best[PANEL]
    cdef int64_t found[PANEL]
    cdef bint better
    if panel.lines.abreast:
        for j in range(width):
            best[j], found[j] = x[j], 0
        for i in range(1, length):
            x += step
            for j in range(width):
                better = beats(x[j], best[j], largest)
                best[j], found[j] = x[j] if better else best[j], i if better else found[j]
    for j in range(width):
        if not panel.lines.abreast:
            x = <ordered*>line_of(panel, 0, j)
            best[j], found[j] = x[0], 0
            for i in range(1, length):
                better = beats(x[i * step], best[j], largest)
                best[j], found[j] = x[i * step] if better else best[j], i if better else found[j]
        (<int64_t*>line_of(panel, 1, j))[0] = found[j]


cdef inline void search_for(Panel* panel, bint largest) noexcept nogil:
    if panel.lines.type == FLOAT64:
        search_typed(<double*>panel.corner[0], panel, largest)
    elif panel.lines.type == FLOAT32:
        search_typed(<float*>panel.corner[0], panel, largest)
    elif panel.lines.type == INT64:
        search_typed(<int64_t*>panel.corner[0], panel, largest)
    elif panel.lines.type == INT32:
        search_typed(<int32_t*>panel.corner[0], panel, largest)
    else:
        search_typed(<uint8_t*>panel.corner[0], panel, largest)


cdef cloned_void search_panel(Panel* panel) noexcept nogil:
    if panel.lines.option:
        search_for(panel, True)
    else:
        search_for(panel, False)


cdef void search_with_numpy(Panel* panel) noexcept nogil:
    cdef Lines* lines = panel.lines
    cdef Py_ssize_t size = itemsize(lines.type), j
    cdef char* x
    for j in range(panel.width):
        x = line_of(panel, 0, j)
        if lines.scratch:
            copy_tile(panel.scratch, 0, size, x, 0, lines.along.steps[0], 1, lines.along.length, size)
            x = panel.scratch
        (<Search>lines.function)(x, lines.along.length, <Py_ssize_t*>line_of(panel, 1, j), NULL)


cdef Value with_axes_kept(Value reduced, Value source, uint64_t axes):
    # A fresh result, with a length of 1 for each axis that was reduced.
    cdef Value kept = alias(reduced, source.ndim, 0)
    cdef Py_ssize_t stride = 1
    cdef int i
    kept.size = reduced.size
    for i in range(source.ndim - 1, -1, -1):
        kept.dims[i] = 1 if is_reduced(axes, i, source.ndim) else source.dims[i]
        kept.strides[i] = stride
        stride *= kept.dims[i]
    return kept


cdef void reorder_like(Value source, Value kept, Value reduced, uint64_t axes) noexcept:
    # Gives a uniform accumulator, with and without its reduced axes, the memory order of what is folded into it.
    cdef int order[MAX_DIMS]
    cdef Py_ssize_t stride = 1
    cdef int axis = 0, i
    stride_order(source, order)
    for i in range(kept.ndim - 1, -1, -1):
        kept.strides[order[i]] = stride
        stride *= kept.dims[order[i]]
    for i in range(kept.ndim):
        if reduced.ndim == kept.ndim or not is_reduced(axes, i, kept.ndim):
            reduced.strides[axis] = kept.strides[i]
            axis += 1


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
        cdef Lines lines
        cdef int i
        allocate(result)
        if result.size == 0:
            return result
        if source.type == BFLOAT16 and not source.device:
            source = packed_copy(source, FLOAT32)
        if source.device:
            backend(source.device).search(source, axes, self.largest, result)
            return result
        cdef Value kept = result if result.ndim == 0 else with_axes_kept(result, source, axes), packed
        for i in range(source.ndim):
            order[i] = i
        if axes & (axes - 1) == 0:
            stride_order(source, order)
        places[0], places[1] = <PyObject*>source, <PyObject*>kept
        if not find_lines(&lines, places, 2, source, axes, order):
            packed = abstract(source.dims, source.ndim, source.type)
            masked_last(order, source.ndim, axes)
            allocate_ordered(packed, order)
            copy_into(packed, source)
            places[0] = <PyObject*>packed
            find_lines(&lines, places, 2, source, axes, order)
        cdef Py_ssize_t size = itemsize(source.type)
        lines.abreast = lines.across[0].steps[0] == size and lines.across[0].length >= FEW_LINES
        lines.kernel, lines.type, lines.option = <PanelKernel>search_panel, source.type, self.largest
        cdef bint typed = source.type in (FLOAT32, FLOAT64, INT32, INT64, UINT8, BOOL)
        if not typed or not (lines.abreast or lines.along.length < SHORT_LINE):
            lines.kernel, lines.function = search_with_numpy, eager_search(DTYPES[source.type], self.largest)
            lines.scratch = 0 if lines.along.steps[0] == size else lines.along.length * size
        walk_lines(&lines, places, 1)
        return result


cdef Value sum_over(Value value, uint64_t axes, bint keepdims):
    return apply1(SUM, value, (axes, keepdims, DTYPES[value.type]))


SUM = Sum("sum", np.add, lambda dtype: 0, linear=1)
SUM.reversible = True
total = SUM
ordered_sum = OrderedSum("sum", differentiable=False)
SUM_LANES, SUM_PIECE = LANES, PIECE
