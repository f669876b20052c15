"""Squares of roots.

``sqrt(s)`` has no derivative at 0, so the chain rule loses all those of its square, which is just ``s``. A followed
root therefore remembers its operands, and how it has since been viewed and scaled. Where its square is 0, that takes
its derivatives from them. Everywhere else the chain rule stands, since ``s`` may overflow where its root does not.
"""

cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport Primitive, Refinement, Wrapper, as_list, wrap
from eager._core.layout cimport FLOAT32, FLOAT64, is_complex
from eager._core.memory cimport retain
from eager._core.value cimport Value, from_number, in_host_memory, is_contiguous, item_at
from eager._kernels.pointwise cimport KEEP_WEAK, cast

from eager._core.value import operators

cdef enum:
    MOST_STEPS = 4      # which bounds what a root keeps alive


@cython.final
@cython.no_gc
cdef class Lineage:
    # How a value came from a root. Each step is (primitive, params, the factor or divisor or None).
    cdef object radicand
    cdef list operands
    cdef object params
    cdef tuple steps

    cdef Lineage then(self, Primitive primitive, object params, Value other):
        cdef Lineage longer = Lineage.__new__(Lineage)
        longer.radicand, longer.operands, longer.params = self.radicand, self.operands, self.params
        longer.steps = (*self.steps, (primitive, params, None if other is None else kept(other)))
        return longer

    cdef bint only_scales(self) except -1:
        return all([step[2] is not None for step in self.steps])


cdef Value kept(Value value):
    # Without a lineage of its own, or a loop would build a chain of them.
    value = retain(value)
    if not value.level or (<Wrapper>value).lineage is None:
        return value
    return wrap((<Wrapper>value).trace, (<Wrapper>value).inner, (<Wrapper>value).extra, 0)


cdef inline Lineage lineage_of(PyObject* value, Wrapper result):
    return <Lineage>(<Wrapper>value).lineage if (<Value>value).level == result.level else None


cdef bint may_hold_zero(Value value) noexcept:
    cdef Py_ssize_t zeros = 0, i
    while value.level:
        value = (<Wrapper>value).inner
    if not (in_host_memory(value) and is_contiguous(value) and value.type in (FLOAT32, FLOAT64)):
        return True
    if value.type == FLOAT32:
        for i in range(value.size):
            zeros += (<float*>value.data)[i] == 0
    else:
        for i in range(value.size):
            zeros += (<double*>value.data)[i] == 0
    return zeros != 0


cdef Value mended(Wrapper square, Lineage first, Lineage second):
    # `square` is the product of two values that come from one root, by the same views.
    if not may_hold_zero(square):
        return square
    cdef Value smooth = first.radicand(*first.operands, first.params)
    for primitive, params, other in first.steps if first is second else first.steps + second.steps:
        if other is None:
            smooth = primitive(smooth, params=params)
        else:
            for _ in range(2 if first is second else 1):
                smooth = primitive(smooth, other, params=params)
    if smooth.type != square.type:
        smooth = cast(smooth, square.type)
    params = KEEP_WEAK if square.weak else None
    is_zero = [operators["equal"].primitive(each, 0, params=params) for each in (square, smooth)]
    vanishes = operators["logical_and"].primitive(*is_zero, params=params)
    return operators["where"].primitive(vanishes, smooth, square, params=params)


@cython.final
cdef class Root(Refinement):
    """For a primitive whose result's square is the smooth ``radicand(*operands, params)``."""

    cdef object radicand

    def __cinit__(self, radicand):
        self.radicand = radicand

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef Lineage lineage = Lineage.__new__(Lineage)
        lineage.radicand, lineage.params, lineage.steps = self.radicand, params, ()
        lineage.operands = [kept(each) for each in as_list(operands, count)]
        result.lineage = lineage
        return result


@cython.final
cdef class Rearrangement(Refinement):
    """For a primitive of one operand that commutes with squaring."""

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef Lineage lineage = lineage_of(operands[0], result)
        if lineage is not None and len(lineage.steps) < MOST_STEPS and not is_complex((<Value>operands[0]).type):
            result.lineage = lineage.then(primitive, params, None)
        return result


@cython.final
cdef class Negation(Refinement):
    """For ``negative``."""

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef Lineage lineage = lineage_of(operands[0], result)
        if lineage is not None and len(lineage.steps) < MOST_STEPS:
            result.lineage = lineage.then(operators["multiply"].primitive, params, from_number(-1))
        return result


@cython.final
cdef class Scaling(Refinement):
    """For ``multiply``, which ``commutes``, and ``divide``."""

    cdef bint commutes

    def __cinit__(self, *, bint commutes):
        self.commutes = commutes

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef Lineage first = lineage_of(operands[0], result)
        cdef Lineage second = lineage_of(operands[1], result) if self.commutes else None
        if first is not None and second is not None and first.operands is second.operands:
            if first is second or (first.only_scales() and second.only_scales()):
                return mended(result, first, second)
        elif first is not None and len(first.steps) < MOST_STEPS:
            result.lineage = first.then(primitive, params, <Value>operands[1])
        elif second is not None and len(second.steps) < MOST_STEPS:
            result.lineage = second.then(primitive, params, <Value>operands[0])
        return result


@cython.final
cdef class Squaring(Refinement):
    """For ``square``, and for ``pow`` where the exponent is 2."""

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef Lineage lineage = lineage_of(operands[0], result)
        if lineage is None or (count == 2 and not is_two(<Value>operands[1])):
            return result
        return mended(result, lineage, lineage)


cdef bint is_two(Value exponent) except -1:
    return exponent.ndim == 0 and in_host_memory(exponent) and item_at(exponent.data, exponent.type) == 2
