"""``//`` and ``%`` of floats with NumPy's bits, by a fused multiply-add where NumPy calls the slow ``fmod``."""

from libc.math cimport copysign, copysignf, fabs, fabsf, fma, fmaf, trunc, truncf
from libc.string cimport memcpy

from eager._core.layout cimport FLOAT32, FLOAT64
from eager._core.loops cimport InnerLoop, Loop, Sizes, cloned_void, new_loop, real

cdef enum:
    STAGE = 64


cdef inline real signed_like(real x, real model) noexcept nogil:
    if real is float:
        return copysignf(x, model)
    else:
        return copysign(x, model)


cdef inline bint divide(real a, real b, real* quotient, real* remainder) noexcept nogil:
    # False unless the quotient is small enough for its floor to be exact, and the divisor is finite.
    cdef real ratio = a / b, whole, left
    cdef bint fits
    if real is float:
        whole, fits = truncf(ratio), (fabsf(ratio) < 1 << 20) & (b - b == 0)
        left = fmaf(-whole, b, a)
    else:
        whole, fits = trunc(ratio), (fabs(ratio) < 1LL << 49) & (b - b == 0)
        left = fma(-whole, b, a)
    # `left` is exact. It has the wrong sign if the ratio is negative, or if it was rounded up to a whole number.
    cdef bint over = (left != 0) & ((left < 0) != (b < 0))
    quotient[0] = signed_like(whole - (<real>1 if over else <real>0), ratio)
    remainder[0] = signed_like(left + b if over else left, b)
    return fits


cdef inline void divide_all(
    real* stage, bint floors, char** args, Py_ssize_t count, Sizes steps, void* usual
) noexcept nogil:
    cdef real a[STAGE]
    cdef real b[STAGE]
    cdef real quotient, remainder
    cdef char* rest[3]
    cdef Py_ssize_t done = 0, part, i
    cdef int fits
    while done < count:
        part, fits = min(count - done, STAGE), 1
        for i in range(3):
            rest[i] = args[i] + done * steps[i]
        gather(&a[0], rest[0], steps[0], part)
        gather(&b[0], rest[1], steps[1], part)
        for i in range(part):
            fits &= divide(a[i], b[i], &quotient, &remainder)
            stage[i] = quotient if floors else remainder
        if not fits:
            (<InnerLoop>usual).function(rest, &part, steps, (<InnerLoop>usual).data)
        elif steps[2] == sizeof(real):
            memcpy(rest[2], stage, part * sizeof(real))
        else:
            for i in range(part):
                (<real*>(rest[2] + i * steps[2]))[0] = stage[i]
        done += part


cdef inline void gather(real* stage, const char* source, Py_ssize_t step, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if step == sizeof(real):
        memcpy(stage, source, count * sizeof(real))
    else:
        for i in range(count):
            stage[i] = (<real*>(source + i * step))[0]


cdef inline void either(bint floors, char** args, Py_ssize_t count, Sizes steps, void* usual) noexcept nogil:
    cdef float floats[STAGE]
    cdef double doubles[STAGE]
    if (<InnerLoop>usual).types[0] == FLOAT32:
        divide_all(&floats[0], floors, args, count, steps, usual)
    else:
        divide_all(&doubles[0], floors, args, count, steps, usual)


cdef cloned_void floor_divide(char** args, Sizes count, Sizes steps, void* usual) noexcept nogil:
    either(True, args, count[0], steps, usual)


cdef cloned_void remainder(char** args, Sizes count, Sizes steps, void* usual) noexcept nogil:
    either(False, args, count[0], steps, usual)


def quick_division(InnerLoop usual not None, bint floors):
    """A loop with the results of ``usual``, to which it leaves the blocks that it cannot do exactly."""
    cdef int type = usual.types[0]
    if type not in (FLOAT32, FLOAT64) or usual.arity != 2 or usual.types[1] != type or usual.types[2] != type:
        return usual
    cdef InnerLoop loop = new_loop(<Loop>floor_divide if floors else <Loop>remainder, (type,) * 3, 2)
    loop.keep, loop.data, loop.raises = usual, <void*>usual, usual.raises
    return loop
