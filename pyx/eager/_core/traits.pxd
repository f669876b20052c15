from eager._core.ref cimport Ref

cpdef bint is_on_shared_memory(Ref ref) except -1
cpdef object layout_in(Ref ref)
