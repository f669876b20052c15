from eager._core.value cimport Value

# Bytes that grow at one end. Each thread has its own, and one that is empty holds no memory.
cdef struct Log:
    char* data
    Py_ssize_t used, capacity

# An axis of the elements that a write reaches: its length, and the byte steps of its offsets and of its target.
cdef struct Reach:
    Py_ssize_t length, offsets, target

# What the forward passes of loops save for their backward passes.
cdef Log* stacks() noexcept nogil

# What the running plans have overwritten in their inputs.
cdef Log* journal() noexcept nogil

cdef int enlarge(Log* log, Py_ssize_t nbytes) except -1 nogil

# Forgets all after the first `mark` bytes.
cdef void cut_back(Log* log, Py_ssize_t mark) noexcept nogil

# Puts back what the journal has after `mark`.
cdef void roll_back(Py_ssize_t mark) noexcept nogil

# Precedes a write in a rehearsal. If the plan may have to undo that, it launches a task that saves these elements.
cdef int save_for_undo(Value target, Value offsets, const Reach* axes, int ndim) except -1


cdef inline char* extend(Log* log, Py_ssize_t nbytes) except NULL nogil:
    if nbytes > log.capacity - log.used:
        enlarge(log, nbytes)
    log.used += nbytes
    return log.data + log.used - nbytes
