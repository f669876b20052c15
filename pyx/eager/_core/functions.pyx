"""The front ends that are too hot for Python: they turn arguments into values and results into tensors."""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport INFINITY

from eager._core.convert cimport operand
from eager._core.dispatch cimport Primitive, apply1, apply2, apply_list
from eager._core.indexing cimport source_for, store
from eager._core.layout cimport BOOL, DTYPES, INT64, UINT64, UINT8, is_inexact, is_integer, type_of
from eager._core.memory cimport retain
from eager._core.path cimport Path
from eager._core.ref cimport check_writable, new_root, path_of, read, root_of, write
from eager._core.value cimport HUGE, from_number, item_at
from eager._kernels.assign cimport in_place
from eager._kernels.concat cimport concat, stack
from eager._kernels.matmul cimport matmul, times_transpose
from eager._kernels.pointwise cimport KEEP_WEAK, add, cast, check_fits
from eager._kernels.reduce cimport axes_mask

import numpy as np

from eager._core.value import operators


cdef Value comparable(Value number, Value other):
    # A Python int outside the other's range compares as an infinity does.
    if number.weak and number.type == INT64 and number.data == NULL and is_integer(other.type) and not other.weak:
        return cast(number, INT64)      # it is hidden, and may be outside
    if number.weak and (is_integer(number.type) or number.weak == HUGE) and not is_inexact(other.type):
        try:
            check_fits(number, INT64 if other.type == BOOL or other.weak else other.type)
        except OverflowError:
            if not other.weak:
                return from_number(INFINITY if item_at(number.data, number.type) > 0 else -INFINITY)
            raise
    return number


cdef Value promoted_as_in_python(Pointwise primitive, Value first, Value second):
    # The first of two Python numbers in an operator, a bool or an int, in the type that gives Python's result.
    if primitive.name == "pow" and second.type == INT64 and second.data != NULL and item_at(second.data, INT64) < 0:
        return apply2(operators["add"].primitive, first, from_number(0.0), KEEP_WEAK, False)
    if first.type == second.type == BOOL and primitive.name not in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        return apply2(operators["add"].primitive, first, from_number(0), KEEP_WEAK, False)
    return first


cdef Value apply_binary(Pointwise primitive, Value first, Value second, object params):
    if primitive.compares and (first.weak or second.weak):
        return apply2(primitive, comparable(first, second), comparable(second, first), params, False)
    if first.weak and second.weak and not is_inexact(first.type) and params is KEEP_WEAK:
        first = promoted_as_in_python(primitive, first, second)
    return apply2(primitive, first, second, params, False)


@cython.final
cdef class Function:
    """An elementwise function. Given values, as in a rule, it returns a value."""

    cdef readonly Pointwise primitive
    cdef dict __dict__

    def __cinit__(self, Pointwise primitive not None):
        self.primitive = primitive
        self.__name__ = self.__qualname__ = primitive.name
        self.__module__ = "eager"
        operators[primitive.name] = self

    def __call__(self, *arguments, **keywords):
        cdef Value result
        cdef Py_ssize_t count = len(arguments)
        if keywords:
            raise TypeError(f"{self.primitive.name}() takes its arguments by position, and no {', '.join(keywords)}=")
        if count != self.primitive.arity:
            raise TypeError(f"{self.primitive.name}() takes {self.primitive.arity} arguments, not {count}")
        if count == 1:
            result = apply1(self.primitive, operand(arguments[0]), None)
        elif count == 2:
            result = apply_binary(self.primitive, operand(arguments[0]), operand(arguments[1]), None)
        else:
            result = apply_list(self.primitive, [operand(each) for each in arguments], None, False)
        for each in arguments:
            if isinstance(each, Value):
                return result
        return new_root(result, result.ndim == 0)

    @property
    def __signature__(self):
        from inspect import Parameter, Signature
        names = ["x"] if self.primitive.arity == 1 else [f"x{i + 1}" for i in range(self.primitive.arity)]
        return Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])

    def __get__(self, instance, owner):
        return self     # being a descriptor is what makes `help` and `inspect` take it for a function

    def __dir__(self):
        return [name for name in object.__dir__(self) if name[0] == "_"]

    def __repr__(self):
        return f"<function {self.__module__}.{self.primitive.name}>"

    def __reduce__(self):
        return self.primitive.name


cdef str describe(Ref target):
    name = getattr(target, "name", None)
    return f"{'a tensor' if name is None else f'parameter {name!r}'} of shape {path_of(target).shape}"


cdef int check_broadcasts(Ref target, Path path, Value source, str operation) except -1:
    cdef int extra = path.ndim - source.ndim, i
    cdef bint fits = extra >= 0
    for i in range(source.ndim if fits else 0):
        fits &= source.dims[i] == 1 or source.dims[i] == path.dims[extra + i]
    if not fits:
        raise ValueError(f"{operation}: cannot write shape {source.shape} into {describe(target)}")
    return 0


cdef int update_with(Ref target, Pointwise primitive, object data, str operation) except -1:
    cdef PyObject* operands[2]
    cdef Ref root = root_of(target)
    cdef Path path = path_of(target)
    cdef Primitive combined = in_place(primitive)
    check_writable(target, operation)
    cdef Value source = source_for(root, data)
    check_broadcasts(target, path, source, operation)
    operands[1] = <PyObject*>source
    if combined.linear or (source.data != NULL and root.value.data != NULL and not root.watched):
        return write(root, combined, operands, 2, path, 1 if target is root else 0)
    # Spelled out, a transform saves just the view and the root is still written in place.
    operands[0] = <PyObject*>root.value
    combined.deduce(operands, 2, path)
    source = apply2(primitive, read(target), source, None, False)
    return store(root, path, source)


def assign_with(str operation not None, target, data, Function function):
    """``target[...] = data``, or ``function(target, data)``, in place and with same-kind casting."""
    cdef Value source
    cdef int type
    if not isinstance(target, Ref):
        raise TypeError(f"{operation}: the target must be a tensor, not {target.__class__.__name__}")
    cdef Ref ref = <Ref>target
    if function is not None:
        update_with(ref, function.primitive, data, operation)
        return target
    check_writable(ref, operation)
    source = source_for(root_of(ref), data)
    check_broadcasts(ref, path_of(ref), source, operation)
    type = root_of(ref).value.type
    if source.type != type and not (source.weak and is_integer(type) and is_integer(source.type)):
        if not np.can_cast(source.dtype, DTYPES[type], "same_kind"):
            raise TypeError(f"{operation}: cannot write {source.dtype} into {DTYPES[type]} {describe(ref)[2:]}")
    store(root_of(ref), path_of(ref), source)
    return target


def reduce(Primitive primitive not None, x, axis, keepdims, dtype, bint widens):
    """Apply a reduction. With ``widens``, small integers accumulate in 64 bits, as in NumPy's sum."""
    return reduced(primitive, x, axis, keepdims, dtype, widens)


cdef Ref reduced(Primitive primitive, x, axis, keepdims, dtype, bint widens):
    cdef Value value = operand(x)
    cdef int type = value.type
    if dtype is not None:
        type = type_of(dtype)
    elif widens and not is_inexact(type):
        type = UINT64 if type >= UINT8 else INT64
    value = apply1(primitive, value, (axes_mask(primitive.name, axis, value.ndim), bool(keepdims), DTYPES[type]))
    return new_root(value, value.ndim == 0)


def product(first, second):
    """NumPy's matmul. Given values it returns a value."""
    cdef Value value = matmul(operand(first), operand(second))
    return value if isinstance(first, Value) else new_root(value, value.ndim == 0)


def linear(x, weight, bias):
    """``x @ weight.T + bias``."""
    cdef Value inputs = operand(x), matrix = operand(weight)
    if matrix.ndim != 2 or inputs.ndim == 0 or inputs.dims[inputs.ndim - 1] != matrix.dims[1]:
        raise ValueError(f"dense: shape {inputs.shape} does not fit an (out, in) weight of shape {matrix.shape}")
    cdef Value value = times_transpose(inputs, matrix)
    return new_root(value if bias is None else add(value, operand(bias), True), False)


def join(arrays, axis, bint new_axis):
    """``stack`` or ``concat``. Given values it returns a value."""
    if not hasattr(arrays, "__getitem__") or isinstance(arrays, (dict, str)):
        raise TypeError(f"the arrays to join must be a sequence, not {type(arrays).__name__}")
    cdef list values = [operand(each) for each in arrays]
    cdef Value value = stack(values, axis) if new_axis else concat(values, axis)
    return value if type(arrays) is list and isinstance(arrays[0], Value) else new_root(value, False)


def fetch_and_add(Ref target not None, amount):
    """Add in place and return the new value, with no gap for another thread when the tensor is small."""
    update_with(target, operators["add"].primitive, amount, "add")
    return retain(read(target))


def selecting_method(Primitive primitive not None, dtype, bint one_axis, general):
    """Tensor's ``max`` or one of its kin. It leaves the keywords that no primitive has to NumPy's function."""
    @cython.binding(True)
    def method(self, axis=None, out=None, keepdims=False, *more, **options):
        if out is None and not more and not options and not (one_axis and isinstance(axis, tuple)):
            return reduced(primitive, self, axis, keepdims, dtype, False)
        if more:
            return general(self, axis, out, keepdims, *more, **options)
        return general(self, axis, out, keepdims=keepdims, **options)

    return method


def accumulating_method(Primitive primitive not None, general):
    """The same for ``sum`` and ``prod``."""
    @cython.binding(True)
    def method(self, axis=None, dtype=None, out=None, keepdims=False, *more, **options):
        if out is None and not more and not options:
            return reduced(primitive, self, axis, keepdims, dtype, True)
        return general(self, axis, dtype, out, keepdims, *more, **options)

    return method
