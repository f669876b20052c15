"""Loops that are NumPy's, except near the infinities and zeros where the Array API or accuracy asks for more."""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport atan2, copysign, fabs, isfinite, isinf, isnan, log1p
from libc.stdint cimport uint16_t

from eager._core.layout cimport COMPLEX64, FLOAT16, FLOAT32, is_complex, is_inexact
from eager._core.loops cimport InnerLoop, Loop, Sizes, new_loop, ufunc_loop

import numpy as np


@cython.final
cdef class Routes:
    cdef InnerLoop usual, special


cdef inline void run(PyObject* loop, char** args, Py_ssize_t start, Py_ssize_t stop, Sizes steps) noexcept nogil:
    cdef char* places[3]
    cdef Py_ssize_t count = stop - start
    cdef int i
    if count:
        for i in range((<InnerLoop>loop).arity + 1):
            places[i] = args[i] + start * steps[i]
        (<InnerLoop>loop).function(places, &count, steps, (<InnerLoop>loop).data)


cdef inline bint is_infinite(const char* x, int type) noexcept nogil:
    if type == FLOAT16:
        return (<uint16_t*>x)[0] & 0x7fff == 0x7c00
    return isinf((<float*>x)[0]) if type == FLOAT32 else isinf((<double*>x)[0])


cdef void floor_divide(char** args, Sizes count, Sizes steps, void* routes) noexcept nogil:
    # With an infinite operand the true quotient is an infinity, a zero or NaN, and so is its own floor.
    cdef int type = (<Routes>routes).usual.types[0]
    cdef Py_ssize_t done = 0, i
    for i in range(count[0]):
        if is_infinite(args[0] + i * steps[0], type) or is_infinite(args[1] + i * steps[1], type):
            run(<PyObject*>(<Routes>routes).usual, args, done, i, steps)
            run(<PyObject*>(<Routes>routes).special, args, i, i + 1, steps)
            done = i + 1
    run(<PyObject*>(<Routes>routes).usual, args, done, count[0], steps)


cdef inline double part_of(const char* z, int part, bint single) noexcept nogil:
    return (<float*>z)[part] if single else (<double*>z)[part]


cdef inline void set_part(char* z, int part, bint single, double number) noexcept nogil:
    if single:
        (<float*>z)[part] = <float>number
    else:
        (<double*>z)[part] = number


cdef void complex_expm1(char** args, Sizes count, Sizes steps, void* routes) noexcept nogil:
    # At zero, and where the real part is not finite, exp(z) - 1 loses nothing.
    cdef bint single = (<Routes>routes).usual.types[0] == COMPLEX64
    cdef Py_ssize_t done = 0, i
    cdef double real
    for i in range(count[0]):
        real = part_of(args[0] + i * steps[0], 0, single)
        if not isfinite(real) or real == part_of(args[0] + i * steps[0], 1, single) == 0:
            run(<PyObject*>(<Routes>routes).usual, args, done, i, steps)
            run(<PyObject*>(<Routes>routes).special, args, i, i + 1, steps)
            set_part(args[1] + i * steps[1], 0, single, part_of(args[1] + i * steps[1], 0, single) - 1)
            done = i + 1
    run(<PyObject*>(<Routes>routes).usual, args, done, count[0], steps)


cdef void complex_tanh(char** args, Sizes count, Sizes steps, void* routes) noexcept nogil:
    # At infinity the zero imaginary part has the sign of the operand's, where C gives it that of its sine.
    cdef bint single = (<Routes>routes).usual.types[0] == COMPLEX64
    cdef Py_ssize_t done = 0, i
    cdef double imaginary
    for i in range(count[0]):
        if isinf(part_of(args[0] + i * steps[0], 0, single)):
            imaginary = part_of(args[0] + i * steps[0], 1, single)
            run(<PyObject*>(<Routes>routes).usual, args, done, i + 1, steps)
            set_part(args[1] + i * steps[1], 1, single, copysign(0, imaginary))
            done = i + 1
    run(<PyObject*>(<Routes>routes).usual, args, done, count[0], steps)


cdef void complex_log1p(char** args, Sizes count, Sizes steps, void* routes) noexcept nogil:
    # NumPy adds the 1 first, which loses a small real part.
    cdef bint single = (<Routes>routes).usual.types[0] == COMPLEX64
    cdef Py_ssize_t done = 0, i
    cdef double x, y
    for i in range(count[0]):
        x, y = part_of(args[0] + i * steps[0], 0, single), part_of(args[0] + i * steps[0], 1, single)
        if fabs(x) < 0.5 and fabs(y) < 0.5:
            run(<PyObject*>(<Routes>routes).usual, args, done, i, steps)
            set_part(args[1] + i * steps[1], 0, single, 0.5 * log1p(x * (2 + x) + y * y))
            set_part(args[1] + i * steps[1], 1, single, atan2(y, 1 + x))
            done = i + 1
    run(<PyObject*>(<Routes>routes).usual, args, done, count[0], steps)


cdef void complex_power(char** args, Sizes count, Sizes steps, void* routes) noexcept nogil:
    # A negative whole power is the reciprocal of a product. If that overflowed the power is 0, and NumPy's is NaN.
    cdef bint single = (<Routes>routes).usual.types[0] == COMPLEX64
    cdef Py_ssize_t done = 0, i
    cdef double x, y, exponent
    cdef char* power
    for i in range(count[0]):
        exponent = part_of(args[1] + i * steps[1], 0, single)
        if not -100 < exponent < 0 or part_of(args[1] + i * steps[1], 1, single) != 0:
            continue
        x, y = part_of(args[0] + i * steps[0], 0, single), part_of(args[0] + i * steps[0], 1, single)
        if isfinite(x) and isfinite(y) and fabs(x) + fabs(y) > 2:
            run(<PyObject*>(<Routes>routes).usual, args, done, i + 1, steps)
            power, done = args[2] + i * steps[2], i + 1
            if isnan(part_of(power, 0, single)) or isnan(part_of(power, 1, single)):
                set_part(power, 0, single, 0)
                set_part(power, 1, single, 0)
    run(<PyObject*>(<Routes>routes).usual, args, done, count[0], steps)


cdef InnerLoop routed(Loop function, InnerLoop usual, object special):
    cdef Routes routes = Routes()
    cdef InnerLoop loop = new_loop(function, tuple([usual.types[i] for i in range(usual.arity + 1)]), usual.cost)
    routes.usual, routes.special = usual, ufunc_loop(special, usual.dtypes)
    loop.keep, loop.data, loop.raises = routes, <void*>routes, usual.raises or routes.special.raises
    return loop


def standard_loop(ufunc, tuple dtypes not None):
    """``ufunc_loop``, with those special cases."""
    cdef InnerLoop loop = ufunc_loop(ufunc, dtypes)
    if ufunc is np.floor_divide and is_inexact(loop.types[0]):
        return routed(floor_divide, loop, np.divide)
    if ufunc is np.expm1 and is_complex(loop.types[0]):
        return routed(complex_expm1, loop, np.exp)
    if ufunc is np.tanh and is_complex(loop.types[0]):
        return routed(complex_tanh, loop, np.tanh)
    if ufunc is np.log1p and is_complex(loop.types[0]):
        return routed(complex_log1p, loop, np.log1p)
    if ufunc is np.power and is_complex(loop.types[0]):
        return routed(complex_power, loop, np.power)
    return loop
