"""Squares of roots.

``sqrt(s)`` has no derivative at 0, so the chain rule loses all those of its square, which is just ``s``. A followed
root therefore remembers its operands, and how it has since been viewed and scaled. This finds the squares of such
values, and ``primitives/roots.py`` mends their derivatives where the root is 0.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint16_t, uint32_t, uint64_t

from eager._core.dispatch cimport Primitive, Refinement, Wrapper, as_list, wrap
from eager._core.layout cimport is_complex, itemsize
from eager._core.memory cimport retain
from eager._core.value cimport Value, from_number, in_host_memory, item_at

from eager._core.value import operators

ctypedef fused bits:
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    MOST_STEPS = 4      # which bounds what a root keeps alive


@cython.final
@cython.no_gc
cdef class Source:
    """One result of a root, as ``Root.mend`` sees it."""

    cdef readonly Root kind
    cdef readonly Value root
    cdef readonly list operands
    cdef readonly object params
    cdef public object prepared     # what `mend` keeps for the next square


cdef inline tuple lineage_of(PyObject* value, Wrapper result):
    # None, or a Source and then each step: (primitive, params, the factor or divisor or None).
    return <tuple>(<Wrapper>value).lineage if (<Value>value).level == result.level else None


cdef Value kept(Value value):
    # Without a lineage of its own, or a loop would build a chain of them.
    value = retain(value)
    if not value.level or (<Wrapper>value).lineage is None:
        return value
    return wrap((<Wrapper>value).trace, (<Wrapper>value).inner, (<Wrapper>value).extra, 0)


cdef Value extended(Wrapper result, tuple lineage, Primitive primitive, object params, Value other):
    if lineage is not None and len(lineage) <= MOST_STEPS:
        result.lineage = (*lineage, (primitive, params, None if other is None else kept(other)))
    return result


cdef inline bint has_zero(bits* numbers, Py_ssize_t count) noexcept:
    cdef bits found = 0
    cdef Py_ssize_t i
    for i in range(count):
        found |= <bits>(numbers[i] << 1) == 0
    return found != 0


cdef bint may_hold_zero(Value value) noexcept:
    # Of a fresh result, which fills its storage. One part of a complex number counts.
    while value.level:
        value = (<Wrapper>value).inner
    if not in_host_memory(value) or value.size * itemsize(value.type) != value.storage.nbytes:
        return True
    cdef Py_ssize_t width = itemsize(value.type) >> is_complex(value.type), count = value.storage.nbytes // width
    if width == 2:
        return has_zero(<uint16_t*>value.storage.data, count)
    if width == 4:
        return has_zero(<uint32_t*>value.storage.data, count)
    return has_zero(<uint64_t*>value.storage.data, count)


cdef bint is_same_step(tuple first, tuple second) except -1:
    return first is second or (first[2] is None and first[0] is second[0] and first[1] == second[1])


cdef Value mended(Wrapper product, tuple first, tuple second):
    # Two values from one root make a square if they were viewed alike, and have only been scaled since.
    cdef Source source = first[0]
    cdef Py_ssize_t common = 1
    if not may_hold_zero(product):
        return product
    while common < min(len(first), len(second)) and is_same_step(first[common], second[common]):
        common += 1
    cdef tuple others = first[common:] + second[common:]
    if any([step[2] is None for step in others]):
        return product
    return source.kind.mend(product, source, first[1:common], others)


cdef class Root(Refinement):
    """For a primitive whose result has a smooth square.

    A subclass defines ``mend(square, source, the steps of both factors, the scalings of one of them)``.
    """

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        # A norm must not keep its large operand for nothing, and is quick to look through.
        if result.size < (<Value>operands[0]).size and not may_hold_zero(result):
            return result
        cdef Source source = Source.__new__(Source)
        source.kind, source.params = self, params
        source.root = wrap(result.trace, result.inner, result.extra, 0)
        source.operands = [kept(each) for each in as_list(operands, count)]
        result.lineage = (source,)
        return result


@cython.final
cdef class Rearrangement(Refinement):
    """For a primitive of one operand that commutes with squaring, unless it takes a real part."""

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        if is_complex((<Value>operands[0]).type) > is_complex(result.type):
            return result
        return extended(result, lineage_of(operands[0], result), primitive, params, None)


@cython.final
cdef class Negation(Refinement):
    """For ``negative``."""

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef tuple lineage = lineage_of(operands[0], result)
        if lineage is None:
            return result
        return extended(result, lineage, operators["multiply"].primitive, params, from_number(-1))


@cython.final
cdef class Scaling(Refinement):
    """For ``multiply``, which ``commutes``, and ``divide``."""

    cdef bint commutes

    def __cinit__(self, *, bint commutes):
        self.commutes = commutes

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef tuple first = lineage_of(operands[0], result)
        cdef tuple second = lineage_of(operands[1], result) if self.commutes else None
        if first is None:
            return result if second is None else extended(result, second, primitive, params, <Value>operands[0])
        if second is not None and first[0] is second[0]:
            return mended(result, first, second)
        return extended(result, first, primitive, params, <Value>operands[1])


@cython.final
cdef class Squaring(Refinement):
    """For ``square``, and for ``pow`` where the exponent is 2."""

    cdef Value refine(self, Primitive primitive, PyObject** operands, int count, object params, Wrapper result):
        cdef tuple lineage = lineage_of(operands[0], result)
        if lineage is None or (count == 2 and not is_two(<Value>operands[1])):
            return result
        return mended(result, lineage, lineage)


cdef bint is_two(Value exponent) except -1:
    return exponent.ndim == 0 and in_host_memory(exponent) and item_at(exponent.data, exponent.type) == 2
