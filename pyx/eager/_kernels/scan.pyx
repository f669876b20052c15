"""Running totals, and the first derivatives of products and extremes, which also go line by line."""

from libc.limits cimport INT_MAX

from eager._core.convert cimport fitted, operand
from eager._core.dispatch cimport Primitive, apply1, expect
from eager._core.layout cimport (
    DTYPES, FLOAT32, FLOAT64, INT64, TYPE_COUNT, UINT64, UINT8, axis_index, is_half, is_inexact, itemsize, merge_dims,
    type_of,
)
from eager._core.loops cimport InnerLoop, Loop, cloned_void, copy_tile, real, ufunc_loop
from eager._core.memory cimport copy_into, packed_copy
from eager._core.ref cimport new_root
from eager._core.value cimport abstract, alias, allocate_ordered, stride_order
from eager._kernels.assign cimport reshape
from eager._kernels.pointwise cimport cast

import numpy as np

include "lines.pxi"

ctypedef fused number:
    float
    double
    uint64_t

cdef enum:
    OUT, X, COTANGENT, EXTREME


cdef inline void scan_line(number* out, Py_ssize_t out_step, char* x, Lines* lines) noexcept nogil:
    cdef number total = (<number*>x)[0]
    cdef Py_ssize_t step = lines.along.steps[<int>X], length = lines.along.length, i
    out[0] = total
    if lines.option:
        for i in range(1, length):
            total *= (<number*>(x + i * step))[0]
            out[i * out_step] = total
    else:
        for i in range(1, length):
            total += (<number*>(x + i * step))[0]
            out[i * out_step] = total


cdef void scan_panel(Panel* panel) noexcept nogil:
    cdef Lines* lines = panel.lines
    cdef Extent* inner = &lines.across[0] if lines.abreast else &lines.along
    cdef Py_ssize_t size = itemsize(lines.type), rest = lines.along.length - 1, step = lines.along.steps[0] // size, i
    cdef Py_ssize_t[3] steps = [inner.steps[0], inner.steps[<int>X], inner.steps[0]]
    cdef char* args[3]
    cdef char* out
    cdef char* x
    if lines.abreast:
        copy_tile(row_of(panel, OUT, 0), 0, steps[0], row_of(panel, X, 0), 0, steps[1], 1, panel.width, size)
        for i in range(rest):
            args[0], args[1], args[2] = row_of(panel, OUT, i), row_of(panel, X, i + 1), row_of(panel, OUT, i + 1)
            (<Loop>lines.function)(args, &panel.width, steps, lines.data)
        return
    for i in range(panel.width):
        out, x = line_of(panel, OUT, i), line_of(panel, X, i)
        if lines.type == FLOAT64:
            scan_line(<double*>out, step, x, lines)
        elif lines.type == FLOAT32:
            scan_line(<float*>out, step, x, lines)
        elif lines.type == INT64 or lines.type == UINT64:
            scan_line(<uint64_t*>out, step, x, lines)
        else:
            copy_tile(out, 0, 0, x, 0, 0, 1, 1, size)
            args[0], args[1], args[2] = out, x + steps[1], out + steps[0]
            if rest:
                (<Loop>lines.function)(args, &rest, steps, lines.data)


cdef class Scan(Primitive):
    """The running sums or products along its parameter, a negative axis. Halves are accumulated in float32.

    A subclass defines ``axes`` and ``on_device(x, axis)``.
    """

    has_kernel = True

    cdef readonly object ufunc
    cdef list loops
    cdef bint multiplies

    def __init__(self, str name not None, bint multiplies):
        Primitive.__init__(self, name, linear=0 if multiplies else 1)
        self.multiplies = multiplies
        self.ufunc = np.multiply if multiplies else np.add
        self.loops = [None] * TYPE_COUNT

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        cdef Value x = <Value>operands[0]
        axis_index(self.name, params, x.ndim)
        return abstract(x.dims, x.ndim, x.type, x.device)

    cdef Value totals(self, Value x, int axis):
        cdef Value result = abstract(x.dims, x.ndim, x.type)
        cdef PyObject* places[2]
        cdef int order[MAX_DIMS]
        cdef Lines lines
        if self.loops[x.type] is None:
            self.loops[x.type] = ufunc_loop(self.ufunc, (DTYPES[x.type],) * 3)
        cdef InnerLoop loop = <InnerLoop>self.loops[x.type]
        stride_order(x, order)
        allocate_ordered(result, order)
        places[0], places[1] = <PyObject*>result, <PyObject*>x
        find_lines(&lines, places, 2, x, <uint64_t>1 << (x.ndim - 1 - axis), order)
        lines.kernel, lines.type, lines.option = scan_panel, x.type, self.multiplies
        lines.function, lines.data = <void*>loop.function, loop.data
        walk_lines(&lines, places, 2)
        return result

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        expect(self, count, 1, 1)
        cdef Value x = <Value>operands[0]
        cdef int axis = axis_index(self.name, params, x.ndim), type = x.type
        if is_half(type):
            x = packed_copy(x, FLOAT32)
        x = self.on_device(x, params) if x.device else self.totals(x, axis)
        return packed_copy(x, type) if is_half(type) else x


def running(Scan primitive not None, x, axis, dtype, bint flattens):
    """Apply a scan, with small integers widened. If it ``flattens``, no axis means all the elements."""
    cdef Value value = operand(x)
    cdef int type = value.type
    if dtype is not None:
        type = type_of(dtype)
    elif not is_inexact(type):
        type = UINT64 if type >= UINT8 else INT64
    if axis is None and value.ndim > 1 and not flattens:
        raise ValueError(f"{primitive.name}: shape {value.shape} has several axes, so name one")
    value = cast(fitted(value, type), type)
    if value.ndim == 0 or (axis is None and value.ndim > 1):
        value = reshape(value, &value.size, 1)
    cdef int along = 0 if axis is None else axis_index(primitive.name, axis, value.ndim)
    return new_root(apply1(primitive, value, along - value.ndim), False)


cdef inline real scaled(real first, real second) noexcept nogil:
    # Zero beats NaN, as in every other derivative.
    cdef real product = first * second
    return <real>0 if (first == 0) | (second == 0) else product


cdef inline real element(real* line, Py_ssize_t step, Py_ssize_t i) noexcept nogil:
    return (<real*>(<char*>line + i * step))[0]


cdef inline bint pull_product_line(
    real* out, real* x, real* cotangent, Lines* lines, bint cumulative, bint careful
) noexcept nogil:
    # Each element gets the product of those before it, times all that flows back through those after it. The two
    # chains run at once, from opposite ends. Unless `careful`, they skip the test for zeros, and give false
    # if that mattered: once infinite or NaN, a chain stays so.
    cdef Py_ssize_t out_step = lines.along.steps[0] // <Py_ssize_t>sizeof(real), step = lines.along.steps[<int>X]
    cdef Py_ssize_t cotangent_step = lines.along.steps[<int>COTANGENT], length = lines.along.length, front, back
    cdef real before = 1, after = 0 if cumulative else cotangent[0], passed = 1
    for front in range(length):
        back = length - 1 - front
        if careful:
            after = scaled(after, passed) + (element(cotangent, cotangent_step, back) if cumulative else 0)
        elif cumulative:
            after = after * passed + element(cotangent, cotangent_step, back)
        else:
            after *= passed
        if front < back:
            out[front * out_step], out[back * out_step] = before, after
        elif front == back:
            out[front * out_step] = scaled(before, after)
        elif careful:
            out[front * out_step] = scaled(out[front * out_step], before)
            out[back * out_step] = scaled(out[back * out_step], after)
        else:
            out[front * out_step] *= before
            out[back * out_step] *= after
        before *= element(x, step, front)
        passed = element(x, step, back)
    return before - before == after - after


cdef inline void pull_product_lines(real* out, Panel* panel) noexcept nogil:
    cdef Lines* lines = panel.lines
    cdef Py_ssize_t j
    cdef bint finite
    cdef real* x
    cdef real* cotangent
    for j in range(panel.width):
        out, x = <real*>line_of(panel, OUT, j), <real*>line_of(panel, X, j)
        cotangent = <real*>line_of(panel, COTANGENT, j)
        if lines.option:
            finite = pull_product_line(out, x, cotangent, lines, True, False)
        else:
            finite = pull_product_line(out, x, cotangent, lines, False, False)
        if not finite:
            pull_product_line(out, x, cotangent, lines, lines.option, True)


cdef inline void copy_row(real* target, Panel* panel, int which, Py_ssize_t position) noexcept nogil:
    copy_tile(
        <char*>target, 0, sizeof(real), row_of(panel, which, position), 0, panel.lines.across[0].steps[which], 1,
        panel.width, sizeof(real),
    )


cdef inline void pull_products_abreast(real* out, Panel* panel, Py_ssize_t gap) noexcept nogil:
    # `gap` is the distance between neighbouring lines, in `x` and in the result.
    cdef Py_ssize_t length = panel.lines.along.length, width = panel.width, i, j
    cdef bint cumulative = panel.lines.option
    cdef real carried[PANEL]
    cdef real terms[PANEL]
    cdef real* x
    cdef real* term
    cdef real factor, flow
    for j in range(width):
        carried[j] = 1
    for i in range(length):
        out, x = <real*>row_of(panel, OUT, i), <real*>row_of(panel, X, i)
        for j in range(width):
            factor, flow = x[j * gap], carried[j]
            out[j * gap], carried[j] = flow, flow * factor
    copy_row(&carried[0], panel, COTANGENT, length - 1)
    for i in range(length - 1, -1, -1):
        out, x, term = <real*>row_of(panel, OUT, i), <real*>row_of(panel, X, i), &terms[0]
        if cumulative and panel.lines.across[0].steps[<int>COTANGENT] == sizeof(real):
            term = <real*>row_of(panel, COTANGENT, max(i - 1, 0))
        elif cumulative:
            copy_row(term, panel, COTANGENT, max(i - 1, 0))
        for j in range(width):
            factor, flow = scaled(carried[j], x[j * gap]), scaled(carried[j], out[j * gap])
            carried[j], out[j * gap] = factor + term[j] if cumulative else factor, flow


cdef inline bint wins(real x, real extreme) noexcept nogil:
    return (x == extreme) | (x != x)


cdef inline void share_line(
    real* out, Py_ssize_t out_step, real* x, Py_ssize_t step, Py_ssize_t length, real cotangent, real extreme
) noexcept nogil:
    cdef Py_ssize_t winners = 0, i
    for i in range(length):
        winners += wins(x[i * step], extreme)
        out[i * out_step] = cotangent if wins(x[i * step], extreme) else <real>0
    cotangent /= winners
    for i in range(length if winners > 1 else 0):
        out[i * out_step] = cotangent if wins(x[i * step], extreme) else <real>0


cdef inline void pull_extreme_lines(real* out, Panel* panel) noexcept nogil:
    cdef Py_ssize_t size = sizeof(real), length = panel.lines.along.length, j
    cdef Py_ssize_t out_step = panel.lines.along.steps[0] // size, step = panel.lines.along.steps[<int>X] // size
    cdef real cotangent, extreme
    for j in range(panel.width):
        out = <real*>line_of(panel, OUT, j)
        cotangent, extreme = (<real*>line_of(panel, COTANGENT, j))[0], (<real*>line_of(panel, EXTREME, j))[0]
        if out_step == step == 1:
            share_line(out, 1, <real*>line_of(panel, X, j), 1, length, cotangent, extreme)
        else:
            share_line(out, out_step, <real*>line_of(panel, X, j), step, length, cotangent, extreme)


cdef inline void pull_extremes_abreast(real* out, Panel* panel, Py_ssize_t gap) noexcept nogil:
    cdef Py_ssize_t length = panel.lines.along.length, width = panel.width, i, j
    cdef int most = 0
    cdef int winners[PANEL]
    cdef real extremes[PANEL]
    cdef real shares[PANEL]
    cdef real* x
    copy_row(&shares[0], panel, COTANGENT, 0)
    copy_row(&extremes[0], panel, EXTREME, 0)
    for j in range(width):
        winners[j] = 0
    for i in range(length):
        out, x = <real*>row_of(panel, OUT, i), <real*>row_of(panel, X, i)
        for j in range(width):
            winners[j] += wins(x[j * gap], extremes[j])
            out[j * gap] = shares[j] if wins(x[j * gap], extremes[j]) else <real>0
    for j in range(width):
        shares[j] /= winners[j]
        most = max(most, winners[j])
    for i in range(length if most > 1 else 0):
        out, x = <real*>row_of(panel, OUT, i), <real*>row_of(panel, X, i)
        for j in range(width):
            out[j * gap] = shares[j] if wins(x[j * gap], extremes[j]) else <real>0


cdef inline void pull_panel(real* _type, Panel* panel, bint extreme) noexcept nogil:
    cdef Py_ssize_t gap = panel.lines.across[0].steps[0] // <Py_ssize_t>sizeof(real)
    if extreme and not panel.lines.abreast:
        pull_extreme_lines(_type, panel)
    elif extreme and gap == 1:
        pull_extremes_abreast(_type, panel, 1)
    elif extreme:
        pull_extremes_abreast(_type, panel, gap)
    elif not panel.lines.abreast:
        pull_product_lines(_type, panel)
    elif gap == 1:
        pull_products_abreast(_type, panel, 1)
    else:
        pull_products_abreast(_type, panel, gap)


cdef cloned_void product_panel(Panel* panel) noexcept nogil:
    if panel.lines.type == FLOAT32:
        pull_panel(<float*>NULL, panel, False)
    else:
        pull_panel(<double*>NULL, panel, False)


cdef cloned_void extreme_panel(Panel* panel) noexcept nogil:
    if panel.lines.type == FLOAT32:
        pull_panel(<float*>NULL, panel, True)
    else:
        pull_panel(<double*>NULL, panel, True)


cdef class LineGradient(Primitive):
    """The cotangent of ``x`` in a ``"prod"``, a ``"cumulative_prod"`` or an ``"extreme"``, on the CPU.

    The operands are ``x``, the result's cotangent and, for an extreme, the result: all float32 or all float64, and
    a reduction's spread back over its axes. The parameter is the mask of those axes. A subclass defines ``decompose``.
    """

    has_kernel = True

    cdef bint extreme, cumulative

    def __init__(self, str operation not None):
        Primitive.__init__(self, f"{operation}_grad")
        self.extreme, self.cumulative = operation == "extreme", operation == "cumulative_prod"

    def axes(self, operands, axes):
        labels = "".join(["*" if axes >> k & 1 else chr(ord("a") + k) for k in range(axes.bit_length())])[::-1]
        return (labels,) * len(operands), labels

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef int ndim = 0, i
        cdef Value each
        expect(self, count, 2 + self.extreme, 2 + self.extreme)
        cdef int type = (<Value>operands[0]).type
        for i in range(count):
            ndim = max(ndim, (<Value>operands[i]).ndim)
        for i in range(ndim):
            dims[i] = 1
        for i in range(count):
            each = <Value>operands[i]
            if each.type != type or type not in (FLOAT32, FLOAT64) or each.device:
                raise TypeError(f"{self.name} takes operands on the CPU that are all float32 or all float64")
            if not merge_dims(dims, ndim, each.dims, each.ndim):
                raise ValueError(f"{self.name}: the shapes of its operands do not match")
        return abstract(dims, ndim, type)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params), x = <Value>operands[0]
        cdef PyObject* places[LINE_OPERANDS]
        cdef int order[MAX_DIMS]
        cdef int lead = result.ndim - x.ndim, i
        cdef uint64_t axes = params
        cdef Lines lines
        stride_order(x, order + lead)
        for i in range(result.ndim):
            order[i] = i if i < lead else order[i] + lead
        allocate_ordered(result, order)
        if result.size == 0:
            return result
        places[0] = <PyObject*>result
        for i in range(count):
            places[1 + i] = operands[i]
        if not find_lines(&lines, places, count + 1, result, axes, order):
            masked_last(order, result.ndim, axes)
            allocate_ordered(result, order)
            x = abstract(result.dims, result.ndim, result.type)
            allocate_ordered(x, order)
            copy_into(x, <Value>operands[0])
            places[1] = <PyObject*>x
            # A plan may have written out what was spread. Its first element along each line stands for the rest.
            firsts = [first_along(<Value>operands[i], axes) for i in range(1, count)]
            for i in range(1, count):
                places[1 + i] = <PyObject*>firsts[i - 1]
            if self.cumulative or not find_lines(&lines, places, count + 1, result, axes, order):
                raise ValueError(f"{self.name} runs along one axis")
        lines.abreast |= lines.along.length < FEW_LINES <= lines.across[0].length
        lines.abreast &= lines.across[0].steps[0] == lines.across[0].steps[1] and lines.along.length <= INT_MAX
        lines.kernel = <PanelKernel>extreme_panel if self.extreme else <PanelKernel>product_panel
        lines.type, lines.option = result.type, self.cumulative
        walk_lines(&lines, places, 3)
        return result


cdef Value first_along(Value value, uint64_t axes):
    cdef Value first = alias(value, value.ndim, 0)
    cdef int i
    first.size = 1
    for i in range(value.ndim):
        first.dims[i] = min(value.dims[i], 1) if axes >> (value.ndim - 1 - i) & 1 else value.dims[i]
        first.strides[i] = value.strides[i]
        first.size *= first.dims[i]
    return first
