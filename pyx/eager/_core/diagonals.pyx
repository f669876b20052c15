"""Diagonals as views."""

from eager._core.layout cimport MAX_DIMS, axis_index
from eager._core.path cimport Path
from eager._core.ref cimport Ref, new_view, path_of, put_in_c_order, root_of


cdef extern from "Python.h":
    Py_ssize_t clipped_index "PyNumber_AsSsize_t"(object, void*) except? -1


cdef void flatten(Path path) noexcept:
    cdef Py_ssize_t strides[MAX_DIMS]
    cdef Py_ssize_t stride = 1, start = 0
    cdef int i
    for i in range(path.rank - 1, -1, -1):
        strides[i] = stride
        start += path.start[i] * stride
        path.start[i] = 0
        stride *= path.source[i]
    path.start[0], path.flat = start, True
    for i in range(path.ndim):
        if path.axis[i] >= 0:
            path.step[i] *= strides[path.axis[i]]
            path.axis[i] = 0


def diagonal(Ref x not None, offset, axis1, axis2, bint readonly):
    """A view with the two axes removed and their diagonal last.

    It is None for a stack whose root does not count as C-ordered: a path would mislead ``reshape`` about its strides.
    """
    cdef Path base = path_of(x), path
    cdef Ref root = root_of(x), view
    if base.ndim < 2:
        raise ValueError(f"diagonal: shape {base.shape} has fewer than two axes")
    cdef int first = axis_index("diagonal", axis1, base.ndim), second = axis_index("diagonal", axis2, base.ndim)
    cdef int last = 0, i
    if first == second:
        raise ValueError(f"diagonal: axis1 and axis2 are both {first}")
    cdef Py_ssize_t shift = min(max(clipped_index(offset, NULL), -base.dims[first]), base.dims[second])
    cdef Py_ssize_t top = max(-shift, 0), left = max(shift, 0)
    cdef Py_ssize_t length = min(base.dims[first] - top, base.dims[second] - left)
    cdef bint c_ordered = root.origin is None or root.origin.strides is None
    if not c_ordered and base.ndim > 2:
        return None
    if length > 1 and base.axis[first] != base.axis[second] and min(base.axis[first], base.axis[second]) >= 0:
        # One step moves along two axes of the source, which only a flat path can say.
        path = base.derive(base.ndim)
        for i in range(base.ndim):
            path.copy_axis(i, base, i)
        flatten(path)
        base = path
        if c_ordered:
            put_in_c_order(root)
    path = base.derive(base.ndim - 1)
    for i in range(base.ndim):
        if i != first and i != second:
            path.copy_axis(last, base, i)
            last += 1
    path.new_axis(last, length)
    if length:
        path.advance(base, first, top)
        path.advance(base, second, left)
    if length > 1:
        path.axis[last] = max(base.axis[first], base.axis[second])
        path.step[last] = base.step[first] + base.step[second]
    path.finish()
    view = new_view(x, path)
    view.readonly |= readonly
    return view
