cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport Primitive, Trace
from eager._core.path cimport Path
from eager._core.value cimport Value


cdef class Link:
    # What makes a root a view that no path can express. A subclass defines `read()` and `write(value)` for all of it,
    # and overrides `select` and `update` if it can do with less. They give, and write, `primitive(its value, *others)`.
    cdef Py_ssize_t copied      # elements that reads have copied since the owner was last seen to change
    cdef Value source, kept     # the owner's value, and what `read` gave for it

    cdef Value counted(self, Value copy)
    cdef Value select(self, Primitive primitive, list others, object params)
    cdef int update(self, Primitive primitive, list others, object params) except -1


@cython.final
cdef class Origin:
    # What ties an unusual root cell to another cell.
    cdef Link link
    cdef Cell parent            # the tensor that the link reads and writes
    cdef Loan loan              # it stands in for a transform's argument
    cdef tuple strides          # what NumPy's strides would be, unless C order: they decide if reshape aliases
    cdef bint interleaved       # the strides are twice those, as for the parts of complex numbers


@cython.final
cdef class Loan:
    cdef Cell lender            # a root, or None if the argument is no tensor
    cdef bint reached           # the function got at the lender another way
    cdef bint stale             # and wrote it
    cdef bint written
    cdef bint broken

    cdef int close(self) except -1


@cython.final
cdef class Leaf:
    # What `backward()` needs of a root. It is made on first use.
    cdef public bint wanted     # `requires_grad`, unless the tensor has an attribute of that name
    cdef public object grad
    cdef Value node             # on the standing tape


@cython.no_gc_clear
cdef class Cell:
    # The state of a tensor: a root with a value, or a view with a root and a path.
    cdef Value value
    cdef Cell root
    cdef Path path
    cdef Origin origin
    cdef Leaf leaf
    cdef Py_ssize_t birth       # the newest level when it was made
    cdef void* writer           # the thread that is writing it
    cdef unsigned int writer_generation
    cdef int watched            # how many threads have an overlay entry for it
    cdef int views              # how many views and links start from it
    cdef bint held              # its writer has it for several writes
    cdef bint tracked           # by the cycle collector
    cdef bint scalar
    cdef bint readonly
    cdef bint for_ndarray       # a transform made it of an ndarray argument
    cdef object __weakref__


cdef int set_tensor_type(object tensor_type) except -1

# A tensor that owns `value`, which must be fresh or retained.
cdef Cell new_root(Value value, bint scalar)
cdef Cell new_view(Cell base, Path path)
cdef Cell new_linked(Link link, Cell parent, Value model, int type)
cdef Path path_of(Cell cell)
cdef int hand_over(Cell stand_in, Cell root) except -1
cdef int set_shape(Cell cell, Cell reshaped) except -1
cdef Cell owner_of(Cell cell)
cdef tuple strides_along(Cell root, Path path)
cdef tuple spaced(Cell root, tuple strides)
cdef bint in_c_strides(tuple shape, object strides) except -1
cdef Value read(Cell cell)

# `read` of a view, and of a gather, from a root.
cdef Value read_along(Cell root, Path path)
cdef Value read_through(Cell root, Primitive primitive, list others, object params)
cdef int check_writable(Cell cell, str operation) except -1

# Rebinds a root to `primitive(its value, operands[1:])`. It fills in operands[0] itself.
# `aliases` is how many references the caller holds to that same value and has no further use for.
cdef int write(
    Cell root, Primitive primitive, PyObject** operands, int count, object params, int aliases
) except -1

# Waits once, briefly, if another thread is writing the root, and says whether it did.
cdef bint waited_for(Cell root) except -1
cdef int lock(Cell root) except -1

# Waits until no other thread is writing any of the cells. Then, until the GIL is released, none is.
cdef int wait_for_all(list cells) except -1

# How often a root has changed its device or its shards. A recording of `jit` holds only while this stays.
cdef Py_ssize_t moves

cdef int put_in_c_order(Cell root) except -1
cpdef object share(Cell cell, str action)
cpdef Cell stand_in(Value value, Cell argument, strides, bint readonly)
cpdef finish(Trace trace)


cdef inline Cell root_of(Cell cell):
    return cell if cell.root is None else cell.root
