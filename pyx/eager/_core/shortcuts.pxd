# "May I skip the general route?" The general route is `read`, `apply` and `write`. A shortcut gives the same bits, and
# may be taken only where one of these says so, or `is_direct` or `is_plain` of ref.pxd, which ask it of a tensor.

cimport eager._core.dispatch as dispatch
cimport eager._core.modes as modes
from eager._core.value cimport FROM_NDARRAY, Value, in_host_memory


cdef inline bint shortcuts_allowed() noexcept:
    # For a shortcut whose kernels a profile sees, so that only `shortcuts.general_route` rules it out.
    return not modes.general_route


cdef inline bint is_unobserved() noexcept:
    # No thread records, profiles or inspects, so nothing would miss a call of `apply`.
    return not dispatch.observers


cdef inline bint is_plain_value(Value value) noexcept:
    # C code may compute from its elements, and the result needs no mark that `apply` would give it.
    return in_host_memory(value) and value.role != FROM_NDARRAY and is_unobserved()
