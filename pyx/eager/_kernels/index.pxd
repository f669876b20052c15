from eager._core.dispatch cimport Primitive

# Their parameters are (path, index rank). The index operands, int64 and broadcast together, address the
# first axes of the path's view; the selection has the index shape followed by the view's other axes.
cdef Primitive GATHER           # base, indices...
cdef Primitive SCATTER          # base, values, indices...
cdef Primitive SCATTER_ADD
