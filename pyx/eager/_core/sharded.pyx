"""The little that the core knows of sharded values. ``eager.distributed`` has the rest."""

cimport cython

from eager._core.dispatch cimport Deferred, Wrapper, wrap
from eager._core.value cimport describe_as

engine = None


@cython.final
@cython.no_gc
cdef class Pieces(Value):
    """A sharded value's pieces."""


def install(Trace trace not None):
    """Make ``trace`` the one that runs operations on sharded values."""
    global engine
    trace.level = SHARDED
    engine = trace


def installed():
    return engine


def sharded(Value model not None, layout, list values not None, tuple index not None):
    """A sharded value of the shape, dtype and device of ``model``."""
    cdef Pieces pieces = Pieces.__new__(Pieces)
    cdef Value value
    for value in values:
        if value is None or value.level or engine is None:
            raise TypeError("a piece is a value that no transform follows")
    describe_as(pieces, model, 0)
    pieces.weak = 0
    pieces.layout, pieces.values, pieces.index, pieces.elements = layout, values, index, {}
    return wrap(engine, pieces, None, 0)


cpdef object layout_of(Value value):
    if engine is None or value is None:
        return None
    while value.level:
        value = (<Wrapper>value).inner
    if type(value) is Pieces:
        return (<Pieces>value).layout
    return (<Deferred>value).layout if type(value) is Deferred else None


cdef Value conformed(Value value, object layout):
    return value if engine is None else engine.conformed(value, layout)
