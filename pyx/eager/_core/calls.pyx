"""The ways in from NumPy and ``eager.numpy``. Each takes the common call itself and leaves the rest to Python."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from eager._core.convert cimport operand
from eager._core.dispatch cimport apply1, in_transform, inspector, items, recorder
from eager._core.functions cimport apply_binary, update_with
from eager._core.host cimport from_python, peek
from eager._core.indexing cimport store
from eager._core.layout cimport type_numbered
from eager._core.path cimport Path
from eager._core.ref cimport Ref, new_root, path_of, read, root_of
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.value cimport FROM_NDARRAY, Value, in_host_memory
from eager._kernels.pointwise cimport Pointwise

import numpy as np

from eager._core import functions, tensor
from eager._core.dtypes import category_of
from eager._core.trees import tree_map

cnp.import_array()

cdef type Tensor = tensor.Tensor, Function = functions.Function
cdef object NO_VALUE = np._NoValue
# Types that have no say of their own in a ufunc.
cdef frozenset ordinary = frozenset({Tensor, np.ndarray, float, int, bool, complex, np.float64, np.float32, np.int64})
ORDINARY = ordinary


cdef bint any_tensor(object sequence, int depth) except -1:
    if depth > 500:
        raise RecursionError("a list among the arguments is nested too deeply, or contains itself")
    for item in sequence:
        if isinstance(item, Ref) or (isinstance(item, (list, tuple)) and any_tensor(item, depth + 1)):
            return True
    return False


def holds_tensor(sequence):
    """Whether there is a tensor among the items, or in lists and tuples among them."""
    return any_tensor(sequence, 0)


def peeked(tuple arguments not None):
    """The arguments with a read-only ndarray for each tensor, or None unless all are ordinary, plain and on the CPU."""
    cdef list found = []
    cdef Value value
    if recorder() is not None or not shortcuts_allowed():
        return None
    for each in arguments:
        if type(each) is Tensor:
            value = read(<Ref>each) if in_host_memory(root_of(<Ref>each).value) else None
            if value is None or not in_host_memory(value) or value.role == FROM_NDARRAY:
                return None
            each = peek(value)
        elif type(each) not in ordinary:
            return None
        found.append(each)
    return found


cdef object memory_of(object array):
    while isinstance(array, cnp.ndarray) and cnp.PyArray_BASE(array) != NULL:
        array = <object>cnp.PyArray_BASE(array)
    return array


def adopted(found, arguments=(), str kinds not None="fc"):
    """A result of NumPy's, with a tensor for each new ndarray whose dtype is of these kinds. A view stays one."""
    if type(found) is cnp.ndarray:
        return adopted_array(found, arguments, kinds)
    return tree_map(lambda x: adopted(x, arguments, kinds), found) if isinstance(found, (tuple, list)) else found


cdef object adopted_array(cnp.ndarray found, object arguments, str kinds):
    if type_numbered(cnp.PyArray_TYPE(found)) < 0 or category_of(found.descr) not in kinds:
        return found
    memory = memory_of(found)
    if not (cnp.PyArray_ISNOTSWAPPED(found) and cnp.PyArray_ISWRITEABLE(found) and isinstance(memory, cnp.ndarray)):
        return found
    for each in arguments:
        if memory_of(each) is memory:
            return found
    if cnp.PyArray_IS_F_CONTIGUOUS(found) and not cnp.PyArray_IS_C_CONTIGUOUS(found):
        return adopted_array(found.T, (), kinds).T
    cdef Ref made = new_root(from_python(found, None), False)
    made.for_ndarray = True
    return made


cdef class Router:
    """Takes the calls of one of NumPy's functions to ``ours``.

    A call with at most ``count`` arguments and only these ``keywords`` passes as it is, and any other goes through
    ``adapted``. If ``reason_to_leave`` has one for an error of ours, ``in_numpy`` takes the call.
    """

    cdef public object ours
    cdef public Py_ssize_t count
    cdef public frozenset keywords

    cdef bint passes(self, tuple args, dict kwargs) except -1:
        if kwargs:
            for key, value in kwargs.items():
                if value is NO_VALUE or key not in self.keywords:
                    return False
        return len(args) <= self.count

    cdef object run(self, tuple args, dict kwargs):
        if self.ours is None:
            return self.in_numpy("", args, kwargs)
        try:
            if not self.passes(args, kwargs):
                return self.adapted(args, kwargs)
            return self.ours(*args, **kwargs) if kwargs else self.ours(*args)
        except Exception as error:
            reason = self.reason_to_leave(error)
            if reason is None:
                raise
        return self.in_numpy(reason, args, kwargs)


def function_protocol(dict routes not None, route_for):
    """``__array_function__``, given the routes so far and what makes a new one."""
    @cython.binding(True)
    def __array_function__(self, function, types, args, kwargs):
        for kind in types:
            if kind is not Tensor and not issubclass(kind, (Tensor, cnp.ndarray)):
                return NotImplemented
        cdef Router route = routes.get(function) or route_for(function)
        return route.run(tuple(args), kwargs if type(kwargs) is dict else dict(kwargs))

    return __array_function__


def routed_method(find_route):
    """The method of Tensor that is one of NumPy's functions. It finds the route at its first call."""
    cdef Router route = None

    @cython.binding(True)
    def method(*args, **kwargs):
        nonlocal route
        if route is None:
            route = <Router?>find_route()
        return route.run(args, kwargs)

    return method


def mirrored(function, Router route, str kinds, bint calls_back, bint leaves_unset):
    """One of NumPy's functions as ``eager.numpy`` has it. ``kinds`` is for ``adopted``."""
    @cython.binding(True)
    def call(*args, **kwargs):
        if route is not None and (
            any_tensor(args, 0) or (kwargs and any_tensor(kwargs.values(), 0)) or (calls_back and in_transform())
        ):
            found = route.run(args, kwargs)
            if type(found) is Tensor:
                return found
        else:
            found = function(*args, **kwargs) if kwargs else function(*args)
            if leaves_unset and inspector() and found.dtype.kind in "fc":
                found.fill(0)   # a NaN left in the memory would stop debug_nans
        if not in_transform():
            return found
        return adopted(found, args + tuple(kwargs.values()) if kwargs else args, kinds)

    return call


cdef Pointwise primitive_of(object row):
    return row.primitive if type(row) is Function and row.primitive.arity <= 2 else None


cdef int count_tensors(PyObject** inputs, Py_ssize_t count) except -2:
    # -1 if an input is not ordinary.
    cdef int found = 0, i
    for i in range(count):
        if type(<object>inputs[i]) is Tensor:
            found += 1
        elif type(<object>inputs[i]) not in ordinary:
            return -1
    return found


cdef Value computed(Pointwise primitive, Value first, Value second):
    return apply1(primitive, first, None) if primitive.arity == 1 else apply_binary(primitive, first, second, None)


cdef bint fits(Ref out, Pointwise primitive, Value first, Value second) except -1:
    # Whether the result can go into `out` with no cast, broadcast or transfer.
    cdef PyObject* operands[2]
    cdef Path path = path_of(out)
    cdef Value target = root_of(out).value
    cdef int i
    if out.scalar or out.readonly or (primitive.compares and (first.weak or second.weak)):
        return False
    operands[0], operands[1] = <PyObject*>first, <PyObject*>second
    cdef Value result = primitive.deduce(operands, primitive.arity, None)
    if result.type != target.type or result.device != target.device or result.ndim != path.ndim:
        return False
    for i in range(path.ndim):
        if result.dims[i] != path.dims[i]:
            return False
    return True


cdef object elementwise(Pointwise primitive, PyObject** inputs, object out):
    # None, with nothing done, for an `out` that needs more care.
    cdef Value first = operand(<object>inputs[0]), result
    cdef Value second = operand(<object>inputs[1]) if primitive.arity == 2 else first
    if out is None:
        result = computed(primitive, first, second)
        return new_root(result, result.ndim == 0)
    if type(out) is not Tensor or not fits(<Ref>out, primitive, first, second):
        return None
    if primitive.arity == 2 and <PyObject*>out == inputs[0]:
        first = second = None   # a reference to the target's value would make the write copy it
        update_with(<Ref>out, primitive, <object>inputs[1], primitive.name)
    else:
        result = computed(primitive, first, second)
        first = second = None
        store(root_of(<Ref>out), path_of(<Ref>out), result)
    return out


cdef object only_out(dict kwargs):
    # None for no keyword, `out` if it is the only one, and otherwise NO_VALUE.
    if not kwargs:
        return None
    out = kwargs.get("out", NO_VALUE) if len(kwargs) == 1 else NO_VALUE
    return out[0] if type(out) is tuple and len(<tuple>out) == 1 else out


def ufunc_protocol(dict rows not None, general):
    """``__array_ufunc__``, given our version of each ufunc, and what takes any call."""
    cdef dict primitives = {}

    @cython.binding(True)
    def __array_ufunc__(*args, **kwargs):
        cdef Pointwise primitive
        cdef Py_ssize_t count = len(args) - 3   # the tensor, the ufunc and the method come before the inputs
        if count > 0 and args[2] == "__call__" and count_tensors(items(args) + 3, count) > 0:
            primitive = primitives.get(args[1])
            if primitive is None and (primitive := primitive_of(rows.get(args[1]))) is not None:
                primitives[args[1]] = primitive
            if primitive is not None and primitive.arity == count:
                found = elementwise(primitive, items(args) + 3, only_out(kwargs))
                if found is not None:
                    return found
        return general(*args, **kwargs)

    return __array_ufunc__


cdef class MirroredUfunc:
    """The call of one of NumPy's ufuncs in ``eager.numpy``. A subclass defines ``_general(args, kwargs)``."""

    cdef readonly object _ufunc
    cdef object row
    cdef Pointwise primitive
    cdef Py_ssize_t count

    def __init__(self, ufunc, row):
        self._ufunc, self.row, self.count, self.primitive = ufunc, row, ufunc.nin, primitive_of(row)

    def __call__(self, *args, **kwargs):
        cdef int tensors = count_tensors(items(args), self.count) if len(args) == self.count else -1
        if tensors > 0 and self.primitive is not None and self.primitive.arity == self.count:
            found = elementwise(self.primitive, items(args), only_out(kwargs))
            if found is not None:
                return found
        elif tensors > 0 and self.row is not None and not kwargs:
            return self.row(*args)
        elif tensors == 0 and not kwargs:
            found = self._ufunc(*args)
            return adopted(found) if isinstance(found, (cnp.ndarray, tuple)) and in_transform() else found
        elif tensors == 0 and not in_transform():
            return self._ufunc(*args, **kwargs)
        return self._general(args, kwargs)
