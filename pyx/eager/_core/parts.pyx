"""The real and imaginary parts of a complex tensor, as views."""

cimport cython

from eager._core.cell cimport Cell, Origin, new_root, path_of, read, root_of, strides_along
from eager._core.convert cimport as_tensor, hold
from eager._core.dispatch cimport Primitive, apply1, apply2
from eager._core.indexing cimport store
from eager._core.layout cimport COMPLEX64, FLOAT32, FLOAT64, MAX_DIMS, as_tuple, is_complex
from eager._core.path cimport Path
from eager._core.value cimport Value, abstract
from eager._kernels.assign cimport zeros_like
from eager._kernels.pointwise cimport cast

from eager._core.traits import spec_of
from eager._core.value import operators


cdef inline int part_type(int type) noexcept:
    return FLOAT32 if type == COMPLEX64 else FLOAT64


cdef Value part_of(Cell whole, bint imaginary):
    cdef Value value = read(whole)
    if imaginary:
        return apply1(<Primitive?>operators["imag"].primitive, value, None)
    return cast(value, part_type(value.type))


@cython.final
cdef class Part:
    """The link behind such a view."""

    cdef Cell whole
    cdef bint imaginary

    def __cinit__(self, Cell whole not None, bint imaginary):
        self.whole, self.imaginary = whole, imaginary

    def read(self):
        return part_of(self.whole, self.imaginary)

    def write(self, Value value not None):
        other = part_of(self.whole, not self.imaginary)
        real, imaginary = (other, value) if self.imaginary else (value, other)
        joined = apply2(<Primitive?>operators["complex"].primitive, real, imaginary, None, False)
        store(root_of(self.whole), path_of(self.whole), joined)


cdef Cell part(Cell whole, bint imaginary):
    cdef Cell root = root_of(whole), cell
    cdef Py_ssize_t strides[MAX_DIMS]
    cdef Py_ssize_t stride = 2
    cdef int i
    if whole.scalar:
        return new_root(part_of(whole, imaginary), True)
    cdef Path path = path_of(whole)
    cell = new_root(abstract(path.dims, path.ndim, part_type(root.value.type), root.value.device), False)
    cell.origin = Origin.__new__(Origin)
    cell.origin.link, cell.origin.parent, cell.readonly = Part.__new__(Part, whole, imaginary), whole, whole.readonly
    if path.size > 1 and whole is root and root.origin is None:
        for i in range(path.ndim - 1, -1, -1):
            strides[i], stride = stride, stride * path.dims[i]
        cell.origin.strides = as_tuple(strides, path.ndim)
    elif path.size > 1:
        cell.origin.strides = tuple([2 * each for each in strides_along(root, path)])
    return cell


@cython.binding(True)
def real(x, /):
    """The real part, as a view."""
    cdef Cell tensor = as_tensor(x)
    return part(tensor, False) if is_complex(root_of(tensor).value.type) else tensor


@cython.binding(True)
def imag(x, /):
    """The imaginary part, as a view. For a real tensor it is read-only zeros."""
    cdef Cell tensor = as_tensor(x), nothing
    if is_complex(root_of(tensor).value.type):
        return part(tensor, True)
    nothing = hold(zeros_like(spec_of(tensor)), tensor.scalar)
    nothing.readonly = not tensor.scalar
    return nothing
