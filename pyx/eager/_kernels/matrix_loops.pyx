"""Loops for a ``Gufunc`` that NumPy lacks: triangular systems and the matrix exponential, on NumPy's own BLAS.

A matrix is ``width`` doubles an element: 1 if it is real, and 2 if it is complex.
"""

from cpython.exc cimport PyErr_SetObject
from libc.math cimport NAN, ceil, fabs, fmax, hypot, isfinite, ldexp, log2, pow, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from eager._core.loops cimport InnerLoop, Loop, cloned_void, copy_tile, ufunc_loop

import numpy as np

ctypedef void (*Trsm)(
    const char* side, const char* triangle, const char* transposition, const char* diagonal, void* rows, void* cols,
    double* factor, void* a, void* a_lead, void* b, void* b_lead, size_t, size_t, size_t, size_t,
) noexcept nogil

ctypedef union Integer:
    int narrow
    int64_t wide

cdef struct Solver:
    Trsm trsm
    int width
    bint wide

cdef struct Multiplier:
    Loop function
    void* data
    int width

cpdef enum:
    LOWER = 1
    ADJOINT = 2
    UNIT = 4

cdef enum:
    POWERS = 5      # the Taylor polynomial is summed in blocks of this many terms
    DEGREE = 20

# Up to this norm it is accurate to double precision (Al-Mohy and Higham, 2011).
cdef double REACH = 1.43
cdef double TAYLOR[DEGREE + 1]
cdef Solver solvers[2]
cdef Multiplier multipliers[2]


cdef void lack_memory() noexcept with gil:
    PyErr_SetObject(MemoryError, "cannot allocate a kernel's scratch memory")


cdef void meet_zero_pivot() noexcept with gil:
    PyErr_SetObject(singular, "Singular matrix")


cdef object singular = np.linalg.LinAlgError


cdef inline Integer integer(Py_ssize_t number, bint wide) noexcept nogil:
    cdef Integer held
    if wide:
        held.wide = number
    else:
        held.narrow = <int>number
    return held


cdef bint has_zero_pivot(const char* a, Py_ssize_t m, Py_ssize_t step, int width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(m):
        if (<double*>(a + i * step))[0] == 0 and (<double*>(a + i * step))[width - 1] == 0:
            return True
    return False


cdef void solve_triangles(char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* data) noexcept nogil:
    # (m,m),(m,n),()->(m,n). BLAS sees the C-ordered result transposed, so the matrix stands on the right.
    cdef Solver* solver = <Solver*>data
    cdef Py_ssize_t m = lengths[1], n = lengths[2], size = 8 * solver.width, down = steps[4], across = steps[5], i
    cdef int64_t flags = (<int64_t*>args[2])[0]
    cdef bint adjoint = flags & ADJOINT != 0
    cdef bint by_columns = down == size and across >= m * size and not (adjoint and solver.width == 2)
    cdef bint packs = not by_columns and not (across == size and down >= m * size)
    cdef Integer rows = integer(n, solver.wide), cols = integer(m, solver.wide)
    cdef Integer lead = integer(m if packs else (across if by_columns else down) // size, solver.wide)
    cdef double[2] one = [1, 0]
    cdef const char* triangle = "L" if (flags & LOWER != 0) == by_columns else "U"
    cdef const char* transposition = "N" if adjoint == by_columns else "T" if by_columns else "C"
    cdef const char* diagonal = "U" if flags & UNIT else "N"
    cdef char* a
    cdef char* x
    cdef char* scratch = <char*>malloc(m * m * size) if packs else NULL
    if packs and scratch == NULL:
        lack_memory()
        return
    for i in range(lengths[0]):
        a, x = args[0] + i * steps[0], args[3] + i * steps[3]
        if not flags & UNIT and has_zero_pivot(a, m, down + across, solver.width):
            meet_zero_pivot()
            break
        if packs:
            copy_tile(scratch, m * size, size, a, down, across, m, m, size)
        copy_tile(x, n * size, size, args[1] + i * steps[1], steps[6], steps[7], m, n, size)
        solver.trsm(
            "R", triangle, transposition, diagonal, &rows, &cols, one, scratch if packs else a, &lead, x, &rows,
            1, 1, 1, 1,
        )
    free(scratch)


def triangular_loops(size_t real_trsm, size_t complex_trsm, bint wide):
    """From the addresses of ``dtrsm`` and ``ztrsm``, and whether their integers have 64 bits."""
    solvers[0], solvers[1] = Solver(<Trsm>real_trsm, 1, wide), Solver(<Trsm>complex_trsm, 2, wide)
    return [
        ("ddqd", <size_t>solve_triangles, <size_t>&solvers[0]), ("DDqD", <size_t>solve_triangles, <size_t>&solvers[1])
    ]


cdef void multiply(Multiplier* by, Py_ssize_t n, double* left, double* right, double* out) noexcept nogil:
    cdef Py_ssize_t size = 8 * by.width
    cdef Py_ssize_t[4] lengths = [1, n, n, n]
    cdef Py_ssize_t[9] steps = [0, 0, 0, n * size, size, n * size, size, n * size, size]
    cdef char* args[3]
    args[0], args[1], args[2] = <char*>left, <char*>right, <char*>out
    by.function(args, lengths, steps, by.data)


cdef inline double one_norm(const double* a, Py_ssize_t n, int width, double* sums) noexcept nogil:
    cdef double largest = 0
    cdef Py_ssize_t i, j
    for j in range(n):
        sums[j] = 0
    for i in range(n):
        if width == 1:
            for j in range(n):
                sums[j] += fabs(a[i * n + j])
        else:
            for j in range(n):
                sums[j] += hypot(a[2 * (i * n + j)], a[2 * (i * n + j) + 1])
    for j in range(n):
        if not isfinite(sums[j]):
            return NAN
        largest = fmax(largest, sums[j])
    return largest


cdef inline int halvings_to(double norm, double bound) noexcept nogil:
    return <int>ceil(log2(norm / bound)) if norm > bound else 0


cdef inline void rescale(double* target, const double* source, Py_ssize_t count, double factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        target[i] = source[i] * factor


cdef cloned_void exponentiate(Multiplier* by, Py_ssize_t n, double* powers, double* out) noexcept nogil:
    # `powers` starts with the matrix, and has room for its other powers and one matrix more.
    cdef Py_ssize_t count = n * n * by.width, i
    cdef double* spare = powers + POWERS * count
    cdef double* total = out
    cdef const double* c
    cdef double norm = one_norm(powers, n, by.width, spare)
    cdef int k
    if not isfinite(norm):
        rescale(out, powers, count, NAN)
        return
    cdef int early = halvings_to(norm, 1e50)    # so that no power overflows
    if early:
        rescale(powers, powers, count, ldexp(1, -early))
    for k in range(1, POWERS):
        multiply(by, n, powers + (k - 1) * count, powers, powers + k * count)
    # Roots of the norms of powers bound the error as the norm does, but halve a lopsided matrix far less often.
    if norm > REACH:
        norm = fmax(
            sqrt(sqrt(one_norm(powers + 3 * count, n, by.width, spare))),
            pow(one_norm(powers + 4 * count, n, by.width, spare), 0.2),
        )
    cdef int halvings = halvings_to(norm, REACH)
    for k in range(POWERS if halvings else 0):
        rescale(powers + k * count, powers + k * count, count, ldexp(1, -halvings * (k + 1)))
    rescale(total, powers + 4 * count, count, TAYLOR[DEGREE])
    for k in range(DEGREE // POWERS - 1, -1, -1):
        c = TAYLOR + k * POWERS
        for i in range(count):
            total[i] = (
                total[i] + c[4] * powers[3 * count + i] + c[3] * powers[2 * count + i] + c[2] * powers[count + i]
                + c[1] * powers[i]
            )
        for i in range(n):
            total[i * (n + 1) * by.width] += c[0]
        if k:
            multiply(by, n, total, powers + 4 * count, spare)
            total, spare = spare, total
    for _ in range(early + halvings):
        multiply(by, n, total, total, spare)
        total, spare = spare, total
    if total != out:
        rescale(out, total, count, 1)


cdef void exponentials(char** args, const Py_ssize_t* lengths, const Py_ssize_t* steps, void* data) noexcept nogil:
    # (n,n)->(n,n), into C order.
    cdef Multiplier* by = <Multiplier*>data
    cdef Py_ssize_t n = lengths[1], size = 8 * by.width, i
    cdef char* powers = <char*>malloc((POWERS + 1) * n * n * size)
    if powers == NULL:
        lack_memory()
        return
    for i in range(lengths[0]):
        copy_tile(powers, n * size, size, args[0] + i * steps[0], steps[2], steps[3], n, n, size)
        exponentiate(by, n, <double*>powers, <double*>(args[1] + i * steps[1]))
    free(powers)


def exponential_loops():
    cdef InnerLoop loop
    cdef int k
    TAYLOR[0] = 1
    for k in range(1, DEGREE + 1):
        TAYLOR[k] = TAYLOR[k - 1] / k
    for k in range(2):
        loop = ufunc_loop(np.matmul, (np.dtype("dD"[k]),) * 3)
        if loop.raises:
            raise RuntimeError(f"NumPy {np.__version__} does not expose the inner loop of matmul")
        multipliers[k] = Multiplier(loop.function, loop.data, k + 1)
    return [
        ("dd", <size_t>exponentials, <size_t>&multipliers[0]), ("DD", <size_t>exponentials, <size_t>&multipliers[1])
    ]
