"""Derivatives of pointwise primitives: each slope is traced once, and then runs with no Python call."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF

from eager._core.dispatch cimport (
    DATA, NOTHING, Primitive, Pull, Trace, Wrapper, apply, apply1, apply2, as_list, expect, items, recorder, wrap,
)
from eager._core.layout cimport COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, INT64, is_complex, is_half, is_inexact
from eager._core.loops cimport cast_loop
from eager._core.memory cimport reusable
from eager._core.ownership cimport is_only_owner
from eager._core.routine cimport Routine, new_routine, sweep
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.value cimport HUGE, Value, abstract, device_of, from_number, is_shared
from eager._kernels.pointwise cimport (
    CONJ, KEEP_WEAK, NEGATIVE, SCALE, Pointwise, Signature, add, allocate_result, cast, conjugate, describe_result,
    emit_call, rule_primitive, signature_of,
)

cdef enum:
    MAX_SLOPE = 32          # registers

cdef struct SlopeStep:
    PyObject* primitive
    int target
    int sources[3]


@cython.final
cdef class Slope:
    # A traced slope. Its registers are the result, the operands, and then constants and steps.
    cdef str name
    cdef dict products          # by operand kinds, compiled with the product that applies it
    cdef list keep              # what the borrowed pointers below point to
    cdef PyObject* constants[MAX_SLOPE]
    cdef SlopeStep steps[MAX_SLOPE]
    cdef int registers
    cdef int length
    cdef int output
    cdef unsigned int reads     # a bit for the result and for each operand
    cdef int unit               # 1 or -1 if the slope is that constant
    cdef Slope on_complex       # what takes its place for a complex result, or None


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
    if isinstance(rule, tuple):
        rule, on_complex = rule
        slope.on_complex = trace_slope(name, on_complex, arity)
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
        registers[i] = slope.constants[i]
        Py_XINCREF(registers[i])
    try:
        if slope.reads & 1:
            registers[0] = owned(cast(result, type) if is_half(result.type) else result)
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


cdef int trace_slopes(Sloped primitive) except -1:
    cdef Slope slope
    cdef int active, i
    slopes = tuple([
        None if rule is None else trace_slope(primitive.name, rule, primitive.arity) for rule in primitive.rules
    ])
    for active in range(1 << primitive.arity):
        for i, slope in enumerate(slopes):
            if active >> i & 1 and slope is not None:
                primitive.reads[active] |= slope.reads | (0 if slope.on_complex is None else slope.on_complex.reads)
    if primitive.slopes is None:
        primitive.slopes = slopes
    return 0


cdef inline PyObject* slope_of(Sloped primitive, int index) except? NULL:
    if primitive.slopes is None:
        trace_slopes(primitive)
    cdef PyObject* slope = items(primitive.slopes)[index]
    return NULL if slope == <PyObject*>None else slope


@cython.final
cdef class SlopeProduct(Primitive):
    """A factor times a slope in one pass, on dense values. Its operands are the factor and what the slope reads."""

    cdef Routine routine
    cdef list constants
    cdef int type               # of the result, which is complex if the factor or the slope is
    cdef bint on_numbers        # a step is arithmetic on Python numbers, which a device must not do in double

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[MAX_SLOPE + 2]
        cdef Value result = <Value>operands[0]
        cdef int inputs = self.routine.code.inputs, i
        cdef int device = device_of(operands, count)
        donate &= result.type == self.type and result.device == device
        if not (donate and not is_shared(result) and reusable(result)):
            result = abstract(result.dims, result.ndim, self.type, device)
            allocate_result(result, operands, count)
        for i in range(inputs):
            places[i] = operands[i] if i < count else items(self.constants)[i - count]
        places[inputs] = <PyObject*>result
        sweep(self.routine, places, result, inputs)
        return result


cdef SlopeProduct compile_product(Slope slope, PyObject** operands, int count, int arity, int type):
    # The product with the slope's conjugate; None if it would not have this type.
    cdef SlopeProduct product = SlopeProduct(slope.name, differentiable=False)
    cdef list inputs = as_list(operands, count), values = [None] * slope.registers
    cdef int places[MAX_SLOPE]
    cdef int types[MAX_SLOPE + 2]
    cdef int registers[3]
    cdef PyObject* sources[3]
    cdef Signature signature
    cdef SlopeStep* step
    cdef int used = 1, length = slope.length, output = slope.output, i, j
    cdef bint conjugated = length and output == slope.steps[length - 1].target
    conjugated = conjugated and <object>slope.steps[length - 1].primitive is rule_primitive(CONJ)
    if conjugated:
        length, output = length - 1, slope.steps[length - 1].sources[0]
    for i in range(slope.registers):
        if slope.constants[i] != NULL:
            inputs.append(<object>slope.constants[i])
        if slope.constants[i] != NULL or (i <= arity and slope.reads >> i & 1):
            places[i], values[i] = used, inputs[used]
            used += 1
    for i in range(used):
        types[i] = (<Value>inputs[i]).type
    product.type = types[used] = type
    product.constants = inputs[count:]
    product.routine = new_routine(types, used, used + 1)
    for i in range(arity + 1):
        if values[i] is not None and is_half((<Value>values[i]).type):
            places[i], values[i] = product.routine.converted(places[i], FLOAT32), abstract(NULL, 0, FLOAT32)
    for i in range(length):
        step = slope.steps + i
        for j in range((<Pointwise>step.primitive).arity):
            sources[j], registers[j] = items(values)[step.sources[j]], places[step.sources[j]]
        signature = signature_of(<Pointwise>step.primitive, sources)
        places[step.target] = emit_call(product.routine, signature, registers, -1)
        values[step.target] = describe_result(<Pointwise>step.primitive, signature, sources, KEEP_WEAK)
        product.on_numbers |= (<Value>values[step.target]).weak
    sources[0], sources[1] = operands[0], items(values)[output]
    registers[0], registers[1] = 0, places[output]
    if is_complex((<Value>sources[1]).type) and not conjugated:
        signature = signature_of(<Pointwise>rule_primitive(CONJ), sources + 1)
        registers[1] = emit_call(product.routine, signature, places + output, -1)
        product.on_numbers |= (<Value>sources[1]).weak
    signature = signature_of(<Pointwise>rule_primitive(SCALE), sources)
    if product.routine.code.raises:
        return None
    if signature.result == type:
        emit_call(product.routine, signature, registers, used)
    elif signature.result == FLOAT32 and is_half(type):
        registers[0] = emit_call(product.routine, signature, registers, -1)
        registers[1] = used
        product.routine.emit(cast_loop(FLOAT32, type), registers)
    else:
        return None
    return product


cdef inline int complex_of(int type) noexcept:
    return COMPLEX64 if type == FLOAT32 else COMPLEX128 if type == FLOAT64 else -1


cdef Value times_slope_at_once(Value factor, bint donate, Slope slope, Value result, PyObject** operands, int arity):
    # None unless everything is dense, and a real Python number or of the factor's precision.
    cdef PyObject* read[5]
    cdef PyObject* value
    cdef int count = 1, key = factor.type, type = factor.type, i
    if factor.data == NULL or factor.weak or not is_inexact(type):
        return None
    read[0] = <PyObject*>factor
    for i in range(arity + 1):
        if slope.reads >> i & 1:
            value = read[count] = operands[i - 1] if i else <PyObject*>result
            count += 1
            if (<Value>value).data == NULL:
                return None
            if (<Value>value).weak:
                if (<Value>value).type not in (FLOAT64, INT64) or (<Value>value).weak == HUGE or is_complex(type):
                    return None
                key = 4 * key + 1 + ((<Value>value).type == INT64)
            elif (<Value>value).type == factor.type:
                key = 4 * key
            elif (<Value>value).type == complex_of(factor.type):
                key, type = 4 * key + 3, (<Value>value).type
            else:
                return None
    product = slope.products.get(key, slope)
    if product is slope:
        product = slope.products[key] = compile_product(slope, read, count, arity, type)
    if product is None or ((<SlopeProduct>product).on_numbers and device_of(read, count)):
        return None
    return apply(<Primitive>product, read, count, None, donate)


cdef Value times_slope(
    Value factor, bint donate, Slope slope, Value result, int type, PyObject** operands, int arity, bint reverse
):
    if slope.unit == 1:
        return factor
    if slope.unit == -1:
        return apply1(rule_primitive(NEGATIVE), factor, None)
    cdef Value value = None
    if slope.on_complex is not None and is_complex(type):
        slope = slope.on_complex
    if reverse and (slope.length or is_complex(type)) and recorder() is None and shortcuts_allowed():
        value = times_slope_at_once(factor, donate, slope, result, operands, arity)
    if value is not None:
        return value
    if is_half(type) and slope.length:    # it is computed in float32, and rounded once
        value = evaluate(slope, result, FLOAT32, operands, arity)
        return cast(apply2(rule_primitive(SCALE), factor, value, None, False), type)
    value = evaluate(slope, result, type, operands, arity)
    if reverse:
        value = conjugate(value)
    if not donate and slope.length and is_only_owner(<PyObject*>value, 1) and not value.weak:
        return apply2(rule_primitive(SCALE), value, factor, None, True)
    return apply2(rule_primitive(SCALE), factor, value, None, donate)


cdef class Sloped(Pointwise):
    """A pointwise primitive with a slope for each operand: a function of the result and the operands, a number,
    None, or a pair of functions for real and for complex results. With no slopes its result is never tracked.

    A subclass that sets ``saves_result`` states its own ``jvp`` and ``vjp`` instead.
    """

    cdef tuple rules
    cdef tuple slopes               # traced on first use
    cdef unsigned int reads[8]      # what the slopes read, for each set of active operands

    def __init__(self, str name not None, int arity, resolve, slopes, *, bint compares=False):
        if slopes and len(slopes) != arity:
            raise ValueError(f"{name} needs a slope for each of its {arity} operands")
        Pointwise.__init__(self, name, arity, resolve, compares=compares, differentiable=bool(slopes))
        self.reversible = True
        self.rules = tuple(slopes or [None] * arity)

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
                    <Value>cotangent, i == last and is_only_owner(<PyObject*>cotangent, 1), <Slope>slope_of(self, i),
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


@cython.final
cdef class Antilinear(Sloped):
    """A pointwise primitive that is its own derivative in both modes, as ``conj`` is."""

    cdef int pull(self, Pull step, object cotangent) except -1:
        return step.give(0, apply1(self, <Value>cotangent, None))

    def jvp(self, operands, result, tangents, params):
        return self(tangents[0])
