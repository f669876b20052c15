from eager._core.value cimport Value

cdef Value concat(list values, object axis)
cdef Value stack(list values, object axis)
