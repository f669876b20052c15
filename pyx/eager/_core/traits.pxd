from eager._core.cell cimport Cell

cpdef bint is_on_shared_memory(Cell cell) except -1
cpdef object layout_in(Cell cell)
