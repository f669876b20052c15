"""Fused kernels: several elementwise operations, and perhaps a reduction, as one routine."""

cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport items
from eager._core.launch cimport MAX_OPERANDS
from eager._core.layout cimport MAX_DIMS, merge_dims
from eager._core.loops cimport cast_loop
from eager._core.memory cimport packed_copy
from eager._core.path cimport Path
from eager._core.routine cimport Routine, new_routine, sweep
from eager._core.value cimport Value, describe_as, is_broadcast, same_shape
from eager._kernels.pointwise cimport Pointwise, Signature, allocate_result, emit_call, signature_of
from eager._kernels.reduce cimport Reduction

cdef enum:
    KEPT_CASTS = 12

MOST_OPERANDS = MAX_OPERANDS


cdef list dense(list values):
    cdef Value value
    for value in values:
        if value is None or value.data == NULL:
            raise TypeError("a kernel takes dense values")
    return values


def blank(Value spec not None, list inputs not None):
    """Fresh memory for a result, laid out like the first input of its shape."""
    cdef Value value = Value.__new__(Value)
    describe_as(value, spec, 0)
    allocate_result(value, items(dense(inputs)), len(inputs))
    return value


def private_copy(Value value not None):
    """A dense value in fresh C-ordered memory."""
    return packed_copy(dense([value])[0], value.type)


def place_of(Value base not None, Path path not None):
    """The view of a dense value, or None if there is none without a copy."""
    return path.locate(dense([base])[0])


@cython.final
cdef class Kernel:
    """A routine under construction. Its registers are the inputs, then the outputs, then temporaries.

    ``fold`` is None, or the reduction that ends it and the spec of that reduction's result.
    """

    cdef Routine routine
    cdef list operands
    cdef Value space
    cdef Reduction reduction
    cdef Value reduced
    cdef dict casts

    def __cinit__(self, Value space not None, list inputs not None, list outputs not None, fold):
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef int types[MAX_OPERANDS]
        cdef Value value
        cdef int count = 0, i
        self.space, self.operands, self.casts = space, dense(inputs + outputs), {}
        if len(self.operands) >= MAX_OPERANDS:
            raise ValueError("a kernel has too many operands")
        for value in self.operands:
            for i in range(space.ndim):
                dims[i] = space.dims[i]
            if value.ndim > space.ndim or not merge_dims(dims, space.ndim, value.dims, value.ndim):
                raise ValueError(f"shape {value.shape} does not fit a kernel over {space.shape}")
            types[count] = value.type
            count += 1
        if fold is not None:
            self.reduction, self.reduced = fold
            types[count] = self.reduction.accumulator_type(self.reduced.type)
            count += 1
        self.routine = new_routine(types, len(inputs), count)

    cdef int checked(self, int register) except -1:
        if not 0 <= register < self.routine.code.registers:
            raise ValueError(f"there is no register {register}")
        return register

    def call(self, Pointwise primitive not None, list specs not None, list sources not None, int target):
        """Append a call on operands like ``specs``. It returns the result's register: a new one for -1."""
        cdef int registers[3]
        cdef int i
        if len(specs) != primitive.arity or not all([isinstance(spec, Value) for spec in specs]):
            raise TypeError(f"{primitive.name} takes {primitive.arity} values")
        cdef Signature signature = signature_of(primitive, items(specs))
        for i in range(primitive.arity):
            registers[i] = self.checked(sources[i])
            if registers[i] < self.routine.code.inputs and (<Value>specs[i]).size == 1:
                # A number is cast once, however many steps use it.
                key = (registers[i], signature.loop.types[i])
                if key not in self.casts and len(self.casts) < KEPT_CASTS and key[1] != (<Value>specs[i]).type:
                    self.casts[key] = self.routine.converted(registers[i], signature.loop.types[i])
                registers[i] = self.casts.get(key, registers[i])
        return emit_call(self.routine, signature, registers, target if target < 0 else self.checked(target))

    def copy(self, int source, Value spec not None, int target):
        """Append a copy or a cast to the dtype of ``spec``."""
        cdef int[2] registers = [self.checked(source), self.routine.temporary(spec.type) if target < 0 else target]
        types = (self.routine.code.types[source], self.routine.code.types[self.checked(registers[1])])
        self.routine.emit(cast_loop(types[0], types[1]), registers)
        return registers[1]

    def release(self, int register):
        self.routine.release(self.checked(register))

    def launch(self, int folded=-1, axes=0):
        """Run it. With a fold, of the register ``folded`` over ``axes``, it returns that result."""
        cdef PyObject* places[MAX_OPERANDS]
        cdef Value value, result
        cdef int lead = -1, i
        for i, value in enumerate(self.operands):
            places[i] = <PyObject*>value
            if same_shape(value, self.space) and not is_broadcast(value):
                lead = i if lead < 0 or i == self.routine.code.inputs else lead
        if self.reduction is None:
            sweep(self.routine, places, self.space, max(lead, 0))
            return None
        result = Value.__new__(Value)
        describe_as(result, self.reduced, 0)
        self.reduction.emit_fold(self.routine, self.checked(folded), result.type)
        self.reduction.fold(self.routine, places, self.space, max(lead, 0), axes, result)
        return result

    @property
    def code(self):
        """What a plan must keep alive."""
        return self.routine
