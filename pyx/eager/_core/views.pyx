"""The view functions. Each takes a tensor and gives a view, or takes a value and gives a value."""

from eager._core.cell cimport Cell, new_root, path_of, put_in_c_order, read, root_of
from eager._core.convert cimport as_tensor
from eager._core.indexing cimport store, view_of
from eager._core.layout cimport BOOL, MAX_DIMS, as_tuple, axis_index, checked_size, parse_dims
from eager._core.memory cimport retain
from eager._core.path cimport Path, whole
from eager._core.value cimport Value
from eager._kernels.assign cimport reshape as reshape_value, view

from eager._core.cell import linked


cdef object subject(object x):
    return x if isinstance(x, Value) else as_tensor(x)


cdef Path base_path(object x):
    return whole((<Value>x).dims, (<Value>x).ndim) if isinstance(x, Value) else path_of(<Cell>x)


cdef object along(object x, Path path):
    return view(<Value>x, path) if isinstance(x, Value) else view_of(<Cell>x, path)


def permute(x, axes):
    """``x`` with its axes in the order given, or reversed for None."""
    cdef int order[MAX_DIMS]
    cdef unsigned long long seen = 0
    x = subject(x)
    cdef Path path = base_path(x)
    cdef int i
    axes = range(path.ndim - 1, -1, -1) if axes is None else tuple(axes)
    if len(axes) != path.ndim:
        raise ValueError(f"permute_dims: axes {axes} do not match shape {path.shape}")
    for i in range(path.ndim):
        order[i] = axis_index("permute_dims", axes[i], path.ndim)
        if seen >> order[i] & 1:
            raise ValueError(f"permute_dims: axes {axes} name an axis twice")
        seen |= 1ULL << order[i]
    return along(x, path.permuted(order))


def broadcast(x, shape):
    """``x`` stretched to ``shape``. As a tensor it is read-only."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = parse_dims("broadcast_to", shape, dims)
    x = subject(x)
    checked_size(dims, ndim, (<Value>x).type if isinstance(x, Value) else root_of(<Cell>x).value.type)
    stretched = along(x, base_path(x).stretched(dims, ndim))
    if isinstance(stretched, Cell):
        (<Cell>stretched).readonly = True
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


class Reshaped:
    """The link behind a reshape that merges axes of a root which NumPy would not have in C order."""

    def __init__(self, base, shape):
        self.base = base
        self.shape = shape

    def read(self):
        return reshape(read(<Cell?>self.base), self.shape, None)

    def write(self, value):
        cdef Cell base = self.base
        store(root_of(base), path_of(base), reshape(value, base.shape, None))


def reshape(x, shape, copy):
    """``x`` in another shape: a view where NumPy's would be one, unless ``copy`` insists either way."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef Py_ssize_t strides[MAX_DIMS]
    x = subject(x)
    cdef Path base = base_path(x)
    cdef int ndim = infer_dims(base, shape, dims)
    cdef Path path = base.reshaped(dims, ndim), theirs = None
    if isinstance(x, Value):
        return view(<Value>x, path)
    cdef Cell cell = <Cell>x, root = root_of(cell)
    cdef bint aliases = path is not None
    checked_size(dims, ndim, root.value.type)
    if root.origin is not None and root.origin.strides is not None:
        for i, stride in enumerate(root.origin.strides):
            strides[i] = stride
        theirs = base.reshaped_from(dims, ndim, strides)
        aliases = theirs is not None
    if aliases and not copy:
        if theirs is not None and (path is None or path.flat):
            link = Reshaped(cell, as_tuple(dims, ndim))
            return linked(link, cell, link.read(), as_tuple(theirs.step, ndim))
        if path.flat:
            put_in_c_order(root)
        return view_of(cell, path)
    if copy is not None and not copy:
        raise ValueError(f"reshape: shape {shape} of this view needs a copy")
    return new_root(retain(reshape_value(read(cell), dims, ndim)), False)
