cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport Primitive, Trace
from eager._core.path cimport Path
from eager._core.shortcuts cimport is_unobserved
from eager._core.value cimport Value, in_host_memory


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
    # What ties an unusual root ref to another ref.
    cdef Link link
    cdef Ref parent            # the tensor that the link reads and writes
    cdef Loan loan              # it stands in for a transform's argument
    cdef tuple strides          # what NumPy's strides would be, unless C order: they decide if reshape aliases
    cdef bint interleaved       # the strides are twice those, as for the parts of complex numbers


@cython.final
cdef class Loan:
    cdef Ref lender            # a root, or None if the argument is no tensor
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
cdef class Ref:
    # The state of a tensor: a root with a value, or a view with a root and a path.
    cdef Value value
    cdef Ref root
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
cdef Ref new_root(Value value, bint scalar)
cdef Ref new_view(Ref base, Path path)
cdef Ref new_linked(Link link, Ref parent, Value model, int type)
cdef Path path_of(Ref ref)
cdef int hand_over(Ref stand_in, Ref root) except -1
cdef int set_shape(Ref ref, Ref reshaped) except -1
cdef Ref owner_of(Ref ref)
cdef tuple strides_along(Ref root, Path path)
cdef tuple spaced(Ref root, tuple strides)
cdef bint in_c_strides(tuple shape, object strides) except -1
cdef Value read(Ref ref)

# `read` of a view, and of a gather, from a root.
cdef Value read_along(Ref root, Path path)
cdef Value read_through(Ref root, Primitive primitive, list others, object params)
cdef int check_writable(Ref ref, str operation) except -1

# Rebinds a root to `primitive(its value, operands[1:])`. It fills in operands[0] itself.
# `aliases` is how many references the caller holds to that same value and has no further use for.
cdef int write(
    Ref root, Primitive primitive, PyObject** operands, int count, object params, int aliases
) except -1

# Waits once, briefly, if another thread is writing the root, and says whether it did.
cdef bint waited_for(Ref root) except -1
cdef int lock(Ref root) except -1

# Waits until no other thread is writing any of the refs. Then, until the GIL is released, none is.
cdef int wait_for_all(list refs) except -1

# How often a root has changed its device or its shards. A recording of `jit` holds only while this stays.
cdef Py_ssize_t moves

cdef int put_in_c_order(Ref root) except -1
cpdef object share(Ref ref, str action)
cpdef Ref stand_in(Value value, Ref argument, strides, bint readonly)
cpdef finish(Trace trace)


cdef inline Ref root_of(Ref ref):
    return ref if ref.root is None else ref.root


cdef inline bint is_direct(Ref root) noexcept:
    # The root's dense value is all there is to it: no transform follows it, and no link, loan or overlay redirects it.
    return root.value.data != NULL and not root.watched and root.origin is None


cdef inline bint is_plain(Ref root) noexcept:
    # C code may read its elements, and write them if it is their only owner.
    return is_direct(root) and in_host_memory(root.value) and is_unobserved()
