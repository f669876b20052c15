"""``A[j]`` and ``x[i:i + 2]`` where a transform hides the numbers: views all the same."""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcpy

from eager._core.dispatch cimport Primitive, apply1, apply_list, items
from eager._core.keys cimport has_same_numbers, integer_indices
from eager._core.layout cimport MAX_DIMS
from eager._core.memory cimport retain
from eager._core.path cimport Path, whole
from eager._core.ref cimport Link, read_through, root_of, strides_along, write
from eager._core.value cimport Value, abstract, device_of
from eager._kernels.assign cimport UPDATE, VIEW
from eager._kernels.index cimport GATHER, SCATTER, SCATTER_ADD

from eager._core.ref import linked
from eager._kernels.assign import InPlace
from eager._kernels.numbers import within


cdef inline bint takes_indices(Primitive primitive) noexcept:
    return primitive is GATHER or primitive is SCATTER or primitive is SCATTER_ADD


@cython.final
cdef class Pick(Link):
    """The link behind such a view. It reads and writes only the elements that are asked for."""

    cdef Ref root
    cdef Key key
    cdef list indices
    cdef Value model

    def __cinit__(self, Ref root not None, Key key not None):
        cdef int i
        if not key.picks or root.root is not None:
            raise TypeError("a pick takes a root and a key of hidden scalars")
        self.root, self.key = root, key
        self.indices = [retain(index) for index in integer_indices(key, root)]
        self.model = abstract(
            key.path.dims + key.covered, key.path.ndim - key.covered, root.value.type,
            root.value.device or device_of(items(self.indices), key.covered),
        )
        # A bad index raises at this line, though no element is read yet. A window's start has been checked.
        for i in range(key.covered):
            if key.windows is None or i not in key.windows:
                apply1(<Primitive?>within, <Value>self.indices[i], (-key.path.dims[i], key.path.dims[i] - 1, True))

    def read(self):
        return read_through(self.root, GATHER, self.indices, (self.key.path, 0))

    def write(self, Value value not None):
        self.scatter(SCATTER, value, self.indices, (self.key.path, 0))

    cdef int scatter(self, Primitive primitive, Value source, list indices, tuple params) except -1:
        cdef PyObject* places[MAX_DIMS + 2]
        cdef list operands = [None, source, *indices]
        memcpy(places, items(operands), len(operands) * sizeof(PyObject*))
        return write(self.root, primitive, places, len(operands), params, 0)

    cdef Path continued(self, Path path):
        # The key's path followed by one within the pick, or None. A broadcast is cheaper to make after the gather.
        cdef Path outer = self.key.path, joined
        cdef int covered = self.key.covered, i
        if path.leading_axes(self.model) or path.flat or path.broadcasts or covered + path.ndim > MAX_DIMS:
            return None
        joined = outer.derive(covered + path.ndim)
        for i in range(covered):
            joined.copy_axis(i, outer, i)
        for i in range(path.rank if path.size else 0):
            joined.advance(outer, covered + i, path.start[i])
        for i in range(path.ndim):
            joined.new_axis(covered + i, path.dims[i])
            if path.axis[i] >= 0:
                joined.axis[covered + i] = outer.axis[covered + path.axis[i]]
                joined.step[covered + i] = outer.step[covered + path.axis[i]] * path.step[i]
        joined.finish()
        return joined

    cdef tuple params_on_root(self, Primitive primitive, object params):
        # Those of the gather or scatter on the root that reaches what `primitive` would in the pick, or None.
        cdef Path path = None
        if takes_indices(primitive):
            path = self.continued(<Path?>params[0])
            return None if path is None else (path, *params[1:])
        if primitive is VIEW or primitive is UPDATE or isinstance(primitive, InPlace):
            if (<Path?>params).size <= self.model.size:     # or it repeats elements, as sliding windows do
                path = self.continued(<Path>params)
        return None if path is None else (path, 0)

    cdef Value select(self, Primitive primitive, list others, object params):
        cdef tuple joined = self.params_on_root(primitive, params)
        if joined is None:
            return Link.select(self, primitive, others, params)
        return self.counted(read_through(self.root, GATHER, self.indices + (others or []), joined))

    cdef int update(self, Primitive primitive, list others, object params) except -1:
        cdef tuple joined = self.params_on_root(primitive, params)
        cdef Value source, before
        if joined is None:
            return Link.update(self, primitive, others, params)
        primitive.result_spec([self.model, *others], params)
        source = others[0]
        if takes_indices(primitive):
            return self.scatter(primitive, source, self.indices + others[1:], joined)
        if primitive is not UPDATE:
            before = read_through(self.root, GATHER, self.indices, joined)
            source = apply_list(primitive, [before, source], whole(before.dims, before.ndim), False)
        return self.scatter(SCATTER, source, self.indices, joined)


cdef Ref picked(Ref ref, Key key):
    cdef Pick pick = Pick.__new__(Pick, root_of(ref), key)
    return linked(pick, ref, pick.model, strides_along(pick.root, key.path)[key.covered:])


cdef bint is_pick_of(object data, Ref root, Key key) except -1:
    if not isinstance(data, Ref) or (<Ref>data).origin is None or type((<Ref>data).origin.link) is not Pick:
        return False
    cdef Pick pick = <Pick>(<Ref>data).origin.link
    return pick.root is root and pick.key.path.equals(key.path) and has_same_numbers(pick.key, key)
