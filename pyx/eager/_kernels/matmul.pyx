"""Matrix products, through the inner loop of ``np.matmul``: a second BLAS in the process would fight it."""

cimport cython
from cpython.object cimport PyObject

from eager._core.device cimport backend
from eager._core.dispatch cimport DATA, NOTHING, RESULT, SHAPE, Primitive, Pull, apply2, expect
from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, FLOAT64, MAX_DIMS, TYPE_COUNT, is_half, itemsize, merge_dims, promote
from eager._core.loops cimport InnerLoop, Loop, cloned_void, real, ufunc_loop
from eager._core.memory cimport copy_into, packed_copy, reusable
from eager._core.ownership cimport is_only_owner
from eager._core.path cimport Path, whole
from eager._core.shortcuts cimport is_plain_value
from eager._core.value cimport abstract, alias, allocate, device_of, is_contiguous, step_along
from eager._kernels.assign cimport led_by, own_axes_first, reshape, view, zero
from eager._kernels.pointwise cimport conjugate
from eager._kernels.thin cimport THIN, thin_product

import numpy as np

# The parameter says which operands are vectors, and whether the right one's gradient should lie transposed.
cdef enum:
    LEFT_VECTOR = 1
    RIGHT_VECTOR = 2
    RIGHT_TRANSPOSED = 4

cdef enum:
    SMALL_PRODUCT = 64      # multiplications that take less time than a call of BLAS
    MANY = 8                # matrices in a batch
    LARGE = 1 << 16         # elements of a matrix that is worth keeping in halves
    PANEL = 1 << 19         # and how many of them are widened at a time

cdef struct Product:
    Loop function
    void* data
    Py_ssize_t lengths[4]       # the last batch axis, rows, the contraction, columns
    Py_ssize_t steps[9]         # as the gufunc has them
    int outer                   # the other batch axes
    Py_ssize_t batches[MAX_DIMS][4]     # an axis: its length and three byte strides

cdef list product_loops = [None] * TYPE_COUNT


cdef void multiply_batches(Product* product, int axis, char* left, char* right, char* out) noexcept nogil:
    cdef char* args[3]
    cdef Py_ssize_t* batch = product.batches[axis]
    cdef Py_ssize_t i
    if axis == product.outer:
        args[0], args[1], args[2] = left, right, out
        product.function(args, product.lengths, product.steps, product.data)
        return
    for i in range(batch[0]):
        multiply_batches(product, axis + 1, left + i * batch[1], right + i * batch[2], out + i * batch[3])


cdef int multiply(void* config, char** data) except -1 nogil:
    multiply_batches(<Product*>config, 0, data[0], data[1], data[2])
    return 0


cdef Value with_unit_axis(Value value, int position):
    cdef Value result = alias(value, value.ndim + 1, 0)
    cdef int i
    result.size = value.size
    for i in range(result.ndim):
        result.dims[i] = 1 if i == position else value.dims[i - (i > position)]
        result.strides[i] = 0 if i == position else value.strides[i - (i > position)]
    return result


cdef bint suits_blas(Value matrix) noexcept:
    cdef Py_ssize_t rows = matrix.dims[matrix.ndim - 2], cols = matrix.dims[matrix.ndim - 1]
    cdef Py_ssize_t down = matrix.strides[matrix.ndim - 2], across = matrix.strides[matrix.ndim - 1]
    if rows == 1 or cols == 1:
        return rows * cols == 1 or (across if rows == 1 else down) > 0
    return (across == 1 and down >= cols) or (down == 1 and across >= rows)


cdef void matrix_steps(Value matrix, Py_ssize_t* steps) noexcept:
    # NumPy decides from the strides whether BLAS can run, also from those of unit axes.
    cdef Py_ssize_t rows = matrix.dims[matrix.ndim - 2], cols = matrix.dims[matrix.ndim - 1]
    steps[0] = step_along(matrix, -2)
    steps[1] = step_along(matrix, -1) if cols > 1 else itemsize(matrix.type)
    if rows == 1:
        steps[0] = steps[1] * cols


cdef Value rows_merged(Value matrices):
    # The batch as one tall matrix, or None if its memory does not allow that.
    cdef Py_ssize_t[2] dims = [matrices.size // matrices.dims[matrices.ndim - 1], matrices.dims[matrices.ndim - 1]]
    cdef Py_ssize_t down = 0, span = 1
    cdef int i
    for i in range(matrices.ndim - 2, -1, -1):
        if matrices.dims[i] > 1:
            if span == 1:
                down = matrices.strides[i]
            elif matrices.strides[i] != down * span:
                return None
            span *= matrices.dims[i]
    cdef Value tall = alias(matrices, 2, 0)
    tall.size = matrices.size
    tall.dims[0], tall.dims[1] = dims[0], dims[1]
    tall.strides[0], tall.strides[1] = down, matrices.strides[matrices.ndim - 1]
    return tall


cdef Value flipped(Value matrices):
    return swap_last(matrices).locate(matrices)


cdef Path swap_last(Value matrices):
    cdef int[2] order = [1, 0]
    return whole(matrices.dims + matrices.ndim - 2, 2).permuted(order)


cdef inline bint is_single(Value matrices) noexcept:
    return matrices.size == matrices.dims[matrices.ndim - 2] * matrices.dims[matrices.ndim - 1]


cdef inline void outer_rows(real* out, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps) noexcept nogil:
    cdef Py_ssize_t cols = lengths[3], batch, row, col
    cdef real* right
    cdef real left
    for batch in range(lengths[0]):
        right, out = <real*>(args[1] + batch * steps[1]), <real*>(args[2] + batch * steps[2])
        for row in range(lengths[1]):
            left = (<real*>(args[0] + batch * steps[0] + row * steps[3]))[0]
            if steps[8] == steps[6]:
                for col in range(cols):
                    out[col] = left * right[col]
            else:
                for col in range(cols):
                    out[col] = left * (<real*>(<char*>right + col * steps[6]))[0]
            out += cols


cdef cloned_void outer_product(
    char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* size
) noexcept nogil:
    # A contraction of length 1, which BLAS is several times slower at and `vmap(grad(...))` is made of.
    if <size_t>size == 4:
        outer_rows(<float*>args[2], args, lengths, steps)
    else:
        outer_rows(<double*>args[2], args, lengths, steps)


cdef inline void small_rows(real* out, char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps) noexcept nogil:
    # Each element is summed for a band of the batch at once, which is the only long axis there is.
    cdef real totals[64]
    cdef Py_ssize_t done = 0, band, row, col, k, i
    cdef char* left
    cdef char* right
    while done < lengths[0]:
        band = min(lengths[0] - done, 64)
        for row in range(lengths[1]):
            for col in range(lengths[3]):
                for i in range(band):
                    totals[i] = 0
                for k in range(lengths[2]):
                    left = args[0] + done * steps[0] + row * steps[3] + k * steps[4]
                    right = args[1] + done * steps[1] + k * steps[5] + col * steps[6]
                    for i in range(band):
                        totals[i] += (<real*>(left + i * steps[0]))[0] * (<real*>(right + i * steps[1]))[0]
                out = <real*>(args[2] + done * steps[2] + row * steps[7] + col * steps[8])
                for i in range(band):
                    (<real*>(<char*>out + i * steps[2]))[0] = totals[i]
        done += band


cdef cloned_void small_products(
    char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* size
) noexcept nogil:
    if <size_t>size == 4:
        small_rows(<float*>args[2], args, lengths, steps)
    else:
        small_rows(<double*>args[2], args, lengths, steps)


cdef void lengthen_batch(Product* product) noexcept:
    # The loop runs over one batch axis itself, which should be a long one.
    cdef Py_ssize_t* batch
    cdef int axis, i
    for axis in range(product.outer - 1, -1, -1):
        batch = product.batches[axis]
        if product.lengths[0] < min(batch[0], MANY):
            product.lengths[0], batch[0] = batch[0], product.lengths[0]
            for i in range(3):
                product.steps[i], batch[i + 1] = batch[i + 1], product.steps[i]


cdef inline bint dwarfs(Value matrix, Py_ssize_t cols) noexcept:
    # Whether it is much larger than a right factor with so many columns and their product together.
    return matrix.size // (matrix.dims[matrix.ndim - 2] + matrix.dims[matrix.ndim - 1]) >= 8 * cols


cdef int product_into(Value left, Value right, Value out) except -1:
    # All three are stacks of matrices of one type, and `out` is in C order and not empty.
    cdef PyObject* places[3]
    cdef Product product
    cdef InnerLoop loop
    cdef Value tall
    cdef Py_ssize_t depth = left.dims[left.ndim - 1]
    cdef int axis, i
    if depth == 0:
        return copy_into(out, zero(out.type))
    if not is_single(right) and is_single(left) and out.dims[out.ndim - 1] == 1:
        # One matrix times many columns is those columns, as rows, times its transpose.
        left, right, out = flipped(right), flipped(left), flipped(out)
    elif not is_single(right) and is_single(left) and dwarfs(left, out.dims[out.ndim - 1]):
        # So it is for a few columns each, which saves reading the matrix for each product but costs two copies.
        tall = flipped(out)
        tall = abstract(tall.dims, tall.ndim, out.type, out.device)
        allocate(tall)
        product_into(flipped(right), flipped(left), tall)
        return copy_into(out, flipped(tall))
    # BLAS is slower at one tall product with so few columns than at its parts.
    cdef bint narrow = 1 < out.dims[out.ndim - 1] <= 4 and out.dims[out.ndim - 2] >= MANY and not out.device
    if is_single(right) and not is_single(left) and not narrow:
        tall = rows_merged(left)
        left = tall if tall is not None else rows_merged(packed_copy(left, left.type))
        out = rows_merged(out)
    if out.device:
        backend(out.device).matmul(left, right, out)
        return 0
    cdef Py_ssize_t area = out.dims[out.ndim - 2] * out.dims[out.ndim - 1]
    cdef bint is_real = out.type in (FLOAT32, FLOAT64)
    cdef bint small = is_real and area <= SMALL_PRODUCT // depth and out.size >= MANY * area
    if not small and not suits_blas(left):
        left = packed_copy(left, left.type)
    if not small and not suits_blas(right):
        right = packed_copy(right, right.type)
    if product_loops[out.type] is None:
        product_loops[out.type] = ufunc_loop(np.matmul, (out.dtype,) * 3)
    loop = <InnerLoop>product_loops[out.type]
    if loop.raises:
        raise RuntimeError(f"NumPy {np.__version__} does not expose the inner loop of matmul")
    places[0], places[1], places[2] = <PyObject*>left, <PyObject*>right, <PyObject*>out
    product.function = loop.function
    product.data = loop.data
    if small or (is_real and depth == 1):
        product.function = <Loop>outer_product if depth == 1 else <Loop>small_products
        product.data = <void*>itemsize(out.type)
    product.lengths[0] = out.dims[out.ndim - 3] if out.ndim > 2 else 1
    product.lengths[1] = out.dims[out.ndim - 2]
    product.lengths[2] = depth
    product.lengths[3] = out.dims[out.ndim - 1]
    product.outer = max(out.ndim - 3, 0)
    for i in range(3):
        product.steps[i] = step_along(<Value>places[i], -3)
        matrix_steps(<Value>places[i], product.steps + 3 + 2 * i)
        for axis in range(product.outer):
            product.batches[axis][0] = out.dims[axis]
            product.batches[axis][i + 1] = step_along(<Value>places[i], axis - out.ndim)
    lengthen_batch(&product)
    return launch(
        multiply, &product, <char*>product.batches[product.outer] - <char*>&product, places, 3,
        min(out.size, 1 << 30) * (min(depth, 1 << 30) // 8 + 1),
    )


cdef Value columns_of(Value matrix, Py_ssize_t start, Py_ssize_t count):
    cdef Value part = alias(matrix, 2, start * matrix.strides[1])
    part.dims[0], part.dims[1], part.size = matrix.dims[0], count, matrix.dims[0] * count
    part.strides[0], part.strides[1] = matrix.strides[0], matrix.strides[1]
    return part


cdef Value widened(Value matrices, int type):
    return matrices if matrices.type == type else packed_copy(matrices, type)


cdef bint is_large(Value matrix, Value other) noexcept:
    return matrix.size >= max(LARGE, other.size) and is_single(matrix) and not (matrix.device or other.device)


cdef int multiply_by_halves(Value rows, Value matrix, Value out) except -1:
    # The large matrix is never widened as a whole. `out` is float32 in C order, with a row for each of `rows`.
    cdef Py_ssize_t width = out.dims[1], step = max(PANEL // matrix.dims[0], 64), start = 0
    cdef Value panel, part
    rows = rows_merged(packed_copy(rows, FLOAT32))
    if rows.dims[0] <= THIN and (matrix.strides[0] == 1 or matrix.strides[1] == 1):
        return thin_product(out, rows, matrix)
    while start < width:
        panel = columns_of(matrix, start, min(step, width - start))
        panel = flipped(packed_copy(flipped(panel), FLOAT32)) if panel.strides[0] == 1 else packed_copy(panel, FLOAT32)
        part = columns_of(out, start, panel.dims[1])
        part = abstract(part.dims, 2, FLOAT32)
        allocate(part)
        product_into(rows, panel, part)
        copy_into(columns_of(out, start, panel.dims[1]), part)
        start += step
    return 0


cdef int mixed_product_into(Value left, Value right, Value out) except -1:
    # As `product_into`, of operands that may be narrower than `out`.
    cdef Value tall
    if out.type == FLOAT32 and is_half(right.type) and is_large(right, left):
        return multiply_by_halves(left, rows_merged(right), rows_merged(out))
    if out.type == FLOAT32 and is_half(left.type) and is_large(left, right):
        tall = flipped(out)
        tall = abstract(tall.dims, tall.ndim, FLOAT32)
        allocate(tall)
        mixed_product_into(flipped(right), flipped(left), tall)
        return copy_into(out, flipped(tall))
    return product_into(widened(left, out.type), widened(right, out.type), out)


cdef Value expanded(Value value, int position):
    # With a new unit axis that is last if `position` is 1, and the one before if it is 2.
    cdef Path path = whole(value.dims + value.ndim - (position - 1), position - 1)
    cdef Path wider = path.derive(position)
    wider.new_axis(0, 1)
    if position == 2:
        wider.copy_axis(1, path, 0)
    wider.finish()
    return view(value, wider)


cdef Value transposed(Value matrices):
    return view(matrices, swap_last(matrices))


cdef Value adjoint(Value matrices):
    return conjugate(transposed(matrices))


cdef Value stacked(Value matrices, int lead, const int* order, int kept):
    # With the matrices along all but the first `kept` of the reordered leading axes set beneath one another.
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int i
    matrices = led_by(matrices, lead + 2, order, lead)
    for i in range(kept):
        dims[i] = matrices.dims[i]
    dims[kept], dims[kept + 1] = 1, matrices.dims[lead + 1]
    for i in range(kept, lead + 1):
        dims[kept] *= matrices.dims[i]
    return reshape(matrices, dims, kept + 2)


cdef inline bint was_broadcast(Value operand, int own, Value result, int lead) noexcept:
    cdef int i
    for i in range(lead):
        if result.dims[i] != (1 if i < lead - own else operand.dims[i - lead + own]):
            return True
    return False


cdef Value contracted(Value first, Value second, Value operand, int own, Value result, int lead, bint lie_in_rows):
    # `first.mT @ second`, summed over the leading axes of `result` along which `operand` was broadcast, as a weight is
    # under vmap. They join the contraction, so that no product is stored for each example. Stacking may have to copy
    # the two, so where the products are no larger than they are, this gives None.
    cdef int order[MAX_DIMS]
    cdef int kept = own_axes_first(operand, own, result, lead, order)
    cdef Py_ssize_t depth = first.dims[first.ndim - 2]
    cdef Py_ssize_t rows = first.dims[first.ndim - 1], cols = second.dims[second.ndim - 1]
    if depth > 1 and rows * cols <= depth * (rows + cols) and not (lie_in_rows and own == 0):
        return None
    first, second = stacked(first, lead, order, kept), stacked(second, lead, order, kept)
    return apply2(MATMUL, transposed(first), second, 0, False)


cdef Value shared_cotangent(int index, Value left, Value right, Value grad, int flags):
    # The cotangent of an operand that was broadcast, or None if it is better found for each example.
    cdef bint row = flags & LEFT_VECTOR != 0, column = flags & RIGHT_VECTOR != 0
    cdef Value operand = right if index else left, found
    cdef int own = operand.ndim - 2 + (column if index else row), lead = grad.ndim - 2 + row + column
    if not was_broadcast(operand, own, grad, lead):
        return None
    grad = expanded(grad, 1) if column else grad
    grad = expanded(grad, 2) if row else grad
    if index == 0:
        right = adjoint(expanded(right, 1) if column else right)
        found = contracted(transposed(grad), right, operand, own, grad, lead, False)
    elif flags & RIGHT_TRANSPOSED:
        found = contracted(grad, conjugate(expanded(left, 2) if row else left), operand, own, grad, lead, True)
        found = None if found is None else transposed(found)
    else:
        found = contracted(conjugate(expanded(left, 2) if row else left), grad, operand, own, grad, lead, not column)
    return None if found is None else reshape(found, operand.dims, operand.ndim)


@cython.final
cdef class Matmul(Primitive):
    multilinear = True

    def axes(self, operands, int vectors):
        rows = "" if vectors & LEFT_VECTOR else "m"
        cols = "" if vectors & RIGHT_VECTOR else "n"
        return (rows + "k", "k" + cols), rows + cols

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[MAX_DIMS + 2]
        expect(self, count, 2, 2)
        cdef Value left = <Value>operands[0], right = <Value>operands[1]
        cdef int vectors = params, i
        cdef int left_lead = left.ndim - (1 if vectors & LEFT_VECTOR else 2)
        cdef int right_lead = right.ndim - (1 if vectors & RIGHT_VECTOR else 2)
        cdef int ndim = max(left_lead, right_lead)
        if left_lead < 0 or right_lead < 0:
            raise ValueError(f"matmul: shapes {left.shape} and {right.shape} need an axis each; use * for numbers")
        if left.dims[left.ndim - 1] != right.dims[right_lead]:
            raise ValueError(
                f"matmul: shapes {left.shape} and {right.shape} do not align: "
                f"{left.dims[left.ndim - 1]} is not {right.dims[right_lead]}"
            )
        for i in range(ndim):
            dims[i] = 1
        if not (merge_dims(dims, ndim, left.dims, left_lead) and merge_dims(dims, ndim, right.dims, right_lead)):
            raise ValueError(f"matmul: cannot broadcast the batch axes of {left.shape} and {right.shape}")
        if not vectors & LEFT_VECTOR:
            dims[ndim] = left.dims[left_lead]
            ndim += 1
        if not vectors & RIGHT_VECTOR:
            dims[ndim] = right.dims[right_lead + 1]
            ndim += 1
        return abstract(dims, ndim, promote(left.type, right.type), device_of(operands, 2))

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params)
        cdef Value left = <Value>operands[0], right = <Value>operands[1], wide = result, out
        cdef int vectors = params
        allocate(result)
        if result.size == 0:
            return result
        if is_half(result.type):
            # NumPy's own float16 loop also sums in float32, but without BLAS.
            wide = abstract(result.dims, result.ndim, FLOAT32, result.device)
            allocate(wide)
        out = wide
        if vectors & RIGHT_VECTOR:
            right = with_unit_axis(right, right.ndim)
            out = with_unit_axis(out, out.ndim)
        if vectors & LEFT_VECTOR:
            left = with_unit_axis(left, left.ndim - 1)
            out = with_unit_axis(out, out.ndim - 1)
        mixed_product_into(left, right, out)
        if wide is not result:
            copy_into(result, wide)
        return result

    cdef int saves(self, int slot, unsigned long long active) except -1:
        return NOTHING if slot == RESULT else DATA if active >> (1 - slot) & 1 else SHAPE

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Value left = <Value>step.operands[0], right = <Value>step.operands[1], grad = <Value>cotangent
        cdef int flags = step.params, vectors = flags & ~RIGHT_TRANSPOSED
        cdef Value found
        if step.wants(0):
            found = shared_cotangent(0, left, right, grad, flags)
            if found is not None:
                step.give(0, found)
            elif vectors == 0:
                step.give(0, apply2(self, grad, adjoint(right), 0, False))
            elif vectors == LEFT_VECTOR:
                step.give(0, apply2(self, conjugate(right), grad, RIGHT_VECTOR, False))
            elif vectors == RIGHT_VECTOR:
                give_outer(step, 0, grad, conjugate(right))
            else:
                step.give(0, scaled(grad, conjugate(right)))
        if step.wants(1):
            found = shared_cotangent(1, left, right, grad, flags)
            if found is not None:
                step.give(1, found)
            elif flags == RIGHT_TRANSPOSED:
                step.give(1, transposed(apply2(self, transposed(grad), conjugate(left), 0, False)))
            elif vectors == 0:
                step.give(1, apply2(self, adjoint(left), grad, 0, False))
            elif vectors == RIGHT_VECTOR:
                step.give(1, apply2(self, grad, conjugate(left), LEFT_VECTOR, False))
            elif vectors == LEFT_VECTOR:
                give_outer(step, 1, conjugate(left), grad)
            else:
                step.give(1, scaled(grad, conjugate(left)))
        return 0


cdef Value outer(Value column, Value row):
    return apply2(MATMUL, expanded(column, 1), expanded(row, 2), 0, False)


cdef inline void add_rows(real* total, char** data, const Py_ssize_t* shape) noexcept nogil:
    # The products pass through memory, so that no compiler fuses them with the sums.
    cdef real products[256]
    cdef real* row
    cdef Py_ssize_t i, j, left, count
    for i in range(shape[0]):
        row, left = <real*>data[2], shape[1]
        while left:
            count = min(left, 256)
            for j in range(count):
                products[j] = (<real*>data[1])[i] * row[j]
            for j in range(count):
                total[j] += products[j]
            total, row, left = total + count, row + count, left - count


cdef cloned_void add_outer_rows(char** data, const Py_ssize_t* sizes) noexcept nogil:
    if sizes[2] == 4:
        add_rows(<float*>data[0], data, sizes)
    else:
        add_rows(<double*>data[0], data, sizes)


cdef int add_outer(void* config, char** data) except -1 nogil:
    add_outer_rows(data, <Py_ssize_t*>config)
    return 0


cdef int give_outer(Pull step, int index, Value column, Value row) except -1:
    # A shortcut adds it to the cotangent so far, so that a second matrix is neither written nor read.
    cdef PyObject* places[3]
    cdef bint suits = column.ndim == row.ndim == 1 and column.type == row.type and row.type in (FLOAT32, FLOAT64)
    if not (suits and step.has(index) and is_plain_value(column) and is_plain_value(row)):
        return step.give(index, outer(column, row))
    cdef Value total = step.take(index)
    cdef Py_ssize_t[3] sizes = [column.size, row.size, itemsize(row.type)]
    suits = total.ndim == 2 and total.type == row.type and is_plain_value(total) and is_contiguous(total)
    if not (suits and is_only_owner(<PyObject*>total, 1) and not total.storage.sharers and reusable(total)):
        step.give(index, total)
        total = None
        return step.give(index, outer(column, row))
    column, row = packed_copy(column, row.type), packed_copy(row, row.type)
    places[0], places[1], places[2] = <PyObject*>total, <PyObject*>column, <PyObject*>row
    launch(add_outer, sizes, sizeof(sizes), places, 3, total.size)
    return step.give(index, total)


cdef Value scaled(Value number, Value vector):
    return apply2(MATMUL, expanded(number, 1), expanded(vector, 2), LEFT_VECTOR, False)


cdef Value matmul(Value left, Value right):
    cdef int vectors = (LEFT_VECTOR if left.ndim == 1 else 0) | (RIGHT_VECTOR if right.ndim == 1 else 0)
    return apply2(MATMUL, left, right, vectors, False)


cdef Value times_transpose(Value left, Value matrix):
    # The matrix's gradient then lies as the matrix does, which lets an update stream through both.
    return apply2(MATMUL, left, transposed(matrix), RIGHT_TRANSPOSED | LEFT_VECTOR * (left.ndim == 1), False)


cdef Primitive MATMUL = Matmul("matmul")
MATMUL.reversible = True


def inner_products(Value left not None, Value right not None):
    """The sums of products along the last axis. The other axes broadcast."""
    return apply2(MATMUL, left, right, LEFT_VECTOR | RIGHT_VECTOR, False)


def outer_products(Value column not None, Value row not None):
    """For the vectors along the last axis, the matrices of all products of their elements."""
    if column.ndim == 0 or row.ndim == 0:
        raise ValueError("an outer product takes vectors")
    return outer(column, row)


def product_for(Value operand not None, Value first not None, Value second not None):
    """``first @ second`` as the cotangent of ``operand``, a stack of matrices that may have been broadcast.

    The two have the leading axes of the operation's result.
    """
    cdef int lead = first.ndim - 2, own = operand.ndim - 2
    cdef Value found = None
    if not 0 <= own <= lead or second.ndim != first.ndim:
        raise ValueError("a cotangent's factors are stacks of matrices with every leading axis")
    if was_broadcast(operand, own, first, lead):
        found = contracted(transposed(first), second, operand, own, first, lead, False)
    return matmul(first, second) if found is None else reshape(found, operand.dims, operand.ndim)
