"""Kernels written in Python, such as a call to NumPy. They are tasks too, so plans can replay them."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF

from eager._core.dispatch cimport items
from eager._core.launch cimport MAX_OPERANDS, enqueue
from eager._core.layout cimport DTYPES, MAX_DIMS, itemsize
from eager._core.value cimport Value, describe_as, in_host_memory

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(PyTypeObject*, cnp.dtype, int, const Py_ssize_t*, const Py_ssize_t*,
                                void*, int, void*)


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


cdef int call_back(void* config, char** data) except -1 with gil:
    function, layouts = <tuple>(<PyObject**>config)[0]
    arrays = [array_at(data[i], layouts[i]) for i in range(len(layouts))]
    try:
        with np.errstate(all="ignore"):
            function(*arrays)
    except BaseException as error:
        from traceback import clear_frames
        clear_frames(error.__traceback__)   # the arrays do not own their memory, and a debugger would print them
        raise
    return 0


def on_arrays(function not None, *values):
    """Call ``function`` with an ndarray on the memory of each value. It fills the results, and keeps none of them."""
    cdef Value value, layout
    cdef int i
    layouts = []
    for value in values:
        if value is None or not in_host_memory(value) or len(values) > MAX_OPERANDS:
            raise TypeError("a Python kernel takes a few dense values on the CPU")
        layout = Value.__new__(Value)
        describe_as(layout, value, 0)
        for i in range(value.ndim):
            layout.strides[i] = value.strides[i]
        layouts.append(layout)
    call = (function, layouts)
    cdef PyObject* config = <PyObject*>call
    enqueue(call_back, &config, sizeof(config), items(values), len(values), call)
