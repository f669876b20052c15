from eager._core.keys cimport Key
from eager._core.ref cimport Ref

# The view of `ref` for a key whose arrays are all hidden scalars and windows.
cdef Ref picked(Ref ref, Key key)

# Whether `data` is certainly the view that this key picks from this root.
cdef bint is_pick_of(object data, Ref root, Key key) except -1
