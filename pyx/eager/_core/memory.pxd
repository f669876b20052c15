from eager._core.value cimport Value

# Broadcasts and casts dense `source` into dense `target`, which it must not overlap. It may be on any device.
cdef int copy_into(Value target, Value source) except -1
cdef bint overlaps(Value first, Value second) noexcept

# A dense value in fresh C-ordered storage.
cdef Value packed_copy(Value value, int type)

# A copy that keeps the memory order and the broadcast axes.
cdef Value duplicate(Value value)

# A dense value itself, or a copy if it is on another device.
cpdef Value resident(Value value, int device)

# Whether a kernel that was donated this dense value may write into it.
cdef bint reusable(Value value) except -1

# The same value, safe to keep: on no memory that NumPy can change, and pinning no larger buffer.
# Everything that stores a value for later goes through this.
cpdef Value retain(Value value)

# The same for a tape, which may save one slice over and over.
cpdef Value retain_for_tape(Value value)

# The same value with its innermost data in C order.
cdef Value in_c_order(Value value)
