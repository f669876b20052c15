# "Am I the only owner?" Memory is reused only when no one can tell, and these are the only places that ask.

from cpython.object cimport PyObject

cimport eager._core.modes as modes
from eager._core.storage cimport references
from eager._core.value cimport Value, is_broadcast


cdef inline bint is_only_owner(PyObject* item, Py_ssize_t held) noexcept:
    # Whether the `held` references that the caller knows of are all there are. Of a value, this lets it be donated.
    return references(item) == held and not modes.general_route


cdef inline bint has_private_memory(Value value, Py_ssize_t users) noexcept:
    # Whether a dense value's elements can change unseen by all but so many values on its storage, itself included.
    return not value.storage.sharers and is_only_owner(<PyObject*>value.storage, users) and not is_broadcast(value)
