from eager._core.storage cimport Storage

# A device is known by a number, and 0 is the CPU.
#
# Device memory has addresses too, so that views, overlap and plans work on it unchanged: the top bit, which no
# host pointer has, then the buffer's number, then the offset in it. The host must never follow one.
cdef enum:
    OFFSET_BITS = 40
    BUFFER_BITS = 23

# Whether any device but the CPU has been found. Until then nothing needs checking.
cdef bint several


cdef inline char* device_address(Py_ssize_t buffer) noexcept nogil:
    return <char*>(<size_t>1 << 63 | <size_t>buffer << OFFSET_BITS)


cpdef object backend(int device)
cpdef object device_numbered(int device)

# The number of a device that a user names. None is the default.
cpdef int device_number(object device) except -1
cpdef int default_number() except -1
cpdef int wait_for(int device) except -1
cdef int check_holds(int device, int type) except -1
cdef Storage device_storage(int device, Py_ssize_t nbytes)
