# "May I skip the general route?" The general route is `read`, `apply` and `write`. A shortcut gives the same bits, and
# may be taken only where one of these says so.

cimport eager._core.dispatch as dispatch
cimport eager._core.modes as modes
from eager._core.cell cimport Cell
from eager._core.value cimport LOOSE, Value, in_host_memory


cdef inline bint shortcuts_allowed() noexcept:
    # For a shortcut whose kernels a profile sees, so that only `shortcuts.general_route` rules it out.
    return not modes.general_route


cdef inline bint is_unobserved() noexcept:
    # No thread records, profiles or inspects, so nothing would miss a call of `apply`.
    return not dispatch.observers


cdef inline bint is_direct(Cell root) noexcept:
    # The root's dense value is all there is to it: no transform follows it, and no link, loan or overlay redirects it.
    return root.value.data != NULL and not root.watched and root.origin is None


cdef inline bint is_plain(Cell root) noexcept:
    # C code may read its elements, and write them if it is their only owner.
    return is_direct(root) and in_host_memory(root.value) and is_unobserved()


cdef inline bint is_plain_value(Value value) noexcept:
    # C code may compute from its elements, and the result needs no mark that `apply` would give it.
    return in_host_memory(value) and value.role != LOOSE and is_unobserved()
