cdef enum:
    CHUNK_WORK = 1 << 17    # about the time it takes to wake a thread
    MAX_CHUNKS = 128

# One chunk of a parallel job. It returns nonzero if it ran out of memory.
ctypedef int (*Job)(void* context, Py_ssize_t chunk) noexcept nogil

# Runs chunks 0 to `chunks` - 1, here and on the pool's threads. Raises MemoryError if one failed.
cdef int parallel_for(Job job, void* context, Py_ssize_t chunks) except -1 nogil

# Raises MemoryError for a kernel that could not get its scratch memory.
cdef int out_of_memory() except -1 with gil


# How many chunks `work` is worth, counted in cheap operations. It never depends on the thread count,
# so neither do results.
cdef inline Py_ssize_t chunks_for(Py_ssize_t work) noexcept nogil:
    return 1 if work < 2 * CHUNK_WORK else min(work // CHUNK_WORK, MAX_CHUNKS)


# How many floats the vectors of the kernels in `vectors.h` hold.
cdef int lanes

# The number of forks between the first process and this one.
cdef unsigned int generation


cdef inline Py_ssize_t chunk_start(Py_ssize_t total, Py_ssize_t chunks, Py_ssize_t chunk) noexcept nogil:
    return total // chunks * chunk + min(chunk, total % chunks)
