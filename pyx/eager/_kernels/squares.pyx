"""Norms, variances and their gradients, with no temporary and no intermediate result out of range.

Everything is computed in double precision, which holds any square of a float. The rare line of doubles whose squares
leave the range is read again, multiplied by a power of two.
"""

from cpython.object cimport PyObject
from libc.math cimport fabs, sqrt
from libc.stdint cimport uint64_t

from eager._core.dispatch cimport Primitive, as_list, expect
from eager._core.launch cimport launch
from eager._core.layout cimport (
    COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, MAX_DIMS, is_complex, is_half, is_inexact, itemsize,
)
from eager._core.loops cimport cloned_void, real
from eager._core.memory cimport copy_into
from eager._core.pool cimport MAX_CHUNKS, chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, abstract, allocate_ordered, in_host_memory, stride_order

cdef enum:
    LANES = 32
    PANEL = 512     # lines that are worked on together
    CACHED = 4096   # elements of consecutive lines that are still at hand for a second pass

cdef enum Pass:
    SUMS = 1        # of the elements
    SQUARES = 2     # of the elements
    DEVIATIONS = 3  # both, of the deviations

cdef double HIGH = 2.0 ** 600, LOW = 2.0 ** -600

cdef struct Config:
    Py_ssize_t outer, length, inner     # the operand, as a packed array whose middle axis is reduced
    Py_ssize_t width, panels, chunks    # lines in a full panel; how many panels; how many jobs
    double divisor
    bint single, centred, root, gradient

cdef struct Panel:
    # Lines side by side, or one after another if `inner` is 1. An element's deviation is x * factor - mean.
    const Config* config
    char* source
    char* target
    Py_ssize_t width
    bint split                  # it is a lone line, which threads share
    bint scaled                 # some factor is not 1
    Pass wanted
    double factor[PANEL]
    double mean[PANEL]
    double sums[PANEL]          # of the deviations; in the end their average, which is the error of the mean
    double squares[PANEL]       # in the end, for a gradient, what multiplies the deviations
    double parts[MAX_CHUNKS][2]

cdef struct Work:
    const Config* config
    char** data


cdef inline double lane_total(double* lanes) noexcept nogil:
    cdef int j
    for j in range(8):
        lanes[j] += lanes[j + 8] + (lanes[j + 16] + lanes[j + 24])
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]))


cdef inline void add_element(
    double x, double factor, double mean, double* total, double* squares, Pass wanted
) noexcept nogil:
    if wanted == DEVIATIONS:
        x = x * factor - mean
    if wanted != SQUARES:
        total[0] += x
    if wanted != SUMS:
        squares[0] += x * x


cdef inline void sum_line(
    const real* x, Py_ssize_t count, double factor, double mean, double* total, double* squares, Pass wanted
) noexcept nogil:
    cdef double sum_lanes[LANES]
    cdef double square_lanes[LANES]
    cdef double first = 0, second = 0
    cdef Py_ssize_t blocks = count // LANES, i, j
    if blocks:
        for j in range(LANES):
            sum_lanes[j] = square_lanes[j] = 0
        for i in range(blocks):
            for j in range(LANES):
                add_element(x[i * LANES + j], factor, mean, sum_lanes + j, square_lanes + j, wanted)
        first, second = lane_total(sum_lanes), lane_total(square_lanes)
    for i in range(blocks * LANES, count):
        add_element(x[i], factor, mean, &first, &second, wanted)
    total[0], squares[0] = first, second


cdef inline void sum_lines(const real* x, Panel* panel, Py_ssize_t chunk, Pass wanted) noexcept nogil:
    cdef Py_ssize_t length = panel.config.length, inner = panel.config.inner, width = panel.width, start, i, j
    if panel.split:
        start = chunk_start(length, panel.config.chunks, chunk)
        length = chunk_start(length, panel.config.chunks, chunk + 1) - start
        sum_line(x + start, length, panel.factor[0], panel.mean[0], panel.parts[chunk], panel.parts[chunk] + 1, wanted)
    elif inner == 1 and length >= LANES:
        for j in range(width):
            sum_line(x + j * length, length, panel.factor[j], panel.mean[j], panel.sums + j, panel.squares + j, wanted)
    else:
        for j in range(width):
            panel.sums[j] = panel.squares[j] = 0
        for i in range(length):
            if inner == 1:
                add_abreast(x + i, length, panel, wanted)
            else:
                add_abreast(x + i * inner, 1, panel, wanted)


cdef inline void add_abreast(const real* x, Py_ssize_t step, Panel* panel, Pass wanted) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(panel.width):
        add_element(x[j * step], panel.factor[j], panel.mean[j], &panel.sums[j], &panel.squares[j], wanted)


cdef inline void sum_typed(const real* x, Panel* panel, Py_ssize_t chunk) noexcept nogil:
    # With the pass as a constant, each call compiles to loops of its own.
    if panel.wanted == SUMS:
        sum_lines(x, panel, chunk, SUMS)
    elif panel.wanted == SQUARES:
        sum_lines(x, panel, chunk, SQUARES)
    else:
        sum_lines(x, panel, chunk, DEVIATIONS)


cdef cloned_void sum_part(Panel* panel, Py_ssize_t chunk) noexcept nogil:
    if panel.config.single:
        sum_typed(<float*>panel.source, panel, chunk)
    else:
        sum_typed(<double*>panel.source, panel, chunk)


cdef int sum_chunk(void* panel, Py_ssize_t chunk) noexcept nogil:
    sum_part(<Panel*>panel, chunk)
    return 0


cdef int sum_panel(Panel* panel, Pass wanted) except -1 nogil:
    cdef Py_ssize_t chunk
    panel.wanted = DEVIATIONS if panel.scaled else wanted
    if not panel.split:
        return sum_chunk(panel, 0)
    parallel_for(sum_chunk, panel, panel.config.chunks)
    panel.sums[0] = panel.squares[0] = 0
    for chunk in range(panel.config.chunks):
        panel.sums[0] += panel.parts[chunk][0]
        panel.squares[0] += panel.parts[chunk][1]
    return 0


cdef int find_squares(Panel* panel) except -1 nogil:
    cdef double length = panel.config.length, error
    cdef Py_ssize_t j
    for j in range(panel.width):
        panel.mean[j] = 0
    if not (panel.config.centred and length):
        sum_panel(panel, SQUARES)
        for j in range(panel.width):
            panel.sums[j] = 0
        return 0
    sum_panel(panel, SUMS)
    for j in range(panel.width):
        panel.mean[j] = panel.sums[j] / length
    sum_panel(panel, DEVIATIONS)
    for j in range(panel.width):
        error = panel.sums[j] / length
        panel.squares[j] -= panel.sums[j] * error
        panel.sums[j], panel.squares[j] = error, 0 if panel.squares[j] < 0 else panel.squares[j]
    return 0


cdef inline void choose_factors(Panel* panel) noexcept nogil:
    # Around a mean that is not tiny, deviations are 0 or not tiny either.
    cdef Py_ssize_t j
    for j in range(panel.width):
        if not panel.squares[j] < HIGH:
            panel.factor[j], panel.scaled = LOW, True
        elif panel.squares[j] < LOW and fabs(panel.mean[j]) < 1e-90:
            panel.factor[j], panel.scaled = HIGH, True


cdef inline void write_results(real* out, Panel* panel) noexcept nogil:
    cdef double divisor = panel.config.divisor
    cdef double* found = panel.squares
    cdef Py_ssize_t width = panel.width, j
    for j in range(width if divisor != 1 else 0):
        found[j] /= divisor
    for j in range(width if panel.config.root else 0):
        found[j] = sqrt(found[j])
    for j in range(width if panel.scaled else 0):
        found[j] = found[j] / panel.factor[j] / (1 if panel.config.root else panel.factor[j])
    for j in range(width):
        out[j] = <real>found[j]


cdef inline double slope_at(double x, double factor, double mean, double error, double weight) noexcept nogil:
    cdef double slope = (x * factor - mean - error) * weight
    return slope if weight != 0 else 0


cdef inline void write_slopes(const real* x, real* out, const Panel* panel, Py_ssize_t chunk) noexcept nogil:
    cdef Py_ssize_t length = panel.config.length, inner = panel.config.inner, chunks = panel.config.chunks, i, j
    cdef Py_ssize_t start = chunk_start(length, chunks, chunk) if panel.split else 0
    cdef Py_ssize_t end = chunk_start(length, chunks, chunk + 1) if panel.split else length
    cdef double factor, mean, error, weight
    if inner == 1:
        for j in range(panel.width):
            factor, mean, error, weight = panel.factor[j], panel.mean[j], panel.sums[j], panel.squares[j]
            for i in range(j * length + start, j * length + end):
                out[i] = <real>slope_at(x[i], factor, mean, error, weight)
        return
    for i in range(length):
        for j in range(panel.width):
            factor, mean, error, weight = panel.factor[j], panel.mean[j], panel.sums[j], panel.squares[j]
            out[i * inner + j] = <real>slope_at(x[i * inner + j], factor, mean, error, weight)


cdef cloned_void write_part(Panel* panel, Py_ssize_t chunk) noexcept nogil:
    if panel.config.single:
        write_slopes(<float*>panel.source, <float*>panel.target, panel, chunk)
    else:
        write_slopes(<double*>panel.source, <double*>panel.target, panel, chunk)


cdef int write_chunk(void* panel, Py_ssize_t chunk) noexcept nogil:
    write_part(<Panel*>panel, chunk)
    return 0


cdef int write_gradient(Panel* panel) except -1 nogil:
    cdef const Config* config = panel.config
    cdef Py_ssize_t j
    for j in range(panel.width):
        if not config.root:
            panel.squares[j] = 2 / (config.divisor * panel.factor[j])
        elif panel.squares[j]:  # the gradient of a root is 0 at 0, as it is at infinity
            panel.squares[j] = 1 / sqrt(panel.squares[j] * config.divisor)
    return parallel_for(write_chunk, panel, config.chunks) if panel.split else write_chunk(panel, 0)


cdef void locate(Panel* panel, char** data, Py_ssize_t number) noexcept nogil:
    cdef const Config* config = panel.config
    cdef Py_ssize_t size = sizeof(float) if config.single else sizeof(double), slab = number * config.width, column = 0
    panel.width = min(config.outer - slab, config.width)
    if config.inner > 1:
        slab = number // (config.panels // config.outer)
        column = number % (config.panels // config.outer) * config.width
        panel.width = min(config.inner - column, config.width)
    cdef Py_ssize_t start = slab * config.length * config.inner + column
    panel.source = data[0] + start * size
    panel.target = data[1] + (start if config.gradient else slab * config.inner + column) * size


cdef int compute_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Work* work = <Work*>context
    cdef const Config* config = work.config
    cdef Py_ssize_t chunks = min(config.chunks, config.panels), number, j
    cdef Panel panel
    panel.config, panel.split = config, config.outer * config.inner == 1 and config.chunks > 1
    for number in range(chunk_start(config.panels, chunks, chunk), chunk_start(config.panels, chunks, chunk + 1)):
        locate(&panel, work.data, number)
        panel.scaled = False
        for j in range(panel.width):
            panel.factor[j] = 1
        find_squares(&panel)
        if not config.single:
            choose_factors(&panel)
        if panel.scaled:
            find_squares(&panel)
        if config.gradient:
            write_gradient(&panel)
        elif config.single:
            write_results(<float*>panel.target, &panel)
        else:
            write_results(<double*>panel.target, &panel)
    return 0


cdef int compute(void* config, char** data) except -1 nogil:
    cdef Work work = Work(<Config*>config, data)
    if work.config.panels == 1:     # whose line may need the threads
        return compute_chunk(&work, 0)
    return parallel_for(compute_chunk, &work, min(work.config.chunks, work.config.panels))


cdef void cut_into_panels(Config* config) noexcept:
    if config.inner == 1:
        config.width = max(1, min(PANEL, CACHED // max(config.length, 1)))
        config.panels = (config.outer + config.width - 1) // config.width
    else:
        config.width = PANEL
        config.panels = config.outer * ((config.inner + PANEL - 1) // PANEL)


cdef inline bint is_reduced(uint64_t axes, int axis, int ndim) noexcept:
    return axes >> (ndim - 1 - axis) & 1


cdef bint find_slabs(Config* config, Value x, uint64_t axes, const int* order) noexcept:
    # Whether `x` is packed in this order of its axes, with the reduced ones together.
    cdef Py_ssize_t stride = 1, length
    cdef int i
    config.outer = config.length = config.inner = 1
    for i in range(x.ndim - 1, -1, -1):
        length = x.dims[order[i]]
        if length == 1:
            continue
        if x.size and x.strides[order[i]] != stride:
            return False
        stride *= length
        if is_reduced(axes, order[i], x.ndim):
            if config.outer != 1:
                return False
            config.length *= length
        elif config.length == 1:
            config.inner *= length
        else:
            config.outer *= length
    return True


cdef Value in_slabs(Config* config, Value x, uint64_t axes, int* order):
    # `x` or a copy of it, as `config` and `order` then describe it. A complex number is two elements of one line.
    cdef Value copy
    cdef int filled = 0, reduced, i
    stride_order(x, order)
    if not find_slabs(config, x, axes, order) or (is_complex(x.type) and config.length != 1 != config.inner):
        for reduced in range(2):
            for i in range(x.ndim):
                if is_reduced(axes, i, x.ndim) == reduced:
                    order[filled] = i
                    filled += 1
        copy = abstract(x.dims, x.ndim, x.type)
        allocate_ordered(copy, order)
        copy_into(copy, x)
        x = copy
        find_slabs(config, x, axes, order)
    if is_complex(x.type):
        config.outer, config.length, config.inner = config.outer * config.inner, 2 * config.length, 1
    return x


cdef void drop_reduced(int* order, uint64_t axes, int ndim) noexcept:
    # Turns an order of the operand's axes into that of the result's.
    cdef int places[MAX_DIMS]
    cdef int count = 0, i
    for i in range(ndim):
        places[i] = count
        count += not is_reduced(axes, i, ndim)
    count = 0
    for i in range(ndim):
        if not is_reduced(axes, order[i], ndim):
            order[count] = places[order[i]]
            count += 1


def is_moderate(Value value not None, bint or_zero):
    """Whether these real numbers are at hand, and so near 1 that no quotient of two leaves a float's range."""
    cdef double number
    cdef Py_ssize_t i
    if not in_host_memory(value) or value.type not in (FLOAT32, FLOAT64):
        return False
    if value.size * itemsize(value.type) != value.storage.nbytes:
        return False
    for i in range(value.size):
        number = (<float*>value.storage.data)[i] if value.type == FLOAT32 else (<double*>value.storage.data)[i]
        if not (1e-12 < fabs(number) < 1e12 or (or_zero and number == 0)):
            return False
    return True


cdef class Squares(Primitive):
    """The sum of squared magnitudes over a divisor, or its ``root``, or the ``gradient`` of either.

    Its parameters are ``(axes mask, keepdims, centred, divisor)``. A subclass defines ``decompose``, which stands in
    for the kernel on a device, with a second operand, for halves and for complex numbers that are centred.
    """

    has_kernel = True

    cdef readonly bint root, gradient

    def __init__(self, str name not None, *, bint root, bint gradient=False):
        Primitive.__init__(self, name)
        self.root, self.gradient = root, gradient

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 2)
        cdef Value x = <Value>operands[0]
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef uint64_t axes = params[0]
        cdef bint keepdims = params[1]
        cdef int ndim = 0, i
        if not is_inexact(x.type) or (x.ndim < 64 and axes >> x.ndim):
            raise TypeError(f"{self.name} cannot reduce the axes {axes:b} of {x!r}")
        if count == 2:
            x = self.spec_with_mask(x, <Value>operands[1])
        if self.gradient:
            return abstract(x.dims, x.ndim, x.type, x.device)
        for i in range(x.ndim):
            if keepdims or not is_reduced(axes, i, x.ndim):
                dims[ndim] = 1 if is_reduced(axes, i, x.ndim) else x.dims[i]
                ndim += 1
        return abstract(
            dims, ndim, FLOAT32 if x.type == COMPLEX64 else FLOAT64 if x.type == COMPLEX128 else x.type, x.device
        )

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[2]
        cdef int order[MAX_DIMS]
        cdef Config config
        cdef Value result = self.deduce(operands, count, params), x = <Value>operands[0]
        cdef uint64_t axes = params[0]
        config.centred, config.divisor = params[2], params[3]
        if count == 2 or x.device or is_half(x.type) or (config.centred and is_complex(x.type)):
            return self.decompose(as_list(operands, count), params)
        x = in_slabs(&config, x, axes, order)
        if result.ndim != x.ndim:
            drop_reduced(order, axes, x.ndim)
        allocate_ordered(result, order)
        if result.size == 0:
            return result
        config.chunks, config.single = chunks_for(x.size), x.type in (FLOAT32, COMPLEX64)
        config.root, config.gradient = self.root, self.gradient
        cut_into_panels(&config)
        places[0], places[1] = <PyObject*>x, <PyObject*>result
        launch(compute, &config, sizeof(config), places, 2, x.size)
        return result
