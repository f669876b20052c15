"""Kernels written in Python, such as a call to NumPy. They are tasks too, so plans can replay them."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy

from eager._core.dispatch cimport Primitive, as_list, items
from eager._core.host cimport peek
from eager._core.launch cimport MAX_OPERANDS, enqueue
from eager._core.layout cimport DTYPES, MAX_DIMS, itemsize, type_numbered
from eager._core.memory cimport resident
from eager._core.ownership cimport is_only_owner
from eager._core.storage cimport Storage, rehearsal
from eager._core.value cimport Value, abstract, allocate, describe_as, device_of, in_host_memory

from contextvars import Context, copy_context
from functools import partial

import numpy as np

from eager._core.storage import Adoption

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, const Py_ssize_t*, const Py_ssize_t*,
                                void*, int, void*)

cdef extern from "Python.h":
    object PyContextVar_Set(object variable, object value)
    int PyContextVar_Reset(object variable, object token) except -1

cdef enum:
    WORTH_ADOPTING = 2048   # bytes; fewer are copied in less time


def _quiet_settings():
    with np.errstate(all="ignore"):
        return list(copy_context().items())


# NumPy keeps its error state in one context variable. Setting that costs a tenth of what np.errstate does.
cdef list quiet = Context().run(_quiet_settings)


cdef object quietly(object function, tuple arguments):
    if len(quiet) != 1:
        with np.errstate(all="ignore"):
            return function(*arguments)
    variable, setting = <tuple>quiet[0]
    token = PyContextVar_Set(variable, setting)
    try:
        return function(*arguments)
    finally:
        PyContextVar_Reset(variable, token)


cdef object array_at(char* data, Value layout):
    cdef Py_ssize_t strides[MAX_DIMS]
    cdef int i
    for i in range(layout.ndim):
        strides[i] = layout.strides[i] * itemsize(layout.type)
    dtype = DTYPES[layout.type]
    Py_INCREF(dtype)
    return PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, layout.ndim, layout.dims, strides, data, cnp.NPY_ARRAY_WRITEABLE, NULL
    )


cdef int call_unowned(object function, list arrays) except -1:
    try:
        quietly(function, tuple(arrays))
    except BaseException as error:
        from traceback import clear_frames
        clear_frames(error.__traceback__)   # the arrays do not own their memory, and a debugger would print them
        raise
    return 0


cdef int call_back(void* config, char** data) except -1 with gil:
    function, layouts = <tuple>(<PyObject**>config)[0]
    return call_unowned(function, [array_at(data[i], layouts[i]) for i in range(len(layouts))])


PYTHON_TASK = <size_t>call_back     # how a rehearsal lists it


def on_arrays(function not None, *values):
    """Call ``function`` with an ndarray on the memory of each value. It fills the results, and keeps none of them."""
    cdef Value value, layout
    cdef int i
    for value in values:
        if value is None or not in_host_memory(value) or len(values) > MAX_OPERANDS:
            raise TypeError("a Python kernel takes a few dense values on the CPU")
    if rehearsal() is None:
        call_unowned(function, [array_at(value.data, value) for value in values])
        return
    layouts = []
    for value in values:
        layout = Value.__new__(Value)
        describe_as(layout, value, 0)
        for i in range(value.ndim):
            layout.strides[i] = value.strides[i]
        layouts.append(layout)
    call = (function, layouts)
    cdef PyObject* config = <PyObject*>call
    enqueue(call_back, &config, sizeof(config), items(values), len(values), call)


cdef bint is_laid_out_as(object found, Value result) noexcept:
    cdef int i
    if type(found) is not cnp.ndarray:
        return False
    cdef cnp.ndarray array = <cnp.ndarray>found
    if type_numbered(cnp.PyArray_TYPE(array)) != result.type or cnp.PyArray_NDIM(array) != result.ndim:
        return False
    for i in range(result.ndim):
        if cnp.PyArray_DIM(array, i) != result.dims[i]:
            return False
    return cnp.PyArray_ISCARRAY_RO(array)


cdef bint owns_alone(PyObject* array, Py_ssize_t nbytes) noexcept:
    # Whether the caller's reference is the only way to the memory, also through a view of the whole of another array.
    if not is_only_owner(array, 1) or not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
        return False
    cdef PyObject* base = cnp.PyArray_BASE(<cnp.ndarray>array)
    if base == NULL:
        return cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA)
    if type(<object>base) is not cnp.ndarray or cnp.PyArray_NBYTES(<cnp.ndarray>base) != nbytes:
        return False
    return owns_alone(base, nbytes)


cdef int take_over(Value result, PyObject* found) except -1:
    # Gives an abstract result the elements of `found`, to which the caller holds one reference.
    cdef Py_ssize_t nbytes = result.size * itemsize(result.type), stride = 1
    cdef int i
    if not is_laid_out_as(<object>found, result):
        allocate(result)
        quietly(np.copyto, (array_at(result.data, result), <object>found))
    elif nbytes < WORTH_ADOPTING or not owns_alone(found, nbytes):
        allocate(result)
        memcpy(result.data, cnp.PyArray_DATA(<cnp.ndarray>found), nbytes)
    else:
        for i in range(result.ndim - 1, -1, -1):
            result.strides[i] = stride
            stride *= result.dims[i]
        result.storage = Storage.__new__(Storage)
        result.storage.owner = Adoption(<object>found, nbytes)
        result.storage.nbytes = nbytes
        result.data = result.storage.data = <char*>cnp.PyArray_DATA(<cnp.ndarray>found)
    return 0


def _fill(primitive, params, Py_ssize_t count, bint several, *arrays):
    found = primitive.on_host(arrays[:count], params)
    for target, source in zip(arrays[count:], found if several else (found,), strict=True):
        np.copyto(target, source)


cdef class Hosted(Primitive):
    """A primitive whose kernel is a Python function on ndarrays, such as a call to LAPACK.

    Beside ``infer``, ``axes`` and its derivative, a subclass defines these in place of ``kernel``:

    ``on_host(arrays, params)``
        The result, or a sequence of them where ``infer`` gives a tuple. Each is broadcast and cast to its spec.
        The arrays may have extra leading axes and any strides. They must be neither written nor kept.
    ``in_loops(operands, results, params)``
        Optional, and tried first. It passes dense operands and abstract results to a ``Gufunc``, which needs no
        ndarrays, and returns whether that has filled them.

    **It always computes on the CPU.** Operands on a device are downloaded, which waits for that device, and the
    results are uploaded to it. ``fuse`` and ``jit`` replay the transfers and the call, so the parameters must be
    hashable. With ``checks_data``, it may raise, and ``fuse`` runs it at its own line.
    """

    cdef bint has_loops, has_own_kernel

    def __init__(self, str name not None, *, bint differentiable=True, int linear=0, bint checks_data=False):
        super().__init__(name, differentiable=differentiable, linear=linear)
        self.checks_data = checks_data
        self.has_loops = hasattr(self, "in_loops")
        self.has_own_kernel = type(self).kernel is not Hosted.kernel

    def kernel(self, list operands not None, params):
        for operand in operands:
            if operand is None or (<Value?>operand).data == NULL:
                raise TypeError("a kernel takes dense values")
        return compute(self, operands, params)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        if self.has_own_kernel:
            return Primitive.run(self, operands, count, params, donate)
        return compute(self, as_list(operands, count), params)


cdef object compute(Hosted primitive, list operands, object params):
    cdef Value each
    cdef int device = device_of(items(operands), len(operands))
    specs = primitive.infer(operands, params)
    cdef bint several = type(specs) is tuple
    cdef list results = [abstract(each.dims, each.ndim, each.type) for each in (specs if several else (specs,))]
    if device:
        operands = [resident(each, 0) for each in operands]
    if not (primitive.has_loops and primitive.in_loops(operands, results, params)):
        if rehearsal() is None:
            compute_now(primitive, operands, results, params, several)
        else:
            for each in results:
                allocate(each)
            on_arrays(partial(_fill, primitive, params, len(operands), several), *operands, *results)
    if device:
        results = [resident(each, device) for each in results]
    return tuple(results) if several else results[0]


cdef int compute_now(Hosted primitive, list operands, list results, object params, bint several) except -1:
    cdef Py_ssize_t i
    found = quietly(primitive.on_host, ([peek(each) for each in operands], params))
    if not several:
        return take_over(results[0], <PyObject*>found)
    found = list(found)     # an array that a tuple elsewhere still holds now counts two references
    if len(found) != len(results):
        raise ValueError(f"{primitive.name}: the kernel gave {len(found)} results in place of {len(results)}")
    for i in range(len(results)):
        take_over(results[i], items(found)[i])
    return 0
