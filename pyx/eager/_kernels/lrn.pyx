"""Local response normalisation, its gradient, and the plain window sum.

    s[c]  = bias + alpha * sum(x[j]**2 for j in c-before .. c+after)
    y[c]  = x[c] * s[c]**-beta
    dx[j] = dy[j] * s[j]**-beta - 2*alpha*beta * x[j] * sum(t[c] for c in j-after .. j+before)
    t[c]  = dy[c] * x[c] * s[c]**(-beta-1)

Every window is summed afresh: a running sum would spread one large value or NaN down the axis.
An array is seen as (outer, channels, inner). Long rows are vectorised along `inner`. Short ones are staged
side by side with zeros between them, which makes the whole stage one long row with shifted windows.
"""

from cpython.object cimport PyObject
from libc.math cimport fabsf, powf, sqrt, sqrtf
from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from eager._core.device cimport backend
from eager._core.launch cimport launch
from eager._core.layout cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64, MAX_DIMS, itemsize
from eager._core.loops cimport InnerLoop, Loop, cloned_void, narrow_to_halves, real, ufunc_loop, widen_halves
from eager._core.memory cimport copy_into, packed_copy
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, abstract, allocate_ordered, same_shape, stride_order

import numpy as np


cdef extern from "platform.h" nogil:
    uint32_t eager_bits(float)
    float eager_from_bits(uint32_t)
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    WINDOW, FORWARD, BACKWARD

cdef enum:
    SPAN = 128              # elements between passes, so that loads, arithmetic and stores overlap
    AHEAD = 4 * SPAN
    SHORT_ROW = 64
    STAGE = 4096            # elements in a stage of short rows
    TILE = 49152            # elements in a tile of long rows

cdef struct Plan:
    int mode, type
    Py_ssize_t outer, channels, inner, before, after
    double bias, alpha, beta
    Loop power              # NumPy's float64 power
    void* power_data
    bint staged
    Py_ssize_t group        # slabs a stage, or columns a tile
    Py_ssize_t units, chunks
    Py_ssize_t room         # elements a staged array
    Py_ssize_t scratch      # elements in all

cdef struct Job:
    Plan* plan
    char** data             # x, dy, out

cdef double ZEROS[SPAN]
cdef InnerLoop POWER = ufunc_loop(np.power, (np.float64,) * 3)


cdef inline void sum_rows(
    real* total, const real* first, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t count, bint squared
) noexcept nogil:
    # Five rows a pass; the missing ones read zeros.
    cdef const real* zeros = <const real*>ZEROS
    cdef const real* a
    cdef const real* b
    cdef const real* c
    cdef const real* d
    cdef const real* e
    cdef const real* earlier = zeros
    cdef Py_ssize_t i
    while rows > 0:
        a = first
        b = first + stride if rows > 1 else zeros
        c = first + 2 * stride if rows > 2 else zeros
        d = first + 3 * stride if rows > 3 else zeros
        e = first + 4 * stride if rows > 4 else zeros
        if earlier == zeros and squared:
            for i in range(count):
                total[i] = a[i] * a[i] + b[i] * b[i] + c[i] * c[i] + d[i] * d[i] + e[i] * e[i]
        elif squared:
            for i in range(count):
                total[i] += a[i] * a[i] + b[i] * b[i] + c[i] * c[i] + d[i] * d[i] + e[i] * e[i]
        elif earlier == zeros:
            for i in range(count):
                total[i] = a[i] + b[i] + c[i] + d[i] + e[i]
        else:
            for i in range(count):
                total[i] += a[i] + b[i] + c[i] + d[i] + e[i]
        earlier = total
        first += 5 * stride
        rows -= 5


cdef inline void float_power(float* out, const float* base, float exponent, Py_ssize_t count) noexcept nogil:
    # 2**(exponent * log2(base)) by two polynomials, to about 2 ulp. The product with the base's binary
    # exponent is split so that it stays exact. Whatever is outside the normal range goes to libm.
    cdef float high = eager_from_bits(eager_bits(exponent) & 0xFFFFF000U), low = exponent - high
    cdef float rounder = 12582912.0, limit = 120, one = 1
    cdef float scale, z, z2, fraction, whole, r, p
    cdef uint32_t bits
    cdef int32_t shift
    cdef int unusual = 0
    cdef Py_ssize_t i
    for i in range(count):
        bits = eager_bits(base[i])
        shift = <int32_t>(bits - 0x3F3504F3U) >> 23
        z = eager_from_bits(bits - (<uint32_t>shift << 23))
        z = (z - one) / (z + one)
        z2 = z * z
        p = <float>0.41219858 + z2 * <float>0.3205989
        p = <float>2.88539008 + z2 * (<float>0.96179669 + z2 * (<float>0.57707802 + z2 * p))
        scale = <float>shift
        fraction = low * scale + exponent * (z * p)
        whole = high * scale + fraction + rounder
        r = (high * scale - (whole - rounder)) + fraction
        p = <float>1.3333558e-3 + r * (<float>1.540353e-4 + r * <float>1.5252734e-5)
        p = <float>0.24022651 + r * (<float>5.5504109e-2 + r * (<float>9.6181291e-3 + r * p))
        p = one + r * (<float>0.69314718 + r * p)
        out[i] = eager_from_bits(eager_bits(p) + (eager_bits(whole) << 23))
        unusual |= (bits - 0x00800000U >= 0x7F000000U) | (fabsf(whole - rounder) > limit)
    if unusual or not fabsf(exponent) <= 8:
        for i in range(count):
            out[i] = powf(base[i], exponent)


cdef inline real root(real x) noexcept nogil:
    if real is float:
        return sqrtf(x)
    else:
        return sqrt(x)


cdef inline void factors(Plan* plan, real* out, real* sums, Py_ssize_t count) noexcept nogil:
    # Turns `sums` into s, and writes s**-beta.
    cdef real bias = plan.bias, alpha = plan.alpha, one = 1, half
    cdef double exponent = -plan.beta
    cdef char* args[3]
    cdef Py_ssize_t[3] steps = [8, 0, 8]
    cdef Py_ssize_t i
    for i in range(count):
        sums[i] = bias + alpha * sums[i]
    if plan.beta == 0.75:
        for i in range(count):
            half = root(sums[i])
            out[i] = one / (half * root(half))
    elif plan.beta == 0.5:
        for i in range(count):
            out[i] = one / root(sums[i])
    elif plan.beta == 1:
        for i in range(count):
            out[i] = one / sums[i]
    elif real is float:
        float_power(out, sums, exponent, count)
    else:
        args[0], args[1], args[2] = <char*>sums, <char*>&exponent, <char*>out
        plan.power(args, &count, steps, plan.power_data)


cdef inline void fetch_ahead(const real* row, Py_ssize_t count) noexcept nogil:
    # The power keeps the core busy without touching memory, which is the time to fetch the next span.
    cdef Py_ssize_t line
    for line in range((count * <Py_ssize_t>sizeof(real) + 63) // 64):
        prefetch(<char*>(row + AHEAD) + 64 * line)


cdef inline void first_pass(
    Plan* plan, real* out, real* weights, const real* x, const real* dy,
    Py_ssize_t stride, Py_ssize_t before, Py_ssize_t after, Py_ssize_t length,
) noexcept nogil:
    # One row, whose window is `before` and `after` rows of `stride`. For the gradient it leaves
    # dy * s**-beta in `out` and t in `weights`.
    cdef real sums[SPAN]
    cdef real factor[SPAN]
    cdef Py_ssize_t done = 0, count, i
    while done < length:
        count = min(length - done, SPAN)
        if plan.mode == WINDOW:
            sum_rows(out + done, x + done - before * stride, stride, before + after + 1, count, False)
        else:
            sum_rows(<real*>sums, x + done - before * stride, stride, before + after + 1, count, True)
            if not plan.staged and plan.type != FLOAT16:
                fetch_ahead(x + done + after * stride, count)
                fetch_ahead(out + done, count)
                if plan.mode == BACKWARD:
                    fetch_ahead(dy + done, count)
            factors(plan, <real*>factor, <real*>sums, count)
        if plan.mode == FORWARD:
            for i in range(count):
                out[done + i] = x[done + i] * factor[i]
        elif plan.mode == BACKWARD:
            for i in range(count):
                factor[i] *= dy[done + i]
                out[done + i] = factor[i]
            for i in range(count):
                weights[done + i] = factor[i] * x[done + i] / sums[i]
        done += count


cdef inline void second_pass(
    Plan* plan, real* out, const real* weights, const real* x,
    Py_ssize_t stride, Py_ssize_t before, Py_ssize_t after, Py_ssize_t length,
) noexcept nogil:
    cdef real sums[SPAN]
    cdef real coefficient = 2 * plan.alpha * plan.beta
    cdef Py_ssize_t done = 0, count, i
    while done < length:
        count = min(length - done, SPAN)
        sum_rows(<real*>sums, weights + done - before * stride, stride, before + after + 1, count, False)
        for i in range(count):
            out[done + i] -= coefficient * x[done + i] * sums[i]
        done += count


cdef inline void load(Plan* plan, real* target, char* array, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    if plan.type == FLOAT16:
        widen_halves(<uint16_t*>array + start, <float*>target, count)
    else:
        memcpy(target, <real*>array + start, count * sizeof(real))


cdef inline void unload(Plan* plan, real* source, char* array, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    if plan.type == FLOAT16:
        narrow_to_halves(<float*>source, <uint16_t*>array + start, count)
    else:
        memcpy(<real*>array + start, source, count * sizeof(real))


cdef inline void short_rows(Plan* plan, real* scratch, char** data, Py_ssize_t unit) noexcept nogil:
    cdef Py_ssize_t slab = plan.channels * plan.inner, gap = max(plan.before, plan.after) * plan.inner
    cdef Py_ssize_t first = unit * plan.group, slabs = min(plan.group, plan.outer - first), k
    cdef Py_ssize_t length = slabs * (slab + gap) - gap
    cdef real* x = scratch + gap
    cdef real* out = x + plan.room
    cdef real* dy = out + plan.room
    cdef real* weights = dy + plan.room
    for k in range(slabs):
        load(plan, x + k * (slab + gap), data[0], (first + k) * slab, slab)
        if plan.mode == BACKWARD:
            load(plan, dy + k * (slab + gap), data[1], (first + k) * slab, slab)
    first_pass(plan, out, weights, x, dy, plan.inner, plan.before, plan.after, length)
    if plan.mode == BACKWARD:
        for k in range(slabs):
            memset(weights + k * (slab + gap) + slab, 0, gap * sizeof(real))
        second_pass(plan, out, weights, x, plan.inner, plan.after, plan.before, length)
    for k in range(slabs):
        unload(plan, out + k * (slab + gap), data[2], (first + k) * slab, slab)


cdef inline void long_rows(Plan* plan, real* scratch, char** data, Py_ssize_t unit) noexcept nogil:
    # The second pass trails the first by `before` rows, and sums a ring that holds one window of weights.
    cdef Py_ssize_t tiles = (plan.inner + plan.group - 1) // plan.group, last = plan.channels - 1
    cdef Py_ssize_t column = unit % tiles * plan.group, width = min(plan.group, plan.inner - column)
    cdef Py_ssize_t start = unit // tiles * plan.channels * plan.inner + column
    cdef Py_ssize_t lag = plan.before if plan.mode == BACKWARD else 0, stride = plan.inner, row, c
    cdef Py_ssize_t window = plan.before + plan.after + 1
    cdef real* ring = scratch + 3 * plan.room
    cdef real* weights
    cdef real* x = <real*>data[0] + start
    cdef real* dy = <real*>data[1] + start
    cdef real* out = <real*>data[2] + start
    cdef bint halves = plan.type == FLOAT16
    if halves:
        x, dy, out, stride = scratch, scratch + plan.room, scratch + 2 * plan.room, plan.group
        for c in range(plan.after):
            load(plan, x + c * stride, data[0], start + c * plan.inner, width)
    if plan.mode == BACKWARD:
        memset(ring, 0, window * plan.group * sizeof(real))
    for row in range(plan.channels + lag):
        weights = ring + row % window * plan.group
        if row > last:
            memset(weights, 0, width * sizeof(real))
        if halves and row + plan.after <= last:
            c = row + plan.after
            load(plan, x + c * stride, data[0], start + c * plan.inner, width)
        if row <= last:
            if halves and plan.mode == BACKWARD:
                load(plan, dy + row * stride, data[1], start + row * plan.inner, width)
            first_pass(
                plan, out + row * stride, weights, x + row * stride, dy + row * stride,
                stride, min(plan.before, row), min(plan.after, last - row), width,
            )
        c = row - lag
        if c >= 0 and plan.mode == BACKWARD:
            second_pass(plan, out + c * stride, ring, x + c * stride, plan.group, 0, window - 1, width)
        if c >= 0 and halves:
            unload(plan, out + c * stride, data[2], start + c * plan.inner, width)


cdef cloned_void float_unit(Plan* plan, void* scratch, char** data, Py_ssize_t unit) noexcept nogil:
    if plan.staged:
        short_rows(plan, <float*>scratch, data, unit)
    else:
        long_rows(plan, <float*>scratch, data, unit)


cdef cloned_void double_unit(Plan* plan, void* scratch, char** data, Py_ssize_t unit) noexcept nogil:
    if plan.staged:
        short_rows(plan, <double*>scratch, data, unit)
    else:
        long_rows(plan, <double*>scratch, data, unit)


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Plan* plan = (<Job*>context).plan
    cdef Py_ssize_t nbytes = plan.scratch * max(itemsize(plan.type), 4) + 64, unit
    cdef char* memory = <char*>(calloc(nbytes, 1) if plan.staged else malloc(nbytes))
    cdef char* scratch = memory + (-<size_t>memory & 63)
    if memory == NULL:
        return 1
    for unit in range(chunk_start(plan.units, plan.chunks, chunk), chunk_start(plan.units, plan.chunks, chunk + 1)):
        if plan.type == FLOAT64:
            double_unit(plan, scratch, (<Job*>context).data, unit)
        else:
            float_unit(plan, scratch, (<Job*>context).data, unit)
    free(memory)
    return 0


cdef int run_plan(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Plan*>config, data)
    return parallel_for(run_chunk, &job, job.plan.chunks)


cdef void divide_work(Plan* plan, Py_ssize_t work) noexcept:
    cdef Py_ssize_t wanted = chunks_for(work), tiles
    cdef Py_ssize_t ring = plan.before + plan.after + 1 if plan.mode == BACKWARD else 0
    cdef Py_ssize_t gap = max(plan.before, plan.after) * plan.inner, slab = plan.channels * plan.inner
    plan.staged = plan.inner < SHORT_ROW
    if plan.staged:
        plan.group = max(1, min(STAGE // (slab + gap), plan.outer))
        plan.units = (plan.outer + plan.group - 1) // plan.group
        plan.room = plan.group * (slab + gap) + gap
        plan.scratch = 4 * plan.room
    else:
        tiles = (slab if plan.type == FLOAT16 else ring * plan.inner) // TILE + 1
        tiles = max(1, min(max(tiles, min(wanted, 8) // plan.outer), plan.inner // SHORT_ROW))
        plan.group = ((plan.inner + tiles - 1) // tiles + 15) // 16 * 16
        plan.units = plan.outer * ((plan.inner + plan.group - 1) // plan.group)
        plan.room = plan.group * plan.channels if plan.type == FLOAT16 else 0
        plan.scratch = 3 * plan.room + ring * plan.group
    plan.chunks = min(wanted, plan.units)


cdef Value laid_out_like(Value value, Value model):
    cdef int order[MAX_DIMS]
    cdef Value copy
    cdef int i
    for i in range(value.ndim):
        alike = value.type == model.type and value.device == model.device
        if not alike or (value.dims[i] > 1 and value.strides[i] != model.strides[i]):
            copy = abstract(model.dims, model.ndim, model.type, model.device)
            stride_order(model, order)
            allocate_ordered(copy, order)
            copy_into(copy, value)
            return copy
    return value


cdef Value run(int mode, Value x, Value dy, int axis, before, after, double bias, double alpha, double beta):
    cdef PyObject* places[3]
    cdef int order[MAX_DIMS]
    cdef Plan plan
    cdef Value wide
    if x.type == BFLOAT16 and x.data != NULL and dy.data != NULL:
        wide = packed_copy(x, FLOAT32)
        wide = run(mode, wide, wide if dy is x else dy, axis, before, after, bias, alpha, beta)
        return packed_copy(wide, BFLOAT16)
    if (
        x.data == NULL or dy.data == NULL or not same_shape(x, dy) or not FLOAT16 <= x.type <= FLOAT64
        or not -x.ndim <= axis < 0 or before < 0 or after < 0
    ):
        raise ValueError("the LRN kernel takes dense real values of one shape, and an axis from the right")
    cdef Value out = abstract(x.dims, x.ndim, x.type, x.device | dy.device)
    stride_order(x, order)
    allocate_ordered(out, order)
    if out.size == 0:
        return out
    x = laid_out_like(x, out)
    dy = laid_out_like(dy, out) if mode == BACKWARD else x
    plan.mode, plan.type, plan.bias, plan.alpha, plan.beta = mode, x.type, bias, alpha, beta
    plan.power, plan.power_data = POWER.function, POWER.data
    plan.channels = x.dims[x.ndim + axis]
    plan.inner = out.strides[x.ndim + axis] if plan.channels > 1 else out.size
    plan.outer = out.size // (plan.channels * plan.inner)
    if out.device:
        # A short window is compiled into the kernel, so it is not clipped to each number of channels.
        backend(out.device).window(
            ("window_sum", "lrn", "lrn_grad")[mode], (plan.outer, plan.channels, plan.inner),
            (min(before, 1 << 62), min(after, 1 << 62)), (bias, alpha, beta),
            *((x, dy, out) if mode == BACKWARD else (x, out)),
        )
        return out
    plan.before = min(before, plan.channels - 1)
    plan.after = min(after, plan.channels - 1)
    cdef Py_ssize_t work = min(out.size, 1 << 30) * min(4 + (plan.before + plan.after) // 4, 1 << 20)
    divide_work(&plan, work)
    places[0], places[1], places[2] = <PyObject*>x, <PyObject*>dy, <PyObject*>out
    launch(run_plan, &plan, sizeof(plan), places, 3, work)
    return out


def window_sum(Value x not None, int axis, before, after):
    return run(WINDOW, x, x, axis, before, after, 0, 0, 0)


def lrn(Value x not None, int axis, before, after, double bias, double alpha, double beta):
    return run(FORWARD, x, x, axis, before, after, bias, alpha, beta)


def lrn_grad(Value dy not None, Value x not None, int axis, before, after, double bias, double alpha, double beta):
    return run(BACKWARD, x, dy, axis, before, after, bias, alpha, beta)
