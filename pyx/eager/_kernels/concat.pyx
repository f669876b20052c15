"""Joining values along an old axis or a new one."""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcmp

from eager._core.dispatch cimport Primitive, Pull, apply_list, expect
from eager._core.layout cimport MAX_DIMS, axis_index, merge_dims, promote
from eager._core.memory cimport copy_into
from eager._core.path cimport Path, whole
from eager._core.value cimport (
    abstract, allocate, allocate_ordered, device_of, is_broadcast, is_contiguous, stride_order,
)
from eager._kernels.assign cimport view


@cython.final
cdef class Join(Primitive):
    """Its parameter is the result's number of axes from the joined one on. Leading axes broadcast."""

    cdef bint stacks

    def axes(self, operands, int own):
        rest = "".join([chr(ord("a") + k) for k in range(own - 1)])
        return (rest if self.stacks else "*" + rest,) * len(operands), "*" + rest

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[MAX_DIMS + 1]
        expect(self, count, 1, count)
        cdef int own = params, lead = 0, type = (<Value>operands[0]).type, i, k
        cdef int theirs = own - self.stacks
        cdef Value first = <Value>operands[0], part
        cdef bint fits = own > 0
        for i in range(count):
            lead = max(lead, (<Value>operands[i]).ndim - theirs)
            fits &= (<Value>operands[i]).ndim >= theirs
        for k in range(lead + own if fits else 0):
            dims[k] = 1 if k < lead else 0 if k == lead else first.dims[first.ndim + k - lead - own]
        for i in range(count if fits else 0):
            part = <Value>operands[i]
            type = promote(type, part.type)
            fits &= merge_dims(dims, lead, part.dims, part.ndim - theirs)
            for k in range(1, own):
                fits &= part.dims[part.ndim - k] == dims[lead + own - k]
            dims[lead] += 1 if self.stacks else part.dims[part.ndim - own]
            if dims[lead] < 0:
                raise ValueError(f"{self.name}: the result would be too big")
        if not fits:
            raise ValueError(f"{self.name}: the operands' shapes do not match")
        return abstract(dims, lead + own, type, device_of(operands, count))

    cdef Path piece(self, Path joined, Py_ssize_t* position, Value part):
        # The next operand's place in the result.
        cdef Path path = joined.derive(joined.ndim - self.stacks)
        cdef int i
        for i in range(path.ndim):
            path.copy_axis(i, joined, i + self.stacks)
        path.start[0] = position[0]
        if not self.stacks:
            path.dims[0] = part.dims[part.ndim - joined.ndim]
        position[0] += 1 if self.stacks else path.dims[0]
        path.finish()
        return path

    cdef int allocate_like(self, Value result, PyObject** operands, int count, int own) except -1:
        # Large operands that share a memory order other than C's pass it on. A new axis is then the slowest.
        cdef int order[MAX_DIMS + 1]
        cdef int other[MAX_DIMS]
        cdef int ndim = result.ndim - self.stacks, i
        cdef int* first = order + self.stacks
        cdef bint turned = False
        for i in range(count):
            if result.size <= 512 or (<Value>operands[i]).ndim != ndim or is_broadcast(<Value>operands[i]):
                return allocate(result)
            stride_order(<Value>operands[i], &other[0] if i else first)
            if is_contiguous(<Value>operands[i]) or (i and memcmp(first, other, ndim * sizeof(int))):
                return allocate(result)
        for i in range(ndim):
            turned |= first[i] != i
            first[i] += self.stacks and first[i] >= result.ndim - own
        if self.stacks:
            order[0] = result.ndim - own
        return allocate_ordered(result, order) if turned else allocate(result)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params)
        cdef int own = params, i
        cdef Path joined = whole(result.dims + result.ndim - own, own)
        cdef Py_ssize_t position = 0
        self.allocate_like(result, operands, count, own)
        for i in range(count):
            copy_into(self.piece(joined, &position, <Value>operands[i]).locate(result), <Value>operands[i])
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Value grad = <Value>cotangent
        cdef int own = step.params, i
        cdef Path joined = whole(grad.dims + grad.ndim - own, own), path
        cdef Py_ssize_t position = 0
        for i in range(step.count):
            path = self.piece(joined, &position, <Value>step.operands[i])
            if step.wants(i):
                step.give(i, view(grad, path))
        return 0


cdef Join CONCAT = Join("concat", linear=-1)
cdef Join STACK = Join("stack", linear=-1)
CONCAT.reversible = STACK.reversible = STACK.stacks = True


cdef Value join(Join primitive, list values, object axis):
    if not values:
        raise ValueError(f"{primitive.name}: need at least one array")
    cdef Value first = values[0], part
    cdef int ndim = first.ndim + primitive.stacks, i
    cdef bint fits
    if ndim == 0:
        raise ValueError("concat: 0-d arrays cannot be concatenated; use stack")
    cdef int joined = axis_index(primitive.name, axis, ndim)
    for part in values:
        fits = part.ndim == first.ndim
        for i in range(first.ndim if fits else 0):
            fits &= part.dims[i] == first.dims[i] or (i == joined and not primitive.stacks)
        if not fits:
            raise ValueError(f"{primitive.name}: shapes {first.shape} and {part.shape} do not match on axis {axis}")
    return apply_list(primitive, values, ndim - joined, False)


cdef Value concat(list values, object axis):
    return join(CONCAT, values, axis)


cdef Value stack(list values, object axis):
    return join(STACK, values, axis)
