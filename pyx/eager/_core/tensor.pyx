"""The Tensor type: its operators and protocols. ``eager.methods`` adds the named methods."""

cimport cython
from cpython.buffer cimport PyObject_GetBuffer
from cpython.dict cimport PyDict_SetItem
from cpython.object cimport PyObject, PyTypeObject
from cpython.type cimport PyType_Modified
from libc.stdint cimport int64_t

cimport eager._core.storage as storage
from eager._core.convert cimport operand, owned_value_on, try_operand
from eager._core.device cimport device_numbered
from eager._core.dispatch cimport apply1, items
from eager._core.functions cimport apply_binary, update_with
from eager._core.host cimport concrete, plain
from eager._core.indexing cimport get_item, set_item
from eager._core.layout cimport BOOL, DTYPES, FLOAT64, INT64, is_inexact, is_integer, itemsize, public_shape
from eager._core.ref cimport Ref, new_root, read, root_of, set_shape, set_tensor_type, share
from eager._core.shortcuts cimport is_plain_value
from eager._core.traits cimport layout_in
from eager._core.value cimport HUGE, Value, abstract, allocate, in_host_memory, item_at
from eager._core.views cimport permute, ravel, reshape, swap
from eager._kernels.matmul cimport matmul
from eager._kernels.pointwise cimport KEEP_WEAK, Pointwise

import sys

import numpy as np

from eager._core.frames import warn
from eager._core.functions import assign_with
from eager._core.hidden import AS_INDEX, HiddenData
from eager._core.plotting import apparent_class
from eager._core.value import operators


cdef extern from *:
    """
    #define eager_type_dict(type) (((PyTypeObject *)(type))->tp_dict)
    """
    PyObject* eager_type_dict(object)

cdef enum:
    ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, REMAINDER, POW, AND, OR, XOR, LEFT_SHIFT, RIGHT_SHIFT
    LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, GREATER, GREATER_EQUAL  # in the order of Py_LT to Py_GE
    NEGATIVE, POSITIVE, ABS, INVERT, SQUARE, SQRT

cdef tuple NAMES = (
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "bitwise_and", "bitwise_or",
    "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift",
    "less", "less_equal", "equal", "not_equal", "greater", "greater_equal",
    "negative", "positive", "abs", "bitwise_invert", "square", "sqrt",
)
cdef tuple SIGNS = ("+=", "-=", "*=", "/=", "//=", "%=", "**=", "&=", "|=", "^=", "<<=", ">>=")
cdef type MATRIX = np.matrix
cdef object MODULES = sys.modules
cdef list primitives = [None] * len(NAMES)


cdef inline Pointwise primitive(int which):
    found = <object>items(primitives)[which]
    if found is None:
        found = primitives[which] = <Pointwise?>operators[NAMES[which]].primitive
    return <Pointwise>found


cdef inline object finished(Value value):
    return new_root(value, value.ndim == 0)


cdef inline bint defers(object other) except -1:
    return not isinstance(other, (Ref, float, int)) and getattr(type(other), "__array_ufunc__", True) is None


cdef inline Value side(object data):
    cdef Value value = try_operand(data)
    # pandas leaves its operators to whatever has a higher priority.
    return operand(data) if value is None and hasattr(data, "__pandas_priority__") else value


cdef object unary(int which, Ref x):
    cdef Value value = read(x)
    if value.weak and value.type == BOOL:   # to Python's unary operators a bool is an int
        if which == INVERT:
            warn("~ of a comparison of Python numbers is -1 or -2, as it is in Python; write eager.logical_not(x)")
        value = apply_binary(primitive(ADD), value, operand(0), KEEP_WEAK)
    return finished(apply1(primitive(which), value, KEEP_WEAK))


cdef inline bint is_number(Value value) noexcept:
    return value.ndim == 0 and is_plain_value(value) and value.type in (FLOAT64, INT64)


cdef inline bint are_doubles(Value first, Value second) noexcept:
    # Whether these are two numbers that meet as strong doubles, with nothing watching. Then C's operators will do.
    return (
        is_number(first) and is_number(second) and not storage.rehearsals
        and ((first.type == FLOAT64 and not first.weak) or (second.type == FLOAT64 and not second.weak))
        and first.weak != HUGE and second.weak != HUGE
    )


cdef inline double as_double(Value value) noexcept:
    return (<double*>value.data)[0] if value.type == FLOAT64 else <double>(<int64_t*>value.data)[0]


cdef Value of_doubles(int which, double a, double b):
    cdef Value result = abstract(NULL, 0, FLOAT64 if which <= DIVIDE else BOOL)
    allocate(result)
    if which <= DIVIDE:
        (<double*>result.data)[0] = (
            a + b if which == ADD else a - b if which == SUBTRACT else a * b if which == MULTIPLY else a / b
        )
    else:
        result.data[0] = (
            a < b if which == LESS else a <= b if which == LESS_EQUAL else a == b if which == EQUAL
            else a != b if which == NOT_EQUAL else a > b if which == GREATER else a >= b
        )
    return result


cdef object with_other(str name, object left, object right):
    # For an operand that is no array. SciPy's sparse ones cannot take a tensor that a transform follows.
    tensor, other = (left, right) if isinstance(left, Ref) else (right, left)
    sparse = MODULES.get("scipy.sparse")
    return tensor._with_sparse(name, left, right) if sparse is not None and sparse.issparse(other) else NotImplemented


cdef object binary(int which, object left, object right):
    if defers(right):
        return NotImplemented
    cdef Value first = side(left), second = side(right)
    if first is None or second is None:
        return with_other(NAMES[which], left, right)
    if (which <= DIVIDE or LESS <= which <= GREATER_EQUAL) and are_doubles(first, second):
        return new_root(of_doubles(which, as_double(first), as_double(second)), True)
    return finished(apply_binary(primitive(which), first, second, KEEP_WEAK))


cdef object multiply(Ref self, object other, bint reflected):
    if self.scalar and is_integer(self.value.type) and isinstance(other, (list, tuple)):
        return other * self.__index__()
    if isinstance(other, MATRIX):
        raise TypeError("* is a matrix product for np.matrix and elementwise for a tensor; use @ or np.multiply")
    return binary(MULTIPLY, other, self) if reflected else binary(MULTIPLY, self, other)


cdef object power(object base, object exponent, object modulus):
    if modulus is not None:
        return NotImplemented
    if type(exponent) is int and exponent == 2 and root_of(<Ref>base).value.type != BOOL:
        return unary(SQUARE, <Ref>base)
    if type(exponent) is float and exponent == 0.5 and is_inexact(root_of(<Ref>base).value.type):
        return unary(SQRT, <Ref>base)
    return binary(POW, base, exponent)


cdef object product(object left, object right):
    if defers(right):
        return NotImplemented
    cdef Value first = side(left), second = side(right)
    if first is None or second is None:
        return with_other("matmul", left, right)
    return finished(matmul(first, second))


cdef object augmented(int which, Ref target, object other):
    if target.scalar:
        return NotImplemented   # so Python falls back on the plain operator and rebinds the name
    update_with(target, primitive(which), other, <str>SIGNS[which])
    return target


cdef object only_element(Value value, str action):
    if value.ndim:
        raise TypeError(f"{action} needs a 0-d tensor, not one of shape {value.shape}; index it or use item()")
    return item_at(value.data, value.type)


cdef object item_in(Value value, tuple index):
    # None unless the value is dense and the index is plainly one of its elements.
    cdef Py_ssize_t offset = 0, position = 0, axis
    cdef bint flat = len(index) == 1
    if not is_plain_value(value) or not (flat or len(index) == value.ndim):
        return None
    for axis in range(len(index)):
        if type(index[axis]) is not int or not 0 <= index[axis] < (value.size if flat else value.dims[axis]):
            return None
    position = index[0]
    for axis in range(value.ndim - 1, -1, -1):
        offset += (position % value.dims[axis] if flat else <Py_ssize_t>index[axis]) * value.strides[axis]
        position //= value.dims[axis]
    return item_at(value.data + offset * itemsize(value.type), value.type)


@cython.no_gc_clear
@cython.embedsignature(False)
cdef class Tensor(Ref):
    """Tensor(data, dtype=None, *, device=None)
--

A mutable array that behaves as NumPy's does, also under ``grad``, ``jvp`` and ``vmap``.

It holds a copy of ``data``; ``eager.asarray`` shares memory instead.
"""

    __array_priority__ = 100.0

    def __init__(self, data, dtype=None, *, device=None):
        cdef Value value = owned_value_on(data, dtype, device)
        if self.value.size or self.root is not None or self.origin is not None or self.watched:
            raise TypeError("a tensor cannot be initialised twice; write to it with x[...] = data")
        self.value = value

    @property
    def __class__(self):
        return apparent_class(self) if self.scalar and "matplotlib" in MODULES else type(self)

    @__class__.setter
    def __class__(self, other):
        object.__dict__["__class__"].__set__(self, other)

    @property
    def shape(self):
        """The length of each axis."""
        if self.root is None:
            return public_shape(self.value.dims, self.value.ndim)
        return public_shape(self.path.dims, self.path.ndim)

    @shape.setter
    def shape(self, shape):
        if type(self) is not Tensor:
            raise AttributeError(f"the shape of a {type(self).__name__} cannot be set")
        set_shape(self, <Ref?>reshape(self, shape, None))

    @property
    def dtype(self):
        """The NumPy dtype of the elements."""
        return DTYPES[root_of(self).value.type]

    @property
    def device(self):
        """Where the elements are."""
        return device_numbered(root_of(self).value.device)

    @property
    def ndim(self):
        """The number of axes."""
        return self.value.ndim if self.root is None else self.path.ndim

    @property
    def size(self):
        """The number of elements."""
        return self.value.size if self.root is None else self.path.size

    @property
    def T(self):
        """A view with the axes reversed."""
        return permute(self, None)

    @property
    def mT(self):
        """A view with the last two axes exchanged."""
        if (self.value.ndim if self.root is None else self.path.ndim) < 2:
            raise ValueError(f"matrix_transpose: shape {self.shape} is no matrix or stack of matrices")
        return swap(self, -1, -2)

    @cython.binding(True)
    def transpose(self, *axes):
        """A view with the axes in the order given, or reversed."""
        if len(axes) == 1 and type(axes[0]) is not int and (axes[0] is None or np.ndim(axes[0])):
            return permute(self, axes[0] if axes[0] is None or len(axes[0]) else None)
        if len(axes) == 2 and (self.value.ndim if self.root is None else self.path.ndim) > 2:
            raise ValueError(
                f"transpose: axes {axes} do not match shape {self.shape}, since it takes the new order of all axes; "
                f"for PyTorch's x.transpose{axes}, write x.swapaxes{axes}"
            )
        return permute(self, axes or None)

    @cython.binding(True)
    def swapaxes(self, axis1, axis2):
        """A view with two axes exchanged."""
        return swap(self, axis1, axis2)

    @cython.binding(True)
    def reshape(self, *shape, order="C", copy=None):
        """The tensor in another shape, given as one sequence or as separate lengths."""
        if not shape:
            raise TypeError("reshape: a shape is required")
        wanted = shape[0] if len(shape) == 1 else shape
        if order == "C":
            return reshape(self, wanted, copy)
        return np.reshape(self, wanted, order=order, **({} if copy is None else {"copy": copy}))

    @cython.binding(True)
    def ravel(self, order="C"):
        """The elements along one axis: a view if they are contiguous, and a copy otherwise."""
        return ravel(self) if order == "C" else np.ravel(self, order)

    @cython.binding(True)
    def flatten(self, order="C"):
        """A copy of the elements along one axis."""
        return reshape(self if order == "C" else np.ravel(self, order), -1, True)

    def __len__(self):
        if (self.value.ndim if self.root is None else self.path.ndim) == 0:
            raise TypeError("a 0-d tensor has no length")
        return self.value.dims[0] if self.root is None else self.path.dims[0]

    def __iter__(self):
        if self.ndim == 0:
            raise TypeError("cannot iterate over a 0-d tensor")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item):
        matches = binary(EQUAL, self, item)
        return matches is not NotImplemented and bool(matches.any())

    def __getitem__(self, key):
        return get_item(self, key)

    def __setitem__(self, key, data):
        set_item(self, key, data)

    def __delitem__(self, key):
        raise ValueError("cannot delete elements of a tensor")

    def __repr__(self):
        return self._text(True)

    def __str__(self):
        return self._text(False)

    def __hash__(self):
        if not self.scalar:
            raise TypeError(f"unhashable type: {type(self).__name__!r}")
        return hash(only_element(plain(read(self), "hash()"), "hash()"))

    def __bool__(self):
        cdef Value value = concrete(read(self))
        if value.size != 1:
            raise ValueError(f"the truth value of a tensor of shape {value.shape} is ambiguous; use any() or all()")
        return bool(item_at(value.data, value.type))

    def __int__(self):
        return int(only_element(concrete(read(self)), "int()"))

    def __float__(self):
        return float(only_element(plain(read(self), "float()"), "float()"))

    def __complex__(self):
        return complex(only_element(plain(read(self), "complex()"), "complex()"))

    def __index__(self):
        if not is_integer(root_of(self).value.type) or self.ndim:
            raise TypeError(f"only a 0-d integer tensor is an index, not {self.dtype} of shape {self.shape}")
        try:
            return only_element(concrete(read(self)), "an index")
        except HiddenData as error:
            raise error.advising(AS_INDEX) from None

    @cython.embedsignature(False)   # Cython writes no signature that has a star
    def item(self, *index):
        """item($self, /, *index)\n--\n
        The only element, or the one at a flat or full index, as a Python number. No gradient flows through it."""
        if index:
            found = item_in(read(self), index) if in_host_memory(root_of(self).value) else None
            return self._element(*index).item() if found is None else found
        cdef Value value = concrete(read(self))
        if value.size != 1:
            raise ValueError(f"item: a tensor of shape {value.shape} is not one element")
        return item_at(value.data, value.type)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        if root_of(self).value.device or layout_in(self) is not None:
            raise BufferError(
                f"a tensor that is sharded or on a device, here {self.device}, has no memory to share; use x.numpy()"
            )
        if "scipy.sparse" in MODULES and self._takes_operator():
            raise BufferError("NumPy goes on to __array__")
        PyObject_GetBuffer(share(self, "a buffer"), buffer, flags)

    def __richcmp__(self, other, int comparison):
        if other is None and comparison in (EQUAL - LESS, NOT_EQUAL - LESS):
            other = float("nan")    # equal to no element, as None is in NumPy
        found = binary(LESS + comparison, self, other)
        if isinstance(other, (Ref, float, int)) or not hasattr(other, "__pandas_priority__"):
            return found
        return found if found is NotImplemented else found._labelled_like(other)

    def __neg__(self):
        return unary(NEGATIVE, self)

    def __pos__(self):
        return unary(POSITIVE, self)

    def __abs__(self):
        return unary(ABS, self)

    def __invert__(self):
        return unary(INVERT, self)

    def __mul__(self, other):
        return multiply(self, other, False)

    def __rmul__(self, other):
        return multiply(self, other, True)

    def __imul__(self, other):
        return augmented(MULTIPLY, self, other)

    def __pow__(self, other, modulus):
        return power(self, other, modulus)

    def __rpow__(self, other, modulus):
        return binary(POW, other, self) if modulus is None else NotImplemented

    def __ipow__(self, other):
        return augmented(POW, self, other)

    def __matmul__(self, other):
        return product(self, other)

    def __rmatmul__(self, other):
        return product(other, self)

    def __imatmul__(self, other):
        result = product(self, other)
        if result is not NotImplemented and result.shape != self.shape:
            raise ValueError(f"@=: cannot write shape {result.shape} into a tensor of shape {self.shape}")
        return result if result is NotImplemented else assign_with("@=", self, result, None)

    def __divmod__(self, other):
        quotient = binary(FLOOR_DIVIDE, self, other)
        return quotient if quotient is NotImplemented else (quotient, binary(REMAINDER, self, other))

    def __rdivmod__(self, other):
        quotient = binary(FLOOR_DIVIDE, other, self)
        return quotient if quotient is NotImplemented else (quotient, binary(REMAINDER, other, self))

    def __add__(self, other):
        return binary(ADD, self, other)

    def __radd__(self, other):
        return binary(ADD, other, self)

    def __iadd__(self, other):
        return augmented(ADD, self, other)

    def __sub__(self, other):
        return binary(SUBTRACT, self, other)

    def __rsub__(self, other):
        return binary(SUBTRACT, other, self)

    def __isub__(self, other):
        return augmented(SUBTRACT, self, other)

    def __truediv__(self, other):
        return binary(DIVIDE, self, other)

    def __rtruediv__(self, other):
        return binary(DIVIDE, other, self)

    def __itruediv__(self, other):
        return augmented(DIVIDE, self, other)

    def __floordiv__(self, other):
        return binary(FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other):
        return binary(FLOOR_DIVIDE, other, self)

    def __ifloordiv__(self, other):
        return augmented(FLOOR_DIVIDE, self, other)

    def __mod__(self, other):
        return binary(REMAINDER, self, other)

    def __rmod__(self, other):
        return binary(REMAINDER, other, self)

    def __imod__(self, other):
        return augmented(REMAINDER, self, other)

    def __and__(self, other):
        return binary(AND, self, other)

    def __rand__(self, other):
        return binary(AND, other, self)

    def __iand__(self, other):
        return augmented(AND, self, other)

    def __or__(self, other):
        return binary(OR, self, other)

    def __ror__(self, other):
        return binary(OR, other, self)

    def __ior__(self, other):
        return augmented(OR, self, other)

    def __xor__(self, other):
        return binary(XOR, self, other)

    def __rxor__(self, other):
        return binary(XOR, other, self)

    def __ixor__(self, other):
        return augmented(XOR, self, other)

    def __lshift__(self, other):
        return binary(LEFT_SHIFT, self, other)

    def __rlshift__(self, other):
        return binary(LEFT_SHIFT, other, self)

    def __ilshift__(self, other):
        return augmented(LEFT_SHIFT, self, other)

    def __rshift__(self, other):
        return binary(RIGHT_SHIFT, self, other)

    def __rrshift__(self, other):
        return binary(RIGHT_SHIFT, other, self)

    def __irshift__(self, other):
        return augmented(RIGHT_SHIFT, self, other)


# Pickles and error messages then name the public class.
(<PyTypeObject*>Tensor).tp_name = "eager.Tensor"
set_tensor_type(Tensor)


def add_attribute(str name not None, attribute):
    """Give Tensor a method or a property that a higher layer defines."""
    PyDict_SetItem(<object>eager_type_dict(Tensor), name, attribute)
    PyType_Modified(Tensor)
