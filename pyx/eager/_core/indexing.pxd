from eager._core.path cimport Path
from eager._core.ref cimport Ref
from eager._core.value cimport Value

cdef object get_item(Ref ref, object key)
cdef int set_item(Ref ref, object key, object data) except -1

# A view of `ref` along a path from its root. A scalar has no views, so it gives a copy.
cdef Ref view_of(Ref ref, Path path)

# The value of `data` for a write to `root`, holding on to no more of the root's memory than it must.
cdef Value source_for(Ref root, object data)

# Writes `source`, broadcast and cast, along a path of `root`.
cdef int store(Ref root, Path path, Value source) except -1
