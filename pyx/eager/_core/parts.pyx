"""The real and imaginary parts of a complex tensor, as views."""

cimport cython
from cpython.object cimport PyObject

from eager._core.convert cimport as_tensor, hold
from eager._core.dispatch cimport Primitive, apply1, apply2, apply_list, items
from eager._core.indexing cimport store
from eager._core.layout cimport COMPLEX64, FLOAT32, FLOAT64, MAX_DIMS, is_complex
from eager._core.path cimport Path, whole
from eager._core.ref cimport Link, Ref, new_linked, new_root, new_view, read, read_along, read_through, root_of, write
from eager._core.value cimport Value, from_number
from eager._kernels.assign cimport VIEW, zeros_like
from eager._kernels.index cimport GATHER, SCATTER, SCATTER_ADD
from eager._kernels.pointwise cimport cast

from eager._core.traits import spec_of
from eager._core.value import operators


cdef inline int part_type(int type) noexcept:
    return FLOAT32 if type == COMPLEX64 else FLOAT64


cdef Value part_of(Value value, bint imaginary):
    if imaginary:
        return apply1(<Primitive?>operators["imag"].primitive, value, None)
    return cast(value, part_type(value.type))


@cython.final
cdef class Part(Link):
    """The link behind one part of a whole root. It reads and writes only the elements that are asked for."""

    cdef Ref root
    cdef bint imaginary

    def __cinit__(self, Ref root not None, bint imaginary):
        self.root, self.imaginary = root, imaginary

    def read(self):
        return part_of(read(self.root), self.imaginary)

    cdef Value selected(self, Primitive primitive, list others, object params):
        if primitive is VIEW:
            return read_along(self.root, <Path?>params)
        return read_through(self.root, primitive, others, params)

    cdef Value select(self, Primitive primitive, list others, object params):
        return self.counted(part_of(self.selected(primitive, others, params), self.imaginary))

    cdef Value joined(self, Value own, Value other):
        own = cast(own, part_type(self.root.value.type))
        real, imaginary = (other, own) if self.imaginary else (own, other)
        return apply2(<Primitive?>operators["complex"].primitive, real, imaginary, None, False)

    cdef int update(self, Primitive primitive, list others, object params) except -1:
        cdef PyObject* operands[MAX_DIMS + 2]
        cdef Value before, after
        if primitive is not SCATTER and primitive is not SCATTER_ADD:
            before = self.selected(VIEW, None, params)
            path = whole(before.dims, before.ndim)
            after = apply_list(primitive, [part_of(before, self.imaginary), *others], path, True)
            after = self.joined(after, part_of(before, not self.imaginary))
            before = None   # or the write would have to copy the root
            return store(self.root, <Path>params, after)
        primitive.result_spec([self.root.value, *others], params)
        if primitive is SCATTER:
            after = self.joined(others[0], part_of(self.selected(GATHER, others[1:], params), not self.imaginary))
        else:
            after = self.joined(others[0], from_number(-0.0))
        others[0] = after
        for i in range(len(others)):
            operands[i + 1] = items(others)[i]
        return write(self.root, primitive, operands, len(others) + 1, params, 0)


cdef Ref part(Ref tensor, bint imaginary):
    cdef Ref root = root_of(tensor), ref
    if tensor.scalar:
        return new_root(part_of(read(tensor), imaginary), True)
    ref = new_linked(Part.__new__(Part, root, imaginary), root, root.value, part_type(root.value.type))
    ref.origin.strides, ref.origin.interleaved = None if root.origin is None else root.origin.strides, True
    ref.readonly = tensor.readonly
    return ref if tensor is root else new_view(ref, tensor.path)


@cython.binding(True)
def real(x, /):
    """The real part, as a view."""
    cdef Ref tensor = as_tensor(x)
    return part(tensor, False) if is_complex(root_of(tensor).value.type) else tensor


@cython.binding(True)
def imag(x, /):
    """The imaginary part, as a view. For a real tensor it is read-only zeros."""
    cdef Ref tensor = as_tensor(x), nothing
    if is_complex(root_of(tensor).value.type):
        return part(tensor, True)
    nothing = hold(zeros_like(spec_of(tensor)), tensor.scalar)
    nothing.readonly = not tensor.scalar
    return nothing
