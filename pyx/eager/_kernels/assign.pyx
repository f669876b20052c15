"""Views and writes: ``view``, ``update`` with its in-place forms, and ``full``."""

cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport Pull, apply1, apply2, expect
from eager._core.layout cimport DTYPES, MAX_DIMS, UINT8, is_complex, is_inexact, itemsize, merge_dims, parse_dims
from eager._core.memory cimport copy_into, duplicate, overlaps, packed_copy, retain, reusable
from eager._core.ownership cimport is_only_owner
from eager._core.path cimport whole
from eager._core.routine cimport sweep
from eager._core.sharded cimport layout_of
from eager._core.storage cimport new_storage
from eager._core.value cimport abstract, allocate, device_of, is_shared, same_shape
from eager._kernels.pointwise cimport Signature, check_fits, signature_of
from eager._kernels.transfer cimport placed

from eager._core.value import operators

cdef enum:
    FEW_ZEROS = 256
    LAZY_ZEROS = 1 << 20    # bytes from which untouched pages beat filling a recycled buffer


cdef Path path_of(Primitive primitive, object params):
    if type(params) is not Path:
        raise TypeError(f"{primitive.name} takes a path")
    return <Path>params


@cython.final
cdef class View(Primitive):
    """The elements that a path selects. It copies only if a flat path meets scattered memory."""

    def axes(self, operands, Path path not None):
        source, selected = path.labels()
        return (source,), selected

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        cdef Path path = path_of(self, params)
        expect(self, count, 1, 1)
        cdef int lead = path.leading_axes(<Value>operands[0]), i
        for i in range(lead + path.ndim):
            dims[i] = (<Value>operands[0]).dims[i] if i < lead else path.dims[i - lead]
        return abstract(dims, lead + path.ndim, (<Value>operands[0]).type, device_of(operands, 1))

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Path path = path_of(self, params)
        expect(self, count, 1, 1)
        cdef Value found = path.locate(<Value>operands[0])
        if found is None:
            return path.locate(packed_copy(<Value>operands[0], (<Value>operands[0]).type))
        return found

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef Path path = <Path>step.params, back
        cdef Value part = <Value>cotangent, total
        cdef int lead = part.ndim - path.ndim, i
        if path.broadcasts:
            path = path.unstretched()
            for i in range(part.ndim):
                dims[i] = part.dims[i] if i < lead else path.dims[i - lead]
            part = step.summed_to(part, dims, part.ndim)
        cdef bint first = not step.has(0)
        if first:
            back = path.inverse()
            if back is not None:
                return step.give(0, view(part, back))
        total = step.take(0)
        first &= layout_of(total) is None and layout_of(part) is None   # only the accumulator leaves a sum pending
        total = apply2(UPDATE if first else accumulator(), total, part, path, is_only_owner(<PyObject*>total, 1))
        return step.give(0, total)


cdef Value writable(Value base, Value result, Path path, bint donate, bint overwritten):
    if donate and base.device == result.device and same_shape(base, result) and not base.weak and reusable(base):
        if not path.flat or path.locate(base) is not None:
            return base
    allocate(result)
    if not overwritten:
        copy_into(result, base)
    return result


cdef class Update(Primitive):
    """The base with the elements on a path replaced by the second operand, broadcast and cast."""

    def axes(self, operands, Path path not None):
        source, selected = path.labels()
        return (source, selected), source

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        cdef Path path = path_of(self, params)
        expect(self, count, 2, 2)
        cdef Py_ssize_t* base = (<Value>operands[0]).dims
        cdef Py_ssize_t* source = (<Value>operands[1]).dims
        cdef int base_lead = path.leading_axes(<Value>operands[0])
        cdef int source_lead = (<Value>operands[1]).ndim - path.ndim
        cdef int lead = max(base_lead, source_lead), i
        cdef bint fits = not path.broadcasts
        for i in range(lead + path.rank):
            dims[i] = 1 if i < lead else path.source[i - lead]
        merge_dims(dims, lead, base, base_lead)
        fits &= merge_dims(dims, lead, source, max(source_lead, 0))
        for i in range(max(-source_lead, 0), path.ndim):
            fits &= source[source_lead + i] == 1 or source[source_lead + i] == path.dims[i]
        if not fits:
            raise ValueError(f"{self.name}: cannot write shape {(<Value>operands[1]).shape} into {path.shape}")
        if type(self) is Update:
            check_fits(<Value>operands[1], (<Value>operands[0]).type)
        return abstract(dims, lead + path.rank, (<Value>operands[0]).type, device_of(operands, 2))

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params)
        cdef Value source = <Value>operands[1]
        cdef Path path = <Path>params
        result = writable(<Value>operands[0], result, path, donate, path.is_whole())
        cdef Value target = path.locate(result)
        if is_shared(target) and overlaps(target, source):
            source = duplicate(source)
        copy_into(target, source)
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Path path = <Path>step.params
        cdef bint owned
        if step.wants(1):
            step.give(1, retain(view(<Value>cotangent, path)))
        if step.wants(0) and not path.is_whole():
            owned = is_only_owner(<PyObject*>cotangent, 1)
            step.give(0, apply2(UPDATE, <Value>cotangent, zero((<Value>cotangent).type), path, owned))
        return 0


cdef inline int kind_rank(int type) noexcept:
    return 4 if is_complex(type) else 3 if is_inexact(type) else 1 if type >= UINT8 else 2 if type else 0


cdef bint same_kind(int source, int target) noexcept:
    return kind_rank(source) <= kind_rank(target)


@cython.final
cdef class InPlace(Update):
    """The base with the elements on a path replaced by ``operation(those elements, the second operand)``."""

    cdef readonly Pointwise operation

    def decompose(self, operands, Path path not None):
        base, operand = operands
        return UPDATE(base, self.operation(VIEW(base, params=path), operand), params=path)

    cdef Signature signature(self, Value base, PyObject* operand):
        cdef PyObject* operands[2]
        operands[0] = <PyObject*>base
        operands[1] = operand
        cdef Signature signature = signature_of(self.operation, operands)
        if not same_kind(signature.result, base.type):
            raise TypeError(
                f"{self.name}: the result is {DTYPES[signature.result]}, which cannot be cast to the target's "
                f"{base.dtype} within its kind; convert the operand with astype"
            )
        return signature

    cdef bint can_fail(self, PyObject** operands) except -1:
        return self.operation.can_fail(operands)

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Value result = Update.deduce(self, operands, count, params)
        self.signature(result, operands[1])
        return result

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[3]
        cdef Path path = path_of(self, params)
        expect(self, count, 2, 2)
        cdef Value base = <Value>operands[0], source = <Value>operands[1], result = base, before, target, combined
        cdef bint everything = path.is_whole()
        cdef bint plainly_fits = everything and (source.ndim == 0 or same_shape(source, base))
        plainly_fits &= base.device == device_of(operands, 2)
        if not (plainly_fits and donate and path.leading_axes(base) == 0 and not base.weak and reusable(base)):
            result = Update.deduce(self, operands, count, params)
        cdef Signature signature = self.signature(result, operands[1])
        if result is not base:
            result = writable(base, result, path, donate, everything)
        target = result if everything else path.locate(result)
        before = base if everything else target
        if is_shared(target) and source is not before and overlaps(target, source):
            source = duplicate(source)
        combined = target
        if signature.result != target.type or signature.routine.code.raises:
            combined = abstract(target.dims, target.ndim, signature.result, target.device)
            allocate(combined)
        places[0] = <PyObject*>before
        places[1] = <PyObject*>source
        places[2] = <PyObject*>combined
        sweep(signature.routine, places, combined, 2)
        if combined is not target:
            copy_into(target, combined)
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        # Only addition is reversible as it stands; the others are decomposed.
        if step.wants(1):
            step.give(1, retain(view(<Value>cotangent, <Path>step.params)))
        if step.wants(0):
            step.give(0, <Value>cotangent)
        return 0


@cython.final
cdef class Full(Primitive):
    """Its operand, repeated over new last axes of the shape that is its parameter, in memory of its own."""

    def axes(self, operands, params):
        return ("",), "*" * len(params)

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        expect(self, count, 1, 1)
        cdef Value fill = <Value>operands[0]
        cdef int i
        for i in range(fill.ndim):
            dims[i] = fill.dims[i]
        return abstract(dims, fill.ndim + parse_dims("full", params, dims + fill.ndim), fill.type, fill.device)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params), fill = <Value>operands[0]
        cdef Py_ssize_t size = itemsize(fill.type)
        cdef bint known = fill.ndim == 0 and not fill.device and not fill.storage.serial
        if known and result.size * size >= LAZY_ZEROS and not any(fill.data[:size]):
            allocate(result, True)
        else:
            allocate(result)
            copy_into(result, with_unit_axes(fill, result.ndim))
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef Value fill = <Value>step.operands[0], total = <Value>cotangent
        cdef int i
        for i in range(total.ndim):
            dims[i] = fill.dims[i] if i < fill.ndim else 1
        return step.give(0, reshape(step.summed_to(total, dims, total.ndim), fill.dims, fill.ndim))


cdef Value with_unit_axes(Value value, int ndim):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int i
    if value.ndim == 0:
        return value
    for i in range(ndim):
        dims[i] = value.dims[i] if i < value.ndim else 1
    return whole(value.dims, value.ndim).reshaped(dims, ndim).locate(value)


cdef InPlace new_in_place(Pointwise operation):
    if operation.arity != 2:
        raise TypeError(f"{operation.name} has no in-place form")
    cdef bint adds = operation.name == "add"
    cdef InPlace primitive = InPlace("assign_" + operation.name, linear=2 if adds else 0)
    primitive.operation = operation
    primitive.reversible, primitive.writes = adds, True
    return primitive


cdef Primitive in_place(Pointwise operation):
    if operation.in_place is None:
        operation.in_place = new_in_place(operation)
    return operation.in_place


cdef Primitive ACCUMULATE = None


cpdef Primitive accumulator():
    """The ``assign_add`` that sums cotangents. No tensor is behind it, so its result may be sharded in any way."""
    global ACCUMULATE
    if ACCUMULATE is None:
        ACCUMULATE = new_in_place(operators["add"].primitive)
    return ACCUMULATE


def add_into(Value target not None, Value source not None):
    """Add to a kernel's result a dense value of its shape, dtype and device."""
    cdef PyObject* places[3]
    places[0], places[1], places[2] = <PyObject*>target, <PyObject*>source, <PyObject*>target
    if target.data == NULL or source.data == NULL or not same_shape(target, source) or target.type != source.type:
        raise ValueError("a sum takes two dense values of one shape and dtype")
    sweep(signature_of((<InPlace>accumulator()).operation, places).routine, places, target, 2)


cdef Value view(Value value, Path path):
    return value if path.is_whole() and not value.weak else apply1(VIEW, value, path)


cdef Value broadcast(Value value, const Py_ssize_t* dims, int ndim):
    return view(value, whole(value.dims, value.ndim).stretched(dims, ndim))


cdef Value reshape(Value value, const Py_ssize_t* dims, int ndim):
    return view(value, whole(value.dims, value.ndim).reshaped(dims, ndim))


cdef int own_axes_first(Value operand, int own, Value result, int lead, int* order) noexcept:
    cdef int kept = 0, filled = 0, first = lead - own, i
    cdef bint spans
    for spans in (True, False):
        kept = filled
        for i in range(lead):
            if (i >= first and operand.dims[i - first] == result.dims[i]) == spans:
                order[filled] = i
                filled += 1
    return kept


cdef Value led_by(Value value, int ndim, const int* order, int lead):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int axes[MAX_DIMS]
    cdef int missing = ndim - value.ndim, i
    for i in range(ndim):
        dims[i] = 1 if i < missing else value.dims[i - missing]
        axes[i] = order[i] if i < lead else i
    return view(value, whole(value.dims, value.ndim).stretched(dims, ndim).permuted(axes))


cdef Value zero(int type):
    cdef Value value = abstract(NULL, 0, type)
    allocate(value, True)
    return value


cpdef Value zeros_like(Value model):
    """Zeros that take no memory until something is written into them."""
    if model is None:
        raise TypeError("zeros_like takes a value")
    if model.device:
        return broadcast(placed(zero(model.type), model.type, model.device), model.dims, model.ndim)
    cdef Value zeros = abstract(model.dims, model.ndim, model.type)
    cdef int i
    if zeros.size * itemsize(zeros.type) <= FEW_ZEROS:
        allocate(zeros, True)
        return zeros
    zeros.storage = new_storage(itemsize(zeros.type), True)
    zeros.data = zeros.storage.data
    for i in range(zeros.ndim):
        zeros.strides[i] = 0
    return zeros


VIEW = View("view", linear=1)
VIEW.launches = False
UPDATE = Update("assign", linear=2)
FULL = Full("full", linear=1)
UPDATE.writes = True
VIEW.reversible = UPDATE.reversible = FULL.reversible = True
full = FULL
update = UPDATE
viewing = VIEW
