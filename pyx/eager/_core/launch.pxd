from cpython.object cimport PyObject

cdef enum:
    MAX_OPERANDS = 24
    WORTH_RELEASING = 16384

# A kernel. `config` is plain data with no address of any operand in it, and `data` holds the address of
# each operand's first element. So a task can run again later on other buffers of the same layout.
ctypedef int (*Task)(void* config, char** data) except -1 nogil

# Runs a task on dense values, without the GIL if `work` is worth releasing it for.
cdef int launch(
    Task task, void* config, size_t config_size, PyObject** values, int count, Py_ssize_t work
) except -1

# The same for a task that understands device addresses. A plan keeps `owner`, which `config` may point into, alive.
cdef int enqueue(Task task, void* config, size_t config_size, PyObject** values, int count, object owner) except -1
