"""The pointwise family: type resolution and the kernel. ``slopes`` adds the derivatives."""

cimport cython
from cpython.list cimport PyList_GET_SIZE
from libc.stdint cimport int64_t

from eager._core.dispatch cimport Pull, apply1, apply2, expect, items
from eager._core.layout cimport (
    BFLOAT16, BOOL, COMPLEX128, DTYPES, FLOAT32, FLOAT64, INT64, MAX_DIMS, TYPE_COUNT, UINT64, UINT8, is_complex,
    is_integer, itemsize, merge_dims, type_of,
)
from eager._core.loops cimport cast_loop, ufunc_loop
from eager._core.memory cimport copy_into, reusable
from eager._core.routine cimport new_routine, sweep
from eager._core.value cimport (
    HUGE, WEAK, abstract, allocate, allocate_ordered, device_of, is_broadcast, is_shared, item_at, same_shape,
    stride_order,
)

import numpy as np

from eager._core.dtypes import common_dtype
from eager._core.value import operators

cdef enum:
    # Operand kinds are the types, then Python's numbers by the type that holds them.
    WEAK_INT = TYPE_COUNT
    WEAK_UINT, WEAK_HUGE, WEAK_FLOAT, WEAK_COMPLEX
    KINDS

KEEP_WEAK = keep_weak = "weak"


cdef inline int kind_of(Value value) noexcept:
    if not value.weak or value.type == BOOL:
        return value.type
    if value.weak == HUGE:
        return WEAK_HUGE
    if value.type == FLOAT64:
        return WEAK_FLOAT
    return WEAK_INT if value.type == INT64 else WEAK_UINT if value.type == UINT64 else WEAK_COMPLEX


cdef object resolver_argument(Value value):
    cdef int kind = kind_of(value)
    if kind < TYPE_COUNT:
        return DTYPES[kind]
    return float if kind == WEAK_FLOAT else complex if kind == WEAK_COMPLEX else int


cdef int check_fits(Value number, int type) except -1:
    cdef int bits = 8 * itemsize(type)
    cdef int64_t value
    cdef bint fits
    if not number.weak or number.data == NULL or not is_integer(type):
        return 0
    if number.type == INT64:
        value = (<int64_t*>number.data)[0]
        if type >= UINT8:
            fits = value >= 0 and (bits == 64 or value >> bits == 0)
        else:
            fits = value >> (bits - 1) in (0, -1)
    else:
        fits = number.weak != HUGE and (number.type != UINT64 or type == UINT64)
    if not fits:
        raise OverflowError(
            f"Python integer {int(item_at(number.data, number.type))} is out of bounds for {DTYPES[type]}"
        )
    return 0


@cython.final
cdef class Signature:
    pass


cdef tuple resolve_bfloat16(Pointwise primitive, Signature signature, tuple arguments):
    # It runs float32's loop. Where float16 would be the common type, Python's numbers and the result are rounded.
    own, single = DTYPES[<int>BFLOAT16], DTYPES[<int>FLOAT32]
    cdef bint stays = common_dtype(*[each() if isinstance(each, type) else each for each in arguments]) == own
    loop, result = primitive.resolve(tuple([single if each is own else each for each in arguments]))
    for i, each in enumerate(arguments if stays else ()):
        signature.rounded |= (isinstance(each, type) and (<InnerLoop?>loop).types[i] == FLOAT32) << i
    if stays and primitive.name == "nextafter":     # whose step is no float32's
        loop = ufunc_loop(np.nextafter, (own,) * 3)
    return loop, own if stays and result == single else result


cdef Signature new_signature(Pointwise primitive, PyObject** operands):
    cdef Signature signature = Signature.__new__(Signature)
    cdef int arity = primitive.arity, i
    cdef int types[4]
    cdef int registers[4]
    cdef InnerLoop loop
    arguments = tuple([resolver_argument(<Value>operands[i]) for i in range(arity)])
    if any([(<Value>operands[i]).type == BFLOAT16 for i in range(arity)]):
        loop, result = resolve_bfloat16(primitive, signature, arguments)
    else:
        loop, result = primitive.resolve(arguments)
    if loop is None or loop.arity != arity:
        raise TypeError(f"{primitive.name}: its loop does not take {arity} operands")
    loop.source = (primitive.name, primitive.expression)
    signature.loop = loop
    signature.result = types[arity] = type_of(result)
    for i in range(arity):
        types[i] = (<Value>operands[i]).type
        registers[i] = i
        signature.narrows |= arguments[i] is int and is_integer(loop.types[i])
    signature.routine = new_routine(types, arity, arity + 1)
    emit_call(signature.routine, signature, registers, arity)
    return signature


cdef int emit_call(Routine routine, Signature signature, const int* sources, int target) except -1:
    cdef InnerLoop loop = signature.loop
    cdef int registers[4]
    cdef int narrow, i
    for i in range(loop.arity):
        narrow = routine.converted(sources[i], BFLOAT16) if signature.rounded >> i & 1 else sources[i]
        registers[i] = routine.converted(narrow, loop.types[i])
        if narrow != sources[i] and narrow != registers[i]:
            routine.release(narrow)
    if target < 0:
        target = routine.temporary(signature.result)
    registers[loop.arity] = target
    if loop.types[loop.arity] != signature.result:
        registers[loop.arity] = routine.temporary(loop.types[loop.arity])
    routine.emit(loop, registers)
    for i in range(loop.arity):
        if registers[i] != sources[i]:
            routine.release(registers[i])
    if registers[loop.arity] != target:
        registers[0], registers[1] = registers[loop.arity], target
        routine.emit(cast_loop(loop.types[loop.arity], signature.result), registers)
        routine.release(registers[0])
    return target


cdef Signature signature_of(Pointwise primitive, PyObject** operands):
    cdef Py_ssize_t key = 0
    cdef Signature signature
    cdef int i
    for i in range(primitive.arity):
        key = key * KINDS + kind_of(<Value>operands[i])
    if key >= PyList_GET_SIZE(primitive.signatures) or items(primitive.signatures)[key] == <PyObject*>None:
        signature = new_signature(primitive, operands)
        primitive.signatures.extend([None] * (key + 1 - len(primitive.signatures)))
        if primitive.signatures[key] is None:   # or another thread was first, and plans may point into its routine
            primitive.signatures[key] = signature
    signature = <Signature>items(primitive.signatures)[key]
    if signature.narrows:
        for i in range(primitive.arity):
            check_fits(<Value>operands[i], signature.loop.types[i])
    return signature


cdef Value broadcast_result(Primitive primitive, PyObject** operands, int count, int type):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = 0, i
    if covers(operands, count):
        return abstract((<Value>operands[0]).dims, (<Value>operands[0]).ndim, type, device_of(operands, count))
    for i in range(count):
        ndim = max(ndim, (<Value>operands[i]).ndim)
    for i in range(ndim):
        dims[i] = 1
    for i in range(count):
        if not merge_dims(dims, ndim, (<Value>operands[i]).dims, (<Value>operands[i]).ndim):
            shapes = " and ".join([str((<Value>operands[i]).shape) for i in range(count)])
            raise ValueError(f"{primitive.name}: cannot broadcast shapes {shapes} together")
    return abstract(dims, ndim, type, device_of(operands, count))


cdef int allocate_result(Value result, PyObject** operands, int count) except -1:
    # A large result follows the memory order of its first full operand, so that both are walked in order.
    cdef int order[MAX_DIMS]
    cdef int i
    if result.ndim > 1 and result.size > 512:
        for i in range(count):
            if same_shape(<Value>operands[i], result) and not is_broadcast(<Value>operands[i]):
                stride_order(<Value>operands[i], order)
                return allocate_ordered(result, order)
    return allocate(result)


cdef class Pointwise(Primitive):
    """An elementwise primitive.

    ``resolve(kinds)`` maps operand dtypes (``int``, ``float`` or ``complex`` for Python numbers) to
    ``(inner loop, result dtype)``.
    """

    def __init__(self, str name not None, int arity, resolve, *, bint compares=False, bint differentiable=False):
        if self.signatures is not None or not 1 <= arity <= 3:
            raise ValueError(f"{name}: a pointwise primitive has one to three operands")
        Primitive.__init__(self, name, differentiable=differentiable)
        self.arity = arity
        self.compares = compares
        self.resolve = resolve
        self.signatures = []

    def axes(self, operands, params):
        return ("",) * self.arity, ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, max(self.arity, 1), self.arity)
        return describe_result(self, signature_of(self, operands), operands, params)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[4]
        cdef int i
        if count != self.arity or count == 0:
            expect(self, count, max(self.arity, 1), self.arity)
        cdef Signature signature = signature_of(self, operands)
        cdef Value result
        if donate and can_hold_result(signature, operands, count):
            result = <Value>operands[0]
        else:
            result = describe_result(self, signature, operands, params)
            allocate_result(result, operands, count)
        for i in range(count):
            places[i] = operands[i]
        places[count] = <PyObject*>result
        sweep(signature.routine, places, result, count)
        return result

    def loop_for(self, list operands not None):
        """The inner loop that it runs on these operands."""
        self.result_spec(operands)
        values = [<Value?>each for each in operands]
        return signature_of(self, items(values)).loop

    def loop_dtypes(self, list operands not None):
        """The dtypes to which it converts these operands."""
        return self.loop_for(operands).dtypes[:self.arity]

    cdef bint can_fail(self, PyObject** operands) except -1:
        return signature_of(self, operands).routine.code.raises


cdef inline bint covers(PyObject** operands, int count) noexcept:
    # Whether the first operand plainly has the result's shape.
    cdef int i
    for i in range(1, count):
        if (<Value>operands[i]).ndim and not same_shape(<Value>operands[0], <Value>operands[i]):
            return False
    return True


cdef inline bint can_hold_result(Signature signature, PyObject** operands, int count) except -1:
    return (
        (<Value>operands[0]).type == signature.result and not (<Value>operands[0]).weak
        and covers(operands, count) and not signature.routine.code.raises
        and (<Value>operands[0]).device == device_of(operands, count)
        and not is_shared(<Value>operands[0]) and reusable(<Value>operands[0])
    )


cdef Value describe_result(Pointwise primitive, Signature signature, PyObject** operands, object params):
    cdef Value result = broadcast_result(primitive, operands, primitive.arity, signature.result)
    cdef int i
    if params is KEEP_WEAK:
        for i in range(primitive.arity):
            if not (<Value>operands[i]).weak:
                return result
        if result.type in (BOOL, INT64, FLOAT64, COMPLEX128):
            result.weak = WEAK
    return result


@cython.final
cdef class Cast(Primitive):
    """Conversion to the dtype that is its parameter. Complex to real keeps the real part."""

    def axes(self, operands, params):
        return ("",), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        check_fits(<Value>operands[0], type_of(params))
        return abstract((<Value>operands[0]).dims, (<Value>operands[0]).ndim, type_of(params), device_of(operands, 1))

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params)
        allocate_result(result, operands, 1)
        copy_into(result, <Value>operands[0])
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, <Value>cotangent)


cdef list rule_primitives = [None] * 4


cdef Primitive rule_primitive(int which):
    if items(rule_primitives)[which] == <PyObject*>None:
        rule_primitives[which] = operators[("add", "negative", "scale", "conj")[which]].primitive
    return <Primitive>items(rule_primitives)[which]


cdef Value cast(Value value, int type):
    if value.type == type and not value.weak:
        return value
    return apply1(CAST, value, DTYPES[type])


cdef Value conjugate(Value value):
    return apply1(rule_primitive(CONJ), value, KEEP_WEAK) if is_complex(value.type) else value


cdef Value add(Value first, Value second, bint donate):
    return apply2(rule_primitive(ADD), first, second, None, donate)


CAST = Cast("astype", linear=1)
CAST.reversible = True
astype = CAST
