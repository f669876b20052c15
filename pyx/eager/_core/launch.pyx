"""The one door through which kernels touch memory."""

cimport eager._core.storage as storage
from eager._core.value cimport Value, device_of


cdef inline int start(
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


cdef int launch(
    Task task, void* config, size_t config_size, PyObject** values, int count, Py_ssize_t work
) except -1:
    if device_of(values, count):
        raise TypeError("a CPU kernel cannot reach a device's memory")
    return start(task, config, config_size, values, count, work)


cdef int enqueue(Task task, void* config, size_t config_size, PyObject** values, int count, object owner) except -1:
    if storage.rehearsals and storage.rehearsal() is not None:
        storage.rehearsal().keep.append(owner)
    return start(task, config, config_size, values, count, WORTH_RELEASING)
