from eager._core.cell cimport Cell
from eager._core.path cimport Path
from eager._core.value cimport Value

cdef object get_item(Cell cell, object key)
cdef int set_item(Cell cell, object key, object data) except -1

# A view of `cell` along a path from its root. A scalar has no views, so it gives a copy.
cdef Cell view_of(Cell cell, Path path)

# The value of `data` for a write to `root`, holding on to no more of the root's memory than it must.
cdef Value source_for(Cell root, object data)

# Writes `source`, broadcast and cast, along a path of `root`.
cdef int store(Cell root, Path path, Value source) except -1
