"""Inner loops: NumPy's own, taken from its ufuncs, and our casts and copies."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy

from eager._core.layout cimport (
    DTYPES, FLOAT16, FLOAT32, TYPE_COUNT, is_complex, is_integer, itemsize, type_numbered, type_of,
)

import numpy as np

cnp.import_array()


cdef extern from "half.h" nogil:
    Py_ssize_t eager_widen(const uint16_t*, float*, Py_ssize_t)
    Py_ssize_t eager_narrow(const float*, uint16_t*, Py_ssize_t)

ctypedef void (*Convert)(const void*, void*, Py_ssize_t) noexcept nogil

cdef extern from "casts.h" nogil:
    Convert eager_casts[TYPE_COUNT][TYPE_COUNT]

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nargs
        int ntypes
        void** functions
        void** data
        const char* types
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, const Py_ssize_t*, const Py_ssize_t*,
                                void*, int, void*)

cdef extern from * nogil:
    """
    /* Four rows of four elements, read along one axis and written along the other. */
    #define EAGER_TRANSPOSER(name, element) \\
        static inline void name(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step) { \\
            typedef element four __attribute__((vector_size(4 * sizeof(element)))); \\
            four in[4]; \\
            for (int i = 0; i < 4; i++) memcpy(in + i, from + i * from_step, sizeof(four)); \\
            const four low[] = {{in[0][0], in[1][0], in[0][2], in[1][2]}, {in[0][1], in[1][1], in[0][3], in[1][3]}}; \\
            const four high[] = {{in[2][0], in[3][0], in[2][2], in[3][2]}, {in[2][1], in[3][1], in[2][3], in[3][3]}}; \\
            for (int i = 0; i < 2; i++) { \\
                const four first = {low[i][0], low[i][1], high[i][0], high[i][1]}; \\
                const four second = {low[i][2], low[i][3], high[i][2], high[i][3]}; \\
                memcpy(to + i * to_step, &first, sizeof(four)); \\
                memcpy(to + (i + 2) * to_step, &second, sizeof(four)); \\
            } \\
        }
    EAGER_TRANSPOSER(eager_transpose_4, uint32_t)
    EAGER_TRANSPOSER(eager_transpose_8, uint64_t)

    /* Eight rows of eight bytes, by exchanging ever smaller squares. It takes a little-endian processor. */
    static inline void eager_transpose_1(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step) {
        const uint64_t masks[] = {0x00FF00FF00FF00FFULL, 0x0000FFFF0000FFFFULL, 0x00000000FFFFFFFFULL};
        uint64_t rows[8];
        for (int i = 0; i < 8; i++) memcpy(rows + i, from + i * from_step, 8);
        for (int level = 0; level < 3; level++)
            for (int i = 0, gap = 1 << level; i < 8; i++)
                if (!(i & gap)) {
                    const uint64_t swapped = (rows[i] >> 8 * gap ^ rows[i + gap]) & masks[level];
                    rows[i] ^= swapped << 8 * gap;
                    rows[i + gap] ^= swapped;
                }
        for (int i = 0; i < 8; i++) memcpy(to + i * to_step, rows + i, 8);
    }
    """
    void eager_transpose_1(char*, Py_ssize_t, const char*, Py_ssize_t)
    void eager_transpose_4(char*, Py_ssize_t, const char*, Py_ssize_t)
    void eager_transpose_8(char*, Py_ssize_t, const char*, Py_ssize_t)

cdef struct Conversion:
    Convert convert
    Py_ssize_t source_size, target_size

cdef enum:
    STAGE = 128

cdef Conversion conversions[TYPE_COUNT][TYPE_COUNT]
cdef list casts = [None] * (TYPE_COUNT * TYPE_COUNT)

# These run at memory speed. Everything else is worth threads at a smaller size.
cdef frozenset CHEAP = frozenset("""
    absolute add bitwise_and bitwise_or bitwise_xor ceil conjugate divide equal floor greater greater_equal
    invert isfinite isinf isnan less less_equal logical_and logical_not logical_or logical_xor maximum
    minimum multiply negative not_equal positive reciprocal rint signbit square subtract trunc
""".split())


@cython.final
cdef class InnerLoop:
    """A typed loop over strided elements."""

    def __init__(self):
        raise TypeError("inner loops come from ufunc_loop")

    @property
    def dtypes(self):
        return tuple([DTYPES[self.types[i]] for i in range(self.arity + 1)])

    @property
    def meaning(self):
        """Its name and its C expression, or None for a cast."""
        return self.source

    @property
    def addresses(self):
        """Those of its function and of its data, which last as long as it does."""
        return <size_t>self.function, <size_t>self.data


cdef InnerLoop new_loop(Loop function, tuple types, int cost):
    cdef InnerLoop loop = InnerLoop.__new__(InnerLoop)
    if not 2 <= len(types) <= 4:
        raise ValueError("an inner loop has one to three inputs and one output")
    loop.function = function
    loop.arity = len(types) - 1
    loop.cost = cost
    for i, type in enumerate(types):
        loop.types[i] = type
    return loop


cdef int call_on_arrays(char** args, const Py_ssize_t* count, const Py_ssize_t* steps, tuple call) except -1:
    arrays = []
    ufunc, dtypes = call
    for i, dtype in enumerate(dtypes):
        Py_INCREF(dtype)
        arrays.append(PyArray_NewFromDescr(
            <PyTypeObject*>cnp.ndarray, dtype, 1, count, steps + <int>i, args[i], cnp.NPY_ARRAY_WRITEABLE, NULL
        ))
    with np.errstate(all="ignore"):
        ufunc(*arrays)
    return 0


ctypedef int (*Unchecked)(char**, const Py_ssize_t*, const Py_ssize_t*, tuple) noexcept


cdef void call_ufunc(char** args, const Py_ssize_t* count, const Py_ssize_t* steps, void* call) noexcept with gil:
    # An error stays set for the launching thread to find, as with NumPy's integer power.
    if PyErr_Occurred() == NULL:
        (<Unchecked><void*>call_on_arrays)(args, count, steps, <tuple>call)


cpdef InnerLoop ufunc_loop(object ufunc, tuple dtypes):
    """The loop of ``ufunc`` for exactly these dtypes. If it exposes none or is not NumPy's, a loop that calls it.

    Another library's loop may set a Python error, or read floating-point flags that only the ufunc's call clears.
    """
    cdef tuple types = tuple([type_of(dtype) for dtype in dtypes])
    cdef InnerLoop loop = new_loop(NULL, types, 1 if ufunc.__name__ in CHEAP else 6)
    cdef PyUFuncObject* table = <PyUFuncObject*>ufunc
    cdef int row, i
    if loop.types[0] == FLOAT16 or is_complex(loop.types[0]):
        loop.cost *= 4
    cdef bint is_numpys = isinstance(ufunc, np.ufunc) and vars(np).get(ufunc.__name__) is ufunc
    if is_numpys and table.functions != NULL and table.nargs == len(types):
        for row in range(table.ntypes):
            if types == tuple([type_numbered(table.types[row * table.nargs + i]) for i in range(table.nargs)]):
                loop.function = <Loop>table.functions[row]
                loop.data = table.data[row] if table.data != NULL else NULL
                break
    if loop.function == NULL:
        loop.keep = (ufunc, tuple([DTYPES[type] for type in types]))
        loop.function = <Loop>call_ufunc
        loop.data = <void*>loop.keep
        loop.raises = True
    else:
        loop.keep = ufunc
        loop.raises = ufunc is np.power and is_integer(loop.types[1])
    return loop


cdef inline void copy_strided(
    word* target, Py_ssize_t target_step, const char* source, Py_ssize_t source_step, Py_ssize_t count
) noexcept nogil:
    # Four at a time, which the compiler would not do by itself.
    cdef Py_ssize_t done = 0, i
    while done + 4 <= count:
        for i in range(4):
            (<word*>(<char*>target + (done + i) * target_step))[0] = (<word*>(source + (done + i) * source_step))[0]
        done += 4
    for i in range(done, count):
        (<word*>(<char*>target + i * target_step))[0] = (<word*>(source + i * source_step))[0]


cdef inline void copy_words(
    word* target, Py_ssize_t target_row, Py_ssize_t target_col,
    const char* source, Py_ssize_t source_row, Py_ssize_t source_col, Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    cdef Py_ssize_t row, col
    cdef const char* line
    cdef word* into
    cdef word element
    cdef Py_ssize_t size = sizeof(word), side = 8 if size == 1 else 4
    cdef Py_ssize_t tall = rows - rows % side, wide = cols - cols % side
    if size in (1, 4, 8) and tall and wide and source_row == target_col == size and source_col != size:
        for row in range(tall // side):
            for col in range(wide // side):
                into = <word*>(<char*>target + side * (row * target_row + col * size))
                line = source + side * (row * size + col * source_col)
                if size == 1:
                    eager_transpose_1(<char*>into, target_row, line, source_col)
                elif size == 4:
                    eager_transpose_4(<char*>into, target_row, line, source_col)
                else:
                    eager_transpose_8(<char*>into, target_row, line, source_col)
        for row in range(rows):
            into = <word*>(<char*>target + row * target_row)
            for col in range(wide if row < tall else 0, cols):
                into[col] = (<word*>(source + row * size + col * source_col))[0]
        return
    if cols < 8 and rows > cols and (source_col or target_col != sizeof(word) or cols < 4):
        rows, cols, target_row, target_col, source_row, source_col = (
            cols, rows, target_col, target_row, source_col, source_row
        )
    for row in range(rows):
        line = source + row * source_row
        into = <word*>(<char*>target + row * target_row)
        if target_col != sizeof(word):
            copy_strided(into, target_col, line, source_col, cols)
        elif source_col == sizeof(word):
            memcpy(into, line, cols * sizeof(word))
        elif source_col == 0:
            element = (<word*>line)[0]
            for col in range(cols):
                into[col] = element
        elif source_col == -<Py_ssize_t>sizeof(word):
            for col in range(cols):
                into[col] = (<word*>line)[-col]
        else:
            copy_strided(into, size, line, source_col, cols)


cdef cloned_void copy_sized(
    char* target, Py_ssize_t target_row, Py_ssize_t target_col,
    const char* source, Py_ssize_t source_row, Py_ssize_t source_col,
    Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size,
) noexcept nogil:
    if size == 4:
        copy_words(<uint32_t*>target, target_row, target_col, source, source_row, source_col, rows, cols)
    elif size == 8:
        copy_words(<uint64_t*>target, target_row, target_col, source, source_row, source_col, rows, cols)
    elif size == 1:
        copy_words(<uint8_t*>target, target_row, target_col, source, source_row, source_col, rows, cols)
    elif size == 2:
        copy_words(<uint16_t*>target, target_row, target_col, source, source_row, source_col, rows, cols)
    else:
        copy_words(<Pair*>target, target_row, target_col, source, source_row, source_col, rows, cols)


cdef void copy_tile(
    char* target, Py_ssize_t target_row, Py_ssize_t target_col,
    const char* source, Py_ssize_t source_row, Py_ssize_t source_col,
    Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size,
) noexcept nogil:
    if rows == 1 and (cols == 1 or target_col == source_col == size):
        memcpy(target, source, cols * size)
    else:
        copy_sized(target, target_row, target_col, source, source_row, source_col, rows, cols, size)


cdef void widen_halves(const uint16_t* source, float* target, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t done = eager_widen(source, target, count)
    eager_casts[<int>FLOAT16][<int>FLOAT32](source + done, target + done, count - done)


cdef void narrow_to_halves(const float* source, uint16_t* target, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t done = eager_narrow(source, target, count)
    eager_casts[<int>FLOAT32][<int>FLOAT16](source + done, target + done, count - done)


cdef void convert_strided(char** args, const Py_ssize_t* count, const Py_ssize_t* steps, void* data) noexcept nogil:
    # The converters take contiguous runs only, so anything else goes through two small stages.
    cdef Conversion* cast = <Conversion*>data
    cdef Pair before[STAGE]
    cdef Pair after[STAGE]
    cdef Py_ssize_t done = 0, part
    if cast.convert == NULL:
        copy_tile(args[1], 0, steps[1], args[0], 0, steps[0], 1, count[0], cast.source_size)
    elif count[0] == 1 or (steps[0] == cast.source_size and steps[1] == cast.target_size):
        cast.convert(args[0], args[1], count[0])
    elif steps[0] == 0:
        cast.convert(args[0], after, 1)
        copy_tile(args[1], 0, steps[1], <char*>after, 0, 0, 1, count[0], cast.target_size)
    else:
        while done < count[0]:
            part = min(count[0] - done, STAGE)
            copy_tile(
                <char*>before, 0, cast.source_size, args[0] + done * steps[0], 0, steps[0], 1, part,
                cast.source_size,
            )
            cast.convert(before, after, part)
            copy_tile(
                args[1] + done * steps[1], 0, steps[1], <char*>after, 0, cast.target_size, 1, part,
                cast.target_size,
            )
            done += part


def casting_loop(source, target):
    """The loop that converts between two dtypes."""
    return cast_loop(type_of(source), type_of(target))


cdef InnerLoop cast_loop(int source, int target):
    cdef InnerLoop loop = casts[source * TYPE_COUNT + target]
    cdef Conversion* cast = &conversions[source][target]
    if loop is None:
        cast.source_size = itemsize(source)
        cast.target_size = itemsize(target)
        if source == FLOAT16 and target == FLOAT32:
            cast.convert = <Convert>widen_halves
        elif source == FLOAT32 and target == FLOAT16:
            cast.convert = <Convert>narrow_to_halves
        elif source != target:
            cast.convert = eager_casts[source][target]
        loop = new_loop(convert_strided, (source, target), 1)
        loop.data = cast
        casts[source * TYPE_COUNT + target] = loop
    return loop
