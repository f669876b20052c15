"""The view functions. Each takes a tensor and gives a view, or takes a value and gives a value."""

from libc.stdint cimport uint64_t

from eager._core.convert cimport as_tensor
from eager._core.indexing cimport store, view_of
from eager._core.layout cimport BOOL, MAX_DIMS, as_tuple, axis_index, check_rank, checked_size, parse_dims
from eager._core.memory cimport retain
from eager._core.path cimport Path, whole
from eager._core.ref cimport Link, Ref, new_root, path_of, put_in_c_order, read, root_of, spaced
from eager._core.value cimport Value, is_contiguous
from eager._kernels.assign cimport reshape as reshape_value, view

from eager._core.ref import linked
from eager._core.traits import is_c_ordered


cdef object subject(object x):
    return x if isinstance(x, (Ref, Value)) else as_tensor(x)


cdef Path base_path(object x):
    return path_of(<Ref>x) if isinstance(x, Ref) else whole((<Value>x).dims, (<Value>x).ndim)


cdef object along(object x, Path path):
    return view_of(<Ref>x, path) if isinstance(x, Ref) else view(<Value>x, path)


cpdef object permute(x, axes):
    """``x`` with its axes in the order given, or reversed for None."""
    cdef int order[MAX_DIMS]
    cdef unsigned long long seen = 0
    x = subject(x)
    cdef Path path = base_path(x)
    cdef int i
    if axes is None:
        for i in range(path.ndim):
            order[i] = path.ndim - 1 - i
        return along(x, path.permuted(order))
    axes = tuple(axes)
    if len(axes) != path.ndim:
        raise ValueError(f"permute_dims: axes {axes} do not match shape {path.shape}")
    for i in range(path.ndim):
        order[i] = axis_index("permute_dims", axes[i], path.ndim)
        if seen >> order[i] & 1:
            raise ValueError(f"permute_dims: axes {axes} name an axis twice")
        seen |= 1ULL << order[i]
    return along(x, path.permuted(order))


cpdef object swap(x, first, second):
    """``x`` with two axes exchanged."""
    x = subject(x)
    cdef Path base = base_path(x), path = base.derive(base.ndim)
    cdef int one = axis_index("swapaxes", first, base.ndim), other = axis_index("swapaxes", second, base.ndim), i
    for i in range(base.ndim):
        path.copy_axis(i, base, other if i == one else one if i == other else i)
    path.finish()
    return along(x, path)


cdef uint64_t chosen_axes(str operation, object axes, int ndim) except? 0:
    cdef uint64_t chosen = 0, bit
    for axis in axes if isinstance(axes, tuple) else (axes,):
        bit = <uint64_t>1 << axis_index(operation, axis, ndim)
        if chosen & bit:
            raise ValueError(f"{operation}: axis {axes} names an axis twice")
        chosen |= bit
    return chosen


def squeeze(x, axes):
    """``x`` without an axis of length 1, a tuple of them, or with None all of them."""
    x = subject(x)
    cdef Path base = base_path(x)
    cdef uint64_t gone = 0 if axes is None else chosen_axes("squeeze", axes, base.ndim)
    cdef int kept = 0, i
    for i in range(base.ndim):
        if axes is None and base.dims[i] == 1:
            gone |= <uint64_t>1 << i
        elif gone >> i & 1 and base.dims[i] != 1:
            raise ValueError(f"squeeze: axis {axes} of shape {base.shape} does not have length 1")
        kept += not gone >> i & 1
    cdef Path path = base.derive(kept)
    kept = 0
    for i in range(base.ndim):
        if not gone >> i & 1:
            path.copy_axis(kept, base, i)
            kept += 1
    path.finish()
    return along(x, path)


def expand(x, axes):
    """``x`` with a new axis of length 1 at a position of the result, or at each of a tuple of them."""
    x = subject(x)
    cdef Path base = base_path(x), path
    axes = tuple(axes) if isinstance(axes, tuple) else (axes,)
    check_rank(base.ndim + len(axes))
    path = base.derive(base.ndim + len(axes))
    cdef uint64_t new = chosen_axes("expand_dims", axes, path.ndim)
    cdef int old = 0, i
    for i in range(path.ndim):
        if new >> i & 1:
            path.new_axis(i, 1)
        else:
            path.copy_axis(i, base, old)
            old += 1
    path.finish()
    return along(x, path)


def flip(x, axes):
    """``x`` reversed along an axis, a tuple of them, or with None all of them."""
    x = subject(x)
    cdef Path base = base_path(x), path = base.derive(base.ndim)
    cdef uint64_t turned = ~<uint64_t>0 if axes is None else chosen_axes("flip", axes, base.ndim)
    cdef int i
    for i in range(base.ndim):
        path.copy_axis(i, base, i)
        if turned >> i & 1 and base.dims[i] > 1:
            path.advance(base, i, base.dims[i] - 1)
            path.step[i] = -path.step[i]
    path.finish()
    return along(x, path)


def broadcast(x, shape):
    """``x`` stretched to ``shape``. As a tensor it is read-only."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = parse_dims("broadcast_to", shape, dims)
    x = subject(x)
    checked_size(dims, ndim, (<Value>x).type if isinstance(x, Value) else root_of(<Ref>x).value.type)
    stretched = along(x, base_path(x).stretched(dims, ndim))
    if isinstance(stretched, Ref):
        (<Ref>stretched).readonly = True
    return stretched


def narrow(Value x not None, int axis, Py_ssize_t start, Py_ssize_t stop):
    """``start:stop`` along one axis of a value."""
    cdef Path base = whole(x.dims, x.ndim), path = whole(x.dims, x.ndim)
    axis = axis_index("narrow", axis, x.ndim)
    if not 0 <= start <= stop <= x.dims[axis]:
        raise IndexError(f"narrow: {start}:{stop} is outside shape {x.shape}")
    path.dims[axis] = stop - start
    path.advance(base, axis, start)
    path.finish()
    return view(x, path)


cdef int infer_dims(Path path, object shape, Py_ssize_t* dims) except -1:
    cdef int ndim = parse_dims("reshape", shape, dims), unknown = -1, i
    for i in range(ndim):
        if dims[i] < 0:
            if unknown >= 0:
                raise ValueError(f"reshape: shape {shape} has more than one unknown dimension")
            unknown = i
            dims[i] = 1
    cdef Py_ssize_t known = checked_size(dims, ndim, BOOL)
    if unknown >= 0 and known and path.size % known == 0:
        dims[unknown] = path.size // known
    elif unknown >= 0 or known != path.size:
        raise ValueError(f"reshape: cannot give shape {shape} to a tensor of shape {path.shape}")
    return ndim


class Reshaped(Link):
    """The link behind a reshape that merges axes of a root which NumPy would not have in C order."""

    def __init__(self, base, shape):
        self.base = base
        self.shape = shape

    def read(self):
        return reshape(read(<Ref?>self.base), self.shape, None)

    def write(self, value):
        cdef Ref base = self.base
        store(root_of(base), path_of(base), reshape(value, base.shape, None))


cpdef object ravel(x):
    """The elements of a tensor along one axis: a view if NumPy's array would be C-contiguous, and otherwise a copy."""
    cdef Ref ref = as_tensor(x)
    return as_line(ref) if is_packed_root(ref) else reshape(ref, -1, None if is_c_ordered(ref) else True)


cdef inline bint is_packed_root(Ref ref) noexcept:
    return ref.root is None and ref.origin is None and ref.value.ndim > 1 and in_order(ref.value)


cdef Ref as_line(Ref root):
    cdef Path path = path_of(root).derive(1)
    path.flat, path.dims[0], path.axis[0], path.step[0] = True, root.value.size, 0, 1
    path.finish()
    return view_of(root, path)


cdef inline bint in_order(Value value) noexcept:
    return value.data != NULL and value.size > 1 and is_contiguous(value)


cpdef object reshape(x, shape, copy):
    """``x`` in another shape: a view where NumPy's would be one, unless ``copy`` insists either way."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef Py_ssize_t strides[MAX_DIMS]
    x = subject(x)
    if type(shape) is int and copy is None and isinstance(x, Ref) and is_packed_root(<Ref>x) and shape == -1:
        return as_line(<Ref>x)
    cdef Path base = base_path(x)
    cdef int ndim = infer_dims(base, shape, dims)
    cdef Path path = base.reshaped(dims, ndim), theirs = None
    if not isinstance(x, Ref):
        return view(<Value>x, path)
    cdef Ref ref = <Ref>x, root = root_of(ref)
    cdef bint aliases = path is not None
    checked_size(dims, ndim, root.value.type)
    if root.origin is not None and root.origin.strides is not None:
        for i, stride in enumerate(root.origin.strides):
            strides[i] = stride
        theirs = base.reshaped_from(dims, ndim, strides)
        aliases = theirs is not None
    if aliases and not copy:
        if theirs is not None and (path is None or path.flat):
            link = Reshaped(ref, as_tuple(dims, ndim))
            return linked(link, ref, link.read(), spaced(root, as_tuple(theirs.step, ndim)))
        if path.flat and not in_order(root.value):
            put_in_c_order(root)
        return view_of(ref, path)
    if copy is not None and not copy:
        raise ValueError(f"reshape: shape {shape} of this view needs a copy")
    return new_root(retain(reshape_value(read(ref), dims, ndim)), False)
