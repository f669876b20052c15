"""The one door through which CPU kernels touch memory."""

from eager._core.value cimport Value

cdef enum:
    WORTH_RELEASING = 16384


cdef int launch(
    Task task, void* config, size_t config_size, PyObject** values, int count, Py_ssize_t work
) except -1:
    cdef char* data[MAX_OPERANDS]
    cdef int i
    for i in range(count):
        data[i] = (<Value>values[i]).data
    if work < WORTH_RELEASING:
        return task(config, data)
    with nogil:
        task(config, data)
    return 0
