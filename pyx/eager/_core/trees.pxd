cpdef object tree_map(function, tree)
cpdef object unflatten(model, items)
cpdef list leaves(tree)

# A tree like this one that keeps none of its leaves.
cdef object outline_of(object tree)
cdef list leaves_like(str what, object other, object tree)
