# Part of ref.pyx: making and freeing tensors.

from cpython.object cimport destructor


cdef extern from *:
    """
    #define eager_instantiate(type, arguments) (type)->tp_new(type, arguments, NULL)
    #define eager_has_weak_references(item) (*(PyObject**)((char*)(item) + Py_TYPE(item)->tp_weaklistoffset) != NULL)
    """
    object eager_instantiate(PyTypeObject*, tuple)
    bint eager_has_weak_references(PyObject*)
    object revived "PyObject_Init"(PyObject*, PyTypeObject*)
    void track "PyObject_GC_Track"(PyObject*)
    void untrack "PyObject_GC_UnTrack"(PyObject*)

cdef enum:
    SPARES = 64

cdef object tensor_class = Ref
ctypedef void (*Free)(PyObject*) noexcept
cdef Free free_tensor

# Dead tensors of exactly that class, whose fields are as in a new one. The GIL guards them.
cdef PyObject* spares[SPARES]
cdef int spare_count = 0


cdef int set_tensor_type(object tensor_type) except -1:
    global tensor_class, free_tensor
    tensor_class, free_tensor = tensor_type, <Free>(<PyTypeObject*>tensor_type).tp_dealloc
    (<PyTypeObject*>tensor_type).tp_dealloc = <destructor>retire
    return 0


cdef void retire(PyObject* dead) noexcept:
    # Making and freeing its result is a quarter of a small operation.
    global spare_count
    cdef Ref root = (<Ref>dead).root
    if root is not None:
        root.views -= 1
        root = None
    if dead.ob_type != <PyTypeObject*>tensor_class or spare_count == SPARES or eager_has_weak_references(dead):
        free_tensor(dead)
        return
    if (<Ref>dead).tracked:
        untrack(dead)
    (<Ref>dead).value = BLANK
    if (<Ref>dead).root is not None:
        (<Ref>dead).root = (<Ref>dead).path = None
    if (<Ref>dead).origin is not None:
        (<Ref>dead).origin = None
    if (<Ref>dead).leaf is not None:
        (<Ref>dead).leaf = None
    if spare_count == SPARES:   # what it held was freed first
        free_tensor(dead)
        return
    spares[spare_count] = dead
    spare_count += 1


cdef inline Ref new_tensor():
    # The collector is told only of tensors that could be part of a cycle.
    global spare_count
    cdef Ref ref
    if spare_count == 0:
        ref = <Ref>eager_instantiate(<PyTypeObject*>tensor_class, ())
        untrack(<PyObject*>ref)
    else:
        spare_count -= 1
        ref = <Ref>revived(spares[spare_count], <PyTypeObject*>tensor_class)
        ref.birth, ref.writer, ref.views = dispatch.newest_level, NULL, 0
    ref.tracked = ref.scalar = ref.readonly = ref.for_ndarray = False
    return ref


cdef inline void tell_collector(Ref ref) noexcept:
    track(<PyObject*>ref)
    ref.tracked = True
