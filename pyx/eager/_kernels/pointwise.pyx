"""The pointwise family: type resolution, the kernel, and derivatives from traced slopes."""

cimport cython
from cpython.list cimport PyList_GET_SIZE
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport int64_t

from eager._core.dispatch cimport (
    DATA, NOTHING, Pull, Trace, Wrapper, apply, apply1, apply2, as_list, expect, items, recorder, wrap,
)
from eager._core.layout cimport (
    BOOL, COMPLEX128, DTYPES, FLOAT16, FLOAT64, INT64, MAX_DIMS, TYPE_COUNT, UINT8, UINT64, is_complex, is_integer,
    itemsize, merge_dims, type_of,
)
from eager._core.loops cimport cast_loop
from eager._core.memory cimport copy_into, reusable
from eager._core.program cimport new_program, sweep
from eager._core.value cimport (
    HUGE, WEAK, abstract, allocate, allocate_ordered, from_number, is_broadcast, is_shared, item_at, references,
    same_shape, stride_order,
)

from eager._core.value import operators

cdef enum:
    # Operand kinds are the types, then Python's numbers by the type that holds them.
    WEAK_INT = TYPE_COUNT
    WEAK_UINT, WEAK_HUGE, WEAK_FLOAT, WEAK_COMPLEX
    KINDS

KEEP_WEAK = "weak"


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


cdef Signature new_signature(Pointwise primitive, PyObject** operands):
    cdef Signature signature = Signature.__new__(Signature)
    cdef int arity = primitive.arity, i
    cdef int types[4]
    cdef int registers[4]
    cdef InnerLoop loop
    arguments = tuple([resolver_argument(<Value>operands[i]) for i in range(arity)])
    loop, result = primitive.resolve(arguments)
    if loop is None or loop.arity != arity:
        raise TypeError(f"{primitive.name}: its loop does not take {arity} operands")
    signature.loop = loop
    signature.result = types[arity] = type_of(result)
    for i in range(arity):
        types[i] = (<Value>operands[i]).type
        registers[i] = i
        signature.narrows |= arguments[i] is int and is_integer(loop.types[i])
    signature.program = new_program(types, arity, arity + 1)
    emit_call(signature.program, signature, registers, arity)
    return signature


cdef int emit_call(Program program, Signature signature, const int* sources, int target) except -1:
    cdef InnerLoop loop = signature.loop
    cdef int registers[4]
    cdef int i
    for i in range(loop.arity):
        registers[i] = program.converted(sources[i], loop.types[i])
    if target < 0:
        target = program.temporary(signature.result)
    registers[loop.arity] = target
    if loop.types[loop.arity] != signature.result:
        registers[loop.arity] = program.temporary(loop.types[loop.arity])
    program.emit(loop, registers)
    for i in range(loop.arity):
        if registers[i] != sources[i]:
            program.release(registers[i])
    if registers[loop.arity] != target:
        registers[0], registers[1] = registers[loop.arity], target
        program.emit(cast_loop(loop.types[loop.arity], signature.result), registers)
        program.release(registers[0])
    return target


cdef Signature signature_of(Pointwise primitive, PyObject** operands):
    cdef Py_ssize_t key = 0
    cdef Signature signature
    cdef int i
    for i in range(primitive.arity):
        key = key * KINDS + kind_of(<Value>operands[i])
    if key >= PyList_GET_SIZE(primitive.signatures) or items(primitive.signatures)[key] == <PyObject*>None:
        primitive.signatures.extend([None] * (key + 1 - len(primitive.signatures)))
        primitive.signatures[key] = new_signature(primitive, operands)
    signature = <Signature>items(primitive.signatures)[key]
    if signature.narrows:
        for i in range(primitive.arity):
            check_fits(<Value>operands[i], signature.loop.types[i])
    return signature


cdef Value broadcast_result(Primitive primitive, PyObject** operands, int count, int type):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = 0, i
    if covers(operands, count):
        return abstract((<Value>operands[0]).dims, (<Value>operands[0]).ndim, type)
    for i in range(count):
        ndim = max(ndim, (<Value>operands[i]).ndim)
    for i in range(ndim):
        dims[i] = 1
    for i in range(count):
        if not merge_dims(dims, ndim, (<Value>operands[i]).dims, (<Value>operands[i]).ndim):
            shapes = " and ".join([str((<Value>operands[i]).shape) for i in range(count)])
            raise ValueError(f"{primitive.name}: cannot broadcast shapes {shapes} together")
    return abstract(dims, ndim, type)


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


@cython.final
cdef class Slope:
    pass


@cython.final
cdef class SlopeTracer(Trace):
    # Turns a slope's Python function into a list of steps. A wrapper's `extra` names its register.
    cdef Slope traced
    cdef list names
    cdef int arity

    cdef Value register(self, Value constant):
        if len(self.names) == MAX_SLOPE:
            raise ValueError("a slope is too long; split it with a helper primitive")
        if constant is not None:
            self.traced.keep.append(constant)
            self.traced.constants[self.traced.registers] = <PyObject*>constant
        self.traced.registers += 1
        self.names.append(abstract(NULL, 0, FLOAT64))
        return wrap(self, self.names[-1], self.names[-1], 0)

    cdef int number(self, Value value) except -1:
        if value.level != self.level:
            value = self.register(value)
        cdef int index = self.names.index((<Wrapper>value).extra)
        if index <= self.arity:
            self.traced.reads |= 1 << index
        return index

    cdef object process(self, Primitive primitive, PyObject** operands, int count, object params, bint donate):
        if not isinstance(primitive, Pointwise):
            raise TypeError(f"a slope can use only pointwise primitives, not {primitive.name}")
        cdef SlopeStep step
        cdef int i
        expect(primitive, count, (<Pointwise>primitive).arity, (<Pointwise>primitive).arity)
        for i in range(count):
            step.sources[i] = self.number(<Value>operands[i])
        step.primitive = <PyObject*>primitive
        step.target = self.traced.registers
        result = self.register(None)
        self.traced.keep.append(primitive)
        self.traced.steps[self.traced.length] = step
        self.traced.length += 1
        return result


cdef Slope trace_slope(str name, object rule, int arity):
    cdef SlopeTracer tracer = SlopeTracer(differentiates=False)
    cdef Slope slope = Slope.__new__(Slope)
    slope.name = name + "_grad"
    slope.keep = []
    slope.products = {}
    tracer.arity = arity
    tracer.traced = slope
    tracer.names = []
    arguments = [tracer.register(None) for _ in range(arity + 1)]
    outcome = rule(*arguments) if callable(rule) else rule
    if not isinstance(outcome, Value):
        slope.unit = outcome if outcome in (1, -1) else 0
        outcome = from_number(outcome)
    slope.output = tracer.number(outcome)
    return slope


cdef inline Value widened(Value operand, int type):
    # An integer or narrower operand would otherwise drag the slope down to its own precision.
    if operand.type == type or is_complex(operand.type) > is_complex(type):
        return operand
    return operand if operand.weak and not is_complex(type) else cast(operand, type)


cdef Value evaluate(Slope slope, Value result, int type, PyObject** operands, int arity):
    cdef PyObject* registers[MAX_SLOPE]
    cdef PyObject* sources[3]
    cdef SlopeStep* step
    cdef int i, j
    if slope.length == 0 and slope.output <= arity:
        return result if slope.output == 0 else widened(<Value>operands[slope.output - 1], type)
    for i in range(slope.registers):
        registers[i] = slope.constants[i] if i else <PyObject*>result
        Py_XINCREF(registers[i])
    try:
        for i in range(arity):
            if slope.reads & (2 << i):
                registers[i + 1] = owned(widened(<Value>operands[i], type))
        for i in range(slope.length):
            step = slope.steps + i
            for j in range((<Pointwise>step.primitive).arity):
                sources[j] = registers[step.sources[j]]
            registers[step.target] = owned(
                apply(<Primitive>step.primitive, sources, (<Pointwise>step.primitive).arity, KEEP_WEAK, False)
            )
        return <Value>registers[slope.output]
    finally:
        for i in range(slope.registers):
            Py_XDECREF(registers[i])


cdef inline PyObject* owned(object value) noexcept:
    Py_XINCREF(<PyObject*>value)
    return <PyObject*>value


cdef int trace_slopes(Pointwise primitive) except -1:
    cdef Slope slope
    cdef int active, i
    slopes = tuple([
        None if rule is None else trace_slope(primitive.name, rule, primitive.arity) for rule in primitive.rules
    ])
    for active in range(1 << primitive.arity):
        for i, slope in enumerate(slopes):
            if active >> i & 1 and slope is not None:
                primitive.reads[active] |= slope.reads
    primitive.slopes = slopes
    return 0


cdef inline PyObject* slope_of(Pointwise primitive, int index) except? NULL:
    if primitive.slopes is None:
        trace_slopes(primitive)
    cdef PyObject* slope = items(primitive.slopes)[index]
    return NULL if slope == <PyObject*>None else slope


@cython.final
cdef class SlopeProduct(Primitive):
    """A factor times a slope in one pass, on dense values. Its operands are the factor and what the slope reads."""

    cdef Program program
    cdef list constants

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[MAX_SLOPE + 2]
        cdef Value result = <Value>operands[0]
        cdef int inputs = self.program.code.inputs, i
        if not (donate and not is_shared(result) and reusable(result)):
            result = abstract(result.dims, result.ndim, result.type)
            allocate_result(result, operands, count)
        for i in range(inputs):
            places[i] = operands[i] if i < count else items(self.constants)[i - count]
        places[inputs] = <PyObject*>result
        sweep(self.program, places, result, inputs)
        return result


cdef SlopeProduct compile_product(Slope slope, PyObject** operands, int count, int arity):
    # None if the product would not have the factor's type.
    cdef SlopeProduct product = SlopeProduct(slope.name, differentiable=False)
    cdef list inputs = as_list(operands, count), values = [None] * slope.registers
    cdef int places[MAX_SLOPE]
    cdef int types[MAX_SLOPE + 2]
    cdef int registers[3]
    cdef PyObject* sources[3]
    cdef Signature signature
    cdef SlopeStep* step
    cdef int used = 1, i, j
    for i in range(slope.registers):
        if slope.constants[i] != NULL:
            inputs.append(<object>slope.constants[i])
        if slope.constants[i] != NULL or (i <= arity and slope.reads >> i & 1):
            places[i], values[i] = used, inputs[used]
            used += 1
    for i in range(used + 1):
        types[i] = (<Value>inputs[i % used]).type
    product.constants = inputs[count:]
    product.program = new_program(types, used, used + 1)
    for i in range(slope.length):
        step = slope.steps + i
        for j in range((<Pointwise>step.primitive).arity):
            sources[j], registers[j] = items(values)[step.sources[j]], places[step.sources[j]]
        signature = signature_of(<Pointwise>step.primitive, sources)
        places[step.target] = emit_call(product.program, signature, registers, -1)
        values[step.target] = describe_result(<Pointwise>step.primitive, signature, sources, KEEP_WEAK)
    sources[0], sources[1] = operands[0], items(values)[slope.output]
    registers[0], registers[1] = 0, places[slope.output]
    signature = signature_of(<Pointwise>rule_primitive(SCALE), sources)
    if signature.result != types[0] or product.program.code.raises:
        return None
    emit_call(product.program, signature, registers, used)
    return product


cdef Value times_slope_at_once(Value factor, bint donate, Slope slope, Value result, PyObject** operands, int arity):
    # None unless everything is dense, real, and of the factor's type or a Python number.
    cdef PyObject* read[5]
    cdef PyObject* value
    cdef int count = 1, key = factor.type - FLOAT16, i
    if factor.data == NULL or factor.weak or not FLOAT16 <= factor.type <= FLOAT64:
        return None
    read[0] = <PyObject*>factor
    for i in range(arity + 1):
        if slope.reads >> i & 1:
            value = read[count] = operands[i - 1] if i else <PyObject*>result
            count += 1
            if (<Value>value).data == NULL:
                return None
            if (<Value>value).weak and (<Value>value).type in (FLOAT64, INT64) and (<Value>value).weak != HUGE:
                key = 3 * key + 1 + ((<Value>value).type == INT64)
            elif (<Value>value).type == factor.type:
                key = 3 * key
            else:
                return None
    product = slope.products.get(key, slope)
    if product is slope:
        product = slope.products[key] = compile_product(slope, read, count, arity)
    return None if product is None else apply(<Primitive>product, read, count, None, donate)


cdef Value times_slope(
    Value factor, bint donate, Slope slope, Value result, int type, PyObject** operands, int arity, bint reverse
):
    if slope.unit == 1:
        return factor
    if slope.unit == -1:
        return apply1(rule_primitive(NEGATIVE), factor, None)
    cdef Value value = None
    if reverse and slope.length and recorder() is None:
        value = times_slope_at_once(factor, donate, slope, result, operands, arity)
    if value is not None:
        return value
    value = evaluate(slope, result, type, operands, arity)
    if reverse:
        value = conjugate(value)
    if not donate and slope.length and references(<PyObject*>value) == 1 and not value.weak:
        return apply2(rule_primitive(SCALE), value, factor, None, True)
    return apply2(rule_primitive(SCALE), factor, value, None, donate)


cdef class Pointwise(Primitive):
    """An elementwise primitive.

    ``resolve(kinds)`` maps operand dtypes (``int``, ``float`` or ``complex`` for Python numbers) to
    ``(inner loop, result dtype)``. A slope is a function of the result and the operands, a number, or None.
    A subclass that sets ``saves_result`` states its own ``jvp`` and ``vjp`` instead.
    """

    def __init__(self, str name not None, int arity, resolve, slopes, *, bint compares=False):
        if self.signatures is not None or not 1 <= arity <= 3 or (slopes and len(slopes) != arity):
            raise ValueError(f"{name}: a pointwise primitive has one to three operands, and a slope for each")
        Primitive.__init__(self, name, differentiable=bool(slopes))
        self.reversible = True
        self.arity = arity
        self.compares = compares
        self.resolve = resolve
        self.rules = tuple(slopes or [None] * arity)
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
        sweep(signature.program, places, result, count)
        return result

    cdef bint can_fail(self, PyObject** operands) except -1:
        return signature_of(self, operands).program.code.raises

    cdef int saves(self, int slot, unsigned long long active) except -1:
        if self.slopes is None:
            trace_slopes(self)
        return DATA if self.keeps_result or self.reads[active & 7] >> (slot + 1) & 1 else NOTHING

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef int type = (<Value>cotangent).type, last = -1, i
        if self.keeps_result:
            return Primitive.pull(self, step, cotangent)
        for i in range(self.arity):
            if step.wants(i) and slope_of(self, i) != NULL:
                last = i
        for i in range(last + 1):
            if step.wants(i) and slope_of(self, i) != NULL:
                step.give(i, times_slope(
                    <Value>cotangent, i == last and references(<PyObject*>cotangent) == 1, <Slope>slope_of(self, i),
                    <Value>step.result, type, step.operands, self.arity, True,
                ))
        return 0

    def jvp(self, list operands not None, Value result not None, tangents, params):
        cdef PyObject* places[3]
        cdef Value total = None, term, operand
        cdef int i
        for i in range(self.arity):
            operand = operands[i]
            if operand is None:
                raise TypeError(f"{self.name}: an operand is missing")
            places[i] = <PyObject*>operand
        for i in range(self.arity):
            if tangents[i] is not None and slope_of(self, i) != NULL:
                term = times_slope(
                    tangents[i], False, <Slope>slope_of(self, i), result, result.type, places, self.arity, False
                )
                total = term if total is None else add(total, term, False)
        return total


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
        and covers(operands, count) and not signature.program.code.raises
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
cdef class Antilinear(Pointwise):
    """A pointwise primitive that is its own derivative in both modes, as ``conj`` is."""

    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, apply1(self, <Value>cotangent, None))

    def jvp(self, operands, result, tangents, params):
        return self(tangents[0])


@cython.final
cdef class Cast(Primitive):
    """Conversion to the dtype that is its parameter. Complex to real keeps the real part."""

    def axes(self, operands, params):
        return ("",), ""

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        check_fits(<Value>operands[0], type_of(params))
        return abstract((<Value>operands[0]).dims, (<Value>operands[0]).ndim, type_of(params))

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Value result = self.deduce(operands, count, params)
        allocate_result(result, operands, 1)
        copy_into(result, <Value>operands[0])
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, <Value>cotangent)


cdef enum:
    ADD, NEGATIVE, SCALE, CONJ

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
