cimport cython


cpdef object tree_map(function, tree)
cpdef object unflatten(model, items)
cpdef list leaves(tree)
cdef list leaves_like(str what, object other, object tree)


@cython.final
cdef class Nest:
    cdef readonly list leaves
    cdef readonly object outline    # a model for `unflatten` and `matching_leaves`, which keeps none of the leaves
    cdef readonly bint mutable      # it has a list, a dict or a dataclass
    cdef readonly bint has_records  # it has a dataclass
    cdef bint flat                  # it is a plain tuple of leaves
    cdef object opens
    cdef bint numeric

    cdef object walk(self, object tree, bint in_record, int depth)
    cpdef object rebuilt(self, items)
    cpdef list branches(self, tree)


cdef Nest nest_of(object tree)
cpdef bint is_edited(list branches) except -1
