"""The few elementwise loops that NumPy has no ufunc for."""

from eager._core.layout cimport (
    BFLOAT16, BOOL, COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, INT32, INT64, TYPE_COUNT, UINT8, itemsize,
)
from eager._core.loops cimport InnerLoop, Loop, Pair, Sizes, cloned_void, new_loop, ordered, real, word
from libc.math cimport INFINITY, fma, hypot, isinf, sqrt
from libc.string cimport memcpy
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    SCALE, SHARE, QUOTIENT

cdef enum:
    STAGE = 128


cdef inline real combine(int kind, real a, real b) noexcept nogil:
    cdef real product
    if kind == SCALE:
        product = a * b
        return <real>0 if (a == 0) | (b == 0) else product
    if kind == QUOTIENT:
        product = a / b
        return <real>0 if (a == 0) | (b == <real>INFINITY) else product
    return <real>1 if (a > b) | (a != a) else <real>0.5 if a == b else <real>0


cdef inline void binary(int kind, real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef real* a = <real*>args[0]
    cdef real* b = <real*>args[1]
    cdef real fixed
    cdef Py_ssize_t size = sizeof(real), i
    if steps[2] == size and steps[0] == size and steps[1] == size:
        for i in range(count):
            out[i] = combine(kind, a[i], b[i])
    elif steps[2] == size and steps[0] == size and steps[1] == 0:
        fixed = b[0]
        for i in range(count):
            out[i] = combine(kind, a[i], fixed)
    elif steps[2] == size and steps[0] == 0 and steps[1] == size:
        fixed = a[0]
        for i in range(count):
            out[i] = combine(kind, fixed, b[i])
    else:
        for i in range(count):
            (<real*>(args[2] + i * steps[2]))[0] = combine(
                kind, (<real*>(args[0] + i * steps[0]))[0], (<real*>(args[1] + i * steps[1]))[0]
            )


cdef cloned_void scale_float(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    binary(SCALE, <float*>args[2], args, count[0], steps)


cdef cloned_void scale_double(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    binary(SCALE, <double*>args[2], args, count[0], steps)


cdef cloned_void share_float(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    binary(SHARE, <float*>args[2], args, count[0], steps)


cdef cloned_void share_double(char** args, Sizes count, Sizes steps, void* _data) noexcept nogil:
    binary(SHARE, <double*>args[2], args, count[0], steps)


cdef cloned_void quotient(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 4:
        binary(QUOTIENT, <float*>args[2], args, count[0], steps)
    else:
        binary(QUOTIENT, <double*>args[2], args, count[0], steps)


cdef inline void rectify(real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef real* source = <real*>args[0]
    cdef real x
    cdef Py_ssize_t i
    if steps[0] == steps[1] == sizeof(real):
        for i in range(count):
            out[i] = <real>0 if source[i] <= 0 else source[i]
    else:
        for i in range(count):
            x = (<real*>(args[0] + i * steps[0]))[0]
            (<real*>(args[1] + i * steps[1]))[0] = <real>0 if x <= 0 else x


cdef cloned_void relu(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 4:
        rectify(<float*>args[1], args, count[0], steps)
    else:
        rectify(<double*>args[1], args, count[0], steps)


cdef inline ordered clamped(ordered x, ordered low, ordered high) noexcept nogil:
    if ordered is float or ordered is double:
        x = low if (x < low) | (low != low) else x
        return high if (x > high) | (high != high) else x
    else:
        return min(max(x, low), high)


cdef inline void clamp_all(ordered* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef ordered* source = <ordered*>args[0]
    cdef ordered low = (<ordered*>args[1])[0], high = (<ordered*>args[2])[0]
    cdef Py_ssize_t i
    cdef ordered x
    cdef bint fixed = steps[1] == steps[2] == 0 and low <= high     # so neither is NaN, and no branch is needed
    if fixed and steps[0] == steps[3] == sizeof(ordered):
        for i in range(count):
            x = low if source[i] < low else source[i]
            out[i] = high if x > high else x
    elif fixed:
        for i in range(count):
            x = (<ordered*>(args[0] + i * steps[0]))[0]
            x = low if x < low else x
            (<ordered*>(args[3] + i * steps[3]))[0] = high if x > high else x
    elif steps[0] == steps[1] == steps[2] == steps[3] == sizeof(ordered):
        for i in range(count):
            out[i] = clamped(source[i], (<ordered*>args[1])[i], (<ordered*>args[2])[i])
    else:
        for i in range(count):
            low, high = (<ordered*>(args[1] + i * steps[1]))[0], (<ordered*>(args[2] + i * steps[2]))[0]
            (<ordered*>(args[3] + i * steps[3]))[0] = clamped((<ordered*>(args[0] + i * steps[0]))[0], low, high)


cdef cloned_void clamp(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 4:
        clamp_all(<float*>args[3], args, count[0], steps)
    else:
        clamp_all(<double*>args[3], args, count[0], steps)


cdef cloned_void clamp_integers(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 1:
        clamp_all(<uint8_t*>args[3], args, count[0], steps)
    elif <size_t>size == 4:
        clamp_all(<int32_t*>args[3], args, count[0], steps)
    else:
        clamp_all(<int64_t*>args[3], args, count[0], steps)


cdef inline real rounded(real a, real b) noexcept nogil:
    # A product that no compiler can fuse with the next sum, as it would in some loops and not in others.
    return a * b + <real>0


cdef inline real scaled(real a, real b) noexcept nogil:
    return <real>0 if (a == 0) | (b == 0) else rounded(a, b)


cdef inline void binary_pairs(int kind, real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef real* a
    cdef real* b
    cdef real re, im
    cdef Py_ssize_t i
    for i in range(count):
        a = <real*>(args[0] + i * steps[0])
        b = <real*>(args[1] + i * steps[1])
        if kind == SCALE:
            re = scaled(a[0], b[0]) - scaled(a[1], b[1]) + <real>0
            im = scaled(a[0], b[1]) + scaled(a[1], b[0]) + <real>0
        else:
            re = combine(SHARE, a[1], b[1]) if a[0] == b[0] else combine(SHARE, a[0], b[0])
            im = 0
        out = <real*>(args[2] + i * steps[2])
        out[0] = re
        out[1] = im


cdef inline void scale_pairs(real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    # The plain product vectorises well, and is right unless it is NaN. A stage keeps `out` apart from the operands.
    cdef real stage[2 * STAGE]
    cdef real* a = <real*>args[0]
    cdef real* b = <real*>args[1]
    cdef char* rest[3]
    cdef Py_ssize_t size = 2 * sizeof(real), done = 0, part, i
    cdef real re = b[0], im = b[1]
    cdef int spoiled
    if steps[0] != size or steps[2] != size or (steps[1] != size and steps[1] != 0):
        binary_pairs(SCALE, out, args, count, steps)
        return
    while done < count:
        part, spoiled = min(count - done, STAGE), 0
        rest[0], rest[1], rest[2] = args[0] + done * size, args[1] + done * steps[1], args[2] + done * size
        a, b = <real*>rest[0], <real*>rest[1]
        if steps[1]:
            for i in range(part):
                stage[2 * i] = rounded(a[2 * i], b[2 * i]) - rounded(a[2 * i + 1], b[2 * i + 1])
                stage[2 * i + 1] = rounded(a[2 * i], b[2 * i + 1]) + rounded(a[2 * i + 1], b[2 * i])
        else:
            for i in range(part):
                stage[2 * i] = rounded(a[2 * i], re) - rounded(a[2 * i + 1], im)
                stage[2 * i + 1] = rounded(a[2 * i], im) + rounded(a[2 * i + 1], re)
        for i in range(2 * part):
            spoiled |= stage[i] != stage[i]
        if spoiled:
            binary_pairs(SCALE, out, rest, part, steps)
        else:
            for i in range(2 * part):
                (<real*>rest[2])[i] = stage[i] + <real>0    # so that both ways give a zero the same sign
        done += part


cdef cloned_void scale_complex(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 8:
        scale_pairs(<float*>args[2], args, count[0], steps)
    else:
        scale_pairs(<double*>args[2], args, count[0], steps)


cdef inline real sign_of(real x) noexcept nogil:
    return <real>1 if x > 0 else <real>-1 if x < 0 else x


cdef inline void signs(real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef real* source = <real*>args[0]
    cdef Py_ssize_t i
    if steps[0] == steps[1] == sizeof(real):
        for i in range(count):
            out[i] = sign_of(source[i])
    else:
        for i in range(count):
            (<real*>(args[1] + i * steps[1]))[0] = sign_of((<real*>(args[0] + i * steps[0]))[0])


cdef inline void unit_pairs(real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef double re, im, length
    cdef Py_ssize_t i
    for i in range(count):
        re, im = (<real*>(args[0] + i * steps[0]))[0], (<real*>(args[0] + i * steps[0]))[1]
        length = fma(re, re, im * im)  # or a compiler would fuse either product, differently in each loop
        if 1e-290 < length < 1e290:
            length = 1 / sqrt(length)
            re, im = re * length, im * length
        elif isinf(re) and not isinf(im):
            re, im = sign_of(re), 0
        elif isinf(im) and not isinf(re):
            re, im = 0, sign_of(im)
        elif re != 0 or im != 0:
            length = hypot(re, im)
            re, im = re / length, im / length
        out = <real*>(args[1] + i * steps[1])
        out[0], out[1] = re, im


cdef inline void directions(real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    # As in `scale_pairs`: a plain form that vectorises, and the careful one for a block where that does not do.
    cdef real stage[2 * STAGE]
    cdef real* z
    cdef char* rest[2]
    cdef double length
    cdef Py_ssize_t size = 2 * sizeof(real), done = 0, part, i
    cdef int fits
    if steps[0] != size or steps[1] != size:
        unit_pairs(out, args, count, steps)
        return
    while done < count:
        part, fits = min(count - done, STAGE), 1
        rest[0], rest[1] = args[0] + done * size, args[1] + done * size
        z = <real*>rest[0]
        for i in range(part):
            length = fma(z[2 * i], z[2 * i], <double>z[2 * i + 1] * z[2 * i + 1])
            fits &= (1e-290 < length) & (length < 1e290)
            length = 1 / sqrt(length)
            stage[2 * i], stage[2 * i + 1] = z[2 * i] * length, z[2 * i + 1] * length
        if fits:
            memcpy(rest[1], stage, part * size)
        else:
            unit_pairs(out, rest, part, steps)
        done += part


cdef cloned_void direction(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 4:
        signs(<float*>args[1], args, count[0], steps)
    else:
        signs(<double*>args[1], args, count[0], steps)


cdef cloned_void direction_complex(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 8:
        directions(<float*>args[1], args, count[0], steps)
    else:
        directions(<double*>args[1], args, count[0], steps)


cdef void share_complex(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 8:
        binary_pairs(SHARE, <float*>args[2], args, count[0], steps)
    else:
        binary_pairs(SHARE, <double*>args[2], args, count[0], steps)


cdef inline void move_part(
    real* target, Py_ssize_t target_step, char* source, Py_ssize_t source_step, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    if target_step == sizeof(real) and source_step == 2 * sizeof(real):
        for i in range(count):
            target[i] = (<real*>source)[2 * i]
        return
    for i in range(count):
        (<real*>(<char*>target + i * target_step))[0] = (<real*>(source + i * source_step))[0]


cdef cloned_void imaginary_part(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 8:
        move_part(<float*>args[1], steps[1], args[0] + 4, steps[0], count[0])
    else:
        move_part(<double*>args[1], steps[1], args[0] + 8, steps[0], count[0])


cdef void join_parts(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    cdef int part
    for part in range(2):
        if <size_t>size == 8:
            move_part(<float*>args[2] + part, steps[2], args[part], steps[part], count[0])
        else:
            move_part(<double*>args[2] + part, steps[2], args[part], steps[part], count[0])


cdef inline void turn_pairs(real* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef real* z
    cdef Py_ssize_t i
    for i in range(count):
        z, out = <real*>(args[0] + i * steps[0]), <real*>(args[1] + i * steps[1])
        out[0], out[1] = -z[1], z[0]


cdef void turned(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 8:
        turn_pairs(<float*>args[1], args, count[0], steps)
    else:
        turn_pairs(<double*>args[1], args, count[0], steps)


cdef inline void select_words(word* out, char** args, Py_ssize_t count, Sizes steps) noexcept nogil:
    cdef uint8_t* flags = <uint8_t*>args[0]
    cdef word* a = <word*>args[1]
    cdef word* b = <word*>args[2]
    cdef word yes = a[0], no = b[0]
    cdef Py_ssize_t size = sizeof(word), i
    cdef bint packed = steps[0] == 1 and steps[3] == size
    # Both sides are loaded before the choice, so that it compiles to a blend and not to a branch.
    if packed and steps[1] == size and steps[2] == size:
        for i in range(count):
            yes = a[i]
            no = b[i]
            out[i] = yes if flags[i] else no
    elif packed and steps[1] == size and steps[2] == 0:
        for i in range(count):
            yes = a[i]
            out[i] = yes if flags[i] else no
    elif packed and steps[1] == 0 and steps[2] == size:
        for i in range(count):
            no = b[i]
            out[i] = yes if flags[i] else no
    elif packed and steps[1] == 0 and steps[2] == 0:
        for i in range(count):
            out[i] = yes if flags[i] else no
    else:
        for i in range(count):
            yes = (<word*>(args[1] + i * steps[1]))[0]
            no = (<word*>(args[2] + i * steps[2]))[0]
            (<word*>(args[3] + i * steps[3]))[0] = yes if flags[i * steps[0]] else no


cdef cloned_void select(char** args, Sizes count, Sizes steps, void* size) noexcept nogil:
    if <size_t>size == 4:
        select_words(<uint32_t*>args[3], args, count[0], steps)
    elif <size_t>size == 8:
        select_words(<uint64_t*>args[3], args, count[0], steps)
    elif <size_t>size == 1:
        select_words(<uint8_t*>args[3], args, count[0], steps)
    elif <size_t>size == 2:
        select_words(<uint16_t*>args[3], args, count[0], steps)
    else:
        select_words(<Pair*>args[3], args, count[0], steps)


cdef InnerLoop sized(Loop function, tuple types, int type, int cost=1):
    cdef InnerLoop loop = new_loop(function, types, cost)
    loop.data = <void*>itemsize(type)
    return loop


# Each list is ordered so that the first loop whose inputs an operand can be cast to safely is the one to use.
SCALE_LOOPS = [
    new_loop(<Loop>scale_float, (FLOAT32, FLOAT32, FLOAT32), 1),
    new_loop(<Loop>scale_double, (FLOAT64, FLOAT64, FLOAT64), 1),
    sized(<Loop>scale_complex, (COMPLEX64, COMPLEX64, COMPLEX64), COMPLEX64),
    sized(<Loop>scale_complex, (COMPLEX128, COMPLEX128, COMPLEX128), COMPLEX128),
]
SHARE_LOOPS = [
    new_loop(<Loop>share_float, (FLOAT32, FLOAT32, FLOAT32), 1),
    new_loop(<Loop>share_double, (FLOAT64, FLOAT64, FLOAT64), 1),
    sized(share_complex, (COMPLEX64, COMPLEX64, COMPLEX64), COMPLEX64),
    sized(share_complex, (COMPLEX128, COMPLEX128, COMPLEX128), COMPLEX128),
]
IMAG_LOOPS = [
    sized(<Loop>imaginary_part, (COMPLEX64, FLOAT32), COMPLEX64),
    sized(<Loop>imaginary_part, (COMPLEX128, FLOAT64), COMPLEX128),
]
COMPLEX_LOOPS = [
    sized(join_parts, (FLOAT32, FLOAT32, COMPLEX64), COMPLEX64),
    sized(join_parts, (FLOAT64, FLOAT64, COMPLEX128), COMPLEX128),
]
QUOTIENT_LOOPS = [sized(<Loop>quotient, (each,) * 3, each) for each in (FLOAT32, FLOAT64)]
TURNED_LOOPS = [sized(turned, (each, each), each) for each in (COMPLEX64, COMPLEX128)]
WHERE_LOOPS = [sized(<Loop>select, (BOOL, each, each, each), each) for each in range(TYPE_COUNT) if each != BFLOAT16]
RELU_LOOPS = [sized(<Loop>relu, (each, each), each) for each in (FLOAT32, FLOAT64)]
DIRECTION_LOOPS = [
    *[sized(<Loop>direction, (each, each), each) for each in (FLOAT32, FLOAT64)],
    *[sized(<Loop>direction_complex, (each, each), each, 3) for each in (COMPLEX64, COMPLEX128)],
]
CLIP_LOOPS = [
    *[sized(<Loop>clamp, (each,) * 4, each) for each in (FLOAT32, FLOAT64)],
    *[sized(<Loop>clamp_integers, (each,) * 4, each) for each in (UINT8, INT32, INT64)],
]
