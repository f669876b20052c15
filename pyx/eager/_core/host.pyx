"""Values to and from NumPy's arrays and scalars."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF

from eager._core.dispatch cimport dense, is_differentiated, report
from eager._core.layout cimport BFLOAT16, DTYPES, MAX_DIMS, itemsize, type_numbered, type_of
from eager._core.memory cimport packed_copy, resident
from eager._core.storage cimport Storage, foreign_storage, forget_snapshot, unlink
from eager._core.value cimport abstract, allocate, extent, in_host_memory

import sys
from time import perf_counter

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, const Py_ssize_t*, const Py_ssize_t*,
                                void*, int, void*)


@cython.final
@cython.no_gc
cdef class Export:
    """The base of an ndarray on a tensor's memory."""

    cdef Storage storage

    def __dealloc__(self):
        cdef PyObject* storage = <PyObject*>self.storage
        if self.storage is not None:
            self.storage.sharers -= 1
            # Memory that goes back and forth through another library's capsules makes a chain of these.
            Py_INCREF(self.storage)
            self.storage = None
            unlink(&storage, 1)


cdef object keeper_of(cnp.ndarray array):
    # What keeps an ndarray's memory alive. If that leads back to a tensor, it leaves out the objects in between, so
    # that no chain builds up as memory goes to NumPy and back.
    cdef object base = array
    while True:
        if type(base) is Export:
            earlier = (<Export>base).storage.owner
            return earlier if isinstance(earlier, (cnp.ndarray, Export)) else base
        if type(base) is memoryview:
            base = base.obj
        elif isinstance(base, cnp.ndarray) and not cnp.PyArray_CHKFLAGS(base, cnp.NPY_ARRAY_OWNDATA):
            base = cnp.get_array_base(base)
        else:
            return array


cdef int refuse_mask(object array) except -1:
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(array, masked.MaskedArray):
        raise TypeError("a tensor has no mask; pass array.filled(value) or array.compressed() instead")
    return 0


cpdef bint shareable(object array) except -1:
    """Whether a tensor can use this ndarray's memory as it is."""
    cdef cnp.ndarray source = <cnp.ndarray?>array
    cdef int type = type_numbered(cnp.PyArray_TYPE(source)), i
    if type < 0 or not cnp.PyArray_ISNOTSWAPPED(source):
        return False
    for i in range(cnp.PyArray_NDIM(source)):
        if cnp.PyArray_DIM(source, i) > 1 and cnp.PyArray_STRIDE(source, i) % itemsize(type):
            return False
    return <size_t>cnp.PyArray_DATA(source) % min(itemsize(type), 8) == 0


cpdef Value borrow(object array):
    """A value on the memory of an ndarray, or on a native copy if that cannot be shared."""
    if type(array) is not cnp.ndarray:
        refuse_mask(array)
    if not isinstance(array, cnp.ndarray):
        raise TypeError(f"expected an ndarray, not {type(array).__name__}")
    if not shareable(array):
        array = np.array(array, dtype=DTYPES[type_of(np.asarray(array).dtype)], order="C")
    cdef cnp.ndarray source = <cnp.ndarray>array
    cdef Value value = abstract(
        <Py_ssize_t*>cnp.PyArray_DIMS(source), cnp.PyArray_NDIM(source), type_numbered(cnp.PyArray_TYPE(source))
    )
    cdef char* low
    cdef char* high
    cdef int i
    for i in range(value.ndim):
        value.strides[i] = cnp.PyArray_STRIDE(source, i) // itemsize(value.type)
    value.data = <char*>cnp.PyArray_DATA(source)
    extent(value, &low, &high)
    value.storage = foreign_storage(low, high - low, keeper_of(source))
    value.offset = value.data - low
    return value


cdef Value from_numpy_scalar(object scalar):
    cdef Value value = abstract(NULL, 0, type_of(cnp.PyArray_DescrFromScalar(scalar)))
    if value.type == BFLOAT16:      # for a dtype that is not its own, NumPy's call would store a pointer
        return from_python(scalar, None)
    allocate(value)
    cnp.PyArray_ScalarAsCtype(scalar, value.data)
    return value


cdef Value from_python(object data, object dtype):
    cdef Value value = borrow(np.asarray(data, dtype=dtype))
    return packed_copy(value, value.type)


cdef object view_of(Value value, int flags, object base):
    cdef Py_ssize_t strides[MAX_DIMS]
    cdef int i
    if not in_host_memory(value):
        raise TypeError("only a dense value on the CPU has an ndarray")
    for i in range(value.ndim):
        strides[i] = value.strides[i] * itemsize(value.type)
    dtype = DTYPES[value.type]
    Py_INCREF(dtype)
    array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, value.ndim, value.dims, strides, value.data, flags, NULL
    )
    cnp.set_array_base(array, base)
    return array


cdef object export(Value value, bint writable):
    cdef Export base = Export.__new__(Export)
    array = view_of(value, cnp.NPY_ARRAY_WRITEABLE if writable else 0, base)
    forget_snapshot(value.storage)
    base.storage = value.storage
    base.storage.sharers += 1
    return array


cpdef object peek(Value value):
    """A read-only ndarray on a dense value's memory, for use within one call."""
    if value is None:
        raise TypeError("peek takes a value")
    return view_of(value, 0, value)


cpdef Value concrete(Value value):
    """The dense data of a value, in host memory."""
    value = dense(value)
    if not value.device:
        return value
    start = perf_counter()
    value = resident(value, 0)
    report("to_device", 0, perf_counter() - start)
    return value


cpdef Value plain(Value value, str action):
    """The dense data of a value for ``action``, which has no way to carry a gradient."""
    if is_differentiated(value):
        raise TypeError(
            f"{action} would drop the gradient of its input; use the functions and arrays of eager or eager.numpy, or "
            f"eager.stop_gradient(x), x.item() or x.numpy() if that is intended"
        )
    cdef Value found = concrete(value)
    return plain(value, action) if value.level and is_differentiated(value) else found  # a jit may have given way
