from eager._core.cell cimport Cell
from eager._core.keys cimport Key

# The view of `cell` for a key whose arrays are all hidden scalars and windows.
cdef Cell picked(Cell cell, Key key)

# Whether `data` is certainly the view that this key picks from this root.
cdef bint is_pick_of(object data, Cell root, Key key) except -1
