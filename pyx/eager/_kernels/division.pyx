"""``//``, ``%`` and ``**`` of floats, by fused multiply-adds where NumPy calls the slow ``fmod`` and ``pow``."""

from libc.float cimport DBL_MAX, DBL_MIN
from libc.math cimport copysign, copysignf, fabs, fabsf, fma, fmaf, pow, rint, rintf, trunc, truncf
from libc.stdint cimport uint16_t
from libc.string cimport memcpy

from eager._core.layout cimport FLOAT16, FLOAT32, FLOAT64
from eager._core.loops cimport (
    InnerLoop, Loop, Sizes, cloned_void, copy_tile, narrow_to_halves, new_loop, real, ufunc_loop, widen_halves,
)

import numpy as np

cdef enum:
    STAGE = 64
    POWER_STAGE = 256
    LARGEST_EXPONENT = 31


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


# A power's bits depend only on its two numbers, never on the strides or on its neighbours, which differ between eager
# mode and a plan. So every route below takes the same steps, and spells out each fused multiply-add.

cdef inline bint is_small_whole(real b) noexcept nogil:
    if real is float:
        return (fabsf(b) <= <float>LARGEST_EXPONENT) & (b == rintf(b))
    else:
        return (fabs(b) <= <double>LARGEST_EXPONENT) & (b == rint(b))


cdef inline bint is_normal(double x) noexcept nogil:
    return (fabs(x) >= DBL_MIN) & (fabs(x) <= DBL_MAX)


cdef inline void take_bit(double* high, double* low, double x, int n, int bit) noexcept nogil:
    # A step of squaring and multiplying. `low` gathers what the roundings of `high` have lost.
    cdef double before = high[0]
    if n >= 2 * bit:
        high[0] = before * before
        low[0] = fma(2 * before, low[0], fma(before, before, -high[0]))
        if n & bit:
            before = high[0]
            high[0] = before * x
            low[0] = fma(x, low[0], fma(before, x, -high[0]))


cdef inline bint whole_power(real x, int n, bint inverts, real* power) noexcept nogil:
    # False if a product left the normal range, which for a float happens only where the power does too.
    cdef double high = x if n else 1, low = 0, plain, mended
    take_bit(&high, &low, x, n, 8)
    take_bit(&high, &low, x, n, 4)
    take_bit(&high, &low, x, n, 2)
    take_bit(&high, &low, x, n, 1)
    plain = 1 / high if inverts else high
    if sizeof(real) == sizeof(float) or n < 2 or (n == 2 and not inverts):
        power[0] = <real>plain
        return True
    mended = fma(plain, fma(-low, plain, fma(-high, plain, 1)), plain) if inverts else high + low
    power[0] = <real>(plain if x == 0 else mended)
    return (x == 0) | (is_normal(high) & is_normal(plain))


cdef inline real one_power(real x, int n) noexcept nogil:
    cdef real power
    return power if whole_power(x, abs(n), n < 0, &power) else <real>pow(x, n)


cdef inline bint whole_powers(const real* x, int n, bint inverts, real* powers, Py_ssize_t count) noexcept nogil:
    cdef int fits = 1
    cdef Py_ssize_t i
    for i in range(count):
        fits &= whole_power(x[i], n, inverts, powers + i)
    return fits


cdef inline bint unrolled_powers(const real* x, int n, bint inverts, real* powers, Py_ssize_t count) noexcept nogil:
    # The common exponents are constants to the compiler.
    if n == 1:
        return whole_powers(x, 1, inverts, powers, count)
    if n == 2:
        return whole_powers(x, 2, inverts, powers, count)
    if n == 3:
        return whole_powers(x, 3, inverts, powers, count)
    if n == 4:
        return whole_powers(x, 4, inverts, powers, count)
    return whole_powers(x, n, inverts, powers, count)


cdef inline void raise_to_whole(real* stage, int n, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef real* x = <real*>args[0]
    cdef real* powers = <real*>args[2] if steps[2] == sizeof(real) and args[2] != args[0] else stage
    cdef real gathered[POWER_STAGE]
    cdef Py_ssize_t i
    cdef bint fits
    if steps[0] != sizeof(real):
        x = &gathered[0]
        gather(x, args[0], steps[0], count)
    fits = unrolled_powers(x, -n, True, powers, count) if n < 0 else unrolled_powers(x, n, False, powers, count)
    for i in range(0 if fits else count):
        powers[i] = one_power(x[i], n)
    if powers == stage:
        copy_tile(args[2], 0, steps[2], <char*>stage, 0, sizeof(real), 1, count, sizeof(real))


cdef inline void raise_to_each(real* stage, char** args, Py_ssize_t count, Sizes steps, void* usual) noexcept nogil:
    cdef real gathered[POWER_STAGE]
    cdef real* b = <real*>args[1]
    cdef char* places[3]
    cdef Py_ssize_t[3] strides = [steps[0], steps[1], sizeof(real)]
    cdef Py_ssize_t i
    cdef int wholes = 0
    if steps[1] != sizeof(real):
        b = &gathered[0]
        gather(b, args[1], steps[1], count)
    for i in range(count):
        wholes += is_small_whole(b[i])
    if wholes == 0:
        (<InnerLoop>usual).function(args, &count, steps, (<InnerLoop>usual).data)
        return
    if wholes < count:
        places[0], places[1], places[2] = args[0], args[1], <char*>stage
        (<InnerLoop>usual).function(places, &count, strides, (<InnerLoop>usual).data)
    for i in range(count):
        if is_small_whole(b[i]):
            stage[i] = one_power((<real*>(args[0] + i * steps[0]))[0], <int>b[i])
    copy_tile(args[2], 0, steps[2], <char*>stage, 0, sizeof(real), 1, count, sizeof(real))


cdef inline void raise_all(real* stage, char** args, Py_ssize_t count, Sizes steps, void* usual) noexcept nogil:
    cdef real first = (<real*>args[1])[0]
    cdef char* rest[3]
    cdef Py_ssize_t done = 0, part, i
    if steps[1] == 0 and not is_small_whole(first):
        (<InnerLoop>usual).function(args, &count, steps, (<InnerLoop>usual).data)
        return
    while done < count:
        part = min(count - done, POWER_STAGE)
        for i in range(3):
            rest[i] = args[i] + done * steps[i]
        if steps[1] == 0:
            raise_to_whole(stage, <int>first, rest, part, steps)
        else:
            raise_to_each(stage, rest, part, steps, usual)
        done += part


cdef cloned_void power(char** args, Sizes count, Sizes steps, void* usual) noexcept nogil:
    cdef float floats[POWER_STAGE]
    cdef double doubles[POWER_STAGE]
    if (<InnerLoop>usual).types[0] == FLOAT32:
        raise_all(&floats[0], args, count[0], steps, usual)
    else:
        raise_all(&doubles[0], args, count[0], steps, usual)


cdef void half_power(char** args, Sizes count, Sizes steps, void* usual) noexcept nogil:
    cdef uint16_t halves[POWER_STAGE]
    cdef float floats[3][POWER_STAGE]
    cdef char* places[3]
    cdef Py_ssize_t[3] strides = [4, 4, 4]
    cdef Py_ssize_t done = 0, part, i
    for i in range(3):
        places[i] = <char*>floats[i]
    while done < count[0]:
        part = min(count[0] - done, POWER_STAGE)
        for i in range(2):
            copy_tile(<char*>halves, 0, 2, args[i] + done * steps[i], 0, steps[i], 1, part, 2)
            widen_halves(halves, floats[i], part)
        # Given one exponent of 1/2, NumPy's float32 loop takes a root, where its float16 loop does not.
        strides[1] = 0 if steps[1] == 0 and is_small_whole(floats[1][0]) else 4
        power(places, &part, strides, usual)
        narrow_to_halves(floats[2], halves, part)
        copy_tile(args[2] + done * steps[2], 0, steps[2], <char*>halves, 0, 2, 1, part, 2)
        done += part


def quick_power(InnerLoop usual not None):
    """A loop that makes small whole powers from products, rounded once, and leaves the rest to ``usual``."""
    cdef int type = usual.types[0]
    if type not in (FLOAT16, FLOAT32, FLOAT64) or usual.arity != 2 or usual.types[1] != type or usual.types[2] != type:
        return usual
    cdef InnerLoop loop = new_loop(<Loop>half_power if type == FLOAT16 else <Loop>power, (type,) * 3, usual.cost)
    if type == FLOAT16:
        usual = ufunc_loop(np.power, (np.float32,) * 3)
    loop.keep, loop.data, loop.raises = usual, <void*>usual, usual.raises
    return loop
