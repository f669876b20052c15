"""The one door through which CPU kernels touch memory."""

from eager._core cimport storage
from eager._core.value cimport Value


cdef int launch(
    Task task, void* config, size_t config_size, PyObject** values, int count, Py_ssize_t work
) except -1:
    cdef char* data[MAX_OPERANDS]
    cdef int i
    if storage.rehearsals and storage.rehearsal() is not None:
        operands = [<object>values[i] for i in range(count)]
        storage.rehearsal().launched(<size_t>task, (<char*>config)[:config_size], operands, work)
        return 0
    for i in range(count):
        data[i] = (<Value>values[i]).data
    if work < WORTH_RELEASING:
        return task(config, data)
    with nogil:
        task(config, data)
    return 0
